/*
 * Remote memory access: puts and gets. Each is a transfer (transport/transfer.h) if it can be. That
 * is over at once, unless an RDMA card or a device makes it: see rma_card.h and rma_device.h.
 * Otherwise it goes as a frame, which the target checks and carries out during its progress.
 *
 * Nothing may overtake an access that went as a frame, so transfers are not used until all those
 * are known to be done. The exception is loads and stores, which wait only after a fence.
 *
 * In place of a transfer, the link may delegate a short put to the target. Any that are outstanding
 * are taken back before the next transfer, and at a fence. Transfers that come in numbers wait to
 * be made together: see batch.h.
 */
#ifndef FR_PROTO_RMA_H
#define FR_PROTO_RMA_H

#include "worker/endpoint.h"

#define FR_READ UCP_MEM_MAP_PROT_REMOTE_READ
#define FR_WRITE UCP_MEM_MAP_PROT_REMOTE_WRITE

enum {
    FR_FRAME_PUT = 15,         /* the body is the data. It is answered only if refused */
    FR_FRAME_DELEGATED = 16,   /* a put that its sender may take back. Empty, it is a probe */
    FR_FRAME_GET = 17,         /* answered by DATA, or by FIN if refused */
    FR_PUT_UNORDERED = 1 << 0, /* a flag of PUT: the replies to earlier gets may show its data */
};

/* A place in a region, with the proof that the sender was given its key. */
typedef struct {
    uint64_t region;
    uint64_t token;
    uint64_t address;
} fr_wire_place;

typedef struct {
    fr_wire_common common;
    fr_wire_place place;
} fr_wire_put;

typedef struct {
    uint8_t type;
    uint8_t unused[3];
    uint32_t number;
    fr_wire_place place;
} fr_wire_delegated;

typedef struct {
    fr_wire_common common;
    fr_wire_place place;
    uint64_t id;
    uint64_t length;
} fr_wire_get;

static inline fr_wire_place fr_rma_place(const fr_rkey *key, uint64_t address)
{
    return (fr_wire_place){key->region, key->guard.value, address};
}

/* The initiator: rma.c */

/* Maps a key's region, if the endpoint's peer is on this host and has made that possible. */
void fr_rma_map_key(fr_ep *ep, fr_rkey *key);

/* Where to make an access with loads and stores, inline; or null if it must take the long way. */
FR_INLINE void *fr_rma_pointer(const fr_channel *channel, const fr_rkey *key, uint64_t address,
                               size_t length, unsigned prot)
{
    return key->unguarded && !channel->flush.fenced && fr_rkey_allows(key, address, length, prot)
               ? fr_rkey_pointer(key, address)
               : NULL;
}

/* Returns false, having logged why and completed the request, if the key forbids the access. */
bool fr_rma_check(fr_request *request, const fr_rkey *key, uint64_t address, size_t length,
                  unsigned prot);

/* Logs, and returns the error for a key whose region has been unmapped. */
ucs_status_t fr_rma_report_stale(void);

/* These three finish an access at once, with no request; or do nothing that shows. */
bool fr_rma_delegate(fr_channel *channel, const void *data, size_t length, fr_rkey *key,
                     uint64_t address);
bool fr_rma_put_now(fr_channel *channel, const void *data, size_t length, fr_rkey *key,
                    uint64_t address);
bool fr_rma_get_now(fr_channel *channel, void *data, size_t length, fr_rkey *key, uint64_t address);

/* Each checks the key, and makes the access with the request's data. */
void fr_rma_put(fr_channel *channel, fr_request *request, fr_rkey *key, uint64_t address);
void fr_rma_get(fr_channel *channel, fr_request *request, fr_rkey *key, uint64_t address);

/* For an access that has been checked and counted. A put's data must lie in one piece. */
void fr_rma_put_in_frames(fr_channel *channel, fr_request *request, fr_wire_place place,
                          fr_urgency urgency);
void fr_rma_get_in_frames(fr_channel *channel, fr_request *request, fr_wire_place place,
                          fr_urgency urgency);

/* For an access that a card or a device is to make: counts it, and has its request hold the key. */
void fr_rma_entrust(fr_channel *channel, fr_request *request, fr_rkey *key);

/* Sends it as frames after all, once it is on no list. What waits behind the barrier follows it. */
void fr_rma_fall_back(fr_channel *channel, fr_request *request, uint64_t address, bool is_get,
                      fr_urgency urgency);

static inline void fr_rma_hold_key(fr_request *request, fr_rkey *key)
{
    key->holders++;
    request->key = key;
    request->flags |= FR_REQUEST_HAS_KEY;
}

/* The target: rma_target.c */

/* Holds the region if a peer's access is allowed. Otherwise returns null. */
fr_region *fr_rma_admit(fr_channel *channel, const fr_wire_place *place, size_t length,
                        unsigned prot);

static inline char *fr_rma_target(const fr_region *region, const fr_wire_place *place)
{
    return region->address + (place->address - (uintptr_t)region->address);
}

fr_verdict fr_rma_on_put(fr_channel *channel, const fr_arrival *frame);
fr_verdict fr_rma_on_delegated(fr_channel *channel, const fr_arrival *frame);
fr_verdict fr_rma_on_get(fr_channel *channel, const fr_arrival *frame);

#endif
