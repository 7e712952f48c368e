#include "tally.h"
#include "inspect/tags.h"

#include <search.h>
#include <stdio.h>
#include <string.h>

/* Sets of numbers */

static int compare_numbers(const void *left, const void *right)
{
    return ORDER(*(const uint64_t *)left, *(const uint64_t *)right);
}

static bool contains(void *const *tree, uint64_t number)
{
    return tfind(&number, tree, compare_numbers) != NULL;
}

/* Returns whether it is new. */
static bool insert(tally *sums, void **tree, uint64_t number)
{
    if (contains(tree, number))
        return false;
    uint64_t *key = report_allocate(&sums->memory, 1, sizeof *key);
    *key = number;
    return tsearch(key, tree, compare_numbers) != NULL;
}

bool tally_expect(tally *sums, uint64_t id)
{
    return sums->expected++ < TALLY_WORKER_LIMIT && insert(sums, &sums->id_tree, id);
}

/* Pairs */

typedef struct {
    char text[128];
} label;

/* The id of a process on another host means nothing here. */
static label name_process(int rank, uint32_t pid, const char *address)
{
    label name;
    if (rank >= 0)
        snprintf(name.text, sizeof name.text, "rank %d", rank);
    else if (address)
        snprintf(name.text, sizeof name.text, "%s", *address ? address : "an unknown peer");
    else
        snprintf(name.text, sizeof name.text, "process %u", pid);
    return name;
}

static const char *keep(tally *sums, const char *text)
{
    return report_text(&sums->memory, text, SIZE_MAX);
}

static int compare_pairs(const void *left, const void *right)
{
    const tally_pair *a = left, *b = right;
    int order = strcmp(a->from, b->from);
    if (!order)
        order = strcmp(a->to, b->to);
    return order ? order : ORDER(a->transport, b->transport);
}

static tally_pair *find_pair(tally *sums, const tally_pair *key)
{
    tally_pair **found = tfind(key, &sums->pair_tree, compare_pairs);
    if (found || sums->pair_count == TALLY_PAIR_LIMIT)
        return found ? *found : NULL;
    tally_pair *pair = report_allocate(&sums->memory, 1, sizeof *pair);
    *pair = (tally_pair){keep(sums, key->from), keep(sums, key->to), key->transport, {0, 0}};
    sums->pair_count++;
    tsearch(pair, &sums->pair_tree, compare_pairs);
    return pair;
}

static bool is_busier(const tally_pair *a, const tally_pair *b)
{
    if (!b || a->moved.bytes != b->moved.bytes)
        return !b || a->moved.bytes > b->moved.bytes;
    return compare_pairs(a, b) < 0;
}

/* Sums only grow, so only the pair that has just grown can rise. */
static void promote(tally *sums, tally_pair *pair)
{
    size_t place = 0;
    while (place < TALLY_BUSIEST && sums->busiest[place] != pair)
        place++;
    for (; place > 0 && is_busier(pair, sums->busiest[place - 1]); place--) {
        if (place < TALLY_BUSIEST)
            sums->busiest[place] = sums->busiest[place - 1];
        sums->busiest[place - 1] = pair;
    }
}

static void add_to_pair(tally *sums, tally_pair key)
{
    tally_pair *pair = key.moved.count ? find_pair(sums, &key) : NULL;
    if (pair) {
        report_add_count(&pair->moved, key.moved);
        promote(sums, pair);
    }
}

/* Workers */

static void add_totals(tally *sums, size_t transport, const ferrule_board_traffic_t *traffic,
                       bool is_outside)
{
    for (size_t way = 0; way < FERRULE_BOARD_WAYS; way++) {
        if (way == FERRULE_BOARD_RECEIVED && !is_outside)
            continue;
        bool is_message = way == FERRULE_BOARD_SENT || way == FERRULE_BOARD_RECEIVED;
        report_add_count(&(is_message ? sums->messages : sums->accesses)[transport],
                         traffic->ways[way]);
        sums->outside_bytes += is_outside ? traffic->ways[way].bytes : 0;
    }
}

static void add_slow_path(tally *sums, bool is_local, const char *reason, const char *from,
                          const char *to)
{
    for (size_t i = 0; (is_local || *reason) && i < TALLY_SLOW_PATHS; i++) {
        tally_slow_path *path = &sums->slow_paths[i];
        if (!path->from)
            *path = (tally_slow_path){keep(sums, from), keep(sums, to), "", is_local, false};

        /* Only one end of a link may know the reason. */
        if (path->is_local != is_local ||
            (*reason && *path->reason && strcmp(path->reason, reason) != 0))
            continue;
        if (!*path->reason)
            path->reason = keep(sums, reason);
        path->has_others |= (strcmp(path->from, from) != 0 || strcmp(path->to, to) != 0) &&
                            (strcmp(path->from, to) != 0 || strcmp(path->to, from) != 0);
        return;
    }
}

static void add_peer(tally *sums, const char *own_name, const report_peer *peer, bool is_outside)
{
    bool is_local = peer->local || !is_outside;
    label name = name_process(peer->rank, peer->pid, is_local && peer->pid ? NULL : peer->address);
    tally_pair out = {own_name, name.text, peer->transport, report_outward(&peer->traffic)};
    tally_pair in = {name.text, own_name, peer->transport,
                     report_inward(&peer->traffic, is_outside)};
    add_to_pair(sums, out);
    add_to_pair(sums, in);

    add_totals(sums, peer->transport, &peer->traffic, is_outside);
    if (peer->transport == FERRULE_BOARD_TCP &&
        (out.moved.count || report_inward(&peer->traffic, true).count))
        add_slow_path(sums, is_local, is_local ? peer->why_not_shm : peer->why_not_rdma, own_name,
                      name.text);
    sums->has_inside_traffic |= !is_outside && out.moved.count && strcmp(own_name, name.text) != 0;
    sums->resumes += peer->resumes;
    sums->errors += peer->errors;
    if (peer->errors && *peer->cause && !sums->cause)
        sums->cause =
            report_format(&sums->memory, "from %s to %s: %s", own_name, name.text, peer->cause);
}

void tally_add(tally *sums, const report_worker *worker)
{
    sums->workers++;
    sums->is_mpich |= tags_are_mpich(worker);
    sums->processes += insert(sums, &sums->pid_tree, worker->pid);
    sums->ranks += worker->rank >= 0 && insert(sums, &sums->rank_tree, (uint64_t)worker->rank);
    if (worker->size > sums->size)
        sums->size = worker->size;

    label name = name_process(worker->rank, worker->pid, NULL);
    int outside_lead[FERRULE_BOARD_TRANSPORTS] = {0};
    for (size_t i = 0; i < worker->peer_count; i++) {
        const report_peer *peer = &worker->peers[i];
        bool is_outside =
            peer->transport != FERRULE_BOARD_SELF && !contains(&sums->id_tree, peer->id);
        outside_lead[peer->transport] += is_outside ? 1 : -1;
        add_peer(sums, name.text, peer, is_outside);
    }

    /* Forgotten peers are taken to be like most of those that are remembered. */
    for (size_t transport = 0; transport < FERRULE_BOARD_TRANSPORTS; transport++) {
        add_totals(sums, transport, &worker->forgotten[transport], outside_lead[transport] > 0);
        sums->resumes += worker->forgotten_faults[transport].resumes;
        sums->errors += worker->forgotten_faults[transport].errors;
    }
}
