#include "channel/lending.h"

/* About what a fast network takes to empty a socket. A slow one leaves time to spare for copying.
 */
#define LONGEST_WAIT FR_MILLISECOND

typedef struct {
    uint64_t sent; /* the link's count, once the request's frames had been written */
    uint64_t due;
} lending;

static lending *lending_of(const fr_request *request)
{
    return FR_REQUEST_STATE(lending, request);
}

void fr_lending_finish(fr_request *request)
{
    fr_channel *channel = request->channel;
    fr_link *link = channel->link;
    if (!link->ops->give_back || channel->status != UCS_OK ||
        link->ops->give_back(link, link->sent, false)) {
        fr_request_finish(request);
        return;
    }
    if (request->flags & FR_REQUEST_HAS_ID)
        fr_list_detach(&request->send_node);
    request->flags |= FR_REQUEST_DECIDED;
    *lending_of(request) = (lending){link->sent, fr_time_after(LONGEST_WAIT)};
    fr_list_append(&channel->lent, &request->node);
    fr_channel_mark_busy(channel);
}

unsigned fr_lending_collect(fr_channel *channel)
{
    unsigned count = 0;
    for (uint64_t now = fr_now(); !fr_list_empty(&channel->lent); count++) {
        const lending *oldest = lending_of(fr_request_at(channel->lent.next));
        if (!channel->link->ops->give_back(channel->link, oldest->sent, now >= oldest->due))
            break;
        fr_request_finish(fr_list_pop(&channel->lent, fr_request, node));
    }
    return count;
}

bool fr_lending_is_open_before(const fr_channel *channel, uint64_t sent)
{
    return !fr_list_empty(&channel->lent) &&
           lending_of(fr_request_at(channel->lent.next))->sent <= sent;
}
