/* A configuration, as ucp_config_read() hands it to the program. */
#ifndef FR_API_CONFIG_H
#define FR_API_CONFIG_H

#include "base/settings/settings.h"

struct ucp_config {
    fr_settings settings;
};

#endif
