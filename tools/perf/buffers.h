/* The messages of one direction: a ring with a slot for each operation that may be in flight. */
#ifndef FERRULE_PERF_BUFFERS_H
#define FERRULE_PERF_BUFFERS_H

#include "perf/device.h"
#include "perf/params.h"

#include <string.h>
#include <ucp/api/ucp.h>

typedef struct {
    void *request;        /* the operation in flight, if any */
    void *data;           /* as UCP takes it: the bytes, or `pieces` for an iov */
    ucp_dt_iov_t *pieces; /* where the bytes are, whatever the datatype */
    uint64_t number;      /* of the message that it holds, counting from zero */
    bool unread;
} perf_slot;

typedef struct {
    perf_slot *next, *slots, *end;
    uint64_t started;          /* messages so far */
    size_t count;              /* as UCP takes it: bytes, or pieces for an iov */
    ucp_request_param_t param; /* the datatype and the memory handle */
    size_t piece_count;
    char *memory; /* the slots' bytes, then a spare cache line */
    char *spare;
    ucp_mem_h memh;
    bool library_owns_memory;
    unsigned char *shadow; /* if the ring is on a device: host memory for one message */
} perf_ring;

typedef struct {
    bool iov;
    bool separate; /* otherwise all slots share their bytes, which then stay in the cache */
    bool exposed;  /* the peer reaches it with a remote key */
    ucs_memory_type_t memory;
} perf_ring_kind;

void perf_ring_open(perf_ring *ring, ucp_context_h context, const perf_params *params,
                    perf_ring_kind kind);
void perf_ring_close(perf_ring *ring, ucp_context_h context);

/* memcpy(), where either end may be in the ring. */
static inline void perf_ring_copy(const perf_ring *ring, void *to, const void *from, size_t length)
{
    if (ring->shadow)
        perf_device_copy(to, from, length);
    else
        memcpy(to, from, length);
}

void perf_ring_clear(const perf_ring *ring, void *memory, size_t length);

/* Writes the contents of message `slot->number`, which differ by message and by position. */
void perf_slot_write(const perf_ring *ring, const perf_slot *slot);

/* Copies `length` bytes to their place in the slot, which is `offset` into the message. */
void perf_slot_store(const perf_ring *ring, const perf_slot *slot, size_t offset, const char *bytes,
                     size_t length);

/* Reads every byte. With `verify`, fails unless they are those of message `slot->number`. */
void perf_slot_read(const perf_ring *ring, const perf_slot *slot, bool verify);

#endif
