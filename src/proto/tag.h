/*
 * Tagged messages.
 *
 * A message goes with its data if it is short and the receiver's budget has room, and as an offer
 * otherwise. Both take the same queue, so they are matched in the order they were sent.
 */
#ifndef FR_PROTO_TAG_H
#define FR_PROTO_TAG_H

#include "channel/channel.h"

/*
 * Programs count on small sends finishing with no receive posted, so those may go this far beyond
 * the budget before they too have to wait.
 */
#define FR_SMALL_MESSAGE 512
#define FR_SMALL_OVERDRAFT (INT64_C(64) << 20)

FR_INLINE bool fr_tag_can_afford(const fr_channel *channel, size_t length)
{
    int64_t left = channel->credit[FR_BUDGET_TAGS] - FR_MESSAGE_OVERHEAD;
    return fr_likely(left >= (int64_t)length) ||
           (length <= FR_SMALL_MESSAGE && left > -FR_SMALL_OVERDRAFT);
}

FR_INLINE void fr_tag_spend(fr_channel *channel, size_t length)
{
    channel->credit[FR_BUDGET_TAGS] -= (int64_t)(length + FR_MESSAGE_OVERHEAD);
}

/* Sends a message below the rendezvous threshold at once, with no request; or does nothing. */
FR_INLINE bool fr_tag_send_now(fr_channel *channel, const void *data, size_t length, ucp_tag_t tag)
{
    fr_wire_tag head = {{.type = FR_FRAME_TAG}, tag};
    if (!fr_tag_can_afford(channel, length) ||
        !fr_channel_send_now(channel, &head, sizeof head, data, length))
        return false;
    fr_tag_spend(channel, length);
    return true;
}

FR_INLINE bool fr_tag_send_brief(fr_channel *channel, const void *data, size_t length,
                                 ucp_tag_t tag)
{
    fr_wire_tag head = {{.type = FR_FRAME_TAG}, tag};
    if (!fr_tag_can_afford(channel, length) ||
        !fr_channel_send_brief(channel, &head, sizeof head, data, length))
        return false;
    fr_tag_spend(channel, length);
    return true;
}

typedef enum {
    FR_MODE_PLAIN,
    FR_MODE_QUICK, /* see fr_channel_rendezvous_from() */
    FR_MODE_SYNC,
} fr_send_mode;

void fr_tag_send(fr_channel *channel, fr_request *request, ucp_tag_t tag, fr_send_mode mode);

/* Whether receiving this message, which may be null, needs nothing from its sender. */
static inline bool fr_tag_completes_at_once(const fr_message *message)
{
    return message && message->type == FR_FRAME_TAG && !message->peer_id;
}

/* Gives the request a message that is on no list, and frees the message. */
void fr_tag_deliver(fr_worker *worker, fr_message *message, fr_request *request);

/* The same without a request, for a message that completes at once and fits in `buffer`. */
FR_INLINE void fr_tag_collect(fr_worker *worker, fr_message *message, void *buffer)
{
    fr_copy(buffer, message->data, message->length);
    fr_channel_refund(message->channel, FR_BUDGET_TAGS, message->length);
    fr_channel_discard(worker, message);
}

FR_INLINE void fr_tag_receive(fr_worker *worker, fr_request *request, ucp_tag_t tag, ucp_tag_t mask)
{
    fr_message *message = fr_unexpected_find(&worker->unexpected, tag, mask);
    if (!message) {
        fr_posted_add(&worker->posted, request, tag, mask);
        return;
    }
    fr_unexpected_remove(&worker->unexpected, message);
    fr_tag_deliver(worker, message, request);
}

/* Any eager message. `request` is its match or null; `peer_id` is zero unless synchronous. */
fr_verdict fr_tag_arrive(fr_channel *channel, fr_request *request, ucp_tag_t tag, uint64_t peer_id,
                         const fr_body *body);

/*
 * The commonest frame there is: a brief message for the oldest receive, which is a plain one. Fills
 * and returns that for the caller to complete, or does nothing. Makes no calls.
 */
FR_INLINE fr_request *fr_tag_fill_oldest(fr_channel *channel, ucp_tag_t tag, const void *data,
                                         size_t length)
{
    fr_posted *posted = &channel->worker->posted;
    if (fr_unlikely(fr_list_empty(&posted->list)))
        return NULL;
    fr_request *request = fr_request_at(posted->list.next);
    if (fr_unlikely(!fr_tags_match(tag, request->tag, request->mask) ||
                    length > request->data.length || request->data.layout != FR_CONTIGUOUS ||
                    !fr_channel_refund_is_quiet(channel, FR_BUDGET_TAGS, length) ||
                    (request->flags & (FR_REQUEST_INDEXED | FR_REQUEST_RELEASED))))
        return NULL;
    fr_channel_refund_quietly(channel, FR_BUDGET_TAGS, length);
    fr_posted_unlink(request);
    fr_copy_brief(request->data.base, data, length);
    request->info = (ucp_tag_recv_info_t){tag, length};
    return request;
}

/* Completes what that returned, if it has a callback. */
FR_INLINE void fr_tag_call_back(fr_request *request, ucp_tag_t tag, size_t length)
{
    if (fr_unlikely(request->flags & FR_REQUEST_LEGACY)) {
        fr_request_call_back(request, UCS_OK);
        return;
    }
    ucp_tag_recv_nbx_callback_t callback = (ucp_tag_recv_nbx_callback_t)request->callback;
    void *user_data = request->user_data;
    fr_request_publish(request, UCS_OK);
    callback(fr_request_handle(request), UCS_OK, &(ucp_tag_recv_info_t){tag, length}, user_data);
}

FR_INLINE fr_verdict fr_tag_on_message(fr_channel *channel, ucp_tag_t tag, const fr_body *body)
{
    fr_request *request = fr_posted_take(&channel->worker->posted, tag);
    if (fr_unlikely(!request || body->have != body->total || body->total > request->data.length ||
                    request->data.layout != FR_CONTIGUOUS))
        return fr_tag_arrive(channel, request, tag, 0, body);

    fr_copy(request->data.base, body->data, body->total);
    request->info = (ucp_tag_recv_info_t){tag, body->total};
    fr_channel_refund(channel, FR_BUDGET_TAGS, body->total);
    fr_request_complete(request, UCS_OK);
    return FR_TAKEN;
}

fr_verdict fr_tag_on_sync(fr_channel *channel, const fr_wire *head, const fr_body *body);
fr_verdict fr_tag_on_offer(fr_channel *channel, const fr_wire *head, const fr_body *body);

#endif
