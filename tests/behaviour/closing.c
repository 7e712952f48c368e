/* Flushing, closing and shutting down, mostly while the peer is idle or gone. */
#include "measure.h"
#include "messages.h"
#include "server.h"

#include <string.h>
#include <unistd.h>

typedef ucs_status_ptr_t (*closer)(ucp_ep_h ep);

static ucs_status_ptr_t close_nbx(ucp_ep_h ep)
{
    return ucp_ep_close_nbx(ep, &no_options);
}

static ucs_status_ptr_t close_nb(ucp_ep_h ep)
{
    return ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH);
}

static ucs_status_ptr_t destroy(ucp_ep_h ep)
{
    ucp_ep_destroy(ep);
    return NULL;
}

/* ucxx sets the flag without its mask bit, which leaves an ordinary close. */
static ucs_status_ptr_t close_with_unmasked_flag(ucp_ep_h ep)
{
    return ucp_ep_close_nbx(ep, &(ucp_request_param_t){.flags = UCP_EP_CLOSE_FLAG_FORCE});
}

static ucs_status_ptr_t force_nb(ucp_ep_h ep)
{
    return ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FORCE);
}

static const closer gentle_closers[] = {close_nbx, close_nb, ucp_disconnect_nb,
                                        close_with_unmasked_flag, destroy};

static void close_with(role *me, closer close)
{
    ucp_ep_h ep = me->ep;
    me->ep = NULL;
    await(me, close(ep));
}

static void connect_fully(role *me)
{
    transfer sending = start_sync_send(me->ep, SMALL, ~TAG + me->rank);
    expect_message(me, SMALL, ~TAG + me->peer);
    finish_send(me, sending);
    barrier(me);
}

enum {
    BURST = 400,
    FEW = 10
};

static transfer *start_burst(role *me)
{
    transfer *sends = scratch(BURST * sizeof *sends);
    for (size_t i = 0; i < BURST; i++)
        sends[i] = start_send(me->ep, typical_sizes[i % 5], TAG + i);
    return sends;
}

static void finish_burst(role *me, transfer *sends)
{
    for (size_t i = 0; i < BURST; i++)
        finish_send(me, sends[i]);
}

static void check_burst_is_complete(role *me, transfer *sends)
{
    for (size_t i = 0; i < BURST; i++)
        check(!is_pending(sends[i].request));
    finish_burst(me, sends);
}

static void expect_burst(role *me)
{
    for (size_t i = 0; i < BURST; i++)
        expect_message(me, typical_sizes[i % 5], TAG + i);
}

#define EAGER .settings = {"UCX_RNDV_THRESH=inf"}

static ucs_status_ptr_t flush(role *me, int way)
{
    switch (way) {
    case 0:
        return ucp_ep_flush_nbx(me->ep, &no_options);
    case 1:
        return ucp_ep_flush_nb(me->ep, 0, ignore_send);
    case 2:
        return UCS_STATUS_PTR(ucp_ep_flush(me->ep));
    case 3:
        return ucp_worker_flush_nbx(me->worker, &no_options);
    case 4:
        return ucp_worker_flush_nb(me->worker, 0, ignore_send);
    default:
        return UCS_STATUS_PTR(ucp_worker_flush(me->worker));
    }
}

/* A worker's flush promises nothing about tagged sends, but must cope with them. */
enum {
    ENDPOINT_FLUSH_WAYS = 3,
    FLUSH_WAYS = 6
};

TEST(flush_completes_earlier_sends, EAGER)
{
    for (int way = 0; way < FLUSH_WAYS; way++) {
        note("way %d", way);
        if (me->rank == RECEIVER) {
            expect_burst(me);
        } else {
            transfer *sends = start_burst(me);
            await(me, flush(me, way));
            if (way < ENDPOINT_FLUSH_WAYS)
                check_burst_is_complete(me, sends);
            else
                finish_burst(me, sends);
        }
        barrier(me);
    }
}

TEST(flush_of_an_unused_endpoint_needs_no_peer)
{
    let_fabric_connect(me);
    for (int way = 0; way < FLUSH_WAYS && me->rank == SENDER; way++)
        await(me, flush(me, way));
    idle_barrier(me);
}

TEST(flush_and_close_call_back_once_and_later, EAGER)
{
    if (me->rank == RECEIVER) {
        idle_barrier(me);
        expect_burst(me);
        return;
    }
    transfer *sends = start_burst(me);
    completion records[3];
    ucp_request_param_t params[] = {record_send(&records[0]), record_send(&records[1]),
                                    record_send(&records[2])};
    void *requests[3];
    requests[0] = ucp_ep_flush_nbx(me->ep, &params[0]);
    requests[1] = ucp_worker_flush_nbx(me->worker, &params[1]);
    requests[2] = ucp_ep_close_nbx(me->ep, &params[2]);
    me->ep = NULL;
    check_equal(records[2].calls, 0);
    idle_barrier(me);
    for (size_t i = 0; i < LENGTH(requests); i++) {
        await(me, requests[i]);
        check_equal(records[i].calls, requests[i] != NULL);
    }
    check_burst_is_complete(me, sends);
}

TEST(close_completes_earlier_sends, EAGER, .unconnected = true)
{
    for (size_t i = 0; i < LENGTH(gentle_closers); i++) {
        note("closer %zu", i);
        if (me->rank == RECEIVER) {
            expect_burst(me);
        } else {
            me->ep = connect_to(me, RECEIVER);
            transfer *sends = start_burst(me);
            close_with(me, gentle_closers[i]);
            check_burst_is_complete(me, sends);
        }
        barrier(me);
    }
}

TEST(close_lets_a_rendezvous_finish)
{
    connect_fully(me);
    if (me->rank == RECEIVER) {
        barrier(me);
        expect_message(me, LARGE, TAG);
        return;
    }
    transfer sending = start_send(me->ep, LARGE, TAG);
    void *closing = close_nbx(me->ep);
    me->ep = NULL;
    barrier(me);
    await(me, closing);
    finish_send(me, sending);
}

TEST(unused_endpoints_close_without_the_peer, .unconnected = true)
{
    for (size_t i = 0; i < LENGTH(gentle_closers) && me->rank == SENDER; i++) {
        await(me, gentle_closers[i](connect_to(me, RECEIVER)));
        await(me, force_nb(connect_to(me, RECEIVER)));
    }
    idle_barrier(me);
}

static void send_few(role *me)
{
    for (size_t i = 0; i < FEW; i++)
        send_message(me, i * SMALL, TAG + i);
}

static void expect_few(role *me)
{
    for (size_t i = 0; i < FEW; i++)
        finish_receive(me, post_receive(me->worker, KIB, 0, ANY), i * SMALL, TAG + i);
}

TEST(used_endpoint_closes_while_the_peer_is_idle)
{
    connect_fully(me);
    for (size_t i = 0; i < LENGTH(gentle_closers); i++) {
        note("closer %zu", i);
        if (me->rank == SENDER && !me->ep)
            me->ep = connect_to(me, RECEIVER);
        let_fabric_connect(me);
        if (me->rank == SENDER) {
            send_few(me);
            close_with(me, gentle_closers[i]);
        }
        idle_barrier(me);
        if (me->rank == RECEIVER)
            expect_few(me);
        barrier(me);
    }
}

/* MPICH 5 enters a barrier without progress as soon as its sends have completed. */
TEST(completed_send_needs_nothing_more_from_its_sender, .unconnected = true, .uncut = true)
{
    if (me->rank == SENDER)
        me->ep = connect_to(me, RECEIVER);
    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        (me->rank == SENDER ? send_message : expect_message)(me, typical_sizes[i], TAG);
        idle_barrier(me);
    }
    if (me->rank == SENDER)
        finish_burst(me, start_burst(me));
    else
        expect_burst(me);
    idle_barrier(me);
}

/* The mirror image: its acknowledgements must be on their way when a receive completes. */
TEST(completed_receive_needs_nothing_more_from_its_receiver, .unconnected = true, .uncut = true)
{
    if (me->rank == SENDER)
        me->ep = connect_to(me, RECEIVER);
    for (size_t i = 0; i < 2 * TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i / 2];
        note("%zu bytes", size);
        if (me->rank == SENDER) {
            finish_send(me, start_sync_send(me->ep, size, TAG));
        } else {
            if (i % 2)
                await_arrival(me, TAG);
            expect_message(me, size, TAG);
        }
        idle_barrier(me);
    }
}

static void outlive_the_sender(role *me, bool orderly)
{
    if (me->rank == SENDER)
        me->ep = connect_to(me, RECEIVER);
    let_fabric_connect(me);
    if (me->rank == RECEIVER) {
        await_exit(SENDER);
        expect_few(me);
        settle(me);
        return;
    }
    send_few(me);
    if (orderly) {
        close_with(me, close_nbx);
        shut_down(me);
    }
    leave(me);
}

TEST(data_survives_close_and_exit_before_the_first_progress, .apart = true, .unconnected = true)
{
    outlive_the_sender(me, true);
}

TEST(data_survives_a_bare_exit_before_the_first_progress, .apart = true, .unconnected = true,
     .uncut = true)
{
    outlive_the_sender(me, false);
}

/* Closing a socket with unread data resets it, which must not cost the peer what was sent. */
TEST(data_survives_a_sender_that_leaves_its_own_unread, .apart = true)
{
    connect_fully(me);
    idle_barrier(me);
    if (me->rank == SENDER) {
        send_few(me);
        idle_barrier(me);
        idle_barrier(me);
        shut_down(me);
        leave(me);
    }
    idle_barrier(me);
    void *unread = ucp_tag_send_nbx(me->ep, NULL, 0, ~TAG, &no_options);
    idle_barrier(me);
    await_exit(SENDER);
    expect_few(me);
    finish(me, unread);      /* it may have been sent, or may have found the peer gone */
    if (me->variant->cuts) { /* or been lost, which is logged, and fails an orderly close */
        close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
        take_output();
    }
}

/* MPICH 5's order: a barrier without progress, then each rank closes and goes at its own pace. */
TEST(close_after_the_peer_has_gone_is_quiet, .apart = true, .uncut = true)
{
    connect_fully(me);
    idle_barrier(me);
    if (me->rank == RECEIVER)
        await_exit(SENDER);
    close_with(me, ucp_disconnect_nb);
    shut_down(me);
    if (me->rank == SENDER)
        leave(me);
}

TEST(peer_exit_is_quiet_while_progressing, .apart = true, .uncut = true)
{
    connect_fully(me);
    if (me->rank == SENDER) {
        close_with(me, close_nbx);
        shut_down(me);
        leave(me);
    }
    await_exit(SENDER);
    settle(me);
    close_with(me, close_nbx);
}

TEST(worker_may_be_destroyed_with_endpoints_and_messages, .apart = true)
{
    connect_fully(me);
    send_few(me);
    await_arrival(me, TAG + FEW - 1);
    barrier(me);
    idle_barrier(me);
    shut_down(me);
}

/* Their sender makes no progress, and so does not learn of the end. A flood would stop too soon. */
TEST(messages_may_arrive_while_a_worker_is_destroyed, .apart = true, .peer_errors = true)
{
    exchange_typical_messages(me);
    barrier(me);
    idle_barrier(me);
    if (me->rank == RECEIVER) {
        shut_down(me);
        tell_value(me, SENDER, 0);
        return;
    }
    static const char message[SMALL];
    for (; !has_news(me, RECEIVER); usleep(1000))
        ucp_request_free(ucp_tag_send_nbx(me->ep, message, SMALL, TAG, &no_options));
    hear_value(me, RECEIVER);
    progress_until(me, me->failure.calls);
    take_output();
}

TEST(peer_can_still_send_after_a_close)
{
    connect_fully(me);
    if (me->rank == RECEIVER)
        close_with(me, close_nbx);
    barrier(me);
    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        if (me->rank == SENDER)
            finish_send(me, start_sync_send(me->ep, typical_sizes[i], TAG));
        else
            expect_message(me, typical_sizes[i], TAG);
    }
}

TEST(endpoints_can_be_reopened_again_and_again, .unconnected = true)
{
    for (size_t round = 0; round < 60; round++) {
        note("round %zu", round);
        size_t size = typical_sizes[round % 6];
        me->ep = connect_to(me, me->peer);
        transfer sending = start_send(me->ep, size, TAG + 2 * round + me->rank);
        expect_message(me, size, TAG + 2 * round + me->peer);
        finish_send(me, sending);
        close_with(me, close_nbx);
    }
}

/* The peer is idle throughout, and afterwards must not be left waiting on what was withdrawn. */
static void force_close_with_sends_pending(role *me)
{
    connect_fully(me);
    idle_barrier(me);
    if (me->rank == SENDER) {
        transfer sends[] = {start_sync_send(me->ep, SMALL, TAG),
                            start_send(me->ep, LARGE, TAG + 1)};
        close_with(me, force_nb);
        for (size_t i = 0; i < LENGTH(sends); i++) {
            check_status(finish(me, sends[i].request), UCS_ERR_CANCELED);
            sends[i].request = NULL;
            finish_send(me, sends[i]);
        }
        check_equal(me->failure.calls, 0);
    }
    idle_barrier(me);
    if (me->rank == SENDER)
        return;

    settle(me);
    ucp_tag_recv_info_t info;
    if (ucp_tag_probe_nb(me->worker, TAG + 1, EXACT, 0, &info)) {
        void *request =
            ucp_tag_recv_nbx(me->worker, blank(LARGE), LARGE, TAG + 1, EXACT, &no_options);
        check(finish(me, request) != UCS_OK);
        take_line("lost the peer");
    }
    close_with(me, force_nb);
}

TEST(forced_close_cancels_pending_sends)
{
    force_close_with_sends_pending(me);
}

TEST(forced_close_with_error_handling, .apart = true, .peer_errors = true)
{
    force_close_with_sends_pending(me);
}

TEST(forced_close_spares_other_endpoints)
{
    if (me->rank == RECEIVER) {
        barrier(me);
        expect_message(me, LARGE, TAG);
        expect_message(me, SMALL, TAG + 1);
        return;
    }
    ucp_ep_h doomed = connect_to(me, RECEIVER);
    transfer kept = start_send(me->ep, LARGE, TAG);
    void *lost = ucp_tag_send_sync_nbx(doomed, NULL, 0, ~TAG, &no_options);
    await(me, force_nb(doomed));
    check_status(finish(me, lost), UCS_ERR_CANCELED);
    barrier(me);
    finish_send(me, kept);
    send_message(me, SMALL, TAG + 1);
}

TEST(peer_death_ends_pending_sends, .apart = true, .peer_errors = true,
     .settings = {"UCX_KEEPALIVE_INTERVAL=100ms"})
{
    connect_fully(me);
    idle_barrier(me);
    if (me->rank == RECEIVER) {
        idle_barrier(me);
        kill_role(RECEIVER);
    }
    void *data = blank(LARGE);
    void *synchronous = ucp_tag_send_sync_nbx(me->ep, data, SMALL, TAG, &no_options);
    void *large = ucp_tag_send_nbx(me->ep, data, LARGE, TAG, &no_options);
    idle_barrier(me);
    check_is_disconnection(finish(me, synchronous));
    check_is_disconnection(finish(me, large));

    progress_until(me, me->failure.calls > 0);
    check(finish(me, ucp_tag_send_nbx(me->ep, data, SMALL, TAG, &no_options)) != UCS_OK);
    settle(me);
    check_equal(me->failure.calls, 1);
    check(me->failure.ep == me->ep);
    check_is_disconnection(me->failure.status);
    check_contains(take_output(), "lost the peer");
}

TEST(unused_endpoint_with_error_handling_is_watched, .apart = true, .peer_errors = true,
     .settings = {"UCX_KEEPALIVE_INTERVAL=100ms"})
{
    settle(me);
    barrier(me);
    if (me->rank == RECEIVER)
        kill_role(RECEIVER);
    progress_until(me, me->failure.calls > 0);
    check_is_disconnection(me->failure.status);
}
