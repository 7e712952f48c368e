/* How the companions log, and how they refuse the calls that exist only so that binaries load. */
#ifndef FR_COMPANIONS_REPORT_H
#define FR_COMPANIONS_REPORT_H

#include "base/log.h"

#include <stdatomic.h>
#include <ucs/type/status.h>

/*
 * Call before fr_log(). A companion has its own copy of the log but no settings, so this takes the
 * destination from the environment and leaves the choice of lines to the caller.
 */
void fr_report_prepare(void);

#define fr_report(level, ...) (fr_report_prepare(), fr_log(level, __VA_ARGS__))

/* Logs an error and yields `status`, for `return fr_report_failure(...)`. */
#define fr_report_failure(status, ...) (fr_report(UCS_LOG_LEVEL_ERROR, __VA_ARGS__), (status))

/* Logs that `function` is unsupported and what to do about it, once for each `reported` flag. */
void fr_report_refusal(const char *function, atomic_flag *reported);

/* Exports a function that no public header declares. */
#define FR_EXPORT __attribute__((visibility("default")))

/*
 * Each of these defines a function that refuses. The real parameters are left out: on the supported
 * processors a function may ignore its arguments.
 */
#define FR_REFUSE(type, name, ending)                   \
    FR_EXPORT type name(void);                          \
    type name(void)                                     \
    {                                                   \
        static atomic_flag reported = ATOMIC_FLAG_INIT; \
        fr_report_refusal(#name, &reported);            \
        ending;                                         \
    }                                                   \
    _Static_assert(1, "takes the semicolon")

#define FR_REFUSE_STATUS(name) FR_REFUSE(ucs_status_t, name, return UCS_ERR_UNSUPPORTED)
#define FR_REFUSE_VOID(name) FR_REFUSE(void, name, return )

#endif
