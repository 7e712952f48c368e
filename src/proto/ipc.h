/*
 * Copies straight between the device memory of two processes on one host, over any link.
 *
 * The owner of the memory sends an export (mem/export.h), and the other process maps it and has its
 * device make the copy. The module keeps the mappings; a channel has them swept now and then, and
 * closed when it ends.
 */
#ifndef FR_PROTO_IPC_H
#define FR_PROTO_IPC_H

#include "proto/loan.h"

/* A channel's part, made when it first imports something. */
typedef struct fr_ipc {
    fr_channel *channel;
    const fr_memory_ops *ops;
    uint64_t exporter; /* the peer's process */
    fr_timer sweeper;
    fr_loan loan;
} fr_ipc;

/* Null until then, and once the channel has ended. */
fr_ipc *fr_ipc_of(const fr_channel *channel);

/*
 * One step of copying a message that the peer's request `send_id` has exported, into the request's
 * data. The result is FR_TRANSFER_DONE, FR_TRANSFER_WAITING or FR_TRANSFER_REFUSED.
 */
fr_transfer_result fr_ipc_get_message(fr_request *request, fr_grant *grant, uint64_t send_id);

void fr_ipc_channel_ended(fr_channel *channel);

#endif
