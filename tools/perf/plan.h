/* The tests to run: one, or every combination of the batch files' lines. */
#ifndef FERRULE_PERF_PLAN_H
#define FERRULE_PERF_PLAN_H

#include "perf/options.h"

typedef struct perf_step {
    struct perf_step *next;
    perf_params params;
    char *names[PERF_MAX_BATCH_FILES + 1]; /* one from each batch file, then null */
} perf_step;

/* Reads and checks everything first, so that a mistake never surfaces an hour into a batch. */
bool perf_plan_make(const perf_options *options, perf_step **plan, perf_error *error);
void perf_plan_release(perf_step *plan);

#endif
