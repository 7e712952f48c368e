/* One-sided operations on a peer's region. `remote_addr` is an address in the peer. */
#ifndef FERRULE_UCP_RMA_H
#define FERRULE_UCP_RMA_H

#include <ucp/api/parts/request.h>

FERRULE_BEGIN_EXPORTS

/* Finishes when `buffer` may be reused. Flush to know that the data has landed. */
ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param);

/* Finishes when the data is in `buffer`. */
ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param);

typedef enum {
    UCP_ATOMIC_OP_ADD,
    UCP_ATOMIC_OP_SWAP,
    UCP_ATOMIC_OP_CSWAP, /* if the target equals `buffer`, store what `reply_buffer` held */
    UCP_ATOMIC_OP_AND,
    UCP_ATOMIC_OP_OR,
    UCP_ATOMIC_OP_XOR,
    UCP_ATOMIC_OP_LAST
} ucp_atomic_op_t;

/*
 * Updates one aligned word with the operand in `buffer`. `count` is 1, and the datatype is
 * contiguous, of 4 or 8 bytes. Giving a reply buffer fetches the old value; both swaps need one.
 */
ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t *param);

FERRULE_END_EXPORTS

#endif
