/*
 * What the engine asks of the cuda module, which links to nothing of the engine's.
 *
 * The module keeps one state for the process. Its functions are safe from any thread, need no
 * current CUDA context and leave the caller's as it was. They log their own failures.
 */
#ifndef FR_MEM_MEMORY_OPS_H
#define FR_MEM_MEMORY_OPS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <ucs/memory/memory_type.h>
#include <ucs/type/status.h>

#include "base/module_stamps.h"

/* cuPointerGetAttributes(), the one function of the driver's that the engine calls itself. */
typedef unsigned fr_cuda_pointer_query(unsigned count, unsigned *attributes, void **values,
                                       unsigned long long pointer);

enum {
    FR_CUDA_POINTER_CONTEXT = 1,
    FR_CUDA_POINTER_MEMORY_TYPE = 2,
    FR_CUDA_POINTER_SYNC_MEMOPS = 6,
    FR_CUDA_POINTER_BUFFER_ID = 7,
    FR_CUDA_POINTER_IS_MANAGED = 8,
    FR_CUDA_POINTER_DEVICE_ORDINAL = 9,
    FR_CUDA_DEVICE_MEMORY = 2, /* a value of the memory type */

    /* The results that say that the driver has never had any memory to hand out. */
    FR_CUDA_NOT_INITIALIZED = 3,
    FR_CUDA_STUB_LIBRARY = 34,
    FR_CUDA_NO_DEVICE = 100,
};

/* What the driver says of a pointer. All zeros is ordinary host memory. */
typedef struct {
    ucs_memory_type_t type; /* host, CUDA, CUDA managed; or unknown, if the driver has failed */
    unsigned failure;       /* its result in that case */
    int ordinal;            /* of the device */
    void *context;          /* null for memory from a pool, or mapped by hand */
    uint64_t allocation;    /* never reused in a process, unlike the address */
    bool known;             /* to the driver, as pinned host memory also is */
    bool ordered;           /* the driver's blocking calls on it are over when they return */
} fr_location;

/* A queue of copies, and a host buffer to stage them through. One thread uses it at a time. */
typedef struct {
    char *bytes;
    size_t size;
} fr_staging;

/* How another process on this host can map an allocation. It is part of the wire format. */
typedef struct {
    uint8_t handle[64];
    uint64_t exporter; /* names the process */
    uint64_t allocation;
    uint64_t base, size; /* in the exporter; no size, no export */
} fr_export;

typedef struct {
    /*
     * Comes before the rest, with a handle to the loaded driver. Returns null, or the name of a
     * function that the driver lacks. The last `detach` gives everything back to the driver.
     */
    const char *(*attach)(void *driver);
    void (*detach)(void);

    /* Makes the driver finish its blocking calls on the allocation before they return, if it can.
     */
    void (*order)(const fr_location *place, const void *address);

    /* Null on failure. Giving a slot back waits for its copies, and lets go of its import. */
    fr_staging *(*take)(const fr_location *place);
    void (*give)(fr_staging *slot);

    /* Starts a copy between memory of any two kinds. */
    ucs_status_t (*copy)(fr_staging *slot, void *to, const void *from, size_t length);

    /* How the slot's copies have ended; or UCS_INPROGRESS, unless told to wait. */
    ucs_status_t (*finish)(fr_staging *slot, bool wait);

    /* Waits for every copy that any slot has started. */
    void (*drain)(void);

    /* In the calling thread's context, or else in the first device's that is active. */
    ucs_status_t (*allocate)(size_t length, bool managed, void **address_p);
    void (*release)(const fr_location *place, void *address);

    /* Both fail quietly, since staging still works. An import lasts as long as the slot is held. */
    bool (*export_range)(const fr_location *place, const void *address, size_t length,
                         fr_export *exported);
    void *(*import_range)(fr_staging *slot, const fr_export *exported, uint64_t address,
                          size_t length);

    /* Unmaps what is cached of a process's memory, so that the device can reuse it. */
    void (*forget)(uint64_t exporter);
} fr_memory_ops;

#endif
