/* Mapping memory, keys, puts and gets. */
#include "messages.h"
#include "window.h"

#include <string.h>
#include <sys/mman.h>

#define RMA .features = (REMOTE_MEMORY | UCP_FEATURE_TAG)

/* Puts a pattern at an odd offset, has the target check it, and gets it back. */
static void put_and_get(role *me, const window *shared, size_t size)
{
    enum {
        OFFSET = 3
    };
    note("%zu bytes", size);
    if (me->rank == ORIGIN) {
        void *data = pattern(size, size);
        await(me, start_put(me, shared, OFFSET, data, size));
        memset(data, 0, size);
        flush_endpoint(me);
        barrier(me);
        void *back = guarded(size);
        await(me, start_get(me, shared, OFFSET, back, size));
        check_pattern(back, size, size);
        barrier(me);
    } else {
        barrier(me);
        char *local = shared->local;
        check_untouched(local, OFFSET);
        check_pattern(local + OFFSET, size, size);
        check_untouched(local + OFFSET + size, 1);
        barrier(me);
    }
}

TEST(sizes, RMA)
{
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window shared = open_window(me, kind, 4 * MIB + KIB);
        put_and_get(me, &shared, 0);
        for (int power = 2; power <= 22; power++)
            for (size_t size = (1UL << power) - 1; size <= (1UL << power) + 1; size++)
                put_and_get(me, &shared, size);
        close_window(me, &shared);
    }
}

/* A copy is made differently when its target lies just past its source, modulo a page. */
TEST(buffers_may_lie_at_any_offset_from_the_window, RMA)
{
    enum {
        PAGE = 4096,
        LONGEST = 3 * PAGE
    };
    window shared = open_window(me, ALLOCATED, LONGEST);
    char *memory = scratch(LONGEST + 3 * PAGE);
    char *level = memory + PAGE + (shared.remote - (uintptr_t)memory) % PAGE;
    uint64_t script = 4;
    for (int lead = 0; lead <= 40 && me->rank == ORIGIN; lead++) {
        size_t size = 1 + random_below(&script, LONGEST);
        note("%zu bytes, %d ahead", size, lead);
        fill_pattern(level - lead, size, lead);
        await(me, start_put(me, &shared, 0, level - lead, size));
        flush_endpoint(me);
        memset(level + lead, UNTOUCHED, size + 1);
        await(me, start_get(me, &shared, 0, level + lead, size));
        check_pattern(level + lead, size, lead);
        check_untouched(level + lead + size, 1);
    }
    barrier(me);
    close_window(me, &shared);
}

TEST(a_put_within_one_window_may_overlap, RMA, .ranks = 1)
{
    enum {
        SHIFT = 8,
        LONGEST = 200
    };
    char *local = scratch(LONGEST + SHIFT);
    window own = {.handle = map_memory(me, local, LONGEST + SHIFT, 0), .remote = (uintptr_t)local};
    void *packed;
    check_ok(ucp_rkey_pack(me->context, own.handle, &packed, &own.packed_length));
    check_ok(ucp_ep_rkey_unpack(me->ep, packed, &own.rkey));
    ucp_rkey_buffer_release(packed);
    for (size_t size = 1; size <= LONGEST; size++)
        for (size_t from = 0, to = SHIFT; from <= SHIFT; from += SHIFT, to -= SHIFT) {
            note("%zu bytes from %zu", size, from);
            fill_pattern(local + from, size, size);
            await(me, start_put(me, &own, to, local + from, size));
            flush_endpoint(me);
            check_pattern(local + to, size, size);
        }
    close_window(me, &own);
}

TEST(any_memory_can_be_mapped, RMA)
{
    enum {
        SIZE = 5000
    };
    static char statics[MAX_RANKS][SIZE];
    char stack[SIZE];
    char *segment = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    check(segment != MAP_FAILED);
    char *places[] = {statics[me->rank], stack, segment, (char *)scratch(SIZE + 1) + 1};

    for (size_t i = 0; i < LENGTH(places); i++) {
        window shared = share_memory(me, map_memory(me, places[i], SIZE, 0));
        check(shared.local == places[i]);
        check_equal(shared.size, SIZE);
        put_and_get(me, &shared, SIZE - 4);
        close_window(me, &shared);
    }
}

TEST(empty_mapping_goes_through_every_step, RMA)
{
    char byte;
    ucp_mem_h handles[] = {map_memory(me, NULL, 0, UCP_MEM_MAP_ALLOCATE),
                           map_memory(me, NULL, 0, 0), map_memory(me, &byte, 0, 0)};
    for (size_t i = 0; i < LENGTH(handles); i++) {
        window shared = share_memory(me, handles[i]);
        check_equal(shared.size, 0);
        await(me, start_put(me, &shared, 0, NULL, 0));
        await(me, start_get(me, &shared, 0, NULL, 0));
        flush_endpoint(me);
        close_window(me, &shared);
    }
}

/* OpenSHMEM's heap. */
TEST(fixed_allocation_lands_exactly_there, RMA)
{
    const unsigned extras[] = {0, UCP_MEM_MAP_NONBLOCK};
    for (size_t i = 0; i < LENGTH(extras); i++) {
        const size_t size = 2 * MIB;
        char *hole = mmap(NULL, 4 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        check(hole != MAP_FAILED && munmap(hole, 4 * size) == 0);
        char *wanted = hole + size - (uintptr_t)hole % size;
        ucp_mem_h handle =
            map_memory(me, wanted, size, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED | extras[i]);
        ucp_mem_advise_params_t advice = {
            .field_mask = UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS | UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                          UCP_MEM_ADVISE_PARAM_FIELD_ADVICE,
            .address = wanted,
            .length = size,
            .advice = UCP_MADV_WILLNEED,
        };
        check_ok(ucp_mem_advise(me->context, handle, &advice));

        window shared = share_memory(me, handle);
        check(shared.local == wanted);
        put_and_get(me, &shared, MIB);
        close_window(me, &shared);
    }
}

TEST(bad_mappings_are_refused, RMA, .ranks = 1)
{
    const uint64_t all = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                         UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    char *page = (char *)guarded(0) - 1;
    const ucp_mem_map_params_t cases[] = {
        {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS, .address = page},
        {.field_mask = all, .length = KIB},
        {.field_mask = all, .address = page + 1, .length = KIB, .flags = UCP_MEM_MAP_FIXED},
        {.field_mask = all,
         .address = page,
         .length = KIB,
         .flags = UCP_MEM_MAP_FIXED | UCP_MEM_MAP_ALLOCATE},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        note("case %zu", i);
        ucp_mem_h handle;
        check_status(ucp_mem_map(me->context, &cases[i], &handle), UCS_ERR_INVALID_PARAM);
        check(*take_output());
    }
}

TEST(mapping_touches_only_masked_fields, RMA, .ranks = 1)
{
    ucp_mem_map_params_t *params = cut_after(ucp_mem_map_params_t, length);
    params->field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    params->address = blank(KIB);
    params->length = KIB;
    ucp_mem_h handle;
    check_ok(ucp_mem_map(me->context, params, &handle));

    ucp_mem_attr_t *attr = cut_after(ucp_mem_attr_t, length);
    attr->field_mask = UCP_MEM_ATTR_FIELD_LENGTH;
    check_ok(ucp_mem_query(handle, attr));
    check_equal(attr->length, KIB);
    check_untouched(&attr->address, sizeof attr->address);

    ucp_mem_attr_t type = {.field_mask = UCP_MEM_ATTR_FIELD_MEM_TYPE,
                           .mem_type = UCS_MEMORY_TYPE_CUDA};
    check_ok(ucp_mem_query(handle, &type));
    check_equal(type.mem_type, UCS_MEMORY_TYPE_HOST);
    check_ok(ucp_mem_unmap(me->context, handle));
}

TEST(newer_packing_call_gives_a_usable_key, RMA)
{
    window shared = open_window(me, ALLOCATED, MEDIUM);
    void *packed;
    size_t length;
    check_ok(ucp_memh_pack(shared.handle, &(ucp_memh_pack_params_t){0}, &packed, &length));
    tell(me, me->peer, packed, length);
    ucp_memh_buffer_release(packed, &(ucp_memh_buffer_release_params_t){0});

    ucp_rkey_h older = shared.rkey;
    check_ok(ucp_ep_rkey_unpack(me->ep, hear(me, me->peer, NULL), &shared.rkey));
    int order = 1;
    check_ok(ucp_rkey_compare(me->worker, older, older, &(ucp_rkey_compare_params_t){0}, &order));
    check_equal(order, 0);
    ucp_rkey_destroy(older);
    put_and_get(me, &shared, KIB);
    close_window(me, &shared);
}

enum {
    SLOTS = 300,
    SLOT = 3000
};

static void post_puts(role *me, const window *shared, const char *data)
{
    for (size_t offset = 0; offset < SLOTS * SLOT; offset += SLOT) {
        uint64_t address = shared->remote + offset;
        if (offset / SLOT % 3 == 0)
            check(!UCS_STATUS_IS_ERR(
                ucp_put_nbi(me->ep, data + offset, SLOT, address, shared->rkey)));
        else if (offset / SLOT % 3 == 1)
            abandon(ucp_put_nb(me->ep, data + offset, SLOT, address, shared->rkey, ignore_send));
        else
            abandon(start_put(me, shared, offset, data + offset, SLOT));
    }
}

static void post_gets(role *me, const window *shared, char *data)
{
    for (size_t offset = 0; offset < SLOTS * SLOT; offset += SLOT) {
        uint64_t address = shared->remote + offset;
        if (offset / SLOT % 3 == 0)
            check(!UCS_STATUS_IS_ERR(
                ucp_get_nbi(me->ep, data + offset, SLOT, address, shared->rkey)));
        else if (offset / SLOT % 3 == 1)
            abandon(ucp_get_nb(me->ep, data + offset, SLOT, address, shared->rkey, ignore_send));
        else
            abandon(start_get(me, shared, offset, data + offset, SLOT));
    }
}

static void flush_worker(role *me)
{
    await(me, ucp_worker_flush_nbx(me->worker, &no_options));
}

/* The target looks at its memory the moment it hears, with no further progress. */
static void check_flush(role *me, memory_kind kind, void (*flush)(role *me))
{
    window shared = open_window(me, kind, SLOTS * SLOT);
    if (me->rank == ORIGIN) {
        post_puts(me, &shared, pattern(SLOTS * SLOT, kind));
        flush(me);
        tell_value(me, TARGET, 0);
        char *back = blank(SLOTS * SLOT);
        post_gets(me, &shared, back);
        flush(me);
        check_pattern(back, SLOTS * SLOT, kind);
    } else {
        progress_until(me, has_news(me, ORIGIN));
        check_pattern(shared.local, SLOTS * SLOT, kind);
        hear_value(me, ORIGIN);
    }
    close_window(me, &shared);
}

TEST(flush_covers_implicit_and_freed_operations, RMA)
{
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        check_flush(me, kind, flush_endpoint);
        check_flush(me, kind, flush_worker);
    }
}

TEST(close_covers_puts_and_the_key_outlives_it, RMA)
{
    window shared = open_window(me, USER_MEMORY, SLOTS * SLOT);
    if (me->rank == ORIGIN) {
        post_puts(me, &shared, pattern(SLOTS * SLOT, 0));
        close_endpoint(me, me->ep, 0);
    }
    barrier(me);
    if (me->rank == TARGET)
        check_pattern(shared.local, SLOTS * SLOT, 0);
    close_window(me, &shared);
}

TEST(key_may_be_destroyed_with_operations_queued, RMA)
{
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window shared = open_window(me, kind, SLOTS * SLOT);
        if (me->rank == ORIGIN) {
            post_puts(me, &shared, pattern(SLOTS * SLOT, 0));
            ucp_rkey_destroy(shared.rkey);
            shared.rkey = NULL;
            flush_endpoint(me);
        }
        barrier(me);
        if (me->rank == TARGET)
            check_pattern(shared.local, SLOTS * SLOT, 0);
        close_window(me, &shared);
    }
}

TEST(blocking_calls, RMA)
{
    window shared = open_window(me, USER_MEMORY, LARGE);
    for (size_t i = 0; i < TYPICAL_SIZES && me->rank == ORIGIN; i++) {
        size_t size = typical_sizes[i];
        void *back = blank(size);
        check_ok(ucp_put(me->ep, pattern(size, i), size, shared.remote, shared.rkey));
        check_ok(ucp_ep_flush(me->ep));
        check_ok(ucp_get(me->ep, back, size, shared.remote, shared.rkey));
        check_pattern(back, size, i);
    }
    close_window(me, &shared);
}

TEST(puts_and_gets_call_back_only_from_progress, RMA)
{
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window shared = open_window(me, kind, LARGE);
        void *buffer = blank(LARGE);
        for (size_t i = 0; i < 2 * TYPICAL_SIZES && me->rank == ORIGIN; i++) {
            size_t size = typical_sizes[i / 2];
            completion done;
            ucp_request_param_t param = record_send(&done);
            param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
            param.flags = UCP_AM_SEND_FLAG_REPLY; /* as ucxx passes, to no purpose */
            void *request =
                i % 2 ? ucp_get_nbx(me->ep, buffer, size, shared.remote, shared.rkey, &param)
                      : ucp_put_nbx(me->ep, buffer, size, shared.remote, shared.rkey, &param);
            check_equal(done.calls, 0);
            await(me, request);
            check_equal(done.calls, request != NULL);
        }
        flush_endpoint(me);
        close_window(me, &shared);
    }
}

TEST(fence_orders_puts_and_gets, RMA)
{
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window shared = open_window(me, kind, LARGE);
        for (size_t i = 1; i < TYPICAL_SIZES && me->rank == ORIGIN; i++) {
            size_t size = typical_sizes[i];
            char *before = blank(LARGE), *after = blank(size);
            abandon(start_put(me, &shared, 0, pattern(LARGE, 0), LARGE));
            check_ok(ucp_worker_fence(me->worker));
            abandon(start_get(me, &shared, 0, before, LARGE));
            check_ok(ucp_worker_fence(me->worker));
            abandon(start_put(me, &shared, LARGE - size, pattern(size, i), size));
            check_ok(ucp_worker_fence(me->worker));
            abandon(start_get(me, &shared, LARGE - size, after, size));
            flush_endpoint(me);
            check_pattern(before, LARGE, 0);
            check_pattern(after, size, i);
        }
        close_window(me, &shared);
    }
}

static void reach_idle_target(role *me, memory_kind kind)
{

    if (kind == USER_MEMORY && !can_copy_from(me->peer))
        skip_test("the kernel forbids copies between these processes");

    window shared = open_window(me, kind, LARGE);
    idle_barrier(me);
    for (size_t i = 0; i < TYPICAL_SIZES && me->rank == ORIGIN; i++) {
        size_t size = typical_sizes[i];
        void *back = blank(size);
        await(me, start_put(me, &shared, 0, pattern(size, size), size));
        flush_endpoint(me);
        await(me, start_get(me, &shared, 0, back, size));
        check_pattern(back, size, size);
    }
    idle_barrier(me);
    if (me->rank == TARGET)
        check_pattern(shared.local, LARGE, LARGE);
    close_window(me, &shared);
}

TEST(allocated_memory_needs_no_progress_at_the_target, RMA, .shared_memory = true)
{
    reach_idle_target(me, ALLOCATED);
}

TEST(user_memory_needs_no_progress_at_the_target, RMA, .shared_memory = true)
{
    reach_idle_target(me, USER_MEMORY);
}

TEST(key_gives_a_pointer_to_allocated_memory_on_one_host, RMA, .apart = true)
{
    window shared = open_window(me, ALLOCATED, MEDIUM);
    void *direct;
    ucs_status_t status = ucp_rkey_ptr(shared.rkey, shared.remote + 100, &direct);
    check_equal(status == UCS_OK, me->variant->shares_memory);
    if (status == UCS_OK) {
        fill_pattern(direct, KIB, me->rank);
        idle_barrier(me);
        check_pattern((char *)shared.local + 100, KIB, me->peer);
    }
    close_window(me, &shared);
}

/* Either the put or the flush after it reports the error, depending on the path taken. */
TEST(put_beyond_the_mapping_changes_nothing, RMA, .apart = true, .peer_errors = true)
{
    char *memory = blank(3 * KIB);
    window shared = share_memory(me, map_memory(me, memory + KIB, KIB, 0));
    if (me->rank == ORIGIN) {
        ucs_status_t put = finish(me, start_put(me, &shared, KIB - 4, pattern(SMALL, 0), SMALL));
        ucs_status_t flush = finish(me, ucp_ep_flush_nbx(me->ep, &no_options));
        check(put != UCS_OK || flush != UCS_OK);
    }
    barrier(me);
    check_untouched(memory + 2 * KIB, KIB);
    close_window(me, &shared);
    close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
    barrier(me);
    take_output();
}

TEST(memory_describes_itself, RMA, .ranks = 1)
{
    printout output;
    ucp_mem_print_info("1m", me->context, begin_printout(&output));
    check_contains(end_printout(&output), "memory allocation");
}

/* Open MPI's get-accumulate does this. Enough gets are in flight that some replies must queue. */
TEST(get_is_not_changed_by_a_later_put_without_a_fence, .features = REMOTE_MEMORY)
{
    const size_t piece = 4096, size = 512 * piece;
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window shared = open_window(me, kind, size);
        if (me->rank == ORIGIN) {
            unsigned char *old = memset(scratch(size), 1, size),
                          *new = memset(scratch(piece), 2, piece);
            for (size_t offset = 0; offset < size; offset += piece) {
                abandon(start_get(me, &shared, offset, old + offset, piece));
                abandon(start_put(me, &shared, offset, new, piece));
            }
            flush_endpoint(me);
            for (size_t i = 0; i < size; i++)
                check_equal(old[i], UNTOUCHED);
        }
        close_window(me, &shared);
    }
}
