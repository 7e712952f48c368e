/* Logging for a program that keeps its own name and level, as ucxx does. */
#ifndef FERRULE_UCS_DEBUG_LOG_DEF_H
#define FERRULE_UCS_DEBUG_LOG_DEF_H

#include <ucs/config/types.h>

#include <stdarg.h>

FERRULE_BEGIN_EXPORTS

/* Define this lower to compile the more talkative lines away. */
#ifndef UCS_MAX_LOG_LEVEL
#define UCS_MAX_LOG_LEVEL UCS_LOG_LEVEL_LAST
#endif

/* Indexed by level. In libucs. */
extern const char *ucs_log_level_names[];

/* Writes one line. The caller has already decided that `level` is worth showing. */
void ucs_log_dispatch(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      ucs_log_component_config_t *component, const char *format, ...)
    UCS_F_PRINTF(6, 7);

#define ucs_log_component_is_enabled(level, component)     \
    ucs_unlikely((int)(level) <= (int)UCS_MAX_LOG_LEVEL && \
                 (int)(level) <=                           \
                     (int)((const ucs_log_component_config_t *)(component))->log_level)

/* Takes a printf format and its values, which are evaluated only if the line is shown. */
#define ucs_log_component(level, component, ...)                                               \
    (ucs_log_component_is_enabled(level, component)                                            \
         ? ucs_log_dispatch(__FILE__, __LINE__, __func__, (ucs_log_level_t)(level), component, \
                            __VA_ARGS__)                                                       \
         : (void)0)

FERRULE_END_EXPORTS

#endif
