/* Tagged messages: sizes, masks, order, probes, synchronous sends, cancelling and truncation. */
#include "messages.h"

enum {
    LARGEST_POWER = 24
};

#define LOW_BITS ((ucp_tag_t)0xffffffff)

typedef enum {
    EXPECTED,
    UNEXPECTED
} arrival;
typedef transfer (*send_function)(ucp_ep_h ep, size_t size, ucp_tag_t tag);

/* Passes one message, with the receive posted either before it is sent or after it arrives. */
static void pass(role *me, send_function start, size_t size, size_t capacity, arrival order)
{
    note("%zu bytes into %zu, %s", size, capacity, order == EXPECTED ? "expected" : "unexpected");
    ucp_tag_t tag = TAG + size;
    if (me->rank == SENDER) {
        barrier(me);
        finish_send(me, start(me->ep, size, tag));
    } else if (order == EXPECTED) {
        transfer receiving = post_receive(me->worker, capacity, tag, EXACT);
        barrier(me);
        finish_receive(me, receiving, size, tag);
    } else {
        barrier(me);
        check_equal(await_arrival(me, tag).length, size);
        finish_receive(me, post_receive(me->worker, capacity, tag, EXACT), size, tag);
    }
}

static void sweep(role *me, send_function start, int largest_power, arrival order)
{
    for (int power = 0; power <= largest_power; power++)
        for (size_t size = (1UL << power) - 1; size <= (1UL << power) + 1; size++)
            pass(me, start, size, size, order);
}

TEST(sizes_expected)
{
    sweep(me, start_send, LARGEST_POWER, EXPECTED);
}

TEST(sizes_unexpected)
{
    sweep(me, start_send, LARGEST_POWER, UNEXPECTED);
}

TEST(sizes_synchronous)
{
    sweep(me, start_sync_send, 20, EXPECTED);
    sweep(me, start_sync_send, 20, UNEXPECTED);
}

TEST(sizes_with_early_rendezvous, .settings = {"UCX_RNDV_THRESH=1"})
{
    sweep(me, start_send, 18, EXPECTED);
    sweep(me, start_send, 18, UNEXPECTED);
}

TEST(sizes_without_rendezvous, .settings = {"UCX_RNDV_THRESH=inf"})
{
    sweep(me, start_send, 21, EXPECTED);
    sweep(me, start_send, 21, UNEXPECTED);
}

TEST(sizes_with_error_handling, .apart = true, .peer_errors = true)
{
    sweep(me, start_send, 20, UNEXPECTED);
    check_equal(me->failure.calls, 0);
}

/* Headers move the real boundaries off the powers of two, and a stream visits every ring offset. */
TEST(every_size_up_to_a_few_pages)
{
    for (size_t size = 0; size < 9000; size++) {
        if (me->rank == SENDER)
            send_message(me, size, TAG + size);
        else
            expect_message(me, size, TAG + size);
    }
}

TEST(empty_message_needs_no_buffer)
{
    if (me->rank == SENDER) {
        await(me, ucp_tag_send_nbx(me->ep, NULL, 0, TAG, &no_options));
        return;
    }
    completion done;
    ucp_request_param_t param = record_receive(&done);
    await(me, ucp_tag_recv_nbx(me->worker, NULL, 0, 0, ANY, &param));
    check_equal(done.info.sender_tag, TAG);
    check_equal(done.info.length, 0);
}

TEST(buffers_may_end_at_a_page_boundary)
{
    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i];
        void *buffer = guarded(size);
        if (me->rank == SENDER) {
            fill_pattern(buffer, size, size);
            await(me, ucp_tag_send_nbx(me->ep, buffer, size, TAG, &no_options));
        } else {
            await(me, ucp_tag_recv_nbx(me->worker, buffer, size, TAG, EXACT, &no_options));
            check_pattern(buffer, size, size);
        }
    }
}

static void move_by_message(role *me, size_t size, size_t from, size_t to)
{
    char *buffer = pattern(size + from + to, 0);
    fill_pattern(buffer + from, size, TAG);
    ucs_status_ptr_t receiving =
        ucp_tag_recv_nbx(me->worker, buffer + to, size, TAG, EXACT, &no_options);
    await(me, ucp_tag_send_nbx(me->ep, buffer + from, size, TAG, &no_options));
    await(me, receiving);
    check_pattern(buffer + to, size, TAG);
}

TEST(a_single_copy_within_a_worker_may_overlap, .ranks = 1)
{
    for (size_t size = 64 * KIB; size < 2 * MIB; size = 5 * size + 1) {
        move_by_message(me, size, 0, 8);
        move_by_message(me, size, 8, 0);
    }
}

TEST(roomy_buffer_keeps_its_tail)
{
    for (size_t i = 0; i < TYPICAL_SIZES; i++)
        for (arrival order = EXPECTED; order <= UNEXPECTED; order++)
            pass(me, start_send, typical_sizes[i], LARGE + KIB, order);
}

static void truncate_every_way(role *me, send_function start)
{
    for (size_t i = 1; i < TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i];
        for (arrival order = EXPECTED; order <= UNEXPECTED; order++) {
            pass(me, start, size, 0, order);
            pass(me, start, size, size / 2, order);
            pass(me, start, size, size - 1, order);
            pass(me, start, size, size, order);
        }
    }
}

TEST(truncation)
{
    truncate_every_way(me, start_send);
}

TEST(truncation_of_synchronous_sends)
{
    truncate_every_way(me, start_sync_send);
}

TEST(truncation_with_early_rendezvous, .settings = {"UCX_RNDV_THRESH=1"})
{
    truncate_every_way(me, start_send);
}

TEST(truncation_without_rendezvous, .settings = {"UCX_RNDV_THRESH=inf"})
{
    truncate_every_way(me, start_send);
}

TEST(every_tag_bit_is_compared)
{
    if (me->rank == SENDER) {
        for (int bit = 0; bit < 64; bit++)
            send_message(me, SMALL, TAG ^ UCS_BIT(bit));
        return;
    }
    transfer never = post_receive(me->worker, SMALL, TAG, EXACT);
    for (int bit = 63; bit >= 0; bit--)
        expect_message(me, SMALL, TAG ^ UCS_BIT(bit));
    cancel_receive(me, never);
}

TEST(every_tag_bit_can_be_masked_out)
{
    if (me->rank == SENDER) {
        for (int bit = 0; bit < 64; bit++)
            send_message(me, SMALL, TAG ^ UCS_BIT(bit));
        return;
    }
    for (int bit = 63; bit >= 0; bit--)
        finish_receive(me, post_receive(me->worker, SMALL, TAG, ~UCS_BIT(bit)), SMALL,
                       TAG ^ UCS_BIT(bit));
}

/* Open MPI's any-tag receive still compares bit 63, which marks its internal messages. */
TEST(wildcard_passes_over_internal_tags)
{
    const ucp_tag_t context = 7, user = (ucp_tag_t)5 << 40 | context, internal = user | UCS_BIT(63);
    if (me->rank == SENDER) {
        send_message(me, SMALL, internal);
        send_message(me, SMALL, user);
        return;
    }
    transfer any = post_receive(me->worker, SMALL, context, UCS_BIT(63) | UCS_MASK(20));
    finish_receive(me, any, SMALL, user);
    expect_message(me, SMALL, internal);
}

TEST(receives_match_in_posting_order)
{
    static const ucp_tag_t masks[] = {EXACT, ANY, ~LOW_BITS, EXACT, LOW_BITS, ANY, ~UCS_BIT(31)};
    transfer receives[LENGTH(masks)];
    if (me->rank == SENDER) {
        barrier(me);
        for (size_t i = 0; i < LENGTH(masks); i++)
            send_message(me, i, TAG);
        return;
    }
    for (size_t i = 0; i < LENGTH(masks); i++)
        receives[i] = post_receive(me->worker, SMALL, TAG, masks[i]);
    barrier(me);
    for (size_t i = 0; i < LENGTH(masks); i++)
        finish_receive(me, receives[i], i, TAG);
}

enum {
    MIXED = 70
};

static size_t mixed_size(size_t index)
{
    return typical_sizes[index * 3 % TYPICAL_SIZES];
}

static void keep_order(role *me, arrival order)
{
    transfer transfers[MIXED];
    if (me->rank == SENDER) {
        barrier(me);
        for (size_t i = 0; i < MIXED; i++)
            transfers[i] = (i % 4 ? start_send : start_sync_send)(me->ep, mixed_size(i), TAG + i);
        for (size_t i = 0; i < MIXED; i++)
            finish_send(me, transfers[i]);
        return;
    }
    if (order == UNEXPECTED) {
        barrier(me);
        await_arrival(me, TAG + MIXED - 1);
    }
    for (size_t i = 0; i < MIXED; i++)
        transfers[i] = post_receive(me->worker, mixed_size(i), TAG, ~LOW_BITS);
    if (order == EXPECTED)
        barrier(me);
    for (size_t i = 0; i < MIXED; i++)
        finish_receive(me, transfers[i], mixed_size(i), TAG + i);
}

TEST(order_holds_across_protocols)
{
    keep_order(me, EXPECTED);
    keep_order(me, UNEXPECTED);
}

TEST(order_holds_over_budget, .settings = {"FERRULE_UNEXPECTED_BUDGET=16K"})
{
    keep_order(me, UNEXPECTED);
    keep_order(me, EXPECTED);
}

/* Sends far more than any ring or socket holds to a receiver that is not listening. */
static void flood(role *me, size_t count, size_t size)
{
    if (me->rank == SENDER) {
        transfer *sends = scratch(count * sizeof *sends);
        for (size_t i = 0; i < count; i++)
            sends[i] = start_send(me->ep, size, TAG + i);
        idle_barrier(me);
        for (size_t i = 0; i < count; i++)
            finish_send(me, sends[i]);
        return;
    }
    idle_barrier(me);
    await_arrival(me, TAG + count - 1);
    for (size_t i = 0; i < count; i++)
        finish_receive(me, post_receive(me->worker, size, 0, ANY), size, TAG + i);
}

TEST(flood_keeps_order)
{
    flood(me, 20000, 8);
    barrier(me);
    flood(me, 1000, MEDIUM);
}

TEST(flood_over_budget, .settings = {"FERRULE_UNEXPECTED_BUDGET=16K"})
{
    flood(me, 500, MEDIUM);
}

/* Programs rely on small sends finishing with no receive posted, however many are waiting. */
TEST(small_sends_stay_eager_over_budget, .settings = {"FERRULE_UNEXPECTED_BUDGET=16K"})
{
    enum {
        COUNT = 3000
    };
    for (size_t i = 0; i < COUNT && me->rank == SENDER; i++)
        send_message(me, SMALL, TAG + i);
    barrier(me);
    for (size_t i = 0; i < COUNT && me->rank == RECEIVER; i++)
        expect_message(me, SMALL, TAG + i);
}

TEST(rendezvous_completes_in_any_order)
{
    enum {
        COUNT = 8
    };
    transfer sends[COUNT];
    if (me->rank == RECEIVER) {
        for (size_t i = COUNT; i-- > 0;)
            expect_message(me, LARGE, TAG + i);
        return;
    }
    for (size_t i = 0; i < COUNT; i++)
        sends[i] = start_send(me->ep, LARGE, TAG + i);
    for (size_t i = 0; i < COUNT; i++)
        finish_send(me, sends[i]);
}

TEST(both_directions_at_once)
{
    for (size_t size = 1; size <= 16 * MIB; size *= 8) {
        transfer sending = start_send(me->ep, size, TAG + me->rank);
        expect_message(me, size, TAG + me->peer);
        finish_send(me, sending);
    }
}

/* Checks that a send stays incomplete after its arrival, until a receive is posted. */
static void wait_for_match(role *me, send_function start, size_t size)
{
    note("%zu bytes", size);
    if (me->rank == SENDER) {
        transfer sending = start(me->ep, size, TAG);
        barrier(me);
        settle(me);
        check(is_pending(sending.request));
        barrier(me);
        finish_send(me, sending);
        return;
    }
    ucp_tag_recv_info_t info = await_arrival(me, TAG);
    barrier(me);
    barrier(me);
    check_equal(info.length, size);
    expect_message(me, size, TAG);
}

TEST(synchronous_send_waits_for_its_receive)
{
    for (size_t i = 0; i < TYPICAL_SIZES; i++)
        wait_for_match(me, start_sync_send, typical_sizes[i]);
}

TEST(rendezvous_starts_exactly_at_the_threshold, .settings = {"UCX_RNDV_THRESH=1000"})
{
    wait_for_match(me, start_send, 1000);
    if (me->rank == SENDER)
        send_message(me, 999, TAG);
    barrier(me);
    if (me->rank == RECEIVER)
        expect_message(me, 999, TAG);
}

TEST(probe_reports_the_oldest_match_and_leaves_it)
{
    if (me->rank == SENDER) {
        transfer first = start_send(me->ep, LARGE, TAG + 1);
        send_message(me, SMALL, TAG + 2);
        finish_send(me, first);
        return;
    }
    await_arrival(me, TAG + 2);
    ucp_tag_recv_info_t info;
    check(!ucp_tag_probe_nb(me->worker, TAG + 3, EXACT, 0, &info));
    check(!ucp_tag_probe_nb(me->worker, TAG + 3, EXACT, 1, &info));
    for (int repeat = 0; repeat < 2; repeat++) {
        check(ucp_tag_probe_nb(me->worker, 0, ANY, 0, &info));
        check_equal(info.sender_tag, TAG + 1);
        check_equal(info.length, LARGE);
    }
    expect_message(me, LARGE, TAG + 1);
    expect_message(me, SMALL, TAG + 2);
    check(!ucp_tag_probe_nb(me->worker, 0, ANY, 0, &info));
}

static void receive_by_handle(role *me, send_function start, size_t shortfall)
{
    if (me->rank == SENDER) {
        transfer sends[TYPICAL_SIZES];
        for (size_t i = 0; i < TYPICAL_SIZES; i++)
            sends[i] = start(me->ep, typical_sizes[i] + shortfall, TAG + i);
        for (size_t i = 0; i < TYPICAL_SIZES; i++)
            finish_send(me, sends[i]);
        barrier(me);
        return;
    }
    ucp_tag_message_h handles[TYPICAL_SIZES];
    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        ucp_tag_recv_info_t info;
        progress_until(me, handles[i] = ucp_tag_probe_nb(me->worker, 0, ANY, 1, &info));
        check_equal(info.sender_tag, TAG + i);
        check_equal(info.length, typical_sizes[i] + shortfall);
    }
    transfer never = post_receive(me->worker, SMALL, 0, ANY);
    for (size_t i = TYPICAL_SIZES; i-- > 0;)
        finish_receive(me, post_probed(me->worker, typical_sizes[i], handles[i]),
                       typical_sizes[i] + shortfall, TAG + i);
    cancel_receive(me, never);
    barrier(me);
}

TEST(removed_message_waits_for_its_handle)
{
    receive_by_handle(me, start_send, 0);
    receive_by_handle(me, start_sync_send, 0);
}

TEST(removed_message_can_be_truncated)
{
    receive_by_handle(me, start_send, 1);
}

static void receive_at_once(role *me, size_t size, size_t capacity, ucp_tag_t tag, bool by_handle)
{
    ucp_tag_recv_info_t info;
    ucp_tag_message_h handle;
    progress_until(me, handle = ucp_tag_probe_nb(me->worker, tag, EXACT, by_handle, &info));

    info = (ucp_tag_recv_info_t){0, SIZE_MAX};
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_RECV_INFO,
                                       .recv_info.tag_info = &info};
    char *buffer = blank(capacity + 1);
    ucs_status_ptr_t result =
        by_handle ? ucp_tag_msg_recv_nbx(me->worker, buffer, capacity, handle, &param)
                  : ucp_tag_recv_nbx(me->worker, buffer, capacity, tag, EXACT, &param);
    check_status(UCS_PTR_STATUS(result), size <= capacity ? UCS_OK : UCS_ERR_MESSAGE_TRUNCATED);
    check_equal(info.sender_tag, tag);
    check_equal(info.length, size);
    size_t written = size <= capacity ? size : 0;
    check_pattern(buffer, written, tag);
    check_untouched(buffer + written, capacity + 1 - written);
    check(!ucp_tag_probe_nb(me->worker, tag, EXACT, 0, &info));
}

/* Many budgets' worth: unless each receive gives its share back, the data stops coming along. */
TEST(a_waiting_message_is_received_at_once, .settings = {"FERRULE_UNEXPECTED_BUDGET=64K"})
{
    uint64_t script = 3;
    for (ucp_tag_t tag = TAG; tag < TAG + 400; tag += 2) {
        size_t size = 1 + random_below(&script, tag % 4 ? 70 : 7 * KIB);
        size_t capacity = size + random_below(&script, 3) - 1;
        bool by_handle = random_below(&script, 2), in_order = random_below(&script, 2);
        if (me->rank == SENDER) {
            send_message(me, size, tag);
            send_message(me, size, tag + 1);
            expect_message(me, 0, TAG - 1);
        } else {
            receive_at_once(me, size, capacity, tag + !in_order, by_handle);
            receive_at_once(me, size, capacity, tag + in_order, by_handle);
            send_message(me, 0, TAG - 1);
        }
    }
}

TEST(removed_message_may_still_be_arriving, .settings = {"UCX_RNDV_THRESH=inf"})
{
    receive_by_handle(me, start_send, 0);
}

TEST(cancelled_receive_gives_way_to_the_next)
{
    if (me->rank == SENDER) {
        barrier(me);
        send_message(me, SMALL, TAG);
        return;
    }
    transfer first = post_receive(me->worker, SMALL, TAG, EXACT);
    transfer second = post_receive(me->worker, SMALL, 0, ANY);
    transfer third = post_receive(me->worker, SMALL, TAG, EXACT);
    cancel_receive(me, second);
    cancel_receive(me, first);
    barrier(me);
    finish_receive(me, third, SMALL, TAG);
}

TEST(cancel_spares_sends_and_matched_receives)
{
    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i];
        if (me->rank == SENDER) {
            transfer sending = start_sync_send(me->ep, size, TAG);
            ucp_request_cancel(me->worker, sending.request);
            finish_send(me, sending);
            continue;
        }
        await_arrival(me, TAG);
        transfer receiving = post_receive(me->worker, size, TAG, EXACT);
        ucp_request_cancel(me->worker, receiving.request);
        progress_until(me, !is_pending(receiving.request));
        ucp_request_cancel(me->worker, receiving.request);
        finish_receive(me, receiving, size, TAG);
    }
}
