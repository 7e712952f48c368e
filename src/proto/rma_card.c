#include "channel/barrier.h"
#include "proto/state.h"

/* A put of up to this length completes without its target, as it does on every other transport. */
#define SHORT_PUT (32 * FR_KIB)

enum {
    WINDOW = 128 /* accesses under way on one channel; as many as one verbs connection takes */
};

typedef enum {
    UNFINISHED,
    MADE,
    FAILED,
} outcome;

/* The state of an access's request, which also holds its key. */
typedef struct {
    uint64_t address;
    uint64_t fenced_at; /* the accesses up to this number came before a fence */
    outcome outcome;
    bool is_get;
} access_state;

static access_state *state_of(const fr_request *request)
{
    return FR_REQUEST_STATE(access_state, request);
}

static fr_card_accesses *accesses_of(const fr_channel *channel)
{
    return &fr_channel_state_of(channel)->card;
}

static void send_as_frames(fr_channel *channel, fr_request *request, fr_urgency urgency)
{
    const access_state *state = state_of(request);
    fr_rma_fall_back(channel, request, state->address, state->is_get, urgency);
}

/* Order */

static bool overlap(const fr_request *one, const fr_request *other)
{
    uint64_t distance = state_of(one)->address - state_of(other)->address;
    return distance < other->data.length || -distance < one->data.length;
}

static bool could_overtake(const fr_channel *channel, const fr_request *request)
{
    const access_state *later = state_of(request);
    bool ordered = channel->link->caps.orders_accesses;
    if (ordered && (later->is_get || !accesses_of(channel)->gets))
        return false;
    fr_list_each (at, &channel->accessing) {
        const fr_request *earlier = fr_request_at(at);
        if (ordered && !state_of(earlier)->is_get)
            continue;
        bool both_read = state_of(earlier)->is_get && later->is_get;
        if (earlier->number <= later->fenced_at || (!both_read && overlap(earlier, request)))
            return true;
    }
    return false;
}

/* Whether every earlier access is over, or in the card's hands. */
static bool follows_no_frames(const fr_channel *channel, const fr_request *request)
{
    return channel->flush.accesses_done + accesses_of(channel)->started + 1 == request->number;
}

/* Starting */

/* If the link copies a put's data, the put completes now, and another request sees it through. */
static fr_transfer_result start(fr_channel *channel, fr_request *request)
{
    fr_link *link = channel->link;
    fr_cursor *data = &request->data, *device = fr_cursor_device(data) ? data : NULL;
    const access_state *state = state_of(request);
    bool copied = !state->is_get && !device && link->ops->copies_put(link, data->length);
    fr_request *carrier = copied ? fr_request_internal(&channel->set->requests) : request;
    if (!carrier)
        return FR_TRANSFER_REFUSED;
    fr_transfer transfer = {data->base,     data->length,         device,
                            state->address, .rkey = request->key, .context = carrier};
    fr_transfer_result result = link->ops->start_access(link, &transfer, state->is_get);
    if (result != FR_TRANSFER_STARTED) {
        if (copied)
            fr_request_put(carrier);
        return result;
    }

    fr_card_accesses *accesses = accesses_of(channel);
    accesses->started++;
    accesses->unfinished++;
    accesses->gets += state->is_get;
    fr_list_remove(&request->node);
    fr_list_append(&channel->accessing, &carrier->node);
    carrier->registration = transfer.registration;
    carrier->flags |= FR_REQUEST_HAS_REGISTRATION;
    if (copied) {
        carrier->channel = channel;
        fr_cursor_span(&carrier->data, transfer.data, transfer.length);
        fr_rma_hold_key(carrier, request->key);
        carrier->number = request->number;
        *state_of(carrier) = *state;
        fr_request_complete(request, UCS_OK);
    }
    return result;
}

static bool is_short_put(const fr_request *request)
{
    return !state_of(request)->is_get && request->data.length <= SHORT_PUT;
}

/* Starts an access that could overtake none, or else whatever it has to wait for. */
static fr_transfer_result try_to_start(fr_channel *channel, fr_request *request)
{
    fr_rkey *key = request->key;
    if (!channel->link->ops->start_access || fr_rma_card_is_refused(channel, key))
        return FR_TRANSFER_REFUSED;
    if (channel->link->connecting)
        return FR_TRANSFER_WAITING;
    if (!fr_rma_card_has_key(channel, key))
        return fr_rma_card_ask_for_key(channel, key) ? FR_TRANSFER_WAITING : FR_TRANSFER_REFUSED;
    if (follows_no_frames(channel, request))
        return start(channel, request);
    if (accesses_of(channel)->started || is_short_put(request))
        return FR_TRANSFER_WAITING;
    return fr_flush_confirm(channel, request->number - 1) ? FR_TRANSFER_WAITING
                                                          : FR_TRANSFER_REFUSED;
}

/* With no access under way, what an access waits for is the target. */
static fr_step step(fr_request *request)
{
    fr_channel *channel = request->channel;
    const fr_card_accesses *accesses = accesses_of(channel);
    if (accesses->failed || accesses->started == WINDOW || could_overtake(channel, request))
        return FR_STEP_WAITING;
    fr_transfer_result result = try_to_start(channel, request);
    if (result == FR_TRANSFER_STARTED)
        return FR_STEP_FINISHED;
    if (accesses->started || (result == FR_TRANSFER_WAITING && !is_short_put(request)))
        return FR_STEP_WAITING;
    fr_list_remove(&request->node);
    send_as_frames(channel, request, FR_SEND_SOON);
    return FR_STEP_FINISHED;
}

bool fr_rma_card_take(fr_channel *channel, fr_request *request, fr_rkey *key, uint64_t address,
                      bool is_get)
{
    if (!channel->link->ops->suits_access(channel->link, &request->data, is_get) ||
        key->card.user != fr_worker_of_channel(channel) || fr_rma_card_is_refused(channel, key))
        return false;
    /* The questions about a batch's keys all travel together. */
    if (!fr_rma_card_has_key(channel, key) && !fr_rma_card_ask_for_key(channel, key))
        return false;
    fr_rma_entrust(channel, request, key);
    *state_of(request) = (access_state){address, channel->flush.fenced_at, UNFINISHED, is_get};
    fr_barrier_submit(channel, request, step);
    return true;
}

/* Finishing */

static void take_off(fr_channel *channel, fr_request *request)
{
    fr_list_remove(&request->node);
    accesses_of(channel)->started--;
    accesses_of(channel)->gets -= state_of(request)->is_get;
}

static fr_request *first_with(fr_channel *channel, outcome wanted)
{
    fr_list_each (at, &channel->accessing) {
        if (state_of(fr_request_at(at))->outcome == wanted)
            return fr_request_at(at);
    }
    return NULL;
}

/* None is still under way, so nothing of the card's can land on top of what these frames store. */
static void repeat_failures(fr_channel *channel)
{
    for (fr_request *request;
         channel->status == UCS_OK && (request = first_with(channel, FAILED));) {
        take_off(channel, request);
        accesses_of(channel)->failed--;
        fr_rma_card_doubt_key(channel, request->key);
        send_as_frames(channel, request, FR_SEND_IN_TURN);
    }
}

/* They complete in order, since a flush counts all before the latest as done. */
static void complete_made(fr_channel *channel)
{
    while (channel->status == UCS_OK && !fr_list_empty(&channel->accessing)) {
        fr_request *request = fr_request_at(channel->accessing.next);
        if (state_of(request)->outcome != MADE)
            return;
        take_off(channel, request);
        channel->flush.by_card--;
        request->key->card.failures = 0;
        if (channel->flush.accesses_done + 1 == request->number)
            fr_flush_note_done(channel, request->number);
        fr_request_complete(request, UCS_OK);
    }
}

void fr_rma_card_accessed(void *owner, void *context, bool made)
{
    fr_channel *channel = owner;
    fr_card_accesses *accesses = accesses_of(channel);
    state_of(context)->outcome = made ? MADE : FAILED;
    accesses->unfinished--;
    accesses->failed += !made;
    complete_made(channel);
    if (accesses->failed && !accesses->unfinished) {
        repeat_failures(channel);
        complete_made(channel);
    }
    fr_barrier_review(channel);
    fr_channel_check_idle(channel);
}
