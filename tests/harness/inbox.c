#include "inbox.h"

#include <string.h>

void set_handler(role *me, unsigned id, uint32_t flags, ucp_am_recv_callback_t handler, void *arg)
{
    ucp_am_handler_param_t param = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = id,
        .flags = flags,
        .cb = handler,
        .arg = arg,
    };
    check_ok(ucp_worker_set_am_recv_handler(me->worker, &param));
}

bool is_rendezvous(const letter *received)
{
    return received->attributes & UCP_AM_RECV_ATTR_FLAG_RNDV;
}

static void *copy_of(const void *data, size_t length)
{
    return length ? memcpy(scratch(length), data, length) : scratch(0);
}

static ucs_status_t keep_letter(void *arg, const void *header, size_t header_length, void *data,
                                size_t length, const ucp_am_recv_param_t *param)
{
    inbox *box = arg;
    check(box->arrived < MAX_LETTERS);
    letter *kept = &box->letters[box->arrived++];
    *kept = (letter){.header = copy_of(header, header_length),
                     .header_length = header_length,
                     .length = length,
                     .attributes = param->recv_attr};
    if (param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP)
        kept->reply_ep = param->reply_ep;
    if (!is_rendezvous(kept)) {
        kept->data = copy_of(data, length);
        return UCS_OK;
    }
    const ucp_request_param_t options = {.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL};
    kept->data = blank(length);
    kept->fetch = ucp_am_recv_data_nbx(box->worker, data, kept->data, length, &options);
    return UCS_INPROGRESS;
}

inbox *open_inbox(role *me, unsigned id)
{
    inbox *box = scratch(sizeof *box);
    box->worker = me->worker;
    set_handler(me, id, UCP_AM_FLAG_WHOLE_MSG, keep_letter, box);
    return box;
}

ucs_status_ptr_t start_letter(ucp_ep_h ep, unsigned id, size_t header_length, size_t length,
                              uint32_t flags)
{
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = flags};
    return ucp_am_send_nbx(ep, id, pattern(header_length, ~header_length), header_length,
                           pattern(length, length), length, &param);
}

const letter *expect_letter(role *me, inbox *box, size_t header_length, size_t length)
{
    progress_until(me, box->arrived > box->taken);
    const letter *next = &box->letters[box->taken++];
    await(me, next->fetch);
    check_equal(next->header_length, header_length);
    check_equal(next->length, length);
    check_pattern(next->header, header_length, ~header_length);
    check_pattern(next->data, length, length);
    return next;
}
