/* How rank 0 forms the job: it listens until every rank has called, and then closes the port. */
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

/* How many more silent callers are kept than there are ranks to come. Then the oldest goes. */
#define SPARE_SEATS 32

typedef struct {
    fr_spoke spoke;
    unsigned rank; /* zero until it has said who it is; then the star owns the descriptor */
    char host[INET6_ADDRSTRLEN + 16];
} caller;

typedef struct {
    fr_star *star;
    int listener;
    unsigned missing;
    size_t count;
    caller *callers;        /* oldest first */
    struct pollfd *watched; /* the listener, then the callers */
} reception;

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
 * every address. A numeric address, or "localhost", is taken at its word.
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

static void dismiss(reception *desk, size_t index)
{
    fr_fd_close(desk->callers[index].spoke.fd);
    desk->count--;
    memmove(&desk->callers[index], &desk->callers[index + 1],
            (desk->count - index) * sizeof(caller));
}

static size_t seats(const fr_star *star)
{
    return (size_t)star->ranks + SPARE_SEATS;
}

/* Takes one call only, so that a rank is heard before a flood of strangers can displace it. */
static ucs_status_t take_call(reception *desk)
{
    struct sockaddr_storage from;
    socklen_t length = sizeof from;
    int fd = fr_fd_own(
        accept4(desk->listener, (struct sockaddr *)&from, &length, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (fd < 0 && !fr_errno_is_shortage(errno))
        return UCS_OK; /* the caller has gone already */
    int error = fd < 0 ? errno : fr_star_tune(desk->star, fd);
    if (error) {
        fr_fd_close(fd);
        return fr_star_fail(desk->star, fr_errno_status(error), "rank 0 cannot take a call: %s",
                            fr_errno_text(error));
    }

    for (size_t i = 0; desk->count == seats(desk->star); i++) {
        if (!desk->callers[i].rank)
            dismiss(desk, i);
    }
    caller *added = &desk->callers[desk->count++];
    *added = (caller){.spoke.fd = fd};
    if (getnameinfo((struct sockaddr *)&from, length, added->host, sizeof added->host, NULL, 0,
                    NI_NUMERICHOST) != 0)
        snprintf(added->host, sizeof added->host, "an unknown host");
    return UCS_OK;
}

/* Whether the caller belongs to this job. One that does not is no reason to end it. */
static bool belongs(const fr_star *star, const caller *who)
{
    const fr_note *hello = &who->spoke.note;
    char text[FR_NOTE_TEXT];
    if (hello->magic != FR_NOTE_MAGIC) {
        fr_warn_once("bootstrap: ignoring a caller from %s that is not a Ferrule rank", who->host);
        return false;
    }
    if (hello->version != FR_NOTE_VERSION)
        snprintf(text, sizeof text, "the caller from %s has bootstrap version %u, not %u",
                 who->host, hello->version, FR_NOTE_VERSION);
    else if (hello->job != star->digest)
        snprintf(text, sizeof text, "the caller from %s has another FERRULE_BOOTSTRAP_JOB",
                 who->host);
    else if (hello->kind != FR_NOTE_HELLO || hello->rank == 0 || hello->rank >= hello->ranks)
        snprintf(text, sizeof text, "the caller from %s sent a malformed greeting", who->host);
    else
        return true;
    fr_warn_once("bootstrap: %s, and is turned away", text);
    fr_spoke_refuse(who->spoke.fd, UCS_ERR_REJECTED, text);
    return false;
}

static const char *host_of(const reception *desk, unsigned rank)
{
    size_t i = 0;
    while (desk->callers[i].rank != rank)
        i++;
    return desk->callers[i].host;
}

/* Of two ranks that contradict each other, nothing tells which is right; so the job ends. */
static ucs_status_t admit(reception *desk, caller *who)
{
    fr_star *star = desk->star;
    const fr_note *hello = &who->spoke.note;
    char text[FR_NOTE_TEXT];
    if (hello->ranks != star->ranks) {
        snprintf(text, sizeof text, "rank %u at %s has a job size of %u, but rank 0 has %u",
                 hello->rank, who->host, hello->ranks, star->ranks);
    } else if (star->spokes[hello->rank].fd >= 0) {
        snprintf(text, sizeof text, "two processes claim rank %u, at %s and at %s", hello->rank,
                 host_of(desk, hello->rank), who->host);
    } else {
        who->rank = hello->rank;
        star->spokes[who->rank].fd = who->spoke.fd;
        star->deadline = fr_min(star->deadline, fr_time_after(hello->patience));
        desk->missing--;
        return UCS_OK;
    }
    fr_spoke_refuse(who->spoke.fd, UCS_ERR_INVALID_PARAM, text);
    return fr_star_fail(star, UCS_ERR_INVALID_PARAM, "%s", text);
}

static ucs_status_t hear(reception *desk, size_t index)
{
    caller *who = &desk->callers[index];
    if (who->rank) /* it has nothing more to say until it is answered */
        return fr_star_lose(desk->star, who->rank, ECONNRESET);

    fr_spoke *spoke = &who->spoke;
    int error = fr_spoke_read(spoke->fd, &spoke->note, sizeof spoke->note, &spoke->done);
    bool foreign = spoke->done >= sizeof spoke->note.magic && spoke->note.magic != FR_NOTE_MAGIC;
    if (error == EAGAIN && !foreign)
        return UCS_OK;
    if ((!error || foreign) && belongs(desk->star, who))
        return admit(desk, who);
    dismiss(desk, index);
    return UCS_OK;
}

/* As "1, 4-7". */
static void list_missing(const fr_star *star, char *text, size_t size)
{
    const size_t longest_item = sizeof ", 4294967295-4294967295, ...";
    size_t used = 0;
    for (unsigned first = 1; first < star->ranks; first++) {
        if (star->spokes[first].fd >= 0)
            continue;
        if (size - used < longest_item) {
            snprintf(text + used, size - used, ", ...");
            return;
        }
        unsigned last = first;
        while (last + 1 < star->ranks && star->spokes[last + 1].fd < 0)
            last++;
        used += (size_t)snprintf(text + used, size - used, "%s%u", used ? ", " : "", first);
        if (last > first)
            used += (size_t)snprintf(text + used, size - used, "-%u", last);
        first = last;
    }
}

static ucs_status_t time_out(const reception *desk)
{
    char ranks[FR_NOTE_TEXT / 2] = "";
    list_missing(desk->star, ranks, sizeof ranks);
    return fr_star_fail(desk->star, UCS_ERR_TIMED_OUT,
                        "timed out waiting for rank%s %s (%u missing of %u) to call %s; see that "
                        "all were started, or raise FERRULE_BOOTSTRAP_TIMEOUT",
                        desk->missing > 1 ? "s" : "", ranks, desk->missing, desk->star->ranks,
                        desk->star->root);
}

static ucs_status_t attend(reception *desk)
{
    desk->watched[0] = (struct pollfd){.fd = desk->listener, .events = POLLIN};
    for (size_t i = 0; i < desk->count; i++)
        desk->watched[i + 1] = (struct pollfd){.fd = desk->callers[i].spoke.fd, .events = POLLIN};
    int error = fr_star_wait(desk->star, desk->watched, desk->count + 1, desk->star->deadline);
    if (error && error != ETIMEDOUT)
        return fr_star_fail(desk->star, fr_errno_status(error), "rank 0 cannot wait for calls: %s",
                            fr_errno_text(error));

    /* Backwards, since dismissing a caller moves those after it. */
    for (size_t i = desk->count; i > 0; i--) {
        ucs_status_t status = desk->watched[i].revents ? hear(desk, i - 1) : UCS_OK;
        if (status != UCS_OK)
            return status;
    }
    if (desk->missing == 0)
        return UCS_OK;
    if (fr_now() >= desk->star->deadline)
        return time_out(desk);
    return desk->watched[0].revents ? take_call(desk) : UCS_OK;
}

ucs_status_t fr_star_host(fr_star *star)
{
    reception desk = {.star = star,
                      .listener = -1,
                      .missing = star->ranks - 1,
                      .callers = calloc(seats(star), sizeof(caller)),
                      .watched = calloc(seats(star) + 1, sizeof(struct pollfd))};
    ucs_status_t status = desk.callers && desk.watched
                              ? open_port(star, &desk.listener)
                              : fr_fail(UCS_ERR_NO_MEMORY, "out of memory for the ranks of a job");
    while (status == UCS_OK && desk.missing > 0)
        status = attend(&desk);

    /* Before the answer, so that a rank which goes on to another job cannot call this one again. */
    fr_fd_close(desk.listener);
    for (size_t i = 0; i < desk.count; i++) {
        if (!desk.callers[i].rank)
            fr_fd_close(desk.callers[i].spoke.fd);
    }
    free(desk.callers);
    free(desk.watched);
    const fr_note welcome = fr_note_make(FR_NOTE_HELLO, 0);
    return status == UCS_OK ? fr_star_answer(star, &welcome, NULL, 0) : status;
}
