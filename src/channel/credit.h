/*
 * Flow control. A sender starts with the receiver's budget as its credit, and spends it on each
 * eager message. The receiver refunds it as the application takes those, in large steps.
 *
 * Links are always read, so a full budget never blocks the traffic behind it. A tagged message
 * without credit goes by rendezvous, and a stream waits in the credit queue.
 */
#ifndef FR_CHANNEL_CREDIT_H
#define FR_CHANNEL_CREDIT_H

#include "channel/channel.h"

/* What a message counts for beyond its length: about the memory that describes it. */
#define FR_MESSAGE_OVERHEAD 128

/* Within range of the signed counters, and never so small that nothing can be sent. */
static inline int64_t fr_usable_budget(uint64_t budget)
{
    return (int64_t)fr_max(4, fr_min(budget, INT64_MAX / 4));
}

/* The sender */

FR_INLINE void fr_credit_spend(fr_channel *channel, fr_budget budget, size_t length)
{
    channel->credit.left[budget] -= (int64_t)(length + FR_MESSAGE_OVERHEAD);
}

/* Calls `start` once the stream sends before it have gone, and there is credit for more. */
void fr_credit_enqueue(fr_channel *channel, fr_request *request, void (*start)(fr_request *));
void fr_credit_resume(fr_channel *channel);

fr_verdict fr_credit_on_credit(fr_channel *channel, const fr_arrival *frame);

/* The receiver */

/* Sends so much credit. What exceeds `owed` is an advance, which later refunds pay off. */
void fr_credit_send(fr_channel *channel, fr_budget budget, int64_t bytes);

/* Whether a refund would only be counted, and send nothing. */
FR_INLINE bool fr_credit_refund_is_quiet(const fr_channel *channel, fr_budget budget, size_t length)
{
    return fr_likely(channel->credit.owed[budget] + (int64_t)length + FR_MESSAGE_OVERHEAD <
                     channel->set->refund_at);
}

FR_INLINE void fr_credit_refund_quietly(fr_channel *channel, fr_budget budget, size_t length)
{
    channel->credit.owed[budget] += (int64_t)length + FR_MESSAGE_OVERHEAD;
}

/* Notes that a message no longer weighs on the budget. */
FR_INLINE void fr_credit_refund(fr_channel *channel, fr_budget budget, size_t length)
{
    bool quiet = fr_credit_refund_is_quiet(channel, budget, length);
    fr_credit_refund_quietly(channel, budget, length);
    if (!quiet)
        fr_credit_send(channel, budget, channel->credit.owed[budget]);
}

#endif
