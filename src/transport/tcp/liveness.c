/*
 * Whether a peer is alive is asked of its kernel, never of its program, which may be computing.
 *
 * The kernel's keepalive covers idle connections. With data in flight it is off, and
 * TCP_USER_TIMEOUT is no substitute: that also ends a connection whose reader is merely slow. So
 * a timer looks for retransmissions and window probes that go unanswered.
 */
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/system.h"
#include "transport/tcp/tcp.h"

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* Linux 6.15 */
#endif

#define SHORTEST_LINGER_PERIOD (200 * FR_MICROSECOND)
#define LONGEST_LINGER_PERIOD FR_SECOND

static fr_tcp_link *link_at(fr_list *node)
{
    return fr_container_of(node, fr_tcp_link, flight_node);
}

static int interval_of(const fr_tcp *tcp)
{
    return fr_keepalive_seconds(tcp->transport.transports->settings->keepalive_interval);
}

void fr_tcp_keep_alive(const fr_tcp *tcp, int fd)
{
    int interval = interval_of(tcp);
    if (!interval || !fr_socket_keep_alive(fd, interval))
        return;
    /* Without this, probes of a long-closed window thin out to one in two minutes. */
    fr_socket_option(fd, IPPROTO_TCP, TCP_RTO_MAX_MS, (int)fr_min((size_t)interval, 120) * 1000);
}

static int queued_bytes(int fd, unsigned long kind)
{
    int bytes = 0;
    return ioctl(fd, kind, &bytes) == 0 ? bytes : 0;
}

size_t fr_tcp_unacknowledged(int fd)
{
    return (size_t)queued_bytes(fd, SIOCOUTQ);
}

/* Loopback loses nothing once it is sent, and its acknowledgements are delayed like any others. */
static size_t bytes_at_risk(const fr_tcp_link *link)
{
    return (size_t)queued_bytes(link->watch.fd, link->link.caps.local ? SIOCOUTQNSD : SIOCOUTQ);
}

bool fr_tcp_has_delivered(fr_link *base, uint64_t sent)
{
    fr_tcp_link *link = (fr_tcp_link *)base;
    if (link->delivered < sent && !link->ended)
        link->delivered = base->sent - fr_min(base->sent, bytes_at_risk(link));
    return link->delivered >= sent;
}

/*
 * A peer that reads its last message and leaves may never acknowledge it, so after a goodbye all
 * that was sent counts as delivered. A reset without one may come from a firewall that dropped it.
 */
void fr_tcp_freeze_delivered(fr_tcp_link *link, ucs_status_t status)
{
    bool sent_is_safe = status == UCS_ERR_CONNECTION_RESET && link->link.peer_left;
    size_t lost =
        sent_is_safe ? (size_t)queued_bytes(link->watch.fd, SIOCOUTQNSD) : bytes_at_risk(link);
    link->delivered = link->link.sent - fr_min(link->link.sent, lost);
}

static bool has_fallen_silent(fr_tcp_link *link, uint64_t now)
{
    struct tcp_info info = {0};
    socklen_t length = sizeof info;
    getsockopt(link->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &length);

    bool asking = info.tcpi_retransmits || info.tcpi_probes;
    uint64_t since_answer = info.tcpi_last_ack_recv * FR_MILLISECOND;
    if (!asking || !link->silent_since || since_answer < now - link->silent_since)
        link->silent_since = asking ? now : 0;
    uint64_t limit = FR_KEEPALIVE_PROBES * FR_SECOND * (uint64_t)interval_of(link->tcp);
    return link->silent_since && now - link->silent_since >= limit;
}

static void check_soon(fr_tcp *tcp)
{
    fr_timer_ensure(&tcp->transport.transports->poller, &tcp->liveness_timer,
                    interval_of(tcp) * FR_SECOND / 2);
}

void fr_tcp_check_liveness(fr_timer *timer)
{
    fr_tcp *tcp = fr_container_of(timer, fr_tcp, liveness_timer);
    uint64_t now = fr_now();
    fr_list_each_safe (at, &tcp->in_flight) {
        fr_tcp_link *link = link_at(at);
        if (!fr_tcp_unacknowledged(link->watch.fd))
            fr_list_detach(at);
        else if (has_fallen_silent(link, now))
            fr_tcp_link_end(link, UCS_ERR_ENDPOINT_TIMEOUT,
                            "its host has stopped answering (see UCX_KEEPALIVE_INTERVAL)");
    }
    if (!fr_list_empty(&tcp->in_flight))
        check_soon(tcp);
}

void fr_tcp_watch_in_flight(fr_tcp_link *link)
{
    if (!interval_of(link->tcp))
        return;
    link->silent_since = 0;
    fr_list_append(&link->tcp->in_flight, &link->flight_node);
    check_soon(link->tcp);
}

/*
 * A closed socket that receives anything answers with a reset, and drops what it had yet to
 * deliver. So a socket stays open, discarding its input, until the peer's kernel has everything.
 */

static void release(fr_tcp_link *link)
{
    fr_list_remove(&link->flight_node);
    fr_poller_close(fr_tcp_poller(link), &link->watch);
    free(link);
}

static bool nothing_to_lose(fr_tcp_link *link)
{
    ssize_t got = recv(link->watch.fd, NULL, 16 * FR_MIB, MSG_TRUNC); /* discards the bytes */
    if (got == 0 || (got < 0 && !fr_errno_is_transient(errno)))
        return true;
    /* The goodbye and the FIN are not worth waiting for: their acknowledgement may be delayed. */
    return bytes_at_risk(link) <= sizeof(uint64_t) + 1 ||
           (interval_of(link->tcp) && !link->link.caps.local && has_fallen_silent(link, fr_now()));
}

static void lingering_socket_ready(fr_watch *watch, uint32_t events)
{
    (void)events;
    fr_tcp_link *link = fr_container_of(watch, fr_tcp_link, watch);
    if (nothing_to_lose(link))
        release(link);
}

void fr_tcp_check_lingering(fr_timer *timer)
{
    fr_tcp *tcp = fr_container_of(timer, fr_tcp, linger_timer);
    fr_list_each_safe (at, &tcp->lingering)
        lingering_socket_ready(&link_at(at)->watch, 0);
    tcp->linger_period = fr_min(2 * tcp->linger_period, LONGEST_LINGER_PERIOD);
    if (!fr_list_empty(&tcp->lingering))
        fr_timer_start(&tcp->transport.transports->poller, timer, tcp->linger_period);
}

void fr_tcp_linger(fr_tcp_link *link)
{
    fr_tcp *tcp = link->tcp;
    if (link->watch.fd < 0 || shutdown(link->watch.fd, SHUT_WR) != 0 || nothing_to_lose(link)) {
        release(link);
        return;
    }
    link->watch.ready = lingering_socket_ready;
    fr_poller_watch(fr_tcp_poller(link), &link->watch, EPOLLIN);
    fr_list_append(&tcp->lingering, &link->flight_node);
    tcp->linger_period = SHORTEST_LINGER_PERIOD;
    fr_timer_start(fr_tcp_poller(link), &tcp->linger_timer, tcp->linger_period);
}

void fr_tcp_liveness_fini(fr_tcp *tcp)
{
    fr_poller *poller = &tcp->transport.transports->poller;
    uint64_t deadline = fr_time_after(tcp->transport.transports->settings->linger);
    while (!fr_list_empty(&tcp->lingering) && fr_now() < deadline)
        fr_poller_dispatch(poller, 10);

    while (!fr_list_empty(&tcp->lingering)) {
        fr_tcp_link *link = fr_list_pop(&tcp->lingering, fr_tcp_link, flight_node);
        fr_warn("the peer at %s is not reading, and may lose the last %d bytes sent to it; "
                "FERRULE_LINGER sets how long to wait",
                link->link.peer_name, queued_bytes(link->watch.fd, SIOCOUTQ) - 1);
        release(link);
    }
    fr_timer_stop(poller, &tcp->liveness_timer);
    fr_timer_stop(poller, &tcp->linger_timer);
}
