#include "perf/device.h"

#include "perf/fail.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>

enum {
    ATTACH_GLOBAL = 1
};

typedef unsigned long long device_pointer;

static struct {
    int (*init)(unsigned flags);
    int (*error_name)(int error, const char **name);
    int (*device)(int *device, int ordinal);
    int (*retain)(void **context, int device);
    int (*set_current)(void *context);
    int (*synchronize)(void);
    int (*allocate)(device_pointer *memory, size_t size);
    int (*allocate_managed)(device_pointer *memory, size_t size, unsigned flags);
    int (*free)(device_pointer memory);
    int (*copy)(device_pointer to, device_pointer from, size_t length);
    int (*set)(device_pointer memory, unsigned char value, size_t length);
} cuda;

static void *context;

static void check(int error, const char *action)
{
    const char *name = NULL;
    if (!error)
        return;
    cuda.error_name(error, &name);
    perf_fail("cannot %s: the CUDA driver reports %s", action, name ? name : "an unknown error");
}

static void *find(void *library, const char *name)
{
    void *function = dlsym(library, name);
    if (!function)
        perf_fail("the CUDA driver has no %s", name);
    return function;
}

static void start_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        perf_fail("-m cuda needs NVIDIA's driver: %s", dlerror());
    cuda.init = find(library, "cuInit");
    cuda.error_name = find(library, "cuGetErrorName");
    cuda.device = find(library, "cuDeviceGet");
    cuda.retain = find(library, "cuDevicePrimaryCtxRetain");
    cuda.set_current = find(library, "cuCtxSetCurrent");
    cuda.synchronize = find(library, "cuCtxSynchronize");
    cuda.allocate = find(library, "cuMemAlloc_v2");
    cuda.allocate_managed = find(library, "cuMemAllocManaged");
    cuda.free = find(library, "cuMemFree_v2");
    cuda.copy = find(library, "cuMemcpy");
    cuda.set = find(library, "cuMemsetD8_v2");

    int device;
    check(cuda.init(0), "start CUDA");
    check(cuda.device(&device, 0), "find a device");
    check(cuda.retain(&context, device), "use the device");
}

void perf_device_enter(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_driver);
    check(cuda.set_current(context), "use the device");
}

void *perf_device_allocate(size_t size, bool managed)
{
    perf_device_enter();
    device_pointer memory;
    check(managed ? cuda.allocate_managed(&memory, size, ATTACH_GLOBAL)
                  : cuda.allocate(&memory, size),
          "allocate device memory");
    perf_device_clear((void *)memory, size);
    return (void *)memory;
}

void perf_device_free(void *memory)
{
    perf_device_enter();
    check(cuda.free((uintptr_t)memory), "free device memory");
}

void perf_device_copy(void *to, const void *from, size_t length)
{
    perf_device_enter();
    check(length ? cuda.copy((uintptr_t)to, (uintptr_t)from, length) : 0, "copy device memory");
    check(cuda.synchronize(), "copy device memory");
}

void perf_device_clear(void *memory, size_t length)
{
    perf_device_enter();
    check(length ? cuda.set((uintptr_t)memory, 0, length) : 0, "clear device memory");
    check(cuda.synchronize(), "clear device memory");
}
