/*
 * Showing a worker's queues on its board: what it waits for, from whom, and since when.
 *
 * The queues are private, and keeping a copy of them would cost every operation. So progress walks
 * them ten times a second instead, and dates what it has not seen before. A program that is stuck
 * in Ferrule is calling progress, so its survey is fresh just when it is wanted.
 */
#ifndef FR_PROTO_SURVEY_H
#define FR_PROTO_SURVEY_H

#include "worker/worker.h"

/* A worker's part. */
typedef struct {
    uint64_t made;
    uint64_t rested_at; /* after a long survey, only a few more are made until then */
    unsigned in_a_row;
    fr_timer timer; /* for a survey that was put off as the worker went to sleep */
} fr_survey;

/* The worker event of the same name. */
void fr_survey_worker(fr_worker *worker, uint64_t now, bool before_sleep);

#endif
