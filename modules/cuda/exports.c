#include "exports.h"

#include <pthread.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

static uint32_t nonce;

static void choose_nonce(void)
{
    if (getrandom(&nonce, sizeof nonce, GRND_NONBLOCK) != sizeof nonce)
        nonce = (uint32_t)time(NULL);
}

/* Process ids alone are reused, and shared between containers; a nonce alone survives fork(). */
uint64_t exports_own_id(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_nonce);
    return (uint64_t)nonce << 32 | (uint32_t)getpid();
}

/* Asking the driver */

/* Zero if the driver does not know the pointer, or is too old to know the attribute. */
static uint64_t attribute(unsigned which, cuda_pointer address)
{
    uint64_t value = 0;
    return driver.cuPointerGetAttribute(&value, which, address) == CUDA_OK ? value : 0;
}

static cuda_pool pool_of(cuda_pointer address)
{
    return driver.cuMemPoolExportPointer ? (cuda_pool)attribute(CUDA_POINTER_POOL, address) : NULL;
}

static unsigned handle_types(cuda_pointer address)
{
    return attribute(CUDA_POINTER_HANDLE_TYPES, address) &
           (CUDA_HANDLE_DESCRIPTOR | CUDA_HANDLE_FABRIC);
}

/*
 * A pool has no id, and a new one may get a destroyed one's handle. The id of the physical block
 * tells them apart, at the price of one import of the pool for each block.
 */
static uint64_t pool_id(cuda_pointer address)
{
    uint64_t block = attribute(CUDA_POINTER_BLOCK_ID, address);
    return block ? fr_mix(fr_mix(block) ^ (uintptr_t)pool_of(address))
                 : attribute(FR_CUDA_POINTER_BUFFER_ID, address);
}

/* The manual does not say whether a buffer id belongs to a mapping or to its reservation. */
static cuda_result find_extent(cuda_pointer address, fr_extent *found)
{
    cuda_pointer base = 0;
    size_t size = 0;
    cuda_result result = driver.cuMemGetAddressRange_v2(&base, &size, address);
    *found = (fr_extent){base, size,
                         fr_mix(attribute(FR_CUDA_POINTER_BUFFER_ID, address)) ^
                             attribute(CUDA_POINTER_BLOCK_ID, address),
                         .fd = -1};
    return result;
}

static fr_ipc_obstacle unless_exported(cuda_result result)
{
    return (fr_ipc_obstacle){result == CUDA_OK ? FR_IPC_POSSIBLE : FR_IPC_EXPORT_FAILED, result};
}

/* Sets the extent's `fd` or its `handle`, as `type` says. */
static cuda_result export_extent(fr_extent *extent, unsigned type)
{
    int fd = -1;
    void *to = type == CUDA_HANDLE_DESCRIPTOR ? (void *)&fd : extent->handle;
    cuda_pool pool = pool_of(extent->address);
    cuda_memory memory;
    cuda_result result = pool
                             ? driver.cuMemPoolExportToShareableHandle(to, pool, type, 0)
                             : driver.cuMemRetainAllocationHandle(&memory, (void *)extent->address);
    if (!pool && result == CUDA_OK) {
        result = driver.cuMemExportToShareableHandle(to, memory, type, 0);
        driver.cuMemRelease(memory);
    }
    extent->fd = result == CUDA_OK ? fd : -1;
    return result;
}

/* Exports */

static fr_ipc_obstacle describe_plain(fr_export *exported)
{
    exported->form = FORM_PLAIN;
    return unless_exported(
        driver.cuIpcGetMemHandle((cuda_handle *)exported->handle, exported->base));
}

static fr_ipc_obstacle describe_pooled(fr_export *exported)
{
    if (!handle_types(exported->base))
        return (fr_ipc_obstacle){.cause = FR_IPC_PRIVATE_POOL};
    exported->form = FORM_POOLED;
    exported->source = pool_id(exported->base);
    return unless_exported(
        driver.cuMemPoolExportPointer((cuda_pool_data *)exported->handle, exported->base));
}

/* Extends the export from its first extent over as many more as it takes to reach `end`. */
static fr_ipc_obstacle describe_extents(fr_extent extent, cuda_pointer end, fr_export *exported)
{
    exported->form = FORM_EXTENTS;
    exported->allocation = 0;
    for (;;) {
        if (!handle_types(extent.address))
            return (fr_ipc_obstacle){.cause = FR_IPC_PRIVATE_MAPPING};
        exported->allocation = exports_digest(exported->allocation, &extent);
        cuda_pointer next = extent.address + extent.size;
        exported->size = next - exported->base;
        if (next >= end)
            break;
        if (find_extent(next, &extent) != CUDA_OK || extent.address != next || pool_of(next))
            return (fr_ipc_obstacle){.cause = FR_IPC_SCATTERED};
    }
    if (extent.address == exported->base && (handle_types(extent.address) & CUDA_HANDLE_FABRIC) &&
        export_extent(&extent, CUDA_HANDLE_FABRIC) == CUDA_OK) {
        exported->form = FORM_FABRIC;
        exported->source = extent.id;
        memcpy(exported->handle, extent.handle, sizeof extent.handle);
    }
    return (fr_ipc_obstacle){0};
}

static fr_ipc_obstacle describe(const fr_location *location, cuda_pointer address, size_t length,
                                fr_export *exported)
{
    if (location->managed)
        return (fr_ipc_obstacle){.cause = FR_IPC_MANAGED};
    if (driver_allocation_at((void *)address) != location->allocation) /* a region outlived it */
        return (fr_ipc_obstacle){.cause = FR_IPC_REPLACED};
    fr_extent first;
    cuda_result result = find_extent(address, &first);
    if (result != CUDA_OK)
        return unless_exported(result);
    exported->base = first.address;
    exported->size = first.size;
    bool plain = attribute(CUDA_POINTER_HAS_IPC_HANDLE, address);
    if (!plain && !pool_of(address))
        return describe_extents(first, address + length, exported);
    if (!lies_within(address, length, first.address, first.size))
        return (fr_ipc_obstacle){.cause = FR_IPC_SCATTERED};
    return plain ? describe_plain(exported) : describe_pooled(exported);
}

void exports_describe(const fr_location *location, const void *address, size_t length,
                      fr_export *exported)
{
    *exported = (fr_export){.exporter = exports_own_id(), .allocation = location->allocation};
    exported->obstacle = describe(location, (uintptr_t)address, length, exported);
}

/* Parcels */

/* A descriptor is preferred, since a fabric handle needs an IMEX channel at both ends. */
void exports_lend(const void *address, size_t length, fr_parcel *parcel)
{
    cuda_pointer at = (uintptr_t)address, end = at + length;
    cuda_result result = CUDA_OK;
    while (at < end && parcel->count < FR_PARCEL_EXTENTS && result == CUDA_OK) {
        fr_extent *next = &parcel->extents[parcel->count];
        result = find_extent(at, next);
        if (result == CUDA_OK)
            result = export_extent(next, handle_types(at) & CUDA_HANDLE_DESCRIPTOR
                                             ? CUDA_HANDLE_DESCRIPTOR
                                             : CUDA_HANDLE_FABRIC);
        if (pool_of(at))
            next->id = pool_id(next->address);
        parcel->count += result == CUDA_OK;
        at = next->address + next->size;
    }
    /* If descriptors ran out halfway, the importer asks again for the rest. */
    if (!parcel->count)
        parcel->obstacle = unless_exported(result);
}
