/* A resume that meets a second misfortune: a lost packet, a firewall, or a worker that computes. */
#include "hosts.h"

#include <netinet/in.h>

#include <linux/netfilter_ipv4.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#define IMPATIENT \
    WATCHFUL_HOSTS, .settings = {"FERRULE_CONNECT_TIMEOUT=1s", "UCX_KEEPALIVE_INTERVAL=1s"}

static void stop_dropping(void)
{
    shell("nft delete table ip faults");
}

static void connect_hosts(role *me)
{
    build_hosts(me, 1);
    require_nftables();
    connect_by_address(me);
    idle_barrier(me);
}

static void check_survival(role *me)
{
    barrier(me);
    exchange_typical_messages(me);
    part(me);
    check(take_resumes() >= 1);
}

/* As a NAT does that has forgotten them, while it still lets new ones through. */
static void silence_connections(void)
{
    for (int fd = 0; fd < MOST_DESCRIPTORS; fd++) {
        struct sockaddr_storage here = {0}, there = {0};
        char packets[64];
        if (getpeername(fd, (void *)&there, &(socklen_t){sizeof there}) != 0 ||
            (there.ss_family != AF_INET && there.ss_family != AF_INET6))
            continue;
        check(getsockname(fd, (void *)&here, &(socklen_t){sizeof here}) == 0);
        snprintf(packets, sizeof packets, "tcp sport %d tcp dport %d", port_of(&there),
                 port_of(&here));
        drop_arriving(packets);
    }
}

TEST(a_worker_computes_through_a_silence_that_is_past_the_limit, IMPATIENT)
{
    connect_hosts(me);
    if (me->rank == SENDER) {
        silence_connections();
        send_message(me, SMALL, TAG + 1);
        usleep(4200000);
        progress_for(me, 0.8);
    }
    idle_barrier(me);
    if (me->rank == RECEIVER)
        expect_message(me, SMALL, TAG + 1);
    check_survival(me);
}

TEST(a_worker_computes_while_it_is_dialling, IMPATIENT)
{
    connect_hosts(me);
    if (me->rank == SENDER) {
        drop_arriving("meta l4proto tcp");
        check(reset_connections() > 0);
        progress_for(me, 0.1);
        stop_dropping();
        usleep(1500000);
        progress_for(me, 0.1);
    }
    idle_barrier(me);
    check_survival(me);
}

static void start_empty_send(role *me, ucp_tag_t tag, ucp_send_nbx_callback_t then)
{
    ucp_request_param_t param = {.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send = then,
                                 .user_data = me};
    ucs_status_ptr_t request = ucp_tag_send_nbx(me->ep, NULL, 0, tag, &param);
    check(!UCS_PTR_IS_ERR(request));
    if (!request)
        then(NULL, UCS_OK, me);
}

static void release(void *request, ucs_status_t status, void *me)
{
    (void)me;
    check(status == UCS_OK);
    if (request)
        ucp_request_free(request);
}

static void send_another(void *request, ucs_status_t status, void *me)
{
    release(request, status, me);
    start_empty_send(me, TAG + 2, release);
}

/*
 * The kernel reports a reset once. A write after that gets EPIPE, as if the peer had closed the
 * connection, and the callbacks of a burst can write as soon as a read has met the reset.
 */
TEST(callbacks_send_just_as_a_reset_is_found, WATCHFUL_HOSTS)
{
    const unsigned burst = 64;
    connect_hosts(me);
    if (me->rank == SENDER) {
        for (unsigned i = 0; i < burst; i++)
            start_empty_send(me, TAG + 1, send_another);
        check(reset_connections() > 0);
    }
    for (unsigned i = 0; i < 2 * burst && me->rank == RECEIVER; i++)
        expect_message(me, 0, TAG + 1 + i % 2);
    check_survival(me);
}

TEST(a_resume_comes_before_the_client_has_read_its_answer, WATCHFUL_HOSTS)
{
    build_hosts(me, 0);
    open_worker(me);
    if (me->rank == SERVER) {
        server *listening = start_server(me);
        tell_value(me, CLIENT, listening->port);
        ucp_conn_request_h request = next_request(me, listening);
        barrier(me);
        idle_barrier(me);
        me->ep = answer(me, request, &me->failure);
        for (unsigned i = 0; i < 2; i++) {
            send_message(me, SMALL, TAG + i);
            flush_endpoint(me);
            check(i > 0 || reset_connections() > 0);
        }
        idle_barrier(me);
    } else {
        me->ep = dial(me, (uint16_t)hear_value(me, SERVER), &me->failure);
        barrier(me);
        idle_barrier(me);
        idle_barrier(me);
        expect_message(me, SMALL, TAG);
        expect_message(me, SMALL, TAG + 1);
    }
    check_survival(me);
}

TEST(a_call_that_is_reset_stays_one_request, WATCHFUL_HOSTS)
{
    build_hosts(me, 0);
    open_worker(me);
    if (me->rank == SERVER) {
        server *listening = start_server(me);
        tell_value(me, CLIENT, listening->port);
        ucp_conn_request_h request = next_request(me, listening);
        for (int i = 0; i < 3; i++) {
            repeat_until(reset_connections() > 0, progress(me));
            progress_for(me, 0.02);
        }
        me->ep = answer(me, request, &me->failure);
        exchange_typical_messages(me);
        check_equal(listening->arrived, 1);
    } else {
        me->ep = dial(me, (uint16_t)hear_value(me, SERVER), &me->failure);
        exchange_typical_messages(me);
    }
    part(me);
    take_resumes();
}

/* The server answers on a connection that is gone, and only then reads the client's second call. */
static void lose_the_answer(role *me, bool accepts)
{
    build_hosts(me, 0);
    open_worker(me);
    if (me->rank == SERVER) {
        server *listening = start_server(me);
        tell_value(me, CLIENT, listening->port);
        ucp_conn_request_h request = next_request(me, listening);
        barrier(me);
        idle_barrier(me);
        if (accepts)
            me->ep = answer(me, request, &me->failure);
        else
            check_ok(ucp_listener_reject(listening->listener, request));
        progress_for(me, 0.05);
        check_equal(listening->arrived, 1);
    } else {
        me->ep = dial(me, (uint16_t)hear_value(me, SERVER), &me->failure);
        barrier(me);
        check(reset_connections() > 0);
        progress_for(me, 0.05);
        idle_barrier(me);
    }
    idle_barrier(me);
}

TEST(a_call_is_reset_before_it_moves_to_shared_memory, WATCHFUL_HOSTS, .settings = {"UCX_TLS=all"})
{
    lose_the_answer(me, true);
    exchange_typical_messages(me);
    check_equal(count_connections(), 0);
    part(me);
}

TEST(a_call_is_reset_before_it_is_rejected, WATCHFUL_HOSTS)
{
    lose_the_answer(me, false);
    if (me->rank == CLIENT) {
        progress_until(me, me->failure.calls);
        check_equal(me->failure.status, UCS_ERR_REJECTED);
        take_output(); /* which reports the rejection */
    }
    barrier(me);
    shut_down(me);
}

/* A busy server reads its connections in any order. Here a relay holds the first call back. */
TEST(a_second_call_overtakes_the_first, WATCHFUL_HOSTS)
{
    build_hosts(me, 0);
    open_worker(me);
    if (me->rank == CLIENT) {
        server *listening = start_server(me);
        ucs_sock_addr_t front = address_of("127.0.0.1", LISTENER_PORT);
        ucs_sock_addr_t back = loopback_address(me, listening->port);
        int relay = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), fd;
        check(bind(relay, front.addr, front.addrlen) == 0 && listen(relay, 1) == 0);
        me->ep = dial(me, LISTENER_PORT, &me->failure);

        char calls[2][1024];
        ssize_t lengths[2];
        for (int i = 0; i < 2; i++) {
            progress_until(me, poll(&(struct pollfd){relay, POLLIN, 0}, 1, 0) == 1);
            check((fd = accept(relay, NULL, NULL)) >= 0);
            progress_until(me, poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) == 1);
            check((lengths[i] = recv(fd, calls[i], sizeof calls[i], 0)) > 0);
            close(fd);
        }
        for (int i = 1; i >= 0; i--) {
            check((fd = socket(AF_INET, SOCK_STREAM, 0)) >= 0);
            check(connect(fd, back.addr, back.addrlen) == 0);
            check(send(fd, calls[i], (size_t)lengths[i], 0) == lengths[i]);
            progress_until(me, listening->arrived);
            progress_for(me, 0.05);
            close(fd);
        }
        check_equal(listening->arrived, 1);
        close(relay);
    }
    idle_barrier(me);
    shut_down(me);
}

/* Its kernel would still acknowledge whatever is sent to its port. */
TEST(a_flush_fails_if_the_peer_has_given_the_link_up, IMPATIENT)
{
    connect_hosts(me);
    if (me->rank == SENDER)
        drop_arriving("tcp flags == syn");
    idle_barrier(me);
    if (me->rank == RECEIVER) {
        check(reset_connections() > 0);
        progress_until(me, me->failure.calls);
    }
    idle_barrier(me);
    if (me->rank == SENDER) {
        void *sending = ucp_tag_send_nbx(me->ep, "", 1, TAG, &no_options);
        check_is_disconnection(finish(me, ucp_ep_flush_nbx(me->ep, &no_options)));
        finish(me, sending);
        progress_until(me, me->failure.calls);
    }
    me->failure.calls = 0;
    part(me);
    take_output();
}

/* In microseconds: the process loses its processor just as the library learns of an event. */
static unsigned lag_after_events;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved. */
int epoll_wait(int epoll, struct epoll_event *events, int room, int milliseconds)
{
    int count = epoll_pwait(epoll, events, room, milliseconds, NULL);
    if (count > 0 && lag_after_events)
        usleep(lag_after_events);
    return count;
}

/* The listener's refusal leaves the client a tenth of a second, of which lags must take nothing. */
static void lose_syns_after_listener(role *me, unsigned lag)
{
    build_hosts(me, 1);
    require_nftables();
    connect_by_listener(me, "10.1.0.2", "10.1.0.2", false);
    if (me->rank == SERVER)
        drop_arriving("tcp flags == syn tcp dport != 7100 numgen inc mod 1000 < 2");
    idle_barrier(me);
    if (me->rank == CLIENT) {
        check(reset_connections() > 0);
        lag_after_events = lag;
        progress_for(me, 0.5 + 4e-6 * lag);
        lag_after_events = 0;
        check_equal(me->failure.calls, 0);
    }
    idle_barrier(me);
    check_survival(me);
}

TEST(syns_are_lost_when_the_listener_has_gone, WATCHFUL_HOSTS)
{
    lose_syns_after_listener(me, 0);
}

TEST(and_the_client_is_slow_to_hear_of_it, WATCHFUL_HOSTS)
{
    lose_syns_after_listener(me, 150000);
}

/* Rank 0 begins a generation of which rank 1 never hears, and after that only rank 1 can dial. */
TEST(a_lower_generation_is_all_that_is_left, WATCHFUL_HOSTS)
{
    connect_hosts(me);
    if (me->rank == 1)
        drop_arriving("tcp flags & psh == psh");
    idle_barrier(me);
    if (me->rank == 0) {
        check(reset_connections() > 0);
        progress_for(me, 0.05);
    }
    idle_barrier(me);
    if (me->rank == 1)
        drop_arriving("tcp flags == syn");
    idle_barrier(me);
    if (me->rank == 0)
        reset_connections();
    idle_barrier(me);
    if (me->rank == 1) {
        stop_dropping();
        drop_arriving("tcp flags == syn");
    }
    idle_barrier(me);
    check_survival(me);
}

/* A service mesh's proxy: it accepts every call, and closes it if the real address refuses. */
static _Noreturn void run_sidecar(int listener, unsigned microseconds_to_close)
{
    for (char bytes[4 * KIB];;) {
        struct pollfd ends[] = {{accept(listener, NULL, NULL), POLLIN, 0},
                                {socket(AF_INET, SOCK_STREAM, 0), POLLIN, 0}};
        struct sockaddr_in target;
        getsockopt(ends[0].fd, SOL_IP, SO_ORIGINAL_DST, &target, &(socklen_t){sizeof target});
        setsockopt(ends[1].fd, SOL_SOCKET, SO_MARK, &(int){1}, sizeof(int));
        if (fork_child() == 0) {
            bool is_open = connect(ends[1].fd, (void *)&target, sizeof target) == 0;
            while (is_open && poll(ends, 2, -1) > 0) {
                int from = !ends[0].revents;
                ssize_t got = read(ends[from].fd, bytes, sizeof bytes);
                is_open = got > 0 && send(ends[!from].fd, bytes, (size_t)got, MSG_NOSIGNAL) == got;
            }
            usleep(microseconds_to_close); /* its kernel goes on acknowledging */
            _exit(0);
        }
        close(ends[0].fd);
        close(ends[1].fd);
    }
}

static void start_sidecar(unsigned microseconds_to_close)
{
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    ucs_sock_addr_t address = address_of("127.0.0.1", LISTENER_PORT);
    check(bind(listener, address.addr, address.addrlen) == 0 && listen(listener, 100) == 0);
    if (!try_shell("nft 'add table ip mesh; add chain ip mesh out { type nat hook output priority "
                   "-100; }; add rule ip mesh out ip daddr 10.1.0.2 meta mark != 1 meta l4proto "
                   "tcp dnat to 127.0.0.1:%d'",
                   LISTENER_PORT))
        skip_test("this needs nftables, and a kernel that can translate addresses");
    if (fork_child() == 0)
        run_sidecar(listener, microseconds_to_close);
}

static void die_behind_sidecar(role *me, unsigned microseconds_to_close)
{
    build_hosts(me, 1);
    if (me->rank == SENDER)
        start_sidecar(microseconds_to_close);
    open_worker(me);
    exchange_addresses(me);
    if (me->rank == RECEIVER) { /* it only answers, and so has no connection of its own */
        expect_message(me, SMALL, TAG);
        expect_message(me, SMALL, TAG + 1);
        leave(me);
    }
    me->ep = connect_to(me, RECEIVER);
    finish_send(me, start_sync_send(me->ep, SMALL, TAG));
    send_message(me, SMALL, TAG + 1);
    await_exit(RECEIVER);
    double since = seconds_now();
    progress_until(me, me->failure.calls);
    check_within(5, since);
    shut_down(me);
    take_output();
}

TEST(a_peer_dies_behind_a_sidecar, WATCHFUL_HOSTS)
{
    die_behind_sidecar(me, 2000);
}

/* Every call is still open when the next round of dialling comes. */
TEST(a_peer_dies_behind_a_slow_sidecar, WATCHFUL_HOSTS)
{
    die_behind_sidecar(me, 60000);
}

/* After a conversation the peer's kernel delays its acknowledgement, and the exit cancels that. */
TEST(a_flush_succeeds_though_a_peer_on_this_host_exits_first, .apart = true, .peer_errors = true)
{
    for (int i = 0; i < 50; i++) {
        if (me->rank == SENDER)
            send_message(me, 8, TAG);
        expect_message(me, 8, TAG);
        if (me->rank == RECEIVER)
            send_message(me, 8, TAG);
    }
    if (me->rank == RECEIVER) {
        expect_message(me, 8, TAG + 1);
        idle_barrier(me);
        idle_barrier(me);
        leave(me);
    }
    send_message(me, 8, TAG + 1);
    idle_barrier(me);
    void *flushing = ucp_ep_flush_nbx(me->ep, &no_options);
    idle_barrier(me);
    await(me, flushing);
    shut_down(me);
    take_output();
}
