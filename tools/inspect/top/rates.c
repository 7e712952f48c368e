#include "rates.h"
#include "commands.h"
#include "inspect/host/processes.h"
#include "inspect/jobs.h"
#include "inspect/verdict/verdict.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Equal rows are the same worker or pair in two samples. A worker comes before its pairs. */
static int compare_identities(const void *left, const void *right)
{
    const rate_row *a = left, *b = right;
    if (a->worker->id != b->worker->id)
        return ORDER(a->worker->id, b->worker->id);
    if (!a->peer || !b->peer)
        return ORDER(a->peer != NULL, b->peer != NULL);
    if (a->peer->id != b->peer->id)
        return ORDER(a->peer->id, b->peer->id);
    if (a->peer->transport != b->peer->transport)
        return ORDER(a->peer->transport, b->peer->transport);
    return a->peer->id ? 0 : strcmp(a->peer->address, b->peer->address);
}

static void list_rows(sample *now)
{
    size_t count = now->all.worker_count;
    for (size_t i = 0; i < now->all.worker_count; i++)
        count += now->all.workers[i]->peer_count;
    now->rows = report_allocate(&now->all, count, sizeof(rate_row));
    for (size_t i = 0; i < now->all.worker_count; i++) {
        const report_worker *worker = now->all.workers[i];
        now->rows[now->row_count++] =
            (rate_row){.worker = worker, .so_far = totals_of_worker(worker)};
        for (size_t j = 0; j < worker->peer_count; j++) {
            const report_peer *peer = &worker->peers[j];
            now->rows[now->row_count++] =
                (rate_row){.worker = worker, .peer = peer, .so_far = totals_of_peer(peer)};
        }
    }
    qsort(now->rows, now->row_count, sizeof(rate_row), compare_identities);
}

static const rate_row *find(const sample *in, const rate_row *row)
{
    return in->row_count ? bsearch(row, in->rows, in->row_count, sizeof *row, compare_identities)
                         : NULL;
}

static double rate_of(double now, double was, double seconds, double most)
{
    /* A count falls when a peer's record is given to another. */
    return fmin(fmax(now - was, 0) / seconds, most);
}

/* `whole` is the row of its worker, which has been measured unless it is this one. */
static void measure(rate_row *row, const rate_row *whole, const sample *before, double seconds)
{
    /* An old worker that the last sample missed did not move all its bytes in this period. */
    const rate_row *earlier = find(before, row);
    if (!earlier && row->worker->age > seconds && !find(before, whole))
        return;

    /* A peer that has just become known brings its past with it, which its worker's row had. */
    totals most = row->peer ? whole->rate : (totals){INFINITY, INFINITY, INFINITY, INFINITY, 0, 0};
    totals now = row->so_far, was = earlier ? earlier->so_far : (totals){0};
    row->rate.out_count = rate_of(now.out_count, was.out_count, seconds, most.out_count);
    row->rate.out_bytes = rate_of(now.out_bytes, was.out_bytes, seconds, most.out_bytes);
    row->rate.in_count = rate_of(now.in_count, was.in_count, seconds, most.in_count);
    row->rate.in_bytes = rate_of(now.in_bytes, was.in_bytes, seconds, most.in_bytes);
}

sample rates_take(const sample *before, const uint32_t *pids, size_t count, double patience)
{
    sample now = {.taken_at = monotonic_seconds()};
    processes_read(&now.all, pids, count);
    jobs_connect(&now.all);
    verdict_reach(&now.all, patience);
    list_rows(&now);
    for (size_t i = 0, whole = 0; i < now.row_count && before->rows; i++) {
        whole = now.rows[i].peer ? whole : i;
        measure(&now.rows[i], &now.rows[whole], before, now.taken_at - before->taken_at);
    }
    return now;
}
