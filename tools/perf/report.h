/* The output, in ucx_perftest's formats. */
#ifndef FERRULE_PERF_REPORT_H
#define FERRULE_PERF_REPORT_H

#include "perf/params.h"

#include <stddef.h>

typedef struct {
    bool final_only, csv, separators, transports;
} perf_format;

/* Times are seconds per message. */
typedef struct {
    uint64_t iterations;
    double percentile, recent, overall;
} perf_figures;

/* What the rows of one test share. */
typedef struct {
    perf_format format;
    const perf_params *params;
    char *const *names; /* from the batch files, ending in null */
} perf_report;

/* The box that describes a test. It is left open if the table's heading follows. */
void perf_report_description(const perf_params *params, bool closed);

void perf_report_heading(const perf_report *report, const char *const *batch_files, size_t count);
void perf_report_start(const perf_report *report);

/* May be called from any thread. */
void perf_report_interim(const perf_report *report, unsigned thread, const perf_figures *figures);

/* `figures` has an entry for each thread. */
void perf_report_final(const perf_report *report, const perf_figures *figures,
                       const char *transports);

#endif
