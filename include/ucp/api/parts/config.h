/* Settings, gathered before a context is made. */
#ifndef FERRULE_UCP_CONFIG_H
#define FERRULE_UCP_CONFIG_H

#include <ucp/api/parts/handles.h>

FERRULE_BEGIN_EXPORTS

/*
 * Gathers the defaults, ucx.conf and the environment. With the prefix "MPI", MPI_UCX_TLS overrides
 * UCX_TLS. `env_prefix` and `filename` may be null.
 */
ucs_status_t ucp_config_read(const char *env_prefix, const char *filename, ucp_config_t **config_p);

/* Changes one setting. `name` has no UCX_ in front: "TLS". */
ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value);

void ucp_config_print(const ucp_config_t *config, FILE *stream, const char *title,
                      ucs_config_print_flags_t print_flags);

/* A context keeps its own copy, so this may follow ucp_init() at once. */
void ucp_config_release(ucp_config_t *config);

FERRULE_END_EXPORTS

#endif
