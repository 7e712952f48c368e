#include "proto/tag.h"

#include "api/call.h"

static FR_NOINLINE ucs_status_ptr_t send_by_request(fr_ep *ep, const void *buffer, size_t count,
                                                    ucp_tag_t tag, const ucp_request_param_t *param,
                                                    bool synchronous)
{
    ucs_status_ptr_t failure;
    fr_request *request =
        fr_call_begin_on(ep, UCP_FEATURE_TAG, buffer, count, param, false, &failure);
    if (!request)
        return failure;
    fr_send_mode mode = fr_call_wants_quick_end(request, param) ? FR_MODE_QUICK : FR_MODE_PLAIN;
    fr_tag_send(ep->channel, request, tag, synchronous ? FR_MODE_SYNC : mode);
    return fr_call_end(request, param);
}

static FR_NOINLINE ucs_status_ptr_t send_message(fr_ep *ep, const void *buffer, size_t count,
                                                 ucp_tag_t tag, const ucp_request_param_t *param)
{
    fr_worker *worker = ep->worker;
    fr_worker_lock(worker);
    size_t length;
    fr_channel *channel = fr_call_send_shortcut(ep, UCP_FEATURE_TAG, buffer, count, param, &length);
    bool quickly = param->op_attr_mask & UCP_OP_ATTR_FLAG_FAST_CMPL;
    bool eager = channel && (length < channel->quick_limit ||
                             length < fr_channel_rendezvous_from(channel, quickly));
    ucs_status_ptr_t result = NULL;
    if (fr_unlikely(!eager || !fr_tag_send_now(channel, buffer, length, tag, false)))
        result = send_by_request(ep, buffer, count, tag, param, false);
    fr_worker_unlock(worker);
    return result;
}

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param)
{
    size_t length;
    fr_channel *channel = fr_call_short_send(ep, UCP_FEATURE_TAG, buffer, count, param, &length);
    if (fr_likely(channel && fr_tag_send_now(channel, buffer, length, tag, true)))
        return fr_channel_notify_short(channel);
    return send_message(ep, buffer, count, tag, param);
}

ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                       const ucp_request_param_t *param)
{
    fr_worker *worker = ep->worker;
    fr_worker_lock(worker);
    ucs_status_ptr_t result = send_by_request(ep, buffer, count, tag, param, true);
    fr_worker_unlock(worker);
    return result;
}

static FR_NOINLINE ucs_status_ptr_t receive_by_request(fr_worker *worker, void *buffer,
                                                       size_t count, ucp_tag_t tag, ucp_tag_t mask,
                                                       fr_message *message,
                                                       const ucp_request_param_t *param)
{
    fr_request *request = fr_call_begin(worker, param, FR_REQUEST_TAG_RECV);
    if (fr_unlikely(!request))
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);

    ucs_status_t status = fr_call_open(request, UCP_FEATURE_TAG, buffer, count, param, true);
    if (fr_unlikely(status != UCS_OK))
        return fr_call_refuse(request, status);
    if (fr_unlikely(param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) &&
        !fr_tag_completes_at_once(
            message ? message : fr_unexpected_find(&fr_tags_of(worker)->unexpected, tag, mask)))
        return fr_call_refuse(request, UCS_ERR_NO_RESOURCE);

    if (message) {
        fr_list_detach(&message->node);
        fr_tag_deliver(worker, message, request);
    } else {
        fr_tag_receive(worker, request, tag, mask);
        /*
         * MPICH finishes setting up an any-source receive only after this call, and loses a
         * callback that comes sooner. A receive without wildcards is called back as on UCX.
         */
        if (fr_unlikely(mask != UINT64_MAX) && (request->flags & FR_REQUEST_CALLBACK) &&
            (param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL))
            fr_call_postpone(request);
    }
    return fr_call_end(request, param);
}

FR_INLINE bool needs_no_request(const fr_worker *worker, const fr_message *message,
                                const void *buffer, size_t count, const ucp_request_param_t *param)
{
    size_t length;
    return fr_tag_completes_at_once(message) &&
           fr_call_may_receive_at_once(worker, UCP_FEATURE_TAG, buffer, count, param, &length) &&
           message->length <= length;
}

/* Takes the `probed` message if there is one, and otherwise whatever matches. */
FR_INLINE ucs_status_ptr_t receive(fr_worker *worker, void *buffer, size_t count, ucp_tag_t tag,
                                   ucp_tag_t mask, fr_message *probed,
                                   const ucp_request_param_t *param)
{
    if (fr_worker_inherited(worker))
        return UCS_STATUS_PTR(fr_call_refuse_child());
    fr_worker_lock(worker);
    ucs_status_ptr_t result = NULL;
    fr_message *message =
        probed ? probed : fr_unexpected_oldest_if(&fr_tags_of(worker)->unexpected, tag, mask);
    if (needs_no_request(worker, message, buffer, count, param)) {
        if (probed)
            fr_list_remove(&message->node);
        else
            fr_unexpected_remove(&fr_tags_of(worker)->unexpected, message);
        if (FR_OP_FIELD(param, UCP_OP_ATTR_FIELD_RECV_INFO, recv_info.tag_info, NULL))
            *param->recv_info.tag_info = (ucp_tag_recv_info_t){message->tag, message->length};
        fr_tag_collect(worker, message, buffer);
    } else {
        result = receive_by_request(worker, buffer, count, tag, mask, probed, param);
    }
    fr_worker_unlock(worker);
    return result;
}

static FR_NOINLINE ucs_status_ptr_t receive_match(fr_worker *worker, void *buffer, size_t count,
                                                  ucp_tag_t tag, ucp_tag_t mask,
                                                  const ucp_request_param_t *param)
{
    return receive(worker, buffer, count, tag, mask, NULL, param);
}

ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void *buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t *param)
{
    size_t length;
    fr_request *request = NULL;
    if (fr_call_is_simple(worker, UCP_FEATURE_TAG, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL, buffer, count,
                          param, &length) &&
        fr_likely(fr_list_empty(&fr_tags_of(worker)->unexpected.list)))
        request = fr_call_take_request(worker, param, FR_REQUEST_TAG_RECV, 0);
    if (fr_unlikely(!request))
        return receive_match(worker, buffer, count, tag, tag_mask, param);

    fr_cursor_span(&request->data, buffer, length);
    fr_posted_add(&fr_tags_of(worker)->posted, request, tag, tag_mask);
    return fr_request_handle(request);
}

ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void *buffer, size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t *param)
{
    if (!message)
        return UCS_STATUS_PTR(fr_fail(UCS_ERR_INVALID_PARAM, "a message handle is null"));
    return receive(worker, buffer, count, 0, 0, message, param);
}

ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                   int remove, ucp_tag_recv_info_t *info)
{
    fr_worker_lock(worker);
    fr_message *message = fr_matcher_probe(fr_tags_of(worker), tag, tag_mask);
    if (message && info)
        *info = (ucp_tag_recv_info_t){message->tag, message->length};
    if (message && remove) {
        fr_unexpected_remove(&fr_tags_of(worker)->unexpected, message);
        fr_message_hand_out(worker, message);
    }
    fr_worker_unlock(worker);
    return message;
}
