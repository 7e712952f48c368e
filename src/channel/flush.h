/*
 * Flushes and fences, and the counts of a channel's work that they rest on.
 *
 * A flush is over when all that was started before it would take effect even if this process then
 * exited. An orderly close is one too. It has three stages:
 *
 *   1. Frames are written, and transfers made. Remote accesses that went as frames also
 *      need the peer's confirmation. Any reply to a later one gives it, since the peer works in
 *      order.
 *   2. The data of rendezvous sends leaves: the peer is asked to fetch what it has no receive for.
 *      Delegated puts are made, or taken back.
 *   3. The link delivers: over TCP, the peer's kernel has acknowledged every byte.
 *
 * Failed accesses are counted here and not only in their requests, which may have been freed.
 */
#ifndef FR_CHANNEL_FLUSH_H
#define FR_CHANNEL_FLUSH_H

#include "base/poller.h"
#include "channel/request.h"

typedef struct fr_channel fr_channel;
typedef struct fr_channel_set fr_channel_set;

/* A channel's part. */
typedef struct {
    uint64_t accesses_sent, accesses_done; /* those that went through the queue */
    uint64_t batched; /* of those, the ones that wait there to be made as transfers */
    uint64_t by_card; /* and the ones that an RDMA card or a device is making, or is to make */
    uint64_t puts_delegated, puts_over;
    bool fenced;        /* loads and stores must not overtake any of those either */
    bool confirming;    /* see fr_flush_confirm() */
    uint64_t fenced_at; /* `accesses_sent` at the last fence that mattered */
    uint64_t sends_begun;
    fr_list sends; /* rendezvous whose data has yet to leave, by their `send_node`, oldest first */
    fr_list waiting; /* flushes that are past the first stage */
    struct {
        uint64_t count, reported;
        uint64_t latest;     /* `accesses_sent` when the last one failed */
        uint64_t latest_put; /* `puts_over` when the last delegated one did */
        ucs_status_t status; /* and how */
    } failures;
    fr_channel *former; /* held; the channel that our endpoint has left for this, or null */
    fr_list used_node, unflushed_node, watched_node;
} fr_flush_state;

/* A worker's part. Its flush visits only the channels that may have something to wait for. */
typedef struct {
    fr_list used;
    fr_list unflushed; /* channels with accesses that are under way, or have failed unreported */
    fr_list watched;   /* channels with flushes that no event would advance */
    fr_backoff timer;  /* for those */
    ucs_status_t lost; /* how an ended channel lost accesses, for the next flush to report */
    unsigned yield_pass, until_yield; /* see fr_flush_should_yield() */
    uint64_t yield_seed;
} fr_flush_set;

/* What the protocols report */

/* Counts an access that goes through the queue, and returns its number. */
uint64_t fr_flush_note_access(fr_channel *channel);

/* The peer has carried out every access up to this one. */
void fr_flush_note_done(fr_channel *channel, uint64_t number);

/*
 * Asks the peer to confirm that, unless an earlier question is still out. The question passes the
 * barrier, and the answer has that reviewed. Returns false for lack of memory.
 */
bool fr_flush_confirm(fr_channel *channel, uint64_t number);

/* An access has failed. Flushes fail until one that was started after it has said so. */
void fr_flush_note_failure(fr_channel *channel, ucs_status_t status);

/* The same for one that the peer has refused, which is also logged. */
void fr_flush_note_refusal(fr_channel *channel, ucs_status_t status);

/* Counts a put that the link has delegated. Progress will see it through. */
void fr_flush_note_delegation(fr_channel *channel);

/* Has flushes wait for a send with an id, until it ends or its `send_node` is detached. */
void fr_flush_note_send(fr_channel *channel, fr_request *request);

FR_INLINE bool fr_flush_has_delegated(const fr_flush_state *flush)
{
    return fr_unlikely(flush->puts_over != flush->puts_delegated);
}

/* Whether an access has gone as a frame, and the peer has yet to confirm it. */
FR_INLINE bool fr_flush_awaits_peer(const fr_flush_state *flush)
{
    return flush->accesses_done + flush->batched + flush->by_card != flush->accesses_sent;
}

static inline bool fr_flush_has_failures(const fr_flush_state *flush)
{
    return flush->failures.reported != flush->failures.count;
}

/* Takes back the delegated puts that are overdue, or `all`. Returns whether any more are over. */
bool fr_flush_collect_puts(fr_channel *channel, bool all);

/* What the application asks for */

/* Whether a flush would have nothing to wait for or report. */
bool fr_flush_is_needless(const fr_channel *channel);

/*
 * Open MPI can spin on a get and a flush, both of which finish at once, while its peer waits for it
 * to answer an atomic. So now and then a flush with nothing to do finishes only through progress.
 */
bool fr_flush_should_yield(fr_channel_set *set);

/* Has the next flush do so. */
void fr_flush_yield_next(fr_channel_set *set);

/* Each completes the request when all that was started before it is done. */
void fr_flush_channel(fr_channel *channel, fr_request *request);
void fr_flush_all(fr_channel_set *set, fr_request *request);

void fr_flush_fence(fr_channel_set *set);

/* For the rest of the channel */

/* Takes a flush that was waiting for the peer's FIN to its next stage. */
void fr_flush_answered(fr_request *request);

/* Completes the waiting flushes that have nothing more to wait for, and counts them. */
unsigned fr_flush_advance(fr_channel *channel);

/* Whether an access or a waiting flush would fail if the channel ended now. */
bool fr_flush_is_unmet(const fr_channel *channel);

/* The channel has ended: decides each waiting flush's `result`. */
void fr_flush_end(fr_channel *channel);

fr_verdict fr_flush_on_flush(fr_channel *channel, const fr_arrival *frame);

#endif
