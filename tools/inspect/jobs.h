/* Working out which workers belong together. */
#ifndef FERRULE_TOOLS_INSPECT_JOBS_H
#define FERRULE_TOOLS_INSPECT_JOBS_H

#include "report.h"

/* Call it once, when all the workers have been added. */
void jobs_connect(report *all);

/* The peer's label if the report has it, and otherwise its rank or its address. */
const char *jobs_peer_label(report *all, const report_peer *peer);

#endif
