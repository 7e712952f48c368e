/* DATA and FIN: the two frames that answer a request, whichever protocol made it. */
#include "channel/channel.h"

static void finish_fetch(fr_channel *channel, fr_request *request, ucs_status_t status)
{
    if ((request->flags & FR_REQUEST_FETCH) && channel->status == UCS_OK) {
        if (status == UCS_ERR_INVALID_ADDR)
            fr_flush_note_refusal(channel, status);
        else if (status != UCS_OK)
            fr_flush_note_failure(channel, status);
        fr_flush_note_done(channel, request->number);
    }
    fr_request_complete(request, status);
    fr_flush_advance(channel);
    fr_channel_check_idle(channel);
}

static void data_received(fr_channel *channel, void *target, ucs_status_t status)
{
    fr_request *request = target;
    if (status == UCS_OK && request->data.offset < request->info.length)
        fr_channel_await(channel, request, FR_FRAME_DATA);
    else
        finish_fetch(channel, request, status == UCS_OK ? request->data.status : status);
}

fr_verdict fr_channel_on_data(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_id *head = frame->head;
    fr_request *request = fr_channel_find(channel, head->id, FR_FRAME_DATA);
    if (!request)
        return FR_MALFORMED;
    fr_cursor *data = &request->data;
    if ((head->common.flags & FR_DATA_PLACED) && (request->flags & FR_REQUEST_HAS_REGISTRATION))
        data->offset = request->info.length;
    if (frame->total > request->info.length - data->offset)
        return FR_MALFORMED;

    if (data->layout == FR_GENERIC && (head->common.flags & FR_DATA_PACKED)) {
        if (data->stage)
            return FR_MALFORMED;
        fr_cursor_expect(data, frame->total);
    } else if (data->layout == FR_GENERIC && frame->total > data->unit - data->within) {
        return FR_MALFORMED;
    }
    fr_channel_claim(request);
    fr_channel_receive(channel, frame, data, data_received, request);
    return FR_TAKEN;
}

fr_verdict fr_channel_on_fin(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_id *head = frame->head;
    if (head->common.status > UCS_OK || head->common.status <= UCS_ERR_LAST)
        return FR_MALFORMED;
    ucs_status_t status = (ucs_status_t)head->common.status;
    fr_request *request = head->id ? fr_channel_find(channel, head->id, FR_FRAME_FIN) : NULL;
    if (request) {
        bool awaited_data = request->awaits == FR_FRAME_DATA;
        if (awaited_data && status == UCS_OK)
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
    } else if (head->id) {
        return FR_MALFORMED;
    } else if (status != UCS_OK) {
        fr_flush_note_refusal(channel, status);
    }
    if (fr_unlikely(!fr_list_empty(&channel->flush.waiting)))
        fr_flush_advance(channel);
    fr_channel_check_idle(channel);
    return FR_TAKEN;
}
