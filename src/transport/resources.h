/* Which transports and interfaces this machine and the settings leave a context to work with. */
#ifndef FR_TRANSPORT_RESOURCES_H
#define FR_TRANSPORT_RESOURCES_H

#include <ferrule/ferrule.h>

#include "transport/network.h"

#define FR_TRANSPORT_COUNT 4

/* What one transport's survey has found. */
typedef struct {
    const char *obstacle; /* why it is not used, or null */
    void *details;        /* the transport's own */
} fr_finding;

typedef struct {
    fr_finding findings[FR_TRANSPORT_COUNT];
    unsigned listed; /* the FR_TLS_* bits of UCX_TLS */
    fr_network network;
    bool shares_memory; /* peers on this host may map the context's regions, or copy to them */
    bool thorough;      /* the survey is for a report, and loads whatever it takes to be sure */
} fr_resources;

ucs_status_t fr_resources_survey(fr_resources *resources, const fr_settings *settings,
                                 bool thorough);
void fr_resources_fini(fr_resources *resources);

/* Fails, with the causes, if no transport is usable. Warns of devices named in vain. */
ucs_status_t fr_resources_check(const fr_resources *resources, const fr_settings *settings);

void fr_resources_list(const fr_resources *resources, ferrule_device_visitor_t visit, void *arg);

/* Writes "shm: why; tcp: why", leaving out the transports whose obstacles are null. */
#define FR_OBSTACLES_TEXT 1024
const char *fr_obstacles_text(const char *const obstacles[FR_TRANSPORT_COUNT],
                              char text[FR_OBSTACLES_TEXT]);

#endif
