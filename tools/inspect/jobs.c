#include "jobs.h"
#include "groups.h"
#include "tags.h"

#include <stdlib.h>
#include <string.h>

#define WORKER_AT(pointer) (*(report_worker *const *)(pointer))

/* Workers by id */

/* Of two readings of one worker, the later finds it older. */
static int compare_readings(const void *left, const void *right)
{
    const report_worker *a = WORKER_AT(left), *b = WORKER_AT(right);
    return a->id != b->id ? ORDER(a->id, b->id) : ORDER(b->age, a->age);
}

static int compare_id(const void *id, const void *worker)
{
    return ORDER(*(const uint64_t *)id, WORKER_AT(worker)->id);
}

/* Those that stay keep their order, and have their place as their `index`. Returns them by id. */
static report_worker **drop_repeats(report *all)
{
    report_worker **by_id = report_allocate(all, all->worker_count, sizeof(report_worker *));
    memcpy(by_id, all->workers, all->worker_count * sizeof(report_worker *));
    qsort(by_id, all->worker_count, sizeof(report_worker *), compare_readings);
    for (size_t i = 0, kept = 0; i < all->worker_count; i++) {
        report_worker *worker = by_id[i];
        bool repeats = kept && worker->id && worker->id == by_id[kept - 1]->id;
        worker->index = repeats ? SIZE_MAX : 0;
        if (!repeats)
            by_id[kept++] = worker;
    }
    size_t count = 0;
    for (size_t i = 0; i < all->worker_count; i++) {
        if (all->workers[i]->index == SIZE_MAX)
            continue;
        all->workers[i]->index = count;
        all->workers[count++] = all->workers[i];
    }
    all->worker_count = count;
    return by_id;
}

static void link_peers(report_worker *worker, report_worker **by_id, size_t count)
{
    for (size_t i = 0; i < worker->peer_count; i++) {
        report_peer *peer = &worker->peers[i];
        report_worker **found =
            bsearch(&peer->id, by_id, count, sizeof(report_worker *), compare_id);
        peer->worker = found && peer->id ? *found : NULL;
    }
}

/* Labels */

static int compare_processes(const report_worker *a, const report_worker *b)
{
    int order = ORDER((unsigned)a->rank, (unsigned)b->rank); /* those with no rank come last */
    if (!order)
        order = strcmp(a->host, b->host);
    return order ? order : ORDER(a->pid, b->pid);
}

/* Within a process the worker of MPI's messages comes first, and the rest stay as they were read.
 */
static int compare_places(const void *left, const void *right)
{
    const report_worker *a = WORKER_AT(left), *b = WORKER_AT(right);
    int order = compare_processes(a, b);
    if (!order)
        order = tags_are_mpi(b) - tags_are_mpi(a);
    return order ? order : ORDER(a->index, b->index);
}

static double created_at(const report_worker *worker)
{
    return worker->read_at - worker->age;
}

/* `number` counts the workers of a process from one. */
static const char *make_label(report *all, const report_worker *worker, size_t number,
                              bool owns_rank, bool names_host)
{
    const char *host = names_host ? report_format(all, " on %s", worker->host) : "";
    const char *which = number > 1 ? report_format(all, " (worker %zu)", number) : "";
    if (worker->rank < 0)
        return report_format(all, "process %u%s%s", worker->pid, which, host);
    if (owns_rank)
        return report_format(all, "rank %d%s", worker->rank, which);
    return report_format(all, "rank %d, process %u%s%s", worker->rank, worker->pid, which, host);
}

/* A rank's children inherit its rank. The plain label goes to the process that came first. */
static void label_rank(report *all, report_worker **workers, size_t count, bool names_host)
{
    const report_worker *eldest = workers[0];
    for (size_t i = 1; i < count; i++)
        eldest = created_at(workers[i]) < created_at(eldest) ? workers[i] : eldest;
    for (size_t i = 0, number = 0; i < count; i++) {
        number = i && compare_processes(workers[i - 1], workers[i]) == 0 ? number + 1 : 1;
        bool owns_rank = compare_processes(workers[i], eldest) == 0;
        workers[i]->label = make_label(all, workers[i], number, owns_rank, names_host);
    }
}

static void label_workers(report *all, report_job *job)
{
    report_worker **workers = job->workers;
    bool spans_hosts = false;
    for (size_t i = 0; i < job->worker_count; i++) {
        workers[i]->job = job;
        workers[i]->index = i;
        spans_hosts |= strcmp(workers[i]->host, workers[0]->host) != 0;
    }
    for (size_t start = 0, end = 0; start < job->worker_count; start = end) {
        while (end < job->worker_count && workers[end]->rank == workers[start]->rank)
            end++;
        label_rank(all, workers + start, end - start, spans_hosts);
    }
}

const char *jobs_peer_label(report *all, const report_peer *peer)
{
    if (peer->worker)
        return peer->worker->label;
    if (peer->rank >= 0)
        return report_format(all, "rank %d", peer->rank);
    return *peer->address ? peer->address : "an unknown peer";
}

/* Jobs */

static void gather_jobs(report *all)
{
    const size_t *groups = groups_find(all);
    report_job **job_of = report_allocate(all, all->worker_count, sizeof(report_job *));
    all->jobs = report_allocate(all, all->worker_count, sizeof *all->jobs);
    for (size_t i = 0; i < all->worker_count; i++) {
        if (!job_of[groups[i]])
            job_of[groups[i]] = &all->jobs[all->job_count++];
        report_job *job = job_of[groups[i]];
        job->workers = report_grow(all, job->workers, job->worker_count, sizeof(report_worker *));
        job->workers[job->worker_count++] = all->workers[i];
    }
}

static void describe_job(report *all, report_job *job)
{
    qsort(job->workers, job->worker_count, sizeof(report_worker *), compare_places);
    const report_worker *first = job->workers[0];
    job->name = report_format(all, "%s-%u", *first->program ? first->program : "job", first->pid);
    job->size = -1;
    for (size_t i = 0; i < job->worker_count; i++) {
        if (*job->workers[i]->job_name)
            job->name = job->workers[i]->job_name;
        if (job->workers[i]->size > job->size)
            job->size = job->workers[i]->size;
    }
}

static int compare_jobs(const void *left, const void *right)
{
    const report_job *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    return order ? order : compare_places(a->workers, b->workers);
}

/* A name that is made up can be taken, and so can the one that replaces it. */
static void sort_and_rename(report *all)
{
    for (bool renamed = true; renamed;) {
        qsort(all->jobs, all->job_count, sizeof *all->jobs, compare_jobs);
        renamed = false;
        for (size_t i = 1, first = 0; i < all->job_count; i++) {
            if (strcmp(all->jobs[i].name, all->jobs[first].name) != 0) {
                first = i;
                continue;
            }
            all->jobs[i].name = report_format(all, "%s.%zu", all->jobs[i].name, i - first + 1);
            renamed = true;
        }
    }
}

void jobs_connect(report *all)
{
    if (!all->worker_count)
        return;
    report_worker **by_id = drop_repeats(all);
    for (size_t i = 0; i < all->worker_count; i++)
        link_peers(all->workers[i], by_id, all->worker_count);
    gather_jobs(all);
    for (size_t i = 0; i < all->job_count; i++)
        describe_job(all, &all->jobs[i]);
    sort_and_rename(all);

    report_worker **next = all->workers;
    for (report_job *job = all->jobs; job < all->jobs + all->job_count; job++) {
        label_workers(all, job);
        next = mempcpy(next, job->workers, job->worker_count * sizeof(report_worker *));
    }
}
