#include "transport/transports.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/log.h"
#include "base/system.h"
#include "transport/self.h"

/*
 * Polling has three rhythms. A pass reads the doorbell and a few rings, which takes nanoseconds. A
 * look adds the busy sockets. Asking epoll takes hundreds, and so waits for many looks.
 *
 * The clock bounds them all: once it has ticked, no pass returns zero without having done the lot.
 */
enum {
    SPINNING_FROM = 256, /* passes within one tick, after which not every one is a look */
    PASSES_PER_LOOK = 16,
    BUSY_FOR_PASSES = 128,  /* after a delivery: longer than an answer takes */
    PASSES_PER_REST = 1024, /* idle ones, beside which the doorbell's delay is nothing */
    LOOKS_WITHOUT_TCP = 128,
    LOOKS_WITH_QUIET_TCP = 16,
    LOOKS_WITH_HOT_TCP = 32,
    QUIET_PER_PAUSE = 16,
};

#define LONGEST_PAUSE (4 * FR_MICROSECOND)

static bool both_offer_fabric(const fr_site *site, const fr_identity *peer)
{
    return site->home.self.flags & peer->flags & FR_WORKER_OFI;
}

static bool both_allow_tcp(const fr_site *site, const fr_identity *peer)
{
    return !((site->home.self.flags | peer->flags) & FR_WORKER_NO_TCP);
}

static fr_admission admit_from_port(fr_home *home, fr_link *link, const fr_greeting *hello)
{
    fr_site *site = fr_container_of(home, fr_site, home);
    if (both_offer_fabric(site, &hello->from))
        return fr_ofi_admit(&site->ofi, link, hello, both_allow_tcp(site, &hello->from));
    return home->admit(home, link, hello);
}

ucs_status_t fr_site_open(fr_site *site, const fr_resources *resources, bool sleeps)
{
    fr_home *home = &site->home;
    home->self = (fr_identity){.id = fr_random(),
                               .budget = home->settings->unexpected_budget,
                               .flags = sleeps ? FR_WORKER_SLEEPS : 0,
                               .pid = (uint32_t)getpid(),
                               .doorbell_memfd = -1};
    home->secret = fr_random();
    home->call_secret = fr_random();
    home->knock = (uint32_t)fr_random();
    home->bell = (fr_watch){.fd = -1};
    site->resources = resources;
    fr_shm_init(&site->shm, &site->rings);
    fr_ring_set_init(&site->rings, home);
    fr_tcp_init(&site->tcp, home, &resources->network);
    site->tcp.admit = admit_from_port;
    fr_ofi_init(&site->ofi, home, &resources->ofi);
    if (!resources->ofi_obstacle)
        home->self.flags |= FR_WORKER_OFI | (resources->tcp_obstacle ? FR_WORKER_NO_TCP : 0);
    fr_site_look_everywhere(site);

    ucs_status_t status = fr_poller_init(&home->poller);
    if (status != UCS_OK)
        return status;
    fr_fd_hold_reserve();
    if (sleeps) {
        home->bell.fd = fr_fd_own(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
        if (home->bell.fd < 0 || !fr_poller_watch(&home->poller, &home->bell, EPOLLIN))
            status = fr_system_failure("create a wake-up descriptor");
    }
    if (status == UCS_OK && !resources->shm_obstacle)
        status = fr_shm_open(&site->shm);
    if (site->shm.abstract.open || site->shm.folder.open)
        home->self.flags |= FR_WORKER_SHM;
    if (status == UCS_OK && !(resources->tcp_obstacle && resources->ofi_obstacle))
        status = fr_tcp_listen(&site->tcp);
    if (status != UCS_OK)
        fr_site_close(site);
    return status;
}

void fr_site_stop(fr_site *site)
{
    fr_ofi_stop(&site->ofi);
}

void fr_site_close(fr_site *site)
{
    fr_ofi_fini(&site->ofi);
    fr_poller_close(&site->home.poller, &site->home.bell);
    fr_shm_close(&site->shm);
    fr_ring_set_fini(&site->rings);
    fr_tcp_fini(&site->tcp);
    fr_poller_fini(&site->home.poller);
    fr_fd_release_reserve();
}

fr_contact *fr_site_describe(const fr_site *site, bool network_only)
{
    fr_contact *contact = malloc(sizeof *contact + site->tcp.route_count * sizeof(fr_route));
    if (!contact)
        return NULL;
    *contact = (fr_contact){.who = site->home.self,
                            .secret = site->home.secret,
                            .network = site->resources->network.identity,
                            .route_count = site->tcp.route_count,
                            .knock = site->home.knock};
    if (network_only)
        contact->who.flags &= ~(uint32_t)FR_WORKER_SHM;
    for (unsigned i = 0; i < contact->route_count; i++)
        contact->routes[i] = site->tcp.routes[i];
    return contact;
}

/* Choosing a transport. Each obstacle is null if the transport is worth trying. */

static const char *self_obstacle(const fr_site *site, const fr_contact *peer)
{
    return peer->who.id != site->home.self.id ? "it is another worker"
                                              : site->resources->self_obstacle;
}

static const char *shm_obstacle(const fr_site *site, const fr_identity *peer)
{
    if (site->resources->shm_obstacle)
        return site->resources->shm_obstacle;
    return peer->flags & FR_WORKER_SHM ? NULL : "it does not offer shared memory";
}

static const char *tcp_obstacle(const fr_site *site, const fr_contact *peer, fr_route *routes,
                                unsigned *count)
{
    bool as_tether = both_offer_fabric(site, &peer->who);
    if (site->resources->tcp_obstacle && !as_tether)
        return site->resources->tcp_obstacle;
    if (!peer->route_count || !(as_tether || both_allow_tcp(site, &peer->who)))
        return "it does not offer TCP";
    *count = fr_network_choose(&site->resources->network, peer, routes);
    return *count ? NULL : "none of its addresses can be reached from the interfaces in use";
}

static ucs_status_t unreachable(const fr_site *site, const fr_contact *peer,
                                const char *why_not_shm, const char *why_not_tcp)
{
    const char *why_not_ofi = site->resources->ofi_obstacle;
    if (!why_not_ofi)
        why_not_ofi = peer->who.flags & FR_WORKER_OFI ? "it needs an IP path too"
                                                      : "it does not offer the fabric";
    return fr_fail(
        UCS_ERR_UNREACHABLE,
        "cannot reach the worker in process %u (shm: %s; tcp: %s; ofi: %s); check UCX_TLS and "
        "UCX_NET_DEVICES at both ends",
        peer->who.pid, why_not_shm, why_not_tcp, why_not_ofi);
}

ucs_status_t fr_site_check_reach(const fr_site *site, const fr_contact *peer)
{
    const char *why_not_shm = shm_obstacle(site, &peer->who);
    if (!self_obstacle(site, peer) || !why_not_shm)
        return UCS_OK;
    fr_route routes[FR_MAX_ROUTES];
    unsigned count;
    const char *why_not_tcp = tcp_obstacle(site, peer, routes, &count);
    return why_not_tcp ? unreachable(site, peer, why_not_shm, why_not_tcp) : UCS_OK;
}

bool fr_site_may_share_memory(const fr_site *site, const fr_contact *peer)
{
    uint64_t network = site->resources->network.identity;
    return !shm_obstacle(site, &peer->who) &&
           (site->shm.folder.open || !network || !peer->network || network == peer->network);
}

ucs_status_t fr_site_dial(fr_site *site, const fr_contact *peer, uint64_t pair, fr_link **link_p)
{
    fr_greeting hello = fr_home_hello(&site->home, peer, pair);
    const char *why_not_self = self_obstacle(site, peer);
    if (!why_not_self) {
        fr_info("endpoint to this worker uses self");
        return fr_self_dial(&site->rings, &hello, link_p);
    }

    const char *why_not_shm = shm_obstacle(site, &peer->who);
    if (!why_not_shm) {
        ucs_status_t status = fr_shm_dial(&site->shm, peer, &hello, link_p, &why_not_shm);
        if (status == UCS_OK)
            fr_info("endpoint to process %u uses shm (self: %s)", peer->who.pid, why_not_self);
        if (status != UCS_ERR_UNREACHABLE)
            return status;
    }

    fr_route routes[FR_MAX_ROUTES];
    unsigned count = 0;
    const char *why_not_tcp = tcp_obstacle(site, peer, routes, &count);
    if (why_not_tcp)
        return unreachable(site, peer, why_not_shm, why_not_tcp);
    bool fabric = both_offer_fabric(site, &peer->who);
    fr_info("endpoint to process %u uses %s (self: %s; shm: %s)", peer->who.pid,
            fabric ? "ofi" : "tcp", why_not_self, why_not_shm);
    site->look_countdown = site->poll_countdown = 1;
    ucs_status_t status = fr_tcp_dial(&site->tcp, routes, count, &hello, peer->knock, link_p);
    return status == UCS_OK && fabric
               ? fr_ofi_visit(&site->ofi, link_p, both_allow_tcp(site, &peer->who))
               : status;
}

/* A listener's connections may use TCP whatever UCX_TLS says, since they begin on it anyway. */
ucs_status_t fr_site_call(fr_site *site, const fr_sockaddr *server, fr_sockaddr *local,
                          const fr_greeting *call, fr_link **link_p)
{
    ucs_status_t status = fr_tcp_call(&site->tcp, server, local, call, link_p);
    return status == UCS_OK && (site->home.self.flags & FR_WORKER_OFI)
               ? fr_ofi_visit(&site->ofi, link_p, true)
               : status;
}

ucs_status_t fr_site_accept(fr_site *site, fr_caller *caller, fr_link **link_p)
{
    const fr_contact client = {.who = caller->greeting.from, .secret = caller->greeting.secret};
    fr_greeting hello = fr_home_hello(&site->home, &client, caller->greeting.pair);
    if (!self_obstacle(site, &client) && fr_self_dial(&site->rings, &hello, link_p) == UCS_OK) {
        fr_caller_dismiss(&site->tcp, caller, FR_GREET_MOVED);
        return UCS_OK;
    }

    const char *why_not_shm = shm_obstacle(site, &client.who);
    if (!why_not_shm && fr_shm_dial(&site->shm, &client, &hello, link_p, &why_not_shm) == UCS_OK) {
        /* The client is told to wait for the link, so that link must already be on its way. */
        if (!(*link_p)->connecting) {
            fr_info("endpoint to client process %u uses shm", client.who.pid);
            fr_caller_dismiss(&site->tcp, caller, FR_GREET_MOVED);
            return UCS_OK;
        }
        (*link_p)->ops->close(*link_p);
    }
    bool fabric = both_offer_fabric(site, &client.who);
    fr_info("endpoint to client process %u uses %s (shm: %s)", client.who.pid,
            fabric ? "ofi" : "tcp", why_not_shm ? why_not_shm : "resources are short");
    ucs_status_t status = fr_caller_accept(&site->tcp, caller, link_p);
    return status == UCS_OK && fabric ? fr_ofi_host(&site->ofi, link_p, true) : status;
}

/* Polling */

static unsigned poll_interval(const fr_tcp *tcp)
{
    if (tcp->hot_count > FR_TCP_READ_DIRECTLY)
        return 1;
    if (tcp->hot_count)
        return LOOKS_WITH_HOT_TCP;
    return tcp->link_count ? LOOKS_WITH_QUIET_TCP : LOOKS_WITHOUT_TCP;
}

static unsigned poll_descriptors(fr_site *site, uint64_t now)
{
    bool ticked = now != site->tick;
    site->tick = now;
    if (ticked) {
        site->tick_pass = site->home.pass;
        fr_ring_set_review(&site->rings, now);
        fr_tcp_review(&site->tcp, now);
    }
    unsigned count = fr_poller_dispatch(&site->home.poller, 0);
    if (site->ofi.fabric && !site->ofi.link_count) /* the provider has connections to tidy up */
        count += fr_ofi_poll(&site->ofi);
    site->poll_countdown = count ? 1 : poll_interval(&site->tcp);
    if (ticked || count)
        site->look_countdown = 1;
    return count + (ticked || count ? fr_ring_set_poll(&site->rings) : 0);
}

static bool network_needs_polling(const fr_site *site)
{
    return site->tcp.hot_count || !fr_list_empty(&site->tcp.stalled) || site->ofi.link_count;
}

/*
 * A program that tests for messages as it computes would spend most of its time asking the kernel.
 * So sockets that have been quiet are left alone for a small part of that time.
 */
static bool sockets_are_due(fr_site *site)
{
    uint64_t now = fr_now();
    if (site->tcp.had_traffic) {
        site->tcp.had_traffic = false;
        site->quiet_since = now;
    } else if (now < site->sockets_due) {
        return false;
    }
    site->sockets_due = now + fr_min((now - site->quiet_since) / QUIET_PER_PAUSE, LONGEST_PAUSE);
    return true;
}

static FR_NOINLINE unsigned look_around(fr_site *site)
{
    unsigned pass = site->look_pass = site->home.pass, idle = pass - site->busy_pass, count = 0;
    bool rings_busy = idle <= BUSY_FOR_PASSES;
    site->look_countdown = 1;
    if (network_needs_polling(site)) {
        bool due = !site->tcp.hot_count || sockets_are_due(site);
        if (!due && site->tcp.hot_count > FR_TCP_READ_DIRECTLY)
            site->poll_countdown++; /* so many are read through epoll, which must wait too */
        count = (due ? fr_tcp_poll(&site->tcp) : 0) +
                (site->ofi.link_count ? fr_ofi_poll(&site->ofi) : 0);
        if ((count || !idle) && pass - site->clock_pass < PASSES_PER_LOOK &&
            site->tcp.hot_count <= FR_TCP_READ_DIRECTLY)
            return count;
    } else {
        if (pass - site->tick_pass >= SPINNING_FROM)
            site->look_countdown = PASSES_PER_LOOK;
        if (rings_busy && !site->tcp.link_count && site->poll_countdown > 1)
            site->poll_countdown = LOOKS_WITHOUT_TCP;
    }
    if (idle >= PASSES_PER_REST && pass - site->rest_pass >= PASSES_PER_REST) {
        site->rest_pass = pass;
        fr_ring_set_rest(&site->rings);
    }
    uint64_t now = fr_now_coarse();
    site->clock_pass = pass;
    if (fr_unlikely(--site->poll_countdown == 0 || now != site->tick))
        count += poll_descriptors(site, now);
    return count;
}

unsigned fr_site_progress(fr_site *site)
{
    unsigned pass = ++site->home.pass;
    unsigned count = fr_ring_set_poll(&site->rings);
    if (count) {
        bool ends_silence = pass - site->busy_pass != 1;
        site->busy_pass = pass;
        if (ends_silence) /* so it is probably awaited */
            return count;
    } else if (fr_likely(--site->look_countdown && fr_now_coarse() == site->tick)) {
        return 0;
    }
    return count + look_around(site);
}

void fr_site_look_everywhere(fr_site *site)
{
    site->tick = site->sockets_due = 0;
    site->look_countdown = site->poll_countdown = 1;
}

void fr_site_signal(fr_site *site)
{
    site->signalled = true;
    fr_home_ring_bell(&site->home);
}

bool fr_site_take_signal(fr_site *site)
{
    return site->signalled && atomic_exchange(&site->signalled, false);
}

void fr_site_ring_bell(fr_site *site)
{
    if (!site->bell_rung)
        fr_home_ring_bell(&site->home);
    site->bell_rung = true;
}

static void silence_bell(fr_site *site)
{
    eventfd_t rings;
    eventfd_read(site->home.bell.fd, &rings);
    site->bell_rung = site->home.woke_itself = false;
}

bool fr_site_has_news(fr_site *site)
{
    return fr_ring_set_has_work(&site->rings) || fr_tcp_has_work(&site->tcp);
}

bool fr_site_arm(fr_site *site)
{
    fr_site_look_everywhere(site);
    if (!fr_list_empty(&site->tcp.stalled) || !fr_ring_set_arm(&site->rings) ||
        !fr_ofi_arm(&site->ofi))
        return false;
    if (site->bell_rung)
        silence_bell(site);
    if (!fr_fd_poll(site->home.poller.fd, POLLIN, 0))
        return true;
    silence_bell(site); /* a signal or the self transport may have rung it */
    return false;
}
