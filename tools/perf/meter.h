/* Times one thread's iterations. Reading the clock can cost more than a message, so it samples. */
#ifndef FERRULE_PERF_METER_H
#define FERRULE_PERF_METER_H

#include "perf/report.h"

enum {
    PERF_SAMPLES = 2048
};

typedef struct {
    uint64_t time, iterations;
} perf_mark;

typedef struct {
    const perf_report *report; /* null while nobody wants the figures */
    unsigned thread;
    unsigned messages; /* in one iteration: two for a round trip */
    perf_mark start, last_row, last_sample;
    uint64_t sample_count;
    float samples[PERF_SAMPLES]; /* the latest ones, in nanoseconds per iteration */
} perf_meter;

/* In nanoseconds. */
uint64_t perf_now(void);

void perf_meter_start(perf_meter *meter);

/* Takes a sample, once `iterations` have passed in all, and prints a row each second. */
void perf_meter_sample(perf_meter *meter, uint64_t iterations);

perf_figures perf_meter_stop(perf_meter *meter, uint64_t iterations);

#endif
