/*
 * A job of any size: `mpiexec -n 4 ./ring`, or just `./ring` for a job of one.
 *
 * Ferrule's bootstrap asks the launcher who is in the job, and gives each rank an endpoint to every
 * other. A token then goes once around the ranks, and each adds one to it.
 */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include <ferrule/bootstrap.h>

static void check(ucs_status_t status, const char *what)
{
    if (status != UCS_OK) {
        fprintf(stderr, "%s: %s\n", what, ucs_status_string(status));
        exit(EXIT_FAILURE);
    }
}

static ucs_status_t finish(ucp_worker_h worker, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_STATUS(request);
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
        if (!ucp_worker_progress(worker))
            sched_yield(); /* there may be more ranks than processors */
    }
    ucp_request_free(request);
    return status;
}

static void pass_token(ucp_worker_h worker, ucp_ep_h next, unsigned rank, unsigned size)
{
    const ucp_request_param_t defaults = {0};
    unsigned received = 0;
    void *arrival = ucp_tag_recv_nbx(worker, &received, sizeof received, 0, 0, &defaults);
    if (rank > 0)
        check(finish(worker, arrival), "receive");

    unsigned token = received + 1;
    check(finish(worker, ucp_tag_send_nbx(next, &token, sizeof token, 0, &defaults)), "send");
    if (rank == 0) {
        check(finish(worker, arrival), "receive");
        printf("the token has visited %u of %u ranks\n", received, size);
    }
}

int main(void)
{
    ferrule_bootstrap_h job;
    check(ferrule_bootstrap_create(NULL, &job), "join the job");
    unsigned rank = ferrule_bootstrap_rank(job), size = ferrule_bootstrap_size(job);

    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context;
    ucp_worker_h worker;
    check(ucp_init(&params, NULL, &context), "create a context");
    check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker), "create a worker");

    /* An endpoint costs little until it is used, so having one for every rank is no burden. */
    ucp_ep_h *endpoints = calloc(size, sizeof(ucp_ep_h));
    check(endpoints ? UCS_OK : UCS_ERR_NO_MEMORY, "allocate the endpoints");
    check(ferrule_bootstrap_connect(job, worker, NULL, endpoints), "connect");

    pass_token(worker, endpoints[(rank + 1) % size], rank, size);

    /* A rank that is done may still be needed by others. This serves them until all are done. */
    check(ferrule_bootstrap_disconnect(job, worker, endpoints), "disconnect");
    free(endpoints);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    ferrule_bootstrap_destroy(job);
    return EXIT_SUCCESS;
}
