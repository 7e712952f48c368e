/* One thread's share of a test: a worker, its endpoint to the peer's lane, and its buffers. */
#ifndef FERRULE_PERF_LANE_H
#define FERRULE_PERF_LANE_H

#include "perf/meter.h"
#include "perf/tests.h"

/* A process that talks to itself plays both. */
enum {
    PERF_CLIENT = 1 << 0,
    PERF_SERVER = 1 << 1,
};

struct perf_lane {
    ucp_worker_h worker;
    ucp_ep_h ep;
    const perf_test *test;
    uint64_t flags;
    size_t message_size;
    perf_ring out, in;
    int event_fd; /* negative unless the lane sleeps */
    void *state;  /* belongs to the test's family */

    /* Set before perf_lane_open(). */
    ucp_context_h context;
    const perf_params *params;
    unsigned roles;
    int control;

    perf_meter meter;
};

/* The peer opens its lane at the same time. */
void perf_lane_open(perf_lane *lane);

/* The endpoint must be closed already. */
void perf_lane_close(perf_lane *lane);

/* The names of the endpoint's transports, joined with plus signs. */
void perf_lane_transports(const perf_lane *lane, char *text, size_t size);

/* Lets another process run, in case the peer shares this CPU, and fails if the peer has gone. */
void perf_lane_yield(const perf_lane *lane);

void perf_lane_sleep(const perf_lane *lane);

/* Long enough that a peer with a CPU of its own answers a small message first. */
enum {
    PERF_SPINS_PER_YIELD = 1024
};

/* One turn of a waiting loop. `idle` starts at zero. */
static inline void perf_lane_progress(const perf_lane *lane, unsigned *idle)
{
    if (ucp_worker_progress(lane->worker))
        *idle = 0;
    else if (lane->event_fd >= 0)
        perf_lane_sleep(lane);
    else if (++*idle % PERF_SPINS_PER_YIELD == 0)
        perf_lane_yield(lane);
}

/* Sees the result of a UCP call through to its end, whichever that is. */
static inline ucs_status_t perf_lane_finish(const perf_lane *lane, ucs_status_ptr_t request)
{
    ucs_status_t status = UCS_PTR_STATUS(request);
    if (UCS_PTR_IS_PTR(request)) {
        for (unsigned idle = 0; (status = ucp_request_check_status(request)) == UCS_INPROGRESS;)
            perf_lane_progress(lane, &idle);
        ucp_request_free(request);
    }
    return status;
}

/* Sees the result of a UCP call through to success. `action` completes "cannot ...". */
void perf_lane_wait(const perf_lane *lane, ucs_status_ptr_t request, const char *action);

#endif
