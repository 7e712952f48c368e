/* The entry point, and starting libfabric in a way that leaves the program's code alone. */
#include <fcntl.h>
#include <ferrule/module.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>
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
    .register_mr = ofi_register_mr,
    .deregister_mr = ofi_deregister_mr,
    .send = ofi_send,
    .receive = ofi_receive,
    .write = ofi_write,
    .read = ofi_read,
    .describe_accesses = ofi_describe_accesses,
    .open_inlet = ofi_open_inlet,
    .open_outlet = ofi_open_outlet,
    .enter_inlet = ofi_enter_inlet,
    .remove_inlet = ofi_remove_inlet,
    .access = ofi_access,
    .poll = ofi_poll,
    .wait_descriptor = ofi_wait_descriptor,
    .may_sleep = ofi_may_sleep,
};

/* What libfabric and its dependencies are told as they start. These are then taken away again. */
static char no_psm_signals[] = "IPATH_NO_BACKTRACE=1", no_psm2_signals[] = "HFI_NO_BACKTRACE=1";
static char kernel_monitor[] = "FI_MR_CACHE_MONITOR=userfaultfd";
static char no_monitor[] = "FI_MR_CACHE_MONITOR=disabled", no_cache[] = "FI_MR_CACHE_MAX_COUNT=0";

/* The program may have set the variable since, and then it is the program's. */
void ofi_take_back(const char *name, const char *assignment)
{
    if (getenv(name) == assignment + strlen(name) + 1)
        unsetenv(name);
}

/*
 * The PSM libraries take signals in their constructors, which would overwrite a handler that
 * another thread has just installed. The link's -z initfirst runs this before them.
 */
__attribute__((constructor)) static void forbid_taking_signals(void)
{
    if (!getenv("IPATH_NO_BACKTRACE"))
        putenv(no_psm_signals);
    if (!getenv("HFI_NO_BACKTRACE"))
        putenv(no_psm2_signals);
}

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
 */
static bool forbid_patching(void)
{
    if (getenv("FI_MR_CACHE_MONITOR"))
        return true;
    if (kernel_reports_unmapping())
        return putenv(kernel_monitor) == 0;
    return putenv(no_monitor) == 0 && (getenv("FI_MR_CACHE_MAX_COUNT") || putenv(no_cache) == 0);
}

static bool start_libfabric(void)
{
    struct fi_param *parameters;
    int count;
    bool started = forbid_patching() && fi_getparams(&parameters, &count) == 0; /* this starts it */
    if (started)
        fi_freeparams(parameters);
    ofi_take_back("FI_MR_CACHE_MAX_COUNT", no_cache);
    ofi_take_back("FI_MR_CACHE_MONITOR", no_monitor);
    ofi_take_back("FI_MR_CACHE_MONITOR", kernel_monitor);
    ofi_take_back("HFI_NO_BACKTRACE", no_psm2_signals);
    ofi_take_back("IPATH_NO_BACKTRACE", no_psm_signals);
    return started;
}

/* The loader lets in one thread at a time. */
const void *ferrule_module_entry(const ferrule_host_t *host)
{
    (void)host;
    static bool started;
    started = started || start_libfabric();
    return started ? &ops : NULL;
}
