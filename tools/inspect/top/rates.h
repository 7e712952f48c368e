/* What has moved between two reports, for `ferrule top`. */
#ifndef FERRULE_TOOLS_INSPECT_TOP_RATES_H
#define FERRULE_TOOLS_INSPECT_TOP_RATES_H

#include "inspect/totals.h"

/* A worker with all its peers together, or with one. */
typedef struct {
    const report_worker *worker;
    const report_peer *peer; /* or null */
    totals so_far;
    totals rate; /* its counts and bytes are for each second */
} rate_row;

typedef struct {
    report all;
    double taken_at; /* by monotonic_seconds() */
    rate_row *rows;
    size_t row_count;
} sample;

/* `before` is all zeros the first time. The caller frees the result's report. */
sample rates_take(const sample *before, const uint32_t *pids, size_t count, double patience);

#endif
