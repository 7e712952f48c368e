/* Sends that must finish although no receive has been posted, as many MPI programs assume. */
#include "inbox.h"
#include "layout.h"
#include "measure.h"
#include "window.h"

/* Offered rather than sent at once on every transport, but buffered if errors are handled. */
#define OFFERED (384 * KIB)

/* Many times what a receiver takes to fetch an offer whose sender counts on it. */
static const double ample_seconds = 0.1;

typedef enum {
    PLAIN,
    NBR,
    FAST_COMPLETION
} send_call;

/* Returns a request that stays valid until end_send(), or null. */
static void *begin_send(role *me, send_call call, size_t size, ucp_tag_t tag)
{
    void *data = pattern(size, tag);
    if (call != NBR) {
        ucp_request_param_t param = {.op_attr_mask =
                                         call == PLAIN ? 0 : UCP_OP_ATTR_FLAG_FAST_CMPL};
        return ucp_tag_send_nbx(me->ep, data, size, tag, &param);
    }
    size_t room = library_request_size(me->context);
    void *request = (char *)blank(room) + room;
    ucs_status_t status = ucp_tag_send_nbr(me->ep, data, size, BYTES, tag, request);
    return status == UCS_INPROGRESS ? request : UCS_STATUS_PTR(status);
}

static void end_send(role *me, send_call call, void *request)
{
    if (call != NBR || !UCS_PTR_IS_PTR(request)) {
        await(me, request);
        return;
    }
    progress_until(me, !is_pending(request));
    check_ok(ucp_request_check_status(request));
}

static void send_then_receive(role *me, send_call call, size_t size)
{
    note("call %d, %zu bytes", call, size);
    end_send(me, call, begin_send(me, call, size, TAG + me->rank));
    barrier(me);
    expect_message(me, size, TAG + me->peer);
}

static void check_send_waits(role *me, send_call call, size_t size)
{
    note("call %d, %zu bytes", call, size);
    void *request = begin_send(me, call, size, TAG + me->rank);
    check_equal(await_arrival(me, TAG + me->peer).length, size);
    progress_for(me, ample_seconds);
    check(is_pending(request));
    barrier(me);
    expect_message(me, size, TAG + me->peer);
    end_send(me, call, request);
}

/* Sizes */

static void send_first_up_to(role *me, size_t limit)
{
    send_then_receive(me, PLAIN, 0);
    for (size_t size = 1; size <= limit; size *= 2) {
        send_then_receive(me, PLAIN, size);
        send_then_receive(me, PLAIN, size + size / 16);
    }
}

/* UCX buffers far more where it cannot read the sender's memory. */
TEST(both_send_before_they_receive)
{
    bool readable = is_in_memory(me->variant) && !me->variant->forbids_copies;
    send_first_up_to(me, readable ? 32 * KIB : 512 * KIB);
}

TEST(both_send_more_first_with_error_handling, .peer_errors = true)
{
    send_first_up_to(me, 512 * KIB);
}

TEST(send_to_oneself_before_receiving, .ranks = 1)
{
    send_first_up_to(me, 32 * KIB);
}

TEST(send_more_to_oneself_with_error_handling, .ranks = 1, .peer_errors = true)
{
    send_first_up_to(me, 512 * KIB);
}

/* Thresholds */

TEST(infinite_threshold_buffers_every_send, .settings = {"UCX_RNDV_THRESH=inf"})
{
    for (send_call call = PLAIN; call <= FAST_COMPLETION; call++)
        send_then_receive(me, call, LARGE);
}

TEST(infinite_threshold_outranks_the_budget,
     .settings = {"UCX_RNDV_THRESH=inf", "FERRULE_UNEXPECTED_BUDGET=64K"})
{
    transfer last = post_receive(me->worker, SMALL, ~TAG + me->peer, EXACT);
    send_message(me, LARGE, TAG + me->rank);
    send_message(me, SMALL, ~TAG + me->rank);
    finish_receive(me, last, SMALL, ~TAG + me->peer);
    expect_message(me, LARGE, TAG + me->peer);
}

static void check_quick_threshold(role *me, size_t threshold)
{
    for (send_call call = NBR; call <= FAST_COMPLETION; call++) {
        send_then_receive(me, call, threshold - 1);
        check_send_waits(me, call, threshold);
    }
}

TEST(quick_sends_are_buffered_below_256k_by_default)
{
    check_quick_threshold(me, 256 * KIB);
}

TEST(quick_threshold_can_be_raised_alone, .settings = {"UCX_RNDV_SEND_NBR_THRESH=2M"})
{
    check_quick_threshold(me, 2 * MIB);
    check_send_waits(me, PLAIN, 2 * MIB - 1);
}

TEST(quick_threshold_can_be_lowered_alone, .settings = {"UCX_RNDV_SEND_NBR_THRESH=16"})
{
    check_quick_threshold(me, 16);
    send_then_receive(me, PLAIN, MEDIUM);
}

TEST(quick_threshold_can_be_infinite, .settings = {"UCX_RNDV_SEND_NBR_THRESH=inf"})
{
    send_then_receive(me, NBR, LARGE);
    send_then_receive(me, FAST_COMPLETION, LARGE);
}

TEST(general_threshold_outranks_the_quick_one,
     .settings = {"UCX_RNDV_THRESH=4K", "UCX_RNDV_SEND_NBR_THRESH=inf"})
{
    check_quick_threshold(me, 4 * KIB);
}

/* The budget */

#define TIGHT .settings = {"FERRULE_UNEXPECTED_BUDGET=64K"}

enum {
    BEYOND_THE_BUDGET = 20 /* messages of medium size */
};

static void send_beyond_the_budget(role *me)
{
    for (size_t i = 0; i < BEYOND_THE_BUDGET; i++)
        send_message(me, MEDIUM, TAG + 2 * i + me->rank);
}

static void receive_beyond_the_budget(role *me)
{
    for (size_t i = 0; i < BEYOND_THE_BUDGET; i++)
        expect_message(me, MEDIUM, TAG + 2 * i + me->peer);
}

TEST(budget_grows_when_both_are_stuck_in_sends, TIGHT)
{
    send_beyond_the_budget(me);
    receive_beyond_the_budget(me);
}

TEST(budget_grows_for_sends_to_oneself, TIGHT, .ranks = 1)
{
    send_beyond_the_budget(me);
    receive_beyond_the_budget(me);
}

TEST(budget_grows_when_the_receiver_wants_a_later_message, TIGHT)
{
    if (me->rank == SENDER) {
        send_beyond_the_budget(me);
        send_message(me, SMALL, ~TAG);
    } else {
        expect_message(me, SMALL, ~TAG);
        receive_beyond_the_budget(me);
    }
}

static void write_then_read(role *me)
{
    const size_t piece = MEDIUM, size = BEYOND_THE_BUDGET * piece;
    const ucp_request_param_t wait_all = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                          .flags = UCP_STREAM_RECV_FLAG_WAITALL};
    char *out = pattern(size, me->rank), *in = guarded(size);
    for (size_t offset = 0; offset < size; offset += piece)
        await(me, ucp_stream_send_nbx(me->ep, out + offset, piece, &no_options));
    size_t length;
    await(me, ucp_stream_recv_nbx(me->ep, in, size, &length, &wait_all));
    check_pattern(in, size, me->peer);
}

TEST(budget_grows_when_both_write_streams_first, TIGHT, .features = UCP_FEATURE_STREAM,
     .apart = true)
{
    write_then_read(me);
}

TEST(budget_grows_for_a_stream_to_oneself, TIGHT, .features = UCP_FEATURE_STREAM, .ranks = 1)
{
    write_then_read(me);
}

/* Messages that the receiver has fetched ahead of their receives */

#define FETCHING .peer_errors = true

/* The send can finish only by the receiver's fetching it. Returns true to the receiver. */
static bool leave_with_receiver(role *me, ucp_tag_t tag)
{
    if (me->rank == SENDER)
        send_message(me, OFFERED, tag);
    barrier(me);
    return me->rank == RECEIVER;
}

TEST(fetched_message_can_be_probed, FETCHING)
{
    if (!leave_with_receiver(me, TAG))
        return;
    check_equal(await_arrival(me, TAG).length, OFFERED);
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message = ucp_tag_probe_nb(me->worker, 0, ANY, 1, &info);
    check(message);
    check_equal(info.sender_tag, TAG);
    check_equal(info.length, OFFERED);
    check(!ucp_tag_probe_nb(me->worker, 0, ANY, 0, &info));
    finish_receive(me, post_probed(me->worker, OFFERED, message), OFFERED, TAG);
}

TEST(message_is_fetched_after_a_probe_has_removed_it, FETCHING)
{
    ucp_tag_message_h message = NULL;
    ucp_tag_recv_info_t info;
    if (me->rank == RECEIVER)
        progress_until(me, (message = ucp_tag_probe_nb(me->worker, TAG, EXACT, 1, &info)));
    if (leave_with_receiver(me, TAG))
        finish_receive(me, post_probed(me->worker, OFFERED, message), OFFERED, TAG);
}

TEST(fetched_message_can_be_truncated, FETCHING)
{
    const size_t capacities[] = {0, SMALL, OFFERED - 1, OFFERED, OFFERED + 1};
    for (size_t i = 0; i < LENGTH(capacities); i++)
        if (leave_with_receiver(me, TAG + i))
            finish_receive(me, post_receive(me->worker, capacities[i], 0, ANY), OFFERED, TAG + i);
}

TEST(fetched_message_fills_any_layout, FETCHING)
{
    for (layout_kind kind = 0; kind < LAYOUT_KINDS; kind++) {
        if (!leave_with_receiver(me, TAG + kind))
            continue;
        layout *data = blank_layout(kind, OFFERED);
        ucp_request_param_t param = with_layout(no_options, data);
        await(me, ucp_tag_recv_nbx(me->worker, data->buffer, data->count, 0, ANY, &param));
        check_layout(data, OFFERED, TAG + kind);
        retire_layout(data);
    }
}

TEST(fetched_messages_keep_their_place, FETCHING)
{
    const size_t sizes[] = {OFFERED, SMALL, OFFERED + 1, 0, MEDIUM, OFFERED + 2};
    for (size_t i = 0; i < LENGTH(sizes) && me->rank == SENDER; i++)
        send_message(me, sizes[i], TAG + i);
    barrier(me);
    for (size_t i = 0; i < LENGTH(sizes) && me->rank == RECEIVER; i++)
        finish_receive(me, post_receive(me->worker, sizes[i], 0, ANY), sizes[i], TAG + i);
}

/* A leak check sees whether the worker's end frees it. */
TEST(fetched_message_may_never_be_received, FETCHING)
{
    if (leave_with_receiver(me, TAG))
        check_equal(await_arrival(me, TAG).length, OFFERED);
}

/* A flush has the receiver fetch every offer, but that is no match. */
TEST(fetched_synchronous_send_still_waits_for_its_receive)
{
    const size_t capacities[] = {LARGE, SMALL};
    for (size_t i = 0; i < LENGTH(capacities); i++) {
        if (me->rank == RECEIVER) {
            barrier(me);
            finish_receive(me, post_receive(me->worker, capacities[i], TAG, EXACT), LARGE, TAG);
            continue;
        }
        transfer sending = start_sync_send(me->ep, LARGE, TAG);
        flush_endpoint(me);
        progress_for(me, ample_seconds);
        check(is_pending(sending.request));
        barrier(me);
        finish_send(me, sending);
    }
}

TEST(synchronous_send_is_not_buffered, FETCHING)
{
    transfer sending = start_sync_send(me->ep, OFFERED, TAG + me->rank);
    await_arrival(me, TAG + me->peer);
    progress_for(me, ample_seconds);
    check(is_pending(sending.request));
    barrier(me);
    expect_message(me, OFFERED, TAG + me->peer);
    finish_send(me, sending);
}

static ucs_status_t hold(void *arg, const void *header, size_t header_length, void *data,
                         size_t length, const ucp_am_recv_param_t *param)
{
    check(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV);
    check_equal(header_length, SMALL);
    check_pattern(header, SMALL, ~SMALL);
    check_equal(length, OFFERED);
    *(void **)arg = data;
    return UCS_INPROGRESS;
}

/* Returns the descriptor to the receiver, once the send has finished. */
static void *leave_with_handler(role *me)
{
    void **held = scratch(sizeof *held);
    if (me->rank == RECEIVER)
        set_handler(me, 0, UCP_AM_FLAG_WHOLE_MSG, hold, (void *)held);
    barrier(me);
    if (me->rank == SENDER)
        await(me, start_letter(me->ep, 0, SMALL, OFFERED, 0));
    barrier(me);
    check_equal(*held != NULL, me->rank == RECEIVER);
    return *held;
}

static ucs_status_t take_held(role *me, void *held, void *buffer, size_t capacity)
{
    return finish(me, ucp_am_recv_data_nbx(me->worker, held, buffer, capacity, &no_options));
}

TEST(held_active_message_is_fetched, FETCHING, .features = UCP_FEATURE_AM)
{
    void *buffer = guarded(OFFERED), *held = leave_with_handler(me);
    if (held) {
        check_ok(take_held(me, held, buffer, OFFERED));
        check_pattern(buffer, OFFERED, OFFERED);
    }
    if ((held = leave_with_handler(me)))
        check_status(take_held(me, held, guarded(SMALL), SMALL), UCS_ERR_MESSAGE_TRUNCATED);
    if ((held = leave_with_handler(me)))
        ucp_am_data_release(me->worker, held);
}
