#include <stdlib.h>

#include "channel/credit.h"
#include "channel/record.h"
#include "proto/ipc.h"
#include "proto/state.h"

/* Asking the sender */

static void send_cts(fr_channel *channel, fr_request *request, fr_cts_kind kind, fr_grant grant,
                     fr_urgency urgency)
{
    fr_wire_cts cts = {{FR_FRAME_CTS, (uint8_t)kind, 0, 0},
                       fr_rendezvous_of(request)->peer_id,
                       request->id,
                       grant.address,
                       grant.key};
    fr_request_set_frame(request, &cts, sizeof cts, NULL, 0);
    fr_channel_ask(channel, request, FR_FRAME_DATA, urgency);
}

void fr_rendezvous_ask_for_data(fr_channel *channel, fr_request *request)
{
    fr_grant grant = {0};
    if (!fr_request_assign_id(request))
        fr_channel_end(channel, UCS_ERR_NO_MEMORY, "there is no memory to answer it");
    else if (fr_channel_grant(channel, request, request->info.length, &grant))
        send_cts(channel, request, FR_CTS_PUT, grant, FR_SEND_NOW);
    else if (fr_rendezvous_may_export(channel, request))
        send_cts(channel, request, FR_CTS_EXPORT, grant, FR_SEND_SOON);
    else if (fr_rendezvous_wants_export(channel, request))
        send_cts(channel, request, FR_CTS_DATA_FOR_VECTOR, grant, FR_SEND_SOON);
    else
        send_cts(channel, request, FR_CTS_DATA, grant, FR_SEND_SOON);
}

/* Getting the data */

/* Over a network a long send finishes before its receive, and programs come to depend on it. */
static fr_step let_sender_finish_first(fr_request *request)
{
    if (fr_rendezvous_of(request)->pass == request->channel->set->transports.pass)
        return FR_STEP_WAITING;
    fr_list_remove(&request->node);
    fr_request_finish(request);
    return FR_STEP_FINISHED;
}

static void answer_own_worker(fr_channel *channel, fr_request *request)
{
    uint64_t peer_id = fr_rendezvous_of(request)->peer_id;
    request->flags |= FR_REQUEST_DECIDED;
    fr_rendezvous_of(request)->pass = channel->set->transports.pass;
    fr_channel_work(channel, request, let_sender_finish_first, false);
    fr_channel_post_fin(channel, peer_id, UCS_OK);
}

/* An export says nothing of whether the sender still wants its buffer read, so it is asked. */
static void finish_import(fr_channel *channel, fr_request *request, bool copied)
{
    fr_device_cursor_release(&request->data);
    request->data.offset = copied ? request->info.length : 0;
    send_cts(channel, request, copied ? FR_CTS_CONFIRM : FR_CTS_DATA, (fr_grant){0}, FR_SEND_NOW);
}

/* A worker does not sleep while a request has a step, so waiting here needs no wake-up. */
static fr_step get(fr_request *request)
{
    fr_channel *channel = request->channel;
    fr_rendezvous *state = fr_rendezvous_of(request);
    fr_transfer_result result =
        state->grant.exported
            ? fr_ipc_get_message(request, &state->grant, state->peer_id)
            : fr_channel_transfer(request, request->info.length, &state->grant, true, NULL);
    if (result == FR_TRANSFER_AGAIN || result == FR_TRANSFER_WAITING)
        return result == FR_TRANSFER_AGAIN ? FR_STEP_WORKED : FR_STEP_WAITING;

    fr_list_remove(&request->node);
    request->flags &= ~(uint32_t)FR_REQUEST_SHARED;
    if (state->grant.exported)
        finish_import(channel, request, result == FR_TRANSFER_DONE);
    else if (result != FR_TRANSFER_DONE) /* some memory is out of reach, or the link is ending */
        fr_rendezvous_ask_for_data(channel, request);
    else if (channel->link->caps.loopback)
        answer_own_worker(channel, request);
    else
        fr_channel_answer(channel, request, state->peer_id);
    return FR_STEP_FINISHED;
}

/* The CTS goes only when the copy starts, so that the sender helps with the right one. */
static fr_step start_getting(fr_request *request)
{
    fr_channel *channel = request->channel;
    fr_link *link = channel->link;
    fr_rendezvous *state = fr_rendezvous_of(request);
    if (fr_channel_state_of(channel)->pipeline.receive ||
        (link->ops->peer_lags && link->ops->peer_lags(link)))
        return FR_STEP_BLOCKING;
    if (fr_pipeline_start(request))
        return FR_STEP_GOING;
    if (link->ops->share && (state->grant.key = link->ops->share(link, request->info.length))) {
        fr_wire_cts cts = {{FR_FRAME_CTS, FR_CTS_CHUNKS, 0, 0},
                           state->peer_id,
                           0,
                           (uintptr_t)request->data.base,
                           state->grant.key};
        if (fr_channel_send_now(channel, &cts, sizeof cts, NULL, 0))
            request->flags |= FR_REQUEST_SHARED;
    }
    request->step = get;
    return get(request);
}

static void take_rts(fr_channel *channel, fr_request *request, const fr_wire_rts *rts)
{
    fr_record_count_fetch(channel, rts->length);
    request->info.length = rts->length;
    *fr_rendezvous_of(request) =
        (fr_rendezvous){rts->id, {.address = rts->address}, .flags = rts->common.flags};
}

void fr_rendezvous_receive(fr_channel *channel, fr_request *request, const fr_wire_rts *rts)
{
    take_rts(channel, request, rts);
    if (rts->length > request->data.length)
        request->result = UCS_ERR_MESSAGE_TRUNCATED;

    if (request->result != UCS_OK || !rts->length) {
        fr_channel_answer(channel, request, rts->id);
    } else if (channel->status != UCS_OK) {
        fr_peer_loss_report_late(channel);
        fr_request_complete(request, channel->status);
    } else if (rts->address && request->data.layout == FR_CONTIGUOUS &&
               fr_link_can_get(channel->link)) {
        fr_channel_work(channel, request, start_getting, false);
    } else {
        fr_cursor_expect(&request->data, rts->length);
        fr_rendezvous_ask_for_data(channel, request);
    }
}

static void export_received(fr_channel *channel, void *request, ucs_status_t status)
{
    if (status == UCS_OK)
        fr_channel_work(channel, request, get, true);
    else
        fr_request_complete(request, status);
}

fr_verdict fr_rendezvous_on_export(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_export *head = frame->head;
    fr_request *request = fr_channel_find(channel, head->id, FR_FRAME_DATA);
    if (!request || request->head.common.type != FR_FRAME_CTS ||
        request->head.common.flags != FR_CTS_EXPORT || request->data.offset ||
        frame->total != sizeof(fr_export))
        return FR_MALFORMED;
    fr_export *exported = &request->data.pipe->exported;
    fr_channel_claim(request);
    fr_rendezvous_of(request)->grant = (fr_grant){head->address, .exported = exported};
    fr_channel_receive_into(channel, frame, exported, export_received, request);
    return FR_TAKEN;
}

/* An RTS that waits for its receive */

void fr_rendezvous_keep(fr_channel *channel, fr_message *message, const fr_wire_rts *rts)
{
    fr_record_count(channel, FERRULE_BOARD_RECEIVED, 0);
    message->type = rts->common.type;
    message->wire_flags = rts->common.flags;
    message->tag = rts->tag;
    message->length = rts->length;
    message->peer_address = rts->address;
    message->is_rts = true;
    fr_message_rts(message)->prefetch = NULL;
    fr_list_init(&fr_message_rts(message)->node);
    fr_message_keep(message, channel, rts->id);
}

static fr_wire_rts rts_in(const fr_message *message)
{
    return (fr_wire_rts){{message->type, message->wire_flags, 0, 0},
                         message->tag,
                         message->peer_id,
                         message->length,
                         message->peer_address};
}

static void hand_over(const fr_prefetch *prefetch, fr_request *request)
{
    request->info.length = prefetch->length;
    if (prefetch->status != UCS_OK) {
        fr_peer_loss_report_late(prefetch->channel);
        fr_request_complete(request, prefetch->status);
        return;
    }
    fr_request_fill(request, prefetch->data, prefetch->length);
    if (prefetch->sync_id)
        fr_channel_answer(prefetch->channel, request, prefetch->sync_id);
    else
        fr_request_finish(request);
}

static void prefetched(void *request, ucs_status_t status, void *arg)
{
    (void)request;
    fr_prefetch *prefetch = arg;
    prefetch->status = status;
    bool orphan = !prefetch->kept;
    if (prefetch->receive)
        hand_over(prefetch, prefetch->receive);
    if (orphan)
        free(prefetch);
}

bool fr_rendezvous_prefetch(fr_message *message, size_t *bytes)
{
    fr_channel *channel = message->channel;
    fr_prefetch *prefetch =
        message->length < PTRDIFF_MAX / 2 ? malloc(sizeof *prefetch + message->length) : NULL;
    fr_request *request = prefetch ? fr_request_internal(&channel->set->requests) : NULL;
    if (!request || !fr_request_assign_id(request)) {
        free(prefetch);
        return false;
    }
    fr_wire_rts rts = rts_in(message);
    bool synchronous = rts.common.flags & FR_RTS_SYNC;
    *prefetch =
        (fr_prefetch){UCS_INPROGRESS, true, NULL, channel, synchronous ? rts.id : 0, rts.length};
    fr_message_rts(message)->prefetch = prefetch;
    fr_list_detach(&fr_message_rts(message)->node);
    *bytes += rts.length + FR_MESSAGE_OVERHEAD;

    fr_request_on_completion(request, prefetched, prefetch);
    fr_cursor_span(&request->data, prefetch->data, rts.length);
    if (synchronous) { /* every other way of fetching ends by telling the sender that it is done */
        take_rts(channel, request, &rts);
        send_cts(channel, request, FR_CTS_DATA_UNMATCHED, (fr_grant){0}, FR_SEND_SOON);
    } else {
        channel->unanswered -= message->peer_id != 0;
        message->peer_id = 0;
        fr_rendezvous_receive(channel, request, &rts);
    }
    return true;
}

void fr_rendezvous_take(fr_message *message, fr_request *request)
{
    fr_kept_rts *kept = fr_message_rts(message);
    fr_list_detach(&kept->node);
    if (!kept->prefetch) {
        fr_wire_rts rts = rts_in(message);
        fr_rendezvous_receive(message->channel, request, &rts);
    } else if (kept->prefetch->status == UCS_INPROGRESS) {
        kept->prefetch->receive = request;
    } else {
        hand_over(kept->prefetch, request);
    }
}

void fr_rendezvous_decline(fr_message *message, ucs_status_t status)
{
    fr_list_detach(&fr_message_rts(message)->node);
    if (!fr_message_rts(message)->prefetch)
        fr_channel_post_fin(message->channel, message->peer_id, status);
}

/* A fetch that is under way frees its own memory. */
bool fr_rendezvous_forget(fr_message *message)
{
    fr_kept_rts *kept = fr_message_rts(message);
    fr_list_remove(&kept->node);
    if (!kept->prefetch)
        return false;
    kept->prefetch->kept = false;
    if (kept->prefetch->status != UCS_INPROGRESS)
        free(kept->prefetch);
    return true;
}
