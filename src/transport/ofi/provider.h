/* What the engine wants of a libfabric provider, and what the ofi module says of the one it chose.
 */
#ifndef FR_TRANSPORT_OFI_PROVIDER_H
#define FR_TRANSPORT_OFI_PROVIDER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <ucs/memory/memory_type.h>

typedef struct fr_fabric_provider fr_fabric_provider;

typedef struct {
    bool software; /* a provider without RDMA hardware will do */
    bool strict;   /* FERRULE_OFI_STRICT */
    bool device_memory;
    const char *devices;
    bool (*allows)(const char *devices, const char *device);
} fr_fabric_criteria;

typedef struct {
    char provider[32], device[64];
    uint64_t protocol;   /* equal at two ends that can talk */
    size_t packet_size;  /* the longest message that needs nothing of its receiver */
    size_t longest_copy; /* by one read or write */
    unsigned receive_depth;
    bool autonomous;       /* a posted message needs nothing more from this process */
    bool may_remove_peers; /* on EFA, for one, both ends must remove each other or neither */
    uint32_t device_types; /* a bit for each type of device memory that it can register */
} fr_fabric_traits;

#endif
