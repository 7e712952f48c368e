/* The transport's table, and its part of a worker. */
#include "base/log.h"
#include "base/mention.h"
#include "transport/ofi/ofi.h"

/* The timer only wakes the worker if it is blocked on its event descriptor. */
static void timer_expired(fr_timer *timer)
{
    (void)timer;
}

static ucs_status_t open_transport(fr_transport *transport)
{
    fr_ofi *ofi = (fr_ofi *)transport;
    fr_transports *transports = transport->transports;
    FR_LISTS_INIT(&ofi->links, &ofi->pending, &ofi->peers, &ofi->spare_packets, &ofi->idle_receives,
                  &ofi->abandoned);
    fr_timer_init(&ofi->timer, timer_expired);
    fr_timer_init(&ofi->watchdog, fr_ofi_watch_accesses);
    fr_timer_init(&ofi->rail_watchdog, fr_ofi_watch_rails);
    fr_tcp *tcp = fr_tcp_of(transports);
    tcp->admit = fr_ofi_admit;
    if (transport->finding->obstacle)
        return UCS_OK;

    fr_ofi_choice_init(&ofi->choice);
    ofi->traits = &ofi->choice.traits;
    bool tcp_is_off = tcp->transport.finding->obstacle;
    transports->self.flags |= FR_WORKER_OFI | (tcp_is_off ? FR_WORKER_NO_TCP : 0);
    return tcp_is_off ? fr_tcp_listen(tcp) : UCS_OK;
}

static const char *obstacle(const fr_transport *transport, const fr_contact *peer)
{
    if (transport->finding->obstacle)
        return transport->finding->obstacle;
    if (!(peer->who.flags & FR_WORKER_OFI))
        return FR_PEER_HAS_NO_FABRIC;
    return fr_tcp_route_obstacle(transport->transports, peer) ? "it needs an IP path too" : NULL;
}

static ucs_status_t dial(fr_transport *transport, const fr_contact *peer, const fr_greeting *hello,
                         fr_link **link_p, const char **why)
{
    (void)why;
    fr_transports *transports = transport->transports;
    fr_ofi_choose(&((fr_ofi *)transport)->choice, transport); /* so that the link names its card */
    ucs_status_t status = fr_tcp_dial(fr_tcp_of(transports), peer, hello, link_p);
    bool may_use_tcp = fr_both_allow_tcp(transports, &peer->who);
    return status == UCS_OK ? fr_ofi_wrap(transports, link_p, false, may_use_tcp) : status;
}

static void note_tcp(fr_link *link, const char *why)
{
    link->why_not_rdma = fr_board_text(&link->transport->transports->board, why);
}

void fr_ofi_warn_of_tcp(fr_link *link, const char *why)
{
    note_tcp(link, why);
    if (fr_is_first_mention("tcp", why))
        fr_warn("using TCP and not RDMA for the peer at %s, and for any like it: %s",
                link->peer_name, why);
}

/* A context whose UCX_TLS leaves the fabric out has not looked for cards. */
static bool host_has_cards(fr_ofi *ofi)
{
    const fr_transports *transports = ofi->transport.transports;
    const fr_ofi_survey *survey = ofi->transport.finding->details;
    if (survey)
        return survey->cards.count;
    if (!ofi->sought_unlisted_cards) {
        fr_host_cards cards = {0};
        fr_host_cards_survey(&cards, transports->settings, &transports->resources->network);
        ofi->sought_unlisted_cards = true;
        ofi->has_unlisted_cards = cards.count;
        fr_host_cards_fini(&cards);
    }
    return ofi->has_unlisted_cards;
}

void fr_ofi_explain_tcp(fr_transports *transports, fr_link *link, const char *why)
{
    fr_ofi *ofi = (fr_ofi *)fr_transport_find(transports, &fr_ofi_transport);
    const fr_finding *finding = ofi->transport.finding;
    if (link->caps.local || !host_has_cards(ofi))
        return;
    note_tcp(link, finding->obstacle ? finding->obstacle : why);
    if (!finding->details || ofi->broken || ofi->choice.obstacle[0])
        return; /* the user has chosen so, or has had a warning */
    if (finding->obstacle)
        fr_ofi_warn_of_obstacle(finding->obstacle, true);
    else
        fr_ofi_warn_of_tcp(link, why);
}

/* Without links the provider is not polled, but may still have connections to tidy up. */
static unsigned review(fr_transport *transport, uint64_t now)
{
    (void)now;
    const fr_ofi *ofi = (fr_ofi *)transport;
    return ofi->fabric && !ofi->link_count ? fr_ofi_poll(transport) : 0;
}

const fr_transport_ops fr_ofi_transport = {.name = "ofi",
                                           .size = sizeof(fr_ofi),
                                           .survey = fr_ofi_survey_host,
                                           .warn = fr_ofi_warn,
                                           .list_devices = fr_ofi_list_devices,
                                           .release = fr_ofi_release,
                                           .open = open_transport,
                                           .stop = fr_ofi_stop,
                                           .close = fr_ofi_close,
                                           .obstacle = obstacle,
                                           .dial = dial,
                                           .poll = fr_ofi_poll,
                                           .review = review,
                                           .arm = fr_ofi_arm};
