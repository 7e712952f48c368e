/*
 * Lending a long body to a link that keeps what it sends, as TCP does, so that it need not copy it.
 *
 * The request then stays open after its frames are written, until the link gives the body back.
 * That takes no word from the peer's program, and a millisecond at most: then the link copies.
 */
#ifndef FR_CHANNEL_LENDING_H
#define FR_CHANNEL_LENDING_H

#include "channel/channel.h"

/* A shorter body is copied in less time than it takes to keep track of it. */
#define FR_LEND_FROM (16 * FR_KIB)

/*
 * Lends the body of the request's frame, if that is worthwhile. It must not change until the
 * request ends, and then only fr_lending_finish() or the channel's end may end that.
 */
static inline void fr_lending_offer(const fr_channel *channel, fr_request *request)
{
    if (request->frame.body_length >= FR_LEND_FROM && channel->link->ops->give_back)
        request->frame.hints |= FR_LENT_BODY;
}

/* In place of fr_request_finish(), when the last frame has been written. */
void fr_lending_finish(fr_request *request);

/* Finishes the requests whose bodies are back, and counts them. */
unsigned fr_lending_collect(fr_channel *channel);

/* Whether a request is still open whose frames were among the link's first `sent` bytes. */
bool fr_lending_is_open_before(const fr_channel *channel, uint64_t sent);

#endif
