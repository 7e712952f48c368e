#include "findings.h"
#include "inspect/jobs.h"

#include <stdlib.h>
#include <string.h>

/* Two workers that are joined by TCP, from one end's record or from both. */
typedef struct {
    uint64_t low, high; /* their ids */
    report_worker *worker;
    const report_peer *peer;
    bool is_local;
    const char *reason;
    double bytes;
    bool is_used;
} pair;

static int compare_ends(const void *left, const void *right)
{
    const pair *a = left, *b = right;
    if (a->low != b->low || a->high != b->high)
        return a->low != b->low ? ORDER(a->low, b->low) : ORDER(a->high, b->high);
    return ORDER(a->worker->index, b->worker->index);
}

static int compare_reasons(const pair *a, const pair *b)
{
    return a->is_local != b->is_local ? ORDER(b->is_local, a->is_local)
                                      : strcmp(a->reason, b->reason);
}

static int compare_pairs(const void *left, const void *right)
{
    const pair *a = left, *b = right;
    int order = compare_reasons(a, b);
    if (!order)
        order = ORDER(a->worker->index, b->worker->index);
    return order ? order : ORDER(a->peer, b->peer);
}

/* What a peer sent is taken from this end only if the report lacks the other. */
static pair make_pair(report_worker *worker, const report_peer *peer)
{
    uint64_t other = peer->id ? peer->id : (uintptr_t)peer;
    pair made = {.low = worker->id < other ? worker->id : other,
                 .high = worker->id < other ? other : worker->id,
                 .worker = worker,
                 .peer = peer,
                 .is_local = peer->local || (peer->worker && *worker->boot &&
                                             !strcmp(worker->boot, peer->worker->boot))};
    made.reason = made.is_local ? peer->why_not_shm : peer->why_not_rdma;
    for (int way = 0; way < FERRULE_BOARD_WAYS; way++) {
        made.is_used |= peer->traffic.ways[way].count != 0;
        if (way != FERRULE_BOARD_RECEIVED || !peer->worker)
            made.bytes += (double)peer->traffic.ways[way].bytes;
    }
    return made;
}

static size_t list_pairs(const wait_graph *graph, pair **pairs)
{
    size_t count = 0;
    for (size_t i = 0; i < graph->job->worker_count; i++) {
        report_worker *worker = graph->job->workers[i];
        for (size_t j = 0; j < worker->peer_count; j++) {
            const report_peer *peer = &worker->peers[j];
            if (peer->transport != FERRULE_BOARD_TCP || peer->id == worker->id)
                continue;
            /* A service has lived through many clients, and those that have gone are no news. */
            if (!peer_is_live(peer) && !graph->has_ended)
                continue;
            *pairs = report_grow(graph->all, *pairs, count, sizeof **pairs);
            (*pairs)[count++] = make_pair(worker, peer);
        }
    }
    return count;
}

/* Merges the two ends, of which only one may know the reason, and keeps the pairs that are slow. */
static size_t keep_slow(pair *pairs, size_t count)
{
    qsort(pairs, count, sizeof *pairs, compare_ends);
    size_t kept = 0;
    for (size_t start = 0, end = 0; start < count; start = end) {
        pair both = pairs[end++];
        for (; end < count && pairs[end].low == both.low && pairs[end].high == both.high; end++) {
            both.reason = *both.reason ? both.reason : pairs[end].reason;
            both.bytes += pairs[end].bytes;
            both.is_used |= pairs[end].is_used;
        }
        if (both.is_used && (both.is_local || *both.reason))
            pairs[kept++] = both;
    }
    return kept;
}

static void add_group(findings *found, const pair *pairs, size_t count)
{
    const wait_graph *graph = found->graph;
    draft *group = findings_add(found, FINDING_SLOW_TRANSPORT, STATUS_SLOW, "");
    double bytes = 0;
    for (const pair *each = pairs; each < pairs + count; each++) {
        bytes += each->bytes;
        findings_name(found, group, each->worker);
        if (each->peer->worker && each->peer->worker->job == graph->job)
            findings_name(found, group, each->peer->worker);
    }
    const char *who = report_format(graph->all, "%s and %s", pairs->worker->label,
                                    jobs_peer_label(graph->all, pairs->peer));
    if (count > 1)
        who = report_format(graph->all, "%zu pairs, such as %s,", count, who);
    group->finding.text = report_format(graph->all, "%s %s %s over TCP instead of %s%s%s.", who,
                                        graph->has_ended ? "moved" : "have moved", BYTES(bytes),
                                        pairs->is_local ? "shared memory" : "RDMA",
                                        *pairs->reason ? ": " : "", pairs->reason);
}

void slow_paths_find(findings *found)
{
    pair *pairs = NULL;
    size_t count = list_pairs(found->graph, &pairs);
    if (!count)
        return;
    count = keep_slow(pairs, count);
    qsort(pairs, count, sizeof *pairs, compare_pairs);
    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && !compare_reasons(&pairs[start], &pairs[end]))
            end++;
        add_group(found, pairs + start, end - start);
    }
}
