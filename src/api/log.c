/* ucxx logs through this name, and links only libucp. */
#include "base/log.h"

#include <ucs/debug/log_def.h>

void ucs_log_dispatch(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      ucs_log_component_config_t *component, const char *format, ...)
{
    (void)function;
    va_list values;
    va_start(values, format);
    fr_log_for_client(file, line, level, component, format, values);
    va_end(values);
}
