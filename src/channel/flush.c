#include "channel/flush.h"

#include "base/log.h"

#define FIRST_LOOK (100 * FR_MICROSECOND)
#define RAREST_LOOK (20 * FR_MILLISECOND)

/* In `flush.bytes`, until its offers have been taken. */
#define NOT_YET UINT64_MAX

/* Accesses */

static bool has_accesses_under_way(const fr_channel *channel)
{
    return channel->rma_done < channel->rma_sent || fr_channel_has_delegated_puts(channel);
}

static void track(fr_channel *channel)
{
    bool unflushed =
        channel->status == UCS_OK &&
        (has_accesses_under_way(channel) || channel->failures.reported != channel->failures.count);
    if (!unflushed) {
        fr_list_detach(&channel->unflushed_node);
    } else if (!fr_list_linked(&channel->unflushed_node)) {
        fr_list_append(&channel->worker->unflushed, &channel->unflushed_node);
        fr_channel_mark_used(channel);
    }
}

uint64_t fr_flush_note_access(fr_channel *channel)
{
    channel->rma_sent++;
    track(channel);
    return channel->rma_sent;
}

void fr_flush_note_done(fr_channel *channel, uint64_t sequence)
{
    channel->rma_done = fr_max(channel->rma_done, sequence);
    channel->fenced &= has_accesses_under_way(channel);
    track(channel);
}

void fr_flush_note_failure(fr_channel *channel, ucs_status_t status)
{
    channel->failures.count++;
    channel->failures.latest = channel->rma_sent;
    channel->failures.status = status;
    track(channel);
}

void fr_flush_note_refusal(fr_channel *channel, ucs_status_t status)
{
    if (channel->failures.reported == channel->failures.count)
        fr_error(
            "the peer (%s) refused access to its memory: the key is stale, or does not cover it",
            channel->link->peer_name);
    fr_flush_note_failure(channel, status);
}

void fr_flush_note_delegation(fr_channel *channel)
{
    if (channel->puts_delegated++ != channel->puts_over)
        return;
    track(channel);
    fr_channel_mark_busy(channel);
}

bool fr_flush_collect_puts(fr_channel *channel, bool all)
{
    uint64_t before = channel->puts_over;
    fr_delegate_outcome outcome = fr_delegate_collect(channel->link, all);
    channel->puts_over = channel->puts_delegated - outcome.outstanding;
    if (outcome.refused) {
        channel->failures.latest_put = channel->puts_over;
        fr_flush_note_refusal(channel, UCS_ERR_INVALID_ADDR);
    }
    channel->fenced &= has_accesses_under_way(channel);
    track(channel);
    return channel->puts_over != before;
}

/* Which access failed is not always known, so only a flush that covers them all settles it. */
static ucs_status_t report_failures(fr_channel *channel, const fr_request *request)
{
    if (request->flush.reported == channel->failures.count)
        return UCS_OK;
    if (request->flush.covers >= channel->failures.latest &&
        request->flush.last_put >= channel->failures.latest_put)
        channel->failures.reported = channel->failures.count;
    track(channel);
    return channel->failures.status;
}

/* Whether to flush */

/* What went by the connection that the endpoint has left counts too. */
static bool has_delivered(const fr_channel *channel, uint64_t bytes)
{
    const fr_channel *former = channel->former;
    return fr_link_has_delivered(channel->link, bytes) &&
           (!former || former->status != UCS_OK ||
            fr_link_has_delivered(former->link, former->link->sent));
}

static bool has_unfinished_work(const fr_channel *channel)
{
    return fr_channel_is_sending(channel) || fr_list_linked(&channel->unflushed_node) ||
           !fr_list_empty(&channel->offers) || !has_delivered(channel, channel->link->sent);
}

/* Clients flush a new endpoint to wait for its connection. A worker's flush does not wait so. */
bool fr_flush_is_needless(const fr_channel *channel)
{
    return !has_unfinished_work(channel) && !channel->link->connecting;
}

/*
 * A fixed interval would fall in step with the caller's loop, and so always come at the same point
 * in it, perhaps one at which the caller holds the lock that its peer wants.
 */
bool fr_flush_should_yield(fr_worker *worker)
{
    enum {
        SHORTEST_INTERVAL = 32,
        SPREAD = 64
    };
    unsigned pass = worker->transports.pass;
    if (worker->flush_pass != pass || !worker->flushes_left) {
        worker->flush_pass = pass;
        worker->flush_seed = fr_mix(worker->flush_seed + 1);
        worker->flushes_left = SHORTEST_INTERVAL + (unsigned)(worker->flush_seed % SPREAD);
    }
    return --worker->flushes_left == 0 && !worker->depth;
}

/* The later stages */

static bool awaits_offers(const fr_channel *channel, const fr_request *request)
{
    return !fr_list_empty(&channel->offers) &&
           fr_list_first(&channel->offers, fr_request, offer_node)->offer_number <=
               request->flush.last_offer;
}

static bool awaits_puts(const fr_channel *channel, const fr_request *request)
{
    return channel->puts_over < request->flush.last_put;
}

static bool ends_connection(const fr_channel *channel, const fr_request *request)
{
    return (request->flags & FR_REQUEST_CLOSING) && channel->via_listener;
}

/*
 * Whether ending the connection would cut short a transfer in either direction. Offers that there
 * is no memory to fetch are not waited for: their sends fail.
 */
static bool is_transferring(const fr_channel *channel)
{
    fr_list_each (at, &channel->awaiting) {
        if (fr_request_at(at)->awaits == FR_AWAITS_DATA)
            return true;
    }
    return fr_channel_is_sending(channel) || !fr_list_empty(&channel->working) ||
           (channel->in.left && channel->in.cursor) ||
           (!fr_list_empty(&channel->backlog.buffered) && !channel->backlog.at_limit);
}

/* The peer's kernel delays its acknowledgement by 40 ms, unless it has an answer to send. */
static void draw_acknowledgement(fr_channel *channel)
{
    const fr_wire_reply question = {{.type = FR_FRAME_FLUSH}, 0};
    fr_channel_post(channel, &question, sizeof question);
}

/* May end the connection, and so complete the request, if memory is short. */
static bool is_over(fr_channel *channel, fr_request *request)
{
    if (awaits_offers(channel, request) || awaits_puts(channel, request))
        return false;
    if (ends_connection(channel, request) && is_transferring(channel)) {
        request->flush.bytes = NOT_YET;
        return false;
    }
    if (request->flush.bytes != NOT_YET)
        return has_delivered(channel, request->flush.bytes);
    request->flush.bytes = channel->link->sent;
    if (has_delivered(channel, request->flush.bytes))
        return true;
    draw_acknowledgement(channel);
    return false;
}

unsigned fr_flush_advance(fr_channel *channel)
{
    unsigned count = 0;
    for (; !fr_list_empty(&channel->flushes) && channel->status == UCS_OK; count++) {
        fr_request *request = fr_request_at(channel->flushes.next);
        if (!is_over(channel, request))
            return count;
        fr_list_remove(&request->node);
        ucs_status_t status = report_failures(channel, request);
        if (ends_connection(channel, request))
            fr_channel_end(channel, UCS_ERR_CANCELED, NULL);
        fr_request_complete(request, status);
    }
    return count;
}

/* No event says that a socket's bytes have been acknowledged. */
static void look_again(fr_timer *timer)
{
    fr_worker *worker = fr_container_of(timer, fr_worker, flush_timer.timer);
    fr_list_each_safe (at, &worker->flushing) {
        fr_channel *channel = fr_container_of(at, fr_channel, flushing_node);
        if (fr_list_empty(&channel->flushes))
            fr_list_detach(at);
        else
            fr_channel_mark_busy(channel);
    }
    if (!fr_list_empty(&worker->flushing))
        fr_backoff_repeat(&worker->transports.poller, &worker->flush_timer, RAREST_LOOK);
}

static void enter_later_stages(fr_request *request)
{
    fr_channel *channel = request->channel;
    fr_worker *worker = channel->worker;
    bool first = fr_list_empty(&channel->flushes);
    if (channel->status != UCS_OK) {
        fr_request_complete(request, channel->status);
        return;
    }
    fr_list_append(&channel->flushes, &request->node);
    if (first) /* earlier ones are left to progress, where their callbacks belong */
        fr_flush_advance(channel);
    if (fr_list_empty(&channel->flushes))
        return;
    if (!fr_list_linked(&channel->flushing_node))
        fr_list_append(&worker->flushing, &channel->flushing_node);
    fr_backoff_start(&worker->transports.poller, &worker->flush_timer, FIRST_LOOK, look_again);
}

static bool is_met(const fr_channel *channel, const fr_request *request)
{
    uint64_t bytes = request->flush.bytes;
    if (awaits_puts(channel, request))
        return false;
    return bytes == NOT_YET
               ? !awaits_offers(channel, request) && has_delivered(channel, channel->link->sent)
               : has_delivered(channel, bytes);
}

bool fr_flush_is_unmet(const fr_channel *channel)
{
    return !fr_list_empty(&channel->flushes) &&
           !is_met(channel, fr_request_at(channel->flushes.prev));
}

void fr_flush_judge_all(fr_channel *channel, ucs_status_t status)
{
    fr_list_detach(&channel->flushing_node);
    fr_list_each (at, &channel->flushes) {
        fr_request *request = fr_request_at(at);
        request->flags |= FR_REQUEST_SETTLED;
        request->result = is_met(channel, request) ? report_failures(channel, request) : status;
    }
}

/* The first stage */

void fr_flush_answered(fr_request *request)
{
    fr_flush_note_done(request->channel, request->flush.confirms);
    enter_later_stages(request);
}

static void start_flush(fr_request *request)
{
    fr_channel *channel = request->channel;
    bool has_offers = awaits_offers(channel, request);
    if (has_offers) {
        const fr_wire_common waiting = {.type = FR_FRAME_WAITING, .flags = FR_WAITS_FOR_OFFERS};
        fr_channel_post(channel, &waiting, sizeof waiting);
    }
    request->flush.bytes = NOT_YET;
    if (channel->rma_done == channel->rma_sent) {
        fr_request_set_frame(request, 0, NULL, 0, enter_later_stages);
    } else {
        if (!fr_request_name(request))
            return;
        request->flags |= FR_REQUEST_FLUSH;
        request->flush.confirms = channel->rma_sent;
        if (!has_offers && !ends_connection(channel, request))
            request->flush.bytes = 0; /* the answer will show that all before it has arrived */
        request->head.reply = (fr_wire_reply){{.type = FR_FRAME_FLUSH}, request->id};
        fr_request_set_frame(request, sizeof request->head.reply, NULL, 0, fr_channel_await_done);
    }
    fr_channel_submit(channel, request, FR_SEND_NOW);
}

static void take_back_puts(fr_worker *worker)
{
    fr_list_each_safe (at, &worker->unflushed) {
        fr_channel *channel = fr_container_of(at, fr_channel, unflushed_node);
        if (fr_channel_has_delegated_puts(channel))
            fr_flush_collect_puts(channel, true);
    }
}

static void flush_channel(fr_channel *channel, fr_request *request)
{
    request->flush.covers = channel->rma_sent;
    request->flush.reported = channel->failures.reported;
    request->flush.last_offer = channel->offers_made;
    request->flush.last_put = channel->puts_delegated;
    fr_channel_hold(channel, request, start_flush);
}

/* Inside a callback the caller cannot wait, so these two leave nothing delegated there. */

void fr_flush_channel(fr_channel *channel, fr_request *request)
{
    if (channel->worker->depth && fr_channel_has_delegated_puts(channel))
        fr_flush_collect_puts(channel, true);
    flush_channel(channel, request);
}

void fr_flush_worker(fr_worker *worker, fr_request *request)
{
    if (worker->depth)
        take_back_puts(worker);
    request->result = worker->lost_accesses;
    worker->lost_accesses = UCS_OK;
    fr_request_begin_parts(request);
    fr_list turn; /* flushing a connection may end it, or others, if memory is short */
    fr_list_take(&turn, &worker->used);
    worker->depth++;
    while (!fr_list_empty(&turn)) {
        fr_channel *channel = fr_list_pop(&turn, fr_channel, used_node);
        if (!has_unfinished_work(channel))
            continue;
        fr_channel_mark_used(channel);
        fr_request *part = fr_request_add_part(request);
        if (part)
            flush_channel(channel, part);
    }
    worker->depth--;
    fr_request_end_parts(request);
}

void fr_flush_fence(fr_worker *worker)
{
    atomic_thread_fence(memory_order_seq_cst); /* for accesses made with loads and stores */
    take_back_puts(worker);
    fr_list_each (at, &worker->unflushed) {
        fr_channel *channel = fr_container_of(at, fr_channel, unflushed_node);
        channel->fenced = has_accesses_under_way(channel);
    }
}

fr_verdict fr_flush_on_flush(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    (void)body;
    fr_channel_post_done(channel, head->reply.id, UCS_OK);
    return FR_TAKEN;
}
