/* Hashing, and an intrusive hash table whose chains keep the order of insertion. */
#ifndef FR_BASE_HASH_H
#define FR_BASE_HASH_H

#include "base/list.h"

/* Every bit of the result depends on every bit of the value. */
static inline uint64_t fr_mix(uint64_t value)
{
    value = (value ^ value >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ value >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
    return value ^ value >> 32;
}

/* Detects accidents. It is no defence against forgery. */
static inline uint64_t fr_checksum(const void *data, size_t length)
{
    const unsigned char *bytes = data;
    uint64_t sum = UINT64_C(0xcbf29ce484222325); /* FNV-1a */
    for (size_t i = 0; i < length; i++)
        sum = (sum ^ bytes[i]) * UINT64_C(0x100000001b3);
    return fr_mix(sum);
}

/*
 * The table only holds the chains. Its user links nodes into them, compares keys, and after a
 * reset inserts everything again from a list of its own. All zeros is a table with no chains.
 */
typedef struct {
    fr_list *chains;
    size_t size;
    unsigned counter_shift; /* the lowest bit of the part of a key that counts up, as tags do */
} fr_hash;

/* Replaces the chains by enough empty ones for `entries`. Without memory, changes nothing. */
bool fr_hash_reset(fr_hash *hash, size_t entries);

void fr_hash_fini(fr_hash *hash);

/* Guesses from two successive keys where a counter is in them. The table must be empty. */
static inline void fr_hash_find_counter(fr_hash *hash, uint64_t key, uint64_t next_key)
{
    hash->counter_shift = key == next_key ? 0 : (unsigned)__builtin_ctzll(key ^ next_key);
}

/*
 * Keys that differ only in the counter's low bits get neighbouring chains, so that a run of them
 * through a large table does not miss the cache at every step. Such keys never collide, and others
 * do so by chance alone: a wrong guess at the counter costs nothing but that.
 */
static inline fr_list *fr_hash_chain(const fr_hash *hash, uint64_t key)
{
    fr_assert(hash->size > 0);
    uint64_t last = hash->size - 1, count = key >> hash->counter_shift & last;
    return &hash->chains[(fr_mix(key ^ count << hash->counter_shift) + count) & last];
}

#endif
