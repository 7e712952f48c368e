/*
 * Tagged messages.
 *
 * A message goes eagerly, with its data, if it is short and there is credit for it, and by
 * rendezvous otherwise. Both take the same queue, so they are matched in the order they were sent.
 */
#ifndef FR_PROTO_TAG_H
#define FR_PROTO_TAG_H

#include "channel/credit.h"
#include "channel/record.h"
#include "channel/short_path.h"
#include "proto/state.h"

enum {
    FR_FRAME_TAG = 8,      /* the body is the message */
    FR_FRAME_TAG_SYNC = 9, /* the same, answered by FIN once matched */
    FR_FRAME_TAG_RTS = 10,
};

typedef struct {
    fr_wire_common common;
    uint64_t tag;
} fr_wire_tag;

typedef struct {
    fr_wire_common common;
    uint64_t tag;
    uint64_t id;
} fr_wire_sync;

static_assert(sizeof(fr_wire_tag) == 16, "wire format");
static_assert(sizeof(fr_wire_sync) + FR_SHORT <= FR_SHORT_FRAME, "it takes the short path");

/*
 * Programs count on small sends finishing with no receive posted, so those may go this far beyond
 * the budget before they too have to wait.
 */
#define FR_SMALL_MESSAGE 512
#define FR_SMALL_OVERDRAFT (INT64_C(64) << 20)

FR_INLINE bool fr_tag_can_afford(const fr_channel *channel, size_t length)
{
    int64_t left = channel->credit.left[FR_BUDGET_MESSAGES] - FR_MESSAGE_OVERHEAD;
    return fr_likely(left >= (int64_t)length) ||
           (length <= FR_SMALL_MESSAGE && left > -FR_SMALL_OVERDRAFT);
}

/* Sends an eager message with no request, or does nothing. `is_short`: see short_path.h. */
FR_INLINE bool fr_tag_send_now(fr_channel *channel, const void *data, size_t length, ucp_tag_t tag,
                               bool is_short)
{
    fr_wire_tag head = {{.type = FR_FRAME_TAG}, tag};
    if (!fr_tag_can_afford(channel, length) ||
        !(is_short ? fr_channel_send_short(channel, &head, sizeof head, data, length)
                   : fr_channel_send_now(channel, &head, sizeof head, data, length)))
        return false;
    fr_credit_spend(channel, FR_BUDGET_MESSAGES, length);
    fr_record_count(channel, FERRULE_BOARD_SENT, length);
    return true;
}

typedef enum {
    FR_MODE_PLAIN,
    FR_MODE_QUICK, /* see fr_channel_rendezvous_from() */
    FR_MODE_SYNC,
} fr_send_mode;

/* Sends the request's data, eagerly or by rendezvous. */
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
    fr_credit_refund(message->channel, FR_BUDGET_MESSAGES, message->length);
    fr_message_discard(worker, message);
}

FR_INLINE void fr_tag_receive(fr_worker *worker, fr_request *request, ucp_tag_t tag, ucp_tag_t mask)
{
    fr_message *message = fr_unexpected_find(&fr_tags_of(worker)->unexpected, tag, mask);
    if (!message) {
        fr_posted_add(&fr_tags_of(worker)->posted, request, tag, mask);
        return;
    }
    fr_unexpected_remove(&fr_tags_of(worker)->unexpected, message);
    fr_tag_deliver(worker, message, request);
}

/* Any eager message. `request` is its match or null; `peer_id` is zero unless synchronous. */
fr_verdict fr_tag_arrive(fr_channel *channel, fr_request *request, ucp_tag_t tag, uint64_t peer_id,
                         const fr_arrival *frame);

/*
 * The commonest frame there is: a short message for the oldest receive, which is a plain one. Fills
 * and returns that for the caller to complete, or does nothing. Makes no calls.
 */
FR_INLINE fr_request *fr_tag_fill_oldest(fr_channel *channel, ucp_tag_t tag, const void *data,
                                         size_t length)
{
    fr_posted *posted = &fr_shared_state_of(channel)->tags.posted;
    if (fr_unlikely(fr_list_empty(&posted->list)))
        return NULL;
    fr_request *request = fr_request_at(posted->list.next);
    if (fr_unlikely(!fr_tags_match(tag, request->tag, request->mask) ||
                    length > request->data.length || request->data.layout != FR_CONTIGUOUS ||
                    !fr_credit_refund_is_quiet(channel, FR_BUDGET_MESSAGES, length) ||
                    (request->flags & (FR_REQUEST_INDEXED | FR_REQUEST_RELEASED))))
        return NULL;
    fr_credit_refund_quietly(channel, FR_BUDGET_MESSAGES, length);
    fr_record_count(channel, FERRULE_BOARD_RECEIVED, length);
    fr_posted_unlink(request);
    fr_copy_short(request->data.base, data, length);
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

FR_INLINE fr_verdict fr_tag_on_message(fr_channel *channel, const fr_arrival *frame)
{
    ucp_tag_t tag = ((const fr_wire_tag *)frame->head)->tag;
    fr_request *request = fr_posted_take(&fr_shared_state_of(channel)->tags.posted, tag);
    if (fr_unlikely(!request || frame->have != frame->total ||
                    frame->total > request->data.length || request->data.layout != FR_CONTIGUOUS))
        return fr_tag_arrive(channel, request, tag, 0, frame);

    fr_copy(request->data.base, frame->data, frame->total);
    request->info = (ucp_tag_recv_info_t){tag, frame->total};
    fr_record_count(channel, FERRULE_BOARD_RECEIVED, frame->total);
    fr_credit_refund(channel, FR_BUDGET_MESSAGES, frame->total);
    fr_request_complete(request, UCS_OK);
    return FR_TAKEN;
}

fr_verdict fr_tag_on_sync(fr_channel *channel, const fr_arrival *frame);
fr_verdict fr_tag_on_rts(fr_channel *channel, const fr_arrival *frame);

#endif
