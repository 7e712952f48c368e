/*
 * Atomic operations on memory. They are always the processor's own, whether the initiator or the
 * target carries them out, so every path to a word agrees with every other.
 */
#ifndef FR_PROTO_ATOMIC_H
#define FR_PROTO_ATOMIC_H

#include "proto/rma.h"

enum {
    FR_FRAME_ATOMIC = 19 /* answered like GET, unless its id is zero */
};

typedef struct {
    uint8_t type;
    uint8_t operation; /* ucp_atomic_op_t */
    uint16_t size;
    uint32_t unused;
    fr_wire_place place;
    uint64_t id;
    uint64_t operand;
    uint64_t replacement; /* for compare-and-swap */
} fr_wire_atomic;

static_assert(sizeof(fr_wire_atomic) == 56, "wire format");

typedef struct {
    ucp_atomic_op_t operation;
    size_t size; /* 4 or 8 */
    uint64_t operand;
    uint64_t replacement; /* for compare-and-swap, where `operand` is what to compare with */
} fr_atomic;

/* Reads an operand, at any alignment. */
FR_INLINE uint64_t fr_atomic_load(const void *operand, size_t size)
{
    uint32_t narrow;
    uint64_t wide;
    if (size == sizeof narrow) {
        memcpy(&narrow, operand, sizeof narrow);
        return narrow;
    }
    memcpy(&wide, operand, sizeof wide);
    return wide;
}

FR_INLINE void fr_atomic_store(void *reply, uint64_t value, size_t size)
{
    if (size == sizeof(uint32_t))
        memcpy(reply, &(uint32_t){(uint32_t)value}, sizeof(uint32_t));
    else
        memcpy(reply, &value, sizeof value);
}

/* `word` is aligned to the size. Returns its old value. */
uint64_t fr_atomic_apply(const fr_atomic *atomic, void *word);

/*
 * The old value goes to the request's data. If that is empty, the request completes when the
 * operation has left; or with `now_or_never`, fails if it cannot leave at once.
 */
void fr_atomic_start(fr_channel *channel, fr_request *request, const fr_rkey *key, uint64_t address,
                     const fr_atomic *atomic, bool now_or_never);

fr_verdict fr_atomic_on_atomic(fr_channel *channel, const fr_arrival *frame);

#endif
