#include "proto/peer_loss.h"

#include <string.h>

#include "base/log.h"
#include "worker/endpoint.h"

/* Long enough for the rest of a job that is ending to end. */
#define GRACE (200 * FR_MILLISECOND)
#define PERIOD FR_SECOND

static void announce(const char *name, unsigned others)
{
    char more[40] = "";
    if (others)
        snprintf(more, sizeof more, " and %u more", others);
    fr_error(
        "lost the peer (%s)%s: it has died or exited, or its connection was reset; whatever is "
        "awaited from it will never come, and its own output may say more",
        name, more);
}

/* Waiting for an active message or for a put takes no call, so it can only be suspected. */
static bool may_be_waiting(const fr_worker *worker)
{
    return !fr_list_empty(&worker->posted.list) ||
           worker->failed_probes != worker->obituary.probes || worker->am_handler_count ||
           worker->context->regions.keys_are_out;
}

static void look(fr_timer *timer)
{
    fr_worker *worker = fr_container_of(timer, fr_worker, obituary.timer);
    if (may_be_waiting(worker))
        announce(worker->obituary.name, worker->obituary.others);
    else
        fr_timer_start(&worker->transports.poller, timer, PERIOD);
}

static void log_when_waiting(const fr_channel *channel)
{
    fr_worker *worker = channel->worker;
    fr_peer_loss *obituary = &worker->obituary;
    obituary->peer_id = channel->peer_id;
    if (fr_timer_running(&obituary->timer)) { /* the first is likely to be the cause of the rest */
        obituary->others++;
        return;
    }
    obituary->others = 0;
    obituary->probes = worker->failed_probes;
    memcpy(obituary->name, channel->link->peer_name, sizeof obituary->name);
    obituary->timer.expired = look;
    fr_timer_start(&worker->transports.poller, &obituary->timer, GRACE);
}

/* An application that gets an error callback knows better than to wait for the peer later. */
bool fr_peer_loss_note(fr_channel *channel)
{
    const fr_ep *ep = channel->ep;
    const fr_peer_loss *obituary = &channel->worker->obituary;
    bool known = channel->peer_id == obituary->peer_id;
    if (known && !fr_timer_running(&obituary->timer))
        return false;
    bool has_callback = ep && ep->err_handler.cb;
    bool waiting = (ep && !fr_list_empty(&ep->stream_receives)) ||
                   (has_callback && !fr_list_empty(&channel->worker->posted.list));
    if (waiting || has_callback)
        fr_peer_loss_dismiss(channel);
    else if (!known)
        log_when_waiting(channel);
    if (waiting)
        announce(channel->link->peer_name, 0);
    return waiting;
}

void fr_peer_loss_dismiss(const fr_channel *channel)
{
    fr_worker *worker = channel->worker;
    fr_peer_loss *obituary = &worker->obituary;
    if (channel->peer_id == obituary->peer_id && !obituary->others)
        fr_timer_stop(&worker->transports.poller, &obituary->timer);
    if (!fr_timer_running(&obituary->timer))
        obituary->peer_id = channel->peer_id;
}

void fr_peer_loss_revive(const fr_channel *channel)
{
    fr_peer_loss *obituary = &channel->worker->obituary;
    if (channel->peer_id == obituary->peer_id && !fr_timer_running(&obituary->timer))
        obituary->peer_id = 0;
}
