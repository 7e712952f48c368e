/* The entry point. */
#include <ferrule/module.h>
#include <rdma/fi_errno.h>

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
    .describe_accesses = ofi_describe_accesses,
    .open_inlet = ofi_open_inlet,
    .close_inlet = ofi_close_inlet,
    .open_outlet = ofi_open_outlet,
    .close_outlet = ofi_close_outlet,
    .enter_inlet = ofi_enter_inlet,
    .remove_inlet = ofi_remove_inlet,
    .access = ofi_access,
    .poll = ofi_poll,
    .wakes = ofi_wakes,
    .may_sleep = ofi_may_sleep,
};

const void *ferrule_module_entry(const ferrule_host_t *host)
{
    (void)host;
    ofi_finish_loading();
    return &ops;
}
