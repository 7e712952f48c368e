/* The host's RDMA cards as sysfs shows them, and how far each is from a worker. Needs no libfabric.
 */
#ifndef FR_TRANSPORT_OFI_CARDS_H
#define FR_TRANSPORT_OFI_CARDS_H

#include <sched.h>

#include "mem/gpu_use.h"
#include "transport/network.h"

#define FR_PORTS_DOWN "its ports are down"
#define FR_ALL_PORTS_DOWN "the ports of its cards are down"
#define FR_NOT_NAMED "left out by UCX_NET_DEVICES"

typedef struct {
    char name[64];
    char *place;          /* its device's folder under /sys/devices; null for a card in software */
    const char *obstacle; /* FR_NOT_NAMED, FR_PORTS_DOWN or null */
    bool lacks_address;   /* it is one for verbs, and none of its interfaces has an IP address */
} fr_host_card;

typedef struct {
    fr_host_card *each;
    unsigned count;
} fr_host_cards;

/* False without memory. Either way, the list must be freed. */
bool fr_host_cards_survey(fr_host_cards *cards, const fr_settings *settings,
                          const fr_network *network);
void fr_host_cards_fini(fr_host_cards *cards);

/* Null if there is none of that name. */
const fr_host_card *fr_host_cards_find(const fr_host_cards *cards, const char *name);

/* Where a thread computes. */
typedef struct {
    cpu_set_t cores;
    char gpu[FR_PCI_ADDRESS_SIZE]; /* empty if it has none */
} fr_locality;

void fr_locality_observe(fr_locality *locality);

/* Only the order means anything. Cores decide only between cards that are as near to the GPU. */
unsigned fr_card_distance(const fr_host_card *card, const fr_locality *locality);

#endif
