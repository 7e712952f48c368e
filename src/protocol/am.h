/*
 * Active messages: each calls a handler as soon as it is whole.
 *
 * A message that arrives in one piece is shown to its handler where it lies. Only one that came
 * in pieces, is misaligned, or whose handler asked to keep data is copied; the handler may keep
 * those.
 */
#ifndef FR_PROTOCOL_AM_H
#define FR_PROTOCOL_AM_H

#include "core/conn.h"

/* What an active message has apart from its data. `flags` are ucp_am_send_nbx()'s. */
typedef struct {
    uint16_t id;
    unsigned flags;
    const void *header;
    size_t header_length;
} fr_am_envelope;

ucs_status_t fr_am_set_handler(fr_worker *worker, uint16_t id, fr_am_handler handler);

static inline uint8_t fr_am_wire_flags(unsigned flags)
{
    return flags & UCP_AM_SEND_FLAG_REPLY ? FR_WIRE_REPLY : 0;
}

/* Sends a short message at once, with no request; or does nothing. */
bool fr_am_send_now(fr_conn *conn, const fr_am_envelope *envelope, const void *data, size_t length);

/* The same without a call, for a brief message with no header. */
FR_INLINE bool fr_am_send_brief(fr_conn *conn, uint16_t id, unsigned flags, const void *data,
                                size_t length)
{
    fr_wire_am head = {FR_FRAME_AM, fr_am_wire_flags(flags), id, 0};
    return !(flags & UCP_AM_SEND_FLAG_RNDV) &&
           fr_conn_send_brief(conn, &head, sizeof head, data, length);
}

/* The header is copied. */
void fr_am_send(fr_conn *conn, fr_request *request, const fr_am_envelope *envelope);

/* Both take the `data` that a handler was given, which is then no longer the application's. */
void fr_am_receive(fr_worker *worker, void *data, fr_request *request);
void fr_am_release(fr_worker *worker, void *data);

/* Whether that `data` stands for a rendezvous. */
bool fr_am_is_offer(const void *data);

fr_verdict fr_am_on_message(fr_conn *conn, const fr_wire *head, fr_body body);
fr_verdict fr_am_on_offer(fr_conn *conn, const fr_wire *head, fr_body body);

#endif
