#include "channel/barrier.h"
#include "channel/credit.h"

static void link_written(void *owner, unsigned frames)
{
    fr_channel *channel = owner;
    if (channel->status == UCS_OK)
        fr_channel_write_queue(channel, frames);
}

static void link_may_access(void *owner)
{
    fr_barrier_review(owner);
}

static void link_ended(void *owner, ucs_status_t status, const char *cause)
{
    fr_channel_end(owner, status, cause);
}

ucs_status_t fr_channel_set_open(fr_channel_set *set, const fr_channel_events *events, bool sleeps)
{
    set->events = events;
    set->refund_at = fr_usable_budget(set->transports.settings->unexpected_budget) / 4;
    FR_LISTS_INIT(&set->busy, &set->open, &set->ended, &set->flush.used, &set->flush.unflushed,
                  &set->flush.watched);
    fr_timer_init(&set->flush.timer.timer, NULL);
    set->transports.events = (fr_link_events){.frame = events->frame,
                                              .more = fr_channel_link_more,
                                              .window = fr_channel_link_window,
                                              .answered = fr_channel_link_answered,
                                              .connected = fr_channel_link_connected,
                                              .written = link_written,
                                              .copied = fr_channel_link_copied,
                                              .accessed = events->accessed,
                                              .may_access = link_may_access,
                                              .ended = link_ended};
    return fr_transports_open(&set->transports, sleeps);
}

FR_NOINLINE unsigned fr_channel_set_advance(fr_channel_set *set)
{
    unsigned count = 0;
    fr_list turn;
    fr_list_take(&turn, &set->busy);
    while (!fr_list_empty(&turn))
        count += fr_channel_advance(fr_list_pop(&turn, fr_channel, busy_node));
    return count;
}

/* An ended channel may await a copy that cannot be stopped. Only hardware's raises an event. */
static bool is_blocked(const fr_channel *channel)
{
    if (channel->status != UCS_OK)
        return channel->link->caps.needs_registration && fr_link_is_copying(channel->link);
    return fr_list_empty(&channel->working) && fr_list_empty(&channel->lent) &&
           !fr_flush_has_delegated(&channel->flush) && fr_channel_queue_is_blocked(channel);
}

bool fr_channel_set_is_blocked(const fr_channel_set *set)
{
    fr_list_each (at, &set->busy) {
        if (!is_blocked(fr_container_of(at, fr_channel, busy_node)))
            return false;
    }
    return true;
}

static void close_ended(fr_channel_set *set)
{
    while (!fr_list_empty(&set->ended)) {
        fr_channel *channel = fr_list_pop(&set->ended, fr_channel, node);
        fr_assert(fr_list_empty(&channel->queue) && fr_list_empty(&channel->awaiting) &&
                  fr_list_empty(&channel->working));
        fr_link_close(channel->link, channel->frames_received);
        channel->link = NULL;
        fr_channel_drop(channel);
    }
}

void fr_channel_set_reap(fr_channel_set *set)
{
    if (!set->depth)
        close_ended(set);
}

void fr_channel_set_end_all(fr_channel_set *set)
{
    while (!fr_list_empty(&set->open))
        fr_channel_end(fr_list_first(&set->open, fr_channel, node), UCS_ERR_CANCELED, NULL);
    fr_transports_stop(&set->transports);
    while (!fr_list_empty(&set->busy)) {
        if (!fr_channel_set_advance(set))
            nanosleep(&(struct timespec){.tv_nsec = 100 * FR_MICROSECOND}, NULL);
    }
    close_ended(set);
}
