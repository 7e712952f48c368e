/* What is done to a whole structure of options. */
#ifndef FR_COMPANIONS_UCS_CONFIG_TABLES_H
#define FR_COMPANIONS_UCS_CONFIG_TABLES_H

#include "companions/ucs/config.h"

/* Gives every option its first value. A failure is logged, and leaves nothing to release. */
ucs_status_t fr_options_set_defaults(void *options, const ucs_config_field_t *fields);

#endif
