#include "base/log.h"
#include "base/memory_limit.h"
#include "base/mention.h"
#include "channel/credit.h"
#include "proto/state.h"

#define FIRST_REVIEW FR_MILLISECOND
#define RAREST_REVIEW (64 * FR_MILLISECOND)

/* How long a backlog must stand still before its budget is extended: see patience(). */
#define SHORT_PATIENCE (100 * FR_MILLISECOND)
#define LONG_PATIENCE (2 * FR_SECOND)

enum {
    FEW_KEPT = 1024,
    REVIEWS_UNTIL_OLD = 2, /* so that a whole period between two reviews has passed */
};

static atomic_size_t extended; /* by all the process's channels together */

static fr_backlog *backlog_of(const fr_channel *channel)
{
    return &fr_channel_state_of(channel)->backlog;
}

/* Rounding up to a size class can double a message, so this may come to half of the memory. */
static size_t extension_limit(void)
{
    return fr_memory_limit() / 4;
}

/* Raises the extension to `wanted` if the limit has room, or else as far as it can. */
static void raise_extension(fr_backlog *backlog, size_t wanted)
{
    size_t limit = extension_limit(), total = extended, more;
    do
        more = fr_min(wanted - fr_min(wanted, backlog->extension), limit - fr_min(limit, total));
    while (!atomic_compare_exchange_weak(&extended, &total, total + more));
    backlog->extension += more;
}

/* An extension doubles what the backlog may hold, so twice its bytes is the most that it needs. */
static FR_NOINLINE void shrink_extension(fr_backlog *backlog)
{
    size_t spare = backlog->extension - fr_min(backlog->extension, 2 * backlog->bytes);
    backlog->extension -= spare;
    if (spare)
        extended -= spare;
}

void fr_backlog_enter(fr_message *message)
{
    fr_backlog *backlog = backlog_of(message->channel);
    message->review = backlog->reviews;
    if (!message->is_rts)
        backlog->bytes += message->length + FR_MESSAGE_OVERHEAD;
}

void fr_backlog_leave(fr_message *message)
{
    fr_backlog *backlog = backlog_of(message->channel);
    if (fr_likely(!message->is_rts) || fr_rendezvous_forget(message))
        backlog->bytes -= message->length + FR_MESSAGE_OVERHEAD;
    backlog->drained |= (uint16_t)(backlog->reviews - message->review) >= REVIEWS_UNTIL_OLD;
    backlog->sends_first = false;
    if (fr_unlikely(backlog->extension))
        shrink_extension(backlog);
}

bool fr_backlog_will_fetch(const fr_channel *channel)
{
    return !fr_list_empty(&backlog_of(channel)->buffered) && !backlog_of(channel)->at_limit;
}

static size_t budget_of(const fr_channel *channel)
{
    return (size_t)fr_usable_budget(channel->set->transports.settings->unexpected_budget);
}

static fr_message *oldest_rts(const fr_backlog *backlog)
{
    return fr_list_empty(&backlog->buffered)
               ? NULL
               : fr_container_of(backlog->buffered.next, fr_message, data);
}

static size_t room_in(const fr_channel *channel)
{
    size_t allowed = budget_of(channel) + backlog_of(channel)->extension;
    return allowed - fr_min(allowed, backlog_of(channel)->bytes);
}

/* Returns whether it has fetched any. */
static bool fetch_what_fits(fr_channel *channel)
{
    bool any = false;
    for (fr_message *rts; channel->status == UCS_OK && (rts = oldest_rts(backlog_of(channel))) &&
                          rts->length + FR_MESSAGE_OVERHEAD <= room_in(channel) &&
                          fr_rendezvous_prefetch(rts, &backlog_of(channel)->bytes);)
        any = backlog_of(channel)->sends_first = true;
    return any;
}

/* Judging whether waiting can help */

static bool has_few_kept(const fr_backlog *backlog)
{
    const fr_list *at = backlog->buffered.next;
    for (int count = 0; count < FEW_KEPT && at != &backlog->buffered; count++)
        at = at->next;
    return at == &backlog->buffered;
}

/* What the application is seen to be waiting for. */
typedef struct {
    bool sends, receives;
} waits;

static waits find_waits(fr_worker *worker)
{
    waits found = {.receives = !fr_list_empty(&fr_tags_of(worker)->posted.list) ||
                               fr_tags_of(worker)->failed_probes !=
                                   fr_worker_state_of(worker)->backlogs.failed_probes};
    fr_worker_state_of(worker)->backlogs.failed_probes = fr_tags_of(worker)->failed_probes;
    fr_list_each (at, &worker->channels.open) {
        const fr_channel *channel = fr_container_of(at, fr_channel, node);
        found.sends |=
            !fr_list_empty(&channel->flush.sends) || !fr_list_empty(&channel->credit.queue);
        found.receives |= fr_pairing_of(channel)->ep &&
                          !fr_list_empty(&fr_pairing_of(channel)->ep->stream_receives);
    }
    return found;
}

/*
 * A deadlock and a slow receiver differ only in how long they last, so the wait is short where a
 * deadlock is likely: the sender is in a flush, the receiver is itself stuck in a send, or it wants
 * something else while the sender is not merely starting sends without waiting for them.
 */
static uint64_t patience(const fr_channel *channel, waits application)
{
    const fr_backlog *backlog = backlog_of(channel);
    bool likely = (channel->credit.peer_waits & FR_WAITS_FOR_SENDS) || application.sends ||
                  (application.receives && has_few_kept(backlog));
    return likely && !backlog->is_slow ? SHORT_PATIENCE : LONG_PATIENCE;
}

/* Making room */

static void report_limit(const fr_channel *channel)
{
    if (fr_is_first_mention("backlog", "limit"))
        fr_warn("unreceived messages have reached the limit of %zu MiB, a quarter of the memory "
                "that this process may use; the peer (%s) waits until some are received",
                extension_limit() / FR_MIB, channel->link->peer_name);
}

/* Credit is given as an advance: refunds resume once the backlog is within the plain budget. */
static void extend(fr_channel *channel)
{
    fr_backlog *backlog = backlog_of(channel);
    const fr_message *rts = oldest_rts(backlog);
    size_t needed = rts ? rts->length + FR_MESSAGE_OVERHEAD : 0;
    size_t wanted = backlog->bytes + fr_max(backlog->bytes, needed);
    raise_extension(backlog, wanted - fr_min(wanted, budget_of(channel)));

    bool helped = fetch_what_fits(channel);
    size_t room = room_in(channel);
    backlog->at_limit = !helped;
    if (channel->credit.peer_waits & FR_WAITS_FOR_CREDIT && room) {
        fr_credit_send(channel, FR_BUDGET_STREAM, (int64_t)room);
    } else if (!helped) {
        report_limit(channel);
        shrink_extension(backlog);
    } else if (!channel->credit.peer_waits && !oldest_rts(backlog)) {
        fr_credit_send(channel, FR_BUDGET_MESSAGES, (int64_t)room);
    }
}

/* Reviews */

static bool is_awaited(fr_channel *channel)
{
    const fr_backlog *backlog = backlog_of(channel);
    if (fr_list_empty(&backlog->buffered))
        channel->credit.peer_waits &= (uint8_t)~FR_WAITS_FOR_SENDS;
    return channel->credit.peer_waits || !fr_list_empty(&backlog->buffered);
}

static bool can_wait_longer(const fr_channel *channel)
{
    const fr_backlog *backlog = backlog_of(channel);
    return backlog->all_patient && !channel->credit.peer_waits && backlog->stalled < SHORT_PATIENCE;
}

static void review(fr_channel *channel, uint64_t period, waits application)
{
    fr_backlog *backlog = backlog_of(channel);
    backlog->reviews++;
    backlog->is_slow |= backlog->drained;
    backlog->stalled = backlog->drained ? 0 : backlog->stalled + period;
    backlog->drained = false;

    /* The first period may have begun before the sender's wait did. */
    if (backlog->stalled <= period || can_wait_longer(channel) || fetch_what_fits(channel))
        return;
    if ((channel->credit.peer_waits & FR_WAITS_FOR_CREDIT) &&
        channel->credit.owed[FR_BUDGET_STREAM] > 0) {
        fr_credit_send(channel, FR_BUDGET_STREAM, channel->credit.owed[FR_BUDGET_STREAM]);
    } else if (backlog->stalled >= patience(channel, application)) {
        backlog->stalled = 0;
        backlog->is_slow = false;
        extend(channel);
    }
}

/* Time is counted in periods, so that none passes while the application is away computing. */
static void review_all(fr_timer *timer)
{
    fr_backlog_set *set = fr_container_of(timer, fr_backlog_set, timer.timer);
    fr_worker *worker = &fr_container_of(set, fr_worker_state, backlogs)->worker;
    uint64_t period = set->timer.period;
    waits application = {0};
    bool looked = false;
    fr_list turn;
    fr_list_take(&turn, &set->watched);
    while (!fr_list_empty(&turn)) {
        fr_channel *channel = &fr_list_pop(&turn, fr_channel_state, backlog.node)->paired.channel;
        if (!is_awaited(channel))
            continue;
        if (!looked && backlog_of(channel)->stalled + period >= SHORT_PATIENCE) {
            application = find_waits(worker);
            looked = true;
        }
        fr_list_append(&set->watched, &backlog_of(channel)->node);
        review(channel, period, application);
    }
    if (!fr_list_empty(&set->watched))
        fr_backoff_repeat(&worker->channels.transports.poller, &set->timer, RAREST_REVIEW);
}

/* Call it before recording what the sender waits for. */
static void watch(fr_channel *channel)
{
    fr_backlog_set *set = &fr_shared_state_of(channel)->backlogs;
    fr_backlog *backlog = backlog_of(channel);
    if (channel->status != UCS_OK || is_awaited(channel))
        return;
    backlog->reviews += REVIEWS_UNTIL_OLD;
    backlog->stalled = 0;
    backlog->drained = backlog->is_slow = backlog->at_limit = false;
    fr_list_ensure(&set->watched, &backlog->node);
    fr_backoff_start(&channel->set->transports.poller, &set->timer, FIRST_REVIEW, review_all);
}

void fr_backlog_add_rts(fr_message *message)
{
    fr_channel *channel = message->channel;
    fr_list *node = &fr_message_rts(message)->node;
    if (!(message->wire_flags & FR_RTS_BUFFERED)) {
        if (message->length || !(message->wire_flags & FR_RTS_SYNC))
            fr_list_append(&backlog_of(channel)->others, node);
        return;
    }
    watch(channel);
    backlog_of(channel)->all_patient =
        (message->wire_flags & FR_RTS_PATIENT) &&
        (backlog_of(channel)->all_patient || fr_list_empty(&backlog_of(channel)->buffered));
    fr_list_append(&backlog_of(channel)->buffered, node);
    if (backlog_of(channel)->sends_first)
        fetch_what_fits(channel);
}

fr_verdict fr_backlog_on_waiting(fr_channel *channel, const fr_arrival *frame)
{
    uint8_t flags = ((const fr_wire_common *)frame->head)->flags;
    fr_backlog *backlog = backlog_of(channel);
    watch(channel);
    channel->credit.peer_waits |= flags & (FR_WAITS_FOR_CREDIT | FR_WAITS_FOR_SENDS);
    while ((flags & FR_WAITS_FOR_SENDS) && !fr_list_empty(&backlog->others))
        fr_list_move(&backlog->buffered, backlog->others.next);
    return FR_TAKEN;
}
