#include "channel/reply.h"

#include "channel/flush.h"

/* Gets and fetching atomics are the sends that wait for data. */
static void finish_fetch(fr_channel *channel, fr_request *request, ucs_status_t status)
{
    bool was_access = request->kind == FR_REQUEST_SEND && !(request->flags & FR_REQUEST_INTERNAL);
    if (was_access && channel->status == UCS_OK) {
        if (status == UCS_ERR_INVALID_ADDR)
            fr_flush_note_refusal(channel, status);
        else if (status != UCS_OK)
            fr_flush_note_failure(channel, status);
        fr_flush_note_done(channel, request->rma_sequence);
    }
    fr_request_complete(request, status);
    fr_flush_advance(channel);
    fr_channel_settle(channel);
}

static void data_received(fr_channel *channel, void *target, ucs_status_t status)
{
    fr_request *request = target;
    if (status == UCS_OK && request->data.offset < request->info.length)
        fr_channel_await_data(request);
    else
        finish_fetch(channel, request, status == UCS_OK ? request->data.status : status);
}

fr_verdict fr_reply_on_data(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    fr_request *request = fr_channel_find(channel, head->reply.id);
    if (!request || request->awaits != FR_AWAITS_DATA ||
        body->total > request->info.length - request->data.offset)
        return FR_MALFORMED;

    fr_cursor *data = &request->data;
    if (data->layout == FR_GENERIC && (head->common.flags & FR_WIRE_PACKED)) {
        if (data->stage)
            return FR_MALFORMED;
        fr_cursor_expect(data, body->total);
    } else if (data->layout == FR_GENERIC && body->total > data->unit - data->within) {
        return FR_MALFORMED;
    }
    fr_channel_claim(request);
    fr_channel_receive(channel, body, data, data_received, request);
    return FR_TAKEN;
}

fr_verdict fr_reply_on_done(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    (void)body;
    if (head->common.status > UCS_OK || head->common.status <= UCS_ERR_LAST)
        return FR_MALFORMED;
    ucs_status_t status = (ucs_status_t)head->common.status;
    if (!head->reply.id) {
        if (status != UCS_OK)
            fr_flush_note_refusal(channel, status);
        fr_flush_advance(channel);
        fr_channel_settle(channel);
        return FR_TAKEN;
    }

    fr_request *request = fr_channel_find(channel, head->reply.id);
    bool awaited_data = request && request->awaits == FR_AWAITS_DATA;
    if (!request || (awaited_data && status == UCS_OK) || request->awaits == FR_AWAITS_LOAN)
        return FR_MALFORMED;
    fr_channel_claim(request);
    if (awaited_data) {
        finish_fetch(channel, request, status);
        return FR_TAKEN;
    }
    if (request->flags & FR_REQUEST_FLUSH)
        fr_flush_answered(request);
    else
        fr_request_complete(request, status);
    if (fr_unlikely(!fr_list_empty(&channel->flushes)))
        fr_flush_advance(channel);
    fr_channel_settle(channel);
    return FR_TAKEN;
}
