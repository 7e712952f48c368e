/* Choosing libfabric, falling back from it, and what loading it does to the process. */
#include "measure.h"
#include "messages.h"
#include "sandbox.h"
#include "server.h"
#include "sleep.h"
#include "surroundings.h"
#include "transport/greeting.h"
#include "transport/ofi/wire.h"
#include "transport/tcp/wire.h"
#include "window.h"

#include <errno.h>
#include <fcntl.h>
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

/* Ferrule's own descriptors are close-on-exec, which tells the provider's from them. */
static int call_provider(void)
{
    for (int fd = 0; fd < 1024; fd++) {
        struct sockaddr_storage address = {0};
        socklen_t length = sizeof address;
        int listening = 0;
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){sizeof listening});
        if (!listening || fcntl(fd, F_GETFD) == FD_CLOEXEC)
            continue;
        check(getsockname(fd, (void *)&address, &length) == 0);
        int caller = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        check(connect(caller, (void *)&address, length) == 0);
        return caller;
    }
    fail_test("the provider has no listening socket");
}

/* As a peer does that is killed while the provider connects. */
TEST(the_provider_sees_a_hang_up_whatever_errno_holds, BY_HAND, .settings = {"UCX_TLS=ofi"})
{
    connect_and_exchange(me, "ofi");
    int caller = call_provider();
    check(shutdown(caller, SHUT_WR) == 0);
    repeat_until(is_readable(caller, 0), (errno = EAGAIN, progress(me)));
    check(recv(caller, &(char){0}, 1, 0) <= 0);
    close(caller);
}

TEST(a_question_about_packets_before_the_fabric_is_open_is_malformed, BY_HAND,
     .settings = {"UCX_TLS=ofi,tcp"})
{
    if (me->rank != 0)
        return;
    struct sockaddr_storage address = {0};
    ucs_sock_addr_t any = loopback_address(me, 0);
    int door = socket(any.addr->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    check(bind(door, any.addr, any.addrlen) == 0 && listen(door, 1) == 0);
    check(getsockname(door, (void *)&address, &(socklen_t){sizeof address}) == 0);
    open_worker(me);
    me->ep = dial(me, port_of(&address), &me->failure);
    progress_until(me, is_readable(door, 0));
    int caller = accept(door, NULL, NULL);
    progress_until(me, is_readable(caller, 0));

    struct {
        fr_opening welcome;
        fr_tcp_record record;
        uint64_t length;
        fr_ofi_message question;
    } answer = {{.greeting = fr_greeting_make(FR_GREET_WELCOME,
                                              &(fr_identity){1, MIB, FR_WORKER_OFI, 1, -1, 0})},
                {.length = sizeof answer.length + sizeof answer.question},
                sizeof answer.question,
                {.kind = FR_OFI_ASK_COUNT}};
    check(send(caller, &answer, sizeof answer, 0) == sizeof answer);
    progress_until(me, me->failure.calls);
    check_status(me->failure.status, UCS_ERR_IO_ERROR);
    check_contains(take_output(), "malformed");
    close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
    close(caller);
    close(door);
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

TEST(a_port_for_control_connections_carries_no_frames, BY_HAND)
{
    setenv("UCX_TLS", me->rank == SENDER ? "tcp" : "ofi", 1);
    expect_unreachable(me, "it does not offer TCP");
}

/* Two hosts */

#define TWO_HOSTS(transports)                                                                      \
    BY_HAND, .peer_errors = true, .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP, .seconds = 60, \
             .settings = {"UCX_TLS=" transports, "UCX_KEEPALIVE_INTERVAL=1s",                      \
                          "UCX_TCP_PORT_RANGE=7000-7009", "UCX_NET_DEVICES=wire"}

/* libfabric passes over an interface until the kernel has noticed its carrier. */
static void become_fabric_hosts(role *me)
{
    become_hosts(me);
    shell("until ip link show wire | grep -q 'state UP'; do sleep 0.1; done");
}

TEST(a_fabric_that_does_not_reach_gives_way_to_tcp, TWO_HOSTS("ofi,tcp"))
{
    become_fabric_hosts(me);
    shell("nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }; "
          "add rule ip wall in tcp dport != 7000-7009 tcp sport != 7000-7009 drop'");
    connect_and_exchange(me, "tcp");
    check_contains(take_output(), "the fabric does not reach it");
}

TEST(a_busy_peer_is_waited_for_and_a_lost_one_is_not, TWO_HOSTS("ofi"))
{
    become_fabric_hosts(me);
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

/* Copies that are cut short. One role drives two workers, and so decides which runs when. */

#define TWO_WORKERS                                                            \
    BY_HAND, .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP | REMOTE_MEMORY, \
             .settings = {"UCX_TLS=ofi"}
#define FLOOD (64 * MIB) /* more than the sockets hold */

typedef struct {
    ucp_worker_h worker;
    ucp_ep_h ep;
} party;

static void run_both(const party *one, const party *other)
{
    rest(ucp_worker_progress(one->worker) + ucp_worker_progress(other->worker));
}

static void run_alone(const party *one, double seconds)
{
    progress_for(&(role){.worker = one->worker}, seconds);
}

static void introduce(party *from, const party *to)
{
    ucp_address_t *address;
    size_t length;
    check_ok(ucp_worker_get_address(to->worker, &address, &length));
    from->ep = create_endpoint(from->worker, address);
    ucp_worker_release_address(to->worker, address);
    check_transport(from->ep, "ofi");
    ucs_status_ptr_t flush = ucp_ep_flush_nbx(from->ep, &no_options);
    repeat_until(!is_pending(flush), run_both(from, to));
    abandon(flush);
}

static void meet_up(role *me, party *lender, party *borrower)
{
    open_worker(me);
    lender->worker = me->worker;
    borrower->worker = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
    introduce(lender, borrower);
    introduce(borrower, lender);
}

static void close_by_force(const party *closer)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = UCP_EP_CLOSE_FLAG_FORCE};
    check(ucp_ep_close_nbx(closer->ep, &param) == NULL);
    ucp_worker_progress(closer->worker);
}

static void part(role *me, party *lender, party *borrower, ucs_status_ptr_t failing)
{
    repeat_until(!is_pending(failing), run_both(lender, borrower));
    check(finish(me, failing) != UCS_OK);
    ucp_worker_destroy(borrower->worker);
    take_output();
}

TEST(a_get_outlasts_its_targets_close_for_as_long_as_data_may_come, TWO_WORKERS)
{
    if (me->rank != 0)
        return;
    party target, origin;
    meet_up(me, &target, &origin);
    char *region = scratch(FLOOD);
    ucp_mem_h handle = map_memory(me, region, FLOOD, 0);
    void *packed;
    size_t length;
    ucp_rkey_h key;
    check_ok(ucp_rkey_pack(me->context, handle, &packed, &length));
    check_ok(ucp_ep_rkey_unpack(origin.ep, packed, &key));
    ucp_rkey_buffer_release(packed);

    void *first = ucp_get_nbx(origin.ep, scratch(1), 1, (uintptr_t)region, key, &no_options);
    repeat_until(!is_pending(first), run_both(&origin, &target));
    abandon(first);
    void *get = ucp_get_nbx(origin.ep, scratch(FLOOD), FLOOD, (uintptr_t)region, key, &no_options);
    run_alone(&origin, 0.05);
    run_alone(&target, 0.05);
    run_alone(&origin, 0.05);
    close_by_force(&target);
    run_alone(&origin, 11); /* longer than a dead peer's copies are waited for */
    check(is_pending(get));
    part(me, &target, &origin, get);
    ucp_rkey_destroy(key);
    check_ok(ucp_mem_unmap(me->context, handle));
}

TEST(a_worker_can_sleep_while_a_cancelled_receive_waits_for_its_buffer, TWO_WORKERS)
{
    if (me->rank != 0)
        return;
    party receiver, sender;
    meet_up(me, &receiver, &sender);
    abandon(ucp_tag_send_nbx(sender.ep, scratch(FLOOD), FLOOD, TAG, &no_options));
    repeat_until(ucp_tag_probe_nb(receiver.worker, TAG, EXACT, 0, &(ucp_tag_recv_info_t){0}),
                 run_both(&sender, &receiver));
    void *receive =
        ucp_tag_recv_nbx(receiver.worker, scratch(FLOOD), FLOOD, TAG, EXACT, &no_options);
    run_alone(&receiver, 0.05);
    close_by_force(&receiver);
    repeat_until(ucp_worker_arm(receiver.worker) == UCS_OK, run_alone(&receiver, 0.001));
    check(is_pending(receive));
    part(me, &receiver, &sender, receive);
}
