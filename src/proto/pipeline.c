#include "proto/state.h"

/* For how long no piece may come before the receiver starts to read. */
#define PATIENCE (20 * FR_MICROSECOND)

/* An end that has not touched the link for this long is off computing. */
#define AWAY (300 * FR_MICROSECOND)

#define WRITTEN_PER_STEP (128 * FR_KIB)
#define FIRST_READ (64 * FR_KIB) /* each is twice the last, since the sender may be back soon */
#define LONGEST_READ (512 * FR_KIB)

/* The receiver */

static fr_pipeline *pipeline_of(const fr_channel *channel)
{
    return &fr_channel_state_of(channel)->pipeline;
}

static void leave_pipeline(fr_channel *channel, fr_request *request)
{
    pipeline_of(channel)->receive = NULL;
    fr_list_remove(&request->node);
}

static bool finish_if_whole(fr_channel *channel, fr_request *request)
{
    if (pipeline_of(channel)->front < pipeline_of(channel)->back)
        return false;
    leave_pipeline(channel, request);
    fr_channel_answer(channel, request, fr_rendezvous_of(request)->peer_id);
    return true;
}

static fr_step get_from_back(fr_channel *channel, fr_request *request)
{
    fr_pipeline *pipeline = pipeline_of(channel);
    size_t read = request->info.length - pipeline->back;
    size_t length =
        fr_min(fr_min(read + FIRST_READ, LONGEST_READ), pipeline->back - pipeline->front);
    size_t from = pipeline->back -= length;
    pipeline->stalled_at = channel->frames_received;
    fr_transfer get = {request->data.base + from, length,
                       .address = fr_rendezvous_of(request)->grant.address + from,
                       .grant = &(fr_grant){0}};
    if (fr_link_get(channel->link, &get) == FR_TRANSFER_DONE)
        return finish_if_whole(channel, request) ? FR_STEP_FINISHED : FR_STEP_GOING;
    leave_pipeline(channel, request);
    fr_rendezvous_ask_for_data(channel, request);
    return FR_STEP_FINISHED;
}

/* A receiver that seldom makes progress wants more from each call than a link holds. */
static fr_step watch_pieces(fr_request *request)
{
    fr_channel *channel = request->channel;
    fr_rendezvous *state = fr_rendezvous_of(request);
    uint64_t now = fr_now(), waited = now - state->moved_at;
    bool moved = pipeline_of(channel)->front != state->moved_to;
    if (moved) {
        state->moved_to = pipeline_of(channel)->front;
        state->moved_at = now;
    }
    return waited < (moved ? AWAY : PATIENCE) ? FR_STEP_WAITING : get_from_back(channel, request);
}

/*
 * Not in a one-way flow, where both ends do nothing but copy and are done sooner with half a direct
 * copy each. Nor if the sender has kept us waiting and has said nothing since, for it is computing.
 */
static bool would_pay(const fr_channel *channel, uint8_t rts_flags)
{
    bool is_sending =
        fr_id_find(&channel->set->requests.ids, fr_shared_state_of(channel)->last_rts);
    return channel->link->ops->send_piece && (rts_flags & FR_RTS_PIECES) &&
           (is_sending || !(rts_flags & FR_RTS_IN_FLOW)) &&
           channel->frames_received != pipeline_of(channel)->stalled_at;
}

bool fr_pipeline_start(fr_request *request)
{
    fr_channel *channel = request->channel;
    fr_pipeline *pipeline = pipeline_of(channel);
    fr_rendezvous *state = fr_rendezvous_of(request);
    fr_wire_cts cts = {{FR_FRAME_CTS, FR_CTS_PIECES, 0, 0}, .id = state->peer_id};
    fr_assert(!pipeline->receive);
    if (!would_pay(channel, state->flags) ||
        !fr_channel_send_now(channel, &cts, sizeof cts, NULL, 0))
        return false;
    *pipeline = (fr_pipeline){request, 0, request->info.length, pipeline->stalled_at};
    state->moved_at = fr_now();
    request->step = watch_pieces;
    return true;
}

fr_verdict fr_pipeline_on_piece(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_piece *head = frame->head;
    fr_pipeline *pipeline = pipeline_of(channel);
    fr_request *request = pipeline->receive;
    if (frame->have != frame->total)
        return FR_MALFORMED;
    if (!request || fr_rendezvous_of(request)->peer_id != head->id)
        return FR_TAKEN;
    size_t length = fr_min(frame->total, pipeline->back - pipeline->front);
    fr_copy(request->data.base + pipeline->front, frame->data, length);
    pipeline->front += length;
    finish_if_whole(channel, request);
    return FR_TAKEN;
}

/* The sender */

/* Pieces would fill a narrow link's pages, and a worker with many peers cannot afford that. */
uint8_t fr_pipeline_note_rts(fr_channel *channel, const fr_request *request)
{
    fr_link *link = channel->link;
    fr_shared_state_of(channel)->last_rts = request->id;
    if (!link->ops->send_piece || (link->ops->widen && !link->ops->widen(link)))
        return 0;
    return FR_RTS_PIECES | (fr_list_empty(&channel->flush.sends) ? 0 : FR_RTS_IN_FLOW);
}

/* The cursor stays at the start, in case the receiver has to ask for all of the data. */
static fr_step send_pieces(fr_request *request)
{
    fr_channel *channel = request->channel;
    fr_rendezvous *state = fr_rendezvous_of(request);
    const fr_wire_piece head = {.common.type = FR_FRAME_PIECE, .id = request->id};
    const fr_frame whole = {&head, sizeof head, request->data.base, request->data.length, true};
    size_t start = state->moved_to, end = fr_min(start + WRITTEN_PER_STEP, whole.body_length);
    while (state->moved_to < end && fr_list_empty(&channel->queue) &&
           channel->link->ops->send_piece(channel->link, &whole, &state->moved_to))
        continue;

    /* Waiting for room keeps the worker from sleeping, so it must not last. */
    bool moved = state->moved_to != start;
    uint64_t now = fr_now();
    if (moved)
        state->moved_at = now;
    if (state->moved_to < whole.body_length && now - state->moved_at < AWAY)
        return moved ? FR_STEP_GOING : FR_STEP_WAITING;
    fr_channel_claim(request);
    fr_channel_await(channel, request, FR_FRAME_CTS);
    return FR_STEP_FINISHED;
}

void fr_pipeline_send(fr_channel *channel, fr_request *request)
{
    fr_rendezvous_of(request)->moved_to = 0;
    fr_rendezvous_of(request)->moved_at = fr_now();
    fr_channel_work(channel, request, send_pieces, true);
}
