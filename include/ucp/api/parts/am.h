/* Active messages, which need UCP_FEATURE_AM: each one runs a handler where it arrives. */
#ifndef FERRULE_UCP_AM_H
#define FERRULE_UCP_AM_H

#include <ucp/api/parts/request.h>

FERRULE_BEGIN_EXPORTS

enum ucp_send_am_flags {
    UCP_AM_SEND_FLAG_REPLY = UCS_BIT(0),       /* give the handler an endpoint to answer on */
    UCP_AM_SEND_FLAG_EAGER = UCS_BIT(1),       /* send the data with the header, at any size */
    UCP_AM_SEND_FLAG_RNDV = UCS_BIT(2),        /* send it only when asked, at any size */
    UCP_AM_SEND_FLAG_COPY_HEADER = UCS_BIT(3), /* the header need not outlive the call */
    UCP_AM_SEND_REPLY = UCP_AM_SEND_FLAG_REPLY
};

/* `header_length` is at most the worker's max_am_header. */
ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                 const void *buffer, size_t count,
                                 const ucp_request_param_t *param);

typedef enum {
    UCP_AM_RECV_ATTR_FIELD_REPLY_EP = UCS_BIT(0),
    UCP_AM_RECV_ATTR_FLAG_DATA = UCS_BIT(16), /* `data` may be kept */
    UCP_AM_RECV_ATTR_FLAG_RNDV = UCS_BIT(17)  /* `data` is a ticket for ucp_am_recv_data_nbx() */
} ucp_am_recv_attr_t;

typedef struct ucp_am_recv_param {
    uint64_t recv_attr; /* ucp_am_recv_attr_t */
    ucp_ep_h reply_ep;
} ucp_am_recv_param_t;

/*
 * Return UCS_OK to be done with the message. Under either flag above, UCS_INPROGRESS keeps `data`
 * for a later ucp_am_recv_data_nbx() or ucp_am_data_release(). The header cannot be kept.
 */
typedef ucs_status_t (*ucp_am_recv_callback_t)(void *arg, const void *header, size_t header_length,
                                               void *data, size_t length,
                                               const ucp_am_recv_param_t *param);

enum ucp_am_cb_flags {
    UCP_AM_FLAG_WHOLE_MSG = UCS_BIT(0),
    UCP_AM_FLAG_PERSISTENT_DATA = UCS_BIT(1) /* the handler may always keep `data` */
};

enum ucp_am_handler_param_field {
    UCP_AM_HANDLER_PARAM_FIELD_ID = UCS_BIT(0),
    UCP_AM_HANDLER_PARAM_FIELD_FLAGS = UCS_BIT(1),
    UCP_AM_HANDLER_PARAM_FIELD_CB = UCS_BIT(2),
    UCP_AM_HANDLER_PARAM_FIELD_ARG = UCS_BIT(3)
};

typedef struct ucp_am_handler_param {
    uint64_t field_mask;
    unsigned id;
    uint32_t flags;            /* enum ucp_am_cb_flags */
    ucp_am_recv_callback_t cb; /* null removes the handler */
    void *arg;
} ucp_am_handler_param_t;

ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t *param);

/* Brings a message's data into `buffer`, and uses up `data_desc`. */
ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data_desc, void *buffer,
                                      size_t count, const ucp_request_param_t *param);

void ucp_am_data_release(ucp_worker_h worker, void *data);

FERRULE_END_EXPORTS

#endif
