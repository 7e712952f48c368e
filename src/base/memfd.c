#include "base/memfd.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptor.h"

bool fr_memfd_grow(int fd, size_t size)
{
    /* Past `ulimit -f`, ftruncate would not just fail but raise SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
        errno = EFBIG;
        return false;
    }
    return ftruncate(fd, (off_t)size) == 0;
}

static int create(const char *name, size_t size, int seals)
{
    int fd = fr_fd_own(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (fd >= 0 && (!fr_memfd_grow(fd, size) || fcntl(fd, F_ADD_SEALS, seals | F_SEAL_SEAL) != 0)) {
        fr_fd_close(fd);
        return -1;
    }
    return fd;
}

int fr_memfd_create(const char *name, size_t size)
{
    return create(name, size, F_SEAL_SHRINK | F_SEAL_GROW);
}

int fr_memfd_create_growing(const char *name)
{
    return create(name, 0, F_SEAL_SHRINK);
}

/* Needs Linux 5.6 and more permission than /proc/PID/fd does, but works where that is hidden. */
static int borrow_by_pidfd(pid_t owner, int number)
{
    enum {
        PIDFD_OPEN = 434,
        PIDFD_GETFD = 438
    }; /* the same on every architecture */
    int pidfd = (int)syscall(PIDFD_OPEN, owner, 0);
    if (pidfd < 0)
        return -1;
    int fd = (int)syscall(PIDFD_GETFD, pidfd, number, 0);
    close(pidfd);
    return fr_fd_own(fd);
}

int fr_memfd_borrow(pid_t owner, int number)
{
    static const char ours[] = "/memfd:ferrule-";
    char path[48], target[sizeof ours - 1];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)owner, number);

    /* The number comes from a peer's rkey, and merely opening a device or pipe can have effects. */
    if (readlink(path, target, sizeof target) != sizeof target)
        return borrow_by_pidfd(owner, number);
    if (memcmp(target, ours, sizeof target) != 0)
        return -1;
    return fr_fd_own(open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
}

bool fr_memfd_holds(int fd, size_t size)
{
    struct stat status;
    errno = EINVAL;
    int seals = fd >= 0 ? fcntl(fd, F_GET_SEALS) : -1;
    return seals >= 0 && (seals & F_SEAL_SHRINK) && fstat(fd, &status) == 0 &&
           (size_t)status.st_size >= size;
}

void *fr_memfd_map(int fd, void *fixed, size_t size)
{
    int flags = MAP_SHARED | (fixed ? MAP_FIXED : 0);
    void *memory = mmap(fixed, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void *fr_memfd_map_new(const char *name, size_t size, int *fd)
{
    *fd = fr_memfd_create(name, size);
    void *memory = *fd >= 0 ? fr_memfd_map(*fd, NULL, size) : NULL;
    if (!memory) {
        fr_fd_close(*fd);
        *fd = -1;
    }
    return memory;
}

void *fr_memfd_map_borrowed(pid_t owner, int number, size_t size, size_t mark_at, uint64_t mark)
{
    int fd = owner && number >= 0 ? fr_memfd_borrow(owner, number) : -1;
    char *memory = fr_memfd_holds(fd, size) ? fr_memfd_map(fd, NULL, size) : NULL;
    fr_fd_close(fd);
    if (memory && *(_Atomic uint64_t *)(memory + mark_at) == mark)
        return memory;
    fr_memfd_unmap(memory, size);
    return NULL;
}

void fr_memfd_unmap(void *memory, size_t size)
{
    if (memory)
        munmap(memory, size);
}
