#include <stdlib.h>

#include "channel/channel.h"

static void finish_body(fr_channel *channel, ucs_status_t status)
{
    fr_body_done done = channel->in.done;
    channel->in.for_stream = false;
    channel->in.cursor = NULL;
    channel->in.done = NULL;
    if (done)
        done(channel, channel->in.target, status);
}

/* A put stops writing the moment its region is unmapped, even in mid-frame. */
static fr_cursor *enter_cursor(const fr_channel *channel)
{
    return channel->in.region && !fr_region_enter(channel->in.region) ? NULL : channel->in.cursor;
}

static void leave_cursor(const fr_channel *channel)
{
    if (channel->in.region)
        fr_region_leave(channel->in.region);
}

void fr_channel_link_more(void *owner, const void *data, size_t length)
{
    fr_channel *channel = owner;
    if (channel->status != UCS_OK || !channel->in.left)
        return;
    fr_cursor *cursor = data ? enter_cursor(channel) : channel->in.cursor;
    channel->in.left -= length;
    if (cursor) {
        fr_cursor_write(cursor, data, length);
        leave_cursor(channel);
    }
    if (!channel->in.left)
        finish_body(channel, UCS_OK);
}

/* The cursor stays entered until the link says how much of the window it has filled. */
void *fr_channel_link_window(void *owner, size_t *length)
{
    fr_cursor *cursor = enter_cursor(owner);
    void *window = cursor ? fr_cursor_window(cursor, length) : NULL;
    if (cursor && !window)
        leave_cursor(owner);
    return window;
}

void fr_channel_receive(fr_channel *channel, const fr_body *body, fr_cursor *cursor,
                        fr_body_done done, void *target)
{
    channel->in.left = body->total;
    channel->in.cursor = cursor;
    channel->in.done = done;
    channel->in.target = target;
    if (channel->status != UCS_OK || !body->total)
        fr_channel_abandon_body(channel, channel->status);
    else
        fr_channel_link_more(channel, body->data, body->have);
}

void fr_channel_receive_into(fr_channel *channel, const fr_body *body, void *to, fr_body_done done,
                             void *target)
{
    fr_cursor_span(&channel->in.span, to, body->total);
    fr_channel_receive(channel, body, &channel->in.span, done, target);
}

void fr_channel_abandon_body(fr_channel *channel, ucs_status_t status)
{
    channel->in.left = 0;
    finish_body(channel, status);
}

void fr_channel_cancel_stream_body(fr_channel *channel)
{
    if (channel->in.for_stream)
        finish_body(channel, UCS_ERR_CANCELED);
}

/* Returns whether its data was here. A fetch that is under way frees its own memory. */
static FR_NOINLINE bool forget_offer(fr_kept_offer *offer)
{
    fr_list_remove(&offer->node);
    if (!offer->prefetch)
        return false;
    offer->prefetch->kept = false;
    if (offer->prefetch->status != UCS_INPROGRESS)
        free(offer->prefetch);
    return true;
}

static void leave_backlog(fr_backlog *backlog, fr_message *message)
{
    if (fr_likely(!message->offered) || forget_offer(fr_message_offer(message)))
        backlog->bytes -= message->length + FR_MESSAGE_OVERHEAD;
    backlog->drained |= (uint16_t)(backlog->reviews - message->review) >= FR_REVIEWS_UNTIL_OLD;
    backlog->sends_first = false;
    if (fr_unlikely(backlog->extension))
        fr_budget_shrink(backlog);
}

void fr_channel_discard(fr_worker *worker, fr_message *message)
{
    fr_channel *channel = message->channel;
    bool was_debt = message->peer_id;
    if (channel)
        leave_backlog(&channel->backlog, message);
    fr_message_free(&worker->message_cache, message);
    if (!channel)
        return;
    if (was_debt) {
        channel->debts--;
        fr_channel_settle(channel);
    }
    fr_channel_drop(channel);
}

void fr_channel_send_credit(fr_channel *channel, fr_budget budget)
{
    fr_wire_credit credit = {{.type = FR_FRAME_CREDIT}, budget, (uint64_t)channel->owed[budget]};
    channel->owed[budget] = 0;
    if (budget == FR_BUDGET_STREAM) /* the sender will ask again if this is not enough */
        channel->backlog.waits &= (uint8_t)~FR_WAITS_FOR_CREDIT;
    fr_channel_post(channel, &credit, sizeof credit);
}

fr_verdict fr_channel_on_credit(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    (void)body;
    const fr_wire_credit *credit = &head->credit;
    if (credit->budget >= FR_BUDGETS || credit->bytes > INT64_MAX / 4 ||
        channel->credit[credit->budget] > INT64_MAX / 2)
        return FR_MALFORMED;
    channel->credit[credit->budget] += (int64_t)credit->bytes;
    channel->asked_for_credit &= credit->budget != FR_BUDGET_STREAM;
    fr_channel_resume_held(channel);
    fr_channel_settle(channel);
    return FR_TAKEN;
}
