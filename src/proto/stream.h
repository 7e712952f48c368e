/*
 * Streams: the bytes that one endpoint sends to its pair, with no boundaries between sends.
 *
 * They go in chunks, for as long as the receiver's budget allows, and otherwise wait without
 * holding up the connection's other traffic.
 */
#ifndef FR_PROTO_STREAM_H
#define FR_PROTO_STREAM_H

#include "worker/endpoint.h"

FR_INLINE void fr_stream_spend(fr_channel *channel, size_t length)
{
    channel->credit[FR_BUDGET_STREAM] -= (int64_t)(length + FR_MESSAGE_OVERHEAD);
}

/* Sends a few bytes at once, with no request, by one of two ways; or does nothing. */
FR_INLINE bool fr_stream_send_now(fr_channel *channel, const void *data, size_t length, bool brief)
{
    const fr_wire_common head = {.type = FR_FRAME_STREAM};
    if (!fr_list_empty(&channel->held) || channel->held_busy ||
        channel->credit[FR_BUDGET_STREAM] <= 0 ||
        !(brief ? fr_channel_send_brief(channel, &head, sizeof head, data, length)
                : fr_channel_send_now(channel, &head, sizeof head, data, length)))
        return false;
    fr_stream_spend(channel, length);
    return true;
}

void fr_stream_send(fr_channel *channel, fr_request *request);

/* The request's `element_size` and FR_REQUEST_WAITALL say how little may complete it. */
void fr_stream_receive(fr_ep *ep, fr_request *request);

bool fr_stream_completes_at_once(const fr_ep *ep, const fr_request *request);

/* Lends the oldest bytes that have arrived, until fr_stream_give_back(). Null if there are none. */
void *fr_stream_borrow(fr_ep *ep, size_t *length);
void fr_stream_give_back(fr_worker *worker, void *data);

/* Lists an endpoint for ucp_stream_worker_poll() if it has data and is the application's. */
void fr_stream_update_readiness(fr_ep *ep);

fr_verdict fr_stream_on_data(fr_channel *channel, const fr_wire *head, const fr_body *body);

#endif
