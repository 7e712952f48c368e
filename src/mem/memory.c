#include "mem/memory.h"

#include <unistd.h>

#include "base/copy.h"
#include "base/log.h"
#include "base/mention.h"

static const char not_listed[] = "left out by UCX_TLS";

/* Modules */

void fr_memory_init(fr_memory *memory, const fr_settings *settings)
{
    for (unsigned kind = 0; kind < FR_MEMORY_KINDS; kind++)
        memory->devices[kind] = (fr_device){.kind = fr_memory_kinds[kind], .settings = settings};
    fr_driver_start_watching();
}

void fr_memory_fini(fr_memory *memory)
{
    for (unsigned kind = 0; kind < FR_MEMORY_KINDS; kind++) {
        if (memory->devices[kind].ops)
            memory->devices[kind].ops->detach();
    }
}

/* Loads the module, and attaches it if the driver is loaded too. Returns null or the obstacle. */
static const char *prepare(fr_memory *memory, unsigned kind)
{
    fr_device *device = &memory->devices[kind];
    if (device->ops)
        return NULL;
    void *driver = fr_driver_find(kind);
    fr_lock_acquire(&device->lock);
    if (!device->loaded && !device->obstacle[0])
        device->loaded = fr_module_load(device->kind->name, device->settings->module_dir,
                                        device->kind->interface, device->obstacle);
    if (device->loaded && driver && !device->ops) {
        const char *missing = device->loaded->attach(driver);
        if (missing) {
            snprintf(device->obstacle, sizeof device->obstacle,
                     "the driver has no %s; it must be for %s or later", missing,
                     device->kind->oldest_version);
            device->loaded = NULL;
        }
        device->ops = device->loaded;
    }
    const char *obstacle = device->loaded ? NULL : device->obstacle;
    fr_lock_release(&device->lock);
    return obstacle;
}

/* Null if the kind is offered to the application. The reason may be written to `text`. */
static const char *why_not_offered(fr_memory *memory, unsigned kind, char text[FR_REASON_SIZE])
{
    const fr_memory_kind *facts = fr_memory_kinds[kind];
    if (fr_driver_find(kind) || access(facts->kernel_device, F_OK) == 0)
        return memory->devices[kind].settings->transports & facts->copy_bit ? prepare(memory, kind)
                                                                            : not_listed;
    snprintf(text, FR_REASON_SIZE, "no %s driver: %s is absent and %s is not loaded", facts->vendor,
             facts->kernel_device, facts->library);
    return text;
}

void fr_memory_check(fr_memory *memory)
{
    char text[FR_REASON_SIZE];
    for (unsigned kind = 0; kind < FR_MEMORY_KINDS; kind++) {
        const fr_device *device = &memory->devices[kind];
        if (why_not_offered(memory, kind, text) == device->obstacle &&
            fr_is_first_mention(device->kind->label, "only host memory"))
            fr_warn("this machine has %s, but only host memory can be used: %s",
                    device->kind->label, device->obstacle);
    }
}

uint64_t fr_memory_types(fr_memory *memory)
{
    uint64_t types = UCS_BIT(UCS_MEMORY_TYPE_HOST);
    char text[FR_REASON_SIZE];
    for (unsigned kind = 0; kind < FR_MEMORY_KINDS; kind++) {
        if (!why_not_offered(memory, kind, text))
            types |=
                UCS_BIT(fr_memory_kinds[kind]->type) | UCS_BIT(fr_memory_kinds[kind]->managed_type);
    }
    return types;
}

bool fr_memory_devices_listed(const fr_settings *settings)
{
    unsigned bits = 0;
    for (unsigned kind = 0; kind < FR_MEMORY_KINDS; kind++)
        bits |= fr_memory_kinds[kind]->copy_bit;
    return settings->transports & bits;
}

void fr_memory_list_devices(fr_memory *memory, ferrule_device_visitor_t visit, void *arg)
{
    char text[FR_REASON_SIZE];
    for (unsigned kind = 0; kind < FR_MEMORY_KINDS; kind++) {
        const fr_memory_kind *facts = fr_memory_kinds[kind];
        const char *why = why_not_offered(memory, kind, text);
        visit(&(ferrule_device_t){facts->copy_name, facts->name, "accelerator", !why,
                                  why ? why : "device buffers, through pinned host memory"},
              arg);
        if (!why && !(memory->devices[kind].settings->transports & facts->ipc_bit))
            why = not_listed;
        visit(&(ferrule_device_t){facts->ipc_name, facts->name, "intra-node", !why,
                                  why ? why : "copies between devices on one host"},
              arg);
    }
}

/* Memory types */

/* FR_MEMORY_KINDS if there is none. */
static unsigned kind_of(ucs_memory_type_t type)
{
    unsigned kind = 0;
    while (kind < FR_MEMORY_KINDS && fr_memory_kinds[kind]->type != type &&
           fr_memory_kinds[kind]->managed_type != type)
        kind++;
    return kind;
}

bool fr_memory_type_has_kind(ucs_memory_type_t type)
{
    return kind_of(type) < FR_MEMORY_KINDS;
}

const char *fr_memory_type_name(ucs_memory_type_t type)
{
    if (!fr_memory_type_has_kind(type))
        return "host";
    const fr_memory_kind *facts = fr_memory_kinds[kind_of(type)];
    return type == facts->type ? facts->name : facts->managed_name;
}

/* Most of the later values have meant "unknown" in some release of UCX. */
bool fr_memory_type_is_device(ucs_memory_type_t type)
{
    return type == UCS_MEMORY_TYPE_CUDA || type == UCS_MEMORY_TYPE_ROCM ||
           type == UCS_MEMORY_TYPE_ZE_DEVICE;
}

ucs_status_t fr_memory_check_type(ucs_memory_type_t type)
{
    if (fr_memory_type_is_device(type) && !fr_memory_type_has_kind(type))
        return fr_fail(UCS_ERR_UNSUPPORTED,
                       "only CUDA's device memory is supported; copy it to the host");
    return UCS_OK;
}

/* Buffers */

static ucs_status_t require_driver(unsigned kind)
{
    if (fr_driver_find(kind))
        return UCS_OK;
    return fr_fail(UCS_ERR_UNSUPPORTED, "the memory type is %s, but this process has not loaded %s",
                   fr_memory_kinds[kind]->label, fr_memory_kinds[kind]->library);
}

static ucs_status_t check_claim(const void *buffer, ucs_memory_type_t claimed,
                                const fr_location *location)
{
    if (!fr_memory_type_is_device(claimed) || !fr_memory_type_has_kind(claimed) || location->known)
        return fr_memory_check_type(claimed);
    ucs_status_t status = require_driver(kind_of(claimed));
    if (status != UCS_OK)
        return status;
    return fr_fail(UCS_ERR_INVALID_PARAM,
                   "the memory type is %s, but the driver knows of nothing at %p",
                   fr_memory_kinds[kind_of(claimed)]->label, buffer);
}

ucs_status_t fr_memory_locate(fr_memory *memory, const void *buffer, ucs_memory_type_t claimed,
                              fr_location *location)
{
    *location = claimed == UCS_MEMORY_TYPE_HOST ? (fr_location){0} : fr_memory_detect(buffer);
    fr_device *device = &memory->devices[location->kind];
    if (location->failure)
        return fr_fail(UCS_ERR_IO_ERROR,
                       "%p is not host memory, and the %s driver fails with error %u when asked "
                       "about it; look for an earlier fault on the device",
                       buffer, device->kind->label, location->failure);
    ucs_status_t status = check_claim(buffer, claimed, location);
    if (status != UCS_OK || location->type == UCS_MEMORY_TYPE_HOST)
        return status;

    const char *obstacle = prepare(memory, location->kind);
    if (obstacle && !location->managed)
        return fr_fail(UCS_ERR_UNSUPPORTED,
                       "%p is %s device memory, which needs Ferrule's %s module: %s", buffer,
                       device->kind->label, device->kind->name, obstacle);
    if (obstacle) {
        *location = (fr_location){0};
        return UCS_OK;
    }
    location->device = device;
    if (!location->ordered)
        device->ops->order(location, buffer);
    return UCS_OK;
}

ucs_status_t fr_memory_allocate(fr_memory *memory, size_t length, ucs_memory_type_t type,
                                bool fixed, void **address_p, fr_location *location)
{
    unsigned kind = kind_of(type);
    const fr_memory_kind *facts = fr_memory_kinds[kind];
    if (fixed)
        return fr_fail(UCS_ERR_UNSUPPORTED, "%s memory cannot be allocated at a fixed address",
                       facts->label);
    ucs_status_t status = length ? require_driver(kind) : UCS_OK;
    if (status != UCS_OK || !length)
        return status;
    const char *obstacle = prepare(memory, kind);
    if (obstacle)
        return fr_fail(UCS_ERR_UNSUPPORTED, "allocating %s memory needs Ferrule's %s module: %s",
                       facts->label, facts->name, obstacle);
    status = memory->devices[kind].ops->allocate(length, type == facts->managed_type, address_p);
    return status == UCS_OK ? fr_memory_locate(memory, *address_p, facts->type, location) : status;
}

ucs_status_t fr_memory_copy(const fr_location *location, void *to, const void *from, size_t length)
{
    if (!location->device) {
        fr_copy_long(to, from, length);
        return UCS_OK;
    }
    const fr_memory_ops *ops = location->device->ops;
    fr_staging *staging = ops->take(location);
    if (!staging)
        return UCS_ERR_IO_ERROR;
    ucs_status_t status = ops->copy(staging, to, from, length);
    if (status == UCS_OK)
        status = ops->finish(staging, true);
    ops->give(staging);
    return status;
}

void fr_memory_export(const fr_location *location, const void *address, size_t length,
                      fr_export *exported)
{
    if (!fr_memory_may_share(location)) {
        *exported = (fr_export){.obstacle = {.cause = FR_IPC_NOT_WANTED}};
        return;
    }
    location->device->ops->export_range(location, address, length, exported);
    exported->type = location->device->kind->type;
}

fr_ipc_obstacle fr_memory_import(const fr_location *location, fr_staging *staging,
                                 const fr_import_wish *wish, fr_import *import)
{
    if (wish->exported->type != location->device->kind->type)
        return (fr_ipc_obstacle){.cause = FR_IPC_IMPORT_FAILED};
    return location->device->ops->import_range(staging, wish, import);
}
