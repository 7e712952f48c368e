#include <string.h>

#include "base/log.h"
#include "transport/tcp/tcp.h"

/* For a context */

const char *fr_tcp_network_obstacle(const fr_network *network)
{
    for (unsigned i = 0; i < network->count; i++) {
        if (!network->interfaces[i].obstacle)
            return NULL;
    }
    return network->restricted ? "UCX_NET_DEVICES names no usable interface"
                               : "no interface is up with an IP address";
}

static ucs_status_t survey(fr_resources *resources, const fr_settings *settings,
                           fr_finding *finding)
{
    finding->obstacle = settings->transports & FR_TLS_TCP
                            ? fr_tcp_network_obstacle(&resources->network)
                            : FR_NOT_LISTED;
    return UCS_OK;
}

static void warn(const fr_resources *resources, const fr_settings *settings,
                 const fr_finding *finding)
{
    if (finding->obstacle && (settings->transports & FR_TLS_TCP) && resources->network.restricted &&
        settings->net_devices[0])
        fr_warn("UCX_NET_DEVICES=%s names no usable network interface, so other hosts are out of "
                "reach; `ferrule info` lists them",
                settings->net_devices);
}

/* An interface is listed once, under its best address. */
static bool represents(const fr_network *network, const fr_interface *interface)
{
    for (unsigned i = 0; i < network->count; i++) {
        const fr_interface *other = &network->interfaces[i];
        if (strcmp(other->name, interface->name) == 0 &&
            (!other->obstacle == !interface->obstacle ? other < interface : !other->obstacle))
            return false;
    }
    return true;
}

static void list_devices(const fr_resources *resources, const fr_finding *finding,
                         ferrule_device_visitor_t visit, void *arg)
{
    const fr_network *network = &resources->network;
    for (unsigned i = 0; i < network->count; i++) {
        const fr_interface *interface = &network->interfaces[i];
        bool own_obstacle = interface->obstacle && (resources->listed & FR_TLS_TCP);
        char address[FR_ROUTE_TEXT];
        if (represents(network, interface))
            fr_list_device((ferrule_device_t){"tcp", interface->name, "network", 0,
                                              fr_route_text(&interface->address, address)},
                           own_obstacle ? interface->obstacle : finding->obstacle, visit, arg);
    }
}

/* For a worker */

static ucs_status_t open_transport(fr_transport *transport)
{
    fr_tcp *tcp = (fr_tcp *)transport;
    transport->transports->sockets.readers |= 1U << transport->index;
    tcp->admit = transport->transports->admit;
    tcp->network = &transport->transports->resources->network;
    tcp->last_foreign_version = FR_WIRE_VERSION;
    tcp->interfaces.fd = -1;
    if (transport->transports->settings->tcp_port_range.first)
        transport->transports->self.flags |= FR_WORKER_FIXED_PORT;
    FR_LISTS_INIT(&tcp->hot, &tcp->stalled, &tcp->ack_due, &tcp->evicted, &tcp->supervised,
                  &tcp->lingering, &tcp->resend_pool.blocks);
    for (unsigned i = 0; i < FR_KEY_CHAINS; i++)
        fr_list_init(&tcp->by_key[i]);
    fr_timer_init(&tcp->ack_timer, fr_tcp_send_acks);
    fr_timer_init(&tcp->eviction_timer, fr_tcp_review_evicted);
    fr_timer_init(&tcp->liveness_timer, fr_tcp_check_liveness);
    fr_timer_init(&tcp->linger_timer.timer, NULL);
    return transport->finding->obstacle ? UCS_OK : fr_tcp_listen(tcp);
}

static void stop(fr_transport *transport)
{
    ((fr_tcp *)transport)->stopping = true;
}

const char *fr_tcp_route_obstacle(const fr_transports *transports, const fr_contact *peer)
{
    fr_route routes[FR_MAX_ROUTES];
    if (!peer->route_count)
        return "it does not offer TCP";
    return fr_network_choose(&transports->resources->network, peer, routes)
               ? NULL
               : "none of its addresses can be reached from the interfaces in use";
}

static const char *obstacle(const fr_transport *transport, const fr_contact *peer)
{
    const fr_transports *transports = transport->transports;
    bool fabric = fr_both_have_fabric(transports, &peer->who);
    if (!fabric && transport->finding->obstacle)
        return transport->finding->obstacle;
    if (!fabric && !fr_both_allow_tcp(transports, &peer->who))
        return "it does not offer TCP";
    const char *why = fr_tcp_route_obstacle(transports, peer);
    return fabric && !why ? "both ends prefer the fabric" : why;
}

static ucs_status_t dial(fr_transport *transport, const fr_contact *peer, const fr_greeting *hello,
                         fr_link **link_p, const char **why)
{
    (void)why;
    return fr_tcp_dial((fr_tcp *)transport, peer, hello, link_p);
}

static bool arm(fr_transport *transport)
{
    return fr_list_empty(&((fr_tcp *)transport)->stalled);
}

const fr_transport_ops fr_tcp_transport = {.name = "tcp",
                                           .size = sizeof(fr_tcp),
                                           .survey = survey,
                                           .warn = warn,
                                           .list_devices = list_devices,
                                           .open = open_transport,
                                           .stop = stop,
                                           .close = fr_tcp_close,
                                           .obstacle = obstacle,
                                           .dial = dial,
                                           .poll = fr_tcp_poll,
                                           .review = fr_tcp_review,
                                           .peek = fr_tcp_peek,
                                           .arm = arm};
