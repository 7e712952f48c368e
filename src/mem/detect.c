#include "mem/detect.h"

#include <dlfcn.h>
#include <unistd.h>

#include "base/loads.h"
#include "base/system.h"

static const uint64_t never_equal = UINT64_MAX;
fr_driver_watch fr_driver_watched = {&never_equal, 0};

static void *_Atomic driver;
static fr_cuda_pointer_query *_Atomic query; /* set before `driver` */

void fr_driver_start_watching(void)
{
    const volatile uint64_t *counter =
        fr_driver_watched.loads == &never_equal ? fr_loads_find_counter() : NULL;
    if (counter)
        fr_driver_watched.loads = counter;
    fr_driver_find();
}

/* Threads may race here: a count that is out of date costs only another search. */
void *fr_driver_find(void)
{
    void *handle = driver;
    if (handle || fr_all_memory_is_host())
        return handle;
    uint64_t count = fr_driver_watched.absent_at;
    handle = fr_loads_find_library("libcuda.so", &count);
    fr_driver_watched.absent_at = count;
    if (handle) {
        query = (fr_cuda_pointer_query *)dlsym(handle, "cuPointerGetAttributes");
        driver = handle;
    }
    return handle;
}

bool fr_driver_is_installed(void)
{
    return fr_driver_find() || access("/dev/nvidiactl", F_OK) == 0;
}

/*
 * The query also fails after a fault on the device, and while the process exits. Host memory must
 * still be usable then, if only to report the fault. It is what the processor can read.
 */
static fr_location locate_without_driver(const void *pointer, unsigned failure)
{
    if (failure == FR_CUDA_NOT_INITIALIZED || failure == FR_CUDA_STUB_LIBRARY ||
        failure == FR_CUDA_NO_DEVICE || !pointer || fr_is_readable(pointer))
        return (fr_location){0};
    return (fr_location){.type = UCS_MEMORY_TYPE_UNKNOWN, .failure = failure};
}

fr_location fr_driver_locate(const void *pointer)
{
    fr_location place = {0};
    unsigned type = 0, managed = 0, ordered = 0;
    unsigned attributes[] = {FR_CUDA_POINTER_MEMORY_TYPE, FR_CUDA_POINTER_IS_MANAGED,
                             FR_CUDA_POINTER_SYNC_MEMOPS, FR_CUDA_POINTER_DEVICE_ORDINAL,
                             FR_CUDA_POINTER_CONTEXT,     FR_CUDA_POINTER_BUFFER_ID};
    void *values[] = {&type, &managed, &ordered, &place.ordinal, &place.context, &place.allocation};
    if (!fr_driver_find() || !query)
        return place;
    unsigned failure = query(fr_count_of(attributes), attributes, values, (uintptr_t)pointer);
    if (failure)
        return locate_without_driver(pointer, failure);
    if (!managed && type != FR_CUDA_DEVICE_MEMORY)
        return (fr_location){.known = type != 0};
    place.type = managed ? UCS_MEMORY_TYPE_CUDA_MANAGED : UCS_MEMORY_TYPE_CUDA;
    place.known = true;
    place.ordered = ordered;
    return place;
}
