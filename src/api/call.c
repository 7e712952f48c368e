#include "api/call.h"

#include <sched.h>

/* A handle to device memory says no more than the driver will, which has to be asked anyway. */
ucs_memory_type_t fr_call_claimed_type(const ucp_request_param_t *param, const void *buffer)
{
    if (param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE)
        return param->memory_type;
    const fr_region *region = FR_OP_FIELD(param, UCP_OP_ATTR_FIELD_MEMH, memh, NULL);
    return region && !region->location.device &&
                   fr_range_within((uintptr_t)buffer, 1, (uintptr_t)region->address, region->length)
               ? UCS_MEMORY_TYPE_HOST
               : UCS_MEMORY_TYPE_UNKNOWN;
}

static bool proves_to_be_on_host(const ucp_request_param_t *param, const void *buffer)
{
    if (fr_call_is_on_host(param))
        return true;
    ucs_memory_type_t claimed = fr_call_claimed_type(param, buffer);
    return !fr_memory_type_is_device(claimed) &&
           fr_memory_detect(buffer).type == UCS_MEMORY_TYPE_HOST;
}

fr_channel *fr_call_forced_shortcut(fr_ep *ep, uint64_t feature, const void *buffer, size_t count,
                                    const ucp_request_param_t *param, size_t *length)
{
    if (!(param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) || fr_ep_ready(ep) != UCS_OK)
        return NULL;
    return fr_call_is_contiguous(param, buffer, count, length) &&
                   fr_call_may_finish_at_once(ep->worker, feature, param) &&
                   (!*length || proves_to_be_on_host(param, buffer))
               ? ep->channel
               : NULL;
}

ucs_status_ptr_t fr_call_refuse(fr_request *request, ucs_status_t status)
{
    fr_request_complete(request, status);
    if (!(request->flags & FR_REQUEST_EXTERNAL))
        fr_request_put(request);
    return UCS_STATUS_PTR(status);
}

ucs_status_t fr_call_refuse_child(void)
{
    return fr_fail(UCS_ERR_INVALID_PARAM, "a worker cannot be used after fork()");
}

ucs_status_t fr_call_check_feature(const fr_worker *worker, uint64_t features)
{
    static const char *const names[] = {"TAG", "RMA", "AMO32", "AMO64", "WAKEUP", "STREAM", "AM"};
    FR_REQUIRE(worker->features & features, "this call needs a context with UCP_FEATURE_%s",
               names[__builtin_ctzll(features)]);
    return UCS_OK;
}

ucs_status_t fr_call_open_any(fr_request *request, uint64_t feature, const void *buffer,
                              size_t count, const ucp_request_param_t *param, bool receiving)
{
    fr_worker *worker = fr_worker_of(request);
    ucs_status_t status = fr_call_check_feature(worker, feature);
    if (status == UCS_OK)
        status = fr_cursor_open(&request->data, buffer, count, fr_call_datatype(param), receiving);
    if (status != UCS_OK || fr_call_is_on_host(param))
        return status;
    return fr_device_cursor_detect(&request->data, &worker->context->memory,
                                   fr_call_claimed_type(param, request->data.base));
}

fr_request *fr_call_begin_on(fr_ep *ep, uint64_t feature, const void *buffer, size_t count,
                             const ucp_request_param_t *param, bool receiving,
                             ucs_status_ptr_t *failure)
{
    fr_request *request = fr_call_begin(ep->worker, param, FR_REQUEST_SEND);
    if (!request) {
        *failure = UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
        return NULL;
    }
    ucs_status_t status = fr_call_open(request, feature, buffer, count, param, receiving);
    if (status == UCS_OK)
        status = fr_ep_ready(ep);
    /* Whatever else could finish at once has gone by a shortcut. */
    bool fetches_nothing = receiving && !request->data.length;
    if (status == UCS_OK && (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) &&
        !fetches_nothing)
        status = UCS_ERR_NO_RESOURCE;
    if (status == UCS_OK)
        return request;
    *failure = fr_call_refuse(request, status);
    return NULL;
}

void fr_call_postpone(fr_request *request)
{
    fr_worker *worker = fr_worker_of(request);
    if (fr_request_status(request) == UCS_INPROGRESS)
        return;
    request->result = fr_request_status(request);
    fr_request_publish(request, UCS_INPROGRESS);
    fr_channel_set_defer(&worker->channels, &worker->postponed, &request->node);
}

static void report_result(const fr_request *request, const ucp_request_param_t *param)
{
    if (!(param->op_attr_mask & UCP_OP_ATTR_FIELD_RECV_INFO) || !param->recv_info.length)
        return;
    if (request->kind == FR_REQUEST_TAG_RECV)
        *param->recv_info.tag_info = request->info;
    else if (request->kind != FR_REQUEST_SEND)
        *param->recv_info.length = request->info.length;
}

ucs_status_ptr_t fr_call_end_completed(fr_request *request, const ucp_request_param_t *param)
{
    ucs_status_t status = fr_request_status(request);
    report_result(request, param);
    if (param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL) {
        if (request->flags & FR_REQUEST_CALLBACK)
            fr_request_call_back(request, status);
        return fr_request_handle(request);
    }
    if (!(request->flags & FR_REQUEST_EXTERNAL))
        fr_request_put(request);
    return UCS_STATUS_PTR(status);
}

ucs_status_t fr_call_check_may_wait(fr_worker *worker)
{
    fr_worker_lock(worker);
    bool in_callback = worker->channels.depth;
    fr_worker_unlock(worker);
    return in_callback ? fr_fail(UCS_ERR_BUSY, "a callback cannot wait; use a non-blocking call")
                       : UCS_OK;
}

ucs_status_t fr_call_wait(fr_worker *worker, ucs_status_ptr_t result)
{
    if (!UCS_PTR_IS_PTR(result))
        return UCS_PTR_RAW_STATUS(result);
    ucs_status_t status = fr_call_check_may_wait(worker);
    bool may_wait = status == UCS_OK;
    for (unsigned idle = 0;
         may_wait && (status = ucp_request_check_status(result)) == UCS_INPROGRESS;) {
        idle = ucp_worker_progress(worker) ? 0 : idle + 1;
        if (idle > 1000) /* the peer may be waiting for this very processor */
            sched_yield();
    }
    ucp_request_free(result);
    return status;
}
