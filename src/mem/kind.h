/*
 * A kind of device memory. Host memory is not one: it is whatever no kind claims, and the engine
 * copies it inline.
 *
 * A kind is this description and a module (memory_ops.h). The description is in the engine so that
 * a device pointer is recognised, and refused with a reason, even where the module is missing.
 */
#ifndef FR_MEM_KIND_H
#define FR_MEM_KIND_H

#include "mem/memory_ops.h"

typedef struct {
    const char *name;      /* of the module, and of the device in `ferrule info` */
    const char *label;     /* in messages */
    const char *interface; /* the stamp that the module must bear */
    ucs_memory_type_t type, managed_type;
    const char *managed_name;

    /* What UCX_TLS calls staged copies and copies between devices, and their FR_TLS_* bits. */
    const char *copy_name, *ipc_name;
    unsigned copy_bit, ipc_bit;

    const char *vendor;
    const char *library_prefix; /* how the driver's file name starts */
    const char *library;        /* its usual name, for messages */
    const char *kernel_device;  /* exists where the driver is installed */
    const char *oldest_version; /* that the module works with */

    /*
     * `query` is the driver's function of this name. `locate` must not start the driver. It returns
     * zeros for a pointer that the driver does not know, and leaves `kind` and `device` to its
     * caller.
     */
    const char *query_name;
    fr_location (*locate)(void *query, const void *pointer);
} fr_memory_kind;

extern const fr_memory_kind fr_cuda_memory;

/* Every kind. The list is in detect.c. */
#define FR_MEMORY_KINDS 1
extern const fr_memory_kind *const fr_memory_kinds[FR_MEMORY_KINDS];

#endif
