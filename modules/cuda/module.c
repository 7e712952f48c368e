/* The module's table, its lock, and memory for ucp_mem_map(). */
#include <pthread.h>

#include "contexts.h"
#include "exports.h"

FERRULE_MODULE_STAMP(FR_CUDA_INTERFACE);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned users;

static staging_buffer *buffer_of(fr_staging *buffer)
{
    return fr_container_of(buffer, staging_buffer, buffer);
}

/*
 * cudaMemcpy() and cudaMemset() may return before they are over, and our streams are non-blocking.
 * With this flag the current context finishes them first, whatever kind of memory they touch.
 */
static void order_context(void)
{
    unsigned flags;
    if (!driver.cuCtxSetFlags || driver.cuCtxGetFlags(&flags) != CUDA_OK ||
        (flags & CUDA_CONTEXT_SYNC_MEMOPS))
        return;
    /* Every context reports that it maps host memory, which is not among the flags to set. */
    driver.cuCtxSetFlags((flags & ~(unsigned)CUDA_CONTEXT_MAP_HOST) | CUDA_CONTEXT_SYNC_MEMOPS);
}

/* Setting the flag waits for the device, so it is best done before transfers depend on kernels. */
static const char *attach(void *library)
{
    pthread_mutex_lock(&lock);
    const char *missing = users ? NULL : driver_bind(library);
    users += !missing;
    pthread_mutex_unlock(&lock);
    if (!missing)
        order_context();
    return missing;
}

static void detach(void)
{
    pthread_mutex_lock(&lock);
    if (--users == 0)
        contexts_close();
    pthread_mutex_unlock(&lock);
}

static cuda_context context_for(const fr_location *location)
{
    pthread_mutex_lock(&lock);
    cuda_context context = contexts_choose(location);
    pthread_mutex_unlock(&lock);
    return context;
}

static ucs_status_t enter(const fr_location *location, fr_device_scope *scope)
{
    cuda_context context = context_for(location);
    return context ? driver_check(driver_enter(scope, context), "enter a context")
                   : UCS_ERR_IO_ERROR;
}

/*
 * The attribute does for one allocation what the flag does, and serves older drivers too. Memory
 * that has no context does not take it, and so comes here every time.
 */
static void order(const fr_location *location, const void *address)
{
    driver_scope scope;
    cuda_context context = context_for(location);
    if (!context || driver_enter(&scope, context) != CUDA_OK)
        return;
    order_context();
    if (location->context)
        driver.cuPointerSetAttribute(&(unsigned){1}, FR_CUDA_POINTER_SYNC_MEMOPS,
                                     (uintptr_t)address);
    driver_leave(&scope);
}

static fr_staging *take(const fr_location *location)
{
    pthread_mutex_lock(&lock);
    cuda_context context = contexts_choose(location);
    staging_buffer *taken = context ? staging_take(context) : NULL;
    pthread_mutex_unlock(&lock);
    return taken ? &taken->buffer : NULL;
}

static void give(fr_staging *buffer)
{
    staging_finish(buffer_of(buffer), true);
    pthread_mutex_lock(&lock);
    staging_give(buffer_of(buffer));
    pthread_mutex_unlock(&lock);
}

static ucs_status_t copy(fr_staging *buffer, void *to, const void *from, size_t length)
{
    return staging_copy(buffer_of(buffer), to, from, length);
}

static ucs_status_t finish(fr_staging *buffer, bool wait)
{
    return staging_finish(buffer_of(buffer), wait);
}

static bool signal_after(fr_staging *buffer, fr_signal *signal, uint32_t value)
{
    return staging_signal(buffer_of(buffer), signal, value);
}

static void drain(void)
{
    pthread_mutex_lock(&lock);
    contexts_synchronize();
    pthread_mutex_unlock(&lock);
}

static ucs_status_t allocate(size_t length, bool managed, void **address_p)
{
    pthread_mutex_lock(&lock);
    cuda_context context = contexts_default();
    pthread_mutex_unlock(&lock);
    if (!context) {
        engine->log(UCS_LOG_LEVEL_ERROR, "cannot allocate CUDA memory: the program has no CUDA "
                                         "context yet; it must choose a device first");
        return UCS_ERR_NO_DEVICE;
    }
    driver_scope scope;
    cuda_pointer address = 0;
    cuda_result result = driver_enter(&scope, context);
    if (result == CUDA_OK) {
        result = managed ? driver.cuMemAllocManaged(&address, length, CUDA_ATTACH_GLOBAL)
                         : driver.cuMemAlloc_v2(&address, length);
        driver_leave(&scope);
    }
    *address_p = (void *)address;
    return driver_check(result, "allocate device memory");
}

/* If its context has been reset, the memory has gone already and its address may be another's. */
static void release(const fr_location *location, void *address)
{
    driver_scope scope;
    if (driver_allocation_at(address) != location->allocation ||
        driver_enter(&scope, context_for(location)) != CUDA_OK)
        return;
    driver_check(driver.cuMemFree_v2((uintptr_t)address), "free device memory");
    driver_leave(&scope);
}

/* Sharing */

static cuda_result enter_quietly(const fr_location *location, driver_scope *scope)
{
    return driver_enter(scope, context_for(location));
}

static void export_range(const fr_location *location, const void *address, size_t length,
                         fr_export *exported)
{
    driver_scope scope;
    cuda_result result = enter_quietly(location, &scope);
    if (result != CUDA_OK) {
        *exported = (fr_export){.obstacle = {FR_IPC_EXPORT_FAILED, result}};
        return;
    }
    exports_describe(location, address, length, exported);
    driver_leave(&scope);
}

static void lend(const fr_location *location, const void *address, size_t length, fr_parcel *parcel)
{
    driver_scope scope;
    cuda_result result = enter_quietly(location, &scope);
    if (result != CUDA_OK) {
        parcel->obstacle = (fr_ipc_obstacle){FR_IPC_EXPORT_FAILED, result};
        return;
    }
    exports_lend(address, length, parcel);
    driver_leave(&scope);
}

/* Takes the lock and enters the queue's context. If it cannot, the driver's next call says so. */
typedef struct {
    driver_scope scope;
    bool entered;
} cache_visit;

static import_cache *open_cache(fr_staging *buffer, cache_visit *visit)
{
    context_state *owner = buffer_of(buffer)->owner;
    pthread_mutex_lock(&lock);
    visit->entered = !owner->lost && driver_enter(&visit->scope, owner->context) == CUDA_OK;
    return &owner->imports;
}

static void close_cache(cache_visit *visit)
{
    if (visit->entered)
        driver_leave(&visit->scope);
    pthread_mutex_unlock(&lock);
}

/* The driver does not let a process import its own memory, and there is no need to. */
static fr_ipc_obstacle import_range(fr_staging *buffer, const fr_import_wish *wish,
                                    fr_import *import)
{
    *import = (fr_import){0};
    if (wish->exported->exporter == exports_own_id()) {
        import->pointer =
            driver_allocation_at((void *)wish->address) ? (void *)wish->address : NULL;
        return (fr_ipc_obstacle){.cause = import->pointer ? FR_IPC_POSSIBLE : FR_IPC_REPLACED};
    }
    if (wish->exported->obstacle.cause)
        return fr_ipc_obstacle_of_peer(wish->exported->obstacle);
    cache_visit visit;
    fr_ipc_obstacle obstacle = imports_acquire(open_cache(buffer, &visit), wish, import);
    close_cache(&visit);
    return obstacle;
}

static void release_import(fr_staging *buffer, fr_import *import)
{
    if (!import->entry)
        return;
    cache_visit visit;
    imports_release(open_cache(buffer, &visit), import->entry);
    close_cache(&visit);
    import->entry = NULL;
}

static fr_ipc_obstacle accept_parcel(fr_staging *buffer, const fr_export *exported, uint64_t from,
                                     const fr_parcel *parcel)
{
    cache_visit visit;
    fr_ipc_obstacle obstacle = imports_accept(open_cache(buffer, &visit), exported, from, parcel);
    close_cache(&visit);
    return obstacle;
}

typedef struct {
    const fr_sweep *sweep;
    bool any_left;
} sweep_state;

static void sweep_context(context_state *each, void *arg)
{
    sweep_state *state = arg;
    state->any_left |= imports_sweep(&each->imports, state->sweep);
}

static bool sweep(const fr_sweep *wish)
{
    sweep_state state = {wish, false};
    pthread_mutex_lock(&lock);
    contexts_each(sweep_context, &state);
    pthread_mutex_unlock(&lock);
    return state.any_left;
}

static void forget_in_context(context_state *each, void *exporter)
{
    imports_forget(&each->imports, *(uint64_t *)exporter);
}

static void forget(uint64_t exporter)
{
    pthread_mutex_lock(&lock);
    contexts_each(forget_in_context, &exporter);
    pthread_mutex_unlock(&lock);
}

const void *ferrule_module_entry(const ferrule_host_t *host)
{
    static const fr_memory_ops table = {
        .attach = attach,
        .detach = detach,
        .order = order,
        .enter = enter,
        .leave = driver_leave,
        .take = take,
        .give = give,
        .copy = copy,
        .finish = finish,
        .signal = signal_after,
        .unpin = contexts_unpin,
        .drain = drain,
        .allocate = allocate,
        .release = release,
        .export_range = export_range,
        .lend = lend,
        .import_range = import_range,
        .release_import = release_import,
        .accept_parcel = accept_parcel,
        .sweep = sweep,
        .forget = forget,
    };
    if (!engine)
        engine = host;
    return &table;
}
