#include "proto/stream.h"

#include "worker/pairing.h"

#define CHUNK_SIZE (256 * FR_KIB)

/* Before a message's bytes, for fr_message_mark(). */
#define MARK_ROOM ((size_t)16)

/* Sending */

static void send_chunk(fr_request *request);

static void chunk_written(fr_request *request)
{
    fr_channel *channel = request->channel;
    if (channel->status != UCS_OK) {
        fr_request_complete(request, channel->status);
        return;
    }
    channel->credit.front_is_sending = false;
    request->next = send_chunk;
    fr_list_insert_after(&channel->credit.queue, &request->node);
    fr_credit_resume(channel);
}

/* Returns false, having completed the request, if its data cannot be had. */
static bool prepare_chunk(fr_channel *channel, fr_request *request)
{
    const void *data;
    size_t length = CHUNK_SIZE;
    if (!fr_cursor_take_some(&request->data, &data, &length)) {
        channel->credit.front_is_sending = false;
        fr_request_complete(request, request->data.status);
        return false;
    }
    fr_credit_spend(channel, FR_BUDGET_STREAM, length);
    fr_record_count(channel, FERRULE_BOARD_SENT, length);
    channel->credit.front_is_sending = fr_cursor_left(&request->data) != 0;
    const fr_wire_common head = {.type = FR_FRAME_STREAM};
    fr_request_set_frame(request, &head, sizeof head, data, length);
    return true;
}

/* The call that starts a send writes all that it can, since no other may follow for long. */
static void send_chunk(fr_request *request)
{
    fr_channel *channel = request->channel;
    bool first = request->data.offset == 0;
    while (prepare_chunk(channel, request)) {
        bool may_go_on = first && channel->credit.front_is_sending &&
                         channel->credit.left[FR_BUDGET_STREAM] > 0 &&
                         fr_list_empty(&channel->queue);
        if (!may_go_on || !fr_channel_write_now(channel, request, true)) {
            fr_channel_submit(channel, request,
                              channel->credit.front_is_sending ? chunk_written : fr_request_finish,
                              first && !may_go_on ? FR_SEND_SOON : FR_SEND_IN_TURN);
            return;
        }
    }
}

void fr_stream_send(fr_channel *channel, fr_request *request)
{
    if (request->data.length)
        fr_credit_enqueue(channel, request, send_chunk);
    else
        fr_request_complete(request, UCS_OK);
}

/* Receiving */

static bool is_satisfied_by(const fr_request *request, size_t length)
{
    return length == request->data.length || (length && !(request->flags & FR_REQUEST_WAITALL) &&
                                              length % *fr_stream_element_size(request) == 0);
}

static void finish_receive(fr_request *request, ucs_status_t status)
{
    request->info.length = request->data.offset;
    fr_request_complete(request, status == UCS_OK ? request->data.status : status);
}

void fr_stream_update_readiness(fr_ep *ep)
{
    if (fr_list_empty(&ep->stream_data))
        fr_list_detach(&ep->ready_node);
    else if (ep->owned && !fr_list_linked(&ep->ready_node))
        fr_list_append(&fr_worker_state_of(ep->worker)->ready_streams, &ep->ready_node);
}

static char *unread_bytes(fr_message *message)
{
    return message->data + MARK_ROOM + message->consumed;
}

static void take_from_queue(fr_message *message)
{
    fr_list_detach(&message->node);
    fr_credit_refund(message->channel, FR_BUDGET_STREAM, message->length);
}

void fr_stream_discard(fr_ep *ep)
{
    while (!fr_list_empty(&ep->stream_data)) {
        fr_message *message = fr_message_at(ep->stream_data.next);
        take_from_queue(message);
        fr_message_discard(ep->worker, message);
    }
}

/* Moves waiting bytes into a receive. Leaves a last, partial element if that completes it. */
static void fill(fr_ep *ep, fr_request *request)
{
    fr_cursor *data = &request->data;
    while (!fr_list_empty(&ep->stream_data) && fr_cursor_left(data)) {
        fr_message *message = fr_message_at(ep->stream_data.next);
        size_t length = fr_min(message->length - message->consumed, fr_cursor_left(data));
        size_t partial = (data->offset + length) % *fr_stream_element_size(request);
        bool stop_short = message->node.next == &ep->stream_data && partial && partial <= length &&
                          is_satisfied_by(request, data->offset + length - partial);
        length -= stop_short ? partial : 0;

        fr_cursor_expect(data, request->flags & FR_REQUEST_WAITALL ? data->length : length);
        fr_cursor_write(data, unread_bytes(message), length);
        message->consumed += length;
        if (message->consumed < message->length)
            break;
        take_from_queue(message);
        fr_message_discard(ep->worker, message);
    }
}

void fr_stream_receive(fr_ep *ep, fr_request *request)
{
    bool first = fr_list_empty(&ep->stream_receives);
    if (first) {
        fill(ep, request);
        fr_stream_update_readiness(ep);
    }
    if ((first && is_satisfied_by(request, request->data.offset)) || !request->data.length)
        finish_receive(request, UCS_OK);
    else if (ep->ended)
        finish_receive(request, ep->status);
    else
        fr_list_append(&ep->stream_receives, &request->node);
}

bool fr_stream_completes_at_once(const fr_ep *ep, const fr_request *request)
{
    size_t needed = request->flags & FR_REQUEST_WAITALL
                        ? request->data.length
                        : fr_min(request->data.length, *fr_stream_element_size(request));
    size_t waiting = 0;
    for (fr_list *at = ep->stream_data.next; at != &ep->stream_data && waiting < needed;
         at = at->next)
        waiting += fr_message_at(at)->length - fr_message_at(at)->consumed;
    return waiting >= needed;
}

void *fr_stream_hand_out(fr_ep *ep, size_t *length)
{
    if (fr_list_empty(&ep->stream_data))
        return NULL;
    fr_message *message = fr_message_at(ep->stream_data.next);
    take_from_queue(message);
    fr_message_hand_out(ep->worker, message);
    fr_stream_update_readiness(ep);
    fr_message_mark(message, unread_bytes(message));
    *length = message->length - message->consumed;
    return unread_bytes(message);
}

void fr_stream_release(fr_worker *worker, void *data)
{
    fr_message *message = fr_message_marked(data);
    fr_list_detach(&message->node);
    fr_message_discard(worker, message);
}

/* Arrival */

/* Callbacks come last, because any of them may close the endpoint. */
static void serve_receives(fr_ep *ep)
{
    fr_list served;
    fr_list_init(&served);
    while (!fr_list_empty(&ep->stream_receives)) {
        fr_request *request = fr_request_at(ep->stream_receives.next);
        fill(ep, request);
        if (!is_satisfied_by(request, request->data.offset))
            break;
        fr_list_move(&served, &request->node);
    }
    fr_stream_update_readiness(ep);
    while (!fr_list_empty(&served))
        finish_receive(fr_list_pop(&served, fr_request, node), UCS_OK);
}

static void received_in_message(fr_channel *channel, void *target, ucs_status_t status)
{
    fr_message *message = target;
    fr_ep *ep = fr_pairing_of(channel)->ep;
    if (status == UCS_OK && ep && (ep->owned || ep->exposed || fr_pairing_is_claimable(ep))) {
        fr_list_append(&ep->stream_data, &message->node);
        serve_receives(ep);
    } else {
        take_from_queue(message);
        fr_message_discard(fr_worker_of_channel(channel), message);
    }
}

static void received_in_place(fr_channel *channel, void *target, ucs_status_t status)
{
    fr_request *request = target;
    fr_ep *ep = fr_pairing_of(channel)->ep;
    if (status != UCS_OK || is_satisfied_by(request, request->data.offset))
        finish_receive(request, status);
    else if (!ep)
        finish_receive(request, UCS_ERR_CANCELED);
    else if (ep->ended)
        finish_receive(request, ep->status);
    else
        fr_list_insert_after(&ep->stream_receives, &request->node);
}

static bool can_take_whole(const fr_request *request, size_t length)
{
    const fr_cursor *data = &request->data;
    return data->layout != FR_GENERIC && length <= fr_cursor_left(data) &&
           ((request->flags & FR_REQUEST_WAITALL) ||
            is_satisfied_by(request, data->offset + length));
}

fr_verdict fr_stream_on_data(fr_channel *channel, const fr_arrival *frame)
{
    if (!frame->total || frame->total > CHUNK_SIZE)
        return FR_MALFORMED;
    fr_list *receives =
        fr_pairing_of(channel)->ep ? &fr_pairing_of(channel)->ep->stream_receives : NULL;
    if (receives && !fr_list_empty(receives) &&
        can_take_whole(fr_request_at(receives->next), frame->total)) {
        fr_request *request = fr_list_pop(receives, fr_request, node);
        fr_record_count(channel, FERRULE_BOARD_RECEIVED, frame->total);
        if (frame->have == frame->total && request->data.layout == FR_CONTIGUOUS &&
            fr_credit_refund_is_quiet(channel, FR_BUDGET_STREAM, frame->total)) {
            fr_credit_refund(channel, FR_BUDGET_STREAM, frame->total);
            fr_cursor_write(&request->data, frame->data, frame->total);
            received_in_place(channel, request, UCS_OK);
            return FR_TAKEN;
        }
        fr_credit_refund(channel, FR_BUDGET_STREAM, frame->total);
        channel->in.cancellable = true;
        fr_cursor_expect(&request->data,
                         request->flags & FR_REQUEST_WAITALL ? request->data.length : frame->total);
        fr_channel_receive(channel, frame, &request->data, received_in_place, request);
        return FR_TAKEN;
    }

    fr_message *message = fr_message_alloc(fr_worker_of_channel(channel), MARK_ROOM + frame->total);
    if (!message)
        return FR_LATER;
    fr_record_count(channel, FERRULE_BOARD_RECEIVED, frame->total);
    message->length = frame->total;
    message->consumed = 0;
    fr_message_keep(message, channel, 0);
    fr_channel_receive_into(channel, frame, unread_bytes(message), received_in_message, message);
    return FR_TAKEN;
}
