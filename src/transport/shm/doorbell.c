#include "transport/shm/doorbell.h"

#include <sys/mman.h>

#include "base/descriptor.h"
#include "base/memfd.h"

fr_doorbell *fr_doorbell_create(uint64_t owner, int *memfd)
{
    *memfd = fr_memfd_create("ferrule-doorbell", sizeof(fr_doorbell));
    fr_doorbell *doorbell = *memfd >= 0 ? fr_memfd_map(*memfd, NULL, sizeof *doorbell) : NULL;
    if (doorbell) {
        doorbell->owner = owner;
    } else {
        fr_fd_close(*memfd);
        *memfd = -1;
    }
    return doorbell;
}

fr_doorbell *fr_doorbell_map(pid_t process, int memfd, uint64_t owner)
{
    int fd = process && memfd >= 0 ? fr_memfd_borrow(process, memfd) : -1;
    fr_doorbell *doorbell =
        fr_memfd_holds(fd, sizeof *doorbell) ? fr_memfd_map(fd, NULL, sizeof *doorbell) : NULL;
    fr_fd_close(fd);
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
