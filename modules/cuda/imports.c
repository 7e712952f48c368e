#include "imports.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "mappings.h"

enum {
    MOST_IMPORTS = 4096, /* and as many chains */
    DEVICE_SHARE = 4,    /* those that no key vouches for may fill a quarter of a device */
};

/* Mapping again takes about a millisecond, which is nothing beside this. */
#define LONGEST_IDLE (3 * FR_SECOND)

typedef struct fr_import_entry {
    fr_list node, chain_node;
    uint64_t exporter;
    mapping map;
    fr_region_name region; /* whose key last used it, or zeros */
    uint64_t used_at;
    unsigned holders;
    bool served;   /* until then a copy is waiting for it, so it must not make room for others */
    bool unwanted; /* it is closed as soon as it is idle */
    struct fr_import_entry *pool; /* held, if it is pooled memory */
} entry;

static entry *entry_at(fr_list *node)
{
    return fr_container_of(node, entry, node);
}

static size_t unwatched_size(const entry *which)
{
    return which->region.token ? 0 : which->map.size;
}

static bool is_spare(const entry *which)
{
    return which->served && !which->holders;
}

/* Closing */

static void close_entry(import_cache *cache, entry *old)
{
    mapping_close(&old->map, cache->context_lost);
    fr_list_remove(&old->node);
    fr_list_remove(&old->chain_node);
    cache->count--;
    cache->unwatched_bytes -= unwatched_size(old);
    free(old);
}

/* Only here can pooled memory be closed, since it is never left idle. */
void imports_release(import_cache *cache, entry *held)
{
    while (held) {
        held->used_at = fr_now_coarse();
        if (--held->holders || !held->unwanted)
            return;
        entry *pool = held->pool;
        close_entry(cache, held);
        held = pool;
    }
}

void imports_forget(import_cache *cache, uint64_t exporter)
{
    fr_list_each_safe (at, &cache->all) {
        entry *each = entry_at(at);
        each->unwanted |= exporter == ANY_EXPORTER || each->exporter == exporter;
        if (each->unwanted && !each->holders)
            close_entry(cache, each);
    }
}

bool imports_sweep(import_cache *cache, const fr_sweep *sweep)
{
    uint64_t now = fr_now_coarse();
    bool any_left = false;
    fr_list_each_safe (at, &cache->all) {
        entry *each = entry_at(at);
        if (each->exporter != sweep->exporter)
            continue;
        if (each->holders || (each->region.token ? sweep->is_mapped(sweep->arg, &each->region)
                                                 : now - each->used_at < LONGEST_IDLE))
            any_left = true;
        else
            close_entry(cache, each);
    }
    return any_left;
}

// NOLINTBEGIN(clang-analyzer-unix.Malloc): it misses that a closed entry has left the list

/* These two walk the whole cache, but only before mapping something, which costs far more. */

static void close_replaced(import_cache *cache, const entry *fresh, const fr_extent *coming)
{
    fr_list_each_safe (at, &cache->all) {
        entry *each = entry_at(at);
        if (!each->holders && each->exporter == fresh->exporter &&
            mapping_is_replaced(&each->map, coming))
            close_entry(cache, each);
    }
}

static void make_room(import_cache *cache)
{
    fr_list_each_safe (at, &cache->all) {
        entry *each = entry_at(at);
        bool too_many = cache->count > MOST_IMPORTS;
        if (!too_many && cache->unwatched_bytes <= cache->most_unwatched_bytes)
            break;
        if (is_spare(each) && (too_many || unwatched_size(each)))
            close_entry(cache, each);
    }
}

/* Whether the driver's failure may be for lack of what idle imports hold, which are then closed. */
static bool may_retry(import_cache *cache, cuda_result result)
{
    if (result != CUDA_NO_MEMORY && result != CUDA_ALREADY_MAPPED)
        return false;
    fr_list_each_safe (at, &cache->all) {
        if (is_spare(entry_at(at)))
            close_entry(cache, entry_at(at));
    }
    return true;
}

// NOLINTEND(clang-analyzer-unix.Malloc)

void imports_init(import_cache *cache, int device)
{
    size_t capacity = 0;
    driver.cuDeviceTotalMem_v2(&capacity, device);
    *cache = (import_cache){.device = device, .most_unwatched_bytes = capacity / DEVICE_SHARE};
    fr_list_init(&cache->all);
}

void imports_fini(import_cache *cache)
{
    imports_forget(cache, ANY_EXPORTER);
    fr_assert(!cache->count);
    free(cache->chains);
    cache->chains = NULL;
}

/* Finding */

static fr_list *chain_of(import_cache *cache, uint64_t exporter, uint64_t id)
{
    if (!cache->chains && (cache->chains = malloc(MOST_IMPORTS * sizeof *cache->chains))) {
        for (size_t i = 0; i < MOST_IMPORTS; i++)
            fr_list_init(&cache->chains[i]);
    }
    return cache->chains ? &cache->chains[fr_mix(exporter ^ fr_mix(id)) % MOST_IMPORTS] : NULL;
}

/* Holds the entry for an export or its pool, which is empty if it is new. Null without memory. */
static entry *hold(import_cache *cache, const fr_export *exported, mapping_kind kind)
{
    uint64_t id = kind == MAPS_POOL ? exported->source : exported->allocation;
    fr_list *chain = chain_of(cache, exported->exporter, id);
    if (!chain)
        return NULL;
    fr_list_each (at, chain) {
        entry *each = fr_container_of(at, entry, chain_node);
        if (each->exporter == exported->exporter && each->map.id == id && each->map.kind == kind) {
            fr_list_move(&cache->all, &each->node);
            each->holders++;
            return each;
        }
    }
    entry *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return NULL;
    *fresh =
        (entry){.exporter = exported->exporter,
                .map = {kind, id, exported->base, .size = kind == MAPS_POOL ? 0 : exported->size},
                .holders = 1};
    fr_list_append(&cache->all, &fresh->node);
    fr_list_append(chain, &fresh->chain_node);
    cache->count++;
    cache->unwatched_bytes += unwatched_size(fresh);
    return fresh;
}

static entry *hold_for(import_cache *cache, const fr_import_wish *wish, mapping_kind kind)
{
    entry *held = hold(cache, wish->exported, kind);
    if (held && wish->region.token) {
        cache->unwatched_bytes -= unwatched_size(held);
        held->region = wish->region;
    }
    if (held && !held->map.ready)
        make_room(cache);
    return held;
}

/* Opening */

static const fr_ipc_obstacle needs_loan = {.cause = FR_IPC_PENDING};

static fr_ipc_obstacle unless_imported(cuda_result result)
{
    return (fr_ipc_obstacle){result == CUDA_OK ? FR_IPC_POSSIBLE : FR_IPC_IMPORT_FAILED, result};
}

static fr_ipc_obstacle open_plain(import_cache *cache, entry *fresh, const fr_export *exported)
{
    close_replaced(cache, fresh, &(fr_extent){.address = exported->base, .size = exported->size});
    cuda_result result = mapping_open_plain(&fresh->map, exported->handle);
    if (!fresh->map.pointer && may_retry(cache, result))
        result = mapping_open_plain(&fresh->map, exported->handle);
    return unless_imported(result);
}

static cuda_result extend(import_cache *cache, entry *growing, const fr_extent *lent)
{
    close_replaced(cache, growing, lent);
    cuda_result result = mapping_extend(&growing->map, lent, cache->device);
    return may_retry(cache, result) ? mapping_extend(&growing->map, lent, cache->device) : result;
}

/* If a fabric handle is refused, the exporter may still have a descriptor to lend. */
static fr_ipc_obstacle open_extents(import_cache *cache, entry *fresh, const fr_export *exported)
{
    if (exported->form != FORM_FABRIC || fresh->map.count)
        return needs_loan;
    fr_extent only = {exported->base, exported->size, exported->source, .fd = -1};
    memcpy(only.handle, exported->handle, sizeof only.handle);
    cuda_result result = extend(cache, fresh, &only);
    return fresh->map.count ? unless_imported(result) : needs_loan;
}

/* The manual has importers free pooled memory before its exporter does, so it is not kept. */
static fr_ipc_obstacle open_pooled(import_cache *cache, entry *fresh, const fr_import_wish *wish)
{
    fresh->unwanted = true;
    fresh->pool = hold_for(cache, wish, MAPS_POOL);
    if (!fresh->pool)
        return unless_imported(CUDA_NO_MEMORY);
    if (!fresh->pool->map.ready)
        return needs_loan;
    fresh->pool->served = true;
    return unless_imported(
        mapping_open_pooled(&fresh->map, &fresh->pool->map, wish->exported->handle, cache->device));
}

static mapping_kind kind_of(const fr_export *exported)
{
    return exported->form == FORM_PLAIN    ? MAPS_PLAIN
           : exported->form == FORM_POOLED ? MAPS_POOLED
                                           : MAPS_EXTENTS;
}

fr_ipc_obstacle imports_acquire(import_cache *cache, const fr_import_wish *wish, fr_import *import)
{
    entry *held = hold_for(cache, wish, kind_of(wish->exported));
    if (!held)
        return unless_imported(CUDA_NO_MEMORY);
    const mapping *map = &held->map;
    fr_ipc_obstacle obstacle = {0};
    if (!map->ready)
        obstacle = map->kind == MAPS_PLAIN     ? open_plain(cache, held, wish->exported)
                   : map->kind == MAPS_EXTENTS ? open_extents(cache, held, wish->exported)
                                               : open_pooled(cache, held, wish);
    if (!obstacle.cause &&
        (!map->ready || !lies_within(wish->address, wish->length, map->base, map->usable)))
        obstacle = unless_imported(CUDA_INVALID_VALUE);
    if (!obstacle.cause) {
        held->served = true;
        import->entry = held;
        import->pointer = (void *)(map->pointer + (wish->address - map->base));
        return obstacle;
    }
    import->missing_from = map->base + map->usable;
    held->unwanted |= obstacle.cause != FR_IPC_PENDING;
    imports_release(cache, held);
    return obstacle;
}

/*
 * Since the parcel was asked for, another worker's may have brought the same extents, or those
 * before them may have been swept away. It is then of no use, and the caller asks again.
 */
static cuda_result unpack(import_cache *cache, entry *growing, uint64_t from,
                          const fr_parcel *parcel)
{
    mapping *map = &growing->map;
    if (map->ready || (map->kind == MAPS_EXTENTS && from != map->base + map->usable))
        return CUDA_OK;
    if (map->kind == MAPS_POOL)
        return parcel->extents[0].id == map->id ? mapping_open_pool(map, &parcel->extents[0])
                                                : CUDA_INVALID_VALUE;
    cuda_result result = CUDA_OK;
    for (unsigned i = 0; i < parcel->count && !map->ready && result == CUDA_OK; i++)
        result = extend(cache, growing, &parcel->extents[i]);
    return result;
}

fr_ipc_obstacle imports_accept(import_cache *cache, const fr_export *exported, uint64_t from,
                               const fr_parcel *parcel)
{
    entry *held = hold(cache, exported, exported->form == FORM_POOLED ? MAPS_POOL : MAPS_EXTENTS);
    if (!held)
        return unless_imported(CUDA_NO_MEMORY);
    cuda_result result = unpack(cache, held, from, parcel);
    held->unwanted = result != CUDA_OK;
    imports_release(cache, held);
    return unless_imported(result);
}
