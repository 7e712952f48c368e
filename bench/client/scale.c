/* What peers cost while nothing is said to them. */
#include "scenario.h"

#include "perf/loops.h"

#include <dirent.h>
#include <malloc.h>
#include <stdlib.h>

#define GREETING_TAG 0x6869

static size_t heap_in_use(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static size_t count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    bench_require(folder, "list the descriptors");
    size_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/*
 * unused-endpoints bytes|descriptors COUNT: what each of COUNT endpoints holds. Their workers are
 * gone by then, since no process may have the descriptors for so many.
 */
void bench_unused_endpoints(const bench_end *end)
{
    size_t (*measure)(void) = bench_word_is(end, 1, "bytes") ? heap_in_use : count_descriptors;
    uint64_t count = bench_number(end, 2);
    ucp_context_h context = bench_create_context(UCP_FEATURE_TAG);
    ucp_worker_h worker = bench_create_worker(context, UCS_THREAD_MODE_SINGLE);
    size_t before = measure();
    for (uint64_t i = 0; i < count; i++) {
        ucp_worker_h peer =
            end->is_client ? worker : bench_create_worker(context, UCS_THREAD_MODE_SINGLE);
        void *address = bench_swap_addresses(end, peer);
        if (end->is_client)
            bench_connect(worker, address);
        else
            ucp_worker_destroy(peer);
        free(address);
    }
    bench_report(end, (double)(measure() - before) / (double)count, NULL);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

/* Makes a worker that sends one message to the other end's lane, and receives the other end's. */
static ucp_worker_h add_silent_peer(const bench_end *end, const perf_lane *lane,
                                    const void *address)
{
    ucp_worker_h worker = bench_create_worker(lane->context, UCS_THREAD_MODE_SINGLE);
    void *send =
        ucp_tag_send_nbx(bench_connect(worker, address), NULL, 0, GREETING_TAG, &bench_plain);
    while (UCS_PTR_IS_PTR(send) && ucp_request_check_status(send) == UCS_INPROGRESS) {
        ucp_worker_progress(worker);
        ucp_worker_progress(lane->worker);
    }
    perf_lane_wait(lane, send, "greet the other end");
    perf_lane_wait(lane,
                   ucp_tag_recv_nbx(lane->worker, NULL, 0, GREETING_TAG, UINT64_MAX, &bench_plain),
                   "hear the other end's greeting");
    bench_meet(end, lane->worker);
    return worker;
}

/*
 * silent-peers PEERS COUNT: seconds one way over COUNT round trips, when each end's worker is also
 * connected to PEERS others. Those spoke once, a tenth of a second before.
 */
void bench_silent_peers(const bench_end *end)
{
    uint64_t peers = bench_number(end, 1), count = bench_number(end, 2);
    perf_lane *lane = bench_open_lane(end, 0);
    void *address = bench_swap_addresses(end, lane->worker);
    ucp_worker_h *crowd = (ucp_worker_h *)perf_allocate(peers + 1, sizeof(ucp_worker_h));
    for (uint64_t i = 0; i < peers; i++)
        crowd[i] = add_silent_peer(end, lane, address);
    for (double until = bench_now() + 0.1; bench_now() < until;)
        ucp_worker_progress(lane->worker);

    perf_loop(lane, count / 10 + 1);
    double start = bench_now();
    perf_loop(lane, count);
    bench_report(end, (bench_now() - start) / 2 / (double)count, lane);

    bench_meet(end, lane->worker);
    for (uint64_t i = 0; i < peers; i++)
        ucp_worker_destroy(crowd[i]);
    bench_close_lane(end, lane);
    free((void *)crowd);
    free(address);
}
