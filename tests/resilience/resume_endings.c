/* What a link must not resume from: a dead peer, its successor, or the loss of every path. */
#include "hosts.h"

#include <stdlib.h>
#include <unistd.h>

/* Far below FERRULE_CONNECT_TIMEOUT, which is what waiting for the peer to come back would take. */
#define PROMPT 5

enum {
    SURVIVOR,
    VICTIM
};

/* `waiting` is a synchronous send that the peer has not received. */
static void expect_loss(role *me, transfer waiting, ucs_status_t status, double limit)
{
    double since = seconds_now();
    progress_until(me, me->failure.calls);
    check_within(limit, since);
    check_status(me->failure.status, status);
    check(!is_pending(waiting.request));
    check_is_disconnection(finish(me, waiting.request));
    free(waiting.buffer);
    await_connections(me, 0);
    close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
    check_equal(me->failure.calls, 1);
    check_equal(count_occurrences(take_output(), "lost the peer"), 1);
}

/* The kernel resets a connection that is closed with data unread, just as a fault would. */
static void kill_with_unread_data(role *me, int survivor, bool resuming, ucs_status_t status,
                                  double limit)
{
    idle_barrier(me);
    if (me->rank != survivor)
        pause();
    transfer waiting = start_sync_send(me->ep, MEDIUM, TAG);
    progress_for(me, 0.02);
    if (resuming) {
        check(reset_connections() > 0);
        progress_for(me, 0.05);
    }
    check_equal(me->failure.calls, 0);
    kill_role(me->peer);
    await_exit(me->peer);
    expect_loss(me, waiting, status, limit);
}

TEST(a_peer_is_killed_with_data_unread, WATCHFUL_HOSTS)
{
    build_hosts(me, 1);
    connect_by_address(me);
    kill_with_unread_data(me, SURVIVOR, false, UCS_ERR_ENDPOINT_TIMEOUT, PROMPT);
}

TEST(a_client_is_killed_with_data_unread, WATCHFUL_HOSTS)
{
    build_hosts(me, 1);
    connect_by_listener(me, "10.1.0.2", "10.1.0.2", false);
    kill_with_unread_data(me, SERVER, false, UCS_ERR_CONNECTION_RESET, PROMPT);
}

TEST(a_server_is_killed_with_data_unread, WATCHFUL_HOSTS)
{
    build_hosts(me, 1);
    connect_by_listener(me, "10.1.0.2", "10.1.0.2", true);
    kill_with_unread_data(me, CLIENT, false, UCS_ERR_CONNECTION_RESET, PROMPT);
}

TEST(a_peer_is_killed_while_the_link_resumes, WATCHFUL_HOSTS)
{
    build_hosts(me, 2);
    connect_by_address(me);
    kill_with_unread_data(me, SURVIVOR, true, UCS_ERR_ENDPOINT_TIMEOUT, PROMPT);
}

TEST(a_peer_is_killed_while_it_is_probed, WATCHFUL_HOSTS, .settings = {"UCX_TCP_PORT_RANGE=7000"})
{
    build_hosts(me, 1);
    connect_by_address(me);
    kill_with_unread_data(me, SURVIVOR, true, UCS_ERR_ENDPOINT_TIMEOUT, PROMPT);
}

/* A port that is just closing may drop a SYN, which the kernel sends again after a second. */
TEST(a_lost_syn_does_not_delay_the_news, WATCHFUL_HOSTS)
{
    build_hosts(me, 1);
    require_nftables();
    connect_by_address(me);
    if (me->rank == VICTIM)
        drop_arriving("tcp flags == syn numgen inc mod 1000 == 0");
    kill_with_unread_data(me, SURVIVOR, false, UCS_ERR_ENDPOINT_TIMEOUT, 0.95);
}

/* An address that leads nowhere does not make up for a refusal at one that leads to the host. */
TEST(a_silent_second_address_does_not_delay_the_news, WATCHFUL_HOSTS)
{
    build_hosts(me, 2);
    silence_cable(me, 1);
    connect_by_address(me);
    kill_with_unread_data(me, SURVIVOR, false, UCS_ERR_ENDPOINT_TIMEOUT, PROMPT);
}

/* The peer's worker lives on and takes the redial, but no longer has the link. */
TEST(a_peer_closed_by_force_while_the_connection_was_down, WATCHFUL_HOSTS)
{
    build_hosts(me, 1);
    connect_by_listener(me, "10.1.0.2", "10.1.0.2", false);
    idle_barrier(me);
    if (me->rank == VICTIM) {
        silence_cable(me, 0);
        check(reset_connections() > 0);
        close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
        restore_cable(me, 0);
    }
    idle_barrier(me);
    if (me->rank == SURVIVOR)
        expect_loss(me, start_sync_send(me->ep, SMALL, TAG), UCS_ERR_CONNECTION_RESET, PROMPT);
    barrier(me);
    await_connections(me, 0);
    take_resumes();
}

/* A child that waits, and then takes the victim's place as a new process on its host. */
static void prepare_successor(role *me)
{
    fflush(NULL);
    pid_t parent = getpid(), child = fork();
    check(child >= 0);
    if (child > 0)
        return;
    alarm((unsigned)me->test->seconds); /* it outlives its parent, so the runner cannot end it */
    while (getppid() == parent)
        usleep(1000);
    await_exit(VICTIM);
    open_worker(me);
    server *listening = start_server_at(me, address_of("10.1.0.2", LISTENER_PORT));
    tell_value(me, SURVIVOR, 0);
    hear_value(me, SURVIVOR);

    ucp_tag_recv_info_t info;
    settle(me);
    tell_value(me, SURVIVOR, listening->arrived || ucp_tag_probe_nb(me->worker, 0, ANY, 0, &info));
    _exit(EXIT_SUCCESS);
}

/* The survivor sees only a reset, and by then another worker has both of the victim's ports. */
static void restart_peer(role *me, bool by_listener)
{
    build_hosts(me, 1);
    if (me->rank == VICTIM)
        prepare_successor(me);
    if (by_listener)
        connect_by_listener(me, "10.1.0.2", "10.1.0.2", true);
    else
        connect_by_address(me);
    idle_barrier(me);
    if (me->rank == VICTIM) {
        check(reset_connections() > 0);
        kill_role(VICTIM);
    }

    role idle = *me;
    idle.worker = NULL;
    hear_value(&idle, VICTIM);
    expect_loss(me, start_sync_send(me->ep, SMALL, TAG),
                by_listener ? UCS_ERR_CONNECTION_RESET : UCS_ERR_ENDPOINT_TIMEOUT, PROMPT);
    tell_value(me, VICTIM, 0);
    check_equal(hear_value(me, VICTIM), 0);
}

TEST(a_restarted_peer_is_not_the_old_one, WATCHFUL_HOSTS, .settings = {"UCX_TCP_PORT_RANGE=7000"})
{
    restart_peer(me, false);
}

TEST(a_restarted_server_is_not_the_old_one, WATCHFUL_HOSTS, .settings = {"UCX_TCP_PORT_RANGE=7000"})
{
    restart_peer(me, true);
}

static void reset_with_no_path(role *me)
{
    idle_barrier(me);
    silence_cable(me, 0);
    idle_barrier(me);
    check(reset_connections() > 0);
}

TEST(with_no_path_the_endpoint_fails_after_the_time_limit, WATCHFUL_HOSTS,
     .settings = {"FERRULE_CONNECT_TIMEOUT=1s"})
{
    build_hosts(me, 1);
    connect_by_address(me);
    reset_with_no_path(me);
    double since = seconds_now();
    expect_loss(me, start_sync_send(me->ep, SMALL, TAG), UCS_ERR_ENDPOINT_TIMEOUT, 10);
    check(seconds_now() - since > 0.9);
}

TEST(with_no_path_a_flush_fails_for_what_was_lost, HOSTS,
     .settings = {"FERRULE_CONNECT_TIMEOUT=1s"})
{
    build_hosts(me, 1);
    connect_by_address(me);
    idle_barrier(me);
    silence_cable(me, 0);
    idle_barrier(me);
    send_message(me, SMALL, TAG);
    check(reset_connections() > 0);
    check_status(finish(me, ucp_ep_flush_nbx(me->ep, &no_options)), UCS_ERR_ENDPOINT_TIMEOUT);
    shut_down(me);
    take_line("lost the peer");
}

TEST(a_forced_close_does_not_wait_for_a_path, WATCHFUL_HOSTS)
{
    build_hosts(me, 1);
    connect_by_address(me);
    reset_with_no_path(me);
    transfer waiting = start_sync_send(me->ep, LARGE, TAG);
    progress_for(me, 0.1);
    double since = seconds_now();
    close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
    check_status(finish(me, waiting.request), UCS_ERR_CANCELED);
    free(waiting.buffer);
    shut_down(me);
    check_within(PROMPT, since);
    check_equal(count_connections(), 0);
}

TEST(a_path_that_returns_in_time_is_resumed_on, WATCHFUL_HOSTS)
{
    build_hosts(me, 1);
    connect_by_address(me);
    idle_barrier(me);
    if (me->rank == 0)
        shell("ip link set wire0 down");
    idle_barrier(me);
    reset_connections();
    transfer sending = start_sync_send(me->ep, LARGE, TAG);
    progress_for(me, 0.5);
    if (me->rank == 0)
        shell("ip link set wire0 up");
    expect_message(me, LARGE, TAG);
    finish_send(me, sending);
    part(me);
    check_equal(take_resumes(), 1);
}
