#include "proto/stream.h"

#include "api/call.h"

static ucs_status_ptr_t send_bytes(fr_ep *ep, const void *buffer, size_t count,
                                   const ucp_request_param_t *param)
{
    size_t length;
    fr_channel *channel =
        fr_call_send_shortcut(ep, UCP_FEATURE_STREAM, buffer, count, param, &length);
    if (channel && (!length || fr_stream_send_now(channel, buffer, length, false)))
        return NULL;

    ucs_status_ptr_t failure;
    fr_request *request =
        fr_call_begin_on(ep, UCP_FEATURE_STREAM, buffer, count, param, false, &failure);
    if (!request)
        return failure;
    fr_stream_send(ep->channel, request);
    return fr_call_end(request, param);
}

static FR_NOINLINE ucs_status_ptr_t lock_and_send(fr_ep *ep, const void *buffer, size_t count,
                                                  const ucp_request_param_t *param)
{
    fr_worker *worker = ep->worker;
    fr_worker_lock(worker);
    ucs_status_ptr_t result = send_bytes(ep, buffer, count, param);
    fr_worker_unlock(worker);
    return result;
}

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param)
{
    size_t length;
    fr_channel *channel = fr_call_short_send(ep, UCP_FEATURE_STREAM, buffer, count, param, &length);
    if (channel && length && fr_stream_send_now(channel, buffer, length, true))
        return fr_channel_notify_short(channel);
    return lock_and_send(ep, buffer, count, param);
}

static ucs_status_ptr_t receive_bytes(fr_ep *ep, void *buffer, size_t count, size_t *length,
                                      const ucp_request_param_t *param)
{
    fr_request *request = fr_call_begin(ep->worker, param, FR_REQUEST_STREAM_RECV);
    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    ucs_status_t status = fr_call_open(request, UCP_FEATURE_STREAM, buffer, count, param, true);
    if (status != UCS_OK)
        return fr_call_refuse(request, status);

    ucp_datatype_t datatype = fr_call_datatype(param);
    *fr_stream_element_size(request) =
        fr_datatype_is_contiguous(datatype) ? fr_max(datatype >> UCP_DATATYPE_SHIFT, 1) : 1;
    if (FR_OP_FIELD(param, UCP_OP_ATTR_FIELD_FLAGS, flags, 0) & UCP_STREAM_RECV_FLAG_WAITALL)
        request->flags |= FR_REQUEST_WAITALL;
    if ((param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) &&
        !fr_stream_completes_at_once(ep, request))
        return fr_call_refuse(request, UCS_ERR_NO_RESOURCE);

    fr_stream_receive(ep, request);
    if (length && fr_request_status(request) != UCS_INPROGRESS)
        *length = request->info.length;
    return fr_call_end(request, param);
}

ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                     const ucp_request_param_t *param)
{
    fr_worker *worker = ep->worker;
    if (fr_worker_inherited(worker))
        return UCS_STATUS_PTR(fr_call_refuse_child());
    fr_worker_lock(worker);
    ucs_status_ptr_t result = receive_bytes(ep, buffer, count, length, param);
    fr_worker_unlock(worker);
    return result;
}

ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length)
{
    ucs_status_t status = fr_call_check_feature(ep->worker, UCP_FEATURE_STREAM);
    if (status != UCS_OK)
        return UCS_STATUS_PTR(status);
    if (fr_worker_inherited(ep->worker))
        return UCS_STATUS_PTR(fr_call_refuse_child());
    fr_worker_lock(ep->worker);
    ucs_status_ptr_t result = fr_stream_hand_out(ep, length);
    if (!result && ep->ended)
        result = UCS_STATUS_PTR(ep->status);
    fr_worker_unlock(ep->worker);
    return result;
}

void ucp_stream_data_release(ucp_ep_h ep, void *data)
{
    if (!UCS_PTR_IS_PTR(data))
        return;
    (void)ep; /* it may be closed by now */
    fr_worker *worker = fr_worker_of_channel(fr_message_marked(data)->channel);
    if (fr_worker_inherited(worker))
        return;
    fr_worker_lock(worker);
    fr_stream_release(worker, data);
    fr_worker_unlock(worker);
}

ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t *poll_eps, size_t max_eps,
                               unsigned flags)
{
    (void)flags;
    ucs_status_t status = fr_call_check_feature(worker, UCP_FEATURE_STREAM);
    if (status != UCS_OK)
        return status;
    size_t count = 0;
    fr_worker_lock(worker);
    while (count < max_eps && !fr_list_empty(&fr_worker_state_of(worker)->ready_streams)) {
        fr_ep *ep = fr_list_pop(&fr_worker_state_of(worker)->ready_streams, fr_ep, ready_node);
        poll_eps[count++] = (ucp_stream_poll_ep_t){.ep = ep, .user_data = ep->user_data};
    }
    fr_worker_unlock(worker);
    return (ssize_t)count;
}
