/* What the engine wants of a libfabric provider, and what the ofi module says of those it finds. */
#ifndef FR_TRANSPORT_OFI_PROVIDER_H
#define FR_TRANSPORT_OFI_PROVIDER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <ucs/memory/memory_type.h>

typedef struct fr_fabric_provider fr_fabric_provider;

/* One way of opening a device. There may be several: one for each of its addresses, for example. */
typedef struct {
    char provider[32], device[64];
    uint64_t protocol;
    struct sockaddr_storage address;
    bool hardware;
    bool one_network; /* all of this provider's cards reach each other, whatever their addresses */
    bool down;
    bool failed; /* it was picked, and would not open */
} fr_fabric_offer;

typedef struct {
    bool software;      /* a provider without RDMA hardware will do */
    bool strict;        /* FERRULE_OFI_STRICT */
    bool device_memory; /* UCX_TLS allows it */
    bool gpu_in_use;

    /*
     * Gives one of the offers, which are in libfabric's order of merit, or null. It is called again
     * if that one fails, and with those in software if it takes no hardware.
     */
    const fr_fabric_offer *(*pick)(void *picker, const fr_fabric_offer *offers, unsigned count);
    void *picker;
} fr_fabric_criteria;

typedef struct {
    char provider[32], device[64];
    uint64_t protocol;   /* equal at two ends that can talk */
    size_t packet_size;  /* the longest message that needs nothing of its receiver */
    size_t inject_size;  /* the longest that it passes on whole while it is being posted */
    size_t longest_copy; /* by one read or write */
    unsigned receive_depth;
    bool hardware;
    bool autonomous;        /* a posted message needs nothing more from this process */
    bool may_remove_peers;  /* on EFA, for one, both ends must remove each other or neither */
    uint32_t device_types;  /* a bit for each type of device memory that it can register */
    const char *why_staged; /* why it cannot register more; null in software, which loses nothing */
} fr_fabric_traits;

#endif
