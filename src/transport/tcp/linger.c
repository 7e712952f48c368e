/*
 * A closed socket that receives anything answers with a reset, and drops what it had yet to
 * deliver. So a closed link stays, discarding its input and resuming if it must, until the peer's
 * kernel has everything. The goodbye is not worth waiting for: its acknowledgement may be delayed,
 * and a peer that misses it and calls again is told then.
 */
#include <inttypes.h>

#include "base/log.h"
#include "transport/tcp/tcp.h"

#define FIRST_LOOK (200 * FR_MICROSECOND)
#define RAREST_LOOK FR_SECOND
#define RAREST_LOOK_WHEN_STOPPING (4 * FR_MILLISECOND)

/*
 * It lets the peer tell an orderly close from a death: a socket ends in the same way for both. A
 * flow that is in mid-record can be given none.
 */
static void say_goodbye(fr_tcp_link *link)
{
    fr_list_each (at, &link->flows) {
        fr_flow *flow = fr_flow_at(at);
        if (!flow->current || flow->shut)
            continue;
        if (fr_flow_is_in_mid_record(flow) || fr_tcp_send_empty(flow, FR_RECORD_GOODBYE))
            fr_flow_shut(flow, SHUT_WR);
    }
}

bool fr_tcp_finish_closing(fr_tcp_link *link)
{
    if (link->out.next == link->link.sent)
        say_goodbye(link);
    if (!fr_tcp_has_delivered(&link->link, link->link.sent))
        return false;
    fr_tcp_link_free(link);
    return true;
}

/* No event says that a socket's bytes have been acknowledged. */
static void look_again(fr_timer *timer)
{
    fr_tcp *tcp = fr_container_of(timer, fr_tcp, linger_timer.timer);
    fr_list_each_safe (at, &tcp->lingering)
        fr_tcp_link_read(fr_container_of(at, fr_tcp_link, linger_node));
    if (!fr_list_empty(&tcp->lingering))
        fr_backoff_repeat(&tcp->transport.transports->poller, &tcp->linger_timer,
                          tcp->stopping ? RAREST_LOOK_WHEN_STOPPING : RAREST_LOOK);
}

void fr_tcp_linger(fr_tcp_link *link)
{
    fr_tcp *tcp = link->tcp;
    tcp->goodbyes[tcp->goodbye_count++ % FR_GOODBYES_REMEMBERED] = link->peer.key;
    fr_resend_copy_borrowed(&link->out.kept, UINT64_MAX);
    fr_list_append(&tcp->lingering, &link->linger_node);
    fr_list_each (at, &link->flows) /* closing with unread bytes would send a reset, and no FIN */
        fr_flow_at(at)->in.ready = true;
    fr_tcp_link_read(link);
    if (!fr_list_empty(&tcp->lingering))
        fr_backoff_start(&tcp->transport.transports->poller, &tcp->linger_timer, FIRST_LOOK,
                         look_again);
}

void fr_tcp_finish_lingering(fr_tcp *tcp)
{
    fr_poller *poller = &tcp->transport.transports->poller;
    uint64_t deadline = fr_time_after(tcp->transport.transports->settings->linger);
    if (!fr_list_empty(&tcp->lingering))
        fr_backoff_start(poller, &tcp->linger_timer, FIRST_LOOK, look_again);
    while (!fr_list_empty(&tcp->lingering) && fr_now() < deadline)
        fr_poller_dispatch(poller, 10);

    while (!fr_list_empty(&tcp->lingering)) {
        fr_tcp_link *link = fr_list_pop(&tcp->lingering, fr_tcp_link, linger_node);
        /* On this host, a late acknowledgement is no sign that anything is missing. */
        fr_tcp_freeze_delivered(link, UCS_ERR_CONNECTION_RESET);
        if (link->out.delivered < link->link.sent)
            fr_warn("the peer at %s is not reading, and may lose the last %" PRIu64
                    " bytes sent to "
                    "it; FERRULE_LINGER sets how long to wait",
                    link->link.peer_name, link->link.sent - link->out.delivered);
        fr_tcp_link_free(link);
    }
    fr_timer_stop(poller, &tcp->linger_timer.timer);
}
