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

static fr_ipc_obstacle unpack(fr_loan *loan, const fr_parcel *parcel)
{
    if (parcel->obstacle.cause)
        return parcel->obstacle;
    const fr_memory_ops *ops = loan->location.device->ops;
    fr_staging *staging = ops->take(&loan->location);
    if (!staging)
        return (fr_ipc_obstacle){.cause = FR_IPC_IMPORT_FAILED};
    fr_ipc_obstacle obstacle = ops->accept_parcel(staging, &loan->exported, parcel);
    ops->give(staging);
    return obstacle;
}

static void answered(void *request, ucs_status_t status, void *arg)
{
    (void)request;
    fr_channel *channel = arg;
    if (channel->status != UCS_OK)
        return;
    fr_loan *loan = &fr_ipc_of(channel)->loan;
    fr_parcel parcel;
    if (status == UCS_OK && fr_mailbox_collect(&loan->mailbox, &parcel)) {
        loan->refusal = unpack(loan, &parcel);
        fr_parcel_close(&parcel);
    } else {
        loan->refusal = (fr_ipc_obstacle){FR_IPC_NO_PARCEL, status == UCS_OK ? errno : 0};
    }
    fr_loan_abandon(loan);
}

fr_ipc_obstacle fr_loan_ask(fr_channel *channel, fr_loan *loan, const fr_location *location,
                            const fr_export *exported, fr_wire_loan head)
{
    const fr_ipc_obstacle waiting = {.cause = FR_IPC_NEEDS_LOAN};
    if (loan->pending)
        return waiting;
    fr_ipc_obstacle refusal = loan->refusal;
    loan->refusal = (fr_ipc_obstacle){0};
    if (refusal.cause && loan->exported.allocation == exported->allocation)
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
    loan->location = *location;
    loan->exported = *exported;
    head.common.type = FR_FRAME_LOAN;
    head.id = request->id;
    head.mailbox = loan->mailbox.name;
    fr_request_on_completion(request, answered, channel);
    fr_request_set_frame(request, &head, sizeof head, NULL, 0);
    fr_channel_ask(channel, request, FR_FRAME_FIN, FR_SEND_IN_TURN);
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

fr_verdict fr_loan_on_loan(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_loan *wish = frame->head;
    fr_parcel parcel = {0};
    if (wish->common.flags != FR_LOAN_OF_MESSAGE || !lend_message(channel, wish, &parcel))
        return FR_MALFORMED;
    bool posted = fr_mailbox_post(wish->mailbox, folder_of(channel), &parcel);
    if (!posted)
        fr_diag("cannot pass descriptors to the peer (%s): %s", channel->link->peer_name,
                fr_errno_text(errno));
    fr_parcel_close(&parcel);
    fr_channel_post_fin(channel, wish->id, posted ? UCS_OK : UCS_ERR_UNREACHABLE);
    return FR_TAKEN;
}
