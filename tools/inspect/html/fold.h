/* The graph of who waits for whom, folded until it is small enough to draw. */
#ifndef FERRULE_TOOLS_INSPECT_HTML_FOLD_H
#define FERRULE_TOOLS_INSPECT_HTML_FOLD_H

#include "inspect/report.h"

#define FOLD_ROWS 4

/* One worker, or several that have the same part in the stall. */
typedef struct {
    const char *label; /* "ranks 2-255" */
    const char *part;  /* "stopped", "in a cycle"; empty for those that only wait */
    size_t members;
    size_t row; /* how many waits lie between it and the root, which is in row zero */
    bool is_cause, in_cycle, is_absent;
    bool stuck; /* some who wait for it are */
} fold_node;

/* All the waits of one node's members for another's, or for each other. */
typedef struct {
    size_t from, to;
    const report_wait *longest;
    size_t count;
    double least_age;
    bool varies; /* they are not all for the same thing */
    bool stuck, in_cycle;
} fold_edge;

typedef struct {
    fold_node *nodes; /* by row */
    fold_edge *edges;
    size_t node_count, edge_count;
} folded_graph;

folded_graph fold_waits(report *all, const report_job *job);

#endif
