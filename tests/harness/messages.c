#include "messages.h"

#include <stdlib.h>
#include <string.h>

/* Bytes after a receive buffer, which nothing may write. */
enum {
    MARGIN = 64
};

static const ucp_request_param_t always_request = {.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL};

static transfer prepare_send(size_t size, ucp_tag_t tag)
{
    transfer sending = {.buffer = malloc(size ? size : 1), .size = size};
    check(sending.buffer);
    fill_pattern(sending.buffer, size, tag);
    return sending;
}

transfer start_send(ucp_ep_h ep, size_t size, ucp_tag_t tag)
{
    transfer sending = prepare_send(size, tag);
    sending.request = ucp_tag_send_nbx(ep, sending.buffer, size, tag, &no_options);
    if (!sending.request)
        memset(sending.buffer, 0, size); /* the library may no longer depend on it */
    return sending;
}

transfer start_sync_send(ucp_ep_h ep, size_t size, ucp_tag_t tag)
{
    transfer sending = prepare_send(size, tag);
    sending.request = ucp_tag_send_sync_nbx(ep, sending.buffer, size, tag, &no_options);
    return sending;
}

void finish_send(role *me, transfer sending)
{
    await(me, sending.request);
    explicit_bzero(sending.buffer, sending.size);
    free(sending.buffer);
}

void send_message(role *me, size_t size, ucp_tag_t tag)
{
    finish_send(me, start_send(me->ep, size, tag));
}

static transfer prepare_receive(size_t capacity)
{
    transfer receiving = {.buffer = malloc(capacity + MARGIN), .size = capacity};
    check(receiving.buffer);
    memset(receiving.buffer, UNTOUCHED, capacity + MARGIN);
    return receiving;
}

transfer post_receive(ucp_worker_h worker, size_t capacity, ucp_tag_t tag, ucp_tag_t mask)
{
    transfer receiving = prepare_receive(capacity);
    receiving.request =
        ucp_tag_recv_nbx(worker, receiving.buffer, capacity, tag, mask, &always_request);
    check(UCS_PTR_IS_PTR(receiving.request));
    return receiving;
}

transfer post_probed(ucp_worker_h worker, size_t capacity, ucp_tag_message_h message)
{
    transfer receiving = prepare_receive(capacity);
    receiving.request =
        ucp_tag_msg_recv_nbx(worker, receiving.buffer, capacity, message, &always_request);
    check(UCS_PTR_IS_PTR(receiving.request));
    return receiving;
}

void finish_receive(role *me, transfer receiving, size_t size, ucp_tag_t tag)
{
    progress_until(me, !is_pending(receiving.request));
    bool fits = size <= receiving.size;
    ucp_tag_recv_info_t info;
    ucs_status_t status = ucp_tag_recv_request_test(receiving.request, &info);
    check_status(status, fits ? UCS_OK : UCS_ERR_MESSAGE_TRUNCATED);
    check_equal(info.sender_tag, tag);
    check_equal(info.length, size);

    size_t written = fits ? size : receiving.size;
    if (fits)
        check_pattern(receiving.buffer, size, tag);
    check_untouched(receiving.buffer + written, receiving.size + MARGIN - written);
    ucp_request_free(receiving.request);
    free(receiving.buffer);
}

void expect_message(role *me, size_t size, ucp_tag_t tag)
{
    finish_receive(me, post_receive(me->worker, size, tag, EXACT), size, tag);
}

void exchange_typical_messages(role *me)
{
    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        transfer sending = start_send(me->ep, typical_sizes[i], TAG + i);
        expect_message(me, typical_sizes[i], TAG + i);
        finish_send(me, sending);
    }
}

void cancel_receive(role *me, transfer receiving)
{
    ucp_request_cancel(me->worker, receiving.request);
    check_status(ucp_request_check_status(receiving.request), UCS_ERR_CANCELED);
    check_untouched(receiving.buffer, receiving.size);
    ucp_request_free(receiving.request);
    free(receiving.buffer);
}

bool is_pending(ucs_status_ptr_t operation)
{
    return UCS_PTR_IS_PTR(operation) && ucp_request_check_status(operation) == UCS_INPROGRESS;
}

ucp_tag_recv_info_t await_arrival(role *me, ucp_tag_t tag)
{
    ucp_tag_recv_info_t info;
    progress_until(me, ucp_tag_probe_nb(me->worker, tag, EXACT, 0, &info));
    return info;
}

static void on_send(void *request, ucs_status_t status, void *user_data)
{
    completion *record = user_data;
    record->calls++;
    record->request = request;
    record->status = status;
}

static void on_receive(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                       void *user_data)
{
    check(info);
    ((completion *)user_data)->info = *info;
    on_send(request, status, user_data);
}

static void on_length(void *request, ucs_status_t status, size_t length, void *user_data)
{
    ((completion *)user_data)->info.length = length;
    on_send(request, status, user_data);
}

ucp_request_param_t record_send(completion *record)
{
    *record = (completion){.status = UCS_INPROGRESS};
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb.send = on_send,
        .user_data = record,
    };
}

ucp_request_param_t record_receive(completion *record)
{
    ucp_request_param_t param = record_send(record);
    param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    param.cb.recv = on_receive;
    return param;
}

ucp_request_param_t record_length(completion *record)
{
    ucp_request_param_t param = record_send(record);
    param.cb.recv_stream = on_length;
    return param;
}

void ignore_send(void *request, ucs_status_t status)
{
    (void)request, (void)status;
}

void ignore_receive(void *request, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    (void)request, (void)status, (void)info;
}

size_t library_request_size(ucp_context_h context)
{
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    check_ok(ucp_context_query(context, &attr));
    return attr.request_size;
}
