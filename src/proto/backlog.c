#include "proto/backlog.h"

#include "base/log.h"
#include "proto/rendezvous.h"
#include "worker/endpoint.h"

#define FIRST_REVIEW FR_MILLISECOND
#define RAREST_REVIEW (64 * FR_MILLISECOND)

/* How long a backlog must stand still before its budget is extended: see patience(). */
#define SHORT_PATIENCE (100 * FR_MILLISECOND)
#define LONG_PATIENCE (2 * FR_SECOND)

enum {
    FEW_OFFERS = 1024
};

static size_t budget_of(const fr_channel *channel)
{
    return (size_t)fr_usable_budget(channel->worker->context->settings.unexpected_budget);
}

static fr_message *oldest_offer(const fr_backlog *backlog)
{
    return fr_list_empty(&backlog->buffered)
               ? NULL
               : fr_container_of(backlog->buffered.next, fr_message, data);
}

static size_t room_in(const fr_channel *channel)
{
    size_t allowed = budget_of(channel) + channel->backlog.extension;
    return allowed - fr_min(allowed, channel->backlog.bytes);
}

/* Returns whether it has fetched any. */
static bool fetch_what_fits(fr_channel *channel)
{
    bool any = false;
    for (fr_message *offer;
         channel->status == UCS_OK && (offer = oldest_offer(&channel->backlog)) &&
         offer->length + FR_MESSAGE_OVERHEAD <= room_in(channel) && fr_rendezvous_prefetch(offer);)
        any = channel->backlog.sends_first = true;
    return any;
}

/* Judging whether waiting can help */

static bool has_few_offers(const fr_backlog *backlog)
{
    const fr_list *at = backlog->buffered.next;
    for (int count = 0; count < FEW_OFFERS && at != &backlog->buffered; count++)
        at = at->next;
    return at == &backlog->buffered;
}

/* What the application is seen to be waiting for. */
typedef struct {
    bool sends, receives;
} waits;

static waits find_waits(fr_worker *worker)
{
    waits found = {.receives = !fr_list_empty(&worker->posted.list) ||
                               worker->failed_probes != worker->probes_at_review};
    worker->probes_at_review = worker->failed_probes;
    fr_list_each (at, &worker->channels) {
        const fr_channel *channel = fr_container_of(at, fr_channel, node);
        found.sends |= !fr_list_empty(&channel->offers) || !fr_list_empty(&channel->held);
        found.receives |= channel->ep && !fr_list_empty(&channel->ep->stream_receives);
    }
    return found;
}

/*
 * A deadlock and a slow receiver differ only in how long they last, so the wait is short where a
 * deadlock is likely: the sender is in a flush, the receiver is itself stuck in a send, or it wants
 * something else while the sender is not merely starting sends without waiting for them.
 */
static uint64_t patience(const fr_backlog *backlog, waits application)
{
    bool likely = (backlog->waits & FR_WAITS_FOR_OFFERS) || application.sends ||
                  (application.receives && has_few_offers(backlog));
    return likely && !backlog->is_slow ? SHORT_PATIENCE : LONG_PATIENCE;
}

/* Making room */

static void report_limit(const fr_channel *channel)
{
    static atomic_bool said;
    if (!atomic_exchange(&said, true))
        fr_warn("unreceived messages have reached the limit of %zu MiB, a quarter of the memory "
                "that this process may use; the peer (%s) waits until some are received",
                fr_budget_share() / FR_MIB, channel->link->peer_name);
}

/* It is an advance: refunds resume only once the backlog is within the plain budget again. */
static void give_credit(fr_channel *channel, fr_budget budget, size_t bytes)
{
    fr_wire_credit credit = {{.type = FR_FRAME_CREDIT}, budget, bytes};
    channel->owed[budget] -= (int64_t)bytes;
    fr_channel_post(channel, &credit, sizeof credit);
}

static void extend(fr_channel *channel)
{
    fr_backlog *backlog = &channel->backlog;
    const fr_message *offer = oldest_offer(backlog);
    size_t needed = offer ? offer->length + FR_MESSAGE_OVERHEAD : 0;
    size_t wanted = backlog->bytes + fr_max(backlog->bytes, needed);
    fr_budget_extend(backlog, wanted - fr_min(wanted, budget_of(channel)));

    bool helped = fetch_what_fits(channel);
    size_t room = room_in(channel);
    backlog->at_limit = !helped;
    if (backlog->waits & FR_WAITS_FOR_CREDIT && room) {
        backlog->waits &= (uint8_t)~FR_WAITS_FOR_CREDIT;
        give_credit(channel, FR_BUDGET_STREAM, room);
    } else if (!helped) {
        report_limit(channel);
        fr_budget_shrink(backlog);
    } else if (!backlog->waits && !oldest_offer(backlog)) {
        give_credit(channel, FR_BUDGET_TAGS, room);
    }
}

/* Reviews */

static bool is_awaited(fr_backlog *backlog)
{
    if (fr_list_empty(&backlog->buffered))
        backlog->waits &= (uint8_t)~FR_WAITS_FOR_OFFERS;
    return backlog->waits || !fr_list_empty(&backlog->buffered);
}

static bool can_wait_longer(const fr_backlog *backlog)
{
    return backlog->all_patient && !backlog->waits && backlog->stalled < SHORT_PATIENCE;
}

static void review(fr_channel *channel, uint64_t period, waits application)
{
    fr_backlog *backlog = &channel->backlog;
    backlog->reviews++;
    backlog->is_slow |= backlog->drained;
    backlog->stalled = backlog->drained ? 0 : backlog->stalled + period;
    backlog->drained = false;

    /* The first period may have begun before the sender's wait did. */
    if (backlog->stalled <= period || can_wait_longer(backlog) || fetch_what_fits(channel))
        return;
    if ((backlog->waits & FR_WAITS_FOR_CREDIT) && channel->owed[FR_BUDGET_STREAM] > 0) {
        fr_channel_send_credit(channel, FR_BUDGET_STREAM);
    } else if (backlog->stalled >= patience(backlog, application)) {
        backlog->stalled = 0;
        backlog->is_slow = false;
        extend(channel);
    }
}

/* Time is counted in periods, so that none passes while the application is away computing. */
static void review_all(fr_timer *timer)
{
    fr_worker *worker = fr_container_of(timer, fr_worker, backlog_timer.timer);
    uint64_t period = worker->backlog_timer.period;
    waits application = {0};
    bool looked = false;
    fr_list turn;
    fr_list_take(&turn, &worker->backlogs);
    while (!fr_list_empty(&turn)) {
        fr_channel *channel = fr_list_pop(&turn, fr_channel, backlog.node);
        if (!is_awaited(&channel->backlog))
            continue;
        if (!looked && channel->backlog.stalled + period >= SHORT_PATIENCE) {
            application = find_waits(worker);
            looked = true;
        }
        fr_list_append(&worker->backlogs, &channel->backlog.node);
        review(channel, period, application);
    }
    if (!fr_list_empty(&worker->backlogs))
        fr_backoff_repeat(&worker->transports.poller, &worker->backlog_timer, RAREST_REVIEW);
}

/* Call it before recording what the sender waits for. */
static void watch(fr_channel *channel)
{
    fr_worker *worker = channel->worker;
    fr_backlog *backlog = &channel->backlog;
    if (channel->status != UCS_OK || is_awaited(backlog))
        return;
    backlog->reviews += FR_REVIEWS_UNTIL_OLD;
    backlog->stalled = 0;
    backlog->drained = backlog->is_slow = backlog->at_limit = false;
    if (!fr_list_linked(&backlog->node))
        fr_list_append(&worker->backlogs, &backlog->node);
    fr_backoff_start(&worker->transports.poller, &worker->backlog_timer, FIRST_REVIEW, review_all);
}

void fr_backlog_add_offer(fr_message *message)
{
    fr_channel *channel = message->channel;
    fr_list *node = &fr_message_offer(message)->node;
    if (!(message->wire_flags & FR_WIRE_BUFFERED)) {
        if (message->length || !(message->wire_flags & FR_WIRE_SYNC))
            fr_list_append(&channel->backlog.others, node);
        return;
    }
    watch(channel);
    channel->backlog.all_patient =
        (message->wire_flags & FR_WIRE_PATIENT) &&
        (channel->backlog.all_patient || fr_list_empty(&channel->backlog.buffered));
    fr_list_append(&channel->backlog.buffered, node);
    if (channel->backlog.sends_first)
        fetch_what_fits(channel);
}

fr_verdict fr_backlog_on_waiting(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    (void)body;
    fr_backlog *backlog = &channel->backlog;
    watch(channel);
    backlog->waits |= head->common.flags & (FR_WAITS_FOR_CREDIT | FR_WAITS_FOR_OFFERS);
    while ((head->common.flags & FR_WAITS_FOR_OFFERS) && !fr_list_empty(&backlog->others))
        fr_list_move(&backlog->buffered, backlog->others.next);
    return FR_TAKEN;
}
