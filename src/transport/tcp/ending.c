/*
 * Ending a link that has started. Whoever finds that it is over only records that conclusion. The
 * link ends from a later read, once its flows have delivered what they still hold.
 */
#include "transport/tcp/tcp.h"

#define QUIET_WHEN_DRAINED (100 * FR_MILLISECOND)

/* A plain "it has gone" gives way to any better account. */
void fr_tcp_conclude(fr_tcp_link *link, ucs_status_t status, const char *cause, bool at_once)
{
    if (link->ending.at_once)
        return;
    if (at_once || link->ending.status == UCS_OK ||
        link->ending.status == UCS_ERR_CONNECTION_RESET) {
        link->ending.status = status;
        link->ending.cause = cause;
    }
    link->ending.at_once = at_once;
    link->link.blocked = true;
    fr_tcp_stop_resuming(link);
    fr_tcp_link_nudge(link);
}

void fr_tcp_conclude_gone(fr_tcp_link *link)
{
    fr_tcp_conclude(link, UCS_ERR_CONNECTION_RESET, FR_CLOSED_TEXT, false);
}

/* A refusal may have come from a firewall, so a peer that calls in time is alive after all. */
bool fr_tcp_may_go_on(const fr_tcp_link *link)
{
    ucs_status_t status = link->ending.status;
    return status == UCS_OK ||
           ((status == UCS_ERR_CONNECTION_RESET || status == UCS_ERR_ENDPOINT_TIMEOUT) &&
            !link->ending.at_once && !link->link.peer_left);
}

/* The kernel of a peer that has exited may still be sending, but a silent flow would never end. */
static void stop_draining_if_quiet(fr_timer *timer)
{
    fr_tcp_link *link = fr_container_of(timer, fr_tcp_link, fault.timer.timer);
    if (link->in.received == link->in.reviewed && !fr_list_linked(&link->stalled_node)) {
        fr_list_each (at, &link->flows)
            fr_flow_retire(fr_flow_at(at));
    }
    fr_tcp_link_nudge(link);
}

static bool may_deliver_more(const fr_tcp_link *link)
{
    fr_list_each (at, &link->flows) {
        if (!fr_flow_is_ahead(fr_flow_at(at)))
            return !link->closed;
    }
    return false;
}

/* The peer may have resumed, flushed and exited while this worker was busy. */
void fr_tcp_end_when_drained(fr_tcp_link *link)
{
    fr_timer *timer = &link->fault.timer.timer;
    char text[FR_VERSION_TEXT];
    if (!link->ending.at_once && !link->closed)
        fr_tcp_accept_now(link->tcp);
    if (link->ending.status == UCS_OK)
        return;
    if (link->ending.at_once || !may_deliver_more(link)) {
        fr_tcp_link_end(link, link->ending.status,
                        link->ending.cause ? link->ending.cause
                                           : fr_tcp_version_text(link->ending.version, text));
    } else if (!fr_timer_running(timer)) {
        link->in.reviewed = link->in.received;
        timer->expired = stop_draining_if_quiet;
        fr_timer_start(fr_tcp_poller(link), timer, QUIET_WHEN_DRAINED + link->fault.round_trip);
    }
}
