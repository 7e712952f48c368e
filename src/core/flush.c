#include "core/flush.h"

#include "base/log.h"

static void track(fr_conn *conn)
{
    bool unflushed = conn->status == UCS_OK && (conn->rma_done < conn->rma_sent || conn->refusal);
    if (!unflushed)
        fr_list_detach(&conn->unflushed_node);
    else if (!fr_list_linked(&conn->unflushed_node))
        fr_list_append(&conn->worker->unflushed, &conn->unflushed_node);
}

uint64_t fr_flush_note_access(fr_conn *conn)
{
    conn->rma_sent++;
    track(conn);
    return conn->rma_sent;
}

void fr_flush_note_done(fr_conn *conn, uint64_t sequence)
{
    conn->rma_done = fr_max(conn->rma_done, sequence);
    conn->fenced &= conn->rma_done < conn->rma_sent;
    track(conn);
}

void fr_flush_report_refusal(const fr_conn *conn)
{
    fr_error("the peer (%s) refused access to its memory: the key is stale, or does not cover it",
             conn->link->peer_name);
}

void fr_flush_note_refusal(fr_conn *conn, ucs_status_t status)
{
    if (conn->refusal == UCS_OK)
        fr_flush_report_refusal(conn);
    conn->refusal = status;
    track(conn);
}

static bool has_unfinished_work(const fr_conn *conn)
{
    return fr_conn_is_sending(conn) || fr_list_linked(&conn->unflushed_node);
}

/* Clients flush a new endpoint to wait for its connection. A worker's flush does not wait so. */
bool fr_flush_is_needless(const fr_conn *conn)
{
    return !has_unfinished_work(conn) && !conn->link->connecting;
}

/*
 * A fixed interval would fall in step with the caller's loop, and so always come at the same point
 * in it, perhaps one at which the caller holds the lock that its peer wants.
 */
bool fr_flush_should_yield(fr_worker *worker)
{
    enum {
        SHORTEST_INTERVAL = 32,
        SPREAD = 64
    };
    unsigned pass = worker->site.home.pass;
    if (worker->flush_pass != pass || !worker->flushes_left) {
        worker->flush_pass = pass;
        worker->flush_seed = fr_mix(worker->flush_seed + 1);
        worker->flushes_left = SHORTEST_INTERVAL + (unsigned)(worker->flush_seed % SPREAD);
    }
    return --worker->flushes_left == 0 && !worker->depth;
}

void fr_flush_answered(fr_request *request)
{
    fr_conn *conn = request->conn;
    ucs_status_t status = conn->refusal;
    conn->refusal = UCS_OK;
    fr_flush_note_done(conn, request->rma_sequence);

    /* A listener's connection ends with the close, once the transfers under way have been sent. */
    if ((request->flags & FR_REQUEST_CLOSING) && conn->via_listener) {
        if (fr_conn_is_sending(conn) || !fr_list_empty(&conn->working)) {
            conn->refusal = status;
            fr_request_set_frame(request, 0, NULL, 0, fr_flush_answered);
            fr_conn_submit(conn, request, FR_SEND_IN_TURN);
            return;
        }
        fr_conn_end(conn, UCS_ERR_CANCELED, NULL);
    }
    fr_request_complete(request, status);
}

static void start_flush(fr_request *request)
{
    fr_conn *conn = request->conn;
    request->rma_sequence = conn->rma_sent;
    if (conn->rma_done == conn->rma_sent) {
        fr_request_set_frame(request, 0, NULL, 0, fr_flush_answered);
    } else {
        if (!fr_request_name(request))
            return;
        request->flags |= FR_REQUEST_FLUSH;
        request->head.reply = (fr_wire_reply){{.type = FR_FRAME_FLUSH}, request->id};
        fr_request_set_frame(request, sizeof request->head.reply, NULL, 0, fr_conn_await_done);
    }
    fr_conn_submit(conn, request, FR_SEND_NOW);
}

void fr_flush_conn(fr_conn *conn, fr_request *request)
{
    fr_conn_hold(conn, request, start_flush);
}

void fr_flush_worker(fr_worker *worker, fr_request *request)
{
    request->result = worker->lost_accesses;
    worker->lost_accesses = UCS_OK;
    fr_request_begin_parts(request);
    fr_list_each (at, &worker->conns) {
        fr_conn *conn = fr_container_of(at, fr_conn, node);
        fr_request *part = has_unfinished_work(conn) ? fr_request_add_part(request) : NULL;
        if (part)
            fr_flush_conn(conn, part);
    }
    fr_request_end_parts(request);
}

void fr_flush_fence(fr_worker *worker)
{
    atomic_thread_fence(memory_order_seq_cst); /* for accesses made with loads and stores */
    fr_list_each (at, &worker->unflushed) {
        fr_conn *conn = fr_container_of(at, fr_conn, unflushed_node);
        conn->fenced = conn->rma_done < conn->rma_sent;
    }
}

fr_verdict fr_flush_on_flush(fr_conn *conn, const fr_wire *head, const fr_body *body)
{
    (void)body;
    fr_conn_post_done(conn, head->reply.id, UCS_OK);
    return FR_TAKEN;
}
