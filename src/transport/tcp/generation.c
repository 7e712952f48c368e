/*
 * Moving a link to a new main flow. It writes there from the first byte that may not have arrived.
 *
 * Both ends may begin a generation at once, and the higher one wins. Older flows are still read,
 * until the peer has shown that it has left them too. Nothing is lost if the two disagree for a
 * while, since a flow that one end has retired is just another fault to the other.
 */
#include <stdatomic.h>

#include "base/log.h"
#include "transport/tcp/tcp.h"

#define SHORTEST_QUIET (10 * FR_SECOND)
#define LONGEST_QUIET (640 * FR_SECOND)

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
    link->fault.retries = 0;
    link->fault.resumes++;
    link->fault.patience = link->out.unanswered_since = 0;
    /* A port that refuses while the peer lives, as a destroyed listener's does, proves nothing. */
    for (unsigned i = 0; i < link->peer.route_count; i++)
        link->peer.routes[i].trusted &= !link->peer.routes[i].refused;
    fr_tcp_call_witness(link);
}

/* The empty record tells the peer how much this end has, and where its own bytes go on from. */
void fr_tcp_switch_to(fr_flow *flow)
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
    if (flow != flow->link->main) {
        if (flow->current && !fr_flow_is_witness(flow)) /* which lets the peer use the rail */
            fr_tcp_send_empty(flow, 0);
        return;
    }
    finish_resuming(flow->link);
    fr_tcp_catch_up(flow->link);
}

/* Even a flow that has lost is kept, since the peer forgets what it has had acknowledged there. */
fr_greet_result fr_tcp_on_resume(fr_tcp_link *link, fr_incoming *incoming, uint64_t generation)
{
    bool wins =
        generation && (generation > link->generation || !link->main) && fr_tcp_may_go_on(link);
    fr_tcp_position position = {.generation = wins ? generation : 0};
    fr_flow *flow = fr_redial_accept(link, incoming, position,
                                     wins && incoming->greeting.kind == FR_GREET_RESUME);
    if (!flow)
        return FR_INCOMING_POSTPONED;
    if (wins) {
        link->ending.status = UCS_OK;
        fr_tcp_switch_to(flow);
    }
    if (flow == link->main)
        finish_resuming(link);
    else if (link->main && !link->main->awaits_key)
        retire_older_flows(link);
    return FR_INCOMING_LEAVES;
}
