/* The module's table, its lock, and memory for ucp_mem_map(). */
#include <pthread.h>

#include "imports.h"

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
    imports_release(buffer_of(buffer));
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

/* Only memory from cuMemAlloc() has such a handle. A region may have outlived its allocation. */
static bool export_range(const fr_location *location, const void *address, size_t length,
                         fr_export *exported)
{
    return location->type == UCS_MEMORY_TYPE_CUDA && location->context &&
           driver_allocation_at(address) == location->allocation &&
           imports_export(location, address, length, exported);
}

static void *import_range(fr_staging *buffer, const fr_export *exported, uint64_t address,
                          size_t length)
{
    pthread_mutex_lock(&lock);
    void *mapped = imports_acquire(buffer_of(buffer), exported, address, length);
    pthread_mutex_unlock(&lock);
    return mapped;
}

static void forget(uint64_t exporter)
{
    pthread_mutex_lock(&lock);
    contexts_each(imports_close_idle, exporter);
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
        .drain = drain,
        .allocate = allocate,
        .release = release,
        .export_range = export_range,
        .import_range = import_range,
        .forget = forget,
    };
    if (!engine)
        engine = host;
    return &table;
}
