/* Receiving a frame's body, which may come in many pieces. */
#include "channel/channel.h"

static void finish_body(fr_channel *channel, ucs_status_t status)
{
    fr_body_done done = channel->in.done;
    channel->in.cancellable = false;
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

void fr_channel_receive(fr_channel *channel, const fr_arrival *frame, fr_cursor *cursor,
                        fr_body_done done, void *target)
{
    fr_assert(!channel->in.left);
    channel->in.left = frame->total;
    channel->in.cursor = cursor;
    channel->in.done = done;
    channel->in.target = target;
    if (channel->status != UCS_OK || !frame->total)
        fr_channel_abandon_body(channel, channel->status);
    else
        fr_channel_link_more(channel, frame->data, frame->have);
}

void fr_channel_receive_into(fr_channel *channel, const fr_arrival *frame, void *to,
                             fr_body_done done, void *target)
{
    fr_cursor_span(&channel->in.span, to, frame->total);
    fr_channel_receive(channel, frame, &channel->in.span, done, target);
}

void fr_channel_abandon_body(fr_channel *channel, ucs_status_t status)
{
    channel->in.left = 0;
    finish_body(channel, status);
}

void fr_channel_cancel_body(fr_channel *channel)
{
    if (channel->in.cancellable)
        finish_body(channel, UCS_ERR_CANCELED);
}
