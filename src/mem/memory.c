#include "mem/memory.h"

#include "base/log.h"

static const char not_listed[] = "left out by UCX_TLS";

void fr_gpu_init(fr_gpu *gpu, const fr_settings *settings)
{
    *gpu = (fr_gpu){.settings = settings};
    fr_driver_start_watching();
}

void fr_gpu_fini(fr_gpu *gpu)
{
    if (gpu->module)
        gpu->module->detach();
}

/* Loads the module, and attaches it if the driver is loaded too. Returns null or the obstacle. */
static const char *prepare(fr_gpu *gpu)
{
    if (gpu->module)
        return NULL;
    void *driver = fr_driver_find();
    fr_lock_acquire(&gpu->lock);
    if (!gpu->loaded && !gpu->obstacle[0])
        gpu->loaded =
            fr_module_load("cuda", gpu->settings->module_dir, FR_CUDA_INTERFACE, gpu->obstacle);
    if (gpu->loaded && driver && !gpu->module) {
        const char *missing = gpu->loaded->attach(driver);
        if (missing) {
            snprintf(gpu->obstacle, sizeof gpu->obstacle,
                     "the driver has no %s; it must be for CUDA 11 or later", missing);
            gpu->loaded = NULL;
        }
        gpu->module = gpu->loaded;
    }
    const char *obstacle = gpu->loaded ? NULL : gpu->obstacle;
    fr_lock_release(&gpu->lock);
    return obstacle;
}

static const char *why_not_offered(fr_gpu *gpu)
{
    if (!fr_driver_is_installed())
        return "no NVIDIA driver: /dev/nvidiactl is absent and libcuda.so.1 is not loaded";
    return gpu->settings->transports & FR_TLS_CUDA ? prepare(gpu) : not_listed;
}

void fr_gpu_check(fr_gpu *gpu)
{
    static atomic_bool warned;
    if (why_not_offered(gpu) == gpu->obstacle && !atomic_exchange(&warned, true))
        fr_warn("this machine has CUDA, but only host memory can be used: %s", gpu->obstacle);
}

bool fr_gpu_is_offered(fr_gpu *gpu)
{
    return !why_not_offered(gpu);
}

void fr_gpu_visit(fr_gpu *gpu, ferrule_device_visitor_t visit, void *arg)
{
    const char *obstacle = why_not_offered(gpu);
    visit(&(ferrule_device_t){"cuda_copy", "cuda", "accelerator", !obstacle,
                              obstacle ? obstacle : "device buffers, through pinned host memory"},
          arg);
    if (!obstacle && !fr_gpu_may_share(gpu))
        obstacle = not_listed;
    visit(&(ferrule_device_t){"cuda_ipc", "cuda", "intra-node", !obstacle,
                              obstacle ? obstacle : "copies between devices on one host"},
          arg);
}

static ucs_status_t refuse_without_driver(void)
{
    return fr_fail(UCS_ERR_UNSUPPORTED,
                   "the memory type is CUDA, but this process has not loaded libcuda.so.1");
}

ucs_status_t fr_gpu_check_type(ucs_memory_type_t type)
{
    if (fr_gpu_is_foreign_type(type))
        return fr_fail(UCS_ERR_UNSUPPORTED,
                       "only CUDA's device memory is supported; copy it to the host");
    return UCS_OK;
}

static ucs_status_t check_claim(const void *buffer, ucs_memory_type_t claimed,
                                const fr_location *place)
{
    if (claimed != UCS_MEMORY_TYPE_CUDA || place->known)
        return fr_gpu_check_type(claimed);
    if (!fr_driver_find())
        return refuse_without_driver();
    return fr_fail(UCS_ERR_INVALID_PARAM,
                   "the memory type is CUDA, but the driver knows of nothing at %p", buffer);
}

ucs_status_t fr_gpu_locate(fr_gpu *gpu, const void *buffer, ucs_memory_type_t claimed,
                           fr_location *place)
{
    *place = claimed == UCS_MEMORY_TYPE_HOST ? (fr_location){0} : fr_driver_locate(buffer);
    if (place->failure)
        return fr_fail(UCS_ERR_IO_ERROR,
                       "%p is not host memory, and the CUDA driver fails with error %u when asked "
                       "about it; look for an earlier fault on the device",
                       buffer, place->failure);
    ucs_status_t status = check_claim(buffer, claimed, place);
    if (status != UCS_OK || place->type == UCS_MEMORY_TYPE_HOST)
        return status;

    const char *obstacle = prepare(gpu);
    if (!obstacle && !place->ordered)
        gpu->module->order(place, buffer);
    else if (obstacle && place->type == UCS_MEMORY_TYPE_CUDA_MANAGED)
        *place = (fr_location){0}; /* the processor can reach it, by moving its pages */
    else if (obstacle)
        return fr_fail(UCS_ERR_UNSUPPORTED,
                       "%p is CUDA device memory, which needs Ferrule's cuda module: %s", buffer,
                       obstacle);
    return UCS_OK;
}

ucs_status_t fr_gpu_allocate(fr_gpu *gpu, size_t length, ucs_memory_type_t type, void **address_p,
                             fr_location *place)
{
    if (!fr_driver_find())
        return refuse_without_driver();
    const char *obstacle = prepare(gpu);
    if (obstacle)
        return fr_fail(UCS_ERR_UNSUPPORTED,
                       "allocating CUDA memory needs Ferrule's cuda module: %s", obstacle);
    ucs_status_t status =
        gpu->module->allocate(length, type == UCS_MEMORY_TYPE_CUDA_MANAGED, address_p);
    return status == UCS_OK ? fr_gpu_locate(gpu, *address_p, UCS_MEMORY_TYPE_CUDA, place) : status;
}

ucs_status_t fr_gpu_copy(const fr_gpu *gpu, const fr_location *place, void *to, const void *from,
                         size_t length)
{
    const fr_memory_ops *module = gpu->module;
    fr_staging *slot = module->take(place);
    if (!slot)
        return UCS_ERR_IO_ERROR;
    ucs_status_t status = module->copy(slot, to, from, length);
    if (status == UCS_OK)
        status = module->finish(slot, true);
    module->give(slot);
    return status;
}
