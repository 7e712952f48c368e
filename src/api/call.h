/*
 * What every operation's entry point does: read the masked parameters, start a request, and turn
 * its state into a return value.
 *
 * Callers built against older headers pass shorter structures, and leave unmasked fields
 * uninitialised. No entry point reads or writes a field that its mask does not name.
 */
#ifndef FR_API_CALL_H
#define FR_API_CALL_H

#include "base/log.h"
#include "proto/state.h"

/* Ours, in `op_attr_mask`: the callback is of the older kind, without user data. */
#define FR_OP_ATTR_LEGACY (UINT32_C(1) << 31)

/* Ours too: compare-and-swap finds its new value eight bytes past the operand, not in the reply. */
#define FR_OP_ATTR_OPERAND_PAIR (UINT32_C(1) << 30)

/* `params->field` if the mask has `bit`, and otherwise `fallback`. */
#define FR_FIELD(params, bit, field, fallback) \
    ((params)->field_mask & (bit) ? (params)->field : (fallback))
#define FR_OP_FIELD(param, bit, field, fallback) \
    ((param)->op_attr_mask & (bit) ? (param)->field : (fallback))

#define FR_REQUIRE(condition, ...)                              \
    do {                                                        \
        if (fr_unlikely(!(condition)))                          \
            return fr_fail(UCS_ERR_INVALID_PARAM, __VA_ARGS__); \
    } while (0)

FR_INLINE ucp_datatype_t fr_call_datatype(const ucp_request_param_t *param)
{
    return FR_OP_FIELD(param, UCP_OP_ATTR_FIELD_DATATYPE, datatype, ucp_dt_make_contig(1));
}

/* Whether the data is known to be on the host, without asking the driver. */
FR_INLINE bool fr_call_is_on_host(const ucp_request_param_t *param)
{
    return fr_unlikely(param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE)
               ? param->memory_type == UCS_MEMORY_TYPE_HOST
               : fr_all_memory_is_host();
}

/* Whether the data lies in one piece, and then its length. */
FR_INLINE bool fr_call_is_contiguous(const ucp_request_param_t *param, const void *buffer,
                                     size_t count, size_t *length)
{
    ucp_datatype_t datatype = fr_call_datatype(param);
    return fr_datatype_is_contiguous(datatype) &&
           !__builtin_mul_overflow(count, datatype >> UCP_DATATYPE_SHIFT, length) &&
           *length <= PTRDIFF_MAX && (buffer || !*length);
}

FR_INLINE bool fr_call_is_plain(const ucp_request_param_t *param, const void *buffer, size_t count,
                                size_t *length)
{
    return fr_call_is_contiguous(param, buffer, count, length) && fr_call_is_on_host(param);
}

FR_INLINE bool fr_call_may_finish_at_once(const fr_worker *worker, uint64_t feature,
                                          const ucp_request_param_t *param)
{
    return !(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL) && (worker->features & feature) &&
           !fr_worker_inherited(worker);
}

/*
 * Whether data that has arrived may be copied to this buffer without a request. Sets `*length`. A
 * caller that brings a request of its own will look for the result there.
 */
FR_INLINE bool fr_call_may_receive_at_once(const fr_worker *worker, uint64_t feature,
                                           const void *buffer, size_t count,
                                           const ucp_request_param_t *param, size_t *length)
{
    return !(param->op_attr_mask & UCP_OP_ATTR_FIELD_REQUEST) &&
           fr_call_may_finish_at_once(worker, feature, param) &&
           fr_call_is_plain(param, buffer, count, length);
}

/*
 * The endpoint's channel, if this call may be finished on it without a request: it is there,
 * the data is plain, and the caller does not insist on a request. Sets `*length`.
 */
FR_INLINE fr_channel *fr_call_shortcut(const fr_ep *ep, uint64_t feature, const void *buffer,
                                       size_t count, const ucp_request_param_t *param,
                                       size_t *length)
{
    return fr_call_is_plain(param, buffer, count, length) &&
                   fr_call_may_finish_at_once(ep->worker, feature, param)
               ? ep->channel
               : NULL;
}

/*
 * Whether a call may take a path that makes no calls of its own: it needs no lock, its data is
 * plain, and it has none of the `unwanted` attributes. Such a path comes before the general one,
 * and leaves everything unusual to that.
 */
FR_INLINE bool fr_call_is_simple(const fr_worker *worker, uint64_t feature, uint32_t unwanted,
                                 const void *buffer, size_t count, const ucp_request_param_t *param,
                                 size_t *length)
{
    return fr_likely((worker->unlocked_features & feature) && !(param->op_attr_mask & unwanted) &&
                     fr_call_is_plain(param, buffer, count, length));
}

/* The endpoint's channel, if this send may try fr_channel_send_short(). */
FR_INLINE fr_channel *fr_call_short_send(const fr_ep *ep, uint64_t feature, const void *buffer,
                                         size_t count, const ucp_request_param_t *param,
                                         size_t *length)
{
    if (!fr_call_is_simple(ep->worker, feature, UCP_OP_ATTR_FLAG_NO_IMM_CMPL, buffer, count, param,
                           length))
        return NULL;
    fr_channel *channel =
        ep->channel; /* only now is it known that no other thread can change this */
    return fr_likely(channel && *length < channel->short_limit && !fr_worker_inherited(ep->worker))
               ? channel
               : NULL;
}

/* fr_call_shortcut() for a caller that cannot take a request, so that connecting is worth a try. */
fr_channel *fr_call_forced_shortcut(fr_ep *ep, uint64_t feature, const void *buffer, size_t count,
                                    const ucp_request_param_t *param, size_t *length);

/* Either of those, for a send that is short enough to gain by it or has no choice. */
FR_INLINE fr_channel *fr_call_send_shortcut(fr_ep *ep, uint64_t feature, const void *buffer,
                                            size_t count, const ucp_request_param_t *param,
                                            size_t *length)
{
    fr_channel *channel = fr_call_shortcut(ep, feature, buffer, count, param, length);
    if (fr_likely(channel && *length < channel->quick_limit))
        return channel;
    return fr_call_forced_shortcut(ep, feature, buffer, count, param, length);
}

/* Null if the pool must grow first. Without FR_REQUEST_STARTING, the call must leave it waiting. */
FR_INLINE fr_request *fr_call_take_request(fr_worker *worker, const ucp_request_param_t *param,
                                           fr_request_kind kind, unsigned flags)
{
    uint32_t attributes = param->op_attr_mask;
    fr_request *request;
    if (fr_unlikely(attributes & UCP_OP_ATTR_FIELD_REQUEST)) {
        request = fr_request_of(param->request);
        request->pool = &worker->channels.requests;
        flags |= FR_REQUEST_EXTERNAL;
    } else if (fr_likely(worker->channels.requests.free)) {
        request = fr_request_pop(&worker->channels.requests);
    } else {
        return NULL;
    }
    if ((attributes & UCP_OP_ATTR_FIELD_CALLBACK) && param->cb.send) {
        flags |= FR_REQUEST_CALLBACK | (attributes & FR_OP_ATTR_LEGACY ? FR_REQUEST_LEGACY : 0);
        request->callback = (void (*)(void))param->cb.send;
        request->user_data = attributes & UCP_OP_ATTR_FIELD_USER_DATA ? param->user_data : NULL;
    }
    fr_request_reset(request, kind, flags);
    return request;
}

/* Null if memory has run out. */
FR_INLINE fr_request *fr_call_begin(fr_worker *worker, const ucp_request_param_t *param,
                                    fr_request_kind kind)
{
    if (fr_unlikely(!worker->channels.requests.free) &&
        !(param->op_attr_mask & UCP_OP_ATTR_FIELD_REQUEST) &&
        !fr_request_pool_grow(&worker->channels.requests))
        return NULL;
    return fr_call_take_request(worker, param, kind, FR_REQUEST_STARTING);
}

/* For a request that never got going: there will be no callback. */
ucs_status_ptr_t fr_call_refuse(fr_request *request, ucs_status_t status);

/* Logs, and returns the error for a call on a worker that fr_worker_inherited(). */
ucs_status_t fr_call_refuse_child(void);

/* Logs and returns an error unless the context has one of these features. */
ucs_status_t fr_call_check_feature(const fr_worker *worker, uint64_t features);

/* What the caller says of a buffer's memory, by its type or by a handle that covers it. */
ucs_memory_type_t fr_call_claimed_type(const ucp_request_param_t *param, const void *buffer);

ucs_status_t fr_call_open_any(fr_request *request, uint64_t feature, const void *buffer,
                              size_t count, const ucp_request_param_t *param, bool receiving);

/* Checks the feature, and opens the request's cursor on whichever memory the buffer is in. */
FR_INLINE ucs_status_t fr_call_open(fr_request *request, uint64_t feature, const void *buffer,
                                    size_t count, const ucp_request_param_t *param, bool receiving)
{
    size_t length;
    if (fr_unlikely(!fr_call_is_plain(param, buffer, count, &length) ||
                    !(fr_worker_of(request)->features & feature)))
        return fr_call_open_any(request, feature, buffer, count, param, receiving);
    fr_cursor_span(&request->data, buffer, length);
    return UCS_OK;
}

/* Begins a request with data, for an endpoint that is ready. Returns null with `*failure` set. */
fr_request *fr_call_begin_on(fr_ep *ep, uint64_t feature, const void *buffer, size_t count,
                             const ucp_request_param_t *param, bool receiving,
                             ucs_status_ptr_t *failure);

/* Whether UCX_RNDV_SEND_NBR_THRESH applies to a send. As on UCX, it never does to device memory. */
static inline bool fr_call_wants_quick_end(const fr_request *request,
                                           const ucp_request_param_t *param)
{
    return (param->op_attr_mask & UCP_OP_ATTR_FLAG_FAST_CMPL) && request->data.layout != FR_DEVICE;
}

/* If the starting request is complete already, has it complete at the next progress instead. */
void fr_call_postpone(fr_request *request);

ucs_status_ptr_t fr_call_end_completed(fr_request *request, const ucp_request_param_t *param);

/* The value to return: the handle, or the status if the request is complete already. */
FR_INLINE ucs_status_ptr_t fr_call_end(fr_request *request, const ucp_request_param_t *param)
{
    request->flags &= ~(uint32_t)FR_REQUEST_STARTING;
    if (atomic_load_explicit(&request->status, memory_order_relaxed) == UCS_INPROGRESS)
        return fr_request_handle(request);
    return fr_call_end_completed(request, param);
}

/* Frees the context once it has been cleaned up and its workers are gone, in whichever order. */
void fr_call_release_context(fr_context *context);

/* Logs and returns an error inside a callback, where progress receives nothing. */
ucs_status_t fr_call_check_may_wait(fr_worker *worker);

/* Makes progress until a call's result is final, if it may, and frees its request. */
ucs_status_t fr_call_wait(fr_worker *worker, ucs_status_ptr_t result);

#endif
