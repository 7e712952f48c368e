/*
 * Clients that were built against UCX 1.16 or older. They call the parser by today's names, but
 * their fields are a word shorter, and some of their arguments differ. Every entry point checks for
 * that before it uses anything else, and the first to find it logs what to do.
 */
#ifndef FR_COMPANIONS_UCS_CONFIG_VERSION_H
#define FR_COMPANIONS_UCS_CONFIG_VERSION_H

#include "companions/ucs/config.h"

#include <stdbool.h>

bool fr_fields_are_supported(const ucs_config_field_t *fields);

/* Checks the entry's table too. */
bool fr_entry_is_supported(const ucs_config_global_list_entry_t *entry);

#endif
