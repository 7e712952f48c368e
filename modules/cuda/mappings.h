/*
 * Another process's memory, mapped here: the driver's calls for each form of export.
 *
 * The context must be current. A mapping that has failed halfway must still be closed.
 */
#ifndef FR_CUDA_MAPPINGS_H
#define FR_CUDA_MAPPINGS_H

#include "exports.h"

typedef enum {
    MAPS_PLAIN,
    MAPS_EXTENTS,
    MAPS_POOL, /* and none of its memory */
    MAPS_POOLED,
} mapping_kind;

typedef struct {
    uint64_t address, size, id;
} mapped_extent;

/* It starts as zeros, apart from the first line. */
typedef struct {
    mapping_kind kind;
    uint64_t id, base, size; /* as the exporter knows it */

    cuda_pointer pointer;
    size_t usable; /* from there on, as the driver has confirmed */
    cuda_pool pool;
    bool ready;      /* it is whole, and may be used */
    bool accessible; /* of a pool: this device has been given access */

    mapped_extent *extents;
    unsigned count;
    uint64_t digest;
} mapping;

cuda_result mapping_open_plain(mapping *fresh, const uint8_t *handle);
cuda_result mapping_open_pool(mapping *fresh, const fr_extent *lent);
cuda_result mapping_open_pooled(mapping *fresh, mapping *pool, const uint8_t *data, int device);

/* Maps the extent that starts at `base + usable`. After the last, the mapping is ready. */
cuda_result mapping_extend(mapping *growing, const fr_extent *lent, int device);

/* Whether the exporter having this extent shows that it has freed some of the mapping's memory. */
bool mapping_is_replaced(const mapping *old, const fr_extent *coming);

/* With `context_lost`, no context need be current. */
void mapping_close(mapping *old, bool context_lost);

#endif
