/*
 * The floors: what the machine can do with no library, so with no matching, checks or requests.
 * Each takes `bounce|flow SIZE COUNT`, and gives the seconds for each message.
 */
#ifndef FERRULE_BENCH_FLOOR_H
#define FERRULE_BENCH_FLOOR_H

#include "scenario.h"

#include <stdlib.h>

typedef struct {
    size_t size;
    char *out, *in;
} floor_buffers;

/* Sends or receives one message. */
typedef void floor_step(void *state, const floor_buffers *buffers);

static inline floor_buffers floor_open(const bench_end *end)
{
    size_t size = bench_number(end, 2);
    return (floor_buffers){size, perf_allocate(1, size), perf_allocate(1, size)};
}

/* Frees the buffers. It is inline so that the steps are, since a call would show. */
static inline __attribute__((always_inline)) void floor_measure(const bench_end *end,
                                                                floor_buffers buffers,
                                                                floor_step *send,
                                                                floor_step *receive, void *state)
{
    bool bounces = bench_word_is(end, 1, "bounce"), leads = end->is_client;
    uint64_t count = bench_number(end, 3);
    double start = 0;
    for (int timed = 0; timed <= 1; timed++) {
        start = bench_now();
        for (uint64_t left = timed ? count : count / 10 + 1; left > 0; left--) {
            bool answered = bounces || left == 1; /* a flow ends with a receipt */
            if (!leads)
                receive(state, &buffers);
            if (leads || answered)
                send(state, &buffers);
            if (leads && answered)
                receive(state, &buffers);
        }
    }
    double messages = (double)(bounces ? 2 * count : count + 1);
    bench_report(end, (bench_now() - start) / messages, NULL);
    free(buffers.out);
    free(buffers.in);
}

#endif
