/* A job, as this process sees it. This layer is above src/api/, and uses workers as clients do. */
#ifndef FR_BOOTSTRAP_JOB_H
#define FR_BOOTSTRAP_JOB_H

#include <ferrule/bootstrap.h>
#include <ferrule/bootstrap_plugin.h>

#include "base/compiler.h"
#include "base/settings/settings.h"

typedef struct ferrule_bootstrap {
    ferrule_bootstrap_session_t session;
    const ferrule_bootstrap_method_t *method;
    const char *method_name;
    fr_settings settings;
    unsigned fork_generation;

    /* The workers to progress while the current collective waits. */
    const ucp_worker_h *workers;
    size_t worker_count;
    uint64_t last_activity;
} fr_job;

static inline fr_job *fr_job_of(ferrule_bootstrap_session_t *session)
{
    return fr_container_of(session, fr_job, session);
}

/* Sets `method` and `method_name`, loading a module if need be. Failures are logged. */
ucs_status_t fr_job_choose_method(fr_job *job);

/* Whether collective calls can be made. */
ucs_status_t fr_job_check(const fr_job *job);

/* Sets the workers that the session's idle() progresses, until the next call of this. */
void fr_job_set_workers(fr_job *job, const ucp_worker_h *workers, size_t count);

/* An all-gather in place. If it fails, so has the job. */
ucs_status_t fr_job_gather(fr_job *job, void *all, size_t length);

#endif
