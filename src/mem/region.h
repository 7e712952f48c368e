/*
 * Regions: memory that peers may read and write.
 *
 * Each has a random token, which is in its key and is wiped when it is unmapped. An access that
 * arrives as a message must bring the token. A peer that reaches the memory directly looks at the
 * token where it is kept, and so notices a stale key without the owner's help.
 *
 * Regions belong to a context, and may be used from any of its workers' threads. Whoever touches
 * the memory enters the region first, or from another process the context's gate; and unmapping
 * waits until all have left. An RDMA card does neither, and is stopped instead.
 */
#ifndef FR_MEM_REGION_H
#define FR_MEM_REGION_H

#include <ucp/api/ucp.h>

#include "base/descriptor.h"
#include "base/id_table.h"
#include "base/list.h"
#include "base/lock.h"
#include "mem/card.h"
#include "mem/device_gate.h"
#include "mem/gate.h"
#include "mem/memory.h"

typedef struct {
    fr_lock lock;
    fr_id_table ids;
    fr_list list;
    fr_gate *gate; /* null unless peers may copy to and from this process */
    int gate_memfd;
    fr_device_gate *_Atomic device_gate; /* null until a key to device memory is packed */
    int device_gate_memfd;
    atomic_bool keys_are_out; /* one has been packed, ever */
    fr_card_set cards;
} fr_region_table;

typedef struct ucp_mem {
    _Atomic uint64_t token;
    char *address;
    size_t length;
    unsigned prot;
    uint64_t id;
    atomic_uint holders;
    atomic_uint entered; /* by so many threads */
    fr_region_table *table;
    fr_list node;
    size_t allocated; /* whole pages; zero if the memory is the application's */
    int memfd;        /* if peers can map it: those pages, then one that starts with the token */

    fr_location location;  /* on a device, `allocated` is exact */
    fr_list registrations; /* with cards, to which they belong */
} fr_region;

void fr_region_table_init(fr_region_table *table, bool with_gate);
void fr_region_table_fini(fr_region_table *table);

/* How a peer can tell, with no help from the owner, that a region is still mapped. */
typedef struct {
    uint64_t address; /* of the token, in the owner's process */
    uint64_t value;
    uint64_t gate; /* the identity of the owner's gate or device gate, and its descriptor there */
    int gate_memfd;
} fr_guard;

/* What ucp_mem_map() was given. */
typedef struct {
    void *address;
    size_t length;
    unsigned flags, prot;
    ucs_memory_type_t type; /* if unknown: the driver's answer, or the host's for allocating */
    bool shareable;         /* allocated host memory is to be mappable by local peers */
} fr_region_params;

ucs_status_t fr_region_map(fr_region_table *table, fr_memory *memory,
                           const fr_region_params *params, fr_region **region_p);

/* Notes that the region's key is being given out, and says how peers can tell that it is valid. */
fr_guard fr_region_publish(fr_region *region);

/* When it returns, no access touches the memory any more. */
void fr_region_unmap(fr_region_table *table, fr_region *region);

/* Finds a live region and holds it, which keeps its description but not its memory. */
fr_region *fr_region_hold(fr_region_table *table, uint64_t id, uint64_t token);

/* The same for a region that covers a buffer. It looks at each, those found lately first. */
fr_region *fr_region_hold_covering(fr_region_table *table, const void *buffer, size_t length);

void fr_region_drop(fr_region *region);

static inline void fr_region_leave(fr_region *region)
{
    atomic_fetch_sub_explicit(&region->entered, 1, memory_order_release);
}

/*
 * Keeps the memory of a held region until fr_region_leave(), or returns false if it is unmapped. In
 * between, the caller must neither wait for a peer nor run a callback, which might unmap it.
 */
static inline bool fr_region_enter(fr_region *region)
{
    region->entered++; /* and then the token, where fr_region_unmap() does the reverse */
    if (region->token)
        return true;
    fr_region_leave(region);
    return false;
}

/* Written so that no sum can overflow. */
static inline bool fr_range_within(uint64_t address, size_t length, uint64_t start, size_t size)
{
    return address - start <= size && length <= size - (address - start);
}

static inline bool fr_region_allows(const fr_region *region, uint64_t address, size_t length,
                                    unsigned prot)
{
    return (region->prot & prot) == prot &&
           fr_range_within(address, length, (uintptr_t)region->address, region->length);
}

#endif
