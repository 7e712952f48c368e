/* A remote key as applications carry it. */
#ifndef FR_MEM_PACKED_RKEY_H
#define FR_MEM_PACKED_RKEY_H

#include <assert.h>

#include "base/hash.h"
#include "base/wire_version.h"
#include "mem/card.h"
#include "mem/memory_ops.h"

/*
 * What a key begins with, chosen for the sake of a process on UCX that is handed one. That reads a
 * bitmap of memory domains, a memory type, and for each domain a length and a key of its own. Here
 * it finds only its third domain, which by default is shared memory, with a key that names nothing,
 * and returns an error. Naming any other as well would crash UCX 1.13 as it cleans up.
 */
#define FR_KEY_PREFACE "\4\0\0\0\0\0\0\0\0\4\xff\xff\xff\xff\xff\xff"
#define FR_KEY_PREFACE_SIZE (sizeof FR_KEY_PREFACE - 1)

/* In place of a descriptor: the memory is on a device, and an fr_packed_export follows the key. */
#define FR_KEY_ON_DEVICE (-2)

typedef struct {
    char preface[FR_KEY_PREFACE_SIZE];
    uint16_t version;
    uint16_t prot;
    int32_t gate_memfd; /* in the owner's process, or negative */
    uint64_t gate;
    uint64_t address;
    uint64_t length;
    uint64_t region;
    uint64_t token_address;
    uint64_t token;
    uint64_t allocated; /* the offset of the token in `memfd` */
    fr_card_key card;
    uint64_t card_check; /* a card knows nothing of the token, so this ties its key to the rest */
    int32_t memfd;       /* in the owner's process, or negative */
    uint32_t check;
} fr_packed_rkey;

typedef struct {
    fr_export exported;
    uint64_t check;
} fr_packed_export;

static_assert(sizeof(fr_packed_rkey) == 120 && sizeof(fr_packed_export) == 120, "wire format");

static inline uint32_t fr_packed_rkey_check(const fr_packed_rkey *packed)
{
    return (uint32_t)fr_checksum(packed, offsetof(fr_packed_rkey, check));
}

static inline uint64_t fr_packed_card_check(const fr_packed_rkey *packed)
{
    return fr_checksum(packed, offsetof(fr_packed_rkey, card_check));
}

static inline uint64_t fr_packed_export_check(const fr_packed_export *packed)
{
    return fr_checksum(&packed->exported, sizeof packed->exported);
}

#endif
