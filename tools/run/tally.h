/*
 * The sums of a job's workers, which are added one at a time and then let go. Each byte counts
 * once: at the end that started it or, if that is not one of these workers, at the receiver.
 */
#ifndef FERRULE_TOOLS_RUN_TALLY_H
#define FERRULE_TOOLS_RUN_TALLY_H

#include "inspect/report.h"

enum {
    TALLY_WORKER_LIMIT = 500000,
    TALLY_PAIR_LIMIT = 200000, /* further pairs are in the totals alone */
    TALLY_BUSIEST = 5,
    TALLY_SLOW_PATHS = 4,
};

/* What went one way between two processes. */
typedef struct {
    const char *from, *to;
    ferrule_board_transport_t transport;
    ferrule_board_count_t moved;
} tally_pair;

/* Links that could have had a faster transport, but for one reason. */
typedef struct {
    const char *from, *to; /* the first of them, or null */
    const char *reason;    /* may be empty */
    bool is_local;         /* the faster one is shared memory, and not RDMA */
    bool has_others;
} tally_slow_path;

/* It starts as all zeros, and lasts as long as the process. */
typedef struct {
    ferrule_board_count_t messages[FERRULE_BOARD_TRANSPORTS], accesses[FERRULE_BOARD_TRANSPORTS];
    uint64_t outside_bytes; /* those of them that went to or came from other workers than these */
    uint64_t resumes, errors;
    const char *cause; /* of the first error, or null */
    size_t workers, processes, ranks, missed;
    int size;
    bool is_mpich;
    bool has_inside_traffic; /* between two of these processes */

    tally_pair *busiest[TALLY_BUSIEST]; /* the busiest first; null where there are fewer */
    tally_slow_path slow_paths[TALLY_SLOW_PATHS];

    size_t expected, pair_count;
    void *id_tree, *pid_tree, *rank_tree, *pair_tree;
    report memory;
} tally;

/* Call it for each worker before adding any of its peers. False past the limit, or for a repeat. */
bool tally_expect(tally *sums, uint64_t id);

void tally_add(tally *sums, const report_worker *worker);

#endif
