/* Where settings come from: the ucx.conf files and the environment. */
#ifndef FR_BASE_SETTINGS_SOURCES_H
#define FR_BASE_SETTINGS_SOURCES_H

#include "base/settings/text.h"

/* One line or variable of a source. It lasts until the visitor returns. */
typedef struct {
    fr_text name, value;
    const char *origin;  /* "the environment", or a file and a line */
    const char *problem; /* if set, this is no assignment but the reason why `origin` was skipped */
} fr_assignment;

typedef void (*fr_assignment_visitor)(const fr_assignment *assignment, void *arg);

/* Visits every source, lowest precedence first. `prefix` and `filename` may be null. */
void fr_sources_visit(const char *prefix, const char *filename, fr_assignment_visitor visit,
                      void *arg);

#endif
