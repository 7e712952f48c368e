/* A window of many blocks, for the tests of batches and of scatter-gather lists. */
#ifndef BEHAVIOUR_BLOCKS_H
#define BEHAVIOUR_BLOCKS_H

#include "window.h"

#define RMA .features = (UCP_FEATURE_TAG | REMOTE_MEMORY)
#define APART RMA, .apart = true
#define ON_ONE_HOST APART, .shared_memory = true

#define BLOCK (20 * KIB)
#define SIZE (BLOCKS * BLOCK)

enum {
    BLOCKS = 1000
};

static inline void require_copies(role *me)
{
    if (!can_copy_from(me->peer))
        skip_test("cross-process copies are not permitted here");
}

typedef enum {
    PUT,
    GET
} direction;

/* Gives the end that is the source a pattern, and returns the origin's buffer. */
static inline char *prepare(role *me, direction way, const window *shared, uint64_t seed)
{
    char *buffer = way == PUT ? pattern(shared->size, seed) : blank(shared->size);
    if (me->rank == TARGET && way == GET)
        fill_pattern(shared->local, shared->size, seed);
    barrier(me);
    return buffer;
}

static inline void verify(role *me, direction way, const window *shared, char *buffer,
                          uint64_t seed)
{
    if (me->rank == (way == PUT ? TARGET : ORIGIN))
        check_pattern(way == PUT ? shared->local : buffer, shared->size, seed);
}

#endif
