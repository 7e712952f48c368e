#include "transport/network.h"

#include <errno.h>
#include <ifaddrs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/compiler.h"
#include "base/descriptor.h"
#include "base/system.h"

enum {
    RANK_LOOPBACK = -2,
    RANK_BRIDGE = -1,
    MOST_RANKED = 32, /* beyond this, reading sysfs would be most of the start-up time */
};

static bool read_attribute(const char *name, const char *attribute, char *text, size_t size)
{
    char path[96];
    snprintf(path, sizeof path, "/sys/class/net/%s/%s", name, attribute);
    return fr_read_text(path, text, size);
}

/* Faster interfaces come first. Container bridges seldom lead anywhere, and come last. */
static int rank_of(const char *name)
{
    char text[32];
    if (read_attribute(name, "bridge/bridge_id", text, sizeof text))
        return RANK_BRIDGE;
    long megabits = read_attribute(name, "speed", text, sizeof text) ? strtol(text, NULL, 10) : 0;
    return megabits > 0 ? (int)fr_min((size_t)megabits, 10000000) : 0;
}

static int family_place(const fr_settings *settings, const fr_route *address)
{
    for (int place = 0; place < 2; place++) {
        if (settings->tcp_families[place] == fr_route_family(address))
            return place;
    }
    return -1;
}

static bool is_link_local(const fr_route *route)
{
    return route->ip[0] == 0xfe && (route->ip[1] & 0xc0) == 0x80;
}

static const char *obstacle_to(const fr_interface *interface, unsigned flags,
                               const fr_settings *settings)
{
    if (!fr_settings_allow_device(settings->net_devices, interface->name))
        return "left out by UCX_NET_DEVICES";
    if (!(flags & IFF_UP))
        return "the interface is down";
    if (family_place(settings, &interface->address) < 0)
        return "its address family is left out by UCX_TCP_AF_PRIO";
    if (is_link_local(&interface->address))
        return "it has only a link-local address";
    return NULL;
}

static void describe(fr_network *network, const struct ifaddrs *entry, const fr_settings *settings)
{
    fr_interface *interface = &network->interfaces[network->count];
    if (!fr_route_from(&interface->address, entry->ifa_addr))
        return;
    fr_route mask;
    if (fr_route_from(&mask, entry->ifa_netmask))
        memcpy(interface->mask, mask.ip, sizeof mask.ip);
    else
        memset(interface->mask, 0xff, sizeof interface->mask);
    snprintf(interface->name, sizeof interface->name, "%s", entry->ifa_name);
    interface->obstacle = obstacle_to(interface, entry->ifa_flags, settings);
    network->restricted |= !fr_settings_allow_device(settings->net_devices, interface->name);
    network->count++;
}

static void rank_interfaces(fr_network *network, const fr_settings *settings)
{
    unsigned external = 0;
    for (unsigned i = 0; i < network->count; i++) {
        const fr_interface *interface = &network->interfaces[i];
        external += !interface->obstacle && !fr_route_is_loopback(&interface->address);
    }
    for (unsigned i = 0; i < network->count; i++) {
        fr_interface interface = network->interfaces[i];
        if (fr_route_is_loopback(&interface.address))
            interface.rank = RANK_LOOPBACK;
        else if (!interface.obstacle && external > 1 && external <= MOST_RANKED)
            interface.rank = rank_of(interface.name);
        interface.rank = 2 * interface.rank + (family_place(settings, &interface.address) == 0);

        unsigned place = i; /* an insertion sort, since it keeps the kernel's order among equals */
        for (; place > 0 && network->interfaces[place - 1].rank < interface.rank; place--)
            network->interfaces[place] = network->interfaces[place - 1];
        network->interfaces[place] = interface;
    }
}

ucs_status_t fr_network_survey(fr_network *network, const fr_settings *settings)
{
    /* Where netlink is forbidden, loopback is all that can be assumed. */
    struct sockaddr_in localhost = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    struct ifaddrs assumed = {
        .ifa_name = "lo", .ifa_flags = IFF_UP, .ifa_addr = (struct sockaddr *)&localhost};
    struct ifaddrs *list;
    if (getifaddrs(&list) != 0) {
        if (fr_errno_is_shortage(errno))
            return fr_system_failure("list the network interfaces");
        list = &assumed;
    }

    size_t entries = 1;
    for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
        entries++;
    *network = (fr_network){calloc(entries, sizeof(fr_interface)), 0, false, fr_network_identity()};
    for (struct ifaddrs *entry = list; entry && network->interfaces; entry = entry->ifa_next)
        describe(network, entry, settings);
    if (list != &assumed)
        freeifaddrs(list);
    if (!network->interfaces)
        return fr_system_failure("list the network interfaces");
    rank_interfaces(network, settings);
    return UCS_OK;
}

void fr_network_fini(fr_network *network)
{
    free(network->interfaces);
}

const fr_interface *fr_network_owner(const fr_network *network, const fr_route *address)
{
    for (unsigned i = 0; i < network->count; i++) {
        if (fr_route_same_ip(&network->interfaces[i].address, address))
            return &network->interfaces[i];
    }
    return NULL;
}

static bool same_subnet(const fr_interface *interface, const fr_route *route)
{
    for (size_t i = 0; i < sizeof route->ip; i++) {
        if ((interface->address.ip[i] ^ route->ip[i]) & interface->mask[i])
            return false;
    }
    return true;
}

/* The interface to reach `route` from: one on its subnet, or else the best of its kind. */
static const fr_interface *source_for(const fr_network *network, const fr_route *route)
{
    const fr_interface *best = NULL;
    for (unsigned i = 0; i < network->count; i++) {
        const fr_interface *interface = &network->interfaces[i];
        if (interface->obstacle || fr_route_family(&interface->address) != fr_route_family(route))
            continue;
        if (same_subnet(interface, route))
            return interface;
        if (!best && !fr_route_is_loopback(&interface->address) && !fr_route_is_loopback(route))
            best = interface;
    }
    return best;
}

/* Within one namespace every address works, so one is enough. Loopback's are listed first. */
static unsigned choose_nearby(const fr_network *network, const fr_contact *peer, fr_route *chosen)
{
    for (unsigned i = 0; i < peer->route_count; i++) {
        *chosen = peer->routes[i];
        if (source_for(network, chosen))
            return 1;
    }
    return 0;
}

unsigned fr_network_choose(const fr_network *network, const fr_contact *peer,
                           fr_route routes[FR_MAX_ROUTES])
{
    bool comparable = network->identity && peer->network;
    if (comparable && network->identity == peer->network)
        return choose_nearby(network, peer, routes);

    unsigned count = 0;
    for (int direct = 1; direct >= 0; direct--) {
        for (unsigned i = 0; i < peer->route_count; i++) {
            const fr_route *route = &peer->routes[i];
            const fr_interface *source = source_for(network, route);
            /* An address that both hosts have, like a container bridge's, leads back here. */
            bool ours = fr_route_is_loopback(route) || fr_network_owner(network, route);
            if (source && same_subnet(source, route) == direct && !(ours && comparable))
                routes[count++] = *route;
        }
    }
    return count;
}

static const fr_interface *routed_through(const fr_network *network, const fr_route *route)
{
    fr_sockaddr address = fr_route_sockaddr(route);
    int fd = fr_socket(address.any.sa_family, SOCK_DGRAM); /* connecting it sends nothing */
    fr_route source = {0};
    if (fd >= 0 && connect(fd, &address.any, fr_sockaddr_length(&address)) == 0)
        source = fr_route_of_socket(fd, false);
    fr_fd_close(fd);
    return fr_network_owner(network, &source);
}

void fr_network_steer(const fr_network *network, int fd, const fr_route *route)
{
    const fr_interface *source = network->restricted ? source_for(network, route) : NULL;
    if (!source || fr_route_is_loopback(route) || fr_network_owner(network, route))
        return;
    const fr_interface *usual = routed_through(network, route);
    if (usual && !usual->obstacle)
        return;

    /* Binding to the device needs a privilege before Linux 5.7; the address is the next best. */
    setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, source->name, (socklen_t)strlen(source->name));
    fr_sockaddr address = fr_route_sockaddr(&source->address);
    (void)bind(fd, &address.any, fr_sockaddr_length(&address));
}

/* Several devices */

bool fr_interface_same_device(const fr_interface *a, const fr_interface *b)
{
    size_t length = a ? strcspn(a->name, ":") : 0;
    return a && b && strcspn(b->name, ":") == length && memcmp(a->name, b->name, length) == 0;
}

bool fr_network_has_several_devices(const fr_network *network)
{
    const fr_interface *first = NULL;
    for (unsigned i = 0; i < network->count; i++) {
        const fr_interface *interface = &network->interfaces[i];
        if (interface->obstacle || fr_route_is_loopback(&interface->address))
            continue;
        if (first && !fr_interface_same_device(first, interface))
            return true;
        first = interface;
    }
    return false;
}

const fr_interface *fr_network_source(const fr_network *network, const fr_route *route,
                                      const fr_interface *const *taken, unsigned taken_count)
{
    const fr_interface *best = source_for(network, route);
    if (best && !same_subnet(best, route)) {
        const fr_interface *usual = routed_through(network, route);
        return usual && !usual->obstacle ? usual : best;
    }
    for (unsigned i = 0; best && i < network->count; i++) {
        const fr_interface *interface = &network->interfaces[i];
        bool is_free = !interface->obstacle && same_subnet(interface, route);
        for (unsigned j = 0; is_free && j < taken_count; j++)
            is_free = !fr_interface_same_device(taken[j], interface);
        if (is_free)
            return interface;
    }
    return best;
}

static bool ask_about(const fr_interface *interface, int fd, unsigned long question,
                      struct ifreq *answer)
{
    memcpy(answer->ifr_name, interface->name, sizeof answer->ifr_name);
    return ioctl(fd, question, answer) == 0;
}

/* With its interface down, the address might be reached by the default route, and be another's. */
bool fr_network_connect(const fr_network *network, int fd, const fr_interface *source,
                        const fr_route *route)
{
    fr_sockaddr address = fr_route_sockaddr(route);
    struct ifreq state;
    if (source && ask_about(source, fd, SIOCGIFFLAGS, &state) && !(state.ifr_flags & IFF_UP)) {
        errno = ENETDOWN;
        return false;
    }
    fr_socket_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    fr_network_steer(network, fd, route);
    if (source && is_link_local(route) && ask_about(source, fd, SIOCGIFINDEX, &state)) {
        address.v6.sin6_scope_id = (uint32_t)state.ifr_ifindex;
    } else if (source) { /* if the address has gone, the kernel's choice is the next best */
        fr_sockaddr local = fr_route_sockaddr(&source->address);
        (void)bind(fd, &local.any, fr_sockaddr_length(&local));
    }
    return connect(fd, &address.any, fr_sockaddr_length(&address)) == 0 || errno == EINPROGRESS ||
           errno == EINTR;
}
