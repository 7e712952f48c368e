/*
 * Opening a shared-memory link without ever blocking.
 *
 * Normally the hello carries the memfd, and the link is open at once. But the kernel limits how
 * many descriptors one user has in flight, and those sent to busy workers stay in flight. Past that
 * limit the hello only names the memfd, and the link opens when the worker has borrowed it.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"
#include "base/memfd.h"
#include "base/system.h"
#include "transport/shm/shm.h"

#define RETRY_PERIOD (5 * FR_MILLISECOND)

/* A hello whose memfd the worker has yet to receive or borrow. */
struct fr_pending_hello {
    fr_timer timer;
    fr_shm_link *link;
    fr_shm_address address;
    fr_greeting hello;
    int memfd;
    bool connected;
    uint64_t deadline; /* for the kernel to carry the memfd, once borrowing is ruled out */
};

void fr_shm_dial_cancel(fr_shm_link *link)
{
    if (!link->pending_hello)
        return;
    fr_timer_stop(fr_shm_poller(link->shm), &link->pending_hello->timer);
    fr_fd_close(link->pending_hello->memfd);
    free(link->pending_hello);
    link->pending_hello = NULL;
}

static void open_for_frames(fr_shm_link *link)
{
    fr_assert(link->pending_hello && link->ring.link.connecting);
    fr_shm_dial_cancel(link);
    link->ring.link.connecting = link->ring.link.blocked = false;
}

/* Not when a listener dials its client: that link must open at once, or TCP is used instead. */
static bool lend_memfd(struct fr_pending_hello *pending)
{
    fr_shm_bare_hello bare = {pending->hello, pending->memfd};
    return !pending->deadline && !(pending->hello.pair & FR_CLIENT_PAIR) &&
           send(pending->link->socket.fd, &bare, sizeof bare, MSG_NOSIGNAL) == sizeof bare;
}

/* Returns 0 once the hello is sent or will be tried again, and an errno otherwise. */
static int try_hello(fr_shm_link *link)
{
    struct fr_pending_hello *pending = link->pending_hello;
    int fd = link->socket.fd;

    if (!pending->connected)
        pending->connected = fr_shm_connect(fd, &pending->address);
    if (pending->connected) {
        bool same_user;
        link->ring.link.caps.peer_pid = fr_shm_peer_pid(fd, &same_user);
        /* A folder's own permissions say who may use it. */
        if (!same_user && !link->by_folder)
            return EACCES;
        fr_shm_link_find_doorbell(link);
        if (fr_shm_link_watch(link) &&
            fr_socket_send_descriptors(fd, &pending->hello, sizeof pending->hello, &pending->memfd,
                                       1)) {
            open_for_frames(link);
            if (fr_fd_is_scarce(fd) && link->ring.mine->listening)
                fr_socketless_begin(link);
            return 0;
        }
    }
    int error = errno;
    if (error == ETOOMANYREFS && lend_memfd(pending))
        return 0;
    bool overdue = pending->deadline && fr_now() > pending->deadline;
    if (error != EAGAIN && error != EINTR && (error != ETOOMANYREFS || overdue))
        return error;
    fr_timer_start(fr_shm_poller(link->shm), &pending->timer, RETRY_PERIOD);
    return 0;
}

static void retry_hello(fr_timer *timer)
{
    fr_shm_link *link = fr_container_of(timer, struct fr_pending_hello, timer)->link;
    int error = try_hello(link);
    if (error == ETOOMANYREFS || fr_errno_is_shortage(error)) {
        link->ring.end_status = UCS_ERR_EXCEEDS_LIMIT;
        link->ring.end_cause = fr_errno_text(error);
    }
    if (error)
        fr_shm_link_hang_up(link);
}

void fr_shm_dial_answered(fr_shm_link *link, const fr_greeting *answer)
{
    struct fr_pending_hello *pending = link->pending_hello;
    fr_side_state state = link->ring.theirs->state;
    if (state == FR_SIDE_OPEN || state == FR_SIDE_CLOSED) {
        open_for_frames(link);
    } else if (answer && fr_greeting_is(answer, FR_GREET_RESEND)) {
        const fr_settings *settings = link->shm->transport.transports->settings;
        pending->deadline = fr_time_after(settings->connect_timeout);
        fr_timer_start(fr_shm_poller(link->shm), &pending->timer, 0);
    }
}

/* Returns 0 or an errno. */
static int dial_at(fr_shm *shm, bool by_folder, const fr_contact *peer, const fr_greeting *hello,
                   fr_link **link_p)
{
    struct fr_pending_hello *pending = malloc(sizeof *pending);
    if (!pending)
        return ENOMEM;
    *pending = (struct fr_pending_hello){.hello = *hello, .memfd = -1};
    fr_timer_init(&pending->timer, retry_hello);
    fr_shm_name_socket(shm, by_folder, peer->who.id, &pending->address);

    /* Connecting is how we learn that the peer is on this host, so it comes before the memory. */
    int fd = fr_socket(AF_UNIX, SOCK_STREAM);
    pending->connected = fd >= 0 && fr_shm_connect(fd, &pending->address);
    if (pending->connected || (fd >= 0 && errno == EAGAIN))
        pending->memfd = fr_memfd_create("ferrule-link", sizeof(fr_segment));
    fr_shm_link *link = NULL;
    if (pending->memfd >= 0)
        link = fr_shm_link_create(shm, fd, pending->memfd, 0, &peer->who, by_folder);
    if (!link) {
        int error = errno;
        fr_fd_close(pending->memfd);
        fr_fd_close(fd);
        free(pending);
        return error;
    }

    pending->link = link;
    link->pending_hello = pending;
    link->ring.link.connecting = link->ring.link.blocked = true;
    int error = try_hello(link);
    if (error)
        fr_shm_link_free(link);
    else
        *link_p = &link->ring.link;
    return error;
}

ucs_status_t fr_shm_dial(fr_transport *transport, const fr_contact *peer, const fr_greeting *hello,
                         fr_link **link_p, const char **why)
{
    fr_shm *shm = (fr_shm *)transport;
    int error = dial_at(shm, false, peer, hello, link_p);
    if (error && !fr_errno_is_shortage(error) && shm->folder.open)
        error = dial_at(shm, true, peer, hello, link_p);
    if (!error)
        return UCS_OK;
    if (fr_errno_is_shortage(error)) {
        errno = error;
        return fr_system_failure("connect through shared memory");
    }
    if (error == ECONNREFUSED || error == ENOENT)
        *why = "it is gone, on another host, or in a network namespace with no FERRULE_SHM_DIR "
               "in common";
    else
        *why = error == EACCES ? "it belongs to another user" : fr_errno_text(error);
    return UCS_ERR_UNREACHABLE;
}
