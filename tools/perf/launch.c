#include "perf/launch.h"

#include "perf/fail.h"

#include <ferrule/bootstrap.h>
#include <stdatomic.h>
#include <unistd.h>

/* The benchmark must also load with UCX's libucp, which lacks these. */
#pragma weak ferrule_bootstrap_create
#pragma weak ferrule_bootstrap_destroy
#pragma weak ferrule_bootstrap_rank
#pragma weak ferrule_bootstrap_size
#pragma weak ferrule_bootstrap_connect
#pragma weak ferrule_bootstrap_disconnect

enum {
    ENDS = 2,
    PAUSE_US = 100, /* a waiting end may share its CPU with one that is being timed */
};

static ferrule_bootstrap_h job;
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h endpoints[ENDS];
static atomic_bool peer_has_gone;
static const ucp_request_param_t plain;

static void note_failure(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    (void)arg, (void)ep, (void)status;
    peer_has_gone = true;
}

static void create_worker(void)
{
    /* Both ends send before they receive, so whatever the user has set, no send may wait. */
    ucp_config_t *config;
    perf_check(ucp_config_read(NULL, NULL, &config), "read the settings");
    perf_check(ucp_config_modify(config, "RNDV_THRESH", "inf"), "change a setting");
    perf_check(ucp_config_modify(config, "FERRULE_UNEXPECTED_BUDGET", "inf"), "change a setting");
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    perf_check(ucp_init(&params, config, &context), "create a context");
    ucp_config_release(config);

    ucp_worker_params_t shared = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_MULTI};
    perf_check(ucp_worker_create(context, &shared, &worker), "create a worker");
}

bool perf_launch_join(unsigned *rank)
{
    if (!ferrule_bootstrap_create)
        return false;
    perf_check(ferrule_bootstrap_create(NULL, &job), "join the launcher's job");
    unsigned size = ferrule_bootstrap_size(job);
    *rank = ferrule_bootstrap_rank(job);
    if (size != ENDS) {
        ferrule_bootstrap_destroy(job);
        if (size > 1)
            perf_fail("the launcher must start two ranks, not %u", size);
        return false;
    }

    create_worker();
    ucp_ep_params_t watched = {.field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLER,
                               .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                               .err_handler.cb = note_failure};
    perf_check(ferrule_bootstrap_connect(job, worker, &watched, endpoints), "connect the ranks");
    return true;
}

void perf_launch_leave(void)
{
    perf_check(ferrule_bootstrap_disconnect(job, worker, endpoints), "disconnect the ranks");
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    ferrule_bootstrap_destroy(job);
}

static unsigned progress(void)
{
    unsigned events = ucp_worker_progress(worker);
    if (peer_has_gone)
        perf_fail("the other end has gone away");
    return events;
}

static void finish(ucs_status_ptr_t request)
{
    ucs_status_t status = UCS_PTR_STATUS(request);
    if (UCS_PTR_IS_PTR(request)) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
            if (!progress())
                usleep(PAUSE_US);
        }
        ucp_request_free(request);
    }
    perf_check(status, "talk to the other end");
}

void perf_launch_send(const void *data, size_t size)
{
    finish(ucp_tag_send_nbx(endpoints[!ferrule_bootstrap_rank(job)], data, size, 0, &plain));
}

void perf_launch_receive(void *data, size_t size)
{
    finish(ucp_tag_recv_nbx(worker, data, size, 0, 0, &plain));
}

bool perf_launch_readable(void)
{
    ucp_tag_recv_info_t info;
    progress();
    return ucp_tag_probe_nb(worker, 0, 0, false, &info);
}
