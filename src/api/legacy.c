/* The calls that UCP has replaced by `_nbx` ones, written in terms of those. */
#include "api/call.h"

static const ucp_request_param_t no_param;

/* Points at parameters that last until the end of the enclosing block. */
#define WITH_CALLBACK(type, callback, call_flags)                                                  \
    (&(ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |                           \
                                            UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_FLAGS | \
                                            FR_OP_ATTR_LEGACY,                                     \
                            .flags = (call_flags),                                                 \
                            .cb.send = (ucp_send_nbx_callback_t)(void (*)(void))(callback),        \
                            .datatype = (type)})

/* These receives always return a request, since only its callback can say what arrived. */
static ucp_request_param_t for_tag_receive(ucp_datatype_t datatype,
                                           ucp_tag_recv_callback_t callback)
{
    ucp_request_param_t param = *WITH_CALLBACK(datatype, callback, 0);
    param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    return param;
}

static ucp_request_param_t with_request(ucp_datatype_t datatype, void *request, uint32_t attributes)
{
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
                                                 UCP_OP_ATTR_FIELD_REQUEST | attributes,
                                 .request = request,
                                 .datatype = datatype};
}

/* For operations whose completion only a flush will show. */
static ucs_status_t detach_request(ucs_status_ptr_t result)
{
    ucp_request_free(result);
    return UCS_PTR_STATUS(result);
}

/* Requests, workers and endpoints */

int ucp_request_is_completed(void *request)
{
    return ucp_request_check_status(request) != UCS_INPROGRESS;
}

ucs_status_t ucp_request_test(void *request, ucp_tag_recv_info_t *info)
{
    bool has_info = fr_request_of(request)->kind == FR_REQUEST_TAG_RECV;
    return ucp_tag_recv_request_test(request, has_info ? info : NULL);
}

ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t **address_p,
                                    size_t *address_length_p)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status = ucp_worker_query(worker, &attr);
    if (status == UCS_OK) {
        *address_p = attr.address;
        *address_length_p = attr.address_length;
    }
    return status;
}

ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned flags, ucp_send_callback_t cb)
{
    return ucp_worker_flush_nbx(worker, WITH_CALLBACK(0, cb, flags));
}

ucs_status_t ucp_worker_flush(ucp_worker_h worker)
{
    return fr_call_wait(worker, ucp_worker_flush_nbx(worker, &no_param));
}

ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned flags, ucp_send_callback_t cb)
{
    return ucp_ep_flush_nbx(ep, WITH_CALLBACK(0, cb, flags));
}

ucs_status_t ucp_ep_flush(ucp_ep_h ep)
{
    return fr_call_wait(ep->worker, ucp_ep_flush_nbx(ep, &no_param));
}

ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode)
{
    unsigned flags = mode == UCP_EP_CLOSE_MODE_FORCE ? UCP_EP_CLOSE_FLAG_FORCE : 0;
    return ucp_ep_close_nbx(ep, WITH_CALLBACK(0, NULL, flags));
}

ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep)
{
    return ucp_ep_close_nbx(ep, &no_param);
}

void ucp_ep_destroy(ucp_ep_h ep)
{
    fr_worker *worker = ep->worker;
    fr_call_wait(worker, ucp_disconnect_nb(ep));
}

/* Tags */

ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_send_callback_t cb)
{
    return ucp_tag_send_nbx(ep, buffer, count, tag, WITH_CALLBACK(datatype, cb, 0));
}

ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, void *req)
{
    ucp_request_param_t param = with_request(datatype, req, UCP_OP_ATTR_FLAG_FAST_CMPL);
    ucs_status_ptr_t result = ucp_tag_send_nbx(ep, buffer, count, tag, &param);
    return UCS_PTR_STATUS(result);
}

ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                      ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t cb)
{
    return ucp_tag_send_sync_nbx(ep, buffer, count, tag, WITH_CALLBACK(datatype, cb, 0));
}

ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                                 ucp_tag_recv_callback_t cb)
{
    ucp_request_param_t param = for_tag_receive(datatype, cb);
    return ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask, &param);
}

ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask, void *req)
{
    ucp_request_param_t param = with_request(datatype, req, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    ucs_status_ptr_t result = ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask, &param);
    return UCS_PTR_IS_ERR(result) ? UCS_PTR_RAW_STATUS(result) : UCS_OK;
}

ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                     ucp_datatype_t datatype, ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t cb)
{
    ucp_request_param_t param = for_tag_receive(datatype, cb);
    return ucp_tag_msg_recv_nbx(worker, buffer, count, message, &param);
}

/* Active messages and streams */

/* Always eager, so that its handler is called in the order of sending. */
ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void *buffer, size_t count,
                                ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags)
{
    unsigned protocol = flags & UCP_AM_SEND_FLAG_RNDV ? 0 : UCP_AM_SEND_FLAG_EAGER;
    return ucp_am_send_nbx(ep, id, NULL, 0, buffer, count,
                           WITH_CALLBACK(datatype, cb, flags | protocol));
}

ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags)
{
    return ucp_stream_send_nbx(ep, buffer, count, WITH_CALLBACK(datatype, cb, flags));
}

ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_stream_recv_callback_t cb,
                                    size_t *length, unsigned flags)
{
    return ucp_stream_recv_nbx(ep, buffer, count, length, WITH_CALLBACK(datatype, cb, flags));
}

/* Remote memory */

ucs_status_t ucp_rkey_pack(ucp_context_h context, ucp_mem_h memh, void **rkey_buffer_p,
                           size_t *size_p)
{
    (void)context;
    return ucp_memh_pack(memh, NULL, rkey_buffer_p, size_p);
}

void ucp_rkey_buffer_release(void *rkey_buffer)
{
    ucp_memh_buffer_release(rkey_buffer, NULL);
}

ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    return ucp_put_nbx(ep, buffer, length, remote_addr, rkey,
                       WITH_CALLBACK(ucp_dt_make_contig(1), cb, 0));
}

ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey)
{
    return detach_request(ucp_put_nbx(ep, buffer, length, remote_addr, rkey, &no_param));
}

ucs_status_t ucp_put(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    if (fr_call_check_may_wait(ep->worker) != UCS_OK)
        return UCS_ERR_BUSY;
    return fr_call_wait(ep->worker, ucp_put_nbx(ep, buffer, length, remote_addr, rkey, &no_param));
}

ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    return ucp_get_nbx(ep, buffer, length, remote_addr, rkey,
                       WITH_CALLBACK(ucp_dt_make_contig(1), cb, 0));
}

ucs_status_t ucp_get_nbi(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey)
{
    return detach_request(ucp_get_nbx(ep, buffer, length, remote_addr, rkey, &no_param));
}

ucs_status_t ucp_get(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    if (fr_call_check_may_wait(ep->worker) != UCS_OK)
        return UCS_ERR_BUSY;
    return fr_call_wait(ep->worker, ucp_get_nbx(ep, buffer, length, remote_addr, rkey, &no_param));
}

/* Atomics. A 32-bit operand is the low half of `value`, which on little-endian is its start. */

ucs_status_t ucp_atomic_post(ucp_ep_h ep, ucp_atomic_post_op_t opcode, uint64_t value,
                             size_t op_size, uint64_t remote_addr, ucp_rkey_h rkey)
{
    static const ucp_atomic_op_t operations[] = {UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND,
                                                 UCP_ATOMIC_OP_OR, UCP_ATOMIC_OP_XOR};
    FR_REQUIRE((unsigned)opcode < fr_count_of(operations), "there is no atomic operation %d",
               opcode);
    ucp_request_param_t param = *WITH_CALLBACK(ucp_dt_make_contig(op_size), NULL, 0);
    ucs_status_t status = detach_request(
        ucp_atomic_op_nbx(ep, operations[opcode], &value, 1, remote_addr, rkey, &param));
    return status == UCS_INPROGRESS ? UCS_OK : status;
}

/* ucp_atomic_fetch_op_t and ucp_atomic_op_t list the operations in the same order. */
ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, uint64_t value,
                                     void *result, size_t op_size, uint64_t remote_addr,
                                     ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    ucp_request_param_t param = *WITH_CALLBACK(ucp_dt_make_contig(op_size), cb, 0);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.reply_buffer = result;
    return ucp_atomic_op_nbx(ep, (ucp_atomic_op_t)opcode, &value, 1, remote_addr, rkey, &param);
}

static ucs_status_t fetch(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, uint64_t value, void *result,
                          size_t size, uint64_t address, ucp_rkey_h rkey)
{
    if (fr_call_check_may_wait(ep->worker) != UCS_OK)
        return UCS_ERR_BUSY;
    return fr_call_wait(ep->worker,
                        ucp_atomic_fetch_nb(ep, opcode, value, result, size, address, rkey, NULL));
}

/* The new value cannot go by way of `result`, which may be on a device. */
static ucs_status_t compare_swap(ucp_ep_h ep, uint64_t compare, uint64_t swap, void *result,
                                 size_t size, uint64_t address, ucp_rkey_h rkey)
{
    if (fr_call_check_may_wait(ep->worker) != UCS_OK)
        return UCS_ERR_BUSY;
    const uint64_t operands[] = {compare, swap};
    ucp_request_param_t param = *WITH_CALLBACK(ucp_dt_make_contig(size), NULL, 0);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER | FR_OP_ATTR_OPERAND_PAIR;
    param.reply_buffer = result;
    return fr_call_wait(
        ep->worker, ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_CSWAP, operands, 1, address, rkey, &param));
}

ucs_status_t ucp_atomic_add32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey)
{
    return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, add, sizeof add, remote_addr, rkey);
}

ucs_status_t ucp_atomic_add64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey)
{
    return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, add, sizeof add, remote_addr, rkey);
}

ucs_status_t ucp_atomic_fadd32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t *result)
{
    return fetch(ep, UCP_ATOMIC_FETCH_OP_FADD, add, result, sizeof *result, remote_addr, rkey);
}

ucs_status_t ucp_atomic_fadd64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t *result)
{
    return fetch(ep, UCP_ATOMIC_FETCH_OP_FADD, add, result, sizeof *result, remote_addr, rkey);
}

ucs_status_t ucp_atomic_swap32(ucp_ep_h ep, uint32_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t *result)
{
    return fetch(ep, UCP_ATOMIC_FETCH_OP_SWAP, swap, result, sizeof *result, remote_addr, rkey);
}

ucs_status_t ucp_atomic_swap64(ucp_ep_h ep, uint64_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t *result)
{
    return fetch(ep, UCP_ATOMIC_FETCH_OP_SWAP, swap, result, sizeof *result, remote_addr, rkey);
}

ucs_status_t ucp_atomic_cswap32(ucp_ep_h ep, uint32_t compare, uint32_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint32_t *result)
{
    return compare_swap(ep, compare, swap, result, sizeof *result, remote_addr, rkey);
}

ucs_status_t ucp_atomic_cswap64(ucp_ep_h ep, uint64_t compare, uint64_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint64_t *result)
{
    return compare_swap(ep, compare, swap, result, sizeof *result, remote_addr, rkey);
}
