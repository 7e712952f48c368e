/* Copies between the devices of two processes on one host, and the cache of mapped allocations. */
#include <stdlib.h>

#include "gpu.h"
#include "measure.h"
#include "sleep.h"

TEST(one_allocation_is_mapped_once, SHARING)
{
    char *memory = allocate(DEVICE, 4 * MIB);
    for (size_t i = 0; i < 3; i++) {
        if (me->rank == SENDER) {
            copy_bytes(memory + i * MIB + 1, pattern(MIB, i), MIB);
            await(me, send_from(me, memory + i * MIB + 1, MIB, TAG));
        } else {
            await(me, receive_into(me, memory, 4 * MIB, TAG));
            expect_only_pattern(memory, MIB, i);
        }
    }
    check_equal(staged(), 0);
    check_equal(fake->imports_opened, me->rank == RECEIVER);
    check_equal(fake->device_bytes_copied, me->rank == RECEIVER ? 3 * MIB : 0);
    release(DEVICE, memory);
}

/* If it is the sender that moves, it is busy when invited, and does so after its second send. */
TEST(mapping_outlasts_the_merging_of_two_channels, SHARING)
{
    void *memory = allocate(DEVICE, MIB);
    idle_barrier(me);
    for (int round = 0; round < 2; round++) {
        await(me, me->rank == SENDER ? send_from(me, memory, MIB, TAG)
                                     : receive_into(me, memory, MIB, TAG));
        if (me->rank == SENDER)
            finish_send(me, start_sync_send(me->ep, SMALL, TAG));
        else
            expect_message(me, SMALL, TAG);
        settle_together(me, 4);
    }
    check_equal(fake->imports_opened, me->rank == RECEIVER);
    release(DEVICE, memory);
}

TEST(reused_address_is_mapped_afresh, SHARING)
{
    void *first = NULL;
    for (unsigned i = 1; i <= 3; i++) {
        void *memory =
            me->rank == SENDER ? allocate_pattern(DEVICE, MIB, i) : allocate(DEVICE, MIB);
        first = first ? first : memory;
        if (me->rank == SENDER) {
            check(memory == first);
            await(me, send_from(me, memory, MIB, TAG));
        } else {
            await(me, receive_into(me, memory, MIB, TAG));
            expect_only_pattern(memory, MIB, i);
            check_equal(fake->imports_opened, i);
            check_equal(fake->imports, 1);
        }
        release(DEVICE, memory);
    }
}

static void *start_byte(role *me, void *memory)
{
    return me->rank == SENDER ? send_from(me, memory, 1, TAG) : receive_into(me, memory, 1, TAG);
}

#define ALWAYS_RENDEZVOUS .settings = {"UCX_RNDV_THRESH=0"}

TEST(hundreds_of_mappings_are_kept_and_end_with_the_connection, SHARING, ALWAYS_RENDEZVOUS)
{
    void *memory[300];
    size_t count = LENGTH(memory);
    for (size_t i = 0; i < count; i++)
        memory[i] = allocate_unfilled(DEVICE, KIB);
    for (int round = 0; round < 2; round++) { /* all at once, or the first might expire */
        void *requests[LENGTH(memory)];
        for (size_t i = 0; i < count; i++)
            requests[i] = start_byte(me, memory[i]);
        for (size_t i = 0; i < count; i++)
            await(me, requests[i]);
    }
    if (me->rank == RECEIVER) {
        check_equal(fake->imports_opened, count);
        check_equal(fake->imports, count);
    }
    barrier(me);
    double since = seconds_now();
    close_endpoint(me, me->ep, 0);
    progress_until(me, fake->imports == 0);
    check_within(2, since); /* sooner than they would have expired */
    for (size_t i = 0; i < count; i++)
        release(DEVICE, memory[i]);
}

/* The test driver's devices have 4 GiB. */
TEST(mappings_of_messages_fill_at_most_a_quarter_of_a_device, SHARING, ALWAYS_RENDEZVOUS)
{
    void *memory[6];
    for (size_t i = 0; i < LENGTH(memory); i++) {
        memory[i] = allocate_unfilled(DEVICE, 300 * MIB);
        await(me, start_byte(me, memory[i]));
        if (me->rank == RECEIVER)
            check_equal(fake->imports, fr_min(i + 1, 3));
    }
    for (size_t i = 0; i < LENGTH(memory); i++)
        release(DEVICE, memory[i]);
}

TEST(idle_mapping_is_closed_even_by_a_worker_that_sleeps, SHARING,
     .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP)
{
    pass_message(me, DEVICE, DEVICE, LARGE);
    check_equal(fake->imports, me->rank == RECEIVER);
    sleep_until(me, fake->imports == 0);
    barrier(me);
}

TEST(refusal_at_either_end_falls_back_to_staging_and_is_told_once, SHARING)
{
    fake->refuse_exports = true;
    for (int i = 0; i < 2; i++)
        pass_message(me, DEVICE, DEVICE, LARGE);
    if (me->rank == SENDER)
        expect_staging_warning("does not export the memory (driver error 1)");
    fake->refuse_exports = false;
    fake->refuse_imports = true;
    for (int i = 0; i < 2; i++)
        pass_message(me, DEVICE, DEVICE, LARGE);
    if (me->rank == RECEIVER)
        expect_staging_warning("does not map the peer's memory");
    check_equal(staged(), 4 * LARGE);
    check_equal(fake->imports_opened, 0);
}

TEST(memory_that_cannot_be_shared_is_named_once_and_only_between_devices, SHARING)
{
    const kind kinds[] = {MANAGED, POOL, PRIVATE_MAPPED};
    const char *const causes[] = {BECAUSE_MANAGED, BECAUSE_POOL, "cuMemCreate with no shareable"};
    for (size_t i = 0; i < LENGTH(kinds); i++) {
        pass_message(me, kinds[i], HOST, LARGE);
        pass_message(me, DEVICE, kinds[i], LARGE);
        check_text(take_output(), "");
        size_t before = staged();
        pass_message(me, kinds[i], DEVICE, LARGE);
        pass_message(me, kinds[i], DEVICE, LARGE);
        check_equal(staged() - before, 2 * LARGE);
        if (me->rank == SENDER)
            expect_staging_warning(causes[i]);
    }
}

static void pass_with_a_vector_at(role *me, int rank)
{
    char *memory =
        me->rank == SENDER ? allocate_pattern(DEVICE, LARGE, 1) : allocate(DEVICE, LARGE);
    ucp_dt_iov_t entries[] = {{memory, KIB}, {memory + KIB, LARGE - KIB}};
    ucp_request_param_t param = {.op_attr_mask = me->rank == rank ? UCP_OP_ATTR_FIELD_DATATYPE : 0,
                                 .datatype = ucp_dt_make_iov()};
    void *buffer = me->rank == rank ? (void *)entries : memory;
    size_t count = me->rank == rank ? LENGTH(entries) : LARGE;
    await(me, me->rank == SENDER ? ucp_tag_send_nbx(me->ep, buffer, count, TAG, &param)
                                 : ucp_tag_recv_nbx(me->worker, buffer, count, TAG, EXACT, &param));
    expect_only_pattern(memory, LARGE, 1);
    if (me->rank == SENDER)
        expect_staging_warning(BECAUSE_SCATTERED);
    release(DEVICE, memory);
}

TEST(vector_at_the_sender_is_named, SHARING)
{
    pass_with_a_vector_at(me, SENDER);
}

TEST(vector_at_the_receiver_is_named, SHARING)
{
    pass_with_a_vector_at(me, RECEIVER);
}

static void receiver_declines(role *me)
{
    start_sharing(me);
    if (me->rank == RECEIVER)
        setenv("UCX_TLS", me->variant->shares_memory ? "sm,cuda_copy" : "tcp,cuda_copy", 1);
}

TEST(one_end_can_leave_cuda_ipc_out, .setup = receiver_declines, .apart = true)
{
    pass_message(me, DEVICE, DEVICE, LARGE);
    void *memory = allocate_pattern(DEVICE, LARGE, me->rank);
    await(me, me->rank == RECEIVER ? send_from(me, memory, LARGE, TAG)
                                   : receive_into(me, memory, LARGE, TAG));
    expect_only_pattern(memory, LARGE, RECEIVER);
    release(DEVICE, memory);
    check_equal(staged(), 2 * LARGE);
}

TEST(copy_in_flight_holds_both_requests_and_prevents_sleep, SHARING,
     .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP)
{
    void *memory = allocate_pattern(DEVICE, LARGE, me->rank);
    fake->hold_copies = true;
    ucs_status_ptr_t request = me->rank == SENDER ? send_from(me, memory, LARGE, TAG)
                                                  : receive_into(me, memory, LARGE, TAG);
    if (me->rank == RECEIVER) {
        progress_until(me, fake->pending_copies);
        settle(me);
        check_status(ucp_worker_arm(me->worker), UCS_ERR_BUSY);
    }
    barrier(me);
    check(is_pending(request));
    barrier(me);
    fake->hold_copies = false;
    sleep_until(me, !is_pending(request));
    await(me, request);
    expect_only_pattern(memory, LARGE, SENDER);
    release(DEVICE, memory);
}

TEST(copy_from_a_send_that_was_abandoned_does_not_count, SHARING, .peer_errors = true)
{
    void *memory = allocate(DEVICE, LARGE);
    fake->hold_copies = true;
    if (me->rank == SENDER) {
        ucs_status_ptr_t sending = send_from(me, memory, LARGE, TAG);
        hear_value(me, RECEIVER);
        close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
        check_status(finish(me, sending), UCS_ERR_CANCELED);
        release(DEVICE, memory);
        idle_barrier(me);
        return;
    }
    ucs_status_ptr_t receiving = receive_into(me, memory, LARGE, TAG);
    progress_until(me, fake->pending_copies);
    tell_value(me, SENDER, 0);
    idle_barrier(me);
    fake->hold_copies = false;
    check(finish(me, receiving) != UCS_OK);
    expect_no_copies();
    release(DEVICE, memory);
    take_output(); /* the loss of the peer */
}

TEST(destroying_a_worker_waits_for_its_copy, SHARING, .peer_errors = true)
{
    void *memory = allocate(DEVICE, LARGE);
    fake->hold_copies = true;
    if (me->rank == SENDER) {
        check(finish(me, send_from(me, memory, LARGE, TAG)) != UCS_OK);
        take_output(); /* the loss of the peer */
    } else {
        check(is_pending(receive_into(me, memory, LARGE, TAG)));
        progress_until(me, fake->pending_copies);
        shut_down(me);
        expect_no_copies();
        check_equal(fake->imports, 0);
    }
    release(DEVICE, memory);
}
