/*
 * A lane is what the module keeps in one of the application's CUDA contexts: slots and imports.
 *
 * The application may destroy or reset a context at any time between transfers, which takes our
 * streams with it and may give its address to another. So each lane holds a small allocation, and
 * is used only while the driver still knows that.
 *
 * The caller holds the module's lock, except where noted.
 */
#ifndef FR_CUDA_LANES_H
#define FR_CUDA_LANES_H

#include "base/list.h"
#include "driver.h"

typedef struct {
    fr_list node;
    cuda_context context;
    void *canary;
    uint64_t canary_id;
    cuda_stream shared_stream; /* for the slots that are beyond the limit on pinned memory */
    fr_list idle, busy;        /* slots */
    fr_list imports;           /* the most recently used is last */
    bool lost;                 /* its context has gone; it lasts until no slot is busy */
} lane;

typedef struct {
    fr_staging buffer;
    fr_list node;
    lane *lane;
    cuda_stream stream;
    bool pooled, pinned;
    bool copying;
    struct import *import;
} slot;

/* The context in which to work on memory at a location. Null, and logged, on failure. */
cuda_context lanes_context_for(const fr_location *location);

/* The calling thread's context, or else the first device's that is active; or null. */
cuda_context lanes_default_context(void);

slot *lanes_take_slot(cuda_context context);

/* Its copies must be over. */
void lanes_give_slot(slot *given);

/* Calls `visit` for each lane whose context still stands, with that context current. */
void lanes_each(void (*visit)(lane *each, uint64_t arg), uint64_t arg);

void lanes_wait_for_all(void);
void lanes_close(void);

/* These two are for the slot's holder, without the lock. */
ucs_status_t slot_copy(slot *held, void *to, const void *from, size_t length);
ucs_status_t slot_finish(slot *held, bool wait);

#endif
