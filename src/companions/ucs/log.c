/* Log lines from programs that reach this function through libucs rather than libucp. */
#include <ucs/debug/log_def.h>

#include "base/log.h"
#include "companions/report.h"
#include "companions/ucs/utilities.h"

#include <stdio.h>

void ucs_log_dispatch(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      ucs_log_component_config_t *component, const char *format, ...)
{
    (void)function;
    fr_report_prepare();
    va_list values;
    va_start(values, format);
    fr_log_for_client(file, line, level, component, format, values);
    va_end(values);
}

enum {
    LONGEST_MESSAGE = 1024
};

size_t ucs_log_get_buffer_size(void)
{
    return LONGEST_MESSAGE;
}

void ucs_log_fatal_error(const char *format, ...)
{
    char text[LONGEST_MESSAGE];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    fr_report(UCS_LOG_LEVEL_FATAL, "%s", text);
}

/* The log holds nothing back. */
void ucs_log_flush(void)
{
}
