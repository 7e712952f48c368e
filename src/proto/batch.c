#include <sched.h>

#include "base/clock.h"
#include "proto/state.h"

/* Long enough to hide a system call and an offer, and short enough for both ends to share. */
#define LOT_LENGTH (256 * FR_KIB)

enum {
    LOT_EXTENTS = 64,
    OFFER_PATIENCE = 8 * FR_OFFERS, /* in lots, after which an open offer is taken back */
};

/* The state of a block's request. Its cursor's `offset` is how much has been cut into lots. */
typedef struct {
    fr_guard guard;
    fr_wire_place place;
    size_t made;
    bool is_get;
} block;

static block *block_of(const fr_request *request)
{
    return FR_REQUEST_STATE(block, request);
}

static fr_batch *batch_of(const fr_channel *channel)
{
    return &fr_channel_state_of(channel)->batch;
}

static fr_request *block_at(fr_channel *channel, fr_list *node)
{
    bool is_block =
        node != &channel->queue && (fr_request_at(node)->flags & FR_REQUEST_HOLDS_QUEUE);
    return is_block ? fr_request_at(node) : NULL;
}

/* Lots */

/* The first block that has bytes left to cut, or null. Flushes may lie between blocks. */
static fr_request *next_to_cut(fr_channel *channel)
{
    const fr_batch *batch = batch_of(channel);
    if (batch->refused || !batch->uncut)
        return NULL;
    fr_list *node = batch->latest ? &batch->latest->node : channel->queue.next;
    while (!block_at(channel, node) || !fr_cursor_left(&fr_request_at(node)->data))
        node = node->next;
    return fr_request_at(node);
}

static fr_lot cut_lot(fr_channel *channel)
{
    fr_batch *batch = batch_of(channel);
    fr_request *request = next_to_cut(channel);
    if (!request)
        return (fr_lot){0};
    fr_lot lot = {request, request->data.offset, 0, ++batch->lots};
    const block *first = block_of(request);
    for (unsigned count = 0; request && count < LOT_EXTENTS && lot.length < LOT_LENGTH; count++) {
        if (block_of(request)->guard.value != first->guard.value ||
            block_of(request)->is_get != first->is_get)
            break;
        size_t length = fr_min(fr_cursor_left(&request->data), LOT_LENGTH - lot.length);
        request->data.offset += length;
        lot.length += length;
        batch->latest = request;
        batch->uncut -= !fr_cursor_left(&request->data);
        request = block_at(channel, request->node.next);
    }
    return lot;
}

/* Takes the first extent off a lot that is not empty. Returns the block that it is part of. */
static fr_request *take_extent(fr_lot *lot, fr_wire_extent *extent)
{
    fr_request *request = lot->first;
    *extent = (fr_wire_extent){(uintptr_t)request->data.base + lot->offset,
                               block_of(request)->place.address + lot->offset,
                               fr_min(request->data.length - lot->offset, lot->length)};
    lot->length -= extent->length;
    lot->offset = 0;
    lot->first = lot->length ? fr_request_at(request->node.next) : NULL;
    return request;
}

static void count_as_made(fr_lot lot, ucs_status_t status)
{
    for (fr_wire_extent extent; lot.first;) {
        fr_request *request = take_extent(&lot, &extent);
        block_of(request)->made += extent.length;
        if (status != UCS_OK)
            request->result = status;
    }
}

static void make_lot(fr_channel *channel, fr_lot lot)
{
    struct iovec here[LOT_EXTENTS], there[LOT_EXTENTS];
    const block *first = block_of(lot.first);
    fr_transfer_list list = {here, there, 0, first->is_get};
    fr_wire_extent extent;
    for (fr_lot rest = lot; rest.first; list.count++) {
        take_extent(&rest, &extent);
        here[list.count] = (struct iovec){(void *)extent.buffer, extent.length};
        there[list.count] = (struct iovec){(void *)extent.address, extent.length};
    }
    unsigned made;
    fr_transfer_result result =
        channel->link->ops->copy_list(channel->link, &list, &first->guard, &made);
    if (result == FR_TRANSFER_REFUSED)
        batch_of(channel)->refused = true;
    else
        count_as_made(lot, result == FR_TRANSFER_DONE ? UCS_OK : UCS_ERR_INVALID_ADDR);
}

/* Offers */

/* An offer's number is its lot's, followed by its place among the channel's. */
static uint32_t offer_number(const fr_batch *batch, unsigned slot)
{
    return batch->offers[slot].number * FR_OFFERS + slot;
}

static bool offer_lot(fr_channel *channel, unsigned slot)
{
    fr_batch *batch = batch_of(channel);
    const block *first = block_of(batch->offers[slot].first);
    const fr_wire_offer head = {FR_FRAME_OFFER,
                                first->is_get ? FR_OFFER_GETS : 0,
                                0,
                                offer_number(batch, slot),
                                first->place.region,
                                first->place.token};
    fr_wire_extent extents[LOT_EXTENTS];
    unsigned count = 0;
    for (fr_lot rest = batch->offers[slot]; rest.first; count++)
        take_extent(&rest, &extents[count])->flags |= FR_REQUEST_SHARED;
    const fr_frame frame = {&head, sizeof head, extents, count * sizeof *extents, false};
    return channel->link->ops->offer(channel->link, head.number, &frame);
}

/* Fills the free places. The lot that the link declines, if any, is made here. */
static void make_offers(fr_channel *channel)
{
    fr_batch *batch = batch_of(channel);
    for (unsigned slot = 0; slot < FR_OFFERS; slot++) {
        if (batch->offers[slot].first)
            continue;
        fr_lot lot = batch->offers[slot] = cut_lot(channel);
        if (lot.first && offer_lot(channel, slot))
            continue;
        batch->offers[slot].first = NULL;
        if (lot.first)
            make_lot(channel, lot);
        return;
    }
}

/*
 * Settles the offers that are over. An `idle` initiator also takes back one that is open, and
 * leaves the others, which the target may yet come to. Returns whether any has been settled.
 */
static bool collect_offers(fr_channel *channel, bool idle)
{
    fr_batch *batch = batch_of(channel);
    bool settled = false;
    for (unsigned slot = 0; slot < FR_OFFERS; slot++) {
        fr_lot lot = batch->offers[slot];
        if (!lot.first)
            continue;
        bool take_back = idle || batch->lots - lot.number > OFFER_PATIENCE;
        fr_offer_state state =
            channel->link->ops->check_offer(channel->link, offer_number(batch, slot), take_back);
        if (state == FR_OFFER_MADE)
            count_as_made(lot, UCS_OK);
        else if (state == FR_OFFER_RETURNED)
            make_lot(channel, lot);
        else
            continue;
        batch->offers[slot].first = NULL;
        idle &= state == FR_OFFER_MADE;
        settled = true;
    }
    return settled;
}

static bool has_offers(const fr_batch *batch)
{
    for (unsigned slot = 0; slot < FR_OFFERS; slot++) {
        if (batch->offers[slot].first)
            return true;
    }
    return false;
}

/* The offers go first, so that the target is at work while this end makes its own lot. */
static bool make_some(fr_channel *channel)
{
    fr_lot own = cut_lot(channel);
    bool settled = collect_offers(channel, !own.first);
    if (own.first) {
        make_offers(channel);
        make_lot(channel, own);
    }
    return own.first || settled;
}

/* A lot that the target has begun is waited for, though not if it has been stopped meanwhile. */
bool fr_batch_make_all(fr_channel *channel)
{
    const fr_batch *batch = batch_of(channel);
    if (channel->status != UCS_OK)
        return false;
    while (make_some(channel))
        continue;
    for (uint64_t until = fr_time_after(FR_SECOND); has_offers(batch) && fr_now() < until;) {
        if (!make_some(channel))
            sched_yield();
    }
    return !batch->refused && !has_offers(batch);
}

/* The queue */

static void leave_queue(fr_channel *channel, fr_request *request)
{
    if (batch_of(channel)->latest == request)
        batch_of(channel)->latest = NULL;
    fr_list_remove(&request->node);
    request->flags &= ~(uint32_t)(FR_REQUEST_HOLDS_QUEUE | FR_REQUEST_SHARED);
    channel->flush.batched--;
}

/* Even a block that has been made goes again, since its completion would vouch for those before. */
static fr_step send_as_frame(fr_channel *channel, fr_request *request)
{
    leave_queue(channel, request);
    request->data.offset = 0;
    request->result = UCS_OK;
    (block_of(request)->is_get ? fr_rma_get_in_frames : fr_rma_put_in_frames)(
        channel, request, block_of(request)->place, FR_SEND_FIRST);
    return FR_STEP_FINISHED;
}

/* A callback may end the channel, which empties its queue, or make progress on this very batch. */
static void complete_blocks(fr_channel *channel)
{
    fr_request *request;
    while (!batch_of(channel)->refused && (request = block_at(channel, channel->queue.next)) &&
           block_of(request)->made == request->data.length) {
        leave_queue(channel, request);
        if (request->result != UCS_OK)
            fr_flush_note_refusal(channel, request->result);
        fr_flush_note_done(channel, request->number);
        fr_request_finish(request);
    }
}

static fr_step work(fr_request *front)
{
    fr_channel *channel = front->channel;
    fr_batch *batch = batch_of(channel);
    if (batch->refused && !has_offers(batch))
        return send_as_frame(channel, front);
    bool worked = make_some(channel);
    complete_blocks(channel);
    if (!channel->flush.batched || !block_at(channel, channel->queue.next))
        return FR_STEP_FINISHED;
    return worked ? FR_STEP_WORKED : FR_STEP_WAITING;
}

/*
 * A short put starts no batch, since delegating it is quicker still. Nor does a block wait behind
 * frames, which cannot leave while the target is away.
 */
bool fr_batch_join(fr_channel *channel, fr_request *request, const fr_rkey *key, uint64_t address,
                   bool is_get)
{
    fr_batch *batch = batch_of(channel);
    const fr_link *link = channel->link;
    const fr_flush_state *flush = &channel->flush;
    if (!link->ops->copy_list || link->connecting || batch->refused || channel->queued ||
        (!flush->batched && !is_get && request->data.length <= link->caps.delegate_limit) ||
        (flush->batched && flush->fenced_at == flush->accesses_sent && !fr_batch_make_all(channel)))
        return false;
    *block_of(request) = (block){key->guard, fr_rma_place(key, address), 0, is_get};
    batch->uncut++;
    channel->flush.batched++;
    request->number = fr_flush_note_access(channel);
    fr_channel_submit_work(channel, request, work);
    return true;
}

/* The target. An offer that it leaves open is taken back, and the initiator finds out why. */

fr_verdict fr_batch_on_offer(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_offer *offer = frame->head;
    size_t count = frame->total / sizeof(fr_wire_extent);
    if (!channel->link->ops->take_offer || frame->have != frame->total || count > LOT_EXTENTS ||
        frame->total % sizeof(fr_wire_extent))
        return FR_MALFORMED;
    fr_region *region = fr_region_hold(&fr_worker_of_channel(channel)->context->regions,
                                       offer->region, offer->token);
    if (!region)
        return FR_TAKEN;

    bool is_read = offer->flags & FR_OFFER_GETS;
    bool allowed = !region->location.device;
    struct iovec here[LOT_EXTENTS], there[LOT_EXTENTS];
    for (size_t i = 0; i < count; i++) {
        fr_wire_extent extent;
        memcpy(&extent, frame->data + i * sizeof extent, sizeof extent);
        allowed &=
            fr_region_allows(region, extent.address, extent.length, is_read ? FR_READ : FR_WRITE);
        here[i] = (struct iovec){(void *)extent.address, extent.length};
        there[i] = (struct iovec){(void *)extent.buffer, extent.length};
    }
    if (allowed && fr_region_enter(region)) {
        const fr_transfer_list list = {here, there, (unsigned)count, .is_get = !is_read};
        channel->link->ops->take_offer(channel->link, offer->number, &list);
        fr_region_leave(region);
    }
    fr_region_drop(region);
    return FR_TAKEN;
}
