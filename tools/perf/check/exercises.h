/* The operations that a check tries on each transport and each pairing of memory. */
#ifndef FERRULE_PERF_CHECK_EXERCISES_H
#define FERRULE_PERF_CHECK_EXERCISES_H

#include "perf/check/job.h"
#include "perf/lane.h"

/* Plays one end's part. The initiator, whose lane is the client's, may leave a result. */
typedef void (*check_script)(perf_lane *lane, check_findings *findings);

struct check_exercise {
    const char *title;
    check_script script;
    const char *test; /* of `ferrule perf`, which lays out the lane */
    uint64_t size, window, iterations;
    uint64_t flags;
    bool provokes_errors; /* so the library's complaints are no news */
};

/* Only makes the connection. Its result is the name of the transport. */
extern const check_exercise check_connection;

/* Ends with a null title. */
extern const check_exercise check_exercises[];

/* The job that runs `job->exercise`. */
void check_run_exercise(const check_job *job, int control, check_findings *findings);

/* Waits until the other end gets here too, making progress meanwhile. */
void check_meet(const perf_lane *lane);

/* one_sided.c: each needs the lane of ucp_put_bw, with two slots of their own. */
void check_fence(perf_lane *lane, check_findings *findings);
void check_stale_key(perf_lane *lane, check_findings *findings);
void check_idle_target(perf_lane *lane, check_findings *findings);

#endif
