/*
 * Regions: memory that peers may read and write.
 *
 * Each has a random token, which is in its key and is wiped when it is unmapped. An access that
 * arrives as a message must bring the token. A peer that reaches the memory directly looks at the
 * token where it is kept, and so notices a stale key without the owner's help.
 *
 * Regions belong to a context, and may be used from any of its workers' threads.
 */
#ifndef FR_CORE_REGION_H
#define FR_CORE_REGION_H

#include <ucp/api/ucp.h>

#include "base/id_table.h"
#include "base/list.h"
#include "base/lock.h"
#include "core/gpu.h"
#include "core/wire.h"

typedef struct {
    fr_lock lock;
    fr_id_table ids;
    fr_list list;
    fr_list watchers;
} fr_region_table;

/* A count of unmappings, kept where a peer on this host can see it. */
typedef struct {
    fr_list node;
    _Atomic uint64_t *era; /* null while it is on no list */
    unsigned generation;   /* of fr_fork_generation: a child has no such memory */
} fr_region_watcher;

typedef struct ucp_mem {
    _Atomic uint64_t token;
    char *address;
    size_t length;
    unsigned prot;
    uint64_t id;
    atomic_uint holders;
    atomic_bool has_keys;
    atomic_bool lent; /* to a fabric, ever: what was allocated is then kept while it is held */
    fr_list node;
    size_t allocated; /* whole pages; zero if the memory is the application's */
    int memfd;        /* if peers can map it: those pages, then one that starts with the token */

    fr_cuda_place place;
    fr_gpu *gpu; /* null unless the memory is on a device, where `allocated` is exact */
} fr_region;

void fr_region_table_init(fr_region_table *table);
void fr_region_table_fini(fr_region_table *table);

/* Both do nothing for a null `era`. */
void fr_region_watch(fr_region_table *table, fr_region_watcher *watcher, _Atomic uint64_t *era);
void fr_region_unwatch(fr_region_table *table, fr_region_watcher *watcher);

/* What ucp_mem_map() was given. */
typedef struct {
    void *address;
    size_t length;
    unsigned flags, prot;
    ucs_memory_type_t type; /* if unknown: the driver's answer, or the host's for allocating */
    bool shareable;         /* allocated host memory is to be mappable by local peers */
} fr_region_params;

ucs_status_t fr_region_map(fr_region_table *table, fr_gpu *gpu, const fr_region_params *params,
                           fr_region **region_p);

/* When it returns, no copy to or from a device touches the memory any more. */
void fr_region_unmap(fr_region_table *table, fr_region *region);

/* Finds a live region and holds it, which keeps its description but not its memory. */
fr_region *fr_region_hold(fr_region_table *table, uint64_t id, uint64_t token);
void fr_region_drop(fr_region *region);

static inline bool fr_region_live(const fr_region *region)
{
    return atomic_load_explicit(&region->token, memory_order_relaxed) != 0;
}

/* Written so that no sum can overflow. */
static inline bool fr_range_within(uint64_t address, size_t length, uint64_t start, size_t size)
{
    return address - start <= size && length <= size - (address - start);
}

#endif
