#include "matrix.h"

#include <string.h>

/* Every worker and peer has a place on the axis, and `share` places make a line. */
typedef struct {
    const report_job *job;
    size_t ranks, places;
    size_t *of_worker;
    bool has_others;
    matrix result;
} axis;

static bool is_in_job(const axis *order, const report_peer *peer)
{
    return peer->worker && peer->worker->job == order->job;
}

static bool is_stranger(const axis *order, const report_peer *peer)
{
    return !is_in_job(order, peer) && (peer->worker || peer->rank < 0);
}

static void make_room_for(axis *order, int rank)
{
    if (rank >= 0 && (size_t)rank >= order->ranks)
        order->ranks = (size_t)rank + 1;
}

static void place_workers(report *all, axis *order)
{
    const report_job *job = order->job;
    order->ranks = job->size > 0 ? (size_t)job->size : 0;
    for (size_t i = 0; i < job->worker_count; i++) {
        const report_worker *worker = job->workers[i];
        make_room_for(order, worker->rank);
        for (size_t j = 0; j < worker->peer_count; j++) {
            if (is_stranger(order, &worker->peers[j]))
                order->has_others = true;
            else if (!worker->peers[j].worker)
                make_room_for(order, worker->peers[j].rank);
        }
    }
    order->places = order->ranks;
    order->of_worker = report_allocate(all, job->worker_count, sizeof *order->of_worker);
    for (size_t i = 0; i < job->worker_count; i++) {
        int rank = job->workers[i]->rank;
        order->of_worker[i] = rank >= 0 ? (size_t)rank : order->places++;
    }
}

static size_t line_of_worker(const axis *order, const report_worker *worker)
{
    return order->of_worker[worker->index] / order->result.share;
}

static size_t line_of_peer(const axis *order, const report_peer *peer)
{
    if (is_stranger(order, peer))
        return order->result.size - 1;
    if (peer->worker)
        return line_of_worker(order, peer->worker);
    return (size_t)peer->rank / order->result.share;
}

static void name_lines(report *all, axis *order)
{
    matrix_line *lines = order->result.lines;
    size_t share = order->result.share;
    for (size_t first = 0; first < order->ranks; first += share) {
        size_t last = (first + share < order->ranks ? first + share : order->ranks) - 1;
        lines[first / share].tick = report_format(all, "%zu", first);
        lines[first / share].label = first == last
                                         ? report_format(all, "rank %zu", first)
                                         : report_format(all, "ranks %zu-%zu", first, last);
    }
    for (size_t i = 0; i < order->job->worker_count; i++) {
        const report_worker *worker = order->job->workers[i];
        matrix_line *line = &lines[line_of_worker(order, worker)];
        if (!line->host)
            line->host = worker->host;
        if (!line->label) {
            line->tick = report_format(all, "%u", (unsigned)worker->pid);
            line->label = report_format(all, "%s%s", worker->label, share > 1 ? " and others" : "");
        }
    }
    if (order->has_others)
        lines[order->result.size - 1] = (matrix_line){"other peers", "others", NULL};
}

static bool is_slow(const report_worker *worker, const report_peer *peer)
{
    bool same_kernel = peer->worker && *worker->boot && !strcmp(worker->boot, peer->worker->boot);
    return peer->transport == FERRULE_BOARD_TCP && peer->worker != worker &&
           (peer->local || same_kernel || *peer->why_not_rdma);
}

static void add(matrix_cell *cell, const report_peer *peer, ferrule_board_count_t moved)
{
    if (!moved.count && !moved.bytes)
        return;
    cell->bytes += (double)moved.bytes;
    cell->count += (double)moved.count;
    cell->transports |= 1U << peer->transport;
}

static void add_peer(axis *order, const report_worker *worker, const report_peer *peer)
{
    size_t own = line_of_worker(order, worker), theirs = line_of_peer(order, peer);
    matrix_cell *out = &order->result.cells[own * order->result.size + theirs];
    matrix_cell *in = &order->result.cells[theirs * order->result.size + own];
    add(out, peer, report_outward(&peer->traffic));
    add(in, peer, report_inward(&peer->traffic, !is_in_job(order, peer)));

    /* Only one end may know that it is slow. */
    if (is_slow(worker, peer))
        in->slow = out->slow = true;
}

matrix matrix_make(report *all, const report_job *job)
{
    axis order = {.job = job};
    place_workers(all, &order);
    size_t share = order.places ? (order.places - 1) / MATRIX_MOST_RANKS + 1 : 1;
    size_t size = (order.places + share - 1) / share + order.has_others;
    order.result = (matrix){size, share, report_allocate(all, size, sizeof(matrix_line)),
                            report_allocate(all, size * size, sizeof(matrix_cell))};
    name_lines(all, &order);
    for (size_t i = 0; i < job->worker_count; i++) {
        for (size_t j = 0; j < job->workers[i]->peer_count; j++)
            add_peer(&order, job->workers[i], &job->workers[i]->peers[j]);
    }
    return order.result;
}
