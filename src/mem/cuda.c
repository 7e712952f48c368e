/* Recognising CUDA memory. Everything else about it is in modules/cuda. */
#include "mem/cuda.h"

#include "base/compiler.h"
#include "base/module_stamps.h"
#include "base/settings/settings.h"
#include "base/system.h"
#include "mem/kind.h"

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

static fr_location locate(void *query, const void *pointer)
{
    fr_location found = {.known = true};
    unsigned type = 0, managed = 0, ordered = 0;
    unsigned attributes[] = {FR_CUDA_POINTER_MEMORY_TYPE, FR_CUDA_POINTER_IS_MANAGED,
                             FR_CUDA_POINTER_SYNC_MEMOPS, FR_CUDA_POINTER_DEVICE_ORDINAL,
                             FR_CUDA_POINTER_CONTEXT,     FR_CUDA_POINTER_BUFFER_ID};
    void *values[] = {&type, &managed, &ordered, &found.ordinal, &found.context, &found.allocation};
    unsigned failure = ((fr_cuda_pointer_query *)query)(fr_count_of(attributes), attributes, values,
                                                        (uintptr_t)pointer);
    if (failure)
        return locate_without_driver(pointer, failure);
    if (!managed && type != FR_CUDA_DEVICE_MEMORY)
        return (fr_location){.known = type != 0};
    found.type = managed ? UCS_MEMORY_TYPE_CUDA_MANAGED : UCS_MEMORY_TYPE_CUDA;
    found.managed = managed;
    found.ordered = ordered;
    return found;
}

const fr_memory_kind fr_cuda_memory = {
    .name = "cuda",
    .label = "CUDA",
    .interface = FR_CUDA_INTERFACE,
    .type = UCS_MEMORY_TYPE_CUDA,
    .managed_type = UCS_MEMORY_TYPE_CUDA_MANAGED,
    .managed_name = "cuda-managed",
    .copy_name = "cuda_copy",
    .ipc_name = "cuda_ipc",
    .copy_bit = FR_TLS_CUDA,
    .ipc_bit = FR_TLS_CUDA_IPC,
    .vendor = "NVIDIA",
    .library_prefix = "libcuda.so",
    .library = "libcuda.so.1",
    .kernel_device = "/dev/nvidiactl",
    .oldest_version = "CUDA 11",
    .query_name = "cuPointerGetAttributes",
    .locate = locate,
};
