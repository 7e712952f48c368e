#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"
#include "transport/tcp/tcp.h"

#define REVIEW_PERIOD (20 * FR_MILLISECOND)

void fr_tcp_link_heat(fr_tcp_link *link)
{
    link->active = link->tcp->transport.transports->sockets.had_traffic = true;
    if (!fr_list_linked(&link->hot_node) && !link->ended) {
        fr_list_append(&link->tcp->hot, &link->hot_node);
        link->tcp->transport.transports->sockets.hot++;
        fr_transport_want_polling(&link->tcp->transport, true);
    }
}

static void cool(fr_tcp_link *link)
{
    link->tcp->transport.transports->sockets.hot -= fr_list_linked(&link->hot_node);
    fr_list_detach(&link->hot_node);
}

static void retire(fr_tcp_link *link)
{
    link->ended = link->link.blocked = true;
    cool(link);
    fr_list_detach(&link->stalled_node);
    fr_list_detach(&link->flight_node);
    fr_list_detach(&link->ack_node);
    fr_list_detach(&link->evicted_node);
}

void fr_tcp_link_end(fr_tcp_link *link, ucs_status_t status, const char *cause)
{
    retire(link);
    fr_tcp_freeze_delivered(link, status);
    fr_poller_close(fr_tcp_poller(link), &link->watch);
    fr_fd_refill_reserve(); /* the socket may have come from the reserve */
    link->link.events->ended(link->link.owner, status, cause);
}

/* Polling */

static void socket_ready(fr_watch *watch, uint32_t events)
{
    fr_tcp_link *link = fr_container_of(watch, fr_tcp_link, watch);
    if (events & EPOLLOUT) {
        link->link.blocked = link->write_error != 0;
        fr_poller_watch(fr_tcp_poller(link), watch, EPOLLIN);
    }
    if (events & ~(uint32_t)EPOLLOUT)
        fr_tcp_link_read(link);
}

/* With one or two hot sockets, recv() on each is quicker than asking epoll first. */
static FR_NOINLINE unsigned poll_all(fr_tcp *tcp)
{
    unsigned count = 0;
    if (tcp->transport.transports->sockets.hot <= FR_SOCKETS_READ_DIRECTLY) {
        fr_list_each_safe (at, &tcp->hot)
            count += fr_tcp_link_read(fr_container_of(at, fr_tcp_link, hot_node));
    }
    fr_list_each_safe (at, &tcp->stalled)
        count += fr_tcp_link_resume(fr_container_of(at, fr_tcp_link, stalled_node));
    return count;
}

unsigned fr_tcp_poll(fr_transport *transport)
{
    fr_tcp *tcp = (fr_tcp *)transport;
    bool has_one = tcp->hot.next == tcp->hot.prev && !fr_list_empty(&tcp->hot);
    return has_one && fr_list_empty(&tcp->stalled)
               ? fr_tcp_link_read(fr_list_first(&tcp->hot, fr_tcp_link, hot_node))
               : poll_all(tcp);
}

bool fr_tcp_peek(fr_transport *transport)
{
    fr_tcp *tcp = (fr_tcp *)transport;
    if (transport->transports->sockets.hot > FR_SOCKETS_READ_DIRECTLY)
        return false;
    fr_list_each (at, &tcp->hot) {
        if (fr_fd_poll(fr_container_of(at, fr_tcp_link, hot_node)->watch.fd, POLLIN, 0))
            return true;
    }
    return false;
}

unsigned fr_tcp_review(fr_transport *transport, uint64_t now)
{
    fr_tcp *tcp = (fr_tcp *)transport;
    if (now - tcp->last_review < REVIEW_PERIOD)
        return 0;
    tcp->last_review = now;
    fr_list_each_safe (at, &tcp->hot) {
        fr_tcp_link *link = fr_container_of(at, fr_tcp_link, hot_node);
        if (!link->active)
            cool(link);
        link->active = false;
    }
    fr_transport_want_polling(transport,
                              !fr_list_empty(&tcp->hot) || !fr_list_empty(&tcp->stalled));
    return 0;
}

/* Life cycle */

static void tcp_close(fr_link *base)
{
    fr_tcp_link *link = (fr_tcp_link *)base;
    fr_tcp_dial_cancel(link);
    if (link->watch.fd >= 0 && !link->link.written)
        fr_tcp_send_goodbye(link->watch.fd);
    retire(link);
    free(link->unread);
    link->tcp->transport.transports->sockets.count--;
    fr_tcp_linger(link);
}

static bool peer_has_gone(fr_link *base)
{
    return fr_fd_poll(((fr_tcp_link *)base)->watch.fd, POLLRDHUP, 0);
}

static const fr_link_ops tcp_ops = {.send = fr_tcp_send,
                                    .write = fr_tcp_write,
                                    .peer_has_gone = peer_has_gone,
                                    .has_delivered = fr_tcp_has_delivered,
                                    .write_ahead = fr_tcp_write_ahead,
                                    .close = tcp_close};

static const fr_link_caps tcp_caps = {
    .ucx_name = "tcp", .latency = 1e-5F, .bandwidth = 2e9F, .rendezvous_from = 256 * FR_KIB + 1};

int fr_tcp_socket(const fr_tcp *tcp, int family)
{
    const fr_settings *settings = tcp->transport.transports->settings;
    int fd = fr_socket(family, SOCK_STREAM);
    if (fd < 0)
        return fd;
    /* Accepted sockets inherit these. A size turns off the kernel's own tuning. */
    fr_socket_option(fd, IPPROTO_TCP, TCP_NODELAY, settings->tcp_nodelay);
    if (settings->tcp_sndbuf != FR_AUTO)
        fr_socket_option(fd, SOL_SOCKET, SO_SNDBUF, (int)fr_min(settings->tcp_sndbuf, INT32_MAX));
    if (settings->tcp_rcvbuf != FR_AUTO)
        fr_socket_option(fd, SOL_SOCKET, SO_RCVBUF, (int)fr_min(settings->tcp_rcvbuf, INT32_MAX));
    return fd;
}

fr_tcp_link *fr_tcp_link_create(fr_tcp *tcp)
{
    fr_tcp_link *link = calloc(1, sizeof *link);
    if (!link)
        return NULL;
    link->link = (fr_link){.ops = &tcp_ops,
                           .events = &tcp->transport.transports->events,
                           .caps = tcp_caps,
                           .transport = &tcp->transport,
                           .blocked = true,
                           .connecting = true,
                           .device = ""};
    link->watch = (fr_watch){.fd = -1, .ready = socket_ready};
    link->tcp = tcp;
    FR_LISTS_INIT(&link->hot_node, &link->stalled_node, &link->flight_node, &link->ack_node,
                  &link->evicted_node);
    tcp->transport.transports->sockets.count++;
    return link;
}

bool fr_tcp_link_start(fr_tcp_link *link, int fd)
{
    fr_assert(link->link.connecting && link->watch.fd < 0);
    link->watch.fd = fd;
    if (!fr_poller_watch(fr_tcp_poller(link), &link->watch, EPOLLIN)) {
        link->watch.fd = -1;
        return false;
    }
    fr_route here = fr_route_of_socket(fd, false), there = fr_route_of_socket(fd, true);
    const fr_interface *interface = fr_network_owner(link->tcp->network, &here);
    link->link.device = interface ? interface->name : "unknown";
    link->link.caps.local = fr_route_is_loopback(&here) || fr_route_same_ip(&here, &there);
    fr_route_text(&there, link->link.peer_name);
    if (!link->link.caps.local)
        fr_tcp_keep_alive(link->tcp, fd);
    else /* Reno does not pace its packets, and nothing is congested within a host */
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    link->link.connecting = link->link.blocked = false;
    fr_tcp_link_heat(link);
    return true;
}

void fr_tcp_link_discard(fr_tcp_link *link)
{
    fr_poller_watch(fr_tcp_poller(link), &link->watch, 0);
    link->watch.fd = -1;
    tcp_close(&link->link);
}
