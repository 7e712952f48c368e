#include "scenario.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

const ucp_request_param_t bench_plain;

const char *bench_word(const bench_end *end, int index)
{
    if (index >= end->argc)
        perf_fail("an argument is missing");
    return end->argv[index];
}

bool bench_word_is(const bench_end *end, int index, const char *word)
{
    return strcmp(bench_word(end, index), word) == 0;
}

uint64_t bench_number(const bench_end *end, int index)
{
    const char *word = bench_word(end, index);
    char *rest;
    uint64_t number = strtoull(word, &rest, 10);
    if (rest == word || *rest)
        perf_fail("%s is not a number", word);
    return number;
}

double bench_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void bench_require(bool succeeded, const char *action)
{
    if (!succeeded)
        perf_fail("cannot %s: %s", action, strerror(errno));
}

void bench_pin(const perf_cpus *cpus, size_t index)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpus->list[index % cpus->count], &set);
    bench_require(sched_setaffinity(0, sizeof set, &set) == 0, "run on the chosen CPU");
}

void bench_meet(const bench_end *end, ucp_worker_h worker)
{
    char token = 0;
    perf_control_send(end->control, &token, 1);
    while (worker && !perf_control_readable(end->control, 0))
        ucp_worker_progress(worker);
    perf_control_receive(end->control, &token, 1);
}

ucp_context_h bench_create_context(uint64_t features)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
    ucp_context_h context;
    perf_check(ucp_init(&params, NULL, &context), "create a context");
    return context;
}

ucp_worker_h bench_create_worker(ucp_context_h context, ucs_thread_mode_t mode)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = mode};
    ucp_worker_h worker;
    perf_check(ucp_worker_create(context, &params, &worker), "create a worker");
    return worker;
}

ucp_ep_h bench_connect(ucp_worker_h worker, const void *address)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    ucp_ep_h ep;
    perf_check(ucp_ep_create(worker, &params, &ep), "create an endpoint");
    return ep;
}

void *bench_swap_addresses(const bench_end *end, ucp_worker_h worker)
{
    ucp_address_t *own;
    size_t length;
    perf_check(ucp_worker_get_address(worker, &own, &length), "get a worker's address");
    void *theirs = perf_control_swap(end->control, own, length);
    ucp_worker_release_address(worker, own);
    return theirs;
}

perf_lane *bench_open_lane(const bench_end *end, uint64_t flags)
{
    static perf_params params;
    perf_error error;
    perf_params_init(&params);
    if (!perf_params_set(&params, 't', "tag_lat", &error) || !perf_params_settle(&params, &error))
        perf_fail("%s", error.text);

    perf_lane *lane = perf_allocate(1, sizeof *lane);
    params.flags = flags;
    lane->context =
        bench_create_context(UCP_FEATURE_TAG | (flags & PERF_SLEEP ? UCP_FEATURE_WAKEUP : 0));
    lane->params = &params;
    lane->roles = end->is_client ? PERF_CLIENT : PERF_SERVER;
    lane->control = end->control;
    perf_lane_open(lane);
    return lane;
}

void bench_close_lane(const bench_end *end, perf_lane *lane)
{
    bench_meet(end, lane->worker);
    perf_lane_wait(lane, ucp_ep_close_nbx(lane->ep, &bench_plain), "close the endpoint");
    bench_meet(end, lane->worker);
    perf_lane_close(lane);
    ucp_cleanup(lane->context);
    free(lane);
}

void bench_report(const bench_end *end, double figure, const perf_lane *lane)
{
    char transports[128] = "";
    if (end->is_client && lane)
        perf_lane_transports(lane, transports, sizeof transports);
    if (end->is_client)
        printf("figure: %.6g %s\n", figure, transports);
}
