/* How a rank other than 0 joins. It retries its connection, since rank 0 may start later. */
#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/system.h"
#include "bootstrap/tcp.h"

#define FIRST_PAUSE FR_MILLISECOND
#define LONGEST_PAUSE (200 * FR_MILLISECOND)

/* An address that drops packets must not keep the host's others from being tried. */
#define ATTEMPT_TIME (3 * FR_SECOND)

/* Rank 0 gives up at this rank's deadline, and then needs a moment to say who is missing. */
#define GRACE_TIME (2 * FR_SECOND)

/* Retrying an unused local port, a socket may be given that very port and connect to itself. */
static int check_self_connect(int fd)
{
    struct sockaddr_storage near = {0}, far = {0};
    socklen_t near_length = sizeof near, far_length = sizeof far;
    if (getsockname(fd, (struct sockaddr *)&near, &near_length) != 0 ||
        getpeername(fd, (struct sockaddr *)&far, &far_length) != 0)
        return errno;
    return memcmp(&near, &far, near_length) == 0 ? ECONNREFUSED : 0;
}

static int establish(const fr_star *star, int fd, const struct addrinfo *address)
{
    /* Without SO_REUSEADDR, a self-connection would block rank 0's port for a minute. */
    if (fd < 0 || fr_socket_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) != 0 ||
        (connect(fd, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS))
        return errno;
    struct pollfd pollfds = {.fd = fd, .events = POLLOUT};
    int error =
        fr_star_wait(star, &pollfds, 1, fr_min(star->deadline, fr_time_after(ATTEMPT_TIME)));
    if (!error && getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) != 0)
        return errno;
    if (!error)
        error = check_self_connect(fd);
    return error ? error : fr_star_set_options(star, fd);
}

/* Null, or why not. The name is looked up each time, as a new container's may be late to appear. */
static const char *try_connect(fr_star *star)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *addresses;
    int error = getaddrinfo(star->host, star->port, &hints, &addresses);
    if (error)
        return gai_strerror(error);
    for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
        int fd = fr_socket(address->ai_family, SOCK_STREAM);
        error = establish(star, fd, address);
        if (!error) {
            star->peers->fd = fd;
            break;
        }
        fr_fd_close(fd);
    }
    freeaddrinfo(addresses);
    return error ? fr_errno_text(error) : NULL;
}

ucs_status_t fr_star_dial(fr_star *star)
{
    const char *reason;
    for (uint64_t pause = FIRST_PAUSE; (reason = try_connect(star));) {
        fr_star_wait(star, NULL, 0, fr_min(star->deadline, fr_time_after(pause)));
        if (fr_now() >= star->deadline)
            return fr_star_fail(star, UCS_ERR_TIMED_OUT,
                                "timed out waiting for rank 0 at %s: %s; check "
                                "FERRULE_BOOTSTRAP_ROOT, or raise FERRULE_BOOTSTRAP_TIMEOUT",
                                star->root, reason);
        pause = fr_min(2 * pause, LONGEST_PAUSE);
    }

    fr_star_header hello = fr_star_header_make(FR_STAR_HELLO, 0);
    hello.rank = star->rank;
    hello.ranks = star->ranks;
    hello.job = star->digest;
    hello.timeout = FR_INF;
    if (star->deadline != FR_INF) {
        hello.timeout = star->deadline - fr_min(star->deadline, fr_now());
        /* Counted from now, as rank 0 counts: this process may have been held up past its own. */
        star->deadline = fr_time_after(hello.timeout + GRACE_TIME);
    }
    return fr_star_request(star, &hello, NULL, NULL, 0);
}
