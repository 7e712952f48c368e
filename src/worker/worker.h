/*
 * A worker: one engine of progress, with its channels, endpoints and listeners.
 *
 * Everything reachable from a worker is guarded by its lock, or by the application's promise to
 * use it from one thread at a time.
 */
#ifndef FR_WORKER_WORKER_H
#define FR_WORKER_WORKER_H

#include "base/descriptor.h"
#include "base/hash.h"
#include "channel/channel.h"
#include "worker/context.h"
#include "worker/presence.h"

typedef struct ucp_ep fr_ep;

/* How a worker and its channels call the protocols. proto/dispatch.c fills it in. */
typedef struct {
    fr_channel_events channel;
    size_t size; /* of a worker together with the protocols' state, which follows it */
    void (*created)(fr_worker *worker);
    void (*destroyed)(fr_worker *worker); /* its channels have ended, and no callback will run */
    void (*survey)(fr_worker *worker, uint64_t now, bool before_sleep); /* for its board */
    void (*ep_moved)(fr_channel *old, fr_channel *new); /* as two channels merge: pairing.h */
    void (*ep_destroyed)(fr_ep *ep); /* its unread stream data is to be discarded */
} fr_worker_events;

/* The workers that this one has endpoints to, or from. It belongs to pairing.c. */
typedef struct {
    fr_hash hash;
    fr_list list;
    size_t count;
    uint64_t unpaired_loop; /* one past the pair of an endpoint to itself that wants a partner */
} fr_peer_table;

struct ucp_worker {
    uint64_t features;
    uint64_t unlocked_features; /* the same, or none if calls must take the lock */
    bool threaded;
    unsigned generation; /* fr_fork_generation when it was made */
    fr_channel_set channels;
    fr_lock lock;

    struct { /* see sleep.c */
        unsigned idle_passes;
        uint64_t idle_since;
        bool had_traffic; /* since it last tried to sleep */
        unsigned spins_to_skip, spin_backoff;
    } sleep;
    fr_presence presence;
    unsigned nested_pass;     /* in which a callback last called progress */
    uint64_t nested_deadline; /* when that counts as waiting in vain */

    fr_list endpoints;
    fr_list listeners;
    fr_peer_table peers;
    fr_ep *closed_ep;       /* the reply endpoint for messages to one that is closed */
    fr_list spare_requests; /* see fr_ep_share_request() */

    /* Deferred to the end of a pass, by fr_channel_set_defer(). */
    fr_list postponed; /* requests to complete */
    fr_list failed;    /* endpoints whose error callbacks are due */
    fr_list calls;     /* connection requests for their listeners' handlers */

    const fr_worker_events *events;
    fr_context *context;
    ucs_thread_mode_t thread_mode;
    uint64_t client_id;
    int outer_epoll; /* the application's, which watches our descriptor; or negative */
    char name[UCP_ENTITY_NAME_MAX];
};

ucs_status_t fr_worker_create(fr_context *context, ucs_thread_mode_t thread_mode,
                              const fr_worker_events *events, fr_worker **worker_p);
void fr_worker_destroy(fr_worker *worker);

FR_INLINE void fr_worker_lock(fr_worker *worker)
{
    if (fr_unlikely(worker->threaded))
        fr_lock_acquire(&worker->lock);
}

FR_INLINE void fr_worker_unlock(fr_worker *worker)
{
    if (fr_unlikely(worker->threaded))
        fr_lock_release(&worker->lock);
}

/* A forked child has a copy of the structure, but none of its descriptors or rings. */
FR_INLINE bool fr_worker_inherited(const fr_worker *worker)
{
    return fr_unlikely(worker->generation != fr_fork_generation);
}

FR_INLINE fr_worker *fr_worker_of(const fr_request *request)
{
    return fr_container_of(request->pool, fr_worker, channels.requests);
}

FR_INLINE fr_worker *fr_worker_of_channel(const fr_channel *channel)
{
    return fr_container_of(channel->set, fr_worker, channels);
}

/* Makes one pass, and returns zero if there was nothing to do. */
unsigned fr_worker_progress(fr_worker *worker);

/* UCS_OK if it is safe to sleep on the worker's descriptor, and UCS_ERR_BUSY if not. */
ucs_status_t fr_worker_arm(fr_worker *worker);

/* After a pass that did `count` things, in a worker that has ever tried to sleep: see sleep.c. */
void fr_worker_keep_armed(fr_worker *worker, unsigned count);

#endif
