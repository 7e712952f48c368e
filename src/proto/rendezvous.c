#include "proto/rendezvous.h"

#include <stdlib.h>

#include "base/clock.h"
#include "proto/rendezvous_export.h"
#include "proto/rendezvous_pipeline.h"
#include "proto/rma_grant.h"
#include "worker/endpoint.h"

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

static bool threshold_is_ours(const fr_channel *channel, bool quickly)
{
    const fr_settings *settings = &channel->worker->context->settings;
    return (channel->link->caps.local ? settings->rndv_thresh.intra
                                      : settings->rndv_thresh.inter) == FR_AUTO &&
           (!quickly || settings->rndv_send_nbr_thresh == FR_AUTO);
}

/* With so many busy peers that a ring must stay narrow, what arrives unexpected would add up. */
bool fr_rendezvous_is_due(fr_channel *channel, size_t length, bool quickly)
{
    return length >= fr_channel_rendezvous_from(channel, quickly) ||
           (length > FR_RECORD_MAX &&
            (channel->link->caps.writes_in_place && !channel->link->caps.loopback) &&
            threshold_is_ours(channel, quickly) && !fr_ring_link_ask_width(channel->link));
}

uint8_t fr_rendezvous_buffering(fr_channel *channel, size_t length, bool quickly)
{
    bool below = length < fr_channel_rendezvous_from(channel, quickly);
    if (!threshold_is_ours(channel, quickly))
        return below ? FR_WIRE_BUFFERED : 0;
    if ((channel->ep && channel->ep->watched) || !fr_direct_available(channel->link))
        return below || length < BUFFERED_WITHOUT_COPIES ? FR_WIRE_BUFFERED : 0;
    return below ? FR_WIRE_BUFFERED | (length > BUFFERED_WITH_COPIES ? FR_WIRE_PATIENT : 0) : 0;
}

/* The sender */

void fr_rendezvous_offer(fr_channel *channel, fr_request *request, fr_wire_common type,
                         uint64_t tag, const void *extra, size_t extra_length)
{
    if (!fr_request_name(request))
        return;
    const fr_cursor *data = &request->data;
    bool readable = data->layout == FR_CONTIGUOUS && channel->link->caps.writes_in_place;
    if (readable)
        type.flags |= fr_pipeline_note_offer(channel, request);
    else
        type.flags &= (uint8_t)~FR_WIRE_PATIENT;
    request->head.offer =
        (fr_wire_offer){type, tag, request->id, data->length, readable ? (uintptr_t)data->base : 0};
    request->offered_at = readable ? fr_now() : 0;
    if (data->length || !(type.flags & FR_WIRE_SYNC)) { /* or else the offer is the whole message */
        request->offer_number = ++channel->offers_made;
        fr_list_append(&channel->offers, &request->offer_node);
    }
    fr_request_set_frame(request, sizeof request->head.offer, extra, extra_length,
                         fr_channel_await_taker);
    fr_channel_submit(channel, request, FR_SEND_SOON);
}

static void data_sent(fr_request *request)
{
    if (request->unmatched) {
        fr_list_detach(&request->offer_node);
        fr_channel_await_done(request);
    } else {
        fr_request_finish(request);
    }
}

void fr_rendezvous_send_data(fr_request *request)
{
    fr_channel *channel = request->channel;
    const void *data;
    bool packed = request->data.layout == FR_GENERIC;
    size_t length = packed && (channel->link->caps.writes_in_place && !channel->link->caps.loopback)
                        ? FR_LONG_PIECE
                        : DATA_FRAME_SIZE;
    if (!fr_cursor_take_some(&request->data, &data, &length)) {
        fr_channel_post_done(channel, request->peer_id, request->data.status);
        fr_request_complete(request, request->data.status);
        return;
    }
    uint8_t flags = packed ? FR_WIRE_PACKED : 0;
    request->head.reply = (fr_wire_reply){{FR_FRAME_DATA, flags, 0, 0}, request->peer_id};
    fr_request_set_frame(request, sizeof request->head.reply, data, length,
                         fr_cursor_left(&request->data) ? fr_rendezvous_send_data : data_sent);
    request->frame.keep_whole = packed;
    fr_channel_submit(channel, request, FR_SEND_IN_TURN);
}

static fr_request *claim_offer(fr_channel *channel, uint64_t id)
{
    fr_request *request = fr_channel_find(channel, id);
    if (!request || request->awaits != FR_AWAITS_TAKER || !request->data.length)
        return NULL;
    fr_channel_claim(request);
    return request;
}

fr_verdict fr_rendezvous_on_pull(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    (void)body;
    fr_request *request = claim_offer(channel, head->pull.id);
    if (!request)
        return FR_MALFORMED;
    request->peer_id = head->pull.reply_id;
    request->unmatched = head->common.flags & FR_WIRE_UNMATCHED;
    uint8_t flags = head->common.flags & (FR_WIRE_MAY_IMPORT | FR_WIRE_COPIED);
    if (!flags || !fr_gpu_share_answer(channel, request, flags))
        fr_rendezvous_send_data(request);
    return FR_TAKEN;
}

static fr_step assist(fr_request *request)
{
    if (request->data.layout == FR_CONTIGUOUS &&
        fr_direct_assist(request->channel->link, request->copy.ticket, request->peer_address,
                         request->data.base, request->data.length, request->offered_at))
        return FR_STEP_WORKED;
    fr_channel_claim(request);
    fr_channel_await_taker(request);
    return FR_STEP_FINISHED;
}

fr_verdict fr_rendezvous_on_share(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    (void)body;
    fr_request *request = claim_offer(channel, head->share.id);
    if (!request)
        return FR_MALFORMED;
    request->awaits = FR_AWAITS_TAKER; /* the receiver may finish without us */
    if ((head->common.flags & FR_WIRE_PIECES) &&
        (channel->link->caps.writes_in_place && !channel->link->caps.loopback) &&
        request->data.layout == FR_CONTIGUOUS) {
        fr_pipeline_send(channel, request);
        return FR_TAKEN;
    }
    request->peer_address = head->share.address;
    request->copy.ticket = (uint32_t)head->share.ticket;
    fr_channel_work(channel, request, assist);
    return FR_TAKEN;
}

/* The receiver */

static void pull(fr_channel *channel, fr_request *request, uint8_t flags)
{
    request->head.pull =
        (fr_wire_pull){{FR_FRAME_PULL, flags, 0, 0}, request->peer_id, request->id};
    fr_request_set_frame(request, sizeof request->head.pull, NULL, 0, fr_channel_await_data);
    fr_channel_submit(channel, request, FR_SEND_SOON);
}

static void ask_for_data(fr_channel *channel, fr_request *request)
{
    if (!fr_request_name(request)) {
        fr_channel_end(channel, UCS_ERR_NO_MEMORY, "there is no memory to answer it");
        return;
    }
    if (!fr_loan_accept_offer(channel, request))
        pull(channel, request, fr_gpu_share_is_possible(channel, request) ? FR_WIRE_MAY_IMPORT : 0);
}

/* Over a network a long send finishes before its receive, and programs come to depend on it. */
static fr_step let_sender_finish_first(fr_request *request)
{
    fr_channel *channel = request->channel;
    if (request->pass == channel->worker->transports.pass)
        return FR_STEP_WAITING;
    fr_list_remove(&request->node);
    fr_request_finish(request);
    return FR_STEP_FINISHED;
}

static void answer_own_worker(fr_channel *channel, fr_request *request)
{
    uint64_t peer_id = request->peer_id;
    request->flags |= FR_REQUEST_SETTLED;
    request->pass = channel->worker->transports.pass;
    fr_channel_work(channel, request, let_sender_finish_first);
    fr_channel_post_done(channel, peer_id, UCS_OK);
}

static fr_step copy_directly(fr_request *request)
{
    fr_channel *channel = request->channel;
    fr_copy_state state =
        fr_direct_pull(channel->link, &request->copy, request->data.base, request->peer_address);
    if (state == FR_COPY_GOING || state == FR_COPY_WAITING)
        return state == FR_COPY_GOING ? FR_STEP_WORKED : FR_STEP_WAITING;

    fr_list_remove(&request->node);
    if (state == FR_COPY_DONE && channel->link->caps.loopback)
        answer_own_worker(channel, request);
    else if (state == FR_COPY_DONE)
        fr_channel_answer(channel, request, request->peer_id);
    else /* some memory cannot be reached from outside; or the link is about to end */
        ask_for_data(channel, request);
    return FR_STEP_FINISHED;
}

/* The invitation goes only when the copy starts, so that the sender helps with the right one. */
static fr_step start_copying(fr_request *request)
{
    fr_channel *channel = request->channel;
    if (channel->pipeline.receive || fr_direct_sender_lags(channel->link))
        return FR_STEP_HOLDING;
    if (fr_pipeline_suits(request) && fr_pipeline_start(request, ask_for_data))
        return FR_STEP_GOING;
    request->copy = (fr_direct_copy){.length = request->info.length};
    if (fr_direct_share(channel->link, &request->copy)) {
        fr_wire_share share = {{.type = FR_FRAME_SHARE},
                               request->peer_id,
                               (uintptr_t)request->data.base,
                               request->copy.ticket};
        if (fr_channel_send_now(channel, &share, sizeof share, NULL, 0))
            request->flags |= FR_REQUEST_LENT;
    }
    request->step = copy_directly;
    return copy_directly(request);
}

void fr_rendezvous_accept(fr_channel *channel, fr_request *request, const fr_wire_offer *offer)
{
    request->info.length = offer->length;
    request->peer_id = offer->id;
    request->peer_address = offer->address;
    if (offer->length > request->data.length)
        request->result = UCS_ERR_MESSAGE_TRUNCATED;

    if (request->result != UCS_OK || !offer->length) {
        fr_channel_answer(channel, request, offer->id);
    } else if (channel->status != UCS_OK) {
        fr_channel_report_lost_offer(channel);
        fr_request_complete(request, channel->status);
    } else if (offer->address && request->data.layout == FR_CONTIGUOUS &&
               fr_direct_available(channel->link)) {
        request->offer_flags = offer->common.flags;
        fr_channel_work(channel, request, start_copying);
    } else {
        fr_cursor_expect(&request->data, offer->length);
        ask_for_data(channel, request);
    }
}

/* Offers that wait for their receives */

void fr_rendezvous_keep(fr_channel *channel, fr_message *message, const fr_wire_offer *offer)
{
    message->type = offer->common.type;
    message->wire_flags = offer->common.flags;
    message->tag = offer->tag;
    message->length = offer->length;
    message->peer_address = offer->address;
    message->offered = true;
    fr_message_offer(message)->prefetch = NULL;
    fr_list_init(&fr_message_offer(message)->node);
    fr_channel_keep(channel, message, offer->id);
}

static fr_wire_offer offer_in(const fr_message *message)
{
    return (fr_wire_offer){{message->type, message->wire_flags, 0, 0},
                           message->tag,
                           message->peer_id,
                           message->length,
                           message->peer_address};
}

static void hand_over(const fr_prefetch *prefetch, fr_request *request)
{
    request->info.length = prefetch->length;
    if (prefetch->status != UCS_OK) {
        fr_channel_report_lost_offer(prefetch->channel);
        fr_request_complete(request, prefetch->status);
        return;
    }
    if (prefetch->length > request->data.length) {
        request->result = UCS_ERR_MESSAGE_TRUNCATED;
    } else {
        fr_cursor_expect(&request->data, prefetch->length);
        fr_cursor_write(&request->data, prefetch->data, prefetch->length);
        request->result = request->data.status;
    }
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

bool fr_rendezvous_prefetch(fr_message *message)
{
    fr_channel *channel = message->channel;
    fr_prefetch *prefetch =
        message->length < PTRDIFF_MAX / 2 ? malloc(sizeof *prefetch + message->length) : NULL;
    fr_request *request = prefetch ? fr_request_internal(&channel->worker->requests) : NULL;
    if (!request || !fr_request_name(request)) {
        free(prefetch);
        return false;
    }
    fr_wire_offer offer = offer_in(message);
    bool synchronous = offer.common.flags & FR_WIRE_SYNC;
    *prefetch = (fr_prefetch){UCS_INPROGRESS, true, NULL, channel, synchronous ? offer.id : 0,
                              offer.length};
    fr_message_offer(message)->prefetch = prefetch;
    fr_list_detach(&fr_message_offer(message)->node);
    channel->backlog.bytes += offer.length + FR_MESSAGE_OVERHEAD;

    fr_request_on_completion(request, prefetched, prefetch);
    fr_cursor_span(&request->data, prefetch->data, offer.length);
    if (synchronous) { /* every other way of fetching ends by telling the sender that it is done */
        request->info.length = offer.length;
        request->peer_id = offer.id;
        pull(channel, request, FR_WIRE_UNMATCHED);
    } else {
        channel->debts -= message->peer_id != 0;
        message->peer_id = 0;
        fr_rendezvous_accept(channel, request, &offer);
    }
    return true;
}

void fr_rendezvous_take(fr_message *message, fr_request *request)
{
    fr_kept_offer *kept = fr_message_offer(message);
    fr_list_detach(&kept->node);
    if (!kept->prefetch) {
        fr_wire_offer offer = offer_in(message);
        fr_rendezvous_accept(message->channel, request, &offer);
    } else if (kept->prefetch->status == UCS_INPROGRESS) {
        kept->prefetch->receive = request;
    } else {
        hand_over(kept->prefetch, request);
    }
}

void fr_rendezvous_decline(fr_message *message, ucs_status_t status)
{
    fr_list_detach(&fr_message_offer(message)->node);
    if (!fr_message_offer(message)->prefetch)
        fr_channel_post_done(message->channel, message->peer_id, status);
}
