/* However a transfer ends, the device has let go of its buffer by then, and nothing is left over.
 */
#include "windows.h"

#define VAST (48 * MIB) /* more than any link holds, so that a transfer can be caught halfway */

static ucs_status_ptr_t start_vast(role *me, void *memory)
{
    return me->rank == SENDER ? send_from(me, memory, VAST, TAG)
                              : receive_into(me, memory, VAST, TAG);
}

/* The test driver ends the process if memory is freed during a copy. */
static void interrupt(role *me, int survivor, bool killed)
{
    void *memory = allocate(POOL, VAST);
    ucs_status_ptr_t request = start_vast(me, memory);
    if (me->rank == RECEIVER) {
        progress_until(me, fake->pending_copies);
        tell_value(me, SENDER, 0);
    } else {
        hear_value(me, RECEIVER);
    }
    ALLOW_STAGING(BECAUSE_POOL);
    idle_barrier(me);
    if (me->rank != survivor && killed)
        kill_role(me->rank);
    if (me->rank != survivor)
        shut_down(me);
    else
        check(finish(me, request) != UCS_OK);
    expect_no_copies();
    release(POOL, memory);
    if (me->rank == survivor)
        take_output(); /* the loss of the peer */
}

#define FRAGILE FAKE_CUDA, .apart = true, .peer_errors = true

TEST(sender_dies_halfway, FRAGILE)
{
    interrupt(me, RECEIVER, true);
}

TEST(receiver_dies_halfway, FRAGILE)
{
    interrupt(me, SENDER, true);
}

TEST(sender_is_destroyed_halfway, FRAGILE)
{
    interrupt(me, RECEIVER, false);
}

TEST(receiver_is_destroyed_halfway, FRAGILE)
{
    interrupt(me, SENDER, false);
}

TEST(forced_close_halfway, FRAGILE)
{
    void *memory = allocate(POOL, VAST);
    ucs_status_ptr_t request = start_vast(me, memory);
    if (me->rank == SENDER) {
        progress_until(me, fake->pending_copies);
        ALLOW_STAGING(BECAUSE_POOL);
        close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
        check_status(finish(me, request), UCS_ERR_CANCELED);
    } else {
        check(finish(me, request) != UCS_OK);
        take_output(); /* the loss of the peer */
    }
    expect_no_copies();
    release(POOL, memory);
}

TEST(stream_receive_that_is_cut_short_has_what_it_reports, CUDA, .apart = true, .peer_errors = true,
     .features = UCP_FEATURE_STREAM)
{
    if (me->rank == SENDER) {
        barrier(me);
        await(me, ucp_stream_send_nbx(me->ep, pattern(300 * KIB, 1), 300 * KIB, &no_options));
        close_endpoint(me, me->ep, 0);
        shut_down(me);
        return;
    }
    void *memory = allocate(DEVICE, MIB);
    completion record = {0};
    ucp_request_param_t param = record_length(&record);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    param.flags = UCP_STREAM_RECV_FLAG_WAITALL;
    ucs_status_ptr_t request = ucp_stream_recv_nbx(me->ep, memory, MIB, &(size_t){0}, &param);
    barrier(me);
    check(finish(me, request) != UCS_OK);
    check_equal(record.info.length, 300 * KIB);
    expect_only_pattern(memory, 300 * KIB, 1);
    release(DEVICE, memory);
}

static void unmap_halfway(role *me, bool is_get)
{
    window shared = open_target(me, POOL, VAST, 1);
    if (me->rank == TARGET) {
        progress_until(me, fake->pending_copies);
        check_ok(ucp_mem_unmap(me->context, shared.handle));
        expect_no_copies();
        release(POOL, shared.local);
        size_t copied = fake->pinned_bytes_copied;
        barrier(me);
        check_equal(fake->pinned_bytes_copied, copied);
    } else {
        void *memory = blank(VAST);
        ucs_status_t status = finish(me, is_get ? start_get(me, &shared, 0, memory, VAST)
                                                : start_put(me, &shared, 0, memory, VAST));
        if (!is_get)
            status = finish(me, ucp_ep_flush_nbx(me->ep, &no_options));
        check(status != UCS_OK);
        ucp_rkey_destroy(shared.rkey);
        barrier(me);
    }
    settle(me);
    take_output(); /* a refusal; or a lost peer, if a frame was part written */
}

TEST(region_is_unmapped_during_a_put, FRAGILE, .features = UCP_FEATURE_RMA)
{
    unmap_halfway(me, false);
}

TEST(region_is_unmapped_during_a_get, FRAGILE, .features = UCP_FEATURE_RMA)
{
    unmap_halfway(me, true);
}

/* A sender's failure ends both requests; a receiver's only its own. The connection carries on. */
TEST(failed_copy_fails_the_request, FAKE_CUDA, .apart = true)
{
    void *memory = allocate(POOL, LARGE);
    for (unsigned i = 0; i < 4; i++) {
        int failing = i & 1 ? RECEIVER : SENDER;
        fake->failing_copy = me->rank != failing ? 0 : i & 2 ? 9 : 1;
        ucs_status_t status = finish(me, me->rank == SENDER ? send_from(me, memory, LARGE, TAG)
                                                            : receive_into(me, memory, LARGE, TAG));
        check_status(status, me->rank == SENDER && failing == RECEIVER ? UCS_OK : UCS_ERR_IO_ERROR);
        expect_no_copies();
        if (me->rank == failing)
            check_contains(take_output(), "CUDA_ERROR_ILLEGAL_ADDRESS");
        pass_message(me, POOL, POOL, LARGE);
    }
    release(POOL, memory);
}

TEST(failed_copy_at_the_target_reaches_the_origin, FAKE_CUDA, .apart = true,
     .features = REMOTE_MEMORY)
{
    window shared = open_target(me, POOL, LARGE, 1);
    for (int access = 0; access < 3; access++) {
        fake->failing_copy = me->rank == TARGET;
        barrier(me);
        uint64_t old;
        if (me->rank == ORIGIN && access == 0) {
            check_status(finish(me, start_get(me, &shared, 0, blank(LARGE), LARGE)),
                         UCS_ERR_IO_ERROR);
        } else if (me->rank == ORIGIN && access == 1) {
            check_status(ucp_atomic_fadd64(me->ep, 1, shared.remote, shared.rkey, &old),
                         UCS_ERR_IO_ERROR);
        } else if (me->rank == ORIGIN) {
            await(me, start_put(me, &shared, 0, blank(LARGE), LARGE));
        }
        if (me->rank == ORIGIN)
            check_status(finish(me, ucp_ep_flush_nbx(me->ep, &no_options)), UCS_ERR_IO_ERROR);
        if (me->rank == ORIGIN && access == 2)
            check_contains(take_output(), "the peer");
        barrier(me);
        if (me->rank == TARGET)
            check_contains(take_output(), "CUDA_ERROR_ILLEGAL_ADDRESS");
    }
    close_target(me, POOL, &shared);
}

TEST(buffer_longer_than_its_allocation_is_an_error, FAKE_CUDA, .ranks = 1)
{
    void *memory = allocate(DEVICE, SMALL);
    check_status(finish(me, send_from(me, memory, 8 * KIB, TAG)), UCS_ERR_IO_ERROR);
    check_contains(take_output(), "CUDA_ERROR_INVALID_VALUE");
    release(DEVICE, memory);
}

/* As a program does that calls cudaDeviceReset() and carries on, or then finalises MPI. */
TEST(device_is_reset_between_transfers_and_before_cleanup, CUDA, .apart = true)
{
    for (int round = 0; round < 2; round++) {
        use_device(0);
        pass_message(me, DEVICE, DEVICE, LARGE);
        pass_message(me, DEVICE, DEVICE, SMALL);
        barrier(me);
        check_equal(cuda.cuDevicePrimaryCtxReset_v2(0), CUDA_OK);
    }
}

TEST(cleanup_gives_everything_back, FAKE_CUDA, .apart = true)
{
    pass_message(me, DEVICE, DEVICE, LARGE);
    pass_message(me, POOL, POOL, LARGE);
    ALLOW_STAGING(BECAUSE_POOL);
    check(fake->streams > 0 && fake->pinned_bytes > 0);
    barrier(me);
    shut_down(me);
    check_equal(fake->streams + fake->imports + fake->allocations + fake->pinned_bytes, 0);

    int active;
    check_equal(cuda.cuDevicePrimaryCtxRelease_v2(me->rank), CUDA_OK);
    check_equal(cuda.cuDevicePrimaryCtxGetState(me->rank, &(unsigned){0}, &active), CUDA_OK);
    check(!active);
}
