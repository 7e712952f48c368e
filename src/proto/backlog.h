/*
 * Keeping a sender from waiting for a receive that will never come.
 *
 * Many programs send before they receive, and count on the library to buffer. Ferrule offers some
 * such messages all the same: because that is faster if a receive is on its way, or because the
 * receiver's budget is used up. A flush waits for offers too, and a stream for credit.
 *
 * So while a sender may be waiting, the receiver reviews its backlog. As long as the application is
 * working through that, waiting helps, and a flood is held back. Once it is not, the receiver
 * fetches the offered data into memory of its own: soon if the budget has room, and otherwise after
 * a longer wait, by doubling the budget.
 */
#ifndef FR_PROTO_BACKLOG_H
#define FR_PROTO_BACKLOG_H

#include "channel/channel.h"

/* For a kept offer that the application has not taken up at once. */
void fr_backlog_add_offer(fr_message *message);

fr_verdict fr_backlog_on_waiting(fr_channel *channel, const fr_wire *head, const fr_body *body);

#endif
