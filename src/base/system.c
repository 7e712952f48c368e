#include "base/system.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"

/* For sandboxes that forbid getrandom: the kernel gives every process sixteen random bytes. */
static uint64_t fallback_random(void)
{
    static atomic_uint_fast64_t calls;
    uint64_t seed = fr_checksum((const void *)getauxval(AT_RANDOM), 16);
    return fr_mix(seed + fr_mix(fr_now()) + fr_mix(++calls << 32 | (uint32_t)getpid()));
}

uint64_t fr_random(void)
{
    uint64_t value;
    if (getrandom(&value, sizeof value, GRND_NONBLOCK) != sizeof value)
        value = fallback_random();
    return value ? value : 1;
}

uint64_t fr_network_identity(void)
{
    char boot[64];
    struct stat namespace;
    if (!fr_read_text("/proc/sys/kernel/random/boot_id", boot, sizeof boot) ||
        stat("/proc/thread-self/ns/net", &namespace) != 0)
        return 0;
    return fr_checksum(boot, strlen(boot)) ^ fr_mix(namespace.st_ino);
}

/* Requeues no waiter, but makes the kernel read the word. No sandbox forbids futex(). */
bool fr_is_readable(const void *address)
{
    uintptr_t word = (uintptr_t)address & ~(sizeof(uint32_t) - 1);
    uint32_t other = 0;
    return syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, &other, 0) >= 0 ||
           errno != EFAULT;
}

bool fr_errno_is_shortage(int error)
{
    return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS ||
           error == ENOSPC;
}

bool fr_errno_is_transient(int error)
{
    return error == EAGAIN || error == EINTR || error == ENOMEM || error == ENOBUFS;
}

ucs_status_t fr_errno_status(int error)
{
    if (error == ENOMEM || error == ENOBUFS)
        return UCS_ERR_NO_MEMORY;
    if (fr_errno_is_shortage(error))
        return UCS_ERR_EXCEEDS_LIMIT;
    return error == EADDRINUSE ? UCS_ERR_BUSY : UCS_ERR_IO_ERROR;
}

const char *fr_errno_text(int error)
{
    if (error == EMFILE)
        return "Too many open files (each peer over TCP takes one; raise `ulimit -n`)";
    if (error == ETOOMANYREFS)
        return "this user has too many descriptors on their way to busy processes; "
               "raise `ulimit -n`";
    return strerror(error);
}

ucs_status_t fr_system_failure(const char *action)
{
    int error = errno;
    return fr_fail(fr_errno_status(error), "cannot %s: %s", action, fr_errno_text(error));
}
