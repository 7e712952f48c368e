#include "perf/lane.h"

#include "perf/control.h"
#include "perf/fail.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

static void create_worker(perf_lane *lane)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = (ucs_thread_mode_t)lane->params->thread_mode};
    /* The main thread sets up every lane, and then hands it over. */
    if (lane->params->threads > 1 && params.thread_mode == UCS_THREAD_MODE_SINGLE)
        params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    perf_check(ucp_worker_create(lane->context, &params, &lane->worker), "create a worker");

    lane->event_fd = -1;
    if (lane->flags & PERF_SLEEP)
        perf_check(ucp_worker_get_efd(lane->worker, &lane->event_fd), "get the event descriptor");
}

/* A failure also shows in the requests and on the control socket, where it is reported. */
static void ignore_failure(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    (void)arg, (void)ep, (void)status;
}

static void create_endpoint(perf_lane *lane)
{
    ucp_address_t *own;
    size_t length;
    perf_check(ucp_worker_get_address(lane->worker, &own, &length), "get the worker's address");
    ucp_address_t *peer = perf_control_swap(lane->control, own, length);
    ucp_worker_release_address(lane->worker, own);

    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = peer};
    if (lane->flags & PERF_ERROR_HANDLING) {
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler.cb = ignore_failure;
    }
    perf_check(ucp_ep_create(lane->worker, &params, &lane->ep), "create an endpoint");
    free(peer);
}

static void open_rings(perf_lane *lane)
{
    perf_traffic traffic = lane->test->traffic;
    bool separate = (lane->flags & PERF_TOUCH) || traffic == PERF_ATOMICS;
    perf_ring_open(&lane->out, lane->context, lane->params,
                   (perf_ring_kind){.iov = lane->flags & PERF_SEND_IOV,
                                    .separate = separate,
                                    .exposed = traffic == PERF_GETS,
                                    .memory = (ucs_memory_type_t)lane->params->send_memory});
    perf_ring_open(&lane->in, lane->context, lane->params,
                   (perf_ring_kind){.iov = lane->flags & PERF_RECEIVE_IOV,
                                    .separate = separate,
                                    .exposed = traffic == PERF_PUTS || traffic == PERF_ATOMICS,
                                    .memory = (ucs_memory_type_t)lane->params->receive_memory});
}

void perf_lane_open(perf_lane *lane)
{
    lane->test = perf_test_find(lane->params->test);
    lane->flags = lane->params->flags;
    lane->message_size = perf_message_size(lane->params);
    create_worker(lane);
    open_rings(lane);
    create_endpoint(lane);
    if (lane->test->family->open)
        lane->test->family->open(lane);
}

void perf_lane_close(perf_lane *lane)
{
    ucp_worker_destroy(lane->worker);
    perf_ring_close(&lane->in, lane->context);
    perf_ring_close(&lane->out, lane->context);
}

void perf_lane_transports(const perf_lane *lane, char *text, size_t size)
{
    ucp_transport_entry_t entries[16] = {0}; /* an older libucp leaves them alone */
    ucp_ep_attr_t attr = {
        .field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
        .transports = {entries, sizeof entries / sizeof *entries, sizeof *entries}};
    perf_check(ucp_ep_query(lane->ep, &attr), "query the endpoint");

    if (!entries->transport_name) {
        snprintf(text, size, "unknown");
        return;
    }
    text[0] = '\0';
    for (unsigned i = 0; i < attr.transports.num_entries; i++) {
        size_t used = strlen(text);
        if (!strstr(text, entries[i].transport_name))
            snprintf(text + used, size - used, "%s%s", used ? "+" : "", entries[i].transport_name);
    }
}

void perf_lane_yield(const perf_lane *lane)
{
    perf_control_watch(lane->control, -1);
    sched_yield();
}

void perf_lane_sleep(const perf_lane *lane)
{
    ucs_status_t status = ucp_worker_arm(lane->worker);
    if (status == UCS_ERR_BUSY)
        return;
    perf_check(status, "arm the worker");
    perf_control_watch(lane->control, lane->event_fd);
}

void perf_lane_wait(const perf_lane *lane, ucs_status_ptr_t request, const char *action)
{
    ucs_status_t status = perf_lane_finish(lane, request);
    if (status != UCS_OK)
        perf_check(status, action);
}
