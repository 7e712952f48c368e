/* For the tests of puts and gets between the devices of two processes. */
#ifndef TESTS_CUDA_DIRECT_H
#define TESTS_CUDA_DIRECT_H

#include "measure.h"
#include "pods.h"
#include "windows.h"

static inline void start_untraceable(role *me)
{
    forbid_tracing();
    start_sharing(me);
}

#define DIRECT_FEATURES (UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP | REMOTE_MEMORY)
#define DIRECT .setup = start_untraceable, .apart = true, .features = DIRECT_FEATURES

/* Collective. Makes the first access, for which the target may have to lend descriptors. */
static inline window open_used_target(role *me, kind where, size_t size, uint64_t seed)
{
    window shared = open_target(me, where, size, seed);
    if (me->rank == ORIGIN) {
        void *memory = allocate(DEVICE, 1);
        await(me, start_get(me, &shared, 0, memory, 1));
        flush_endpoint(me);
        expect_only_pattern(memory, 1, seed);
        release(DEVICE, memory);
    }
    barrier(me);
    return shared;
}

static inline void await_news_idly(role *me, int rank)
{
    repeat_until(has_news(me, rank), rest(false));
}

#endif
