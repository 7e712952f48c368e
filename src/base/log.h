/* Messages for people. A failure is logged once, where it is found; a healthy run says nothing. */
#ifndef FR_BASE_LOG_H
#define FR_BASE_LOG_H

#include <stdarg.h>
#include <stdbool.h>
#include <ucs/config/types.h>

/* For the whole process. `file` is a value of UCX_LOG_FILE, which settings/table.c describes. */
void fr_log_configure(ucs_log_level_t level, const char *file);

bool fr_log_enabled(ucs_log_level_t level);

/* Writes one whole line with one system call, and leaves errno as it was. */
void fr_log(ucs_log_level_t level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The work of ucs_log_dispatch(), in libucp and libucs. Its caller has a level of its own. */
void fr_log_for_client(const char *file, unsigned line, ucs_log_level_t level,
                       const ucs_log_component_config_t *component, const char *format,
                       va_list values) __attribute__((format(printf, 5, 0)));

#define fr_error(...) fr_log(UCS_LOG_LEVEL_ERROR, __VA_ARGS__)
#define fr_warn(...) fr_log(UCS_LOG_LEVEL_WARN, __VA_ARGS__)
#define fr_diag(...) fr_log(UCS_LOG_LEVEL_DIAG, __VA_ARGS__)
#define fr_info(...) fr_log(UCS_LOG_LEVEL_INFO, __VA_ARGS__)
#define fr_debug(...) fr_log(UCS_LOG_LEVEL_DEBUG, __VA_ARGS__)

/* Logs an error and yields `status`, for `return fr_fail(...)`. */
#define fr_fail(status, ...) (fr_error(__VA_ARGS__), (status))

#endif
