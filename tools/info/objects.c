/* The reports that UCP's objects give of themselves. Each object exists only for its report. */
#include "info.h"

#include <stdio.h>

static const struct {
    char letter;
    uint64_t features;
} feature_letters[] = {
    {'t', UCP_FEATURE_TAG},
    {'s', UCP_FEATURE_STREAM},
    {'m', UCP_FEATURE_AM},
    {'r', UCP_FEATURE_RMA},
    {'a', UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64},
    {'w', UCP_FEATURE_WAKEUP},
};

bool info_add_feature(info_objects *wanted, char letter)
{
    if (letter == 'e') {
        wanted->peer_errors = true;
        return true;
    }
    for (size_t i = 0; i < sizeof feature_letters / sizeof *feature_letters; i++) {
        if (feature_letters[i].letter == letter) {
            wanted->features |= feature_letters[i].features;
            return true;
        }
    }
    return false;
}

static ucs_status_t finish(ucs_status_ptr_t request, ucp_worker_h worker)
{
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_STATUS(request);
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    ucp_request_free(request);
    return status;
}

static ucs_status_t print_endpoint(ucp_worker_h worker, bool peer_errors)
{
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status = ucp_worker_query(worker, &own);
    if (status != UCS_OK)
        return status;

    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
        .address = own.address,
        .err_mode = peer_errors ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE,
    };
    ucp_ep_h endpoint;
    status = ucp_ep_create(worker, &params, &endpoint);
    ucp_worker_release_address(worker, own.address);
    if (status != UCS_OK)
        return status;

    ucp_ep_print_info(endpoint, stdout);
    return finish(ucp_ep_close_nbx(endpoint, &(ucp_request_param_t){0}), worker);
}

static ucs_status_t print_worker(ucp_context_h context, const info_objects *wanted)
{
    ucp_worker_h worker;
    ucs_status_t status = ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker);
    if (status != UCS_OK)
        return status;
    if (wanted->worker)
        ucp_worker_print_info(worker, stdout);
    if (wanted->endpoint)
        status = print_endpoint(worker, wanted->peer_errors);
    ucp_worker_destroy(worker);
    return status;
}

ucs_status_t info_print_objects(const ucp_config_t *config, const info_objects *wanted)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = wanted->features};
    ucp_context_h context;
    ucs_status_t status = ucp_init(&params, config, &context);
    if (status != UCS_OK)
        return status;

    if (wanted->context)
        ucp_context_print_info(context, stdout);
    if (wanted->memory)
        ucp_mem_print_info(wanted->memory, context, stdout);
    if (wanted->worker || wanted->endpoint)
        status = print_worker(context, wanted);
    ucp_cleanup(context);
    return status;
}
