/* A worker's endpoint: opening it, addressing and messages. */
#include <assert.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>

#include "ofi.h"

static_assert(sizeof(fr_fabric_context) >= sizeof(struct fi_context2), "FI_CONTEXT2 is offered");

enum {
    DISCARDING_ROUNDS = 64 /* a poll that finds only the provider's own messages reports none */
};

/*
 * EFA puts an error that belongs to no operation in the endpoint's event queue, and aborts the
 * process if there is none. Other providers keep that queue for connections, or have their own.
 */
static int bind_event_queue(fr_fabric *fabric, struct fid_ep *ep)
{
    struct fi_eq_attr attr = {.wait_obj = FI_WAIT_NONE};
    int error = fi_eq_open(fabric->fabric, &attr, &fabric->eq, NULL);
    return error ? error : fi_ep_bind(ep, &fabric->eq->fid, 0);
}

int ofi_open_endpoint(fr_fabric *fabric, ofi_endpoint *endpoint)
{
    struct fi_av_attr addresses = {.type = fabric->info->domain_attr->av_type};
    int error = fi_av_open(fabric->domain, &addresses, &endpoint->av, NULL);
    if (!error)
        error = ofi_open_queue(fabric, endpoint);
    if (!error)
        error = fi_endpoint(fabric->domain, fabric->info, &endpoint->ep, NULL);
    if (!error)
        error = fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0);
    if (!error)
        error = fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV);
    if (!error && ofi_is_built_on(fabric->info, "efa"))
        error = bind_event_queue(fabric, endpoint->ep);
    if (!error)
        error = fi_enable(endpoint->ep);
    if (error)
        ofi_close_endpoint(fabric, endpoint);
    return error;
}

void ofi_close_endpoint(fr_fabric *fabric, ofi_endpoint *endpoint)
{
    if (endpoint->ep)
        fi_close(&endpoint->ep->fid);
    ofi_close_queue(fabric, endpoint);
    if (endpoint->av)
        fi_close(&endpoint->av->fid);
    *endpoint = (ofi_endpoint){0};
}

static int open_parts(fr_fabric *fabric, struct fi_info *info)
{
    int error = fi_fabric(info->fabric_attr, &fabric->fabric, NULL);
    if (!error)
        error = fi_domain(fabric->fabric, info, &fabric->domain, NULL);
    return error ? error : ofi_open_endpoint(fabric, &fabric->main);
}

static int open_fabric(const fr_fabric_provider *provider, int sleeper, fr_fabric **fabric_p)
{
    fr_fabric *fabric = calloc(1, sizeof *fabric);
    if (!fabric)
        return -FI_ENOMEM;
    pthread_mutex_init(&fabric->lock, NULL);
    fabric->info = provider->info;
    fabric->mr_mode = provider->mr_mode;
    fabric->sleeper = sleeper;
    fr_list_init(&fabric->registrations);
    bool sends_follow_writes = provider->info->tx_attr->msg_order & FI_ORDER_SAW;
    fabric->write_flags = FI_COMPLETION | (sends_follow_writes ? 0 : FI_DELIVERY_COMPLETE);

    int error = open_parts(fabric, provider->info);
    if (error)
        ofi_close(fabric);
    else
        *fabric_p = fabric;
    return error;
}

/*
 * rxm frees a connection before it reads that connection's last completions, and then posts their
 * buffers to it again. So a message that arrives just as either end closes would crash the process.
 * A receive queue that all connections share outlives them, and only a variable can ask for one,
 * which the domain and its endpoints must all see. Some iWARP cards have no such queue.
 */
static char shared_queue[] = "FI_OFI_RXM_USE_SRX=1";

int ofi_open(const fr_fabric_provider *provider, int sleeper, fr_fabric **fabric_p)
{
    if (ofi_is_built_on(provider->info, "verbs") && !getenv("FI_OFI_RXM_USE_SRX")) {
        int error = ofi_lend(shared_queue) ? open_fabric(provider, sleeper, fabric_p) : -FI_ENOMEM;
        ofi_take_back("FI_OFI_RXM_USE_SRX", shared_queue);
        if (!error)
            (*fabric_p)->shares_receives = true;
        if (error != -FI_ENODATA)
            return error;
    }
    return open_fabric(provider, sleeper, fabric_p);
}

int ofi_open_outlet(fr_fabric *fabric)
{
    if (fabric->shares_receives && !ofi_lend(shared_queue))
        return -FI_ENOMEM;
    ofi_lock(fabric);
    int error = ofi_unlock(fabric, ofi_open_endpoint(fabric, &fabric->outlet));
    ofi_take_back("FI_OFI_RXM_USE_SRX", shared_queue);
    return error;
}

void ofi_close_outlet(fr_fabric *fabric)
{
    ofi_lock(fabric);
    ofi_close_endpoint(fabric, &fabric->outlet);
    ofi_unlock(fabric, 0);
}

/* Where rxm has no shared receive queue, this at least makes its crash unlikely: see above. */
static void discard_completions(fr_fabric *fabric)
{
    fr_fabric_completion ignored[FR_FABRIC_MOST_COMPLETIONS];
    for (int round = 0; round < DISCARDING_ROUNDS; round++)
        ofi_poll(fabric, ignored, FR_FABRIC_MOST_COMPLETIONS);
}

/* A registration that is bound to the endpoint must go before it; any other, after it. */
void ofi_stop(fr_fabric *fabric)
{
    if (fabric->main.ep)
        discard_completions(fabric);
    if (fabric->mr_mode & FI_MR_ENDPOINT)
        ofi_close_registrations(fabric);
    ofi_close_endpoint(fabric, &fabric->outlet);
    ofi_close_endpoint(fabric, &fabric->inlet);
    ofi_close_endpoint(fabric, &fabric->main);
    ofi_close_registrations(fabric);
}

void ofi_close(fr_fabric *fabric)
{
    ofi_stop(fabric);
    if (fabric->eq)
        fi_close(&fabric->eq->fid);
    if (fabric->domain)
        fi_close(&fabric->domain->fid);
    if (fabric->fabric)
        fi_close(&fabric->fabric->fid);
    pthread_mutex_destroy(&fabric->lock);
    free(fabric);
}

/* The last byte stays zero, for the providers whose names are strings. */
int ofi_name_endpoint(const ofi_endpoint *endpoint, char name[FR_FABRIC_NAME_SIZE])
{
    size_t length = FR_FABRIC_NAME_SIZE - 1;
    memset(name, 0, FR_FABRIC_NAME_SIZE);
    return fi_getname(&endpoint->ep->fid, name, &length);
}

int ofi_name(fr_fabric *fabric, char name[FR_FABRIC_NAME_SIZE])
{
    ofi_lock(fabric);
    return ofi_unlock(fabric, ofi_name_endpoint(&fabric->main, name));
}

int ofi_enter_name(const ofi_endpoint *endpoint, const char name[FR_FABRIC_NAME_SIZE],
                   uint64_t *peer)
{
    if (name[FR_FABRIC_NAME_SIZE - 1])
        return -FI_EINVAL;
    int entered = fi_av_insert(endpoint->av, name, 1, peer, 0, NULL);
    return entered == 1 ? 0 : entered < 0 ? entered : -FI_EADDRNOTAVAIL;
}

int ofi_enter_peer(fr_fabric *fabric, const char name[FR_FABRIC_NAME_SIZE], uint64_t *peer)
{
    ofi_lock(fabric);
    return ofi_unlock(fabric, ofi_enter_name(&fabric->main, name, peer));
}

void ofi_remove_peer(fr_fabric *fabric, uint64_t peer)
{
    ofi_lock(fabric);
    ofi_unlock(fabric, fi_av_remove(fabric->main.av, &peer, 1, 0));
}

int ofi_send(fr_fabric *fabric, const fr_fabric_operation *operation)
{
    ofi_lock(fabric);
    return ofi_unlock(fabric,
                      fi_send(fabric->main.ep, operation->data, operation->length,
                              operation->mr->descriptor, operation->peer, operation->context));
}

int ofi_receive(fr_fabric *fabric, const fr_fabric_operation *operation)
{
    ofi_lock(fabric);
    fabric->receives = true;
    return ofi_unlock(fabric,
                      fi_recv(fabric->main.ep, operation->data, operation->length,
                              operation->mr->descriptor, FI_ADDR_UNSPEC, operation->context));
}
