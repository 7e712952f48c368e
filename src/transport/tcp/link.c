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
    if (!fr_list_linked(&link->hot_node) && !link->ended && !link->closed) {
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

void fr_tcp_link_nudge(fr_tcp_link *link)
{
    link->untidy = true;
    if (link->ended)
        return;
    fr_list_ensure(&link->tcp->stalled, &link->stalled_node);
    fr_transport_want_polling(&link->tcp->transport, true);
    if (!link->tcp->stopping)
        fr_transports_wake(link->tcp->transport.transports);
}

/* Polling */

/* With one or two hot sockets, recv() on each is quicker than asking epoll first. */
static FR_NOINLINE unsigned poll_all(fr_tcp *tcp)
{
    unsigned count = 0;
    if (tcp->transport.transports->sockets.hot <= FR_SOCKETS_READ_DIRECTLY) {
        fr_list_each_safe (at, &tcp->hot)
            count += fr_tcp_link_read(fr_container_of(at, fr_tcp_link, hot_node));
    }
    fr_list_each_safe (at, &tcp->stalled)
        count += fr_tcp_link_read(fr_container_of(at, fr_tcp_link, stalled_node));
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
        fr_list_each (flow, &fr_container_of(at, fr_tcp_link, hot_node)->flows) {
            if (!fr_flow_is_ahead(fr_flow_at(flow)) &&
                fr_fd_poll(fr_flow_at(flow)->watch.fd, POLLIN, 0))
                return true;
        }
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

/* Lets go of all that the link holds, apart from its own memory. */
static void dismantle(fr_tcp_link *link, ucs_status_t status)
{
    fr_tcp_freeze_delivered(link, status);
    fr_tcp_stop_resuming(link);
    fr_list_each_safe (at, &link->flows)
        fr_flow_close(fr_flow_at(at));
    fr_fd_refill_reserve(); /* a socket may have come from the reserve */
    link->ended = link->link.blocked = true;
    cool(link);
    fr_list *nodes[] = {&link->stalled_node,    &link->ack_node,    &link->evicted_node,
                        &link->supervised_node, &link->linger_node, &link->key_node};
    for (size_t i = 0; i < fr_count_of(nodes); i++)
        fr_list_detach(nodes[i]);
}

void fr_tcp_link_free(fr_tcp_link *link)
{
    dismantle(link, UCS_OK);
    free(link->peer.routes);
    free(link);
}

void fr_tcp_link_end(fr_tcp_link *link, ucs_status_t status, const char *cause)
{
    if (link->closed) {
        fr_tcp_link_free(link);
        return;
    }
    dismantle(link, status);
    link->link.events->ended(link->link.owner, status, cause);
}

static void tcp_close(fr_link *base)
{
    fr_tcp_link *link = (fr_tcp_link *)base;
    fr_tcp_dial_cancel(link);
    link->closed = true;
    link->tcp->transport.transports->sockets.count--;
    cool(link);
    fr_list_detach(&link->evicted_node);
    if (link->ended || base->connecting)
        fr_tcp_link_free(link);
    else
        fr_tcp_linger(link);
}

static bool peer_has_gone(fr_link *base)
{
    const fr_tcp_link *link = (fr_tcp_link *)base;
    return link->ending.status != UCS_OK ||
           (link->main && !link->main->error && !link->relayed &&
            fr_fd_poll(link->main->watch.fd, POLLRDHUP, 0) == POLLRDHUP);
}

static void withdraw(fr_link *base)
{
    fr_tcp_give_back(base, UINT64_MAX, true);
}

static void describe(const fr_link *base, fr_link_condition *condition)
{
    const fr_tcp_link *link = (const fr_tcp_link *)base;
    condition->resumes = link->fault.resumes;
    condition->resuming = link->fault.cause;
    fr_list_each (at, &link->flows) {
        if (fr_flow_at(at)->current && fr_flow_at(at)->interface)
            fr_link_condition_add(condition, fr_flow_at(at)->interface->name);
    }
}

static const fr_link_ops tcp_ops = {.send = fr_tcp_send,
                                    .write = fr_tcp_write,
                                    .peer_has_gone = peer_has_gone,
                                    .has_delivered = fr_tcp_has_delivered,
                                    .write_ahead = fr_tcp_write_ahead,
                                    .give_back = fr_tcp_give_back,
                                    .withdraw = withdraw,
                                    .describe = describe,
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
    link->link.why_not_shm = fr_board_text(
        &tcp->transport.transports->board,
        fr_transport_find(tcp->transport.transports, &fr_shm_transport)->finding->obstacle);
    link->tcp = tcp;
    link->rails.paths = link->rails.flows = link->stripe.flows = 1;
    FR_LISTS_INIT(&link->flows, &link->attempts, &link->hot_node, &link->stalled_node,
                  &link->ack_node, &link->evicted_node, &link->supervised_node, &link->linger_node,
                  &link->key_node);
    fr_resend_init(&link->out.kept, &tcp->resend_pool);
    fr_timer_init(&link->fault.timer.timer, NULL);
    tcp->transport.transports->sockets.count++;
    return link;
}

bool fr_tcp_link_start(fr_tcp_link *link, int fd, uint64_t generation)
{
    fr_assert(link->link.connecting && !link->main);
    fr_route here = fr_route_of_socket(fd, false), there = fr_route_of_socket(fd, true);
    link->link.caps.local = fr_route_is_loopback(&here) || fr_route_same_ip(&here, &there);
    link->main = fr_flow_add(link, fd, (fr_tcp_position){.generation = generation});
    if (!link->main)
        return false;
    link->main->current = true;
    link->generation = link->highest_generation = generation;
    link->link.device = link->main->interface ? link->main->interface->name : "unknown";
    fr_route_text(&there, link->link.peer_name);
    link->link.connecting = link->link.blocked = false;
    fr_tcp_link_heat(link);
    return true;
}

void fr_tcp_link_discard(fr_tcp_link *link)
{
    if (link->main) {
        fr_poller_watch(fr_tcp_poller(link), &link->main->watch, 0);
        link->main->watch.fd = -1;
    }
    link->ended = true;
    tcp_close(&link->link);
}
