/*
 * The worker under test, and an application that uses it correctly. It is made anew for each input.
 *
 * Every operation has buffers of its own, freed the moment that it ends, so the sanitizer sees any
 * later touch. Each must end exactly once, and the read-only region must never change.
 */
#ifndef FUZZ_VICTIM_H
#define FUZZ_VICTIM_H

#include "input.h"
#include "proto/atomic.h"
#include "proto/stream.h"
#include "proto/tag.h"
#include "worker/pairing.h"

enum {
    WORKER_PORT = 7001,
    REGION_SIZE = 100000,
    WANTED_TAG = 1,
};

typedef enum {
    REGION_PLAIN,
    REGION_READ_ONLY,
    REGION_ALLOCATED,
    REGIONS,
} region_kind;

/* By active-message id. */
typedef enum {
    HANDLER_READS,
    HANDLER_KEEPS,
    HANDLER_FETCHES,
    HANDLER_REPLIES,
    HANDLER_LEGACY,
    HANDLERS,
} handler_kind;

typedef enum {
    ACT_TAG_RECEIVE,
    ACT_TAG_PROBE,
    ACT_TAG_SEND,
    ACT_SYNC_SEND,
    ACT_AM_SEND,
    ACT_AM_FETCH,
    ACT_AM_RELEASE,
    ACT_STREAM_SEND,
    ACT_STREAM_RECEIVE,
    ACT_STREAM_TAKE,
    ACT_PUT,
    ACT_GET,
    ACT_ATOMIC,
    ACT_FENCE,
    ACT_FLUSH,
    ACT_FLUSH_WORKER,
    ACT_CANCEL,
    ACT_UNMAP,
    ACT_CLOSE,
    ACT_ABORT,
    ACT_ARM,
    ACTIONS,
} action;

/* An action's `shape` is a size and a layout, or-ed together. */
enum {
    SIZE_0,
    SIZE_8,
    SIZE_100,
    SIZE_1000,
    SIZE_9000,
    SIZE_20000,
    SIZE_70000,
    SIZE_300000,
    SIZE_MASK = 7,
    LAYOUT_VECTOR = 1 << 3,
    LAYOUT_GENERIC = 1 << 4,
};

typedef struct {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_mem_h regions[REGIONS];
    ucp_ep_h ep;          /* actions that need one do nothing without it */
    ucp_rkey_h key;       /* the same */
    uint64_t key_address; /* where accesses go */
    unsigned pending;     /* operations that have not ended */
} victim_state;

extern victim_state victim;

void victim_open(void);
void victim_close(void);

/* Adds an error handler to `params`, and sets `victim.ep`. */
ucs_status_t victim_connect(ucp_ep_params_t params);
ucs_status_t victim_connect_to(const void *address);

/* Gives the victim a key, which is its own for `region`. */
void victim_take_key(region_kind region);

void victim_act(action what, unsigned shape);

/* Makes progress until there is none, or for a few passes at most. */
void victim_progress(void);

#endif
