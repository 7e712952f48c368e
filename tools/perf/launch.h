/*
 * The two ends as ranks of a launcher's job. They know no address for a control socket, so their
 * control messages go between two workers that take no part in the tests.
 */
#ifndef FERRULE_PERF_LAUNCH_H
#define FERRULE_PERF_LAUNCH_H

#include <stdbool.h>
#include <stddef.h>

/* Joins the job and gives this end's rank, 0 or 1. False if this process is the whole job. */
bool perf_launch_join(unsigned *rank);
void perf_launch_leave(void);

/* Each send is for one receive of the same size. */
void perf_launch_send(const void *data, size_t size);
void perf_launch_receive(void *data, size_t size);

/* Whether a message waits. It fails if the peer has gone. Any thread may call it. */
bool perf_launch_readable(void);

#endif
