#include "proto/ipc.h"

#include <stdlib.h>

#include "mem/obstacle.h"
#include "proto/state.h"

#define SWEEP_PERIOD FR_SECOND

fr_ipc *fr_ipc_of(const fr_channel *channel)
{
    return fr_channel_state_of(channel)->ipc;
}

static fr_poller *poller_of(const fr_ipc *ipc)
{
    return &ipc->channel->set->transports.poller;
}

static bool is_mapped(void *arg, const fr_region_name *region)
{
    (void)arg, (void)region;
    return true;
}

static void sweep(fr_timer *timer)
{
    fr_ipc *ipc = fr_container_of(timer, fr_ipc, sweeper);
    if (ipc->ops->sweep(&(fr_sweep){ipc->exporter, is_mapped, ipc}))
        fr_timer_start(poller_of(ipc), timer, SWEEP_PERIOD);
}

/* Notes that something of the peer's is about to be imported. Null without memory. */
static fr_ipc *prepare(fr_channel *channel, const fr_location *location, const fr_export *exported)
{
    fr_ipc *ipc = fr_ipc_of(channel);
    if (!ipc) {
        ipc = fr_channel_state_of(channel)->ipc = calloc(1, sizeof *ipc);
        if (!ipc)
            return NULL;
        ipc->channel = channel;
        fr_timer_init(&ipc->sweeper, sweep);
    }
    ipc->ops = location->device->ops;
    ipc->exporter = exported->exporter;
    fr_timer_ensure(poller_of(ipc), &ipc->sweeper, SWEEP_PERIOD);
    return ipc;
}

void fr_ipc_channel_ended(fr_channel *channel)
{
    fr_ipc *ipc = fr_ipc_of(channel);
    if (!ipc)
        return;
    fr_loan_abandon(&ipc->loan);
    fr_timer_stop(poller_of(ipc), &ipc->sweeper);
    ipc->ops->forget(ipc->exporter);
    free(ipc);
    fr_channel_state_of(channel)->ipc = NULL;
}

/* Messages */

static fr_transfer_result start_message(fr_request *request, fr_grant *grant, uint64_t send_id)
{
    fr_cursor *data = &request->data;
    const fr_location *location = fr_cursor_device(data);
    fr_ipc *ipc = prepare(request->channel, location, grant->exported);
    if (!ipc)
        return FR_TRANSFER_REFUSED;
    const fr_import *import = &data->pipe->import;
    fr_ipc_obstacle obstacle = fr_device_cursor_import(
        data, &(fr_import_wish){grant->exported, grant->address, .length = request->info.length});
    if (obstacle.cause == FR_IPC_NEEDS_LOAN)
        obstacle = fr_loan_ask(request->channel, &ipc->loan, location, grant->exported,
                               (fr_wire_loan){{.flags = FR_LOAN_OF_MESSAGE},
                                              .subject = send_id,
                                              .from = import->missing_from});
    if (obstacle.cause == FR_IPC_NEEDS_LOAN)
        return FR_TRANSFER_WAITING;
    fr_ipc_obstacle_report(obstacle);
    return !obstacle.cause && fr_device_cursor_start_copy(data, import->pointer,
                                                          request->info.length, true) == UCS_OK
               ? FR_TRANSFER_DONE
               : FR_TRANSFER_REFUSED;
}

/*
 * An import keeps the sender's memory alive while the device copies it. Within one process there is
 * none, and nothing else does, so that copy is waited for.
 */
fr_transfer_result fr_ipc_get_message(fr_request *request, fr_grant *grant, uint64_t send_id)
{
    fr_transfer_result result =
        grant->chunks ? FR_TRANSFER_DONE : start_message(request, grant, send_id);
    if (result != FR_TRANSFER_DONE)
        return result;
    grant->chunks = 1;
    ucs_status_t status =
        fr_device_cursor_finish_copy(&request->data, !request->data.pipe->import.entry);
    if (status == UCS_INPROGRESS)
        return FR_TRANSFER_WAITING;
    return status == UCS_OK ? FR_TRANSFER_DONE : FR_TRANSFER_REFUSED;
}
