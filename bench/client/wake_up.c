/*
 * wake-up COUNT: the median of the seconds from a send until its receiver, which has had time to
 * fall asleep, holds the message.
 */
#include "scenario.h"

#include "perf/loops.h"

#include <stdlib.h>

#define PAUSE 0.0005

static int compare_times(const void *one, const void *other)
{
    double a = *(const double *)one, b = *(const double *)other;
    return (a > b) - (a < b);
}

static void send_time(const perf_lane *lane)
{
    for (double until = bench_now() + PAUSE; bench_now() < until;)
        ucp_worker_progress(lane->worker);
    double now = bench_now();
    perf_lane_wait(lane, ucp_tag_send_nbx(lane->ep, &now, sizeof now, 0, &bench_plain), "send");
}

static double time_arrival(const perf_lane *lane)
{
    double sent = 0;
    perf_lane_wait(lane, ucp_tag_recv_nbx(lane->worker, &sent, sizeof sent, 0, 0, &bench_plain),
                   "receive");
    return bench_now() - sent;
}

void bench_wake_up(const bench_end *end)
{
    uint64_t count = bench_number(end, 1);
    double *delays = perf_allocate(count + 1, sizeof *delays);
    perf_lane *lane = bench_open_lane(end, PERF_SLEEP);
    perf_loop(lane, 10);
    for (uint64_t i = 0; i < count; i++) {
        if (end->is_client)
            delays[i] = time_arrival(lane);
        else
            send_time(lane);
    }
    qsort(delays, count, sizeof *delays, compare_times);
    bench_report(end, delays[count / 2], lane);
    bench_close_lane(end, lane);
    free(delays);
}
