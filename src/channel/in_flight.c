/* Requests that wait for the peer or for a copy, or that work a step at a time. */
#include "channel/credit.h"
#include "channel/lending.h"

enum {
    STEPS_PER_TURN = 16
};

bool fr_channel_adopt(fr_channel *channel, fr_request *request)
{
    request->channel = channel;
    fr_channel_mark_used(channel);
    if (fr_likely(channel->status == UCS_OK))
        return true;
    fr_request_complete(request,
                        request->flags & FR_REQUEST_DECIDED ? request->result : channel->status);
    return false;
}

/* Waiting for the peer */

void fr_channel_await(fr_channel *channel, fr_request *request, uint8_t reply)
{
    fr_assert(request->flags & FR_REQUEST_HAS_ID);
    if (fr_channel_adopt(channel, request)) {
        request->awaits = reply;
        fr_list_append(&channel->awaiting, &request->node);
    }
}

fr_request *fr_channel_find(fr_channel *channel, uint64_t id, uint8_t reply)
{
    fr_request *request = fr_id_find(&channel->set->requests.ids, id);
    if (!request || !request->awaits || request->channel != channel)
        return NULL;
    return request->awaits == reply || reply == FR_FRAME_FIN ? request : NULL;
}

void fr_channel_claim(fr_request *request)
{
    request->awaits = 0;
    fr_list_remove(&request->node);
}

/* Transfers */

static fr_transfer local_side(fr_request *request, size_t length)
{
    fr_cursor *data = &request->data;
    fr_assert(length <= data->length && (data->layout == FR_CONTIGUOUS || fr_cursor_device(data)));
    return (fr_transfer){data->base, length, fr_cursor_device(data) ? data : NULL,
                         .context = request};
}

bool fr_channel_grant(fr_channel *channel, fr_request *request, size_t length, fr_grant *grant)
{
    if (!fr_link_can_register(channel->link, &request->data))
        return false;
    fr_transfer local = local_side(request, length);
    request->registration = channel->link->ops->grant(channel->link, &local, grant);
    request->flags |= request->registration ? FR_REQUEST_HAS_REGISTRATION : 0;
    return request->registration;
}

fr_transfer_result fr_channel_transfer(fr_request *request, size_t length, fr_grant *grant,
                                       bool is_get, void (*copied)(fr_request *))
{
    fr_channel *channel = request->channel;
    fr_transfer transfer = local_side(request, length);
    transfer.address = grant->address;
    transfer.grant = grant;
    fr_transfer_result result =
        is_get ? fr_link_get(channel->link, &transfer) : fr_link_put(channel->link, &transfer);
    if (result == FR_TRANSFER_STARTED) {
        fr_assert(copied);
        request->registration = transfer.registration;
        request->flags |= FR_REQUEST_HAS_REGISTRATION;
        request->next = copied;
        channel->copies++;
        fr_channel_await(channel, request, 0);
    }
    return result;
}

void fr_channel_link_copied(void *owner, void *context)
{
    fr_channel *channel = owner;
    fr_request *request = context;
    fr_channel_claim(request);
    channel->copies--;
    request->flags &= ~(uint32_t)FR_REQUEST_HAS_REGISTRATION;
    request->registration->release(request->registration);
    request->next(request);
}

/* Turns */

void fr_channel_mark_busy(fr_channel *channel)
{
    fr_list_ensure(&channel->set->busy, &channel->busy_node);
    fr_transports_wake(&channel->set->transports);
}

void fr_channel_work(fr_channel *channel, fr_request *request, fr_step (*step)(fr_request *),
                     bool first)
{
    if (fr_channel_adopt(channel, request)) {
        request->step = step;
        fr_list_insert_after(first ? &channel->working : channel->working.prev, &request->node);
        fr_channel_mark_busy(channel);
    }
}

static unsigned step_working(fr_channel *channel)
{
    fr_list *working = &channel->working;
    unsigned count = 0;
    for (fr_list *at = working->next; at != working && count < STEPS_PER_TURN;) {
        fr_step step = fr_request_at(at)->step(fr_request_at(at));
        if (step == FR_STEP_BLOCKING)
            break;
        count += step != FR_STEP_WAITING;
        if (step == FR_STEP_WORKED)
            break;
        at = step == FR_STEP_FINISHED ? working->next : at->next;
    }
    return count;
}

unsigned fr_channel_advance(fr_channel *channel)
{
    unsigned count =
        fr_flush_has_delegated(&channel->flush) && fr_flush_collect_puts(channel, false);
    count += step_working(channel);
    if (channel->status == UCS_OK)
        count += fr_channel_write_queue(channel, 0);
    if (!fr_list_empty(&channel->lent))
        count += fr_lending_collect(channel);
    fr_credit_resume(channel); /* a client's credit can grow as its link is replaced */
    if (fr_unlikely(!fr_list_empty(&channel->flush.waiting)))
        count += fr_flush_advance(channel);
    if (!fr_list_empty(&channel->queue) || !fr_list_empty(&channel->working) ||
        !fr_list_empty(&channel->lent) || fr_flush_has_delegated(&channel->flush)) {
        fr_list_ensure(&channel->set->busy, &channel->busy_node);
    } else {
        fr_list_detach(&channel->busy_node);
        fr_channel_check_idle(channel);
    }
    return count;
}
