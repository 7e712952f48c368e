#include <dirent.h>
#include <stdlib.h>

#include "base/footprint.h"
#include "base/log.h"
#include "mem/memory.h"
#include "transport/ofi/ofi.h"

/* For a context */

/* Counts the devices of one of the kernel's classes, and those that UCX_NET_DEVICES admits. */
static void count_devices(const char *class, const char *wanted, unsigned *present,
                          unsigned *admitted)
{
    DIR *folder = opendir(class);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] != '.') {
            ++*present;
            *admitted += fr_settings_allow_device(wanted, entry->d_name);
        }
    }
    closedir(folder);
}

static const char *reason_not_to_look(const fr_settings *settings)
{
    if (!(settings->transports & FR_TLS_FABRIC))
        return FR_NOT_LISTED;
    if (settings->transports & FR_TLS_OFI)
        return NULL;
    unsigned present = 0, admitted = 0;
    count_devices("/sys/class/infiniband", settings->net_devices, &present, &admitted);
    count_devices("/sys/class/cxi", settings->net_devices, &present, &admitted);
    return admitted ? NULL : present ? "left out by UCX_NET_DEVICES" : "there is no RDMA device";
}

static void choose_provider(fr_ofi_choice *choice, const fr_settings *settings)
{
    choice->ops =
        fr_module_load("ofi", settings->module_dir, FR_FABRIC_INTERFACE, choice->obstacle);
    fr_fabric_criteria criteria = {.software = settings->transports & FR_TLS_OFI,
                                   .strict = settings->ofi_strict,
                                   .device_memory = fr_memory_devices_listed(settings),
                                   .devices = settings->net_devices,
                                   .allows = fr_settings_allow_device};
    fr_footprint *before = choice->ops ? fr_footprint_take() : NULL;
    if (before) {
        choice->provider = choice->ops->choose(&criteria, &choice->traits, choice->obstacle,
                                               sizeof choice->obstacle);
        fr_footprint_restore(before);
    }
}

/* UCX_NET_DEVICES=mlx5_0:1 says where the data goes. Control connections must go somewhere too. */
static ucs_status_t use_any_interface(fr_resources *resources, const fr_settings *settings,
                                      fr_finding *finding)
{
    fr_settings unrestricted = *settings;
    unrestricted.net_devices = "all";
    fr_network network;
    ucs_status_t status = fr_network_survey(&network, &unrestricted);
    if (status != UCS_OK)
        return status;
    fr_network_fini(&resources->network);
    resources->network = network;
    if (fr_tcp_network_obstacle(&network))
        finding->obstacle = "it needs an IP interface too, and none is up";
    return UCS_OK;
}

/* The module is loaded only if there is RDMA hardware, or UCX_TLS names ofi. */
static ucs_status_t survey(fr_resources *resources, const fr_settings *settings,
                           fr_finding *finding)
{
    if ((finding->obstacle = reason_not_to_look(settings)))
        return UCS_OK;
    fr_ofi_choice *choice = finding->details = malloc(sizeof *choice);
    if (!choice)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a context");
    *choice = (fr_ofi_choice){.obstacle = "out of memory"};
    choose_provider(choice, settings);
    if (!choice->provider)
        finding->obstacle = choice->obstacle;
    else if (fr_tcp_network_obstacle(&resources->network))
        return use_any_interface(resources, settings, finding);
    return UCS_OK;
}

static void warn(const fr_resources *resources, const fr_settings *settings,
                 const fr_finding *finding)
{
    static atomic_bool warned;
    const fr_ofi_choice *choice = finding->details;
    bool has_tcp =
        (settings->transports & FR_TLS_TCP) && !fr_tcp_network_obstacle(&resources->network);
    if (choice && !choice->provider && !atomic_exchange(&warned, true))
        fr_warn("not using RDMA, so %s: %s",
                has_tcp ? "falling back to TCP" : "other hosts are out of reach",
                finding->obstacle);
}

static void list_devices(const fr_resources *resources, const fr_finding *finding,
                         ferrule_device_visitor_t visit, void *arg)
{
    (void)resources;
    const fr_ofi_choice *choice = finding->details;
    bool chosen = choice && choice->provider;
    fr_list_device((ferrule_device_t){"ofi", chosen ? choice->traits.device : "libfabric",
                                      "network", 0, chosen ? choice->traits.provider : ""},
                   finding->obstacle, visit, arg);
}

static void release(fr_finding *finding)
{
    fr_ofi_choice *choice = finding->details;
    if (choice && choice->provider)
        choice->ops->release(choice->provider);
    free(choice);
}

/* For a worker */

/* The timer only wakes the worker if it is blocked on its event descriptor. */
static void timer_expired(fr_timer *timer)
{
    (void)timer;
}

static ucs_status_t open_transport(fr_transport *transport)
{
    fr_ofi *ofi = (fr_ofi *)transport;
    fr_transports *transports = transport->transports;
    FR_LISTS_INIT(&ofi->links, &ofi->pending, &ofi->peers, &ofi->spare_packets, &ofi->idle_receives,
                  &ofi->abandoned);
    ofi->watch.fd = -1;
    fr_timer_init(&ofi->timer, timer_expired);
    if (transport->finding->obstacle)
        return UCS_OK;

    const fr_ofi_choice *choice = transport->finding->details;
    ofi->ops = choice->ops;
    ofi->traits = &choice->traits;
    fr_tcp *tcp = fr_tcp_of(transports);
    tcp->admit = fr_ofi_admit;
    bool tcp_is_off = tcp->transport.finding->obstacle;
    transports->self.flags |= FR_WORKER_OFI | (tcp_is_off ? FR_WORKER_NO_TCP : 0);
    return tcp_is_off ? fr_tcp_listen(tcp) : UCS_OK;
}

static const char *obstacle(const fr_transport *transport, const fr_contact *peer)
{
    if (transport->finding->obstacle)
        return transport->finding->obstacle;
    if (!(peer->who.flags & FR_WORKER_OFI))
        return "it does not offer the fabric";
    return fr_tcp_route_obstacle(transport->transports, peer) ? "it needs an IP path too" : NULL;
}

static ucs_status_t dial(fr_transport *transport, const fr_contact *peer, const fr_greeting *hello,
                         fr_link **link_p, const char **why)
{
    (void)why;
    fr_transports *transports = transport->transports;
    ucs_status_t status = fr_tcp_dial(fr_tcp_of(transports), peer, hello, link_p);
    bool may_use_tcp = fr_both_allow_tcp(transports, &peer->who);
    return status == UCS_OK ? fr_ofi_wrap(transports, link_p, false, may_use_tcp) : status;
}

/* Without links the provider is not polled, but may still have connections to tidy up. */
static unsigned review(fr_transport *transport, uint64_t now)
{
    (void)now;
    const fr_ofi *ofi = (fr_ofi *)transport;
    return ofi->fabric && !ofi->link_count ? fr_ofi_poll(transport) : 0;
}

const fr_transport_ops fr_ofi_transport = {.name = "ofi",
                                           .size = sizeof(fr_ofi),
                                           .survey = survey,
                                           .warn = warn,
                                           .list_devices = list_devices,
                                           .release = release,
                                           .open = open_transport,
                                           .stop = fr_ofi_stop,
                                           .close = fr_ofi_close,
                                           .obstacle = obstacle,
                                           .dial = dial,
                                           .poll = fr_ofi_poll,
                                           .review = review,
                                           .arm = fr_ofi_arm};
