#include "inspect/jobs.h"
#include "inspect/tags.h"
#include "waits.h"

#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* Seconds. A launcher does not kill all its ranks at once. */
#define LONGEST_POLL_GAP 2.0
#define KILLING_TIME 3.0

/* Names */

/* One of a rank, the id of a worker that has none, and a host. */
typedef struct {
    int rank;
    uint64_t id;
    const char *host;
    party *party;
    bool is_shared;
} name;

static int compare_names(const void *left, const void *right)
{
    const name *a = left, *b = right;
    if (a->host || b->host)
        return a->host && b->host ? strcmp(a->host, b->host) : ORDER(!a->host, !b->host);
    return a->rank != b->rank ? ORDER(a->rank, b->rank) : ORDER(a->id, b->id);
}

static name *find_name(wait_graph *graph, name key)
{
    name **found = tfind(&key, &graph->by_name, compare_names);
    if (found)
        return *found;
    name *added = memcpy(report_allocate(graph->all, 1, sizeof key), &key, sizeof key);
    tsearch(added, &graph->by_name, compare_names);
    return added;
}

static void leave_to_report(void *memory)
{
    (void)memory;
}

void parties_release(wait_graph *graph)
{
    tdestroy(graph->by_name, leave_to_report);
}

party *parties_add(wait_graph *graph, party like)
{
    party *added = report_allocate(graph->all, 1, sizeof *added);
    *added = like;
    added->index = graph->party_count;
    graph->parties = report_grow(graph->all, graph->parties, graph->party_count, sizeof(party *));
    return graph->parties[graph->party_count++] = added;
}

party *parties_of_rank(wait_graph *graph, int rank)
{
    name *known = find_name(graph, (name){.rank = rank});
    if (!known->party)
        known->party =
            parties_add(graph, (party){.label = report_format(graph->all, "rank %d", rank),
                                       .state = PARTY_ABSENT});
    return known->is_shared ? NULL : known->party;
}

/* A peer that has the rank of a process in the report, and is not in it, is another job's. */
party *parties_of_peer(wait_graph *graph, const report_peer *peer)
{
    if (peer->worker && peer->worker->job == graph->job)
        return graph->of_worker[peer->worker->index];
    party *ranked = peer->rank >= 0 ? parties_of_rank(graph, peer->rank) : NULL;
    if (ranked && !ranked->worker)
        return ranked;
    name *known = find_name(graph, (name){.rank = -1, .id = peer->id ? peer->id : (uintptr_t)peer});
    if (!known->party)
        known->party = parties_add(
            graph, (party){.label = jobs_peer_label(graph->all, peer), .state = PARTY_ABSENT});
    return known->party;
}

static int compare_links(const void *left, const void *right)
{
    const report_peer *a = *(const report_peer *const *)left,
                      *b = *(const report_peer *const *)right;
    return a->id != b->id ? ORDER(a->id, b->id) : ORDER(a->transport, b->transport);
}

/* Each of a worker's peers may ask about it, so its records are sorted when the first does. */
const report_peer *parties_reverse(const wait_graph *graph, const report_worker *worker,
                                   const report_peer *peer)
{
    report_worker *other = peer->worker;
    if (!other || !worker->id)
        return NULL;
    const size_t size = sizeof(report_peer *);
    if (!other->peers_by_id) {
        other->peers_by_id = report_allocate(graph->all, other->peer_count, size);
        for (size_t i = 0; i < other->peer_count; i++)
            other->peers_by_id[i] = &other->peers[i];
        qsort(other->peers_by_id, other->peer_count, size, compare_links);
    }
    const report_peer *wanted = &(report_peer){.id = worker->id, .transport = peer->transport};
    const report_peer **found =
        bsearch(&wanted, other->peers_by_id, other->peer_count, size, compare_links);
    return found ? *found : NULL;
}

/* Processes */

static bool is_over(const report_worker *worker)
{
    return worker->closed || worker->state == PROCESS_EXITED;
}

/* Once a job has ended, only MPI's workers show by being open that it was cut short. */
bool parties_is_attentive(const wait_graph *graph, const report_worker *worker)
{
    if (graph->has_ended ? worker->closed || !tags_are_mpi(worker) : is_over(worker))
        return false;
    if (worker->state == PROCESS_STOPPED || worker->survey_age < 0)
        return false;
    return worker->asleep_age >= 0 ||
           fmax(worker->away_age, worker->survey_age) <= graph->freshness;
}

double parties_age_seen(const report_worker *worker, double age)
{
    if (age < 0)
        return INFINITY;
    return worker->asleep_age >= 0 ? age : age - worker->survey_age;
}

/*
 * A worker that is seldom polled takes the time spent polling the others for work, so the process
 * has been busy only if all its workers say so.
 */
static double time_quiet(const wait_graph *graph, const party *process)
{
    double idle = 0, still = INFINITY;
    for (size_t i = 0; i < process->worker_count; i++) {
        const report_worker *worker = process->workers[i];
        bool attentive = parties_is_attentive(graph, worker);
        if (attentive)
            idle = fmax(idle, parties_age_seen(worker, worker->busy_age));
        for (size_t j = 0; attentive && process->is_mpi && j < worker->operation_count; j++)
            still = fmin(still, parties_age_seen(worker, worker->operations[j].age));
        for (size_t j = 0; j < worker->peer_count; j++) {
            double moved = worker->peers[j].moved_age;
            if (moved >= 0)
                still = fmin(still, attentive ? parties_age_seen(worker, moved) : moved);
        }
    }
    return fmin(idle, still);
}

static void judge_process(const wait_graph *graph, party *process)
{
    bool attentive = false, closed = true;
    process->away = INFINITY;
    for (size_t i = 0; i < process->worker_count; i++) {
        const report_worker *worker = process->workers[i];
        attentive |= parties_is_attentive(graph, worker);
        closed &= worker->closed;
        process->away = fmin(process->away, worker->away_age);
    }
    const report_worker *lead = process->worker;
    process->quiet = time_quiet(graph, process);
    process->naps = lead->state == PROCESS_SLEEPING ||
                    parties_age_seen(lead, lead->napped_age) < graph->patience;

    if (closed || (process->is_mpi && lead->closed))
        process->state = PARTY_LEFT;
    else if (lead->state == PROCESS_EXITED && !graph->has_ended)
        process->state = PARTY_DEAD;
    else if (attentive)
        process->state = process->quiet >= graph->patience ? PARTY_BLOCKED : PARTY_WORKING;
    else if (lead->state == PROCESS_STOPPED && process->away > graph->freshness)
        process->state = PARTY_STOPPED; /* a tracer stops it often, but never for long */
    else
        process->state = process->away >= graph->patience ? PARTY_AWAY : PARTY_WORKING;
}

static bool share_process(const report_worker *a, const report_worker *b)
{
    return a->pid == b->pid && a->rank == b->rank && !strcmp(a->host, b->host);
}

/* A rank's children inherit its number, and do not use MPI. */
static void claim_rank(wait_graph *graph, party *process)
{
    name *known = find_name(graph, (name){.rank = process->worker->rank});
    if (known->party && known->party->is_mpi == process->is_mpi)
        known->is_shared = true;
    else if (!known->party || process->is_mpi)
        *known = (name){.rank = known->rank, .party = process};
}

static void add_processes(wait_graph *graph)
{
    const report_job *job = graph->job;
    party *process = NULL;
    for (size_t i = 0; i < job->worker_count; i++) {
        report_worker *worker = job->workers[i];
        if (!process || !share_process(process->worker, worker))
            process = parties_add(
                graph,
                (party){.workers = &job->workers[i], .worker = worker, .label = worker->label});
        if (!process->is_mpi && tags_are_mpi(worker)) {
            process->is_mpi = true;
            process->worker = worker;
        }
        process->worker_count++;
        graph->of_worker[i] = process;
    }
    graph->present = graph->party_count;
    for (size_t i = 0; i < graph->present; i++) {
        judge_process(graph, graph->parties[i]);
        if (graph->parties[i]->worker->rank >= 0)
            claim_rank(graph, graph->parties[i]);
    }
}

/* What their peers know of them */

/*
 * A live record outweighs an ended one. Only a worker that polls keeps its records up to date, and
 * an MPI's other layers close their endpoints long before the process ends.
 */
static void hear_worker(wait_graph *graph, const report_worker *worker)
{
    const party *witness = graph->of_worker[worker->index];
    if (!parties_is_attentive(graph, worker))
        return;
    for (size_t i = 0; i < worker->peer_count; i++) {
        const report_peer *peer = &worker->peers[i];
        if (witness->is_mpi && !tags_are_mpi(worker)) {
            if (peer->held_age >= 0)
                parties_of_peer(graph, peer); /* a finding will name it */
            continue;
        }
        party *other = parties_of_peer(graph, peer);
        bool died_with_job = graph->has_ended && peer->ended_age <= graph->freshness;
        if (peer->state == FERRULE_BOARD_CLOSED || (!peer_is_live(peer) && died_with_job))
            continue;
        if (!other->record || peer_is_live(peer) ||
            (!peer_is_live(other->record) && peer->state == FERRULE_BOARD_LOST))
            other->record = peer;
    }
}

static void settle_fate(const wait_graph *graph, party *other)
{
    if (!other->record || peer_is_live(other->record)) {
        other->record = NULL;
        return;
    }
    bool lost = other->record->state == FERRULE_BOARD_LOST;
    if (other->state == PARTY_ABSENT || (other->state == PARTY_AWAY && graph->has_ended))
        other->state = lost ? PARTY_DEAD : PARTY_LEFT;
    else if (other->state == PARTY_AWAY && other->is_mpi && !lost)
        other->state = PARTY_LEFT;
}

/* Counts are exact even for a worker that is away, so the two ends show what is on its way. */
static void count_unread(wait_graph *graph)
{
    uint64_t *balance = report_allocate(graph->all, graph->present, sizeof *balance);
    for (size_t i = 0; i < graph->job->worker_count; i++) {
        const report_worker *worker = graph->job->workers[i];
        for (const report_peer *peer = worker->peers; peer < worker->peers + worker->peer_count;
             peer++) {
            if (!peer->worker || peer->worker->job != graph->job || !peer_is_live(peer))
                continue;
            balance[graph->of_worker[peer->worker->index]->index] +=
                peer->traffic.ways[FERRULE_BOARD_SENT].count - peer->queued;
            balance[graph->of_worker[i]->index] -= peer->traffic.ways[FERRULE_BOARD_RECEIVED].count;
        }
    }
    for (size_t i = 0; i < graph->present; i++)
        graph->parties[i]->unread = balance[i] <= INT64_MAX ? balance[i] : 0;
}

static bool has_unread(const wait_graph *graph, const report_worker *worker)
{
    for (size_t i = 0; i < worker->peer_count; i++) {
        const report_peer *peer = &worker->peers[i], *back = parties_reverse(graph, worker, peer);
        if (back && peer_is_live(peer) && back->moved_age >= graph->patience &&
            back->traffic.ways[FERRULE_BOARD_SENT].count >
                peer->traffic.ways[FERRULE_BOARD_RECEIVED].count + back->queued)
            return true;
    }
    return false;
}

static bool needs_only_progress(const report_operation *operation)
{
    return operation->kind == FERRULE_BOARD_QUEUED || operation->kind == FERRULE_BOARD_FLUSH ||
           operation->kind == FERRULE_BOARD_ANSWER;
}

static bool seems_asleep(const wait_graph *graph, const party *process)
{
    return process->state >= PARTY_WORKING && process->away >= graph->patience;
}

/*
 * A program may arm its descriptor and then turn to something else. That shows in what would have
 * woken it: a message, or an operation that needs only its progress.
 */
static void find_oversleepers(wait_graph *graph, const report_worker *worker)
{
    party *own = graph->of_worker[worker->index];
    if (seems_asleep(graph, own) && own->unread && has_unread(graph, worker))
        own->state = PARTY_AWAY;
    if (!parties_is_attentive(graph, worker))
        return;
    for (size_t i = 0; i < worker->operation_count; i++) {
        const report_operation *operation = &worker->operations[i];
        const report_peer *link = operation->peer;
        if (!needs_only_progress(operation) || !link || link->state != FERRULE_BOARD_OPEN ||
            link->held_age >= 0 || parties_age_seen(worker, operation->age) < graph->patience)
            continue;
        party *target = parties_of_peer(graph, link);
        if (seems_asleep(graph, target))
            target->state = PARTY_AWAY;
    }
}

/* The job */

static bool is_whole(const wait_graph *graph)
{
    size_t ranks = 0;
    for (size_t i = 0; i < graph->party_count; i++) {
        const party *member = graph->parties[i];
        if (member->state == PARTY_ABSENT)
            return false;
        int rank = member->worker ? member->worker->rank : member->record->rank;
        name key = {.rank = rank}, **known = tfind(&key, &graph->by_name, compare_names);
        ranks += rank >= 0 && rank < graph->job->size && known && (*known)->party == member;
    }
    return graph->job->size >= 0 && ranks == (size_t)graph->job->size;
}

static bool are_neighbours(const report_worker *a, const report_worker *b)
{
    return b && a->rank != b->rank && !strcmp(a->host, b->host);
}

static bool deals_with_neighbour(wait_graph *graph, const report_worker *worker)
{
    for (const report_peer *peer = worker->peers; peer < worker->peers + worker->peer_count; peer++)
        if (are_neighbours(worker, peer->worker) && peer->traffic.ways[FERRULE_BOARD_SENT].count)
            return true;
    for (size_t i = 0; i < worker->operation_count; i++) {
        mpi_envelope envelope;
        if (!tags_decode(worker, &worker->operations[i], &envelope) || !envelope.is_world ||
            envelope.source < 0)
            continue;
        const party *source = parties_of_rank(graph, (int)envelope.source);
        if (source && are_neighbours(worker, source->worker))
            return true;
    }
    return false;
}

static void find_hosts(wait_graph *graph)
{
    graph->hosts = report_allocate(graph->all, graph->present, sizeof *graph->hosts);
    for (size_t i = 0; i < graph->present; i++) {
        party *process = graph->parties[i];
        if (!tags_are_mpich(process->worker))
            continue;
        name *known = find_name(graph, (name){.host = process->worker->host});
        if (!known->party) {
            known->party = process;
            process->host = &graph->hosts[graph->host_count++];
        }
        host_ranks *host = process->host = known->party->host;
        host->ranks = report_grow(graph->all, host->ranks, host->count, sizeof(party *));
        host->ranks[host->count++] = process;
    }
}

/* MPICH usually has shared memory of its own, and then no two ranks of one host use UCP. */
static bool hides_traffic(wait_graph *graph)
{
    bool has_neighbours = false;
    for (size_t i = 0; i < graph->present; i++) {
        const party *process = graph->parties[i];
        if (!process->host || process->host->count == 1)
            continue;
        if (deals_with_neighbour(graph, process->worker))
            return false;
        has_neighbours = true;
    }
    return has_neighbours;
}

void parties_find(wait_graph *graph)
{
    const report_job *job = graph->job;
    graph->has_ended = true;
    for (size_t i = 0; i < job->worker_count; i++)
        graph->has_ended &= is_over(job->workers[i]);
    /* Under half of the patience, so that any two workers' waits have overlapped for a while. */
    graph->freshness =
        graph->has_ended ? KILLING_TIME : fmin(graph->patience / 2, LONGEST_POLL_GAP);
    graph->of_worker = report_allocate(graph->all, job->worker_count, sizeof(party *));

    add_processes(graph);
    for (size_t i = 0; i < job->worker_count; i++)
        hear_worker(graph, job->workers[i]);
    for (size_t i = 0; i < graph->party_count; i++)
        settle_fate(graph, graph->parties[i]);
    count_unread(graph);
    for (size_t i = 0; i < job->worker_count; i++)
        find_oversleepers(graph, job->workers[i]);
    graph->is_whole = is_whole(graph);
    find_hosts(graph);
    graph->hides_traffic = hides_traffic(graph);
}
