/* Connections are reset under traffic, and the application sees only a pause. */
#include "hosts.h"
#include "sleep.h"

#define MANY_RESETS .seconds = 180

static void survive_resets(role *me, unsigned resets)
{
    double since = seconds_now();
    start_mixture(me, LONG_MIXTURE);
    mix_through_resets(me, resets);
    end_mixture(me);
    part(me);

    /* The first line, one in ten seconds after that, and perhaps one at the end. */
    unsigned lines = take_resumes();
    check(lines >= 1 && lines <= 2 + (seconds_now() - since) / 10);
}

TEST(a_thousand_resets_between_hosts, HOSTS, MANY_RESETS)
{
    build_hosts(me, 1);
    connect_by_address(me);
    survive_resets(me, 1000);
}

TEST(resets_within_a_host, WATCHFUL_HOSTS, MANY_RESETS)
{
    build_hosts(me, 0);
    connect_by_address(me);
    survive_resets(me, 200);
}

TEST(resets_with_a_choice_of_addresses, WATCHFUL_HOSTS, MANY_RESETS)
{
    build_hosts(me, 2);
    connect_by_address(me);
    survive_resets(me, 200);
}

TEST(resets_with_a_fixed_port, WATCHFUL_HOSTS, MANY_RESETS, .settings = {"UCX_TCP_PORT_RANGE=7000"})
{
    build_hosts(me, 1);
    connect_by_address(me);
    survive_resets(me, 100);
}

TEST(resets_of_an_endpoint_from_a_listener, WATCHFUL_HOSTS, MANY_RESETS)
{
    build_hosts(me, 1);
    connect_by_listener(me, "0.0.0.0", "10.1.0.2", true);
    survive_resets(me, 100);
}

TEST(resets_after_the_listener_has_gone, WATCHFUL_HOSTS, MANY_RESETS)
{
    build_hosts(me, 1);
    connect_by_listener(me, "10.1.0.2", "10.1.0.2", false);
    survive_resets(me, 100);
}

/* It drops the packet and resets only its sender, so the other end thinks that all is well. */
TEST(a_firewall_resets_connections, WATCHFUL_HOSTS, MANY_RESETS)
{
    build_hosts(me, 1);
    require_nftables();
    connect_by_address(me);
    start_mixture(me, LONG_MIXTURE);
    if (!try_shell("nft 'add table ip wall;"
                   "add chain ip wall in { type filter hook input priority 0; };"
                   "add rule ip wall in tcp flags & (syn | rst) == 0 numgen inc mod %d == 40"
                   " reject with tcp reset'",
                   me->rank == 0 ? 101 : 157))
        skip_test("this needs nftables' numgen and reject");
    for (int round = 0; round < 100; round++)
        mix(me);
    shell("nft delete table ip wall");
    end_mixture(me);
    part(me);
    check(take_resumes() >= 1);
}

static void reset_at(role *me, int rank)
{
    idle_barrier(me);
    if (me->rank == rank)
        check(reset_connections() > 0);
    idle_barrier(me);
}

TEST(one_reset_takes_one_line_at_each_end, WATCHFUL_HOSTS)
{
    build_hosts(me, 1);
    connect_by_address(me);
    check_text(take_output(), "");
    reset_at(me, 0);
    exchange_typical_messages(me);
    part(me);
    check_contains(take_line("resumed"), me->rank == 0 ? "10.1.0.2" : "10.1.0.1");
}

TEST(later_resets_are_counted_in_one_line, WATCHFUL_HOSTS, .seconds = 60)
{
    build_hosts(me, 1);
    connect_by_address(me);
    start_mixture(me, SHORT_MIXTURE);
    for (int i = 0; i < 8; i++) {
        reset_at(me, i % 2);
        mix(me);
    }
    take_line("resumed");

    progress_for(me, 10); /* for which that line silences the others */
    reset_at(me, 0);
    mix(me);
    end_mixture(me);
    part(me);
    unsigned lines = take_resumes();
    check(lines >= 1 && lines <= 2);
}

TEST(one_socket_is_left_when_both_ends_have_dialled, WATCHFUL_HOSTS)
{
    build_hosts(me, 2);
    connect_by_address(me);
    await_connections(me, 1);
    footprint before = measure_footprint();
    start_mixture(me, SHORT_MIXTURE);
    for (int i = 0; i < 20; i++) {
        reset_at(me, i % 2);
        mix(me);
    }
    end_mixture(me);
    await_connections(me, 1);
    await_footprint(me, before);
    part(me);
    check(take_resumes() >= 1);
}

TEST(resets_take_no_more_and_more_memory, WATCHFUL_HOSTS, MANY_RESETS)
{
    build_hosts(me, 1);
    connect_by_address(me);
    start_mixture(me, SHORT_MIXTURE);
    mix_through_resets(me, 50);
    await_connections(me, 1);
    footprint before = measure_footprint();
    mix_through_resets(me, 200);
    await_footprint(me, before);
    check(measure_footprint().heap < before.heap + 512 * KIB);
    end_mixture(me);
    part(me);
    check(take_resumes() >= 1);
}

TEST(several_endpoints_resume_each_as_itself, WATCHFUL_HOSTS)
{
    build_hosts(me, 1);
    ucp_ep_h endpoints[5];
    for (size_t i = 0; i < LENGTH(endpoints); i++) {
        connect_by_address(me);
        endpoints[i] = me->ep;
    }
    const ucp_request_param_t whole = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags = UCP_STREAM_RECV_FLAG_WAITALL};
    char *buffer = blank(MEDIUM);
    for (size_t round = 0, length; round < 4; round++) {
        reset_at(me, (int)round % 2);
        for (size_t i = 0; i < LENGTH(endpoints); i++)
            abandon(ucp_stream_send_nbx(endpoints[i], pattern(MEDIUM, round * 10 + i), MEDIUM,
                                        &no_options));
        for (size_t i = 0; i < LENGTH(endpoints); i++) {
            await(me, ucp_stream_recv_nbx(endpoints[i], buffer, MEDIUM, &length, &whole));
            check_pattern(buffer, MEDIUM, round * 10 + i);
        }
        barrier(me);
    }
    await_connections(me, LENGTH(endpoints));
    part(me);
    check(take_resumes() >= 1);
}

/* Neither end has a timer of its own, so each step of the resuming must wake one of them. */
TEST(workers_that_sleep_are_woken_to_resume, WATCHFUL_HOSTS)
{
    build_hosts(me, 1);
    connect_by_address(me);
    for (unsigned round = 0; round < 8; round++) {
        size_t size = round % 4 < 2 ? SMALL : LARGE;
        transfer receiving = post_receive(me->worker, size, TAG + round, EXACT);
        arm(me);
        reset_at(me, (int)round % 2);
        transfer sending = start_sync_send(me->ep, size, TAG + round);
        sleep_until(me, !is_pending(receiving.request) && !is_pending(sending.request));
        finish_receive(me, receiving, size, TAG + round);
        finish_send(me, sending);
        barrier(me);
    }
    part(me);
    check(take_resumes() >= 1);
}
