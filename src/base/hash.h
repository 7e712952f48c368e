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
uint64_t fr_checksum(const void *data, size_t length);

/*
 * The table only holds the chains. Its user links nodes into them, compares keys, and after a
 * reset inserts everything again from a list of its own. All zeros is a table with no chains.
 */
typedef struct {
    fr_list *chains;
    size_t size;
} fr_hash;

/* Replaces the chains by enough empty ones for `entries`. Without memory, changes nothing. */
bool fr_hash_reset(fr_hash *hash, size_t entries);

void fr_hash_fini(fr_hash *hash);

static inline fr_list *fr_hash_chain(const fr_hash *hash, uint64_t key)
{
    return &hash->chains[fr_mix(key) & (hash->size - 1)];
}

#endif
