/*
 * A rendezvous between two device buffers on one host, by a copy that passes by the host.
 *
 * The receiver's PULL says that it could map the sender's allocation, and the sender may answer
 * with an EXPORT in place of the data. The receiver copies and pulls again: for the data after all,
 * or only for the sender's word, an empty DATA, that its buffer stood until the copy was over.
 */
#ifndef FR_PROTO_RENDEZVOUS_EXPORT_H
#define FR_PROTO_RENDEZVOUS_EXPORT_H

#include "channel/channel.h"

/* Whether this end of a rendezvous could take part. */
bool fr_gpu_share_is_possible(const fr_channel *channel, const fr_request *request);

/* Answers a PULL that has either flag. Returns false if the data has to be sent after all. */
bool fr_gpu_share_answer(fr_channel *channel, fr_request *request, uint8_t pull_flags);

fr_verdict fr_gpu_share_on_export(fr_channel *channel, const fr_wire *head, const fr_body *body);

#endif
