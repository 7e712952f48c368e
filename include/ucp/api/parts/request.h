/* Requests, which stand for operations under way, and the options that every _nbx call takes. */
#ifndef FERRULE_UCP_REQUEST_H
#define FERRULE_UCP_REQUEST_H

#include <ucp/api/parts/handles.h>

FERRULE_BEGIN_EXPORTS

typedef struct ucp_tag_recv_info {
    ucp_tag_t sender_tag;
    size_t length; /* in bytes */
} ucp_tag_recv_info_t;

/* A completion callback runs once. It may start operations and free its request. */
typedef void (*ucp_send_nbx_callback_t)(void *request, ucs_status_t status, void *user_data);
typedef void (*ucp_tag_recv_nbx_callback_t)(void *request, ucs_status_t status,
                                            const ucp_tag_recv_info_t *tag_info, void *user_data);
typedef void (*ucp_stream_recv_nbx_callback_t)(void *request, ucs_status_t status, size_t length,
                                               void *user_data);
typedef void (*ucp_am_recv_data_nbx_callback_t)(void *request, ucs_status_t status, size_t length,
                                                void *user_data);

typedef enum {
    UCP_OP_ATTR_FIELD_REQUEST = UCS_BIT(0),
    UCP_OP_ATTR_FIELD_CALLBACK = UCS_BIT(1),
    UCP_OP_ATTR_FIELD_USER_DATA = UCS_BIT(2),
    UCP_OP_ATTR_FIELD_DATATYPE = UCS_BIT(3),
    UCP_OP_ATTR_FIELD_FLAGS = UCS_BIT(4),
    UCP_OP_ATTR_FIELD_REPLY_BUFFER = UCS_BIT(5),
    UCP_OP_ATTR_FIELD_MEMORY_TYPE = UCS_BIT(6),
    UCP_OP_ATTR_FIELD_RECV_INFO = UCS_BIT(7),
    UCP_OP_ATTR_FIELD_MEMH = UCS_BIT(8),
    UCP_OP_ATTR_FIELD_REMOTE_DATATYPE = UCS_BIT(9),
    UCP_OP_ATTR_FIELD_REMOTE = UCS_BIT(10),
    UCP_OP_ATTR_FIELD_REMOTE_COUNT = UCS_BIT(11),

    UCP_OP_ATTR_FLAG_NO_IMM_CMPL = UCS_BIT(16),    /* return a request even if already done */
    UCP_OP_ATTR_FLAG_FAST_CMPL = UCS_BIT(17),      /* a hint: the buffer is wanted back soon */
    UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL = UCS_BIT(18), /* finish now, or give UCS_ERR_NO_RESOURCE */
    UCP_OP_ATTR_FLAG_MULTI_SEND = UCS_BIT(19)      /* a hint: more sends will follow */
} ucp_op_attr_t;

typedef struct {
    uint32_t op_attr_mask; /* ucp_op_attr_t */
    uint32_t flags;        /* particular to each call */
    void *request;         /* the program's own memory: see ucp_context_attr_t.request_size */
    union {
        ucp_send_nbx_callback_t send; /* also for flush, close and one-sided operations */
        ucp_tag_recv_nbx_callback_t recv;
        ucp_stream_recv_nbx_callback_t recv_stream;
        ucp_am_recv_data_nbx_callback_t recv_am;
    } cb;
    ucp_datatype_t datatype; /* bytes unless given */
    void *user_data;
    void *reply_buffer; /* where an atomic operation puts the old value */
    ucs_memory_type_t memory_type;
    union {
        size_t *length;
        ucp_tag_recv_info_t *tag_info;
    } recv_info;    /* filled by a receive that finishes at once */
    ucp_mem_h memh; /* a region that contains the buffer */
    ucp_datatype_t remote_datatype;
    const void *remote; /* a ucp_dt_remote_sgl_t */
    size_t remote_count;
} ucp_request_param_t;

/* UCS_INPROGRESS, or how the operation ended. This makes no progress. */
ucs_status_t ucp_request_check_status(void *request);

/*
 * Withdraws a tagged receive that has not matched, which then ends with UCS_ERR_CANCELED. Any
 * other operation carries on. Either way the request must still be freed.
 */
void ucp_request_cancel(ucp_worker_h worker, void *request);

/* Gives up a request. If unfinished, the operation carries on but its callback will not run. */
void ucp_request_free(void *request);

typedef enum {
    UCP_REQUEST_ATTR_FIELD_INFO_STRING = UCS_BIT(0),
    UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE = UCS_BIT(1),
    UCP_REQUEST_ATTR_FIELD_STATUS = UCS_BIT(2),
    UCP_REQUEST_ATTR_FIELD_MEM_TYPE = UCS_BIT(3)
} ucp_req_attr_field;

typedef struct {
    uint64_t field_mask;
    char *debug_string; /* the caller's buffer, for a description of the operation */
    size_t debug_string_size;
    ucs_status_t status;
    ucs_memory_type_t mem_type;
} ucp_request_attr_t;

ucs_status_t ucp_request_query(void *request, ucp_request_attr_t *attr);

FERRULE_END_EXPORTS

#endif
