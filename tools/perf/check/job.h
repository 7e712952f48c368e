/*
 * Whatever calls the library or a driver may crash or hang, so each end leaves that to a child,
 * which it watches. The children's control messages pass through their parents, so a check needs no
 * further port, and a child that dies in the middle of one leaves the parents in step.
 *
 *     child <--> client <-- the control socket --> server <--> child
 *
 * A child does one job after another, because starting CUDA or libfabric can take seconds.
 */
#ifndef FERRULE_PERF_CHECK_JOB_H
#define FERRULE_PERF_CHECK_JOB_H

#include "perf/options.h"

#include <sys/types.h>

/* The indices of the two ends. */
enum {
    CHECK_CLIENT,
    CHECK_SERVER,
    CHECK_ENDS,
};

/* What UCX_TLS can admit. The transports come first, and the rest only helps them. */
enum {
    CHECK_SHM,
    CHECK_OFI,
    CHECK_TCP,
    CHECK_TRANSPORTS,
    CHECK_CMA = CHECK_TRANSPORTS,
    CHECK_CUDA_COPY,
    CHECK_CUDA_IPC,
    CHECK_PARTS,
};

typedef struct {
    char result[160];                 /* for people; empty if this end has nothing to say */
    char obstacles[CHECK_PARTS][256]; /* from the survey of devices; empty for a usable part */
} check_findings;

typedef struct check_exercise check_exercise;

/* The child is a copy of its parent, so these pointers hold there too. */
typedef struct check_job {
    /* Runs in the child, and reports a failure with perf_fail(). */
    void (*run)(const struct check_job *job, int control, check_findings *findings);
    uint64_t seconds;
    bool independent; /* it does not talk to the other end's job, and outlives a failure of that */

    /* For an exercise. */
    const check_exercise *exercise;
    const perf_cpus *cpus;
    unsigned role;
    uint64_t memory;       /* this end's ucs_memory_type_t */
    const char *transport; /* the one that must carry the traffic; null for any */
    char tls[64];          /* the value for UCX_TLS; empty to leave it alone */
} check_job;

typedef enum {
    CHECK_PASSED,
    CHECK_FAILED,    /* the job said why */
    CHECK_BROKEN,    /* it crashed or hung; its `result` says which */
    CHECK_ABANDONED, /* because the other end's failed */
} check_ending;

typedef struct {
    uint32_t ending;
    check_findings findings;
    char output[16384]; /* the end of what the job and the library printed */
} check_outcome;

typedef struct {
    unsigned index; /* of this end */
    int peer;       /* the control socket */
    bool lost;      /* the other end has gone, so no more jobs can run */
    pid_t child;    /* zero while there is none */
    int orders, control, output;
    check_outcome outcomes[CHECK_ENDS]; /* of the latest job, the same at both ends */
} check_end;

/* Both ends call this in step. Returns whether the job passed at both. */
bool check_run(check_end *end, const check_job *job);

/* Ends the child, if there is one. The next job then gets a new process. */
void check_dismiss(check_end *end);

#endif
