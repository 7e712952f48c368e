#include "rates.h"
#include "inspect/host/processes.h"
#include "inspect/jobs.h"
#include "inspect/verdict/verdict.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

double rates_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Rows that compare equal are the same worker, or the same pair, in two samples. */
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

static void measure(rate_row *row, const sample *before, double seconds)
{
    /* An old worker that the last sample missed did not move all its bytes in this period. */
    const rate_row *earlier = find(before, row);
    if (!earlier && row->worker->age > seconds && !find(before, &(rate_row){.worker = row->worker}))
        return;

    /* A count falls when a peer's record is given to another. */
    totals was = earlier ? earlier->so_far : (totals){0};
    row->rate.out_count = fmax(row->so_far.out_count - was.out_count, 0) / seconds;
    row->rate.out_bytes = fmax(row->so_far.out_bytes - was.out_bytes, 0) / seconds;
    row->rate.in_count = fmax(row->so_far.in_count - was.in_count, 0) / seconds;
    row->rate.in_bytes = fmax(row->so_far.in_bytes - was.in_bytes, 0) / seconds;
}

sample rates_take(const sample *before, const uint32_t *pids, size_t count, double patience)
{
    sample now = {.taken_at = rates_clock()};
    processes_read(&now.all, pids, count);
    jobs_connect(&now.all);
    verdict_reach(&now.all, patience);
    list_rows(&now);
    for (size_t i = 0; i < now.row_count && before->rows; i++)
        measure(&now.rows[i], before, now.taken_at - before->taken_at);
    return now;
}
