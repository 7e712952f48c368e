/*
 * A channel: one ordered stream of frames to a peer, and every operation that depends on it. It
 * owns a link, and adds a send queue, credit, requests in flight and flushes.
 *
 * Each such request is on exactly one of the channel's lists, so fr_channel_end() is the one place
 * where a failure ends them. A reply always takes the channel that its question came by.
 *
 * Whatever completes a request may run the application, which may end the channel. Its memory stays
 * until the current progress call is over, and the functions here are safe on an ended one.
 */
#ifndef FR_CHANNEL_CHANNEL_H
#define FR_CHANNEL_CHANNEL_H

#include "channel/flush.h"
#include "transport/transports.h"

/* How a channel calls the layers above. proto/dispatch.c fills it in. */
typedef struct {
    size_t size; /* of a channel together with those layers' state, which follows it */
    void (*created)(fr_channel *channel);

    /* Each frame as it arrives: this is the link's event of the same name. */
    bool (*frame)(void *channel, const void *data, size_t have, size_t total);

    /* Likewise. */
    void (*accessed)(void *channel, void *request, bool made);

    /* It has a link, or another link, or has learnt who its peer is. */
    void (*connected)(fr_channel *channel);

    /* Something has finished, so nobody may have a use for the channel any more. */
    void (*maybe_idle)(fr_channel *channel);

    /* Whether data of the peer's is yet to be fetched, which a last close must wait for. */
    bool (*will_fetch)(const fr_channel *channel);

    /* The peer or the link has ended it, failing something if `lossy`. True if it has logged. */
    bool (*report_end)(fr_channel *channel, ucs_status_t status, const char *cause, bool lossy);

    /* Its `status` is set, and its requests are about to fail. */
    void (*ended)(fr_channel *channel, bool lossy, bool reported);
} fr_channel_events;

/* The channels of one worker, and what they share. */
struct fr_channel_set {
    unsigned depth;    /* not zero while a callback may run, which channels must outlive */
    bool has_deferred; /* something awaits the end of a pass: see fr_channel_set_defer() */
    int64_t refund_at; /* so many bytes of credit are worth a frame */
    fr_list busy;      /* channels with frames to write or steps to take */
    fr_request_pool requests;
    const fr_channel_events *events;
    fr_transports transports;
    fr_list open;
    fr_list ended; /* whose links are yet to be closed */
    fr_flush_set flush;
    unsigned ended_records;             /* see record.h */
    ferrule_board_traffic_t unrecorded; /* likewise */
};

/* Tagged messages and streams have a budget each, so that neither can starve the other. */
typedef enum {
    FR_BUDGET_MESSAGES,
    FR_BUDGET_STREAM,
    FR_BUDGETS,
} fr_budget;

/* Told how the body that was being received has ended. */
typedef void (*fr_body_done)(fr_channel *channel, void *target, ucs_status_t status);

struct fr_channel {
    fr_link *link;
    fr_channel_set *set;
    size_t quick_limit; /* bodies shorter than this may go without a request... */
    size_t short_limit; /* ...and these by short_path.h */
    fr_list queue;      /* requests with frames to write, in order */
    uint64_t frames_received;
    ferrule_board_traffic_t *traffic; /* see record.h */
    ucs_status_t status;              /* why it ended; UCS_OK until then */
    bool untried; /* opened only to watch the peer, perhaps long ago; no shortcut is taken yet */
    bool via_listener; /* made through a listener, and ends when either endpoint closes */
    bool lost_sends;   /* it has ended with bytes undelivered, whose sends may have completed */

    struct {                      /* see credit.h */
        int64_t left[FR_BUDGETS]; /* for us to spend */
        int64_t owed[FR_BUDGETS]; /* to the peer; negative after an advance */
        int64_t full;             /* the peer's budget */
        fr_list queue;            /* stream sends that wait for credit, and what must follow them */
        bool front_is_sending;    /* the first of those has a chunk in the send queue */
        bool asked;               /* for more, and none has come since */
        uint8_t peer_waits;       /* FR_WAITS_FOR_* */
    } credit;

    struct { /* the body of the frame that is part received */
        size_t left;
        fr_cursor *cursor; /* null: discard it */
        fr_body_done done;
        void *target;
        fr_region *region; /* that `cursor` points into, if any */
        fr_cursor span;    /* for those who have no cursor of their own */
        bool cancellable;  /* `target` is a receive that closing the endpoint cancels */
        uint64_t peer_id;  /* for `done` */
    } in;

    fr_list written;        /* out of the queue, and about to have their `next` called */
    fr_list lent;           /* see lending.h */
    fr_list behind_barrier; /* see barrier.h */
    fr_list accessing;      /* likewise */
    fr_list awaiting;       /* requests that wait for the peer, or for the link to copy */
    fr_list working;        /* requests with a `step` for each turn */
    fr_flush_state flush;

    unsigned queued;         /* the requests in `queue` that have frames */
    unsigned writers;        /* nested calls of fr_channel_write_queue() */
    unsigned region_replies; /* in `queue` */
    unsigned copies;         /* in `awaiting`, which the link is making */
    unsigned unanswered;     /* kept messages whose senders await an answer */
    unsigned holders;        /* of its memory; an open link counts as one */
    uint64_t peer_id;        /* its worker's, or zero while that is unknown */
    fr_list node, busy_node;

    struct {                         /* see record.h */
        ferrule_board_peer_t *shown; /* or null */
        uint32_t index;
        uint32_t earlier_resumes; /* of the channels that had the record before */
        uint64_t motion;
    } record;
};

/* A worker's channels: set.c */

/* The caller zeroes the set, and prepares `requests` and what fr_transports_open() asks for. */
ucs_status_t fr_channel_set_open(fr_channel_set *set, const fr_channel_events *events, bool sleeps);

/* Gives each busy channel a turn, and returns how much they have done. */
unsigned fr_channel_set_advance(fr_channel_set *set);

/* Whether every busy channel can only wait, for something that will wake a sleeping worker. */
bool fr_channel_set_is_blocked(const fr_channel_set *set);

/* Closes the links of ended channels, unless a caller further up may still be using them. */
void fr_channel_set_reap(fr_channel_set *set);

/* Ends every channel and closes its link, waiting for any copy that cannot be stopped. */
void fr_channel_set_end_all(fr_channel_set *set);

/* Queues work for the end of this pass or the next, when no link or channel is in use. */
static inline void fr_channel_set_defer(fr_channel_set *set, fr_list *list, fr_list *node)
{
    fr_list_append(list, node);
    set->has_deferred = true;
    fr_transports_wake(&set->transports);
}

/* Life cycle: channel.c */

/* Null without memory. Until it has a link, it is only for the next two functions. */
fr_channel *fr_channel_create(fr_channel_set *set);

/* Replaces a link that is still connecting, if there is one. */
void fr_channel_attach(fr_channel *channel, fr_link *link, const fr_identity *peer);

/* Counts down `holders`, and frees the channel after the last. */
void fr_channel_drop(fr_channel *channel);

void fr_channel_mark_untried(fr_channel *channel, bool untried);

/* The short path does not look at the barrier, so this must follow a change of that on a ring. */
void fr_channel_update_limits(fr_channel *channel);

/* Ends every operation with `status`. `cause` is null if this worker chose to end it. */
void fr_channel_end(fr_channel *channel, ucs_status_t status, const char *cause);

/* For whoever has finished something on the channel, or received its last answer. */
static inline void fr_channel_check_idle(fr_channel *channel)
{
    if (channel->status == UCS_OK)
        channel->set->events->maybe_idle(channel);
}

bool fr_channel_is_sending(const fr_channel *channel);
bool fr_channel_is_idle(const fr_channel *channel);

/* Whether ending it now would fail something that the application asked for. */
bool fr_channel_loses_work(const fr_channel *channel);

/* Sending: send.c */

/*
 * The length from which messages go by rendezvous. `quickly` is the caller's wish that the send
 * should finish soon, rather than that the data should arrive soon.
 */
size_t fr_channel_rendezvous_from(const fr_channel *channel, bool quickly);

/* The same as the settings give it, which may be FR_AUTO. */
uint64_t fr_channel_rendezvous_setting(const fr_channel *channel, bool quickly);

/* Has the next flush of the worker look at the channel. */
FR_INLINE void fr_channel_mark_used(fr_channel *channel)
{
    if (!fr_list_linked(&channel->flush.used_node) && channel->status == UCS_OK)
        fr_list_append(&channel->set->flush.used, &channel->flush.used_node);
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

typedef enum {
    FR_SEND_NOW,
    FR_SEND_SOON,    /* as part of a burst, perhaps: see `in_burst` in link.h */
    FR_SEND_IN_TURN, /* from progress, so that `next` is never called before this returns */
    FR_SEND_FIRST,   /* the same, and back at the queue's front unless the link has gone past it */
} fr_urgency;

/* Writes the request's frame or marker, and then calls `next`. */
void fr_channel_submit(fr_channel *channel, fr_request *request, void (*next)(fr_request *),
                       fr_urgency urgency);

/* Writes the frame of a request with an id, which then awaits a frame of the type `reply`. */
void fr_channel_ask(fr_channel *channel, fr_request *request, uint8_t reply, fr_urgency urgency);

/* Moves a request with a frame or a marker from another list to the end of the queue. */
void fr_channel_requeue(fr_channel *channel, fr_request *request);

/*
 * Submits a run of frames that nothing may come between, while the request's data lasts. The
 * first may be a marker. When one is written, `refill` sets the next and updates `continues`, or
 * returns false to stop short. It must not run the application.
 */
void fr_channel_submit_pieces(fr_channel *channel, fr_request *request,
                              bool (*refill)(fr_request *), void (*next)(fr_request *));

/*
 * Queues a request that has no frame, and holds up all behind it. While it is at the front, `step`
 * is called on each turn, until that takes it out of the queue.
 */
void fr_channel_submit_work(fr_channel *channel, fr_request *request,
                            fr_step (*step)(fr_request *));

/* Writes the request's frame now if nothing is ahead of it. False leaves it to be submitted. */
bool fr_channel_write_now(fr_channel *channel, fr_request *request, bool in_burst);

/* Sends a frame that belongs to no operation. If that needs memory and there is none, fails. */
void fr_channel_post(fr_channel *channel, const void *head, size_t head_length);

/* Tells the peer how its request has ended. */
void fr_channel_post_fin(fr_channel *channel, uint64_t peer_id, ucs_status_t status);

/* The same with UCS_OK, completing `request` with its `result` only when that is on its way. */
void fr_channel_answer(fr_channel *channel, fr_request *request, uint64_t peer_id);

/*
 * Writes what is queued, as far as the link has room. It leaves a long queue for the next turn, but
 * not the first `due` frames, whose replies would find nothing awaiting them. Returns zero if it
 * could do nothing.
 */
unsigned fr_channel_write_queue(fr_channel *channel, unsigned due);

/* Whether the front of the queue waits for something that will wake a sleeping worker. */
bool fr_channel_queue_is_blocked(const fr_channel *channel);

/* Requests in flight: in_flight.c */

/* For this layer: ties a request to the channel, or fails it if the channel has ended. */
bool fr_channel_adopt(fr_channel *channel, fr_request *request);

/* Has a request with an id wait for a frame of the type `reply`, or for a FIN. */
void fr_channel_await(fr_channel *channel, fr_request *request, uint8_t reply);

/* The request that the peer means, if it is on this channel and `awaits` that type; or null. */
fr_request *fr_channel_find(fr_channel *channel, uint64_t id, uint8_t reply);

/* Takes a found request off its list. */
void fr_channel_claim(fr_request *request);

/* Has `step` called on each turn. With `first`, ahead of any request that blocks the others. */
void fr_channel_work(fr_channel *channel, fr_request *request, fr_step (*step)(fr_request *),
                     bool first);

/* Registers the first `length` bytes of the request's data for the peer, if the link can. */
bool fr_channel_grant(fr_channel *channel, fr_request *request, size_t length, fr_grant *grant);

/*
 * Puts or gets so much of the request's data, by the peer's grant. After FR_TRANSFER_STARTED the
 * request is the channel's, until that calls `copied`.
 */
fr_transfer_result fr_channel_transfer(fr_request *request, size_t length, fr_grant *grant,
                                       bool is_get, void (*copied)(fr_request *));

void fr_channel_mark_busy(fr_channel *channel);

/* One turn for a busy channel. Returns zero if it could do nothing. */
unsigned fr_channel_advance(fr_channel *channel);

/* Receiving: receive.c */

/* Directs a body to `cursor`, or to nowhere if that is null, and then calls `done` if given. */
void fr_channel_receive(fr_channel *channel, const fr_arrival *frame, fr_cursor *cursor,
                        fr_body_done done, void *target);

/* The same, into plain memory. */
void fr_channel_receive_into(fr_channel *channel, const fr_arrival *frame, void *to,
                             fr_body_done done, void *target);

void fr_channel_abandon_body(fr_channel *channel, ucs_status_t status);

/* If the body is `cancellable`, cancels its receive and discards the rest. */
void fr_channel_cancel_body(fr_channel *channel);

/* DATA and FIN answer a request, whichever protocol made it. */
fr_verdict fr_channel_on_data(fr_channel *channel, const fr_arrival *frame);
fr_verdict fr_channel_on_fin(fr_channel *channel, const fr_arrival *frame);

/* The link's events, for set.c */
void fr_channel_link_more(void *owner, const void *data, size_t length);
void *fr_channel_link_window(void *owner, size_t *length);
void fr_channel_link_answered(void *owner, const fr_identity *peer);
void fr_channel_link_connected(void *owner, fr_link *link);
void fr_channel_link_copied(void *owner, void *context);

#endif
