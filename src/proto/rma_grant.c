/*
 * Long puts and gets over a link that must register memory.
 *
 * The initiator asks for a grant, so the target checks every access as it does a frame. A copy by
 * hardware cannot be stopped, and a region may be unmapped at any moment. So what the target grants
 * is a bounce buffer, which it copies to or from the region. The initiator makes its transfer, and
 * ends the grant. Whatever cannot be registered goes in frames instead.
 */
#include <stdlib.h>

#include "channel/region_reply.h"
#include "proto/rma.h"

/* Below this, an access gains less from the hardware than it loses by asking first. */
#define SMALLEST_ACCESS (32 * FR_KIB)

/* The target. Its request's data is the bounce buffer, and its state the place in the region. */

static ucs_status_t bounce(fr_request *granted, bool into_region)
{
    fr_region *region = granted->region;
    void *part = fr_rma_target(region, FR_REQUEST_STATE(fr_wire_place, granted));
    if (!fr_region_enter(region))
        return UCS_ERR_INVALID_ADDR;
    ucs_status_t status =
        fr_memory_copy(&region->location, into_region ? part : granted->memory,
                       into_region ? granted->memory : part, granted->data.length);
    fr_region_leave(region);
    return status;
}

static bool grant_bounce_buffer(fr_channel *channel, fr_request *granted, const fr_wire_get *wish)
{
    bool for_put = wish->common.flags & FR_GRANT_WRITES;
    fr_grant grant;
    if (!channel->link->caps.needs_registration || !(granted->memory = malloc(wish->length)))
        return false;
    granted->flags |= FR_REQUEST_HAS_MEMORY;
    fr_cursor_span(&granted->data, granted->memory, wish->length);
    *FR_REQUEST_STATE(fr_wire_place, granted) = wish->place;
    if ((!for_put && bounce(granted, false) != UCS_OK) ||
        !fr_channel_grant(channel, granted, wish->length, for_put, &grant))
        return false;
    fr_wire_grant head = {
        {.type = FR_FRAME_GRANT}, wish->id, granted->id, grant.address, grant.key};
    fr_request_set_frame(granted, &head, sizeof head, NULL, 0);
    fr_channel_ask(channel, granted, FR_FRAME_END_GRANT, FR_SEND_NOW);
    return true;
}

fr_verdict fr_rma_on_ask_grant(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_get *wish = frame->head;
    bool for_put = wish->common.flags & FR_GRANT_WRITES;
    if (for_put && !fr_region_reply_preserve(channel, wish->place.address, wish->length))
        return FR_LATER;
    fr_request *granted = fr_request_internal(&channel->set->requests);
    if (!granted || !fr_request_assign_id(granted))
        return FR_LATER;
    granted->region =
        fr_rma_admit(channel, &wish->place, wish->length, for_put ? FR_WRITE : FR_READ);
    ucs_status_t status = granted->region ? UCS_OK : UCS_ERR_INVALID_ADDR;
    granted->flags |= granted->region ? FR_REQUEST_HAS_REGION : 0;
    if (!granted->region || !grant_bounce_buffer(channel, granted, wish)) {
        fr_wire_grant nothing = {{.type = FR_FRAME_GRANT, .status = status}, .id = wish->id};
        fr_request_finish(granted);
        fr_channel_post(channel, &nothing, sizeof nothing);
    }
    return FR_TAKEN;
}

fr_verdict fr_rma_on_end_grant(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_id *head = frame->head;
    fr_request *granted = fr_channel_find(channel, head->id, FR_FRAME_END_GRANT);
    bool was_put = head->common.flags & FR_GRANT_WRITES;
    if (!granted || (was_put && !(granted->region->prot & FR_WRITE)))
        return FR_MALFORMED;
    ucs_status_t status = was_put ? bounce(granted, true) : UCS_OK;
    fr_channel_claim(granted);
    fr_request_finish(granted);
    if (status != UCS_OK)
        fr_channel_post_fin(channel, 0, status);
    fr_channel_check_idle(channel);
    return FR_TAKEN;
}

/* The initiator. Its request's head stays that of ASK_GRANT, and its state is the grant's id. */

static bool writes(const fr_request *request)
{
    return request->head.common.flags & FR_GRANT_WRITES;
}

bool fr_rma_try_grant(fr_channel *channel, fr_request *request, fr_wire_place place, bool is_put)
{
    size_t length = request->data.length;
    if (!fr_link_can_register(channel->link, &request->data) ||
        length < fr_max(SMALLEST_ACCESS, fr_channel_rendezvous_from(channel, false)))
        return false;
    request->number = fr_flush_note_access(channel);
    if (fr_request_assign_id(request)) {
        fr_wire_get head = {
            {FR_FRAME_ASK_GRANT, is_put ? FR_GRANT_WRITES : 0, 0, 0}, place, request->id, length};
        fr_request_set_frame(request, &head, sizeof head, NULL, 0);
        fr_channel_ask_alone(channel, request, FR_FRAME_GRANT);
    }
    return true;
}

static void copied(fr_request *request)
{
    fr_channel *channel = request->channel;
    fr_wire_id head = {{FR_FRAME_END_GRANT, request->head.common.flags, 0, 0},
                       *FR_REQUEST_STATE(uint64_t, request)};
    if (!writes(request))
        fr_flush_note_done(channel, request->number);
    fr_request_set_frame(request, &head, sizeof head, NULL, 0);
    fr_channel_submit(channel, request, fr_request_finish, FR_SEND_IN_TURN);
    fr_channel_lift_barrier(channel);
}

/* What has waited behind the access may follow whatever is sent here, but not overtake it. */
static void do_without_grant(fr_channel *channel, fr_request *request, const fr_wire_grant *grant)
{
    if (grant->grant_id) {
        fr_wire_id unused = {{.type = FR_FRAME_END_GRANT}, grant->grant_id};
        fr_channel_post(channel, &unused, sizeof unused);
    }
    if (grant->common.status == UCS_OK) {
        request->flags |= FR_REQUEST_PASSES_BARRIER;
        (writes(request) ? fr_rma_put_in_frames : fr_rma_get_in_frames)(
            channel, request, ((fr_wire_get *)&request->head)->place, FR_SEND_IN_TURN);
        fr_channel_lift_barrier(channel);
        return;
    }
    fr_channel_lift_barrier(channel);
    fr_flush_note_refusal(channel, UCS_ERR_INVALID_ADDR);
    if (!writes(request))
        fr_flush_note_done(channel, request->number);
    fr_request_complete(request, writes(request) ? UCS_OK : UCS_ERR_INVALID_ADDR);
}

fr_verdict fr_rma_on_grant(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_grant *head = frame->head;
    fr_request *request = fr_channel_find(channel, head->id, FR_FRAME_GRANT);
    if (!request)
        return FR_MALFORMED;
    fr_channel_claim(request);
    *FR_REQUEST_STATE(uint64_t, request) = head->grant_id;
    fr_grant grant = {.address = head->address, .key = head->key};
    if (!head->grant_id || fr_channel_transfer(request, request->data.length, &grant,
                                               !writes(request), copied) != FR_TRANSFER_STARTED)
        do_without_grant(channel, request, head);
    return FR_TAKEN;
}
