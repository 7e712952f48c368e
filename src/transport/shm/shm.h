/*
 * Links between processes on one host.
 *
 * The dialler connects to the worker's Unix socket, passes a sealed memfd with its greeting, and
 * starts writing at once: none of that waits for the other side. The socket then carries only
 * wake-ups or a refusal and, by closing, the news of a death. Nothing is put in a file system
 * unless FERRULE_SHM_DIR is set.
 *
 *   transport.c   the transport's table
 *   link.c        a link and its socket
 *   dial.c        opening one
 *   accept.c      accepting one
 *   socketless.c  doing without the socket, when descriptors are scarce
 *   ring_link.h   moving frames through the segment
 *   direct.h      cross-process copies
 *   offer.c       lists of those that either end may make
 *   delegate.h    delegated puts
 */
#ifndef FR_TRANSPORT_SHM_SHM_H
#define FR_TRANSPORT_SHM_SHM_H

#include <sys/socket.h>
#include <sys/un.h>

#include "mem/gate.h"
#include "transport/accept_queue.h"
#include "transport/shm/delegate.h"
#include "transport/shm/ring_link.h"

typedef struct fr_shm fr_shm;

/* One of a worker's listening sockets. */
typedef struct {
    fr_accept_queue queue;
    fr_shm *shm;
    bool open;
} fr_shm_listener;

struct fr_shm {
    fr_transport transport;
    fr_shm_listener abstract; /* for this network namespace */
    fr_shm_listener folder;   /* for whoever shares FERRULE_SHM_DIR */
    struct sockaddr_un folder_address;
    fr_list socketless; /* links, the one whose peer was checked longest ago first */
    fr_timer socketless_timer;
    char *spare_log; /* see open_log() in delegate.c */
};

typedef struct {
    struct sockaddr_un name;
    socklen_t length;
} fr_shm_address;

/* A hello whose descriptor the kernel would not carry, and which the worker is to borrow. */
typedef struct {
    fr_greeting hello;
    int64_t memfd; /* in the dialler's process */
} fr_shm_bare_hello;

typedef enum {
    FR_ACCESS_UNKNOWN,
    FR_ACCESS_ALLOWED,
    FR_ACCESS_DENIED,
} fr_access;

/* The guard that was last found valid, with the gate's epoch and the time just before that. */
typedef struct {
    uint64_t address, value, epoch, at;
} fr_valid_guard;

typedef struct {
    fr_ring_link ring;
    fr_watch socket;
    fr_shm *shm;
    struct fr_pending_hello *pending_hello; /* while the dialler still holds the memfd */
    fr_identity peer;
    bool by_folder; /* both workers listen in FERRULE_SHM_DIR */
    fr_list socketless_node;

    fr_delegation delegation;

    /* For direct.c. */
    uint64_t proof;   /* see fr_segment_side */
    uint64_t seen_at; /* when the peer was last known to be alive */
    fr_valid_guard valid;
    fr_gate *gate; /* the peer's, once a put or a get has needed it */
    fr_gate_slot *gate_slot;
    fr_access reading, writing; /* the peer's memory */
    unsigned busy_slots;        /* a bit for each fr_copy_slot in use */
    uint32_t last_ticket;
    uint64_t helped_at;        /* the end of the last copy of which the sender wrote a chunk */
    uint64_t unread_offers_to; /* the ring's position when an offer was last taken back */
} fr_shm_link;

/* The transport's operations of the same names. */
void fr_shm_close(fr_transport *transport);
ucs_status_t fr_shm_dial(fr_transport *transport, const fr_contact *peer, const fr_greeting *hello,
                         fr_link **link_p, const char **why);

/* Starts listening, if it can: `abstract.open` and `folder.open` tell. */
ucs_status_t fr_shm_listen(fr_shm *shm);

/* Among these files */

/* False if the name does not fit. */
bool fr_shm_name_socket(const fr_shm *shm, bool by_folder, uint64_t id, fr_shm_address *address);

/* The process at the other end of a socket; or zero, if it is invisible or not `*same_user`. */
pid_t fr_shm_peer_pid(int fd, bool *same_user);

/* Takes the socket only on success. Failure sets errno. Side 0 is the dialler's. */
fr_shm_link *fr_shm_link_create(fr_shm *shm, int fd, int memfd, int side, const fr_identity *peer,
                                bool by_folder);
bool fr_shm_link_watch(fr_shm_link *link);

/* Needs `caps.peer_pid`, and precedes any write. On failure, asks the peer to poll always. */
bool fr_shm_link_find_doorbell(fr_shm_link *link);

bool fr_shm_peer_has_gone(fr_link *base);

/* Frees a link without marking it closed in the segment. */
void fr_shm_link_free(fr_shm_link *link);

/* The peer has gone: ends the link, with the cause that the peer's state in the segment gives. */
void fr_shm_link_hang_up(fr_shm_link *link);

/* The socket of a link with a `pending_hello` is readable. `answer` is null if none came. */
void fr_shm_dial_answered(fr_shm_link *link, const fr_greeting *answer);
void fr_shm_dial_cancel(fr_shm_link *link);

void fr_socketless_init(fr_shm *shm);

/* Closes the link's socket. Each worker must be able to reach the other's listening socket. */
void fr_socketless_begin(fr_shm_link *link);
void fr_socketless_wake_peer(const fr_shm_link *link);
bool fr_socketless_peer_has_gone(const fr_shm_link *link);

static inline bool fr_shm_connect(int fd, const fr_shm_address *address)
{
    return connect(fd, (const void *)&address->name, address->length) == 0;
}

static inline fr_poller *fr_shm_poller(const fr_shm *shm)
{
    return &shm->transport.transports->poller;
}

#endif
