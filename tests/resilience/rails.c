/* Long transfers use every cable between two hosts. The interfaces' counters say what went where.
 */
#include "hosts.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Cables are made slower than the processor, which would otherwise decide each one's share. */
#define RATE "400mbit"
#define PIECE (2 * MIB)
#define STRAY (64 * KIB) /* more than a cable carries that takes no part */

enum {
    MOST_CABLES = 3,
    DEPTH = 4
};

typedef enum {
    MESSAGES,
    PUTS,
    GET_REPLIES
} cargo;

typedef struct {
    size_t bytes[MOST_CABLES];
    unsigned used; /* cables that carried a tenth or more */
    unsigned touched;
} shares;

static int cable_count;
static window shared;

static void build_rails(role *me, int cables, const char *first_rate, const char *other_rate)
{
    cable_count = cables;
    build_hosts(me, cables);
    for (int cable = 0; cable < cables; cable++)
        limit_rate(cable, cable == 0 ? first_rate : other_rate);
}

static void connect_rails(role *me, int cables)
{
    build_rails(me, cables, RATE, RATE);
    connect_by_address(me);
}

static void move_messages(role *me, ucp_tag_t tag)
{
    transfer moving[DEPTH];
    for (unsigned i = 0; i < DEPTH; i++)
        moving[i] = me->rank == SENDER ? start_send(me->ep, PIECE, tag + i)
                                       : post_receive(me->worker, PIECE, 0, ANY);
    for (unsigned i = 0; i < DEPTH; i++) {
        if (me->rank == SENDER)
            finish_send(me, moving[i]);
        else
            finish_receive(me, moving[i], PIECE, tag + i);
    }
}

static void move_memory(role *me, cargo kind, uint64_t seed)
{
    if (me->rank == SENDER)
        fill_pattern(shared.local, shared.size, seed);
    barrier(me);
    if (me->rank == (kind == PUTS ? SENDER : RECEIVER)) {
        for (size_t at = 0; at < shared.size; at += PIECE) {
            char *local = (char *)shared.local + at;
            abandon(kind == PUTS ? start_put(me, &shared, at, local, PIECE)
                                 : start_get(me, &shared, at, local, PIECE));
        }
        flush_endpoint(me);
    }
    barrier(me);
    check_pattern(shared.local, shared.size, seed);
}

/* Moves verified data from the sender to the receiver, and tells both how it went. */
static shares move(role *me, cargo kind)
{
    static uint64_t seed;
    shares sent = {0};
    for (int cable = 0; cable < cable_count; cable++)
        sent.bytes[cable] = bytes_sent_on(cable);
    barrier(me);
    seed += DEPTH;
    if (kind == MESSAGES)
        move_messages(me, TAG + seed);
    else
        move_memory(me, kind, seed);
    barrier(me);
    if (me->rank == RECEIVER)
        return *(shares *)hear(me, SENDER, NULL);

    for (int cable = 0; cable < cable_count; cable++) {
        sent.bytes[cable] = bytes_sent_on(cable) - sent.bytes[cable];
        sent.used += sent.bytes[cable] >= DEPTH * PIECE / 10;
        sent.touched += sent.bytes[cable] > STRAY;
    }
    note("the cables carried %zu, %zu and %zu", sent.bytes[0], sent.bytes[1], sent.bytes[2]);
    tell(me, RECEIVER, &sent, sizeof sent);
    return sent;
}

/* Rails open while the first transfers go, so this waits for them. It never allows more. */
static void expect_rails(role *me, cargo kind, unsigned count)
{
    double since = seconds_now();
    for (int seen = 0; seen < 2;) {
        shares sent = move(me, kind);
        check(sent.touched <= count);
        seen += sent.used == count;
        check_within(20, since);
    }
}

static void expect_rails_for_all(role *me, unsigned for_messages, unsigned for_memory)
{
    shared = open_window(me, USER_MEMORY, DEPTH * PIECE);
    expect_rails(me, MESSAGES, for_messages);
    expect_rails(me, PUTS, for_memory);
    expect_rails(me, GET_REPLIES, for_memory);
    expect_rails(me, MESSAGES, for_messages);
    close_window(me, &shared);
    part(me);
}

/* Sharing */

TEST(long_transfers_use_every_cable, WATCHFUL_HOSTS)
{
    connect_rails(me, 3);
    expect_rails_for_all(me, 3, 3);
}

TEST(so_do_those_of_a_client, WATCHFUL_HOSTS)
{
    build_rails(me, 2, RATE, RATE);
    connect_by_listener(me, "10.1.0.2", "10.1.0.2", false);
    expect_rails(me, MESSAGES, 2);
    part(me);
}

TEST(the_faster_cable_carries_more, HOSTS)
{
    build_rails(me, 2, "100mbit", RATE);
    connect_by_address(me);
    expect_rails(me, MESSAGES, 2);
    size_t slow = 0, fast = 0;
    for (int round = 0; round < 4; round++) {
        shares sent = move(me, MESSAGES);
        slow += sent.bytes[0];
        fast += sent.bytes[1];
    }
    check(fast > slow + slow / 2);
    part(me);
}

TEST(short_messages_keep_to_one_socket, WATCHFUL_HOSTS)
{
    build_hosts(me, 2);
    connect_by_address(me);
    await_connections(me, 1);
    start_mixture(me, SHORT_MIXTURE);
    for (int round = 0; round < 200; round++) {
        mix(me);
        check_equal(count_connections(), 1);
    }
    end_mixture(me);
    check(bytes_sent_on(0) < STRAY || bytes_sent_on(1) < STRAY);
    part(me);
}

TEST(long_ones_within_a_host_do_too, WATCHFUL_HOSTS)
{
    build_hosts(me, 0);
    connect_by_address(me);
    for (int round = 0; round < 4; round++)
        move(me, MESSAGES);
    await_connections(me, 1);
    part(me);
}

/* Were addresses counted as rails, the two on the first cable would use up the limit. */
TEST(two_addresses_on_one_cable_are_one_rail, WATCHFUL_HOSTS, .settings = {"UCX_MAX_RNDV_RAILS=2"})
{
    build_rails(me, 2, RATE, RATE);
    shell("ip address add 10.1.1.%d/24 dev wire0", me->rank + 1);
    idle_barrier(me);
    connect_by_address(me);
    expect_rails(me, MESSAGES, 2);
    part(me);
}

/* Holds each of this process's sockets to 20 MB/s, new ones included, as a cloud's network would.
 */
static void *cap_flows(void *stop)
{
    for (; !*(atomic_bool *)stop; usleep(1000))
        for (int fd = 0; fd < MOST_DESCRIPTORS; fd++)
            setsockopt(fd, SOL_SOCKET, SO_MAX_PACING_RATE, &(unsigned){20000000}, sizeof(unsigned));
    return NULL;
}

TEST(a_path_that_caps_each_flow_gets_more_flows, WATCHFUL_HOSTS, .seconds = 60)
{
    build_hosts(me, 1);
    connect_by_address(me);
    atomic_bool stop = false;
    pthread_t thread;
    check(pthread_create(&thread, NULL, cap_flows, &stop) == 0);
    do
        move(me, MESSAGES);
    while (!both_agree(me, count_connections() >= 4));
    stop = true;
    pthread_join(thread, NULL);
    part(me);
}

/* Settings. Only the sender has them. */

static void set_at_sender(role *me, const char *name, const char *value)
{
    if (me->rank == SENDER)
        check(setenv(name, value, 1) == 0);
}

TEST(the_rails_of_messages_can_be_limited, WATCHFUL_HOSTS)
{
    set_at_sender(me, "UCX_MAX_RNDV_RAILS", "1");
    connect_rails(me, 2);
    expect_rails_for_all(me, 1, 2);
}

TEST(the_rails_of_puts_and_gets_can_be_limited, WATCHFUL_HOSTS)
{
    set_at_sender(me, "UCX_MAX_RMA_RAILS", "2");
    connect_rails(me, 3);
    expect_rails_for_all(me, 3, 2);
}

TEST(an_interface_can_be_left_out, WATCHFUL_HOSTS)
{
    set_at_sender(me, "UCX_NET_DEVICES", "wire1,wire2");
    connect_rails(me, 3);
    expect_rails_for_all(me, 2, 2);
    check(bytes_sent_on(0) < STRAY);
}

/* Faults */

/* The fault comes while a transfer is spread over both cables. */
static void lose_and_regain(role *me, int cable, bool silently)
{
    expect_rails(me, MESSAGES, 2);
    transfer sending = start_send(me->ep, 4 * PIECE, TAG);
    transfer receiving = post_receive(me->worker, 4 * PIECE, TAG, EXACT);
    progress_for(me, 0.02);
    if (silently)
        silence_cable(me, cable);
    else if (me->rank == RECEIVER)
        shell("ip link set wire%d down", cable);
    finish_receive(me, receiving, 4 * PIECE, TAG);
    finish_send(me, sending);
    check(move(me, MESSAGES).bytes[!cable] >= DEPTH * PIECE);

    if (silently)
        restore_cable(me, cable);
    else if (me->rank == RECEIVER)
        shell("ip link set wire%d up", cable);
}

static void lose_each_cable_in_turn(role *me, bool silently)
{
    connect_rails(me, 2);
    lose_and_regain(me, 0, silently);
    lose_and_regain(me, 1, silently);
    expect_rails(me, MESSAGES, 2);
    part(me);
    take_resumes();
}

TEST(a_cable_goes_down_and_returns, WATCHFUL_HOSTS, .seconds = 90)
{
    lose_each_cable_in_turn(me, false);
}

TEST(a_cable_goes_silent_and_returns, WATCHFUL_HOSTS, .seconds = 90)
{
    lose_each_cable_in_turn(me, true);
}

TEST(a_cable_that_never_worked_holds_nothing_up, WATCHFUL_HOSTS)
{
    build_rails(me, 3, RATE, RATE);
    silence_cable(me, 1);
    connect_by_address(me);
    expect_rails(me, MESSAGES, 2);
    part(me);
}

/* Endings */

typedef enum {
    IN_ORDER,
    BY_FORCE,
    BY_DEATH
} ending;

/* The sender's end goes with a long message under way on both cables. */
static void end_with_rails_open(role *me, ending how)
{
    /* One that is to be cut short must not fit in the sockets while the receiver is held up. */
    const size_t size = (how == IN_ORDER ? 8 : 32) * PIECE;
    expect_rails(me, MESSAGES, 2);
    check(count_connections() >= 2);
    if (me->rank == RECEIVER) {
        transfer receiving = post_receive(me->worker, size, TAG, EXACT);
        progress_until(me, how == IN_ORDER || receiving.buffer[PIECE] != (char)UNTOUCHED);
        if (how == IN_ORDER) {
            finish_receive(me, receiving, size, TAG);
        } else {
            tell_value(me, SENDER, 0);
            check_is_disconnection(finish(me, receiving.request));
            free(receiving.buffer);
        }
        progress_until(me, me->failure.calls);
        check_status(me->failure.status, UCS_ERR_CONNECTION_RESET);
        await_connections(me, 0);
        close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
        if (how != IN_ORDER)
            take_line("lost the peer");
        return;
    }

    transfer sending = start_send(me->ep, size, TAG);
    if (how != IN_ORDER)
        hear_value(me, RECEIVER);
    if (how == BY_DEATH)
        kill_role(SENDER);
    close_endpoint(me, me->ep, how == BY_FORCE ? UCP_EP_CLOSE_FLAG_FORCE : 0);
    check_status(finish(me, sending.request), how == BY_FORCE ? UCS_ERR_CANCELED : UCS_OK);
    free(sending.buffer);
    await_connections(me, 0);
}

static void end_connection(role *me, ending how)
{
    build_rails(me, 2, "200mbit", "200mbit");
    connect_by_listener(me, "10.1.0.2", "10.1.0.2", false);
    size_t heap = measure_footprint().heap;
    end_with_rails_open(me, how);
    check(measure_footprint().heap < heap + 5 * MIB); /* a worker keeps up to 4 MiB spare */
}

TEST(an_orderly_close_delivers_what_is_on_every_rail, WATCHFUL_HOSTS)
{
    end_connection(me, IN_ORDER);
}

TEST(a_forced_close_ends_every_rail, WATCHFUL_HOSTS)
{
    end_connection(me, BY_FORCE);
}

TEST(a_death_ends_every_rail, WATCHFUL_HOSTS)
{
    end_connection(me, BY_DEATH);
}

/* The first socket's end may overtake what is still on the others. */
TEST(what_was_flushed_outlives_its_sender, HOSTS)
{
    const size_t size = 200 * KIB, count = 40;
    build_rails(me, 2, RATE, "100mbit");
    connect_by_address(me);
    expect_rails(me, MESSAGES, 2);
    for (size_t i = 0; i < count; i++) {
        if (me->rank == SENDER)
            send_message(me, size, TAG + i);
        else
            finish_receive(me, post_receive(me->worker, size, 0, ANY), size, TAG + i);
    }
    if (me->rank == SENDER) {
        flush_endpoint(me);
        leave(me);
    }
    shut_down(me);
}
