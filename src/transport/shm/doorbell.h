/*
 * A worker's doorbell: a bitmap in shared memory, in which a peer marks that it has written to a
 * ring that the worker may not be polling. One word sums up the others, so a pass reads only that.
 *
 * Peers can write anything here, so a bit is only a hint to poll a ring.
 */
#ifndef FR_TRANSPORT_SHM_DOORBELL_H
#define FR_TRANSPORT_SHM_DOORBELL_H

#include <stdatomic.h>

#include "base/compiler.h"

#define FR_DOORBELL_WORDS 64

/* Links whose slots differ by this much share a bit. */
#define FR_DOORBELL_BITS (64 * FR_DOORBELL_WORDS)

typedef struct {
    _Atomic uint64_t summary; /* a bit for each of `words` */
    _Atomic uint64_t words[FR_DOORBELL_WORDS];
    uint64_t owner; /* the worker's id */
} fr_doorbell;

/* The owner, once it has cleared the bit, also sees all that the caller has written before this. */
FR_INLINE void fr_doorbell_ring(fr_doorbell *doorbell, unsigned number)
{
    unsigned word = number % FR_DOORBELL_BITS / 64;
    atomic_fetch_or(&doorbell->words[word], UINT64_C(1) << number % 64);
    atomic_fetch_or(&doorbell->summary, UINT64_C(1) << word);
}

FR_INLINE uint64_t fr_doorbell_peek(const fr_doorbell *doorbell)
{
    return atomic_load_explicit(&doorbell->summary, memory_order_relaxed);
}

/* Clears every bit that is set, and calls `rung` with its number. */
FR_INLINE void fr_doorbell_drain(fr_doorbell *doorbell, void (*rung)(void *arg, unsigned bit),
                                 void *arg)
{
    for (uint64_t words = atomic_exchange(&doorbell->summary, 0); words; words &= words - 1) {
        unsigned word = (unsigned)__builtin_ctzll(words);
        for (uint64_t bits = atomic_exchange(&doorbell->words[word], 0); bits; bits &= bits - 1)
            rung(arg, 64 * word + (unsigned)__builtin_ctzll(bits));
    }
}

#endif
