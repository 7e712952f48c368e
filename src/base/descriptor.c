#include "base/descriptor.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/lock.h"

/* The kernel's default ceiling. The pages of the bitmap cost nothing until they are written. */
#define TRACKED (1 << 20)

unsigned fr_fork_generation;

static _Atomic uint64_t owned[TRACKED / 64];
static atomic_int words_used;

enum {
    RESERVE = 2 /* an accepted socket, and the memfd that the peer passes over it */
};

static struct reserve {
    fr_lock lock;
    unsigned holders, count;
    int fds[RESERVE];
} reserve;

static void close_in_child(void)
{
    int saved_errno = errno;
    fr_fork_generation++;
    reserve = (struct reserve){0};
    for (int word = 0; word < words_used; word++) {
        for (uint64_t bits = atomic_exchange(&owned[word], 0); bits; bits &= bits - 1)
            close(word * 64 + __builtin_ctzll(bits));
    }
    errno = saved_errno;
}

static void register_handler(void)
{
    pthread_atfork(NULL, NULL, close_in_child);
}

void fr_fd_watch_forks(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_handler);
}

int fr_fd_own(int fd)
{
    if (fd < 0 || fd >= TRACKED)
        return fd;
    for (int used = words_used; used <= fd / 64;)
        atomic_compare_exchange_weak(&words_used, &used, fd / 64 + 1);
    owned[fd / 64] |= UINT64_C(1) << fd % 64;
    return fd;
}

void fr_fd_close(int fd)
{
    if (fd < 0)
        return;
    int saved_errno = errno;
    if (fd < TRACKED)
        owned[fd / 64] &= ~(UINT64_C(1) << fd % 64);
    close(fd);
    errno = saved_errno;
}

bool fr_fd_is_scarce(int fd)
{
    struct rlimit files;
    return getrlimit(RLIMIT_NOFILE, &files) == 0 && (rlim_t)fd > files.rlim_cur / 2;
}

bool fr_fd_refill_reserve(void)
{
    int saved_errno = errno, fd;
    fr_lock_acquire(&reserve.lock);
    while (reserve.count < RESERVE && (fd = fr_fd_own(eventfd(0, EFD_CLOEXEC))) >= 0)
        reserve.fds[reserve.count++] = fd;
    bool whole = reserve.count == RESERVE;
    fr_lock_release(&reserve.lock);
    errno = saved_errno;
    return whole;
}

bool fr_fd_spend_reserve(void)
{
    int saved_errno = errno;
    fr_lock_acquire(&reserve.lock);
    bool any = reserve.count;
    if (any)
        fr_fd_close(reserve.fds[--reserve.count]);
    fr_lock_release(&reserve.lock);
    errno = saved_errno;
    return any;
}

void fr_fd_hold_reserve(void)
{
    fr_lock_acquire(&reserve.lock);
    reserve.holders++;
    fr_fd_refill_reserve();
    fr_lock_release(&reserve.lock);
}

void fr_fd_release_reserve(void)
{
    fr_lock_acquire(&reserve.lock);
    for (reserve.holders--; !reserve.holders && fr_fd_spend_reserve();)
        continue;
    fr_lock_release(&reserve.lock);
}

int fr_socket(int family, int type)
{
    return fr_fd_own(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

bool fr_socket_send_descriptors(int fd, const void *data, size_t length, const int *descriptors,
                                size_t count)
{
    fr_assert(count <= FR_MOST_DESCRIPTORS_SENT);
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(FR_MOST_DESCRIPTORS_SENT * sizeof(int))];
    } control = {.bytes = {0}};
    control.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(count * sizeof(int)),
                                      .cmsg_level = SOL_SOCKET,
                                      .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), descriptors, count * sizeof(int));
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)data, length},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0};
    return sendmsg(fd, &message, MSG_NOSIGNAL) == (ssize_t)length;
}

int fr_socket_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value);
}

int fr_keepalive_seconds(uint64_t interval)
{
    return interval == UINT64_MAX ? 0 : (int)fr_max(1, fr_min(interval / FR_SECOND, INT16_MAX));
}

bool fr_socket_keep_alive(int fd, int seconds)
{
    return !seconds || (fr_socket_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1) == 0 &&
                        fr_socket_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, seconds) == 0 &&
                        fr_socket_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, seconds) == 0 &&
                        fr_socket_option(fd, IPPROTO_TCP, TCP_KEEPCNT, FR_KEEPALIVE_PROBES) == 0);
}

int fr_fd_poll(int fd, short events, int milliseconds)
{
    struct pollfd entry = {.fd = fd, .events = events};
    while (poll(&entry, 1, milliseconds) < 0 && errno == EINTR)
        continue;
    return entry.revents;
}
