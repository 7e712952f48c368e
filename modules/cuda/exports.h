/*
 * Describing this process's memory to others. Nothing is kept: an export holds no reference and no
 * descriptor, so the application can free the memory whenever it likes.
 *
 * The memory's context must be current. No lock is needed.
 */
#ifndef FR_CUDA_EXPORTS_H
#define FR_CUDA_EXPORTS_H

#include "base/hash.h"
#include "driver.h"

/* The `form` of an export, which decides what its `handle` and `source` are. */
enum {
    FORM_PLAIN,   /* from cuMemAlloc: its IPC handle */
    FORM_EXTENTS, /* mapped with cuMemMap: nothing, since the handles come in parcels */
    FORM_FABRIC,  /* the same, in one extent: its fabric handle, and its id */
    FORM_POOLED, /* from a pool: its export data, and the id of the pool, which comes in a parcel */
};

uint64_t exports_own_id(void);

void exports_describe(const fr_location *location, const void *address, size_t length,
                      fr_export *exported);

/* Fills a parcel with the handles of a range, starting with the one that holds `address`. */
void exports_lend(const void *address, size_t length, fr_parcel *parcel);

/* The `allocation` of memory in extents is this digest of them all, starting from zero. */
static inline uint64_t exports_digest(uint64_t digest, const fr_extent *next)
{
    return fr_mix(fr_mix(fr_mix(digest ^ next->address) ^ next->size) ^ next->id);
}

static inline bool lies_within(uint64_t address, size_t length, uint64_t base, size_t size)
{
    return address - base <= size && length <= size - (address - base);
}

#endif
