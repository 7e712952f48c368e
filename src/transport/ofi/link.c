/*
 * The control connection and the fabric are separate paths, so news of an end can overtake the last
 * packets. A goodbye says how many to wait for. A death is reported once the fabric has been quiet
 * for DRAIN_TIME.
 */
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "base/system.h"
#include "transport/ofi/ofi.h"

#define DRAIN_TIME (50 * FR_MILLISECOND)
/* A provider reports the failure of what it holds for a dead peer within this, or never. */
#define PROVIDER_TIMEOUT (10 * FR_SECOND)

enum {
    DRAIN_PASSES = 16 /* time alone proves nothing if the program seldom makes progress */
};

void fr_ofi_retry_later(fr_ofi_link *link)
{
    fr_list_ensure(&link->ofi->pending, &link->pending_node);
    if (link->ofi->armed && !fr_timer_running(&link->ofi->timer))
        fr_transports_write_wakeup(link->ofi->transport.transports);
}

void fr_ofi_schedule(fr_ofi_link *link)
{
    link->ofi->urgent = true;
    fr_ofi_retry_later(link);
}

/* Reporting the end */

void fr_ofi_fail(fr_ofi_link *link, ucs_status_t status, const char *format, ...)
{
    fr_ofi_schedule(link);
    if (link->status != UCS_OK)
        return;
    link->status = status;
    va_list values;
    va_start(values, format);
    vsnprintf(link->cause, sizeof link->cause, format, values);
    va_end(values);
}

static bool quiet_for(const fr_ofi_link *link, uint64_t time)
{
    return link->quiet_since && link->quiet_passes >= DRAIN_PASSES &&
           fr_now() - link->quiet_since >= time;
}

static void count_quiet_pass(fr_ofi_link *link)
{
    if (!link->quiet_since) {
        link->quiet_since = fr_now();
        link->quiet_passes = 0;
    }
    link->quiet_passes += link->quiet_passes < DRAIN_PASSES;
}

static bool has_grants(const fr_ofi_link *link)
{
    return !fr_list_empty(&link->grants);
}

static bool has_copies(const fr_ofi_link *link)
{
    return !fr_list_empty(&link->copies) || link->lent;
}

/* Even once the peer has stopped copying, what it has written may still be on its way. */
static bool is_copying(fr_link *base)
{
    const fr_ofi_link *link = (fr_ofi_link *)base;
    bool quiesced = (link->got_quiesced || link->control_lost) && quiet_for(link, DRAIN_TIME);
    return !link->ofi->stopped && (has_copies(link) || (has_grants(link) && !quiesced));
}

static bool has_all_packets(const fr_ofi_link *link)
{
    return (int32_t)(link->packets_received - link->packets_due) >= 0;
}

/* Packets that did arrive complete their frames first, so that no send fails needlessly. */
static bool is_end_due(const fr_ofi_link *link)
{
    if (link->link.connecting || link->corrupt)
        return true;
    if (fr_ofi_is_stalled(link))
        return false;
    if (!link->got_goodbye)
        return quiet_for(link, DRAIN_TIME);
    uint64_t linger = link->ofi->transport.transports->settings->linger;
    if (!has_all_packets(link))
        return quiet_for(link, fr_max(linger, FR_SECOND));
    return (!link->packets_in_flight && !link->frames_done && !has_copies(link) &&
            !link->peer->inlet.posted) ||
           quiet_for(link, DRAIN_TIME);
}

static void report_end(fr_ofi_link *link)
{
    if (link->got_goodbye && !has_all_packets(link) && !link->corrupt) {
        link->status = UCS_ERR_ENDPOINT_TIMEOUT;
        snprintf(link->cause, sizeof link->cause, "the fabric has lost its last messages");
    }
    fr_ofi_withdraw(&link->link);
    link->awaits_admission = false;
    if (link->owned)
        link->link.events->ended(link->link.owner, link->status, link->cause);
}

/* Finding a lost packet */

void fr_ofi_ask_for_counts(fr_ofi *ofi)
{
    fr_list_each (at, &ofi->links) {
        fr_ofi_link *link = fr_container_of(at, fr_ofi_link, node);
        if (link->decision == FR_OFI_USE_FABRIC && !fr_ofi_is_ending(link))
            fr_ofi_send_control(link, FR_OFI_ASK_COUNT);
    }
}

static void check_count(fr_ofi_link *link)
{
    if ((int32_t)(link->packets_begun - link->packets_due) >= 0) {
        link->checking_count = false;
        link->quiet_since = 0;
        return;
    }
    count_quiet_pass(link);
    if (quiet_for(link, PROVIDER_TIMEOUT) && !fr_ofi_is_stalled(link))
        fr_ofi_fail(link, UCS_ERR_IO_ERROR, "the fabric has lost a packet");
    fr_ofi_retry_later(link);
}

/* Withdrawing */

/*
 * A peer that has lost the control connection gives granted memory back to its application, where
 * a cached key may still reach it. Whether it has is not known until that connection has resumed.
 */
bool fr_ofi_may_use_grants(fr_ofi_link *link)
{
    const fr_flow *flow = link->control->main;
    if (flow && !flow->error && !flow->awaits_key && link->control->ending.status == UCS_OK &&
        !fr_fd_poll(flow->watch.fd, POLLRDHUP, 0))
        return true;
    fr_ofi_retry_later(link);
    return false;
}

/* A control connection that refuses it, and then resumes after all, is given it again. */
static void say_goodbye(fr_ofi_link *link)
{
    if (link->decision != FR_OFI_USE_FABRIC || !link->control || link->control_lost ||
        link->sent_goodbye)
        return;
    bool failed = link->status != UCS_OK && !link->got_goodbye;
    link->sent_goodbye = fr_ofi_send_control(link, failed ? FR_OFI_FAILURE : FR_OFI_GOODBYE);
}

void fr_ofi_withdraw(fr_link *base)
{
    fr_ofi_link *link = (fr_ofi_link *)base;
    link->withdrawn = link->link.blocked = true;
    say_goodbye(link);
    fr_ofi_schedule(link);
}

static void close_control(fr_ofi_link *link)
{
    if (link->control)
        link->control->link.ops->close(&link->control->link);
    link->control = NULL;
}

bool fr_ofi_may_lose_frames(fr_ofi_link *link)
{
    return link->control && !link->got_goodbye && !link->control_lost &&
           !fr_ofi_has_delivered(&link->link, link->link.sent);
}

/* A software provider could go on with the peer's accesses whenever this worker makes progress. */
static bool must_keep_control(fr_ofi_link *link)
{
    const fr_ofi *ofi = link->ofi;
    return has_grants(link) || fr_ofi_may_lose_frames(link) ||
           (ofi->named_inlet && ofi->access_traits.in_software &&
            link->decision == FR_OFI_USE_FABRIC && !link->got_quiesced);
}

void fr_ofi_link_free(fr_ofi_link *link)
{
    fr_ofi *ofi = link->ofi;
    close_control(link);
    fr_ofi_clear_reorder_queue(link);
    fr_ofi_abandon_copies(link);
    fr_ofi_end_questions(link);
    while (!fr_list_empty(&link->in_flight))
        fr_list_pop(&link->in_flight, fr_ofi_work, node)->link = NULL;
    if (link->peer)
        fr_ofi_release_peer(ofi, link->peer);
    fr_id_remove(&ofi->ids, link->id);
    fr_list_detach(&link->node);
    fr_list_detach(&link->pending_node);
    fr_transport_want_polling(&ofi->transport, --ofi->link_count);
    free(link);
}

/* The control connection stays while either end may be copying, so its loss then means a death. */
static void finish_with_control(fr_ofi_link *link)
{
    if (has_copies(link) || !link->control)
        return;
    if (link->control_lost || !must_keep_control(link)) {
        close_control(link);
    } else if (!link->sent_quiesced) {
        link->sent_quiesced = fr_ofi_send_control(link, FR_OFI_QUIESCED);
    }
}

static void service_withdrawn(fr_ofi_link *link)
{
    bool provider_is_busy = link->packets_in_flight || has_copies(link);
    if (link->control_lost && provider_is_busy && quiet_for(link, PROVIDER_TIMEOUT)) {
        fr_ofi_abandon_copies(link);
        link->lent = 0;
        provider_is_busy = false;
    }
    say_goodbye(link);
    finish_with_control(link);
    if (!link->owned && !link->control && !provider_is_busy)
        fr_ofi_link_free(link);
    else if (link->control_lost || (link->got_quiesced && has_grants(link)))
        fr_ofi_retry_later(link);
}

unsigned fr_ofi_service(fr_ofi_link *link)
{
    if (!fr_ofi_is_ending(link))
        fr_ofi_service_handshake(link);
    unsigned count = fr_ofi_service_packets(link);
    fr_ofi_service_copies(link);
    fr_ofi_service_paths(link);
    count += fr_ofi_service_stripes(link);
    fr_ofi_service_accesses(link);
    if (link->status != UCS_OK)
        count_quiet_pass(link);
    else if (link->checking_count && !link->withdrawn)
        check_count(link);

    if (link->withdrawn) {
        service_withdrawn(link);
    } else if (link->status != UCS_OK && is_end_due(link)) {
        report_end(link);
        count++;
    } else if (link->status != UCS_OK) {
        fr_ofi_retry_later(link);
    }
    return count;
}

/* Life cycle */

/* The last words leave at once, since this worker may make no more progress. */
static void ofi_close(fr_link *base)
{
    fr_ofi_link *link = (fr_ofi_link *)base;
    link->owned = false;
    fr_ofi_withdraw(&link->link);
    finish_with_control(link);
}

static bool peer_has_gone(fr_link *base)
{
    fr_ofi_link *link = (fr_ofi_link *)base;
    return link->status != UCS_OK ||
           (link->control && link->control->link.ops->peer_has_gone(&link->control->link));
}

/* Only the control connection resumes, and its interface carries no data. */
static void describe(const fr_link *base, fr_link_condition *condition)
{
    const fr_ofi_link *link = (const fr_ofi_link *)base;
    if (link->control) {
        fr_link_condition control = fr_link_describe(&link->control->link);
        condition->resumes = control.resumes;
        condition->resuming = control.resuming;
    }
    fr_link_condition_add(condition, base->device);
    for (unsigned rail = 1; link->peer && link->peer->paths && rail < link->ofi->rail_count;
         rail++) {
        if (link->peer->paths[rail].up)
            fr_link_condition_add(condition, link->ofi->choice.further.offers[rail - 1].device);
    }
}

static const fr_link_ops ofi_ops = {.send = fr_ofi_send,
                                    .write = fr_ofi_write,
                                    .peer_has_gone = peer_has_gone,
                                    .has_delivered = fr_ofi_has_delivered,
                                    .write_ahead = fr_ofi_write_ahead,
                                    .close = ofi_close,
                                    .describe = describe,
                                    .put = fr_ofi_put,
                                    .grant = fr_ofi_grant,
                                    .withdraw = fr_ofi_withdraw,
                                    .is_copying = is_copying,
                                    .expose = fr_ofi_expose,
                                    .suits_access = fr_ofi_suits_access,
                                    .prepare_access = fr_ofi_prepare_access,
                                    .start_access = fr_ofi_start_access,
                                    .copies_put = fr_ofi_copies_put};

static const fr_link_caps ofi_caps = {.ucx_name = "ofi",
                                      .latency = 2e-6F,
                                      .bandwidth = 1e10F,
                                      .rendezvous_from = 32 * FR_KIB,
                                      .needs_registration = true};

fr_ofi_link *fr_ofi_link_create(fr_ofi *ofi)
{
    fr_ofi_link *link = calloc(1, sizeof *link);
    if (!link || !(link->id = fr_id_add(&ofi->ids, link))) {
        free(link);
        return NULL;
    }
    link->link = (fr_link){.ops = &ofi_ops,
                           .events = &ofi->transport.transports->events,
                           .caps = ofi_caps,
                           .transport = &ofi->transport,
                           .blocked = true,
                           .connecting = true,
                           .device = ofi->traits->device};
    link->ofi = ofi;
    link->key = fr_random();
    FR_LISTS_INIT(&link->in_flight, &link->reorder_queue, &link->copies, &link->grants,
                  &link->striping.waiting, &link->striping.finished, &link->pending_node);
    fr_list_append(&ofi->links, &link->node);
    fr_transport_want_polling(&ofi->transport, ++ofi->link_count);
    return link;
}
