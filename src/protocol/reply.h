/* DATA and DONE: the two frames that answer a request, whichever protocol made it. */
#ifndef FR_PROTOCOL_REPLY_H
#define FR_PROTOCOL_REPLY_H

#include "core/conn.h"

fr_verdict fr_reply_on_data(fr_conn *conn, const fr_wire *head, const fr_body *body);
fr_verdict fr_reply_on_done(fr_conn *conn, const fr_wire *head, const fr_body *body);

#endif
