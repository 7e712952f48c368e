/*
 * Whether a peer is alive is asked of its kernel, never of its program, which may be computing.
 *
 * The kernel's keepalive covers idle connections. With data in flight it is off, and
 * TCP_USER_TIMEOUT is no substitute: that also ends a connection whose reader is merely slow. So
 * a timer looks for retransmissions and window probes that go unanswered. It soon has the link look
 * for another way, and much later ends it.
 */
#include <netinet/tcp.h>

#include "base/descriptor.h"
#include "transport/tcp/tcp.h"

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* Linux 6.15 */
#endif

#define PERIOD (250 * FR_MILLISECOND)
#define TIME_TO_FALL_SILENT (2 * FR_SECOND) /* for a new flow to be in doubt */
#define WORTH_CONFIRMING (64 * FR_KIB)

enum {
    /* One goes unanswered in any busy network, and a kernel answers only so many a second. */
    UNANSWERED_IN_DOUBT = 2,
    DOUBTS_TO_SUSPECT = 2,
    REVIEWS_OF_A_SILENCE = 5, /* in which another way is looked for, however old it is */
    REVIEWS_OF_A_GAP = 4,
};

static int interval_of(const fr_tcp *tcp)
{
    return fr_keepalive_seconds(tcp->transport.transports->settings->keepalive_interval);
}

uint64_t fr_tcp_silence_limit(const fr_tcp *tcp)
{
    uint64_t interval = FR_SECOND * (uint64_t)interval_of(tcp);
    return interval ? (FR_KEEPALIVE_PROBES + 1) * interval : UINT64_MAX;
}

void fr_tcp_keep_alive(const fr_tcp *tcp, int fd)
{
    int interval = interval_of(tcp);
    if (!interval || !fr_socket_keep_alive(fd, interval))
        return;
    /* Without this, probes of a long-closed window thin out to one in two minutes. */
    fr_socket_option(fd, IPPROTO_TCP, TCP_RTO_MAX_MS, (int)fr_min((size_t)interval, 120) * 1000);
}

static struct tcp_info info_of(int fd)
{
    struct tcp_info info = {0};
    socklen_t length = sizeof info;
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length);
    return info;
}

static uint64_t time_unheard(const struct tcp_info *info)
{
    return (fr_min(info->tcpi_last_ack_recv, info->tcpi_last_data_recv) + 1) * FR_MILLISECOND;
}

uint64_t fr_tcp_round_trip(int fd, uint64_t *unheard)
{
    struct tcp_info info = info_of(fd);
    *unheard = time_unheard(&info);
    return info.tcpi_rtt * FR_MICROSECOND;
}

/* Silence */

bool fr_tcp_is_suspect(const fr_tcp_link *link)
{
    fr_list_each (at, &link->flows) {
        const fr_flow *flow = fr_flow_at(at);
        if (flow->current && (flow->doubts >= DOUBTS_TO_SUSPECT || flow->interface_down))
            return true;
    }
    return false;
}

/* For how long the flows that are in doubt have had no answer; or zero. */
static uint64_t measure_silence(fr_tcp_link *link)
{
    uint64_t longest = 0;
    fr_list_each (at, &link->flows) {
        fr_flow *flow = fr_flow_at(at);
        if (!flow->current)
            continue;
        struct tcp_info info = info_of(flow->watch.fd);
        bool in_doubt = fr_max(info.tcpi_retransmits, info.tcpi_probes) >= UNANSWERED_IN_DOUBT;
        flow->doubts = in_doubt ? flow->doubts + 1 : 0;
        if (in_doubt)
            longest = fr_max(longest, time_unheard(&info));
    }
    return longest;
}

/* A path may let each new connection through and then drop its data, so only progress counts. */
static bool review_silence(fr_tcp_link *link, uint64_t now)
{
    uint64_t silence = measure_silence(link);
    if (link->out.delivered != link->silence.delivered ||
        (!silence && now - link->fault.resumed_at > TIME_TO_FALL_SILENT))
        link->silence.since = link->silence.reviews = 0;
    link->silence.delivered = link->out.delivered;
    if (silence && !link->silence.since)
        link->silence.since = now - fr_min(silence, now - 1);

    if (!fr_tcp_is_suspect(link))
        return silence;
    if (++link->silence.reviews > REVIEWS_OF_A_SILENCE && silence &&
        now - link->silence.since >= fr_tcp_silence_limit(link->tcp) && !fr_tcp_peer_is_busy(link))
        fr_tcp_conclude(link, UCS_ERR_ENDPOINT_TIMEOUT, FR_SILENT_TEXT, false);
    else
        fr_tcp_suspect(link, FR_WENT_SILENT_TEXT);
    return silence;
}

/* Bytes that will never come */

/* What lies before a generation's first record cannot come by its rails. */
bool fr_tcp_has_gap(const fr_tcp_link *link)
{
    if (!link->main || !fr_flow_is_ahead(link->main))
        return false;
    fr_list_each (at, &link->flows) {
        const fr_flow *flow = fr_flow_at(at);
        if (!fr_flow_is_ahead(flow) && (link->main->in.is_past_first || !flow->current))
            return false;
    }
    return true;
}

/* They might yet be on a connection that has not been accepted, so this takes a while to decide. */
static bool review_gap(fr_tcp_link *link)
{
    link->in.gap_reviews = fr_tcp_has_gap(link) ? link->in.gap_reviews + 1 : 0;
    if (link->in.gap_reviews > REVIEWS_OF_A_GAP)
        fr_tcp_conclude(link, UCS_ERR_IO_ERROR,
                        "bytes that it no longer has were lost on the way, perhaps in a proxy",
                        true);
    return link->in.gap_reviews;
}

/*
 * Over a relayed link the peer keeps what it has sent until it hears from us. This waits for a
 * pause, since a packet to a process that has exited makes its kernel drop what it has yet to send.
 */
static bool review_confirmation(fr_tcp_link *link)
{
    bool is_due = link->relayed && link->in.received - link->in.told >= WORTH_CONFIRMING;
    if (is_due && link->in.received == link->in.reviewed && !link->link.blocked &&
        !link->out.flow && !link->closed && !fr_list_linked(&link->stalled_node))
        fr_tcp_send_empty(link->main, 0);
    link->in.reviewed = link->in.received;
    return is_due;
}

/* Returns whether the link needs another look. */
static bool review(fr_tcp_link *link, uint64_t now)
{
    if (!link->main || link->ending.status != UCS_OK)
        return false;
    fr_tcp_update_delivered(link);
    bool again = link->out.delivered < link->link.sent || link->main->awaits_key;
    again |= !link->link.caps.local && review_silence(link, now);
    again |= review_confirmation(link);
    again |= review_gap(link);
    return again;
}

void fr_tcp_check_liveness(fr_timer *timer)
{
    fr_tcp *tcp = fr_container_of(timer, fr_tcp, liveness_timer);
    uint64_t now = fr_now();
    fr_list_each_safe (at, &tcp->supervised) {
        if (!review(fr_container_of(at, fr_tcp_link, supervised_node), now))
            fr_list_detach(at);
    }
    if (!fr_list_empty(&tcp->supervised))
        fr_timer_start(&tcp->transport.transports->poller, timer, PERIOD);
    else
        fr_resend_pool_empty(&tcp->resend_pool);
}

void fr_tcp_supervise(fr_tcp_link *link)
{
    fr_list_ensure(&link->tcp->supervised, &link->supervised_node);
    fr_timer_ensure(fr_tcp_poller(link), &link->tcp->liveness_timer, PERIOD);
}
