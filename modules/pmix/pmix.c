/* Bootstrap through PMIx, which Open MPI's launcher and `srun --mpi=pmix` serve. */
#include <ferrule/bootstrap_plugin.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <pmix.h>

#include "base/module_stamps.h"

FERRULE_MODULE_STAMP(FR_BOOTSTRAP_MODULE_INTERFACE);

static const ferrule_host_t *ferrule;

/* PMIx's store belongs to the process and forgets nothing, so no key is ever used twice. */
static atomic_ullong rounds;

/* The process that holds stay_connected()'s reference, which a forked child must not release. */
static _Atomic pid_t connected_pid;

typedef struct {
    atomic_bool over;
    pmix_status_t result;
} fence_wait;

static ucs_status_t fail(const char *action, pmix_status_t result)
{
    ferrule->log(UCS_LOG_LEVEL_ERROR, "bootstrap: PMIx cannot %s: %s", action,
                 PMIx_Error_string(result));
    return result == PMIX_ERR_TIMEOUT ? UCS_ERR_TIMED_OUT : UCS_ERR_UNREACHABLE;
}

static pmix_info_t flag(const char *key)
{
    pmix_info_t info = {.value = {.type = PMIX_BOOL, .data.flag = true}};
    snprintf(info.key, sizeof info.key, "%s", key);
    return info;
}

static void release(pmix_value_t *value)
{
    if (value)
        PMIX_VALUE_RELEASE(value);
}

/* Runs in PMIx's thread. */
static void end_fence(pmix_status_t result, void *arg)
{
    fence_wait *wait = arg;
    wait->result = result;
    wait->over = true;
}

static ucs_status_t fence(ferrule_bootstrap_session_t *session, bool collect)
{
    const pmix_proc_t *everyone = session->state;
    pmix_info_t info = flag(PMIX_COLLECT_DATA);
    fence_wait wait = {0};
    pmix_status_t result =
        PMIx_Fence_nb(everyone, 1, collect ? &info : NULL, collect, end_fence, &wait);
    if (result == PMIX_SUCCESS) {
        while (!wait.over)
            session->idle(session);
        result = wait.result;
    }
    return result == PMIX_SUCCESS || result == PMIX_OPERATION_SUCCEEDED
               ? UCS_OK
               : fail("bring the ranks together", result);
}

static ucs_status_t barrier(ferrule_bootstrap_session_t *session)
{
    return fence(session, false);
}

static ucs_status_t fetch(const pmix_proc_t *owner, const char *key, void *data, size_t length)
{
    /* The fence has brought all that there is. Without this, a missing key is awaited for ever. */
    pmix_info_t info = flag(PMIX_IMMEDIATE);
    pmix_value_t *value = NULL;
    pmix_status_t result = PMIx_Get(owner, key, &info, 1, &value);
    ucs_status_t status = UCS_ERR_INVALID_PARAM;
    if (result != PMIX_SUCCESS) {
        ferrule->log(UCS_LOG_LEVEL_ERROR, "bootstrap: PMIx has no data from rank %u: %s",
                     owner->rank, PMIx_Error_string(result));
    } else if (value->type != PMIX_BYTE_OBJECT || value->data.bo.size != length) {
        ferrule->log(UCS_LOG_LEVEL_ERROR, "bootstrap: rank %u is not in an all-gather of %zu bytes",
                     owner->rank, length);
    } else {
        memcpy(data, value->data.bo.bytes, length);
        status = UCS_OK;
    }
    release(value);
    return status;
}

static ucs_status_t allgather(ferrule_bootstrap_session_t *session, void *all, size_t length)
{
    pmix_key_t key;
    snprintf(key, sizeof key, "ferrule.%llu", rounds++);
    pmix_value_t own = {.type = PMIX_BYTE_OBJECT,
                        .data.bo = {(char *)all + session->rank * length, length}};
    pmix_status_t result = PMIx_Put(PMIX_GLOBAL, key, &own);
    if (result == PMIX_SUCCESS)
        result = PMIx_Commit();
    if (result != PMIX_SUCCESS)
        return fail("publish this rank's data", result);

    ucs_status_t status = fence(session, true);
    pmix_proc_t owner = *(const pmix_proc_t *)session->state;
    for (owner.rank = 0; status == UCS_OK && owner.rank < session->ranks; owner.rank++) {
        if (owner.rank != session->rank)
            status = fetch(&owner, key, (char *)all + owner.rank * length, length);
    }
    return status;
}

/* PMIx counts its users, so this is harmless beside an MPI library that has started it too. */
static void leave(ferrule_bootstrap_session_t *session)
{
    PMIx_Finalize(NULL, 0);
    free(session->state);
}

static void finalize_at_exit(void)
{
    if (connected_pid == getpid())
        PMIx_Finalize(NULL, 0);
}

/*
 * A rank that disconnects from the launcher breaks any fence that the others have begun, even if it
 * reconnects at once. So the connection outlasts the job, for the next one or for MPI. A job that
 * is never destroyed keeps its own reference, and the launcher still sees an unclean end.
 */
static void stay_connected(void)
{
    pid_t nobody = 0;
    pmix_proc_t unused;
    if (atomic_compare_exchange_strong(&connected_pid, &nobody, getpid()) &&
        (atexit(finalize_at_exit) != 0 || PMIx_Init(&unused, NULL, 0) != PMIX_SUCCESS))
        connected_pid = -1;
}

static ucs_status_t join(ferrule_bootstrap_session_t *session)
{
    if (!getenv("PMIX_NAMESPACE")) {
        ferrule->log(UCS_LOG_LEVEL_ERROR,
                     "bootstrap: the method pmix needs a launcher that serves PMIx, such as Open "
                     "MPI's mpiexec or srun --mpi=pmix, but PMIX_NAMESPACE is not set");
        return UCS_ERR_UNREACHABLE;
    }
    pmix_proc_t *everyone = session->state = calloc(1, sizeof *everyone);
    pmix_status_t result = everyone ? PMIx_Init(everyone, NULL, 0) : PMIX_ERR_NOMEM;
    if (result != PMIX_SUCCESS) {
        free(everyone);
        return fail("reach the launcher", result);
    }
    stay_connected();
    session->rank = everyone->rank;
    everyone->rank = PMIX_RANK_WILDCARD;

    pmix_value_t *size = NULL;
    result = PMIx_Get(everyone, PMIX_JOB_SIZE, NULL, 0, &size);
    if (result == PMIX_SUCCESS && size->type == PMIX_UINT32)
        session->ranks = size->data.uint32;
    release(size);

    /* Open MPI 4's launcher may never answer a rank that connects just as another one exits. */
    ucs_status_t status =
        result == PMIX_SUCCESS ? barrier(session) : fail("tell the size of the job", result);
    if (status != UCS_OK)
        leave(session);
    return status;
}

const void *ferrule_module_entry(const ferrule_host_t *host)
{
    static const ferrule_bootstrap_method_t method = {sizeof method, join, allgather, barrier,
                                                      leave};
    if (!ferrule)
        ferrule = host;
    return &method;
}
