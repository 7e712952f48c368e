/* Choosing libfabric, falling back from it, and what loading it does to the process. */
#include "measure.h"
#include "messages.h"
#include "sandbox.h"
#include "server.h"
#include "sleep.h"
#include "surroundings.h"
#include "window.h"

#include <stdlib.h>
#include <unistd.h>

TEST(libfabric_leaves_signals_code_and_the_environment_alone, BY_HAND, .settings = {"UCX_TLS=ofi"})
{
    process_state before = observe_process();
    connect_and_exchange(me, "ofi");
    check(is_mapped("libfabric"));
    check_process(&before);
    shut_down(me);
    check_process(&before);
    check(is_mapped("ferrule_ofi.so"));
}

TEST(a_software_provider_is_never_chosen_unasked, BY_HAND, .settings = {"UCX_TLS=rc,tcp"})
{
    pretend_hardware("mlx5_0");
    connect_and_exchange(me, "tcp");
    check_contains(take_line("falling back to TCP"), "no usable provider for RDMA");
}

TEST(shared_memory_still_comes_first, BY_HAND, .settings = {"UCX_TLS=ofi,sm,tcp"})
{
    connect_and_exchange(me, "posix");
}

TEST(an_unknown_provider_is_an_error, BY_HAND, .settings = {"UCX_TLS=ofi", "FI_PROVIDER=absent"})
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    check_status(ucp_init(&params, NULL, &me->context), UCS_ERR_NO_DEVICE);
    take_line("no usable provider with FI_PROVIDER=absent");
}

/* Falling back */

static void exchange_by_listener_too(role *me, const char *transport)
{
    connect_and_exchange(me, transport);
    connect_through_listener(me);
    exchange_typical_messages(me);
    check_transport(me->ep, transport);
    barrier(me);
    close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
}

TEST(a_server_without_the_fabric_is_reached_by_tcp, BY_HAND)
{
    setenv("UCX_TLS", me->rank == 0 ? "ofi,tcp" : "tcp", 1);
    exchange_by_listener_too(me, "tcp");
}

TEST(a_client_without_the_fabric_is_reached_by_tcp, BY_HAND)
{
    setenv("UCX_TLS", me->rank == 1 ? "ofi,tcp" : "tcp", 1);
    exchange_by_listener_too(me, "tcp");
}

static void use_different_providers(const role *me)
{
    setenv("FI_PROVIDER", me->rank == 0 ? "tcp" : "udp", 1);
}

TEST(peers_with_different_providers_use_tcp, BY_HAND, .settings = {"UCX_TLS=ofi,tcp"})
{
    use_different_providers(me);
    exchange_by_listener_too(me, "tcp");
}

static void expect_unreachable(role *me, const char *cause)
{
    open_worker(me);
    exchange_addresses(me);
    if (me->rank == SENDER) {
        ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                  .address = me->addresses[me->peer]};
        ucp_ep_h ep;
        ucs_status_t status = ucp_ep_create(me->worker, &params, &ep);
        if (status == UCS_OK)
            status = finish(me, ucp_tag_send_nbx(ep, "", 1, TAG, &no_options));
        check_status(status, UCS_ERR_UNREACHABLE);
        take_line(cause);
    }
}

TEST(without_tcp_different_providers_are_an_error, BY_HAND, .settings = {"UCX_TLS=ofi"})
{
    use_different_providers(me);
    expect_unreachable(me, "UCX_TLS at one end leaves out tcp");
}

TEST(a_port_for_tethers_carries_no_frames, BY_HAND)
{
    setenv("UCX_TLS", me->rank == SENDER ? "tcp" : "ofi", 1);
    expect_unreachable(me, "it does not offer TCP");
}

/* Two hosts */

#define TWO_HOSTS(transports)                                                                      \
    BY_HAND, .peer_errors = true, .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP, .seconds = 60, \
             .settings = {"UCX_TLS=" transports, "UCX_KEEPALIVE_INTERVAL=1s",                      \
                          "UCX_TCP_PORT_RANGE=7000-7009", "UCX_NET_DEVICES=wire"}

TEST(a_fabric_that_does_not_reach_gives_way_to_tcp, TWO_HOSTS("ofi,tcp"))
{
    become_hosts(me);
    shell("nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }; "
          "add rule ip wall in tcp dport != 7000-7009 tcp sport != 7000-7009 drop'");
    connect_and_exchange(me, "tcp");
    check_contains(take_output(), "the fabric does not reach it");
}

TEST(a_busy_peer_is_waited_for_and_a_lost_one_is_not, TWO_HOSTS("ofi"))
{
    become_hosts(me);
    open_worker(me);
    exchange_addresses(me);
    if (me->rank == RECEIVER)
        sleep(5); /* longer than an unanswered keepalive is borne */
    me->ep = connect_to(me, me->peer);
    exchange_typical_messages(me);
    check_transport(me->ep, "ofi");
    barrier(me);

    drop_packets_to(me->rank == 0 ? "10.1.0.2" : "10.1.0.1", "wire");
    idle_barrier(me);
    double since = seconds_now();
    transfer sending = start_send(me->ep, LARGE, TAG);
    sleep_until(me, me->failure.calls);
    check_within(10, since);
    check_status(finish(me, sending.request), UCS_ERR_ENDPOINT_TIMEOUT);
    free(sending.buffer);
    check_contains(take_output(), "lost the peer");
    close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
}

TEST(large_transfers_are_the_fabrics_own_copies, BY_HAND,
     .features = UCP_FEATURE_TAG | REMOTE_MEMORY,
     .settings = {"UCX_TLS=ofi", "UCX_LOG_LEVEL=debug"})
{
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    window shared = open_window(me, USER_MEMORY, 3 * MIB);
    if (me->rank == SENDER) {
        send_message(me, MIB, TAG);
        await(me, start_put(me, &shared, 0, pattern(2 * MIB, TAG), 2 * MIB));
        await(me, start_get(me, &shared, 0, blank(3 * MIB), 3 * MIB));
        const char *log = take_output();
        check_contains(log, "the fabric writes 1048576 bytes");
        check_contains(log, "the fabric writes 2097152 bytes");
        check_contains(log, "the fabric reads 3145728 bytes");
    } else {
        expect_message(me, MIB, TAG);
    }
    close_window(me, &shared);
    shut_down(me);
    take_output();
}
