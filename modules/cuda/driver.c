#include "driver.h"

#include <dlfcn.h>
#include <string.h>

cuda_driver driver;
const ferrule_host_t *engine;

/* CUDA 11.0 has only the first form of one function, which takes the same arguments. */
static void *find(void *library, const char *name)
{
    void *function = dlsym(library, name);
    if (!function && strcmp(name, "cuIpcOpenMemHandle_v2") == 0)
        function = dlsym(library, "cuIpcOpenMemHandle");
    return function;
}

const char *driver_bind(void *library)
{
#define BIND(name, ...)                 \
    driver.name = find(library, #name); \
    if (!driver.name)                   \
        return #name;
    CUDA_FUNCTIONS(BIND)
#undef BIND
#define BIND(name, ...) driver.name = find(library, #name);
    CUDA_OPTIONAL_FUNCTIONS(BIND)
#undef BIND
    return NULL;
}

const char *driver_error_name(cuda_result result)
{
    const char *name = NULL;
    return driver.cuGetErrorName(result, &name) == CUDA_OK && name ? name : "an unknown error";
}

ucs_status_t driver_check(cuda_result result, const char *action)
{
    if (result == CUDA_OK)
        return UCS_OK;
    engine->log(UCS_LOG_LEVEL_ERROR, "cannot %s: the CUDA driver reports %s", action,
                driver_error_name(result));
    return result == CUDA_NO_MEMORY ? UCS_ERR_NO_MEMORY : UCS_ERR_IO_ERROR;
}

uint64_t driver_allocation_at(const void *address)
{
    unsigned long long id = 0;
    cuda_result result = driver.cuPointerGetAttributes(1, &(unsigned){FR_CUDA_POINTER_BUFFER_ID},
                                                       &(void *){&id}, (uintptr_t)address);
    return result == CUDA_OK ? id : 0;
}

/* In any mode but the relaxed one, our calls would spoil a graph that a thread is capturing. */
cuda_result driver_enter(driver_scope *scope, cuda_context context)
{
    cuda_result result = driver.cuCtxPushCurrent_v2(context);
    scope->saved = CUDA_CAPTURE_RELAXED;
    if (result == CUDA_OK)
        driver.cuThreadExchangeStreamCaptureMode(&scope->saved);
    return result;
}

void driver_leave(driver_scope *scope)
{
    cuda_context left;
    driver.cuThreadExchangeStreamCaptureMode(&scope->saved);
    driver.cuCtxPopCurrent_v2(&left);
}
