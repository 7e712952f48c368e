#include <string.h>
#include <time.h>

#include "base/log.h"
#include "transport/ofi/ofi.h"

#define RETRY_PERIOD FR_MILLISECOND
#define SHORT_LINGER (250 * FR_MILLISECOND)

static void complete(fr_ofi *ofi, const fr_fabric_completion *completion)
{
    /* Whose error it is shows later: a death on the control connection, a loss in the counts. */
    if (!completion->context) {
        fr_diag("the fabric has reported an error: %s", ofi->ops->error_text(completion->error));
        fr_ofi_ask_for_counts(ofi);
        return;
    }
    fr_ofi_work *work = fr_container_of(completion->context, fr_ofi_work, context);
    if (work->kind == FR_OFI_COPY) {
        fr_ofi_copied(work, completion->error);
        return;
    }
    if (work->kind == FR_OFI_ACCESS) {
        fr_ofi_accessed(work, completion->error);
        return;
    }
    if (work->kind == FR_OFI_PIECE) {
        fr_ofi_piece_ended(work, completion->error);
        return;
    }
    fr_ofi_packet *packet = fr_container_of(work, fr_ofi_packet, work);
    if (work->kind == FR_OFI_SEND) {
        fr_ofi_packet_sent(ofi, packet, completion->error);
    } else if (completion->error) { /* the buffer holds no packet, or only a part of one */
        fr_diag("a receive from the fabric has failed: %s",
                ofi->ops->error_text(completion->error));
        fr_list_append(&ofi->idle_receives, &work->node);
        fr_ofi_ask_for_counts(ofi);
    } else {
        packet->length = fr_min(completion->length, ofi->traits->packet_size);
        fr_ofi_packet_received(ofi, packet);
    }
}

void fr_ofi_collect_sent(fr_ofi *ofi)
{
    fr_fabric_completion found[FR_FABRIC_MOST_COMPLETIONS];
    unsigned room = FR_FABRIC_MOST_COMPLETIONS - ofi->set_aside_count;
    unsigned count = room ? ofi->ops->poll(ofi->fabric, found, room) : 0;
    for (unsigned i = 0; i < count; i++) {
        if (found[i].context &&
            fr_container_of(found[i].context, fr_ofi_work, context)->kind == FR_OFI_SEND)
            complete(ofi, &found[i]);
        else
            ofi->set_aside[ofi->set_aside_count++] = found[i];
    }
    if (ofi->armed && !ofi->sleeper_woken) /* polling may have consumed the wake-up event */
        fr_transports_write_wakeup(ofi->transport.transports);
    ofi->sleeper_woken = ofi->armed;
}

static unsigned take_completions(fr_ofi *ofi, fr_fabric_completion *completions)
{
    unsigned count = ofi->set_aside_count;
    if (!count && ofi->fabric)
        return ofi->ops->poll(ofi->fabric, completions, FR_FABRIC_MOST_COMPLETIONS);
    memcpy(completions, ofi->set_aside, count * sizeof *completions);
    ofi->set_aside_count = 0;
    return count;
}

static FR_NOINLINE unsigned service_pending(fr_ofi *ofi)
{
    unsigned count = 0;
    fr_list turn;
    fr_list_take(&turn, &ofi->idle_receives);
    while (!fr_list_empty(&turn))
        fr_ofi_post_receive(ofi, fr_list_pop(&turn, fr_ofi_packet, work.node));
    fr_list_take(&turn, &ofi->pending);
    while (!fr_list_empty(&turn))
        count += fr_ofi_service(fr_list_pop(&turn, fr_ofi_link, pending_node));
    return count;
}

/*
 * The provider's own work can consume a wake-up event and complete nothing. Reporting progress then
 * makes the application arm the worker again.
 */
static bool is_disarmed(fr_ofi *ofi, unsigned count)
{
    if (count || ofi->sleeper_woken || !fr_list_empty(&ofi->pending) ||
        (ofi->fabric && (!ofi->wakes ? !fr_timer_running(&ofi->timer) && ofi->link_count
                                     : !fr_ofi_rails_may_sleep(ofi))))
        ofi->armed = false;
    return !ofi->armed;
}

unsigned fr_ofi_poll(fr_transport *transport)
{
    fr_ofi *ofi = (fr_ofi *)transport;
    fr_fabric_completion completions[FR_FABRIC_MOST_COMPLETIONS];
    unsigned count = take_completions(ofi, completions);
    for (unsigned i = 0; i < count; i++)
        complete(ofi, &completions[i]);
    if (fr_unlikely(ofi->has_open_rails))
        count += fr_ofi_poll_rails(ofi);
    if (fr_unlikely(ofi->armed))
        count += is_disarmed(ofi, count);
    if (fr_unlikely(!fr_list_empty(&ofi->pending) || !fr_list_empty(&ofi->idle_receives))) {
        ofi->urgent = false;
        count += service_pending(ofi);
    }
    return count;
}

bool fr_ofi_arm(fr_transport *transport)
{
    fr_ofi *ofi = (fr_ofi *)transport;
    if (!ofi->fabric && !ofi->link_count)
        return true;
    bool pending = !fr_list_empty(&ofi->pending);
    if ((pending && ofi->urgent) || ofi->set_aside_count ||
        (ofi->wakes && !fr_ofi_rails_may_sleep(ofi)))
        return false;
    bool cannot_wake = ofi->fabric && !ofi->wakes && ofi->link_count;
    if ((pending || cannot_wake) && !fr_timer_running(&ofi->timer))
        fr_timer_start(&transport->transports->poller, &ofi->timer, RETRY_PERIOD);
    ofi->armed = true;
    ofi->sleeper_woken = false;
    return true;
}

/* The control connections are read directly, since the poller would accept new peers. */
static fr_ofi_link *link_with_frames_at_risk(fr_ofi *ofi)
{
    fr_ofi_link *found = NULL;
    fr_list_each (at, &ofi->links) {
        fr_ofi_link *link = fr_container_of(at, fr_ofi_link, node);
        if (fr_ofi_may_lose_frames(link))
            fr_tcp_link_read(link->control);
        if (fr_ofi_may_lose_frames(link))
            found = link;
    }
    return found;
}

static void poll_or_pause(fr_ofi *ofi)
{
    if (!fr_ofi_poll(&ofi->transport))
        nanosleep(&(struct timespec){.tv_nsec = 100 * FR_MICROSECOND}, NULL);
}

void fr_ofi_stop(fr_transport *transport)
{
    fr_ofi *ofi = (fr_ofi *)transport;
    if (!ofi->fabric || ofi->stopped)
        return;
    fr_list_each (at, &ofi->links)
        fr_ofi_withdraw(&fr_container_of(at, fr_ofi_link, node)->link);
    /* A software provider needs the peer's confirmation, which an idle peer never gives. */
    uint64_t linger = transport->transports->settings->linger;
    uint64_t deadline =
        fr_time_after(ofi->traits->autonomous ? linger : fr_min(linger, SHORT_LINGER));
    for (const fr_ofi_link *link; (link = link_with_frames_at_risk(ofi));) {
        if (fr_now() >= deadline) {
            fr_log(ofi->traits->autonomous ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DIAG,
                   "the peer at %s is not reading, and may lose the last messages sent to it",
                   link->link.peer_name);
            break;
        }
        poll_or_pause(ofi);
    }
    while (ofi->puts_copied && fr_now() < deadline)
        poll_or_pause(ofi);
    fr_ofi_leave_cards(ofi);
    ofi->ops->stop(ofi->fabric);
    fr_ofi_stop_rails(ofi);
    ofi->stopped = true;
}
