#include "proto/am.h"

#include <stdlib.h>

#include "base/log.h"
#include "proto/backlog.h"
#include "proto/rendezvous.h"
#include "worker/endpoint.h"

ucs_status_t fr_am_set_handler(fr_worker *worker, uint16_t id, fr_am_handler handler)
{
    if (id >= worker->am_handler_count) {
        unsigned count = (unsigned)fr_align_up(id + 1U, 16);
        fr_am_handler *handlers = realloc(worker->am_handlers, count * sizeof *handlers);
        if (!handlers)
            return fr_fail(UCS_ERR_NO_MEMORY, "no memory for an active message handler");
        memset(handlers + worker->am_handler_count, 0,
               (count - worker->am_handler_count) * sizeof *handlers);
        worker->am_handlers = handlers;
        worker->am_handler_count = count;
    }
    worker->am_handlers[id] = handler;
    return UCS_OK;
}

/* Sending */

static bool goes_as_offer(fr_channel *channel, const fr_am_envelope *envelope, size_t length)
{
    if (envelope->flags & (UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_RNDV))
        return envelope->flags & UCP_AM_SEND_FLAG_RNDV;
    return length >= channel->quick_limit &&
           fr_rendezvous_is_due(channel, length, envelope->quickly);
}

bool fr_am_send_now(fr_channel *channel, const fr_am_envelope *envelope, const void *data,
                    size_t length)
{
    if (goes_as_offer(channel, envelope, length))
        return false;
    char head[sizeof(fr_wire_am) + FR_MAX_AM_HEADER];
    fr_am_write_head(head, envelope);
    return fr_channel_send_now(channel, head, fr_am_head_length(envelope), data, length);
}

/* Memory that lasts as long as the request. On failure, completes it. */
static char *attach_memory(fr_request *request, size_t size)
{
    request->memory = malloc(size);
    if (!request->memory) {
        fr_request_complete(request,
                            fr_fail(UCS_ERR_NO_MEMORY, "no memory for a message's header"));
        return NULL;
    }
    request->flags |= FR_REQUEST_HAS_MEMORY;
    return request->memory;
}

static void send_offer(fr_channel *channel, fr_request *request, const fr_am_envelope *envelope)
{
    char *header = NULL;
    if (envelope->header_length && !(header = attach_memory(request, envelope->header_length)))
        return;
    fr_copy(header, envelope->header, envelope->header_length);
    uint8_t flags = fr_am_wire_flags(envelope->flags);
    if (!(envelope->flags & UCP_AM_SEND_FLAG_RNDV))
        flags |= fr_rendezvous_buffering(channel, request->data.length, envelope->quickly);
    fr_rendezvous_offer(channel, request, (fr_wire_common){FR_FRAME_AM_OFFER, flags, 0, 0},
                        envelope->id, header, envelope->header_length);
}

void fr_am_send(fr_channel *channel, fr_request *request, const fr_am_envelope *envelope)
{
    if (goes_as_offer(channel, envelope, request->data.length)) {
        send_offer(channel, request, envelope);
        return;
    }
    const void *data;
    if (!fr_cursor_take_all(&request->data, &data)) {
        fr_request_complete(request, request->data.status);
        return;
    }
    char *head = (char *)&request->head;
    if (fr_am_head_length(envelope) > sizeof request->head &&
        !(head = attach_memory(request, fr_am_head_length(envelope))))
        return;
    fr_am_write_head(head, envelope);
    request->frame =
        (fr_frame){head, fr_am_head_length(envelope), data, request->data.length, false};
    request->next = fr_request_finish;
    fr_channel_submit(channel, request, FR_SEND_SOON);
}

/* Calling handlers */

/* Valid until a handler runs, since it may set another. */
static const fr_am_handler *handler_for(const fr_worker *worker, uint64_t id)
{
    static const fr_am_handler none;
    return fr_likely(id < worker->am_handler_count) ? &worker->am_handlers[id] : &none;
}

typedef struct {
    uint64_t id;
    uint8_t wire_flags;
    uint64_t attributes;
    const void *header;
    size_t header_length;
    void *data;
    size_t length;
} delivery;

FR_INLINE ucs_status_t call_handler(fr_channel *channel, const delivery *what)
{
    const fr_am_handler *handler = handler_for(channel->worker, what->id);
    ucp_am_recv_param_t param = {.recv_attr = what->attributes};
    if ((what->wire_flags & FR_WIRE_REPLY) && (param.reply_ep = fr_ep_for_reply(channel)))
        param.recv_attr |= UCP_AM_RECV_ATTR_FIELD_REPLY_EP;

    if (fr_likely(handler->callback))
        return handler->callback(handler->arg, what->header_length ? what->header : NULL,
                                 what->header_length, what->data, what->length, &param);
    if (handler->legacy_callback)
        return handler->legacy_callback(handler->arg, what->data, what->length, param.reply_ep,
                                        what->attributes ? UCP_CB_PARAM_FLAG_DATA : 0);
    fr_warn("dropped an active message of %zu bytes: its id, %lu, has no handler", what->length,
            what->id);
    return UCS_OK;
}

/* Messages with memory of their own */

/* What such a message's `data` begins with. The header follows; then the mark, and the data. */
typedef struct {
    fr_kept_offer offer;   /* if it is one */
    ucp_dt_iov_t parts[2]; /* where the frame's body goes */
    char header[];
} am_layout;

static am_layout *layout_of(fr_message *message)
{
    return (am_layout *)message->data;
}

static fr_message *create_message(fr_worker *worker, size_t header_room, size_t length)
{
    size_t alignment = fr_max(worker->am_alignment, 16);
    size_t before = sizeof(am_layout) + header_room + sizeof(void *);
    fr_message *message =
        length < PTRDIFF_MAX ? fr_message_alloc(&worker->message_cache, before + alignment + length)
                             : NULL;
    if (!message)
        return NULL;
    char *data = (char *)fr_align_up((uintptr_t)message->data + before, alignment);
    fr_message_mark(message, data);
    layout_of(message)->parts[0] = (ucp_dt_iov_t){layout_of(message)->header, header_room};
    layout_of(message)->parts[1] = (ucp_dt_iov_t){data, length};
    message->in_handler = message->given_back = false;
    return message;
}

static bool is_offer(const fr_message *message)
{
    return message->type == FR_FRAME_AM_OFFER;
}

/* The handler may give the message back while it runs, and still return anything. */
static void present(fr_channel *channel, fr_message *message)
{
    fr_worker *worker = channel->worker;
    am_layout *layout = layout_of(message);
    uint64_t attributes =
        is_offer(message) ? UCP_AM_RECV_ATTR_FLAG_RNDV : UCP_AM_RECV_ATTR_FLAG_DATA;
    message->in_handler = true;
    ucs_status_t status = call_handler(
        channel, &(delivery){message->tag, message->wire_flags, attributes, layout->header,
                             message->header_length, layout->parts[1].buffer, message->length});
    message->in_handler = false;

    if (!message->given_back && status == UCS_INPROGRESS) {
        fr_list_append(&worker->lent, &message->node);
        if (is_offer(message))
            fr_backlog_add_offer(message);
        return;
    }
    if (!message->given_back && is_offer(message))
        fr_rendezvous_decline(message, status);
    fr_channel_discard(worker, message);
}

static void give_back(fr_worker *worker, fr_message *message)
{
    message->given_back = true;
    fr_list_detach(&message->node);
    if (!message->in_handler)
        fr_channel_discard(worker, message);
}

bool fr_am_is_offer(const void *data)
{
    return is_offer(fr_message_marked(data));
}

void fr_am_release(fr_worker *worker, void *data)
{
    fr_message *message = fr_message_marked(data);
    if (is_offer(message) && !message->given_back)
        fr_rendezvous_decline(message, UCS_OK);
    give_back(worker, message);
}

bool fr_am_collect(fr_worker *worker, void *data, void *buffer, size_t *length)
{
    fr_message *message = fr_message_marked(data);
    if (message->given_back || is_offer(message) || message->length > *length)
        return false;
    *length = message->length;
    fr_copy(buffer, data, message->length);
    give_back(worker, message);
    return true;
}

void fr_am_receive(fr_worker *worker, void *data, fr_request *request)
{
    fr_message *message = fr_message_marked(data);
    if (message->given_back) {
        fr_request_complete(request, fr_fail(UCS_ERR_INVALID_PARAM,
                                             "an active message's data was asked for twice"));
        return;
    }
    request->info.length = message->length;
    if (is_offer(message)) {
        fr_rendezvous_take(message, request);
    } else if (message->length > request->data.length) {
        fr_request_complete(request, UCS_ERR_MESSAGE_TRUNCATED);
    } else {
        fr_cursor_expect(&request->data, message->length);
        fr_cursor_write(&request->data, data, message->length);
        fr_request_complete(request, request->data.status);
    }
    give_back(worker, message);
}

/* Arrival */

static void received(fr_channel *channel, void *message, ucs_status_t status)
{
    if (status == UCS_OK)
        present(channel, message);
    else
        fr_channel_discard(channel->worker, message);
}

static void receive_body(fr_channel *channel, const fr_body *body, fr_message *message,
                         fr_body_done done)
{
    channel->in.span =
        (fr_cursor){.length = body->total, .layout = FR_VECTOR, .entry = layout_of(message)->parts};
    fr_channel_receive(channel, body, &channel->in.span, done, message);
}

static FR_NOINLINE fr_verdict receive_copy(fr_channel *channel, fr_wire_am am, const fr_body *body)
{
    size_t header_room = fr_am_padded(am.header_length), length = body->total - header_room;
    fr_message *message = create_message(channel->worker, header_room, length);
    if (!message)
        return FR_LATER;
    message->type = FR_FRAME_AM;
    message->wire_flags = am.flags;
    message->tag = am.id;
    message->length = length;
    message->header_length = am.header_length;
    if (body->have != body->total) {
        receive_body(channel, body, message, received);
        return FR_TAKEN;
    }
    am_layout *layout = layout_of(message);
    fr_copy(layout->header, body->data, header_room);
    fr_copy(layout->parts[1].buffer, body->data + header_room, length);
    present(channel, message);
    return FR_TAKEN;
}

fr_verdict fr_am_on_message(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    fr_worker *worker = channel->worker;
    const fr_wire_am *am = &head->am;
    size_t header_room = fr_am_padded(am->header_length);
    if (am->header_length > FR_MAX_AM_HEADER || header_room > body->total)
        return FR_MALFORMED;
    if (fr_unlikely(body->have != body->total ||
                    ((uintptr_t)(body->data + header_room) & (worker->am_alignment - 1)) ||
                    (handler_for(worker, am->id)->flags & UCP_AM_FLAG_PERSISTENT_DATA)))
        return receive_copy(channel, *am, body);

    ucs_status_t status = call_handler(
        channel, &(delivery){am->id, am->flags, 0, body->data, am->header_length,
                             (char *)body->data + header_room, body->total - header_room});
    if (fr_unlikely(status == UCS_INPROGRESS))
        fr_error("the handler for active message %u tried to keep data that came without "
                 "UCP_AM_RECV_ATTR_FLAG_DATA; register it with UCP_AM_FLAG_PERSISTENT_DATA",
                 am->id);
    return FR_TAKEN;
}

/* A handler of the old interface knows nothing of rendezvous, so the data is fetched for it. */
static void fetched(void *request, ucs_status_t status, void *target)
{
    (void)request;
    fr_message *message = target;
    message->type = FR_FRAME_AM;
    if (status == UCS_OK)
        present(message->channel, message);
    else
        fr_channel_discard(message->channel->worker, message);
}

static void fetch_for_handler(fr_channel *channel, void *target, ucs_status_t status)
{
    fr_message *message = target;
    fr_request *request = status == UCS_OK ? fr_request_internal(&channel->worker->requests) : NULL;
    if (!request) {
        fr_rendezvous_decline(message, UCS_ERR_NO_MEMORY);
        fr_channel_discard(channel->worker, message);
        return;
    }
    fr_request_on_completion(request, fetched, message);
    fr_cursor_span(&request->data, layout_of(message)->parts[1].buffer, message->length);
    fr_rendezvous_take(message, request);
}

fr_verdict fr_am_on_offer(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    if (body->total > FR_MAX_AM_HEADER)
        return FR_MALFORMED;
    bool fetch = handler_for(channel->worker, head->offer.tag)->legacy_callback;
    fr_message *message =
        create_message(channel->worker, body->total, fetch ? head->offer.length : 0);
    if (!message)
        return FR_LATER;
    message->header_length = body->total;
    fr_rendezvous_keep(channel, message, &head->offer);
    receive_body(channel, body, message, fetch ? fetch_for_handler : received);
    return FR_TAKEN;
}
