#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "channel/barrier.h"
#include "channel/credit.h"
#include "channel/record.h"
#include "transport/listener.h"

fr_channel *fr_channel_create(fr_channel_set *set)
{
    fr_channel *channel = calloc(1, set->events->size);
    if (!channel)
        return NULL;
    channel->set = set;
    channel->holders = 1;
    channel->traffic = &set->unrecorded;
    fr_flush_state *flush = &channel->flush;
    FR_LISTS_INIT(&channel->queue, &channel->written, &channel->credit.queue, &channel->awaiting,
                  &channel->working, &channel->behind_barrier, &channel->accessing, &channel->node,
                  &channel->lent, &channel->busy_node, &flush->waiting, &flush->sends,
                  &flush->used_node, &flush->unflushed_node, &flush->watched_node);
    set->events->created(channel);
    return channel;
}

void fr_channel_drop(fr_channel *channel)
{
    fr_assert(channel->holders);
    if (--channel->holders == 0)
        free(channel);
}

void fr_channel_update_limits(fr_channel *channel)
{
    const fr_link *link = channel->link;
    size_t surely_eager = fr_min(fr_channel_rendezvous_from(channel, false),
                                 fr_channel_rendezvous_from(channel, true));
    bool usable = !channel->untried && channel->status == UCS_OK;
    channel->quick_limit = usable ? fr_min(link->caps.send_limit, surely_eager) : 0;
    channel->short_limit = link->caps.writes_in_place && !link->barrier
                               ? fr_min(channel->quick_limit, FR_SHORT + 1)
                               : 0;
}

void fr_channel_mark_untried(fr_channel *channel, bool untried)
{
    channel->untried = untried;
    fr_channel_update_limits(channel);
}

/* Until a listener answers, its budget is taken to be the same as ours. */
static void learn_peer(fr_channel *channel, const fr_identity *peer)
{
    channel->peer_id = peer->id;
    for (int budget = 0; budget < FR_BUDGETS; budget++)
        channel->credit.left[budget] += fr_usable_budget(peer->budget) - channel->credit.full;
    channel->credit.full = fr_usable_budget(peer->budget);
}

void fr_channel_link_answered(void *owner, const fr_identity *peer)
{
    fr_channel *channel = owner;
    fr_transports_log_answer(channel->link, peer);
    learn_peer(channel, peer);
    fr_record_introduce(channel, peer);
    channel->set->events->connected(channel);
    fr_credit_resume(channel);
}

void fr_channel_link_connected(void *owner, fr_link *link)
{
    fr_channel *channel = owner;
    if (channel->link && channel->link != link)
        fr_link_close(channel->link, 0);
    channel->link = link;
    link->owner = channel;
    link->barrier |= !fr_list_empty(&channel->behind_barrier);
    fr_barrier_review(channel);
    fr_channel_update_limits(channel);
    fr_record_update(channel, fr_now_coarse());
    channel->set->events->connected(channel);
}

void fr_channel_attach(fr_channel *channel, fr_link *link, const fr_identity *peer)
{
    fr_assert(!channel->link || channel->link->connecting);
    if (!channel->link)
        fr_list_append(&channel->set->open, &channel->node);
    learn_peer(channel, peer);
    channel->untried = false;
    fr_channel_link_connected(channel, link);
    fr_record_introduce(channel, peer);
    fr_channel_mark_used(channel);                 /* its link may have sent a greeting */
    fr_transports_wake(&channel->set->transports); /* a sleeper has not armed this link */
}

bool fr_channel_is_sending(const fr_channel *channel)
{
    return !fr_list_empty(&channel->queue) || !fr_list_empty(&channel->written) ||
           !fr_list_empty(&channel->lent) || !fr_list_empty(&channel->credit.queue) ||
           channel->copies || (channel->link && channel->link->barrier);
}

bool fr_channel_is_idle(const fr_channel *channel)
{
    return !fr_channel_is_sending(channel) && fr_list_empty(&channel->awaiting) &&
           fr_list_empty(&channel->working) && fr_list_empty(&channel->flush.waiting) &&
           !fr_list_linked(&channel->flush.unflushed_node);
}

/* Ending */

bool fr_channel_loses_work(const fr_channel *channel)
{
    const unsigned harmless = FR_REQUEST_INTERNAL | FR_REQUEST_DECIDED | FR_REQUEST_CLOSING;
    const fr_list *lists[] = {&channel->queue,     &channel->credit.queue, &channel->behind_barrier,
                              &channel->accessing, &channel->awaiting,     &channel->working};
    for (size_t i = 0; i < fr_count_of(lists); i++) {
        fr_list_each (at, lists[i]) {
            if (!(fr_request_at(at)->flags & harmless))
                return true;
        }
    }
    return channel->in.left || fr_flush_is_unmet(channel);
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
    unsigned spared = FR_REQUEST_DECIDED | (lossy ? 0 : FR_REQUEST_CLOSING);
    while (!fr_list_empty(list)) {
        fr_request *request = fr_list_pop(list, fr_request, node);
        fr_request_complete(request, request->flags & spared ? request->result : status);
    }
}

/* A buffer that the peer or the hardware is copying cannot be handed back until that stops. */
static fr_step wait_for_copy(fr_request *request)
{
    fr_channel *channel = request->channel;
    if (fr_link_is_copying(channel->link))
        return FR_STEP_WAITING;
    fr_list_remove(&request->node);
    if (fr_list_empty(&channel->working))
        fr_channel_set_defer(channel->set, &channel->set->ended, &channel->node);
    fr_request_complete(request, channel->status);
    return FR_STEP_FINISHED;
}

/* Empties `working` into `doomed`, and refills it with the requests that are being copied. */
static void withdraw_buffers(fr_channel *channel, fr_list *doomed)
{
    fr_link *link = channel->link;
    fr_list_take(doomed, &channel->working);
    if (link->ops->withdraw)
        link->ops->withdraw(link);
    /* A batch's requests are often freed unseen, so a peer that is not stopped is waited for. */
    for (uint64_t until = fr_time_after(FR_SECOND);
         channel->flush.batched && fr_link_is_copying(link) && fr_now() < until;)
        sched_yield();
    if (!fr_link_is_copying(link))
        return;
    fr_list *lists[] = {doomed, &channel->accessing, &channel->awaiting, &channel->queue,
                        &channel->written};
    for (size_t i = 0; i < fr_count_of(lists); i++) {
        fr_list_each_safe (at, lists[i]) {
            fr_request *request = fr_request_at(at);
            bool vouches_for_batch = channel->flush.batched && lists[i] == &channel->queue;
            if (vouches_for_batch ||
                (request->flags & (FR_REQUEST_HAS_REGISTRATION | FR_REQUEST_SHARED))) {
                request->step = wait_for_copy;
                fr_list_move(&channel->working, at);
            }
        }
    }
}

void fr_channel_end(fr_channel *channel, ucs_status_t status, const char *cause)
{
    fr_channel_set *set = channel->set;
    fr_link *link = channel->link;
    if (channel->status != UCS_OK)
        return;
    fr_flush_collect_puts(channel, true);
    bool lossy = fr_channel_loses_work(channel);
    bool reported = cause && set->events->report_end(channel, status, cause, lossy);
    channel->lost_sends = cause && !link->peer_left && !fr_link_has_delivered(link, link->sent);
    lossy |= channel->lost_sends || fr_flush_has_failures(&channel->flush);
    fr_record_end(channel, status, cause, lossy);
    channel->status = status = status_for_application(channel, status);
    channel->quick_limit = channel->short_limit = 0;
    fr_list_detach(&channel->node);
    fr_list_detach(&channel->busy_node);
    fr_flush_end(channel);

    fr_list doomed;
    withdraw_buffers(channel, &doomed);
    if (fr_list_empty(&channel->working))
        fr_channel_set_defer(set, &set->ended, &channel->node);
    else
        fr_channel_mark_busy(channel);

    set->depth++;
    set->events->ended(channel, lossy, reported);
    fr_channel_abandon_body(channel, status);
    fr_list *lists[] = {&channel->lent,         &doomed,
                        &channel->accessing,    &channel->awaiting,
                        &channel->queue,        &channel->behind_barrier,
                        &channel->credit.queue, &channel->flush.waiting};
    for (size_t i = 0; i < fr_count_of(lists); i++)
        fail_all(lists[i], status, lossy);
    set->depth--;
}
