/* A remote key as applications carry it. */
#ifndef FR_CORE_PACKED_KEY_H
#define FR_CORE_PACKED_KEY_H

#include <assert.h>

#include "base/hash.h"

#define FR_KEY_MAGIC UINT32_C(0x4b525246) /* "FRRK" */

typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t prot;
    uint64_t address;
    uint64_t length;
    uint64_t region;
    uint64_t token_address;
    uint64_t token;
    uint64_t allocated; /* the offset of the token in `memfd` */
    int32_t memfd;      /* in the owner's process, or negative */
    uint32_t check;
} fr_packed_key;

static_assert(sizeof(fr_packed_key) == 64, "wire format");

static inline uint32_t fr_packed_key_check(const fr_packed_key *packed)
{
    return (uint32_t)fr_checksum(packed, offsetof(fr_packed_key, check));
}

#endif
