#include "core/key.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/log.h"
#include "transport/shm/memfd.h"

typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t prot;
    uint64_t address;
    uint64_t length;
    uint64_t region;
    fr_direct_guard guard;
    uint64_t allocated; /* the offset of the token in `memfd` */
    int32_t memfd;      /* in the owner's process, or negative */
    uint32_t check;
} packed_key;

static_assert(sizeof(packed_key) == 64, "wire format");

#define KEY_MAGIC UINT32_C(0x4b525246) /* "FRRK" */

static uint32_t check_key(const packed_key *packed)
{
    return (uint32_t)fr_checksum(packed, offsetof(packed_key, check));
}

ucs_status_t fr_key_pack(const fr_region *region, void **packed_p, size_t *size_p)
{
    packed_key *packed = malloc(sizeof *packed);
    if (!packed)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a remote key");
    *packed = (packed_key){.magic = KEY_MAGIC,
                           .version = FR_WIRE_VERSION,
                           .prot = (uint16_t)region->prot,
                           .address = (uintptr_t)region->address,
                           .length = region->length,
                           .region = region->id,
                           .guard = {(uintptr_t)&region->token, region->token},
                           .allocated = region->allocated,
                           .memfd = region->memfd};
    packed->check = check_key(packed);
    *packed_p = packed;
    *size_p = sizeof *packed;
    return UCS_OK;
}

static void borrow_own_region(fr_key *key, fr_worker *worker)
{
    fr_region *region = fr_region_hold(&worker->context->regions, key->region, key->guard.value);
    if (!region)
        return;
    key->own_region = region;
    key->address = (uintptr_t)region->address;
    key->length = region->length;
    key->prot = region->prot;
    key->memory = region->address;
    key->token = &region->token;
}

static void map_peer_region(fr_key *key, const packed_key *packed, pid_t owner)
{
    size_t size = packed->allocated + sizeof(uint64_t);
    if (!owner || packed->length > packed->allocated || packed->allocated % sizeof(uint64_t) ||
        size < packed->allocated)
        return;
    int fd = fr_memfd_borrow(owner, packed->memfd);
    char *memory = fr_memfd_holds(fd, size) ? fr_memfd_map(fd, NULL, size) : NULL;
    fr_fd_close(fd);
    if (!memory)
        return;

    /* If the region is gone, the descriptor's number may be another's by now. */
    const _Atomic uint64_t *token = (const void *)(memory + packed->allocated);
    if (*token != key->guard.value) {
        munmap(memory, size);
        return;
    }
    key->memory = memory;
    key->token = token;
    key->mapping_size = size;
}

/* Whatever fails here leaves the key to work by slower means. Distant peers are not dialled. */
static void shorten_path(fr_key *key, const packed_key *packed, fr_ep *ep)
{
    const fr_site *site = &ep->worker->site;
    if (ep->contact && ep->status == UCS_OK &&
        (ep->contact->who.id == site->home.self.id ||
         (packed->memfd >= 0 && fr_site_may_share_memory(site, ep->contact))))
        fr_ep_connect(ep);
    if (ep->conn && ep->conn->link->kind == FR_LINK_SELF)
        borrow_own_region(key, ep->worker);
    else if (ep->conn && packed->memfd >= 0)
        map_peer_region(key, packed, fr_direct_pid(ep->conn->link));
}

ucs_status_t fr_key_unpack(fr_ep *ep, const void *bytes, fr_key **key_p)
{
    packed_key packed;
    memcpy(&packed.magic, bytes, sizeof packed.magic);
    if (packed.magic == KEY_MAGIC)
        memcpy(&packed, bytes, sizeof packed);
    if (packed.magic != KEY_MAGIC || packed.check != check_key(&packed) ||
        packed.version != FR_WIRE_VERSION || !packed.guard.value)
        return fr_fail(
            UCS_ERR_INVALID_PARAM,
            "a remote key is damaged or cut short, or is not from this release of Ferrule");

    fr_key *key = malloc(sizeof *key);
    if (!key)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a remote key");
    *key = (fr_key){.address = packed.address,
                    .length = packed.length,
                    .prot = packed.prot,
                    .region = packed.region,
                    .guard = packed.guard,
                    .try_direct = true};
    shorten_path(key, &packed, ep);
    *key_p = key;
    return UCS_OK;
}

void fr_key_destroy(fr_key *key)
{
    if (key->own_region)
        fr_region_drop(key->own_region);
    if (key->mapping_size)
        munmap(key->memory, key->mapping_size);
    free(key);
}
