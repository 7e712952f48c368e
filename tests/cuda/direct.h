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

/* Collective. Each role gets a window on the other's memory. */
static inline window exchange_keys(role *me, void *mine, size_t size)
{
    window shared = {.size = size, .handle = map_memory(me, mine, size, 0)};
    void *packed;
    size_t length;
    check_ok(ucp_rkey_pack(me->context, shared.handle, &packed, &length));
    tell_value(me, me->peer, (uintptr_t)mine);
    tell(me, me->peer, packed, length);
    ucp_rkey_buffer_release(packed);
    shared.remote = hear_value(me, me->peer);
    check_ok(ucp_ep_rkey_unpack(me->ep, hear(me, me->peer, NULL), &shared.rkey));
    return shared;
}

/* The role as it would be with another context and worker at the target, which no link reaches. */
static inline role open_second_context(const role *me)
{
    role second = *me;
    if (me->rank == TARGET) {
        second.context = create_context(DIRECT_FEATURES);
        second.worker = create_worker(second.context, UCS_THREAD_MODE_SINGLE);
    }
    return second;
}

static inline void close_second_context(role *second)
{
    if (second->rank == TARGET) {
        ucp_worker_destroy(second->worker);
        ucp_cleanup(second->context);
    }
}

static inline void await_news_idly(role *me, int rank)
{
    repeat_until(has_news(me, rank), rest(false));
}

#endif
