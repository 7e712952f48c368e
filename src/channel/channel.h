/*
 * A connection: a link, and every operation that depends on it.
 *
 * Each such request is on exactly one of the connection's lists, so fr_channel_end() is the one
 * place where a failure ends them. Replies always take the connection that the question came by.
 *
 * Whatever completes a request may run the application, which may end the connection. Its memory
 * stays until the current progress call is over, and the functions here are safe on an ended one.
 */
#ifndef FR_CHANNEL_CHANNEL_H
#define FR_CHANNEL_CHANNEL_H

#include "proto/budget.h"
#include "transport/shm/ring_link.h"
#include "worker/worker.h"

typedef struct fr_channel fr_channel;

/* Told how the body that was being received has ended. */
typedef void (*fr_body_done)(fr_channel *channel, void *target, ucs_status_t status);

struct fr_channel {
    fr_link *link;
    size_t quick_limit; /* bodies shorter than this may go without a request */
    size_t brief_limit; /* and these by fr_channel_send_brief() */
    fr_list queue;      /* frames to write, in order */
    int64_t credit[FR_BUDGETS];
    fr_worker *worker;
    int64_t owed[FR_BUDGETS]; /* credit not yet returned; negative after an extension */
    uint64_t frames_received;
    ucs_status_t status; /* why it ended; UCS_OK until then */
    bool untried; /* opened only to watch the peer, perhaps long ago; no shortcut is taken yet */
    bool dialled; /* by this worker */
    bool via_listener;     /* made through a listener, and ends when either endpoint closes */
    bool peer_released;    /* the peer will start nothing more on it */
    bool merge_invited;    /* the peer wants our endpoint to move here */
    bool held_busy;        /* the request at the front of the stream is in `queue` */
    bool fenced;           /* accesses must not overtake those that went as messages */
    bool lost_sends;       /* it has ended with bytes undelivered, whose sends may have completed */
    bool asked_for_credit; /* for the stream, and none has come since */

    struct { /* the body of the frame that is part received */
        size_t left;
        fr_cursor *cursor; /* null: discard it */
        fr_body_done done;
        void *target;
        fr_region *region; /* that `cursor` points into, if any */
        fr_cursor span;    /* for those who have no cursor of their own */
        bool for_stream;   /* `target` is a receive of the endpoint's */
        uint64_t peer_id;  /* for `done` */
    } in;

    struct { /* the pipelined copy that is being received: see proto/rendezvous_pipeline.h */
        fr_request *receive; /* or null */
        void (*fall_back)(fr_channel *channel, fr_request *request);
        size_t front, back;  /* of the part that is still missing */
        uint64_t stalled_at; /* `frames_received` when the sender last kept us waiting */
    } pipeline;

    fr_list written;  /* out of the queue, and about to have their `next` called */
    fr_list held;     /* stream sends that wait for credit, and what must follow them */
    fr_list barred;   /* what must follow the access that went alone */
    fr_list awaiting; /* requests that wait for the peer */
    fr_list working;  /* requests with a `step` for each turn */
    fr_list flushes;  /* that wait for offers to be taken, or for the link to deliver */
    int64_t full_credit;
    fr_backlog backlog;

    fr_list offers; /* sends whose data has yet to leave, by their `offer_node`, oldest first */
    uint64_t offers_made;
    uint64_t rma_sent, rma_done;
    uint64_t puts_delegated, puts_over; /* see transport/shm/delegate.h */
    struct {                            /* accesses that have failed, for flushes to report */
        uint64_t count, reported;
        uint64_t latest;     /* `rma_sent` when the last one did */
        uint64_t latest_put; /* `puts_over` when the last delegated one did */
        ucs_status_t status; /* and how */
    } failures;

    unsigned queued;         /* the requests in `queue` that have frames */
    unsigned region_replies; /* in `queue` */
    unsigned copies;         /* in `awaiting`, which the fabric is making for this end */
    unsigned debts;          /* messages whose senders await an answer */
    unsigned repliers;       /* the reply endpoints that share it, if any do: see pairing.h */
    unsigned holders;        /* of its memory; an open link counts as one */

    struct ucp_ep *ep;
    uint64_t call_pair; /* a client's */
    uint64_t exporter;  /* the peer's process, if device memory of its has been imported */
    const fr_memory_ops *importer;
    fr_channel *predecessor; /* held; the connection that the peer was invited to leave for this */
    fr_channel *former;      /* held; the one that our endpoint has left for this */
    uint64_t peer_id;        /* its worker's, or zero while that is unknown */
    fr_list node, busy_node, used_node, unflushed_node, flushing_node;
    char unreported_peer[FR_PEER_NAME_SIZE]; /* its name, if it has left and that was not logged */
};

/*
 * The body of an arriving frame: `have` bytes are at `data` now, of `total`. It is passed by
 * address, since copying what has only just been stored stalls the processor.
 */
typedef struct {
    const char *data;
    size_t have, total;
} fr_body;

/* What a protocol makes of a frame. */
typedef enum {
    FR_TAKEN,
    FR_LATER, /* memory is short, or it is not its turn: the link will offer it again */
    FR_MALFORMED,
} fr_verdict;

/* Within range of the signed counters, and never so small that nothing can be sent. */
static inline int64_t fr_usable_budget(uint64_t budget)
{
    return (int64_t)fr_max(4, fr_min(budget, INT64_MAX / 4));
}

FR_INLINE bool fr_channel_has_delegated_puts(const fr_channel *channel)
{
    return fr_unlikely(channel->puts_over != channel->puts_delegated);
}

/* Life cycle: conn_life.c */

/* A connection without a link is only for fr_channel_attach() or fr_channel_drop(). */
fr_channel *fr_channel_create(fr_worker *worker);

/* Replaces a link that is still connecting, if there is one. */
void fr_channel_attach(fr_channel *channel, fr_link *link, const fr_identity *peer);

void fr_channel_set_untried(fr_channel *channel, bool untried);

/* Ends every operation with `status`. `cause` is null if this worker chose to end it. */
void fr_channel_end(fr_channel *channel, ucs_status_t status, const char *cause);

/* For a receive that fails because the peer left earlier, when that seemed to harm nothing. */
void fr_channel_report_lost_offer(fr_channel *channel);

/* Ends the connection if neither side has any more use for it. */
void fr_channel_settle(fr_channel *channel);

void fr_channel_close_link(fr_channel *channel);
void fr_channel_drop(fr_channel *channel);
bool fr_channel_is_sending(const fr_channel *channel);
bool fr_channel_is_idle(const fr_channel *channel);

/* Whether ending it now would fail something that the application asked for. */
bool fr_channel_loses_work(const fr_channel *channel);

/* Link events. */
void fr_channel_link_answered(void *owner, const fr_identity *peer);
void fr_channel_link_settled(void *owner, fr_link *link);
void fr_channel_link_ended(void *owner, ucs_status_t status, const char *cause);

/* Sending: conn_send.c */

/*
 * The length from which messages are offered rather than sent. `quickly` is the caller's wish that
 * the send should finish soon, rather than that the data should arrive soon.
 */
size_t fr_channel_rendezvous_from(const fr_channel *channel, bool quickly);

/* Has the next flush of the worker look at the connection. */
FR_INLINE void fr_channel_mark_used(fr_channel *channel)
{
    if (!fr_list_linked(&channel->used_node) && channel->status == UCS_OK)
        fr_list_append(&channel->worker->used, &channel->used_node);
}

/* Sends a small frame now or not at all. */
FR_INLINE bool fr_channel_send_now(fr_channel *channel, const void *head, size_t head_length,
                                   const void *body, size_t body_length)
{
    if (fr_unlikely(channel->link->ops->has_delivered))
        fr_channel_mark_used(channel);
    return fr_list_empty(&channel->queue) &&
           channel->link->ops->send(channel->link, head, head_length, body, body_length);
}

/* Where to write a frame in place, or null: see fr_ring_link_begin_brief(). */
FR_INLINE char *fr_channel_begin_brief(fr_channel *channel)
{
    return fr_likely(fr_list_empty(&channel->queue)) ? fr_ring_link_begin_brief(channel->link)
                                                     : NULL;
}

/* Like fr_channel_send_now(), without a call. The body is shorter than `brief_limit`. */
FR_INLINE bool fr_channel_send_brief(fr_channel *channel, const void *head, size_t head_length,
                                     const void *body, size_t body_length)
{
    char *space = fr_channel_begin_brief(channel);
    if (fr_unlikely(!space))
        return false;
    memcpy(space, head, head_length);
    fr_copy_brief(space + head_length, body, body_length);
    fr_ring_link_end_brief(channel->link, head_length + body_length);
    return true;
}

/* The same for any link and any length, announcing it if need be. */
FR_INLINE bool fr_channel_try_brief(fr_channel *channel, const void *head, size_t head_length,
                                    const void *body, size_t body_length)
{
    if (body_length >= channel->brief_limit ||
        !fr_channel_send_brief(channel, head, head_length, body, body_length))
        return false;
    if (fr_ring_link_must_announce(channel->link))
        fr_ring_link_announce(channel->link);
    return true;
}

typedef enum {
    FR_SEND_NOW,
    FR_SEND_SOON,    /* as part of a burst, perhaps: see `in_burst` in link.h */
    FR_SEND_IN_TURN, /* from progress, so that `next` is never called before this returns */
} fr_urgency;

/* Writes the request's frame, and then calls its `next`. A frame of no bytes is a marker. */
void fr_channel_submit(fr_channel *channel, fr_request *request, fr_urgency urgency);

/* Writes the request's frame now if nothing is ahead of it. False leaves it to be submitted. */
bool fr_channel_write_now(fr_channel *channel, fr_request *request, bool in_burst);

/*
 * Submits a run of frames that nothing may come between, while the request's data lasts. The
 * first may be a marker. When one is written, `refill` sets the next and updates `continues`, or
 * returns false to stop short. It must not run the application.
 */
void fr_channel_submit_pieces(fr_channel *channel, fr_request *request,
                              bool (*refill)(fr_request *));

/*
 * The same for an access that is not made in frames. Until fr_channel_unbar(), operations that
 * start after it wait for their turn, while answers to the peer's go on.
 */
void fr_channel_submit_alone(fr_channel *channel, fr_request *request);
void fr_channel_unbar(fr_channel *channel);

/* Sends a frame that belongs to no operation. If that takes memory that is not there, fails. */
void fr_channel_post(fr_channel *channel, const void *head, size_t head_length);

/* Tells the peer how its request has ended. */
void fr_channel_post_done(fr_channel *channel, uint64_t peer_id, ucs_status_t status);

/* The same with UCS_OK, completing `request` with its `result` only when that is on its way. */
void fr_channel_answer(fr_channel *channel, fr_request *request, uint64_t peer_id);

/* Each fits `next`: the request then waits for the peer. */
void fr_channel_await_done(fr_request *request);
void fr_channel_await_data(fr_request *request);
void fr_channel_await_taker(fr_request *request);
void fr_channel_await_loan(fr_request *request);
void fr_channel_await_return(fr_request *request);
void fr_channel_await_copy(fr_request *request); /* of which the peer has nothing to say */

/* The request of this connection that the peer means, if it is waiting to hear; or null. */
fr_request *fr_channel_find(fr_channel *channel, uint64_t id);

/* Takes a found request off its list. */
void fr_channel_claim(fr_request *request);

/* Has the request's `step` called on each turn. */
void fr_channel_work(fr_channel *channel, fr_request *request, fr_step (*step)(fr_request *));

/* The same, ahead of any request that holds others back. */
void fr_channel_work_first(fr_channel *channel, fr_request *request, fr_step (*step)(fr_request *));

/* Calls `start` once the stream sends before it have gone, and there is credit for more. */
void fr_channel_hold(fr_channel *channel, fr_request *request, void (*start)(fr_request *));
void fr_channel_resume_held(fr_channel *channel);

void fr_channel_mark_busy(fr_channel *channel);

/* A link event. */
void fr_channel_link_written(void *owner);

/* One turn for a busy connection. Returns zero if it could do nothing. */
unsigned fr_channel_advance(fr_channel *channel);

/* Whether a busy connection can only wait, for something that will wake a sleeping worker. */
bool fr_channel_is_blocked(const fr_channel *channel);

/* Receiving: conn_receive.c */

/* Directs a body to `cursor`, or to nowhere if that is null, and then calls `done` if given. */
void fr_channel_receive(fr_channel *channel, const fr_body *body, fr_cursor *cursor,
                        fr_body_done done, void *target);

/* The same, into plain memory. */
void fr_channel_receive_into(fr_channel *channel, const fr_body *body, void *to, fr_body_done done,
                             void *target);

/* Link events. */
void fr_channel_link_more(void *owner, const void *data, size_t length);
void *fr_channel_link_window(void *owner, size_t *length);

void fr_channel_abandon_body(fr_channel *channel, ucs_status_t status);

/* If the body is going into a stream receive, cancels that and discards the rest. */
void fr_channel_cancel_stream_body(fr_channel *channel);

/* Ties a message to the connection that brought it, until fr_channel_discard(). Needs its length.
 */
static inline void fr_channel_keep(fr_channel *channel, fr_message *message, uint64_t peer_id)
{
    message->channel = channel;
    message->peer_id = peer_id;
    message->review = channel->backlog.reviews;
    channel->holders++;
    channel->debts += peer_id != 0;
    if (!message->offered)
        channel->backlog.bytes += message->length + FR_MESSAGE_OVERHEAD;
}

/* Frees a message that is on no list. Its sender has been answered, if it was waiting. */
void fr_channel_discard(fr_worker *worker, fr_message *message);

void fr_channel_send_credit(fr_channel *channel, fr_budget budget);

/* Whether fr_channel_refund() would only count. */
FR_INLINE bool fr_channel_refund_is_quiet(const fr_channel *channel, fr_budget budget,
                                          size_t length)
{
    return fr_likely(channel->owed[budget] + (int64_t)length + FR_MESSAGE_OVERHEAD <
                     channel->worker->refund_at);
}

FR_INLINE void fr_channel_refund_quietly(fr_channel *channel, fr_budget budget, size_t length)
{
    channel->owed[budget] += (int64_t)length + FR_MESSAGE_OVERHEAD;
}

/* Notes that a message no longer weighs on the budget. The sender is told in large steps. */
FR_INLINE void fr_channel_refund(fr_channel *channel, fr_budget budget, size_t length)
{
    bool quiet = fr_channel_refund_is_quiet(channel, budget, length);
    fr_channel_refund_quietly(channel, budget, length);
    if (!quiet)
        fr_channel_send_credit(channel, budget);
}

fr_verdict fr_channel_on_credit(fr_channel *channel, const fr_wire *head, const fr_body *body);

#endif
