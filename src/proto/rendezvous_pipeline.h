/*
 * Copying a long message twice, through the ring, where that is quicker than copying it once.
 *
 * A cross-process copy pins every page, and leaves the sender's buffer in the receiver's cache,
 * from where the sender's next write must take it back. Two plain copies of small pieces cost less.
 *
 * The receiver invites the sender to write pieces, from the front. A send must finish without its
 * sender's progress, so whenever they stop coming, the receiver reads the sender's memory from the
 * back. It answers DONE when the two meet, and drops any piece that comes later.
 */
#ifndef FR_PROTO_RENDEZVOUS_PIPELINE_H
#define FR_PROTO_RENDEZVOUS_PIPELINE_H

#include "channel/channel.h"

/* Whether the first receive on the `working` list had better be pipelined than copied directly. */
bool fr_pipeline_suits(const fr_request *request);

/*
 * Invites the sender, unless the link is full. No other may be under way on the connection. If the
 * sender's memory turns out to be out of reach, the request leaves its list and goes to
 * `fall_back`.
 */
bool fr_pipeline_start(fr_request *request, void (*fall_back)(fr_channel *, fr_request *));

/* For a send that is about to be offered: returns the flags that tell the receiver its choices. */
uint8_t fr_pipeline_note_offer(fr_channel *channel, const fr_request *request);

/* Accepts an invitation, for a send that has been claimed. */
void fr_pipeline_send(fr_channel *channel, fr_request *request);

fr_verdict fr_pipeline_on_piece(fr_channel *channel, const fr_wire *head, const fr_body *body);

#endif
