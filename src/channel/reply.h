/* DATA and DONE: the two frames that answer a request, whichever protocol made it. */
#ifndef FR_CHANNEL_REPLY_H
#define FR_CHANNEL_REPLY_H

#include "channel/channel.h"

fr_verdict fr_reply_on_data(fr_channel *channel, const fr_wire *head, const fr_body *body);
fr_verdict fr_reply_on_done(fr_channel *channel, const fr_wire *head, const fr_body *body);

#endif
