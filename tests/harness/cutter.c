#include "cutter.h"

#include "internal.h"
#include "resets.h"
#include "transport/greeting.h"

#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    HANDSHAKE = 2 * sizeof(fr_greeting), /* a cut this soon after another falls in the resuming */
    SHORT_TEST = 256                     /* many a test writes no more */
};

_Thread_local unsigned socket_writes;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    bool on;
    bool has_cut_opening;
    uint64_t random;
    uint64_t written, next_cut; /* over all connections, without their openings */
} plan;

typedef enum {
    NO_CUT,
    NOTICED,   /* the write is short, or fails */
    UNNOTICED, /* the write succeeds, and its end never leaves the kernel */
} cut_kind;

void start_cutting(const role *me)
{
    plan.random = seed_for(me);
    plan.next_cut = random_below(&plan.random, SHORT_TEST / 2);
    plan.on = true;
}

/* They grow with the bytes written: a test of a few bytes is cut, and one of a gigabyte ends. */
static uint64_t choose_distance(void)
{
    if (random_below(&plan.random, 3) == 0)
        return random_below(&plan.random, HANDSHAKE);
    return HANDSHAKE + random_below(&plan.random, SHORT_TEST + plan.written / 2);
}

static cut_kind choose_kind(void)
{
    return random_below(&plan.random, 2) ? NOTICED : UNNOTICED;
}

/* These two shorten `length` to the bytes before the cut, if one is due. */
static cut_kind cut_stream(size_t *length)
{
    if (plan.written + *length <= plan.next_cut)
        return NO_CUT;
    *length = plan.next_cut > plan.written ? plan.next_cut - plan.written : 0;
    plan.next_cut = plan.written + *length + choose_distance();
    return choose_kind();
}

/* A first connection is given up after a few resets, so only one opening is ever cut. */
static cut_kind cut_opening(size_t *length)
{
    if (plan.has_cut_opening || random_below(&plan.random, 4) != 0)
        return NO_CUT;
    plan.has_cut_opening = true;
    *length = random_below(&plan.random, *length);
    return choose_kind();
}

/* A sanitizer's own version checks the buffers. */
extern ssize_t __interceptor_sendmsg(int, const struct msghdr *, int) __attribute__((weak));

static ssize_t pass_on(int fd, const struct msghdr *message, int flags)
{
    return __interceptor_sendmsg ? __interceptor_sendmsg(fd, message, flags)
                                 : syscall(SYS_sendmsg, fd, message, flags);
}

static ssize_t pass_on_part(int fd, const struct msghdr *message, int flags, size_t from, size_t to)
{
    struct iovec parts[IOV_MAX];
    struct msghdr part = {.msg_iov = parts};
    for (size_t i = 0, start = 0; i < message->msg_iovlen; start += message->msg_iov[i++].iov_len) {
        size_t end = start + message->msg_iov[i].iov_len;
        size_t first = from > start ? from : start, last = to < end ? to : end;
        if (first < last)
            parts[part.msg_iovlen++] = (struct iovec){
                (char *)message->msg_iov[i].iov_base + (first - start), last - first};
    }
    return pass_on(fd, &part, flags);
}

static ssize_t write_and_cut(int fd, const struct msghdr *message, int flags, size_t before,
                             cut_kind kind)
{
    /* The kernel reports a reset only once, so the peer's must not fall between the two writes. */
    if (atomic_exchange(&trails[0].cutting, true))
        return pass_on(fd, message, flags);
    ssize_t sent = pass_on_part(fd, message, flags, 0, before);
    if (kind == UNNOTICED && (size_t)sent == before) {
        /* A corked socket holds back whatever does not fill a packet. */
        setsockopt(fd, IPPROTO_TCP, TCP_CORK, &(int){1}, sizeof(int));
        ssize_t held = pass_on_part(fd, message, flags, before, SIZE_MAX);
        sent += held > 0 ? held : 0;
    }
    trails[0].cuts += sent >= 0 && reset_socket(fd);
    trails[0].cutting = false;
    return sent ? sent : pass_on(fd, message, flags);
}

static bool is_tcp(int fd)
{
    int protocol = 0;
    getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol});
    return protocol == IPPROTO_TCP;
}

static bool is_greeting(const struct iovec *data, size_t length, fr_greeting_kind kind)
{
    fr_greeting greeting;
    if (data->iov_len != length)
        return false;
    memcpy(&greeting, data->iov_base, sizeof greeting);
    return fr_greeting_is(&greeting, kind);
}

static bool is_opening(const struct iovec *data)
{
    return is_greeting(data, sizeof(fr_opening), FR_GREET_HELLO) ||
           is_greeting(data, sizeof(fr_opening), FR_GREET_CALL);
}

static cut_kind decide(const struct iovec *first, size_t *length)
{
    /* A client that misses its answer calls again, by when the listener may have been destroyed. */
    if (is_greeting(first, sizeof(fr_opening), FR_GREET_WELCOME) ||
        is_greeting(first, sizeof(fr_greeting), FR_GREET_REFUSE))
        return NO_CUT;
    return is_opening(first) ? cut_opening(length) : cut_stream(length);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    socket_writes++;
    if (!plan.on || !message->msg_iovlen || !is_tcp(fd))
        return pass_on(fd, message, flags);

    size_t length = 0;
    for (size_t i = 0; i < message->msg_iovlen; i++)
        length += message->msg_iov[i].iov_len;
    pthread_mutex_lock(&lock);
    cut_kind kind = decide(message->msg_iov, &length);
    ssize_t sent = kind == NO_CUT ? pass_on(fd, message, flags)
                                  : write_and_cut(fd, message, flags, length, kind);
    if (sent > 0 && !is_opening(message->msg_iov))
        plan.written += (size_t)sent < length ? (size_t)sent : length;
    pthread_mutex_unlock(&lock);
    return sent;
}

ssize_t send(int fd, const void *data, size_t length, int flags)
{
    if (!plan.on) {
        socket_writes++;
        return sendto(fd, data, length, flags, NULL, 0);
    }
    struct iovec part = {(void *)data, length};
    return sendmsg(fd, &(struct msghdr){.msg_iov = &part, .msg_iovlen = 1}, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
