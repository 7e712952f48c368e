/* A context: the settings, resources and regions that a group of workers shares. */
#ifndef FR_WORKER_CONTEXT_H
#define FR_WORKER_CONTEXT_H

#include "base/launcher.h"
#include "mem/memory.h"
#include "mem/region.h"
#include "transport/resources.h"

typedef struct ucp_context {
    uint64_t features;
    size_t request_size;
    ucp_request_init_callback_t request_init;
    ucp_request_cleanup_callback_t request_cleanup;
    bool shared_by_threads;
    unsigned generation; /* fr_fork_generation when it was made */
    atomic_uint holders; /* the application and each worker */
    char name[UCP_ENTITY_NAME_MAX];
    char client[64]; /* the base name of the file that made it; these three are for boards */
    uint64_t tag_sender_mask;
    fr_launcher launcher;
    fr_settings settings;
    fr_resources resources;
    fr_region_table regions;
    fr_memory memory;
} fr_context;

#endif
