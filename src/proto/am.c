#include <stdlib.h>

#include "base/log.h"
#include "proto/state.h"

static fr_am_table *table_of(const fr_worker *worker)
{
    return &fr_worker_state_of(worker)->am;
}

ucs_status_t fr_am_set_handler(fr_worker *worker, uint16_t id, fr_am_handler handler)
{
    fr_am_table *table = table_of(worker);
    if (id >= table->count) {
        unsigned count = (unsigned)fr_align_up(id + 1U, 16);
        fr_am_handler *handlers = realloc(table->handlers, count * sizeof *handlers);
        if (!handlers)
            return fr_fail(UCS_ERR_NO_MEMORY, "no memory for an active message handler");
        memset(handlers + table->count, 0, (count - table->count) * sizeof *handlers);
        table->handlers = handlers;
        table->count = count;
    }
    table->handlers[id] = handler;
    return UCS_OK;
}

/* Sending */

static bool goes_by_rendezvous(fr_channel *channel, const fr_am_envelope *envelope, size_t length)
{
    if (envelope->flags & (UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_RNDV))
        return envelope->flags & UCP_AM_SEND_FLAG_RNDV;
    return length >= channel->quick_limit &&
           fr_rendezvous_is_due(channel, length, envelope->quickly);
}

bool fr_am_send_now(fr_channel *channel, const fr_am_envelope *envelope, const void *data,
                    size_t length)
{
    if (goes_by_rendezvous(channel, envelope, length))
        return false;
    char head[sizeof(fr_wire_am) + FR_MAX_AM_HEADER];
    fr_am_write_head(head, envelope);
    if (!fr_channel_send_now(channel, head, fr_am_head_length(envelope), data, length))
        return false;
    fr_record_count(channel, FERRULE_BOARD_SENT, length);
    return true;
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

static void send_rts(fr_channel *channel, fr_request *request, const fr_am_envelope *envelope)
{
    char *header = NULL;
    if (envelope->header_length && !(header = attach_memory(request, envelope->header_length)))
        return;
    fr_copy(header, envelope->header, envelope->header_length);
    uint8_t flags = fr_am_wire_flags(envelope->flags);
    if (!(envelope->flags & UCP_AM_SEND_FLAG_RNDV))
        flags |= fr_rendezvous_buffering(channel, request->data.length, envelope->quickly);
    fr_rendezvous_send(channel, request, (fr_wire_common){FR_FRAME_AM_RTS, flags, 0, 0},
                       envelope->id, header, envelope->header_length);
}

void fr_am_send(fr_channel *channel, fr_request *request, const fr_am_envelope *envelope)
{
    fr_record_count(channel, FERRULE_BOARD_SENT, request->data.length);
    if (goes_by_rendezvous(channel, envelope, request->data.length)) {
        send_rts(channel, request, envelope);
        return;
    }
    const void *data;
    if (!fr_request_take_all(request, &data))
        return;
    char *head = (char *)&request->head;
    if (fr_am_head_length(envelope) > sizeof request->head &&
        !(head = attach_memory(request, fr_am_head_length(envelope))))
        return;
    fr_am_write_head(head, envelope);
    request->frame =
        (fr_frame){head, fr_am_head_length(envelope), data, request->data.length, false};
    fr_channel_submit(channel, request, fr_request_finish, FR_SEND_SOON);
}

/* Calling handlers */

/* Valid until a handler runs, since it may set another. */
static const fr_am_handler *handler_for(const fr_worker *worker, uint64_t id)
{
    static const fr_am_handler none;
    return fr_likely(id < table_of(worker)->count) ? &table_of(worker)->handlers[id] : &none;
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

FR_INLINE ucs_status_t call_handler(fr_channel *channel, const fr_am_handler *handler,
                                    const delivery *what)
{
    ucp_am_recv_param_t param = {.recv_attr = what->attributes};
    if ((what->wire_flags & FR_AM_REPLY) && (param.reply_ep = fr_ep_for_reply(channel)))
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
    fr_kept_rts rts;       /* if it is one */
    ucp_dt_iov_t parts[2]; /* where the frame's body goes */
    char header[];
} am_layout;

static am_layout *layout_of(fr_message *message)
{
    return (am_layout *)message->data;
}

static fr_message *create_message(fr_worker *worker, size_t header_room, size_t length)
{
    size_t alignment = fr_max(table_of(worker)->alignment, 16);
    size_t before = sizeof(am_layout) + header_room + sizeof(void *);
    fr_message *message =
        length < PTRDIFF_MAX ? fr_message_alloc(worker, before + alignment + length) : NULL;
    if (!message)
        return NULL;
    char *data = (char *)fr_align_up((uintptr_t)message->data + before, alignment);
    fr_message_mark(message, data);
    layout_of(message)->parts[0] = (ucp_dt_iov_t){layout_of(message)->header, header_room};
    layout_of(message)->parts[1] = (ucp_dt_iov_t){data, length};
    message->in_handler = message->given_back = false;
    return message;
}

static bool is_rendezvous(const fr_message *message)
{
    return message->type == FR_FRAME_AM_RTS;
}

/* The handler may give the message back while it runs, and still return anything. */
static void present(fr_channel *channel, fr_message *message)
{
    fr_worker *worker = fr_worker_of_channel(channel);
    am_layout *layout = layout_of(message);
    uint64_t attributes =
        is_rendezvous(message) ? UCP_AM_RECV_ATTR_FLAG_RNDV : UCP_AM_RECV_ATTR_FLAG_DATA;
    message->in_handler = true;
    ucs_status_t status =
        call_handler(channel, handler_for(worker, message->tag),
                     &(delivery){message->tag, message->wire_flags, attributes, layout->header,
                                 message->header_length, layout->parts[1].buffer, message->length});
    message->in_handler = false;

    if (!message->given_back && status == UCS_INPROGRESS) {
        fr_message_hand_out(worker, message);
        if (is_rendezvous(message))
            fr_backlog_add_rts(message);
        return;
    }
    if (!message->given_back && is_rendezvous(message))
        fr_rendezvous_decline(message, status);
    fr_message_discard(worker, message);
}

static void give_back(fr_worker *worker, fr_message *message)
{
    message->given_back = true;
    fr_list_detach(&message->node);
    if (!message->in_handler)
        fr_message_discard(worker, message);
}

bool fr_am_is_rendezvous(const void *data)
{
    return is_rendezvous(fr_message_marked(data));
}

void fr_am_release(fr_worker *worker, void *data)
{
    fr_message *message = fr_message_marked(data);
    if (is_rendezvous(message) && !message->given_back)
        fr_rendezvous_decline(message, UCS_OK);
    give_back(worker, message);
}

bool fr_am_collect(fr_worker *worker, void *data, void *buffer, size_t *length)
{
    fr_message *message = fr_message_marked(data);
    if (message->given_back || is_rendezvous(message) || message->length > *length)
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
    if (is_rendezvous(message)) {
        request->info.length = message->length;
        fr_rendezvous_take(message, request);
    } else {
        fr_request_fill(request, data, message->length);
        fr_request_finish(request);
    }
    give_back(worker, message);
}

/* Arrival */

static void received(fr_channel *channel, void *message, ucs_status_t status)
{
    if (status == UCS_OK)
        present(channel, message);
    else
        fr_message_discard(fr_worker_of_channel(channel), message);
}

static void receive_body(fr_channel *channel, const fr_arrival *frame, fr_message *message,
                         fr_body_done done)
{
    channel->in.span = (fr_cursor){
        .length = frame->total, .layout = FR_VECTOR, .entry = layout_of(message)->parts};
    fr_channel_receive(channel, frame, &channel->in.span, done, message);
}

static FR_NOINLINE fr_verdict receive_copy(fr_channel *channel, fr_wire_am am,
                                           const fr_arrival *frame)
{
    size_t header_room = fr_am_padded(am.header_length), length = frame->total - header_room;
    fr_message *message = create_message(fr_worker_of_channel(channel), header_room, length);
    if (!message)
        return FR_LATER;
    fr_record_count(channel, FERRULE_BOARD_RECEIVED, length);
    message->type = FR_FRAME_AM;
    message->wire_flags = am.flags;
    message->tag = am.id;
    message->length = length;
    message->header_length = am.header_length;
    if (frame->have != frame->total) {
        receive_body(channel, frame, message, received);
        return FR_TAKEN;
    }
    am_layout *layout = layout_of(message);
    fr_copy(layout->header, frame->data, header_room);
    fr_copy(layout->parts[1].buffer, frame->data + header_room, length);
    present(channel, message);
    return FR_TAKEN;
}

fr_verdict fr_am_on_message(fr_channel *channel, const fr_arrival *frame)
{
    fr_worker *worker = fr_worker_of_channel(channel);
    const fr_wire_am *am = frame->head;
    size_t header_room = fr_am_padded(am->header_length);
    if (am->header_length > FR_MAX_AM_HEADER || header_room > frame->total)
        return FR_MALFORMED;
    const fr_am_handler *handler = handler_for(worker, am->id);
    if (fr_unlikely(frame->have != frame->total ||
                    ((uintptr_t)(frame->data + header_room) & (table_of(worker)->alignment - 1)) ||
                    (handler->flags & UCP_AM_FLAG_PERSISTENT_DATA)))
        return receive_copy(channel, *am, frame);

    delivery what = {am->id,
                     am->flags,
                     0,
                     frame->data,
                     am->header_length,
                     (char *)frame->data + header_room,
                     frame->total - header_room};
    fr_record_count(channel, FERRULE_BOARD_RECEIVED, what.length);
    ucs_status_t status = call_handler(channel, handler, &what);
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
        fr_message_discard(fr_worker_of_channel(message->channel), message);
}

static void fetch_for_handler(fr_channel *channel, void *target, ucs_status_t status)
{
    fr_message *message = target;
    fr_request *request = status == UCS_OK ? fr_request_internal(&channel->set->requests) : NULL;
    if (!request) {
        fr_rendezvous_decline(message, UCS_ERR_NO_MEMORY);
        fr_message_discard(fr_worker_of_channel(channel), message);
        return;
    }
    fr_request_on_completion(request, fetched, message);
    fr_cursor_span(&request->data, layout_of(message)->parts[1].buffer, message->length);
    fr_rendezvous_take(message, request);
}

fr_verdict fr_am_on_rts(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_rts *rts = frame->head;
    if (frame->total > FR_MAX_AM_HEADER)
        return FR_MALFORMED;
    bool fetch = handler_for(fr_worker_of_channel(channel), rts->tag)->legacy_callback;
    fr_message *message =
        create_message(fr_worker_of_channel(channel), frame->total, fetch ? rts->length : 0);
    if (!message)
        return FR_LATER;
    message->header_length = frame->total;
    fr_rendezvous_keep(channel, message, rts);
    receive_body(channel, frame, message, fetch ? fetch_for_handler : received);
    return FR_TAKEN;
}
