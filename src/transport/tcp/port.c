#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/system.h"
#include "transport/tcp/tcp.h"

/* Far longer than a sender can take to notice FR_GREET_FULL: see write.c. */
#define EVICTION_PERIOD (50 * FR_MILLISECOND)

typedef struct fr_tcp_port {
    fr_accept_queue queue;
    fr_tcp *tcp;
} tcp_port;

/* Greetings */

bool fr_tcp_send_greeting(int fd, const void *greeting, size_t length)
{
    return send(fd, greeting, length, MSG_NOSIGNAL) == (ssize_t)length;
}

/* For a connection that is no link's flow. */
void fr_tcp_send_goodbye(int fd)
{
    fr_greeting goodbye = fr_greeting_make(FR_GREET_GOODBYE, &(fr_identity){0});
    send(fd, &goodbye, sizeof(uint64_t), MSG_NOSIGNAL);
}

void fr_tcp_answer(fr_tcp *tcp, int fd, fr_greeting_kind kind)
{
    /* A refusal does not reveal who this worker is. */
    bool declines = kind == FR_GREET_REFUSE || kind == FR_GREET_FULL;
    fr_greeting answer =
        fr_greeting_make(kind, declines ? &(fr_identity){0} : &tcp->transport.transports->self);
    if (fr_tcp_send_greeting(fd, &answer, sizeof answer))
        return;
    if (fr_errno_is_shortage(errno))
        fr_system_failure("answer a connection");
    shutdown(fd, SHUT_RDWR); /* so that the caller tries again rather than waits */
}

const char *fr_tcp_version_text(uint16_t theirs, char text[FR_VERSION_TEXT])
{
    snprintf(text, FR_VERSION_TEXT,
             "it speaks Ferrule's wire version %u, and this process %u; run the same release at "
             "both ends",
             theirs, FR_WIRE_VERSION);
    return text;
}

static void refuse_version(fr_tcp *tcp, fr_incoming *incoming)
{
    uint16_t version = incoming->greeting.version;
    if (version != tcp->last_foreign_version) {
        char name[FR_ROUTE_TEXT], cause[FR_VERSION_TEXT];
        fr_route from = fr_route_of_socket(incoming->watch.fd, true);
        fr_warn("refused the peer at %s: %s", fr_route_text(&from, name),
                fr_tcp_version_text(version, cause));
    }
    tcp->last_foreign_version = version;
    fr_tcp_answer(tcp, incoming->watch.fd, FR_GREET_REFUSE);
}

/* Nothing may be read beyond it, since records follow. */
static size_t opening_length(const fr_incoming *incoming)
{
    uint16_t kind = incoming->greeting.kind;
    bool is_introduced = incoming->received >= sizeof(fr_greeting) &&
                         (kind == FR_GREET_HELLO || kind == FR_GREET_CALL);
    return is_introduced ? sizeof(fr_opening) : sizeof(fr_greeting);
}

fr_greet_result fr_tcp_read_greeting(fr_tcp *tcp, fr_incoming *incoming)
{
    const fr_greeting *greeting = &incoming->greeting;
    const uint32_t magic = FR_MAGIC;
    while (incoming->received < opening_length(incoming)) {
        ssize_t got = recv(incoming->watch.fd, (char *)&incoming->opening + incoming->received,
                           opening_length(incoming) - incoming->received, 0);
        if (got <= 0)
            return got < 0 && fr_errno_is_transient(errno) ? FR_INCOMING_WAITS : FR_INCOMING_LEAVES;
        incoming->received += (size_t)got;
        if (memcmp(greeting, &magic, fr_min(incoming->received, sizeof magic)) != 0)
            return FR_INCOMING_LEAVES;
        if (incoming->received >= offsetof(fr_greeting, kind) &&
            greeting->version != FR_WIRE_VERSION) {
            refuse_version(tcp, incoming);
            return FR_INCOMING_LEAVES;
        }
    }
    return FR_INCOMING_KNOWN;
}

/* Connections for links that exist */

static bool was_closed(const fr_tcp *tcp, uint64_t key)
{
    for (unsigned i = 0; i < fr_min(tcp->goodbye_count, FR_GOODBYES_REMEMBERED); i++) {
        if (tcp->goodbyes[i] == key)
            return true;
    }
    return false;
}

/*
 * A link that is still connecting here has lost its first connection, and is making another. Or it
 * has yet to read the answer on that one, and then the peer may have sent more on this one.
 */
static fr_greet_result join(fr_tcp *tcp, fr_incoming *incoming, uint64_t key,
                            fr_tcp_position position)
{
    fr_tcp_link *link = fr_tcp_find(tcp, key);
    if (link && !link->link.connecting && link->peer.id != incoming->greeting.from.id)
        link = NULL;
    if (link && !link->link.connecting)
        return incoming->greeting.kind == FR_GREET_RAIL
                   ? fr_tcp_on_rail(link, incoming, position)
                   : fr_tcp_on_resume(link, incoming, position.generation);
    if (link && fr_tcp_dial_has_news(link))
        return FR_INCOMING_KNOWN;
    if (!link && was_closed(tcp, key))
        fr_tcp_send_goodbye(incoming->watch.fd);
    else if (!link && !incoming->has_yielded && !tcp->stopping)
        return FR_INCOMING_YIELDS; /* the link's hello may lie unread on an earlier connection */
    else if (!link)
        fr_tcp_answer(tcp, incoming->watch.fd, FR_GREET_REFUSE);
    return FR_INCOMING_LEAVES;
}

/* A dialler waits for its hello to be acknowledged, so the kernel must not delay that. */
static fr_greet_result answer_probe(fr_tcp *tcp, fr_incoming *incoming)
{
    fr_tcp_answer(tcp, incoming->watch.fd, FR_GREET_WELCOME);
    fr_socket_option(incoming->watch.fd, IPPROTO_TCP, TCP_QUICKACK, 1);
    fr_tcp_keep_alive(tcp, incoming->watch.fd);
    incoming->received = 0;
    return FR_INCOMING_KNOWN;
}

/* A resume may have the reserve's descriptor, since the flow that it replaces gives one back. */
fr_greet_result fr_tcp_greet_other(fr_tcp *tcp, fr_incoming *incoming)
{
    const fr_transports *transports = tcp->transport.transports;
    const fr_greeting *greeting = &incoming->greeting;
    bool is_for_us = greeting->target == transports->self.id;
    fr_tcp_position position;
    memcpy(&position, &greeting->pair, sizeof position);
    if (is_for_us && (greeting->kind == FR_GREET_RESUME || greeting->kind == FR_GREET_RAIL))
        return join(tcp, incoming, greeting->secret, position);
    if (is_for_us && greeting->kind == FR_GREET_PROBE &&
        greeting->secret == transports->probe_secret)
        return answer_probe(tcp, incoming);
    fr_tcp_answer(tcp, incoming->watch.fd, incoming->over_limit ? FR_GREET_FULL : FR_GREET_REFUSE);
    return FR_INCOMING_LEAVES;
}

/* New links */

/*
 * A link that was accepted on the reserve of descriptors cannot stay, but its peer may already have
 * completed sends on it. So the peer is told to stop, and the link ends once it is quiet.
 */
static void evict(fr_tcp_link *link)
{
    fr_tcp *tcp = link->tcp;
    fr_tcp_answer(tcp, link->main->watch.fd, FR_GREET_FULL);
    fr_list_detach(&link->key_node);
    link->link.blocked = link->link.peer_left = true;
    link->received_when_evicting = UINT64_MAX;
    fr_list_append(&tcp->evicted, &link->evicted_node);
    fr_timer_ensure(fr_tcp_poller(link), &tcp->eviction_timer, EVICTION_PERIOD);
}

void fr_tcp_review_evicted(fr_timer *timer)
{
    fr_tcp *tcp = fr_container_of(timer, fr_tcp, eviction_timer);
    fr_list_each_safe (at, &tcp->evicted) {
        fr_tcp_link *link = fr_container_of(at, fr_tcp_link, evicted_node);
        fr_tcp_link_read(link);
        if (link->in.received == link->received_when_evicting && link->main &&
            !link->main->in.unread && !fr_tcp_unacknowledged(link->main->watch.fd))
            fr_tcp_link_end(link, UCS_ERR_CONNECTION_RESET, fr_errno_text(EMFILE));
        link->received_when_evicting = link->in.received;
    }
    fr_fd_refill_reserve();
    if (!fr_list_empty(&tcp->evicted))
        fr_timer_start(&tcp->transport.transports->poller, timer, EVICTION_PERIOD);
}

static fr_greet_result admit(fr_tcp *tcp, fr_incoming *incoming)
{
    fr_tcp_link *link = fr_tcp_link_create(tcp);
    fr_admission admission = FR_LINK_LATER;
    const fr_introduction *theirs = &incoming->opening.introduction;
    if (link && fr_tcp_link_start(link, fr_incoming_unwatch(incoming), theirs->generation)) {
        fr_tcp_set_keys(link, theirs->keys);
        fr_tcp_meet(link, &incoming->opening);
        admission = tcp->admit(link->link.transport->transports, &link->link, &incoming->greeting);
    }
    if (admission == FR_LINK_TAKEN && incoming->over_limit)
        evict(link);
    if (admission == FR_LINK_TAKEN)
        return fr_incoming_take(incoming);
    if (link)
        fr_tcp_link_discard(link);
    errno = ENOMEM;
    return admission == FR_LINK_LATER ? FR_INCOMING_POSTPONED : FR_INCOMING_LEAVES;
}

static fr_greet_result greet(fr_incoming *incoming)
{
    fr_tcp *tcp = fr_container_of(incoming->queue, tcp_port, queue)->tcp;
    fr_transports *transports = tcp->transport.transports;
    fr_greet_result result = fr_tcp_read_greeting(tcp, incoming);
    if (result != FR_INCOMING_KNOWN)
        return result;

    if (!fr_transports_trust(transports, &incoming->greeting))
        return fr_tcp_greet_other(tcp, incoming);

    /* A dialler that could not tell whether its hello had arrived sends it again. */
    const fr_introduction *theirs = &incoming->opening.introduction;
    uint64_t key = theirs->keys[0];
    if (!theirs->generation)
        return FR_INCOMING_LEAVES;
    if (fr_tcp_find(tcp, key) || was_closed(tcp, key))
        return join(tcp, incoming, key, (fr_tcp_position){.generation = theirs->generation});
    if (tcp->stopping)
        fr_tcp_send_goodbye(incoming->watch.fd);
    else if (incoming->over_limit && fr_both_have_fabric(transports, &incoming->greeting.from))
        fr_tcp_answer(tcp, incoming->watch.fd, FR_GREET_FULL); /* it has sent nothing else yet */
    else
        return admit(tcp, incoming);
    return FR_INCOMING_LEAVES;
}

void fr_tcp_accept_now(fr_tcp *tcp)
{
    for (unsigned i = 0; i < tcp->port_count; i++)
        fr_accept_queue_serve(&tcp->ports[i].queue);
}

/* Listening */

/* Returns 0 or an errno. */
static int listen_at(fr_tcp *tcp, const fr_route *route, bool v6_only)
{
    fr_sockaddr address = fr_route_sockaddr(route);
    int fd = fr_tcp_socket(tcp, address.any.sa_family);
    if (fd < 0)
        return errno;
    if (address.any.sa_family == AF_INET6)
        fr_socket_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, v6_only);
    if (route->port)
        fr_socket_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (bind(fd, &address.any, fr_sockaddr_length(&address)) != 0) {
        fr_fd_close(fd);
        return errno;
    }
    tcp_port *port = &tcp->ports[tcp->port_count];
    port->tcp = tcp;
    if (!fr_accept_queue_open(&port->queue, &tcp->transport.transports->poller, fd, greet))
        return errno;
    tcp->port_count++;
    return 0;
}

/* Sets the route's port. Starting anywhere in the range spares many workers the same search. */
static int listen_in_range(fr_tcp *tcp, fr_route *route, bool v6_only)
{
    fr_port_range range = tcp->transport.transports->settings->tcp_port_range;
    unsigned size = range.last - range.first + 1U;
    int error = EADDRINUSE;
    for (unsigned i = 0; i < size && (error == EADDRINUSE || error == EACCES); i++) {
        route->port = (uint16_t)(range.first + (tcp->transport.transports->self.id + i) % size);
        error = listen_at(tcp, route, v6_only);
    }
    if (!error && !route->port) {
        int fd = tcp->ports[tcp->port_count - 1].queue.watch.fd;
        route->port = fr_route_of_socket(fd, false).port;
        error = route->port ? 0 : errno;
    }
    return error;
}

static int listen_everywhere(fr_tcp *tcp)
{
    fr_transports *transports = tcp->transport.transports;
    bool v4 = false, v6 = false;
    for (unsigned i = 0; i < transports->route_count; i++)
        *(fr_route_family(&transports->routes[i]) == AF_INET ? &v4 : &v6) = true;

    fr_route any = {0};
    if (!v6)
        fr_route_from(&any, &(fr_sockaddr){.v4.sin_family = AF_INET}.any);
    int error = listen_in_range(tcp, &any, !v4);
    for (unsigned i = 0; i < transports->route_count; i++)
        transports->routes[i].port = any.port;
    return error;
}

static int listen_on_each(fr_tcp *tcp)
{
    fr_transports *transports = tcp->transport.transports;
    unsigned count = transports->route_count;
    transports->route_count = 0;
    for (unsigned i = 0; i < count; i++) {
        fr_route route = transports->routes[i];
        int error = listen_in_range(tcp, &route, true);
        if (!error)
            transports->routes[transports->route_count++] = route;
        else if (error != EADDRNOTAVAIL) /* a new IPv6 address is unusable for a moment */
            return error;
    }
    return 0;
}

/* Loopback comes first, since an address that grows too long loses its last routes. */
static void collect_routes(fr_tcp *tcp)
{
    fr_transports *transports = tcp->transport.transports;
    for (int loopback = 1; loopback >= 0; loopback--) {
        for (unsigned i = 0; i < tcp->network->count && transports->route_count < FR_MAX_ROUTES;
             i++) {
            const fr_interface *interface = &tcp->network->interfaces[i];
            if (!interface->obstacle && fr_route_is_loopback(&interface->address) == loopback)
                transports->routes[transports->route_count++] = interface->address;
        }
    }
}

ucs_status_t fr_tcp_listen(fr_tcp *tcp)
{
    fr_transports *transports = tcp->transport.transports;
    const fr_network *network = tcp->network;
    transports->routes = calloc(network->count + 1, sizeof *transports->routes);
    tcp->ports = calloc(network->restricted ? network->count : 1, sizeof *tcp->ports);
    if (!transports->routes || !tcp->ports)
        return fr_system_failure("listen for TCP connections");
    collect_routes(tcp);
    if (!transports->route_count)
        return UCS_OK;

    errno = network->restricted ? listen_on_each(tcp) : listen_everywhere(tcp);
    if (!errno)
        return UCS_OK;
    fr_port_range range = transports->settings->tcp_port_range;
    if (range.first && (errno == EADDRINUSE || errno == EACCES))
        return fr_fail(UCS_ERR_BUSY, "no port in UCX_TCP_PORT_RANGE=%u-%u can be had: %s",
                       range.first, range.last, fr_errno_text(errno));
    if (fr_errno_is_shortage(errno) || !(transports->self.flags & FR_WORKER_SHM))
        return fr_system_failure("listen for TCP connections");
    fr_diag("carrying on without TCP: %s", fr_errno_text(errno));
    transports->route_count = 0;
    return UCS_OK;
}

/* The ports stay open to the last, since a peer takes a refusal for a death. */
void fr_tcp_close(fr_transport *transport)
{
    fr_tcp *tcp = (fr_tcp *)transport;
    fr_poller *poller = &transport->transports->poller;
    tcp->stopping = true;
    fr_tcp_finish_lingering(tcp);
    fr_tcp_accept_now(tcp);
    for (unsigned i = 0; i < tcp->port_count; i++)
        fr_accept_queue_close(&tcp->ports[i].queue);
    fr_timer_stop(poller, &tcp->liveness_timer);
    fr_poller_close(poller, &tcp->interfaces);
    fr_resend_pool_empty(&tcp->resend_pool);
    free(tcp->ports);
    free(transport->transports->routes);
    free(tcp->buffer);
}
