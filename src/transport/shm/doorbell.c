#include "transport/shm/doorbell.h"

#include <sys/mman.h>

#include "base/memfd.h"

fr_doorbell *fr_doorbell_create(uint64_t owner, int *memfd)
{
    fr_doorbell *doorbell = fr_memfd_map_new("ferrule-doorbell", sizeof *doorbell, memfd);
    if (doorbell)
        doorbell->owner = owner;
    return doorbell;
}

fr_doorbell *fr_doorbell_map(pid_t process, int memfd, uint64_t owner)
{
    fr_doorbell *doorbell = fr_memfd_map_borrowed(process, memfd, sizeof *doorbell);
    if (doorbell && doorbell->owner == owner)
        return doorbell;
    fr_doorbell_unmap(doorbell);
    return NULL;
}

void fr_doorbell_unmap(fr_doorbell *doorbell)
{
    if (doorbell)
        munmap(doorbell, sizeof *doorbell);
}
