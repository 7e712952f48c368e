#include "channel/flush.h"
#include "channel/region_reply.h"

enum {
    RING_BATCH = 16, /* a ring gains nothing from a long batch */
    ROUNDS_PER_TURN = 8,
    STEPS_PER_TURN = 16,
};

size_t fr_channel_rendezvous_from(const fr_channel *channel, bool quickly)
{
    const fr_settings *settings = &channel->worker->context->settings;
    uint64_t threshold =
        channel->link->caps.local ? settings->rndv_thresh.intra : settings->rndv_thresh.inter;
    if (threshold == FR_AUTO && quickly)
        threshold = settings->rndv_send_nbr_thresh;
    if (threshold != FR_AUTO)
        return fr_max(threshold, 1); /* an empty message has nothing to wait for */
    return channel->link->caps.rendezvous_from;
}

void fr_channel_mark_busy(fr_channel *channel)
{
    if (!fr_list_linked(&channel->busy_node))
        fr_list_append(&channel->worker->busy, &channel->busy_node);
    fr_transports_wake(&channel->worker->transports);
}

/* Returns false, having completed the request, if the connection has ended. */
static bool adopt(fr_channel *channel, fr_request *request)
{
    request->channel = channel;
    fr_channel_mark_used(channel);
    if (fr_likely(channel->status == UCS_OK))
        return true;
    fr_request_complete(request,
                        request->flags & FR_REQUEST_SETTLED ? request->result : channel->status);
    return false;
}

static bool is_marker(const fr_request *request)
{
    return request->frame.head_length == 0;
}

static bool marker_may_pass(const fr_channel *channel, const fr_request *request)
{
    return !channel->link->connecting || (request->flags & FR_REQUEST_CLOSING);
}

static uint8_t type_of(const fr_request *request)
{
    return *(const uint8_t *)request->frame.head;
}

static FR_NOINLINE bool is_answer(const fr_request *request)
{
    if (is_marker(request))
        return request->flags & FR_REQUEST_HAS_REGION;
    switch (type_of(request)) {
    case FR_FRAME_PULL:
    case FR_FRAME_DATA:
    case FR_FRAME_DONE:
    case FR_FRAME_CREDIT:
    case FR_FRAME_EXPORT:
    case FR_FRAME_LOAN:
    case FR_FRAME_RETURN:
        return true;
    default:
        return false;
    }
}

bool fr_channel_write_now(fr_channel *channel, fr_request *request, bool in_burst)
{
    fr_link *link = channel->link;
    fr_channel_mark_used(channel);
    if (channel->status != UCS_OK || !fr_list_empty(&channel->queue) ||
        (fr_unlikely(link->barred) && !is_answer(request)))
        return false;
    return is_marker(request) ? marker_may_pass(channel, request)
                              : link->ops->write(link, &request->frame, 1, in_burst);
}

/* A run of pieces may begin as a marker. */
static void count_in_queue(fr_channel *channel, fr_request *request)
{
    request->has_frames = !is_marker(request) || request->continues;
    channel->queued += request->has_frames;
}

/* Whether the link has every queued frame. A request with more pieces to come must finish first. */
static bool has_taken_all(const fr_channel *channel)
{
    if (!channel->queued || channel->queued != channel->link->taken)
        return false;
    fr_list *last = channel->queue.prev;
    while (!fr_request_at(last)->has_frames)
        last = last->prev;
    return !fr_request_at(last)->continues;
}

void fr_channel_submit(fr_channel *channel, fr_request *request, fr_urgency urgency)
{
    if (!adopt(channel, request))
        return;
    if (urgency != FR_SEND_IN_TURN &&
        fr_channel_write_now(channel, request, urgency == FR_SEND_SOON)) {
        request->next(request);
        return;
    }
    if (fr_unlikely(channel->link->barred) && !is_answer(request)) {
        fr_list_append(&channel->barred, &request->node);
        return;
    }
    if (urgency != FR_SEND_IN_TURN && has_taken_all(channel) && !is_marker(request))
        channel->link->ops->write_ahead(channel->link, &request->frame);
    fr_list_append(&channel->queue, &request->node);
    count_in_queue(channel, request);
    fr_channel_mark_busy(channel);
}

void fr_channel_submit_pieces(fr_channel *channel, fr_request *request,
                              bool (*refill)(fr_request *))
{
    request->continues = fr_cursor_left(&request->data) != 0;
    request->refill = refill;
    fr_channel_submit(channel, request, FR_SEND_IN_TURN);
}

void fr_channel_submit_alone(fr_channel *channel, fr_request *request)
{
    fr_channel_submit(channel, request, FR_SEND_NOW);
    if (channel->status == UCS_OK)
        channel->link->barred = true;
}

void fr_channel_unbar(fr_channel *channel)
{
    if (channel->status != UCS_OK)
        return;
    channel->link->barred = false;
    while (!channel->link->barred && !fr_list_empty(&channel->barred)) {
        fr_request *request = fr_request_at(channel->barred.next);
        fr_list_move(&channel->queue, &request->node);
        count_in_queue(channel, request);
        channel->link->barred = !is_marker(request) && type_of(request) == FR_FRAME_BORROW;
    }
    fr_channel_mark_busy(channel);
}

void fr_channel_post(fr_channel *channel, const void *head, size_t head_length)
{
    if (channel->status != UCS_OK || (channel->link->caps.send_limit &&
                                      fr_channel_send_now(channel, head, head_length, NULL, 0)))
        return;
    fr_request *request = fr_request_internal(&channel->worker->requests);
    if (!request) {
        fr_channel_end(channel, UCS_ERR_NO_MEMORY, "there is no memory to answer it");
        return;
    }
    memcpy(&request->head, head, head_length);
    fr_request_set_frame(request, head_length, NULL, 0, fr_request_finish);
    fr_channel_submit(channel, request, FR_SEND_NOW);
}

void fr_channel_post_done(fr_channel *channel, uint64_t peer_id, ucs_status_t status)
{
    fr_wire_reply done = {{.type = FR_FRAME_DONE, .status = status}, peer_id};
    fr_channel_post(channel, &done, sizeof done);
}

/* An application that sees its receive complete may never call progress again. */
void fr_channel_answer(fr_channel *channel, fr_request *request, uint64_t peer_id)
{
    fr_wire_reply done = {{.type = FR_FRAME_DONE}, peer_id};
    if (fr_channel_try_brief(channel, &done, sizeof done, NULL, 0)) {
        fr_request_finish(request);
        return;
    }
    request->flags |= FR_REQUEST_SETTLED;
    request->head.reply = done;
    fr_request_set_frame(request, sizeof request->head.reply, NULL, 0, fr_request_finish);
    fr_channel_submit(channel, request, FR_SEND_SOON);
}

/* Waiting for the peer */

static void await(fr_request *request, fr_awaited what)
{
    if (adopt(request->channel, request)) {
        request->awaits = what;
        fr_list_append(&request->channel->awaiting, &request->node);
    }
}

void fr_channel_await_done(fr_request *request)
{
    await(request, FR_AWAITS_DONE);
}

void fr_channel_await_data(fr_request *request)
{
    await(request, FR_AWAITS_DATA);
}

void fr_channel_await_taker(fr_request *request)
{
    await(request, FR_AWAITS_TAKER);
}

void fr_channel_await_loan(fr_request *request)
{
    await(request, FR_AWAITS_LOAN);
}

void fr_channel_await_return(fr_request *request)
{
    await(request, FR_AWAITS_RETURN);
}

void fr_channel_await_copy(fr_request *request)
{
    request->channel->copies++;
    await(request, FR_AWAITS_NOTHING);
}

fr_request *fr_channel_find(fr_channel *channel, uint64_t id)
{
    fr_request *request = fr_id_find(&channel->worker->requests.ids, id);
    return request && request->channel == channel && request->awaits ? request : NULL;
}

void fr_channel_claim(fr_request *request)
{
    request->awaits = FR_AWAITS_NOTHING;
    fr_list_remove(&request->node);
}

void fr_channel_work(fr_channel *channel, fr_request *request, fr_step (*step)(fr_request *))
{
    if (adopt(channel, request)) {
        request->step = step;
        fr_list_append(&channel->working, &request->node);
        fr_channel_mark_busy(channel);
    }
}

void fr_channel_work_first(fr_channel *channel, fr_request *request, fr_step (*step)(fr_request *))
{
    if (adopt(channel, request)) {
        request->step = step;
        fr_list_insert_after(&channel->working, &request->node);
        fr_channel_mark_busy(channel);
    }
}

/* Waiting for credit */

void fr_channel_hold(fr_channel *channel, fr_request *request, void (*start)(fr_request *))
{
    if (!adopt(channel, request))
        return;
    request->next = start;
    fr_list_append(&channel->held, &request->node);
    fr_channel_resume_held(channel);
}

static void ask_for_credit(fr_channel *channel)
{
    if (channel->asked_for_credit)
        return;
    channel->asked_for_credit = true;
    const fr_wire_common waiting = {.type = FR_FRAME_WAITING, .flags = FR_WAITS_FOR_CREDIT};
    fr_channel_post(channel, &waiting, sizeof waiting);
}

/* Only stream sends, which are the ones with data, need credit. The last may overdraw it. */
void fr_channel_resume_held(fr_channel *channel)
{
    while (!fr_list_empty(&channel->held) && !channel->held_busy && channel->status == UCS_OK) {
        fr_request *request = fr_request_at(channel->held.next);
        if (channel->credit[FR_BUDGET_STREAM] <= 0 && fr_cursor_left(&request->data)) {
            ask_for_credit(channel);
            break;
        }
        fr_list_remove(&request->node);
        request->next(request);
    }
}

/* A turn */

/* The frames at the front of the queue, with the regions that they point into entered. */
typedef struct {
    fr_frame frames[FR_WRITE_BATCH];
    unsigned count;
    unsigned taken; /* the link has its own copy of so many, and needs no region for them */
} batch;

static bool is_part_written(const fr_link *link, unsigned index)
{
    return link->written && index == link->taken;
}

/* Returns false if it stops short at a reply that cannot be finished. */
static bool open_batch(fr_channel *channel, batch *out, unsigned limit)
{
    out->count = 0;
    out->taken = channel->link->taken;
    for (fr_list *at = channel->queue.next; at != &channel->queue && out->count < limit;
         at = at->next) {
        fr_request *request = fr_request_at(at);
        if (is_marker(request))
            break;
        if (fr_region_reply_needs_region(request) && out->count >= out->taken &&
            !fr_region_reply_enter(request, is_part_written(channel->link, out->count)))
            return false;
        out->frames[out->count++] = request->frame;
        if (fr_unlikely(request->continues))
            break;
    }
    return true;
}

/* The link has finished with the first `done` frames. */
static void close_batch(fr_channel *channel, const batch *out, unsigned done)
{
    fr_list *at = channel->queue.next;
    for (unsigned i = 0; channel->region_replies && i < out->count; i++, at = at->next) {
        if (fr_region_reply_needs_region(fr_request_at(at)) && i >= out->taken)
            fr_region_reply_leave(fr_request_at(at),
                                  i >= done && is_part_written(channel->link, i - done));
    }
}

/* Returns how many requests at the front of the queue are finished with, and if any more can be. */
static unsigned write_front(fr_channel *channel, bool *stuck)
{
    fr_link *link = channel->link;
    batch out;
    size_t limit = link->blocked ? link->taken + 1 : link->caps.send_limit ? RING_BATCH : SIZE_MAX;
    bool sound = open_batch(channel, &out, (unsigned)fr_min(limit, FR_WRITE_BATCH));
    if (!sound && !out.count) {
        fr_channel_end(channel, UCS_ERR_NO_MEMORY, "there is no memory to finish answering it");
        return 0;
    }
    unsigned done = out.count ? link->ops->write(link, out.frames, out.count, false)
                              : marker_may_pass(channel, fr_request_at(channel->queue.next));
    close_batch(channel, &out, done);
    *stuck = done < fr_max(out.count, 1);
    return done;
}

static unsigned write_queue(fr_channel *channel)
{
    unsigned total = 0;
    bool stuck = false;
    for (int round = 0; round < ROUNDS_PER_TURN && !stuck && !fr_list_empty(&channel->queue);
         round++) {
        size_t before = channel->link->written;
        unsigned done = write_front(channel, &stuck);
        total += done + (channel->link->written != before);

        /* They all leave the queue before any callback can look at it. */
        while (done--) {
            fr_request *request = fr_request_at(channel->queue.next);
            if (fr_unlikely(request->continues) && request->refill(request))
                continue;
            fr_list_move(&channel->written, &request->node);
            channel->queued -= request->has_frames;
        }
        while (!fr_list_empty(&channel->written)) {
            fr_request *request = fr_list_pop(&channel->written, fr_request, node);
            request->next(request);
        }
    }
    return total;
}

void fr_channel_link_written(void *owner)
{
    fr_channel *channel = owner;
    if (channel->status == UCS_OK)
        write_queue(channel);
}

static unsigned step_working(fr_channel *channel)
{
    unsigned count = 0;
    for (fr_list *at = channel->working.next; at != &channel->working && count < STEPS_PER_TURN;) {
        fr_step step = fr_request_at(at)->step(fr_request_at(at));
        if (step == FR_STEP_HOLDING)
            break;
        count += step != FR_STEP_WAITING;
        if (step == FR_STEP_WORKED)
            break;
        at = step == FR_STEP_FINISHED ? channel->working.next : at->next;
    }
    return count;
}

unsigned fr_channel_advance(fr_channel *channel)
{
    unsigned count =
        fr_channel_has_delegated_puts(channel) && fr_flush_collect_puts(channel, false);
    count += step_working(channel);
    if (channel->status == UCS_OK)
        count += write_queue(channel);
    fr_channel_resume_held(channel); /* a client's credit can grow as its link is replaced */
    if (fr_unlikely(!fr_list_empty(&channel->flushes)))
        count += fr_flush_advance(channel);
    if (!fr_list_empty(&channel->queue) || !fr_list_empty(&channel->working) ||
        fr_channel_has_delegated_puts(channel)) {
        if (!fr_list_linked(&channel->busy_node))
            fr_list_append(&channel->worker->busy, &channel->busy_node);
    } else {
        fr_list_detach(&channel->busy_node);
        fr_channel_settle(channel);
    }
    return count;
}

bool fr_channel_is_blocked(const fr_channel *channel)
{
    if (channel->status != UCS_OK)
        return fr_remote_in_use(channel->link);
    if (!fr_list_empty(&channel->working) || fr_list_empty(&channel->queue) ||
        fr_channel_has_delegated_puts(channel))
        return false;
    const fr_request *first = fr_request_at(channel->queue.next);
    return is_marker(first) ? !marker_may_pass(channel, first) : channel->link->blocked;
}
