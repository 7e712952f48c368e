/*
 * Large messages: the sender offers, and the data moves once the receiver has a place for it.
 *
 * If both buffers are contiguous and the kernel allows it, the receiver copies straight from the
 * sender's memory and answers DONE. Otherwise it answers PULL, and the sender streams DATA.
 * Two device buffers on one host have a way of their own, in gpu_share.h, and a fabric in loan.h.
 */
#ifndef FR_PROTOCOL_RENDEZVOUS_H
#define FR_PROTOCOL_RENDEZVOUS_H

#include "core/conn.h"

/* Offers the request's data. `type` and `tag` are the offer's, and `extra` its body. */
void fr_rendezvous_offer(fr_conn *conn, fr_request *request, fr_wire_common type, uint64_t tag,
                         const void *extra, size_t extra_length);

/* Streams an offer's data to the request `peer_id`. */
void fr_rendezvous_send_data(fr_request *request);

/* Takes an offer up, or declines it if it does not fit. Either way, both requests complete. */
void fr_rendezvous_accept(fr_conn *conn, fr_request *request, const fr_wire_offer *offer);

/* An offer that has to wait is kept as a message. */
void fr_rendezvous_keep(fr_conn *conn, fr_message *message, const fr_wire_offer *offer);
fr_wire_offer fr_rendezvous_kept(const fr_message *message);

fr_verdict fr_rendezvous_on_pull(fr_conn *conn, const fr_wire *head, const fr_body *body);
fr_verdict fr_rendezvous_on_share(fr_conn *conn, const fr_wire *head, const fr_body *body);

#endif
