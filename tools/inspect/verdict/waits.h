/*
 * The graph of who waits for whom in one job.
 *
 *   parties.c  who takes part, and what each is doing
 *   waits.c    what each waits for, and which of them can never go on
 *
 * Wherever the boards leave a doubt, it is settled in favour of the job's going on.
 */
#ifndef FERRULE_TOOLS_INSPECT_VERDICT_WAITS_H
#define FERRULE_TOOLS_INSPECT_VERDICT_WAITS_H

#include "inspect/report.h"

/* From the likeliest cause of a wait to the least likely. */
typedef enum {
    PARTY_DEAD,
    PARTY_STOPPED,
    PARTY_LEFT,
    PARTY_UNREACHED, /* the waiter's link to it is connecting, resuming or lost */
    PARTY_AWAY,      /* it has not called progress for the patience */
    PARTY_ABSENT,    /* from the report */
    PARTY_WORKING,
    PARTY_BLOCKED, /* it has done nothing but poll or sleep for the patience */
} party_state;

/* How closely an unreceived message resembles one that is waited for. */
typedef enum {
    MISS_NONE,
    MISS_KIND,   /* from the right rank, but one of the two belongs to a collective */
    MISS_SOURCE, /* the right tag from another rank */
    MISS_TAG,    /* from the right rank, with another tag or on another communicator */
} near_miss;

typedef struct party party;

typedef struct wait_edge {
    party *from;
    party *to; /* null if any rank might end the wait */
    report_worker *worker;
    const report_operation *operation;
    double age;
    bool is_guess; /* `to` is right only if MPICH tells hosts apart as their names do */
    near_miss miss;
    const report_operation *missed;
    const party *missed_from; /* null if unknown */
    struct wait_edge *next_wait, *next_waiter;
} wait_edge;

typedef struct {
    party **ranks; /* MPICH's, in order */
    size_t count;
} host_ranks;

/* A process, with all its workers; or a peer that the report lacks, which has none. */
struct party {
    report_worker **workers;
    size_t worker_count;
    report_worker *worker; /* the one that stands for it, or null */
    const char *label;
    party_state state;
    bool is_mpi;
    host_ranks *host;          /* null unless it is MPICH's */
    double away;               /* since any of its workers called progress */
    double quiet;              /* how long it has neither been busy nor moved anything */
    const report_peer *record; /* the one that shows it dead, left or unreached */
    uint64_t unread;           /* messages that were sent to it, and that it has not read */

    /* While one worker's waits are being added: what stands in if its link is not open. */
    party *detour;
    const report_worker *detour_of;

    wait_edge *waits, *waiters;
    bool naps;    /* it may be watching something else as well */
    bool trapped; /* it is blocked, and so is everyone who could end that, unless gone or stopped */
    size_t index; /* in the graph's `parties` */
};

typedef struct {
    report *all;
    report_job *job;
    double patience;
    double freshness; /* a worker that has been away for longer is not polling */

    party **parties; /* the first `present` are the job's processes, in its order */
    size_t party_count, present;
    party **of_worker; /* by the worker's index */
    host_ranks *hosts; /* in the order of their first ranks */
    size_t host_count;
    void *by_name; /* a tree for tsearch() */

    bool has_ended;
    bool is_whole;      /* the report has every rank that is not known to be gone */
    bool hides_traffic; /* MPICH carries what stays on one host */
} wait_graph;

/* parties.c */

/* Fills in all but the waits. The graph's first three members have been set. */
void parties_find(wait_graph *graph);
void parties_release(wait_graph *graph);

party *parties_add(wait_graph *graph, party like);
party *parties_of_peer(wait_graph *graph, const report_peer *peer);

/* Null if several processes claim the rank. */
party *parties_of_rank(wait_graph *graph, int rank);

/* The peer's record of this worker, or null. */
const report_peer *parties_reverse(const wait_graph *graph, const report_worker *worker,
                                   const report_peer *peer);

/* Whether it is polling or asleep on its descriptor, so that its survey tells what it waits for. */
bool parties_is_attentive(const wait_graph *graph, const report_worker *worker);

/* How old something was when the worker last saw it. One that never happened is very old. */
double parties_age_seen(const report_worker *worker, double age);

static inline bool peer_is_live(const report_peer *peer)
{
    return peer->state < FERRULE_BOARD_CLOSED;
}

/* waits.c */

/* Follows parties_find(). */
void waits_find(wait_graph *graph);

/* The first process that is blocked with nothing outstanding, or null. */
const party *waits_find_idle(const wait_graph *graph);

#endif
