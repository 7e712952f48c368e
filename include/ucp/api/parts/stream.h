/* Streams, which need UCP_FEATURE_STREAM: ordered bytes between two endpoints. */
#ifndef FERRULE_UCP_STREAM_H
#define FERRULE_UCP_STREAM_H

#include <ucp/api/parts/request.h>

FERRULE_BEGIN_EXPORTS

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param);

typedef enum {
    UCP_STREAM_RECV_FLAG_WAITALL = UCS_BIT(0) /* finish only when the buffer is full */
} ucp_stream_recv_flags_t;

/* Finishes on one whole element or more. `length`, in bytes, is set if it finishes at once. */
ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                     const ucp_request_param_t *param);

/* Like ucp_request_check_status(), and gives the length once the receive has finished. */
ucs_status_t ucp_stream_recv_request_test(void *request, size_t *length_p);

/* Lends the next bytes in place, until they are released. Null means that none have arrived. */
ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length);
void ucp_stream_data_release(ucp_ep_h ep, void *data);

typedef struct ucp_stream_poll_ep {
    ucp_ep_h ep;
    void *user_data; /* the endpoint's */
    unsigned flags;
    uint8_t reserved[16];
} ucp_stream_poll_ep_t;

/* Lists endpoints that have bytes waiting. Returns how many, or a negative status. */
ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t *poll_eps, size_t max_eps,
                               unsigned flags);

FERRULE_END_EXPORTS

#endif
