/* A measurement that has gone wrong is worth nothing, so every failure ends the process. */
#ifndef FERRULE_PERF_FAIL_H
#define FERRULE_PERF_FAIL_H

#include <stddef.h>
#include <ucs/type/status.h>

/* From now on, fail without a message. */
void perf_fail_quietly(void);

__attribute__((noreturn, cold, format(printf, 1, 2))) void perf_fail(const char *format, ...);

/* Fails unless `status` is UCS_OK. `action` completes "cannot ...". */
void perf_check(ucs_status_t status, const char *action);

/* Zeroed memory that shares no cache line with anything else. Release it with free(). */
void *perf_allocate(size_t count, size_t size);
char *perf_duplicate(const char *text);

#endif
