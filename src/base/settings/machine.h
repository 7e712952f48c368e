/* The facts about this machine on which a section of ucx.conf can be made to depend. */
#ifndef FR_BASE_SETTINGS_MACHINE_H
#define FR_BASE_SETTINGS_MACHINE_H

#include "base/settings/text.h"

/* If `key` names a fact, such as "CPU vendor", says so, and whether `pattern` matches it. */
bool fr_machine_test(fr_text key, fr_text pattern, bool *matches);

#endif
