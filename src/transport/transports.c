#include <inttypes.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/system.h"
#include "transport/ofi/ofi.h"
#include "transport/shm/ring_link.h"

/* Life cycle */

static ucs_status_t open_one(fr_transports *transports, unsigned index)
{
    const fr_transport_ops *ops = fr_transport_table[index];
    fr_transport *transport = transports->each[index] = calloc(1, ops->size);
    if (!transport)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a worker");
    *transport = (fr_transport){ops, transports, &transports->resources->findings[index], index, 0};
    return ops->open ? ops->open(transport) : UCS_OK;
}

ucs_status_t fr_transports_open(fr_transports *transports, bool sleeps)
{
    transports->self = (fr_identity){.id = fr_random(),
                                     .budget = transports->settings->unexpected_budget,
                                     .flags = sleeps ? FR_WORKER_SLEEPS : 0,
                                     .pid = (uint32_t)getpid(),
                                     .doorbell_memfd = -1,
                                     .rank = transports->rank};
    transports->secret = fr_random();
    transports->call_secret = fr_random();
    transports->probe_secret = (uint32_t)fr_random();
    transports->wakeup.fd = -1;
    fr_transports_look_everywhere(transports);

    ucs_status_t status = fr_poller_init(&transports->poller);
    if (status != UCS_OK)
        return status;
    fr_fd_hold_reserve();
    if (!(transports->rings = fr_ring_set_create(transports))) {
        status = fr_fail(UCS_ERR_NO_MEMORY, "no memory for a worker");
    } else if (sleeps) {
        fr_watch *wakeup = &transports->wakeup;
        wakeup->fd = fr_fd_own(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
        if (wakeup->fd < 0 || !fr_poller_watch(&transports->poller, wakeup, EPOLLIN))
            status = fr_system_failure("create a wake-up descriptor");
    }
    for (unsigned i = 0; i < FR_TRANSPORT_COUNT && status == UCS_OK; i++)
        status = open_one(transports, i);
    if (status != UCS_OK)
        fr_transports_close(transports);
    return status;
}

void fr_transports_stop(fr_transports *transports)
{
    for (unsigned i = 0; i < FR_TRANSPORT_COUNT; i++) {
        if (fr_transport_table[i]->stop)
            fr_transport_table[i]->stop(transports->each[i]);
    }
}

/* Backwards, since a transport may have links of an earlier one. */
void fr_transports_close(fr_transports *transports)
{
    fr_poller_watch(&transports->poller, &transports->wakeup, 0);
    for (unsigned i = FR_TRANSPORT_COUNT; i-- > 0;) {
        if (transports->each[i] && fr_transport_table[i]->close)
            fr_transport_table[i]->close(transports->each[i]);
        free(transports->each[i]);
    }
    fr_ring_set_destroy(transports->rings);
    fr_poller_close(&transports->poller, &transports->wakeup);
    fr_poller_fini(&transports->poller);
    fr_fd_release_reserve();
    fr_board_close(&transports->board);
}

void fr_transports_report(const fr_transports *transports, const char *worker_name)
{
    char text[FR_TRANSPORT_COUNT * 40];
    for (unsigned i = 0, length = 0; i < FR_TRANSPORT_COUNT; i++)
        length +=
            (unsigned)snprintf(text + length, sizeof text - length, " %s=%" PRIu64,
                               fr_transport_table[i]->name, transports->each[i]->frames_received);
    fr_info("worker %s received frames:%s", worker_name, text);
}

/* Addresses */

fr_contact *fr_transports_describe(const fr_transports *transports, bool network_only)
{
    fr_contact *contact = malloc(sizeof *contact + transports->route_count * sizeof(fr_route));
    if (!contact)
        return NULL;
    *contact = (fr_contact){.who = transports->self,
                            .secret = transports->secret,
                            .network = transports->resources->network.identity,
                            .route_count = transports->route_count,
                            .probe_secret = transports->probe_secret};
    if (network_only)
        contact->who.flags &= ~(uint32_t)FR_WORKER_SHM;
    for (unsigned i = 0; i < contact->route_count; i++)
        contact->routes[i] = transports->routes[i];
    return contact;
}

bool fr_transports_trust(const fr_transports *transports, const fr_greeting *greeting)
{
    uint64_t secret =
        greeting->pair & FR_CLIENT_PAIR ? transports->call_secret : transports->secret;
    return fr_greeting_is(greeting, FR_GREET_HELLO) &&
           ((greeting->target ^ transports->self.id) | (greeting->secret ^ secret)) == 0;
}

/* Choosing a transport */

static ucs_status_t report_unreachable(const fr_contact *peer, const char **obstacles)
{
    char text[FR_OBSTACLES_TEXT];
    obstacles[fr_transport_index(&fr_self_transport)] = NULL;
    return fr_fail(UCS_ERR_UNREACHABLE,
                   "cannot reach the worker in process %u (%s); check UCX_TLS and UCX_NET_DEVICES "
                   "at both ends",
                   peer->who.pid, fr_obstacles_text(obstacles, text));
}

ucs_status_t fr_transports_check_reach(const fr_transports *transports, const fr_contact *peer)
{
    const char *obstacles[FR_TRANSPORT_COUNT];
    for (unsigned i = 0; i < FR_TRANSPORT_COUNT; i++) {
        if (!(obstacles[i] = fr_transport_table[i]->obstacle(transports->each[i], peer)))
            return UCS_OK;
    }
    return report_unreachable(peer, obstacles);
}

/* Sockets in the abstract namespace do not reach into another network namespace. */
bool fr_transports_may_share_memory(const fr_transports *transports, const fr_contact *peer)
{
    uint64_t network = transports->resources->network.identity;
    return transports->resources->shares_memory && (peer->who.flags & FR_WORKER_SHM) &&
           (transports->settings->shm_dir[0] || !network || !peer->network ||
            network == peer->network);
}

ucs_status_t fr_transports_try_each(fr_transports *transports, const fr_contact *peer,
                                    uint64_t pair, fr_link **link_p,
                                    const char *obstacles[FR_TRANSPORT_COUNT])
{
    fr_greeting hello = fr_greeting_make(FR_GREET_HELLO, &transports->self);
    hello.target = peer->who.id;
    hello.secret = peer->secret;
    hello.pair = pair;
    ucs_status_t status = UCS_ERR_UNREACHABLE;
    for (unsigned i = 0; i < FR_TRANSPORT_COUNT && status == UCS_ERR_UNREACHABLE; i++) {
        fr_transport *transport = transports->each[i];
        if (!(obstacles[i] = transport->ops->obstacle(transport, peer)))
            status = transport->ops->dial(transport, peer, &hello, link_p, &obstacles[i]);
    }
    return status;
}

ucs_status_t fr_transports_dial(fr_transports *transports, const fr_contact *peer, uint64_t pair,
                                fr_link **link_p)
{
    const char *obstacles[FR_TRANSPORT_COUNT] = {0};
    char text[FR_OBSTACLES_TEXT];
    ucs_status_t status = fr_transports_try_each(transports, peer, pair, link_p, obstacles);
    if (status == UCS_OK)
        (*link_p)->why_not_shm =
            fr_board_text(&transports->board, obstacles[fr_transport_index(&fr_shm_transport)]);
    if (status == UCS_OK && (*link_p)->caps.loopback)
        fr_info("endpoint to this worker uses %s", fr_link_name(*link_p));
    else if (status == UCS_OK && fr_log_enabled(UCS_LOG_LEVEL_INFO))
        fr_info("endpoint to process %u uses %s (%s)", peer->who.pid, fr_link_name(*link_p),
                fr_obstacles_text(obstacles, text));
    /* A link that is still connecting does not know yet whether it leaves the host. */
    if (status == UCS_OK && (*link_p)->transport->ops == &fr_tcp_transport &&
        (!peer->network || peer->network != transports->resources->network.identity))
        fr_ofi_explain_tcp(transports, *link_p, FR_PEER_HAS_NO_FABRIC);
    return status == UCS_ERR_UNREACHABLE ? report_unreachable(peer, obstacles) : status;
}
