/*
 * The table of a device memory's module, such as modules/cuda. A module links to nothing of the
 * engine's, and keeps one state for the whole process.
 *
 * Its functions are safe from any thread, need no current device context, and leave the caller's as
 * it was. They log their own failures.
 */
#ifndef FR_MEM_MEMORY_OPS_H
#define FR_MEM_MEMORY_OPS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <ucs/memory/memory_type.h>
#include <ucs/type/status.h>

#include "mem/export.h"

/* Where a buffer is, as its driver reports it. All zeros is ordinary host memory. */
typedef struct {
    ucs_memory_type_t type;   /* unknown if the driver has failed... */
    unsigned failure;         /* ...with this code */
    unsigned kind;            /* whose driver said so: an index into fr_memory_kinds */
    int ordinal;              /* of the device */
    void *context;            /* the driver's; null for memory from a pool, or mapped by hand */
    uint64_t allocation;      /* for the module's use: CUDA's id for it, which is never reused */
    bool known;               /* to the driver, as pinned host memory also is */
    bool managed;             /* its pages migrate, so the processor can reach it too */
    bool ordered;             /* the driver's blocking calls on it are over when they return */
    struct fr_device *device; /* serves it, unless it is host memory: see fr_memory_locate() */
} fr_location;

/* A pinned host buffer, and a queue of copies that go with it. One thread uses it at a time. */
typedef struct {
    char *bytes;
    size_t size;
} fr_staging;

/* Where a queue reports on its copies, to any process that maps this. */
typedef struct {
    _Atomic uint32_t reached; /* the value of the last signal that the device has given */
    _Atomic uint32_t halted;  /* it has had a fault, and will make none of the other copies */
} fr_signal;

/* What `enter` changed in the calling thread, for `leave` to put back. */
typedef struct {
    unsigned saved;
} fr_device_scope;

/* A peer's region, in terms that the module only keeps and hands back. Zeros name none. */
typedef struct {
    uint64_t gate, id, token;
} fr_region_name;

/* A range of a peer's memory, to be mapped here. */
typedef struct {
    const fr_export *exported;
    uint64_t address;
    size_t length;
    fr_region_name region; /* if the export came in a key */
} fr_import_wish;

typedef struct {
    void *pointer;
    struct fr_import_entry *entry; /* null if the exporter is this very process */
    uint64_t missing_from;         /* with FR_IPC_PENDING: where the next parcel must start */
} fr_import;

typedef struct {
    uint64_t exporter;
    bool (*is_mapped)(void *arg, const fr_region_name *region); /* must not call the module */
    void *arg;
} fr_sweep;

typedef struct {
    /*
     * Comes before the rest, with a handle to the loaded driver. Returns null, or the name of a
     * function that the driver lacks. The last `detach` gives everything back to the driver.
     */
    const char *(*attach)(void *driver);
    void (*detach)(void);

    /* Makes the driver's blocking calls on the allocation finish before they return, if it can. */
    void (*order)(const fr_location *location, const void *address);

    /*
     * Makes the memory's context current in this thread, for another library that will call the
     * driver about it. Call `leave`, in the same thread, only if `enter` succeeded.
     */
    ucs_status_t (*enter)(const fr_location *location, fr_device_scope *scope);
    void (*leave)(fr_device_scope *scope);

    /* Null on failure. Giving a buffer back waits for its copies. */
    fr_staging *(*take)(const fr_location *location);
    void (*give)(fr_staging *staging);

    /* Starts a copy, either end of which may be on the host or on a device. */
    ucs_status_t (*copy)(fr_staging *staging, void *to, const void *from, size_t length);

    /* How the copies in this queue have ended; or UCS_INPROGRESS, unless told to wait. */
    ucs_status_t (*finish)(fr_staging *staging, bool wait);

    /*
     * Has the device store `value` in `reached`, once the queue's copies so far are over; but not
     * after a fault. False if it cannot. The signal must last until the queue is given back. Its
     * page may stay pinned until `unpin`, so it must hold nothing else that is given to the driver.
     */
    bool (*signal)(fr_staging *staging, fr_signal *signal, uint32_t value);
    void (*unpin)(fr_signal *signal);

    /* Waits for the copies in every queue, and sets `halted` for each that has had a fault. */
    void (*drain)(void);

    /* In the calling thread's context, or else in the first device's that is active. */
    ucs_status_t (*allocate)(size_t length, bool managed, void **address_p);
    void (*release)(const fr_location *location, void *address);

    /* Sharing with other processes. These log nothing, since staging still works. */

    void (*export_range)(const fr_location *location, const void *address, size_t length,
                         fr_export *exported);

    /* Fills an empty parcel with the first extents of a range. The caller closes them. */
    void (*lend)(const fr_location *location, const void *address, size_t length,
                 fr_parcel *parcel);

    /* An import is for one queue's copies. Release it after them, and before giving that back. */
    fr_ipc_obstacle (*import_range)(fr_staging *staging, const fr_import_wish *wish,
                                    fr_import *import);
    void (*release_import)(fr_staging *staging, fr_import *import);

    /* Maps a parcel that was asked for from `missing_from`. The caller closes its descriptors. */
    fr_ipc_obstacle (*accept_parcel)(fr_staging *staging, const fr_export *exported, uint64_t from,
                                     const fr_parcel *parcel);

    /*
     * What is cached of a process's memory keeps the device from reusing it. The first unmaps what
     * no longer seems to be needed, and says whether any is left. The second unmaps it all.
     */
    bool (*sweep)(const fr_sweep *sweep);
    void (*forget)(uint64_t exporter);
} fr_memory_ops;

#endif
