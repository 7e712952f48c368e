#include "transport/shm/shm.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/memfd.h"
#include "base/system.h"

/* Anyone on the host can list socket names, so nothing of the secret goes into them. */
bool fr_shm_name_socket(const fr_shm *shm, bool by_folder, uint64_t id, fr_shm_address *address)
{
    *address = (fr_shm_address){.name.sun_family = AF_UNIX};
    const char *folder = shm->transport.transports->settings->shm_dir;
    char *path = address->name.sun_path;
    size_t room = sizeof address->name.sun_path;
    int length = by_folder ? snprintf(path, room, "%s/ferrule-%016" PRIx64, folder, id)
                           : snprintf(path + 1, room - 1, "ferrule-%016" PRIx64, id);
    address->length = (socklen_t)offsetof(struct sockaddr_un, sun_path) + (socklen_t)length + 1;
    return (size_t)length < room;
}

pid_t fr_shm_peer_pid(int fd, bool *same_user)
{
    struct ucred peer;
    socklen_t length = sizeof peer;
    *same_user =
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid();
    return *same_user ? peer.pid : 0;
}

/* The peer may have closed its socket before epoll has reported that here. */
static bool has_socket(const fr_shm_link *link)
{
    return link->socket.fd >= 0 && !link->ring.theirs->socketless;
}

static void wake_peer(fr_ring_link *ring)
{
    fr_shm_link *link = (fr_shm_link *)ring;
    if (has_socket(link)) /* if this fails, the peer has wake-ups unread or has gone */
        send(link->socket.fd, "", 1, MSG_NOSIGNAL);
    else
        fr_socketless_wake_peer(link);
}

static void note_refusal(fr_shm_link *link)
{
    link->ring.end_status = UCS_ERR_UNREACHABLE;
    link->ring.end_cause = "it refused the connection, as not meant for it";
}

void fr_shm_link_hang_up(fr_shm_link *link)
{
    fr_side_state state = link->ring.theirs->state;
    if (state == FR_SIDE_REFUSED)
        note_refusal(link);
    link->ring.link.peer_left = state == FR_SIDE_CLOSED;
    fr_poller_watch(fr_shm_poller(link->shm), &link->socket, 0);
    fr_list_detach(&link->socketless_node);
    fr_ring_link_hang_up(&link->ring);
}

/* A wake-up is one byte of zero. All else that can come is a greeting, first and in one piece. */
static void socket_ready(fr_watch *watch, uint32_t events)
{
    fr_shm_link *link = fr_container_of(watch, fr_shm_link, socket);
    fr_greeting answer;
    bool answered = recv(watch->fd, &answer, sizeof answer, 0) == sizeof answer;
    if (answered && fr_greeting_is(&answer, FR_GREET_REFUSE))
        note_refusal(link);
    if (link->pending_hello)
        fr_shm_dial_answered(link, answered ? &answer : NULL);

    bool closed = events & (EPOLLHUP | EPOLLRDHUP | EPOLLERR);
    if (closed && (!link->ring.theirs->socketless || link->pending_hello))
        fr_shm_link_hang_up(link);
    else if (closed)
        fr_socketless_begin(link);
    fr_ring_link_mark_unread(&link->ring);
}

/* Closes the socket before the memfd, which borrow_memfd() in accept.c relies on. */
void fr_shm_link_free(fr_shm_link *link)
{
    fr_poller_close(fr_shm_poller(link->shm), &link->socket);
    fr_shm_dial_cancel(link);
    fr_list_remove(&link->socketless_node);
    fr_ring_link_fini(&link->ring);
    free(link->delegation.log);
    fr_memfd_unmap(link->gate, sizeof *link->gate);
    fr_memfd_unmap(link->ring.peer_doorbell, sizeof(fr_doorbell));
    munmap(link->ring.segment, sizeof(fr_segment));
    free(link);
}

static void shm_close(fr_link *base)
{
    fr_shm_link *link = (fr_shm_link *)base;
    link->ring.mine->state = FR_SIDE_CLOSED;
    fr_shm_link_free(link);
}

bool fr_shm_peer_has_gone(fr_link *base)
{
    fr_shm_link *link = (fr_shm_link *)base;
    if (base->connecting || (link->socket.fd >= 0 && !fr_fd_poll(link->socket.fd, POLLRDHUP, 0)))
        return false;
    return has_socket(link) || fr_socketless_peer_has_gone(link);
}

static const fr_link_ops shm_ops = {.send = fr_ring_link_send,
                                    .write = fr_ring_link_write,
                                    .peer_has_gone = fr_shm_peer_has_gone,
                                    .close = shm_close,
                                    .put = fr_direct_put,
                                    .get = fr_direct_get,
                                    .can_get = fr_direct_can_get,
                                    .withdraw = fr_direct_withdraw,
                                    .is_copying = fr_direct_is_copying,
                                    .share = fr_direct_share,
                                    .peer_lags = fr_direct_peer_lags,
                                    .widen = fr_ring_link_widen,
                                    .send_piece = fr_ring_link_send_piece,
                                    .copy_list = fr_direct_copy_list,
                                    .offer = fr_direct_offer,
                                    .check_offer = fr_direct_check_offer,
                                    .take_offer = fr_direct_take_offer,
                                    .delegate = fr_delegate_put,
                                    .collect_puts = fr_delegate_collect,
                                    .claim_put = fr_delegate_claim,
                                    .finish_put = fr_delegate_finish};

static const fr_link_caps shm_caps = {.ucx_name = "posix",
                                      .latency = 2e-7F,
                                      .bandwidth = 1e10F,
                                      .rendezvous_from = 96 * FR_KIB,
                                      .narrow_limit = FR_RECORD_MAX,
                                      .piece_limit = FR_LONG_PIECE,
                                      .delegate_limit = FR_LONGEST_DELEGATED,
                                      .one_sided = true};

fr_shm_link *fr_shm_link_create(fr_shm *shm, int fd, int memfd, int side, const fr_identity *peer,
                                bool by_folder)
{
    fr_ring_set *rings = shm->transport.transports->rings;
    fr_shm_link *link = fr_ring_set_reserve(rings, 1) ? calloc(1, sizeof *link) : NULL;
    fr_segment *segment = link ? fr_segment_map(memfd) : NULL;
    if (!segment) {
        free(link);
        return NULL;
    }

    link->ring.link = (fr_link){.ops = &shm_ops, .caps = shm_caps, .transport = &shm->transport};
    snprintf(link->ring.link.peer_name, sizeof link->ring.link.peer_name, "process %u on this host",
             peer->pid);
    link->ring.wake_peer = wake_peer;
    link->socket = (fr_watch){.fd = fd, .ready = socket_ready};
    fr_ring_link_init(&link->ring, segment, side, peer);

    link->shm = shm;
    link->peer = *peer;
    link->by_folder = by_folder;
    fr_list_init(&link->socketless_node);
    link->ring.mine->listening = by_folder ? shm->folder.open : shm->abstract.open;
    link->proof = fr_random();
    link->ring.mine->proof = link->proof;
    link->ring.mine->proof_address = (uintptr_t)&link->proof;
    return link;
}

bool fr_shm_link_find_doorbell(fr_shm_link *link)
{
    fr_ring_link *ring = &link->ring;
    pid_t pid = ring->link.caps.peer_pid;
    if (!ring->peer_doorbell)
        ring->peer_doorbell =
            fr_memfd_map_borrowed(pid, link->peer.doorbell_memfd, sizeof(fr_doorbell),
                                  offsetof(fr_doorbell, owner), link->peer.id);
    ring->mine->cannot_ring = !ring->peer_doorbell;
    return ring->peer_doorbell;
}

bool fr_shm_link_watch(fr_shm_link *link)
{
    return fr_poller_watch(fr_shm_poller(link->shm), &link->socket, EPOLLIN | EPOLLRDHUP);
}
