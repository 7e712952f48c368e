/* `ferrule perf --check`: tries every path between two ends, and prints a report. */
#ifndef FERRULE_PERF_CHECK_H
#define FERRULE_PERF_CHECK_H

#include "perf/options.h"

/*
 * Both ends call this, and it closes the socket `control`. `role` is one of lane.h's. The process
 * must not have started the library or CUDA, since it forks. Returns false if anything failed.
 */
bool check_paths(const perf_options *options, unsigned role, int control);

#endif
