#include <unistd.h>

#include "channel/lending.h"
#include "mem/obstacle.h"
#include "proto/pipeline.h"

/* Bounded so that other frames get a turn between them. */
#define DATA_FRAME_SIZE (2 * FR_MIB)

/*
 * UCX buffers far more where it cannot read the sender's memory, and it never tries to with error
 * handling on. UCX 1.22 was measured to stop at 270 KB over TCP and 570 KB over shared memory.
 */
#define BUFFERED_WITHOUT_COPIES FR_MIB

/* With cross-process copies, UCX buffers nothing this long unless the send asks to be quick. */
#define BUFFERED_WITH_COPIES (16 * FR_KIB)

/* Choosing */

/* With so many busy peers that a link must stay narrow, what arrives unexpected would add up. */
bool fr_rendezvous_is_due(fr_channel *channel, size_t length, bool quickly)
{
    fr_link *link = channel->link;
    return length >= fr_channel_rendezvous_from(channel, quickly) ||
           (length > link->caps.narrow_limit && link->ops->widen &&
            fr_channel_rendezvous_setting(channel, quickly) == FR_AUTO && !link->ops->widen(link));
}

uint8_t fr_rendezvous_buffering(fr_channel *channel, size_t length, bool quickly)
{
    const fr_ep *ep = fr_pairing_of(channel)->ep;
    bool below = length < fr_channel_rendezvous_from(channel, quickly);
    if (fr_channel_rendezvous_setting(channel, quickly) != FR_AUTO)
        return below ? FR_RTS_BUFFERED : 0;
    if ((ep && ep->watched) || !fr_link_can_get(channel->link))
        return below || length < BUFFERED_WITHOUT_COPIES ? FR_RTS_BUFFERED : 0;
    return below ? FR_RTS_BUFFERED | (length > BUFFERED_WITH_COPIES ? FR_RTS_PATIENT : 0) : 0;
}

void fr_rendezvous_send(fr_channel *channel, fr_request *request, fr_wire_common common,
                        uint64_t tag, const void *extra, size_t extra_length)
{
    if (!fr_request_assign_id(request))
        return;
    const fr_cursor *data = &request->data;
    fr_wire_rts rts = {common, tag, request->id, data->length, 0};
    if (data->layout == FR_CONTIGUOUS && channel->link->ops->can_get) {
        rts.address = (uintptr_t)data->base;
        rts.common.flags |= fr_pipeline_note_rts(channel, request);
    } else {
        rts.common.flags &= (uint8_t)~FR_RTS_PATIENT;
    }
    fr_rendezvous_of(request)->grant.asked_at = rts.address ? fr_now() : 0;
    if (data->length || !(common.flags & FR_RTS_SYNC)) /* or else the RTS is the whole message */
        fr_flush_note_send(channel, request);
    fr_request_set_frame(request, &rts, sizeof rts, extra, extra_length);
    fr_channel_ask(channel, request, FR_FRAME_CTS, FR_SEND_SOON);
}

/* Answering a CTS */

static void data_sent(fr_request *request)
{
    if (fr_rendezvous_of(request)->flags == FR_CTS_DATA_UNMATCHED) {
        fr_list_detach(&request->send_node);
        fr_channel_await(request->channel, request, FR_FRAME_FIN);
    } else {
        fr_lending_finish(request);
    }
}

static void send_data(fr_request *request)
{
    fr_channel *channel = request->channel;
    bool packed = request->data.layout == FR_GENERIC;
    fr_wire_id head = {{FR_FRAME_DATA, packed ? FR_DATA_PACKED : 0, 0, 0},
                       fr_rendezvous_of(request)->peer_id};
    size_t piece_limit = packed ? channel->link->caps.piece_limit : 0;
    size_t length = piece_limit ? piece_limit : DATA_FRAME_SIZE;
    const void *data;
    if (!fr_cursor_take_some(&request->data, &data, &length)) {
        fr_channel_post_fin(channel, head.id, request->data.status);
        fr_request_complete(request, request->data.status);
        return;
    }
    fr_request_set_frame(request, &head, sizeof head, data, length);
    request->frame.hints = packed ? FR_KEEP_WHOLE : 0;
    if (request->data.layout == FR_CONTIGUOUS &&
        fr_rendezvous_of(request)->flags != FR_CTS_DATA_UNMATCHED)
        fr_lending_offer(channel, request);
    fr_channel_submit(channel, request, fr_cursor_left(&request->data) ? send_data : data_sent,
                      FR_SEND_IN_TURN);
}

/* Tells the receiver that the data is in its buffer. */
static void confirm(fr_request *request)
{
    fr_wire_id head = {{FR_FRAME_DATA, FR_DATA_PLACED, 0, 0}, fr_rendezvous_of(request)->peer_id};
    fr_request_set_frame(request, &head, sizeof head, NULL, 0);
    fr_channel_submit(request->channel, request, fr_request_finish, FR_SEND_NOW);
}

static fr_transfer_result put(fr_request *request)
{
    return fr_channel_transfer(request, request->data.length, &fr_rendezvous_of(request)->grant,
                               false, confirm);
}

static fr_step put_chunks(fr_request *request)
{
    if (put(request) == FR_TRANSFER_AGAIN)
        return FR_STEP_WORKED;
    fr_channel_claim(request);
    fr_channel_await(request->channel, request, FR_FRAME_CTS);
    return FR_STEP_FINISHED;
}

/* Within one process the address is enough, whatever keeps the memory from others. */
static bool send_export(fr_channel *channel, fr_request *request)
{
    fr_cursor *data = &request->data;
    fr_export *exported = &data->pipe->exported;
    fr_memory_export(fr_cursor_device(data), data->base, data->length, exported);
    if (exported->obstacle.cause && channel->link->caps.peer_pid != getpid()) {
        fr_ipc_obstacle_report(exported->obstacle);
        return false;
    }
    fr_wire_export head = {
        {.type = FR_FRAME_EXPORT}, fr_rendezvous_of(request)->peer_id, (uintptr_t)data->base};
    fr_request_set_frame(request, &head, sizeof head, exported, sizeof *exported);
    fr_channel_ask(channel, request, FR_FRAME_CTS, FR_SEND_NOW);
    return true;
}

/* A sender that helps still awaits the peer, which may finish without it or fall back to DATA. */
static bool start_helping(fr_channel *channel, fr_request *request, fr_cts_kind kind)
{
    const fr_link_ops *ops = channel->link->ops;
    if (request->data.layout != FR_CONTIGUOUS ||
        (kind == FR_CTS_PIECES ? !ops->send_piece : !ops->share))
        return false;
    fr_list_remove(&request->node);
    if (kind == FR_CTS_PIECES)
        fr_pipeline_send(channel, request);
    else
        fr_channel_work(channel, request, put_chunks, false);
    return true;
}

fr_verdict fr_rendezvous_on_cts(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_cts *cts = frame->head;
    fr_request *request = fr_channel_find(channel, cts->id, FR_FRAME_CTS);
    if (!request || !request->data.length)
        return FR_MALFORMED;
    fr_rendezvous *state = fr_rendezvous_of(request);
    fr_cts_kind kind = state->flags = cts->common.flags;
    state->peer_id = cts->reply_id;
    state->grant = (fr_grant){cts->address, cts->key, .asked_at = state->grant.asked_at};
    if (kind == FR_CTS_CHUNKS || kind == FR_CTS_PIECES)
        return start_helping(channel, request, kind) ? FR_TAKEN : FR_MALFORMED;

    fr_channel_claim(request);
    if (kind == FR_CTS_PUT && fr_link_can_register(channel->link, &request->data) &&
        put(request) == FR_TRANSFER_STARTED)
        return FR_TAKEN;
    bool may_export = fr_rendezvous_may_export(channel, request);
    if ((kind == FR_CTS_DATA_FOR_VECTOR || (kind == FR_CTS_EXPORT && !may_export)) &&
        fr_rendezvous_wants_export(channel, request) && !channel->link->caps.loopback)
        fr_ipc_obstacle_report((fr_ipc_obstacle){.cause = FR_IPC_SCATTERED});
    if (kind == FR_CTS_CONFIRM && may_export)
        confirm(request);
    else if (kind != FR_CTS_EXPORT || !may_export || !send_export(channel, request))
        send_data(request);
    return FR_TAKEN;
}
