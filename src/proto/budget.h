/*
 * The memory that one peer's unreceived messages may take at a worker.
 *
 * Each connection starts with FERRULE_UNEXPECTED_BUDGET. When that would deadlock a job it is
 * extended (proto/backlog.h says when), out of a share of memory that all the process's
 * connections have in common.
 */
#ifndef FR_PROTO_BUDGET_H
#define FR_PROTO_BUDGET_H

#include <stdint.h>

#include "base/list.h"

/* What has arrived on a connection and not been received, and what its sender is waiting for. */
typedef struct {
    size_t bytes;     /* held here, each message counting FR_MESSAGE_OVERHEAD more */
    size_t extension; /* of the budget */

    fr_list buffered; /* offers whose sends must finish without a receive, oldest first */
    fr_list others;   /* the remaining offers */
    fr_list node;     /* in the worker's `backlogs`, while the sender may be waiting */

    uint64_t stalled; /* for how long nothing old has been received */
    uint16_t reviews;
    uint8_t waits;    /* FR_WAITS_FOR_* */
    bool drained;     /* something old has been received since the last review */
    bool is_slow;     /* or since the sender began to wait */
    bool at_limit;    /* the budget could not be extended the last time that it was needed */
    bool all_patient; /* every offer in `buffered` has FR_WIRE_PATIENT */
    bool sends_first; /* an offer has had to be fetched, and nothing received since */
} fr_backlog;

/* A message is old once it has been here for a whole period between two reviews. */
enum {
    FR_REVIEWS_UNTIL_OLD = 2
};

/* The most that all extensions may add up to: a quarter of the memory that the process may use. */
size_t fr_budget_share(void);

/* Raises the extension to `wanted` if the share has room, or else as far as it can. */
void fr_budget_extend(fr_backlog *backlog, size_t wanted);

/* Gives back what the backlog has shrunk too far to need. */
void fr_budget_shrink(fr_backlog *backlog);

#endif
