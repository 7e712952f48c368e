#include "base/log.h"
#include "channel/region_reply.h"
#include "mem/device_cursor.h"
#include "proto/rma.h"
#include "transport/shm/delegate.h"

fr_region *fr_rma_admit(fr_channel *channel, const fr_wire_place *place, size_t length,
                        unsigned prot)
{
    fr_region *region =
        fr_region_hold(&channel->worker->context->regions, place->region, place->token);
    if (region && (region->prot & prot) == prot &&
        fr_range_within(place->address, length, (uintptr_t)region->address, region->length))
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
        fr_channel_post_done(channel, peer_id, UCS_ERR_INVALID_ADDR);
    return region;
}

static char *pointer_to(const fr_region *region, const fr_wire_place *place)
{
    return region->address + (place->address - (uintptr_t)region->address);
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
        fr_channel_post_done(channel, 0, span->status);
    fr_region_drop(region);
}

/* Returns false, leaving the cursor empty, without memory. */
static bool open_range(fr_cursor *cursor, const fr_region *region, const fr_wire_place *place,
                       size_t length)
{
    fr_cursor_span(cursor, pointer_to(region, place), length);
    return !region->location.device || !length ||
           fr_device_cursor_bind(cursor, &region->location) == UCS_OK;
}

fr_verdict fr_rma_on_put(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    if (!fr_region_reply_preserve(channel, head->put.place.address, body->total))
        return FR_LATER;
    fr_region *region = admit(channel, &head->put.place, body->total, FR_WRITE, 0);
    if (!region) {
        fr_channel_receive(channel, body, NULL, NULL, NULL);
        return FR_TAKEN;
    }
    if (!open_range(&channel->in.span, region, &head->put.place, body->total)) {
        fr_region_drop(region);
        return FR_LATER;
    }
    channel->in.region = region;
    fr_cursor_expect(&channel->in.span, body->total);
    fr_channel_receive(channel, body, &channel->in.span, put_received, region);
    return FR_TAKEN;
}

fr_verdict fr_rma_on_delegated(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    const fr_wire_delegated *put = &head->delegated;
    if (!body->total)
        return FR_TAKEN;
    if (!fr_region_reply_preserve(channel, put->place.address, body->total))
        return FR_LATER;
    fr_delegate_claim_result claim = body->have == body->total
                                         ? fr_delegate_claim(channel->link, put->number)
                                         : FR_CLAIM_INVALID;
    if (claim != FR_CLAIM_MINE)
        return claim == FR_CLAIM_MADE ? FR_TAKEN : claim == FR_CLAIM_WAIT ? FR_LATER : FR_MALFORMED;

    fr_region *region = fr_rma_admit(channel, &put->place, body->total, FR_WRITE);
    bool stored = region && !region->location.device && fr_region_enter(region);
    if (stored) {
        fr_copy(pointer_to(region, &put->place), body->data, body->total);
        fr_region_leave(region);
    }
    if (region)
        fr_region_drop(region);
    fr_delegate_finish(channel->link, put->number, !stored);
    return FR_TAKEN;
}

fr_verdict fr_rma_on_get(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    (void)body;
    const fr_wire_get *get = &head->get;
    fr_request *reply = fr_request_internal(&channel->worker->requests);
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

/* Every atomic on a device's memory comes this way, so the lock orders them; but not a kernel's. */
static ucs_status_t apply_on_device(const fr_region *region, const fr_atomic *atomic, void *word,
                                    uint64_t *old)
{
    union {
        uint32_t narrow;
        uint64_t wide;
    } copy;
    fr_lock_acquire(&region->location.device->lock);
    ucs_status_t status = fr_memory_copy(&region->location, &copy, word, atomic->size);
    if (status == UCS_OK) {
        *old = fr_atomic_apply(atomic, &copy);
        if (fr_atomic_load(&copy, atomic->size) != *old)
            status = fr_memory_copy(&region->location, word, &copy, atomic->size);
    }
    fr_lock_release(&region->location.device->lock);
    return status;
}

fr_verdict fr_rma_on_atomic(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    (void)body;
    const fr_wire_atomic *wire = &head->atomic;
    if ((wire->size != 4 && wire->size != 8) || wire->place.address % wire->size ||
        wire->operation >= UCP_ATOMIC_OP_LAST)
        return FR_MALFORMED;
    if (!fr_region_reply_preserve(channel, wire->place.address, wire->size))
        return FR_LATER;
    fr_region *region =
        admit(channel, &wire->place, wire->size, FR_WRITE | (wire->id ? FR_READ : 0), wire->id);
    if (!region)
        return FR_TAKEN;

    fr_atomic atomic = {wire->operation, wire->size, wire->operand, wire->replacement};
    struct {
        fr_wire_reply head;
        uint64_t old;
    } reply = {{{.type = FR_FRAME_DATA}, wire->id}, 0};
    ucs_status_t status = fr_region_enter(region) ? UCS_OK : UCS_ERR_INVALID_ADDR;
    if (status == UCS_OK) {
        void *word = pointer_to(region, &wire->place);
        if (region->location.device)
            status = apply_on_device(region, &atomic, word, &reply.old);
        else
            reply.old = fr_atomic_apply(&atomic, word);
        fr_region_leave(region);
    }
    fr_region_drop(region);
    if (status != UCS_OK)
        fr_channel_post_done(channel, wire->id, status);
    else if (wire->id)
        fr_channel_post(channel, &reply, sizeof reply.head + wire->size);
    return FR_TAKEN;
}
