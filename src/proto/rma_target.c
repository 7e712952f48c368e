#include "base/log.h"
#include "channel/region_reply.h"
#include "proto/rma.h"

fr_region *fr_rma_admit(fr_channel *channel, const fr_wire_place *place, size_t length,
                        unsigned prot)
{
    fr_region *region = fr_region_hold(&fr_worker_of_channel(channel)->context->regions,
                                       place->region, place->token);
    if (region && fr_region_allows(region, place->address, length, prot))
        return region;
    if (region)
        fr_region_drop(region);
    fr_diag("refused the peer (%s) access to %zu bytes of memory", channel->link->peer_name,
            length);
    return NULL;
}

/* The same, and tells the initiator of a refusal. */
static fr_region *admit(fr_channel *channel, const fr_wire_place *place, size_t length,
                        unsigned prot, uint64_t peer_id)
{
    fr_region *region = fr_rma_admit(channel, place, length, prot);
    if (!region)
        fr_channel_post_fin(channel, peer_id, UCS_ERR_INVALID_ADDR);
    return region;
}

static void put_received(fr_channel *channel, void *region, ucs_status_t status)
{
    (void)status;
    fr_cursor *span = &channel->in.span;
    channel->in.region = NULL;
    bool live = fr_region_enter(region);
    if (!live)
        span->status = UCS_ERR_INVALID_ADDR; /* what is staged for a device must not follow */
    fr_cursor_close(span);
    if (live)
        fr_region_leave(region);
    if (span->status != UCS_OK)
        fr_channel_post_fin(channel, 0, span->status);
    fr_region_drop(region);
}

/* Returns false, leaving the cursor empty, without memory. */
static bool open_range(fr_cursor *cursor, const fr_region *region, const fr_wire_place *place,
                       size_t length)
{
    fr_cursor_span(cursor, fr_rma_target(region, place), length);
    return !region->location.device || !length ||
           fr_device_cursor_bind(cursor, &region->location) == UCS_OK;
}

fr_verdict fr_rma_on_put(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_put *put = frame->head;
    if (!(put->common.flags & FR_PUT_UNORDERED) &&
        !fr_region_reply_preserve(channel, put->place.address, frame->total))
        return FR_LATER;
    fr_region *region = admit(channel, &put->place, frame->total, FR_WRITE, 0);
    if (!region) {
        fr_channel_receive(channel, frame, NULL, NULL, NULL);
        return FR_TAKEN;
    }
    if (!open_range(&channel->in.span, region, &put->place, frame->total)) {
        fr_region_drop(region);
        return FR_LATER;
    }
    channel->in.region = region;
    fr_cursor_expect(&channel->in.span, frame->total);
    fr_channel_receive(channel, frame, &channel->in.span, put_received, region);
    return FR_TAKEN;
}

fr_verdict fr_rma_on_delegated(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_delegated *put = frame->head;
    if (!frame->total)
        return FR_TAKEN;
    if (!fr_region_reply_preserve(channel, put->place.address, frame->total))
        return FR_LATER;
    fr_claim claim = frame->have == frame->total && channel->link->ops->claim_put
                         ? channel->link->ops->claim_put(channel->link, put->number)
                         : FR_CLAIM_INVALID;
    if (claim != FR_CLAIM_MINE)
        return claim == FR_CLAIM_MADE ? FR_TAKEN : claim == FR_CLAIM_WAIT ? FR_LATER : FR_MALFORMED;

    fr_region *region = fr_rma_admit(channel, &put->place, frame->total, FR_WRITE);
    bool stored = region && !region->location.device && fr_region_enter(region);
    if (stored) {
        fr_copy(fr_rma_target(region, &put->place), frame->data, frame->total);
        fr_region_leave(region);
    }
    if (region)
        fr_region_drop(region);
    channel->link->ops->finish_put(channel->link, put->number, !stored);
    return FR_TAKEN;
}

fr_verdict fr_rma_on_get(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_get *get = frame->head;
    fr_request *reply = fr_request_internal(&channel->set->requests);
    if (!reply)
        return FR_LATER;
    reply->region = admit(channel, &get->place, get->length, FR_READ, get->id);
    if (!reply->region) {
        fr_request_finish(reply);
        return FR_TAKEN;
    }
    reply->flags |= FR_REQUEST_HAS_REGION;
    if (!open_range(&reply->data, reply->region, &get->place, get->length)) {
        fr_request_finish(reply);
        return FR_LATER;
    }
    fr_region_reply_send(channel, reply, get->id);
    return FR_TAKEN;
}
