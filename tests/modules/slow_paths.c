/* A host that has a card says why a peer on another host is reached by TCP, once for each cause. */
#include "measure.h"
#include "messages.h"
#include "mock.h"
#include "sandbox.h"
#include "server.h"
#include "surroundings.h"

#include <arpa/inet.h>
#include <stdlib.h>

/* The cable is the card, unless a test names another. */
static void become_hosts_with(role *me, const char *card)
{
    become_hosts(me);
    shell("until ip link show wire | grep -q 'state UP'; do sleep 0.05; done");
    pretend_hardware(card);
}

static void send_one_way(role *me, int from)
{
    if (me->rank == from) {
        send_message(me, SMALL, TAG);
        check_transport(me->ep, "tcp");
    } else {
        expect_message(me, SMALL, TAG);
    }
    barrier(me);
}

static void part(role *me)
{
    barrier(me);
    if (me->ep)
        close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
    barrier(me);
    shut_down(me);
}

/* Each time with a new context and worker, so that only the process can remember. */
static void talk_thrice(role *me, int from)
{
    for (int i = 0; i < 3; i++) {
        open_worker(me);
        exchange_addresses(me);
        me->ep = me->rank == from ? connect_to(me, me->peer) : NULL;
        send_one_way(me, from);
        part(me);
    }
}

static void talk_through_listener(role *me)
{
    struct sockaddr_in address = {AF_INET, htons(7000), {inet_addr("10.1.0.2")}, {0}};
    ucs_sock_addr_t place = {(struct sockaddr *)&address, sizeof address};
    open_worker(me);
    server *listening = me->rank == SERVER ? start_server_at(me, place) : NULL;
    barrier(me);
    if (listening) {
        me->ep = answer(me, next_request(me, listening), &me->failure);
        ucp_listener_destroy(listening->listener);
    } else {
        ucp_ep_params_t params = client_params(me, 0, &me->failure);
        params.sockaddr = place;
        check_ok(ucp_ep_create(me->worker, &params, &me->ep));
    }
    send_one_way(me, CLIENT);
    part(me);
}

/* The other end has chosen TCP on purpose, and must say nothing. */
static void leave_fabric_to(role *me, int rank)
{
    become_hosts_with(me, "wire");
    if (me->rank != rank)
        setenv("UCX_TLS", "tcp", 1);
}

static void expect_warning_at(const role *me, int rank, const char *cause)
{
    if (me->rank == rank)
        check_contains(take_line(cause), "WARN");
}

#define NO_FABRIC "and for any like it: it does not offer the fabric"

TEST(calling_a_peer_without_the_fabric, BY_HAND)
{
    leave_fabric_to(me, 0);
    talk_thrice(me, 0);
    expect_warning_at(me, 0, NO_FABRIC);
    check(!is_mapped("libfabric"));
}

TEST(being_called_by_one, BY_HAND)
{
    leave_fabric_to(me, 0);
    talk_thrice(me, 1);
    expect_warning_at(me, 0, NO_FABRIC);
}

TEST(a_server_without_the_fabric, BY_HAND)
{
    leave_fabric_to(me, CLIENT);
    talk_through_listener(me);
    expect_warning_at(me, CLIENT, NO_FABRIC);
}

TEST(a_client_without_the_fabric, BY_HAND)
{
    leave_fabric_to(me, SERVER);
    talk_through_listener(me);
    expect_warning_at(me, SERVER, NO_FABRIC);
}

TEST(a_peer_with_another_provider, BY_HAND, .settings = {"UCX_TLS=ofi,tcp"})
{
    mock.mask = NULL;
    become_hosts_with(me, "wire");
    setenv("FI_PROVIDER", me->rank == 0 ? "tcp" : "udp", 1);
    talk_thrice(me, 0);
    talk_thrice(me, 1);
    take_line("it uses another libfabric provider");
}

TEST(a_card_that_will_not_open_is_named_at_both_ends, BY_HAND, .settings = {"UCX_NET_DEVICES=wire"})
{
    become_hosts_with(me, "wire");
    mock.broken_card = me->rank == 0 ? "wire" : NULL;
    talk_thrice(me, 0);
    talk_thrice(me, 1);
    take_line(me->rank == 0 ? "cannot open wire: Permission denied" : "would not open at its end");
}

TEST(net_devices_that_names_only_an_interface, BY_HAND, .settings = {"UCX_NET_DEVICES=wire"})
{
    become_hosts_with(me, "mlx5_0");
    talk_through_listener(me);
    take_line("falling back to TCP: left out by UCX_NET_DEVICES");
    talk_thrice(me, 0);
}

static void set_port(const char *file, const char *text)
{
    shell("cd /sys/class/infiniband/mlx5_0; mkdir -p device ports/1; echo %s >ports/1/%s", text,
          file);
}

TEST(a_card_that_is_down, BY_HAND)
{
    become_hosts_with(me, "mlx5_0");
    set_port("state", "1: DOWN");
    talk_thrice(me, 0);
    take_line("falling back to TCP: the ports of its cards are down");
    check(!is_mapped("libfabric"));
}

TEST(a_card_without_an_ip_address, BY_HAND)
{
    mock.mask = NULL;
    become_hosts_with(me, "mlx5_0");
    set_port("link_layer", "InfiniBand");
    talk_thrice(me, 0);
    talk_thrice(me, 1);
    take_line("mlx5_0 has no IP address, which verbs needs");
}

TEST(a_host_without_a_card_says_nothing, BY_HAND)
{
    become_hosts_with(me, NULL);
    talk_thrice(me, 0);
    check_text(take_output(), "");
}

TEST(nor_does_one_whose_peer_is_on_the_same_host, BY_HAND)
{
    pretend_hardware("mlx5_0");
    setenv("UCX_TLS", me->rank == 0 ? "ib,tcp" : "tcp", 1);
    talk_thrice(me, 0);
    talk_thrice(me, 1);
    check_text(take_output(), "");
}
