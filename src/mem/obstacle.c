#include "mem/obstacle.h"

#include <stdatomic.h>
#include <stdio.h>

#include "base/log.h"
#include "base/system.h"

static const struct {
    const char *text;
    bool system_error; /* the code is an errno, and not the driver's */
} causes[FR_IPC_CAUSES] = {
    [FR_IPC_MANAGED] = {.text = "managed memory cannot be shared between processes"},
    [FR_IPC_PRIVATE_MAPPING] =
        {.text = "the memory was made by cuMemCreate with no shareable handle type; "
                 "request CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR"},
    [FR_IPC_PRIVATE_POOL] =
        {.text = "the memory's pool has no shareable handle type, as a default pool "
                 "never has; create one with CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR"},
    [FR_IPC_SCATTERED] = {.text = "a buffer is a vector, or spans separate allocations"},
    [FR_IPC_REPLACED] = {.text = "the memory was freed or remapped while it was still in use"},
    [FR_IPC_EXPORT_FAILED] = {.text = "the driver does not export the memory"},
    [FR_IPC_IMPORT_FAILED] = {.text =
                                  "the driver does not map the peer's memory; the two devices need "
                                  "peer access, and containers must share their IPC namespace"},
    [FR_IPC_NO_PARCEL] =
        {.text = "descriptors cannot be passed between the processes, which must have one "
                 "user, and one network namespace or FERRULE_SHM_DIR",
         .system_error = true},
    [FR_IPC_NO_GATE] =
        {.text = "keys cannot be checked, which needs /proc, a free descriptor at each end, "
                 "and at most 65,536 regions in the peer's context",
         .system_error = true},
    [FR_IPC_BY_FABRIC] =
        {.text = "the processes are joined by libfabric, which cannot reach this memory; "
                 "add sm to UCX_TLS"},
};

void fr_ipc_obstacle_report(fr_ipc_obstacle obstacle)
{
    static atomic_bool reported[FR_IPC_CAUSES];
    if (obstacle.cause >= FR_IPC_CAUSES || !causes[obstacle.cause].text ||
        atomic_exchange(&reported[obstacle.cause], true))
        return;
    char detail[80] = "";
    if (obstacle.code && causes[obstacle.cause].system_error)
        snprintf(detail, sizeof detail, " (%s)", fr_errno_text(obstacle.code));
    else if (obstacle.code)
        snprintf(detail, sizeof detail, " (driver error %u)", obstacle.code);
    fr_warn("copies between devices on this host go through host memory, which is slower: %s%s",
            causes[obstacle.cause].text, detail);
}
