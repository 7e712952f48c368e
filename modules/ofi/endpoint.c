/* A worker's endpoint: opening it, addressing, messages and completions. */
#include <assert.h>
#include <errno.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>

#include "ofi.h"

static_assert(sizeof(fr_fabric_context) >= sizeof(struct fi_context2), "FI_CONTEXT2 is offered");

enum {
    DISCARDING_ROUNDS = 64, /* a poll that finds only the provider's own messages reports none */
    POLLS_PER_EVENT_POLL = 1024,
};

/* A provider that has no descriptor to wait on is polled by the sleeper instead. */
static int open_queue(fr_fabric *fabric, bool sleeps)
{
    struct fi_cq_attr attr = {.size = fabric->info->tx_attr->size + fabric->info->rx_attr->size,
                              .format = FI_CQ_FORMAT_MSG,
                              .wait_obj = FI_WAIT_FD};
    if (sleeps && fi_cq_open(fabric->domain, &attr, &fabric->cq, NULL) == 0) {
        if (fi_control(&fabric->cq->fid, FI_GETWAIT, &fabric->wait_fd) != 0)
            fabric->wait_fd = -1;
        return 0;
    }
    attr.wait_obj = FI_WAIT_NONE;
    return fi_cq_open(fabric->domain, &attr, &fabric->cq, NULL);
}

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
        error = fi_endpoint(fabric->domain, fabric->info, &endpoint->ep, NULL);
    if (!error)
        error = fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0);
    if (!error)
        error = fi_ep_bind(endpoint->ep, &fabric->cq->fid, FI_TRANSMIT | FI_RECV);
    if (!error && ofi_is_built_on(fabric->info, "efa"))
        error = bind_event_queue(fabric, endpoint->ep);
    if (!error)
        error = fi_enable(endpoint->ep);
    if (error)
        ofi_close_endpoint(endpoint);
    return error;
}

void ofi_close_endpoint(ofi_endpoint *endpoint)
{
    if (endpoint->ep)
        fi_close(&endpoint->ep->fid);
    if (endpoint->av)
        fi_close(&endpoint->av->fid);
    *endpoint = (ofi_endpoint){0};
}

static int open_parts(fr_fabric *fabric, struct fi_info *info, bool sleeps)
{
    int error = fi_fabric(info->fabric_attr, &fabric->fabric, NULL);
    if (!error)
        error = fi_domain(fabric->fabric, info, &fabric->domain, NULL);
    if (!error)
        error = open_queue(fabric, sleeps);
    return error ? error : ofi_open_endpoint(fabric, &fabric->main);
}

static int open_fabric(const fr_fabric_provider *provider, bool sleeps, fr_fabric **fabric_p)
{
    fr_fabric *fabric = calloc(1, sizeof *fabric);
    if (!fabric)
        return -FI_ENOMEM;
    pthread_mutex_init(&fabric->lock, NULL);
    fabric->info = provider->info;
    fabric->mr_mode = provider->mr_mode;
    fabric->wait_fd = -1;
    fr_list_init(&fabric->registrations);
    bool sends_follow_writes = provider->info->tx_attr->msg_order & FI_ORDER_SAW;
    fabric->write_flags = FI_COMPLETION | (sends_follow_writes ? 0 : FI_DELIVERY_COMPLETE);

    int error = open_parts(fabric, provider->info, sleeps);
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

int ofi_open(const fr_fabric_provider *provider, bool sleeps, fr_fabric **fabric_p)
{
    if (ofi_is_built_on(provider->info, "verbs") && !getenv("FI_OFI_RXM_USE_SRX")) {
        int error =
            ofi_lend(shared_queue) ? open_fabric(provider, sleeps, fabric_p) : -FI_ENOMEM;
        ofi_take_back("FI_OFI_RXM_USE_SRX", shared_queue);
        if (!error)
            (*fabric_p)->shares_receives = true;
        if (error != -FI_ENODATA)
            return error;
    }
    return open_fabric(provider, sleeps, fabric_p);
}

int ofi_open_outlet(fr_fabric *fabric)
{
    if (fabric->shares_receives && !ofi_lend(shared_queue))
        return -FI_ENOMEM;
    ofi_lock(fabric);
    ofi_close_endpoint(&fabric->outlet);
    int error = ofi_unlock(fabric, ofi_open_endpoint(fabric, &fabric->outlet));
    ofi_take_back("FI_OFI_RXM_USE_SRX", shared_queue);
    return error;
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
    ofi_close_endpoint(&fabric->outlet);
    ofi_close_endpoint(&fabric->inlet);
    ofi_close_endpoint(&fabric->main);
    ofi_close_registrations(fabric);
}

void ofi_close(fr_fabric *fabric)
{
    ofi_stop(fabric);
    if (fabric->cq)
        fi_close(&fabric->cq->fid);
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
    return ofi_unlock(fabric,
                      fi_recv(fabric->main.ep, operation->data, operation->length,
                              operation->mr->descriptor, FI_ADDR_UNSPEC, operation->context));
}

/* A failure of the provider's own messages has no context. */
static unsigned take_failure(fr_fabric *fabric, fr_fabric_completion *completion)
{
    struct fi_cq_err_entry failure = {0};
    if (fi_cq_readerr(fabric->cq, &failure, 0) != 1 || !failure.op_context)
        return 0;
    *completion =
        (fr_fabric_completion){failure.op_context, 0, failure.err ? -abs(failure.err) : -FI_EIO};
    return 1;
}

/* Empties the event queue. One completion will stand for all the errors that were in it. */
static void collect_stray_errors(fr_fabric *fabric)
{
    for (struct fi_eq_err_entry failure = {0};
         fabric->eq && fi_eq_readerr(fabric->eq, &failure, 0) > 0;
         failure = (struct fi_eq_err_entry){0})
        fabric->stray_error = failure.err ? -abs(failure.err) : -FI_EIO;
}

/*
 * The tcp provider consults errno when a peer hangs up while connecting. An EAGAIN left there makes
 * it keep the socket, readable for ever, so that its worker can never sleep.
 */
static unsigned read_queues(fr_fabric *fabric, fr_fabric_completion *completions, unsigned most)
{
    struct fi_cq_msg_entry entries[FR_FABRIC_MOST_COMPLETIONS];
    errno = 0;
    if (++fabric->polls % POLLS_PER_EVENT_POLL == 0)
        collect_stray_errors(fabric);
    if (fabric->stray_error) {
        *completions = (fr_fabric_completion){.error = fabric->stray_error};
        fabric->stray_error = 0;
        return 1;
    }
    ssize_t count = fi_cq_read(fabric->cq, entries, most);
    if (count < 0)
        return count == -FI_EAVAIL ? take_failure(fabric, completions) : 0;
    for (ssize_t i = 0; i < count; i++)
        completions[i] = (fr_fabric_completion){entries[i].op_context, entries[i].len, 0};
    return (unsigned)count;
}

unsigned ofi_poll(fr_fabric *fabric, fr_fabric_completion *completions, unsigned most)
{
    ofi_lock(fabric);
    return (unsigned)ofi_unlock(fabric, read_queues(fabric, completions, most));
}

int ofi_wait_descriptor(fr_fabric *fabric)
{
    return fabric->wait_fd;
}

/* The event queue wakes nobody, but is filled only while the provider is being driven. */
bool ofi_may_sleep(fr_fabric *fabric)
{
    struct fid *queue = &fabric->cq->fid;
    ofi_lock(fabric);
    bool idle = fi_trywait(fabric->fabric, &queue, 1) == FI_SUCCESS;
    collect_stray_errors(fabric);
    return ofi_unlock(fabric, idle && !fabric->stray_error);
}
