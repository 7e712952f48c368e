#include "proto/tag.h"

static void send_synchronously(fr_channel *channel, fr_request *request, ucp_tag_t tag,
                               const void *data)
{
    if (!fr_request_assign_id(request))
        return;
    size_t length = request->data.length;
    fr_wire_sync head = {{.type = FR_FRAME_TAG_SYNC}, tag, request->id};
    fr_credit_spend(channel, FR_BUDGET_MESSAGES, length);
    if (fr_channel_try_short(channel, &head, sizeof head, data, length) ||
        (length < channel->quick_limit &&
         fr_channel_send_now(channel, &head, sizeof head, data, length))) {
        fr_channel_await(channel, request, FR_FRAME_FIN);
        return;
    }
    fr_request_set_frame(request, &head, sizeof head, data, length);
    fr_channel_ask(channel, request, FR_FRAME_FIN, FR_SEND_SOON);
}

void fr_tag_send(fr_channel *channel, fr_request *request, ucp_tag_t tag, fr_send_mode mode)
{
    size_t length = request->data.length;
    bool synchronous = mode == FR_MODE_SYNC, quickly = mode == FR_MODE_QUICK;
    bool is_long = fr_rendezvous_is_due(channel, length, quickly);
    fr_record_count(channel, FERRULE_BOARD_SENT, length);
    request->tag = tag;
    request->flags |= FR_REQUEST_TAGGED;
    if (is_long || !fr_tag_can_afford(channel, length)) {
        request->flags |= is_long || synchronous ? 0 : FR_REQUEST_LACKED_CREDIT;
        uint8_t flags =
            synchronous ? FR_RTS_SYNC : fr_rendezvous_buffering(channel, length, quickly);
        fr_rendezvous_send(channel, request, (fr_wire_common){FR_FRAME_TAG_RTS, flags, 0, 0}, tag,
                           NULL, 0);
        return;
    }

    const void *data;
    if (!fr_request_take_all(request, &data))
        return;
    if (synchronous) {
        send_synchronously(channel, request, tag, data);
        return;
    }
    fr_wire_tag head = {{.type = FR_FRAME_TAG}, tag};
    fr_request_set_frame(request, &head, sizeof head, data, length);
    request->frame.hints = request->data.layout == FR_GENERIC ? FR_KEEP_WHOLE : 0;
    fr_credit_spend(channel, FR_BUDGET_MESSAGES, length);
    fr_channel_submit(channel, request, fr_request_finish, FR_SEND_SOON);
}

static void finish_receive(fr_channel *channel, fr_request *request, uint64_t peer_id)
{
    if (request->result == UCS_OK)
        request->result = request->data.status;
    fr_credit_refund(channel, FR_BUDGET_MESSAGES, request->info.length);
    if (peer_id)
        fr_channel_answer(channel, request, peer_id);
    else
        fr_request_finish(request);
}

FR_INLINE void receive_whole(fr_channel *channel, fr_request *request, ucp_tag_t tag,
                             uint64_t peer_id, const void *data, size_t length)
{
    request->info.sender_tag = tag;
    fr_request_fill(request, data, length);
    finish_receive(channel, request, peer_id);
}

void fr_tag_deliver(fr_worker *worker, fr_message *message, fr_request *request)
{
    if (message->type == FR_FRAME_TAG_RTS) {
        request->info.sender_tag = message->tag;
        fr_rendezvous_take(message, request);
    } else {
        receive_whole(message->channel, request, message->tag, message->peer_id, message->data,
                      message->length);
    }
    fr_message_discard(worker, message);
}

static void received_expected(fr_channel *channel, void *request, ucs_status_t status)
{
    if (status == UCS_OK)
        finish_receive(channel, request, channel->in.peer_id);
    else
        fr_request_complete(request, status);
}

/* A message becomes matchable only when whole, and its receive may have been posted meanwhile. */
static void received_unexpected(fr_channel *channel, void *target, ucs_status_t status)
{
    fr_worker *worker = fr_worker_of_channel(channel);
    fr_message *message = target;
    fr_request *request =
        status == UCS_OK ? fr_posted_take(&fr_tags_of(worker)->posted, message->tag) : NULL;
    if (request)
        fr_tag_deliver(worker, message, request);
    else if (status == UCS_OK)
        fr_unexpected_add(&fr_tags_of(worker)->unexpected, message);
    else
        fr_message_discard(worker, message);
}

fr_verdict fr_tag_arrive(fr_channel *channel, fr_request *request, ucp_tag_t tag, uint64_t peer_id,
                         const fr_arrival *frame)
{
    if (request) {
        fr_record_count(channel, FERRULE_BOARD_RECEIVED, frame->total);
        channel->in.peer_id = peer_id;
        request->info.sender_tag = tag;
        fr_channel_receive(channel, frame, fr_request_bind(request, frame->total),
                           received_expected, request);
        return FR_TAKEN;
    }

    fr_message *message = fr_message_alloc(fr_worker_of_channel(channel), frame->total);
    if (!message)
        return FR_LATER;
    fr_record_count(channel, FERRULE_BOARD_RECEIVED, frame->total);
    message->type = FR_FRAME_TAG;
    message->tag = tag;
    message->length = frame->total;
    fr_message_keep(message, channel, peer_id);
    if (frame->have == frame->total) {
        fr_copy(message->data, frame->data, frame->total);
        fr_unexpected_add(&fr_shared_state_of(channel)->tags.unexpected, message);
    } else {
        fr_channel_receive_into(channel, frame, message->data, received_unexpected, message);
    }
    return FR_TAKEN;
}

fr_verdict fr_tag_on_sync(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_sync *sync = frame->head;
    fr_request *request = fr_posted_take(&fr_shared_state_of(channel)->tags.posted, sync->tag);
    if (!request || frame->have != frame->total)
        return fr_tag_arrive(channel, request, sync->tag, sync->id, frame);
    fr_record_count(channel, FERRULE_BOARD_RECEIVED, frame->total);
    receive_whole(channel, request, sync->tag, sync->id, frame->data, frame->total);
    return FR_TAKEN;
}

fr_verdict fr_tag_on_rts(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_rts *rts = frame->head;
    fr_worker *worker = fr_worker_of_channel(channel);
    fr_request *request = fr_posted_take(&fr_tags_of(worker)->posted, rts->tag);
    if (request) {
        fr_record_count(channel, FERRULE_BOARD_RECEIVED, 0);
        request->info.sender_tag = rts->tag;
        fr_rendezvous_receive(channel, request, rts);
        return FR_TAKEN;
    }
    fr_message *message = fr_message_alloc(worker, sizeof(fr_kept_rts));
    if (!message)
        return FR_LATER;
    fr_rendezvous_keep(channel, message, rts);
    fr_unexpected_add(&fr_tags_of(worker)->unexpected, message);
    fr_backlog_add_rts(message);
    return FR_TAKEN;
}
