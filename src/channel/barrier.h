/*
 * The barrier, which keeps frames in order with the puts and gets that an RDMA card makes. Those do
 * not travel with the frames, so nothing else would stop a message from overtaking a put.
 *
 * The accesses that are under way are in the channel's `accessing`, oldest first. The barrier is up
 * while there are any, and whatever cannot start yet waits in `behind_barrier`, in order. A frame
 * leaves there when no access is under way, and an access when its `step` has started it. Replies
 * always pass, since the peer may need them before it can answer anything of ours.
 */
#ifndef FR_CHANNEL_BARRIER_H
#define FR_CHANNEL_BARRIER_H

#include "channel/channel.h"

/*
 * Puts an access behind the barrier. When it is first there, `step` either takes it off that list,
 * or returns FR_STEP_WAITING and sees to it that the barrier is reviewed later.
 */
void fr_barrier_submit(fr_channel *channel, fr_request *request, fr_step (*step)(fr_request *));

/* Lets through all that can go now. */
void fr_barrier_review(fr_channel *channel);

#endif
