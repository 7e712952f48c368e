/* Communication started from a GPU kernel. It needs hardware that Ferrule does not drive. */
#include <ucp/api/device/ucp_host.h>

#include "base/log.h"

static ucs_status_t refuse(const char *function)
{
    return fr_fail(UCS_ERR_UNSUPPORTED, "%s: communication from GPU kernels is not supported",
                   function);
}

ucs_status_t ucp_device_local_mem_list_create(const ucp_device_mem_list_params_t *params,
                                              ucp_device_local_mem_list_h *list_p)
{
    (void)params, (void)list_p;
    return refuse(__func__);
}

ucs_status_t ucp_device_remote_mem_list_create(const ucp_device_mem_list_params_t *params,
                                               ucp_device_remote_mem_list_h *list_p)
{
    (void)params, (void)list_p;
    return refuse(__func__);
}

uint32_t ucp_device_get_mem_list_length(const void *list)
{
    (void)list;
    refuse(__func__);
    return 0;
}

void ucp_device_mem_list_release(void *list)
{
    (void)list; /* none can have been created */
}

ucs_status_t ucp_device_counter_init(ucp_worker_h worker, const ucp_device_counter_params_t *params,
                                     void *counter)
{
    (void)worker, (void)params, (void)counter;
    return refuse(__func__);
}

uint64_t ucp_device_counter_read(ucp_worker_h worker, const ucp_device_counter_params_t *params,
                                 void *counter)
{
    (void)worker, (void)params, (void)counter;
    refuse(__func__);
    return 0;
}
