#include "proto/rendezvous_pipeline.h"

#include "base/clock.h"

/* For how long no piece may come before the receiver starts to read. */
#define PATIENCE (20 * FR_MICROSECOND)

/* An end that has not touched the ring for this long is off computing. */
#define AWAY (300 * FR_MICROSECOND)

#define WRITTEN_PER_STEP (128 * FR_KIB)
#define FIRST_READ (64 * FR_KIB) /* each is twice the last, since the sender may be back soon */
#define LONGEST_READ (512 * FR_KIB)

/* The receiver */

/*
 * Not in a one-way flow, where both ends do nothing but copy and are done sooner with half a direct
 * copy each. Nor if the sender has kept us waiting and has said nothing since, for it is computing.
 */
bool fr_pipeline_suits(const fr_request *request)
{
    const fr_channel *channel = request->channel;
    const fr_worker *worker = channel->worker;
    bool is_sending = fr_id_find(&worker->requests.ids, worker->last_offer);
    return (channel->link->caps.writes_in_place && !channel->link->caps.loopback) &&
           (request->offer_flags & FR_WIRE_PIECES) &&
           (is_sending || !(request->offer_flags & FR_WIRE_IN_FLOW)) &&
           channel->frames_received != channel->pipeline.stalled_at;
}

static void leave_pipeline(fr_channel *channel, fr_request *request)
{
    channel->pipeline.receive = NULL;
    fr_list_remove(&request->node);
}

static bool finish_if_whole(fr_channel *channel, fr_request *request)
{
    if (channel->pipeline.front < channel->pipeline.back)
        return false;
    leave_pipeline(channel, request);
    fr_channel_answer(channel, request, request->peer_id);
    return true;
}

static fr_step read_from_back(fr_channel *channel, fr_request *request)
{
    size_t read = request->info.length - channel->pipeline.back;
    size_t length = fr_min(fr_min(read + FIRST_READ, LONGEST_READ),
                           channel->pipeline.back - channel->pipeline.front);
    size_t from = channel->pipeline.back -= length;
    channel->pipeline.stalled_at = channel->frames_received;
    if (fr_direct_pull(channel->link, &(fr_direct_copy){.length = length},
                       request->data.base + from, request->peer_address + from) == FR_COPY_DONE)
        return finish_if_whole(channel, request) ? FR_STEP_FINISHED : FR_STEP_GOING;
    leave_pipeline(channel, request);
    channel->pipeline.fall_back(channel, request);
    return FR_STEP_FINISHED;
}

/* A receiver that seldom makes progress wants more from each call than a ring holds. */
static fr_step watch_pieces(fr_request *request)
{
    fr_channel *channel = request->channel;
    uint64_t now = fr_now(), waited = now - request->moved_at;
    bool moved = channel->pipeline.front != request->moved_to;
    if (moved) {
        request->moved_to = channel->pipeline.front;
        request->moved_at = now;
    }
    return waited < (moved ? AWAY : PATIENCE) ? FR_STEP_WAITING : read_from_back(channel, request);
}

bool fr_pipeline_start(fr_request *request, void (*fall_back)(fr_channel *, fr_request *))
{
    fr_channel *channel = request->channel;
    fr_wire_share invitation = {{FR_FRAME_SHARE, FR_WIRE_PIECES, 0, 0}, request->peer_id, 0, 0};
    if (!fr_channel_send_now(channel, &invitation, sizeof invitation, NULL, 0))
        return false;
    channel->pipeline.receive = request;
    channel->pipeline.fall_back = fall_back;
    channel->pipeline.front = request->moved_to = 0;
    channel->pipeline.back = request->info.length;
    request->moved_at = fr_now();
    request->step = watch_pieces;
    return true;
}

fr_verdict fr_pipeline_on_piece(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    fr_request *request = channel->pipeline.receive;
    if (body->have != body->total)
        return FR_MALFORMED;
    if (!request || request->peer_id != head->piece.id)
        return FR_TAKEN;
    size_t length = fr_min(body->total, channel->pipeline.back - channel->pipeline.front);
    fr_copy(request->data.base + channel->pipeline.front, body->data, length);
    channel->pipeline.front += length;
    finish_if_whole(channel, request);
    return FR_TAKEN;
}

/* The sender */

/* Pieces would fill a narrow ring's pages, and a worker with many peers cannot afford that. */
uint8_t fr_pipeline_note_offer(fr_channel *channel, const fr_request *request)
{
    channel->worker->last_offer = request->id;
    if ((!channel->link->caps.writes_in_place || channel->link->caps.loopback) ||
        !fr_ring_link_ask_width(channel->link))
        return 0;
    return FR_WIRE_PIECES | (fr_list_empty(&channel->offers) ? 0 : FR_WIRE_IN_FLOW);
}

/* The cursor stays at the start, in case the receiver has to ask for all of the data. */
static fr_step send_pieces(fr_request *request)
{
    fr_channel *channel = request->channel;
    const fr_wire_piece head = {.common.type = FR_FRAME_PIECE, .id = request->id};
    const fr_frame whole = {&head, sizeof head, request->data.base, request->data.length, true};
    size_t start = request->moved_to, end = fr_min(start + WRITTEN_PER_STEP, whole.body_length);
    while (request->moved_to < end && fr_list_empty(&channel->queue) &&
           fr_ring_link_send_piece(channel->link, &whole, &request->moved_to))
        continue;

    /* Waiting for room keeps the worker from sleeping, so it must not last. */
    bool moved = request->moved_to != start;
    uint64_t now = fr_now();
    if (moved)
        request->moved_at = now;
    if (request->moved_to < whole.body_length && now - request->moved_at < AWAY)
        return moved ? FR_STEP_GOING : FR_STEP_WAITING;
    fr_channel_claim(request);
    fr_channel_await_taker(request);
    return FR_STEP_FINISHED;
}

void fr_pipeline_send(fr_channel *channel, fr_request *request)
{
    request->moved_to = 0;
    request->moved_at = fr_now();
    fr_channel_work_first(channel, request, send_pieces);
}
