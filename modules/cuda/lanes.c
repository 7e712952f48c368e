#include "lanes.h"

#include <stdlib.h>

#include "imports.h"

#define POOLED_SIZE (256 * FR_KIB)
#define EXTRA_SIZE (64 * FR_KIB)

enum {
    MOST_POOLED = 128, /* in the process; further slots have ordinary memory, and are slower */
    MOST_DEVICES = 64,
    PIN_ALIGNMENT = 65536, /* no page, of any size, may be pinned twice */
};

static fr_list lanes = {&lanes, &lanes};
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

cuda_context lanes_context_for(const fr_location *location)
{
    if (location->context)
        return location->context;
    int current, wanted;
    if (current_context() && driver.cuCtxGetDevice(&current) == CUDA_OK &&
        driver.cuDeviceGet(&wanted, location->ordinal) == CUDA_OK && current == wanted)
        return current_context();
    return primary_context(location->ordinal);
}

cuda_context lanes_default_context(void)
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

/* Slots. Making one, and destroying one of a lane that is not lost, needs its context current. */

static void destroy_slot(slot *old)
{
    if (old->pinned && !old->lane->lost)
        driver.cuMemHostUnregister(old->buffer.bytes);
    if (old->pooled && !old->lane->lost)
        driver.cuStreamDestroy_v2(old->stream);
    pooled_count -= old->pooled;
    free(old->buffer.bytes);
    free(old);
}

/* The buffer is ours rather than the driver's, so that it outlives a context that is reset. */
static slot *create_slot(lane *owner)
{
    slot *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return NULL;
    fresh->lane = owner;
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
    destroy_slot(fresh);
    return NULL;
}

/* Lanes */

static bool still_stands(const lane *which)
{
    return driver_allocation_at(which->canary) == which->canary_id;
}

static void free_if_unused(lane *lost)
{
    if (!fr_list_empty(&lost->busy))
        return;
    imports_close_idle(lost, ANY_EXPORTER);
    free(lost);
}

static void destroy_idle_slots(lane *owner)
{
    while (!fr_list_empty(&owner->idle))
        destroy_slot(fr_list_pop(&owner->idle, slot, node));
}

/* Makes no call to the driver. */
static void lose(lane *which)
{
    which->lost = true;
    fr_list_remove(&which->node);
    destroy_idle_slots(which);
    free_if_unused(which);
}

static cuda_result furnish(lane *fresh)
{
    driver_visit visit;
    cuda_result result = driver_enter(&visit, fresh->context);
    if (result != CUDA_OK)
        return result;
    result = driver.cuMemHostAlloc(&fresh->canary, 1, 0);
    if (result == CUDA_OK) {
        fresh->canary_id = driver_allocation_at(fresh->canary);
        result = driver.cuStreamCreate(&fresh->shared_stream, CUDA_STREAM_NON_BLOCKING);
        if (result != CUDA_OK)
            driver.cuMemFreeHost(fresh->canary);
    }
    driver_leave(&visit);
    return result;
}

static lane *lane_for(cuda_context context)
{
    fr_list_each (at, &lanes) {
        lane *known = fr_container_of(at, lane, node);
        if (known->context != context)
            continue;
        if (still_stands(known))
            return known;
        lose(known);
        break;
    }
    lane *fresh = calloc(1, sizeof *fresh);
    if (!fresh) {
        engine->log(UCS_LOG_LEVEL_ERROR, "no memory to prepare a CUDA context for transfers");
        return NULL;
    }
    fresh->context = context;
    if (driver_check(furnish(fresh), "prepare a context for transfers") != UCS_OK) {
        free(fresh);
        return NULL;
    }
    fr_list_init(&fresh->idle);
    fr_list_init(&fresh->busy);
    fr_list_init(&fresh->imports);
    fr_list_append(&lanes, &fresh->node);
    return fresh;
}

slot *lanes_take_slot(cuda_context context)
{
    lane *owner = lane_for(context);
    if (!owner)
        return NULL;
    slot *taken;
    if (!fr_list_empty(&owner->idle)) {
        taken = fr_list_pop(&owner->idle, slot, node);
    } else {
        driver_visit visit;
        if (driver_check(driver_enter(&visit, context), "enter a context") != UCS_OK)
            return NULL;
        taken = create_slot(owner);
        driver_leave(&visit);
    }
    if (taken)
        fr_list_append(&owner->busy, &taken->node);
    else
        engine->log(UCS_LOG_LEVEL_ERROR, "no memory to stage a device buffer");
    return taken;
}

void lanes_give_slot(slot *given)
{
    lane *owner = given->lane;
    fr_list_remove(&given->node);
    if (given->pooled && !owner->lost) {
        fr_list_insert_after(&owner->idle, &given->node); /* its buffer may still be in the cache */
        return;
    }
    destroy_slot(given);
    if (owner->lost)
        free_if_unused(owner);
}

void lanes_each(void (*visit)(lane *each, uint64_t arg), uint64_t arg)
{
    fr_list_each_safe (at, &lanes) {
        lane *each = fr_container_of(at, lane, node);
        driver_visit stay;
        if (!still_stands(each)) {
            lose(each);
        } else if (driver_enter(&stay, each->context) == CUDA_OK) {
            visit(each, arg);
            driver_leave(&stay);
        }
    }
}

static void wait_for_lane(lane *each, uint64_t unused)
{
    (void)unused;
    fr_list_each (at, &each->busy)
        driver.cuStreamSynchronize(fr_container_of(at, slot, node)->stream);
}

void lanes_wait_for_all(void)
{
    lanes_each(wait_for_lane, 0);
}

static void empty_lane(lane *each, uint64_t unused)
{
    (void)unused;
    destroy_idle_slots(each);
    imports_close_idle(each, ANY_EXPORTER);
    driver.cuStreamDestroy_v2(each->shared_stream);
    driver.cuMemFreeHost(each->canary);
}

void lanes_close(void)
{
    lanes_each(empty_lane, 0);
    fr_list_each_safe (at, &lanes)
        lose(fr_container_of(at, lane, node));
    for (int ordinal = 0, device; ordinal < MOST_DEVICES; ordinal++) {
        if (primaries[ordinal] && driver.cuDeviceGet(&device, ordinal) == CUDA_OK)
            driver.cuDevicePrimaryCtxRelease_v2(device);
        primaries[ordinal] = NULL;
    }
}

/* Copies */

ucs_status_t slot_copy(slot *held, void *to, const void *from, size_t length)
{
    driver_visit visit;
    cuda_result result = driver_enter(&visit, held->lane->context);
    if (result == CUDA_OK) {
        result = driver.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, length, held->stream);
        driver_leave(&visit);
    }
    held->copying |= result == CUDA_OK;
    return driver_check(result, "copy device memory");
}

ucs_status_t slot_finish(slot *held, bool wait)
{
    if (!held->copying)
        return UCS_OK;
    driver_visit visit;
    cuda_result result = driver_enter(&visit, held->lane->context);
    if (result == CUDA_OK) {
        result =
            wait ? driver.cuStreamSynchronize(held->stream) : driver.cuStreamQuery(held->stream);
        driver_leave(&visit);
    }
    held->copying = result == CUDA_NOT_READY;
    return held->copying ? UCS_INPROGRESS : driver_check(result, "finish a copy of device memory");
}
