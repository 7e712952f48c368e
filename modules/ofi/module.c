/* The entry point, and starting libfabric in a way that leaves the program's code alone. */
#include <fcntl.h>
#include <ferrule/module.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ofi.h"

FERRULE_MODULE_STAMP(FR_FABRIC_INTERFACE);

static const char *error_text(int error)
{
    return fi_strerror(-error);
}

static const fr_fabric_ops ops = {
    .choose = ofi_choose,
    .release = ofi_release,
    .error_text = error_text,
    .open = ofi_open,
    .stop = ofi_stop,
    .close = ofi_close,
    .name = ofi_name,
    .enter_peer = ofi_enter_peer,
    .remove_peer = ofi_remove_peer,
    .pin = ofi_pin,
    .unpin = ofi_unpin,
    .send = ofi_send,
    .receive = ofi_receive,
    .write = ofi_write,
    .read = ofi_read,
    .poll = ofi_poll,
    .wait_descriptor = ofi_wait_descriptor,
    .may_sleep = ofi_may_sleep,
};

/* libfabric 2 asks for the restricted kind, which needs no privilege. */
static bool kernel_reports_unmapping(void)
{
    enum {
        USER_MODE_ONLY = 1
    };
    int kind = FI_MAJOR(fi_version()) >= 2 ? USER_MODE_ONLY : 0;
    int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | kind);
    return fd >= 0 && close(fd) == 0;
}

/*
 * A cache of registrations must hear when memory is unmapped. Left to itself, libfabric patches
 * the C library to hear it. It is told to ask the kernel instead, or failing that to keep no cache.
 * It reads these variables once, as it starts, and the loader then takes them away again.
 */
static bool forbid_patching(void)
{
    if (getenv("FI_MR_CACHE_MONITOR"))
        return true;
    if (kernel_reports_unmapping())
        return setenv("FI_MR_CACHE_MONITOR", "userfaultfd", 1) == 0;
    return setenv("FI_MR_CACHE_MONITOR", "disabled", 1) == 0 &&
           setenv("FI_MR_CACHE_MAX_COUNT", "0", 1) == 0;
}

const void *ferrule_module_entry(const ferrule_host_t *host)
{
    (void)host;
    struct fi_param *parameters;
    int count;
    if (!forbid_patching() || fi_getparams(&parameters, &count) != 0) /* this starts it */
        return NULL;
    fi_freeparams(parameters);
    return &ops;
}
