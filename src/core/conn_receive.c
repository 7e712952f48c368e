#include <stdlib.h>

#include "core/conn.h"

static void finish_body(fr_conn *conn, ucs_status_t status)
{
    fr_body_done done = conn->in.done;
    conn->in.for_stream = false;
    conn->in.cursor = NULL;
    conn->in.done = NULL;
    if (done)
        done(conn, conn->in.target, status);
}

/* A put stops writing the moment its region is unmapped, even in mid-frame. */
static fr_cursor *enter_cursor(const fr_conn *conn)
{
    return conn->in.region && !fr_region_enter(conn->in.region) ? NULL : conn->in.cursor;
}

static void leave_cursor(const fr_conn *conn)
{
    if (conn->in.region)
        fr_region_leave(conn->in.region);
}

void fr_conn_link_more(void *owner, const void *data, size_t length)
{
    fr_conn *conn = owner;
    if (conn->status != UCS_OK || !conn->in.left)
        return;
    fr_cursor *cursor = data ? enter_cursor(conn) : conn->in.cursor;
    conn->in.left -= length;
    if (cursor) {
        fr_cursor_write(cursor, data, length);
        leave_cursor(conn);
    }
    if (!conn->in.left)
        finish_body(conn, UCS_OK);
}

/* The cursor stays entered until the link says how much of the window it has filled. */
void *fr_conn_link_window(void *owner, size_t *length)
{
    fr_cursor *cursor = enter_cursor(owner);
    void *window = cursor ? fr_cursor_window(cursor, length) : NULL;
    if (cursor && !window)
        leave_cursor(owner);
    return window;
}

void fr_conn_receive(fr_conn *conn, const fr_body *body, fr_cursor *cursor, fr_body_done done,
                     void *target)
{
    conn->in.left = body->total;
    conn->in.cursor = cursor;
    conn->in.done = done;
    conn->in.target = target;
    if (conn->status != UCS_OK || !body->total)
        fr_conn_abandon_body(conn, conn->status);
    else
        fr_conn_link_more(conn, body->data, body->have);
}

void fr_conn_receive_into(fr_conn *conn, const fr_body *body, void *to, fr_body_done done,
                          void *target)
{
    fr_cursor_span(&conn->in.span, to, body->total);
    fr_conn_receive(conn, body, &conn->in.span, done, target);
}

void fr_conn_abandon_body(fr_conn *conn, ucs_status_t status)
{
    conn->in.left = 0;
    finish_body(conn, status);
}

void fr_conn_cancel_stream_body(fr_conn *conn)
{
    if (conn->in.for_stream)
        finish_body(conn, UCS_ERR_CANCELED);
}

/* Returns whether its data was here. A fetch that is under way frees its own memory. */
static FR_NOINLINE bool forget_offer(fr_kept_offer *offer)
{
    fr_list_remove(&offer->node);
    if (!offer->prefetch)
        return false;
    offer->prefetch->kept = false;
    if (offer->prefetch->status != UCS_INPROGRESS)
        free(offer->prefetch);
    return true;
}

static void leave_backlog(fr_backlog *backlog, fr_message *message)
{
    if (fr_likely(!message->offered) || forget_offer(fr_message_offer(message)))
        backlog->bytes -= message->length + FR_MESSAGE_OVERHEAD;
    backlog->drained |= (uint16_t)(backlog->reviews - message->review) >= FR_REVIEWS_UNTIL_OLD;
    backlog->sends_first = false;
    if (fr_unlikely(backlog->extension))
        fr_budget_shrink(backlog);
}

void fr_conn_discard(fr_worker *worker, fr_message *message)
{
    fr_conn *conn = message->conn;
    bool was_debt = message->peer_id;
    if (conn)
        leave_backlog(&conn->backlog, message);
    fr_message_free(&worker->message_cache, message);
    if (!conn)
        return;
    if (was_debt) {
        conn->debts--;
        fr_conn_settle(conn);
    }
    fr_conn_drop(conn);
}

void fr_conn_send_credit(fr_conn *conn, fr_budget budget)
{
    fr_wire_credit credit = {{.type = FR_FRAME_CREDIT}, budget, (uint64_t)conn->owed[budget]};
    conn->owed[budget] = 0;
    if (budget == FR_BUDGET_STREAM) /* the sender will ask again if this is not enough */
        conn->backlog.waits &= (uint8_t)~FR_WAITS_FOR_CREDIT;
    fr_conn_post(conn, &credit, sizeof credit);
}

fr_verdict fr_conn_on_credit(fr_conn *conn, const fr_wire *head, const fr_body *body)
{
    (void)body;
    const fr_wire_credit *credit = &head->credit;
    if (credit->budget >= FR_BUDGETS || credit->bytes > INT64_MAX / 4 ||
        conn->credit[credit->budget] > INT64_MAX / 2)
        return FR_MALFORMED;
    conn->credit[credit->budget] += (int64_t)credit->bytes;
    conn->asked_for_credit &= credit->budget != FR_BUDGET_STREAM;
    fr_conn_resume_held(conn);
    fr_conn_settle(conn);
    return FR_TAKEN;
}
