/*
 * shared-worker COUNT: seconds for each message, when two threads on two CPUs contend for one
 * worker. Each passes COUNT messages to itself through it. The server has no part.
 */
#include "scenario.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct {
    const bench_end *end;
    const perf_lane *lane;
    ucp_tag_t tag;
} contender;

static void *contend(void *arg)
{
    const contender *self = arg;
    const perf_lane *lane = self->lane;
    bench_pin(&self->end->cpus, self->tag);
    for (uint64_t left = bench_number(self->end, 1), received; left > 0; left--) {
        void *receive = ucp_tag_recv_nbx(lane->worker, &received, sizeof received, self->tag,
                                         UINT64_MAX, &bench_plain);
        perf_lane_wait(
            lane, ucp_tag_send_nbx(lane->ep, &left, sizeof left, self->tag, &bench_plain), "send");
        perf_lane_wait(lane, receive, "receive");
        if (received != left)
            perf_fail("a thread received the wrong message");
    }
    return NULL;
}

void bench_shared_worker(const bench_end *end)
{
    if (!end->is_client)
        return;
    ucp_context_h context = bench_create_context(UCP_FEATURE_TAG);
    perf_lane *lane = perf_allocate(1, sizeof *lane);
    lane->control = PERF_NO_CONTROL;
    lane->event_fd = -1;
    lane->worker = bench_create_worker(context, UCS_THREAD_MODE_MULTI);
    ucp_address_t *address;
    size_t length;
    perf_check(ucp_worker_get_address(lane->worker, &address, &length), "get an address");
    lane->ep = bench_connect(lane->worker, address);
    ucp_worker_release_address(lane->worker, address);

    contender contenders[] = {{end, lane, 0}, {end, lane, 1}};
    pthread_t other;
    double start = bench_now();
    if (pthread_create(&other, NULL, contend, &contenders[1]) != 0)
        perf_fail("cannot start a thread");
    contend(&contenders[0]);
    pthread_join(other, NULL);
    bench_report(end, (bench_now() - start) / 2 / (double)bench_number(end, 1), lane);

    perf_lane_wait(lane, ucp_ep_close_nbx(lane->ep, &bench_plain), "close the endpoint");
    ucp_worker_destroy(lane->worker);
    ucp_cleanup(context);
    free(lane);
}
