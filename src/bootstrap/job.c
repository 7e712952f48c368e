#include "bootstrap/job.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "api/config.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/log.h"

/* Each poll by a method costs a system call, so the workers are progressed many times for each. */
#define PROGRESS_PER_IDLE 256

/* After so long without an event, another rank is probably computing: sleep between polls. */
#define SPIN_TIME (20 * FR_MILLISECOND)
#define SLEEP_TIME (200 * FR_MICROSECOND)

static void idle(ferrule_bootstrap_session_t *session)
{
    fr_job *job = fr_job_of(session);
    bool quiet = fr_now() - job->last_activity > SPIN_TIME;
    unsigned events = 0;
    for (unsigned turn = 0; turn < (quiet ? 1 : PROGRESS_PER_IDLE); turn++) {
        for (size_t i = 0; i < job->worker_count; i++)
            events |= ucp_worker_progress(job->workers[i]);
    }
    if (events)
        job->last_activity = fr_now();
    else if (quiet)
        nanosleep(&(struct timespec){.tv_nsec = SLEEP_TIME}, NULL);
    else
        sched_yield();
}

static const char *setting(ferrule_bootstrap_session_t *session, const char *name)
{
    return fr_settings_text(&fr_job_of(session)->settings, name);
}

void fr_job_set_workers(fr_job *job, const ucp_worker_h *workers, size_t count)
{
    job->workers = workers;
    job->worker_count = count;
    job->last_activity = fr_now();
}

/* Stores a step's status in the session. A plug-in's failure is logged, in case it logged none. */
static ucs_status_t record(fr_job *job, const char *step, ucs_status_t status)
{
    if (status != UCS_OK && !UCS_STATUS_IS_ERR(status))
        status = UCS_ERR_IO_ERROR;
    if (status != UCS_OK && strchr(job->method_name, '/'))
        fr_error("bootstrap: %s failed in %s: %s", job->method_name, step,
                 ucs_status_string(status));
    return job->session.status = status;
}

static void leave(fr_job *job)
{
    fr_job_set_workers(job, NULL, 0);
    if (job->method->leave)
        job->method->leave(&job->session);
}

static ucs_status_t join(fr_job *job)
{
    ucs_status_t status = fr_job_choose_method(job);
    if (status != UCS_OK)
        return status;

    fr_fd_watch_forks();
    job->fork_generation = fr_fork_generation;
    ferrule_bootstrap_session_t *session = &job->session;
    *session = (ferrule_bootstrap_session_t){.size = sizeof *session,
                                             .timeout = job->settings.bootstrap_timeout,
                                             .setting = setting,
                                             .idle = idle};
    fr_job_set_workers(job, NULL, 0);
    if (record(job, "join", job->method->join(session)) != UCS_OK)
        return session->status;
    if (session->rank >= session->ranks) {
        session->status = fr_fail(UCS_ERR_OUT_OF_RANGE, "bootstrap: %s made this rank %u of %u",
                                  job->method_name, session->rank, session->ranks);
        leave(job);
        return UCS_ERR_OUT_OF_RANGE;
    }
    fr_info("bootstrap: rank %u of %u, by %s", session->rank, session->ranks, job->method_name);
    return UCS_OK;
}

ucs_status_t ferrule_bootstrap_create(const ferrule_bootstrap_params_t *params,
                                      ferrule_bootstrap_h *job_p)
{
    uint64_t mask = params ? params->field_mask : 0;
    if (!job_p)
        return fr_fail(UCS_ERR_INVALID_PARAM, "ferrule_bootstrap_create was given a null pointer");
    if (mask & ~(uint64_t)FERRULE_BOOTSTRAP_PARAM_FIELD_CONFIG)
        return fr_fail(UCS_ERR_UNSUPPORTED,
                       "ferrule_bootstrap_create was given a field of a later release");
    fr_job *job = calloc(1, sizeof *job);
    if (!job)
        return fr_fail(UCS_ERR_NO_MEMORY, "out of memory for a job");

    const ucp_config_t *config =
        mask & FERRULE_BOOTSTRAP_PARAM_FIELD_CONFIG ? params->config : NULL;
    ucs_status_t status = config ? fr_settings_copy(&job->settings, &config->settings)
                                 : fr_settings_read(&job->settings, NULL, NULL);
    if (status == UCS_OK)
        status = join(job);
    if (status != UCS_OK) {
        fr_settings_release(&job->settings);
        free(job);
        return status;
    }
    *job_p = job;
    return UCS_OK;
}

void ferrule_bootstrap_destroy(ferrule_bootstrap_h job)
{
    if (!job || job->fork_generation != fr_fork_generation)
        return;
    leave(job);
    fr_settings_release(&job->settings);
    free(job);
}

unsigned ferrule_bootstrap_rank(ferrule_bootstrap_h job)
{
    return job->session.rank;
}

unsigned ferrule_bootstrap_size(ferrule_bootstrap_h job)
{
    return job->session.ranks;
}

const char *ferrule_bootstrap_method(ferrule_bootstrap_h job)
{
    return job->method_name;
}

ucs_status_t fr_job_check(const fr_job *job)
{
    if (!job)
        return fr_fail(UCS_ERR_INVALID_PARAM, "bootstrap: the job is a null pointer");
    if (job->fork_generation != fr_fork_generation)
        return fr_fail(UCS_ERR_INVALID_PARAM, "bootstrap: a job cannot be used after fork()");
    return job->session.status;
}

ucs_status_t fr_job_gather(fr_job *job, void *all, size_t length)
{
    return record(job, "allgather", job->method->allgather(&job->session, all, length));
}

static ucs_status_t barrier(fr_job *job)
{
    if (job->method->barrier)
        return record(job, "barrier", job->method->barrier(&job->session));
    char *tokens = calloc(job->session.ranks, 1);
    if (!tokens)
        return job->session.status = fr_fail(UCS_ERR_NO_MEMORY, "out of memory for a barrier");
    ucs_status_t status = fr_job_gather(job, tokens, 1);
    free(tokens);
    return status;
}

ucs_status_t ferrule_bootstrap_barrier(ferrule_bootstrap_h job, const ucp_worker_h *workers,
                                       size_t count)
{
    ucs_status_t status = fr_job_check(job);
    if (status != UCS_OK)
        return status;
    for (size_t i = 0; i < count; i++) {
        if (!workers || !workers[i])
            return fr_fail(UCS_ERR_INVALID_PARAM,
                           "ferrule_bootstrap_barrier was given a null worker");
    }
    fr_job_set_workers(job, workers, count);
    return barrier(job);
}

ucs_status_t ferrule_bootstrap_allgather(ferrule_bootstrap_h job, const void *mine, size_t length,
                                         void *all)
{
    ucs_status_t status = fr_job_check(job);
    if (status != UCS_OK)
        return status;
    fr_job_set_workers(job, NULL, 0);
    if (length == 0)
        return barrier(job);
    if (!mine || !all || length > PTRDIFF_MAX / job->session.ranks)
        return fr_fail(UCS_ERR_INVALID_PARAM,
                       "ferrule_bootstrap_allgather was given a null pointer or an absurd length");
    memmove((char *)all + job->session.rank * length, mine, length);
    return fr_job_gather(job, all, length);
}
