/*
 * Loans: how a process comes by the descriptors that open a peer's device memory.
 *
 * The borrower opens a mailbox and sends a LOAN frame that names it. The owner has the driver make
 * the descriptors, posts them, closes them, and answers with FIN. The borrower maps them and closes
 * them too. So neither keeps a descriptor, and neither needs permission to trace the other; but the
 * owner has to make progress, once for each parcel.
 *
 * A channel has one loan at a time, which bounds the descriptors that are on their way.
 */
#ifndef FR_PROTO_LOAN_H
#define FR_PROTO_LOAN_H

#include "channel/channel.h"
#include "transport/mailbox.h"

enum {
    FR_FRAME_LOAN = 44, /* answered by FIN, once the parcel has been posted */
};

/* What the peer has been offered, and so may borrow. This is the frame's `flags`. */
typedef enum {
    FR_LOAN_OF_MESSAGE, /* `subject` is the id of a send that has been exported */
    FR_LOAN_OF_REGION,  /* it is the id of a region, with `token` */
    FR_LOAN_OF_GATE,    /* likewise, and what is wanted is the device gate that lists it */
} fr_loan_kind;

typedef struct {
    fr_wire_common common;
    uint64_t id;
    uint64_t mailbox;
    uint64_t subject, token;
    uint64_t from; /* an address in the first extent that is wanted */
} fr_wire_loan;

typedef struct {
    fr_loan_kind kind;
    fr_region_name subject; /* for a message, only its `id` */

    /* These are not needed for a gate. */
    fr_location location; /* of the buffer here, in whose context the parcel is mapped */
    fr_export exported;
    uint64_t from;
} fr_loan_wish;

/* A channel's part. It starts as zeros. */
typedef struct {
    bool pending;
    fr_mailbox mailbox;
    fr_loan_wish wish;
    fr_ipc_obstacle refusal; /* how the last loan failed, until that has been told */
} fr_loan;

/*
 * For whoever finds that it needs a loan, each time that it does. The result is FR_IPC_PENDING
 * while there is hope, and the caller should then look again on a later turn.
 */
fr_ipc_obstacle fr_loan_ask(fr_channel *channel, const fr_loan_wish *wish);

/* The channel has ended. */
void fr_loan_abandon(fr_loan *loan);

fr_verdict fr_loan_on_loan(fr_channel *channel, const fr_arrival *frame);

#endif
