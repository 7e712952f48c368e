/* The one place where each setting's name, default, type and explanation are declared. */
#ifndef FR_BASE_SETTINGS_TABLE_H
#define FR_BASE_SETTINGS_TABLE_H

#include "base/settings/text.h"
#include "base/settings/types.h"

typedef struct {
    const char *name; /* as the environment spells it */
    const char *default_text;
    const fr_setting_type *type;
    size_t offset; /* of its field in fr_settings */
    const char *explanation;
} fr_setting;

/* The first rows configure logging. They are parsed first, to report errors in the others. */
enum {
    FR_REPORTING_SETTINGS = 3
};

extern const fr_setting fr_setting_table[];
extern const size_t fr_setting_count;

/* Finds a setting by its full name, or returns null. */
const fr_setting *fr_setting_find(fr_text name);

#endif
