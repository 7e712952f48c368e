/* Two hosts joined by a cable: one that fails is noticed, and a peer that is only slow is not. */
#include "measure.h"
#include "messages.h"
#include "sandbox.h"
#include "server.h"
#include "sleep.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define TWO_HOSTS                                                                          \
    .apart = true, .bare = true, .peer_errors = true,                                      \
    .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP,                                      \
    .settings = {"UCX_KEEPALIVE_INTERVAL=1s", "UCX_RNDV_THRESH=inf", "UCX_TCP_RCVBUF=64k", \
                 "FERRULE_CONNECT_TIMEOUT=2s"}

/* More than the sockets hold, and within the receiver's budget. */
#define FLOOD (16 * MIB)

static void open_hosts(role *me)
{
    become_hosts(me);
    open_worker(me);
    exchange_addresses(me);
}

/* Replaces me->ep, and returns it once it has carried a message each way. */
static ucp_ep_h connect_hosts(role *me)
{
    me->ep = connect_to(me, me->peer);
    transfer sending = start_sync_send(me->ep, SMALL, TAG);
    expect_message(me, SMALL, TAG);
    finish_send(me, sending);
    check_transport(me->ep, "tcp");
    settle_together(me, 4);
    return me->ep;
}

static void lose_packets(role *me)
{
    drop_packets_to(me->rank == 0 ? "10.1.0.2" : "10.1.0.1", "wire");
    idle_barrier(me);
}

static void unplug(role *me)
{
    if (me->rank == 0)
        shell("ip link set wire down");
    idle_barrier(me);
}

static void expect_loss(role *me, unsigned endpoints, double since)
{
    sleep_until(me, me->failure.calls == endpoints);
    check_within(10, since);
    check_status(me->failure.status, UCS_ERR_ENDPOINT_TIMEOUT);
    const char *output = take_output();
    check_equal(count_occurrences(output, "\n"), endpoints);
    check_equal(count_occurrences(output, me->rank == 0 ? "10.1.0.2" : "10.1.0.1"), endpoints);
}

static void expect_failure(role *me, transfer sending)
{
    check(!is_pending(sending.request));
    check_is_disconnection(finish(me, sending.request));
    free(sending.buffer);
}

static void close_by_force(role *me, ucp_ep_h ep)
{
    close_endpoint(me, ep, UCP_EP_CLOSE_FLAG_FORCE);
}

/* One endpoint is idle. On the other, both ends send after the cut. */
static void cut_two_endpoints(role *me, void (*cut)(role *me))
{
    open_hosts(me);
    ucp_ep_h idle = connect_hosts(me), busy = connect_hosts(me);
    cut(me);
    double since = seconds_now();
    transfer sending = start_sync_send(busy, MEDIUM, TAG);
    expect_loss(me, 2, since);
    expect_failure(me, sending);
    close_by_force(me, idle);
    close_by_force(me, busy);
    shut_down(me);
    check_within(10, since);
}

TEST(the_cable_is_unplugged, TWO_HOSTS)
{
    cut_two_endpoints(me, unplug);
}

TEST(packets_vanish, TWO_HOSTS)
{
    cut_two_endpoints(me, lose_packets);
}

/* The send has completed and the endpoint has failed, both before anything is flushed. */
TEST(a_later_flush_or_close_fails_for_what_vanished, TWO_HOSTS)
{
    open_hosts(me);
    connect_hosts(me);
    lose_packets(me);
    double since = seconds_now();
    send_message(me, SMALL, TAG);
    expect_loss(me, 1, since);
    check_status(finish(me, ucp_worker_flush_nbx(me->worker, &no_options)),
                 UCS_ERR_ENDPOINT_TIMEOUT);
    check_status(finish(me, ucp_ep_close_nbx(me->ep, &no_options)), UCS_ERR_ENDPOINT_TIMEOUT);
    shut_down(me);
}

TEST(packets_vanish_while_the_window_is_full, TWO_HOSTS)
{
    open_hosts(me);
    connect_hosts(me);
    idle_barrier(me);
    transfer sending = {0};
    if (me->rank == SENDER) {
        sending = start_send(me->ep, FLOOD, TAG);
        progress_for(me, 1);
        check(is_pending(sending.request));
    }
    idle_barrier(me);
    lose_packets(me);
    expect_loss(me, 1, seconds_now());
    if (me->rank == SENDER)
        expect_failure(me, sending);
    close_by_force(me, me->ep);
}

TEST(packets_vanish_before_connecting, TWO_HOSTS)
{
    open_hosts(me);
    lose_packets(me);
    double since = seconds_now();
    me->ep = connect_to(me, me->peer);
    transfer sending = start_send(me->ep, SMALL, TAG);
    check_within(0.5, since);
    sleep_until(me, me->failure.calls);
    check_within(10, since);
    check(UCS_STATUS_IS_ERR(finish(me, sending.request)));
    free(sending.buffer);
    check_contains(take_line("cannot reach"), "firewall");
    close_by_force(me, me->ep);
}

/* A slow machine makes the outage longer, and then the link may rightly take it for a silence. */
TEST(a_brief_outage_loses_nothing, TWO_HOSTS)
{
    const double second_retransmission = 0.6; /* at the earliest */
    open_hosts(me);
    connect_hosts(me);
    double since = seconds_now();
    lose_packets(me);
    transfer sending = start_sync_send(me->ep, LARGE, TAG);
    progress_for(me, 0.5);
    shell("ip neighbour delete 10.1.0.%d dev wire", me->peer + 1);
    bool was_brief = both_agree(me, seconds_now() - since < second_retransmission);
    expect_message(me, LARGE, TAG);
    finish_send(me, sending);
    barrier(me);
    check_equal(me->failure.calls, 0);
    idle_barrier(me);
    close_by_force(me, me->ep);
    shut_down(me);
    const char *output = take_output();
    check_equal(count_occurrences(output, "\n"),
                was_brief ? 0 : count_occurrences(output, "resumed"));
}

/* A stopped process makes no call, as a computing one does, but also runs no hidden thread. */
TEST(a_stopped_peer_is_not_dead, TWO_HOSTS)
{
    open_hosts(me);
    ucp_ep_h endpoints[] = {connect_hosts(me), connect_hosts(me), connect_hosts(me), NULL};
    idle_barrier(me);
    if (me->rank == RECEIVER) {
        raise(SIGSTOP);
        expect_message(me, SMALL, TAG + 1);
        expect_message(me, FLOOD, TAG + 2);
        expect_message(me, SMALL, TAG + 3);
    } else {
        endpoints[3] = connect_to(me, RECEIVER);
        transfer sends[] = {start_sync_send(endpoints[1], SMALL, TAG + 1),
                            start_send(endpoints[2], FLOOD, TAG + 2),
                            start_sync_send(endpoints[3], SMALL, TAG + 3)};
        for (double end = seconds_now() + 7; seconds_now() < end; usleep(1000))
            ucp_worker_progress(me->worker);
        for (size_t i = 0; i < LENGTH(sends); i++)
            check(is_pending(sends[i].request));
        check(kill(pid_of(RECEIVER), SIGCONT) == 0);
        for (size_t i = 0; i < LENGTH(sends); i++)
            finish_send(me, sends[i]);
    }
    barrier(me);
    check_equal(me->failure.calls, 0);
    idle_barrier(me);
    shut_down(me);
}
