/*
 * Copies straight between the device memory of two processes on one host, over any link.
 *
 * The owner of the memory sends an export (mem/export.h), and the other process maps it and has its
 * device make the copy. The module keeps the mappings, for all of this process's channels to that
 * one. Each has them swept now and then, and the last to end has them closed.
 */
#ifndef FR_PROTO_IPC_H
#define FR_PROTO_IPC_H

#include "proto/loan.h"
#include "proto/rma_device.h"

/* A channel's part, made when it first imports something. */
typedef struct fr_ipc {
    fr_channel *channel;
    const fr_memory_ops *ops;
    fr_list node;              /* among the process's keepers, while there are mappings to sweep */
    _Atomic uint64_t exporter; /* the peer's process */
    _Atomic uint64_t gate;     /* the identity in `seat`, for other threads */
    fr_timer sweeper;
    fr_loan loan;
    fr_seat seat; /* in the peer's device gate, once a key has needed it */
    fr_device_copies copies;
} fr_ipc;

/* Null until then, and once the channel has ended. */
fr_ipc *fr_ipc_of(const fr_channel *channel);

/* Notes that something of the peer's is about to be imported. Null without memory. */
fr_ipc *fr_ipc_prepare(fr_channel *channel, const fr_location *location, const fr_export *exported);

/*
 * One step of copying a message that the peer's request `send_id` has exported, into the request's
 * data. The result is FR_TRANSFER_DONE, FR_TRANSFER_WAITING or FR_TRANSFER_REFUSED.
 */
fr_transfer_result fr_ipc_get_message(fr_request *request, fr_grant *grant, uint64_t send_id);

/* An endpoint at either end has left an idle channel for another between the same workers. */
void fr_ipc_channel_moved(fr_channel *old, fr_channel *new);

void fr_ipc_channel_ended(fr_channel *channel);

#endif
