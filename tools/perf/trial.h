/* One test from start to finish, with a fresh context. Both ends call this in step. */
#ifndef FERRULE_PERF_TRIAL_H
#define FERRULE_PERF_TRIAL_H

#include "perf/lane.h"
#include "perf/options.h"

/* `roles` are those of lane.h. The server has no `report`. */
void perf_trial(const perf_params *params, unsigned roles, int control, const perf_cpus *cpus,
                const perf_report *report);

/* The same with one lane, on which `script` takes the place of the warm-up and the timed loop. */
void perf_trial_play(const perf_params *params, unsigned roles, int control, const perf_cpus *cpus,
                     void (*script)(perf_lane *lane, void *arg), void *arg);

#endif
