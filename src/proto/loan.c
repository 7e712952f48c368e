#include "proto/loan.h"

#include <errno.h>

#include "base/log.h"
#include "base/system.h"
#include "proto/ipc.h"
#include "proto/rendezvous.h"

static const char *folder_of(const fr_channel *channel)
{
    return channel->set->transports.settings->shm_dir;
}

/* The borrower */

static fr_ipc_obstacle unpack(fr_ipc *ipc, const fr_parcel *parcel)
{
    const fr_loan_wish *wish = &ipc->loan.wish;
    if (parcel->obstacle.cause)
        return fr_ipc_obstacle_of_peer(parcel->obstacle);
    if (wish->kind == FR_LOAN_OF_GATE)
        return ipc->seat.gate ||
                       fr_seat_take(&ipc->seat, (int)parcel->extents[0].fd, wish->subject.gate)
                   ? (fr_ipc_obstacle){0}
                   : (fr_ipc_obstacle){FR_IPC_NO_GATE, errno};
    fr_staging *staging = ipc->ops->take(&wish->location);
    if (!staging)
        return (fr_ipc_obstacle){.cause = FR_IPC_NOT_WANTED};
    fr_ipc_obstacle obstacle =
        ipc->ops->accept_parcel(staging, &wish->exported, wish->from, parcel);
    ipc->ops->give(staging);
    return obstacle;
}

static void answered(void *request, ucs_status_t status, void *arg)
{
    (void)request;
    fr_channel *channel = arg;
    if (channel->status != UCS_OK)
        return;
    fr_ipc *ipc = fr_ipc_of(channel);
    fr_loan *loan = &ipc->loan;
    fr_parcel parcel;
    if (status == UCS_OK && fr_mailbox_collect(&loan->mailbox, &parcel)) {
        loan->refusal = unpack(ipc, &parcel);
        fr_parcel_close(&parcel);
    } else if (status == UCS_ERR_INVALID_ADDR) {
        loan->refusal = (fr_ipc_obstacle){.cause = FR_IPC_STALE};
    } else {
        loan->refusal = (fr_ipc_obstacle){FR_IPC_NO_PARCEL, status == UCS_OK ? errno : 0};
    }
    fr_loan_abandon(loan);
    fr_rma_device_review(channel);
}

fr_ipc_obstacle fr_loan_ask(fr_channel *channel, const fr_loan_wish *wish)
{
    const fr_ipc_obstacle waiting = {.cause = FR_IPC_PENDING};
    fr_loan *loan = &fr_ipc_of(channel)->loan;
    if (loan->pending)
        return waiting;
    fr_ipc_obstacle refusal = loan->refusal;
    loan->refusal = (fr_ipc_obstacle){0};
    if (refusal.cause && loan->wish.kind == wish->kind && loan->wish.subject.id == wish->subject.id)
        return refusal;

    fr_request *request = fr_request_internal(&channel->set->requests);
    if (!request || !fr_request_assign_id(request))
        return (fr_ipc_obstacle){FR_IPC_NO_PARCEL, ENOMEM};
    if (!fr_mailbox_open(&loan->mailbox, folder_of(channel))) {
        refusal = (fr_ipc_obstacle){FR_IPC_NO_PARCEL, errno};
        fr_request_finish(request);
        return refusal;
    }
    loan->pending = true;
    loan->wish = *wish;
    fr_wire_loan head = {{FR_FRAME_LOAN, (uint8_t)wish->kind, 0, 0},
                         request->id,
                         loan->mailbox.name,
                         wish->subject.id,
                         wish->subject.token,
                         wish->from};
    fr_request_on_completion(request, answered, channel);
    fr_request_set_frame(request, &head, sizeof head, NULL, 0);
    fr_channel_ask(channel, request, FR_FRAME_FIN, FR_SEND_NOW);
    return waiting;
}

void fr_loan_abandon(fr_loan *loan)
{
    if (loan->pending)
        fr_mailbox_close(&loan->mailbox);
    loan->pending = false;
}

/* The owner */

/* The first extent may begin before the buffer does, so `from` may too. */
static void lend_range(const fr_location *location, const char *start, size_t length, uint64_t from,
                       fr_parcel *parcel)
{
    size_t offset = from - (uintptr_t)start < length ? from - (uintptr_t)start : 0;
    location->device->ops->lend(location, start + offset, length - offset, parcel);
}

static bool lend_message(fr_channel *channel, const fr_wire_loan *wish, fr_parcel *parcel)
{
    fr_request *send = fr_channel_find(channel, wish->subject, FR_FRAME_CTS);
    if (!send || send->head.common.type != FR_FRAME_EXPORT)
        return false;
    lend_range(fr_cursor_device(&send->data), send->data.base, send->data.length, wish->from,
               parcel);
    return true;
}

/* Returns false if the key is stale. */
static bool lend_region(fr_channel *channel, const fr_wire_loan *wish, fr_parcel *parcel)
{
    fr_region_table *table = &fr_worker_of_channel(channel)->context->regions;
    fr_region *region = fr_region_hold(table, wish->subject, wish->token);
    if (!region)
        return false;
    bool live = fr_region_enter(region);
    if (!live || !region->location.device || !fr_memory_may_share(&region->location) ||
        !table->device_gate) {
        parcel->obstacle.cause = FR_IPC_NOT_WANTED;
    } else if (wish->common.flags == FR_LOAN_OF_REGION) {
        lend_range(&region->location, region->address, region->length, wish->from, parcel);
    } else {
        parcel->extents[0].fd = fcntl(table->device_gate_memfd, F_DUPFD_CLOEXEC, 0);
        parcel->count = parcel->extents[0].fd >= 0;
        if (!parcel->count)
            parcel->obstacle = (fr_ipc_obstacle){FR_IPC_NO_GATE, errno};
    }
    if (live)
        fr_region_leave(region);
    fr_region_drop(region);
    return live;
}

fr_verdict fr_loan_on_loan(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_loan *wish = frame->head;
    fr_parcel parcel = {0};
    bool of_message = wish->common.flags == FR_LOAN_OF_MESSAGE;
    if (wish->common.flags > FR_LOAN_OF_GATE ||
        (of_message && !lend_message(channel, wish, &parcel)))
        return FR_MALFORMED;
    if (!of_message && !lend_region(channel, wish, &parcel)) {
        fr_channel_post_fin(channel, wish->id, UCS_ERR_INVALID_ADDR);
        return FR_TAKEN;
    }
    bool posted = fr_mailbox_post(wish->mailbox, folder_of(channel), &parcel);
    if (!posted)
        fr_diag("cannot pass descriptors to the peer (%s): %s", channel->link->peer_name,
                fr_errno_text(errno));
    fr_parcel_close(&parcel);
    fr_channel_post_fin(channel, wish->id, posted ? UCS_OK : UCS_ERR_UNREACHABLE);
    return FR_TAKEN;
}
