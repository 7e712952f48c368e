#include <errno.h>

#include "base/descriptor.h"
#include "base/memfd.h"
#include "base/system.h"
#include "transport/shm/shm.h"

static const char *kernel_obstacle(void)
{
    int memfd = fr_memfd_create("ferrule-probe", 0);
    fr_fd_close(memfd);
    if (memfd < 0 && !fr_errno_is_shortage(errno))
        return "memfd_create is refused";
    int fd = fr_socket(AF_UNIX, SOCK_STREAM);
    fr_fd_close(fd);
    return fd < 0 && !fr_errno_is_shortage(errno) ? "Unix sockets are refused" : NULL;
}

static ucs_status_t survey(fr_resources *resources, const fr_settings *settings,
                           fr_finding *finding)
{
    if (!(settings->transports & FR_TLS_SHM))
        finding->obstacle = FR_NOT_LISTED;
    else if (!fr_settings_allow_device(settings->shm_devices, "memory"))
        finding->obstacle = "left out by UCX_SHM_DEVICES";
    else
        finding->obstacle = kernel_obstacle();
    resources->shares_memory = !finding->obstacle;
    return UCS_OK;
}

static void list_devices(const fr_resources *resources, const fr_finding *finding,
                         ferrule_device_visitor_t visit, void *arg)
{
    fr_list_device((ferrule_device_t){"posix", "memory", "intra-node", 0, "rings in shared memory"},
                   finding->obstacle, visit, arg);
    fr_list_device((ferrule_device_t){"cma", "memory", "intra-node", 0, "single-copy transfers"},
                   !(resources->listed & FR_TLS_CMA) ? FR_NOT_LISTED
                   : finding->obstacle               ? "it needs shared memory"
                                                     : fr_direct_obstacle(),
                   visit, arg);
}

static ucs_status_t open_transport(fr_transport *transport)
{
    fr_shm *shm = (fr_shm *)transport;
    fr_socketless_init(shm);
    ucs_status_t status = transport->finding->obstacle ? UCS_OK : fr_shm_listen(shm);
    if (shm->abstract.open || shm->folder.open)
        transport->transports->self.flags |= FR_WORKER_SHM;
    return status;
}

static const char *obstacle(const fr_transport *transport, const fr_contact *peer)
{
    if (transport->finding->obstacle)
        return transport->finding->obstacle;
    return peer->who.flags & FR_WORKER_SHM ? NULL : "it does not offer shared memory";
}

const fr_transport_ops fr_shm_transport = {.name = "shm",
                                           .size = sizeof(fr_shm),
                                           .survey = survey,
                                           .list_devices = list_devices,
                                           .open = open_transport,
                                           .close = fr_shm_close,
                                           .obstacle = obstacle,
                                           .dial = fr_shm_dial};
