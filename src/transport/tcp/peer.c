/* What the two ends of a link tell each other, so that either can find the other again. */
#include <stdlib.h>

#include "transport/tcp/tcp.h"

static bool same_route(const fr_route *a, const fr_route *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* The address in use comes first. The rest are in the worker's order, which has the best first. */
fr_introduction fr_tcp_introduce(const fr_tcp *tcp, int fd)
{
    const fr_transports *transports = tcp->transport.transports;
    fr_introduction made = {.network = tcp->network->identity,
                            .probe_secret = transports->probe_secret,
                            .here = fr_route_of_socket(fd, false),
                            .there = fr_route_of_socket(fd, true)};
    for (int in_use = 1; in_use >= 0; in_use--) {
        for (unsigned i = 0; i < transports->route_count; i++) {
            if (fr_route_same_ip(&transports->routes[i], &made.here) == in_use &&
                made.route_count < FR_INTRODUCED_ROUTES - 1)
                made.routes[made.route_count++] = transports->routes[i];
        }
    }
    return made;
}

void fr_tcp_set_keys(fr_tcp_link *link, const uint64_t keys[2])
{
    link->peer.our_key = keys[!link->dialled];
    link->peer.key = keys[link->dialled];
    fr_list_detach(&link->key_node);
    fr_list_append(&link->tcp->by_key[link->peer.key % FR_KEY_CHAINS], &link->key_node);
}

fr_tcp_link *fr_tcp_find(fr_tcp *tcp, uint64_t key)
{
    fr_list_each (at, &tcp->by_key[key % FR_KEY_CHAINS]) {
        if (fr_container_of(at, fr_tcp_link, key_node)->peer.key == key)
            return fr_container_of(at, fr_tcp_link, key_node);
    }
    return NULL;
}

/*
 * A port that the kernel chose is all but sure not to be that of a restarted process. Without
 * memory for its routes the link cannot dial, as if its peer listened nowhere.
 */
static void keep_peer(fr_tcp_link *link, const fr_identity *peer, uint32_t probe_secret,
                      const fr_peer_route *routes, unsigned count)
{
    link->peer.id = peer->id;
    link->peer.probe_secret = probe_secret;
    link->peer.routes = count ? malloc(count * sizeof *routes) : NULL;
    link->peer.route_count = link->peer.routes ? count : 0;
    for (unsigned i = 0; i < link->peer.route_count; i++) {
        link->peer.routes[i] = routes[i];
        link->peer.routes[i].must_ask |= (peer->flags & FR_WORKER_FIXED_PORT) != 0;
    }
    if (count > 1 && !link->link.caps.local)
        fr_tcp_watch_interfaces(link->tcp);
}

static fr_peer_route route_in_use(const fr_tcp_link *link, const fr_route *address)
{
    return (fr_peer_route){.address = *address, .trusted = true, .source = link->main->interface};
}

void fr_tcp_learn_routes(fr_tcp_link *link, const fr_identity *peer, uint32_t probe_secret,
                         const fr_route *routes, unsigned count)
{
    fr_peer_route kept[FR_INTRODUCED_ROUTES];
    kept[0] = route_in_use(link, &routes[0]);
    for (unsigned i = 1; i < count; i++)
        kept[i] = (fr_peer_route){.address = routes[i]};
    keep_peer(link, peer, probe_secret, kept, count);
}

/* Within one network namespace any of its addresses will do, and one is enough. */
static unsigned choose_routes(const fr_tcp_link *link, const fr_introduction *theirs,
                              fr_peer_route *kept)
{
    union {
        fr_contact contact;
        char room[sizeof(fr_contact) + sizeof theirs->routes];
    } peer = {.contact = {.network = theirs->network,
                          .route_count =
                              (uint32_t)fr_min(theirs->route_count, FR_INTRODUCED_ROUTES - 1)}};
    memcpy(peer.room + sizeof peer.contact, theirs->routes, sizeof theirs->routes);
    unsigned count = 0;
    if (theirs->route_count && fr_route_same_ip(&theirs->routes[0], &theirs->here))
        kept[count++] = route_in_use(link, &theirs->routes[0]);
    if (count && link->link.caps.local)
        return count;

    fr_route others[FR_MAX_ROUTES];
    unsigned other_count = fr_network_choose(link->tcp->network, &peer.contact, others);
    bool is_nearby = theirs->network && theirs->network == link->tcp->network->identity;
    for (unsigned i = 0; i < other_count && count < FR_INTRODUCED_ROUTES - 1; i++) {
        if (!fr_route_same_ip(&others[i], &theirs->here))
            kept[count++] = (fr_peer_route){.address = others[i], .trusted = is_nearby};
    }
    return count;
}

/* If the two ends see the peer's address differently, none of its own addresses leads to it. */
void fr_tcp_meet(fr_tcp_link *link, const fr_opening *opening)
{
    const fr_introduction *theirs = &opening->introduction;
    fr_route here = fr_route_of_socket(link->main->watch.fd, false);
    fr_route there = fr_route_of_socket(link->main->watch.fd, true);
    bool is_hidden = !same_route(&theirs->here, &there);
    link->relayed = is_hidden || !same_route(&theirs->there, &here);
    link->hidden = link->dialled && !same_route(&theirs->there, &here);

    fr_peer_route kept[FR_INTRODUCED_ROUTES];
    unsigned count = is_hidden ? 0 : choose_routes(link, theirs, kept);
    if (link->dialled && theirs->via_listener) {
        kept[count] = route_in_use(link, &there);
        kept[count++].must_ask = true;
    }
    keep_peer(link, &opening->greeting.from, theirs->probe_secret, kept, count);
    fr_tcp_call_witness(link);
}

/* Several addresses on one subnet are paired off with this host's interfaces on it. */
void fr_tcp_find_sources(fr_tcp_link *link)
{
    if (link->peer.has_sources)
        return;
    link->peer.has_sources = true;
    const fr_interface *taken[FR_INTRODUCED_ROUTES];
    for (unsigned i = 0; i < link->peer.route_count; i++)
        taken[i] = link->peer.routes[i].source;
    for (unsigned i = 0; i < link->peer.route_count; i++) {
        fr_peer_route *route = &link->peer.routes[i];
        if (!route->trusted)
            taken[i] = route->source = fr_network_source(link->tcp->network, &route->address, taken,
                                                         link->peer.route_count);
    }
}
