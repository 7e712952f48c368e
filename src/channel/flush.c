#include "base/hash.h"
#include "base/log.h"
#include "channel/barrier.h"
#include "channel/credit.h"
#include "channel/lending.h"

#define FIRST_LOOK (100 * FR_MICROSECOND)
#define RAREST_LOOK (20 * FR_MILLISECOND)

/* In `bytes`, until the sends that it covers have gone. */
#define NOT_YET UINT64_MAX

/* A flush's request holds the channel's counts as they were when the application asked. */
typedef struct {
    uint64_t covers;   /* `accesses_sent` */
    uint64_t confirms; /* the same, when the peer was asked */
    uint64_t reported; /* `failures.reported` */
    uint64_t last_send, last_put;
    uint64_t bytes; /* the link's `sent`, once all that it covers has been written */
    uint64_t lent;  /* likewise, for lending.h: `bytes` is zero if the peer is to answer */
} flush_marks;

static flush_marks *marks_of(const fr_request *request)
{
    return FR_REQUEST_STATE(flush_marks, request);
}

/* Accesses */

static bool has_accesses_under_way(const fr_channel *channel)
{
    return channel->flush.accesses_done < channel->flush.accesses_sent ||
           fr_flush_has_delegated(&channel->flush);
}

static void track(fr_channel *channel)
{
    bool unflushed = channel->status == UCS_OK &&
                     (has_accesses_under_way(channel) || fr_flush_has_failures(&channel->flush));
    if (!unflushed) {
        fr_list_detach(&channel->flush.unflushed_node);
    } else if (!fr_list_linked(&channel->flush.unflushed_node)) {
        fr_list_append(&channel->set->flush.unflushed, &channel->flush.unflushed_node);
        fr_channel_mark_used(channel);
    }
}

uint64_t fr_flush_note_access(fr_channel *channel)
{
    channel->flush.accesses_sent++;
    track(channel);
    return channel->flush.accesses_sent;
}

void fr_flush_note_done(fr_channel *channel, uint64_t number)
{
    channel->flush.accesses_done = fr_max(channel->flush.accesses_done, number);
    channel->flush.fenced &= has_accesses_under_way(channel);
    track(channel);
}

static void confirmed(void *handle, ucs_status_t status, void *arg)
{
    fr_channel *channel = arg;
    channel->flush.confirming = false;
    if (status == UCS_OK)
        fr_flush_note_done(channel, fr_request_of(handle)->number);
    fr_barrier_review(channel);
    fr_channel_update_limits(channel);
}

bool fr_flush_confirm(fr_channel *channel, uint64_t number)
{
    if (channel->flush.confirming)
        return true;
    fr_request *question = fr_request_internal(&channel->set->requests);
    if (!question || !fr_request_assign_id(question))
        return false;
    channel->flush.confirming = true;
    fr_request_on_completion(question, confirmed, channel);
    question->flags |= FR_REQUEST_PASSES_BARRIER;
    question->number = number;
    const fr_wire_id head = {{.type = FR_FRAME_FLUSH}, question->id};
    fr_request_set_frame(question, &head, sizeof head, NULL, 0);
    fr_channel_ask(channel, question, FR_FRAME_FIN, FR_SEND_NOW);
    return true;
}

void fr_flush_note_failure(fr_channel *channel, ucs_status_t status)
{
    channel->flush.failures.count++;
    channel->flush.failures.latest = channel->flush.accesses_sent;
    channel->flush.failures.status = status;
    track(channel);
}

void fr_flush_note_refusal(fr_channel *channel, ucs_status_t status)
{
    if (!fr_flush_has_failures(&channel->flush))
        fr_error(
            "the peer (%s) refused access to its memory: the key is stale, or does not cover it",
            channel->link->peer_name);
    fr_flush_note_failure(channel, status);
}

void fr_flush_note_delegation(fr_channel *channel)
{
    if (channel->flush.puts_delegated++ != channel->flush.puts_over)
        return;
    track(channel);
    fr_channel_mark_busy(channel);
}

void fr_flush_note_send(fr_channel *channel, fr_request *request)
{
    request->number = ++channel->flush.sends_begun;
    fr_list_append(&channel->flush.sends, &request->send_node);
}

bool fr_flush_collect_puts(fr_channel *channel, bool all)
{
    uint64_t before = channel->flush.puts_over;
    bool refused = false;
    if (!fr_flush_has_delegated(&channel->flush))
        return false;
    channel->flush.puts_over = channel->flush.puts_delegated -
                               channel->link->ops->collect_puts(channel->link, all, &refused);
    if (refused) {
        channel->flush.failures.latest_put = channel->flush.puts_over;
        fr_flush_note_refusal(channel, UCS_ERR_INVALID_ADDR);
    }
    channel->flush.fenced &= has_accesses_under_way(channel);
    track(channel);
    return channel->flush.puts_over != before;
}

/* Which access failed is not always known, so only a flush that covers them all clears it. */
static ucs_status_t report_failures(fr_channel *channel, const fr_request *request)
{
    if (marks_of(request)->reported == channel->flush.failures.count)
        return UCS_OK;
    if (marks_of(request)->covers >= channel->flush.failures.latest &&
        marks_of(request)->last_put >= channel->flush.failures.latest_put)
        channel->flush.failures.reported = channel->flush.failures.count;
    track(channel);
    return channel->flush.failures.status;
}

/* Whether to flush */

/*
 * What went by the channel that the endpoint has left counts too. A peer that has left this one in
 * order has had all it wants of that, though a reset may have taken the acknowledgement.
 */
static bool has_delivered(const fr_channel *channel, uint64_t bytes)
{
    const fr_channel *former = channel->flush.former;
    return fr_link_has_delivered(channel->link, bytes) &&
           (!former || former->status != UCS_OK || channel->link->peer_left ||
            fr_link_has_delivered(former->link, former->link->sent));
}

static bool has_unfinished_work(const fr_channel *channel)
{
    return fr_channel_is_sending(channel) || fr_list_linked(&channel->flush.unflushed_node) ||
           !fr_list_empty(&channel->flush.sends) || !has_delivered(channel, channel->link->sent);
}

/* Clients flush a new endpoint to wait until it is connected. A worker's flush does not wait so. */
bool fr_flush_is_needless(const fr_channel *channel)
{
    return !has_unfinished_work(channel) && !channel->link->connecting;
}

/*
 * A fixed interval would fall in step with the caller's loop, and so always come at the same point
 * in it, perhaps one at which the caller holds the lock that its peer wants.
 */
bool fr_flush_should_yield(fr_channel_set *set)
{
    enum {
        SHORTEST_INTERVAL = 32,
        SPREAD = 64
    };
    unsigned pass = set->transports.pass;
    if (set->flush.yield_pass != pass || !set->flush.until_yield) {
        set->flush.yield_pass = pass;
        set->flush.yield_seed = fr_mix(set->flush.yield_seed + 1);
        set->flush.until_yield = SHORTEST_INTERVAL + (unsigned)(set->flush.yield_seed % SPREAD);
    }
    return --set->flush.until_yield == 0 && !set->depth;
}

void fr_flush_yield_next(fr_channel_set *set)
{
    set->flush.yield_pass = set->transports.pass;
    set->flush.until_yield = 1;
}

/* The later stages */

static bool awaits_sends(const fr_channel *channel, const fr_request *request)
{
    return !fr_list_empty(&channel->flush.sends) &&
           fr_list_first(&channel->flush.sends, fr_request, send_node)->number <=
               marks_of(request)->last_send;
}

static bool awaits_puts(const fr_channel *channel, const fr_request *request)
{
    return channel->flush.puts_over < marks_of(request)->last_put;
}

static bool ends_channel(const fr_channel *channel, const fr_request *request)
{
    return (request->flags & FR_REQUEST_CLOSING) && channel->via_listener;
}

/* Whether ending the channel would cut short a transfer in either direction. */
static bool is_transferring(const fr_channel *channel)
{
    fr_list_each (at, &channel->awaiting) {
        if (fr_request_at(at)->awaits == FR_FRAME_DATA)
            return true;
    }
    return fr_channel_is_sending(channel) || !fr_list_empty(&channel->working) ||
           (channel->in.left && channel->in.cursor) || channel->set->events->will_fetch(channel);
}

/* The peer's kernel delays its acknowledgement by 40 ms, unless it has an answer to send. */
static void draw_acknowledgement(fr_channel *channel)
{
    const fr_wire_id question = {{.type = FR_FRAME_FLUSH}, 0};
    fr_channel_post(channel, &question, sizeof question);
}

/* May end the channel, and so complete the request, if memory is short. */
static bool is_over(fr_channel *channel, fr_request *request)
{
    if (awaits_sends(channel, request) || awaits_puts(channel, request))
        return false;
    marks_of(request)->lent = fr_min(marks_of(request)->lent, channel->link->sent);
    if (fr_lending_is_open_before(channel, marks_of(request)->lent))
        return false;
    if (ends_channel(channel, request) && is_transferring(channel)) {
        marks_of(request)->bytes = NOT_YET;
        return false;
    }
    if (marks_of(request)->bytes != NOT_YET)
        return has_delivered(channel, marks_of(request)->bytes);
    marks_of(request)->bytes = channel->link->sent;
    if (has_delivered(channel, marks_of(request)->bytes))
        return true;
    draw_acknowledgement(channel);
    return false;
}

unsigned fr_flush_advance(fr_channel *channel)
{
    unsigned count = 0;
    for (; !fr_list_empty(&channel->flush.waiting) && channel->status == UCS_OK; count++) {
        fr_request *request = fr_request_at(channel->flush.waiting.next);
        if (!is_over(channel, request))
            return count;
        fr_list_remove(&request->node);
        ucs_status_t status = report_failures(channel, request);
        if (ends_channel(channel, request))
            fr_channel_end(channel, UCS_ERR_CANCELED, NULL);
        fr_request_complete(request, status);
    }
    return count;
}

/* No event says that a socket's bytes have been acknowledged. */
static void look_again(fr_timer *timer)
{
    fr_channel_set *set = fr_container_of(timer, fr_channel_set, flush.timer.timer);
    fr_list_each_safe (at, &set->flush.watched) {
        fr_channel *channel = fr_container_of(at, fr_channel, flush.watched_node);
        if (fr_list_empty(&channel->flush.waiting))
            fr_list_detach(at);
        else
            fr_channel_mark_busy(channel);
    }
    if (!fr_list_empty(&set->flush.watched))
        fr_backoff_repeat(&set->transports.poller, &set->flush.timer, RAREST_LOOK);
}

static void enter_later_stages(fr_request *request)
{
    fr_channel *channel = request->channel;
    fr_channel_set *set = channel->set;
    bool first = fr_list_empty(&channel->flush.waiting);
    if (channel->status != UCS_OK) {
        fr_request_complete(request, channel->status);
        return;
    }
    fr_list_append(&channel->flush.waiting, &request->node);
    if (first) /* earlier ones are left to progress, where their callbacks belong */
        fr_flush_advance(channel);
    if (fr_list_empty(&channel->flush.waiting))
        return;
    fr_list_ensure(&set->flush.watched, &channel->flush.watched_node);
    fr_backoff_start(&set->transports.poller, &set->flush.timer, FIRST_LOOK, look_again);
}

static bool is_met(const fr_channel *channel, const fr_request *request)
{
    uint64_t bytes = marks_of(request)->bytes;
    if (awaits_puts(channel, request))
        return false;
    return bytes == NOT_YET
               ? !awaits_sends(channel, request) && has_delivered(channel, channel->link->sent)
               : has_delivered(channel, bytes);
}

bool fr_flush_is_unmet(const fr_channel *channel)
{
    const fr_list *waiting = &channel->flush.waiting;
    return has_accesses_under_way(channel) ||
           (!fr_list_empty(waiting) && !is_met(channel, fr_request_at(waiting->prev)));
}

void fr_flush_end(fr_channel *channel)
{
    fr_flush_state *flush = &channel->flush;
    ucs_status_t status = channel->status;
    if (channel->lost_sends ||
        (status != UCS_ERR_CANCELED && fr_list_linked(&flush->unflushed_node)))
        channel->set->flush.lost = status;
    fr_list_detach(&flush->used_node);
    fr_list_detach(&flush->unflushed_node);
    fr_list_detach(&flush->watched_node);
    fr_list_each (at, &channel->flush.waiting) {
        fr_request *request = fr_request_at(at);
        request->flags |= FR_REQUEST_DECIDED;
        request->result = is_met(channel, request) ? report_failures(channel, request) : status;
    }
    if (flush->former)
        fr_channel_drop(flush->former);
    flush->former = NULL;
}

/* The first stage */

void fr_flush_answered(fr_request *request)
{
    fr_flush_note_done(request->channel, marks_of(request)->confirms);
    enter_later_stages(request);
}

/* The question goes behind the access with the number `confirms`. */
static void ask_peer(fr_request *request, uint64_t confirms, fr_urgency urgency)
{
    fr_channel *channel = request->channel;
    if (!fr_request_assign_id(request))
        return;
    request->flags |= FR_REQUEST_FLUSH;
    marks_of(request)->confirms = confirms;
    if (!awaits_sends(channel, request) && !ends_channel(channel, request))
        marks_of(request)->bytes = 0; /* the answer will show that all before it has arrived */
    const fr_wire_id question = {{.type = FR_FRAME_FLUSH}, request->id};
    fr_request_set_frame(request, &question, sizeof question, NULL, 0);
    fr_channel_ask(channel, request, FR_FRAME_FIN, urgency);
}

/* An access that was to be a transfer may have had to go as a frame after all. */
static void marker_passed(fr_request *request)
{
    request->flags |= FR_REQUEST_PASSES_BARRIER; /* which only later accesses can have raised */
    if (fr_unlikely(request->channel->flush.accesses_done < marks_of(request)->covers))
        ask_peer(request, marks_of(request)->covers, FR_SEND_FIRST);
    else
        enter_later_stages(request);
}

static void start_flush(fr_request *request)
{
    fr_channel *channel = request->channel;
    if (awaits_sends(channel, request)) {
        const fr_wire_common waiting = {.type = FR_FRAME_WAITING, .flags = FR_WAITS_FOR_SENDS};
        fr_channel_post(channel, &waiting, sizeof waiting);
    }
    marks_of(request)->bytes = marks_of(request)->lent = NOT_YET;
    if (fr_flush_awaits_peer(&channel->flush)) {
        ask_peer(request, channel->flush.accesses_sent, FR_SEND_NOW);
    } else {
        request->flags |= channel->flush.by_card ? FR_REQUEST_FLUSH : 0;
        fr_request_set_marker(request);
        fr_channel_submit(channel, request, marker_passed, FR_SEND_NOW);
    }
}

static void take_back_puts(fr_channel_set *set)
{
    fr_list_each_safe (at, &set->flush.unflushed)
        fr_flush_collect_puts(fr_container_of(at, fr_channel, flush.unflushed_node), true);
}

static void flush_channel(fr_channel *channel, fr_request *request)
{
    marks_of(request)->covers = channel->flush.accesses_sent;
    marks_of(request)->reported = channel->flush.failures.reported;
    marks_of(request)->last_send = channel->flush.sends_begun;
    marks_of(request)->last_put = channel->flush.puts_delegated;
    fr_credit_enqueue(channel, request, start_flush);
}

/* Inside a callback the caller cannot wait, so these two leave nothing delegated there. */

void fr_flush_channel(fr_channel *channel, fr_request *request)
{
    if (channel->set->depth)
        fr_flush_collect_puts(channel, true);
    flush_channel(channel, request);
}

void fr_flush_all(fr_channel_set *set, fr_request *request)
{
    if (set->depth)
        take_back_puts(set);
    request->result = set->flush.lost;
    set->flush.lost = UCS_OK;
    fr_request_begin_parts(request);
    fr_list turn; /* flushing a channel may end it, or others, if memory is short */
    fr_list_take(&turn, &set->flush.used);
    set->depth++;
    while (!fr_list_empty(&turn)) {
        fr_channel *channel = fr_list_pop(&turn, fr_channel, flush.used_node);
        if (!has_unfinished_work(channel))
            continue;
        fr_channel_mark_used(channel);
        fr_request *part = fr_request_add_part(request);
        if (part)
            flush_channel(channel, part);
    }
    set->depth--;
    fr_request_end_parts(request);
}

void fr_flush_fence(fr_channel_set *set)
{
    atomic_thread_fence(memory_order_seq_cst); /* for accesses made with loads and stores */
    take_back_puts(set);
    fr_list_each (at, &set->flush.unflushed) {
        fr_channel *channel = fr_container_of(at, fr_channel, flush.unflushed_node);
        channel->flush.fenced = has_accesses_under_way(channel);
        channel->flush.fenced_at = channel->flush.accesses_sent;
    }
}

fr_verdict fr_flush_on_flush(fr_channel *channel, const fr_arrival *frame)
{
    fr_channel_post_fin(channel, ((const fr_wire_id *)frame->head)->id, UCS_OK);
    return FR_TAKEN;
}
