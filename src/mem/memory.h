/*
 * Memory of any kind, for one context. The layers above ask where a buffer is, and then copy to and
 * from that location; they never learn whose device it is on.
 */
#ifndef FR_MEM_MEMORY_H
#define FR_MEM_MEMORY_H

#include <ferrule/ferrule.h>

#include "base/lock.h"
#include "base/module.h"
#include "base/settings/settings.h"
#include "mem/detect.h"

/* A context's use of one kind's module, which is loaded only where there is a driver for it. */
typedef struct fr_device {
    const fr_memory_ops *_Atomic ops; /* once attached to the driver */
    const fr_memory_kind *kind;
    const fr_settings *settings;
    fr_lock lock; /* over the rest, and over each atomic operation on such memory */
    const fr_memory_ops *loaded;
    char obstacle[FR_REASON_SIZE]; /* why the module is of no use; empty until that is known */
} fr_device;

typedef struct {
    fr_device devices[FR_MEMORY_KINDS];
} fr_memory;

void fr_memory_init(fr_memory *memory, const fr_settings *settings);
void fr_memory_fini(fr_memory *memory);

/* Warns, once in a process, if there is a driver whose module does not load. */
void fr_memory_check(fr_memory *memory);

/*
 * The bitmap of memory types to tell the application of. UCX_TLS can take one out, but such a
 * buffer is still served if it is passed regardless: the alternative is only to fail.
 */
uint64_t fr_memory_types(fr_memory *memory);

/* Whether UCX_TLS lists any kind of device memory. */
bool fr_memory_devices_listed(const fr_settings *settings);

void fr_memory_list_devices(fr_memory *memory, ferrule_device_visitor_t visit, void *arg);

/* As UCX spells it. */
const char *fr_memory_type_name(ucs_memory_type_t type);

/* Whether a type is one that the processor cannot reach, supported or not. */
bool fr_memory_type_is_device(ucs_memory_type_t type);

/* Whether a type is one of some kind's two. */
bool fr_memory_type_has_kind(ucs_memory_type_t type);

/* Logs and returns an error for a device type that no kind supports. */
ucs_status_t fr_memory_check_type(ucs_memory_type_t type);

/*
 * Finds where a buffer is, given what the application `claimed`. Device memory that cannot be
 * served is a logged error.
 */
ucs_status_t fr_memory_locate(fr_memory *memory, const void *buffer, ucs_memory_type_t claimed,
                              fr_location *location);

/* Allocates device memory of a type that has a kind. `fixed` is refused, with a message. */
ucs_status_t fr_memory_allocate(fr_memory *memory, size_t length, ucs_memory_type_t type,
                                bool fixed, void **address_p, fr_location *location);

/* Copies between the host and memory at `location`, in either direction, and waits. */
ucs_status_t fr_memory_copy(const fr_location *location, void *to, const void *from, size_t length);

/* Whether UCX_TLS allows copies straight between this device memory and another process's. */
static inline bool fr_memory_may_share(const fr_location *location)
{
    return location->device->settings->transports & location->device->kind->ipc_bit;
}

/* Describes device memory for another process to import, or else the obstacle to that. */
void fr_memory_export(const fr_location *location, const void *address, size_t length,
                      fr_export *exported);

/* The module's `import_range`, for an export that may be of another kind than `location`. */
fr_ipc_obstacle fr_memory_import(const fr_location *location, fr_staging *staging,
                                 const fr_import_wish *wish, fr_import *import);

#endif
