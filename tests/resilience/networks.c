/* Hosts with odd networks. Each is a network namespace, and no packet leaves the test's own. */
#include "measure.h"
#include "messages.h"
#include "sandbox.h"
#include "server.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HOSTS .apart = true, .bare = true, .peer_errors = true

static void converse(role *me)
{
    transfer sending = start_sync_send(me->ep, MEDIUM, TAG);
    expect_message(me, MEDIUM, TAG);
    finish_send(me, sending);
    check_transport(me->ep, "tcp");
}

static void open_hosts(role *me)
{
    idle_barrier(me);
    open_worker(me);
    exchange_addresses(me);
}

static void hang_up(role *me)
{
    barrier(me);
    check_equal(me->failure.calls, 0);
    idle_barrier(me);
    shut_down(me);
}

static void find_each_other(role *me)
{
    idle_barrier(me);
    double since = seconds_now();
    open_hosts(me);
    me->ep = connect_to(me, me->peer);
    converse(me);
    check_within(2, since);
}

/* An interface that leads nowhere, as a container bridge with no containers does. */
static void add_dead_end(const char *name, const char *address)
{
    shell("ip link add %s type veth peer name %s-far; ip link set %s-far up;"
          "ip address add %s dev %s; ip link set %s up",
          name, name, name, address, name, name);
}

static void add_cable(role *me, const char *name, const char *subnet)
{
    idle_barrier(me);
    if (me->rank == 0)
        lay_cable(name, 0, 1);
    idle_barrier(me);
    shell("ip address add %s%d/24 dev %s; ip link set %s up", subnet, me->rank + 1, name, name);
}

static void start_with_dead_end(role *me, const char *address)
{
    enter_network_namespace();
    if (!try_shell("ip link add probe type veth peer name probe-far; ip link delete probe"))
        skip_test("this needs the ip command, and a kernel with veth devices");
    add_dead_end("docker0", address);
    idle_barrier(me);
}

TEST(both_hosts_have_the_same_bridge_address, HOSTS)
{
    start_with_dead_end(me, "172.17.0.1/16");
    add_cable(me, "wire", "10.1.0.");
    find_each_other(me);
    hang_up(me);
}

TEST(the_first_address_drops_packets, HOSTS)
{
    become_hosts(me);
    drop_packets_to(me->rank == 0 ? "10.1.0.2" : "10.1.0.1", "wire");
    add_cable(me, "spare", "10.2.0.");
    find_each_other(me);
    hang_up(me);
}

TEST(a_private_subnet_only_seems_to_be_shared, HOSTS)
{
    start_with_dead_end(me, me->rank == 0 ? "192.168.122.1/24" : "192.168.122.2/24");
    add_cable(me, "wire", "10.1.0.");
    find_each_other(me);
    hang_up(me);
}

/* With /proc hidden, a host cannot tell that the peer's bridge address leads back to itself. */
TEST(the_same_address_and_port_lead_back_to_the_caller, HOSTS,
     .settings = {"UCX_TCP_PORT_RANGE=7000"})
{
    start_with_dead_end(me, "172.17.0.1/16");
    add_cable(me, "wire", "10.1.0.");
    cover_folder("/proc", "", true);
    find_each_other(me);
    hang_up(me);
    leave(me);
}

enum {
    IMPOSTOR = 2
};

/* Rank 1 has 172.17.0.2, but from rank 0 that address leads to another worker, on the same port. */
static void build_hosts_with_impostor(role *me)
{
    if (me->rank == 1) {
        start_with_dead_end(me, "172.17.0.2/16");
    } else {
        enter_network_namespace();
        idle_barrier(me);
    }
    if (me->rank == 0) {
        lay_cable("bridge0", 0, IMPOSTOR);
        lay_cable("wire", 0, 1);
    }
    idle_barrier(me);
    if (me->rank != 1)
        shell("ip address add 172.17.0.%d/16 dev bridge0; ip link set bridge0 up",
              me->rank == 0 ? 1 : 2);
    if (me->rank != IMPOSTOR)
        shell("ip address add 10.1.0.%d/24 dev wire; ip link set wire up", me->rank + 1);
}

static void check_nothing_arrived(role *me)
{
    ucp_tag_recv_info_t info;
    settle(me);
    check(!ucp_tag_probe_nb(me->worker, 0, ANY, 0, &info));
}

TEST(the_same_address_and_port_lead_to_a_wrong_worker, HOSTS, .ranks = 3,
     .settings = {"UCX_TCP_PORT_RANGE=7000"})
{
    build_hosts_with_impostor(me);
    open_hosts(me);
    double since = seconds_now();
    if (me->rank == 0) {
        me->ep = connect_to(me, 1);
        finish_send(me, start_sync_send(me->ep, SMALL, TAG));
        check_within(2, since);
    } else if (me->rank == 1) {
        expect_message(me, SMALL, TAG);
    }
    barrier(me);
    check_nothing_arrived(me);
    hang_up(me);
}

TEST(the_only_address_leads_to_a_wrong_worker, HOSTS, .ranks = 3,
     .settings = {"UCX_TCP_PORT_RANGE=7000"})
{
    build_hosts_with_impostor(me);
    setenv("UCX_NET_DEVICES", me->rank == 1 ? "docker0" : "bridge0", 1);
    open_hosts(me);
    if (me->rank == 0) {
        me->ep = connect_to(me, 1);
        check(finish(me, ucp_tag_send_sync_nbx(me->ep, "", 1, TAG, &no_options)) != UCS_OK);
        progress_until(me, me->failure.calls);
        take_line("172.17.0.2:7000");
    }
    barrier(me);
    check_nothing_arrived(me);
}

static ucs_sock_addr_t socket_address(const char *ip, uint16_t port)
{
    struct sockaddr_in *v4 = scratch(sizeof *v4);
    *v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
    if (inet_pton(AF_INET, ip, &v4->sin_addr) == 1)
        return (ucs_sock_addr_t){(struct sockaddr *)v4, sizeof *v4};
    struct sockaddr_in6 *v6 = scratch(sizeof *v6);
    *v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
    check(inet_pton(AF_INET6, ip, &v6->sin6_addr) == 1);
    return (ucs_sock_addr_t){(struct sockaddr *)v6, sizeof *v6};
}

static void meet_at_listener(role *me, const char *listen_at, const char *call)
{
    if (me->rank == SERVER) {
        server *listening = start_server_at(me, socket_address(listen_at, 7100));
        barrier(me);
        me->ep = answer(me, next_request(me, listening), &me->failure);
        ucp_listener_destroy(listening->listener);
        return;
    }
    barrier(me);
    if (me->rank == CLIENT) {
        ucp_ep_params_t params = client_params(me, 0, &me->failure);
        params.sockaddr = socket_address(call, 7100);
        check_ok(ucp_ep_create(me->worker, &params, &me->ep));
    }
}

TEST(only_ipv6, HOSTS)
{
    become_hosts(me);
    if (!try_shell("ip -4 address flush dev wire; ip -4 address flush dev lo;"
                   "ip address add fd00::%d/64 dev wire nodad",
                   me->rank + 1))
        skip_test("this kernel has no IPv6");
    find_each_other(me);
    meet_at_listener(me, "::", "fd00::2");
    converse(me);
    hang_up(me);
}

TEST(ipv4_drops_packets_and_ipv6_works, HOSTS)
{
    become_hosts(me);
    drop_packets_to(me->rank == 0 ? "10.1.0.2" : "10.1.0.1", "wire");
    if (!try_shell("ip address add fd00::%d/64 dev wire nodad", me->rank + 1))
        skip_test("this kernel has no IPv6");
    find_each_other(me);
    hang_up(me);
}

/* `host` is the last part of each address: the same at both hosts, or one that seems reachable. */
static void add_many_interfaces(int host)
{
    shell("for i in $(seq 125); do"
          "  echo link add a$i type veth peer name b$i;"
          "  echo address add 172.20.$i.%d/24 dev a$i; echo link set a$i up;"
          "  echo address add 172.21.$i.%d/24 dev b$i; echo link set b$i up;"
          "done | ip -batch -",
          host, host);
}

TEST(the_first_of_250_interfaces_works, HOSTS)
{
    become_hosts(me);
    add_many_interfaces(1);
    find_each_other(me);
    hang_up(me);
}

TEST(the_last_of_250_interfaces_works, HOSTS)
{
    start_with_dead_end(me, "172.17.0.1/16");
    add_many_interfaces(1);
    add_cable(me, "wire", "10.1.0.");
    find_each_other(me);
    hang_up(me);
}

TEST(the_last_of_250_plausible_interfaces_works, HOSTS)
{
    start_with_dead_end(me, "172.17.0.1/16");
    add_many_interfaces(me->rank + 1);
    add_cable(me, "wire", "10.1.0.");
    find_each_other(me);
    hang_up(me);
}

/* Checks the near end of every TCP socket in this role's host, and returns how many there are. */
static unsigned check_sockets(bool listening, const char *ip, unsigned first, unsigned last)
{
    unsigned count = 0;
    for (int fd = 0; fd < 256; fd++) {
        struct sockaddr_in address = {0};
        int accepts;
        if (getsockname(fd, (void *)&address, &(socklen_t){sizeof address}) != 0 ||
            (address.sin_family != AF_INET && address.sin_family != AF_INET6) ||
            getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &accepts, &(socklen_t){sizeof accepts}) ||
            accepts != listening)
            continue;
        if (ip)
            check_text(inet_ntoa(address.sin_addr), ip);
        check(ntohs(address.sin_port) >= first && ntohs(address.sin_port) <= last);
        count++;
    }
    return count;
}

static void use_spare_cable(role *me, bool restricted)
{
    become_hosts(me);
    add_cable(me, "spare", "10.2.0.");
    if (restricted)
        setenv("UCX_NET_DEVICES", "spare", 1);
    find_each_other(me);
    if (restricted) {
        const char *own = me->rank == 0 ? "10.2.0.1" : "10.2.0.2";
        check_equal(check_sockets(true, own, 1, UINT16_MAX), 1);
        check(check_sockets(false, own, 1, UINT16_MAX) > 0);
    }
    hang_up(me);
}

TEST(both_hosts_name_a_device, HOSTS)
{
    use_spare_cable(me, true);
}

TEST(one_host_names_a_device, HOSTS)
{
    use_spare_cable(me, me->rank == 0);
}

TEST(the_named_device_does_not_exist, HOSTS, .settings = {"UCX_NET_DEVICES=absent0", "UCX_TLS=tcp"})
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context;
    check(ucp_init(&params, NULL, &context) != UCS_OK);
    check_contains(take_output(), "UCX_NET_DEVICES");
}

TEST(workers_listen_within_the_port_range, HOSTS, .settings = {"UCX_TCP_PORT_RANGE=7000-7002"})
{
    become_hosts(me);
    find_each_other(me);
    ucp_worker_h more[] = {create_worker(me->context, UCS_THREAD_MODE_SINGLE),
                           create_worker(me->context, UCS_THREAD_MODE_SINGLE)};
    check_equal(check_sockets(true, NULL, 7000, 7002), 3);

    ucp_worker_h one_too_many;
    check(ucp_worker_create(me->context, &(ucp_worker_params_t){0}, &one_too_many) != UCS_OK);
    take_line("UCX_TCP_PORT_RANGE=7000-7002");
    ucp_worker_destroy(more[0]);
    ucp_worker_destroy(create_worker(me->context, UCS_THREAD_MODE_SINGLE));
    ucp_worker_destroy(more[1]);
    hang_up(me);
}

/* The server has no route to the client's own address, so it could never call back. */
TEST(a_client_behind_nat_reaches_a_listener, HOSTS, .ranks = 3)
{
    const int router = 2;
    enter_network_namespace();
    idle_barrier(me);
    if (me->rank == router) {
        lay_cable("inside", router, CLIENT);
        lay_cable("outside", router, SERVER);
        shell("ip address add 192.168.0.1/24 dev inside; ip link set inside up;"
              "ip address add 10.1.0.1/24 dev outside; ip link set outside up");
        if (!try_shell("echo 1 >/proc/sys/net/ipv4/ip_forward; nft 'table ip nat { chain out {"
                       " type nat hook postrouting priority 100; snat to 10.1.0.1; }; }'"))
            skip_test("this needs the nft command, and a kernel with NAT");
    }
    idle_barrier(me);
    if (me->rank == CLIENT)
        shell("ip address add 192.168.0.2/24 dev inside; ip link set inside up;"
              "ip route add default via 192.168.0.1");
    if (me->rank == SERVER)
        shell("ip address add 10.1.0.2/24 dev outside; ip link set outside up");
    open_hosts(me);
    meet_at_listener(me, "0.0.0.0", "10.1.0.2");
    if (me->rank != router)
        converse(me);
    hang_up(me);
}
