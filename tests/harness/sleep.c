#include "sleep.h"

#include <poll.h>

int event_descriptor(role *me)
{
    int fd;
    check_ok(ucp_worker_get_efd(me->worker, &fd));
    return fd;
}

bool is_readable(int fd, int timeout)
{
    struct pollfd descriptor = {.fd = fd, .events = POLLIN};
    return poll(&descriptor, 1, timeout) > 0;
}

static bool try_to_arm(role *me)
{
    if (ucp_worker_progress(me->worker) > 0)
        return false;
    ucs_status_t status = ucp_worker_arm(me->worker);
    if (status != UCS_OK) {
        check_status(status, UCS_ERR_BUSY);
        rest(false);
    }
    return status == UCS_OK;
}

void arm(role *me)
{
    while (!try_to_arm(me))
        continue;
}

void doze(role *me)
{
    if (try_to_arm(me))
        is_readable(event_descriptor(me), -1);
}
