/*
 * One test over a range of sizes, on this libucp and perhaps another. A process can hold only one,
 * so each point is measured by a new run of this same command.
 */
#ifndef FERRULE_PERF_SWEEP_H
#define FERRULE_PERF_SWEEP_H

#include "perf/options.h"

#include <stdio.h>

enum {
    PERF_MAX_POINTS = 64
};

/* Microseconds one way for a latency test, and otherwise gigabytes a second. */
typedef struct {
    uint64_t size;
    double ours, theirs, ratio;
} perf_point;

typedef struct {
    const char *title, *unit;
    bool compared;
    size_t count;
    perf_point points[PERF_MAX_POINTS];
} perf_curve;

/* If this process is one of those runs, makes the options say what it is to measure. */
bool perf_sweep_adopt_point(perf_options *options);

/* `argv` is the whole command line, which the runs are given again. */
bool perf_sweep(const perf_options *options, char **argv, perf_error *error);

/* plot.c */
void perf_format_size(uint64_t size, char text[16]);
void perf_plot(const perf_curve *curve, FILE *stream);

#endif
