/* How the companions log, and how they refuse the calls that exist only so that binaries load. */
#ifndef FR_COMPANIONS_REPORT_H
#define FR_COMPANIONS_REPORT_H

#include <stdatomic.h>
#include <ucs/type/status.h>

/*
 * Call before fr_log(). A companion has its own copy of the log but no settings, so this takes the
 * destination from the environment and leaves the choice of lines to the caller.
 */
void fr_report_prepare(void);

/* Logs that `function` is unsupported and what to do about it, once for each `reported` flag. */
void fr_report_refusal(const char *function, atomic_flag *reported);

/* Exports a function that no public header declares. */
#define FR_EXPORT __attribute__((visibility("default")))

/*
 * Each of these defines a function that refuses, and they differ in how it tells its caller. The
 * real parameters are left out: on the supported processors a function may ignore its arguments.
 */
#define FR_REFUSE(type, name, parameters, ending)       \
    FR_EXPORT type name parameters;                     \
    type name parameters                                \
    {                                                   \
        static atomic_flag reported = ATOMIC_FLAG_INIT; \
        fr_report_refusal(#name, &reported);            \
        ending;                                         \
    }                                                   \
    _Static_assert(1, "takes the semicolon")

#define FR_REFUSE_STATUS(name) FR_REFUSE(ucs_status_t, name, (void), return UCS_ERR_UNSUPPORTED)
#define FR_REFUSE_NULL(name) FR_REFUSE(void *, name, (void), return NULL)
#define FR_REFUSE_ZERO(name) FR_REFUSE(uint64_t, name, (void), return 0)
#define FR_REFUSE_VOID(name) FR_REFUSE(void, name, (void), return )

/* For a function that writes a string, which its caller may print without checking. */
#define FR_REFUSE_TEXT(name) \
    FR_REFUSE(int, name, (char *text, size_t size), return fr_leave_empty(text, size))

static inline int fr_leave_empty(char *text, size_t size)
{
    if (size > 0)
        text[0] = '\0';
    return 0;
}

#endif
