/* What all the transports of one worker share. */
#ifndef FR_TRANSPORT_HOME_H
#define FR_TRANSPORT_HOME_H

#include "base/poller.h"
#include "base/settings/settings.h"
#include "transport/greeting.h"
#include "transport/link.h"

typedef enum {
    FR_LINK_TAKEN,   /* the link has an owner now */
    FR_LINK_REFUSED, /* the transport closes it */
    FR_LINK_LATER,   /* memory is short: the transport keeps the peer waiting, and asks again */
} fr_admission;

typedef struct fr_home {
    fr_link_events events;
    /* A peer that knew the secret has opened a link. Must not call the application. */
    fr_admission (*admit)(struct fr_home *home, fr_link *link, const fr_greeting *hello);

    unsigned pass; /* counts calls to fr_site_progress() */
    const fr_settings *settings;
    fr_identity self;
    uint64_t secret;
    uint64_t call_secret; /* told to listeners: it opens only the pair of a call under way */
    uint32_t knock;
    fr_watch bell;    /* an eventfd that ends a sleep, if the worker can sleep */
    bool woke_itself; /* the self transport has rung that */
    fr_poller poller;
} fr_home;

/* Makes the worker's descriptor readable. Safe from any thread. */
void fr_home_ring_bell(const fr_home *home);

fr_greeting fr_home_hello(const fr_home *home, const fr_contact *peer, uint64_t pair);

/* Whether a greeting opens a link to this very worker. */
bool fr_home_trusts(const fr_home *home, const fr_greeting *greeting);

#endif
