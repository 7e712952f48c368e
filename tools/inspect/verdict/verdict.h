/* Finding what holds a job up. */
#ifndef FERRULE_TOOLS_INSPECT_VERDICT_VERDICT_H
#define FERRULE_TOOLS_INSPECT_VERDICT_VERDICT_H

#include "inspect/report.h"

/* In seconds: a wait that is any shorter is no news. */
#define VERDICT_PATIENCE 5.0

/* Follows jobs_connect(). */
void verdict_reach(report *all, double patience);

#endif
