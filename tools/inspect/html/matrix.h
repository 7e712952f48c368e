/* A job's traffic, by sender and receiver. */
#ifndef FERRULE_TOOLS_INSPECT_HTML_MATRIX_H
#define FERRULE_TOOLS_INSPECT_HTML_MATRIX_H

#include "inspect/report.h"

/* With more ranks than this, neighbours share a row and a column. */
#define MATRIX_MOST_RANKS 256

typedef struct {
    double bytes, count;
    unsigned transports; /* a bit for each */
    bool slow;           /* some of it took a slower transport than it could have */
} matrix_cell;

/* A row, and the column of the same number. */
typedef struct {
    const char *label; /* "rank 3", "ranks 8-11", "process 4242" */
    const char *tick;  /* for the axis: "3", "8", "4242" */
    const char *host;  /* of its first worker; null if the report has none */
} matrix_line;

/* First the ranks, reported or not; then workers with no rank; then one line for other peers. */
typedef struct {
    size_t size;
    size_t share; /* how many ranks have the same line */
    matrix_line *lines;
    matrix_cell *cells; /* [sender * size + receiver] */
} matrix;

matrix matrix_make(report *all, const report_job *job);

#endif
