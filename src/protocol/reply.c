#include "protocol/reply.h"

#include "core/flush.h"

/* Gets and fetching atomics are the sends that wait for data. */
static void finish_fetch(fr_conn *conn, fr_request *request, ucs_status_t status)
{
    bool was_access = request->kind == FR_REQUEST_SEND && !(request->flags & FR_REQUEST_INTERNAL);
    if (was_access && conn->status == UCS_OK) {
        if (status == UCS_ERR_INVALID_ADDR)
            fr_flush_note_refusal(conn, status);
        else if (status != UCS_OK)
            fr_flush_note_failure(conn, status);
        fr_flush_note_done(conn, request->rma_sequence);
    }
    fr_request_complete(request, status);
    fr_flush_advance(conn);
    fr_conn_settle(conn);
}

static void data_received(fr_conn *conn, void *target, ucs_status_t status)
{
    fr_request *request = target;
    if (status == UCS_OK && request->data.offset < request->info.length)
        fr_conn_await_data(request);
    else
        finish_fetch(conn, request, status == UCS_OK ? request->data.status : status);
}

fr_verdict fr_reply_on_data(fr_conn *conn, const fr_wire *head, const fr_body *body)
{
    fr_request *request = fr_conn_find(conn, head->reply.id);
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
    fr_conn_claim(request);
    fr_conn_receive(conn, body, data, data_received, request);
    return FR_TAKEN;
}

fr_verdict fr_reply_on_done(fr_conn *conn, const fr_wire *head, const fr_body *body)
{
    (void)body;
    if (head->common.status > UCS_OK || head->common.status <= UCS_ERR_LAST)
        return FR_MALFORMED;
    ucs_status_t status = (ucs_status_t)head->common.status;
    if (!head->reply.id) {
        if (status != UCS_OK)
            fr_flush_note_refusal(conn, status);
        fr_flush_advance(conn);
        fr_conn_settle(conn);
        return FR_TAKEN;
    }

    fr_request *request = fr_conn_find(conn, head->reply.id);
    bool awaited_data = request && request->awaits == FR_AWAITS_DATA;
    if (!request || (awaited_data && status == UCS_OK) || request->awaits == FR_AWAITS_LOAN)
        return FR_MALFORMED;
    fr_conn_claim(request);
    if (awaited_data) {
        finish_fetch(conn, request, status);
        return FR_TAKEN;
    }
    if (request->flags & FR_REQUEST_FLUSH)
        fr_flush_answered(request);
    else
        fr_request_complete(request, status);
    if (fr_unlikely(!fr_list_empty(&conn->flushes)))
        fr_flush_advance(conn);
    fr_conn_settle(conn);
    return FR_TAKEN;
}
