#include "proto/rma_grant.h"

#include <stdlib.h>

#include "channel/flush.h"
#include "channel/region_reply.h"
#include "mem/device_cursor.h"
#include "proto/rendezvous.h"
#include "proto/rma.h"

/* Below this, an access gains less from the fabric than it loses by asking first. */
#define SMALLEST_ACCESS (32 * FR_KIB)

/* Empty unless the data lies in one piece, and stays there: the pages of managed memory move. */
static fr_remote_span span_of(const fr_cursor *data, size_t length)
{
    const fr_location *place = fr_cursor_device(data);
    if (place ? place->managed : data->layout != FR_CONTIGUOUS)
        return (fr_remote_span){0};
    return (fr_remote_span){data->base, length, place ? place->ordinal : FR_HOST_MEMORY};
}

/* The lender */

static bool lend(fr_channel *channel, fr_request *request, fr_remote_span span, bool peer_writes,
                 void (*next)(fr_request *))
{
    fr_fabric_place place;
    request->pin = fr_remote_lend(channel->link, span, peer_writes, &place);
    if (!request->pin)
        return false;
    request->head.loan =
        (fr_wire_loan){{.type = FR_FRAME_LOAN}, request->peer_id, request->id, place};
    fr_request_set_frame(request, sizeof request->head.loan, NULL, 0, next);
    fr_channel_submit(channel, request, FR_SEND_NOW);
    return true;
}

/* A sender that cannot copy sends DATA, so that is what the receive waits for. */
bool fr_loan_accept_offer(fr_channel *channel, fr_request *request)
{
    return channel->link->caps.needs_registration &&
           lend(channel, request, span_of(&request->data, request->info.length), true,
                fr_channel_await_data);
}

static void decline(fr_channel *channel, uint64_t peer_id, ucs_status_t status)
{
    fr_wire_loan answer = {{.type = FR_FRAME_LOAN, .status = status}, peer_id, 0, {0, 0}};
    fr_channel_post(channel, &answer, sizeof answer);
}

/* Copies between the part of a region that a loan stands for, and the buffer that is lent. */
static ucs_status_t copy_loan(fr_request *loan, bool into_region)
{
    fr_region *region = loan->lent_region;
    void *part = loan->data.base, *to = into_region ? part : loan->memory;
    const void *from = into_region ? loan->memory : part;
    if (!fr_region_enter(region))
        return UCS_ERR_INVALID_ADDR;
    ucs_status_t status = fr_memory_copy(&region->location, to, from, loan->data.length);
    fr_region_leave(region);
    return status;
}

fr_verdict fr_loan_on_borrow(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    (void)body;
    const fr_wire_get *wish = &head->get;
    bool writes = wish->common.flags & FR_WIRE_WRITES;
    if (writes && !fr_region_reply_preserve(channel, wish->place.address, wish->length))
        return FR_LATER;
    fr_request *loan = fr_request_internal(&channel->worker->requests);
    if (!loan || !fr_request_name(loan))
        return FR_LATER;
    fr_region *region = loan->lent_region =
        fr_rma_admit(channel, &wish->place, wish->length, writes ? FR_WRITE : FR_READ);
    if (region && channel->link->caps.needs_registration && (loan->memory = malloc(wish->length))) {
        loan->flags |= FR_REQUEST_HAS_MEMORY;
        loan->peer_id = wish->id;
        fr_cursor_span(&loan->data,
                       region->address + (wish->place.address - (uintptr_t)region->address),
                       wish->length);
        fr_remote_span span = {loan->memory, wish->length, FR_HOST_MEMORY};
        if ((writes || copy_loan(loan, false) == UCS_OK) &&
            lend(channel, loan, span, writes, fr_channel_await_return))
            return FR_TAKEN;
    }
    fr_request_finish(loan);
    decline(channel, wish->id, region ? UCS_OK : UCS_ERR_INVALID_ADDR);
    return FR_TAKEN;
}

fr_verdict fr_loan_on_return(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    (void)body;
    fr_request *request = fr_channel_find(channel, head->reply.id);
    if (!request || !request->pin)
        return FR_MALFORMED;
    bool was_put = request->lent_region && (head->common.flags & FR_WIRE_WRITES);
    if (was_put && !(request->lent_region->prot & FR_WRITE))
        return FR_MALFORMED;
    ucs_status_t status = was_put ? copy_loan(request, true) : UCS_OK;
    fr_channel_claim(request);
    fr_request_complete(request, UCS_OK);
    if (status != UCS_OK)
        fr_channel_post_done(channel, 0, status);
    fr_channel_settle(channel);
    return FR_TAKEN;
}

/* The borrower. Its request keeps its first frame's head until the copy has finished. */

static bool is_access(const fr_request *request)
{
    return request->head.common.type == FR_FRAME_BORROW;
}

static bool is_get(const fr_request *request)
{
    return is_access(request) && !(request->head.common.flags & FR_WIRE_WRITES);
}

bool fr_loan_is_worthwhile(const fr_channel *channel, const fr_cursor *access)
{
    return access->length >= fr_max(SMALLEST_ACCESS, fr_channel_rendezvous_from(channel, false)) &&
           fr_remote_accepts(channel->link, span_of(access, access->length));
}

void fr_loan_borrow(fr_channel *channel, fr_request *request, fr_wire_place place, bool is_put)
{
    if (!fr_request_name(request))
        return;
    fr_wire_common common = {FR_FRAME_BORROW, is_put ? FR_WIRE_WRITES : 0, 0, 0};
    request->head.get = (fr_wire_get){common, place, request->id, request->data.length};
    fr_request_set_frame(request, sizeof request->head.get, NULL, 0, fr_channel_await_loan);
    fr_channel_submit_alone(channel, request);
}

/* What has waited behind the access may follow whatever is sent here, but not overtake it. */
static void finish_access_otherwise(fr_channel *channel, fr_request *request,
                                    const fr_wire_loan *loan)
{
    if (loan->loan_id) {
        fr_wire_reply unused = {{.type = FR_FRAME_RETURN}, loan->loan_id};
        fr_channel_post(channel, &unused, sizeof unused);
    }
    if (loan->common.status == UCS_OK) {
        channel->link->barred = false;
        (is_get(request) ? fr_rma_get_in_frames : fr_rma_put_in_frames)(
            channel, request, request->head.get.place, FR_SEND_IN_TURN);
        fr_channel_unbar(channel);
        return;
    }
    fr_channel_unbar(channel);
    fr_flush_note_refusal(channel, UCS_ERR_INVALID_ADDR);
    if (is_get(request))
        fr_flush_note_done(channel, request->rma_sequence);
    fr_request_complete(request, is_get(request) ? UCS_ERR_INVALID_ADDR : UCS_OK);
}

fr_verdict fr_loan_on_loan(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    (void)body;
    const fr_wire_loan *loan = &head->loan;
    fr_request *request = fr_channel_find(channel, loan->id);
    bool was_offer = request && request->awaits == FR_AWAITS_TAKER && request->data.length;
    if (!channel->link->caps.needs_registration ||
        !(was_offer || (request && request->awaits == FR_AWAITS_LOAN)))
        return FR_MALFORMED;
    fr_channel_claim(request);
    request->loan_id = loan->loan_id;
    if (loan->loan_id)
        request->pin = fr_remote_copy(channel->link, span_of(&request->data, request->data.length),
                                      !is_get(request), loan->place, request);
    if (request->pin) {
        fr_channel_await_copy(request);
    } else if (was_offer) {
        request->peer_id = loan->loan_id;
        fr_rendezvous_send_data(request);
    } else {
        finish_access_otherwise(channel, request, loan);
    }
    return FR_TAKEN;
}

void fr_loan_link_copied(void *owner, void *context)
{
    fr_channel *channel = owner;
    fr_request *request = context;
    bool access = is_access(request), get = is_get(request);
    fr_channel_claim(request);
    channel->copies--;
    fr_remote_unpin(request->pin);
    request->pin = NULL;

    if (get)
        fr_flush_note_done(channel, request->rma_sequence);
    request->head.reply =
        (fr_wire_reply){{FR_FRAME_RETURN, get ? 0 : FR_WIRE_WRITES, 0, 0}, request->loan_id};
    fr_request_set_frame(request, sizeof request->head.reply, NULL, 0, fr_request_finish);
    fr_channel_submit(channel, request, access ? FR_SEND_IN_TURN : FR_SEND_NOW);
    if (access)
        fr_channel_unbar(channel);
}
