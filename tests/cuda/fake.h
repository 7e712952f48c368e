/*
 * A libcuda.so.1 for machines without a GPU, as strict as the real one is allowed to be.
 *
 * Its device pointers fault when the processor touches them. A copy happens only when its stream
 * is waited for, or asked after some time. Freed addresses are reused at once, and allocations can
 * be shared between processes. Whatever the real driver leaves undefined ends the process.
 */
#ifndef TESTS_CUDA_FAKE_H
#define TESTS_CUDA_FAKE_H

#include "cuda/driver.h"

/* What tests and `ferrule perf` call, beyond what the module does. */
#define CUDA_CLIENT_FUNCTIONS(X)                          \
    X(cuInit, unsigned)                                   \
    X(cuCtxSetCurrent, cuda_context)                      \
    X(cuCtxSynchronize, void)                             \
    X(cuDevicePrimaryCtxReset_v2, int)                    \
    X(cuMemcpy, cuda_pointer, cuda_pointer, size_t)       \
    X(cuMemsetD8_v2, cuda_pointer, unsigned char, size_t) \
    X(cuMemAllocAsync, cuda_pointer *, size_t, cuda_stream)

/* The exported variable `fake_cuda`. */
typedef struct {
    /* For a test to set. */
    bool hold_copies; /* asking never finishes one; waiting still does */
    bool refuse_exports, refuse_imports, refuse_pinning;
    unsigned failing_copy;     /* that many asynchronous copies from now, one fails as it runs */
    cuda_result query_failure; /* what every question about a pointer returns */

    /* For a test to read. */
    bool started;
    unsigned pointer_queries;
    unsigned pending_copies;
    unsigned overlapped_copies; /* started while another was pending */
    size_t pinned_bytes_copied, pageable_bytes_copied, device_bytes_copied;
    unsigned imports_opened, imports, streams, allocations;
    size_t pinned_bytes;
} fake_controls;

#endif
