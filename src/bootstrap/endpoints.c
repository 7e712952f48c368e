/* Making and closing an endpoint to every rank. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "bootstrap/job.h"

/* Addresses are at most a few kilobytes. The limit only keeps nonsense from sizing a buffer. */
#define LONGEST_ADDRESS (64 * FR_KIB)

/* All-gathered after each step, so that no rank goes on to wait for one that has failed. */
typedef struct {
    int32_t status;
    uint32_t address_length;
} outcome;

/* Returns the first failure among the ranks, preferring this one's. */
static ucs_status_t agree(fr_job *job, outcome *all, ucs_status_t own, size_t address_length)
{
    all[job->session.rank] = (outcome){own, (uint32_t)address_length};
    ucs_status_t status = fr_job_gather(job, all, sizeof *all);
    if (own != UCS_OK || status != UCS_OK)
        return own != UCS_OK ? own : status;
    for (unsigned rank = 0; rank < job->session.ranks; rank++) {
        if (all[rank].status != UCS_OK || all[rank].address_length > LONGEST_ADDRESS)
            return fr_fail(UCS_ERR_SOME_CONNECTS_FAILED,
                           "bootstrap: rank %u could not connect its worker: %s", rank,
                           ucs_status_string((ucs_status_t)all[rank].status));
    }
    return UCS_OK;
}

static ucs_status_t create_all(fr_job *job, ucp_worker_h worker, const ucp_ep_params_t *common,
                               const char *addresses, size_t stride, ucp_ep_h *endpoints)
{
    /* The caller's structure may be shorter than this one, so only the named fields are read. */
    uint64_t mask = common ? common->field_mask : 0;
    ucp_ep_params_t params = {.field_mask = mask | UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    if (mask & UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE)
        params.err_mode = common->err_mode;
    if (mask & UCP_EP_PARAM_FIELD_ERR_HANDLER)
        params.err_handler = common->err_handler;
    if (mask & UCP_EP_PARAM_FIELD_USER_DATA)
        params.user_data = common->user_data;
    if (mask & UCP_EP_PARAM_FIELD_FLAGS)
        params.flags = common->flags;
    if (mask & UCP_EP_PARAM_FIELD_NAME)
        params.name = common->name;

    /* Each rank starts with itself, so that they do not all dial rank 0 at once. */
    for (unsigned i = 0; i < job->session.ranks; i++) {
        size_t rank = ((size_t)job->session.rank + i) % job->session.ranks;
        params.address = (const ucp_address_t *)(addresses + rank * stride);
        ucs_status_t status = ucp_ep_create(worker, &params, &endpoints[rank]);
        if (status != UCS_OK)
            return status;
    }
    return UCS_OK;
}

static ucs_status_t exchange(fr_job *job, ucp_worker_h worker, const ucp_ep_params_t *params,
                             const ucp_address_t *own, outcome *outcomes, ucp_ep_h *endpoints)
{
    size_t own_length = outcomes[job->session.rank].address_length;
    size_t stride = fr_max(outcomes[0].address_length, own_length);
    for (unsigned rank = 1; rank < job->session.ranks; rank++)
        stride = fr_max(stride, outcomes[rank].address_length);
    char *addresses = calloc(job->session.ranks, stride);
    if (!addresses)
        return agree(job, outcomes, fr_fail(UCS_ERR_NO_MEMORY, "out of memory for addresses"), 0);

    memcpy(addresses + job->session.rank * stride, own, own_length);
    ucs_status_t status = agree(job, outcomes, UCS_OK, 0);
    if (status == UCS_OK)
        status = fr_job_gather(job, addresses, stride);
    if (status == UCS_OK)
        status =
            agree(job, outcomes, create_all(job, worker, params, addresses, stride, endpoints), 0);
    free(addresses);
    return status;
}

/* Starts every close before waiting for any, since each may need its peer's progress. */
static ucs_status_t close_all(fr_job *job, ucp_ep_h *endpoints, uint32_t flags)
{
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = flags};
    for (unsigned rank = 0; rank < job->session.ranks; rank++) {
        if (endpoints[rank]) /* the entry holds the request until the loop below */
            endpoints[rank] = ucp_ep_close_nbx(endpoints[rank], &param);
    }

    ucs_status_t first_failure = UCS_OK;
    for (unsigned rank = 0; rank < job->session.ranks; rank++) {
        ucs_status_ptr_t request = endpoints[rank];
        endpoints[rank] = NULL;
        ucs_status_t status = UCS_PTR_STATUS(request);
        if (UCS_PTR_IS_PTR(request)) {
            while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
                job->session.idle(&job->session);
            ucp_request_free(request);
        }
        if (status != UCS_OK && first_failure == UCS_OK)
            first_failure = fr_fail(status, "bootstrap: cannot close the endpoint to rank %u: %s",
                                    rank, ucs_status_string(status));
    }
    return first_failure;
}

ucs_status_t ferrule_bootstrap_connect(ferrule_bootstrap_h job, ucp_worker_h worker,
                                       const ucp_ep_params_t *params, ucp_ep_h *endpoints)
{
    const uint64_t peers = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
                           UCP_EP_PARAM_FIELD_CONN_REQUEST;
    if (!job || !worker || !endpoints)
        return fr_fail(UCS_ERR_INVALID_PARAM, "ferrule_bootstrap_connect was given a null pointer");
    memset((void *)endpoints, 0, job->session.ranks * sizeof(ucp_ep_h));
    if (params && (params->field_mask & peers))
        return fr_fail(UCS_ERR_INVALID_PARAM,
                       "the parameters of ferrule_bootstrap_connect must not name a peer");
    ucs_status_t status = fr_job_check(job);
    if (status != UCS_OK)
        return status;
    outcome *outcomes = calloc(job->session.ranks, sizeof *outcomes);
    if (!outcomes)
        return job->session.status = fr_fail(UCS_ERR_NO_MEMORY, "out of memory for addresses");

    fr_job_set_workers(job, &worker, 1);
    ucp_address_t *own = NULL;
    size_t length = 0;
    status = ucp_worker_get_address(worker, &own, &length);
    status = agree(job, outcomes, status, length);
    if (status == UCS_OK)
        status = exchange(job, worker, params, own, outcomes, endpoints);
    if (status != UCS_OK)
        close_all(job, endpoints, UCP_EP_CLOSE_FLAG_FORCE);
    if (own)
        ucp_worker_release_address(worker, own);
    free(outcomes);
    return status;
}

ucs_status_t ferrule_bootstrap_disconnect(ferrule_bootstrap_h job, ucp_worker_h worker,
                                          ucp_ep_h *endpoints)
{
    if (!job || !worker || !endpoints)
        return fr_fail(UCS_ERR_INVALID_PARAM,
                       "ferrule_bootstrap_disconnect was given a null pointer");
    /* In a job that has failed, nothing says that the other ranks will make progress. */
    ucs_status_t status = fr_job_check(job);
    fr_job_set_workers(job, &worker, 1);
    ucs_status_t closed = close_all(job, endpoints, status == UCS_OK ? 0 : UCP_EP_CLOSE_FLAG_FORCE);
    if (status == UCS_OK)
        status = ferrule_bootstrap_barrier(job, &worker, 1);
    return status != UCS_OK ? status : closed;
}
