/* How rank 0 joins: it listens until every rank has connected, and then closes the port. */
#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/log.h"
#include "base/settings/names.h"
#include "base/system.h"
#include "bootstrap/tcp.h"

/* Accept queue entries beyond one per rank. When full, the oldest without a HELLO is dropped. */
#define SPARE_ENTRIES 32

typedef struct {
    fr_star_peer peer;
    unsigned rank; /* zero until its HELLO is accepted; then the star owns the descriptor */
    char host[INET6_ADDRSTRLEN + 16];
} incoming;

typedef struct {
    fr_star *star;
    int listener;
    unsigned missing;
    size_t count;
    incoming *entries;      /* oldest first */
    struct pollfd *pollfds; /* the listening socket, then the entries */
} accept_queue;

/* Returns a listening socket, or -1 with errno set. */
static int listen_at(const struct sockaddr *address, socklen_t length)
{
    int fd = fr_socket(address->sa_family, SOCK_STREAM);
    if (fd < 0 || fr_socket_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) != 0 ||
        (address->sa_family == AF_INET6 && fr_socket_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0)) ||
        bind(fd, address, length) != 0 || listen(fd, SOMAXCONN) != 0) {
        fr_fd_close(fd);
        return -1;
    }
    return fd;
}

/*
 * A host's own name often means loopback to that host alone, so for a name the port is opened on
 * every address. A numeric address, or "localhost", is bound as it is given.
 */
static ucs_status_t open_port(fr_star *star, int *listener)
{
    struct addrinfo *addresses, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    if (strcmp(star->host, "localhost") != 0)
        hints.ai_flags |= AI_NUMERICHOST;
    int error = getaddrinfo(star->host, star->port, &hints, &addresses);
    bool everywhere = error == EAI_NONAME && (hints.ai_flags & AI_NUMERICHOST);
    if (everywhere) {
        hints.ai_flags |= AI_PASSIVE;
        error = getaddrinfo(NULL, star->port, &hints, &addresses);
    }
    if (error)
        return fr_star_fail(star, UCS_ERR_INVALID_ADDR, "rank 0 cannot find the address of %s: %s",
                            star->root, gai_strerror(error));

    /* IPv6's wildcard takes both families, so it has the first pass to itself. */
    for (int pass = !everywhere; pass < 2; pass++) {
        for (const struct addrinfo *at = addresses; at; at = at->ai_next) {
            if (*listener < 0 && error != EADDRINUSE && (pass || at->ai_family == AF_INET6)) {
                *listener = listen_at(at->ai_addr, at->ai_addrlen);
                error = *listener < 0 ? errno : 0;
            }
        }
    }
    freeaddrinfo(addresses);
    if (*listener >= 0)
        return UCS_OK;
    return fr_star_fail(star,
                        error == EADDRNOTAVAIL ? UCS_ERR_INVALID_ADDR : fr_errno_status(error),
                        "rank 0 cannot listen at %s: %s%s", star->root, fr_errno_text(error),
                        error == EADDRINUSE      ? "; is another process rank 0 too?"
                        : error == EADDRNOTAVAIL ? "; is rank 0 on that host?"
                                                 : "");
}

static void drop(accept_queue *queue, size_t index)
{
    fr_fd_close(queue->entries[index].peer.fd);
    queue->count--;
    memmove(&queue->entries[index], &queue->entries[index + 1],
            (queue->count - index) * sizeof(incoming));
}

static size_t capacity(const fr_star *star)
{
    return (size_t)star->ranks + SPARE_ENTRIES;
}

/* Accepts only one, so that a rank's HELLO is read before a flood of others can evict it. */
static ucs_status_t accept_one(accept_queue *queue)
{
    struct sockaddr_storage from;
    socklen_t length = sizeof from;
    int fd = fr_fd_own(
        accept4(queue->listener, (struct sockaddr *)&from, &length, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (fd < 0 && !fr_errno_is_shortage(errno))
        return UCS_OK; /* the peer has closed it already */
    int error = fd < 0 ? errno : fr_star_set_options(queue->star, fd);
    if (error) {
        fr_fd_close(fd);
        return fr_star_fail(queue->star, fr_errno_status(error), "rank 0 cannot take a call: %s",
                            fr_errno_text(error));
    }

    for (size_t i = 0; queue->count == capacity(queue->star); i++) {
        fr_assert(i < queue->count); /* fewer than `ranks` entries have a rank */
        if (!queue->entries[i].rank)
            drop(queue, i);
    }
    incoming *added = &queue->entries[queue->count++];
    *added = (incoming){.peer.fd = fd};
    if (getnameinfo((struct sockaddr *)&from, length, added->host, sizeof added->host, NULL, 0,
                    NI_NUMERICHOST) != 0)
        snprintf(added->host, sizeof added->host, "an unknown host");
    return UCS_OK;
}

/* Whether the connection is from a rank of this job. One that is not does not fail the job. */
static bool belongs(const fr_star *star, const incoming *entry)
{
    const fr_star_header *hello = &entry->peer.header;
    char text[FR_STAR_TEXT];
    if (hello->magic != FR_STAR_MAGIC) {
        fr_warn_once("bootstrap: ignoring a caller from %s that is not a Ferrule rank",
                     entry->host);
        return false;
    }
    if (hello->version != FR_STAR_VERSION)
        snprintf(text, sizeof text, "the caller from %s has bootstrap version %u, not %u",
                 entry->host, hello->version, FR_STAR_VERSION);
    else if (hello->job != star->digest)
        snprintf(text, sizeof text, "the caller from %s has another FERRULE_BOOTSTRAP_JOB",
                 entry->host);
    else if (hello->kind != FR_STAR_HELLO || hello->rank == 0 || hello->rank >= hello->ranks)
        snprintf(text, sizeof text, "the caller from %s sent a malformed greeting", entry->host);
    else
        return true;
    fr_warn_once("bootstrap: %s, and is turned away", text);
    fr_star_reject(entry->peer.fd, UCS_ERR_REJECTED, text);
    return false;
}

static const char *host_of(const accept_queue *queue, unsigned rank)
{
    size_t i = 0;
    while (queue->entries[i].rank != rank)
        i++;
    return queue->entries[i].host;
}

/* Of two ranks that contradict each other, nothing tells which is right; so the job ends. */
static ucs_status_t admit(accept_queue *queue, incoming *entry)
{
    fr_star *star = queue->star;
    const fr_star_header *hello = &entry->peer.header;
    char text[FR_STAR_TEXT];
    if (hello->ranks != star->ranks) {
        snprintf(text, sizeof text, "rank %u at %s has a job size of %u, but rank 0 has %u",
                 hello->rank, entry->host, hello->ranks, star->ranks);
    } else if (star->peers[hello->rank].fd >= 0) {
        snprintf(text, sizeof text, "two processes claim rank %u, at %s and at %s", hello->rank,
                 host_of(queue, hello->rank), entry->host);
    } else {
        entry->rank = hello->rank;
        star->peers[entry->rank].fd = entry->peer.fd;
        star->deadline = fr_min(star->deadline, fr_time_after(hello->timeout));
        queue->missing--;
        return UCS_OK;
    }
    fr_star_reject(entry->peer.fd, UCS_ERR_INVALID_PARAM, text);
    return fr_star_fail(star, UCS_ERR_INVALID_PARAM, "%s", text);
}

static ucs_status_t read_hello(accept_queue *queue, size_t index)
{
    incoming *entry = &queue->entries[index];
    if (entry->rank) /* a rank sends no more until the reply */
        return fr_star_lost(queue->star, entry->rank, ECONNRESET);

    fr_star_peer *peer = &entry->peer;
    int error = fr_star_read(peer->fd, &peer->header, sizeof peer->header, &peer->done);
    bool foreign = peer->done >= sizeof peer->header.magic && peer->header.magic != FR_STAR_MAGIC;
    if (error == EAGAIN && !foreign)
        return UCS_OK;
    if ((!error || foreign) && belongs(queue->star, entry))
        return admit(queue, entry);
    drop(queue, index);
    return UCS_OK;
}

/* As "1, 4-7". */
static void list_missing(const fr_star *star, char *text, size_t size)
{
    const size_t longest_item = sizeof ", 4294967295-4294967295, ...";
    size_t used = 0;
    for (unsigned first = 1; first < star->ranks; first++) {
        if (star->peers[first].fd >= 0)
            continue;
        if (size - used < longest_item) {
            snprintf(text + used, size - used, ", ...");
            return;
        }
        unsigned last = first;
        while (last + 1 < star->ranks && star->peers[last + 1].fd < 0)
            last++;
        used += (size_t)snprintf(text + used, size - used, "%s%u", used ? ", " : "", first);
        if (last > first)
            used += (size_t)snprintf(text + used, size - used, "-%u", last);
        first = last;
    }
}

static ucs_status_t time_out(const accept_queue *queue)
{
    char ranks[FR_STAR_TEXT / 2] = "";
    list_missing(queue->star, ranks, sizeof ranks);
    return fr_star_fail(queue->star, UCS_ERR_TIMED_OUT,
                        "timed out waiting for rank%s %s (%u missing of %u) to call %s; see that "
                        "all were started, or raise FERRULE_BOOTSTRAP_TIMEOUT",
                        queue->missing > 1 ? "s" : "", ranks, queue->missing, queue->star->ranks,
                        queue->star->root);
}

static ucs_status_t poll_once(accept_queue *queue)
{
    queue->pollfds[0] = (struct pollfd){.fd = queue->listener, .events = POLLIN};
    for (size_t i = 0; i < queue->count; i++)
        queue->pollfds[i + 1] = (struct pollfd){.fd = queue->entries[i].peer.fd, .events = POLLIN};
    int error = fr_star_wait(queue->star, queue->pollfds, queue->count + 1, queue->star->deadline);
    if (error && error != ETIMEDOUT)
        return fr_star_fail(queue->star, fr_errno_status(error), "rank 0 cannot wait for calls: %s",
                            fr_errno_text(error));

    /* Backwards, since dropping an entry moves those after it. */
    for (size_t i = queue->count; i > 0; i--) {
        ucs_status_t status = queue->pollfds[i].revents ? read_hello(queue, i - 1) : UCS_OK;
        if (status != UCS_OK)
            return status;
    }
    if (queue->missing == 0)
        return UCS_OK;
    if (fr_now() >= queue->star->deadline)
        return time_out(queue);
    return queue->pollfds[0].revents ? accept_one(queue) : UCS_OK;
}

ucs_status_t fr_star_accept(fr_star *star)
{
    accept_queue queue = {.star = star,
                          .listener = -1,
                          .missing = star->ranks - 1,
                          .entries = calloc(capacity(star), sizeof(incoming)),
                          .pollfds = calloc(capacity(star) + 1, sizeof(struct pollfd))};
    ucs_status_t status = queue.entries && queue.pollfds
                              ? open_port(star, &queue.listener)
                              : fr_fail(UCS_ERR_NO_MEMORY, "out of memory for the ranks of a job");
    while (status == UCS_OK && queue.missing > 0)
        status = poll_once(&queue);

    /* Before the reply, so that a rank which goes on to another job cannot reach this one again. */
    fr_fd_close(queue.listener);
    for (size_t i = 0; i < queue.count; i++) {
        if (!queue.entries[i].rank)
            fr_fd_close(queue.entries[i].peer.fd);
    }
    free(queue.entries);
    free(queue.pollfds);
    const fr_star_header reply = fr_star_header_make(FR_STAR_HELLO, 0);
    return status == UCS_OK ? fr_star_reply(star, &reply, NULL, 0) : status;
}
