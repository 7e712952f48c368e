#include "api/config.h"

#include "base/log.h"

#include <stdlib.h>
#include <ucp/api/ucp.h>

ucs_status_t ucp_config_read(const char *env_prefix, const char *filename, ucp_config_t **config_p)
{
    if (!config_p)
        return fr_fail(UCS_ERR_INVALID_PARAM, "ucp_config_read needs a place for its result");
    ucp_config_t *config = malloc(sizeof *config);
    if (!config)
        return fr_fail(UCS_ERR_NO_MEMORY, "out of memory for a configuration");

    ucs_status_t status = fr_settings_read(&config->settings, env_prefix, filename);
    if (status != UCS_OK) {
        free(config);
        return status;
    }
    *config_p = config;
    return UCS_OK;
}

ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value)
{
    if (!config || !name || !value)
        return fr_fail(UCS_ERR_INVALID_PARAM,
                       "ucp_config_modify needs a configuration, a name and a value");
    return fr_settings_modify(&config->settings, name, value);
}

void ucp_config_print(const ucp_config_t *config, FILE *stream, const char *title,
                      ucs_config_print_flags_t print_flags)
{
    fr_settings_print(&config->settings, stream, title, print_flags);
}

void ucp_config_release(ucp_config_t *config)
{
    if (!config)
        return;
    fr_settings_release(&config->settings);
    free(config);
}
