/* Choosing a provider and a device, and summing up how they behave. */
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "ofi.h"

/*
 * The oldest interface that can register device memory, and the newest whose structures this module
 * fills in, whichever headers it is built with. Below that one, EFA leaves RDMA off on some cards
 * and aborts on others.
 */
#define OLDEST_API FI_VERSION(1, 11)
#define NEWEST_API FI_VERSION(1, 18)

#define EAGER_PACKET (16 * FR_KIB)
#define STREAMED_PACKET (132 * FR_KIB)

#define HARDWARE_MR_MODES (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

/*
 * A provider clears whichever of those it can do without, but is bound by this older way of asking
 * for the same. The values are libfabric's FI_MR_BASIC and FI_LOCAL_MR, whose names are deprecated.
 */
#define INSISTENT_MR_MODE 1
#define INSISTENT_LOCAL_MODE (UINT64_C(1) << 55)

/* A layered provider is named like "verbs;ofi_rxm". */
bool ofi_is_built_on(const struct fi_info *info, const char *core)
{
    const char *name = info->fabric_attr->prov_name;
    size_t length = strcspn(name, ";");
    return length == strlen(core) && strncmp(name, core, length) == 0;
}

static bool is_hardware(const struct fi_info *info)
{
    static const char *const cores[] = {"verbs", "efa", "cxi", "opx", "psm2"};
    bool emulates_rma = info->ep_attr->protocol == FI_PROTO_RXD;
    for (size_t i = 0; i < fr_count_of(cores) && !emulates_rma; i++) {
        if (ofi_is_built_on(info, cores[i]))
            return true;
    }
    return false;
}

/*
 * These reach only this host, and take signals to tidy up after themselves. Asking for
 * FI_REMOTE_COMM would leave them out, but also the tcp provider on the loopback device.
 */
static bool is_shared_memory(const struct fi_info *info)
{
    return ofi_is_built_on(info, "shm") || ofi_is_built_on(info, "sm2");
}

/* Null without memory. Every mode that is offered here is honoured elsewhere in this module. */
static struct fi_info *make_hints(uint64_t extra_capabilities, bool strict)
{
    struct fi_info *hints = fi_allocinfo();
    if (!hints)
        return NULL;
    hints->caps = FI_MSG | FI_RMA | extra_capabilities;
    hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode = HARDWARE_MR_MODES | FI_MR_ENDPOINT | FI_MR_HMEM;
    if (strict) {
        hints->domain_attr->mr_mode = INSISTENT_MR_MODE;
        hints->mode |= INSISTENT_LOCAL_MODE;
    }
    return hints;
}

/* As UCX_NET_DEVICES would name it: EFA and verbs add a dash and a kind of endpoint. */
static void name_device(const struct fi_info *info, char *name, size_t size)
{
    const char *domain = info->domain_attr->name ? info->domain_attr->name : "";
    size_t length = is_hardware(info) ? strcspn(domain, "-") : strlen(domain);
    snprintf(name, size, "%.*s", (int)length, domain);
}

/* rxm cuts up a message that outgrows its buffers, and then needs progress at both ends. */
static size_t eager_limit(void)
{
    const char *setting = getenv("FI_OFI_RXM_BUFFER_SIZE");
    return setting ? strtoul(setting, NULL, 0) : EAGER_PACKET;
}

static void describe(const struct fi_info *info, fr_fabric_traits *traits)
{
    bool rxm = info->ep_attr->protocol == FI_PROTO_RXM;
    bool sockets = ofi_is_built_on(info, "tcp") || ofi_is_built_on(info, "net");
    bool streams = sockets && !rxm; /* into any posted buffer, however long */
    size_t longest = fr_min(info->ep_attr->max_msg_size, 1024 * FR_MIB);
    *traits = (fr_fabric_traits){
        .protocol = (uint64_t)info->ep_attr->protocol << 32 |
                    (info->ep_attr->protocol_version & 0xffff) << 16 | info->addr_format,
        .packet_size = fr_min(streams ? STREAMED_PACKET : EAGER_PACKET, longest),
        .longest_copy = longest,
        .receive_depth = (unsigned)fr_min(streams ? 32 : 256, info->rx_attr->size),
        /* rxm must be driven to connect and to receive, but hands sends straight to the card. */
        .autonomous = rxm && ofi_is_built_on(info, "verbs") && eager_limit() >= EAGER_PACKET,
        .may_remove_peers = rxm || sockets,
        /* Not managed memory, whose pages move. */
        .device_types = info->caps & FI_HMEM ? 1U << UCS_MEMORY_TYPE_CUDA : 0,
    };
    snprintf(traits->provider, sizeof traits->provider, "%s", info->fabric_attr->prov_name);
    name_device(info, traits->device, sizeof traits->device);
}

static int try_device(struct fi_info *info)
{
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    int error = fi_fabric(info->fabric_attr, &fabric, NULL);
    if (error)
        return error;
    error = fi_domain(fabric, info, &domain, NULL);
    if (!error)
        fi_close(&domain->fid);
    fi_close(&fabric->fid);
    return error;
}

typedef struct {
    const fr_fabric_criteria *criteria;
    char *reason;
    size_t reason_size;
} search;

/* The list is in libfabric's order of merit. Returns a copy. */
static struct fi_info *first_usable(const search *wanted, struct fi_info *list, bool hardware)
{
    for (struct fi_info *info = list; info; info = info->next) {
        if (is_hardware(info) != hardware || is_shared_memory(info))
            continue;
        char device[64];
        name_device(info, device, sizeof device);
        if (!wanted->criteria->allows(wanted->criteria->devices, device)) {
            snprintf(wanted->reason, wanted->reason_size, "left out by UCX_NET_DEVICES");
            continue;
        }
        int error = try_device(info);
        if (!error)
            return fi_dupinfo(info);
        snprintf(wanted->reason, wanted->reason_size, "the %s provider cannot open %s: %s",
                 info->fabric_attr->prov_name, device, fi_strerror(-error));
    }
    return NULL;
}

static struct fi_info *find(const search *wanted, uint64_t extra_capabilities, bool hardware)
{
    struct fi_info *hints = make_hints(extra_capabilities, wanted->criteria->strict);
    struct fi_info *list, *chosen = NULL;
    uint32_t api = (uint32_t)fr_max(OLDEST_API, fr_min(fi_version(), NEWEST_API));
    int error = hints ? fi_getinfo(api, NULL, NULL, 0, hints, &list) : -FI_ENOMEM;
    if (!error) {
        chosen = first_usable(wanted, list, hardware);
        fi_freeinfo(list);
    } else if (error != -FI_ENODATA) {
        snprintf(wanted->reason, wanted->reason_size, "libfabric cannot list its providers: %s",
                 fi_strerror(-error));
    }
    fi_freeinfo(hints);
    return chosen;
}

fr_fabric_provider *ofi_choose(const fr_fabric_criteria *criteria, fr_fabric_traits *traits,
                               char *reason, size_t reason_size)
{
    const char *filter = getenv("FI_PROVIDER");
    snprintf(reason, reason_size, "libfabric %u.%u has no usable provider%s%s%s",
             FI_MAJOR(fi_version()), FI_MINOR(fi_version()), criteria->software ? "" : " for RDMA",
             filter ? " with FI_PROVIDER=" : "", filter ? filter : "");

    search wanted = {criteria, reason, reason_size};
    const uint64_t any_host = FI_LOCAL_COMM | FI_REMOTE_COMM;
    struct fi_info *info = NULL;
    if (criteria->device_memory && !criteria->strict)
        info = find(&wanted, any_host | FI_HMEM, true);
    if (!info)
        info = find(&wanted, any_host, true);
    if (!info && criteria->software)
        info = find(&wanted, 0, false);
    fr_fabric_provider *provider = info ? malloc(sizeof *provider) : NULL;
    if (!provider) {
        fi_freeinfo(info);
        return NULL;
    }
    if (criteria->strict)
        info->mode |= INSISTENT_LOCAL_MODE;
    provider->mr_mode = criteria->strict ? HARDWARE_MR_MODES : info->domain_attr->mr_mode;
    provider->info = info;
    describe(info, traits);
    return provider;
}

void ofi_release(fr_fabric_provider *provider)
{
    fi_freeinfo(provider->info);
    free(provider);
}
