/* Puts and gets that the origin's device makes, when a region, a device or a process fails them. */
#include <string.h>

#include "direct.h"
#include "mem/packed_rkey.h"
#include "sleep.h"

#define FRAGILE DIRECT, .peer_errors = true

static ucs_status_t flush(role *me)
{
    return finish(me, ucp_ep_flush_nbx(me->ep, &no_options));
}

static void unmap(role *me, window *shared)
{
    check_ok(ucp_mem_unmap(me->context, shared->handle));
    shared->handle = NULL;
}

/* Returns when the origin has a put of the pattern 1 under way, which its device is holding up. */
static ucs_status_ptr_t hold_put(role *me, const window *shared)
{
    ucs_status_ptr_t putting = NULL;
    if (me->rank == ORIGIN) {
        fake->hold_copies = true;
        putting = start_put(me, shared, 0, allocate_pattern(DEVICE, shared->size, 1), shared->size);
        check(is_pending(putting) && fake->pending_copies == 1);
    }
    idle_barrier(me);
    return putting;
}

static void rest_for(double seconds)
{
    double since = seconds_now();
    repeat_until(seconds_now() - since > seconds, rest(false));
}

TEST(unmapping_waits_for_the_device_and_not_for_the_origin, DIRECT)
{
    window shared = open_used_target(me, DEVICE, LARGE, 0);
    ucs_status_ptr_t putting = hold_put(me, &shared);
    if (me->rank == TARGET) {
        unmap(me, &shared);
        expect_only_pattern(shared.local, LARGE, 1);
        tell_value(me, ORIGIN, 0);
    } else {
        rest_for(0.1);
        check(!has_news(me, TARGET));
        fake->hold_copies = false;
        await_news_idly(me, TARGET);
        hear_value(me, TARGET);
        await(me, putting);
        check_ok(flush(me));
    }
    close_target(me, DEVICE, &shared);
}

/* The child has the origin's mappings, and lives until the unmapping is over. */
TEST(unmapping_does_not_wait_for_an_origin_that_has_died, FRAGILE)
{
    window shared = open_used_target(me, DEVICE, LARGE, 0);
    hold_put(me, &shared);
    if (me->rank == ORIGIN) {
        if (fork() == 0) {
            is_readable(me->sockets[TARGET], -1);
            _exit(EXIT_SUCCESS);
        }
        rest_for(0.1);
        kill_role(ORIGIN);
    }
    unmap(me, &shared);
    tell_value(me, ORIGIN, 0);
    expect_only_pattern(shared.local, LARGE, 0);
    progress_until(me, me->failure.calls);
    take_output(); /* the loss of the peer */
}

TEST(unmapping_amid_a_stream_of_puts_stops_them, DIRECT)
{
    window shared = open_used_target(me, DEVICE, MEDIUM, 0);
    if (me->rank == TARGET) {
        hear_value(me, ORIGIN);
        rest_for(0.02);
        unmap(me, &shared);
        expect_only_pattern(shared.local, MEDIUM, 1);
        copy_bytes(shared.local, pattern(MEDIUM, 2), MEDIUM);
    } else {
        void *memory = allocate_pattern(DEVICE, MEDIUM, 1);
        await(me, start_put(me, &shared, 0, memory, MEDIUM));
        tell_value(me, TARGET, 0);
        ucs_status_t status = UCS_OK;
        for (ucs_status_ptr_t putting[8]; status == UCS_OK;) {
            for (size_t i = 0; i < LENGTH(putting); i++)
                putting[i] = start_put(me, &shared, 0, memory, MEDIUM);
            for (size_t i = 0; i < LENGTH(putting); i++)
                status = finish(me, putting[i]);
        }
        check_status(status, UCS_ERR_INVALID_ADDR);
        check_contains(take_output(), "stale");
        flush(me); /* it fails too if any of them had a request */
    }
    barrier(me);
    if (me->rank == TARGET)
        expect_only_pattern(shared.local, MEDIUM, 2);
    close_target(me, DEVICE, &shared);
}

TEST(stale_key_fails_its_access_and_a_flush_but_no_other, DIRECT)
{
    window stale = open_used_target(me, DEVICE, MEDIUM, 0);
    if (me->rank == TARGET)
        unmap(me, &stale);
    window good = open_used_target(me, DEVICE, MEDIUM, 0); /* it has the same place in the gate */
    ucs_status_ptr_t before = hold_put(me, &good);
    if (me->rank == ORIGIN) {
        void *memory = allocate_pattern(DEVICE, MEDIUM, 2);
        ucs_status_ptr_t refused = start_put(me, &stale, 0, memory, MEDIUM);
        ucs_status_ptr_t after = start_get(me, &good, 0, memory, MEDIUM);
        fake->hold_copies = false;
        await(me, before);
        check_status(finish(me, refused), UCS_ERR_INVALID_ADDR);
        await(me, after);
        expect_only_pattern(memory, MEDIUM, 1);
        take_line("stale");
        check_status(flush(me), UCS_ERR_INVALID_ADDR);
        check_ok(flush(me));
    }
    idle_barrier(me);
    if (me->rank == TARGET)
        expect_only_pattern(stale.local, MEDIUM, 0);
    close_target(me, DEVICE, &stale);
    close_target(me, DEVICE, &good);
}

TEST(key_of_another_context_does_not_spoil_those_that_follow, DIRECT)
{
    role second = open_second_context(me);
    window foreign = open_target(&second, DEVICE, MEDIUM, 0);
    if (me->rank == ORIGIN) { /* it works if the other context can be reached with no link */
        finish(me, start_get(me, &foreign, 0, allocate(DEVICE, MEDIUM), MEDIUM));
        flush(me);
        take_output();
    }
    window shared = open_used_target(me, DEVICE, MEDIUM, 1);
    check_equal(staged(), 0);
    close_target(&second, DEVICE, &foreign);
    close_second_context(&second);
    close_target(me, DEVICE, &shared);
}

TEST(key_goes_stale_before_its_loan, DIRECT)
{
    window shared = open_target(me, MAPPED, MEDIUM, 0);
    void *memory = allocate(DEVICE, MEDIUM);
    idle_barrier(me);
    ucs_status_ptr_t getting =
        me->rank == ORIGIN ? start_get(me, &shared, 0, memory, MEDIUM) : NULL;
    idle_barrier(me);
    if (me->rank == TARGET) {
        unmap(me, &shared);
    } else {
        check_status(finish(me, getting), UCS_ERR_INVALID_ADDR);
        take_line("stale");
        check_status(flush(me), UCS_ERR_INVALID_ADDR);
        expect_untouched(memory, MEDIUM);
    }
    close_target(me, MAPPED, &shared);
}

static void *copy_packed_key(const window *shared)
{
    check(shared->packed_rkey);
    return memcpy(scratch(shared->packed_length), shared->packed_rkey, shared->packed_length);
}

/* The import covers the whole allocation, so only the target's own record can tell. */
TEST(key_that_claims_more_than_its_region_is_refused, DIRECT)
{
    window shared = open_used_target(me, DEVICE, MEDIUM, 0);
    if (me->rank == ORIGIN) {
        fr_packed_rkey *packed = copy_packed_key(&shared);
        packed->length++;
        packed->check = fr_packed_rkey_check(packed);
        window wider = shared;
        check_ok(ucp_ep_rkey_unpack(me->ep, packed, &wider.rkey));
        void *memory = allocate_pattern(DEVICE, SMALL, 1);
        check_status(finish(me, start_put(me, &wider, MEDIUM + 1 - SMALL, memory, SMALL)),
                     UCS_ERR_INVALID_ADDR);
        take_line("stale");
        ucp_rkey_destroy(wider.rkey);
    }
    barrier(me);
    if (me->rank == TARGET)
        expect_only_pattern(shared.local, MEDIUM, 0);
    close_target(me, DEVICE, &shared);
}

static void get_by_altered_key(role *me, const window *shared, unsigned how)
{
    char *packed = copy_packed_key(shared);
    fr_packed_export *device = (fr_packed_export *)(packed + sizeof(fr_packed_rkey));
    fr_export *exported = &device->exported;
    exported->allocation += how; /* so that nothing that is cached serves it */
    if (how == 1)
        exported->obstacle.cause = FR_IPC_PENDING;
    if (how == 2)
        exported->obstacle.cause = UINT16_MAX;
    exported->base -= how == 3 ? GRANULE : 0;
    exported->size += how == 3 || how == 4 ? GRANULE : 0;
    exported->form += how == 5 ? 2 : 0;
    device->check = fr_packed_export_check(device);

    window altered = *shared;
    void *memory = allocate(DEVICE, shared->size);
    check_ok(ucp_ep_rkey_unpack(me->ep, packed, &altered.rkey));
    await(me, start_get(me, &altered, 0, memory, shared->size));
    expect_only_pattern(memory, shared->size, 1);
    ucp_rkey_destroy(altered.rkey);
    release(DEVICE, memory);
}

TEST(key_with_a_false_export_leads_to_staging, DIRECT)
{
    enum {
        WAYS = 6
    };
    window shared = open_target(me, MAPPED, MEDIUM, 1);
    for (unsigned how = 1; how <= WAYS && me->rank == ORIGIN; how++) {
        note("alteration %u", how);
        get_by_altered_key(me, &shared, how);
        check_equal(staged(), how * MEDIUM);
        check_equal(fake->imports + fake->handles + fake->reservations, 0);
    }
    if (me->rank == ORIGIN)
        expect_staging_warning("does not map the peer's memory");
    close_target(me, MAPPED, &shared);
}

TEST(fault_fails_the_copies_from_there_on_and_frees_the_region, DIRECT)
{
    window shared = open_used_target(me, DEVICE, MEDIUM, 0);
    ucs_status_ptr_t before = hold_put(me, &shared);
    if (me->rank == ORIGIN) {
        void *memory = allocate(DEVICE, MEDIUM);
        fake->failing_copy = 1;
        ucs_status_ptr_t failing = start_get(me, &shared, 0, memory, MEDIUM);
        ucs_status_ptr_t after = start_get(me, &shared, 0, memory, MEDIUM);
        fake->hold_copies = false;
        await(me, before);
        check_status(finish(me, failing), UCS_ERR_IO_ERROR);
        check_status(finish(me, after), UCS_ERR_IO_ERROR);
        take_line("CUDA_ERROR_ILLEGAL_ADDRESS");
        check_status(flush(me), UCS_ERR_IO_ERROR);

        void *tiny = allocate(DEVICE, 1);
        check_status(finish(me, start_get(me, &shared, 0, tiny, MEDIUM)), UCS_ERR_IO_ERROR);
        take_line("CUDA_ERROR_INVALID_VALUE");
        check_status(flush(me), UCS_ERR_IO_ERROR);
        await(me, start_get(me, &shared, 0, memory, MEDIUM));
        expect_only_pattern(memory, MEDIUM, 1);
    }
    close_target(me, DEVICE, &shared);
}

/* As when one kernel is wrong in every rank, and each then tears down what it has. */
static void unmap_after_faults_at_both_ends(role *me, cuda_result query_failure)
{
    void *mine = allocate(DEVICE, MEDIUM), *memory = allocate(DEVICE, MEDIUM);
    window shared = exchange_keys(me, mine, MEDIUM);
    await(me, start_get(me, &shared, 0, memory, MEDIUM));
    barrier(me);
    fake->failing_copy = 1;
    ucs_status_ptr_t putting = start_put(me, &shared, 0, memory, MEDIUM);
    repeat_until(!fake->pending_copies, rest(false));
    fake->query_failure = query_failure;
    idle_barrier(me);
    unmap(me, &shared);
    idle_barrier(me);
    check_status(finish(me, putting), UCS_ERR_IO_ERROR);
    check_status(flush(me), UCS_ERR_IO_ERROR);
    ucp_rkey_destroy(shared.rkey);
    take_output(); /* the fault */
}

TEST(two_ends_with_faults_do_not_wait_for_each_other_to_unmap, DIRECT)
{
    unmap_after_faults_at_both_ends(me, CUDA_OK);
}

TEST(faults_are_told_even_if_the_driver_then_fails_every_question, DIRECT)
{
    enum {
        ILLEGAL_ADDRESS = 700
    };
    unmap_after_faults_at_both_ends(me, ILLEGAL_ADDRESS);
}

TEST(unmapping_waits_again_after_a_fault_is_over, DIRECT)
{
    unmap_after_faults_at_both_ends(me, CUDA_OK);
    test_unmapping_waits_for_the_device_and_not_for_the_origin(me);
}

static void expect_nothing_held(void)
{
    expect_no_copies();
    check_equal(fake->imports + fake->handles + fake->reservations, 0);
}

TEST(orderly_close_delivers_what_is_under_way, DIRECT)
{
    window shared = open_used_target(me, DEVICE, LARGE, 0);
    abandon(hold_put(me, &shared));
    if (me->rank == ORIGIN) {
        ucs_status_ptr_t closing = ucp_ep_close_nbx(me->ep, &no_options);
        me->ep = NULL;
        settle(me);
        check(is_pending(closing));
        fake->hold_copies = false;
        await(me, closing);
        expect_no_copies();
    }
    barrier(me);
    if (me->rank == TARGET)
        expect_only_pattern(shared.local, LARGE, 1);
    close_target(me, DEVICE, &shared);
}

TEST(forced_close_stops_the_device_and_cancels_what_waits, FRAGILE)
{
    window shared = open_used_target(me, MAPPED, LARGE, 0),
           unused = open_target(me, MAPPED, MIB, 0);
    ucs_status_ptr_t putting = hold_put(me, &shared);
    if (me->rank == ORIGIN) {
        ucs_status_ptr_t waiting = start_put(me, &unused, 0, allocate(DEVICE, MIB), MIB);
        close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
        check_status(finish(me, putting), UCS_ERR_CANCELED);
        check_status(finish(me, waiting), UCS_ERR_CANCELED);
        expect_nothing_held();
    }
    idle_barrier(me);
    if (me->rank == TARGET) {
        progress_until(me, me->failure.calls);
        expect_only_pattern(unused.local, MIB, 0);
    }
    close_target(me, MAPPED, &shared);
    close_target(me, MAPPED, &unused);
    take_output(); /* the loss of the peer */
}

static void close_by_force(void *request, ucs_status_t status, void *arg)
{
    (void)request;
    role *me = arg;
    check_ok(status);
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = UCP_EP_CLOSE_FLAG_FORCE};
    abandon(ucp_ep_close_nbx(me->ep, &param));
    me->ep = NULL;
}

TEST(callback_closes_the_endpoint_with_more_to_complete, FRAGILE)
{
    window shared = open_used_target(me, SHARED_POOL, MEDIUM, 0);
    if (me->rank == ORIGIN) {
        void *memory = allocate(DEVICE, MEDIUM);
        ucp_request_param_t param = {.op_attr_mask =
                                         UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                     .cb.send = close_by_force,
                                     .user_data = me};
        ucs_status_ptr_t first =
            ucp_get_nbx(me->ep, memory, MEDIUM, shared.remote, shared.rkey, &param);
        ucs_status_ptr_t second = start_get(me, &shared, 0, memory, MEDIUM);
        await(me, first);
        check_status(finish(me, second), UCS_ERR_CANCELED);
        expect_nothing_held();
    } else {
        progress_until(me, me->failure.calls);
    }
    close_target(me, SHARED_POOL, &shared);
    take_output(); /* the loss of the peer */
}

TEST(target_dies_during_a_copy, FRAGILE)
{
    window shared = open_used_target(me, DEVICE, LARGE, 0);
    ucs_status_ptr_t putting = hold_put(me, &shared);
    if (me->rank == TARGET)
        kill_role(TARGET);
    ucs_status_ptr_t flushing = ucp_ep_flush_nbx(me->ep, &no_options);
    check(finish(me, putting) != UCS_OK);
    check(finish(me, flushing) != UCS_OK);
    progress_until(me, me->failure.calls);
    expect_nothing_held();
    ucp_rkey_destroy(shared.rkey);
    take_output(); /* the loss of the peer */
}

TEST(destroying_the_worker_waits_and_gives_everything_back, FRAGILE, .bare = true)
{
    unsigned descriptors = count_descriptors();
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    window shared = open_used_target(me, DEVICE, LARGE, 0);
    abandon(hold_put(me, &shared));
    if (me->rank == ORIGIN)
        ucp_rkey_destroy(shared.rkey);
    shut_down(me);
    expect_nothing_held();
    check_equal(fake->streams + fake->pinned_bytes, 0);
    check_equal(count_descriptors(), descriptors + 1); /* the test driver's, for one buffer */
}

TEST(device_is_reset_between_accesses, DIRECT)
{
    window shared = open_used_target(me, DEVICE, MEDIUM, 1);
    for (int round = 0; round < 2 && me->rank == ORIGIN; round++) {
        check_equal(cuda.cuDevicePrimaryCtxReset_v2(0), CUDA_OK);
        use_device(0);
        void *memory = allocate(DEVICE, MEDIUM);
        await(me, start_get(me, &shared, 0, memory, MEDIUM));
        expect_only_pattern(memory, MEDIUM, 1);
        check_equal(fake->waits, 0);
    }
    close_target(me, DEVICE, &shared);
}
