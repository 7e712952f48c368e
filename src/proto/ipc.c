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

/* The keepers: the channels, of any worker, whose sweepers are running. */

static fr_list keepers = {&keepers, &keepers};
static fr_lock keepers_lock; /* the module is never called under it */

static void start_keeping(fr_ipc *ipc)
{
    fr_timer_start(poller_of(ipc), &ipc->sweeper, SWEEP_PERIOD);
    fr_lock_acquire(&keepers_lock);
    fr_list_append(&keepers, &ipc->node);
    fr_lock_release(&keepers_lock);
}

static void stop_keeping(fr_ipc *ipc)
{
    fr_timer_stop(poller_of(ipc), &ipc->sweeper);
    fr_lock_acquire(&keepers_lock);
    fr_list_detach(&ipc->node);
    fr_lock_release(&keepers_lock);
}

/* Zero stands for any gate. */
static bool has_keeper(uint64_t exporter, uint64_t gate)
{
    bool found = false;
    fr_lock_acquire(&keepers_lock);
    for (fr_list *at = keepers.next; at != &keepers && !found; at = at->next) {
        const fr_ipc *each = fr_container_of(at, fr_ipc, node);
        found = each->exporter == exporter && (!gate || each->gate == gate);
    }
    fr_lock_release(&keepers_lock);
    return found;
}

/* A region in another gate is another channel's to judge. */
static bool is_mapped(void *arg, const fr_region_name *region)
{
    const fr_ipc *ipc = arg;
    return ipc->seat.gate && ipc->seat.identity == region->gate
               ? fr_seat_is_open(&ipc->seat, region)
               : has_keeper(ipc->exporter, region->gate);
}

static void sweep(fr_timer *timer)
{
    fr_ipc *ipc = fr_container_of(timer, fr_ipc, sweeper);
    if (ipc->ops->sweep(&(fr_sweep){ipc->exporter, is_mapped, ipc}))
        fr_timer_start(poller_of(ipc), timer, SWEEP_PERIOD);
    else
        stop_keeping(ipc);
}

static fr_ipc *prepare(fr_channel *channel, const fr_memory_ops *ops, uint64_t exporter)
{
    fr_ipc *ipc = fr_ipc_of(channel);
    if (!ipc) {
        ipc = fr_channel_state_of(channel)->ipc = calloc(1, sizeof *ipc);
        if (!ipc)
            return NULL;
        ipc->channel = channel;
        fr_list_init(&ipc->node);
        fr_timer_init(&ipc->sweeper, sweep);
    }
    ipc->ops = ops;
    ipc->exporter = exporter;
    if (!fr_timer_running(&ipc->sweeper))
        start_keeping(ipc);
    return ipc;
}

fr_ipc *fr_ipc_prepare(fr_channel *channel, const fr_location *location, const fr_export *exported)
{
    return prepare(channel, location->device->ops, exported->exporter);
}

/* Starting afresh would take new loans, from a peer that may have stopped making progress. */
void fr_ipc_channel_moved(fr_channel *old, fr_channel *new)
{
    fr_ipc *from = fr_ipc_of(old), *to = from ? prepare(new, from->ops, from->exporter) : NULL;
    if (!to)
        return;
    stop_keeping(from);
    if (!to->seat.gate) {
        to->seat = from->seat;
        to->gate = to->seat.identity;
        to->copies.signalled = from->copies.signalled;
        from->seat = (fr_seat){0};
        from->copies.signalled = false;
    }
}

void fr_ipc_channel_ended(fr_channel *channel)
{
    fr_ipc *ipc = fr_ipc_of(channel);
    if (!ipc)
        return;
    fr_rma_device_end(channel);
    fr_loan_abandon(&ipc->loan);
    stop_keeping(ipc);
    if (!has_keeper(ipc->exporter, 0))
        ipc->ops->forget(ipc->exporter);
    free(ipc);
    fr_channel_state_of(channel)->ipc = NULL;
}

/* Messages */

static fr_transfer_result start_message(fr_request *request, fr_grant *grant, uint64_t send_id)
{
    fr_cursor *data = &request->data;
    const fr_location *location = fr_cursor_device(data);
    if (!fr_ipc_prepare(request->channel, location, grant->exported))
        return FR_TRANSFER_REFUSED;
    const fr_import *import = &data->pipe->import;
    fr_ipc_obstacle obstacle = fr_device_cursor_import(
        data, &(fr_import_wish){grant->exported, grant->address, .length = request->info.length});
    if (obstacle.cause == FR_IPC_PENDING)
        obstacle = fr_loan_ask(request->channel, &(fr_loan_wish){FR_LOAN_OF_MESSAGE,
                                                                 {.id = send_id},
                                                                 *location,
                                                                 *grant->exported,
                                                                 import->missing_from});
    if (obstacle.cause == FR_IPC_PENDING)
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
