#include <poll.h>

#include "api/call.h"

static ucs_status_t check_wakeup(const fr_worker *worker)
{
    if (fr_worker_inherited(worker))
        return fr_call_refuse_child();
    return fr_call_check_feature(worker, UCP_FEATURE_WAKEUP);
}

ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int *fd)
{
    ucs_status_t status = check_wakeup(worker);
    if (status != UCS_OK)
        return status;
    if (worker->outer_epoll >= 0)
        return fr_fail(UCS_ERR_UNSUPPORTED, "a worker made with event_fd reports events there");
    *fd = worker->channels.transports.poller.fd;
    return UCS_OK;
}

ucs_status_t ucp_worker_arm(ucp_worker_h worker)
{
    ucs_status_t status = check_wakeup(worker);
    if (status != UCS_OK)
        return status;
    fr_worker_lock(worker);
    status = fr_worker_arm(worker);
    fr_worker_unlock(worker);
    return status;
}

/* Sleeps without the lock, so that other threads can go on posting. */
ucs_status_t ucp_worker_wait(ucp_worker_h worker)
{
    ucs_status_t status = ucp_worker_arm(worker);
    if (status == UCS_OK)
        fr_fd_poll(worker->channels.transports.poller.fd, POLLIN, -1);
    return status == UCS_ERR_BUSY ? UCS_OK : status;
}

ucs_status_t ucp_worker_signal(ucp_worker_h worker)
{
    ucs_status_t status = check_wakeup(worker);
    if (status == UCS_OK)
        fr_transports_signal(&worker->channels.transports);
    return status;
}

/* The call may return before the memory changes, and a real wait could miss a put by message. */
void ucp_worker_wait_mem(ucp_worker_h worker, void *address)
{
    (void)worker, (void)address;
    fr_relax();
}
