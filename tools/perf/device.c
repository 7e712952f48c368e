#include "perf/device.h"

#include "perf/fail.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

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

static void *library, *context;
static int device;

static void check(int error, const char *action)
{
    const char *name = NULL;
    if (!error)
        return;
    cuda.error_name(error, &name);
    perf_fail("cannot %s: the CUDA driver reports %s", action, name ? name : "an unknown error");
}

static void *find(const char *name)
{
    void *function = dlsym(library, name);
    if (!function)
        perf_fail("the CUDA driver has no %s", name);
    return function;
}

static void start_driver(void)
{
    library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        perf_fail("CUDA memory needs NVIDIA's driver: %s", dlerror());
    cuda.init = find("cuInit");
    cuda.error_name = find("cuGetErrorName");
    cuda.device = find("cuDeviceGet");
    cuda.retain = find("cuDevicePrimaryCtxRetain");
    cuda.set_current = find("cuCtxSetCurrent");
    cuda.synchronize = find("cuCtxSynchronize");
    cuda.allocate = find("cuMemAlloc_v2");
    cuda.allocate_managed = find("cuMemAllocManaged");
    cuda.free = find("cuMemFree_v2");
    cuda.copy = find("cuMemcpy");
    cuda.set = find("cuMemsetD8_v2");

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

void perf_device_describe(char *text, size_t size)
{
    perf_device_enter();
    int (*get_name)(char *, int, int) = dlsym(library, "cuDeviceGetName");
    int (*get_version)(int *) = dlsym(library, "cuDriverGetVersion");
    char name[96];
    int version;
    if (!get_name || get_name(name, sizeof name, device) != 0)
        snprintf(name, sizeof name, "a device");
    if (get_version && get_version(&version) == 0)
        snprintf(text, size, "%s, with the driver of CUDA %d.%d", name, version / 1000,
                 version % 1000 / 10);
    else
        snprintf(text, size, "%s", name);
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
