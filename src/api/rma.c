#include "proto/atomic.h"

#include <inttypes.h>

#include "api/call.h"

/* Where the access can be made with loads and stores, with no request; or null. */
FR_INLINE void *shortcut(const fr_ep *ep, const void *buffer, size_t count, uint64_t address,
                         const fr_rkey *key, unsigned prot, const ucp_request_param_t *param,
                         size_t *length)
{
    const fr_channel *channel = fr_call_shortcut(ep, UCP_FEATURE_RMA, buffer, count, param, length);
    return channel && key ? fr_rma_pointer(channel, key, address, *length, prot) : NULL;
}

FR_INLINE void count_access(const fr_channel *channel, bool is_get, size_t length)
{
    fr_record_count(channel, is_get ? FERRULE_BOARD_GOT : FERRULE_BOARD_PUT, length);
}

static FR_NOINLINE ucs_status_ptr_t refuse_stale(void)
{
    return UCS_STATUS_PTR(fr_rma_report_stale());
}

/*
 * Ends the call that starts an access. A failure that the call does not return itself is held by a
 * request, which the application may free unseen; so the next flush must report it too.
 */
static ucs_status_ptr_t end_access(fr_ep *ep, fr_request *request, ucs_status_t failure,
                                   const ucp_request_param_t *param)
{
    bool gives_request = fr_request_status(request) == UCS_INPROGRESS ||
                         (param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    if (fr_unlikely(UCS_STATUS_IS_ERR(failure)) && gives_request && ep->channel) {
        fr_flush_note_access(ep->channel); /* so that no earlier flush is taken to cover it */
        fr_flush_note_failure(ep->channel, failure);
    }
    return fr_call_end(request, param);
}

static ucs_status_t check_lists(const ucp_dt_local_sgl_t *local, size_t count,
                                const ucp_request_param_t *param)
{
    const uint64_t here = UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS;
    const uint64_t there = UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS | UCP_DT_REMOTE_SGL_FIELD_RKEYS;
    const ucp_dt_remote_sgl_t *remote = FR_OP_FIELD(param, UCP_OP_ATTR_FIELD_REMOTE, remote, NULL);
    FR_REQUIRE(
        local && (local->field_mask & here) == here && remote &&
            (remote->field_mask & there) == there,
        "a scatter-gather list needs local buffers and lengths, and remote addresses and keys");
    FR_REQUIRE(FR_OP_FIELD(param, UCP_OP_ATTR_FIELD_REMOTE_COUNT, remote_count, count) == count,
               "a scatter-gather list needs as many remote entries as local ones");
    if (local->field_mask & (UCP_DT_LOCAL_SGL_FIELD_COUNTS | UCP_DT_LOCAL_SGL_FIELD_STRIDES))
        return fr_fail(UCS_ERR_UNSUPPORTED, "strided scatter-gather entries are not supported");
    for (size_t i = 0; i < count; i++) {
        FR_REQUIRE(!(remote->field_mask & UCP_DT_REMOTE_SGL_FIELD_LENGTHS) ||
                       remote->lengths[i] == local->lengths[i],
                   "scatter-gather entry %zu has different local and remote lengths", i);
        FR_REQUIRE(!local->lengths[i] || (local->buffers[i] && remote->rkeys[i]),
                   "scatter-gather entry %zu has no buffer or no key", i);
    }
    return UCS_OK;
}

static void start_access(fr_channel *channel, fr_request *request, fr_rkey *key, uint64_t address,
                         bool is_get)
{
    count_access(channel, is_get, request->data.length);
    if (is_get)
        fr_rma_get(channel, request, key, address);
    else
        fr_rma_put(channel, request, key, address);
}

/* A scatter-gather list is an access for each entry, under one request. */
static ucs_status_ptr_t transfer_list(fr_ep *ep, const ucp_dt_local_sgl_t *local, size_t count,
                                      const ucp_request_param_t *param, bool is_get)
{
    fr_request *whole = fr_call_begin(ep->worker, param, FR_REQUEST_SEND);
    if (!whole)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    ucs_status_t status = fr_call_check_feature(ep->worker, UCP_FEATURE_RMA);
    if (status == UCS_OK)
        status = check_lists(local, count, param);
    if (status == UCS_OK)
        status = fr_ep_ready(ep);
    if (status == UCS_OK && (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL))
        status = UCS_ERR_NO_RESOURCE;
    if (status != UCS_OK)
        return fr_call_refuse(whole, status);

    const ucp_dt_remote_sgl_t *remote = param->remote;
    fr_request_begin_parts(whole);
    fr_request *part;
    for (size_t i = 0; i < count && ep->channel && (part = fr_request_add_part(whole)); i++) {
        part->flags |= FR_REQUEST_ONE_OF_MANY;
        fr_cursor_span(&part->data, local->buffers[i], local->lengths[i]);
        if (!fr_call_is_on_host(param))
            status = fr_device_cursor_detect(&part->data, &ep->worker->context->memory,
                                             fr_call_claimed_type(param, local->buffers[i]));
        if (status == UCS_OK)
            start_access(ep->channel, part, remote->rkeys[i], remote->remote_addrs[i], is_get);
        else
            fr_request_complete(part, status);
    }
    fr_request_end_parts(whole);
    if (fr_request_status(whole) != UCS_INPROGRESS)
        return end_access(ep, whole, whole->result, param);
    /* An entry that is under way has been counted, so no earlier flush covers this failure. */
    if (whole->result != UCS_OK && ep->channel)
        fr_flush_note_failure(ep->channel, whole->result);
    return fr_call_end(whole, param);
}

static FR_NOINLINE ucs_status_ptr_t transfer(fr_ep *ep, const void *buffer, size_t count,
                                             uint64_t address, fr_rkey *key,
                                             const ucp_request_param_t *param, bool is_get)
{
    if ((fr_call_datatype(param) & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_SGL)
        return transfer_list(ep, buffer, count, param, is_get);
    size_t length;
    fr_channel *channel = fr_call_shortcut(ep, UCP_FEATURE_RMA, buffer, count, param, &length);
    if (channel && key && !is_get && fr_rma_delegate(channel, buffer, length, key, address)) {
        count_access(channel, false, length);
        return NULL;
    }
    channel = fr_call_forced_shortcut(ep, UCP_FEATURE_RMA, buffer, count, param, &length);
    if (channel && key &&
        (is_get ? fr_rma_get_now(channel, (void *)buffer, length, key, address)
                : fr_rma_put_now(channel, buffer, length, key, address))) {
        count_access(channel, is_get, length);
        return NULL;
    }

    ucs_status_ptr_t failure;
    fr_request *request =
        fr_call_begin_on(ep, UCP_FEATURE_RMA, buffer, count, param, is_get, &failure);
    if (!request)
        return failure;
    if (!key && request->data.length)
        return fr_call_refuse(request, fr_fail(UCS_ERR_INVALID_PARAM, "a remote key is null"));
    if (param->op_attr_mask & UCP_OP_ATTR_FLAG_MULTI_SEND)
        request->flags |= FR_REQUEST_ONE_OF_MANY;
    start_access(ep->channel, request, key, address, is_get);
    return end_access(ep, request, fr_request_status(request), param);
}

FR_INLINE ucs_status_ptr_t put_or_get(fr_ep *ep, const void *buffer, size_t count, uint64_t address,
                                      fr_rkey *key, const ucp_request_param_t *param, bool is_get)
{
    size_t length;
    void *there =
        shortcut(ep, buffer, count, address, key, is_get ? FR_READ : FR_WRITE, param, &length);
    if (fr_unlikely(!there))
        return transfer(ep, buffer, count, address, key, param, is_get);
    count_access(ep->channel, is_get, length);
    fr_copy(is_get ? (void *)buffer : there, is_get ? there : buffer, length);
    return is_get && fr_unlikely(!fr_rkey_was_valid(key)) ? refuse_stale() : NULL;
}

/* Apart, because saving registers around the lock would be a fifth of an access without one. */
static FR_NOINLINE ucs_status_ptr_t put_or_get_locked(fr_ep *ep, const void *buffer, size_t count,
                                                      uint64_t address, fr_rkey *key,
                                                      const ucp_request_param_t *param, bool is_get)
{
    fr_worker *worker = ep->worker;
    fr_lock_acquire(&worker->lock);
    ucs_status_ptr_t result = put_or_get(ep, buffer, count, address, key, param, is_get);
    fr_lock_release(&worker->lock);
    return result;
}

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    if (fr_unlikely(ep->worker->threaded))
        return put_or_get_locked(ep, buffer, count, remote_addr, rkey, param, false);
    return put_or_get(ep, buffer, count, remote_addr, rkey, param, false);
}

ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    if (fr_unlikely(ep->worker->threaded))
        return put_or_get_locked(ep, buffer, count, remote_addr, rkey, param, true);
    return put_or_get(ep, buffer, count, remote_addr, rkey, param, true);
}

FR_INLINE uint64_t atomic_feature(const fr_atomic *atomic)
{
    return atomic->size == 4 ? UCP_FEATURE_AMO32 : UCP_FEATURE_AMO64;
}

FR_INLINE ucs_status_t check_atomic(fr_atomic *atomic, const void *buffer, size_t count,
                                    uint64_t address, const fr_rkey *key, const void *reply,
                                    ucp_datatype_t datatype)
{
    size_t size = atomic->size = datatype >> UCP_DATATYPE_SHIFT;
    bool swaps =
        atomic->operation == UCP_ATOMIC_OP_SWAP || atomic->operation == UCP_ATOMIC_OP_CSWAP;
    FR_REQUIRE(fr_datatype_is_contiguous(datatype) && (size == 4 || size == 8) && count == 1,
               "an atomic operation takes one element of a contiguous datatype of 4 or 8 bytes");
    FR_REQUIRE((unsigned)atomic->operation < UCP_ATOMIC_OP_LAST, "there is no atomic operation %d",
               atomic->operation);
    FR_REQUIRE(buffer && key, "an atomic operation's operand or key is null");
    FR_REQUIRE(reply || !swaps, "an atomic swap needs UCP_OP_ATTR_FIELD_REPLY_BUFFER");
    FR_REQUIRE(!(address & (size - 1)),
               "an atomic operation's address, 0x%" PRIx64 ", is not a multiple of %zu", address,
               size);
    return UCS_OK;
}

FR_INLINE const void *replacement_of(const void *buffer, const void *reply,
                                     const ucp_request_param_t *param)
{
    return param->op_attr_mask & FR_OP_ATTR_OPERAND_PAIR ? (const uint64_t *)buffer + 1 : reply;
}

static ucs_status_t fetch_operand(fr_memory *memory, const void *buffer, size_t size,
                                  uint64_t *value)
{
    fr_location location;
    ucs_status_t status = fr_memory_locate(memory, buffer, UCS_MEMORY_TYPE_UNKNOWN, &location);
    *value = 0;
    if (status == UCS_OK && location.device)
        return fr_memory_copy(&location, value, buffer, size); /* little-endian */
    if (status == UCS_OK)
        *value = fr_atomic_load(buffer, size);
    return status;
}

/*
 * An atomic that fetches nothing and cannot leave at once must return a request, or a program would
 * take it for done. But OpenSHMEM neither waits for that nor frees it. So a caller that has no use
 * for a request of its own is given the endpoint's shared one, which cannot leak.
 */
static bool wants_own_request(const fr_request *request, const ucp_request_param_t *param)
{
    return (request->flags & (FR_REQUEST_CALLBACK | FR_REQUEST_EXTERNAL)) ||
           (param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL) ||
           fr_worker_of(request)->context->request_size;
}

/* `channel` is set if the call may finish at once, with a reply that is on the host. */
FR_INLINE ucs_status_ptr_t start_atomic(fr_ep *ep, const fr_channel *channel,
                                        const fr_atomic *atomic, uint64_t address,
                                        const fr_rkey *key, void *reply,
                                        const ucp_request_param_t *param)
{
    void *word =
        channel ? fr_rma_pointer(channel, key, address, atomic->size, FR_READ | FR_WRITE) : NULL;
    if (fr_likely(word)) {
        fr_record_count(channel, FERRULE_BOARD_ATOMIC, atomic->size);
        uint64_t old = fr_atomic_apply(atomic, word);
        if (!reply)
            return NULL;
        fr_atomic_store(reply, old, atomic->size);
        return fr_likely(fr_rkey_was_valid(key)) ? NULL : refuse_stale();
    }

    ucs_status_ptr_t failure;
    fr_request *request =
        fr_call_begin_on(ep, atomic_feature(atomic), reply, reply ? 1 : 0, param, true, &failure);
    if (!request)
        return failure;
    fr_atomic_start(ep->channel, request, key, address, atomic,
                    param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
    if (ep->channel && fr_request_status(request) != UCS_ERR_NO_RESOURCE)
        fr_record_count(ep->channel, FERRULE_BOARD_ATOMIC, atomic->size);
    if (reply || fr_request_status(request) != UCS_INPROGRESS || wants_own_request(request, param))
        return end_access(ep, request, fr_request_status(request), param);
    fr_call_end(request, param);
    return fr_request_handle(fr_ep_share_request(ep, request));
}

FR_INLINE const fr_channel *atomic_shortcut(const fr_ep *ep, const fr_atomic *atomic,
                                            const ucp_request_param_t *param)
{
    return fr_call_may_finish_at_once(ep->worker, atomic_feature(atomic), param) ? ep->channel
                                                                                 : NULL;
}

static FR_NOINLINE ucs_status_ptr_t atomic_from_anywhere(fr_ep *ep, fr_atomic atomic,
                                                         const void *buffer, uint64_t address,
                                                         const fr_rkey *key, void *reply,
                                                         const ucp_request_param_t *param)
{
    fr_worker *worker = ep->worker;
    fr_memory *memory = &worker->context->memory;
    ucs_status_t status = fr_memory_check_type(fr_call_claimed_type(param, buffer));
    if (status == UCS_OK)
        status = fetch_operand(memory, buffer, atomic.size, &atomic.operand);
    if (status == UCS_OK && atomic.operation == UCP_ATOMIC_OP_CSWAP)
        status = fetch_operand(memory, replacement_of(buffer, reply, param), atomic.size,
                               &atomic.replacement);
    if (status != UCS_OK)
        return UCS_STATUS_PTR(status);

    bool plain = !reply || fr_memory_detect(reply).type == UCS_MEMORY_TYPE_HOST;
    fr_worker_lock(worker);
    ucs_status_ptr_t result = start_atomic(ep, plain ? atomic_shortcut(ep, &atomic, param) : NULL,
                                           &atomic, address, key, reply, param);
    fr_worker_unlock(worker);
    return result;
}

ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t *param)
{
    void *reply = FR_OP_FIELD(param, UCP_OP_ATTR_FIELD_REPLY_BUFFER, reply_buffer, NULL);
    fr_atomic atomic = {.operation = opcode};
    ucs_status_t status =
        check_atomic(&atomic, buffer, count, remote_addr, rkey, reply, fr_call_datatype(param));
    if (fr_unlikely(status != UCS_OK))
        return UCS_STATUS_PTR(status);
    if (fr_unlikely(!fr_call_is_on_host(param)))
        return atomic_from_anywhere(ep, atomic, buffer, remote_addr, rkey, reply, param);
    atomic.operand = fr_atomic_load(buffer, atomic.size);
    if (opcode == UCP_ATOMIC_OP_CSWAP)
        atomic.replacement = fr_atomic_load(replacement_of(buffer, reply, param), atomic.size);

    fr_worker *worker = ep->worker;
    fr_worker_lock(worker);
    ucs_status_ptr_t result = start_atomic(ep, atomic_shortcut(ep, &atomic, param), &atomic,
                                           remote_addr, rkey, reply, param);
    fr_worker_unlock(worker);
    return result;
}
