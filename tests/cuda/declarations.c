/* Compares the module's account of the driver with NVIDIA's header, where that is installed. */
#include <stdio.h>

#if __has_include(<cuda.h>)
#include <cuda.h>
#endif

#if defined(CUDA_VERSION) && CUDA_VERSION >= 11020
#include "fake.h"

static int differences;

static void expect(int same, const char *name)
{
    if (!same)
        printf("%s differs from cuda.h\n", name);
    differences += !same;
}

#define SAME_NUMBER(ours, theirs) expect((long)(ours) == (long)(theirs), #ours)

/* The header renames a function when its meaning changes: ours must be the symbol that it means. */
#define SAME_TYPE(name, ...)                                                                 \
    expect(__builtin_types_compatible_p(__typeof__(name), cuda_result(__VA_ARGS__)), #name); \
    expect(sizeof #name == sizeof SYMBOL(name), "the symbol of " #name);
#define SYMBOL(name) #name

int main(void)
{
    CUDA_FUNCTIONS(SAME_TYPE)
    CUDA_CLIENT_FUNCTIONS(SAME_TYPE)
    expect(__builtin_types_compatible_p(__typeof__(cuPointerGetAttributes), fr_cuda_pointer_query),
           "fr_cuda_pointer_query");
    SAME_NUMBER(sizeof((fr_export){0}.handle), sizeof(CUipcMemHandle));

    SAME_NUMBER(CUDA_OK, CUDA_SUCCESS);
    SAME_NUMBER(CUDA_INVALID_VALUE, CUDA_ERROR_INVALID_VALUE);
    SAME_NUMBER(CUDA_NOT_SUPPORTED, CUDA_ERROR_NOT_SUPPORTED);
    SAME_NUMBER(CUDA_NO_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
    SAME_NUMBER(CUDA_ALREADY_MAPPED, CUDA_ERROR_ALREADY_MAPPED);
    SAME_NUMBER(CUDA_NOT_READY, CUDA_ERROR_NOT_READY);
    SAME_NUMBER(CUDA_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
    SAME_NUMBER(CUDA_REGISTER_PORTABLE, CU_MEMHOSTREGISTER_PORTABLE);
    SAME_NUMBER(CUDA_REGISTER_FOR_DEVICE, CU_MEMHOSTREGISTER_DEVICEMAP);
    SAME_NUMBER(CUDA_ATTACH_GLOBAL, CU_MEM_ATTACH_GLOBAL);
    SAME_NUMBER(CUDA_LAZY_PEER_ACCESS, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    SAME_NUMBER(CUDA_CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED);
    SAME_NUMBER(FR_CUDA_POINTER_CONTEXT, CU_POINTER_ATTRIBUTE_CONTEXT);
    SAME_NUMBER(FR_CUDA_POINTER_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
    SAME_NUMBER(FR_CUDA_POINTER_SYNC_MEMOPS, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
    SAME_NUMBER(FR_CUDA_POINTER_BUFFER_ID, CU_POINTER_ATTRIBUTE_BUFFER_ID);
    SAME_NUMBER(FR_CUDA_POINTER_IS_MANAGED, CU_POINTER_ATTRIBUTE_IS_MANAGED);
    SAME_NUMBER(FR_CUDA_POINTER_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    SAME_NUMBER(FR_CUDA_DEVICE_MEMORY, CU_MEMORYTYPE_DEVICE);
    SAME_NUMBER(FR_CUDA_NOT_INITIALIZED, CUDA_ERROR_NOT_INITIALIZED);
    SAME_NUMBER(FR_CUDA_STUB_LIBRARY, CUDA_ERROR_STUB_LIBRARY);
    SAME_NUMBER(FR_CUDA_NO_DEVICE, CUDA_ERROR_NO_DEVICE);
    SAME_NUMBER(CUDA_CONTEXT_MAP_HOST, CU_CTX_MAP_HOST);
    SAME_NUMBER(CUDA_HANDLE_DESCRIPTOR, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    SAME_NUMBER(CUDA_LOCATION_DEVICE, CU_MEM_LOCATION_TYPE_DEVICE);
    SAME_NUMBER(CUDA_ACCESS_READ_WRITE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    SAME_NUMBER(CUDA_ALLOCATION_PINNED, CU_MEM_ALLOCATION_TYPE_PINNED);
    SAME_NUMBER(CUDA_POINTER_HAS_IPC_HANDLE, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE);
    SAME_NUMBER(CUDA_POINTER_HANDLE_TYPES, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES);

    /* Here the structures are the header's own, so ours are given by their layouts. */
    SAME_NUMBER(sizeof((fr_export){0}.handle), sizeof(CUmemPoolPtrExportData));
    SAME_NUMBER(12, sizeof(CUmemAccessDesc));
    SAME_NUMBER(8, offsetof(CUmemAccessDesc, flags));
    SAME_NUMBER(4, offsetof(CUmemAccessDesc, location.id));
    SAME_NUMBER(32, sizeof(CUmemAllocationProp));
    SAME_NUMBER(8, offsetof(CUmemAllocationProp, location));
    SAME_NUMBER(88, sizeof(CUmemPoolProps));
    SAME_NUMBER(8, offsetof(CUmemPoolProps, location));
#if CUDA_VERSION >= 12030
    SAME_NUMBER(CUDA_HANDLE_FABRIC, CU_MEM_HANDLE_TYPE_FABRIC);
    SAME_NUMBER(sizeof((fr_extent){0}.handle), sizeof(CUmemFabricHandle));
#endif
#if CUDA_VERSION >= 12010
    SAME_NUMBER(CUDA_POINTER_POOL, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE);
    SAME_NUMBER(CUDA_POINTER_BLOCK_ID, CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID);
    CUDA_OPTIONAL_FUNCTIONS(SAME_TYPE)
    SAME_NUMBER(CUDA_CONTEXT_SYNC_MEMOPS, CU_CTX_SYNC_MEMOPS);
#endif
    return differences != 0;
}

#else

int main(void)
{
    puts("skipped: there is no cuda.h from CUDA 11.2 or later; CUDA_HOME can name its toolkit");
    return 77;
}

#endif
