/*
 * Large transfers over a fabric: one end lends memory for one copy, and the other copies it with
 * the fabric's own write or read.
 *
 * In a rendezvous, the receiver answers the offer with a LOAN of its buffer. A put or a get first
 * asks to BORROW its part of the region, so the target checks every access as it does a message. A
 * fabric's copy cannot be stopped, and a region may be unmapped at any moment; so what the target
 * lends is a buffer of its own, which it copies to or from the region. Either way, the borrower
 * ends with RETURN. Whatever cannot be registered goes in frames instead.
 */
#ifndef FR_PROTO_RMA_GRANT_H
#define FR_PROTO_RMA_GRANT_H

#include "channel/channel.h"

/* Takes up the offer that a named receive has matched. Returns false if it has done nothing. */
bool fr_loan_accept_offer(fr_channel *channel, fr_request *request);

bool fr_loan_is_worthwhile(const fr_channel *channel, const fr_cursor *access);

/* Starts a put or a get that has been checked and counted. */
void fr_loan_borrow(fr_channel *channel, fr_request *request, fr_wire_place place, bool is_put);

fr_verdict fr_loan_on_borrow(fr_channel *channel, const fr_wire *head, const fr_body *body);
fr_verdict fr_loan_on_loan(fr_channel *channel, const fr_wire *head, const fr_body *body);
fr_verdict fr_loan_on_return(fr_channel *channel, const fr_wire *head, const fr_body *body);

/* A link event. */
void fr_loan_link_copied(void *owner, void *context);

#endif
