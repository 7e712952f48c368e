/*
 * A link: a reliable, ordered, two-way carrier of frames between two workers.
 *
 * A frame is any number of bytes, and means nothing to the transport. Two rules keep callers
 * simple. Writing never calls up, so nothing changes under a sender's feet. And once connected, a
 * link is never closed from inside fr_transports_progress(), so nothing changes under a
 * transport's.
 */
#ifndef FR_TRANSPORT_LINK_H
#define FR_TRANSPORT_LINK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <ucs/type/status.h>

#include "base/compiler.h"
#include "transport/greeting.h"

/* A frame arrives in pieces, of which the first holds this much of it, or all of it. */
#define FR_FIRST_PIECE 64

/* The most frames that one write is given. */
#define FR_WRITE_BATCH 128

#define FR_PEER_NAME_SIZE 56

/* A frame to send, in two parts only so that they need not lie together. */
typedef struct {
    const void *head;
    size_t head_length;
    const void *body;
    size_t body_length;
    bool keep_whole; /* a hint: arriving in one piece would save the receiver a copy */
} fr_frame;

/* What is left of a frame from `offset` on, cut to `length`. */
static inline fr_frame fr_frame_piece(const fr_frame *frame, size_t offset, size_t length)
{
    size_t head_offset = fr_min(offset, frame->head_length);
    size_t from_head = fr_min(length, frame->head_length - head_offset);
    const char *body =
        length > from_head ? (const char *)frame->body + (offset - head_offset) : NULL;
    return (fr_frame){(const char *)frame->head + head_offset, from_head, body, length - from_head,
                      false};
}

typedef struct fr_link fr_link;

/* What a link can do. The layers above ask this, and never which transport it is. */
typedef struct {
    const char *ucx_name;     /* of the transport, as UCX's clients expect it */
    float latency, bandwidth; /* an order of magnitude, in seconds and bytes per second */
    size_t rendezvous_from;   /* where a round trip begins to cost less than a second copy */
    size_t send_limit;        /* `send` beats `write` for bodies shorter than this */
    bool local;               /* the peer is on this host */
    bool loopback;            /* it is this very worker */
    bool writes_in_place;     /* see channel/short_path.h */
    bool needs_registration;
} fr_link_caps;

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

    /*
     * Whether the first `sent` bytes would reach the peer even if this process exited now. It stays
     * valid after the link has ended. Null if writing a frame is enough for that.
     */
    bool (*has_delivered)(fr_link *link, uint64_t sent);

    /*
     * Starts on the frame that follows the `taken` ones, so that it need not wait for progress. A
     * later `write` counts it. Null if `write` leaves frames uncounted only for lack of room.
     */
    void (*write_ahead)(fr_link *link, const fr_frame *frame);

    /* Frees the link. Whole frames still reach the peer, which then sees the link end. */
    void (*close)(fr_link *link);
} fr_link_ops;

struct fr_link {
    const fr_link_ops *ops;
    const struct fr_link_events *events; /* with `owner`, whom it tells */
    void *owner;
    size_t frame_left; /* of the frame that is part read */
    size_t written;    /* of the frame that is part written */
    uint64_t sent;     /* bytes so far, if it has `has_delivered` */
    unsigned taken; /* frames before the part written one that `write` has copied but not counted */
    bool blocked;   /* the last write found no room; room will wake a sleeping worker */
    bool connecting; /* implies `blocked` */
    bool barred;     /* set by the owner, on a link that lends memory: `send` must refuse */
    bool peer_left;  /* it has ended because the peer closed it, and not by a death or a fault */
    fr_link_caps caps;
    struct fr_transport *transport;
    const char *device;
    char peer_name[FR_PEER_NAME_SIZE]; /* for messages */
};

/* Of its transport, for messages. */
const char *fr_link_name(const fr_link *link);

/* How the owner frees a link, saying how many frames it has brought. */
void fr_link_close(fr_link *link, uint64_t frames_received);

static inline bool fr_link_has_delivered(fr_link *link, uint64_t sent)
{
    return !link->ops->has_delivered || link->ops->has_delivered(link, sent);
}

/* What a link tells its owner, always from inside fr_transports_progress(). */
typedef struct fr_link_events {
    /*
     * The first `have` bytes of a frame of `total`, valid during the call and at any alignment.
     * Returning false leaves the frame with the link, which will offer it again.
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
    void (*settled)(void *owner, fr_link *link);

    /* The peer may be about to answer frames that `write` has yet to count: call it now. */
    void (*written)(void *owner);

    /* A copy that fr_remote_copy() started has finished. */
    void (*copied)(void *owner, void *context);

    /* The last call, after every frame that arrived. The link must still be closed. */
    void (*ended)(void *owner, ucs_status_t status, const char *cause);
} fr_link_events;

#endif
