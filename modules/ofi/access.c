/*
 * Puts and gets to a peer's region, on the providers that can stop them when it is unmapped.
 *
 *   provider     from         to           stopped by
 *   verbs        the outlet   the main     deregistering
 *   tcp, net     the outlet   the inlet    closing the inlet, which is opened again on request
 *   efa, cxi     the main     the main     deregistering
 *
 * The first two break a connection on a bad key, which is why they leave from an endpoint that
 * carries no messages. The others fail only that access.
 */
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include "base/compiler.h"
#include "ofi.h"

/* FI_OPT_EFA_EMULATED_READ and _WRITE, which headers before libfabric 1.18 lack. */
enum {
    EFA_EMULATED_READ = -(0xefa << 16) + 1,
    EFA_EMULATED_WRITE,
};

static bool uses_sockets(const fr_fabric *fabric)
{
    return ofi_is_built_on(fabric->info, "tcp") || ofi_is_built_on(fabric->info, "net");
}

/* An emulated access is copied by the target's provider, and goes on after deregistering. */
static const char *efa_obstacle(fr_fabric *fabric, int option)
{
    bool emulated = true;
    size_t size = sizeof emulated;
    ofi_lock(fabric);
    int error = ofi_unlock(
        fabric, fi_getopt(&fabric->main.ep->fid, FI_OPT_ENDPOINT, option, &emulated, &size));
    return error      ? "libfabric does not say that the card can make them"
           : emulated ? "the card cannot make them"
                      : NULL;
}

/* Two registrations of one buffer have the same key only if they are one entry of a cache. */
static bool is_cached(fr_fabric *fabric, unsigned purposes)
{
    fr_fabric_mr first = {0}, second = {0};
    uint64_t *word = &fabric->write_flags; /* any will do that lasts as long as a cache */
    bool distinct =
        !ofi_register_mr(fabric, word, sizeof *word, FR_HOST_MEMORY, purposes, &first) &&
        !ofi_register_mr(fabric, word, sizeof *word, FR_HOST_MEMORY, purposes, &second) &&
        first.place.key != second.place.key;
    ofi_deregister_mr(fabric, &first);
    ofi_deregister_mr(fabric, &second);
    return !distinct;
}

static bool is_ordered(const struct fi_info *info)
{
    uint64_t order = info->tx_attr->msg_order;
    size_t longest = fr_min(info->ep_attr->max_msg_size, 1024 * FR_MIB);
    return (order & (FI_ORDER_RAR | FI_ORDER_RMA_RAR)) &&
           (order & (FI_ORDER_RAW | FI_ORDER_RMA_RAW)) &&
           (order & (FI_ORDER_WAW | FI_ORDER_RMA_WAW)) &&
           info->ep_attr->max_order_raw_size >= longest &&
           info->ep_attr->max_order_waw_size >= longest;
}

/*
 * Without a connection, an access that has failed leaves a gap in whatever order there is. Before
 * libfabric 1.18, closing an endpoint on sockets frees a half-received get twice. The verbs
 * provider accepts FI_DELIVERY_COMPLETE, and does nothing about it.
 */
void ofi_describe_accesses(fr_fabric *fabric, fr_access_traits *traits)
{
    const struct fi_info *info = fabric->info;
    bool verbs = ofi_is_built_on(info, "verbs") && info->ep_attr->protocol != FI_PROTO_RXD;
    bool sockets = uses_sockets(fabric);
    *traits = (fr_access_traits){.connects = verbs || sockets,
                                 .ordered = (verbs || sockets) && is_ordered(info),
                                 .keeps_broken = verbs && fi_version() < FI_VERSION(1, 19),
                                 .keeps_gets = sockets && fi_version() < FI_VERSION(1, 18),
                                 .acks_early = verbs,
                                 .in_software = sockets,
                                 .registers = fabric->mr_mode & FI_MR_LOCAL,
                                 .depth = (unsigned)fr_max(1, info->tx_attr->size / 2)};
    if (ofi_is_built_on(info, "efa")) {
        traits->no_gets = efa_obstacle(fabric, EFA_EMULATED_READ);
        traits->no_puts = efa_obstacle(fabric, EFA_EMULATED_WRITE);
    } else if (verbs || ofi_is_built_on(info, "cxi")) {
        if (is_cached(fabric, FR_MR_REGION | FR_MR_PEER_READS))
            traits->no_gets = traits->no_puts =
                "libfabric would keep a key working after its memory was unmapped";
        traits->ignores_rights = verbs && is_cached(fabric, FR_MR_PEER_READS);
    } else if (!sockets) {
        traits->no_gets = traits->no_puts = "this provider is not known to stop one at unmapping";
    }
}

int ofi_open_inlet(fr_fabric *fabric, char name[FR_FABRIC_NAME_SIZE])
{
    ofi_endpoint *inlet = uses_sockets(fabric) ? &fabric->inlet : &fabric->main;
    ofi_lock(fabric);
    int error = inlet->ep ? 0 : ofi_open_endpoint(fabric, inlet);
    return ofi_unlock(fabric, error ? error : ofi_name_endpoint(inlet, name));
}

void ofi_close_inlet(fr_fabric *fabric)
{
    ofi_lock(fabric);
    ofi_close_endpoint(fabric, &fabric->inlet);
    ofi_unlock(fabric, 0);
}

/*
 * A provider begins to connect when it first has to refuse an operation. An empty message serves,
 * which the peer would ignore. On sockets, accesses wait for the peer's progress in any case.
 * Nothing waits for a further rail, where the message would lie unreceived for ever.
 */
int ofi_enter_inlet(fr_fabric *fabric, const char name[FR_FABRIC_NAME_SIZE], uint64_t *peer)
{
    ofi_lock(fabric);
    int error = ofi_enter_name(&fabric->outlet, name, peer);
    if (!error && fabric->receives && !uses_sockets(fabric))
        fi_inject(fabric->outlet.ep, "", 0, *peer);
    return ofi_unlock(fabric, error);
}

void ofi_remove_inlet(fr_fabric *fabric, uint64_t peer)
{
    ofi_lock(fabric);
    ofi_unlock(fabric, fi_av_remove(fabric->outlet.av, &peer, 1, 0));
}

int ofi_access(fr_fabric *fabric, const fr_fabric_operation *operation, fr_fabric_place there,
               bool is_get)
{
    struct fid_ep *ep = fabric->outlet.ep ? fabric->outlet.ep : fabric->main.ep;
    uint64_t flags = FI_COMPLETION | (is_get ? 0 : FI_DELIVERY_COMPLETE);
    ofi_lock(fabric);
    return ofi_unlock(fabric, ofi_post_rma(ep, operation, there, is_get, flags));
}
