#include "perf/check/exercises.h"

#include "perf/control.h"
#include "perf/fail.h"
#include "perf/loops.h"
#include "perf/trial.h"

#include <stdlib.h>

enum {
    KIB = 1024,
    SHORT = 29,
    /* Beyond every transport's threshold for rendezvous, and no multiple of any piece's size. */
    LONG = 1024 * KIB + 3,
    AM_HEADER = 24,
    VERIFIED = PERF_TOUCH | PERF_VERIFY,
    MAPPED = PERF_OWN_MEMORY | PERF_MEMORY_HANDLE,
};

void check_meet(const perf_lane *lane)
{
    char token = 0;
    perf_control_send(lane->control, &token, 1);
    while (!perf_control_readable(lane->control, 0)) {
        if (!ucp_worker_progress(lane->worker))
            perf_lane_yield(lane);
    }
    perf_control_receive(lane->control, &token, 1);
}

static void name_transport(perf_lane *lane, check_findings *findings)
{
    perf_loop(lane, 1);
    perf_lane_transports(lane, findings->result, sizeof findings->result);
}

/* The test as `ferrule perf --verify` runs it. */
static void measure(perf_lane *lane, check_findings *findings)
{
    perf_loop(lane, lane->params->warmup);
    check_meet(lane);
    uint64_t start = perf_now();
    perf_loop(lane, lane->params->iterations);
    double microseconds = (double)(perf_now() - start + 1) / 1e3 / (double)lane->params->iterations;

    if (lane->message_size > SHORT)
        snprintf(findings->result, sizeof findings->result, "%7.0f MB/s",
                 (double)lane->message_size / microseconds);
    else
        snprintf(findings->result, sizeof findings->result, "%7.1f us",
                 lane->test->ping_pong ? microseconds / 2 : microseconds);
}

/* Every kind adds one to the counter, so they can take turns. */
static ucs_status_ptr_t next_atomic(perf_lane *lane, perf_slot *slot)
{
    static const perf_operation kinds[] = {perf_add, perf_fetch_add, perf_swap, perf_compare_swap};
    perf_check(ucp_worker_fence(lane->worker), "fence");
    return kinds[slot->number % (sizeof kinds / sizeof *kinds)](lane, slot);
}

static void measure_atomics(perf_lane *lane, check_findings *findings)
{
    const perf_test *plain = lane->test;
    perf_test mixed = *plain;
    mixed.send = next_atomic;
    lane->test = &mixed;
    measure(lane, findings);
    lane->test = plain;
}

const check_exercise check_connection = {"connection", name_transport, "tag_lat", .iterations = 1};

/*
 * The target of puts verifies only their last window, so theirs has room for every one and for the
 * warm-up. Without PERF_OWN_MEMORY, the library allocates the target's memory.
 */
const check_exercise check_exercises[] = {
    {"tags, short", measure, "tag_lat", SHORT, 1, 16, VERIFIED, false},
    {"tags, rendezvous", measure, "tag_bw", LONG, 2, 4, VERIFIED, false},
    {"active messages, short", measure, "ucp_am_bw", SHORT, 8, 32, VERIFIED, false},
    {"active messages, rendezvous", measure, "ucp_am_bw", LONG, 2, 4, VERIFIED, false},
    {"stream", measure, "stream_bw", 100 * KIB + 1, 2, 16, VERIFIED, false},
    {"put, short", measure, "ucp_put_bw", SHORT, 33, 32, VERIFIED | PERF_OWN_MEMORY, false},
    {"get, short", measure, "ucp_get", SHORT, 1, 16, VERIFIED | PERF_OWN_MEMORY, false},
    {"put, long", measure, "ucp_put_bw", LONG, 3, 2, VERIFIED, false},
    {"get, long", measure, "ucp_get", LONG, 1, 2, VERIFIED, false},
    {"put, window of 64, mapped", measure, "ucp_put_bw", 64 * KIB, 65, 64, VERIFIED | MAPPED,
     false},
    {"get, window of 64, mapped", measure, "ucp_get", 64 * KIB, 64, 64, VERIFIED | MAPPED, false},
    {"fence", check_fence, "ucp_put_bw", 256 * KIB, 2, 4, PERF_TOUCH | MAPPED, false},
    {"atomics, 32 bits", measure_atomics, "ucp_add", 4, 1, 16, VERIFIED | PERF_OWN_MEMORY, false},
    {"atomics, 64 bits", measure_atomics, "ucp_add", 8, 1, 16, VERIFIED, false},
    {"stale key", check_stale_key, "ucp_put_bw", 256 * KIB, 2, 1, PERF_TOUCH | MAPPED, true},
    {"idle target", check_idle_target, "ucp_put_bw", 256 * KIB, 2, 1, PERF_TOUCH | MAPPED, false},
    {.title = NULL},
};

typedef struct {
    const check_job *job;
    check_findings *findings;
} performance;

/* A row must not pass on the strength of some other transport. */
static void perform(perf_lane *lane, void *arg)
{
    const performance *self = arg;
    self->job->exercise->script(lane, self->findings);
    if (lane->roles != PERF_CLIENT)
        return;
    char used[128];
    perf_lane_transports(lane, used, sizeof used);
    if (self->job->transport && !strstr(used, self->job->transport))
        perf_fail("the traffic went over %s instead", used);
}

void check_run_exercise(const check_job *job, int control, check_findings *findings)
{
    const check_exercise *exercise = job->exercise;
    perf_params params;
    perf_params_init(&params);
    snprintf(params.test, sizeof params.test, "%s", exercise->test);
    params.pieces[0] = exercise->size;
    params.window = exercise->window;
    params.warmup = 1;
    params.iterations = exercise->iterations;
    params.flags = exercise->flags;
    params.am_header = AM_HEADER;
    params.send_memory = params.receive_memory = job->memory;
    perf_error error;
    if (!perf_params_settle(&params, &error))
        perf_fail("%s", error.text);

    if (job->tls[0])
        setenv("UCX_TLS", job->tls, 1);
    perf_trial_play(&params, job->role, control, job->cpus, perform, &(performance){job, findings});
}
