/* The send queue. */
#include "channel/region_reply.h"
#include "channel/short_path.h"

enum {
    QUICK_BATCH = 16, /* a link whose `send` is cheap gains nothing from a long batch */
    ROUNDS_PER_TURN = 8,
    MOST_WRITERS = 4,
};

uint64_t fr_channel_rendezvous_setting(const fr_channel *channel, bool quickly)
{
    const fr_settings *settings = channel->set->transports.settings;
    uint64_t threshold =
        channel->link->caps.local ? settings->rndv_thresh.intra : settings->rndv_thresh.inter;
    return threshold == FR_AUTO && quickly ? settings->rndv_send_nbr_thresh : threshold;
}

/* An empty message has nothing to wait for. */
size_t fr_channel_rendezvous_from(const fr_channel *channel, bool quickly)
{
    uint64_t threshold = fr_channel_rendezvous_setting(channel, quickly);
    return threshold == FR_AUTO ? channel->link->caps.rendezvous_from : fr_max(threshold, 1);
}

/* Submitting */

static bool is_marker(const fr_request *request)
{
    return request->frame.head_length == 0;
}

static bool marker_may_pass(const fr_channel *channel, const fr_request *request)
{
    return !channel->link->connecting || (request->flags & FR_REQUEST_CLOSING);
}

static bool is_stopped_by_barrier(const fr_channel *channel, const fr_request *request)
{
    return fr_unlikely(channel->link->barrier) && !(request->flags & FR_REQUEST_PASSES_BARRIER) &&
           (is_marker(request) || *(const uint8_t *)request->frame.head < FR_FIRST_REPLY);
}

bool fr_channel_write_now(fr_channel *channel, fr_request *request, bool in_burst)
{
    fr_link *link = channel->link;
    fr_channel_mark_used(channel);
    if (channel->status != UCS_OK || !fr_list_empty(&channel->queue) ||
        is_stopped_by_barrier(channel, request))
        return false;
    return is_marker(request) ? marker_may_pass(channel, request)
                              : link->ops->write(link, &request->frame, 1, in_burst);
}

/* A run of pieces may begin as a marker, and so may a flush that will have a question to ask. */
static void count_in_queue(fr_channel *channel, fr_request *request)
{
    request->has_frames =
        !is_marker(request) || request->continues || (request->flags & FR_REQUEST_FLUSH);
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

void fr_channel_submit(fr_channel *channel, fr_request *request, void (*next)(fr_request *),
                       fr_urgency urgency)
{
    if (!fr_channel_adopt(channel, request))
        return;
    if (urgency < FR_SEND_IN_TURN &&
        fr_channel_write_now(channel, request, urgency == FR_SEND_SOON)) {
        next(request);
        return;
    }
    request->next = next;
    if (is_stopped_by_barrier(channel, request)) {
        fr_list_append(&channel->behind_barrier, &request->node);
        return;
    }
    if (urgency < FR_SEND_IN_TURN && has_taken_all(channel) && !is_marker(request))
        channel->link->ops->write_ahead(channel->link, &request->frame);
    bool first = urgency == FR_SEND_FIRST && !channel->link->taken && !channel->link->written;
    fr_list_insert_after(first ? &channel->queue : channel->queue.prev, &request->node);
    count_in_queue(channel, request);
    fr_channel_mark_busy(channel);
}

void fr_channel_submit_pieces(fr_channel *channel, fr_request *request,
                              bool (*refill)(fr_request *), void (*next)(fr_request *))
{
    request->continues = fr_cursor_left(&request->data) != 0;
    request->refill = refill;
    fr_channel_submit(channel, request, next, FR_SEND_IN_TURN);
}

void fr_channel_submit_work(fr_channel *channel, fr_request *request, fr_step (*step)(fr_request *))
{
    if (!fr_channel_adopt(channel, request))
        return;
    fr_request_set_marker(request);
    request->flags |= FR_REQUEST_HOLDS_QUEUE;
    request->step = step;
    fr_list_append(&channel->queue, &request->node);
    count_in_queue(channel, request);
    fr_channel_mark_busy(channel);
}

static void await_reply(fr_request *request)
{
    fr_channel_await(request->channel, request, request->expects);
}

void fr_channel_ask(fr_channel *channel, fr_request *request, uint8_t reply, fr_urgency urgency)
{
    request->expects = reply;
    fr_channel_submit(channel, request, await_reply, urgency);
}

void fr_channel_requeue(fr_channel *channel, fr_request *request)
{
    fr_list_move(&channel->queue, &request->node);
    count_in_queue(channel, request);
    fr_channel_mark_busy(channel);
}

void fr_channel_post(fr_channel *channel, const void *head, size_t head_length)
{
    if (channel->status != UCS_OK || (channel->link->caps.send_limit &&
                                      fr_channel_send_now(channel, head, head_length, NULL, 0)))
        return;
    fr_request *request = fr_request_internal(&channel->set->requests);
    if (!request) {
        fr_channel_end(channel, UCS_ERR_NO_MEMORY, "there is no memory to answer it");
        return;
    }
    fr_request_set_frame(request, head, head_length, NULL, 0);
    fr_channel_submit(channel, request, fr_request_finish, FR_SEND_NOW);
}

void fr_channel_post_fin(fr_channel *channel, uint64_t peer_id, ucs_status_t status)
{
    fr_wire_id fin = {{.type = FR_FRAME_FIN, .status = status}, peer_id};
    fr_channel_post(channel, &fin, sizeof fin);
}

/* An application that sees its receive complete may never call progress again. */
void fr_channel_answer(fr_channel *channel, fr_request *request, uint64_t peer_id)
{
    fr_wire_id fin = {{.type = FR_FRAME_FIN}, peer_id};
    if (fr_channel_try_short(channel, &fin, sizeof fin, NULL, 0)) {
        fr_request_finish(request);
        return;
    }
    request->flags |= FR_REQUEST_DECIDED;
    fr_request_set_frame(request, &fin, sizeof fin, NULL, 0);
    fr_channel_submit(channel, request, fr_request_finish, FR_SEND_SOON);
}

/* Writing from the queue */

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
    size_t limit = link->blocked ? link->taken + 1 : link->caps.send_limit ? QUICK_BATCH : SIZE_MAX;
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

unsigned fr_channel_write_queue(fr_channel *channel, unsigned due)
{
    unsigned total = 0;
    /* Callbacks that each start an operation and make progress would nest without end. */
    bool stuck = channel->writers++ >= MOST_WRITERS;
    for (int round = 0;
         (round < ROUNDS_PER_TURN || due) && !stuck && !fr_list_empty(&channel->queue); round++) {
        fr_request *front = fr_request_at(channel->queue.next);
        if (fr_unlikely(front->flags & FR_REQUEST_HOLDS_QUEUE)) {
            fr_step step = front->step(front);
            total += step != FR_STEP_WAITING;
            stuck = step != FR_STEP_FINISHED;
            continue;
        }
        size_t before = channel->link->written;
        bool has_frames = !is_marker(front);
        unsigned done = write_front(channel, &stuck);
        due -= has_frames ? (unsigned)fr_min(due, done) : 0;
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
    channel->writers--;
    return total;
}

bool fr_channel_queue_is_blocked(const fr_channel *channel)
{
    if (fr_list_empty(&channel->queue))
        return false;
    const fr_request *first = fr_request_at(channel->queue.next);
    return is_marker(first) ? !marker_may_pass(channel, first) : channel->link->blocked;
}
