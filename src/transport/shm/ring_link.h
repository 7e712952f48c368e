/*
 * Links made of two rings, whether to another process or to this worker itself, and the set
 * that polls them.
 *
 * What a message costs is mostly the number of times that its cache lines change cores.
 */
#ifndef FR_TRANSPORT_SHM_RING_LINK_H
#define FR_TRANSPORT_SHM_RING_LINK_H

#include "transport/shm/doorbell.h"
#include "transport/shm/segment.h"
#include "transport/transport.h"

typedef enum {
    FR_RING_ALWAYS, /* always polled: its peer cannot ring the doorbell, or has gone */
    FR_RING_HOT,    /* polled, and its peer does not ring */
    FR_RING_WARM,   /* polled for now, but its peer rings; so it can turn cold at any time */
    FR_RING_COLD,   /* not polled until its peer rings */
    FR_RING_HEATS,
} fr_ring_heat;

typedef struct fr_ring_set {
    fr_list polled; /* oldest first */
    fr_list ending; /* the peer has gone, but its last frames are still to be read */
    fr_doorbell *doorbell;
    bool overfull; /* too many links are warm */
    fr_transports *transports;
    fr_list cold;
    struct fr_ring_link **slots; /* every link, at its place in the doorbell */
    unsigned slot_count, first_free_slot;
    unsigned link_count, counts[FR_RING_HEATS];
    unsigned drains_in_a_row; /* of the doorbell, with no attempt to cool links between */
    bool heat_wanted;         /* a busy link had to stay warm */
    int wide_rings, vast_rings;
    bool width_wanted;    /* a busy link had to stay narrow */
    size_t overflow;      /* the sum of the links' */
    bool overflow_wanted; /* one has been refused more */
    uint64_t last_review;
    const void *last_shuttle;     /* the one read last; only ever compared */
    fr_doorbell private_doorbell; /* for a worker that shares no memory */
} fr_ring_set;

/* Why the next poll of a link is delayed: see ring_pace.h. */
typedef enum {
    FR_PACE_FREE,
    FR_PACE_TURNS,
    FR_PACE_FLOW,
} fr_ring_pace;

typedef struct fr_ring_link {
    fr_link link;
    fr_ring_writer writer;
    fr_shuttle shuttle;
    bool peer_sleeps;
    bool always_announces; /* the peer may sleep, or the link is cold */
    uint8_t heat;          /* an fr_ring_heat */
    uint8_t pace;          /* an fr_ring_pace */
    size_t bypass_from;    /* records this long are written past the cache */
    fr_list node;
    fr_ring_reader reader;
    unsigned read_pass; /* the last in which a record was read */
    struct {
        uint64_t written_to;    /* the writer's position when the shuttle last came */
        unsigned answered_pass; /* and the pass */
        unsigned polled_pass;   /* of the first poll for it */
        unsigned wait;          /* before that poll, in quarters of a step of fr_stall() */
    } turn;                     /* of a ping-pong in the shuttle */
    struct {
        uint64_t written_to; /* the writer's position when it began */
        uint64_t poll_at;    /* when the head start ends */
        unsigned records;    /* so far, up to a limit */
        unsigned waited;     /* nanoseconds, before the last poll */
    } flow;                  /* of records from the peer, with none in return */
    bool (*deliver)(void *owner, const void *data, size_t have, size_t total); /* events.frame */
    fr_ring_set *set;
    fr_segment *segment;
    fr_segment_side *mine, *theirs;
    fr_doorbell *peer_doorbell; /* null if it could not be mapped */
    unsigned slot;
    unsigned doorbells;       /* that the peer has rung... */
    uint64_t doorbells_since; /* ...since this review */
    uint64_t grace_until;     /* it stays polled until then; or zero */
    bool may_be_unread;       /* it may hold records for which the peer will not ring again */
    size_t room_wanted;       /* by the last write that lacked it */
    uint64_t reviewed_read;   /* the positions at the last review */
    uint64_t reviewed_write;
    uint64_t widened_at; /* the writer's position when the ring became wide */
    bool times_reader;   /* to choose `bypass_from` */
    int distance;        /* the evidence that the reader is on another die */
    uint64_t timed_at;   /* the writer's position at the last timing */
    uint64_t stalled_at; /* the reader's position when it was last waited for in vain */
    size_t overflow; /* how far beyond its narrow part the ring has been touched by overflowing */
    bool hung_up;
    ucs_status_t end_status; /* with `end_cause`: what to report once it has hung up */
    const char *end_cause;
    void (*wake_peer)(struct fr_ring_link *link);
} fr_ring_link;

/*
 * The caller has reserved a place in the set, and set `link.transport`. It supplies `link.ops`,
 * built from the next three functions, `wake_peer` and `peer_doorbell`.
 */
void fr_ring_link_init(fr_ring_link *link, fr_segment *segment, int side, const fr_identity *peer);
bool fr_ring_link_send(fr_link *base, const void *head, size_t head_length, const void *body,
                       size_t body_length);
unsigned fr_ring_link_write(fr_link *base, const fr_frame *frames, unsigned count, bool in_burst);
bool fr_ring_link_send_piece(fr_link *base, const fr_frame *whole, size_t *offset);
void fr_ring_link_fini(fr_ring_link *link);

/*
 * Writing a frame of at most FR_FIRST_LINE bytes in place, without a call. The first function
 * returns where it goes, or null. After the second, the frame may have to be announced.
 */
FR_INLINE char *fr_ring_link_begin_short(fr_link *base)
{
    fr_ring_link *link = (fr_ring_link *)base;
    if (fr_unlikely(!fr_ring_has_room(&link->writer, FR_FIRST_LINE)))
        return NULL;
    return link->shuttle.held ? link->shuttle.record->data : fr_ring_space(&link->writer);
}

FR_INLINE void fr_ring_link_end_short(fr_link *base, size_t length)
{
    fr_assert(length <= FR_FIRST_LINE);
    fr_ring_link *link = (fr_ring_link *)base;
    if (link->shuttle.held) {
        fr_shuttle_publish(&link->shuttle, &link->writer, length);
        return;
    }
    fr_ring_publish(&link->writer, FR_RECORD_WHOLE, length, FR_CACHE_LINE);
    fr_ring_claim_ahead(&link->writer);
}

/* After writing: whether to call fr_ring_link_announce(). */
FR_INLINE bool fr_ring_link_must_announce(const fr_link *base)
{
    const fr_ring_link *link = (const fr_ring_link *)base;
    atomic_signal_fence(memory_order_seq_cst); /* the record's store comes first: see ring_set.c */
    return link->always_announces |
           atomic_load_explicit(&link->theirs->doorbell_slot, memory_order_relaxed);
}

/* Wakes the peer if it sleeps for this reason, one of FR_WAKE_*. */
void fr_ring_link_wake(fr_ring_link *link, unsigned reason);

/* Announces new records: rings the doorbell and wakes the peer, as each is needed. Returns null. */
void *fr_ring_link_announce(fr_link *base);

FR_INLINE void fr_ring_link_announce_if_due(fr_link *base)
{
    if (fr_ring_link_must_announce(base))
        fr_ring_link_announce(base);
}

/* Whether the ring is wide or could be now. If not, the next review narrows idle ones. */
bool fr_ring_link_widen(fr_link *base);

/* The slow half of the next function. */
bool fr_ring_link_make_room(fr_ring_link *link, size_t length);

/* Whether a record of this length may be written at the writer's position, which may move. */
FR_INLINE bool fr_ring_link_reserve(fr_ring_link *link, size_t length)
{
    return fr_likely(fr_ring_has_room(&link->writer, length)) ||
           fr_ring_link_make_room(link, length);
}

/* After that has failed, for a send that the application is starting: see ring_overflow.c. */
bool fr_ring_link_wait_or_overflow(fr_ring_link *link);

/* Gives back the pages that overflowing has touched, if the ring is empty. */
void fr_ring_link_reclaim(fr_ring_link *link);

/* Sets the width and the set's counts, and touches no page. */
void fr_ring_link_set_width(fr_ring_link *link, size_t width);

/* If the ring is wide and empty, frees its pages so that another can widen. */
void fr_ring_link_narrow(fr_ring_link *link);

/* Makes a cold link warm. */
void fr_ring_link_warm(fr_ring_link *link);

/* The same, and keeps it polled at least until its ring is empty. */
void fr_ring_link_mark_unread(fr_ring_link *link);

/* Notes that the peer will write no more. The link ends once its ring is empty. */
void fr_ring_link_hang_up(fr_ring_link *link);

/* The first returns null without memory, which the second accepts. */
fr_ring_set *fr_ring_set_create(fr_transports *transports);
void fr_ring_set_destroy(fr_ring_set *set);

/* Makes sure that one or two links can be added. Returns false without memory. */
bool fr_ring_set_reserve(fr_ring_set *set, unsigned links);
void fr_ring_set_add(fr_ring_link *link);
void fr_ring_set_remove(fr_ring_link *link);

/* The parts of the next function that run only when there is work. */
void fr_ring_set_update(fr_ring_set *set);
unsigned fr_ring_link_read(fr_ring_link *link, uint64_t word, unsigned pass);
unsigned fr_ring_link_read_shuttle(fr_ring_link *link, uint64_t word);
void fr_ring_link_hold_back(fr_ring_link *link);
unsigned fr_ring_set_read_out(fr_ring_set *set);

/* Delivers what has arrived, and counts the records. */
FR_INLINE unsigned fr_ring_set_poll(fr_ring_set *set)
{
    unsigned count = 0;
    if (fr_unlikely(fr_doorbell_peek(set->doorbell) | set->overfull))
        fr_ring_set_update(set);
    fr_list_each_safe (at, &set->polled) {
        fr_ring_link *link = fr_container_of(at, fr_ring_link, node);
        uint64_t word;
        if (fr_unlikely(link->pace != FR_PACE_FREE))
            fr_ring_link_hold_back(link);
        if (fr_ring_peek(&link->reader, &word))
            count += fr_ring_link_read(link, word, set->transports->pass);
        else if (fr_shuttle_peek(&link->shuttle, &link->reader, &word))
            count += fr_ring_link_read_shuttle(link, word);
    }
    return fr_unlikely(!fr_list_empty(&set->ending)) ? count + fr_ring_set_read_out(set) : count;
}

/* For an idle worker: cools the warm links, and demotes the hot ones unless there are few. */
void fr_ring_set_rest(fr_ring_set *set);

/* Sweeps some cold links, and lets idle ones cool. For every tick of the clock. */
void fr_ring_set_review(fr_ring_set *set, uint64_t now);

/* Whether there is something to read, or a polled link has the room that it waits for. */
bool fr_ring_set_has_work(fr_ring_set *set);

/* Asks every peer for a wake-up. Returns false if there is work already. */
bool fr_ring_set_arm(fr_ring_set *set);

#endif
