/*
 * Showing on the board who a worker is, and whether its program is attending to it: polling, asleep
 * on its descriptor, or away.
 */
#ifndef FR_WORKER_PRESENCE_H
#define FR_WORKER_PRESENCE_H

#include <pthread.h>

#include "transport/transports.h"

typedef struct ucp_worker fr_worker;

/* A worker's part: how things stood when the last period ended. */
typedef struct {
    uint64_t at;
    unsigned pass;
    pthread_t thread; /* that was calling progress */
    uint64_t thread_time, process_time;
    uint64_t sleeps, switches;
    uint64_t seemed_busy_at;
    uint64_t longest_gap;   /* between two calls of progress since then */
    unsigned first_threads; /* how many there were when the worker was created */
} fr_presence;

/* Opens the board of a worker that has its name. */
void fr_presence_begin(fr_worker *worker);

/* The transports' `ticked`. */
void fr_presence_note_tick(fr_transports *transports, uint64_t now);

/* The worker has armed its descriptor, or has had a pass that may have ended a sleep. */
void fr_presence_note_sleep(fr_worker *worker);
void fr_presence_note_waking(fr_worker *worker);

#endif
