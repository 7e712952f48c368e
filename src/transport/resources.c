#include "transport/resources.h"

#include <stdatomic.h>
#include <string.h>

#include "base/log.h"
#include "transport/shm/direct.h"
#include "transport/shm/shm.h"

static const char not_listed[] = "left out by UCX_TLS";

static const char *tcp_obstacle(const fr_network *network)
{
    for (unsigned i = 0; i < network->count; i++) {
        if (!network->interfaces[i].obstacle)
            return NULL;
    }
    return network->restricted ? "UCX_NET_DEVICES names no usable interface"
                               : "no interface is up with an IP address";
}

/* UCX_NET_DEVICES=mlx5_0:1 says where the data goes. The tethers must still go somewhere. */
static ucs_status_t survey_fabric(fr_resources *resources, const fr_settings *settings)
{
    fr_ofi_choose(&resources->ofi, settings);
    resources->ofi_obstacle = resources->ofi.provider ? NULL : resources->ofi.obstacle;
    if (resources->ofi_obstacle || !tcp_obstacle(&resources->network))
        return UCS_OK;

    fr_settings unrestricted = *settings;
    unrestricted.net_devices = "all";
    fr_network network;
    ucs_status_t status = fr_network_survey(&network, &unrestricted);
    if (status != UCS_OK) {
        fr_resources_fini(resources);
        return status;
    }
    fr_network_fini(&resources->network);
    resources->network = network;
    if (tcp_obstacle(&network))
        resources->ofi_obstacle = "it needs an IP interface too, and none is up";
    return UCS_OK;
}

ucs_status_t fr_resources_survey(fr_resources *resources, const fr_settings *settings)
{
    ucs_status_t status = fr_network_survey(&resources->network, settings);
    if (status != UCS_OK)
        return status;

    unsigned listed = settings->transports;
    resources->self_obstacle = !(listed & FR_TLS_SELF) ? not_listed
                               : !fr_settings_allow_device(settings->self_devices, "memory")
                                   ? "left out by UCX_SELF_DEVICES"
                                   : NULL;
    resources->shm_obstacle = !(listed & FR_TLS_SHM) ? not_listed
                              : !fr_settings_allow_device(settings->shm_devices, "memory")
                                  ? "left out by UCX_SHM_DEVICES"
                                  : fr_shm_obstacle();
    resources->tcp_obstacle = listed & FR_TLS_TCP ? tcp_obstacle(&resources->network) : not_listed;
    resources->cma_allowed = listed & FR_TLS_CMA;
    return survey_fabric(resources, settings);
}

void fr_resources_fini(fr_resources *resources)
{
    fr_ofi_choice_fini(&resources->ofi);
    fr_network_fini(&resources->network);
}

ucs_status_t fr_resources_check(const fr_resources *resources, const fr_settings *settings)
{
    if (resources->self_obstacle && resources->shm_obstacle && resources->tcp_obstacle &&
        resources->ofi_obstacle)
        return fr_fail(
            UCS_ERR_NO_DEVICE,
            "no transport is usable with UCX_TLS=%s (self: %s; shm: %s; tcp: %s; ofi: %s)",
            fr_settings_text(settings, "TLS"), resources->self_obstacle, resources->shm_obstacle,
            resources->tcp_obstacle, resources->ofi_obstacle);
    static atomic_bool warned;
    if (resources->ofi.disappointed && !atomic_exchange(&warned, true))
        fr_warn("not using RDMA, so %s: %s",
                resources->tcp_obstacle ? "other hosts are out of reach" : "falling back to TCP",
                resources->ofi_obstacle);
    if (resources->tcp_obstacle && resources->tcp_obstacle != not_listed &&
        resources->network.restricted && settings->net_devices[0])
        fr_warn("UCX_NET_DEVICES=%s names no usable network interface, so other hosts are out of "
                "reach; `ferrule info` lists them",
                settings->net_devices);
    return UCS_OK;
}

static void visit_device(ferrule_device_t device, const char *obstacle,
                         ferrule_device_visitor_t visit, void *arg)
{
    device.usable = !obstacle;
    if (obstacle)
        device.detail = obstacle;
    visit(&device, arg);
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

void fr_resources_visit(const fr_resources *resources, ferrule_device_visitor_t visit, void *arg)
{
    visit_device((ferrule_device_t){"self", "memory", "loopback", 0, "within one worker"},
                 resources->self_obstacle, visit, arg);
    visit_device((ferrule_device_t){"posix", "memory", "intra-node", 0, "rings in shared memory"},
                 resources->shm_obstacle, visit, arg);
    visit_device((ferrule_device_t){"cma", "memory", "intra-node", 0, "single-copy transfers"},
                 !resources->cma_allowed   ? not_listed
                 : resources->shm_obstacle ? "it needs shared memory"
                                           : fr_direct_obstacle(),
                 visit, arg);

    const fr_fabric_traits *fabric = &resources->ofi.traits;
    visit_device((ferrule_device_t){"ofi", resources->ofi.provider ? fabric->device : "libfabric",
                                    "network", 0, fabric->provider},
                 resources->ofi_obstacle, visit, arg);

    const fr_network *network = &resources->network;
    for (unsigned i = 0; i < network->count; i++) {
        const fr_interface *interface = &network->interfaces[i];
        char address[FR_ROUTE_TEXT];
        if (represents(network, interface))
            visit_device((ferrule_device_t){"tcp", interface->name, "network", 0,
                                            fr_route_text(&interface->address, address)},
                         resources->tcp_obstacle == not_listed || !interface->obstacle
                             ? resources->tcp_obstacle
                             : interface->obstacle,
                         visit, arg);
    }
}
