/* Workers: each has an address, its endpoints and its queues of messages. */
#ifndef FERRULE_UCP_WORKER_H
#define FERRULE_UCP_WORKER_H

#include <ucp/api/parts/request.h>
#include <ucs/type/cpu_set.h>
#include <ucs/type/thread_mode.h>

FERRULE_BEGIN_EXPORTS

typedef enum {
    UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK = UCS_BIT(0) /* keep quiet about unfreed requests */
} ucp_worker_flags_t;

/* Reasons to wake a sleeping worker. It may also wake for others. */
typedef enum ucp_wakeup_event_types {
    UCP_WAKEUP_RMA = UCS_BIT(0),
    UCP_WAKEUP_AMO = UCS_BIT(1),
    UCP_WAKEUP_TAG_SEND = UCS_BIT(2),
    UCP_WAKEUP_TAG_RECV = UCS_BIT(3),
    UCP_WAKEUP_TX = UCS_BIT(10),
    UCP_WAKEUP_RX = UCS_BIT(11),
    UCP_WAKEUP_EDGE = UCS_BIT(16)
} ucp_wakeup_event_t;

enum ucp_worker_params_field {
    UCP_WORKER_PARAM_FIELD_THREAD_MODE = UCS_BIT(0),
    UCP_WORKER_PARAM_FIELD_CPU_MASK = UCS_BIT(1),
    UCP_WORKER_PARAM_FIELD_EVENTS = UCS_BIT(2),
    UCP_WORKER_PARAM_FIELD_USER_DATA = UCS_BIT(3),
    UCP_WORKER_PARAM_FIELD_EVENT_FD = UCS_BIT(4),
    UCP_WORKER_PARAM_FIELD_FLAGS = UCS_BIT(5),
    UCP_WORKER_PARAM_FIELD_NAME = UCS_BIT(6),
    UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT = UCS_BIT(7),
    UCP_WORKER_PARAM_FIELD_CLIENT_ID = UCS_BIT(8)
};

typedef struct ucp_worker_params {
    uint64_t field_mask;
    ucs_thread_mode_t thread_mode; /* single unless given */
    ucs_cpu_set_t cpu_mask;
    unsigned events; /* ucp_wakeup_event_t */
    void *user_data; /* what `event_fd` reports for this worker */
    int event_fd;    /* the program's own epoll set, for the worker to join */
    uint64_t flags;  /* ucp_worker_flags_t */
    const char *name;
    size_t am_alignment; /* of the data handed to active message handlers */
    uint64_t client_id;  /* see UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID */
} ucp_worker_params_t;

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                               ucp_worker_h *worker_p);

/* Also destroys any endpoints that are still open. */
void ucp_worker_destroy(ucp_worker_h worker);

/* Moves data and runs callbacks, without blocking. Nonzero means that it did something. */
unsigned ucp_worker_progress(ucp_worker_h worker);

/* One-sided operations started before this take effect before those started after it. */
ucs_status_t ucp_worker_fence(ucp_worker_h worker);

/* Like ucp_ep_flush_nbx() on every endpoint. */
ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param);

/* Attributes and addresses */

typedef enum {
    UCP_WORKER_ADDRESS_FLAG_NET_ONLY = UCS_BIT(0) /* for peers on other hosts */
} ucp_worker_address_flags_t;

enum ucp_worker_attr_field {
    UCP_WORKER_ATTR_FIELD_THREAD_MODE = UCS_BIT(0),
    UCP_WORKER_ATTR_FIELD_ADDRESS = UCS_BIT(1),
    UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS = UCS_BIT(2),
    UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER = UCS_BIT(3),
    UCP_WORKER_ATTR_FIELD_NAME = UCS_BIT(4),
    UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING = UCS_BIT(5)
};

typedef struct ucp_worker_attr {
    uint64_t field_mask;
    ucs_thread_mode_t thread_mode;
    uint32_t address_flags; /* set by the caller: ucp_worker_address_flags_t */
    ucp_address_t *address; /* give it back with ucp_worker_release_address() */
    size_t address_length;
    size_t max_am_header;
    char name[UCP_ENTITY_NAME_MAX];
    size_t max_debug_string; /* enough room for ucp_request_query()'s text */
} ucp_worker_attr_t;

ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attr);
void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t *address);
void ucp_worker_print_info(ucp_worker_h worker, FILE *stream);

enum ucp_worker_address_attr_field {
    UCP_WORKER_ADDRESS_ATTR_FIELD_UID = UCS_BIT(0)
};

typedef struct ucp_worker_address_attr {
    uint64_t field_mask;
    uint64_t worker_uid; /* equal in all addresses of one worker */
} ucp_worker_address_attr_t;

ucs_status_t ucp_worker_address_query(ucp_address_t *address, ucp_worker_address_attr_t *attr);

/*
 * Sleeping, which needs UCP_FEATURE_WAKEUP. Call progress until it returns zero, then arm, and
 * only if that gives UCS_OK wait for the descriptor to become readable.
 */

/* The descriptor belongs to the worker: poll it, but never read or close it. */
ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *fd);

/* UCS_ERR_BUSY means that there is work to do, so go back to progress. */
ucs_status_t ucp_worker_arm(ucp_worker_h worker);

/* Arms and waits, in one call. */
ucs_status_t ucp_worker_wait(ucp_worker_h worker);

/* A pause for a loop that watches `address`. It may return before anything changes. */
void ucp_worker_wait_mem(ucp_worker_h worker, void *address);

/* Wakes the worker. Any thread may call this, whatever the thread mode. */
ucs_status_t ucp_worker_signal(ucp_worker_h worker);

FERRULE_END_EXPORTS

#endif
