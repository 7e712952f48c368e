#include "base/log.h"
#include "proto/state.h"

/* Long enough for the rest of a job that is ending to end. */
#define GRACE (200 * FR_MILLISECOND)
#define PERIOD FR_SECOND

static void log_death(const char *name, unsigned others)
{
    char more[40] = "";
    if (others)
        snprintf(more, sizeof more, " and %u more", others);
    fr_error("lost the peer (%s)%s: it has died or exited, or can no longer be called; whatever is "
             "awaited from it will never come, and its own output may say more",
             name, more);
}

/* Waiting for an active message or for a put takes no call, so it can only be suspected. */
static void log_if_waiting(fr_timer *timer)
{
    fr_worker_state *state = fr_container_of(timer, fr_worker_state, loss.timer);
    if (!fr_list_empty(&state->tags.posted.list) ||
        state->tags.failed_probes != state->loss.probes || state->am.count ||
        state->worker.context->regions.keys_are_out)
        log_death(state->loss.name, state->loss.others);
    else
        fr_timer_start(&state->worker.channels.transports.poller, timer, PERIOD);
}

static void log_when_waiting(const fr_channel *channel)
{
    fr_worker_state *state = fr_shared_state_of(channel);
    fr_peer_loss *loss = &state->loss;
    loss->peer_id = channel->peer_id;
    if (fr_timer_running(&loss->timer)) { /* the first is likely to be the cause of the rest */
        loss->others++;
        return;
    }
    loss->others = 0;
    loss->probes = state->tags.failed_probes;
    memcpy(loss->name, channel->link->peer_name, sizeof loss->name);
    loss->timer.expired = log_if_waiting;
    fr_timer_start(&channel->set->transports.poller, &loss->timer, GRACE);
}

/* The caller is logging the loss of this channel's peer, which needs no second line. */
static void mark_logged(const fr_channel *channel)
{
    fr_peer_loss *loss = &fr_shared_state_of(channel)->loss;
    if (channel->peer_id == loss->peer_id && !loss->others)
        fr_timer_stop(&channel->set->transports.poller, &loss->timer);
    if (!fr_timer_running(&loss->timer))
        loss->peer_id = channel->peer_id;
}

/* An application that gets an error callback knows better than to wait for the peer later. */
static bool report_harmless_death(fr_channel *channel)
{
    const fr_ep *ep = fr_pairing_of(channel)->ep;
    const fr_worker_state *state = fr_shared_state_of(channel);
    bool known = channel->peer_id == state->loss.peer_id;
    if (known && !fr_timer_running(&state->loss.timer))
        return false;
    bool has_callback = ep && ep->err_handler.cb;
    bool waiting = (ep && !fr_list_empty(&ep->stream_receives)) ||
                   (has_callback && !fr_list_empty(&state->tags.posted.list));
    if (waiting || has_callback)
        mark_logged(channel);
    else if (!known)
        log_when_waiting(channel);
    if (waiting)
        log_death(channel->link->peer_name, 0);
    return waiting;
}

bool fr_peer_loss_report(fr_channel *channel, ucs_status_t status, const char *cause, bool lossy)
{
    const fr_link *link = channel->link;
    if (status == UCS_ERR_CONNECTION_RESET && !lossy) {
        fr_debug("the peer (%s) has left", link->peer_name);
        memcpy(fr_channel_state_of(channel)->unreported_peer, link->peer_name, FR_PEER_NAME_SIZE);
        return !link->peer_left && !fr_pairing_of(channel)->peer_released &&
               report_harmless_death(channel);
    }
    mark_logged(channel);
    fr_log(status == UCS_ERR_REJECTED ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
           "%s the peer (%s): %s; %s", link->connecting ? "cannot reach" : "lost", link->peer_name,
           cause,
           link->connecting ? "check that it is running, any firewall, and UCX_NET_DEVICES"
                            : "its outstanding operations fail, and its own output may say more");
    return true;
}

void fr_peer_loss_report_late(fr_channel *channel)
{
    char *name = fr_channel_state_of(channel)->unreported_peer;
    if (!name[0])
        return;
    mark_logged(channel);
    fr_error("lost the peer (%s): it has closed the connection or exited; messages that it had "
             "only offered cannot be received, and its own output may say more",
             name);
    name[0] = '\0';
}

void fr_peer_loss_revive(const fr_channel *channel)
{
    fr_peer_loss *loss = &fr_shared_state_of(channel)->loss;
    if (channel->peer_id == loss->peer_id && !fr_timer_running(&loss->timer))
        loss->peer_id = 0;
}
