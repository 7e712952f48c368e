/* A context's use of the cuda module, which is loaded only where there is a driver for it. */
#ifndef FR_MEM_MEMORY_H
#define FR_MEM_MEMORY_H

#include <ferrule/ferrule.h>

#include "base/lock.h"
#include "base/module.h"
#include "base/settings/settings.h"
#include "mem/detect.h"

typedef struct {
    const fr_memory_ops *_Atomic module; /* once attached to the driver */
    const fr_settings *settings;
    fr_lock lock; /* over the rest, and over each atomic operation on device memory */
    const fr_memory_ops *loaded;
    char obstacle[FR_REASON_SIZE]; /* why the module is of no use; empty until that is known */
} fr_gpu;

void fr_gpu_init(fr_gpu *gpu, const fr_settings *settings);
void fr_gpu_fini(fr_gpu *gpu);

/* Warns, once in a process, if there is a driver and the module does not load. */
void fr_gpu_check(fr_gpu *gpu);

/*
 * Whether to tell the application that device memory is supported. UCX_TLS can turn that off, but
 * a device buffer that is passed regardless is still served: the alternative is only to fail.
 */
bool fr_gpu_is_offered(fr_gpu *gpu);

static inline bool fr_gpu_may_share(const fr_gpu *gpu)
{
    return gpu->settings->transports & FR_TLS_CUDA_IPC;
}

void fr_gpu_visit(fr_gpu *gpu, ferrule_device_visitor_t visit, void *arg);

/* Other makers' devices. Most of the later values have meant "unknown" in some release. */
static inline bool fr_gpu_is_foreign_type(ucs_memory_type_t type)
{
    return type == UCS_MEMORY_TYPE_ROCM || type == UCS_MEMORY_TYPE_ZE_DEVICE;
}

/* Logs and returns an error for such a type. */
ucs_status_t fr_gpu_check_type(ucs_memory_type_t type);

/*
 * Finds where a buffer is, given what the application `claimed`. Unless the place's type is then
 * the host's, `module` is set. Device memory that cannot be served is a logged error.
 */
ucs_status_t fr_gpu_locate(fr_gpu *gpu, const void *buffer, ucs_memory_type_t claimed,
                           fr_location *place);

/* `type` is CUDA or CUDA managed. */
ucs_status_t fr_gpu_allocate(fr_gpu *gpu, size_t length, ucs_memory_type_t type, void **address_p,
                             fr_location *place);

/* Copies to or from memory at a located place, and waits. */
ucs_status_t fr_gpu_copy(const fr_gpu *gpu, const fr_location *place, void *to, const void *from,
                         size_t length);

#endif
