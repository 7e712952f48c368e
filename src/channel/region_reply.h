/*
 * The reply to a get, whose frame points into a region until it has been written.
 *
 * The region may be unmapped at any moment, by any thread, and that must fail the get alone. A
 * reply that has not begun becomes a refusal. One that has must be finished, so a short one is
 * copied if it is left part written. A long one keeps its last bytes back for a frame of their own:
 * it can then be padded with zeros, and a refusal sent in place of those.
 */
#ifndef FR_CHANNEL_REGION_REPLY_H
#define FR_CHANNEL_REGION_REPLY_H

#include "channel/channel.h"

/* Sends the request's data, which lies in its `region`, to the peer's request `peer_id`. */
void fr_region_reply_send(fr_channel *channel, fr_request *reply, uint64_t peer_id);

/*
 * A reply must not show what a later access stores: Open MPI counts on that even without a fence.
 * Waiting for the replies to drain could deadlock two peers, so those that overlap the range are
 * copied. Returns false without memory.
 */
bool fr_region_reply_preserve(fr_channel *channel, uint64_t address, size_t length);

/* Whether the next two functions must surround every writing of this request's frame. */
static inline bool fr_region_reply_needs_region(const fr_request *request)
{
    return (request->flags & FR_REQUEST_READS_REGION) && request->data.layout != FR_DEVICE;
}

/* Returns false if the reply cannot be finished, which is for lack of memory. */
bool fr_region_reply_enter(fr_request *reply, bool part_written);
void fr_region_reply_leave(fr_request *reply, bool part_written);

#endif
