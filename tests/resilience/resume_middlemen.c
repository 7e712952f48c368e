/*
 * A client reaches its server through a third host, which translates addresses or relays bytes.
 *
 *     client 10.1.0.1 --- 10.1.0.2 middleman 10.2.0.1 --- 10.2.0.2 server
 */
#include "hosts.h"
#include "transport/greeting.h"
#include "transport/tcp/wire.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define PROMPT 5

/* The middleman is a child of the server's process, and this is what they share. */
static struct {
    _Atomic pid_t pid;
    atomic_bool hoarding;
    atomic_uint drops_wanted, drops;
    atomic_uint rail_drops_wanted; /* it holds what the server sends on one, and then drops it */
    atomic_size_t hoarded; /* bytes that were acknowledged to their sender, and never passed on */
} * middleman;

#define at_middleman(commands) \
    try_shell("nsenter --net=/proc/%d/ns/net sh -ec \"%s\"", middleman->pid, commands)

/* The relay */

enum {
    MOST_SOCKETS = 64 /* after the listening one come pairs, so `i ^ 1` is the other half of `i` */
};

typedef struct {
    struct pollfd sockets[MOST_SOCKETS];
    double held_until[MOST_SOCKETS]; /* zero, unless it is to be dropped then */
    uint64_t random;
    size_t until_drop;
} relay;

static void close_pair(relay *self, int index, bool by_reset)
{
    for (int i = index & ~1; i <= (index | 1); i++) {
        struct linger abort = {.l_onoff = by_reset};
        setsockopt(self->sockets[i].fd, SOL_SOCKET, SO_LINGER, &abort, sizeof abort);
        close(self->sockets[i].fd);
        self->sockets[i] = (struct pollfd){.fd = -1};
        self->held_until[i] = 0;
    }
}

static void take_caller(relay *self)
{
    int index = 2;
    while (self->sockets[index].fd >= 0)
        check((index += 2) < MOST_SOCKETS);
    int pair[] = {accept(self->sockets[0].fd, NULL, NULL), socket(AF_INET, SOCK_STREAM, 0)};
    for (int i = 0; i < 2; i++) {
        setsockopt(pair[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        self->sockets[index + i] = (struct pollfd){.fd = pair[i], .events = POLLIN};
    }
    ucs_sock_addr_t target = address_of("10.2.0.2", LISTENER_PORT);
    if (connect(pair[1], target.addr, target.addrlen) != 0)
        close_pair(self, index, true);
}

static void drop(relay *self, int index)
{
    usleep(2000); /* in which its kernel goes on acknowledging */
    int unread = 0;
    ioctl(self->sockets[index].fd, FIONREAD, &unread);
    middleman->hoarded += (size_t)unread;
    close_pair(self, index, true);
    middleman->drops++;

    /* Handshakes that are dropped one after another would rightly be taken for a dead server. */
    size_t least = middleman->drops % 2 ? 1 : KIB;
    self->until_drop = least + random_below(&self->random, MIB >> random_below(&self->random, 15));
}

static bool asks_for_rail(const char *bytes, ssize_t length)
{
    fr_greeting greeting;
    fr_tcp_position position;
    memcpy(&greeting, bytes, sizeof greeting);
    memcpy(&position, &greeting.pair, sizeof position);
    return length == sizeof greeting && fr_greeting_is(&greeting, FR_GREET_RAIL) &&
           position.place != FR_WITNESS_PLACE;
}

/* It never blocks, since a receiver may leave one connection unread until another has delivered. */
static void forward(relay *self, int index)
{
    static char bytes[64 * KIB];
    int from = self->sockets[index].fd, to = self->sockets[index ^ 1].fd;
    bool drops = middleman->drops < middleman->drops_wanted;
    size_t limit = drops && self->until_drop < sizeof bytes ? self->until_drop : sizeof bytes;
    ssize_t moved = recv(from, bytes, limit, MSG_PEEK | MSG_DONTWAIT);
    bool spoils_rails = middleman->drops < middleman->rail_drops_wanted;
    if (spoils_rails && asks_for_rail(bytes, moved))
        self->held_until[index ^ 1] = seconds_now() + 0.02;
    if (spoils_rails && self->held_until[index] > 0) {
        if (seconds_now() > self->held_until[index])
            drop(self, index);
        return;
    }

    if (moved > 0 && middleman->hoarding)
        middleman->hoarded += (size_t)moved;
    else if (moved > 0)
        moved = send(to, bytes, (size_t)moved, MSG_NOSIGNAL | MSG_DONTWAIT);

    if (moved < 0 && errno == EAGAIN) {
        usleep(100);
    } else if (moved <= 0) {
        close_pair(self, index, moved < 0);
    } else {
        check(recv(from, bytes, (size_t)moved, 0) == moved);
        if (drops && (self->until_drop -= (size_t)moved) == 0)
            drop(self, index);
    }
}

static _Noreturn void run_relay(void)
{
    relay self = {.until_drop = 1000};
    for (int i = 0; i < MOST_SOCKETS; i++)
        self.sockets[i].fd = -1;
    ucs_sock_addr_t address = address_of("0.0.0.0", LISTENER_PORT);
    self.sockets[0] = (struct pollfd){.fd = socket(AF_INET, SOCK_STREAM, 0), .events = POLLIN};
    check(bind(self.sockets[0].fd, address.addr, address.addrlen) == 0);
    check(listen(self.sockets[0].fd, MOST_SOCKETS) == 0);
    middleman->pid = getpid();

    for (;;) {
        poll(self.sockets, MOST_SOCKETS, -1);
        for (int i = 2; i < MOST_SOCKETS; i++)
            if (self.sockets[i].revents)
                forward(&self, i);
        if (self.sockets[0].revents)
            take_caller(&self);
    }
}

/* The network */

static void start_middleman(bool relays)
{
    middleman =
        mmap(NULL, sizeof *middleman, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    check(middleman != MAP_FAILED);
    if (fork_child() == 0) {
        enter_network_namespace();
        if (relays)
            run_relay();
        middleman->pid = getpid();
        for (;;)
            pause();
    }
    repeat_until(middleman->pid, usleep(1000));
}

static void build_network(role *me, bool relays)
{
    build_hosts(me, 1);
    if (me->rank == SERVER) {
        start_middleman(relays);
        shell("ip link set wire0 netns %d; ip link add wire1 type veth peer name wire1 netns %d;"
              "ip address add 10.2.0.2/24 dev wire1; ip link set wire1 up;"
              "ip route add default via 10.2.0.1",
              middleman->pid, middleman->pid);
        check(at_middleman("ip address add 10.1.0.2/24 dev wire0; ip link set wire0 up;"
                           "ip address add 10.2.0.1/24 dev wire1; ip link set wire1 up"));
        await_cable(1);
    }
    idle_barrier(me);
    if (me->rank == CLIENT) {
        shell("ip route add default via 10.1.0.2");
        await_cable(0);
    }
    idle_barrier(me);
}

static void connect_through_relay(role *me)
{
    build_network(me, true);
    connect_by_listener(me, "10.2.0.2", "10.1.0.2", true);
}

static void connect_through_nat(role *me, bool keep_listener)
{
    build_network(me, false);
    if (me->rank == SERVER &&
        !at_middleman("echo 1 >/proc/sys/net/ipv4/ip_forward; nft 'add table ip nat;"
                      "add chain ip nat out { type nat hook postrouting priority 100; };"
                      "add rule ip nat out oifname wire1 masquerade random;"
                      "add chain ip nat through { type filter hook forward priority 0; };"
                      "add rule ip nat through iifname wire1 ct state new drop'"))
        skip_test("this needs nftables, and a kernel that can masquerade");
    connect_by_listener(me, "10.2.0.2", "10.2.0.2", keep_listener);
}

/*
 * A client behind a NAT keeps a second, idle connection. Its handshake takes five turns: a probe,
 * an answer, a key each way, and the reading of the last.
 */
static void await_witness(role *me)
{
    await_connections(me, 2);
    settle_together(me, 5);
}

/* The kernel forgets the translations to an address that is removed, though a moment later. */
static void forget_translations(role *me)
{
    idle_barrier(me);
    if (me->rank == SERVER)
        check(at_middleman("ip address delete 10.2.0.1/24 dev wire1;"
                           "until grep -qx 0 /proc/sys/net/netfilter/nf_conntrack_count;"
                           "do sleep 0.01; done; ip address add 10.2.0.1/24 dev wire1"));
    idle_barrier(me);
}

static void survive_forgetful_nat(role *me, bool keep_listener)
{
    connect_through_nat(me, keep_listener);
    start_mixture(me, LONG_MIXTURE);
    for (int i = 0; i < 4; i++) {
        transfer sending = start_send(me->ep, LARGE, TAG + 1);
        transfer receiving = post_receive(me->worker, LARGE, TAG + 1, EXACT);
        for (int pass = 0; pass < i; pass++) {
            ucp_worker_progress(me->worker);
            idle_barrier(me);
        }
        forget_translations(me);
        mix(me);
        finish_receive(me, receiving, LARGE, TAG + 1);
        finish_send(me, sending);
        barrier(me);
    }
    mix_through_resets(me, 50);
    end_mixture(me);
    part(me);
    check(take_resumes() >= 1);
}

/* Only its keepalive tells a client that is not sending that the server has been reset. */
#define ALERT .settings = {"UCX_KEEPALIVE_INTERVAL=1s"}, .seconds = 120

TEST(a_nat_forgets_the_connection, WATCHFUL_HOSTS, ALERT)
{
    survive_forgetful_nat(me, true);
}

TEST(a_nat_forgets_after_the_listener_has_gone, WATCHFUL_HOSTS, ALERT)
{
    survive_forgetful_nat(me, false);
}

TEST(only_the_server_speaks_after_a_nat_has_forgotten, WATCHFUL_HOSTS, ALERT)
{
    connect_through_nat(me, true);
    await_witness(me);
    forget_translations(me);
    if (me->rank == SERVER)
        finish_send(me, start_sync_send(me->ep, MEDIUM, TAG));
    else
        expect_message(me, MEDIUM, TAG);
    part(me);
    check_equal(take_resumes(), 1);
}

static void expect_loss(role *me, ucs_status_t status, double limit)
{
    double since = seconds_now();
    transfer waiting = start_sync_send(me->ep, SMALL, TAG);
    check_is_disconnection(finish(me, waiting.request));
    free(waiting.buffer);
    progress_until(me, me->failure.calls);
    check_within(limit, since);
    check_status(me->failure.status, status);
    me->failure.calls = 0;
    part(me);
    take_output();
}

TEST(a_server_gives_up_on_a_client_that_it_cannot_dial, WATCHFUL_HOSTS,
     .settings = {"FERRULE_CONNECT_TIMEOUT=1s"})
{
    connect_through_nat(me, true);
    idle_barrier(me);
    if (me->rank == CLIENT) {
        check(reset_connections() > 0);
        kill_role(CLIENT);
    }
    await_exit(CLIENT);
    double since = seconds_now();
    expect_loss(me, UCS_ERR_ENDPOINT_TIMEOUT, 10);
    check(seconds_now() - since > 0.9);
}

/* The unread message makes its end a reset, and only the witness says more. */
static void kill_client_with_data_unread(role *me)
{
    await_witness(me);
    idle_barrier(me);
    if (me->rank == SERVER) {
        send_message(me, SMALL, TAG + 1);
        flush_endpoint(me);
    }
    idle_barrier(me);
    if (me->rank == CLIENT)
        kill_role(CLIENT);
    await_exit(CLIENT);
    expect_loss(me, UCS_ERR_CONNECTION_RESET, PROMPT);
}

TEST(a_client_behind_a_nat_is_killed_with_data_unread, WATCHFUL_HOSTS)
{
    connect_through_nat(me, true);
    kill_client_with_data_unread(me);
}

TEST(a_client_behind_a_nat_is_killed_after_the_listener_has_gone, WATCHFUL_HOSTS)
{
    connect_through_nat(me, false);
    idle_barrier(me);
    if (me->rank == CLIENT) /* the first idle connection may have raced with the listener's end */
        check(reset_connections() > 0);
    progress_until(me, has_logged("resumed"));
    take_line("resumed");
    kill_client_with_data_unread(me);
}

TEST(a_client_behind_a_nat_is_waited_for_while_it_computes, WATCHFUL_HOSTS)
{
    connect_through_nat(me, true);
    await_witness(me);
    idle_barrier(me);
    if (me->rank == SERVER) {
        check(reset_connections() > 0);
        progress_for(me, 0.6);
    }
    idle_barrier(me);
    exchange_typical_messages(me);
    await_connections(me, 2);
    part(me);
    check_equal(take_resumes(), 1);
}

TEST(a_relay_drops_what_it_has_acknowledged, WATCHFUL_HOSTS, .seconds = 120)
{
    connect_through_relay(me);
    start_mixture(me, LONG_MIXTURE);
    if (me->rank == SERVER)
        middleman->drops_wanted = 100;
    mix_until(me, me->rank == CLIENT || middleman->drops == middleman->drops_wanted);
    mix(me);
    end_mixture(me);
    check(me->rank == CLIENT || middleman->hoarded > 0);
    part(me);
    check(take_resumes() >= 1);
}

/* The server has answered on the rail, but the client never hears so. */
TEST(a_relay_drops_a_rail_before_the_client_has_its_answer, WATCHFUL_HOSTS, .seconds = 120)
{
    connect_through_relay(me);
    start_mixture(me, LONG_MIXTURE);
    if (me->rank == SERVER)
        middleman->rail_drops_wanted = 3;
    mix_until(me, me->rank == CLIENT || middleman->drops == middleman->rail_drops_wanted);
    mix(me);
    end_mixture(me);
    part(me);
    take_resumes();
}

/* Every send has completed, and the sender's kernel holds nothing, when the relay lets go. */
TEST(a_relay_swallows_megabytes, WATCHFUL_HOSTS)
{
    const size_t size = 32 * KIB, count = 256;
    connect_through_relay(me);
    if (me->rank == SERVER)
        middleman->hoarding = true;
    barrier(me);
    for (size_t i = 0; i < count && me->rank == CLIENT; i++)
        send_message(me, size, TAG + i);
    if (me->rank == CLIENT)
        flush_endpoint(me);

    /* The relay must neither pass on the end of what it swallows, nor swallow a new connection. */
    idle_barrier(me);
    if (me->rank == SERVER) {
        repeat_until(middleman->hoarded >= count * size, usleep(1000));
        check(at_middleman("ss -K -t state established >/dev/null 2>&1"));
        middleman->hoarding = false;
    }
    idle_barrier(me);
    for (size_t i = 0; i < count && me->rank == SERVER; i++)
        finish_receive(me, post_receive(me->worker, size, 0, ANY), size, TAG + i);
    part(me);
    check_equal(take_resumes(), 1);
}

TEST(a_client_dies_behind_a_relay, WATCHFUL_HOSTS)
{
    connect_through_relay(me);
    idle_barrier(me);
    if (me->rank == CLIENT)
        kill_role(CLIENT);
    await_exit(CLIENT);

    /* A relay that had yet to close would have the next message unread, and so send a reset. */
    repeat_until(!try_shell("ss -H -t state established | grep -q ."), usleep(1000));
    expect_loss(me, UCS_ERR_CONNECTION_RESET, PROMPT);
}
