/* Deciding which workers are one job. */
#ifndef FERRULE_TOOLS_INSPECT_GROUPS_H
#define FERRULE_TOOLS_INSPECT_GROUPS_H

#include "report.h"

/*
 * Gives each of the report's workers a number below their count, the same for those of one job.
 * Each worker's `index` must be its place in the report, and its peers must have their `worker`.
 */
size_t *groups_find(report *all);

#endif
