/*
 * Remote memory access. Each operation takes the first way open to it:
 *
 *   1. loads and stores, if the key has the region mapped;
 *   2. a cross-process copy, for puts and gets on one host, by the kernel or between two devices;
 *   3. a message, which the target checks and carries out during its progress.
 *
 * The first two are over when the call returns. So that nothing overtakes an access that went as
 * a message, the second is shut until all those are known to be done; after a fence, so is the
 * first.
 *
 * In place of the second, a short put may be delegated to the target (transport/shm/delegate.h).
 * Any that are outstanding are taken back before the next cross-process copy, and at a fence.
 */
#ifndef FR_PROTO_RMA_H
#define FR_PROTO_RMA_H

#include "mem/rkey.h"
#include "proto/atomic.h"

#define FR_READ UCP_MEM_MAP_PROT_REMOTE_READ
#define FR_WRITE UCP_MEM_MAP_PROT_REMOTE_WRITE

/* The initiator: rma.c */

/* Where to make an access with loads and stores, or null if it must take the long way. */
FR_INLINE void *fr_rma_pointer(const fr_channel *channel, const fr_rkey *key, uint64_t address,
                               size_t length, unsigned prot)
{
    return key->unguarded && !channel->fenced && fr_rkey_allows(key, address, length, prot)
               ? fr_rkey_pointer(key, address)
               : NULL;
}

/* Logs, and returns the error for a key whose region has been unmapped. */
ucs_status_t fr_rma_report_stale(void);

/*
 * Delegates a put if that is worthwhile. If it only might become so, it may send a probe and have
 * the next flush make progress.
 */
bool fr_rma_delegate(fr_channel *channel, const void *data, size_t length, const fr_rkey *key,
                     uint64_t address);

/* These two finish an access at once, with no request; or do nothing that shows. */
bool fr_rma_put_now(fr_channel *channel, const void *data, size_t length, fr_rkey *key,
                    uint64_t address);
bool fr_rma_get_now(fr_channel *channel, void *data, size_t length, fr_rkey *key, uint64_t address);

void fr_rma_put(fr_channel *channel, fr_request *request, fr_rkey *key, uint64_t address);
void fr_rma_get(fr_channel *channel, fr_request *request, fr_rkey *key, uint64_t address);

/*
 * The old value goes to the request's data. If that is empty, the request completes when the
 * operation has left; or with `now_or_never`, fails if it cannot leave at once.
 */
void fr_rma_atomic(fr_channel *channel, fr_request *request, const fr_rkey *key, uint64_t address,
                   const fr_atomic *atomic, bool now_or_never);

/* The target: rma_target.c */

/* For an access that has been checked and counted. A put's data must lie in one piece. */
void fr_rma_put_in_frames(fr_channel *channel, fr_request *request, fr_wire_place place,
                          fr_urgency urgency);
void fr_rma_get_in_frames(fr_channel *channel, fr_request *request, fr_wire_place place,
                          fr_urgency urgency);

/* Holds the region if a peer's access is allowed. Otherwise returns null. */
fr_region *fr_rma_admit(fr_channel *channel, const fr_wire_place *place, size_t length,
                        unsigned prot);

fr_verdict fr_rma_on_put(fr_channel *channel, const fr_wire *head, const fr_body *body);
fr_verdict fr_rma_on_delegated(fr_channel *channel, const fr_wire *head, const fr_body *body);
fr_verdict fr_rma_on_get(fr_channel *channel, const fr_wire *head, const fr_body *body);
fr_verdict fr_rma_on_atomic(fr_channel *channel, const fr_wire *head, const fr_body *body);

#endif
