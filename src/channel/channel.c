#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "channel/flush.h"
#include "proto/peer_loss.h"
#include "transport/listener.h"
#include "worker/pairing.h"

fr_channel *fr_channel_create(fr_worker *worker)
{
    fr_channel *channel = calloc(1, sizeof *channel);
    if (!channel)
        return NULL;
    channel->worker = worker;
    channel->holders = 1;
    fr_list *lists[] = {
        &channel->queue,         &channel->written,          &channel->held,
        &channel->awaiting,      &channel->working,          &channel->barred,
        &channel->flushes,       &channel->offers,           &channel->node,
        &channel->busy_node,     &channel->used_node,        &channel->unflushed_node,
        &channel->flushing_node, &channel->backlog.buffered, &channel->backlog.others,
        &channel->backlog.node};
    for (size_t i = 0; i < fr_count_of(lists); i++)
        fr_list_init(lists[i]);
    return channel;
}

void fr_channel_drop(fr_channel *channel)
{
    if (--channel->holders == 0)
        free(channel);
}

/* Until a listener answers, its budget is taken to be the same as ours. */
static void learn_peer(fr_channel *channel, const fr_identity *peer)
{
    channel->peer_id = peer->id;
    fr_peer_loss_revive(channel);
    for (int budget = 0; budget < FR_BUDGETS; budget++)
        channel->credit[budget] += fr_usable_budget(peer->budget) - channel->full_credit;
    channel->full_credit = fr_usable_budget(peer->budget);
}

void fr_channel_link_answered(void *owner, const fr_identity *peer)
{
    fr_channel *channel = owner;
    fr_transports_log_answer(channel->link, peer);
    learn_peer(channel, peer);
    fr_channel_resume_held(channel);
}

void fr_channel_set_untried(fr_channel *channel, bool untried)
{
    channel->untried = untried;
    size_t surely_eager = fr_min(fr_channel_rendezvous_from(channel, false),
                                 fr_channel_rendezvous_from(channel, true));
    channel->quick_limit = untried ? 0 : fr_min(channel->link->caps.send_limit, surely_eager);
    channel->brief_limit =
        channel->link->caps.writes_in_place ? fr_min(channel->quick_limit, FR_BRIEF + 1) : 0;
}

void fr_channel_attach(fr_channel *channel, fr_link *link, const fr_identity *peer)
{
    fr_worker *worker = channel->worker;
    if (channel->link)
        channel->link->ops->close(channel->link);
    else
        fr_list_append(&worker->channels, &channel->node);
    learn_peer(channel, peer);
    channel->link = link;
    link->owner = channel;
    fr_channel_set_untried(channel, false);
    fr_channel_mark_used(channel);           /* its link may have sent a greeting */
    fr_transports_wake(&worker->transports); /* a sleeper has not armed this link */
}

void fr_channel_link_settled(void *owner, fr_link *link)
{
    fr_channel *channel = owner;
    if (link != channel->link) {
        channel->link->ops->close(channel->link);
        channel->link = link;
        link->owner = channel;
    }
    if (channel->ep && channel->ep->channel == channel)
        fr_ep_use(channel->ep, channel);
    if (channel->status == UCS_OK)
        fr_channel_set_untried(channel, channel->untried);
}

void fr_channel_close_link(fr_channel *channel)
{
    fr_link_close(channel->link, channel->frames_received);
    channel->link = NULL;
    if (channel->exporter)
        channel->importer->forget(channel->exporter);
    fr_channel_drop(channel);
}

/* Ending */

bool fr_channel_loses_work(const fr_channel *channel)
{
    const unsigned harmless = FR_REQUEST_INTERNAL | FR_REQUEST_SETTLED | FR_REQUEST_CLOSING;
    const fr_list *lists[] = {&channel->queue, &channel->held, &channel->barred, &channel->awaiting,
                              &channel->working};
    for (size_t i = 0; i < fr_count_of(lists); i++) {
        fr_list_each (at, lists[i]) {
            if (!(fr_request_at(at)->flags & harmless))
                return true;
        }
    }
    return channel->in.left || channel->rma_done < channel->rma_sent ||
           fr_channel_has_delegated_puts(channel) || fr_flush_is_unmet(channel);
}

/* A peer that goes with nothing unfinished may be no news. Returns whether it logged. */
static bool report(fr_channel *channel, ucs_status_t status, const char *cause, bool lossy)
{
    const fr_link *link = channel->link;
    if (status == UCS_ERR_CONNECTION_RESET && !lossy) {
        fr_debug("the peer (%s) has left", link->peer_name);
        memcpy(channel->unreported_peer, link->peer_name, sizeof link->peer_name);
        return !link->peer_left && !channel->peer_released && fr_peer_loss_note(channel);
    }
    fr_peer_loss_dismiss(channel);
    fr_log(status == UCS_ERR_REJECTED ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
           "%s the peer (%s): %s; %s", link->connecting ? "cannot reach" : "lost", link->peer_name,
           cause,
           link->connecting ? "check that it is running, any firewall, and UCX_NET_DEVICES"
                            : "its outstanding operations fail, and its own output may say more");
    return true;
}

void fr_channel_report_lost_offer(fr_channel *channel)
{
    if (!channel->unreported_peer[0])
        return;
    fr_peer_loss_dismiss(channel);
    fr_error("lost the peer (%s): it has closed the connection or exited; messages that it had "
             "only offered cannot be received, and its own output may say more",
             channel->unreported_peer);
    channel->unreported_peer[0] = '\0';
}

/* The statuses are the ones that clients of UCX tell apart. */
static ucs_status_t status_for_application(const fr_channel *channel, ucs_status_t status)
{
    if (channel->via_listener)
        return status == UCS_ERR_UNREACHABLE ? UCS_ERR_NOT_CONNECTED : status;
    return status == UCS_ERR_CONNECTION_RESET ? UCS_ERR_ENDPOINT_TIMEOUT : status;
}

/* A close has failed only if something before it has. */
static void fail_all(fr_list *list, ucs_status_t status, bool lossy)
{
    unsigned spared = FR_REQUEST_SETTLED | (lossy ? 0 : FR_REQUEST_CLOSING);
    while (!fr_list_empty(list)) {
        fr_request *request = fr_list_pop(list, fr_request, node);
        fr_request_complete(request, request->flags & spared ? request->result : status);
    }
}

/* A buffer that the peer or the fabric is copying cannot be handed back until it stops, or dies. */
static fr_step wait_for_copy(fr_request *request)
{
    fr_channel *channel = request->channel;
    if (fr_direct_peer_writing(channel->link) || fr_remote_in_use(channel->link))
        return FR_STEP_WAITING;
    fr_list_remove(&request->node);
    if (fr_list_empty(&channel->working))
        fr_worker_add_chore(channel->worker, &channel->worker->ended, &channel->node);
    fr_request_complete(request, channel->status);
    return FR_STEP_FINISHED;
}

static void set_aside_working(fr_channel *channel, fr_list *doomed)
{
    fr_direct_withdraw(channel->link);
    bool writing = !fr_list_empty(&channel->working) && fr_direct_peer_writing(channel->link);
    fr_list_init(doomed);
    fr_list_each_safe (at, &channel->working) {
        if (writing && (fr_request_at(at)->flags & FR_REQUEST_LENT))
            fr_request_at(at)->step = wait_for_copy;
        else
            fr_list_move(doomed, at);
    }
}

static void set_aside_pinned(fr_channel *channel, fr_list *list)
{
    fr_list_each_safe (at, list) {
        fr_request *request = fr_request_at(at);
        if ((request->flags & FR_REQUEST_HAS_ID) && request->pin) {
            request->step = wait_for_copy;
            fr_list_move(&channel->working, at);
        }
    }
}

static void let_go(fr_channel **other)
{
    if (*other)
        fr_channel_drop(*other);
    *other = NULL;
}

void fr_channel_end(fr_channel *channel, ucs_status_t status, const char *cause)
{
    fr_worker *worker = channel->worker;
    if (channel->status != UCS_OK)
        return;
    if (fr_channel_has_delegated_puts(channel))
        fr_flush_collect_puts(channel, true);
    bool lossy = fr_channel_loses_work(channel);
    bool reported = cause && report(channel, status, cause, lossy);
    channel->lost_sends = cause && !channel->link->peer_left &&
                          !fr_link_has_delivered(channel->link, channel->link->sent);
    lossy |= channel->lost_sends;
    lossy |=
        channel->failures.reported != channel->failures.count; /* which was logged at the time */
    channel->status = status = status_for_application(channel, status);
    channel->quick_limit = channel->brief_limit = 0;
    fr_list_detach(&channel->node);
    fr_list_detach(&channel->busy_node);
    fr_list_detach(&channel->used_node);
    if (channel->lost_sends ||
        (status != UCS_ERR_CANCELED && fr_list_linked(&channel->unflushed_node)))
        worker->lost_accesses = status;
    fr_list_detach(&channel->unflushed_node);
    fr_list_detach(&channel->backlog.node);
    fr_flush_judge_all(channel, status);
    let_go(&channel->predecessor);
    let_go(&channel->former);

    fr_list doomed;
    set_aside_working(channel, &doomed);
    fr_remote_withdraw(channel->link);
    if (fr_remote_in_use(channel->link)) {
        set_aside_pinned(channel, &channel->awaiting);
        set_aside_pinned(channel, &channel->queue);
        set_aside_pinned(channel, &channel->written);
    }
    if (fr_list_empty(&channel->working))
        fr_worker_add_chore(worker, &worker->ended, &channel->node);
    else
        fr_channel_mark_busy(channel);

    worker->depth++;
    while (channel->ep)
        fr_ep_channel_ended(channel->ep, channel, lossy, reported);
    fr_channel_abandon_body(channel, status);
    fail_all(&doomed, status, lossy);
    fail_all(&channel->awaiting, status, lossy);
    fail_all(&channel->queue, status, lossy);
    fail_all(&channel->barred, status, lossy);
    fail_all(&channel->held, status, lossy);
    fail_all(&channel->flushes, status, lossy);
    worker->depth--;
}

void fr_channel_link_ended(void *owner, ucs_status_t status, const char *cause)
{
    fr_channel_end(owner, status, cause);
}

bool fr_channel_is_sending(const fr_channel *channel)
{
    return !fr_list_empty(&channel->queue) || !fr_list_empty(&channel->written) ||
           !fr_list_empty(&channel->held) || channel->copies ||
           (channel->link && channel->link->barred);
}

bool fr_channel_is_idle(const fr_channel *channel)
{
    return !fr_channel_is_sending(channel) && fr_list_empty(&channel->awaiting) &&
           fr_list_empty(&channel->working) && fr_list_empty(&channel->flushes) &&
           !fr_list_linked(&channel->unflushed_node);
}

void fr_channel_settle(fr_channel *channel)
{
    if (channel->status != UCS_OK)
        return;
    if (channel->ep && channel->ep->inbound)
        fr_pairing_try_merge(channel->ep);
    if (!channel->peer_released || !fr_channel_is_idle(channel) || channel->debts ||
        channel->in.left)
        return;
    if (!channel->ep || !fr_ep_sends_on(channel->ep, channel))
        fr_channel_end(channel, UCS_ERR_NOT_CONNECTED, NULL);
    else if (!channel->ep->owned && !channel->repliers)
        fr_pairing_keep_for_replies(channel);
}
