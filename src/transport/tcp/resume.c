/*
 * When a link loses a flow, it stops writing to all of them, dials the peer, and begins a new
 * generation from the first byte that may not have arrived. Both ends may do so at once; the higher
 * generation wins. Older flows are read until the peer has shown that it has left them too.
 *
 * A process that dies with unread data resets its connections, just as a firewall does. Dialling
 * tells them apart: a dead worker's port refuses, and a busy one's accepts.
 */
#include <errno.h>
#include <stdatomic.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/system.h"
#include "transport/tcp/tcp.h"

#define FIRST_PAUSE (2 * FR_MILLISECOND)
#define LONGEST_PAUSE (500 * FR_MILLISECOND)

/* For a peer that has probably gone. One that is making progress has called again by then. */
#define SHORT_PATIENCE (100 * FR_MILLISECOND)
#define PATIENCE_AFTER_SILENCE FR_SECOND

#define SHORTEST_QUIET (10 * FR_SECOND)
#define LONGEST_QUIET (640 * FR_SECOND)

static fr_tcp_link *link_of(fr_timer *timer)
{
    return fr_container_of(timer, fr_tcp_link, fault.timer.timer);
}

/* Ending */

void fr_tcp_stop_resuming(fr_tcp_link *link)
{
    fr_redial_cancel(link);
    fr_timer_stop(fr_tcp_poller(link), &link->fault.timer.timer);
}

/* A plain "it has gone" gives way to any better account, and may_go_on() can still undo it. */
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

static void conclude_gone(fr_tcp_link *link)
{
    fr_tcp_conclude(link, UCS_ERR_CONNECTION_RESET, FR_CLOSED_TEXT, false);
}

/* The kernel of a peer that has exited may still be sending, but a silent flow would never end. */
static void stop_draining_if_quiet(fr_timer *timer)
{
    fr_tcp_link *link = link_of(timer);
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
static void end_when_drained(fr_tcp_link *link)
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
        fr_timer_start(fr_tcp_poller(link), timer, SHORT_PATIENCE + link->fault.round_trip);
    }
}

/* A new generation */

/* Returns how many resumes the next line stands for, or zero if it is too soon for one. */
static unsigned take_turn_to_warn(uint64_t now)
{
    static _Atomic uint64_t quiet_until, quiet_period;
    static atomic_uint unreported;
    unreported++;
    uint64_t until = quiet_until, period = quiet_period;
    period = now > until + period ? SHORTEST_QUIET : fr_min(2 * period, LONGEST_QUIET);
    if (now < until || !atomic_compare_exchange_strong(&quiet_until, &until, now + period))
        return 0;
    quiet_period = period;
    return atomic_exchange(&unreported, 0);
}

static void report_resumed(const fr_tcp_link *link)
{
    unsigned count = take_turn_to_warn(fr_now());
    char others[64] = "";
    if (count > 1)
        snprintf(others, sizeof others, " (%u others since the last such line)", count - 1);
    fr_log(count ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DIAG,
           "resumed the connection to the peer (%s) over %s: %s%s", link->link.peer_name,
           link->main->interface ? link->main->interface->name : "an unknown interface",
           link->fault.cause ? link->fault.cause : "it had failed at that end", others);
}

static void retire_older_flows(fr_tcp_link *link)
{
    fr_list_each (at, &link->flows) {
        if (!fr_flow_at(at)->current && !fr_flow_at(at)->shut)
            fr_flow_retire(fr_flow_at(at));
    }
    fr_tcp_link_nudge(link);
}

/* Both ends now write to the main flow. */
static void finish_resuming(fr_tcp_link *link)
{
    retire_older_flows(link);
    if (!link->closed)
        report_resumed(link);
    link->fault.cause = NULL;
    link->fault.patience = link->out.unanswered_since = 0;
    /* A port that refuses while the peer lives, as a destroyed listener's does, proves nothing. */
    for (unsigned i = 0; i < link->peer.route_count; i++)
        link->peer.routes[i].trusted &= !link->peer.routes[i].refused;
    fr_tcp_call_witness(link);
}

/* The empty record tells the peer how much this end has, and where its own bytes go on from. */
static void switch_to(fr_flow *flow)
{
    fr_tcp_link *link = flow->link;
    fr_tcp_stop_resuming(link);
    if (!fr_tcp_rewind(link))
        return;
    link->generation = flow->position.generation;
    link->highest_generation = fr_max(link->highest_generation, link->generation);
    link->main = flow;
    flow->current = true;
    link->fault.resumed_at = fr_now();
    if (flow->awaits_key && !link->out.unanswered_since)
        link->out.unanswered_since = link->fault.resumed_at;
    link->fault.delivered = link->out.delivered;
    link->rails.review_at = 0;
    for (unsigned i = 0; i < link->peer.route_count; i++)
        link->peer.routes[i].retry_at = 0;
    fr_tcp_send_empty(flow, 0);
    fr_tcp_catch_up(link);
    fr_tcp_link_nudge(link);
}

void fr_tcp_on_answer(fr_flow *flow)
{
    flow->awaits_key = false;
    if (flow != flow->link->main)
        return;
    finish_resuming(flow->link);
    fr_tcp_catch_up(flow->link);
}

/* A refusal may have come from a firewall, so a peer that calls in time is alive after all. */
static bool may_go_on(const fr_tcp_link *link)
{
    ucs_status_t status = link->ending.status;
    return status == UCS_OK ||
           ((status == UCS_ERR_CONNECTION_RESET || status == UCS_ERR_ENDPOINT_TIMEOUT) &&
            !link->ending.at_once && !link->link.peer_left);
}

/* Even a flow that has lost is kept, since the peer forgets what it has had acknowledged there. */
fr_greet_result fr_tcp_on_resume(fr_tcp_link *link, fr_incoming *incoming, uint64_t generation)
{
    bool wins = generation && (generation > link->generation || !link->main) && may_go_on(link);
    fr_tcp_position position = {.generation = wins ? generation : 0};
    fr_flow *flow = fr_redial_accept(link, incoming, position,
                                     wins && incoming->greeting.kind == FR_GREET_RESUME);
    if (!flow)
        return FR_INCOMING_POSTPONED;
    if (wins) {
        link->ending.status = UCS_OK;
        switch_to(flow);
    }
    if (flow == link->main)
        finish_resuming(link);
    else if (link->main && !link->main->awaits_key)
        retire_older_flows(link);
    return FR_INCOMING_LEAVES;
}

/* Dialling */

static bool was_silence(int error)
{
    return error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH;
}

static bool was_fin(int error)
{
    return !error || error == EPIPE;
}

/*
 * Sending without asking first needs nothing of the peer's program, so a flush can still finish.
 * That will not do if the path is in doubt, if a proxy may be what accepts, or if the peer may not
 * have the link: it may have yet to hear of it, or have given it up while this worker was busy.
 */
static bool needs_probe(const fr_tcp_link *link, const fr_peer_route *route)
{
    return !route->direct || link->main || was_silence(link->fault.error) || link->relayed ||
           !(link->dialled || link->in.received || link->out.delivered) || link->fault.is_old;
}

static void presume_gone(fr_tcp_link *link)
{
    link->fault.error = 0;
    link->fault.patience = SHORT_PATIENCE + 4 * link->fault.round_trip;
}

static void judge_refusals(fr_tcp_link *link)
{
    unsigned trusted = 0, refused = 0, dropped = 0;
    for (unsigned i = 0; i < link->peer.route_count; i++) {
        trusted += link->peer.routes[i].trusted;
        refused += link->peer.routes[i].trusted && link->peer.routes[i].refused;
        dropped += link->peer.routes[i].trusted && link->peer.routes[i].dropped;
    }
    if (!(refused || dropped) || link->main)
        return;
    presume_gone(link);
    if (refused == trusted)
        conclude_gone(link);
}

static void attempt_done(fr_tcp_link *link, fr_peer_route *route, int fd, bool probed);

static void try_routes(fr_tcp_link *link, unsigned count, bool refused_too)
{
    /* With little patience left, a lost SYN cannot wait for the kernel to send it again. */
    bool is_urgent = !link->main && was_fin(link->fault.error);
    fr_redial_expire(link, is_urgent ? SHORT_PATIENCE / 8 + 2 * link->fault.round_trip
                                     : FR_LONGEST_UNANSWERED);
    for (unsigned i = 0; i < fr_min(count, link->peer.route_count); i++) {
        fr_peer_route *route = &link->peer.routes[i];
        if ((refused_too || !route->refused) && !fr_redial_count(link, route))
            fr_redial_start(link, route, needs_probe(link, route), attempt_done);
    }
    judge_refusals(link);
}

static void attempt_done(fr_tcp_link *link, fr_peer_route *route, int fd, bool probed)
{
    fr_tcp_position position = {
        .generation = fr_tcp_next_generation(link->highest_generation, link->dialled)};
    fr_flow *flow = fd < 0 ? NULL : fr_redial_join(link, fd, FR_GREET_RESUME, position);
    if (flow) {
        flow->sends_early = !probed;
        switch_to(flow);
    } else if (route->refused && route->trusted && !link->main) {
        try_routes(link, FR_INTRODUCED_ROUTES, false);
    }
}

/* After a refusal from the peer's host, a silent stranger on some other route is no excuse. */
bool fr_tcp_peer_is_busy(const fr_tcp_link *link)
{
    for (unsigned i = 0; i < link->peer.route_count; i++) {
        const fr_peer_route *route = &link->peer.routes[i];
        if ((route->trusted || link->main || link->fault.error) &&
            fr_redial_is_waiting(link, route))
            return true;
    }
    return false;
}

static void give_up(fr_tcp_link *link)
{
    if (was_fin(link->fault.error))
        conclude_gone(link);
    else
        fr_tcp_conclude(link, UCS_ERR_ENDPOINT_TIMEOUT,
                        was_silence(link->fault.error)
                            ? FR_SILENT_TEXT
                            : "its connection was reset, and no way to it has been found since "
                              "(see FERRULE_CONNECT_TIMEOUT)",
                        false);
}

static void next_round(fr_timer *timer)
{
    fr_tcp_link *link = link_of(timer);
    if (link->main && !fr_tcp_is_suspect(link)) {
        fr_redial_cancel(link);
        link->fault.cause = link->main->awaits_key ? link->fault.cause : NULL;
        return;
    }
    link->fault.since += fr_now() - timer->due; /* time without progress does not count */
    if (link->main || fr_tcp_peer_is_busy(link)) {
        link->fault.since = fr_now();
    } else if (fr_now() - link->fault.since > link->fault.patience) {
        give_up(link);
        return;
    }
    fr_backoff_repeat(fr_tcp_poller(link), &link->fault.timer, LONGEST_PAUSE);
    try_routes(link, FR_INTRODUCED_ROUTES, true);
}

/* The best route goes first, and the others follow with the next round. */
static void begin_rounds(fr_tcp_link *link, unsigned routes)
{
    fr_tcp_stop_resuming(link);
    link->fault.since = fr_now(); /* first, or a late timer could move it into the future */
    fr_backoff_start(fr_tcp_poller(link), &link->fault.timer, FIRST_PAUSE, next_round);
    try_routes(link, routes, true);
}

static bool has_rails(const fr_tcp_link *link)
{
    fr_list_each (at, &link->flows) {
        const fr_flow *flow = fr_flow_at(at);
        if (flow->current && flow != link->main && !fr_flow_is_witness(flow))
            return true;
    }
    return false;
}

void fr_tcp_suspect(fr_tcp_link *link, const char *cause)
{
    if (!link->main || link->ending.status || fr_timer_running(&link->fault.timer.timer))
        return;
    if (link->peer.route_count) {
        link->fault.cause = cause;
        begin_rounds(link, FR_INTRODUCED_ROUTES);
    } else if (has_rails(link)) { /* the peer will hear of that on the other flows */
        fr_flow_fail(link->main, ETIMEDOUT);
    }
}

/* Losing a flow */

bool fr_tcp_fin_is_final(const fr_tcp_link *link)
{
    return link->flows_ever == 1 && !link->relayed;
}

/* A peer behind NAT cannot be dialled, so it is given time to notice the fault, and to call. */
static uint64_t patience_after(const fr_tcp_link *link, int error)
{
    const fr_settings *settings = fr_tcp_settings(link);
    if (!was_silence(error))
        return settings->connect_timeout;
    if (link->peer.route_count || !link->relayed)
        return PATIENCE_AFTER_SILENCE;
    return fr_max(settings->connect_timeout, fr_tcp_silence_limit(link->tcp));
}

/* An end that cannot dial makes sure that the peer hears of the fault, by any flow that works. */
static void alert_peer(fr_tcp_link *link)
{
    fr_list_each (at, &link->flows) {
        if (!fr_flow_is_witness(fr_flow_at(at)))
            fr_flow_retire(fr_flow_at(at));
    }
    fr_tcp_link_nudge(link);
}

static void resume_after(fr_tcp_link *link, int error)
{
    bool can_dial = link->peer.route_count;
    fr_list_each (at, &link->flows) { /* the peer may be waiting on one that lost to this end's */
        if (!fr_flow_at(at)->position.generation)
            fr_flow_retire(fr_flow_at(at));
    }
    if ((was_fin(error) && fr_tcp_fin_is_final(link)) || fr_list_linked(&link->evicted_node)) {
        conclude_gone(link);
        return;
    }
    if (error == EFAULT) { /* the application's buffer would do the same to any other flow */
        fr_tcp_conclude(link, UCS_ERR_ENDPOINT_TIMEOUT, "a buffer's address is not valid", true);
        return;
    }
    if (!can_dial && !was_fin(error))
        alert_peer(link);
    if (!can_dial && !link->relayed && !was_silence(error))
        error = 0; /* a peer that has no port cannot be asked, and a death is the likelier cause */

    /* A generation that got nowhere is no reason to start the wait afresh, or to dial flat out. */
    bool is_new_fault = !link->fault.patience || link->out.delivered != link->fault.delivered ||
                        fr_now() - link->fault.resumed_at > SHORT_PATIENCE + link->fault.round_trip;
    link->fault.error = error;
    link->fault.patience = patience_after(link, error);
    if (was_fin(error))
        presume_gone(link);
    if (!link->fault.cause)
        link->fault.cause = was_silence(error) ? FR_WENT_SILENT_TEXT : "it had been reset";
    for (unsigned i = 0; i < link->peer.route_count; i++)
        link->peer.routes[i].refused = link->peer.routes[i].dropped = false;
    if (is_new_fault)
        begin_rounds(link, 1);
    else
        fr_backoff_repeat(fr_tcp_poller(link), &link->fault.timer, LONGEST_PAUSE);
}

/* A peer's FIN, and the reset that follows if we write, count only once its bytes have been read.
 */
static bool is_lost(const fr_flow *flow)
{
    return flow->in.drained ||
           (flow->error && !(flow->error == EPIPE && fr_tcp_fin_is_final(flow->link)));
}

void fr_tcp_link_tidy(fr_tcp_link *link)
{
    bool lost = false;
    int error = 0;
    link->untidy = false;
    fr_list_each (at, &link->flows) {
        fr_flow *flow = fr_flow_at(at);
        if (!flow->current || !is_lost(flow))
            continue;
        if (flow->awaits_key && flow != link->main) { /* a rail that was never used */
            flow->current = false;
            flow->position.generation = 0;
            continue;
        }
        lost = true;
        error = flow->error;
        uint64_t unheard;
        link->fault.round_trip = fr_tcp_round_trip(flow->watch.fd, &unheard);
        link->fault.is_old =
            !link->link.caps.local && unheard >= fr_tcp_settings(link)->connect_timeout;
        fr_tcp_stop_writing(link);
    }
    bool has_had_fin = false;
    fr_list_each_safe (at, &link->flows) {
        fr_flow *flow = fr_flow_at(at);
        if (!flow->in.drained)
            continue;
        has_had_fin |= !flow->error && !flow->shut && flow->position.generation == link->generation;
        fr_flow_close(flow);
    }
    if (link->closed && fr_tcp_finish_closing(link))
        return;
    if (lost && link->ending.status == UCS_OK)
        resume_after(link, error);
    if (has_had_fin && !link->main)
        presume_gone(link);
    fr_fd_refill_reserve(); /* only now, since the redial may need the descriptor just freed */
    if (link->ending.status != UCS_OK)
        end_when_drained(link);
}
