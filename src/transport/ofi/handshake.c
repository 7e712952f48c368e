/*
 * The end that accepted the tether is the host, and the other its guest. They exchange offers, the
 * guest knocks through the fabric, and the host gives the verdict.
 *
 * A provider connects only while both ends make progress, so no clock can tell a fabric that does
 * not reach from a peer that is busy. The host gives up only after many rounds of nudges, each of
 * which shows that both ends have had their chance.
 */
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "transport/ofi/ofi.h"

#define NUDGE_PERIOD (100 * FR_MILLISECOND)

enum {
    MOST_ROUNDS = 100
};

bool fr_ofi_say(fr_ofi_link *link, const fr_ofi_note *note)
{
    fr_link *tether = link->tether ? &link->tether->link : NULL;
    if (tether && tether->ops->send(tether, note, sizeof *note, NULL, 0))
        return true;
    fr_ofi_fail(link, UCS_ERR_CONNECTION_RESET, "it has closed the connection or exited");
    return false;
}

static bool say_kind(fr_ofi_link *link, fr_ofi_note_kind kind)
{
    return fr_ofi_say(link, &(fr_ofi_note){.kind = kind});
}

static void make_offer(fr_ofi_link *link)
{
    fr_ofi_note offer = {FR_NOTE_OFFER, 0, link->id, link->key, link->ofi->traits->dialect, ""};
    memcpy(offer.name, link->ofi->name, sizeof offer.name);
    fr_ofi_say(link, &offer);
}

/* Acting on the verdict */

static void open_for_frames(fr_ofi_link *link)
{
    const fr_fabric_traits *traits = link->ofi->traits;
    link->link.connecting = link->link.blocked = false;
    link->link.caps.local = link->tether->link.caps.local;
    link->link.caps.send_limit = traits->autonomous ? traits->packet_size / 2 : 0;
    memcpy(link->link.peer_name, link->tether->link.peer_name, sizeof link->link.peer_name);
}

/* Returns the link that carries the frames from now on. */
static fr_link *follow_verdict(fr_ofi_link *link)
{
    if (link->verdict == FR_NOTE_USE_TCP)
        return &link->tether->link;
    open_for_frames(link);
    return &link->link;
}

static void hand_over_tether(fr_ofi_link *link)
{
    link->tether->link.events = &link->ofi->transports->events;
    link->tether = NULL;
}

static void seek_admission(fr_ofi_link *link)
{
    fr_transports *transports = link->ofi->transports;
    fr_admission admission = transports->admit(transports, follow_verdict(link), &link->hello);
    if (admission == FR_LINK_LATER) {
        fr_ofi_retry_later(link);
        return;
    }
    link->awaits_admission = false;
    if (admission == FR_LINK_TAKEN && link->verdict == FR_NOTE_USE_TCP)
        hand_over_tether(link);
    link->owned = admission == FR_LINK_TAKEN && link->verdict == FR_NOTE_USE_FABRIC;
    if (!link->owned)
        fr_ofi_withdraw(&link->link);
}

static void conclude(fr_ofi_link *link, fr_ofi_note_kind verdict)
{
    link->verdict = verdict;
    fr_ofi_stir(link); /* packets may have overtaken the verdict */
    if (link->awaits_admission)
        return;
    fr_link *carrier = follow_verdict(link);
    if (verdict == FR_NOTE_USE_TCP)
        hand_over_tether(link);
    link->link.events->connected(link->link.owner, carrier);
}

static void fall_back(fr_ofi_link *link, const char *why, bool tell)
{
    if (tell && !say_kind(link, FR_NOTE_USE_TCP))
        return;
    if (link->may_use_tcp) {
        fr_log(link->rounds == MOST_ROUNDS ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_INFO,
               "using tcp for the peer at %s (ofi: %s)", link->tether->link.peer_name, why);
        conclude(link, FR_NOTE_USE_TCP);
    } else {
        fr_ofi_fail(link, UCS_ERR_UNREACHABLE, "%s, and UCX_TLS at one end leaves out tcp", why);
    }
}

/* Notes */

static void hear_offer(fr_ofi_link *link, const fr_ofi_note *offer)
{
    fr_ofi *ofi = link->ofi;
    if (!fr_ofi_open(ofi)) {
        fall_back(link, "the fabric would not open here", true);
    } else if (offer->dialect != ofi->traits->dialect) {
        fall_back(link, "it uses another libfabric provider", true);
    } else if (!(link->peer = fr_ofi_hold_peer(ofi, offer->name))) {
        fall_back(link, "the provider refuses its address", true);
    } else {
        link->peer_id = offer->link;
        link->peer_key = offer->key;
        link->nudge_due = fr_time_after(NUDGE_PERIOD);
        link->knocked |= !link->is_host;
        if (!link->is_host)
            make_offer(link);
    }
}

static void hear_nudge(fr_ofi_link *link)
{
    if (link->is_host) {
        link->rounds++;
        link->nudge_due = fr_time_after(NUDGE_PERIOD);
    } else { /* the last knock may have gone down a connection that the provider had dropped */
        link->knocked = true;
        say_kind(link, FR_NOTE_NUDGE);
    }
}

/*
 * The host is silent from its verdict on, and may give it only when no nudge is unanswered, so
 * after a verdict for TCP nothing but frames is on its way in either direction.
 */
static bool hear_opening_note(fr_ofi_link *link, const fr_ofi_note *note)
{
    if (note->kind == FR_NOTE_OFFER && !link->peer)
        hear_offer(link, note);
    else if (note->kind == FR_NOTE_NUDGE && link->peer)
        hear_nudge(link);
    else if (note->kind == FR_NOTE_USE_FABRIC && link->peer && !link->is_host)
        conclude(link, FR_NOTE_USE_FABRIC);
    else if (note->kind == FR_NOTE_USE_TCP)
        fall_back(link, link->peer ? "the fabric does not reach it" : "it cannot use the fabric",
                  false);
    else
        return false;
    return true;
}

/* The packet in question may be one whose completion has yet to be collected. */
static void answer_audit(fr_ofi_link *link)
{
    fr_ofi_collect_sent(link->ofi);
    fr_ofi_say(link, &(fr_ofi_note){.kind = FR_NOTE_COUNT, .packets = link->packets_promised});
}

static void hear_note(fr_ofi_link *link, const fr_ofi_note *note)
{
    bool opening = !link->verdict && link->status == UCS_OK && !link->withdrawn;
    fr_ofi_stir(link);
    if (note->kind == FR_NOTE_FAREWELL || note->kind == FR_NOTE_FAILURE)
        fr_ofi_hear_farewell(link, note->packets, note->kind == FR_NOTE_FAREWELL);
    else if (note->kind == FR_NOTE_STILL && link->heard_farewell)
        fr_ofi_hear_still(link);
    else if (note->kind == FR_NOTE_AUDIT && !link->withdrawn)
        answer_audit(link);
    else if (note->kind == FR_NOTE_COUNT && !link->heard_farewell)
        fr_ofi_hear_count(link, note->packets);
    else if (opening && !hear_opening_note(link, note))
        fr_ofi_fail(link, UCS_ERR_IO_ERROR, "it sent a malformed note");
}

/* The tether's events. The link outlives them all, since it is freed only when attended to. */

static void tether_more(void *owner, const void *data, size_t length)
{
    fr_ofi_link *link = owner;
    if (length > sizeof link->note - link->note_length)
        return;
    memcpy((char *)&link->note + link->note_length, data, length);
    link->note_length += length;
    if (link->note_length == sizeof link->note)
        hear_note(link, &link->note);
}

static bool tether_frame(void *owner, const void *data, size_t have, size_t total)
{
    fr_ofi_link *link = owner;
    if (link->verdict == FR_NOTE_USE_TCP && link->awaits_admission)
        return false;
    link->note_length = total == sizeof link->note ? 0 : sizeof link->note;
    if (total == sizeof link->note)
        tether_more(link, data, have);
    else
        fr_ofi_fail(link, UCS_ERR_IO_ERROR, "it sent a malformed note");
    return true;
}

static void *tether_window(void *owner, size_t *length)
{
    (void)owner;
    *length = 0;
    return NULL;
}

/* A client learns only now what its server can do. */
static void tether_answered(void *owner, const fr_identity *server)
{
    fr_ofi_link *link = owner;
    if (link->withdrawn)
        return;
    if (!(server->flags & FR_WORKER_OFI))
        fall_back(link, "it does not offer the fabric", false);
    link->link.events->answered(link->link.owner, server);
}

static void tether_ended(void *owner, ucs_status_t status, const char *cause)
{
    fr_ofi_lose_tether(owner, status, cause);
}

static const fr_link_events tether_events = {.frame = tether_frame,
                                             .more = tether_more,
                                             .window = tether_window,
                                             .answered = tether_answered,
                                             .ended = tether_ended};

/* Between passes */

static void attend_as_host(fr_ofi_link *link)
{
    if (!link->spoken) {
        link->spoken = true;
        if (fr_ofi_open(link->ofi))
            make_offer(link);
        else
            fall_back(link, "the fabric would not open here", true);
    } else if (!link->peer || !link->nudge_due) {
        return;
    } else if (link->knocked) {
        if (say_kind(link, FR_NOTE_USE_FABRIC))
            conclude(link, FR_NOTE_USE_FABRIC);
    } else if (link->rounds == MOST_ROUNDS) {
        fall_back(link, "the fabric does not reach it", true);
    } else if (fr_now() < link->nudge_due) {
        fr_ofi_retry_later(link);
    } else {
        link->nudge_due = 0;
        say_kind(link, FR_NOTE_NUDGE);
    }
}

void fr_ofi_attend_opening(fr_ofi_link *link)
{
    if (!link->verdict && link->is_host)
        attend_as_host(link);
    else if (!link->verdict && link->knocked && fr_ofi_knock(link))
        link->knocked = false;
    if (link->verdict && link->awaits_admission)
        seek_admission(link);
}

/* Taking over a TCP link */

static fr_ofi_link *wrap(fr_transports *transports, fr_link *tether, bool is_host, bool may_use_tcp)
{
    fr_ofi_link *link =
        fr_ofi_link_create((fr_ofi *)fr_transport_find(transports, &fr_ofi_transport));
    if (!link)
        return NULL;
    link->tether = (fr_tcp_link *)tether;
    link->tether->link.events = &tether_events;
    tether->owner = link;
    link->is_host = is_host;
    link->may_use_tcp = may_use_tcp;
    memcpy(link->link.peer_name, tether->peer_name, sizeof tether->peer_name);
    if (is_host)
        fr_ofi_stir(link);
    return link;
}

static ucs_status_t wrap_for_owner(fr_transports *transports, fr_link **link_p, bool is_host,
                                   bool may_use_tcp)
{
    fr_ofi_link *link = wrap(transports, *link_p, is_host, may_use_tcp);
    if (!link) {
        (*link_p)->ops->close(*link_p);
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a connection");
    }
    link->owned = true;
    *link_p = &link->link;
    return UCS_OK;
}

ucs_status_t fr_ofi_connect(fr_transports *transports, fr_link **link_p, bool may_use_tcp)
{
    return wrap_for_owner(transports, link_p, false, may_use_tcp);
}

ucs_status_t fr_ofi_accept(fr_transports *transports, fr_link **link_p)
{
    return wrap_for_owner(transports, link_p, true, true);
}

fr_admission fr_ofi_admit(fr_transports *transports, fr_link *tether, const fr_greeting *hello)
{
    if (!fr_both_offer_fabric(transports, &hello->from))
        return transports->admit(transports, tether, hello);
    fr_ofi_link *link = wrap(transports, tether, true, fr_both_allow_tcp(transports, &hello->from));
    if (!link)
        return FR_LINK_LATER;
    link->hello = *hello;
    link->awaits_admission = true;
    return FR_LINK_TAKEN;
}
