/*
 * Making one more connection to a link's peer.
 *
 * Where another process might answer, a probe asks who is there before the link's key is shown. The
 * peer answers that key with its own, so neither end takes a record from a stranger.
 */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "base/system.h"
#include "transport/tcp/tcp.h"

/* The peer drops a connection that stays silent, and might do so just after acknowledging ours. */
#define FRESH_FOR FR_SECOND

typedef struct {
    fr_watch watch;
    fr_list node;
    fr_tcp_link *link;
    fr_peer_route *route;
    fr_redial_done done;
    uint64_t started;
    bool probes, connected;
    size_t received;
    fr_greeting answer;
} attempt;

static attempt *attempt_at(const fr_list *node)
{
    return fr_container_of(node, attempt, node);
}

static void drop(attempt *try)
{
    fr_poller_close(fr_tcp_poller(try->link), &try->watch);
    fr_list_remove(&try->node);
    free(try);
}

static void fail(attempt *try, bool refused)
{
    attempt failed = *try;
    drop(try);
    failed.route->refused = refused;
    failed.done(failed.link, failed.route, -1, failed.connected && failed.probes);
}

static void succeed(attempt *try)
{
    attempt made = *try;
    fr_poller_watch(fr_tcp_poller(try->link), &try->watch, 0);
    try->watch.fd = -1;
    drop(try);
    made.route->trusted = true;
    made.done(made.link, made.route, made.watch.fd, made.probes);
}

static void on_connected(attempt *try)
{
    fr_tcp_link *link = try->link;
    int error = fr_tcp_socket_error(try->watch.fd);
    if (error) {
        fail(try, error == ECONNREFUSED);
        return;
    }
    try->route->refused = false;
    try->connected = true;
    try->probes |= fr_now() - try->started > FRESH_FOR;
    if (!try->probes) {
        succeed(try);
        return;
    }
    fr_greeting probe = fr_greeting_make(FR_GREET_PROBE, &link->tcp->transport.transports->self);
    probe.target = link->peer.id;
    probe.secret = link->peer.probe_secret;
    fr_tcp_keep_alive(link->tcp, try->watch.fd);
    fr_poller_watch(fr_tcp_poller(link), &try->watch, EPOLLIN);
    if (!fr_tcp_send_greeting(try->watch.fd, &probe, sizeof probe))
        fail(try, false);
}

static void read_answer(attempt *try)
{
    ssize_t got = recv(try->watch.fd, (char *)&try->answer + try->received,
                       sizeof try->answer - try->received, 0);
    if (got < 0 && fr_errno_is_transient(errno))
        return;
    try->received += got > 0 ? (size_t)got : 0;
    try->route->dropped = got <= 0 && try->link->relayed;
    bool is_whole = try->received == sizeof try->answer;
    bool is_stranger =
        (try->received >= sizeof(uint64_t) && !fr_greeting_is(&try->answer, FR_GREET_WELCOME)) ||
        (is_whole && try->answer.from.id != try->link->peer.id);
    if (got <= 0 || is_stranger)
        fail(try, is_stranger);
    else if (is_whole)
        succeed(try);
}

static void attempt_ready(fr_watch *watch, uint32_t events)
{
    (void)events;
    attempt *try = fr_container_of(watch, attempt, watch);
    if (try->connected)
        read_answer(try);
    else
        on_connected(try);
}

void fr_redial_start(fr_tcp_link *link, fr_peer_route *route, bool probes, fr_redial_done done)
{
    fr_tcp_find_sources(link);
    attempt *try = calloc(1, sizeof *try);
    if (!try)
        return;
    int fd = fr_tcp_socket(link->tcp, fr_route_family(&route->address));
    *try = (attempt){.watch = {.fd = fd, .ready = attempt_ready},
                     .link = link,
                     .route = route,
                     .done = done,
                     .started = fr_now(),
                     .probes = probes};
    fr_list_append(&link->attempts, &try->node);
    /* Within a host an address works even while its interface is down. */
    const fr_interface *source = link->link.caps.local ? NULL : route->source;
    if (fd < 0 || !fr_network_connect(link->tcp->network, fd, source, &route->address) ||
        !fr_poller_watch(fr_tcp_poller(link), &try->watch, EPOLLOUT)) {
        route->refused = errno == ECONNREFUSED;
        drop(try);
    }
    fr_transports_look_everywhere(link->tcp->transport.transports);
}

void fr_redial_cancel(fr_tcp_link *link)
{
    fr_list_each_safe (at, &link->attempts)
        drop(attempt_at(at));
}

static bool is_waiting(const attempt *try)
{
    return try->connected ? !fr_tcp_unacknowledged(try->watch.fd)
                          : fr_fd_poll(try->watch.fd, POLLOUT, 0) == POLLOUT;
}

/* One that has an event is left for that, since this worker may be the one that was busy. */
void fr_redial_expire(fr_tcp_link *link, uint64_t age)
{
    fr_list_each_safe (at, &link->attempts) {
        attempt *try = attempt_at(at);
        if (fr_now() - try->started > age && !is_waiting(try) &&
            !fr_fd_poll(try->watch.fd, (short)try->watch.events, 0))
            drop(try);
    }
}

unsigned fr_redial_count(const fr_tcp_link *link, const fr_peer_route *route)
{
    unsigned count = 0;
    fr_list_each (at, &link->attempts)
        count += attempt_at(at)->route == route;
    return count;
}

bool fr_redial_is_waiting(const fr_tcp_link *link, const fr_peer_route *route)
{
    fr_list_each (at, &link->attempts) {
        if (attempt_at(at)->route == route && is_waiting(attempt_at(at)))
            return true;
    }
    return false;
}

/* Joining the link */

static void show_key(fr_flow *flow, fr_greeting_kind kind)
{
    const fr_tcp_link *link = flow->link;
    fr_greeting greeting = fr_greeting_make(kind, &link->tcp->transport.transports->self);
    greeting.target = link->peer.id;
    greeting.secret = link->peer.our_key;
    memcpy(&greeting.pair, &flow->position, sizeof greeting.pair);
    if (!fr_tcp_send_greeting(flow->watch.fd, &greeting, sizeof greeting))
        fr_flow_fail(flow, errno == EPIPE ? EPIPE : ECONNRESET);
}

fr_flow *fr_redial_join(fr_tcp_link *link, int fd, fr_greeting_kind kind, fr_tcp_position position)
{
    fr_flow *flow = fr_flow_add(link, fd, position);
    if (!flow) {
        fr_fd_close(fd);
        return NULL;
    }
    flow->awaits_key = true;
    show_key(flow, kind);
    return flow;
}

fr_flow *fr_redial_accept(fr_tcp_link *link, fr_incoming *incoming, fr_tcp_position position,
                          bool answers)
{
    fr_flow *flow = fr_flow_add(link, fr_incoming_unwatch(incoming), position);
    if (!flow)
        return NULL;
    fr_incoming_take(incoming);
    if (answers)
        show_key(flow, FR_GREET_WELCOME);
    fr_tcp_link_nudge(link);
    return flow;
}
