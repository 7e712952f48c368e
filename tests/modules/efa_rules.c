/*
 * EFA has no RDMA below version 1.18 of the interface, and aborts on an error that belongs to no
 * operation unless the endpoint has an event queue.
 */
#include "measure.h"
#include "messages.h"
#include "mock.h"
#include "sleep.h"
#include "surroundings.h"

#include <rdma/fabric.h>

#define ON_MOCK BY_HAND, .settings = {"UCX_TLS=ofi", "UCX_LOG_LEVEL=diag"}

TEST(a_new_library_is_asked_for_an_interface_with_rdma, ON_MOCK)
{
    connect_and_exchange(me, "ofi");
    check_equal(mock.asked_version, FI_VERSION(1, 18));
    check(mock.asked_capabilities & FI_REMOTE_COMM);
}

TEST(an_old_library_is_asked_for_no_more_than_it_has, ON_MOCK)
{
    mock.library_version = FI_VERSION(1, 12);
    connect_and_exchange(me, "ofi");
    check_equal(mock.asked_version, mock.library_version);
}

/* An error that is found while the library sends something is reported in a later pass. */
static void await_errors(role *me)
{
    progress_until(me, !mock.errors_queued);
    settle(me);
}

TEST(an_error_of_no_operation_harms_no_healthy_link, ON_MOCK)
{
    connect_and_exchange(me, "ofi");
    me->ep = connect_to(me, me->peer);
    exchange_typical_messages(me);
    mock_raise_error();
    mock_raise_error();
    await_errors(me);
    take_line("the fabric has reported an error: No route to host");
    exchange_typical_messages(me);
    barrier(me);
    close_endpoint(me, me->ep, 0);
}

TEST(a_worker_hears_of_such_an_error_before_it_sleeps, ON_MOCK,
     .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP)
{
    connect_and_exchange(me, "ofi");
    mock_raise_error();
    arm(me);
    take_line("the fabric has reported an error");
}

/* The hub has a link to each of two peers, and nothing in the error says which it concerns. */

enum {
    HUB,
    UNLUCKY,
    HEALTHY,
};

#define HUB_AND_TWO_PEERS ON_MOCK, .ranks = 3, .peer_errors = true

/* At the hub, me->ep leads to the healthy peer, and the result to the other. */
static ucp_ep_h connect_to_hub(role *me)
{
    open_worker(me);
    exchange_addresses(me);
    if (me->rank != HUB) {
        me->ep = connect_to(me, HUB);
        send_message(me, SMALL, TAG + me->rank);
        barrier(me);
        return NULL;
    }
    /* These endpoints take the links that the peers opened, so nothing else is on its way. */
    expect_message(me, SMALL, TAG + UNLUCKY);
    expect_message(me, SMALL, TAG + HEALTHY);
    ucp_ep_h unlucky = connect_to(me, UNLUCKY);
    me->ep = connect_to(me, HEALTHY);
    progress_for(me, 0.3); /* for a probe that was sent again */
    barrier(me);
    return unlucky;
}

/* Returns the status of that end. The healthy peer's leaving may overwrite me->failure later. */
static ucs_status_t expect_only_one_to_end(role *me, ucp_ep_h unlucky)
{
    ucs_status_t status = UCS_OK;
    if (me->rank == HUB) {
        mock_raise_error();
        await_errors(me);
        progress_until(me, me->failure.calls);
        check(me->failure.ep == unlucky);
        status = me->failure.status;
        check_contains(take_output(), "the fabric has reported an error");
        close_endpoint(me, unlucky, UCP_EP_CLOSE_FLAG_FORCE);
    }
    barrier(me);
    if (me->rank != UNLUCKY) {
        exchange_typical_messages(me);
        check_equal(me->failure.calls, me->rank == HUB);
    }
    barrier(me);
    shut_down(me);
    take_output();
    return status;
}

TEST(an_error_of_no_operation_ends_the_link_that_lost_a_packet, HUB_AND_TWO_PEERS)
{
    ucp_ep_h unlucky = connect_to_hub(me);
    mock.receives_to_lose = me->rank == HUB;
    barrier(me);
    if (me->rank == UNLUCKY)
        send_message(me, SMALL, TAG);
    progress_until(me, !mock.receives_to_lose);
    ucs_status_t status = expect_only_one_to_end(me, unlucky);
    if (me->rank == HUB)
        check_status(status, UCS_ERR_IO_ERROR);
}

TEST(an_error_about_a_dead_peer_ends_only_its_link, HUB_AND_TWO_PEERS)
{
    ucp_ep_h unlucky = connect_to_hub(me);
    if (me->rank == UNLUCKY)
        kill_role(UNLUCKY);
    await_exit(UNLUCKY);
    expect_only_one_to_end(me, unlucky);
}
