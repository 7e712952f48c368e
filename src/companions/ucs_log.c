/* Log lines from programs that reach this function through libucs rather than libucp. */
#include <ucs/debug/log_def.h>

#include "base/log.h"
#include "companions/report.h"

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
