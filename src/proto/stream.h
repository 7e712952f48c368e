/*
 * Streams: the bytes that one endpoint sends to its pair, with no boundaries between sends.
 *
 * They go in chunks, for as long as the receiver's budget allows, and otherwise wait without
 * holding up the channel's other traffic.
 */
#ifndef FR_PROTO_STREAM_H
#define FR_PROTO_STREAM_H

#include "channel/credit.h"
#include "channel/record.h"
#include "proto/state.h"

enum {
    FR_FRAME_STREAM = 13 /* a bare fr_wire_common; the body is the next bytes */
};

/* A receive's state: it completes only with a whole number of elements of this size. */
static inline size_t *fr_stream_element_size(const fr_request *request)
{
    return FR_REQUEST_STATE(size_t, request);
}

/* Sends a few bytes at once, with no request, by the short path or not; or does nothing. */
FR_INLINE bool fr_stream_send_now(fr_channel *channel, const void *data, size_t length,
                                  bool is_short)
{
    const fr_wire_common head = {.type = FR_FRAME_STREAM};
    if (!fr_list_empty(&channel->credit.queue) || channel->credit.front_is_sending ||
        channel->credit.left[FR_BUDGET_STREAM] <= 0 ||
        !(is_short ? fr_channel_send_short(channel, &head, sizeof head, data, length)
                   : fr_channel_send_now(channel, &head, sizeof head, data, length)))
        return false;
    fr_credit_spend(channel, FR_BUDGET_STREAM, length);
    fr_record_count(channel, FERRULE_BOARD_SENT, length);
    return true;
}

void fr_stream_send(fr_channel *channel, fr_request *request);

/* The request's element size and FR_REQUEST_WAITALL say how little may complete it. */
void fr_stream_receive(fr_ep *ep, fr_request *request);

bool fr_stream_completes_at_once(const fr_ep *ep, const fr_request *request);

/* Hands out the oldest bytes that have arrived, until fr_stream_release(). Null if none has. */
void *fr_stream_hand_out(fr_ep *ep, size_t *length);
void fr_stream_release(fr_worker *worker, void *data);

/* Lists an endpoint for ucp_stream_worker_poll() if it has data and is the application's. */
void fr_stream_update_readiness(fr_ep *ep);

/* The worker event `ep_destroyed`. */
void fr_stream_discard(fr_ep *ep);

fr_verdict fr_stream_on_data(fr_channel *channel, const fr_arrival *frame);

#endif
