/*
 * The tether and the fabric are separate paths, so news of an end can overtake the last packets. A
 * farewell says how many to wait for. A death says nothing, and is reported once the fabric has
 * been quiet for a moment.
 */
#include <stdarg.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "base/system.h"
#include "transport/ofi/ofi.h"

#define SETTLING_TIME (50 * FR_MILLISECOND)
/* A provider reports the failure of what it holds for a dead peer within this, or never. */
#define PROVIDER_PATIENCE (10 * FR_SECOND)

enum {
    SETTLING_PASSES = 16 /* for a program that calls seldom */
};

void fr_ofi_retry_later(fr_ofi_link *link)
{
    if (!fr_list_linked(&link->restless_node))
        fr_list_append(&link->ofi->restless, &link->restless_node);
    if (link->ofi->armed && !fr_timer_running(&link->ofi->timer))
        fr_transports_write_wakeup(link->ofi->transports);
}

void fr_ofi_stir(fr_ofi_link *link)
{
    link->ofi->stirred = true;
    fr_ofi_retry_later(link);
}

/* News of an end */

void fr_ofi_fail(fr_ofi_link *link, ucs_status_t status, const char *format, ...)
{
    fr_ofi_stir(link);
    if (link->status != UCS_OK)
        return;
    link->status = status;
    va_list values;
    va_start(values, format);
    vsnprintf(link->cause, sizeof link->cause, format, values);
    va_end(values);
}

void fr_ofi_hear_farewell(fr_ofi_link *link, uint32_t packets_due, bool orderly)
{
    link->heard_farewell = true;
    link->link.peer_left = orderly;
    link->packets_due = packets_due;
    fr_ofi_fail(link, UCS_ERR_CONNECTION_RESET,
                orderly ? "it has closed the connection or exited"
                        : "the connection has failed at its end");
}

void fr_ofi_hear_still(fr_ofi_link *link)
{
    link->heard_still = true;
    link->quiet_since = 0;
}

void fr_ofi_lose_tether(fr_ofi_link *link, ucs_status_t status, const char *cause)
{
    link->tether_lost = true;
    link->quiet_since = 0;
    fr_ofi_fail(link, status, "%s", cause);
}

static bool quiet_for(const fr_ofi_link *link, uint64_t time)
{
    return link->quiet_since && link->quiet_passes >= SETTLING_PASSES &&
           fr_now() - link->quiet_since >= time;
}

static void count_quiet_pass(fr_ofi_link *link)
{
    if (!link->quiet_since) {
        link->quiet_since = fr_now();
        link->quiet_passes = 0;
    }
    link->quiet_passes += link->quiet_passes < SETTLING_PASSES;
}

/* What the peer has finished writing may still be on its way. */
bool fr_ofi_peer_is_still(const fr_ofi_link *link)
{
    return (link->heard_still || link->tether_lost) && quiet_for(link, SETTLING_TIME);
}

static bool has_all_packets(const fr_ofi_link *link)
{
    return link->heard_farewell && (int32_t)(link->packets_received - link->packets_due) >= 0;
}

/* Packets that did arrive complete their frames first, so that no send fails needlessly. */
static bool is_end_due(const fr_ofi_link *link)
{
    if (link->link.connecting || link->deaf)
        return true;
    if (fr_ofi_is_stalled(link))
        return false;
    if (!link->heard_farewell)
        return quiet_for(link, SETTLING_TIME);
    if (!has_all_packets(link))
        return quiet_for(link, fr_max(link->ofi->transports->settings->linger, FR_SECOND));
    return (!link->packets_in_flight && !link->frames_done && fr_list_empty(&link->copies)) ||
           quiet_for(link, SETTLING_TIME);
}

static void report_end(fr_ofi_link *link)
{
    if (link->heard_farewell && !has_all_packets(link) && !link->deaf) {
        link->status = UCS_ERR_ENDPOINT_TIMEOUT;
        snprintf(link->cause, sizeof link->cause, "the fabric has lost its last messages");
    }
    fr_ofi_withdraw(&link->link);
    link->awaits_admission = false;
    if (link->owned)
        link->link.events->ended(link->link.owner, link->status, link->cause);
}

/* Audits */

void fr_ofi_audit_links(fr_ofi *ofi)
{
    fr_list_each (at, &ofi->links) {
        fr_ofi_link *link = fr_container_of(at, fr_ofi_link, node);
        if (link->verdict == FR_NOTE_USE_FABRIC && link->status == UCS_OK && !link->withdrawn)
            fr_ofi_say(link, &(fr_ofi_note){.kind = FR_NOTE_AUDIT});
    }
}

void fr_ofi_hear_count(fr_ofi_link *link, uint32_t packets_due)
{
    link->audited = true;
    link->packets_due = packets_due;
    link->quiet_since = 0;
}

static void attend_audit(fr_ofi_link *link)
{
    if ((int32_t)(link->packets_heard - link->packets_due) >= 0) {
        link->audited = false;
        link->quiet_since = 0;
        return;
    }
    count_quiet_pass(link);
    if (quiet_for(link, PROVIDER_PATIENCE) && !fr_ofi_is_stalled(link))
        fr_ofi_fail(link, UCS_ERR_IO_ERROR, "the fabric has lost a packet");
    fr_ofi_retry_later(link);
}

/* Leaving */

static void say_farewell(fr_ofi_link *link)
{
    if (link->said_farewell || !link->verdict || !link->tether)
        return;
    link->said_farewell = true;
    bool failed = link->status != UCS_OK && !link->heard_farewell;
    fr_ofi_say(link, &(fr_ofi_note){.kind = failed ? FR_NOTE_FAILURE : FR_NOTE_FAREWELL,
                                    .packets = link->packets_promised});
}

void fr_ofi_withdraw(fr_link *base)
{
    fr_ofi_link *link = (fr_ofi_link *)base;
    link->withdrawn = link->link.blocked = true;
    if (link->verdict == FR_NOTE_USE_FABRIC)
        say_farewell(link);
    fr_ofi_stir(link);
}

static void close_tether(fr_ofi_link *link)
{
    if (link->tether)
        link->tether->link.ops->close(&link->tether->link);
    link->tether = NULL;
}

static bool peer_has_left(const fr_ofi_link *link)
{
    return link->heard_farewell || link->tether_lost;
}

static bool has_delivered(fr_link *base, uint64_t sent)
{
    const fr_ofi_link *link = (fr_ofi_link *)base;
    size_t unseen = link->ofi->traits->autonomous ? 0 : FR_OFI_SURELY_BUFFERED;
    /* A peer that closes the link has had all that it wants, though it may not have said so. */
    return sent <= link->bytes_confirmed + unseen || base->peer_left;
}

bool fr_ofi_may_lose_frames(fr_ofi_link *link)
{
    return link->tether && !peer_has_left(link) && !has_delivered(&link->link, link->link.sent);
}

void fr_ofi_link_free(fr_ofi_link *link)
{
    fr_ofi *ofi = link->ofi;
    close_tether(link);
    fr_ofi_discard_backlog(link);
    fr_ofi_abandon_copies(link);
    while (!fr_list_empty(&link->in_flight))
        fr_list_pop(&link->in_flight, fr_ofi_work, node)->link = NULL;
    if (link->peer)
        fr_ofi_drop_peer(ofi, link->peer);
    fr_id_remove(&ofi->ids, link->id);
    fr_list_detach(&link->node);
    fr_list_detach(&link->restless_node);
    fr_transport_want_polling(&ofi->transport, --ofi->link_count);
    free(link);
}

static void say_still(fr_ofi_link *link)
{
    if (!link->said_still)
        fr_ofi_say(link, &(fr_ofi_note){.kind = FR_NOTE_STILL});
    link->said_still = true;
}

/* The tether stays while either end could be copying, so that its loss always means a death. */
static void attend_withdrawn(fr_ofi_link *link)
{
    bool provider_is_busy = link->packets_in_flight || !fr_list_empty(&link->copies);
    if (link->tether_lost && provider_is_busy && quiet_for(link, PROVIDER_PATIENCE)) {
        fr_ofi_abandon_copies(link);
        provider_is_busy = false;
    }
    if (fr_list_empty(&link->copies) && link->tether) {
        if (link->tether_lost || !(link->loans || fr_ofi_may_lose_frames(link)))
            close_tether(link);
        else
            say_still(link);
    }
    if (!link->owned && !link->tether && !provider_is_busy)
        fr_ofi_link_free(link);
    else if (link->tether_lost || (link->heard_still && link->loans))
        fr_ofi_retry_later(link);
}

unsigned fr_ofi_attend(fr_ofi_link *link)
{
    if (link->status == UCS_OK && !link->withdrawn)
        fr_ofi_attend_opening(link);
    unsigned count = fr_ofi_attend_packets(link);
    fr_ofi_attend_copies(link);
    if (link->status != UCS_OK)
        count_quiet_pass(link);
    else if (link->audited && !link->withdrawn)
        attend_audit(link);

    if (link->withdrawn) {
        attend_withdrawn(link);
    } else if (link->status != UCS_OK && is_end_due(link)) {
        report_end(link);
        count++;
    } else if (link->status != UCS_OK) {
        fr_ofi_retry_later(link);
    }
    return count;
}

/* Life cycle */

/* The peer hears at once, even if this worker makes no more progress. */
static void ofi_close(fr_link *base)
{
    fr_ofi_link *link = (fr_ofi_link *)base;
    link->owned = false;
    fr_ofi_withdraw(&link->link);
    if (!fr_ofi_may_lose_frames(link))
        close_tether(link);
}

static bool peer_has_gone(fr_link *base)
{
    fr_ofi_link *link = (fr_ofi_link *)base;
    return link->status != UCS_OK ||
           (link->tether && link->tether->link.ops->peer_has_gone(&link->tether->link));
}

static const fr_link_ops ofi_ops = {.send = fr_ofi_send,
                                    .write = fr_ofi_write,
                                    .peer_has_gone = peer_has_gone,
                                    .has_delivered = has_delivered,
                                    .write_ahead = fr_ofi_write_ahead,
                                    .close = ofi_close,
                                    .put = fr_ofi_put,
                                    .get = fr_ofi_get,
                                    .grant = fr_ofi_grant,
                                    .withdraw = fr_ofi_withdraw,
                                    .is_copying = fr_ofi_is_copying};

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
                           .events = &ofi->transports->events,
                           .caps = ofi_caps,
                           .transport = &ofi->transport,
                           .blocked = true,
                           .connecting = true,
                           .device = ofi->traits->device};
    link->link.caps.registers_devices = ofi->traits->device_memory;
    link->ofi = ofi;
    link->key = fr_random();
    fr_list *lists[] = {&link->in_flight, &link->backlog, &link->copies, &link->restless_node};
    for (size_t i = 0; i < fr_count_of(lists); i++)
        fr_list_init(lists[i]);
    fr_list_append(&ofi->links, &link->node);
    fr_transport_want_polling(&ofi->transport, ++ofi->link_count);
    return link;
}
