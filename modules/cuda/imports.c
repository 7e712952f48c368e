#include "imports.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_IDLE = 64, /* per context: each keeps memory from being reused, even once freed */
};

typedef struct import {
    fr_list node;
    fr_export exported;
    cuda_pointer mapped;
    size_t size; /* as the driver gives it, not the peer */
    unsigned holders;
} import;

static uint32_t nonce;

static void choose_nonce(void)
{
    if (getrandom(&nonce, sizeof nonce, GRND_NONBLOCK) != sizeof nonce)
        nonce = (uint32_t)time(NULL);
}

/* Process ids alone are reused, and shared between containers; a nonce alone survives fork(). */
static uint64_t own_exporter_id(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_nonce);
    return (uint64_t)nonce << 32 | (uint32_t)getpid();
}

static bool lies_within(uint64_t address, size_t length, uint64_t base, size_t size)
{
    return address - base <= size && length <= size - (address - base);
}

bool imports_export(const fr_location *location, const void *address, size_t length,
                    fr_export *exported)
{
    driver_scope scope;
    if (driver_enter(&scope, location->context) != CUDA_OK)
        return false;
    cuda_pointer base = 0;
    size_t size = 0;
    cuda_handle handle = {0};
    cuda_result result = driver.cuMemGetAddressRange_v2(&base, &size, (uintptr_t)address);
    if (result == CUDA_OK)
        result = driver.cuIpcGetMemHandle(&handle, base);
    driver_leave(&scope);
    if (result != CUDA_OK) {
        engine->log(UCS_LOG_LEVEL_DEBUG, "device memory at %p is staged: exporting it gives %s",
                    address, driver_error_name(result));
        return false;
    }
    *exported = (fr_export){.exporter = own_exporter_id(),
                            .allocation = location->allocation,
                            .base = base,
                            .size = size};
    memcpy(exported->handle, &handle, sizeof handle);
    return lies_within((uintptr_t)address, length, base, size);
}

static import *import_at(fr_list *node)
{
    return fr_container_of(node, import, node);
}

static void close_import(const context_state *owner, import *old)
{
    if (!owner->lost)
        driver.cuIpcCloseMemHandle(old->mapped);
    fr_list_remove(&old->node);
    free(old);
}

void imports_close_idle(context_state *owner, uint64_t exporter)
{
    fr_list_each_safe (at, &owner->imports) {
        import *each = import_at(at);
        if (!each->holders && (exporter == ANY_EXPORTER || each->exported.exporter == exporter))
            close_import(owner, each);
    }
}

/* Closes idle imports whose addresses the exporter has reused, and the oldest beyond MOST_IDLE. */
static void make_room(context_state *owner, const fr_export *coming)
{
    unsigned idle = 0;
    for (fr_list *at = owner->imports.prev, *before; at != &owner->imports; at = before) {
        before = at->prev;
        const fr_export *old = &import_at(at)->exported;
        bool replaced =
            old->exporter == coming->exporter &&
            (old->base - coming->base < coming->size || coming->base - old->base < old->size);
        if (!import_at(at)->holders && (replaced || ++idle >= MOST_IDLE))
            close_import(owner, import_at(at));
    }
}

static cuda_result map(context_state *owner, import *fresh)
{
    cuda_handle handle;
    memcpy(&handle, fresh->exported.handle, sizeof handle);
    make_room(owner, &fresh->exported);
    cuda_result result =
        driver.cuIpcOpenMemHandle_v2(&fresh->mapped, handle, CUDA_LAZY_PEER_ACCESS);
    if (result == CUDA_NO_MEMORY || result == CUDA_ALREADY_MAPPED) {
        imports_close_idle(owner, ANY_EXPORTER);
        result = driver.cuIpcOpenMemHandle_v2(&fresh->mapped, handle, CUDA_LAZY_PEER_ACCESS);
    }
    if (result != CUDA_OK)
        return result;
    cuda_pointer base;
    size_t size;
    result = driver.cuMemGetAddressRange_v2(&base, &size, fresh->mapped);
    if (result == CUDA_OK)
        fresh->size = size - (fresh->mapped - base);
    else
        driver.cuIpcCloseMemHandle(fresh->mapped);
    return result;
}

static import *open_import(context_state *owner, const fr_export *exported)
{
    import *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return NULL;
    fresh->exported = *exported;
    driver_scope scope;
    cuda_result result = driver_enter(&scope, owner->context);
    if (result == CUDA_OK) {
        result = map(owner, fresh);
        driver_leave(&scope);
    }
    if (result != CUDA_OK) {
        engine->log(UCS_LOG_LEVEL_DIAG, "a peer's device memory is staged: importing it gives %s",
                    driver_error_name(result));
        free(fresh);
        return NULL;
    }
    fr_list_append(&owner->imports, &fresh->node);
    return fresh;
}

static import *find_import(context_state *owner, const fr_export *exported)
{
    for (fr_list *at = owner->imports.prev; at != &owner->imports; at = at->prev) {
        const fr_export *known = &import_at(at)->exported;
        if (known->exporter == exported->exporter && known->allocation == exported->allocation)
            return import_at(at);
    }
    return open_import(owner, exported);
}

void *imports_acquire(staging_buffer *holder, const fr_export *exported, uint64_t address,
                      size_t length)
{
    import *found = exported->size ? find_import(holder->owner, exported) : NULL;
    if (!found || !lies_within(address, length, found->exported.base, found->size))
        return NULL;
    fr_list_move(&holder->owner->imports, &found->node);
    found->holders++;
    holder->import = found;
    return (void *)(found->mapped + (address - found->exported.base));
}

void imports_release(staging_buffer *holder)
{
    if (holder->import)
        holder->import->holders--;
    holder->import = NULL;
}
