/* Tagged messages whose payload is the pattern seeded by their tag, and recorded callbacks. */
#ifndef HARNESS_MESSAGES_H
#define HARNESS_MESSAGES_H

#include "harness.h"

#define EXACT ((ucp_tag_t)UINT64_MAX)
#define ANY ((ucp_tag_t)0)
#define TAG ((ucp_tag_t)0x8123456700000000) /* tests add small numbers to it */
#define BYTES ucp_dt_make_contig(1)

/* An operation in flight. It owns its buffer, and the call that ends it frees both. */
typedef struct {
    ucs_status_ptr_t request;
    char *buffer;
    size_t size;
} transfer;

transfer start_send(ucp_ep_h ep, size_t size, ucp_tag_t tag);
transfer start_sync_send(ucp_ep_h ep, size_t size, ucp_tag_t tag);
void finish_send(role *me, transfer sending);
void send_message(role *me, size_t size, ucp_tag_t tag); /* on me->ep */

transfer post_receive(ucp_worker_h worker, size_t capacity, ucp_tag_t tag, ucp_tag_t mask);
transfer post_probed(ucp_worker_h worker, size_t capacity, ucp_tag_message_h message);
void expect_message(role *me, size_t size, ucp_tag_t tag);
void exchange_typical_messages(role *me); /* one of each typical size, each way on me->ep */
void cancel_receive(role *me, transfer receiving);

/* Checks that the receive got this message, or reported truncation if it could not hold it. */
void finish_receive(role *me, transfer receiving, size_t size, ucp_tag_t tag);

bool is_pending(ucs_status_ptr_t operation);

/* Progresses until a message with this tag waits in the unexpected queue. */
ucp_tag_recv_info_t await_arrival(role *me, ucp_tag_t tag);

/* What an operation's callback has been told. */
typedef struct {
    unsigned calls;
    void *request;
    ucs_status_t status;
    ucp_tag_recv_info_t info; /* streams and active messages fill in only the length */
} completion;

ucp_request_param_t record_send(completion *record);
ucp_request_param_t record_receive(completion *record); /* with UCP_OP_ATTR_FLAG_NO_IMM_CMPL */
ucp_request_param_t record_length(completion *record);  /* streams and active messages */

/* For the older calls, which insist on a callback. */
void ignore_send(void *request, ucs_status_t status);
void ignore_receive(void *request, ucs_status_t status, ucp_tag_recv_info_t *info);

/* The size of the library's part of a request, which lies just below the handle. */
size_t library_request_size(ucp_context_h context);

#endif
