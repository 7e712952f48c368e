/* Windows on memory of any kind, which only the target has. */
#ifndef TESTS_CUDA_WINDOWS_H
#define TESTS_CUDA_WINDOWS_H

#include "gpu.h"
#include "window.h"

/* Collective. The target's memory holds the pattern of `seed`, and ends with a guard. */
static inline window open_target(role *me, kind where, size_t size, uint64_t seed)
{
    window shared = {.size = size};
    if (me->rank == TARGET) {
        shared.local = allocate_pattern(where, size, seed);
        shared.handle = map_memory(me, shared.local, size, 0);
        void *packed;
        size_t length;
        check_ok(ucp_rkey_pack(me->context, shared.handle, &packed, &length));
        tell_value(me, ORIGIN, (uintptr_t)shared.local);
        tell(me, ORIGIN, packed, length);
        ucp_rkey_buffer_release(packed);
    } else {
        shared.remote = hear_value(me, TARGET);
        shared.packed_rkey = hear(me, TARGET, &shared.packed_length);
        check_ok(ucp_ep_rkey_unpack(me->ep, shared.packed_rkey, &shared.rkey));
    }
    return shared;
}

/* Collective. A test that unmaps the memory itself clears `handle`. */
static inline void close_target(role *me, kind where, window *shared)
{
    barrier(me);
    if (shared->rkey)
        ucp_rkey_destroy(shared->rkey);
    if (shared->handle)
        check_ok(ucp_mem_unmap(me->context, shared->handle));
    if (shared->local)
        release(where, shared->local);
}

#endif
