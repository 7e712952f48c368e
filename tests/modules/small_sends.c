/* A small send completes as it is posted, and whatever promises delivery still waits for that. */
#include "measure.h"
#include "messages.h"
#include "mock.h"
#include "server.h"
#include "surroundings.h"
#include "window.h"

#include <math.h>

#define ON_MOCK BY_HAND, .peer_errors = true, .settings = {"UCX_TLS=ofi"}

enum {
    BURST = 8
};

static void connect_and_hold(role *me)
{
    open_worker(me);
    exchange_addresses(me);
    for (int turn = 0; turn < 2; turn++) { /* so that both endpoints have the same link */
        if (me->rank == turn) {
            me->ep = connect_to(me, me->peer);
            send_message(me, SMALL, TAG);
        } else {
            expect_message(me, SMALL, TAG);
        }
    }
    await(me, ucp_ep_flush_nbx(me->ep, &no_options));
    barrier(me);
    mock.hold_sends_until = me->rank == SENDER ? INFINITY : 0;
}

static void send_at_once(role *me, ucp_tag_t tag)
{
    check(ucp_tag_send_nbx(me->ep, pattern(SMALL, tag), SMALL, tag, &no_options) == NULL);
}

static void send_burst(role *me)
{
    for (ucp_tag_t i = 0; i < BURST; i++)
        send_at_once(me, TAG + i);
}

static void expect_burst(role *me)
{
    for (ucp_tag_t i = 0; i < BURST; i++)
        expect_message(me, SMALL, TAG + i);
}

static void expect_to_wait_for_the_provider(role *me, ucs_status_ptr_t operation)
{
    progress_for(me, 0.2);
    check(is_pending(operation));
    mock.hold_sends_until = 0;
    await(me, operation);
}

static void part(role *me)
{
    barrier(me);
    shut_down(me);
    take_output();
}

static void send_burst_and_flush(role *me)
{
    connect_and_hold(me);
    if (me->rank == SENDER) {
        send_burst(me);
        check_equal(mock.held_sends, BURST);
        expect_to_wait_for_the_provider(me, ucp_ep_flush_nbx(me->ep, &no_options));
    } else {
        expect_burst(me);
    }
    part(me);
}

TEST(on_a_card_they_complete_at_once_and_a_flush_waits, ON_MOCK)
{
    send_burst_and_flush(me);
}

TEST(in_software_they_complete_at_once_and_a_flush_waits, ON_MOCK)
{
    mock.mask = "net;";
    send_burst_and_flush(me);
}

TEST(on_a_card_one_needs_no_request, ON_MOCK)
{
    connect_and_hold(me);
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    if (me->rank == SENDER)
        check(ucp_tag_send_nbx(me->ep, pattern(SMALL, TAG), SMALL, TAG, &param) == NULL);
    else
        expect_message(me, SMALL, TAG);
    mock.hold_sends_until = 0;
    part(me);
}

TEST(a_close_waits, ON_MOCK)
{
    connect_and_hold(me);
    if (me->rank == SENDER) {
        send_burst(me);
        expect_to_wait_for_the_provider(me, ucp_ep_close_nbx(me->ep, &no_options));
        me->ep = NULL;
    } else {
        expect_burst(me);
    }
    part(me);
}

TEST(destroying_the_worker_waits, ON_MOCK)
{
    connect_and_hold(me);
    if (me->rank == SENDER) {
        send_burst(me);
        mock.hold_sends_until = seconds_now() + 0.05;
        shut_down(me);
        check_equal(mock.held_sends, 0);
    } else {
        expect_burst(me);
    }
    part(me);
}

TEST(a_longer_one_waits_and_so_does_whatever_follows_it, ON_MOCK)
{
    connect_and_hold(me);
    if (me->rank == SENDER) {
        transfer longer = start_send(me->ep, MOCK_INJECT_SIZE, TAG);
        transfer small = start_send(me->ep, SMALL, TAG + 1);
        progress_for(me, 0.2);
        check(is_pending(longer.request) && is_pending(small.request));
        mock.hold_sends_until = 0;
        finish_send(me, longer);
        finish_send(me, small);
    } else {
        expect_message(me, MOCK_INJECT_SIZE, TAG);
        expect_message(me, SMALL, TAG + 1);
    }
    part(me);
}

/* EFA may keep it until the peer has answered a handshake. */
TEST(a_links_first_one_waits, ON_MOCK)
{
    open_worker(me);
    exchange_addresses(me);
    if (me->rank == SENDER) {
        me->ep = connect_to(me, me->peer);
        await(me, ucp_ep_flush_nbx(me->ep, &no_options));
        mock.hold_sends_until = INFINITY;
        expect_to_wait_for_the_provider(
            me, ucp_tag_send_nbx(me->ep, pattern(SMALL, TAG), SMALL, TAG, &no_options));
    } else {
        expect_message(me, SMALL, TAG);
    }
    part(me);
}

/* Beyond that, the peer may have no room for one, and the provider would have to try again. */
TEST(only_so_many_complete_at_once_for_a_peer_that_does_not_read, ON_MOCK)
{
    enum {
        MANY = 1000
    };
    connect_and_hold(me);
    idle_barrier(me);
    if (me->rank == SENDER) {
        mock.hold_sends_until = 0;
        for (int i = 0; i < MANY; i++)
            send_message(me, SMALL, TAG);
        mock.hold_sends_until = INFINITY;
        expect_to_wait_for_the_provider(
            me, ucp_tag_send_nbx(me->ep, pattern(SMALL, TAG), SMALL, TAG, &no_options));
    }
    idle_barrier(me);
    for (int i = 0; me->rank == RECEIVER && i <= MANY; i++)
        expect_message(me, SMALL, TAG);
    part(me);
}

TEST(one_that_is_lost_fails_the_flush_and_the_endpoint, ON_MOCK)
{
    connect_and_hold(me);
    if (me->rank == SENDER) {
        send_at_once(me, TAG);
        ucs_status_ptr_t flush = ucp_ep_flush_nbx(me->ep, &no_options);
        mock.fail_held_sends = true;
        check_is_disconnection(finish(me, flush));
    }
    progress_until(me, me->failure.calls);
    part(me);
}

TEST(on_the_tcp_provider_they_arrive_with_no_more_progress, ON_MOCK)
{
    mock.mask = NULL;
    connect_and_hold(me);
    if (me->rank == SENDER)
        send_burst(me);
    else
        expect_burst(me);
    idle_barrier(me);
    part(me);
}

/* Nothing polls the provider for them, so their packets must be collected once they run out. */
TEST(more_of_them_than_may_be_in_flight_leave_with_no_progress, ON_MOCK,
     .features = UCP_FEATURE_TAG | REMOTE_MEMORY)
{
    const uint64_t count = 200, one = 1;
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                       .datatype = ucp_dt_make_contig(sizeof one)};
    mock.mask = NULL;
    connect_and_hold(me);
    window shared = open_window(me, USER_MEMORY, sizeof one);
    const _Atomic uint64_t *word = shared.local;
    uint64_t expected = *word + count;
    barrier(me);
    for (uint64_t i = 0; i < count && me->rank == ORIGIN; i++)
        abandon(ucp_atomic_op_nbx(me->ep, UCP_ATOMIC_OP_ADD, &one, 1, shared.remote, shared.rkey,
                                  &param));
    progress_until(me, me->rank == ORIGIN || *word == expected);
    idle_barrier(me);
    close_window(me, &shared);
    part(me);
}
