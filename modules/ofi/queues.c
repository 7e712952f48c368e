/*
 * Completions, and sleeping until there are some. Each endpoint has a completion queue of its own,
 * because rxm leaves a closed endpoint in its queue's wait set, where the next wait would crash.
 */
#include <errno.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/compiler.h"
#include "ofi.h"

enum {
    POLLS_PER_EVENT_POLL = 1024
};

/*
 * The descriptors join the sleeper's own set. One more set in between could nest deeper than the
 * kernel allows. A provider that has no descriptor to wait on is polled by the sleeper instead.
 */
int ofi_open_queue(fr_fabric *fabric, ofi_endpoint *endpoint)
{
    struct fi_cq_attr attr = {.size = fabric->info->tx_attr->size + fabric->info->rx_attr->size,
                              .format = FI_CQ_FORMAT_MSG,
                              .wait_obj = FI_WAIT_FD};
    bool is_main = endpoint == &fabric->main;
    if (is_main ? fabric->sleeper >= 0 : fabric->main.wakes) {
        int error = fi_cq_open(fabric->domain, &attr, &endpoint->cq, NULL);
        if (!error && (error = fi_control(&endpoint->cq->fid, FI_GETWAIT, &endpoint->fd)) == 0) {
            struct epoll_event wake_only = {.events = EPOLLIN};
            endpoint->wakes =
                epoll_ctl(fabric->sleeper, EPOLL_CTL_ADD, endpoint->fd, &wake_only) == 0;
            return endpoint->wakes ? 0 : -errno;
        }
        if (!is_main || endpoint->cq)
            return is_main ? 0 : error;
    }
    attr.wait_obj = FI_WAIT_NONE;
    return fi_cq_open(fabric->domain, &attr, &endpoint->cq, NULL);
}

/* A forked child may have the descriptor too, so closing would not take it out of the set. */
void ofi_close_queue(fr_fabric *fabric, ofi_endpoint *endpoint)
{
    if (endpoint->wakes)
        epoll_ctl(fabric->sleeper, EPOLL_CTL_DEL, endpoint->fd, NULL);
    if (endpoint->cq)
        fi_close(&endpoint->cq->fid);
}

/* A failure of the provider's own messages has no context. */
static unsigned take_failure(struct fid_cq *queue, fr_fabric_completion *completion)
{
    struct fi_cq_err_entry failure = {0};
    if (fi_cq_readerr(queue, &failure, 0) != 1 || !failure.op_context)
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
static unsigned read_queue(struct fid_cq *queue, fr_fabric_completion *completions, unsigned most)
{
    struct fi_cq_msg_entry entries[FR_FABRIC_MOST_COMPLETIONS];
    errno = 0;
    ssize_t count = fi_cq_read(queue, entries, most);
    if (count < 0)
        return count == -FI_EAVAIL ? take_failure(queue, completions) : 0;
    for (ssize_t i = 0; i < count; i++)
        completions[i] = (fr_fabric_completion){entries[i].op_context, entries[i].len, 0};
    return (unsigned)count;
}

/* The queues take turns to be first, so that a busy one cannot keep the others from being read. */
static unsigned read_queues(fr_fabric *fabric, fr_fabric_completion *completions, unsigned most)
{
    if (++fabric->polls % POLLS_PER_EVENT_POLL == 0)
        collect_stray_errors(fabric);
    if (fabric->stray_error) {
        *completions = (fr_fabric_completion){.error = fabric->stray_error};
        fabric->stray_error = 0;
        return 1;
    }
    struct fid_cq *queues[] = {fabric->main.cq, fabric->inlet.cq, fabric->outlet.cq};
    unsigned count = 0;
    for (size_t i = 0; i < fr_count_of(queues) && count < most; i++) {
        struct fid_cq *queue = queues[(fabric->polls + i) % fr_count_of(queues)];
        if (queue)
            count += read_queue(queue, completions + count, most - count);
    }
    return count;
}

unsigned ofi_poll(fr_fabric *fabric, fr_fabric_completion *completions, unsigned most)
{
    ofi_lock(fabric);
    return (unsigned)ofi_unlock(fabric, read_queues(fabric, completions, most));
}

bool ofi_wakes(fr_fabric *fabric)
{
    return fabric->main.wakes;
}

static bool is_idle(fr_fabric *fabric, const ofi_endpoint *endpoint)
{
    struct fid *queue = endpoint->cq ? &endpoint->cq->fid : NULL;
    return !queue || fi_trywait(fabric->fabric, &queue, 1) == FI_SUCCESS;
}

/* The event queue wakes nobody, but is filled only while the provider is being driven. */
bool ofi_may_sleep(fr_fabric *fabric)
{
    ofi_lock(fabric);
    bool idle = is_idle(fabric, &fabric->main) && is_idle(fabric, &fabric->inlet) &&
                is_idle(fabric, &fabric->outlet);
    collect_stray_errors(fabric);
    return ofi_unlock(fabric, idle && !fabric->stray_error);
}
