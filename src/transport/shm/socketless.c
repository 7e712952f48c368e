/*
 * Shared-memory links that hold no descriptor.
 *
 * A host with hundreds of ranks would run each of them out of descriptors. So past half of
 * `ulimit -n`, a new link closes its socket, and the peer's listening socket stands in: connecting
 * to it wakes the peer, and the peer lives for as long as it exists. An orderly close shows in the
 * segment. Frames move as fast as ever, but a wake-up costs more, and a timer notices the end.
 */
#include <errno.h>

#include "base/descriptor.h"
#include "transport/shm/shm.h"

/* This also bounds the delay of a wake-up for which there was no descriptor. */
#define CHECK_PERIOD (100 * FR_MILLISECOND)
#define PEERS_PER_CHECK 32

static int open_temporary(int type)
{
    int fd = fr_socket(AF_UNIX, type);
    return fd < 0 && fr_fd_spend_reserve() ? fr_socket(AF_UNIX, type) : fd;
}

static void close_temporary(int fd)
{
    fr_fd_close(fd);
    fr_fd_refill_reserve();
}

void fr_socketless_wake_peer(const fr_shm_link *link)
{
    fr_shm_address address;
    fr_shm_name_socket(link->shm, link->by_folder, link->peer.id, &address);
    int fd = open_temporary(SOCK_STREAM);
    if (fd >= 0) /* if this fails, the peer has connections to accept or has gone */
        fr_shm_connect(fd, &address);
    close_temporary(fd);
}

/*
 * Connecting would fill a busy peer's accept queue. So an abstract name is tested by binding it,
 * which works only once its owner has gone. A file is tested with the wrong type of socket, which
 * gives EPROTOTYPE for as long as its owner listens.
 */
static bool listener_has_gone(const fr_shm_link *link)
{
    fr_shm_address address;
    fr_shm_name_socket(link->shm, link->by_folder, link->peer.id, &address);
    int fd = open_temporary(link->by_folder ? SOCK_DGRAM : SOCK_STREAM);
    bool gone = false;
    if (fd >= 0 && link->by_folder)
        gone = !fr_shm_connect(fd, &address) && (errno == ECONNREFUSED || errno == ENOENT);
    else if (fd >= 0)
        gone = bind(fd, (const void *)&address.name, address.length) == 0;
    close_temporary(fd);
    return gone;
}

static bool has_closed(const fr_shm_link *link)
{
    return link->ring.theirs->state > FR_SIDE_OPEN;
}

bool fr_socketless_peer_has_gone(const fr_shm_link *link)
{
    return has_closed(link) || listener_has_gone(link);
}

static fr_shm_link *link_at(fr_list *node)
{
    return fr_container_of(node, fr_shm_link, socketless_node);
}

/* Links to one worker tend to be neighbours, and share one check of its listening socket. */
static void check_listeners(fr_shm *shm)
{
    fr_list checked;
    fr_list_init(&checked);
    for (int peers = 0; peers < PEERS_PER_CHECK && !fr_list_empty(&shm->socketless); peers++) {
        uint64_t id = link_at(shm->socketless.next)->peer.id;
        bool gone = listener_has_gone(link_at(shm->socketless.next));
        while (!fr_list_empty(&shm->socketless) && link_at(shm->socketless.next)->peer.id == id) {
            if (gone)
                fr_shm_link_hang_up(link_at(shm->socketless.next));
            else
                fr_list_move(&checked, shm->socketless.next);
        }
    }
    while (!fr_list_empty(&checked))
        fr_list_move(&shm->socketless, checked.next);
}

static void check(fr_timer *timer)
{
    fr_shm *shm = fr_container_of(timer, fr_shm, socketless_timer);
    fr_list_each_safe (at, &shm->socketless) {
        if (has_closed(link_at(at)))
            fr_shm_link_hang_up(link_at(at));
    }
    check_listeners(shm);
    if (!fr_list_empty(&shm->socketless))
        fr_timer_start(fr_shm_poller(shm), timer, CHECK_PERIOD);
}

void fr_socketless_init(fr_shm *shm)
{
    fr_list_init(&shm->socketless);
    fr_timer_init(&shm->socketless_timer, check);
}

void fr_socketless_begin(fr_shm_link *link)
{
    fr_assert(!link->pending_hello && !fr_list_linked(&link->socketless_node));
    fr_shm *shm = link->shm;
    link->ring.mine->socketless = true; /* before the peer can see the socket close */
    fr_poller_close(fr_shm_poller(shm), &link->socket);
    fr_list_append(&shm->socketless, &link->socketless_node);
    fr_timer_ensure(fr_shm_poller(shm), &shm->socketless_timer, CHECK_PERIOD);
}
