/* A remote key as applications carry it. */
#ifndef FR_CORE_PACKED_KEY_H
#define FR_CORE_PACKED_KEY_H

#include <assert.h>

#include "base/hash.h"
#include "core/cuda_module.h"

#define FR_KEY_MAGIC UINT32_C(0x4b525246) /* "FRRK" */

/* In place of a descriptor: the memory is on a device, and an fr_packed_export follows the key. */
#define FR_KEY_ON_DEVICE (-2)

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

typedef struct {
    fr_cuda_export exported;
    uint64_t check;
} fr_packed_export;

static_assert(sizeof(fr_packed_key) == 64 && sizeof(fr_packed_export) == 104, "wire format");

static inline uint32_t fr_packed_key_check(const fr_packed_key *packed)
{
    return (uint32_t)fr_checksum(packed, offsetof(fr_packed_key, check));
}

static inline uint64_t fr_packed_export_check(const fr_packed_export *packed)
{
    return fr_checksum(&packed->exported, sizeof packed->exported);
}

#endif
