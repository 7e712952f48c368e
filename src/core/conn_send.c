#include "core/flush.h"
#include "core/get_reply.h"

enum {
    RING_BATCH = 16, /* a ring gains nothing from a long batch */
    ROUNDS_PER_TURN = 8,
    STEPS_PER_TURN = 16,
};

size_t fr_conn_rendezvous_from(const fr_conn *conn, bool quickly)
{
    const fr_settings *settings = &conn->worker->context->settings;
    uint64_t threshold =
        conn->link->local ? settings->rndv_thresh.intra : settings->rndv_thresh.inter;
    if (threshold == FR_AUTO && quickly)
        threshold = settings->rndv_send_nbr_thresh;
    if (threshold != FR_AUTO)
        return fr_max(threshold, 1); /* an empty message has nothing to wait for */
    /* Where a round trip and a system call begin to cost less than a second copy. */
    static const size_t by_kind[FR_LINK_KINDS] = {[FR_LINK_SELF] = 48 * FR_KIB,
                                                  [FR_LINK_SHM] = 96 * FR_KIB,
                                                  [FR_LINK_TCP] = 256 * FR_KIB + 1,
                                                  [FR_LINK_OFI] = 32 * FR_KIB};
    return by_kind[conn->link->kind];
}

void fr_conn_mark_busy(fr_conn *conn)
{
    if (!fr_list_linked(&conn->busy_node))
        fr_list_append(&conn->worker->busy, &conn->busy_node);
    fr_worker_nudge(conn->worker);
}

/* Returns false, having completed the request, if the connection has ended. */
static bool adopt(fr_conn *conn, fr_request *request)
{
    request->conn = conn;
    fr_conn_mark_used(conn);
    if (fr_likely(conn->status == UCS_OK))
        return true;
    fr_request_complete(request,
                        request->flags & FR_REQUEST_SETTLED ? request->result : conn->status);
    return false;
}

static bool is_marker(const fr_request *request)
{
    return request->frame.head_length == 0;
}

static bool marker_may_pass(const fr_conn *conn, const fr_request *request)
{
    return !conn->link->connecting || (request->flags & FR_REQUEST_CLOSING);
}

static uint8_t type_of(const fr_request *request)
{
    return *(const uint8_t *)request->frame.head;
}

static FR_NOINLINE bool is_answer(const fr_request *request)
{
    if (is_marker(request))
        return request->flags & FR_REQUEST_HAS_REGION;
    switch (type_of(request)) {
    case FR_FRAME_PULL:
    case FR_FRAME_DATA:
    case FR_FRAME_DONE:
    case FR_FRAME_CREDIT:
    case FR_FRAME_EXPORT:
    case FR_FRAME_LOAN:
    case FR_FRAME_RETURN:
        return true;
    default:
        return false;
    }
}

bool fr_conn_write_now(fr_conn *conn, fr_request *request, bool in_burst)
{
    fr_link *link = conn->link;
    fr_conn_mark_used(conn);
    if (conn->status != UCS_OK || !fr_list_empty(&conn->queue) ||
        (fr_unlikely(link->barred) && !is_answer(request)))
        return false;
    return is_marker(request) ? marker_may_pass(conn, request)
                              : link->ops->write(link, &request->frame, 1, in_burst);
}

/* A run of pieces may begin as a marker. */
static void count_in_queue(fr_conn *conn, fr_request *request)
{
    request->has_frames = !is_marker(request) || request->continues;
    conn->queued += request->has_frames;
}

/* Whether the link has every queued frame. A request with more pieces to come must finish first. */
static bool has_taken_all(const fr_conn *conn)
{
    if (!conn->queued || conn->queued != conn->link->taken)
        return false;
    fr_list *last = conn->queue.prev;
    while (!fr_request_at(last)->has_frames)
        last = last->prev;
    return !fr_request_at(last)->continues;
}

void fr_conn_submit(fr_conn *conn, fr_request *request, fr_urgency urgency)
{
    if (!adopt(conn, request))
        return;
    if (urgency != FR_SEND_IN_TURN && fr_conn_write_now(conn, request, urgency == FR_SEND_SOON)) {
        request->next(request);
        return;
    }
    if (fr_unlikely(conn->link->barred) && !is_answer(request)) {
        fr_list_append(&conn->barred, &request->node);
        return;
    }
    if (urgency != FR_SEND_IN_TURN && has_taken_all(conn) && !is_marker(request))
        conn->link->ops->write_ahead(conn->link, &request->frame);
    fr_list_append(&conn->queue, &request->node);
    count_in_queue(conn, request);
    fr_conn_mark_busy(conn);
}

void fr_conn_submit_pieces(fr_conn *conn, fr_request *request, bool (*refill)(fr_request *))
{
    request->continues = fr_cursor_left(&request->data) != 0;
    request->refill = refill;
    fr_conn_submit(conn, request, FR_SEND_IN_TURN);
}

void fr_conn_submit_alone(fr_conn *conn, fr_request *request)
{
    fr_conn_submit(conn, request, FR_SEND_NOW);
    if (conn->status == UCS_OK)
        conn->link->barred = true;
}

void fr_conn_unbar(fr_conn *conn)
{
    if (conn->status != UCS_OK)
        return;
    conn->link->barred = false;
    while (!conn->link->barred && !fr_list_empty(&conn->barred)) {
        fr_request *request = fr_request_at(conn->barred.next);
        fr_list_move(&conn->queue, &request->node);
        count_in_queue(conn, request);
        conn->link->barred = !is_marker(request) && type_of(request) == FR_FRAME_BORROW;
    }
    fr_conn_mark_busy(conn);
}

void fr_conn_post(fr_conn *conn, const void *head, size_t head_length)
{
    if (conn->status != UCS_OK ||
        (conn->link->quick_limit && fr_conn_send_now(conn, head, head_length, NULL, 0)))
        return;
    fr_request *request = fr_request_internal(&conn->worker->requests);
    if (!request) {
        fr_conn_end(conn, UCS_ERR_NO_MEMORY, "there is no memory to answer it");
        return;
    }
    memcpy(&request->head, head, head_length);
    fr_request_set_frame(request, head_length, NULL, 0, fr_request_finish);
    fr_conn_submit(conn, request, FR_SEND_NOW);
}

void fr_conn_post_done(fr_conn *conn, uint64_t peer_id, ucs_status_t status)
{
    fr_wire_reply done = {{.type = FR_FRAME_DONE, .status = status}, peer_id};
    fr_conn_post(conn, &done, sizeof done);
}

/* An application that sees its receive complete may never call progress again. */
void fr_conn_answer(fr_conn *conn, fr_request *request, uint64_t peer_id)
{
    fr_wire_reply done = {{.type = FR_FRAME_DONE}, peer_id};
    if (fr_conn_try_brief(conn, &done, sizeof done, NULL, 0)) {
        fr_request_finish(request);
        return;
    }
    request->flags |= FR_REQUEST_SETTLED;
    request->head.reply = done;
    fr_request_set_frame(request, sizeof request->head.reply, NULL, 0, fr_request_finish);
    fr_conn_submit(conn, request, FR_SEND_SOON);
}

/* Waiting for the peer */

static void await(fr_request *request, fr_awaited what)
{
    if (adopt(request->conn, request)) {
        request->awaits = what;
        fr_list_append(&request->conn->awaiting, &request->node);
    }
}

void fr_conn_await_done(fr_request *request)
{
    await(request, FR_AWAITS_DONE);
}

void fr_conn_await_data(fr_request *request)
{
    await(request, FR_AWAITS_DATA);
}

void fr_conn_await_taker(fr_request *request)
{
    await(request, FR_AWAITS_TAKER);
}

void fr_conn_await_loan(fr_request *request)
{
    await(request, FR_AWAITS_LOAN);
}

void fr_conn_await_return(fr_request *request)
{
    await(request, FR_AWAITS_RETURN);
}

void fr_conn_await_copy(fr_request *request)
{
    request->conn->copies++;
    await(request, FR_AWAITS_NOTHING);
}

fr_request *fr_conn_find(fr_conn *conn, uint64_t id)
{
    fr_request *request = fr_id_find(&conn->worker->requests.ids, id);
    return request && request->conn == conn && request->awaits ? request : NULL;
}

void fr_conn_claim(fr_request *request)
{
    request->awaits = FR_AWAITS_NOTHING;
    fr_list_remove(&request->node);
}

void fr_conn_work(fr_conn *conn, fr_request *request, fr_step (*step)(fr_request *))
{
    if (adopt(conn, request)) {
        request->step = step;
        fr_list_append(&conn->working, &request->node);
        fr_conn_mark_busy(conn);
    }
}

void fr_conn_work_first(fr_conn *conn, fr_request *request, fr_step (*step)(fr_request *))
{
    if (adopt(conn, request)) {
        request->step = step;
        fr_list_insert_after(&conn->working, &request->node);
        fr_conn_mark_busy(conn);
    }
}

/* Waiting for credit */

void fr_conn_hold(fr_conn *conn, fr_request *request, void (*start)(fr_request *))
{
    if (!adopt(conn, request))
        return;
    request->next = start;
    fr_list_append(&conn->held, &request->node);
    fr_conn_resume_held(conn);
}

static void ask_for_credit(fr_conn *conn)
{
    if (conn->asked_for_credit)
        return;
    conn->asked_for_credit = true;
    const fr_wire_common waiting = {.type = FR_FRAME_WAITING, .flags = FR_WAITS_FOR_CREDIT};
    fr_conn_post(conn, &waiting, sizeof waiting);
}

/* Only stream sends, which are the ones with data, need credit. The last may overdraw it. */
void fr_conn_resume_held(fr_conn *conn)
{
    while (!fr_list_empty(&conn->held) && !conn->held_busy && conn->status == UCS_OK) {
        fr_request *request = fr_request_at(conn->held.next);
        if (conn->credit[FR_BUDGET_STREAM] <= 0 && fr_cursor_left(&request->data)) {
            ask_for_credit(conn);
            break;
        }
        fr_list_remove(&request->node);
        request->next(request);
    }
}

/* A turn */

/* The frames at the front of the queue, with the regions that they point into entered. */
typedef struct {
    fr_frame frames[FR_WRITE_BATCH];
    unsigned count;
    unsigned taken; /* the link has its own copy of so many, and needs no region for them */
} batch;

static bool is_part_written(const fr_link *link, unsigned index)
{
    return link->written && index == link->taken;
}

/* Returns false if it stops short at a reply that cannot be finished. */
static bool open_batch(fr_conn *conn, batch *out, unsigned limit)
{
    out->count = 0;
    out->taken = conn->link->taken;
    for (fr_list *at = conn->queue.next; at != &conn->queue && out->count < limit; at = at->next) {
        fr_request *request = fr_request_at(at);
        if (is_marker(request))
            break;
        if (fr_get_reply_needs_region(request) && out->count >= out->taken &&
            !fr_get_reply_enter(request, is_part_written(conn->link, out->count)))
            return false;
        out->frames[out->count++] = request->frame;
        if (fr_unlikely(request->continues))
            break;
    }
    return true;
}

/* The link has finished with the first `done` frames. */
static void close_batch(fr_conn *conn, const batch *out, unsigned done)
{
    fr_list *at = conn->queue.next;
    for (unsigned i = 0; conn->get_replies && i < out->count; i++, at = at->next) {
        if (fr_get_reply_needs_region(fr_request_at(at)) && i >= out->taken)
            fr_get_reply_leave(fr_request_at(at),
                               i >= done && is_part_written(conn->link, i - done));
    }
}

/* Returns how many requests at the front of the queue are finished with, and if any more can be. */
static unsigned write_front(fr_conn *conn, bool *stuck)
{
    fr_link *link = conn->link;
    batch out;
    size_t limit = link->blocked ? link->taken + 1 : link->quick_limit ? RING_BATCH : SIZE_MAX;
    bool sound = open_batch(conn, &out, (unsigned)fr_min(limit, FR_WRITE_BATCH));
    if (!sound && !out.count) {
        fr_conn_end(conn, UCS_ERR_NO_MEMORY, "there is no memory to finish answering it");
        return 0;
    }
    unsigned done = out.count ? link->ops->write(link, out.frames, out.count, false)
                              : marker_may_pass(conn, fr_request_at(conn->queue.next));
    close_batch(conn, &out, done);
    *stuck = done < fr_max(out.count, 1);
    return done;
}

static unsigned write_queue(fr_conn *conn)
{
    unsigned total = 0;
    bool stuck = false;
    for (int round = 0; round < ROUNDS_PER_TURN && !stuck && !fr_list_empty(&conn->queue);
         round++) {
        size_t before = conn->link->written;
        unsigned done = write_front(conn, &stuck);
        total += done + (conn->link->written != before);

        /* They all leave the queue before any callback can look at it. */
        while (done--) {
            fr_request *request = fr_request_at(conn->queue.next);
            if (fr_unlikely(request->continues) && request->refill(request))
                continue;
            fr_list_move(&conn->written, &request->node);
            conn->queued -= request->has_frames;
        }
        while (!fr_list_empty(&conn->written)) {
            fr_request *request = fr_list_pop(&conn->written, fr_request, node);
            request->next(request);
        }
    }
    return total;
}

void fr_conn_link_written(void *owner)
{
    fr_conn *conn = owner;
    if (conn->status == UCS_OK)
        write_queue(conn);
}

static unsigned step_working(fr_conn *conn)
{
    unsigned count = 0;
    for (fr_list *at = conn->working.next; at != &conn->working && count < STEPS_PER_TURN;) {
        fr_step step = fr_request_at(at)->step(fr_request_at(at));
        if (step == FR_STEP_HOLDING)
            break;
        count += step != FR_STEP_WAITING;
        if (step == FR_STEP_WORKED)
            break;
        at = step == FR_STEP_FINISHED ? conn->working.next : at->next;
    }
    return count;
}

unsigned fr_conn_advance(fr_conn *conn)
{
    unsigned count = fr_conn_has_delegated_puts(conn) && fr_flush_collect_puts(conn, false);
    count += step_working(conn);
    if (conn->status == UCS_OK)
        count += write_queue(conn);
    fr_conn_resume_held(conn); /* a client's credit can grow as its link is replaced */
    if (fr_unlikely(!fr_list_empty(&conn->flushes)))
        count += fr_flush_advance(conn);
    if (!fr_list_empty(&conn->queue) || !fr_list_empty(&conn->working) ||
        fr_conn_has_delegated_puts(conn)) {
        if (!fr_list_linked(&conn->busy_node))
            fr_list_append(&conn->worker->busy, &conn->busy_node);
    } else {
        fr_list_detach(&conn->busy_node);
        fr_conn_settle(conn);
    }
    return count;
}

bool fr_conn_is_blocked(const fr_conn *conn)
{
    if (conn->status != UCS_OK)
        return fr_remote_in_use(conn->link);
    if (!fr_list_empty(&conn->working) || fr_list_empty(&conn->queue) ||
        fr_conn_has_delegated_puts(conn))
        return false;
    const fr_request *first = fr_request_at(conn->queue.next);
    return is_marker(first) ? !marker_may_pass(conn, first) : conn->link->blocked;
}
