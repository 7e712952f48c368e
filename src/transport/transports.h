/* All the transports of one worker: choosing among them, polling them, and sleeping on them. */
#ifndef FR_TRANSPORT_TRANSPORTS_H
#define FR_TRANSPORT_TRANSPORTS_H

#include "transport/ofi/ofi.h"
#include "transport/resources.h"
#include "transport/shm/shm.h"
#include "transport/tcp/listener.h"

typedef struct {
    fr_ring_set rings;
    unsigned look_countdown; /* idle passes until more than the rings is looked at */
    unsigned poll_countdown; /* looks until the descriptors are asked */

    /* The last pass in which... */
    unsigned busy_pass;  /* ...the rings had something */
    unsigned look_pass;  /* ...more was looked at */
    unsigned clock_pass; /* ...that included the clock */
    unsigned tick_pass;  /* ...which had ticked */
    unsigned rest_pass;  /* ...the rings were let cool */

    uint64_t tick;
    uint64_t quiet_since, sockets_due; /* see sockets_are_due() */
    bool bell_rung;                    /* by fr_site_ring_bell() */
    atomic_bool signalled; /* by the application, whose next attempt to sleep must fail */
    fr_tcp tcp;
    fr_ofi ofi;
    fr_home home;
    fr_shm shm;
    const fr_resources *resources;
} fr_site;

/* The caller sets `home.events`, `home.admit` and `home.settings` first. */
ucs_status_t fr_site_open(fr_site *site, const fr_resources *resources, bool sleeps);

/* Ends all copying by the fabric. Every connection must have ended. May wait for data to leave. */
void fr_site_stop(fr_site *site);

/* Every link must have been closed. May wait for TCP data to leave. */
void fr_site_close(fr_site *site);

/* How to reach this worker, for the caller to free. Null without memory. */
fr_contact *fr_site_describe(const fr_site *site, bool network_only);

/* Fails, with the causes, if dialling is sure to. Costs no system call. */
ucs_status_t fr_site_check_reach(const fr_site *site, const fr_contact *peer);

/* False if dialling is sure not to give shared memory. Costs no system call. */
bool fr_site_may_share_memory(const fr_site *site, const fr_contact *peer);

/* Opens a link by the fastest transport that can reach the peer, without waiting for it. */
ucs_status_t fr_site_dial(fr_site *site, const fr_contact *peer, uint64_t pair, fr_link **link_p);

/* Turns a call at a listener into a link, through shared memory if the caller is on this host. */
ucs_status_t fr_site_accept(fr_site *site, fr_caller *caller, fr_link **link_p);

/* Calls a listener. `local` is as for fr_tcp_call(). */
ucs_status_t fr_site_call(fr_site *site, const fr_sockaddr *server, fr_sockaddr *local,
                          const fr_greeting *call, fr_link **link_p);

/* Delivers what has arrived, and returns zero if nothing had. */
unsigned fr_site_progress(fr_site *site);

/* Whether the last pass left any wake-up on a socket, where a later pass will count it. */
static inline bool fr_site_read_only_rings(const fr_site *site)
{
    return site->look_pass != site->home.pass && !site->home.woke_itself;
}

/* Makes the next pass look everywhere, rather than only where traffic has been. */
void fr_site_look_everywhere(fr_site *site);

/* Ends the current or the next sleep. Safe from any thread. */
void fr_site_signal(fr_site *site);
bool fr_site_take_signal(fr_site *site);

/* Keeps the descriptor readable until the next successful arming. */
void fr_site_ring_bell(fr_site *site);

/* Whether a link that has had traffic has more, found without reading it. */
bool fr_site_has_news(fr_site *site);

/* Prepares to sleep on `home.poller.fd`. Returns false if there is work to do first. */
bool fr_site_arm(fr_site *site);

#endif
