#include "transport/shm/segment.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

/*
 * Most of a segment is never touched, and neither mlockall(), a huge page nor a core dump should
 * change that. It starts out inaccessible, or mlockall() would have filled it already.
 */
fr_segment *fr_segment_map(int memfd)
{
    const size_t size = sizeof(fr_segment);
    int flags = MAP_SHARED | (memfd < 0 ? MAP_ANONYMOUS : 0); /* MADV_REMOVE needs MAP_SHARED */
    fr_segment *segment = mmap(NULL, size, PROT_NONE, flags, memfd, 0);
    if (segment == MAP_FAILED) {
        if (errno == EAGAIN) /* the limit on locked memory */
            errno = ENOMEM;
        return NULL;
    }
    munlock(segment, size);
    madvise(segment, size, MADV_NOHUGEPAGE);
    madvise(segment, size, MADV_DONTDUMP);
    madvise(segment, size, MADV_DONTFORK);
    if (mprotect(segment, size, PROT_READ | PROT_WRITE) == 0)
        return segment;
    int error = errno;
    munmap(segment, size);
    errno = error;
    return NULL;
}

void fr_segment_release(char *start, size_t length)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    uintptr_t from = fr_align_up((uintptr_t)start, page), to = (uintptr_t)(start + length) & -page;
    if (from < to)
        madvise((void *)from, to - from, MADV_REMOVE);
}
