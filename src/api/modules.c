#include <ferrule/ferrule.h>

#include "api/call.h"
#include "api/config.h"
#include "base/module.h"
#include "base/module_stamps.h"

static void try_each(const fr_settings *settings, ferrule_module_visitor_t visit, void *arg)
{
    static const struct {
        const char *name, *interface;
    } modules[] = {{"ofi", FR_FABRIC_INTERFACE},
                   {"cuda", FR_CUDA_INTERFACE},
                   {"pmix", FR_BOOTSTRAP_MODULE_INTERFACE},
                   {"mpi", FR_BOOTSTRAP_MODULE_INTERFACE}};
    for (size_t i = 0; i < fr_count_of(modules); i++) {
        char path[PATH_MAX], reason[FR_REASON_SIZE];
        bool loaded = fr_module_locate(modules[i].name, settings->module_dir, path, reason) &&
                      fr_module_open(path, modules[i].interface, reason);
        visit(&(ferrule_module_t){modules[i].name, loaded, loaded ? path : reason}, arg);
    }
}

ucs_status_t ferrule_try_modules(const ucp_config_t *config, ferrule_module_visitor_t visit,
                                 void *arg)
{
    FR_REQUIRE(visit, "ferrule_try_modules needs a visitor");
    if (config) {
        try_each(&config->settings, visit, arg);
        return UCS_OK;
    }
    fr_settings settings;
    ucs_status_t status = fr_settings_read(&settings, NULL, NULL);
    if (status == UCS_OK) {
        try_each(&settings, visit, arg);
        fr_settings_release(&settings);
    }
    return status;
}
