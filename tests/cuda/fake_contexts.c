/* The test driver's two devices, each with a primary context. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "fake_inside.h"

enum {
    DEVICES = 2,
    DEEPEST_STACK = 8,
};

fake_controls fake_cuda;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st primaries[DEVICES] = {{.device = 0}, {.device = 1}};
static _Thread_local cuda_context stack[DEEPEST_STACK];
static _Thread_local unsigned depth, capture_mode;

void misuse(const char *what)
{
    fprintf(stderr, "the CUDA driver was misused: %s\n", what);
    abort();
}

bool lock_driver(void)
{
    pthread_mutex_lock(&lock);
    return fake_cuda.started;
}

void unlock_driver(const bool *started)
{
    (void)started;
    pthread_mutex_unlock(&lock);
}

cuda_context current_context(void)
{
    return depth && stack[depth - 1]->active ? stack[depth - 1] : NULL;
}

cuda_result cuInit(unsigned flags)
{
    lock_driver();
    fake_cuda.started |= !flags;
    unlock_driver(NULL);
    return flags ? CUDA_INVALID_VALUE : CUDA_OK;
}

cuda_result cuGetErrorName(cuda_result result, const char **name)
{
    *name = result == CUDA_NO_MEMORY       ? "CUDA_ERROR_OUT_OF_MEMORY"
            : result == CUDA_INVALID_VALUE ? "CUDA_ERROR_INVALID_VALUE"
            : result == ILLEGAL_ADDRESS    ? "CUDA_ERROR_ILLEGAL_ADDRESS"
                                           : NULL;
    return *name ? CUDA_OK : CUDA_INVALID_VALUE;
}

cuda_result cuDeviceGetCount(int *count)
{
    ENTER();
    *count = DEVICES;
    return CUDA_OK;
}

cuda_result cuDeviceGet(int *device, int ordinal)
{
    ENTER();
    *device = ordinal;
    return ordinal >= 0 && ordinal < DEVICES ? CUDA_OK : INVALID_DEVICE;
}

cuda_result cuDeviceTotalMem_v2(size_t *size, int device)
{
    ENTER();
    *size = DEVICE_CAPACITY;
    return device >= 0 && device < DEVICES ? CUDA_OK : INVALID_DEVICE;
}

/* In capitals, as the real one writes it. */
cuda_result cuDeviceGetPCIBusId(char *address, int size, int device)
{
    ENTER();
    snprintf(address, (size_t)size, "0000:A%d:00.0", device);
    return CUDA_OK;
}

cuda_result cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active)
{
    ENTER();
    *flags = 0;
    *active = primaries[device].active;
    return CUDA_OK;
}

cuda_result cuDevicePrimaryCtxRetain(cuda_context *context, int device)
{
    ENTER();
    *context = &primaries[device];
    primaries[device].retained++;
    fake_cuda.contexts_started += !primaries[device].active;
    primaries[device].active = true;
    return CUDA_OK;
}

static void reset(cuda_context context)
{
    destroy_streams_of(context);
    destroy_memory_of(context);
    context->active = false;
    context->flags = 0;
}

cuda_result cuDevicePrimaryCtxRelease_v2(int device)
{
    ENTER();
    if (!primaries[device].retained)
        misuse("a primary context was released more often than it was retained");
    if (--primaries[device].retained == 0)
        reset(&primaries[device]);
    return CUDA_OK;
}

cuda_result cuDevicePrimaryCtxReset_v2(int device)
{
    ENTER();
    reset(&primaries[device]);
    return CUDA_OK;
}

cuda_result cuCtxGetCurrent(cuda_context *context)
{
    ENTER();
    *context = depth ? stack[depth - 1] : NULL;
    return CUDA_OK;
}

cuda_result cuCtxGetDevice(int *device)
{
    ENTER_IN_CONTEXT();
    *device = current_context()->device;
    return CUDA_OK;
}

cuda_result cuCtxGetFlags(unsigned *flags)
{
    ENTER_IN_CONTEXT();
    *flags = current_context()->flags | CUDA_CONTEXT_MAP_HOST;
    return CUDA_OK;
}

cuda_result cuCtxSetFlags(unsigned flags)
{
    ENTER_IN_CONTEXT();
    if (flags & CUDA_CONTEXT_MAP_HOST)
        return CUDA_INVALID_VALUE;
    current_context()->flags = flags;
    return CUDA_OK;
}

cuda_result cuCtxSetCurrent(cuda_context context)
{
    ENTER();
    depth -= depth != 0;
    if (context)
        stack[depth++] = context;
    return CUDA_OK;
}

cuda_result cuCtxPushCurrent_v2(cuda_context context)
{
    ENTER();
    if (!context)
        return INVALID_CONTEXT;
    if (depth == DEEPEST_STACK)
        misuse("contexts are pushed and not popped");
    stack[depth++] = context;
    return CUDA_OK;
}

cuda_result cuCtxPopCurrent_v2(cuda_context *context)
{
    ENTER();
    if (!depth)
        misuse("a context was popped that had not been pushed");
    *context = stack[--depth];
    return CUDA_OK;
}

cuda_result cuThreadExchangeStreamCaptureMode(unsigned *mode)
{
    unsigned old = capture_mode;
    capture_mode = *mode;
    *mode = old;
    return CUDA_OK;
}
