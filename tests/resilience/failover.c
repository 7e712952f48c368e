/* Two cables join the hosts, and the one in use fails. No message is long enough to be striped. */
#include "hosts.h"
#include "sleep.h"

/* Far below the 80 s after which a silent peer is given up. The real pauses are for benchmarks. */
#define PROMPT 10

static int cable_in_use(role *me)
{
    size_t before[] = {bytes_sent_on(0), bytes_sent_on(1)};
    transfer sending = start_sync_send(me->ep, MEDIUM, TAG);
    expect_message(me, MEDIUM, TAG);
    finish_send(me, sending);
    barrier(me);
    return bytes_sent_on(1) - before[1] > bytes_sent_on(0) - before[0];
}

static void silence_both_ways(role *me, int cable)
{
    silence_cable(me, cable);
}

static void silence_one_way(role *me, int cable)
{
    if (me->rank == 1)
        silence_cable(me, cable);
}

static void unplug(role *me, int cable)
{
    if (me->rank == 0)
        shell("ip link set wire%d down", cable);
}

static void remove_cable(role *me, int cable)
{
    if (me->rank == 1)
        shell("ip link delete wire%d", cable);
}

static double cause(role *me, void (*fault)(role *me, int cable), int cable)
{
    idle_barrier(me);
    fault(me, cable);
    idle_barrier(me);
    return seconds_now();
}

static void survive(role *me, void (*fault)(role *me, int cable))
{
    start_mixture(me, SHORT_MIXTURE);
    mix(me);
    double since = cause(me, fault, cable_in_use(me));
    for (int round = 0; round < 10; round++)
        mix(me);
    check_within(PROMPT, since);
    end_mixture(me);
    await_connections(me, 1);
    part(me);
    check(take_resumes() >= 1);
}

static void connect_over_two_cables(role *me)
{
    build_hosts(me, 2);
    connect_by_address(me);
}

TEST(the_path_goes_silent, HOSTS)
{
    connect_over_two_cables(me);
    survive(me, silence_both_ways);
}

TEST(the_path_goes_silent_one_way, WATCHFUL_HOSTS)
{
    connect_over_two_cables(me);
    survive(me, silence_one_way);
}

TEST(the_interface_goes_down, WATCHFUL_HOSTS)
{
    connect_over_two_cables(me);
    survive(me, unplug);
}

TEST(the_interface_is_removed, WATCHFUL_HOSTS)
{
    connect_over_two_cables(me);
    survive(me, remove_cable);
}

TEST(the_address_of_the_listener_goes_down, WATCHFUL_HOSTS)
{
    build_hosts(me, 2);
    connect_by_listener(me, "10.1.0.2", "10.1.0.2", false);
    survive(me, unplug);
}

/* Only the sender can notice, and its send has completed. */
TEST(a_sleeping_sender_leaves_a_silent_path, WATCHFUL_HOSTS)
{
    connect_over_two_cables(me);
    double since = cause(me, silence_both_ways, cable_in_use(me));
    if (me->rank == SENDER)
        send_message(me, SMALL, TAG);
    transfer receiving = post_receive(me->worker, SMALL, TAG, EXACT);
    sleep_until(me, !is_pending(receiving.request));
    finish_receive(me, receiving, SMALL, TAG);
    if (me->rank == RECEIVER)
        send_message(me, SMALL, TAG);
    check_within(PROMPT, since);
    part(me);
    check(take_resumes() >= 1);
}

TEST(the_link_moves_there_and_back, WATCHFUL_HOSTS)
{
    connect_over_two_cables(me);
    for (int i = 0; i < 3; i++) {
        int cable = cable_in_use(me);
        cause(me, unplug, cable);
        check_equal(cable_in_use(me), !cable);
        if (me->rank == 0)
            shell("ip link set wire%d up", cable);
        await_cable(cable);
    }
    part(me);
    check(take_resumes() >= 1);
}

/* A reader that is only slow closes its window, which is no reason to leave the path. */
TEST(a_peer_that_does_not_read_is_no_silent_path, WATCHFUL_HOSTS)
{
    const size_t count = 1000;
    connect_over_two_cables(me);
    transfer *sends = scratch(count * sizeof *sends);
    idle_barrier(me);
    if (me->rank == SENDER) {
        for (size_t i = 0; i < count; i++)
            sends[i] = start_send(me->ep, MEDIUM, TAG + i);
        progress_for(me, 2.5);
        check(is_pending(sends[count - 1].request));
    }
    idle_barrier(me);
    for (size_t i = 0; i < count; i++) {
        if (me->rank == SENDER)
            finish_send(me, sends[i]);
        else
            expect_message(me, MEDIUM, TAG + i);
    }
    await_connections(me, 1);
    part(me);
    check_text(take_output(), "");
}

TEST(an_interface_that_is_not_allowed_is_no_way_out, WATCHFUL_HOSTS,
     .settings = {"UCX_NET_DEVICES=wire0", "UCX_KEEPALIVE_INTERVAL=1s",
                  "FERRULE_CONNECT_TIMEOUT=1s"})
{
    connect_over_two_cables(me);
    cause(me, unplug, 0);
    send_message(me, SMALL, TAG);
    progress_until(me, me->failure.calls);
    check_status(me->failure.status, UCS_ERR_ENDPOINT_TIMEOUT);
    shut_down(me);
    take_line("lost the peer");
}
