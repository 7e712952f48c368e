#include "perf/meter.h"

#include <stdlib.h>
#include <time.h>

#define SECOND 1000000000

uint64_t perf_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static perf_mark mark(uint64_t iterations)
{
    return (perf_mark){perf_now(), iterations};
}

/* Nanoseconds per iteration. It is never zero, since rates divide by it. */
static double pace(perf_mark from, perf_mark to)
{
    uint64_t elapsed = to.time > from.time ? to.time - from.time : 1;
    return (double)elapsed / (double)(to.iterations - from.iterations);
}

static int compare_samples(const void *a, const void *b)
{
    float left = *(const float *)a, right = *(const float *)b;
    return (left > right) - (left < right);
}

/* Closes the current row, which must hold at least one sample. */
static perf_figures take_figures(perf_meter *meter, perf_mark now)
{
    size_t count = meter->sample_count < PERF_SAMPLES ? meter->sample_count : PERF_SAMPLES;
    qsort(meter->samples, count, sizeof *meter->samples, compare_samples);
    size_t rank = (size_t)((double)(count - 1) * meter->report->params->percentile / 100 + 0.5);

    double scale = 1.0 / SECOND / meter->messages;
    perf_figures figures = {now.iterations, meter->samples[rank] * scale,
                            pace(meter->last_row, now) * scale, pace(meter->start, now) * scale};
    meter->last_row = now;
    meter->sample_count = 0;
    return figures;
}

static void add_sample(perf_meter *meter, perf_mark now)
{
    meter->samples[meter->sample_count++ % PERF_SAMPLES] = (float)pace(meter->last_sample, now);
    meter->last_sample = now;
}

void perf_meter_start(perf_meter *meter)
{
    meter->sample_count = 0;
    meter->start = meter->last_row = meter->last_sample = mark(0);
}

void perf_meter_sample(perf_meter *meter, uint64_t iterations)
{
    if (!meter->report)
        return;
    perf_mark now = mark(iterations);
    add_sample(meter, now);
    if (now.time - meter->last_row.time >= SECOND) {
        perf_figures figures = take_figures(meter, now);
        perf_report_interim(meter->report, meter->thread, &figures);
        meter->last_sample = mark(iterations); /* printing is no part of the next sample */
    }
}

perf_figures perf_meter_stop(perf_meter *meter, uint64_t iterations)
{
    if (!meter->report)
        return (perf_figures){0};
    perf_mark now = mark(iterations);
    add_sample(meter, now);
    return take_figures(meter, now);
}
