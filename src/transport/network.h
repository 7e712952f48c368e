/* This host's IP addresses, and which of a peer's are worth trying from here. */
#ifndef FR_TRANSPORT_NETWORK_H
#define FR_TRANSPORT_NETWORK_H

#include <net/if.h>

#include "base/settings/settings.h"
#include "transport/route.h"

/* One address of one interface. */
typedef struct {
    char name[IF_NAMESIZE];
    fr_route address;
    uint8_t mask[16];
    int rank;             /* higher is better */
    const char *obstacle; /* why it is not used, or null */
} fr_interface;

typedef struct {
    fr_interface *interfaces; /* best first */
    unsigned count;
    bool restricted; /* UCX_NET_DEVICES leaves some out */
    uint64_t identity;
} fr_network;

ucs_status_t fr_network_survey(fr_network *network, const fr_settings *settings);
void fr_network_fini(fr_network *network);

/* The interface that has this address, used or not; or null. */
const fr_interface *fr_network_owner(const fr_network *network, const fr_route *address);

/* Fills `routes` with those of the peer's that could lead to it, best first, and counts them. */
unsigned fr_network_choose(const fr_network *network, const fr_contact *peer,
                           fr_route routes[FR_MAX_ROUTES]);

/* Whether two addresses, or an alias and its interface, are of one device. Either may be null. */
bool fr_interface_same_device(const fr_interface *a, const fr_interface *b);

/* Whether there are several to use, apart from loopback. */
bool fr_network_has_several_devices(const fr_network *network);

/* The interface to reach `route` from, or null. On its subnet, one that is not `taken` is best. */
const fr_interface *fr_network_source(const fr_network *network, const fr_route *route,
                                      const fr_interface *const *taken, unsigned taken_count);

/* Starts to connect a socket, from `source` unless that is null. Failure sets errno. */
bool fr_network_connect(const fr_network *network, int fd, const fr_interface *source,
                        const fr_route *route);

/* Keeps a socket that is about to connect to `route` on the interfaces that the user allows. */
void fr_network_steer(const fr_network *network, int fd, const fr_route *route);

#endif
