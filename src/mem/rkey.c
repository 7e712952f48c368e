#include "mem/rkey.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/memfd.h"
#include "mem/packed_rkey.h"

static void pack_export(const fr_region *region, fr_packed_export *packed)
{
    fr_memory_export(&region->location, region->address, region->length, &packed->exported);
    packed->check = fr_packed_export_check(packed);
}

ucs_status_t fr_rkey_pack(fr_region *region, void **packed_p, size_t *size_p)
{
    size_t size = sizeof(fr_packed_rkey) + (region->location.device ? sizeof(fr_packed_export) : 0);
    fr_packed_rkey *packed = malloc(size);
    if (!packed)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a remote key");
    fr_guard guard = fr_region_publish(region);
    *packed = (fr_packed_rkey){.preface = FR_KEY_PREFACE,
                               .version = FR_WIRE_VERSION,
                               .prot = (uint16_t)region->prot,
                               .address = (uintptr_t)region->address,
                               .length = region->length,
                               .region = region->id,
                               .token_address = guard.address,
                               .token = guard.value,
                               .gate = guard.gate,
                               .gate_memfd = guard.gate_memfd,
                               .allocated = region->allocated,
                               .card = fr_card_set_expose(&region->table->cards, region),
                               .memfd = region->location.device ? FR_KEY_ON_DEVICE : region->memfd};
    packed->card_check = fr_packed_card_check(packed);
    packed->check = fr_packed_rkey_check(packed);
    if (region->location.device)
        pack_export(region, (fr_packed_export *)(packed + 1));
    *packed_p = packed;
    *size_p = size;
    return UCS_OK;
}

void fr_rkey_map_own(fr_rkey *key, fr_region_table *table, bool single_threaded)
{
    fr_region *region = fr_region_hold(table, key->region, key->guard.value);
    if (!region)
        return;
    key->own_region = region;
    key->address = (uintptr_t)region->address;
    key->length = region->length;
    key->prot = region->prot;
    key->memory = region->location.device ? NULL : region->address;
    key->token = &region->token;
    if (single_threaded)
        key->unguarded = key->memory;
}

void fr_rkey_map_peer(fr_rkey *key, pid_t owner)
{
    size_t size = key->allocated + sizeof(uint64_t);
    if (key->length > key->allocated || key->allocated % sizeof(uint64_t) || size < key->allocated)
        return;
    char *memory = fr_memfd_map_borrowed(owner, key->memfd, size, key->allocated, key->guard.value);
    if (!memory)
        return;
    key->memory = key->unguarded = memory;
    key->token = (const void *)(memory + key->allocated);
    key->mapping_size = size;
}

/* Reads no further than what it has checked says that the key goes. */
static bool read_packed(const char *bytes, fr_packed_rkey *packed, fr_packed_export *device)
{
    for (size_t i = 0; i < FR_KEY_PREFACE_SIZE; i++) {
        if (bytes[i] != FR_KEY_PREFACE[i])
            return false;
    }
    memcpy(packed, bytes, sizeof *packed);
    if (packed->check != fr_packed_rkey_check(packed) || packed->version != FR_WIRE_VERSION ||
        !packed->token)
        return false;
    if (packed->memfd != FR_KEY_ON_DEVICE)
        return true;
    memcpy(device, bytes + sizeof *packed, sizeof *device);
    return device->check == fr_packed_export_check(device);
}

ucs_status_t fr_rkey_unpack(const void *bytes, fr_rkey **key_p)
{
    fr_packed_rkey packed;
    fr_packed_export device = {0};
    if (!read_packed(bytes, &packed, &device))
        return fr_fail(
            UCS_ERR_INVALID_PARAM,
            "a remote key is damaged or cut short, or is not from this release of Ferrule");

    fr_rkey *key = malloc(sizeof *key);
    if (!key)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a remote key");
    *key = (fr_rkey){.address = packed.address,
                     .length = packed.length,
                     .prot = packed.prot,
                     .region = packed.region,
                     .guard = {packed.token_address, packed.token, packed.gate, packed.gate_memfd},
                     .try_direct = true,
                     .allocated = packed.allocated,
                     .memfd = packed.memfd,
                     .on_device = packed.memfd == FR_KEY_ON_DEVICE,
                     .exported = device.exported,
                     .holders = 1};
    if (packed.card_check == fr_packed_card_check(&packed))
        key->card.key = packed.card;
    *key_p = key;
    return UCS_OK;
}

void fr_rkey_drop(fr_rkey *key)
{
    if (--key->holders)
        return;
    if (key->own_region)
        fr_region_drop(key->own_region);
    if (key->mapping_size)
        munmap(key->memory, key->mapping_size);
    free(key->card.rails);
    free(key);
}
