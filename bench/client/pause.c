/*
 * pause SIZE WINDOW: the longest time between two arrivals, while the caller harms the network.
 *
 * The client keeps WINDOW orders open, and the server answers each with SIZE bytes, so a window of
 * one is a ping-pong. After some short messages, which show the caller the path in use, the client
 * prints "cue". One byte on its input then starts the traffic, and a second ends it.
 */
#include "scenario.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LOOK_PERIOD 0.001

enum {
    ORDER_TAG = 1,
    ANSWER_TAG = 2,
    SHORT_MESSAGES = 200,
};

/* The buffer must last until the peer has answered, or the endpoint is closed. */
static void send_unwatched(const perf_lane *lane, const void *data, size_t size, ucp_tag_t tag)
{
    ucs_status_ptr_t request = ucp_tag_send_nbx(lane->ep, data, size, tag, &bench_plain);
    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
    else
        perf_check(UCS_PTR_STATUS(request), "send");
}

static ucs_status_ptr_t receive(const perf_lane *lane, void *data, size_t size, ucp_tag_t tag)
{
    return ucp_tag_recv_nbx(lane->worker, data, size, tag, UINT64_MAX, &bench_plain);
}

/* An order is the size of its answer, and zero ends them. */
static void serve(const perf_lane *lane, const char *data)
{
    for (;;) {
        uint64_t size = 0;
        perf_lane_wait(lane, receive(lane, &size, sizeof size, ORDER_TAG), "receive");
        if (size == 0)
            return;
        send_unwatched(lane, data, size, ANSWER_TAG);
    }
}

static ucs_status_ptr_t order(const perf_lane *lane, char *buffer, const uint64_t *size)
{
    ucs_status_ptr_t request = receive(lane, buffer, *size, ANSWER_TAG);
    send_unwatched(lane, size, sizeof *size, ORDER_TAG);
    return request;
}

static void await_caller(void)
{
    char byte;
    bench_require(read(STDIN_FILENO, &byte, 1) == 1, "hear from the caller");
}

/* The last order is placed after the caller's signal, so that the harm cannot go unnoticed. */
static double longest_gap(const perf_lane *lane, char *buffers, uint64_t size, uint64_t window)
{
    ucs_status_ptr_t *requests = perf_allocate(window, sizeof *requests);
    for (uint64_t i = 0; i < window; i++)
        requests[i] = order(lane, buffers + i * size, &size);

    double longest = 0, last = 0, next_look = 0;
    bool ending = false;
    for (uint64_t i = 0, open = window; open > 0; i = (i + 1) % window) {
        perf_lane_wait(lane, requests[i], "receive");
        double now = bench_now();
        if (last > 0 && now - last > longest)
            longest = now - last;
        last = now;
        if (ending) {
            open--;
            continue;
        }
        if (now > next_look) {
            ending = perf_control_readable(STDIN_FILENO, 0);
            next_look = now + LOOK_PERIOD;
        }
        requests[i] = order(lane, buffers + i * size, &size);
    }
    free(requests);
    return longest;
}

static void lead(const bench_end *end, const perf_lane *lane, char *buffers)
{
    static const uint64_t one = 1, none = 0;
    for (int i = 0; i < SHORT_MESSAGES; i++)
        perf_lane_wait(lane, order(lane, buffers, &one), "receive");
    puts("cue");
    await_caller();
    bench_report(end, longest_gap(lane, buffers, bench_number(end, 1), bench_number(end, 2)), lane);
    await_caller();
    send_unwatched(lane, &none, sizeof none, ORDER_TAG);
}

void bench_pause(const bench_end *end)
{
    if (bench_number(end, 1) == 0 || bench_number(end, 2) == 0)
        perf_fail("the size and the window must be at least 1");
    char *buffers = perf_allocate(bench_number(end, 2), bench_number(end, 1));
    perf_lane *lane = bench_open_lane(end, PERF_ERROR_HANDLING);
    if (end->is_client)
        lead(end, lane, buffers);
    else
        serve(lane, buffers);
    bench_close_lane(end, lane);
    free(buffers);
}
