/*
 * All the transports of one worker: making links, polling them, and sleeping on them. With link.h,
 * this is what the layers above use. transport.h is the other side, which a transport implements.
 */
#ifndef FR_TRANSPORT_TRANSPORTS_H
#define FR_TRANSPORT_TRANSPORTS_H

#include <stdatomic.h>

#include "base/board.h"
#include "base/clock.h"
#include "base/poller.h"
#include "transport/link.h"
#include "transport/resources.h"

typedef enum {
    FR_LINK_TAKEN,   /* the link has an owner now */
    FR_LINK_REFUSED, /* the transport closes it */
    FR_LINK_LATER,   /* memory is short: the transport keeps the peer waiting, and asks again */
} fr_admission;

/* When to look beyond the rings. It belongs to polling.c. */
typedef struct {
    unsigned look_countdown;  /* idle passes until the next look */
    unsigned epoll_countdown; /* looks until epoll is asked */

    /* The last pass in which... */
    unsigned busy_pass;  /* ...the rings had something */
    unsigned look_pass;  /* ...there was a look */
    unsigned clock_pass; /* ...which read the clock */
    unsigned tick_pass;  /* ...which had ticked */
    unsigned rest_pass;  /* ...idle rings were made cold */

    uint64_t tick;
    uint64_t quiet_since, sockets_due;
} fr_poll_schedule;

typedef struct fr_transports {
    unsigned pass;   /* counts calls to fr_transports_progress() */
    unsigned polled; /* see fr_transport_want_polling() */
    struct fr_ring_set *rings;
    fr_poll_schedule schedule;
    struct { /* the links whose frames arrive on sockets, as their transports count them */
        unsigned readers; /* a bit for each such transport: while its sockets are quiet, it is
                             polled less */
        unsigned count;
        unsigned hot;     /* with recent traffic */
        bool had_traffic; /* since polling.c last cleared this */
    } sockets;

    bool armed;            /* the worker may be asleep on `poller.fd` */
    bool woken;            /* `wakeup` has been written by fr_transports_keep_awake() */
    bool woke_itself;      /* or by a send to this worker itself */
    atomic_bool signalled; /* by the application, whose next attempt to sleep must fail */
    fr_watch wakeup;       /* an eventfd, if the worker can sleep */

    fr_link_events events;
    /* A peer that knew the secret has opened a link. Must not call the application. */
    fr_admission (*admit)(struct fr_transports *transports, fr_link *link,
                          const fr_greeting *hello);
    /* A pass has found that the coarse clock has moved on. Must not call the application. */
    void (*ticked)(struct fr_transports *transports, uint64_t now);

    int rank;
    const fr_settings *settings;
    const fr_resources *resources;
    fr_region_table *regions;
    struct fr_transport *each[FR_TRANSPORT_COUNT];

    /* What goes into the worker's address. */
    fr_identity self;
    uint64_t secret;
    uint32_t probe_secret;
    unsigned route_count;
    fr_route *routes;

    uint64_t call_secret; /* told to listeners: it opens only the link of a call under way */
    fr_poller poller;
    fr_board board; /* its worker opens it */
} fr_transports;

/* Life cycle and links: transports.c */

/* The caller zeroes the structure, and sets the members from `events` to `regions`. */
ucs_status_t fr_transports_open(fr_transports *transports, bool sleeps);

/* Ends all copying by hardware. Every link must have been withdrawn. May wait for data to leave. */
void fr_transports_stop(fr_transports *transports);

/* Every link must have been closed. May wait for data to leave. */
void fr_transports_close(fr_transports *transports);

/* How to reach this worker, for the caller to free. Null without memory. */
fr_contact *fr_transports_describe(const fr_transports *transports, bool network_only);

/* Fails, with the causes, if dialling is sure to. Costs no system call. */
ucs_status_t fr_transports_check_reach(const fr_transports *transports, const fr_contact *peer);

/* False if the peer's regions are sure not to be mappable here. Costs no system call. */
bool fr_transports_may_share_memory(const fr_transports *transports, const fr_contact *peer);

/* Opens a link by the first transport that can reach the peer, without waiting for it. */
ucs_status_t fr_transports_dial(fr_transports *transports, const fr_contact *peer, uint64_t pair,
                                fr_link **link_p);

/* Logs how many frames each transport has brought, as the owners of its links reported them. */
void fr_transports_report(const fr_transports *transports, const char *worker_name);

/* Polling and sleeping: polling.c */

/* Makes one pass: delivers what has arrived, and returns zero if nothing had. */
unsigned fr_transports_progress(fr_transports *transports);

/* Makes the next pass look everywhere, rather than only where traffic has been. */
void fr_transports_look_everywhere(fr_transports *transports);

/* Whether the last pass may have consumed the event that made `poller.fd` readable. */
static inline bool fr_transports_used_wakeup(const fr_transports *transports)
{
    return transports->schedule.look_pass == transports->pass || transports->woke_itself;
}

/* Whether the next function covers every link that has had traffic. */
bool fr_transports_can_peek(const fr_transports *transports);

/* Whether such a link has more, found without reading it. */
bool fr_transports_peek(fr_transports *transports);

/* Prepares to sleep on `poller.fd`. Returns false if there is work to do first. */
bool fr_transports_arm(fr_transports *transports);

/* Keeps `poller.fd` readable until the next successful arming. */
void fr_transports_keep_awake(fr_transports *transports);

/* Wakes the worker if it may be asleep, for new work that no descriptor would announce. */
static inline void fr_transports_wake(fr_transports *transports)
{
    if (fr_unlikely(transports->armed)) {
        transports->armed = false;
        fr_transports_keep_awake(transports);
    }
}

/* Ends the current or the next sleep. Safe from any thread. */
void fr_transports_signal(fr_transports *transports);
bool fr_transports_take_signal(fr_transports *transports);

#endif
