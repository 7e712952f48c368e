/*
 * From waits to their causes.
 *
 * Each process that waits is given one wait to be explained by, which leads towards the likeliest
 * cause. Followed, those waits end at a cause or run in a cycle, and each such end is one finding.
 */
#ifndef FERRULE_TOOLS_INSPECT_VERDICT_CAUSES_H
#define FERRULE_TOOLS_INSPECT_VERDICT_CAUSES_H

#include "findings.h"

/* What has been worked out about one party. */
typedef struct {
    wait_edge *chosen;
    draft *finding;
    bool is_named; /* by that finding's text */
    size_t walk;   /* the number of the last that passed it */
    const party *last_waiter;
    bool told_of_budget;
} trace;

typedef struct {
    wait_graph graph;
    findings found;
    trace *traces;
    party **queue;
    wait_edge **path;
    size_t walks;
} inquiry;

static inline trace *trace_of(const inquiry *self, const party *member)
{
    return &self->traces[member->index];
}

/* Follows waits_find(), and fills in the rest of the inquiry. */
void causes_find(inquiry *self);

/* Adds a finding on what a party is doing. The wait is null if nobody waits for it. */
draft *causes_add(inquiry *self, const party *cause, wait_edge *wait);

/* Makes the finding about this party too, and its explanation if it has none. */
void causes_attach(inquiry *self, draft *finding, const party *member);

/* What the process is most likely waiting for, or null. */
wait_edge *causes_best_wait(const party *process);

#endif
