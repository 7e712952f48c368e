/* The two shapes of test: messages that bounce, and messages that flow one way. */
#ifndef FERRULE_PERF_LOOPS_H
#define FERRULE_PERF_LOOPS_H

#include "perf/lane.h"

/* Plays the lane's part until none of its operations is in flight. */
perf_figures perf_loop(perf_lane *lane, uint64_t iterations);

#endif
