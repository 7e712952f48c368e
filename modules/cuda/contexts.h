/*
 * What the module keeps in each of the application's CUDA contexts: staging buffers and imports.
 *
 * The application may destroy or reset a context at any time between transfers, which destroys our
 * streams and may give its address to a new context. So each state holds a small allocation, the
 * canary, and is used only while the driver still knows that allocation.
 *
 * The caller holds the module's lock, except where noted.
 */
#ifndef FR_CUDA_CONTEXTS_H
#define FR_CUDA_CONTEXTS_H

#include "imports.h"

typedef struct {
    fr_list node;
    cuda_context context;
    void *canary;
    uint64_t canary_id;
    cuda_stream shared_stream; /* for the buffers beyond the limit on pinned memory */
    fr_list idle, busy;        /* staging buffers */
    import_cache imports;
    bool lost; /* its context has gone; it lasts until no buffer is busy */
} context_state;

typedef struct {
    fr_staging buffer;
    fr_list node;
    context_state *owner;
    cuda_stream stream;
    bool pooled, pinned;
    bool copying;
    fr_signal *_Atomic signal; /* that its holder has used, if any */
} staging_buffer;

/* The context in which to work on memory at a location. Null, and logged, on failure. */
cuda_context contexts_choose(const fr_location *location);

/* The calling thread's context, or else the first device's that is active; or null. */
cuda_context contexts_default(void);

staging_buffer *staging_take(cuda_context context);

void staging_give(staging_buffer *given);

/* Calls `visit` for each state whose context still exists, with that context current. */
void contexts_each(void (*visit)(context_state *each, void *arg), void *arg);

void contexts_synchronize(void);
void contexts_close(void);

/* These are for the buffer's holder, without the lock. */
ucs_status_t staging_copy(staging_buffer *held, void *to, const void *from, size_t length);
ucs_status_t staging_finish(staging_buffer *held, bool wait);
bool staging_signal(staging_buffer *held, fr_signal *signal, uint32_t value);

/* Undoes the pinning that signals have needed. It needs no lock either. */
void contexts_unpin(fr_signal *signal);

#endif
