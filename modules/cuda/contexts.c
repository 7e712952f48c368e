#include "contexts.h"

#include <stdlib.h>
#include <unistd.h>

#define POOLED_SIZE (256 * FR_KIB)
#define EXTRA_SIZE (64 * FR_KIB)

enum {
    MOST_POOLED = 128, /* in the process; further buffers are not pinned, and are slower */
    MOST_DEVICES = 64,
    PIN_ALIGNMENT = 65536, /* no page, of any size, may be pinned twice */
};

static fr_list states = {&states, &states};
static unsigned pooled_count;
static cuda_context primaries[MOST_DEVICES]; /* retained */

/* Contexts */

static cuda_context primary_context(int ordinal)
{
    int device;
    if (ordinal < 0 || ordinal >= MOST_DEVICES) {
        engine->log(UCS_LOG_LEVEL_ERROR, "cannot use CUDA device %d: the limit is %d devices",
                    ordinal, MOST_DEVICES);
        return NULL;
    }
    if (!primaries[ordinal]) {
        cuda_result result = driver.cuDeviceGet(&device, ordinal);
        if (result == CUDA_OK)
            result = driver.cuDevicePrimaryCtxRetain(&primaries[ordinal], device);
        if (driver_check(result, "use a device's primary context") != UCS_OK)
            primaries[ordinal] = NULL;
    }
    return primaries[ordinal];
}

static cuda_context current_context(void)
{
    cuda_context context = NULL;
    return driver.cuCtxGetCurrent(&context) == CUDA_OK ? context : NULL;
}

cuda_context contexts_choose(const fr_location *location)
{
    if (location->context)
        return location->context;
    int current, wanted;
    if (current_context() && driver.cuCtxGetDevice(&current) == CUDA_OK &&
        driver.cuDeviceGet(&wanted, location->ordinal) == CUDA_OK && current == wanted)
        return current_context();
    return primary_context(location->ordinal);
}

cuda_context contexts_default(void)
{
    int count = 0;
    if (current_context() || driver.cuDeviceGetCount(&count) != CUDA_OK)
        return current_context();
    for (int ordinal = 0; ordinal < count; ordinal++) {
        int device, active = 0;
        unsigned flags;
        if (driver.cuDeviceGet(&device, ordinal) == CUDA_OK &&
            driver.cuDevicePrimaryCtxGetState(device, &flags, &active) == CUDA_OK && active)
            return primary_context(ordinal);
    }
    return NULL;
}

/* Staging buffers. Making or destroying one needs its context current, unless that is lost. */

static void destroy_buffer(staging_buffer *old)
{
    if (old->pinned && !old->owner->lost)
        driver.cuMemHostUnregister(old->buffer.bytes);
    if (old->pooled && !old->owner->lost)
        driver.cuStreamDestroy_v2(old->stream);
    pooled_count -= old->pooled;
    free(old->buffer.bytes);
    free(old);
}

/* The buffer is ours rather than the driver's, so that it outlives a context that is reset. */
static staging_buffer *create_buffer(context_state *owner)
{
    staging_buffer *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return NULL;
    fresh->owner = owner;
    fresh->pooled = pooled_count < MOST_POOLED &&
                    driver.cuStreamCreate(&fresh->stream, CUDA_STREAM_NON_BLOCKING) == CUDA_OK;
    pooled_count += fresh->pooled;
    if (fresh->pooled) {
        fresh->buffer = (fr_staging){aligned_alloc(PIN_ALIGNMENT, POOLED_SIZE), POOLED_SIZE};
        fresh->pinned =
            fresh->buffer.bytes && driver.cuMemHostRegister_v2(fresh->buffer.bytes, POOLED_SIZE,
                                                               CUDA_REGISTER_PORTABLE) == CUDA_OK;
    } else {
        fresh->buffer = (fr_staging){malloc(EXTRA_SIZE), EXTRA_SIZE};
        fresh->stream = owner->shared_stream;
    }
    if (fresh->buffer.bytes)
        return fresh;
    destroy_buffer(fresh);
    return NULL;
}

/* The state of each context */

static bool is_alive(const context_state *which)
{
    return driver_allocation_at(which->canary) == which->canary_id;
}

static void free_if_unused(context_state *lost)
{
    fr_assert(lost->lost);
    if (!fr_list_empty(&lost->busy))
        return;
    imports_fini(&lost->imports);
    free(lost);
}

static void destroy_idle_buffers(context_state *owner)
{
    while (!fr_list_empty(&owner->idle))
        destroy_buffer(fr_list_pop(&owner->idle, staging_buffer, node));
}

static void report_halt(staging_buffer *busy)
{
    fr_signal *signal = busy->signal;
    if (signal)
        signal->halted = true;
}

/* Needs no current context. A fault, too, can make the driver forget the canary. */
static void mark_lost(context_state *which)
{
    fr_list_each (at, &which->busy)
        report_halt(fr_container_of(at, staging_buffer, node));
    which->lost = which->imports.context_lost = true;
    fr_list_remove(&which->node);
    destroy_idle_buffers(which);
    free_if_unused(which);
}

static cuda_result init_state(context_state *fresh)
{
    driver_scope scope;
    cuda_result result = driver_enter(&scope, fresh->context);
    if (result != CUDA_OK)
        return result;
    int device = 0;
    driver.cuCtxGetDevice(&device);
    imports_init(&fresh->imports, device);
    result = driver.cuMemHostAlloc(&fresh->canary, 1, 0);
    if (result == CUDA_OK) {
        fresh->canary_id = driver_allocation_at(fresh->canary);
        result = driver.cuStreamCreate(&fresh->shared_stream, CUDA_STREAM_NON_BLOCKING);
        if (result != CUDA_OK)
            driver.cuMemFreeHost(fresh->canary);
    }
    driver_leave(&scope);
    return result;
}

static context_state *state_for(cuda_context context)
{
    fr_list_each (at, &states) {
        context_state *known = fr_container_of(at, context_state, node);
        if (known->context != context)
            continue;
        if (is_alive(known))
            return known;
        mark_lost(known);
        break;
    }
    context_state *fresh = calloc(1, sizeof *fresh);
    if (!fresh) {
        engine->log(UCS_LOG_LEVEL_ERROR, "no memory to prepare a CUDA context for transfers");
        return NULL;
    }
    fresh->context = context;
    if (driver_check(init_state(fresh), "prepare a context for transfers") != UCS_OK) {
        free(fresh);
        return NULL;
    }
    fr_list_init(&fresh->idle);
    fr_list_init(&fresh->busy);
    fr_list_append(&states, &fresh->node);
    return fresh;
}

staging_buffer *staging_take(cuda_context context)
{
    context_state *owner = state_for(context);
    if (!owner)
        return NULL;
    staging_buffer *taken;
    if (!fr_list_empty(&owner->idle)) {
        taken = fr_list_pop(&owner->idle, staging_buffer, node);
    } else {
        driver_scope scope;
        if (driver_check(driver_enter(&scope, context), "enter a context") != UCS_OK)
            return NULL;
        taken = create_buffer(owner);
        driver_leave(&scope);
    }
    if (taken)
        fr_list_append(&owner->busy, &taken->node);
    else
        engine->log(UCS_LOG_LEVEL_ERROR, "no memory to stage a device buffer");
    return taken;
}

void staging_give(staging_buffer *given)
{
    fr_assert(!given->copying);
    context_state *owner = given->owner;
    given->signal = NULL;
    fr_list_remove(&given->node);
    if (given->pooled && !owner->lost) {
        fr_list_insert_after(&owner->idle, &given->node); /* to be reused while it is cached */
        return;
    }
    destroy_buffer(given);
    if (owner->lost)
        free_if_unused(owner);
}

void contexts_each(void (*visit)(context_state *each, void *arg), void *arg)
{
    fr_list_each_safe (at, &states) {
        context_state *each = fr_container_of(at, context_state, node);
        driver_scope scope;
        if (!is_alive(each)) {
            mark_lost(each);
        } else if (driver_enter(&scope, each->context) == CUDA_OK) {
            visit(each, arg);
            driver_leave(&scope);
        }
    }
}

static void synchronize(context_state *each, void *unused)
{
    (void)unused;
    fr_list_each (at, &each->busy) {
        staging_buffer *busy = fr_container_of(at, staging_buffer, node);
        if (driver.cuStreamSynchronize(busy->stream) != CUDA_OK)
            report_halt(busy);
    }
}

void contexts_synchronize(void)
{
    contexts_each(synchronize, NULL);
}

static void release_resources(context_state *each, void *unused)
{
    (void)unused;
    destroy_idle_buffers(each);
    imports_forget(&each->imports, ANY_EXPORTER);
    driver.cuStreamDestroy_v2(each->shared_stream);
    driver.cuMemFreeHost(each->canary);
}

void contexts_close(void)
{
    contexts_each(release_resources, NULL);
    fr_list_each_safe (at, &states)
        mark_lost(fr_container_of(at, context_state, node));
    for (int ordinal = 0, device; ordinal < MOST_DEVICES; ordinal++) {
        if (primaries[ordinal] && driver.cuDeviceGet(&device, ordinal) == CUDA_OK)
            driver.cuDevicePrimaryCtxRelease_v2(device);
        primaries[ordinal] = NULL;
    }
}

/* Copies */

ucs_status_t staging_copy(staging_buffer *held, void *to, const void *from, size_t length)
{
    driver_scope scope;
    cuda_result result = driver_enter(&scope, held->owner->context);
    if (result == CUDA_OK) {
        result = driver.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, length, held->stream);
        driver_leave(&scope);
    }
    held->copying |= result == CUDA_OK;
    return driver_check(result, "copy device memory");
}

ucs_status_t staging_finish(staging_buffer *held, bool wait)
{
    if (!held->copying)
        return UCS_OK;
    driver_scope scope;
    cuda_result result = driver_enter(&scope, held->owner->context);
    if (result == CUDA_OK) {
        result =
            wait ? driver.cuStreamSynchronize(held->stream) : driver.cuStreamQuery(held->stream);
        driver_leave(&scope);
    }
    held->copying = result == CUDA_NOT_READY;
    return held->copying ? UCS_INPROGRESS : driver_check(result, "finish a copy of device memory");
}

/*
 * Signals. A callback after each copy would stop the stream until the driver's thread had run it,
 * whereas a write by the device costs about as much as an event.
 */

static void *page_of(void *word)
{
    return (void *)((uintptr_t)word & -(uintptr_t)getpagesize());
}

/* The driver is asked each time, because a reset of the context that pinned the page unpins it. */
static cuda_result find_on_device(void *word, cuda_pointer *found)
{
    if (driver.cuMemHostGetDevicePointer_v2(found, word, 0) == CUDA_OK)
        return CUDA_OK;
    cuda_result result = driver.cuMemHostRegister_v2(
        page_of(word), (size_t)getpagesize(), CUDA_REGISTER_PORTABLE | CUDA_REGISTER_FOR_DEVICE);
    return result == CUDA_OK ? driver.cuMemHostGetDevicePointer_v2(found, word, 0) : result;
}

bool staging_signal(staging_buffer *held, fr_signal *signal, uint32_t value)
{
    held->signal = signal;
    driver_scope scope;
    if (!driver.cuStreamWriteValue32_v2 || driver_enter(&scope, held->owner->context) != CUDA_OK)
        return false;
    cuda_pointer target;
    bool queued = find_on_device((void *)&signal->reached, &target) == CUDA_OK &&
                  driver.cuStreamWriteValue32_v2(held->stream, target, value, 0) == CUDA_OK;
    driver_leave(&scope);
    held->copying |= queued;
    return queued;
}

void contexts_unpin(fr_signal *signal)
{
    cuda_context context = NULL;
    driver_scope scope;
    if (driver.cuPointerGetAttributes(1, &(unsigned){FR_CUDA_POINTER_CONTEXT}, &(void *){&context},
                                      (uintptr_t)signal) != CUDA_OK ||
        !context || driver_enter(&scope, context) != CUDA_OK)
        return;
    driver.cuMemHostUnregister(page_of(signal));
    driver_leave(&scope);
}
