#include "channel/barrier.h"

void fr_barrier_submit(fr_channel *channel, fr_request *request, fr_step (*step)(fr_request *))
{
    if (!fr_channel_adopt(channel, request))
        return;
    bool first = fr_list_empty(&channel->behind_barrier);
    request->flags |= FR_REQUEST_BARRIER;
    request->step = step;
    fr_list_append(&channel->behind_barrier, &request->node);
    channel->link->barrier = true;
    if (first)
        fr_barrier_review(channel);
}

/* A step may run the application, which may end the channel or add to it. */
void fr_barrier_review(fr_channel *channel)
{
    while (channel->status == UCS_OK && !fr_list_empty(&channel->behind_barrier)) {
        fr_request *first = fr_request_at(channel->behind_barrier.next);
        if (first->flags & FR_REQUEST_BARRIER) {
            if (first->step(first) == FR_STEP_WAITING)
                break;
        } else if (fr_list_empty(&channel->accessing)) {
            fr_channel_requeue(channel, first);
        } else {
            break;
        }
    }
    if (channel->status == UCS_OK)
        channel->link->barrier =
            !fr_list_empty(&channel->behind_barrier) || !fr_list_empty(&channel->accessing);
}
