/*
 * A connection: a link, and every operation that depends on it.
 *
 * Each such request is on exactly one of the connection's lists, so fr_conn_end() is the one
 * place where a failure ends them. Replies always take the connection that the question came by.
 *
 * Whatever completes a request may run the application, which may end the connection. Its memory
 * stays until the current progress call is over, and the functions here are safe on an ended one.
 */
#ifndef FR_CORE_CONN_H
#define FR_CORE_CONN_H

#include "core/budget.h"
#include "core/worker.h"

typedef struct fr_conn fr_conn;

/* Told how the body that was being received has ended. */
typedef void (*fr_body_done)(fr_conn *conn, void *target, ucs_status_t status);

struct fr_conn {
    fr_link *link;
    size_t quick_limit; /* bodies shorter than this may go without a request */
    size_t brief_limit; /* and these by fr_conn_send_brief() */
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

    struct { /* the pipelined copy that is being received: see protocol/pipeline.h */
        fr_request *receive; /* or null */
        void (*fall_back)(fr_conn *conn, fr_request *request);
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

    unsigned queued;      /* the requests in `queue` that have frames */
    unsigned get_replies; /* in `queue` */
    unsigned copies;      /* in `awaiting`, which the fabric is making for this end */
    unsigned debts;       /* messages whose senders await an answer */
    unsigned repliers;    /* the reply endpoints that share it, if any do: see pairing.h */
    unsigned holders;     /* of its memory; an open link counts as one */

    struct ucp_ep *ep;
    uint64_t call_channel; /* a client's */
    uint64_t exporter;     /* the peer's process, if device memory of its has been imported */
    fr_conn *predecessor;  /* held; the connection that the peer was invited to leave for this */
    fr_conn *former;       /* held; the one that our endpoint has left for this */
    uint64_t peer_id;      /* its worker's, or zero while that is unknown */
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

FR_INLINE bool fr_conn_has_delegated_puts(const fr_conn *conn)
{
    return fr_unlikely(conn->puts_over != conn->puts_delegated);
}

/* Life cycle: conn_life.c */

/* A connection without a link is only for fr_conn_attach() or fr_conn_drop(). */
fr_conn *fr_conn_create(fr_worker *worker);

/* Replaces a link that is still connecting, if there is one. */
void fr_conn_attach(fr_conn *conn, fr_link *link, const fr_identity *peer);

void fr_conn_set_untried(fr_conn *conn, bool untried);

/* Ends every operation with `status`. `cause` is null if this worker chose to end it. */
void fr_conn_end(fr_conn *conn, ucs_status_t status, const char *cause);

/* For a receive that fails because the peer left earlier, when that seemed to harm nothing. */
void fr_conn_report_lost_offer(fr_conn *conn);

/* Ends the connection if neither side has any more use for it. */
void fr_conn_settle(fr_conn *conn);

void fr_conn_close_link(fr_conn *conn);
void fr_conn_drop(fr_conn *conn);
bool fr_conn_is_sending(const fr_conn *conn);
bool fr_conn_is_idle(const fr_conn *conn);

/* Whether ending it now would fail something that the application asked for. */
bool fr_conn_loses_work(const fr_conn *conn);

/* Link events. */
void fr_conn_link_answered(void *owner, const fr_identity *peer);
void fr_conn_link_settled(void *owner, fr_link *link);
void fr_conn_link_ended(void *owner, ucs_status_t status, const char *cause);

/* Sending: conn_send.c */

/*
 * The length from which messages are offered rather than sent. `quickly` is the caller's wish that
 * the send should finish soon, rather than that the data should arrive soon.
 */
size_t fr_conn_rendezvous_from(const fr_conn *conn, bool quickly);

/* Has the next flush of the worker look at the connection. */
FR_INLINE void fr_conn_mark_used(fr_conn *conn)
{
    if (!fr_list_linked(&conn->used_node) && conn->status == UCS_OK)
        fr_list_append(&conn->worker->used, &conn->used_node);
}

/* Sends a small frame now or not at all. */
FR_INLINE bool fr_conn_send_now(fr_conn *conn, const void *head, size_t head_length,
                                const void *body, size_t body_length)
{
    if (fr_unlikely(conn->link->ops->has_delivered))
        fr_conn_mark_used(conn);
    return fr_list_empty(&conn->queue) &&
           conn->link->ops->send(conn->link, head, head_length, body, body_length);
}

/* Where to write a frame in place, or null: see fr_ring_link_begin_brief(). */
FR_INLINE char *fr_conn_begin_brief(fr_conn *conn)
{
    return fr_likely(fr_list_empty(&conn->queue)) ? fr_ring_link_begin_brief(conn->link) : NULL;
}

/* Like fr_conn_send_now(), without a call. The body is shorter than `brief_limit`. */
FR_INLINE bool fr_conn_send_brief(fr_conn *conn, const void *head, size_t head_length,
                                  const void *body, size_t body_length)
{
    char *space = fr_conn_begin_brief(conn);
    if (fr_unlikely(!space))
        return false;
    memcpy(space, head, head_length);
    fr_copy_brief(space + head_length, body, body_length);
    fr_ring_link_end_brief(conn->link, head_length + body_length);
    return true;
}

/* The same for any link and any length, announcing it if need be. */
FR_INLINE bool fr_conn_try_brief(fr_conn *conn, const void *head, size_t head_length,
                                 const void *body, size_t body_length)
{
    if (body_length >= conn->brief_limit ||
        !fr_conn_send_brief(conn, head, head_length, body, body_length))
        return false;
    if (fr_ring_link_must_announce(conn->link))
        fr_ring_link_announce(conn->link);
    return true;
}

typedef enum {
    FR_SEND_NOW,
    FR_SEND_SOON,    /* as part of a burst, perhaps: see `in_burst` in link.h */
    FR_SEND_IN_TURN, /* from progress, so that `next` is never called before this returns */
} fr_urgency;

/* Writes the request's frame, and then calls its `next`. A frame of no bytes is a marker. */
void fr_conn_submit(fr_conn *conn, fr_request *request, fr_urgency urgency);

/* Writes the request's frame now if nothing is ahead of it. False leaves it to be submitted. */
bool fr_conn_write_now(fr_conn *conn, fr_request *request, bool in_burst);

/*
 * Submits a run of frames that nothing may come between, while the request's data lasts. The
 * first may be a marker. When one is written, `refill` sets the next and updates `continues`, or
 * returns false to stop short. It must not run the application.
 */
void fr_conn_submit_pieces(fr_conn *conn, fr_request *request, bool (*refill)(fr_request *));

/*
 * The same for an access that is not made in frames. Until fr_conn_unbar(), operations that start
 * after it wait for their turn, while answers to the peer's go on.
 */
void fr_conn_submit_alone(fr_conn *conn, fr_request *request);
void fr_conn_unbar(fr_conn *conn);

/* Sends a frame that belongs to no operation. If that takes memory that is not there, fails. */
void fr_conn_post(fr_conn *conn, const void *head, size_t head_length);

/* Tells the peer how its request has ended. */
void fr_conn_post_done(fr_conn *conn, uint64_t peer_id, ucs_status_t status);

/* The same with UCS_OK, completing `request` with its `result` only when that is on its way. */
void fr_conn_answer(fr_conn *conn, fr_request *request, uint64_t peer_id);

/* Each fits `next`: the request then waits for the peer. */
void fr_conn_await_done(fr_request *request);
void fr_conn_await_data(fr_request *request);
void fr_conn_await_taker(fr_request *request);
void fr_conn_await_loan(fr_request *request);
void fr_conn_await_return(fr_request *request);
void fr_conn_await_copy(fr_request *request); /* of which the peer has nothing to say */

/* The request of this connection that the peer means, if it is waiting to hear; or null. */
fr_request *fr_conn_find(fr_conn *conn, uint64_t id);

/* Takes a found request off its list. */
void fr_conn_claim(fr_request *request);

/* Has the request's `step` called on each turn. */
void fr_conn_work(fr_conn *conn, fr_request *request, fr_step (*step)(fr_request *));

/* The same, ahead of any request that holds others back. */
void fr_conn_work_first(fr_conn *conn, fr_request *request, fr_step (*step)(fr_request *));

/* Calls `start` once the stream sends before it have gone, and there is credit for more. */
void fr_conn_hold(fr_conn *conn, fr_request *request, void (*start)(fr_request *));
void fr_conn_resume_held(fr_conn *conn);

void fr_conn_mark_busy(fr_conn *conn);

/* A link event. */
void fr_conn_link_written(void *owner);

/* One turn for a busy connection. Returns zero if it could do nothing. */
unsigned fr_conn_advance(fr_conn *conn);

/* Whether a busy connection can only wait, for something that will wake a sleeping worker. */
bool fr_conn_is_blocked(const fr_conn *conn);

/* Receiving: conn_receive.c */

/* Directs a body to `cursor`, or to nowhere if that is null, and then calls `done` if given. */
void fr_conn_receive(fr_conn *conn, const fr_body *body, fr_cursor *cursor, fr_body_done done,
                     void *target);

/* The same, into plain memory. */
void fr_conn_receive_into(fr_conn *conn, const fr_body *body, void *to, fr_body_done done,
                          void *target);

/* Link events. */
void fr_conn_link_more(void *owner, const void *data, size_t length);
void *fr_conn_link_window(void *owner, size_t *length);

void fr_conn_abandon_body(fr_conn *conn, ucs_status_t status);

/* If the body is going into a stream receive, cancels that and discards the rest. */
void fr_conn_cancel_stream_body(fr_conn *conn);

/* Ties a message to the connection that brought it, until fr_conn_discard(). Needs its length. */
static inline void fr_conn_keep(fr_conn *conn, fr_message *message, uint64_t peer_id)
{
    message->conn = conn;
    message->peer_id = peer_id;
    message->review = conn->backlog.reviews;
    conn->holders++;
    conn->debts += peer_id != 0;
    if (!message->offered)
        conn->backlog.bytes += message->length + FR_MESSAGE_OVERHEAD;
}

/* Frees a message that is on no list. Its sender has been answered, if it was waiting. */
void fr_conn_discard(fr_worker *worker, fr_message *message);

void fr_conn_send_credit(fr_conn *conn, fr_budget budget);

/* Whether fr_conn_refund() would only count. */
FR_INLINE bool fr_conn_refund_is_quiet(const fr_conn *conn, fr_budget budget, size_t length)
{
    return fr_likely(conn->owed[budget] + (int64_t)length + FR_MESSAGE_OVERHEAD <
                     conn->worker->refund_at);
}

FR_INLINE void fr_conn_refund_quietly(fr_conn *conn, fr_budget budget, size_t length)
{
    conn->owed[budget] += (int64_t)length + FR_MESSAGE_OVERHEAD;
}

/* Notes that a message no longer weighs on the budget. The sender is told in large steps. */
FR_INLINE void fr_conn_refund(fr_conn *conn, fr_budget budget, size_t length)
{
    bool quiet = fr_conn_refund_is_quiet(conn, budget, length);
    fr_conn_refund_quietly(conn, budget, length);
    if (!quiet)
        fr_conn_send_credit(conn, budget);
}

fr_verdict fr_conn_on_credit(fr_conn *conn, const fr_wire *head, const fr_body *body);

#endif
