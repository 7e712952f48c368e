/*
 * Large messages: the sender offers, and the data moves once the receiver has a place for it.
 *
 * If both buffers are contiguous and the kernel allows it, the receiver copies straight from the
 * sender's memory and answers DONE. Otherwise it answers PULL, and the sender streams DATA.
 * Two device buffers on one host have a way of their own, in gpu_share.h, and a fabric in loan.h.
 */
#ifndef FR_PROTO_RENDEZVOUS_H
#define FR_PROTO_RENDEZVOUS_H

#include "channel/channel.h"

/* Whether a message of this length is to be offered. For `quickly`, see
 * fr_channel_rendezvous_from().
 */
bool fr_rendezvous_is_due(fr_channel *channel, size_t length, bool quickly);

/* FR_WIRE_BUFFERED if a program may count on such a send finishing with no receive; or zero. */
uint8_t fr_rendezvous_buffering(fr_channel *channel, size_t length, bool quickly);

/* Offers the request's data. `type` and `tag` are the offer's, and `extra` its body. */
void fr_rendezvous_offer(fr_channel *channel, fr_request *request, fr_wire_common type,
                         uint64_t tag, const void *extra, size_t extra_length);

/* Streams an offer's data to the request `peer_id`. */
void fr_rendezvous_send_data(fr_request *request);

/* Takes an offer up, or declines it if it does not fit. Either way, both requests complete. */
void fr_rendezvous_accept(fr_channel *channel, fr_request *request, const fr_wire_offer *offer);

/* An offer that has to wait is kept as a message, with room for an fr_kept_offer. */
void fr_rendezvous_keep(fr_channel *channel, fr_message *message, const fr_wire_offer *offer);

/* Starts to fetch a kept offer's data into memory of its own. Returns false without memory. */
bool fr_rendezvous_prefetch(fr_message *message);

/* Each settles a kept offer, whose message must then be discarded. */
void fr_rendezvous_take(fr_message *message, fr_request *request);
void fr_rendezvous_decline(fr_message *message, ucs_status_t status);

fr_verdict fr_rendezvous_on_pull(fr_channel *channel, const fr_wire *head, const fr_body *body);
fr_verdict fr_rendezvous_on_share(fr_channel *channel, const fr_wire *head, const fr_body *body);

#endif
