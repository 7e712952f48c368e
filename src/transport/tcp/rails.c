/*
 * Adding flows to a link that carries long frames: first one for each interface that leads to the
 * peer, and then as many on each as a sender has found worthwhile (stripe.c).
 *
 * Only the end that made the link dials them, since it may be behind NAT. It does so for both
 * directions, and tries again for missing ones for as long as such frames flow.
 */
#include <fcntl.h>

#include "base/descriptor.h"
#include "transport/tcp/tcp.h"

#define REVIEW_PERIOD (100 * FR_MILLISECOND)
#define SHORTEST_RETRY FR_SECOND
#define LONGEST_RETRY (8 * FR_SECOND) /* for an address that has never led to the peer */

enum {
    ROOM_FOR_REORDERING = 4 << 20, /* as much as a sender's socket holds */

    /* A worker with more than this has enough peers to fill its interfaces with one flow each. */
    MOST_RAILS_FOR_SHARED_PATHS = 128
};

/* What a link has, as seen from one interface. */
typedef struct {
    unsigned flows;  /* on all interfaces */
    unsigned paths;  /* a bit for each path number in use */
    unsigned path;   /* this interface's, if it has `places` */
    unsigned places; /* a bit for each place that is taken on it */
} census;

static census take_census(const fr_tcp_link *link, const fr_interface *interface)
{
    census found = {0};
    fr_list_each (at, &link->flows) {
        const fr_flow *flow = fr_flow_at(at);
        found.flows++;
        if (!flow->current || fr_flow_is_witness(flow))
            continue;
        found.paths |= 1U << flow->position.path;
        if (fr_interface_same_device(flow->interface, interface)) {
            found.path = flow->position.path;
            found.places |= 1U << flow->position.place;
        }
    }
    if (!found.places)
        found.path = (unsigned)__builtin_ctz(~found.paths);
    return found;
}

static unsigned flows_per_path(const fr_tcp_link *link)
{
    return link->tcp->rail_count < MOST_RAILS_FOR_SHARED_PATHS ? link->rails.flows : 1;
}

/*
 * A flow that is ahead holds its bytes in its socket, and one that is short of room there delays
 * its acknowledgements, and so seems slow. Unlike SO_RCVBUF, a low-water mark that is raised for a
 * moment enlarges the buffer beyond net.core.rmem_max, and leaves the kernel's tuning on.
 */
static void make_room_for_reordering(const fr_flow *flow)
{
    fr_socket_option(flow->watch.fd, SOL_SOCKET, SO_RCVLOWAT, ROOM_FOR_REORDERING);
    fr_socket_option(flow->watch.fd, SOL_SOCKET, SO_RCVLOWAT, 1);
}

static void put_to_use(fr_flow *rail)
{
    if (rail)
        rail->current = true;
    if (rail && !fr_flow_is_witness(rail)) {
        make_room_for_reordering(rail);
        make_room_for_reordering(rail->link->main);
    }
}

static void rail_connected(fr_tcp_link *link, fr_peer_route *route, int fd, bool probed)
{
    (void)probed;
    if (fd < 0)
        return;
    census found = take_census(link, route->source);
    fr_tcp_position position = {link->generation, found.path, __builtin_ctz(~found.places)};
    if (!link->main || found.flows >= FR_MOST_FLOWS || position.path >= link->rails.paths ||
        position.place >= flows_per_path(link)) {
        fr_fd_close(fd);
        return;
    }
    put_to_use(fr_redial_join(link, fd, FR_GREET_RAIL, position));
}

static unsigned count_missing(const fr_tcp_link *link, const fr_peer_route *route)
{
    census found = take_census(link, route->source);
    unsigned have = (unsigned)__builtin_popcount(found.places);
    for (unsigned i = 0; i < link->peer.route_count; i++) {
        if (fr_interface_same_device(link->peer.routes[i].source, route->source))
            have += fr_redial_count(link, &link->peer.routes[i]);
    }
    unsigned wanted = route->trusted ? flows_per_path(link) : 1;
    bool may_add = found.path < link->rails.paths && found.flows < FR_MOST_FLOWS;
    return may_add && have < wanted ? wanted - have : 0;
}

/* The lowest free descriptor shows whether the application would be left short of them. */
static bool can_spare_descriptors(const fr_tcp_link *link)
{
    int fd = fr_fd_own(fcntl(link->main->watch.fd, F_DUPFD_CLOEXEC, 0));
    bool can = fd >= 0 && !fr_fd_is_scarce(fd);
    fr_fd_close(fd);
    return can;
}

static void dial_missing(fr_tcp_link *link, uint64_t now, bool wants_more)
{
    fr_tcp_find_sources(link);
    fr_redial_expire(link, FR_LONGEST_UNANSWERED);
    for (unsigned i = 0; i < link->peer.route_count; i++) {
        fr_peer_route *route = &link->peer.routes[i];
        bool is_due = now >= route->retry_at || (wants_more && route->trusted);
        unsigned missing = route->source && is_due ? count_missing(link, route) : 0;
        if (!missing || !can_spare_descriptors(link))
            continue;
        route->retry_period = route->trusted || !route->retry_period
                                  ? SHORTEST_RETRY
                                  : fr_min(2 * route->retry_period, LONGEST_RETRY);
        route->retry_at = now + route->retry_period;
        while (missing--)
            fr_redial_start(link, route, true, rail_connected);
    }
}

void fr_tcp_want_rails(fr_tcp_link *link, unsigned paths, unsigned flows)
{
    paths = (unsigned)fr_max(link->rails.paths, fr_min(paths, FR_MAX_RAILS));
    flows = (unsigned)fr_max(link->rails.flows, fr_min(flows, FR_MOST_FLOWS_PER_PATH));
    bool wants_more = paths > link->rails.paths || flows > link->rails.flows;
    uint64_t now = fr_now_coarse();
    if (!link->dialled || (!wants_more && now < link->rails.review_at) || !link->main ||
        link->fault.cause || link->ending.status || link->closed || link->link.caps.local)
        return;
    link->rails.paths = (uint8_t)paths;
    link->rails.flows = (uint8_t)flows;
    link->rails.review_at = now + REVIEW_PERIOD;
    dial_missing(link, now, wants_more);
}

static void witness_connected(fr_tcp_link *link, fr_peer_route *route, int fd, bool probed)
{
    (void)probed;
    fr_tcp_position position = {link->generation, 0, FR_WITNESS_PLACE};
    if (fd >= 0 && link->main)
        put_to_use(fr_redial_join(link, fd, FR_GREET_RAIL, position));
    else if (route->refused && link->main) /* the listener may have been destroyed */
        fr_tcp_call_witness(link);
    else
        fr_fd_close(fd);
}

void fr_tcp_call_witness(fr_tcp_link *link)
{
    for (unsigned i = 0; link->hidden && !link->closed && i < link->peer.route_count; i++) {
        /* A listener's port comes last. */
        fr_peer_route *route = &link->peer.routes[link->peer.route_count - 1 - i];
        if (route->trusted && !route->refused && can_spare_descriptors(link)) {
            fr_redial_start(link, route, true, witness_connected);
            return;
        }
    }
}

/* Nothing is sent on a rail before it is answered, so one that does not fit can just be closed. */
fr_greet_result fr_tcp_on_rail(fr_tcp_link *link, fr_incoming *incoming, fr_tcp_position position)
{
    bool fits = !link->dialled && link->main && !link->closed && link->ending.status == UCS_OK &&
                position.generation == link->generation && fr_tcp_is_further(position) &&
                position.path < FR_MAX_RAILS &&
                (position.place < FR_MOST_FLOWS_PER_PATH || position.place == FR_WITNESS_PLACE) &&
                take_census(link, NULL).flows < FR_MOST_FLOWS &&
                !fr_fd_is_scarce(incoming->watch.fd);
    if (fits)
        put_to_use(fr_redial_accept(link, incoming, position, true));
    return FR_INCOMING_LEAVES;
}
