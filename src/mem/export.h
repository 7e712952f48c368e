/*
 * How one process describes its device memory to another on the same host, which then maps it.
 *
 * An export is plain bytes, and travels in a key or a frame. Some memory can be opened only through
 * descriptors, and those follow in parcels if the importer asks for them: see proto/loan.h. All of
 * this is part of the wire format.
 */
#ifndef FR_MEM_EXPORT_H
#define FR_MEM_EXPORT_H

#include <assert.h>
#include <stdint.h>

/* Why a copy cannot go straight from one device to another. mem/obstacle.c has the words. */
typedef enum {
    FR_IPC_POSSIBLE,
    FR_IPC_PENDING,    /* only for now, as until a parcel has come */
    FR_IPC_STALE,      /* the key's region has been unmapped, so no other way works either */
    FR_IPC_NOT_WANTED, /* as UCX_TLS says, or for a reason that has been told already */
    FR_IPC_MANAGED,
    FR_IPC_PRIVATE_MAPPING,
    FR_IPC_PRIVATE_POOL,
    FR_IPC_SCATTERED,
    FR_IPC_REPLACED,
    FR_IPC_EXPORT_FAILED,
    FR_IPC_IMPORT_FAILED,
    FR_IPC_NO_PARCEL,
    FR_IPC_NO_GATE,
    FR_IPC_BY_FABRIC,
    FR_IPC_CAUSES,
} fr_ipc_cause;

typedef struct {
    uint16_t cause; /* an fr_ipc_cause */
    uint16_t code;  /* the driver's error, or else the system's; or zero */
} fr_ipc_obstacle;

/* An obstacle that a peer reports can only lead to staging, whatever it claims to be. */
static inline fr_ipc_obstacle fr_ipc_obstacle_of_peer(fr_ipc_obstacle claimed)
{
    if (claimed.cause == FR_IPC_PENDING || claimed.cause == FR_IPC_STALE)
        claimed.cause = FR_IPC_NOT_WANTED;
    return claimed;
}

typedef struct {
    uint64_t exporter;   /* names the process */
    uint64_t base, size; /* of what an importer maps, in the exporter */
    fr_ipc_obstacle obstacle;
    uint16_t type; /* its kind's ucs_memory_type_t, which the engine sets and checks */

    /* The rest is the module's. */
    uint16_t form;
    uint64_t allocation; /* never reused for other memory */
    uint64_t source;
    uint8_t handle[64];
} fr_export;

/* A part of an export that has a handle of its own. */
typedef struct {
    uint64_t address, size, id;
    uint8_t handle[64];
    int64_t fd; /* negative if `handle` serves instead */
} fr_extent;

/* A parcel's descriptors are open in both processes for a moment, so there are few. */
#define FR_PARCEL_EXTENTS 32

typedef struct {
    fr_ipc_obstacle obstacle;
    uint32_t count;
    fr_extent extents[FR_PARCEL_EXTENTS];
} fr_parcel;

static_assert(sizeof(fr_export) == 112 && sizeof(fr_extent) == 96, "wire format");

#endif
