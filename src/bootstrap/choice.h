/* Reading the surroundings: which method suits them, and what the launcher says of this rank. */
#ifndef FR_BOOTSTRAP_CHOICE_H
#define FR_BOOTSTRAP_CHOICE_H

#include <ferrule/bootstrap_plugin.h>

#include "base/settings/settings.h"

/* Loads the method if need be. `name` may point into `settings`. Failures are logged. */
ucs_status_t fr_method_choose(const fr_settings *settings,
                              const ferrule_bootstrap_method_t **method, const char **name);

/* The rank and size from the settings, or else from a launcher's variables. FR_AUTO if unknown. */
void fr_launcher_place(const fr_settings *settings, uint64_t *rank, uint64_t *ranks);

#endif
