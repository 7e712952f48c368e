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

/* What `enter` changed in the calling thread, for `leave` to put back. */
typedef struct {
    unsigned saved;
} fr_device_scope;

/* How another process on this host can map an allocation. It is part of the wire format. */
typedef struct {
    uint8_t handle[64];
    uint64_t exporter; /* names the process */
    uint64_t allocation;
    uint64_t base, size; /* in the exporter; a size of zero means that nothing is exported */
    uint64_t type;       /* a ucs_memory_type_t, which the engine sets and checks */
} fr_export;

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

    /* Null on failure. Giving a buffer back waits for its copies, and releases its import. */
    fr_staging *(*take)(const fr_location *location);
    void (*give)(fr_staging *staging);

    /* Starts a copy, either end of which may be on the host or on a device. */
    ucs_status_t (*copy)(fr_staging *staging, void *to, const void *from, size_t length);

    /* How the copies in this queue have ended; or UCS_INPROGRESS, unless told to wait. */
    ucs_status_t (*finish)(fr_staging *staging, bool wait);

    /* Waits for the copies in every queue. */
    void (*drain)(void);

    /* In the calling thread's context, or else in the first device's that is active. */
    ucs_status_t (*allocate)(size_t length, bool managed, void **address_p);
    void (*release)(const fr_location *location, void *address);

    /* Both fail quietly, since staging still works. An import lasts until `give`. */
    bool (*export_range)(const fr_location *location, const void *address, size_t length,
                         fr_export *exported);
    void *(*import_range)(fr_staging *staging, const fr_export *exported, uint64_t address,
                          size_t length);

    /* Unmaps what is cached of a process's memory, so that the device can reuse it. */
    void (*forget)(uint64_t exporter);
} fr_memory_ops;

#endif
