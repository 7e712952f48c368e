/*
 * matching exact|mpich|any-source COUNT: seconds for each of COUNT messages, which arrive in the
 * reverse of the order in which their receives were posted.
 */
#include "scenario.h"

#include "perf/loops.h"

#include <stdlib.h>

/* As in MPICH: the context and the source lie above the tag, whose top two bits report errors. */
#define SOURCE_BITS (UINT64_C(0xffff) << 32)
#define ERROR_BITS (UINT64_C(3) << 29)

static ucp_tag_t tag_of(uint64_t number)
{
    return UINT64_C(5) << 48 | number % 7 << 32 | number;
}

/* Any-source receives alternate with the others, so that order must be kept across two masks. */
static ucp_tag_t mask_of(const bench_end *end, uint64_t number)
{
    if (bench_word_is(end, 1, "exact"))
        return UINT64_MAX;
    bool any_source = bench_word_is(end, 1, "any-source") && number % 2;
    return ~(ERROR_BITS | (any_source ? SOURCE_BITS : 0));
}

static void receive_all(const bench_end *end, perf_lane *lane, uint64_t *values, uint64_t count)
{
    void **requests = (void **)perf_allocate(count, sizeof *requests);
    for (uint64_t i = 0; i < count; i++) {
        values[i] = UINT64_MAX;
        requests[i] = ucp_tag_recv_nbx(lane->worker, &values[i], sizeof *values, tag_of(i),
                                       mask_of(end, i), &bench_plain);
    }
    bench_meet(end, NULL);

    double start = bench_now();
    perf_lane_wait(lane, requests[0], "receive"); /* its message is the last */
    double seconds = bench_now() - start;

    for (uint64_t i = 0; i < count; i++) {
        if (i > 0)
            perf_lane_wait(lane, requests[i], "receive");
        if (values[i] != i)
            perf_fail("a message went to the wrong receive");
    }
    free((void *)requests);
    bench_report(end, seconds / (double)count, lane);
}

static void send_all(const bench_end *end, perf_lane *lane, uint64_t *values, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        values[i] = i;
    bench_meet(end, NULL);
    for (uint64_t i = count; i-- > 0;)
        perf_lane_wait(
            lane, ucp_tag_send_nbx(lane->ep, &values[i], sizeof *values, tag_of(i), &bench_plain),
            "send");
}

void bench_matching(const bench_end *end)
{
    uint64_t count = bench_number(end, 2);
    uint64_t *values = perf_allocate(count, sizeof *values);
    perf_lane *lane = bench_open_lane(end, 0);
    perf_loop(lane, 100);
    (end->is_client ? receive_all : send_all)(end, lane, values, count);
    bench_close_lane(end, lane);
    free(values);
}
