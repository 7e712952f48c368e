/*
 * A rendezvous between two device buffers on one host, by a copy that passes by the host.
 *
 * The receiver's PULL says that it could map the sender's allocation, and the sender may answer
 * with an EXPORT in place of the data. The receiver copies and pulls again: for the data after all,
 * or only for the sender's word, an empty DATA, that its buffer stood until the copy was over.
 */
#ifndef FR_PROTOCOL_GPU_SHARE_H
#define FR_PROTOCOL_GPU_SHARE_H

#include "core/conn.h"

/* Whether this end of a rendezvous could take part. */
bool fr_gpu_share_is_possible(const fr_conn *conn, const fr_request *request);

/* Answers a PULL that has either flag. Returns false if the data has to be sent after all. */
bool fr_gpu_share_answer(fr_conn *conn, fr_request *request, uint8_t pull_flags);

fr_verdict fr_gpu_share_on_export(fr_conn *conn, const fr_wire *head, const fr_body *body);

#endif
