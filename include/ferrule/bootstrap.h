/*
 * From a launcher to connected workers: who the processes of a job are, and a slow way for them to
 * talk until they have endpoints.
 *
 * Every rank makes the collective calls in the same order, from one thread at a time. Failures are
 * logged with their cause. Once a rank has been lost or ranks have disagreed, every later
 * collective call on that job fails at once.
 */
#ifndef FERRULE_BOOTSTRAP_H
#define FERRULE_BOOTSTRAP_H

#include <ucp/api/ucp.h>

FERRULE_BEGIN_EXPORTS

typedef struct ferrule_bootstrap *ferrule_bootstrap_h;

enum ferrule_bootstrap_params_field {
    FERRULE_BOOTSTRAP_PARAM_FIELD_CONFIG = UCS_BIT(0)
};

/* Later releases only append to it. A field that this one does not know is refused. */
typedef struct ferrule_bootstrap_params {
    uint64_t field_mask;

    /* Supplies the FERRULE_BOOTSTRAP settings in the environment's place. It is copied. */
    const ucp_config_t *config;
} ferrule_bootstrap_params_t;

/* Collective. Joins the job that started this process, or a job of one. `params` may be null. */
ucs_status_t ferrule_bootstrap_create(const ferrule_bootstrap_params_t *params,
                                      ferrule_bootstrap_h *job_p);

/* Every rank calls it, and it may wait for the others. Endpoints outlive it. Null is allowed. */
void ferrule_bootstrap_destroy(ferrule_bootstrap_h job);

/* This process's place, from zero, and the number of processes. */
unsigned ferrule_bootstrap_rank(ferrule_bootstrap_h job);
unsigned ferrule_bootstrap_size(ferrule_bootstrap_h job);

/* "single", "tcp", "pmix", "mpi" or a plug-in's path. It lasts as long as the job. */
const char *ferrule_bootstrap_method(ferrule_bootstrap_h job);

/*
 * Collective. Returns when every rank has called it. Meanwhile it makes progress on `count`
 * workers, possibly none, so that ranks which are still sending, flushing or closing can finish.
 */
ucs_status_t ferrule_bootstrap_barrier(ferrule_bootstrap_h job, const ucp_worker_h *workers,
                                       size_t count);

/*
 * Collective. Every rank gives the same `length`, and finds rank r's bytes at `all + r * length`.
 * `mine` may be this rank's own place in `all`.
 */
ucs_status_t ferrule_bootstrap_allgather(ferrule_bootstrap_h job, const void *mine, size_t length,
                                         void *all);

/*
 * Collective. Fills `endpoints`, which has an entry for each rank, this one included. They lead
 * from `worker` to the worker that each rank passed. `params` may be null; otherwise it applies to
 * every endpoint, and must name no peer. On failure the entries are null.
 */
ucs_status_t ferrule_bootstrap_connect(ferrule_bootstrap_h job, ucp_worker_h worker,
                                       const ucp_ep_params_t *params, ucp_ep_h *endpoints);

/*
 * Collective. Flushes and closes the entries that are not null, and serves the other ranks until
 * they have done the same; `worker` can then be destroyed. Even on failure the entries become null.
 */
ucs_status_t ferrule_bootstrap_disconnect(ferrule_bootstrap_h job, ucp_worker_h worker,
                                          ucp_ep_h *endpoints);

FERRULE_END_EXPORTS

#endif
