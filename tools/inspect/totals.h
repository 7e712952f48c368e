/* A worker's figures added up, as the page and `ferrule top` show them. */
#ifndef FERRULE_TOOLS_INSPECT_TOTALS_H
#define FERRULE_TOOLS_INSPECT_TOTALS_H

#include "report.h"

typedef struct {
    double out_count, out_bytes, in_count, in_bytes;
    double pending;      /* operations that are queued or outstanding */
    unsigned transports; /* a bit for each */
} totals;

totals totals_of_peer(const report_peer *peer);
totals totals_of_worker(const report_worker *worker);

/* "shm+tcp". It leaves out "self" unless that is all. */
const char *totals_transports(report *all, unsigned transports);

const char *totals_state(const report_worker *worker);

#endif
