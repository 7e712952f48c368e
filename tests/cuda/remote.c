/* Device memory at either end of puts, gets and atomics, and in ucp_mem_map(). */
#include <string.h>

#include "windows.h"

#define RMA CUDA, .features = REMOTE_MEMORY

static void put_and_get(role *me, const window *shared, kind local, size_t size, uint64_t seed)
{
    if (me->rank == ORIGIN) {
        void *memory = allocate_pattern(local, size, seed);
        await(me, start_put(me, shared, shared->size - size, memory, size));
        release(local, memory);
        flush_endpoint(me);
    }
    barrier(me);
    if (me->rank == TARGET) {
        expect_pattern((char *)shared->local + shared->size - size, size, seed);
    } else {
        void *memory = allocate(local, size);
        await(me, start_get(me, shared, shared->size - size, memory, size));
        expect_only_pattern(memory, size, seed);
        release(local, memory);
    }
    barrier(me);
}

TEST(puts_and_gets_between_every_kind, RMA, .seconds = 120)
{
    for (kind target = HOST; target < KINDS; target++) {
        window shared = open_target(me, target, LARGE + 3, 0);
        for (kind local = HOST; local < KINDS; local++) {
            for (size_t i = 0; i < TYPICAL_SIZES; i++) {
                note("%zu bytes, kind %d here and %d there", typical_sizes[i], local, target);
                put_and_get(me, &shared, local, typical_sizes[i], local * 10 + i + 1);
            }
        }
        if (me->rank == TARGET) {
            expect_pattern(shared.local, 3, 0);
            expect_untouched((char *)shared.local + shared.size, 8);
        }
        close_target(me, target, &shared);
    }
    ALLOW_STAGING(BECAUSE_MANAGED, BECAUSE_POOL);
}

TEST(device_buffers_and_memory_that_the_library_allocated, RMA)
{
    window shared = open_window(me, ALLOCATED, LARGE);
    for (size_t i = 0; i < TYPICAL_SIZES; i++)
        put_and_get(me, &shared, DEVICE, typical_sizes[i], i);
    close_window(me, &shared);
}

TEST(nothing_overtakes_a_put_that_goes_in_pieces, RMA)
{
    window shared = open_target(me, POOL, 4 * MIB, 0);
    if (me->rank == ORIGIN) {
        void *first = allocate_pattern(DEVICE, 4 * MIB, 1);
        abandon(start_put(me, &shared, 0, first, 4 * MIB));
        check_ok(ucp_worker_fence(me->worker));
        abandon(start_put(me, &shared, 4 * MIB - SMALL, pattern(SMALL, 2), SMALL));
        flush_endpoint(me);
        release(DEVICE, first);
    }
    barrier(me);
    if (me->rank == TARGET) {
        expect_pattern(shared.local, 4 * MIB - SMALL, 1);
        expect_only_pattern((char *)shared.local + 4 * MIB - SMALL, SMALL, 2);
    }
    close_target(me, POOL, &shared);
    ALLOW_STAGING(BECAUSE_POOL);
}

TEST(get_does_not_see_a_later_put_and_a_flush_covers_it, RMA)
{
    window shared = open_target(me, DEVICE, 16 * MIB, 1);
    if (me->rank == ORIGIN) {
        void *memory = allocate(HOST, 16 * MIB);
        abandon(start_get(me, &shared, 0, memory, 16 * MIB));
        abandon(start_put(me, &shared, 16 * MIB - SMALL, pattern(SMALL, 2), SMALL));
        flush_endpoint(me);
        expect_only_pattern(memory, 16 * MIB, 1);
        release(HOST, memory);
    }
    close_target(me, DEVICE, &shared);
}

TEST(scatter_gather_put, RMA)
{
    window shared = open_target(me, DEVICE, SMALL + LARGE, 0);
    if (me->rank == ORIGIN) {
        void *buffers[] = {allocate_pattern(HOST, SMALL, 1), allocate_pattern(DEVICE, LARGE, 2)};
        size_t lengths[] = {SMALL, LARGE};
        uint64_t addresses[] = {shared.remote, shared.remote + SMALL};
        ucp_rkey_h keys[] = {shared.rkey, shared.rkey};
        ucp_dt_local_sgl_t local = {.field_mask = UCP_DT_LOCAL_SGL_FIELD_BUFFERS |
                                                  UCP_DT_LOCAL_SGL_FIELD_LENGTHS,
                                    .buffers = buffers,
                                    .lengths = lengths};
        ucp_dt_remote_sgl_t remote = {.field_mask = UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                                                    UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                                      .remote_addrs = addresses,
                                      .rkeys = keys};
        ucp_request_param_t param = {.op_attr_mask =
                                         UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE,
                                     .datatype = UCP_DATATYPE_SGL,
                                     .remote = &remote};
        await(me, ucp_put_nbx(me->ep, &local, 2, 0, NULL, &param));
        flush_endpoint(me);
        release(HOST, buffers[0]);
        release(DEVICE, buffers[1]);
    }
    barrier(me);
    if (me->rank == TARGET) {
        expect_pattern(shared.local, SMALL, 1);
        expect_only_pattern((char *)shared.local + SMALL, LARGE, 2);
    }
    close_target(me, DEVICE, &shared);
}

/* Returns the old value. The reply buffer starts as `replacement`. */
static uint64_t apply(role *me, const window *shared, kind local, size_t size, ucp_atomic_op_t op,
                      uint64_t operand, uint64_t replacement)
{
    void *value = allocate(local, size), *reply = allocate(local, size);
    copy_bytes(value, &operand, size);
    copy_bytes(reply, &replacement, size);
    ucp_request_param_t param = {.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                 .datatype = ucp_dt_make_contig(size),
                                 .reply_buffer = reply};
    await(me, ucp_atomic_op_nbx(me->ep, op, value, 1, shared->remote, shared->rkey, &param));
    uint64_t old = read_number(reply, size);
    expect_untouched((char *)reply + size, 8);
    release(local, value);
    release(local, reply);
    return old;
}

static void apply_each(role *me, const window *shared)
{
    for (size_t i = 0; i < 4; i++) {
        kind local = i & 1 ? DEVICE : HOST;
        size_t size = i & 2 ? 8 : 4;
        apply(me, shared, local, size, UCP_ATOMIC_OP_SWAP, 10, 0);
        check_equal(apply(me, shared, local, size, UCP_ATOMIC_OP_ADD, 5, 0), 10);
        check_equal(apply(me, shared, local, size, UCP_ATOMIC_OP_CSWAP, 14, 99), 15);
        check_equal(apply(me, shared, local, size, UCP_ATOMIC_OP_CSWAP, 15, 6), 15);
        check_equal(apply(me, shared, local, size, UCP_ATOMIC_OP_XOR, 3, 0), 6);
    }
    uint64_t *result = allocate(DEVICE, 8);
    check_ok(ucp_atomic_add64(me->ep, 2, shared->remote, shared->rkey));
    check_ok(ucp_atomic_cswap64(me->ep, 7, 42, shared->remote, shared->rkey, result));
    check_equal(read_number(result, 8), 7);
    release(DEVICE, result);
}

TEST(atomics_with_device_operands_and_targets, RMA)
{
    for (kind target = HOST; target < KINDS; target++) {
        window shared = open_target(me, target, 8, 0);
        if (me->rank == ORIGIN)
            apply_each(me, &shared);
        barrier(me);
        if (me->rank == TARGET)
            check_equal(read_number(shared.local, 8), 42);
        close_target(me, target, &shared);
    }
    window mapped = open_window(me, ALLOCATED, 8);
    if (me->rank == ORIGIN)
        apply_each(me, &mapped);
    close_window(me, &mapped);
}

TEST(device_key_gives_no_pointer_and_is_checked_whole, RMA, .apart = true)
{
    window shared = open_target(me, DEVICE, KIB, 0);
    if (me->rank == ORIGIN) {
        void *pointer;
        check_status(ucp_rkey_ptr(shared.rkey, shared.remote, &pointer), UCS_ERR_UNREACHABLE);
        check(shared.packed_length <= 371); /* Realm has the least room for a key */
        for (size_t i = 0; i < shared.packed_length; i++) {
            char *damaged =
                memcpy(guarded(shared.packed_length), shared.packed_rkey, shared.packed_length);
            damaged[i] ^= 1;
            ucp_rkey_h key;
            check_status(ucp_ep_rkey_unpack(me->ep, damaged, &key), UCS_ERR_INVALID_PARAM);
            check_contains(take_output(), "damaged");
        }
    }
    close_target(me, DEVICE, &shared);
}

TEST(stale_or_exceeded_device_key_is_refused, RMA)
{
    window shared = open_target(me, DEVICE, LARGE, 1);
    void *memory = allocate(DEVICE, LARGE);
    if (me->rank == ORIGIN) {
        await(me, start_get(me, &shared, 0, memory, SMALL));
        check_status(finish(me, start_put(me, &shared, 1, memory, LARGE)), UCS_ERR_INVALID_ADDR);
        check_contains(take_output(), "outside");
    }
    barrier(me);
    if (me->rank == TARGET)
        check_ok(ucp_mem_unmap(me->context, shared.handle));
    shared.handle = NULL;
    barrier(me);
    if (me->rank == ORIGIN) {
        check_status(finish(me, start_get(me, &shared, 0, memory, LARGE)), UCS_ERR_INVALID_ADDR);
        ucs_status_t status = finish(me, start_put(me, &shared, 0, memory, LARGE));
        if (status == UCS_OK)
            status = finish(me, ucp_ep_flush_nbx(me->ep, &no_options));
        check_status(status, UCS_ERR_INVALID_ADDR);
        check_contains(take_output(), "stale");
    }
    barrier(me);
    if (me->rank == TARGET)
        expect_only_pattern(shared.local, LARGE, 1);
    release(DEVICE, memory);
    close_target(me, DEVICE, &shared);
}

static ucp_mem_attr_t describe(ucp_mem_h handle)
{
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH |
                                         UCP_MEM_ATTR_FIELD_MEM_TYPE};
    check_ok(ucp_mem_query(handle, &attr));
    return attr;
}

TEST(mapped_memory_is_classified, RMA, .ranks = 1)
{
    const ucs_memory_type_t types[KINDS] = {UCS_MEMORY_TYPE_HOST,         UCS_MEMORY_TYPE_CUDA,
                                            UCS_MEMORY_TYPE_CUDA_MANAGED, UCS_MEMORY_TYPE_CUDA,
                                            UCS_MEMORY_TYPE_CUDA,         UCS_MEMORY_TYPE_CUDA};
    for (kind where = HOST; where < KINDS; where++) {
        char *memory = allocate(where, KIB);
        ucp_mem_h handle = map_memory(me, memory + 8, SMALL, 0);
        check_equal(describe(handle).mem_type, types[where]);
        check(describe(handle).address == memory + 8);
        check_ok(ucp_mem_unmap(me->context, handle));

        ucp_mem_map_params_t claimed_host = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                           UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                           UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                             .address = memory,
                                             .length = KIB};
        check_ok(ucp_mem_map(me->context, &claimed_host, &handle));
        check_equal(describe(handle).mem_type, types[where]);
        check_ok(ucp_mem_unmap(me->context, handle));
        release(where, memory);
    }
}

static ucs_status_t map_new(role *me, ucs_memory_type_t type, size_t size, unsigned flags,
                            ucp_mem_h *handle)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                                                 UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                   .length = size,
                                   .flags = UCP_MEM_MAP_ALLOCATE | flags,
                                   .memory_type = type};
    return ucp_mem_map(me->context, &params, handle);
}

TEST(device_memory_is_allocated_and_freed, RMA, .ranks = 1)
{
    ucp_mem_h handle;
    for (ucs_memory_type_t type = UCS_MEMORY_TYPE_CUDA; type <= UCS_MEMORY_TYPE_CUDA_MANAGED;
         type++) {
        check_ok(map_new(me, type, LARGE, 0, &handle));
        ucp_mem_attr_t attr = describe(handle);
        check_equal(attr.mem_type, type);
        check_equal(attr.length, LARGE);
        copy_bytes(attr.address, pattern(LARGE, type), LARGE);
        expect_pattern(attr.address, LARGE, type);
        check_ok(ucp_mem_unmap(me->context, handle));

        uint64_t id = 0;
        check_equal(cuda.cuPointerGetAttributes(1, &(unsigned){FR_CUDA_POINTER_BUFFER_ID},
                                                &(void *){&id}, (uintptr_t)attr.address),
                    CUDA_OK);
        check_equal(id, 0);
    }
    check_status(map_new(me, UCS_MEMORY_TYPE_CUDA, (size_t)1 << 46, 0, &handle), UCS_ERR_NO_MEMORY);
    check_contains(take_output(), "CUDA_ERROR_OUT_OF_MEMORY");
    check_status(map_new(me, UCS_MEMORY_TYPE_CUDA, KIB, UCP_MEM_MAP_FIXED, &handle),
                 UCS_ERR_UNSUPPORTED);
    check_contains(take_output(), "fixed address");
}

TEST(allocating_never_chooses_a_device, .ranks = 1, .features = UCP_FEATURE_RMA)
{
    ucp_mem_h handle;
    check_status(map_new(me, UCS_MEMORY_TYPE_CUDA, KIB, 0, &handle), UCS_ERR_UNSUPPORTED);
    check_contains(take_output(), "has not loaded libcuda.so.1");
    load_driver(false);
    check_status(map_new(me, UCS_MEMORY_TYPE_CUDA, KIB, 0, &handle), UCS_ERR_NO_DEVICE);
    check_equal(cuda.cuInit(0), CUDA_OK);
    check_status(map_new(me, UCS_MEMORY_TYPE_CUDA, KIB, 0, &handle), UCS_ERR_NO_DEVICE);
    check_contains(take_output(), "no CUDA context");
}
