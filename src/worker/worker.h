/*
 * A worker: one engine of progress, with its connections, queues and requests.
 *
 * Everything reachable from a worker is guarded by its lock, or by the application's promise to
 * use it from one thread at a time.
 */
#ifndef FR_WORKER_WORKER_H
#define FR_WORKER_WORKER_H

#include "base/descriptor.h"
#include "proto/match.h"
#include "transport/transports.h"
#include "worker/context.h"

/* The workers that this one has endpoints to, or from. */
typedef struct {
    fr_hash hash;
    fr_list list;
    size_t count;
} fr_peer_table;

typedef struct {
    ucp_am_recv_callback_t callback;
    ucp_am_callback_t legacy_callback;
    void *arg;
    unsigned flags;
} fr_am_handler;

/* A peer's death that has yet to be logged: see obituary.h. */
typedef struct {
    fr_timer timer;
    uint64_t peer_id; /* kept afterwards, so that one peer gets one line */
    unsigned others;  /* that have died since */
    unsigned probes;  /* the worker's `failed_probes` at the last look */
    char name[FR_PEER_NAME_SIZE];
} fr_peer_loss;

typedef struct ucp_worker {
    uint64_t features;
    uint64_t unlocked_features; /* the same, or none if calls must take the lock */
    bool threaded;
    bool has_chores;      /* one of the lists marked as chores may have something */
    unsigned depth;       /* not zero while connections must outlive a callback */
    unsigned generation;  /* fr_fork_generation when it was made */
    fr_list busy;         /* connections with frames to write or copies to make */
    unsigned idle_passes; /* these two count while the bell stays rung */
    uint64_t idle_since;
    bool had_traffic; /* since it last tried to sleep */
    unsigned watches_to_skip, watch_backoff;
    int64_t refund_at;
    uint64_t last_offer; /* the id of the latest long send */
    fr_lock lock;
    fr_request_pool requests;
    fr_posted posted;
    fr_unexpected unexpected;
    fr_transports transports;

    fr_message_cache message_cache;
    fr_list lent; /* messages that the application holds */
    fr_am_handler *am_handlers;
    unsigned am_handler_count;
    size_t am_alignment;
    fr_list ready_streams;

    fr_list channels;
    fr_list used;      /* all connections that may have something for a flush to wait for */
    fr_list unflushed; /* connections with remote accesses not yet known to be done */
    ucs_status_t lost_accesses;        /* why some never will be, for the next flush to report */
    unsigned flush_pass, flushes_left; /* after that pass of progress, until one yields */
    uint64_t flush_seed;
    unsigned nested_pass;     /* in which a callback last called progress */
    uint64_t nested_deadline; /* when that counts as waiting in vain */
    fr_list flushing;         /* connections with flushes that no event would advance */
    fr_backoff flush_timer;
    fr_list backlogs; /* of connections whose senders may be waiting */
    fr_backoff backlog_timer;
    unsigned failed_probes, probes_at_review; /* a program that probes in vain is waiting */
    fr_peer_loss obituary;
    fr_list spare_tickets; /* see fr_ep_ticket() */
    fr_list endpoints;
    fr_peer_table peers;
    uint64_t unpaired_loop;   /* one past the pair of an endpoint to itself that wants a partner */
    struct ucp_ep *closed_ep; /* the reply endpoint for messages to one that is closed */
    fr_list listeners;

    fr_list ended;    /* chores: connections whose links are to be closed */
    fr_list deferred; /* chores: requests to complete */
    fr_list failed;   /* chores: endpoints whose error callbacks are due */
    fr_list calls;    /* chores: connection requests for their listeners' handlers */

    fr_context *context;
    ucs_thread_mode_t thread_mode;
    uint64_t client_id;
    int outer_epoll; /* the application's, which watches our descriptor; or negative */
    char name[UCP_ENTITY_NAME_MAX];
} fr_worker;

/* `events` is how arriving frames climb to the protocols. */
ucs_status_t fr_worker_create(fr_context *context, ucs_thread_mode_t thread_mode,
                              const fr_link_events *events, fr_worker **worker_p);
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
    return fr_container_of(request->pool, fr_worker, requests);
}

unsigned fr_worker_progress(fr_worker *worker);

/* UCS_OK if it is safe to sleep on the worker's descriptor, and UCS_ERR_BUSY if not. */
ucs_status_t fr_worker_arm(fr_worker *worker);

static inline void fr_worker_add_chore(fr_worker *worker, fr_list *chores, fr_list *node)
{
    fr_list_append(chores, node);
    worker->has_chores = true;
    fr_transports_wake(&worker->transports);
}

/* Closes the links of ended connections, unless a caller further up may still be using them. */
void fr_worker_reap(fr_worker *worker);

#endif
