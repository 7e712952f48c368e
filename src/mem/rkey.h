/* Remote keys: the packed form that applications carry, and what a peer makes of one. */
#ifndef FR_MEM_RKEY_H
#define FR_MEM_RKEY_H

#include "mem/region.h"

/* Operations hold it or copy what they need, so the application may destroy it at any time. */
typedef struct ucp_rkey {
    uint64_t address;
    size_t length;
    unsigned prot;
    uint64_t region;
    fr_guard guard;  /* the region's token, and where its owner keeps it */
    bool try_direct; /* until the kernel refuses a cross-process copy */
    bool took_put; /* the last put by such a copy worked, so a delegated one could be taken back */

    char *memory;                  /* the region, if loads and stores reach it */
    const _Atomic uint64_t *token; /* and then its token */
    char *unguarded; /* the same as `memory`, unless another thread could take that away */
    size_t mapping_size;
    size_t allocated; /* with `memfd`: as in fr_packed_rkey */
    int memfd;
    fr_region *own_region; /* held, if it is this worker's */

    bool on_device; /* and so never reached by loads, stores or the kernel */
    fr_export exported;

    struct {                  /* see proto/rma_card.h */
        const void *user;     /* the worker that unpacked it, which alone may touch the rest */
        const void *asked_on; /* the channel on which a question about it is unanswered */
        fr_card_key key;
        uint64_t refused_by;        /* the id of a worker that has no such key to give */
        unsigned failures;          /* since an access last worked */
        struct fr_rail_keys *rails; /* for the target's further cards: one block from malloc */
    } card;
    atomic_uint holders;
} fr_rkey;

/* The result is one block from malloc. */
ucs_status_t fr_rkey_pack(fr_region *region, void **packed_p, size_t *size_p);

ucs_status_t fr_rkey_unpack(const void *bytes, fr_rkey **key_p);

/* Counts down `holders`, and frees the key after the last. */
void fr_rkey_drop(fr_rkey *key);

/*
 * Each sets `memory` if it can, and otherwise leaves the key to work by slower means. The first is
 * for a region of this very context, which other threads may be able to unmap.
 */
void fr_rkey_map_own(fr_rkey *key, fr_region_table *table, bool single_threaded);
void fr_rkey_map_peer(fr_rkey *key, pid_t owner);

/* Only if `memory` is set. */
FR_INLINE bool fr_rkey_is_valid(const fr_rkey *key)
{
    return atomic_load_explicit(key->token, memory_order_relaxed) == key->guard.value;
}

/*
 * The same, after reading the memory. A peer's pages turn to zeros when it unmaps them, but only
 * once the token is wiped; so what was read counts if the key was valid afterwards.
 */
FR_INLINE bool fr_rkey_was_valid(const fr_rkey *key)
{
    atomic_thread_fence(memory_order_acquire);
    return fr_rkey_is_valid(key);
}

/* Before touching the memory: a peer's mapping always stays, but our own region must be entered. */
static inline bool fr_rkey_enter(const fr_rkey *key)
{
    return !key->own_region || fr_region_enter(key->own_region);
}

/* Returns whether what was read in the meantime was the region's. */
static inline bool fr_rkey_leave(const fr_rkey *key)
{
    if (!key->own_region)
        return fr_rkey_was_valid(key);
    fr_region_leave(key->own_region);
    return true;
}

/* Whether the key allows such an access, as far as can be told here. */
FR_INLINE bool fr_rkey_allows(const fr_rkey *key, uint64_t address, size_t length, unsigned prot)
{
    return fr_range_within(address, length, key->address, key->length) &&
           (key->prot & prot) == prot && (!key->memory || fr_rkey_is_valid(key));
}

/* Only if `memory` is set. */
FR_INLINE void *fr_rkey_pointer(const fr_rkey *key, uint64_t address)
{
    return key->memory + (address - key->address);
}

#endif
