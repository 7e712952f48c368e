/*
 * The connections that accesses take.
 *
 * Where a provider has connections, it answers a stale key by breaking one, and all that is under
 * way on it fails. So accesses have connections of their own, from this worker's outlet to the
 * peer's inlet, and no packet is lost with them. The peer names its inlet over the control
 * connection. As in handshake.c, only its answers show that it has had the chance to connect.
 */
#include <string.h>

#include "base/log.h"
#include "base/mention.h"
#include "transport/ofi/ofi.h"

#define ASK_PERIOD (10 * FR_MILLISECOND)
#define PAUSE (500 * FR_MILLISECOND)

enum {
    MOST_ROUNDS = 1000
};

bool fr_ofi_may_connect(const fr_ofi_peer *peer)
{
    return !peer->inlet.hopeless &&
           (!peer->inlet.paused_until || fr_now() >= peer->inlet.paused_until);
}

static void give_up_on_inlet(fr_ofi_link *link, const char *why)
{
    link->peer->inlet.hopeless = true;
    fr_log(fr_is_first_mention("inlet", why) ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_INFO,
           "puts and gets to the peer at %s go as messages, and need its progress: %s",
           link->link.peer_name, why);
}

void fr_ofi_ask_for_inlet(fr_ofi_link *link)
{
    if (!link->asked_for_inlet)
        link->asked_for_inlet = fr_ofi_send_control(link, FR_OFI_ASK_INLET);
}

static void hang_up(fr_ofi *ofi, fr_ofi_peer *peer)
{
    if (peer->inlet.entered)
        ofi->ops->remove_inlet(ofi->fabric, peer->inlet.address);
    peer->inlet.entered = false;
}

/* Every peer then has to be connected to again. */
void fr_ofi_discard_outlet(fr_ofi *ofi)
{
    ofi->ops->close_outlet(ofi->fabric);
    ofi->has_outlet = false;
    fr_list_each (at, &ofi->peers) {
        fr_ofi_peer *peer = fr_container_of(at, fr_ofi_peer, node);
        peer->inlet.entered = peer->inlet.failed = false;
    }
}

static void discard_outlet_when_idle(fr_ofi *ofi)
{
    ofi->outlet_draining = ofi->accesses_posted;
    if (!ofi->outlet_draining)
        fr_ofi_discard_outlet(ofi);
}

/* It is only now known that a peer whose connection failed is alive, and worth a new outlet. */
static int enter_inlet(fr_ofi *ofi, fr_ofi_peer *peer, const char name[FR_FABRIC_NAME_SIZE])
{
    if (peer->inlet.failed && ofi->access_traits.keeps_broken)
        discard_outlet_when_idle(ofi);
    if (ofi->outlet_draining)
        return 0;
    if (!ofi->has_outlet) {
        int error = fr_ofi_open_outlet(ofi, ofi->fabric);
        if (error)
            return error;
        ofi->has_outlet = true;
    }
    hang_up(ofi, peer);
    memcpy(peer->inlet.name, name, sizeof peer->inlet.name);
    int error = ofi->ops->enter_inlet(ofi->fabric, name, &peer->inlet.address);
    peer->inlet.entered = !error;
    peer->inlet.failed = false;
    return error;
}

/* On sockets, each unmapping closes the inlet, so a peer could do that before every connection. */
static void pause_accesses(fr_ofi_link *link)
{
    fr_diag("the peer at %s keeps unmapping memory, so puts and gets go as messages for a while",
            link->link.peer_name);
    hang_up(link->ofi, link->peer);
    link->peer->inlet.paused_until = fr_time_after(PAUSE);
    link->peer->inlet.rounds = 0;
}

/* A name that has changed under accesses is left to them, since they are about to fail. */
void fr_ofi_on_inlet(fr_ofi_link *link, const char name[FR_FABRIC_NAME_SIZE])
{
    static const char none[FR_FABRIC_NAME_SIZE];
    fr_ofi_peer *peer = link->peer;
    link->asked_for_inlet = false;
    if (peer->inlet.posted || !fr_ofi_may_connect(peer) || fr_ofi_is_ending(link))
        return;
    peer->inlet.ask_due = fr_time_after(ASK_PERIOD);
    peer->inlet.paused_until = 0;
    bool moved = peer->inlet.entered && memcmp(name, peer->inlet.name, sizeof none) != 0;
    int error;
    if (memcmp(name, none, sizeof none) == 0)
        give_up_on_inlet(link, "it cannot open an endpoint for them");
    else if (moved && peer->inlet.rounds)
        pause_accesses(link);
    else if (++peer->inlet.rounds > MOST_ROUNDS)
        give_up_on_inlet(link, "the fabric does not make a second connection to it");
    else if ((moved || !peer->inlet.entered) && (error = enter_inlet(link->ofi, peer, name)))
        give_up_on_inlet(link, link->ofi->ops->error_text(error));
}

void fr_ofi_prepare_access(fr_link *base)
{
    fr_ofi_link *link = (fr_ofi_link *)base;
    if (!base->connecting && !fr_ofi_is_ending(link) && link->ofi->access_traits.connects &&
        !link->ofi->outlet_draining && !link->peer->inlet.entered && fr_ofi_may_connect(link->peer))
        fr_ofi_ask_for_inlet(link);
}

void fr_ofi_inlet_drained(fr_ofi *ofi, fr_ofi_peer *peer)
{
    peer->inlet.draining = false;
    if (peer->inlet.failed)
        hang_up(ofi, peer);
    if (ofi->outlet_draining)
        discard_outlet_when_idle(ofi);
}
