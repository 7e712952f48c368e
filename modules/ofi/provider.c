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
#define SOCKET_INJECT_SIZE FR_KIB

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

/*
 * The tcp provider writes any message to its socket at once, whatever size it reports, unless it
 * uses io_uring. Others in software, such as rxd, may keep one until they are next driven.
 */
static size_t inject_size(const struct fi_info *info, bool sockets)
{
    if (sockets)
        return getenv("FI_TCP_IO_URING") ? 0 : SOCKET_INJECT_SIZE;
    return is_hardware(info) ? info->tx_attr->inject_size : 0;
}

static uint64_t protocol_of(const struct fi_info *info)
{
    return (uint64_t)info->ep_attr->protocol << 32 |
           (info->ep_attr->protocol_version & 0xffff) << 16 | info->addr_format;
}

static void describe(const struct fi_info *info, fr_fabric_traits *traits)
{
    bool rxm = info->ep_attr->protocol == FI_PROTO_RXM;
    bool sockets = ofi_is_built_on(info, "tcp") || ofi_is_built_on(info, "net");
    bool streams = sockets && !rxm; /* into any posted buffer, however long */
    size_t longest = fr_min(info->ep_attr->max_msg_size, 1024 * FR_MIB);
    *traits = (fr_fabric_traits){
        .protocol = protocol_of(info),
        .packet_size = fr_min(streams ? STREAMED_PACKET : EAGER_PACKET, longest),
        .inject_size = inject_size(info, sockets),
        .longest_copy = longest,
        .hardware = is_hardware(info),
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

/* Searching */

#define ANY_HOST (FI_LOCAL_COMM | FI_REMOTE_COMM)

typedef struct {
    const fr_fabric_criteria *criteria;
    char *reason; /* empty until something has failed */
    size_t reason_size;
    bool refused; /* the engine has had offers, and taken none */
} search;

static struct fi_info *list_providers(const search *wanted, uint64_t extra_capabilities)
{
    struct fi_info *hints = make_hints(extra_capabilities, wanted->criteria->strict), *list;
    uint32_t api = (uint32_t)fr_max(OLDEST_API, fr_min(fi_version(), NEWEST_API));
    int error = hints ? fi_getinfo(api, NULL, NULL, 0, hints, &list) : -FI_ENOMEM;
    fi_freeinfo(hints);
    if (error && error != -FI_ENODATA)
        snprintf(wanted->reason, wanted->reason_size, "libfabric cannot list its providers: %s",
                 fi_strerror(-error));
    return error ? NULL : list;
}

static fr_fabric_offer make_offer(const struct fi_info *info)
{
    const struct fi_link_attr *link = info->nic ? info->nic->link_attr : NULL;
    fr_fabric_offer offer = {
        .protocol = protocol_of(info),
        .hardware = is_hardware(info),
        .one_network = ofi_is_built_on(info, "efa") || ofi_is_built_on(info, "cxi"),
        .down = is_hardware(info) && link && link->state == FI_LINK_DOWN,
    };
    snprintf(offer.provider, sizeof offer.provider, "%s", info->fabric_attr->prov_name);
    name_device(info, offer.device, sizeof offer.device);
    if (info->src_addr &&
        (info->addr_format == FI_SOCKADDR || info->addr_format == FI_SOCKADDR_IN ||
         info->addr_format == FI_SOCKADDR_IN6))
        memcpy(&offer.address, info->src_addr, fr_min(info->src_addrlen, sizeof offer.address));
    return offer;
}

static bool is_of_kind(const struct fi_info *info, bool hardware)
{
    return is_hardware(info) == hardware && !is_shared_memory(info);
}

static struct fi_info *nth_of_kind(struct fi_info *list, bool hardware, ptrdiff_t index)
{
    while (list && (!is_of_kind(list, hardware) || index--))
        list = list->next;
    return list;
}

/* Returns a copy. */
static struct fi_info *pick_one_that_opens(search *wanted, struct fi_info *list, bool hardware,
                                           fr_fabric_offer *offers)
{
    unsigned count = 0;
    for (const struct fi_info *info = list; info; info = info->next) {
        if (is_of_kind(info, hardware))
            offers[count++] = make_offer(info);
    }
    const fr_fabric_criteria *criteria = wanted->criteria;
    for (const fr_fabric_offer *picked;
         (picked = criteria->pick(criteria->picker, offers, count));) {
        struct fi_info *info = nth_of_kind(list, hardware, picked - offers);
        int error = info ? try_device(info) : -FI_ENODATA;
        if (!error)
            return fi_dupinfo(info);
        offers[picked - offers].failed = true;
        if (!wanted->reason[0])
            snprintf(wanted->reason, wanted->reason_size, "the %s provider cannot open %s: %s",
                     picked->provider, picked->device, fi_strerror(-error));
    }
    wanted->refused |= count != 0;
    return NULL;
}

static struct fi_info *find(search *wanted, bool hardware)
{
    struct fi_info *list = list_providers(wanted, hardware ? ANY_HOST : 0);
    size_t count = 0;
    for (const struct fi_info *info = list; info; info = info->next)
        count++;
    fr_fabric_offer *offers = count ? calloc(count, sizeof *offers) : NULL;
    struct fi_info *chosen = offers ? pick_one_that_opens(wanted, list, hardware, offers) : NULL;
    free(offers);
    fi_freeinfo(list);
    return chosen;
}

/* Device memory */

static bool is_same_offer(const struct fi_info *one, const struct fi_info *other)
{
    fr_fabric_offer a = make_offer(one), b = make_offer(other);
    return a.protocol == b.protocol && strcmp(a.provider, b.provider) == 0 &&
           strcmp(a.device, b.device) == 0 && memcmp(&a.address, &b.address, sizeof a.address) == 0;
}

/*
 * Swaps the chosen offer for its twin with FI_HMEM, and says why any device memory is then staged.
 * The card is chosen first so that ranks with and without a GPU end up on the same network.
 */
static const char *add_device_memory(const search *wanted, struct fi_info **info_p)
{
    const char *named = getenv("FI_HMEM");
    bool expects_gpu = wanted->criteria->gpu_in_use || (named && strcasestr(named, "cuda"));
    if (!expects_gpu || ofi_started_without_cuda())
        return "no GPU was in use yet when the fabric was opened; set FI_HMEM=cuda";
    if (!wanted->criteria->device_memory || wanted->criteria->strict)
        return "the settings keep it from the card";

    struct fi_info *list = list_providers(wanted, ANY_HOST | FI_HMEM), *twin = list;
    while (twin && !is_same_offer(twin, *info_p))
        twin = twin->next;
    twin = twin && try_device(twin) == 0 ? fi_dupinfo(twin) : NULL;
    fi_freeinfo(list);
    if (!twin)
        return "libfabric does not offer FI_HMEM for this card, which needs a build with CUDA, and "
               "nvidia-peermem or dma-buf";
    fi_freeinfo(*info_p);
    *info_p = twin;
    return "the card cannot register memory whose pages move";
}

static fr_fabric_provider *make_provider(const search *wanted, struct fi_info *info,
                                         fr_fabric_traits *traits)
{
    const char *why_staged = is_hardware(info) ? add_device_memory(wanted, &info) : NULL;
    fr_fabric_provider *provider = malloc(sizeof *provider);
    if (!provider) {
        snprintf(wanted->reason, wanted->reason_size, "out of memory");
        fi_freeinfo(info);
        return NULL;
    }
    if (wanted->criteria->strict)
        info->mode |= INSISTENT_LOCAL_MODE;
    provider->mr_mode = wanted->criteria->strict ? HARDWARE_MR_MODES : info->domain_attr->mr_mode;
    provider->info = info;
    describe(info, traits);
    traits->why_staged = why_staged;
    return provider;
}

/* The reason stays empty if the engine has refused every offer, since it knows why. */
fr_fabric_provider *ofi_choose(const fr_fabric_criteria *criteria, fr_fabric_traits *traits,
                               char *reason, size_t reason_size)
{
    if (!ofi_start(criteria->gpu_in_use)) {
        snprintf(reason, reason_size, "libfabric does not start");
        return NULL;
    }
    reason[0] = '\0';
    search wanted = {criteria, reason, reason_size, false};
    struct fi_info *info = find(&wanted, true);
    if (!info && criteria->software)
        info = find(&wanted, false);
    if (info)
        return make_provider(&wanted, info, traits);

    const char *filter = getenv("FI_PROVIDER");
    if (!reason[0] && !wanted.refused)
        snprintf(reason, reason_size, "libfabric %u.%u has no usable provider%s%s%s",
                 FI_MAJOR(fi_version()), FI_MINOR(fi_version()),
                 criteria->software ? "" : " for RDMA", filter ? " with FI_PROVIDER=" : "",
                 filter ? filter : "");
    return NULL;
}

void ofi_release(fr_fabric_provider *provider)
{
    fi_freeinfo(provider->info);
    free(provider);
}
