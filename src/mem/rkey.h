/* Remote keys: the packed form that applications carry, and what an endpoint makes of one. */
#ifndef FR_MEM_RKEY_H
#define FR_MEM_RKEY_H

#include "worker/endpoint.h"

/* It refers to no endpoint, and operations copy what they need, so it may be destroyed any time. */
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
    fr_region *own_region; /* held, if it is this worker's */

    bool on_device; /* and so never reached by loads, stores or the kernel */
    fr_export exported;
} fr_rkey;

/* The result is one block from malloc. */
ucs_status_t fr_rkey_pack(fr_region *region, void **packed_p, size_t *size_p);

ucs_status_t fr_rkey_unpack(fr_ep *ep, const void *bytes, fr_rkey **key_p);
void fr_rkey_destroy(fr_rkey *key);

/* Only if `memory` is set. */
FR_INLINE bool fr_rkey_stands(const fr_rkey *key)
{
    return atomic_load_explicit(key->token, memory_order_relaxed) == key->guard.value;
}

/*
 * The same, after reading the memory. A peer's pages turn to zeros when it unmaps them, but only
 * once the token is wiped; so what was read counts if the key stood afterwards.
 */
FR_INLINE bool fr_rkey_stood(const fr_rkey *key)
{
    atomic_thread_fence(memory_order_acquire);
    return fr_rkey_stands(key);
}

/* Whether the key allows such an access, as far as can be told here. */
FR_INLINE bool fr_rkey_allows(const fr_rkey *key, uint64_t address, size_t length, unsigned prot)
{
    return fr_range_within(address, length, key->address, key->length) &&
           (key->prot & prot) == prot && (!key->memory || fr_rkey_stands(key));
}

/* Only if `memory` is set. */
FR_INLINE void *fr_rkey_pointer(const fr_rkey *key, uint64_t address)
{
    return key->memory + (address - key->address);
}

#endif
