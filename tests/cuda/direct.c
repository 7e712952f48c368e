/* Puts and gets that the origin's device makes, with no permission to trace the target. */
#include "direct.h"

#include <sys/resource.h>

#include "server.h"
#include "sleep.h"

#define BLOCK (4 * KIB)

TEST(first_access_to_plain_memory_needs_nothing_from_the_target, DIRECT, .shared_memory = true)
{
    window shared = open_target(me, DEVICE, LARGE, 1);
    idle_barrier(me);
    if (me->rank == ORIGIN) {
        void *got = allocate(DEVICE, LARGE), *put = allocate_pattern(POOL, LARGE - 1, 2);
        await(me, start_get(me, &shared, 0, got, LARGE));
        await(me, start_put(me, &shared, 1, put, LARGE - 1));
        flush_endpoint(me);
        expect_only_pattern(got, LARGE, 1);
        check_equal(fake->imports_opened, 1);
        release(DEVICE, got);
        release(POOL, put);
    }
    idle_barrier(me);
    if (me->rank == TARGET)
        expect_only_pattern((char *)shared.local + 1, LARGE - 1, 2);
    check_equal(staged(), 0);
    close_target(me, DEVICE, &shared);
}

TEST(later_accesses_to_any_kind_need_nothing_from_the_target, DIRECT)
{
    const kind kinds[] = {DEVICE, MAPPED, FABRIC_MAPPED, SHARED_POOL, FABRIC_POOL};
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        note("kind %d", kinds[i]);
        window shared = open_used_target(me, kinds[i], LARGE, 1);
        idle_barrier(me);
        if (me->rank == ORIGIN) {
            void *got = allocate(kinds[i], LARGE), *put = allocate_pattern(MANAGED, LARGE, 2);
            await(me, start_get(me, &shared, 0, got, LARGE));
            await(me, start_put(me, &shared, 0, put, LARGE));
            flush_endpoint(me);
            expect_only_pattern(got, LARGE, 1);
            release(kinds[i], got);
            release(MANAGED, put);
        }
        idle_barrier(me);
        if (me->rank == TARGET)
            expect_only_pattern(shared.local, LARGE, 2);
        close_target(me, kinds[i], &shared);
    }
    check_equal(staged(), 0);
}

/* As a model's cache is moved: an allocation or two for each layer, and many blocks in each. */
TEST(thousands_are_under_way_at_once_across_hundreds_of_allocations, DIRECT)
{
    enum {
        LAYERS = 200,
        BLOCKS = 10
    };
    const size_t size = BLOCKS * BLOCK;
    static window layers[LAYERS];
    for (size_t i = 0; i < LAYERS; i++)
        layers[i] = i ? open_target(me, DEVICE, size, i) : open_used_target(me, DEVICE, size, i);
    idle_barrier(me);
    char *memory = me->rank == ORIGIN ? allocate(DEVICE, LAYERS * size) : NULL;
    for (int is_get = 1; is_get >= 0 && me->rank == ORIGIN; is_get--) {
        unsigned waits = fake->waits;
        fake->hold_copies = true;
        for (size_t at = 0; at < size; at += BLOCK) {
            for (size_t i = 0; i < LAYERS; i++)
                abandon(is_get ? start_get(me, &layers[i], at, memory + i * size + at, BLOCK)
                               : start_put(me, &layers[LAYERS - 1 - i], at, memory + i * size + at,
                                           BLOCK));
        }
        check_equal(fake->pending_copies, LAYERS * BLOCKS);
        ucs_status_ptr_t flushing = ucp_worker_flush_nbx(me->worker, &no_options);
        settle(me);
        check(is_pending(flushing));
        fake->hold_copies = false;
        await(me, flushing);
        check_equal(fake->waits, waits);
        check_equal(fake->imports_opened, LAYERS);
        check(fake->streams <= 2);
    }
    idle_barrier(me);
    for (size_t i = 0; i < LAYERS; i++) {
        if (me->rank == TARGET)
            expect_only_pattern(layers[i].local, size, LAYERS - 1 - i);
        close_target(me, DEVICE, &layers[i]);
    }
    check_equal(staged(), 0);
}

TEST(the_cache_holds_thousands_and_then_drops_the_oldest, DIRECT, .shared_memory = true,
     .seconds = 120)
{
    enum {
        KEPT = 4096,
        REGIONS = KEPT + 10
    };
    struct rlimit files; /* the test driver has a descriptor for each allocation */
    check(getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = files.rlim_max;
    if (files.rlim_max < REGIONS + 100 || setrlimit(RLIMIT_NOFILE, &files) != 0)
        skip_test("ulimit -n is too low");
    static window regions[REGIONS];
    for (size_t i = 0; i < REGIONS; i++)
        regions[i] = open_target(me, DEVICE, 8, i);
    if (me->rank == ORIGIN) {
        void *memory = allocate(DEVICE, 8);
        const size_t starts[] = {0, REGIONS - KEPT};
        for (size_t round = 0; round < LENGTH(starts); round++) {
            for (size_t i = starts[round]; i < REGIONS; i++) {
                abandon(start_get(me, &regions[i], 0, memory, 8));
                if (i % 64 == 0)
                    flush_endpoint(me);
            }
            flush_endpoint(me);
            check_equal(fake->imports_opened, REGIONS);
            check_equal(fake->imports, KEPT);
        }
        await(me, start_get(me, &regions[0], 0, memory, 8));
        expect_only_pattern(memory, 8, 0);
        check_equal(fake->imports_opened, REGIONS + 1);
        for (size_t i = 0; i < REGIONS; i++)
            ucp_rkey_destroy(regions[i].rkey);
    }
    barrier(me);
}

TEST(mapping_lasts_as_long_as_its_region, DIRECT)
{
    window gone = open_used_target(me, MAPPED, MIB, 1), kept = open_used_target(me, MAPPED, MIB, 2);
    close_target(me, MAPPED, &gone);
    if (me->rank == ORIGIN) {
        sleep_until(me, fake->imports == 1);
        progress_for(me, 4.2); /* by which time a message's would have gone */
        check_equal(fake->imports, 1);
    }
    close_target(me, MAPPED, &kept);
}

/* Collective. Another worker gets a byte from the region, and is then destroyed. */
static void visit(role *me, const window *shared, const ucp_address_t *owner)
{
    if (me->rank == ORIGIN) {
        ucp_worker_h other = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
        ucp_ep_h ep = create_endpoint(other, owner);
        ucp_rkey_h key;
        check_ok(ucp_ep_rkey_unpack(ep, shared->packed_rkey, &key));
        ucs_status_ptr_t getting =
            ucp_get_nbx(ep, allocate(DEVICE, 1), 1, shared->remote, key, &no_options);
        repeat_until(!is_pending(getting), (ucp_worker_progress(other), progress(me)));
        await(me, getting);
        ucp_rkey_destroy(key);
        ucp_worker_destroy(other);
    }
    barrier(me);
}

TEST(mapping_outlasts_another_connection_to_its_owner, DIRECT)
{
    window shared = open_used_target(me, MAPPED, BLOCK, 1);
    visit(me, &shared, me->addresses[TARGET]);
    idle_barrier(me);
    if (me->rank == ORIGIN) {
        void *got = allocate(DEVICE, BLOCK);
        await(me, start_get(me, &shared, 0, got, BLOCK));
        expect_only_pattern(got, BLOCK, 1);
        check_equal(fake->imports_opened, 1);
    }
    idle_barrier(me);
    close_target(me, MAPPED, &shared);
}

TEST(mapping_does_not_outlast_every_connection_to_its_context, DIRECT, .shared_memory = true)
{
    window kept = open_used_target(me, DEVICE, BLOCK, 1);
    role second = open_second_context(me);
    window gone = open_target(&second, DEVICE, BLOCK, 2);
    size_t length;
    ucp_address_t *address = NULL;
    if (me->rank == TARGET) {
        check_ok(ucp_worker_get_address(second.worker, &address, &length));
        tell(me, ORIGIN, address, length);
        ucp_worker_release_address(second.worker, address);
    }
    visit(me, &gone, me->rank == ORIGIN ? hear(me, TARGET, NULL) : NULL);
    if (me->rank == ORIGIN) {
        check_equal(fake->imports_opened, 2);
        sleep_until(me, fake->imports == 1);
    }
    close_target(&second, DEVICE, &gone);
    close_second_context(&second);
    close_target(me, DEVICE, &kept);
}

TEST(accesses_wait_for_their_loans_and_are_not_staged, DIRECT)
{
    const size_t size = (FR_PARCEL_EXTENTS + 1) * GRANULE;
    window wide = open_target(me, MAPPED, size, 1), pooled = open_target(me, SHARED_POOL, MIB, 2);
    idle_barrier(me);
    if (me->rank == ORIGIN) {
        char *memory = allocate(DEVICE, 2 * BLOCK);
        void *put = allocate_pattern(DEVICE, BLOCK, 3);
        abandon(start_put(me, &wide, size - BLOCK, put, BLOCK));
        abandon(start_get(me, &pooled, 0, memory, BLOCK));
        ucs_status_ptr_t last = start_get(me, &wide, size - BLOCK, memory + BLOCK, BLOCK);
        ucp_rkey_destroy(wide.rkey);
        wide.rkey = NULL;
        arm(me); /* it can sleep until the target answers */
        check(is_pending(last));
        tell_value(me, TARGET, 0);
        sleep_until(me, !is_pending(last));
        await(me, last);
        expect_pattern(memory, BLOCK, 2);
        expect_only_pattern(memory + BLOCK, BLOCK, 3);
        check_equal(fake->imports, FR_PARCEL_EXTENTS + 1); /* and nothing of the pool's */
    } else {
        await_news_idly(me, ORIGIN);
        hear_value(me, ORIGIN);
    }
    close_target(me, MAPPED, &wide);
    close_target(me, SHARED_POOL, &pooled);
    check_equal(staged(), 0);
}

/* Both have dialled, so one of them leaves its channel for the other's at some quiet moment. */
TEST(loans_outlast_the_merging_of_two_channels, DIRECT, .unconnected = true)
{
    void *mine = allocate_pattern(MAPPED, MIB, me->rank), *got = allocate(DEVICE, MIB);
    me->ep = create_endpoint(me->worker, me->addresses[me->peer]);
    window shared = exchange_keys(me, mine, MIB);
    idle_barrier(me);
    ucs_status_ptr_t getting = start_get(me, &shared, 0, got, MIB);
    idle_barrier(me);
    await(me, getting);
    settle_together(me, 4);
    for (int turn = 0; turn < 2; turn++) {
        idle_barrier(me);
        if (me->rank == turn)
            await(me, start_get(me, &shared, 0, got, MIB));
    }
    idle_barrier(me);
    expect_only_pattern(got, MIB, me->peer);
    check_equal(fake->imports_opened, 1);
    ucp_rkey_destroy(shared.rkey);
}

TEST(access_before_the_link_has_connected_is_made_when_it_has, DIRECT, .unconnected = true)
{
    static_assert(ORIGIN == (int)CLIENT, "the origin dials");
    server *listening = me->rank == TARGET ? start_server(me) : NULL;
    if (listening)
        tell_value(me, ORIGIN, listening->port);
    else
        me->ep = dial(me, (uint16_t)hear_value(me, TARGET), &me->failure);
    window shared = open_target(me, DEVICE, BLOCK, 1);
    void *got = allocate(DEVICE, BLOCK);
    ucs_status_ptr_t getting = me->rank == ORIGIN ? start_get(me, &shared, 0, got, BLOCK) : NULL;
    barrier(me);
    if (listening) {
        me->ep = answer(me, next_request(me, listening), &me->failure);
        ucp_listener_destroy(listening->listener);
    } else {
        sleep_until(me, !is_pending(getting));
        await(me, getting);
        expect_only_pattern(got, BLOCK, 1);
    }
    close_target(me, DEVICE, &shared);
    check_equal(staged(), 0);
}

TEST(both_ends_borrow_at_once, DIRECT)
{
    void *mine = allocate_pattern(MAPPED, LARGE, me->rank), *got = allocate(DEVICE, LARGE);
    window shared = exchange_keys(me, mine, LARGE);
    idle_barrier(me);
    ucs_status_ptr_t getting = start_get(me, &shared, 0, got, LARGE);
    idle_barrier(me);
    await(me, getting);
    expect_only_pattern(got, LARGE, me->peer);
    check_equal(staged(), 0);
    barrier(me);
    ucp_rkey_destroy(shared.rkey);
}

/* Stating the memory's type lets a send take its shortcuts, of which each size has another. */
TEST(no_message_overtakes_a_copy, DIRECT)
{
    window shared = open_used_target(me, DEVICE, BLOCK, 0);
    const size_t sizes[] = {8, SMALL, KIB, MEDIUM};
    for (size_t i = 0; i < 2 * LENGTH(sizes); i++) {
        size_t size = sizes[i / 2];
        note("%zu bytes", size);
        if (me->rank == TARGET) {
            barrier(me);
            progress_for(me, 0.02);
            check(!ucp_tag_probe_nb(me->worker, 0, 0, false, &(ucp_tag_recv_info_t){0}));
            barrier(me);
            expect_message(me, size, TAG);
            expect_only_pattern(shared.local, BLOCK, i + 1);
            barrier(me);
            continue;
        }
        ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE};
        fake->hold_copies = true;
        abandon(start_put(me, &shared, 0, allocate_pattern(DEVICE, BLOCK, i + 1), BLOCK));
        if (i % 2) {
            param.op_attr_mask |= UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
            check_status(finish(me, ucp_tag_send_nbx(me->ep, blank(size), size, TAG, &param)),
                         UCS_ERR_NO_RESOURCE);
            param.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE;
        }
        ucs_status_ptr_t sending = ucp_tag_send_nbx(me->ep, pattern(size, TAG), size, TAG, &param);
        barrier(me);
        check_status(ucp_worker_arm(me->worker), UCS_ERR_BUSY);
        barrier(me);
        fake->hold_copies = false;
        await(me, sending);
        barrier(me);
    }
    close_target(me, DEVICE, &shared);
}

TEST(copies_and_staged_puts_keep_their_order, DIRECT)
{
    window shared = open_used_target(me, DEVICE, 3 * BLOCK, 0);
    idle_barrier(me);
    if (me->rank == ORIGIN) {
        abandon(start_put(me, &shared, 0, allocate_pattern(DEVICE, 3 * BLOCK, 1), 3 * BLOCK));
        abandon(start_put(me, &shared, BLOCK, pattern(2 * BLOCK, 2), 2 * BLOCK));
        ucs_status_ptr_t last =
            start_put(me, &shared, 2 * BLOCK, allocate_pattern(DEVICE, BLOCK, 3), BLOCK);
        progress_for(me, 0.05);
        check(is_pending(last)); /* until the target has stored the one before */
        idle_barrier(me);
        await(me, last);
        check_equal(staged(), 0);
    } else {
        idle_barrier(me);
    }
    barrier(me);
    for (size_t i = 0; i < 3 && me->rank == TARGET; i++)
        expect_pattern((char *)shared.local + i * BLOCK, BLOCK, i + 1);
    close_target(me, DEVICE, &shared);
}

/* The test driver would hold the copy for ever, unless it were waited for. */
TEST(flag_after_a_fence_follows_the_copy_with_no_help, DIRECT, .shared_memory = true)
{
    window shared = open_used_target(me, DEVICE, BLOCK, 0), flags = open_window(me, ALLOCATED, 8);
    for (uint64_t round = 1; round <= 2; round++) {
        idle_barrier(me);
        if (me->rank == ORIGIN) {
            fake->hold_copies = true;
            abandon(start_put(me, &shared, 0, allocate_pattern(DEVICE, BLOCK, round), BLOCK));
            check_ok(ucp_worker_fence(me->worker));
            if (round == 1)
                await(me, start_put(me, &flags, 0, &round, sizeof round));
            else
                check_ok(ucp_atomic_add64(me->ep, 1, flags.remote, flags.rkey));
        } else {
            repeat_until(*(volatile uint64_t *)flags.local == round, rest(false));
            expect_only_pattern(shared.local, BLOCK, round);
        }
    }
    idle_barrier(me);
    flush_endpoint(me);
    close_window(me, &flags);
    close_target(me, DEVICE, &shared);
}

TEST(buffers_on_two_devices_keep_their_order, DIRECT)
{
    window shared = open_used_target(me, MAPPED, BLOCK, 0);
    if (me->rank == ORIGIN) {
        void *put = allocate_pattern(DEVICE, BLOCK, 1);
        use_device(1);
        void *got = allocate(DEVICE, BLOCK);
        abandon(start_put(me, &shared, 0, put, BLOCK));
        await(me, start_get(me, &shared, 0, got, BLOCK));
        expect_only_pattern(got, BLOCK, 1);
    }
    close_target(me, MAPPED, &shared);
    check_equal(staged(), 0);
}

TEST(device_that_cannot_signal_is_waited_for, DIRECT)
{
    fake->refuse_pinning = true;
    fake->hold_copies = true;
    window shared = open_used_target(me, DEVICE, BLOCK, 0);
    if (me->rank == ORIGIN)
        abandon(start_put(me, &shared, 0, allocate_pattern(DEVICE, BLOCK, 1), BLOCK));
    idle_barrier(me);
    if (me->rank == TARGET) {
        check_ok(ucp_mem_unmap(me->context, shared.handle));
        shared.handle = NULL;
        expect_only_pattern(shared.local, BLOCK, 1);
    }
    idle_barrier(me);
    flush_endpoint(me);
    close_target(me, DEVICE, &shared);
    check_equal(staged(), 0);
}

TEST(obstacles_are_named_once_and_the_data_still_moves, DIRECT)
{
    const struct {
        kind where;
        const char *cause;
    } cases[] = {{MANAGED, BECAUSE_MANAGED},
                 {POOL, BECAUSE_POOL},
                 {PRIVATE_MAPPED, "cuMemCreate with no shareable"},
                 {DEVICE, "does not map the peer's memory"}};
    fake->refuse_imports = true;
    for (size_t i = 0; i < 2 * LENGTH(cases); i++) {
        window shared = open_target(me, cases[i / 2].where, LARGE, 0);
        check_text(take_output(), ""); /* the key might have been for another host */
        if (me->rank == ORIGIN) {
            void *put = allocate_pattern(DEVICE, LARGE, 1), *got = allocate(DEVICE, LARGE);
            abandon(start_put(me, &shared, 0, put, LARGE));
            await(me, start_get(me, &shared, 0, got, LARGE));
            flush_endpoint(me);
            expect_only_pattern(got, LARGE, 1);
            if (i % 2 == 0)
                expect_staging_warning(cases[i / 2].cause);
            release(DEVICE, put);
            release(DEVICE, got);
        }
        close_target(me, cases[i / 2].where, &shared);
    }
}

TEST(gate_that_cannot_be_made_is_named, DIRECT)
{
    pass_message(me, HOST, HOST, SMALL);
    if (me->rank == TARGET) /* the test driver's memory still fits */
        check(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, MIB}) == 0);
    window shared = open_used_target(me, DEVICE, BLOCK, 1);
    if (me->rank == ORIGIN)
        expect_staging_warning("keys cannot be checked");
    close_target(me, DEVICE, &shared);
}

static void target_declines(role *me)
{
    start_untraceable(me);
    if (me->rank == TARGET)
        setenv("UCX_TLS", me->variant->shares_memory ? "sm,cuda_copy" : "tcp,cuda_copy", 1);
}

TEST(staging_that_was_asked_for_is_silent, .setup = target_declines, .apart = true,
     .features = DIRECT_FEATURES)
{
    void *mine = allocate_pattern(DEVICE, LARGE, me->rank), *got = allocate(DEVICE, LARGE);
    window shared = exchange_keys(me, mine, LARGE);
    await(me, start_get(me, &shared, 0, got, LARGE));
    expect_only_pattern(got, LARGE, me->peer);
    barrier(me);
    check_equal(staged(), 2 * LARGE);
    ucp_rkey_destroy(shared.rkey);
}

/* As two of NIXL's agents in one process are. The driver would refuse an import. */
TEST(two_workers_of_one_process, DIRECT)
{
    ucp_worker_h other = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
    void *mine = allocate_pattern(DEVICE, LARGE, 1), *got = allocate(DEVICE, LARGE), *packed;
    ucp_ep_h ep = create_endpoint(other, me->addresses[me->rank]);
    ucp_rkey_h key;
    check_ok(ucp_rkey_pack(me->context, map_memory(me, mine, LARGE, 0), &packed, &(size_t){0}));
    check_ok(ucp_ep_rkey_unpack(ep, packed, &key));
    ucs_status_ptr_t getting = ucp_get_nbx(ep, got, LARGE, (uintptr_t)mine, key, &no_options);
    repeat_until(!is_pending(getting), (ucp_worker_progress(other), progress(me)));
    await(me, getting);
    expect_only_pattern(got, LARGE, 1);
    check_equal(staged() + fake->imports_opened, 0);
    ucp_rkey_destroy(key);
    ucp_rkey_buffer_release(packed);
    ucp_worker_destroy(other);
}

TEST(pods_that_share_only_a_folder, PODS, .features = DIRECT_FEATURES)
{
    const char *folder = become_pods(me);
    window shared = open_used_target(me, MAPPED, LARGE, 1);
    idle_barrier(me);
    if (me->rank == ORIGIN)
        await(me, start_put(me, &shared, 0, allocate_pattern(DEVICE, LARGE, 2), LARGE));
    idle_barrier(me);
    if (me->rank == TARGET)
        expect_only_pattern(shared.local, LARGE, 2);
    check_equal(staged(), 0);
    close_target(me, MAPPED, &shared);
    leave_pods(me, folder);
}

/* Each region takes another way, and a buffer on the host has any of them staged. */
TEST(random_mixture_of_ways_keeps_its_order, DIRECT)
{
    enum {
        ROUNDS = 40,
        ACCESSES = 40,
    };
    const kind kinds[] = {DEVICE, MAPPED, SHARED_POOL, FABRIC_MAPPED, MANAGED};
    uint64_t random = 1, seed = 0;
    for (int round = 0; round < ROUNDS; round++) {
        window regions[LENGTH(kinds)];
        uint64_t holds[LENGTH(kinds)] = {0};
        for (size_t i = 0; i < LENGTH(kinds); i++)
            regions[i] = open_target(me, kinds[i], BLOCK, 0);
        struct {
            kind where;
            void *memory;
            uint64_t seed;
        } buffers[ACCESSES];
        for (size_t i = 0; i < ACCESSES && me->rank == ORIGIN; i++) {
            size_t to = random_below(&random, LENGTH(kinds));
            kind where = random_below(&random, 4) ? DEVICE : HOST;
            bool is_get = random_below(&random, 2);
            holds[to] = is_get ? holds[to] : ++seed;
            void *memory = is_get ? allocate(where, BLOCK) : allocate_pattern(where, BLOCK, seed);
            buffers[i].where = where;
            buffers[i].memory = memory;
            buffers[i].seed = holds[to];
            fake->refuse_imports = random_below(&random, 30) == 0;
            abandon(is_get ? start_get(me, &regions[to], 0, memory, BLOCK)
                           : start_put(me, &regions[to], 0, memory, BLOCK));
            uint64_t next = random_below(&random, 8);
            if (next == 0)
                check_ok(ucp_worker_fence(me->worker));
            else if (next == 1)
                abandon(ucp_ep_flush_nbx(me->ep, &no_options));
            else if (next == 2)
                progress_for(me, 0.001);
        }
        if (me->rank == ORIGIN) {
            flush_endpoint(me);
            expect_no_copies();
            for (size_t i = 0; i < ACCESSES; i++) {
                note("round %d, access %zu", round, i);
                expect_only_pattern(buffers[i].memory, BLOCK, buffers[i].seed);
                release(buffers[i].where, buffers[i].memory);
            }
            tell(me, TARGET, holds, sizeof holds);
        }
        const uint64_t *last = me->rank == TARGET ? hear(me, ORIGIN, NULL) : NULL;
        for (size_t i = 0; i < LENGTH(kinds); i++) {
            if (last)
                expect_only_pattern(regions[i].local, BLOCK, last[i]);
            close_target(me, kinds[i], &regions[i]);
        }
    }
    ALLOW_STAGING(BECAUSE_MANAGED, "does not map the peer's memory");
}
