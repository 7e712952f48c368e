#include <ferrule/ferrule.h>

#include "api/call.h"
#include "api/config.h"
#include "base/module.h"
#include "base/module_stamps.h"

static void try_module(const char *name, const char *interface, const fr_settings *settings,
                       ferrule_module_visitor_t visit, void *arg)
{
    char path[PATH_MAX], reason[FR_REASON_SIZE];
    bool loaded = fr_module_locate(name, settings->module_dir, path, reason) &&
                  fr_module_open(path, interface, reason);
    visit(&(ferrule_module_t){name, loaded, loaded ? path : reason}, arg);
}

ucs_status_t ferrule_try_modules(const ucp_config_t *config, ferrule_module_visitor_t visit,
                                 void *arg)
{
    FR_REQUIRE(visit, "ferrule_try_modules needs a visitor");
    fr_settings own = {0};
    ucs_status_t status = config ? UCS_OK : fr_settings_read(&own, NULL, NULL);
    if (status != UCS_OK)
        return status;
    const fr_settings *settings = config ? &config->settings : &own;
    try_module("ofi", FR_FABRIC_INTERFACE, settings, visit, arg);
    for (unsigned i = 0; i < FR_MEMORY_KINDS; i++)
        try_module(fr_memory_kinds[i]->name, fr_memory_kinds[i]->interface, settings, visit, arg);
    try_module("pmix", FR_BOOTSTRAP_MODULE_INTERFACE, settings, visit, arg);
    try_module("mpi", FR_BOOTSTRAP_MODULE_INTERFACE, settings, visit, arg);
    fr_settings_release(&own);
    return UCS_OK;
}
