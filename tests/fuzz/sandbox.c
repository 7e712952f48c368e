#include "sandbox.h"

#include <errno.h>
#include <net/if.h>
#include <poll.h>
#include <sanitizer/asan_interface.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/system.h"

#define LARGEST_ALLOCATION ((size_t)4 << 20)

enum {
    SKIPPED = 77,
    MOST_DESCRIPTORS = 128,
};

/* Enough for what one input frees. With more, most of the time goes on touching fresh pages. */
const char *__asan_default_options(void)
{
    return "quarantine_size_mb=16";
}

/* The linker sends the engine's calls of these functions to the wrappers below. */
__typeof__(clock_gettime) __wrap_clock_gettime, __real_clock_gettime;
__typeof__(fr_log_configure) __wrap_fr_log_configure, __real_fr_log_configure;
__typeof__(fr_random) __wrap_fr_random;
__typeof__(malloc) __wrap_malloc, __real_malloc;
__typeof__(process_vm_readv) __wrap_process_vm_readv, __wrap_process_vm_writev;

static uint64_t own_time; /* zero while the kernel's clock is used */

/* It begins a day ahead, so that no timer of the kernel's that is set by it expires. */
void take_over_clock(void)
{
    own_time = own_time ? own_time : fr_now() + 86400 * FR_SECOND;
}

void skip_time(uint64_t nanoseconds)
{
    own_time += nanoseconds;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    if (!own_time || (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE))
        return __real_clock_gettime(clock, now);
    own_time += FR_MICROSECOND;
    *now = (struct timespec){(time_t)(own_time / FR_SECOND), (long)(own_time % FR_SECOND)};
    return 0;
}

/* Every message is composed, but no input gets to name a file to write. */
void __wrap_fr_log_configure(ucs_log_level_t level, const char *file)
{
    (void)level, (void)file;
    __real_fr_log_configure(UCS_LOG_LEVEL_INFO, getenv("FUZZ_VERBOSE") ? "stderr" : "/dev/null");
}

static uint64_t numbers_drawn;

void rewind_randomness(void)
{
    numbers_drawn = 0;
}

uint64_t __wrap_fr_random(void)
{
    return fr_mix(++numbers_drawn);
}

/* A frame may claim any length, and the engine must then cope with being refused. */
void *__wrap_malloc(size_t size)
{
    if (size <= LARGEST_ALLOCATION)
        return __real_malloc(size);
    errno = ENOMEM;
    return NULL;
}

char peer_sink[PEER_MEMORY]; /* not static, lest the copies into it be optimised away */

/* The peer is really this process. The local side is copied, so that the sanitizer checks it. */
static ssize_t copy_across(const struct iovec *local, const struct iovec *remote, size_t count,
                           bool writing)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        uintptr_t address = (uintptr_t)remote[i].iov_base;
        if (address > PEER_MEMORY || remote[i].iov_len > PEER_MEMORY - address) {
            errno = EFAULT;
            return -1;
        }
        if (writing)
            memcpy(peer_sink, local[i].iov_base, local[i].iov_len);
        else
            memset(local[i].iov_base, 0, local[i].iov_len);
        total += local[i].iov_len;
    }
    return (ssize_t)total;
}

ssize_t __wrap_process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
                                const struct iovec *remote, unsigned long remote_count,
                                unsigned long flags)
{
    require(pid == getpid() && local_count == remote_count && !flags);
    return copy_across(local, remote, local_count, false);
}

ssize_t __wrap_process_vm_writev(pid_t pid, const struct iovec *local, unsigned long local_count,
                                 const struct iovec *remote, unsigned long remote_count,
                                 unsigned long flags)
{
    require(pid == getpid() && local_count == remote_count && !flags);
    return copy_across(local, remote, local_count, true);
}

/* Inputs make the engine dial any address, so there must be nothing but loopback to reach. */
static void leave_the_network(void)
{
    if (unshare(CLONE_NEWNET) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) {
        printf("Skipped: cannot create a network namespace: %s\n", strerror(errno));
        exit(SKIPPED);
    }
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    require(ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}) == 0);
    close(fd);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    static const char option[] = "--seeds=";
    leave_the_network();
    for (int i = 1; i < *argc; i++) {
        if (strncmp((*argv)[i], option, strlen(option)) == 0)
            (*argv)[i] = sow((*argv)[i] + strlen(option));
    }
    return 0;
}

static unsigned count_descriptors(void)
{
    struct pollfd all[MOST_DESCRIPTORS];
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        all[fd] = (struct pollfd){.fd = fd};
    while (poll(all, MOST_DESCRIPTORS, 0) < 0)
        require(errno == EINTR);
    unsigned count = 0;
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
        count += !(all[fd].revents & POLLNVAL);
    return count;
}

/* Otherwise the signal of libFuzzer's watchdog could fail a peer's connect(). */
static void restart_after_alarms(void)
{
    struct sigaction action;
    require(sigaction(SIGALRM, NULL, &action) == 0);
    if (action.sa_flags & SA_RESTART)
        return;
    action.sa_flags |= SA_RESTART;
    require(sigaction(SIGALRM, &action, NULL) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    restart_after_alarms();
    unsigned descriptors = count_descriptors();
    try_input(&(input){data, size});
    require(count_descriptors() == descriptors);
    return 0;
}
