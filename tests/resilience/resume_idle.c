/* A reset while one end is computing or stopped: that end is waited for, and misses nothing. */
#include "hosts.h"

#include <signal.h>
#include <unistd.h>

#define IMPATIENT .settings = {"FERRULE_CONNECT_TIMEOUT=1s", "UCX_KEEPALIVE_INTERVAL=1s"}
#define PAST_PATIENCE 2.0

enum {
    MESSAGES = 6
};

typedef enum {
    FLUSH,
    CLOSE,
    DESTROY
} farewell;

/* The sends complete, and their bytes exist nowhere but in the library's own copy. */
static void lose_completed_sends(role *me, bool peer_sees_reset)
{
    silence_cable(me, 0);
    for (unsigned i = 0; i < MESSAGES; i++)
        send_message(me, 1000 + i, TAG + i);
    if (peer_sees_reset)
        restore_cable(me, 0);
    check(reset_connections() > 0);
    if (!peer_sees_reset)
        restore_cable(me, 0);
}

static void expect_lost_sends(role *me)
{
    for (unsigned i = 0; i < MESSAGES; i++)
        finish_receive(me, post_receive(me->worker, 2000, 0, ANY), 1000 + i, TAG + i);
}

/* The receiver makes no call from before the fault until the sender's process has ended. */
static void send_and_exit(role *me, int sender, farewell how, bool peer_sees_reset)
{
    idle_barrier(me);
    if (me->rank == sender) {
        lose_completed_sends(me, peer_sees_reset);
        if (how == FLUSH)
            flush_endpoint(me);
        else if (how == CLOSE)
            close_endpoint(me, me->ep, 0);
        else
            shut_down(me);
        take_resumes();
        leave(me);
    }
    await_exit(sender);
    expect_lost_sends(me);
    settle(me);
    ucp_tag_recv_info_t info;
    check(!ucp_tag_probe_nb(me->worker, 0, ANY, 0, &info));
    shut_down(me);
    take_output(); /* which may say that the link has resumed, and that the peer is lost */
}

static void send_by_address_and_exit(role *me, int sender, farewell how, bool peer_sees_reset)
{
    build_hosts(me, 1);
    connect_by_address(me);
    send_and_exit(me, sender, how, peer_sees_reset);
}

TEST(a_flush_to_an_idle_peer_ends, HOSTS)
{
    send_by_address_and_exit(me, 0, FLUSH, true);
}

TEST(a_flush_ends_though_the_peer_saw_no_reset, WATCHFUL_HOSTS)
{
    send_by_address_and_exit(me, 1, FLUSH, false);
}

TEST(a_close_to_an_idle_peer_ends, WATCHFUL_HOSTS)
{
    send_by_address_and_exit(me, 1, CLOSE, true);
}

TEST(a_close_ends_though_the_peer_saw_no_reset, HOSTS)
{
    send_by_address_and_exit(me, 0, CLOSE, false);
}

TEST(destroying_the_worker_sends_again_what_was_lost, HOSTS)
{
    send_by_address_and_exit(me, 0, DESTROY, true);
}

TEST(a_client_flushes_to_an_idle_server, WATCHFUL_HOSTS)
{
    build_hosts(me, 1);
    connect_by_listener(me, "10.1.0.2", "10.1.0.2", false);
    send_and_exit(me, CLIENT, FLUSH, true);
}

TEST(a_server_flushes_to_an_idle_client, WATCHFUL_HOSTS)
{
    build_hosts(me, 1);
    connect_by_listener(me, "10.1.0.2", "10.1.0.2", false);
    send_and_exit(me, SERVER, FLUSH, true);
}

/* Each reset leaves another connection in the idle peer's queue, with a part of the stream. */
TEST(an_idle_peer_pieces_together_many_connections, HOSTS)
{
    build_hosts(me, 1);
    connect_by_address(me);
    idle_barrier(me);
    for (unsigned i = 0; i < 20 && me->rank == SENDER; i++) {
        send_message(me, 1000 + i, TAG + i);
        if (i % 3)
            flush_endpoint(me);
        check(reset_connections() > 0);
        flush_endpoint(me);
    }
    idle_barrier(me);
    for (unsigned i = 0; i < 20 && me->rank == RECEIVER; i++)
        finish_receive(me, post_receive(me->worker, 2000, 0, ANY), 1000 + i, TAG + i);
    barrier(me);
    exchange_typical_messages(me);
    part(me);
    check(take_resumes() >= 1);
}

/* The stopped end has a transfer of its own half done, and so has the other. */
static void wait_for_stopped_peer(role *me, int stopped)
{
    transfer receiving = post_receive(me->worker, 16 * MIB, TAG + 1, EXACT);
    transfer sending = start_send(me->ep, 16 * MIB, TAG + 1);
    for (int i = 0; i < 4; i++) {
        ucp_worker_progress(me->worker);
        idle_barrier(me);
    }
    if (me->rank == stopped) {
        raise(SIGSTOP);
    } else {
        check(reset_connections() > 0);
        transfer late = start_sync_send(me->ep, SMALL, TAG + 2);
        for (double end = seconds_now() + PAST_PATIENCE; seconds_now() < end; usleep(1000))
            ucp_worker_progress(me->worker);
        check_equal(me->failure.calls, 0);
        check(is_pending(late.request));
        while (is_pending(late.request)) { /* a slow peer may not yet have stopped itself */
            check(kill(pid_of(stopped), SIGCONT) == 0);
            progress(me);
        }
        finish_send(me, late);
    }
    if (me->rank == stopped)
        expect_message(me, SMALL, TAG + 2);
    finish_receive(me, receiving, 16 * MIB, TAG + 1);
    finish_send(me, sending);
    part(me);
    check(take_resumes() >= 1);
}

TEST(a_stopped_server_is_waited_for, WATCHFUL_HOSTS, IMPATIENT)
{
    build_hosts(me, 1);
    connect_by_listener(me, "10.1.0.2", "10.1.0.2", true);
    wait_for_stopped_peer(me, SERVER);
}

TEST(a_stopped_client_is_waited_for, WATCHFUL_HOSTS, IMPATIENT)
{
    build_hosts(me, 1);
    connect_by_listener(me, "10.1.0.2", "10.1.0.2", false);
    wait_for_stopped_peer(me, CLIENT);
}

/* A fixed port must be probed, and the probe goes unanswered for as long as the peer is stopped. */
TEST(a_stopped_peer_on_a_fixed_port_is_waited_for, WATCHFUL_HOSTS,
     .settings = {"FERRULE_CONNECT_TIMEOUT=1s", "UCX_TCP_PORT_RANGE=7000"})
{
    build_hosts(me, 1);
    connect_by_address(me);
    wait_for_stopped_peer(me, 0);
}

/* The time limit runs from when a worker learns of the reset, not from when it happened. */
TEST(both_ends_compute_for_longer_than_the_time_limit, WATCHFUL_HOSTS, IMPATIENT)
{
    build_hosts(me, 1);
    connect_by_address(me);
    idle_barrier(me);
    if (me->rank == SENDER) {
        lose_completed_sends(me, true);
        ucp_worker_progress(me->worker); /* which may leave the resuming half done */
    }
    idle_barrier(me);
    usleep((useconds_t)(PAST_PATIENCE * 1e6));
    if (me->rank == RECEIVER)
        expect_lost_sends(me);
    barrier(me);
    exchange_typical_messages(me);
    part(me);
    check(take_resumes() >= 1);
}
