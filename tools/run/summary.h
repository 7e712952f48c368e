/* What `ferrule run --report` says when a job has ended. */
#ifndef FERRULE_TOOLS_RUN_SUMMARY_H
#define FERRULE_TOOLS_RUN_SUMMARY_H

#include "tally.h"

#include <stdio.h>

typedef struct {
    const char *command;
    int status; /* as from wait() */
    double seconds;
    const report *last_moments; /* with its verdict; null if the job ended well, and unprompted */
} job_ending;

void summary_print(tally *sums, const job_ending *ending, FILE *stream);

#endif
