#include "proto/am.h"

#include "api/call.h"

#define REQUIRE_ID(id) \
    FR_REQUIRE((id) <= UINT16_MAX, "active message id %u is over the limit of 65535", id)

static ucs_status_t set_handler(fr_worker *worker, unsigned id, fr_am_handler handler)
{
    REQUIRE_ID(id);
    ucs_status_t status = fr_call_check_feature(worker, UCP_FEATURE_AM);
    if (status != UCS_OK)
        return status;
    fr_worker_lock(worker);
    status = fr_am_set_handler(worker, (uint16_t)id, handler);
    fr_worker_unlock(worker);
    return status;
}

ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t *param)
{
    const uint64_t needed = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB;
    FR_REQUIRE(param && (param->field_mask & needed) == needed,
               "an active message handler needs an id and a callback");
    return set_handler(
        worker, param->id,
        (fr_am_handler){.callback = param->cb,
                        .arg = FR_FIELD(param, UCP_AM_HANDLER_PARAM_FIELD_ARG, arg, NULL),
                        .flags = FR_FIELD(param, UCP_AM_HANDLER_PARAM_FIELD_FLAGS, flags, 0)});
}

ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker, uint16_t id, ucp_am_callback_t cb,
                                       void *arg, uint32_t flags)
{
    return set_handler(worker, id, (fr_am_handler){NULL, cb, arg, flags});
}

static bool can_be_read(const void *header)
{
    fr_location location = fr_memory_detect(header);
    return location.type == UCS_MEMORY_TYPE_HOST || location.managed;
}

static ucs_status_t check_envelope(unsigned id, const fr_am_envelope *envelope)
{
    const unsigned both = UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_RNDV;
    REQUIRE_ID(id);
    FR_REQUIRE(envelope->header_length <= FR_MAX_AM_HEADER,
               "an active message's header of %zu bytes is over the limit of %d",
               envelope->header_length, FR_MAX_AM_HEADER);
    FR_REQUIRE(envelope->header || !envelope->header_length,
               "an active message's header is a null pointer");
    FR_REQUIRE(!envelope->header_length || fr_all_memory_is_host() || can_be_read(envelope->header),
               "an active message's header must be in host memory");
    FR_REQUIRE((envelope->flags & both) != both,
               "an active message cannot be both eager and a rendezvous");
    return UCS_OK;
}

static ucs_status_ptr_t send_message(fr_ep *ep, fr_am_envelope *envelope, const void *buffer,
                                     size_t count, const ucp_request_param_t *param)
{
    size_t length;
    fr_channel *channel = fr_call_send_shortcut(ep, UCP_FEATURE_AM, buffer, count, param, &length);
    if (channel && fr_am_send_now(channel, envelope, buffer, length))
        return NULL;

    ucs_status_ptr_t failure;
    fr_request *request =
        fr_call_begin_on(ep, UCP_FEATURE_AM, buffer, count, param, false, &failure);
    if (!request)
        return failure;
    envelope->quickly = fr_call_wants_quick_end(request, param);
    fr_am_send(ep->channel, request, envelope);
    return fr_call_end(request, param);
}

static FR_NOINLINE ucs_status_ptr_t check_and_send(fr_ep *ep, unsigned id, const void *header,
                                                   size_t header_length, const void *buffer,
                                                   size_t count, const ucp_request_param_t *param)
{
    fr_am_envelope envelope = {(uint16_t)id, FR_OP_FIELD(param, UCP_OP_ATTR_FIELD_FLAGS, flags, 0),
                               header, header_length,
                               param->op_attr_mask & UCP_OP_ATTR_FLAG_FAST_CMPL};
    ucs_status_t status = check_envelope(id, &envelope);
    if (status != UCS_OK)
        return UCS_STATUS_PTR(status);
    fr_worker *worker = ep->worker;
    fr_worker_lock(worker);
    ucs_status_ptr_t result = send_message(ep, &envelope, buffer, count, param);
    fr_worker_unlock(worker);
    return result;
}

FR_INLINE ucs_status_ptr_t send_short_if_possible(fr_ep *ep, unsigned id, const void *header,
                                                  size_t header_length, const void *buffer,
                                                  size_t count, const ucp_request_param_t *param)
{
    size_t length = 0;
    fr_channel *channel = fr_call_short_send(ep, UCP_FEATURE_AM, buffer, count, param, &length);
    fr_am_envelope envelope = {(uint16_t)id, FR_OP_FIELD(param, UCP_OP_ATTR_FIELD_FLAGS, flags, 0),
                               header, header_length, false};
    bool sound = id <= UINT16_MAX && (!header_length || (header && fr_all_memory_is_host()));
    if (channel && sound && fr_am_send_short(channel, &envelope, buffer, length))
        return fr_channel_notify_short(channel);
    return check_and_send(ep, id, header, header_length, buffer, count, param);
}

/* The two calls compile to two paths, so that a message without a header pays nothing for one. */
ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                 const void *buffer, size_t count, const ucp_request_param_t *param)
{
    return header_length
               ? send_short_if_possible(ep, id, header, header_length, buffer, count, param)
               : send_short_if_possible(ep, id, NULL, 0, buffer, count, param);
}

static bool receive_at_once(fr_worker *worker, void *data, void *buffer, size_t count,
                            const ucp_request_param_t *param)
{
    size_t length;
    if (!fr_call_may_receive_at_once(worker, UCP_FEATURE_AM, buffer, count, param, &length) ||
        !fr_am_collect(worker, data, buffer, &length))
        return false;
    if (FR_OP_FIELD(param, UCP_OP_ATTR_FIELD_RECV_INFO, recv_info.length, NULL))
        *param->recv_info.length = length;
    return true;
}

static ucs_status_ptr_t receive_by_request(fr_worker *worker, void *data, void *buffer,
                                           size_t count, const ucp_request_param_t *param)
{
    fr_request *request = fr_call_begin(worker, param, FR_REQUEST_AM_RECV);
    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    bool is_rendezvous = fr_am_is_rendezvous(data);
    ucs_status_t status = fr_call_open(request, UCP_FEATURE_AM, buffer, count, param, true);
    if (status == UCS_OK && is_rendezvous &&
        (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL))
        status = UCS_ERR_NO_RESOURCE;
    if (status != UCS_OK)
        return fr_call_refuse(request, status);

    fr_am_receive(worker, data, request);
    if (is_rendezvous) /* MPICH cannot cope with one that is over at once, as an empty one is */
        fr_call_postpone(request);
    return fr_call_end(request, param);
}

ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data_desc, void *buffer,
                                      size_t count, const ucp_request_param_t *param)
{
    if (!data_desc)
        return UCS_STATUS_PTR(fr_fail(UCS_ERR_INVALID_PARAM, "a data descriptor is null"));
    if (fr_worker_inherited(worker))
        return UCS_STATUS_PTR(fr_call_refuse_child());
    fr_worker_lock(worker);
    ucs_status_ptr_t result = NULL;
    if (!receive_at_once(worker, data_desc, buffer, count, param))
        result = receive_by_request(worker, data_desc, buffer, count, param);
    fr_worker_unlock(worker);
    return result;
}

void ucp_am_data_release(ucp_worker_h worker, void *data)
{
    if (!data || fr_worker_inherited(worker))
        return;
    fr_worker_lock(worker);
    fr_am_release(worker, data);
    fr_worker_unlock(worker);
}
