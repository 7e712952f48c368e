#include "mappings.h"

#include <stdlib.h>
#include <string.h>

static cuda_access access_for(int device)
{
    return (cuda_access){{CUDA_LOCATION_DEVICE, device}, CUDA_ACCESS_READ_WRITE};
}

/* The size comes from the driver, because the peer's word for it is not to be trusted. */
static cuda_result measure(mapping *opened)
{
    cuda_pointer base;
    size_t size;
    cuda_result result = driver.cuMemGetAddressRange_v2(&base, &size, opened->pointer);
    opened->ready = result == CUDA_OK;
    opened->usable = opened->ready ? size - (opened->pointer - base) : 0;
    return result;
}

cuda_result mapping_open_plain(mapping *fresh, const uint8_t *handle)
{
    cuda_handle copy;
    cuda_pointer pointer;
    memcpy(&copy, handle, sizeof copy);
    cuda_result result = driver.cuIpcOpenMemHandle_v2(&pointer, copy, CUDA_LAZY_PEER_ACCESS);
    if (result != CUDA_OK)
        return result;
    fresh->pointer = pointer;
    return measure(fresh);
}

/* The driver takes a descriptor by value and a fabric handle by address, in the same argument. */
static void *handle_of(const fr_extent *lent)
{
    return lent->fd >= 0 ? (void *)(uintptr_t)lent->fd : (void *)lent->handle;
}

static unsigned type_of(const fr_extent *lent)
{
    return lent->fd >= 0 ? CUDA_HANDLE_DESCRIPTOR : CUDA_HANDLE_FABRIC;
}

cuda_result mapping_open_pool(mapping *fresh, const fr_extent *lent)
{
    if (!driver.cuMemPoolImportFromShareableHandle)
        return CUDA_NOT_SUPPORTED;
    cuda_result result =
        driver.cuMemPoolImportFromShareableHandle(&fresh->pool, handle_of(lent), type_of(lent), 0);
    fresh->ready = result == CUDA_OK;
    return result;
}

/* An imported pool can be reached at first only by the device that its memory is on. */
cuda_result mapping_open_pooled(mapping *fresh, mapping *pool, const uint8_t *data, int device)
{
    cuda_pool_data copy;
    cuda_pointer pointer;
    memcpy(&copy, data, sizeof copy);
    cuda_result result = driver.cuMemPoolImportPointer(&pointer, pool->pool, &copy);
    if (result != CUDA_OK)
        return result;
    fresh->pointer = pointer;
    if (!pool->accessible) {
        cuda_access access = access_for(device);
        result = driver.cuMemPoolSetAccess(pool->pool, &access, 1);
        pool->accessible = result == CUDA_OK;
    }
    return result == CUDA_OK ? measure(fresh) : result;
}

/* The mapping keeps the memory, so the handle is given back at once. */
static cuda_result map_extent(cuda_pointer at, const fr_extent *lent)
{
    cuda_memory memory;
    cuda_result result =
        driver.cuMemImportFromShareableHandle(&memory, handle_of(lent), type_of(lent));
    if (result == CUDA_OK) {
        result = driver.cuMemMap(at, lent->size, 0, memory, 0);
        driver.cuMemRelease(memory);
    }
    return result;
}

cuda_result mapping_extend(mapping *growing, const fr_extent *lent, int device)
{
    if (lent->address != growing->base + growing->usable || !lent->size ||
        lent->size > growing->size - growing->usable)
        return CUDA_INVALID_VALUE;
    mapped_extent *extents = realloc(growing->extents, (growing->count + 1) * sizeof *extents);
    if (!extents)
        return CUDA_NO_MEMORY;
    growing->extents = extents;

    cuda_pointer pointer = growing->pointer;
    cuda_result result =
        pointer ? CUDA_OK : driver.cuMemAddressReserve(&pointer, growing->size, 0, 0, 0);
    if (result != CUDA_OK)
        return result;
    growing->pointer = pointer;
    result = map_extent(pointer + growing->usable, lent);
    if (result != CUDA_OK)
        return result;
    extents[growing->count++] = (mapped_extent){lent->address, lent->size, lent->id};
    growing->digest = exports_digest(growing->digest, lent);
    growing->usable += lent->size;
    if (growing->usable < growing->size)
        return CUDA_OK;

    if (growing->digest != growing->id) /* the exporter has remapped some of it since */
        return CUDA_INVALID_VALUE;
    cuda_access access = access_for(device);
    result = driver.cuMemSetAccess(pointer, growing->size, &access, 1);
    growing->ready = result == CUDA_OK;
    return result;
}

static bool overlaps(const fr_extent *extent, uint64_t address, uint64_t size)
{
    return address - extent->address < extent->size || extent->address - address < size;
}

/* Mappings of neighbouring buffers can share an extent, and that makes neither of them stale. */
bool mapping_is_replaced(const mapping *old, const fr_extent *coming)
{
    if (old->kind == MAPS_POOL || !overlaps(coming, old->base, old->size))
        return false;
    for (unsigned i = 0; i < old->count; i++) {
        const mapped_extent *each = &old->extents[i];
        if (overlaps(coming, each->address, each->size) && each->id != coming->id)
            return true;
    }
    return old->kind != MAPS_EXTENTS;
}

/* Only plain mappings belong to a context, and end with it. */
void mapping_close(mapping *old, bool context_lost)
{
    for (unsigned i = 0; i < old->count; i++)
        driver.cuMemUnmap(old->pointer + (old->extents[i].address - old->base),
                          old->extents[i].size);
    free(old->extents);
    if (old->kind == MAPS_POOL && old->ready)
        driver.cuMemPoolDestroy(old->pool);
    else if (old->kind == MAPS_POOLED && old->pointer)
        driver.cuMemFree_v2(old->pointer);
    else if (old->kind == MAPS_EXTENTS && old->pointer)
        driver.cuMemAddressFree(old->pointer, old->size);
    else if (old->pointer && !context_lost)
        driver.cuIpcCloseMemHandle(old->pointer);
}
