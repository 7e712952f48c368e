/*
 * The end of a link's outgoing stream, kept in case it has to be sent again.
 *
 * Most bytes are copied. A long body may be borrowed instead, until its owner wants it back. If
 * memory runs out, all that was kept is forgotten: the link works on, but cannot survive a fault
 * until those bytes have arrived.
 */
#ifndef FR_TRANSPORT_TCP_RESEND_H
#define FR_TRANSPORT_TCP_RESEND_H

#include <sys/uio.h>

#include "base/list.h"

/* A worker's spare blocks. The allocator would give them back to the kernel between bursts. */
typedef struct {
    fr_list blocks;
    unsigned count;
} fr_resend_pool;

typedef struct {
    fr_list spans;    /* in order, and without gaps */
    fr_list borrowed; /* those of them that are not copies */
    uint64_t start;   /* nothing before this offset is kept */
    fr_resend_pool *pool;
} fr_resend_queue;

void fr_resend_pool_empty(fr_resend_pool *pool);

void fr_resend_init(fr_resend_queue *queue, fr_resend_pool *pool);

/* Whether copying so much more would take a large block, which forgetting first might save. */
bool fr_resend_would_grow(const fr_resend_queue *queue, size_t length);

/* Keeps the stream's next bytes, apart from any that lie before `start`. False without memory. */
bool fr_resend_keep(fr_resend_queue *queue, uint64_t offset, const void *data, size_t length,
                    bool borrow);

void fr_resend_forget_before(fr_resend_queue *queue, uint64_t offset);

bool fr_resend_borrows_before(const fr_resend_queue *queue, uint64_t offset);

/* Replaces every borrowed span that begins before `offset` by a copy. */
void fr_resend_copy_borrowed(fr_resend_queue *queue, uint64_t offset);

/* Points at most `limit` parts at what is kept from `offset` on, and counts them. */
unsigned fr_resend_gather(const fr_resend_queue *queue, uint64_t offset, struct iovec *parts,
                          unsigned limit);

#endif
