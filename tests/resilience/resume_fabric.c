/* A link over libfabric outlives the TCP connection that controls it. */
#include "hosts.h"

enum {
    FIRST_PORT = 7000 /* and the next: known ports tell these connections from the provider's own */
};

#define KNOWN_PORTS .settings = {"UCX_TCP_PORT_RANGE=7000-7001"}

static void reset_control_connection(role *me)
{
    idle_barrier(me);
    if (me->rank == 0)
        check(reset_connections_at(FIRST_PORT) + reset_connections_at(FIRST_PORT + 1) > 0);
    idle_barrier(me);
}

TEST(the_control_connection_is_reset, WATCHFUL_HOSTS, KNOWN_PORTS)
{
    build_hosts(me, 0);
    connect_by_address(me);
    start_mixture(me, LONG_MIXTURE);
    reset_control_connection(me);
    mix_until(me, has_logged("resumed"));
    mix(me);
    end_mixture(me);
    check_transport(me->ep, "ofi");
    part(me);
    check_equal(take_resumes(), 1);
}

TEST(a_death_is_still_noticed_afterwards, WATCHFUL_HOSTS, KNOWN_PORTS)
{
    build_hosts(me, 0);
    connect_by_address(me);
    reset_control_connection(me);
    progress_until(me, has_logged("resumed"));
    barrier(me);
    check_equal(me->failure.calls, 0);
    take_line("resumed");
    idle_barrier(me);
    if (me->rank == 1)
        kill_role(1);
    double since = seconds_now();
    progress_until(me, me->failure.calls);
    check_within(5, since);
    check_status(me->failure.status, UCS_ERR_ENDPOINT_TIMEOUT);
}
