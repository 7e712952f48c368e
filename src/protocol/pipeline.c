#include "protocol/pipeline.h"

#include "base/clock.h"

/* For how long no piece may come before the receiver starts to read. */
#define PATIENCE (20 * FR_MICROSECOND)

/* An end that has not touched the ring for this long is off computing. */
#define AWAY (300 * FR_MICROSECOND)

#define WRITTEN_PER_STEP (128 * FR_KIB)
#define FIRST_READ (64 * FR_KIB) /* each is twice the last, since the sender may be back soon */
#define LONGEST_READ (512 * FR_KIB)

/* The receiver */

/*
 * Not in a one-way flow, where both ends do nothing but copy and are done sooner with half a direct
 * copy each. Nor if the sender has kept us waiting and has said nothing since, for it is computing.
 */
bool fr_pipeline_suits(const fr_request *request)
{
    const fr_conn *conn = request->conn;
    const fr_worker *worker = conn->worker;
    bool is_sending = fr_id_find(&worker->requests.ids, worker->last_offer);
    return conn->link->kind == FR_LINK_SHM && (request->offer_flags & FR_WIRE_PIECES) &&
           (is_sending || !(request->offer_flags & FR_WIRE_IN_FLOW)) &&
           conn->frames_received != conn->pipeline.stalled_at;
}

static void leave_pipeline(fr_conn *conn, fr_request *request)
{
    conn->pipeline.receive = NULL;
    fr_list_remove(&request->node);
}

static bool finish_if_whole(fr_conn *conn, fr_request *request)
{
    if (conn->pipeline.front < conn->pipeline.back)
        return false;
    leave_pipeline(conn, request);
    fr_conn_answer(conn, request, request->peer_id);
    return true;
}

static fr_step read_from_back(fr_conn *conn, fr_request *request)
{
    size_t read = request->info.length - conn->pipeline.back;
    size_t length =
        fr_min(fr_min(read + FIRST_READ, LONGEST_READ), conn->pipeline.back - conn->pipeline.front);
    size_t from = conn->pipeline.back -= length;
    conn->pipeline.stalled_at = conn->frames_received;
    if (fr_direct_pull(conn->link, &(fr_direct_copy){.length = length}, request->data.base + from,
                       request->peer_address + from) == FR_COPY_DONE)
        return finish_if_whole(conn, request) ? FR_STEP_FINISHED : FR_STEP_GOING;
    leave_pipeline(conn, request);
    conn->pipeline.fall_back(conn, request);
    return FR_STEP_FINISHED;
}

/* A receiver that seldom makes progress wants more from each call than a ring holds. */
static fr_step watch_pieces(fr_request *request)
{
    fr_conn *conn = request->conn;
    uint64_t now = fr_now(), waited = now - request->moved_at;
    bool moved = conn->pipeline.front != request->moved_to;
    if (moved) {
        request->moved_to = conn->pipeline.front;
        request->moved_at = now;
    }
    return waited < (moved ? AWAY : PATIENCE) ? FR_STEP_WAITING : read_from_back(conn, request);
}

bool fr_pipeline_start(fr_request *request, void (*fall_back)(fr_conn *, fr_request *))
{
    fr_conn *conn = request->conn;
    fr_wire_share invitation = {{FR_FRAME_SHARE, FR_WIRE_PIECES, 0, 0}, request->peer_id, 0, 0};
    if (!fr_conn_send_now(conn, &invitation, sizeof invitation, NULL, 0))
        return false;
    conn->pipeline.receive = request;
    conn->pipeline.fall_back = fall_back;
    conn->pipeline.front = request->moved_to = 0;
    conn->pipeline.back = request->info.length;
    request->moved_at = fr_now();
    request->step = watch_pieces;
    return true;
}

fr_verdict fr_pipeline_on_piece(fr_conn *conn, const fr_wire *head, const fr_body *body)
{
    fr_request *request = conn->pipeline.receive;
    if (body->have != body->total)
        return FR_MALFORMED;
    if (!request || request->peer_id != head->piece.id)
        return FR_TAKEN;
    size_t length = fr_min(body->total, conn->pipeline.back - conn->pipeline.front);
    fr_copy(request->data.base + conn->pipeline.front, body->data, length);
    conn->pipeline.front += length;
    finish_if_whole(conn, request);
    return FR_TAKEN;
}

/* The sender */

/* Pieces would fill a narrow ring's pages, and a worker with many peers cannot afford that. */
uint8_t fr_pipeline_note_offer(fr_conn *conn, const fr_request *request)
{
    conn->worker->last_offer = request->id;
    if (conn->link->kind != FR_LINK_SHM || !fr_ring_link_ask_width(conn->link))
        return 0;
    return FR_WIRE_PIECES | (fr_list_empty(&conn->offers) ? 0 : FR_WIRE_IN_FLOW);
}

/* The cursor stays at the start, in case the receiver has to ask for all of the data. */
static fr_step send_pieces(fr_request *request)
{
    fr_conn *conn = request->conn;
    const fr_wire_piece head = {.common.type = FR_FRAME_PIECE, .id = request->id};
    const fr_frame whole = {&head, sizeof head, request->data.base, request->data.length, true};
    size_t start = request->moved_to, end = fr_min(start + WRITTEN_PER_STEP, whole.body_length);
    while (request->moved_to < end && fr_list_empty(&conn->queue) &&
           fr_ring_link_send_piece(conn->link, &whole, &request->moved_to))
        continue;

    /* Waiting for room keeps the worker from sleeping, so it must not last. */
    bool moved = request->moved_to != start;
    uint64_t now = fr_now();
    if (moved)
        request->moved_at = now;
    if (request->moved_to < whole.body_length && now - request->moved_at < AWAY)
        return moved ? FR_STEP_GOING : FR_STEP_WAITING;
    fr_conn_claim(request);
    fr_conn_await_taker(request);
    return FR_STEP_FINISHED;
}

void fr_pipeline_send(fr_conn *conn, fr_request *request)
{
    request->moved_to = 0;
    request->moved_at = fr_now();
    fr_conn_work_first(conn, request, send_pieces);
}
