/* What Ferrule offers beyond UCP: its own version, and an account of the machine's transports. */
#ifndef FERRULE_FERRULE_H
#define FERRULE_FERRULE_H

#include <ucp/api/ucp.h>

FERRULE_BEGIN_EXPORTS

/* Ferrule's release, such as "0.1.0". ucp_get_version() gives the interface level instead. */
const char *ferrule_version(void);

/* The file that this library was loaded from. */
const char *ferrule_library_path(void);

/* One way of reaching a peer. The strings last until the visitor returns. */
typedef struct ferrule_device {
    const char *transport; /* as UCX_TLS spells it: "self", "posix", "tcp", "ofi" and so on */
    const char *device;    /* "memory", or a network interface */
    const char *type;      /* "loopback", "intra-node", "network" or "accelerator" */
    int usable;
    const char *detail; /* the reason if unusable; otherwise a description, possibly empty */
} ferrule_device_t;

typedef void (*ferrule_device_visitor_t)(const ferrule_device_t *device, void *arg);

/* Calls `visit` for every device, usable or not. A null `config` stands for the environment's. */
ucs_status_t ferrule_list_devices(const ucp_config_t *config, ferrule_device_visitor_t visit,
                                  void *arg);

/* The strings last until the visitor returns. */
typedef struct ferrule_module {
    const char *name; /* "ofi", "cuda", "pmix" or "mpi" */
    int loaded;
    const char *detail; /* its file if it loaded; otherwise the reason */
} ferrule_module_t;

typedef void (*ferrule_module_visitor_t)(const ferrule_module_t *module, void *arg);

/* Tries to load every module, needed here or not, for good. `config` is as above. */
ucs_status_t ferrule_try_modules(const ucp_config_t *config, ferrule_module_visitor_t visit,
                                 void *arg);

FERRULE_END_EXPORTS

#endif
