/*
 * When a link loses a flow, it stops writing to all of them, and dials the peer in rounds until it
 * has a new one for generation.c, or its patience runs out.
 *
 * A process that dies with unread data resets its connections, just as a firewall does. Dialling
 * tells them apart: a dead worker's port refuses, and a busy one's accepts.
 */
#include <errno.h>

#include "base/descriptor.h"
#include "transport/tcp/tcp.h"

#define FIRST_PAUSE (2 * FR_MILLISECOND)
#define LONGEST_PAUSE (500 * FR_MILLISECOND)

/* For a peer that has probably gone. One that is making progress has called again by then. */
#define SHORT_PATIENCE (100 * FR_MILLISECOND)
#define PATIENCE_AFTER_SILENCE FR_SECOND

enum {
    QUICK_RETRIES = 8 /* of a probe that is cut off; a proxy with nobody behind it cuts them all */
};

/* Dialling */

void fr_tcp_stop_resuming(fr_tcp_link *link)
{
    fr_redial_cancel(link);
    fr_timer_stop(fr_tcp_poller(link), &link->fault.timer.timer);
}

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
    return !route->trusted || route->must_ask || link->main || was_silence(link->fault.error) ||
           link->relayed || !(link->dialled || link->in.received || link->out.delivered) ||
           link->fault.is_old;
}

static void renew_patience(fr_tcp_link *link)
{
    link->fault.waited = 0;
    link->fault.since = fr_now();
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
    if (link->fault.error) /* the shorter patience runs from the first sign of death */
        renew_patience(link);
    presume_gone(link);
    if (refused == trusted)
        fr_tcp_conclude_gone(link);
}

static void attempt_done(fr_tcp_link *link, fr_peer_route *route, int fd, bool probed);
static void begin_rounds(fr_tcp_link *link, unsigned routes);

/*
 * The kernel sends a lost SYN again only after a second, and a port that is just closing loses one
 * now and then. That would delay the news of a death, and outlast a short patience. So after a
 * reset an attempt is soon replaced, and later ones are given longer in case the path is slow.
 */
static uint64_t time_to_answer(const fr_tcp_link *link)
{
    if (link->main || was_silence(link->fault.error))
        return FR_LONGEST_UNANSWERED;
    uint64_t allowance = was_fin(link->fault.error) ? SHORT_PATIENCE / 8
                                                    : SHORT_PATIENCE / 2 + link->fault.waited / 2;
    return fr_min(allowance, FR_LONGEST_UNANSWERED) + 2 * link->fault.round_trip;
}

static void try_routes(fr_tcp_link *link, unsigned count, bool refused_too)
{
    fr_redial_expire(link, time_to_answer(link));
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
        fr_tcp_switch_to(flow);
    } else if (route->refused && route->trusted && !link->main) {
        try_routes(link, FR_INTRODUCED_ROUTES, false);
    } else if (probed && !route->refused && !link->main && link->fault.retries++ < QUICK_RETRIES) {
        route->dropped = false;
        begin_rounds(link, FR_INTRODUCED_ROUTES);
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

/* A proxy may be slow to drop each call, and until it has done so it looks like a busy peer. */
static bool is_being_dropped(const fr_tcp_link *link)
{
    for (unsigned i = 0; i < link->peer.route_count; i++) {
        if (link->peer.routes[i].trusted && link->peer.routes[i].dropped)
            return true;
    }
    return false;
}

static void give_up(fr_tcp_link *link)
{
    if (was_fin(link->fault.error))
        fr_tcp_conclude_gone(link);
    else
        fr_tcp_conclude(link, UCS_ERR_ENDPOINT_TIMEOUT,
                        was_silence(link->fault.error)
                            ? FR_SILENT_TEXT
                            : "its connection was reset, and no way to it has been found since "
                              "(see FERRULE_CONNECT_TIMEOUT)",
                        false);
}

/* Even the shortest patience has room for several attempts. */
static void pause_between_rounds(fr_tcp_link *link)
{
    uint64_t longest = link->main ? LONGEST_PAUSE : link->fault.patience / 4;
    fr_backoff_repeat(fr_tcp_poller(link), &link->fault.timer,
                      fr_max(fr_min(longest, LONGEST_PAUSE), FIRST_PAUSE));
}

/* Only the pauses count as waiting: not a late timer, nor a round in which we are held up. */
static void next_round(fr_timer *timer)
{
    fr_tcp_link *link = fr_container_of(timer, fr_tcp_link, fault.timer.timer);
    if (link->main && !fr_tcp_is_suspect(link)) {
        fr_redial_cancel(link);
        link->fault.cause = link->main->awaits_key ? link->fault.cause : NULL;
        return;
    }
    link->fault.waited += timer->due - fr_min(timer->due, link->fault.since);
    bool is_busy = fr_tcp_peer_is_busy(link);
    if (link->main || (is_busy && !is_being_dropped(link))) {
        renew_patience(link);
    } else if (!is_busy && link->fault.waited > link->fault.patience) {
        give_up(link);
        return;
    }
    try_routes(link, FR_INTRODUCED_ROUTES, true);
    if (link->ending.status == UCS_OK)
        pause_between_rounds(link);
    link->fault.since = fr_now();
}

/* The best route goes first, and the others follow with the next round. */
static void begin_rounds(fr_tcp_link *link, unsigned routes)
{
    fr_tcp_stop_resuming(link);
    fr_backoff_start(fr_tcp_poller(link), &link->fault.timer, FIRST_PAUSE, next_round);
    renew_patience(link);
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
        fr_tcp_conclude_gone(link);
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
        pause_between_rounds(link);
}

/* A FIN, and the reset that follows it if we write, count only once all before has been read. */
static bool is_lost(const fr_flow *flow)
{
    return flow->in.drained ||
           (flow->error && !(flow->error == EPIPE && fr_tcp_fin_is_final(flow->link)));
}

/* Stops writing if a flow in use has been lost, and then returns true and sets its `*error`. */
static bool find_loss(fr_tcp_link *link, int *error)
{
    fr_list_each (at, &link->flows) {
        fr_flow *flow = fr_flow_at(at);
        if (!flow->current || !is_lost(flow))
            continue;
        if (flow->awaits_key && flow != link->main) { /* a rail that was never used */
            flow->current = false;
            flow->position.generation = 0;
            continue;
        }
        uint64_t unheard;
        link->fault.round_trip = fr_tcp_round_trip(flow->watch.fd, &unheard);
        link->fault.is_old =
            !link->link.caps.local && unheard >= fr_tcp_settings(link)->connect_timeout;
        fr_tcp_stop_writing(link);
        *error = flow->error;
        return true;
    }
    return false;
}

/* Returns whether the peer had closed one of the latest generation in order, as a witness is. */
static bool close_drained_flows(fr_tcp_link *link)
{
    bool has_had_fin = false;
    fr_list_each_safe (at, &link->flows) {
        fr_flow *flow = fr_flow_at(at);
        if (!flow->in.drained)
            continue;
        has_had_fin |= !flow->error && !flow->shut && flow->position.generation == link->generation;
        fr_flow_close(flow);
    }
    return has_had_fin;
}

void fr_tcp_link_tidy(fr_tcp_link *link)
{
    int error = 0;
    link->untidy = false;
    bool has_lost_flow = find_loss(link, &error);
    bool has_had_fin = close_drained_flows(link);
    if (link->closed && fr_tcp_finish_closing(link))
        return;
    if (has_lost_flow && link->ending.status == UCS_OK)
        resume_after(link, error);
    if (has_had_fin && !link->main)
        presume_gone(link);
    fr_fd_refill_reserve(); /* only now, since the redial may need the descriptor just freed */
    if (link->ending.status != UCS_OK)
        fr_tcp_end_when_drained(link);
}
