/* A report as text, for a person at a terminal. */
#ifndef FERRULE_TOOLS_INSPECT_PRINT_H
#define FERRULE_TOOLS_INSPECT_PRINT_H

#include "report.h"

#include <stdio.h>

typedef enum {
    PRINT_VERDICT,
    PRINT_WHAT_MATTERS, /* and a count of the rest */
    PRINT_EVERYTHING,
} print_detail;

void print_report(report *all, print_detail detail, FILE *stream);

#endif
