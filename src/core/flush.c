#include "core/flush.h"

#include "base/log.h"

#define FIRST_LOOK (100 * FR_MICROSECOND)
#define RAREST_LOOK (20 * FR_MILLISECOND)

/* In `flush.bytes`, until its offers have been taken. */
#define NOT_YET UINT64_MAX

/* Accesses */

static bool has_accesses_under_way(const fr_conn *conn)
{
    return conn->rma_done < conn->rma_sent || fr_conn_has_delegated_puts(conn);
}

static void track(fr_conn *conn)
{
    bool unflushed = conn->status == UCS_OK && (has_accesses_under_way(conn) ||
                                                conn->failures.reported != conn->failures.count);
    if (!unflushed) {
        fr_list_detach(&conn->unflushed_node);
    } else if (!fr_list_linked(&conn->unflushed_node)) {
        fr_list_append(&conn->worker->unflushed, &conn->unflushed_node);
        fr_conn_mark_used(conn);
    }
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
    conn->fenced &= has_accesses_under_way(conn);
    track(conn);
}

void fr_flush_note_failure(fr_conn *conn, ucs_status_t status)
{
    conn->failures.count++;
    conn->failures.latest = conn->rma_sent;
    conn->failures.status = status;
    track(conn);
}

void fr_flush_note_refusal(fr_conn *conn, ucs_status_t status)
{
    if (conn->failures.reported == conn->failures.count)
        fr_error(
            "the peer (%s) refused access to its memory: the key is stale, or does not cover it",
            conn->link->peer_name);
    fr_flush_note_failure(conn, status);
}

void fr_flush_note_delegation(fr_conn *conn)
{
    if (conn->puts_delegated++ != conn->puts_over)
        return;
    track(conn);
    fr_conn_mark_busy(conn);
}

bool fr_flush_collect_puts(fr_conn *conn, bool all)
{
    uint64_t before = conn->puts_over;
    fr_delegate_outcome outcome = fr_delegate_collect(conn->link, all);
    conn->puts_over = conn->puts_delegated - outcome.outstanding;
    if (outcome.refused) {
        conn->failures.latest_put = conn->puts_over;
        fr_flush_note_refusal(conn, UCS_ERR_INVALID_ADDR);
    }
    conn->fenced &= has_accesses_under_way(conn);
    track(conn);
    return conn->puts_over != before;
}

/* Which access failed is not always known, so only a flush that covers them all settles it. */
static ucs_status_t report_failures(fr_conn *conn, const fr_request *request)
{
    if (request->flush.reported == conn->failures.count)
        return UCS_OK;
    if (request->flush.covers >= conn->failures.latest &&
        request->flush.last_put >= conn->failures.latest_put)
        conn->failures.reported = conn->failures.count;
    track(conn);
    return conn->failures.status;
}

/* Whether to flush */

/* What went by the connection that the endpoint has left counts too. */
static bool has_delivered(const fr_conn *conn, uint64_t bytes)
{
    const fr_conn *former = conn->former;
    return fr_link_has_delivered(conn->link, bytes) &&
           (!former || former->status != UCS_OK ||
            fr_link_has_delivered(former->link, former->link->sent));
}

static bool has_unfinished_work(const fr_conn *conn)
{
    return fr_conn_is_sending(conn) || fr_list_linked(&conn->unflushed_node) ||
           !fr_list_empty(&conn->offers) || !has_delivered(conn, conn->link->sent);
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

/* The later stages */

static bool awaits_offers(const fr_conn *conn, const fr_request *request)
{
    return !fr_list_empty(&conn->offers) &&
           fr_list_first(&conn->offers, fr_request, offer_node)->offer_number <=
               request->flush.last_offer;
}

static bool awaits_puts(const fr_conn *conn, const fr_request *request)
{
    return conn->puts_over < request->flush.last_put;
}

static bool ends_connection(const fr_conn *conn, const fr_request *request)
{
    return (request->flags & FR_REQUEST_CLOSING) && conn->via_listener;
}

/*
 * Whether ending the connection would cut short a transfer in either direction. Offers that there
 * is no memory to fetch are not waited for: their sends fail.
 */
static bool is_transferring(const fr_conn *conn)
{
    fr_list_each (at, &conn->awaiting) {
        if (fr_request_at(at)->awaits == FR_AWAITS_DATA)
            return true;
    }
    return fr_conn_is_sending(conn) || !fr_list_empty(&conn->working) ||
           (conn->in.left && conn->in.cursor) ||
           (!fr_list_empty(&conn->backlog.buffered) && !conn->backlog.at_limit);
}

/* The peer's kernel delays its acknowledgement by 40 ms, unless it has an answer to send. */
static void draw_acknowledgement(fr_conn *conn)
{
    const fr_wire_reply question = {{.type = FR_FRAME_FLUSH}, 0};
    fr_conn_post(conn, &question, sizeof question);
}

/* May end the connection, and so complete the request, if memory is short. */
static bool is_over(fr_conn *conn, fr_request *request)
{
    if (awaits_offers(conn, request) || awaits_puts(conn, request))
        return false;
    if (ends_connection(conn, request) && is_transferring(conn)) {
        request->flush.bytes = NOT_YET;
        return false;
    }
    if (request->flush.bytes != NOT_YET)
        return has_delivered(conn, request->flush.bytes);
    request->flush.bytes = conn->link->sent;
    if (has_delivered(conn, request->flush.bytes))
        return true;
    draw_acknowledgement(conn);
    return false;
}

unsigned fr_flush_advance(fr_conn *conn)
{
    unsigned count = 0;
    for (; !fr_list_empty(&conn->flushes) && conn->status == UCS_OK; count++) {
        fr_request *request = fr_request_at(conn->flushes.next);
        if (!is_over(conn, request))
            return count;
        fr_list_remove(&request->node);
        ucs_status_t status = report_failures(conn, request);
        if (ends_connection(conn, request))
            fr_conn_end(conn, UCS_ERR_CANCELED, NULL);
        fr_request_complete(request, status);
    }
    return count;
}

/* No event says that a socket's bytes have been acknowledged. */
static void look_again(fr_timer *timer)
{
    fr_worker *worker = fr_container_of(timer, fr_worker, flush_timer.timer);
    fr_list_each_safe (at, &worker->flushing) {
        fr_conn *conn = fr_container_of(at, fr_conn, flushing_node);
        if (fr_list_empty(&conn->flushes))
            fr_list_detach(at);
        else
            fr_conn_mark_busy(conn);
    }
    if (!fr_list_empty(&worker->flushing))
        fr_backoff_repeat(&worker->site.home.poller, &worker->flush_timer, RAREST_LOOK);
}

static void enter_later_stages(fr_request *request)
{
    fr_conn *conn = request->conn;
    fr_worker *worker = conn->worker;
    bool first = fr_list_empty(&conn->flushes);
    if (conn->status != UCS_OK) {
        fr_request_complete(request, conn->status);
        return;
    }
    fr_list_append(&conn->flushes, &request->node);
    if (first) /* earlier ones are left to progress, where their callbacks belong */
        fr_flush_advance(conn);
    if (fr_list_empty(&conn->flushes))
        return;
    if (!fr_list_linked(&conn->flushing_node))
        fr_list_append(&worker->flushing, &conn->flushing_node);
    fr_backoff_start(&worker->site.home.poller, &worker->flush_timer, FIRST_LOOK, look_again);
}

static bool is_met(const fr_conn *conn, const fr_request *request)
{
    uint64_t bytes = request->flush.bytes;
    if (awaits_puts(conn, request))
        return false;
    return bytes == NOT_YET ? !awaits_offers(conn, request) && has_delivered(conn, conn->link->sent)
                            : has_delivered(conn, bytes);
}

bool fr_flush_is_unmet(const fr_conn *conn)
{
    return !fr_list_empty(&conn->flushes) && !is_met(conn, fr_request_at(conn->flushes.prev));
}

void fr_flush_judge_all(fr_conn *conn, ucs_status_t status)
{
    fr_list_detach(&conn->flushing_node);
    fr_list_each (at, &conn->flushes) {
        fr_request *request = fr_request_at(at);
        request->flags |= FR_REQUEST_SETTLED;
        request->result = is_met(conn, request) ? report_failures(conn, request) : status;
    }
}

/* The first stage */

void fr_flush_answered(fr_request *request)
{
    fr_flush_note_done(request->conn, request->flush.confirms);
    enter_later_stages(request);
}

static void start_flush(fr_request *request)
{
    fr_conn *conn = request->conn;
    bool has_offers = awaits_offers(conn, request);
    if (has_offers) {
        const fr_wire_common waiting = {.type = FR_FRAME_WAITING, .flags = FR_WAITS_FOR_OFFERS};
        fr_conn_post(conn, &waiting, sizeof waiting);
    }
    request->flush.bytes = NOT_YET;
    if (conn->rma_done == conn->rma_sent) {
        fr_request_set_frame(request, 0, NULL, 0, enter_later_stages);
    } else {
        if (!fr_request_name(request))
            return;
        request->flags |= FR_REQUEST_FLUSH;
        request->flush.confirms = conn->rma_sent;
        if (!has_offers && !ends_connection(conn, request))
            request->flush.bytes = 0; /* the answer will show that all before it has arrived */
        request->head.reply = (fr_wire_reply){{.type = FR_FRAME_FLUSH}, request->id};
        fr_request_set_frame(request, sizeof request->head.reply, NULL, 0, fr_conn_await_done);
    }
    fr_conn_submit(conn, request, FR_SEND_NOW);
}

static void take_back_puts(fr_worker *worker)
{
    fr_list_each_safe (at, &worker->unflushed) {
        fr_conn *conn = fr_container_of(at, fr_conn, unflushed_node);
        if (fr_conn_has_delegated_puts(conn))
            fr_flush_collect_puts(conn, true);
    }
}

static void flush_conn(fr_conn *conn, fr_request *request)
{
    request->flush.covers = conn->rma_sent;
    request->flush.reported = conn->failures.reported;
    request->flush.last_offer = conn->offers_made;
    request->flush.last_put = conn->puts_delegated;
    fr_conn_hold(conn, request, start_flush);
}

/* Inside a callback the caller cannot wait, so these two leave nothing delegated there. */

void fr_flush_conn(fr_conn *conn, fr_request *request)
{
    if (conn->worker->depth && fr_conn_has_delegated_puts(conn))
        fr_flush_collect_puts(conn, true);
    flush_conn(conn, request);
}

void fr_flush_worker(fr_worker *worker, fr_request *request)
{
    if (worker->depth)
        take_back_puts(worker);
    request->result = worker->lost_accesses;
    worker->lost_accesses = UCS_OK;
    fr_request_begin_parts(request);
    fr_list turn; /* flushing a connection may end it, or others, if memory is short */
    fr_list_take(&turn, &worker->used);
    worker->depth++;
    while (!fr_list_empty(&turn)) {
        fr_conn *conn = fr_list_pop(&turn, fr_conn, used_node);
        if (!has_unfinished_work(conn))
            continue;
        fr_conn_mark_used(conn);
        fr_request *part = fr_request_add_part(request);
        if (part)
            flush_conn(conn, part);
    }
    worker->depth--;
    fr_request_end_parts(request);
}

void fr_flush_fence(fr_worker *worker)
{
    atomic_thread_fence(memory_order_seq_cst); /* for accesses made with loads and stores */
    take_back_puts(worker);
    fr_list_each (at, &worker->unflushed) {
        fr_conn *conn = fr_container_of(at, fr_conn, unflushed_node);
        conn->fenced = has_accesses_under_way(conn);
    }
}

fr_verdict fr_flush_on_flush(fr_conn *conn, const fr_wire *head, const fr_body *body)
{
    (void)body;
    fr_conn_post_done(conn, head->reply.id, UCS_OK);
    return FR_TAKEN;
}
