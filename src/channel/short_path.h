/*
 * The exception to the layers: writing a short frame straight into a shared-memory ring.
 *
 * Going through a link's table costs calls and saved registers, which are a third of an 8-byte
 * send. So this header, alone above transport/, knows a transport. A channel whose link
 * `writes_in_place` has a `short_limit`; for any other that is zero, and none of this is reached.
 */
#ifndef FR_CHANNEL_SHORT_PATH_H
#define FR_CHANNEL_SHORT_PATH_H

#include "channel/channel.h"
#include "transport/shm/ring_link.h"

/* The longest such frame, with its head. */
#define FR_SHORT_FRAME FR_FIRST_LINE

/* Where to write a frame in place, or null if it must take the usual way. */
FR_INLINE char *fr_channel_begin_short(fr_channel *channel)
{
    fr_assert(channel->link->caps.writes_in_place);
    return fr_likely(fr_list_empty(&channel->queue)) ? fr_ring_link_begin_short(channel->link)
                                                     : NULL;
}

/* Publishes that frame. fr_channel_notify_short() must follow. */
FR_INLINE void fr_channel_end_short(fr_channel *channel, size_t length)
{
    fr_ring_link_end_short(channel->link, length);
}

/* Both of those, for a body below `short_limit`. fr_channel_notify_short() must follow. */
FR_INLINE bool fr_channel_send_short(fr_channel *channel, const void *head, size_t head_length,
                                     const void *body, size_t body_length)
{
    char *space = fr_channel_begin_short(channel);
    if (fr_unlikely(!space))
        return false;
    memcpy(space, head, head_length);
    fr_copy_short(space + head_length, body, body_length);
    fr_channel_end_short(channel, head_length + body_length);
    return true;
}

/*
 * Rings the doorbell of a peer that is not polling. It returns null, so that an entry point can end
 * with it, and so make no call that it has to return from.
 */
FR_INLINE void *fr_channel_notify_short(fr_channel *channel)
{
    return fr_ring_link_must_announce(channel->link) ? fr_ring_link_announce(channel->link) : NULL;
}

/* All of the above, for any link and any length. */
FR_INLINE bool fr_channel_try_short(fr_channel *channel, const void *head, size_t head_length,
                                    const void *body, size_t body_length)
{
    return body_length < channel->short_limit &&
           fr_channel_send_short(channel, head, head_length, body, body_length) &&
           !fr_channel_notify_short(channel);
}

#endif
