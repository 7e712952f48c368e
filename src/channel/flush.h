/*
 * Flushes and fences.
 *
 * A flush is over when all that was started before it would take effect even if this process then
 * exited. That has three stages:
 *
 *   1. Frames are written. Remote accesses that went as messages also need the peer's word, and
 *      any reply to a later one gives it, since the peer works in order.
 *   2. The data of offered messages leaves. The peer is asked to fetch what it has no receive for.
 *      Delegated puts are made, or taken back.
 *   3. The link delivers: over TCP, the peer's kernel has acknowledged every byte.
 */
#ifndef FR_CHANNEL_FLUSH_H
#define FR_CHANNEL_FLUSH_H

#include "channel/channel.h"
#include "transport/shm/delegate.h"

/* Counts an access that goes as a message, and returns its place in the order. */
uint64_t fr_flush_note_access(fr_channel *channel);

/* The peer has carried out every access up to this one. */
void fr_flush_note_done(fr_channel *channel, uint64_t sequence);

/* An access has failed. Flushes fail until one that was started after it has said so. */
void fr_flush_note_failure(fr_channel *channel, ucs_status_t status);

/* The same for one that the peer has refused, which is also logged. */
void fr_flush_note_refusal(fr_channel *channel, ucs_status_t status);

/* Counts a put that has been delegated. Progress will see it through. */
void fr_flush_note_delegation(fr_channel *channel);

/* As fr_delegate_collect(), for a connection that has such puts. Returns whether any more are over.
 */
bool fr_flush_collect_puts(fr_channel *channel, bool all);

/* Whether a flush would have nothing to wait for or report. */
bool fr_flush_is_needless(const fr_channel *channel);

/*
 * Open MPI can spin on a get and a flush, both of which finish at once, while its peer waits for it
 * to answer an atomic. So now and then a flush with nothing to do finishes only through progress.
 */
bool fr_flush_should_yield(fr_worker *worker);

/* Has the next flush do so. */
static inline void fr_flush_yield_next(fr_worker *worker)
{
    worker->flush_pass = worker->transports.pass;
    worker->flushes_left = 1;
}

/* Each completes the request when all that was started before it is done. */
void fr_flush_channel(fr_channel *channel, fr_request *request);
void fr_flush_worker(fr_worker *worker, fr_request *request);

/* Takes a flush that was waiting for the peer's DONE to its next stage. */
void fr_flush_answered(fr_request *request);

/* Completes the flushes that are past the first stage and have nothing to wait for. Counts them. */
unsigned fr_flush_advance(fr_channel *channel);

/* Whether one of those would fail if the connection ended now. */
bool fr_flush_is_unmet(const fr_channel *channel);

/* The connection has ended with `status`: gives each of them the `result` that it has earned. */
void fr_flush_judge_all(fr_channel *channel, ucs_status_t status);

void fr_flush_fence(fr_worker *worker);

fr_verdict fr_flush_on_flush(fr_channel *channel, const fr_wire *head, const fr_body *body);

#endif
