/*
 * The end that accepted the control connection is passive, and the other active. They exchange
 * addresses, the active end sends a probe through the fabric, and the passive end decides.
 *
 * A provider connects only while both ends make progress, so no timeout can tell a fabric that does
 * not reach from a peer that is busy. The passive end gives up only after many pings have been
 * answered, each of which shows that both ends have made progress.
 */
#include <string.h>

#include "base/log.h"
#include "transport/ofi/ofi.h"

#define PING_PERIOD (100 * FR_MILLISECOND)

enum {
    MOST_ROUNDS = 100
};

static bool send_message(fr_ofi_link *link, const void *message)
{
    if (link->control && fr_tcp_post(link->control, message, sizeof(fr_ofi_message)))
        return true;
    fr_ofi_fail(link, UCS_ERR_CONNECTION_RESET, FR_CLOSED_TEXT);
    return false;
}

bool fr_ofi_send_control(fr_ofi_link *link, fr_ofi_message_kind kind)
{
    fr_ofi_message message = {.kind = kind};
    if (kind == FR_OFI_ADDRESS) {
        message = (fr_ofi_message){kind, 0, link->id, link->key, link->ofi->traits->protocol, ""};
        memcpy(message.name, link->ofi->name, sizeof message.name);
    } else if (kind == FR_OFI_GOODBYE || kind == FR_OFI_FAILURE || kind == FR_OFI_COUNT) {
        message.packets = link->packets_committed;
    } else if (kind == FR_OFI_USE_TCP && link->ofi->fabric) {
        message.protocol = link->ofi->traits->protocol;
    } else if (kind == FR_OFI_INLET &&
               link->ofi->ops->open_inlet(link->ofi->fabric, message.name)) {
        memset(message.name, 0, sizeof message.name);
    }
    return send_message(link, &message);
}

void fr_ofi_send_note(fr_ofi_link *link, const fr_ofi_rail_note *note)
{
    send_message(link, note);
}

/* Acting on the decision */

/* Returns the link that carries the frames from now on. */
static fr_link *apply_decision(fr_ofi_link *link)
{
    if (link->decision == FR_OFI_USE_TCP)
        return &link->control->link;
    const fr_fabric_traits *traits = link->ofi->traits;
    link->link.connecting = link->link.blocked = false;
    link->link.caps.orders_accesses = link->ofi->access_traits.ordered;
    link->link.caps.local = link->control->link.caps.local;
    link->link.caps.send_limit = fr_ofi_send_limit(traits);
    link->link.caps.device_types = traits->device_types;
    link->link.why_staged = traits->why_staged;
    memcpy(link->link.peer_name, link->control->link.peer_name, sizeof link->link.peer_name);
    return &link->link;
}

static void hand_over_control(fr_ofi_link *link)
{
    link->control->link.events = &link->ofi->transport.transports->events;
    link->control = NULL;
}

static void seek_admission(fr_ofi_link *link)
{
    fr_transports *transports = link->ofi->transport.transports;
    fr_admission admission = transports->admit(transports, apply_decision(link), &link->hello);
    if (admission == FR_LINK_LATER) {
        fr_ofi_retry_later(link);
        return;
    }
    link->awaits_admission = false;
    if (admission == FR_LINK_TAKEN && link->decision == FR_OFI_USE_TCP)
        hand_over_control(link);
    link->owned = admission == FR_LINK_TAKEN && link->decision == FR_OFI_USE_FABRIC;
    if (!link->owned)
        fr_ofi_withdraw(&link->link);
}

static void decide(fr_ofi_link *link, fr_ofi_message_kind decision)
{
    fr_assert(!link->decision);
    link->decision = decision;
    fr_ofi_schedule(link); /* packets may have overtaken the decision */
    if (link->awaits_admission)
        return;
    fr_link *carrier = apply_decision(link);
    if (decision == FR_OFI_USE_TCP)
        hand_over_control(link);
    link->link.events->connected(link->link.owner, carrier);
}

static void fall_back(fr_ofi_link *link, const char *why, bool tell)
{
    if (tell && !fr_ofi_send_control(link, FR_OFI_USE_TCP))
        return;
    if (link->may_use_tcp) {
        fr_link *control = &link->control->link;
        fr_info("using tcp for the peer at %s (ofi: %s)", control->peer_name, why);
        if (link->rounds == MOST_ROUNDS) /* that took ten seconds, with or without a card */
            fr_ofi_warn_of_tcp(control, why);
        else
            fr_ofi_explain_tcp(link->ofi->transport.transports, control, why);
        decide(link, FR_OFI_USE_TCP);
    } else {
        fr_ofi_fail(link, UCS_ERR_UNREACHABLE, "%s, and UCX_TLS at one end leaves out tcp", why);
    }
}

/* Control messages */

static const char other_provider[] = "it uses another libfabric provider";

static const char *why_peer_declines(const fr_ofi_link *link, const fr_ofi_message *message)
{
    if (!message->protocol || !link->ofi->fabric)
        return "the fabric would not open at its end";
    return message->protocol == link->ofi->traits->protocol ? "the fabric does not reach it"
                                                            : other_provider;
}

static void on_address(fr_ofi_link *link, const fr_ofi_message *address)
{
    fr_ofi *ofi = link->ofi;
    if (!fr_ofi_open(ofi)) {
        fall_back(link, "the fabric would not open here", true);
    } else if (address->protocol != ofi->traits->protocol) {
        fall_back(link, other_provider, true);
    } else if (!(link->peer = fr_ofi_acquire_peer(ofi, address->name))) {
        fall_back(link, "the provider refuses its address", true);
    } else {
        link->peer_id = address->link;
        link->peer_key = address->key;
        link->ping_due = fr_time_after(PING_PERIOD);
        link->probe_due = !link->passive;
        if (!link->passive)
            fr_ofi_send_control(link, FR_OFI_ADDRESS);
    }
}

static void on_ping(fr_ofi_link *link)
{
    if (link->passive) {
        link->rounds++;
        link->ping_due = fr_time_after(PING_PERIOD);
    } else { /* the provider may have dropped the connection that took the last probe */
        link->probe_due = true;
        fr_ofi_send_control(link, FR_OFI_PING);
    }
}

/*
 * The passive end decides only while no ping is unanswered, and sends nothing after that. So once
 * it has chosen TCP, only the owner's frames are on their way in either direction.
 */
static bool on_handshake_message(fr_ofi_link *link, const fr_ofi_message *message)
{
    if (message->kind == FR_OFI_ADDRESS && !link->peer)
        on_address(link, message);
    else if (message->kind == FR_OFI_PING && link->peer)
        on_ping(link);
    else if (message->kind == FR_OFI_USE_FABRIC && link->peer && !link->passive)
        decide(link, FR_OFI_USE_FABRIC);
    else if (message->kind == FR_OFI_USE_TCP)
        fall_back(link, why_peer_declines(link, message), false);
    else
        return false;
    return true;
}

static void on_goodbye(fr_ofi_link *link, const fr_ofi_message *message)
{
    link->got_goodbye = true;
    link->link.peer_left = message->kind == FR_OFI_GOODBYE;
    link->packets_due = message->packets;
    fr_ofi_fail(link, UCS_ERR_CONNECTION_RESET,
                link->link.peer_left ? FR_CLOSED_TEXT : "the connection has failed at its end");
}

static void on_message(fr_ofi_link *link, const fr_ofi_message *message)
{
    bool is_open = link->decision == FR_OFI_USE_FABRIC && !link->withdrawn;
    fr_ofi_schedule(link);
    if (message->kind == FR_OFI_GOODBYE || message->kind == FR_OFI_FAILURE) {
        on_goodbye(link, message);
    } else if (message->kind == FR_OFI_QUIESCED && link->got_goodbye) {
        link->got_quiesced = true;
        link->quiet_since = 0;
    } else if (message->kind == FR_OFI_ASK_COUNT && is_open) {
        fr_ofi_collect_sent(link->ofi); /* the lost packet's completion may be waiting there */
        fr_ofi_send_control(link, FR_OFI_COUNT);
    } else if (message->kind == FR_OFI_COUNT && !link->got_goodbye) {
        link->checking_count = true;
        link->packets_due = message->packets;
        link->quiet_since = 0;
    } else if (message->kind == FR_OFI_ASK_INLET && is_open) {
        link->ofi->named_inlet = true;
        fr_ofi_send_control(link, FR_OFI_INLET);
    } else if (message->kind == FR_OFI_INLET && link->asked_for_inlet) {
        fr_ofi_on_inlet(link, message->name);
    } else if (message->kind >= FR_OFI_ASK_RAIL && is_open) {
        fr_ofi_on_rail_note(link, message);
    } else if (!link->decision && !fr_ofi_is_ending(link) && !on_handshake_message(link, message)) {
        fr_ofi_fail(link, UCS_ERR_IO_ERROR, "it sent a malformed note");
    }
}

/* The control connection's events. None of them frees the link: that waits for servicing. */

static void control_more(void *owner, const void *data, size_t length)
{
    fr_ofi_link *link = owner;
    if (length > sizeof link->message - link->message_length)
        return;
    memcpy((char *)&link->message + link->message_length, data, length);
    link->message_length += length;
    if (link->message_length == sizeof link->message)
        on_message(link, &link->message);
}

static bool control_frame(void *owner, const void *data, size_t have, size_t total)
{
    fr_ofi_link *link = owner;
    if (link->decision == FR_OFI_USE_TCP && link->awaits_admission)
        return false;
    link->message_length = total == sizeof link->message ? 0 : sizeof link->message;
    if (total == sizeof link->message)
        control_more(link, data, have);
    else
        fr_ofi_fail(link, UCS_ERR_IO_ERROR, "it sent a malformed note");
    return true;
}

static void *control_window(void *owner, size_t *length)
{
    (void)owner;
    *length = 0;
    return NULL;
}

/* A client learns only now what its server can do. */
static void control_answered(void *owner, const fr_identity *server)
{
    fr_ofi_link *link = owner;
    if (link->withdrawn)
        return;
    if (!(server->flags & FR_WORKER_OFI))
        fall_back(link, FR_PEER_HAS_NO_FABRIC, false);
    link->link.events->answered(link->link.owner, server);
}

static void control_ended(void *owner, ucs_status_t status, const char *cause)
{
    fr_ofi_link *link = owner;
    link->control_lost = true;
    link->quiet_since = 0;
    fr_ofi_fail(link, status, "%s", cause);
}

static const fr_link_events control_events = {.frame = control_frame,
                                              .more = control_more,
                                              .window = control_window,
                                              .answered = control_answered,
                                              .ended = control_ended};

/* Servicing */

static void service_passive_end(fr_ofi_link *link)
{
    if (!link->started) {
        link->started = true;
        if (fr_ofi_open(link->ofi))
            fr_ofi_send_control(link, FR_OFI_ADDRESS);
        else
            fall_back(link, "the fabric would not open here", true);
    } else if (!link->peer || !link->ping_due) {
        return;
    } else if (link->probe_arrived) {
        if (fr_ofi_send_control(link, FR_OFI_USE_FABRIC))
            decide(link, FR_OFI_USE_FABRIC);
    } else if (link->rounds == MOST_ROUNDS) {
        fall_back(link, "the fabric does not reach it", true);
    } else if (fr_now() < link->ping_due) {
        fr_ofi_retry_later(link);
    } else {
        link->ping_due = 0;
        fr_ofi_send_control(link, FR_OFI_PING);
    }
}

void fr_ofi_service_handshake(fr_ofi_link *link)
{
    if (!link->decision && link->passive)
        service_passive_end(link);
    else if (!link->decision && link->probe_due && fr_ofi_send_header(link))
        link->probe_due = false;
    if (link->decision && link->awaits_admission)
        seek_admission(link);
}

/* Taking over a TCP link */

static fr_ofi_link *wrap(fr_transports *transports, fr_link *control, bool passive,
                         bool may_use_tcp)
{
    fr_ofi_link *link =
        fr_ofi_link_create((fr_ofi *)fr_transport_find(transports, &fr_ofi_transport));
    if (!link)
        return NULL;
    link->control = (fr_tcp_link *)control;
    control->events = &control_events;
    control->owner = link;
    link->passive = passive;
    link->may_use_tcp = may_use_tcp;
    memcpy(link->link.peer_name, control->peer_name, sizeof control->peer_name);
    if (passive)
        fr_ofi_schedule(link);
    return link;
}

ucs_status_t fr_ofi_wrap(fr_transports *transports, fr_link **link_p, bool passive,
                         bool may_use_tcp)
{
    fr_ofi_link *link = wrap(transports, *link_p, passive, may_use_tcp);
    if (!link) {
        (*link_p)->ops->close(*link_p);
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a connection");
    }
    link->owned = true;
    *link_p = &link->link;
    return UCS_OK;
}

fr_admission fr_ofi_admit(fr_transports *transports, fr_link *control, const fr_greeting *hello)
{
    if (!fr_both_have_fabric(transports, &hello->from)) {
        fr_ofi_explain_tcp(transports, control, FR_PEER_HAS_NO_FABRIC);
        return transports->admit(transports, control, hello);
    }
    fr_ofi_link *link =
        wrap(transports, control, true, fr_both_allow_tcp(transports, &hello->from));
    if (!link)
        return FR_LINK_LATER;
    link->hello = *hello;
    link->awaits_admission = true;
    return FR_LINK_TAKEN;
}
