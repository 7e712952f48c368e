/*
 * A link: a reliable, ordered, two-way carrier of frames between two workers. Some can also copy
 * straight to and from the peer's memory: see transfer.h.
 *
 * A frame is any number of bytes, and means nothing to the transport. Two rules keep callers
 * simple. Writing never raises an event, so nothing changes during a send. And once connected, a
 * link is never closed from inside fr_transports_progress(), so a transport may keep using it after
 * any event.
 */
#ifndef FR_TRANSPORT_LINK_H
#define FR_TRANSPORT_LINK_H

#include <ferrule/board.h>

#include "transport/greeting.h"
#include "transport/transfer.h"

/* A frame arrives in pieces, of which the first holds this much of it, or all of it. */
#define FR_FIRST_PIECE 64

/* The most frames that one write is given. */
#define FR_WRITE_BATCH 128

#define FR_PEER_NAME_SIZE 56

/* What a link may make use of, and may ignore. */
enum {
    FR_KEEP_WHOLE = 1 << 0,  /* arriving in one piece would save the receiver a copy */
    FR_LENT_BODY = 1 << 1,   /* the body stays as it is until `give_back` or `withdraw` */
    FR_ACCESS_DATA = 1 << 2, /* the body is that of a put or a get, and not of a message */
};

/* A frame to send, in two parts only so that they need not lie together. */
typedef struct {
    const void *head;
    size_t head_length;
    const void *body;
    size_t body_length;
    uint8_t hints;
} fr_frame;

/* What is left of a frame from `offset` on, cut to `length`. */
static inline fr_frame fr_frame_piece(const fr_frame *frame, size_t offset, size_t length)
{
    size_t head_offset = fr_min(offset, frame->head_length);
    size_t from_head = fr_min(length, frame->head_length - head_offset);
    const char *body =
        length > from_head ? (const char *)frame->body + (offset - head_offset) : NULL;
    return (fr_frame){(const char *)frame->head + head_offset, from_head, body, length - from_head,
                      0};
}

typedef struct fr_link fr_link;

/* What a link can do, which is all that callers ask. Only `rendezvous_from` and `ucx_name` must be
 * set. */
typedef struct {
    size_t send_limit;      /* `send` beats `write` for bodies shorter than this */
    size_t rendezvous_from; /* where a round trip begins to cost less than a second copy */
    size_t narrow_limit;    /* a longer eager message needs `widen`, if there is that */
    size_t piece_limit;     /* if not zero, FR_KEEP_WHOLE works up to this length */
    size_t delegate_limit;  /* the longest put for `delegate`, or zero */
    pid_t peer_pid;         /* as this process knows it, if the peer is this user's; or zero */
    bool local;             /* the peer is on this host */
    bool loopback;          /* it is this very worker */
    bool writes_in_place;   /* see channel/short_path.h */
    bool one_sided;         /* `put` and `get` take a region's key, and need nothing of its owner */
    bool needs_registration;  /* they take only what `grant` gave, and finish in the background */
    bool orders_accesses;     /* see `start_access` */
    uint32_t device_types;    /* a bit for each type of device memory that it registers too */
    const char *ucx_name;     /* of the transport, as UCX's clients expect it */
    float latency, bandwidth; /* an order of magnitude, in seconds and in bytes per second */
} fr_link_caps;

/* How a link stands, for people. */
typedef struct {
    const char *devices[FERRULE_BOARD_DEVICES]; /* in use; the rest are null */
    unsigned resumes;
    bool resuming;
} fr_link_condition;

/* Every link has the first four. The rest are null unless their heading applies. */
typedef struct {
    /*
     * Sends a small frame whole or not at all. Not to be called while a frame is part written, or
     * taken and not yet counted.
     */
    bool (*send)(fr_link *link, const void *head, size_t head_length, const void *body,
                 size_t body_length);

    /*
     * Writes what there is room for, and returns how many frames are now wholly on their way, in
     * the sense that they need nothing more from this process. The next call must start with the
     * first of the rest. `in_burst` says that the application is starting a send: more may follow
     * at once, but the next progress call may be far off.
     */
    unsigned (*write)(fr_link *link, const fr_frame *frames, unsigned count, bool in_burst);

    /* Asks the kernel now, without waiting for progress to hear of it. */
    bool (*peer_has_gone)(fr_link *link);

    /* Frees the link. Whole frames still reach the peer, which then sees the link end. */
    void (*close)(fr_link *link);

    /* For a link that can resume, or use more than its `device`: adds to the condition. */
    void (*describe)(const fr_link *link, fr_link_condition *condition);

    /* For a link in which frames can be lost, or wait, after they have been written */

    /*
     * Whether the first `sent` bytes would reach the peer even if this process exited now. It stays
     * valid after the link has ended.
     */
    bool (*has_delivered)(fr_link *link, uint64_t sent);

    /*
     * Starts on the frame that follows the `taken` ones, so that it need not wait for progress. A
     * later `write` counts it. Needed if `write` leaves frames uncounted although it has room.
     */
    void (*write_ahead)(fr_link *link, const fr_frame *frame);

    /*
     * Lets go of the lent bodies among the first `sent` bytes, and returns true. It declines if it
     * would have to copy much that may soon be delivered, unless that is to be `at_once`.
     */
    bool (*give_back)(fr_link *link, uint64_t sent, bool at_once);

    /* For transfers. Callers go through fr_link_put() and fr_link_get(). */

    fr_transfer_result (*put)(fr_link *link, fr_transfer *transfer);
    fr_transfer_result (*get)(fr_link *link, fr_transfer *transfer);

    /* Whether `get` can read a buffer of which the peer has given only the address. */
    bool (*can_get)(fr_link *link);

    /* Registers the buffer of `local` for the peer to write, and fills `grant`. Null on failure. */
    fr_registration *(*grant)(fr_link *link, const fr_transfer *local, fr_grant *grant);

    /*
     * The first takes back every grant and lent body, as the link ends. A copy in progress cannot
     * be stopped, so its buffer must not be handed back to the application for as long as the
     * second holds.
     */
    void (*withdraw)(fr_link *link);
    bool (*is_copying)(fr_link *link);

    /* For a link through which an RDMA card reaches the peer's regions: ofi/access.c */

    /* The key by which peers reach one of this worker's regions, if they can. */
    fr_card_key (*expose)(fr_link *link, fr_region *region);

    /* Whether such an access is worth starting, so far as its data can tell. */
    bool (*suits_access)(const fr_link *link, const fr_cursor *data, bool is_get);

    /* Begins whatever the first access would wait for. */
    void (*prepare_access)(fr_link *link);

    /*
     * Starts a transfer with a key that has the peer's card key. FR_TRANSFER_STARTED is followed by
     * the event `accessed`, and FR_TRANSFER_WAITING by `may_access`. If the link
     * `copies_put`, it changes the transfer's `data` to the copy, which lasts with the
     * registration.
     *
     * With `orders_accesses`, they take effect in order, except that a put may overtake a get.
     */
    fr_transfer_result (*start_access)(fr_link *link, fr_transfer *transfer, bool is_get);

    /* Whether it would copy the data of a put of this length from the host. */
    bool (*copies_put)(const fr_link *link, size_t length);

    /* For a link whose two processors can work on one message together */

    /* A ticket by which the peer's `put` shares the chunks of our `get`; zero if that won't pay. */
    uint32_t (*share)(fr_link *link, size_t length);

    /* Whether the peer is still at work on the last such copy, so that no other should begin. */
    bool (*peer_lags)(fr_link *link);

    /* Asks for the larger buffer that only a few of a worker's links can have at once. */
    bool (*widen)(fr_link *link);

    /*
     * Sends the head and the next piece of the body, from `*offset` on, as a frame that arrives
     * whole. Moves `*offset` past that piece, or returns false for lack of room.
     */
    bool (*send_piece)(fr_link *link, const fr_frame *whole, size_t *offset);

    /* For a link that makes many one-sided transfers at once, at either end: shm/offer.c */

    /* Makes them in order, and sets `*made` to how many were made whole. */
    fr_transfer_result (*copy_list)(fr_link *link, const fr_transfer_list *list,
                                    const fr_guard *guard, unsigned *made);

    /*
     * Like `send`, for a frame that describes a list, unless the target seems to be absent. The
     * numbers of the offers that are outstanding must differ modulo FR_OFFERS.
     */
    bool (*offer)(fr_link *link, uint32_t number, const fr_frame *frame);

    /* Says how an offer stands, having taken it back if that is asked for and it is still open. */
    fr_offer_state (*check_offer)(fr_link *link, uint32_t number, bool take_back);

    /* The target's side: makes the transfers, as seen from here, if the offer is still open. */
    void (*take_offer)(fr_link *link, uint32_t number, const fr_transfer_list *list);

    /* For a link that can leave short puts to the target, and take them back: shm/delegate.h */

    /*
     * Like `send`, with the put's data as the body, if that is worthwhile. `number` points into the
     * head, and is set. When it declines, it may send the bare head to see if the target reads it.
     */
    bool (*delegate)(fr_link *link, const fr_transfer *put, void *head, size_t head_length,
                     uint32_t *number);

    /*
     * Takes back the puts that are overdue, or `all`, and returns how many of the latest are not
     * known to be made. Sets `*refused` if one of the others had a stale key.
     */
    uint32_t (*collect_puts)(fr_link *link, bool all, bool *refused);

    /* The target's side. */
    fr_claim (*claim_put)(fr_link *link, uint32_t number);
    void (*finish_put)(fr_link *link, uint32_t number, bool refused);
} fr_link_ops;

/*
 * A transport zeroes it, sets `ops`, `events` (to `transports->events`), `caps`, `transport`,
 * `device` and `peer_name`, and keeps the counts and flags up to date. The channel sets `owner`.
 */
struct fr_link {
    const fr_link_ops *ops;
    const struct fr_link_events *events; /* with `owner`, whom it tells */
    void *owner;
    size_t frame_left; /* of the frame that is part read */
    size_t written;    /* of the frame that is part written */
    uint64_t sent;     /* bytes so far, if it has `has_delivered` */
    unsigned taken;    /* whole frames that the link has copied, and `write` has yet to report */
    bool blocked;      /* the last write found no room; room will wake a sleeping worker */
    bool connecting;   /* implies `blocked` */
    bool barrier;      /* set by the owner: `send` must refuse */
    bool peer_left;    /* it has ended because the peer closed it, and not by a death or a fault */
    fr_link_caps caps;
    struct fr_transport *transport;
    const char *device;
    const char *why_staged; /* optional: why `caps.device_types` has no more */
    ferrule_board_text_t why_not_shm, why_not_rdma; /* optional: why it is no faster kind */
    char peer_name[FR_PEER_NAME_SIZE];              /* for messages */
};

/* Of its transport, for messages. */
const char *fr_link_name(const fr_link *link);

/* It is also a ferrule_board_transport_t. */
unsigned fr_link_transport_index(const fr_link *link);

fr_link_condition fr_link_describe(const fr_link *link);

/* For `describe`. Adds a device, unless it is there already. */
void fr_link_condition_add(fr_link_condition *condition, const char *device);

/* How the owner frees a link, saying how many frames it has brought. */
void fr_link_close(fr_link *link, uint64_t frames_received);

fr_transfer_result fr_link_put(fr_link *link, fr_transfer *transfer);
fr_transfer_result fr_link_get(fr_link *link, fr_transfer *transfer);

static inline bool fr_link_has_delivered(fr_link *link, uint64_t sent)
{
    return !link->ops->has_delivered || link->ops->has_delivered(link, sent);
}

static inline bool fr_link_can_get(fr_link *link)
{
    return link->ops->can_get && link->ops->can_get(link);
}

static inline bool fr_link_is_copying(fr_link *link)
{
    return link->ops->is_copying && link->ops->is_copying(link);
}

/* Warns, once for each cause, that the link's hardware cannot take this type of memory. */
void fr_link_explain_staging(const fr_link *link, ucs_memory_type_t type);

/* The data must lie in one piece. */
static inline bool fr_link_can_register(const fr_link *link, const fr_cursor *data)
{
    if (!link->caps.needs_registration || link->connecting)
        return false;
    const fr_location *device = fr_cursor_device(data);
    if (!device)
        return data->layout == FR_CONTIGUOUS;
    bool can = link->caps.device_types & UCS_BIT(device->type);
    if (!can)
        fr_link_explain_staging(link, device->type);
    return can;
}

/* What a link tells its owner, always from inside fr_transports_progress(). */
typedef struct fr_link_events {
    /*
     * The first `have` bytes of a frame of `total`, valid during the call and at any alignment.
     * Returning false leaves the frame with the link, which will deliver it again.
     */
    bool (*frame)(void *owner, const void *data, size_t have, size_t total);

    /* The frame's next bytes. If `data` is null, they were put in the window. */
    void (*more)(void *owner, const void *data, size_t length);

    /*
     * Where the next `*length` bytes could go with no further copy, or null. A window must be given
     * back at once by `more`, even if nothing was put in it.
     */
    void *(*window)(void *owner, size_t *length);

    /* A listener has accepted this link's call, on behalf of the worker `peer`. */
    void (*answered)(void *owner, const fr_identity *peer);

    /*
     * A link that was connecting has found its way: `link` is itself, or another that takes its
     * place. In that case the owner closes the old one, at once.
     */
    void (*connected)(void *owner, fr_link *link);

    /* The peer may be about to answer so many frames that `write` has yet to count: call it now. */
    void (*written)(void *owner, unsigned frames);

    /* A transfer that gave FR_TRANSFER_STARTED has finished. */
    void (*copied)(void *owner, void *context);

    /* The same for `start_access`. One that was not `made` may have been made in part. */
    void (*accessed)(void *owner, void *context, bool made);
    void (*may_access)(void *owner);

    /* The last call, after every frame that arrived. The link must still be closed. */
    void (*ended)(void *owner, ucs_status_t status, const char *cause);
} fr_link_events;

#endif
