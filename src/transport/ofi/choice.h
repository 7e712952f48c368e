/* Whether a context uses libfabric, and which provider. */
#ifndef FR_TRANSPORT_OFI_CHOICE_H
#define FR_TRANSPORT_OFI_CHOICE_H

#include "base/module.h"
#include "base/settings/settings.h"
#include "transport/ofi/fabric.h"

typedef struct {
    const fr_fabric_ops *ops;
    fr_fabric_provider *provider; /* null if libfabric is not used */
    fr_fabric_traits traits;
    bool disappointed; /* the hardware is here, or ofi was asked for by name, but it is not used */
    char obstacle[FR_REASON_SIZE];
} fr_ofi_choice;

/* Loads the module only if there is RDMA hardware, or UCX_TLS names ofi. Logs nothing. */
void fr_ofi_choose(fr_ofi_choice *choice, const fr_settings *settings);
void fr_ofi_choice_fini(fr_ofi_choice *choice);

#endif
