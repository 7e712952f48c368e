/* Names that are not in the table: UCX's other settings, unrelated variables, and typos. */
#ifndef FR_BASE_SETTINGS_NAMES_H
#define FR_BASE_SETTINGS_NAMES_H

#include "base/settings/text.h"

typedef enum {
    FR_NAME_IGNORED,   /* a setting of UCX's that means nothing here */
    FR_NAME_UNRELATED, /* no setting, but no mistake either, such as UCX_HOME */
    FR_NAME_UNKNOWN,
} fr_name_kind;

/* The name without its "UCX_" or "FERRULE_", if it has one. */
fr_text fr_name_key(fr_text name);

/* `name` is a full name that the table lacks. */
fr_name_kind fr_name_classify(fr_text name);

/* Warns that `name`, found in `origin`, is unknown, and offers the nearest known one. */
void fr_name_warn_unknown(fr_text name, const char *origin);

/* Logs a warning unless this process has logged the same one: settings are read many times. */
void fr_warn_once(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
