/*
 * Puts and gets that this process's device makes, straight to and from a peer's device memory.
 *
 * The initiator checks the key in the peer's device gate, maps the memory (ipc.h), and queues the
 * copy. All of a channel's copies are in one queue, so any number can be under way, and none
 * overtakes another. channel/barrier.h keeps frames in order with them.
 *
 * The target takes no part, except to lend descriptors (loan.h) and to confirm earlier accesses
 * that went as frames. An access waits for those two. Any other obstacle has it go as frames.
 */
#ifndef FR_PROTO_RMA_DEVICE_H
#define FR_PROTO_RMA_DEVICE_H

#include "proto/rma.h"

/* A channel's part. The copies themselves are the requests in its `accessing`. */
typedef struct {
    fr_staging *queue; /* while there are any */
    int ordinal;       /* of its device */
    bool watched;      /* a request in `working` is looking out for their end */
    bool signalled;    /* the device has been asked to write to the seat... */
    bool mute;         /* ...and could not, so each copy is waited for */
} fr_device_copies;

/* Takes a checked access between device memory at both ends, unless it is sure to go as frames. */
bool fr_rma_device_take(fr_channel *channel, fr_request *request, fr_rkey *key, uint64_t address,
                        bool is_get);

/* Starts whatever can start now. */
void fr_rma_device_review(fr_channel *channel);

/* Waits for the copies under way. False, at once, if some have yet to start or are a card's. */
bool fr_rma_device_wait(fr_channel *channel);

/* The channel has ended: waits for the copies, and lets go of all but their requests. */
void fr_rma_device_end(fr_channel *channel);

#endif
