#include "perf/trial.h"

#include "perf/control.h"
#include "perf/fail.h"
#include "perf/loops.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct trial trial;

/* The main thread runs the first lane, and each of the others gets a thread. */
typedef struct {
    perf_lane lane;
    trial *trial;
    pthread_t thread;
} runner;

struct trial {
    const perf_params *params;
    const perf_cpus *cpus;
    int control;
    runner *runners;
    perf_figures *figures;

    /* The current phase. */
    uint64_t iterations;
    bool hands_off; /* this end makes no progress calls */
    atomic_uint running;
    atomic_bool over;
};

static void pin_thread(const perf_cpus *cpus, size_t index)
{
    if (cpus->count == 0)
        return;
    int cpu = cpus->list[(cpus->first + index) % cpus->count];
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        perf_fail("cannot run on CPU %d: %s", cpu, strerror(errno));
}

static ucp_context_h create_context(const perf_params *test)
{
    ucp_params_t params = {.field_mask =
                               UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                           .features = perf_test_find(test->test)->family->features,
                           .mt_workers_shared = test->threads > 1};
    if (test->flags & (PERF_WAKEUP | PERF_SLEEP))
        params.features |= UCP_FEATURE_WAKEUP;
    ucp_context_h context;
    perf_check(ucp_init(&params, NULL, &context), "create a context");
    return context;
}

/* Serves the peer for a while. A lane that has finished must, as the peer's may not have. */
static void serve(const runner *runners, size_t count)
{
    unsigned events = 0;
    for (unsigned turn = 0; turn < PERF_SPINS_PER_YIELD; turn++)
        events += ucp_worker_progress(runners[turn % count].lane.worker);
    if (events == 0)
        sched_yield();
}

/* Waits until the peer gets here too, serving the first `count` lanes meanwhile. */
static void meet_peer(const trial *self, size_t count)
{
    if (self->control == PERF_NO_CONTROL)
        return;
    char token = 0;
    perf_control_send(self->control, &token, 1);
    while (count > 0 && !perf_control_readable(self->control, 0))
        serve(self->runners, count);
    perf_control_receive(self->control, &token, 1);
}

static void run_lane(runner *self)
{
    size_t index = (size_t)(self - self->trial->runners);
    pin_thread(self->trial->cpus, index);
    self->trial->figures[index] = perf_loop(&self->lane, self->trial->iterations);
    self->trial->running--;
}

static void *run_thread(void *arg)
{
    runner *self = arg;
    run_lane(self);
    while (!self->trial->hands_off && !self->trial->over)
        serve(self, 1);
    return NULL;
}

static void run_phase(trial *self, uint64_t iterations)
{
    size_t count = self->params->threads;
    self->iterations = iterations;
    self->running = (unsigned)count;
    self->over = false;
    for (size_t i = 1; i < count; i++) {
        int error = pthread_create(&self->runners[i].thread, NULL, run_thread, &self->runners[i]);
        if (error)
            perf_fail("cannot start a thread: %s", strerror(error));
    }

    run_lane(self->runners);
    while (!self->hands_off && self->running > 0)
        serve(self->runners, 1);
    meet_peer(self, self->hands_off ? 0 : 1);

    self->over = true;
    for (size_t i = 1; i < count; i++)
        pthread_join(self->runners[i].thread, NULL);
}

static void measure(trial *self, const perf_report *report)
{
    const perf_lane *first = &self->runners->lane;
    self->hands_off = (first->flags & PERF_IDLE_RESPONDER) && first->roles == PERF_SERVER &&
                      perf_is_one_sided(first->test) && !first->test->ping_pong;
    for (unsigned i = 0; i < self->params->threads; i++) {
        self->runners[i].lane.meter.report = report;
        self->runners[i].lane.meter.thread = i;
    }
    meet_peer(self, 0); /* or the first messages would meet an end that is still warming up */
    run_phase(self, self->params->iterations);
}

/* The outcome is of no interest: the peer is closing too, and may get there first. */
static void close_endpoint(const trial *self, perf_lane *lane)
{
    if (lane->test->family->close)
        lane->test->family->close(lane);
    ucs_status_ptr_t request = ucp_ep_close_nbx(lane->ep, &(ucp_request_param_t){0});
    if (!UCS_PTR_IS_PTR(request))
        return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS) {
        perf_control_watch(self->control, -1);
        serve(self->runners, self->params->threads);
    }
    ucp_request_free(request);
}

static void open_trial(trial *self, const perf_params *params, unsigned roles, int control,
                       const perf_cpus *cpus)
{
    pin_thread(cpus, 0);
    ucp_context_h context = create_context(params);
    *self = (trial){.params = params,
                    .cpus = cpus,
                    .control = control,
                    .runners = perf_allocate(params->threads, sizeof(runner)),
                    .figures = perf_allocate(params->threads, sizeof(perf_figures))};
    for (size_t i = 0; i < params->threads; i++) {
        self->runners[i] = (runner){
            .lane = {.context = context, .params = params, .roles = roles, .control = control},
            .trial = self};
        perf_lane_open(&self->runners[i].lane);
    }
    meet_peer(self, 0);
}

static void disconnect(trial *self)
{
    for (size_t i = 0; i < self->params->threads; i++)
        close_endpoint(self, &self->runners[i].lane);
    meet_peer(self, self->params->threads);
}

static void close_trial(trial *self)
{
    for (size_t i = 0; i < self->params->threads; i++)
        perf_lane_close(&self->runners[i].lane);
    ucp_cleanup(self->runners->lane.context);
    free(self->figures);
    free(self->runners);
}

void perf_trial(const perf_params *params, unsigned roles, int control, const perf_cpus *cpus,
                const perf_report *report)
{
    trial self;
    open_trial(&self, params, roles, control, cpus);
    run_phase(&self, params->warmup);
    measure(&self, report);
    char transports[128] = "";
    if (report && report->format.transports)
        perf_lane_transports(&self.runners->lane, transports, sizeof transports);

    disconnect(&self);
    /* Only now is it known that the server found nothing wrong. */
    if (report)
        perf_report_final(report, self.figures, transports);
    close_trial(&self);
}

void perf_trial_play(const perf_params *params, unsigned roles, int control, const perf_cpus *cpus,
                     void (*script)(perf_lane *lane, void *arg), void *arg)
{
    trial self;
    open_trial(&self, params, roles, control, cpus);
    script(&self.runners->lane, arg);
    meet_peer(&self, 1);
    disconnect(&self);
    close_trial(&self);
}
