/* What this machine and the settings leave a context to work with. */
#ifndef FR_TRANSPORT_RESOURCES_H
#define FR_TRANSPORT_RESOURCES_H

#include <ferrule/ferrule.h>

#include "transport/network.h"
#include "transport/ofi/choice.h"

/* Each obstacle says why a transport is not used, and is null if it is. */
typedef struct {
    const char *self_obstacle;
    const char *shm_obstacle;
    const char *tcp_obstacle;
    const char *ofi_obstacle;
    fr_ofi_choice ofi;
    bool cma_allowed;
    fr_network network;
} fr_resources;

ucs_status_t fr_resources_survey(fr_resources *resources, const fr_settings *settings);
void fr_resources_fini(fr_resources *resources);

/* Fails, with the causes, if no transport is usable. Warns of devices named in vain. */
ucs_status_t fr_resources_check(const fr_resources *resources, const fr_settings *settings);

void fr_resources_visit(const fr_resources *resources, ferrule_device_visitor_t visit, void *arg);

#endif
