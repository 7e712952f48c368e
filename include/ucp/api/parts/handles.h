/* The objects that UCP's calls pass between them. */
#ifndef FERRULE_UCP_HANDLES_H
#define FERRULE_UCP_HANDLES_H

#include <ucs/config/types.h>
#include <ucs/memory/memory_type.h>
#include <ucs/type/status.h>

#include <stdio.h>
#include <sys/types.h>

typedef struct ucp_config ucp_config_t;
typedef struct ucp_context *ucp_context_h;
typedef struct ucp_worker *ucp_worker_h;
typedef struct ucp_ep *ucp_ep_h;
typedef struct ucp_listener *ucp_listener_h;
typedef struct ucp_conn_request *ucp_conn_request_h; /* a client that awaits an answer */
typedef struct ucp_mem *ucp_mem_h;                   /* a registered region of this process */
typedef struct ucp_rkey *ucp_rkey_h;                 /* permission to reach a peer's region */
typedef struct ucp_recv_desc *ucp_tag_message_h;     /* a message found by a probe */
typedef struct ucp_device_local_mem_list *ucp_device_local_mem_list_h;
typedef struct ucp_device_remote_mem_list *ucp_device_remote_mem_list_h;

/* How to reach a worker: plain bytes that may be copied and sent anywhere. */
typedef struct ucp_address ucp_address_t;

typedef uint64_t ucp_tag_t;
typedef uint64_t ucp_datatype_t;

/* The room for an object's name, counting the terminator. */
#define UCP_ENTITY_NAME_MAX 32

#endif
