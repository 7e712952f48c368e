/* The findings of one job, while they are being gathered. */
#ifndef FERRULE_TOOLS_INSPECT_VERDICT_FINDINGS_H
#define FERRULE_TOOLS_INSPECT_VERDICT_FINDINGS_H

#include "waits.h"

typedef struct {
    report_finding finding;
    size_t followers; /* those that wait because of it, and that its text does not name */
    size_t number;    /* in the order of finding */
} draft;

typedef struct {
    wait_graph *graph;
    draft **drafts;
    size_t count;
} findings;

draft *findings_add(findings *found, finding_kind kind, report_status status, const char *text);

/* Adds to those that it is about. A null worker is left out. */
void findings_name(findings *found, draft *about, report_worker *worker);

/* Gives them to the job in their order, with many of one kind folded into a few. */
void findings_publish(findings *found);

/* slow_paths.c: pairs that use TCP and could do better. */
void slow_paths_find(findings *found);

#endif
