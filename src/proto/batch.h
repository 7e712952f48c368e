/*
 * Batches: the puts and gets of an application that says that more are coming, where each would be
 * a cross-process copy.
 *
 * Each such access is a block that waits in its channel's queue, so that flushes and messages stay
 * behind it. Progress cuts the blocks at the front into lots, each for one system call. It offers a
 * few lots to the target, makes the rest itself, and takes back the offers that lie unread.
 *
 * Blocks are therefore made in any order, though they complete in order. An access that must follow
 * them, since it is behind a fence or is not a block, has them all made first.
 */
#ifndef FR_PROTO_BATCH_H
#define FR_PROTO_BATCH_H

#include "proto/rma.h"

enum {
    FR_FRAME_OFFER = 20,    /* the body is an fr_wire_extent for each part of a lot; no answer */
    FR_OFFER_GETS = 1 << 0, /* its flag */
};

typedef struct {
    uint8_t type;
    uint8_t flags;
    uint16_t unused;
    uint32_t number;
    uint64_t region, token;
} fr_wire_offer;

typedef struct {
    uint64_t buffer; /* in the initiator's process */
    uint64_t address, length;
} fr_wire_extent;

/* So many bytes of consecutive blocks, which share a region and a direction. */
typedef struct {
    fr_request *first; /* null if there is no such lot */
    size_t offset;     /* into that block */
    size_t length;
    uint32_t number; /* among the channel's lots */
} fr_lot;

/* A channel's part. It starts as zeros. */
typedef struct {
    fr_request *latest; /* the block in which the last lot ended, until it completes */
    size_t uncut;       /* the blocks that are not yet wholly in lots */
    uint32_t lots;      /* cut so far */
    fr_lot offers[FR_OFFERS];
    bool refused; /* the kernel has refused a lot, so the blocks go as frames and no more join */
} fr_batch;

/* Takes a checked access that is one of many and could be a transfer now, if waiting pays. */
bool fr_batch_join(fr_channel *channel, fr_request *request, const fr_rkey *key, uint64_t address,
                   bool is_get);

/* Makes every block now, if it can, and leaves them for progress to complete. */
bool fr_batch_make_all(fr_channel *channel);

fr_verdict fr_batch_on_offer(fr_channel *channel, const fr_arrival *frame);

#endif
