#include "proto/tag.h"

#include "proto/backlog.h"
#include "proto/rendezvous.h"

static_assert(sizeof(fr_wire_sync) + FR_BRIEF <= FR_FIRST_LINE, "a brief frame fills one line");

static void send_synchronously(fr_channel *channel, fr_request *request, ucp_tag_t tag,
                               const void *data)
{
    if (!fr_request_name(request))
        return;
    size_t length = request->data.length;
    fr_wire_sync head = {{.type = FR_FRAME_TAG_SYNC}, tag, request->id};
    fr_tag_spend(channel, length);
    if (fr_channel_try_brief(channel, &head, sizeof head, data, length) ||
        (length < channel->quick_limit &&
         fr_channel_send_now(channel, &head, sizeof head, data, length))) {
        request->channel = channel;
        fr_channel_await_done(request);
        return;
    }
    request->head.sync = head;
    fr_request_set_frame(request, sizeof head, data, length, fr_channel_await_done);
    fr_channel_submit(channel, request, FR_SEND_SOON);
}

void fr_tag_send(fr_channel *channel, fr_request *request, ucp_tag_t tag, fr_send_mode mode)
{
    size_t length = request->data.length;
    bool synchronous = mode == FR_MODE_SYNC, quickly = mode == FR_MODE_QUICK;
    if (fr_rendezvous_is_due(channel, length, quickly) || !fr_tag_can_afford(channel, length)) {
        uint8_t flags =
            synchronous ? FR_WIRE_SYNC : fr_rendezvous_buffering(channel, length, quickly);
        fr_rendezvous_offer(channel, request, (fr_wire_common){FR_FRAME_TAG_OFFER, flags, 0, 0},
                            tag, NULL, 0);
        return;
    }

    const void *data;
    if (!fr_cursor_take_all(&request->data, &data)) {
        fr_request_complete(request, request->data.status);
        return;
    }
    if (synchronous) {
        send_synchronously(channel, request, tag, data);
        return;
    }
    request->head.tag = (fr_wire_tag){{.type = FR_FRAME_TAG}, tag};
    fr_request_set_frame(request, sizeof request->head.tag, data, length, fr_request_finish);
    request->frame.keep_whole = request->data.layout == FR_GENERIC;
    fr_tag_spend(channel, length);
    fr_channel_submit(channel, request, FR_SEND_SOON);
}

/* Returns where the message goes: nowhere, if it does not fit. */
static fr_cursor *bind_receive(fr_request *request, ucp_tag_t tag, size_t length)
{
    request->info = (ucp_tag_recv_info_t){tag, length};
    if (length > request->data.length) {
        request->result = UCS_ERR_MESSAGE_TRUNCATED;
        return NULL;
    }
    fr_cursor_expect(&request->data, length);
    return &request->data;
}

static void finish_receive(fr_channel *channel, fr_request *request, uint64_t peer_id)
{
    if (request->result == UCS_OK)
        request->result = request->data.status;
    fr_channel_refund(channel, FR_BUDGET_TAGS, request->info.length);
    if (peer_id)
        fr_channel_answer(channel, request, peer_id);
    else
        fr_request_finish(request);
}

FR_INLINE void receive_whole(fr_channel *channel, fr_request *request, ucp_tag_t tag,
                             uint64_t peer_id, const void *data, size_t length)
{
    fr_cursor *cursor = bind_receive(request, tag, length);
    if (cursor)
        fr_cursor_write(cursor, data, length);
    finish_receive(channel, request, peer_id);
}

void fr_tag_deliver(fr_worker *worker, fr_message *message, fr_request *request)
{
    if (message->type == FR_FRAME_TAG_OFFER) {
        request->info.sender_tag = message->tag;
        fr_rendezvous_take(message, request);
    } else {
        receive_whole(message->channel, request, message->tag, message->peer_id, message->data,
                      message->length);
    }
    fr_channel_discard(worker, message);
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
    fr_worker *worker = channel->worker;
    fr_message *message = target;
    fr_request *request = status == UCS_OK ? fr_posted_take(&worker->posted, message->tag) : NULL;
    if (request)
        fr_tag_deliver(worker, message, request);
    else if (status == UCS_OK)
        fr_unexpected_add(&worker->unexpected, message);
    else
        fr_channel_discard(worker, message);
}

fr_verdict fr_tag_arrive(fr_channel *channel, fr_request *request, ucp_tag_t tag, uint64_t peer_id,
                         const fr_body *body)
{
    if (request) {
        channel->in.peer_id = peer_id;
        fr_channel_receive(channel, body, bind_receive(request, tag, body->total),
                           received_expected, request);
        return FR_TAKEN;
    }

    fr_message *message = fr_message_alloc(&channel->worker->message_cache, body->total);
    if (!message)
        return FR_LATER;
    message->type = FR_FRAME_TAG;
    message->tag = tag;
    message->length = body->total;
    fr_channel_keep(channel, message, peer_id);
    if (body->have == body->total) {
        fr_copy(message->data, body->data, body->total);
        fr_unexpected_add(&channel->worker->unexpected, message);
    } else {
        fr_channel_receive_into(channel, body, message->data, received_unexpected, message);
    }
    return FR_TAKEN;
}

fr_verdict fr_tag_on_sync(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    const fr_wire_sync *sync = &head->sync;
    fr_request *request = fr_posted_take(&channel->worker->posted, sync->tag);
    if (!request || body->have != body->total)
        return fr_tag_arrive(channel, request, sync->tag, sync->id, body);
    receive_whole(channel, request, sync->tag, sync->id, body->data, body->total);
    return FR_TAKEN;
}

fr_verdict fr_tag_on_offer(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    (void)body;
    fr_worker *worker = channel->worker;
    fr_request *request = fr_posted_take(&worker->posted, head->offer.tag);
    if (request) {
        request->info.sender_tag = head->offer.tag;
        fr_rendezvous_accept(channel, request, &head->offer);
        return FR_TAKEN;
    }
    fr_message *message = fr_message_alloc(&worker->message_cache, sizeof(fr_kept_offer));
    if (!message)
        return FR_LATER;
    fr_rendezvous_keep(channel, message, &head->offer);
    fr_unexpected_add(&worker->unexpected, message);
    fr_backlog_add_offer(message);
    return FR_TAKEN;
}
