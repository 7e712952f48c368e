/*
 * The part of the CUDA driver's interface that the module uses. Each function goes by the name of
 * its symbol, whose meaning never changes, so one build serves every driver from CUDA 11 on.
 * tests/cuda/declarations.c compares all this with NVIDIA's header.
 */
#ifndef FR_CUDA_DRIVER_H
#define FR_CUDA_DRIVER_H

#include <ferrule/module.h>

#include "base/module_stamps.h"
#include "mem/cuda.h"
#include "mem/memory_ops.h"

typedef unsigned cuda_result;
typedef unsigned long long cuda_pointer;
typedef struct CUctx_st *cuda_context;
typedef struct CUstream_st *cuda_stream;
typedef struct CUipcMemHandle_st cuda_handle;
typedef unsigned long long cuda_memory; /* from cuMemCreate, before it is mapped */
typedef struct CUmemPoolHandle_st *cuda_pool;
typedef struct CUmemPoolPtrExportData_st cuda_pool_data;
typedef struct CUmemAccessDesc_st cuda_access;

#ifndef CUDA_VERSION
struct CUipcMemHandle_st {
    char reserved[64];
};

struct CUmemPoolPtrExportData_st {
    unsigned char reserved[64];
};

struct CUmemAccessDesc_st {
    struct {
        unsigned type;
        int id;
    } location;
    unsigned flags;
};
#endif

enum {
    CUDA_OK = 0,
    CUDA_INVALID_VALUE = 1,
    CUDA_NO_MEMORY = 2,
    CUDA_ALREADY_MAPPED = 208,
    CUDA_NOT_READY = 600,
    CUDA_NOT_SUPPORTED = 801,

    CUDA_STREAM_NON_BLOCKING = 1,
    CUDA_REGISTER_PORTABLE = 1,
    CUDA_REGISTER_FOR_DEVICE = 2,
    CUDA_ATTACH_GLOBAL = 1,
    CUDA_LAZY_PEER_ACCESS = 1,
    CUDA_CAPTURE_RELAXED = 2,
    CUDA_CONTEXT_MAP_HOST = 0x08,
    CUDA_CONTEXT_SYNC_MEMOPS = 0x80,
    CUDA_HANDLE_DESCRIPTOR = 1,
    CUDA_HANDLE_FABRIC = 8,
    CUDA_LOCATION_DEVICE = 1,
    CUDA_ACCESS_READ_WRITE = 3,

    CUDA_POINTER_HAS_IPC_HANDLE = 10,
    CUDA_POINTER_HANDLE_TYPES = 14,
    CUDA_POINTER_POOL = 17,
    CUDA_POINTER_BLOCK_ID = 20,
};

#define CUDA_FUNCTIONS(X)                                                                    \
    X(cuGetErrorName, cuda_result, const char **)                                            \
    X(cuDeviceGet, int *, int)                                                               \
    X(cuDeviceGetCount, int *)                                                               \
    X(cuDeviceTotalMem_v2, size_t *, int)                                                    \
    X(cuDevicePrimaryCtxGetState, int, unsigned *, int *)                                    \
    X(cuDevicePrimaryCtxRetain, cuda_context *, int)                                         \
    X(cuDevicePrimaryCtxRelease_v2, int)                                                     \
    X(cuCtxGetCurrent, cuda_context *)                                                       \
    X(cuCtxGetFlags, unsigned *)                                                             \
    X(cuCtxGetDevice, int *)                                                                 \
    X(cuCtxPushCurrent_v2, cuda_context)                                                     \
    X(cuCtxPopCurrent_v2, cuda_context *)                                                    \
    X(cuThreadExchangeStreamCaptureMode, unsigned *)                                         \
    X(cuStreamCreate, cuda_stream *, unsigned)                                               \
    X(cuStreamDestroy_v2, cuda_stream)                                                       \
    X(cuStreamQuery, cuda_stream)                                                            \
    X(cuStreamSynchronize, cuda_stream)                                                      \
    X(cuMemcpyAsync, cuda_pointer, cuda_pointer, size_t, cuda_stream)                        \
    X(cuMemAlloc_v2, cuda_pointer *, size_t)                                                 \
    X(cuMemAllocManaged, cuda_pointer *, size_t, unsigned)                                   \
    X(cuMemFree_v2, cuda_pointer)                                                            \
    X(cuMemHostAlloc, void **, size_t, unsigned)                                             \
    X(cuMemFreeHost, void *)                                                                 \
    X(cuMemHostRegister_v2, void *, size_t, unsigned)                                        \
    X(cuMemHostGetDevicePointer_v2, cuda_pointer *, void *, unsigned)                        \
    X(cuMemHostUnregister, void *)                                                           \
    X(cuMemGetAddressRange_v2, cuda_pointer *, size_t *, cuda_pointer)                       \
    X(cuPointerGetAttribute, void *, unsigned, cuda_pointer)                                 \
    X(cuPointerGetAttributes, unsigned, unsigned *, void **, cuda_pointer)                   \
    X(cuPointerSetAttribute, const void *, unsigned, cuda_pointer)                           \
    X(cuIpcGetMemHandle, cuda_handle *, cuda_pointer)                                        \
    X(cuIpcOpenMemHandle_v2, cuda_pointer *, cuda_handle, unsigned)                          \
    X(cuIpcCloseMemHandle, cuda_pointer)                                                     \
    X(cuMemRetainAllocationHandle, cuda_memory *, void *)                                    \
    X(cuMemRelease, cuda_memory)                                                             \
    X(cuMemExportToShareableHandle, void *, cuda_memory, unsigned, unsigned long long)       \
    X(cuMemImportFromShareableHandle, cuda_memory *, void *, unsigned)                       \
    X(cuMemAddressReserve, cuda_pointer *, size_t, size_t, cuda_pointer, unsigned long long) \
    X(cuMemAddressFree, cuda_pointer, size_t)                                                \
    X(cuMemMap, cuda_pointer, size_t, size_t, cuda_memory, unsigned long long)               \
    X(cuMemUnmap, cuda_pointer, size_t)                                                      \
    X(cuMemSetAccess, cuda_pointer, size_t, const cuda_access *, size_t)

/* Null with an older driver. Pools came in CUDA 11.2, and the last two in 11.7 and 12.1. */
#define CUDA_OPTIONAL_FUNCTIONS(X)                                                           \
    X(cuMemPoolExportToShareableHandle, void *, cuda_pool, unsigned, unsigned long long)     \
    X(cuMemPoolImportFromShareableHandle, cuda_pool *, void *, unsigned, unsigned long long) \
    X(cuMemPoolExportPointer, cuda_pool_data *, cuda_pointer)                                \
    X(cuMemPoolImportPointer, cuda_pointer *, cuda_pool, cuda_pool_data *)                   \
    X(cuMemPoolSetAccess, cuda_pool, const cuda_access *, size_t)                            \
    X(cuMemPoolDestroy, cuda_pool)                                                           \
    X(cuStreamWriteValue32_v2, cuda_stream, cuda_pointer, uint32_t, unsigned)                \
    X(cuCtxSetFlags, unsigned)

typedef struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared
#define CUDA_MEMBER(name, ...) cuda_result (*name)(__VA_ARGS__);
    CUDA_FUNCTIONS(CUDA_MEMBER)
    CUDA_OPTIONAL_FUNCTIONS(CUDA_MEMBER)
#undef CUDA_MEMBER
} cuda_driver;

extern cuda_driver driver;
extern const ferrule_host_t *engine;

/* Fills `driver`. Returns null, or the name of a function that is missing. */
const char *driver_bind(void *library);

const char *driver_error_name(cuda_result result);

/* Logs "cannot <action>" unless the result is a success, and returns the matching status. */
ucs_status_t driver_check(cuda_result result, const char *action);

/* The identity of the allocation at an address, or zero. */
uint64_t driver_allocation_at(const void *address);

/* Makes a context current in this thread. Call driver_leave() only if driver_enter() succeeded. */
typedef fr_device_scope driver_scope;

cuda_result driver_enter(driver_scope *scope, cuda_context context);
void driver_leave(driver_scope *scope);

#endif
