/*
 * A libcuda.so.1 for machines without a GPU, as strict as the real one is allowed to be.
 *
 * Its device pointers fault when the processor touches them. A copy happens only when its stream
 * is waited for, or asked after some time; or by itself then, if the device is to write a value
 * after it. Freed addresses are reused at once, and allocations can
 * be shared between processes. Whatever the real driver leaves undefined ends the process.
 */
#ifndef TESTS_CUDA_FAKE_H
#define TESTS_CUDA_FAKE_H

#include "base/compiler.h"
#include "cuda/driver.h"

/* What tests need in order to make memory that can be mapped by hand, and pools. */
typedef struct CUmemAllocationProp_st cuda_memory_properties;
typedef struct CUmemPoolProps_st cuda_pool_properties;

#ifndef CUDA_VERSION
struct CUmemAllocationProp_st {
    unsigned type, requestedHandleTypes;
    struct {
        unsigned type;
        int id;
    } location;
    uint64_t rest[2];
};

struct CUmemPoolProps_st {
    unsigned allocType, handleTypes;
    struct {
        unsigned type;
        int id;
    } location;
    uint64_t rest[9];
};
#endif

enum {
    CUDA_ALLOCATION_PINNED = 1,
    GRANULE = 2 << 20, /* of cuMemMap's sizes */
};

/* What tests and `ferrule perf` call, beyond what the module does. */
#define CUDA_CLIENT_FUNCTIONS(X)                                                              \
    X(cuInit, unsigned)                                                                       \
    X(cuDeviceGetPCIBusId, char *, int, int)                                                  \
    X(cuCtxSetCurrent, cuda_context)                                                          \
    X(cuCtxSynchronize, void)                                                                 \
    X(cuDevicePrimaryCtxReset_v2, int)                                                        \
    X(cuMemcpy, cuda_pointer, cuda_pointer, size_t)                                           \
    X(cuMemsetD8_v2, cuda_pointer, unsigned char, size_t)                                     \
    X(cuMemCreate, cuda_memory *, size_t, const cuda_memory_properties *, unsigned long long) \
    X(cuMemPoolCreate, cuda_pool *, const cuda_pool_properties *)                             \
    X(cuMemAllocFromPoolAsync, cuda_pointer *, size_t, cuda_pool, cuda_stream)                \
    X(cuMemAllocAsync, cuda_pointer *, size_t, cuda_stream)

/* The exported variable `fake_cuda`. */
typedef struct {
    /* For a test to set. */
    _Atomic bool hold_copies; /* only waiting finishes one */
    bool refuse_exports, refuse_imports, refuse_pinning;
    bool refuse_fabric;        /* as for a process without an IMEX channel */
    unsigned failing_copy;     /* that many asynchronous copies from now, one fails as it runs */
    cuda_result query_failure; /* what every question about a pointer returns */

    /* For a test to read. */
    bool started;
    unsigned contexts_started;
    unsigned pointer_queries, handle_queries;
    _Atomic unsigned pending_copies;
    unsigned waits;             /* for a stream that had copies to make */
    unsigned overlapped_copies; /* started while another was pending */
    size_t pinned_bytes_copied, pageable_bytes_copied, device_bytes_copied;
    unsigned imports_opened, imports, streams, allocations;
    unsigned handles_imported, handles, reservations; /* of cuMemMap memory, and of pools */
    size_t pinned_bytes;
} fake_controls;

#endif
