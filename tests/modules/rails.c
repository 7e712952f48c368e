/* Long transfers over several cards. Two hosts have a cable, and so a software domain, for each. */
#include "measure.h"
#include "messages.h"
#include "sandbox.h"
#include "sleep.h"
#include "surroundings.h"
#include "window.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONTROL_PORTS "7000-7009"
#define ON_CABLES                                                                \
    BY_HAND, .peer_errors = true, .seconds = 60,                                 \
             .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP | UCP_FEATURE_RMA, \
             .settings = {"UCX_TLS=ofi", "UCX_TCP_PORT_RANGE=" CONTROL_PORTS}

#define LONG (16 * MIB + 5)
#define BLOCK (128 * KIB)

enum {
    CABLES = 3,
    ATTEMPTS = 5, /* at having a further card carry something, where it must not */
};

static int first, second; /* the cables of the first card, and of the next */

/* The hosts */

/* libfabric passes over an interface until the kernel has noticed its carrier. */
static void lay_cables(role *me)
{
    enter_network_namespace();
    idle_barrier(me);
    for (int i = 0; i < CABLES && me->rank == 0; i++)
        lay_cable((char[]){'w', (char)('0' + i), '\0'}, 0, 1);
    idle_barrier(me);
    shell(
        "for i in 0 1 2; do ip link set w$i addrgenmode none; "
        "ip address add 10.1.$i.%d/24 dev w$i; ip link set w$i up; done; "
        "for i in 0 1 2; do until ip link show w$i | grep -q 'state UP'; do sleep 0.02; done; done",
        me->rank + 1);
    idle_barrier(me);
}

/* The last process to leave a namespace takes its cables with it, which a host would not do. */
static void keep_peers_host(role *me)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/ns/net", pid_of(me->peer));
    check(open(path, O_RDONLY | O_CLOEXEC) >= 0);
}

static void slow_down(int cable, const char *rate)
{
    if (!try_shell("tc qdisc replace dev w%d root tbf rate %s burst 128k latency 200ms", cable,
                   rate))
        skip_test("this needs the tc command, and a kernel with tbf");
}

/* The first cable is given a speed, or on a busy machine a message is over before its key comes. */
static void connect_over(role *me, const char *devices)
{
    lay_cables(me);
    keep_peers_host(me);
    setenv("UCX_NET_DEVICES", devices, 1);
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    flush_endpoint(me);
    barrier(me);
    ucp_transport_entry_t entry;
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                          .transports = {&entry, 1, sizeof entry}};
    check_ok(ucp_ep_query(me->ep, &attr));
    check_text(entry.transport_name, "ofi");
    first = entry.device_name[1] - '0';
    second = first ? 0 : 1;
    slow_down(first, "1gbit");
}

/* In both directions. */
static size_t carried_by(int cable)
{
    FILE *counters = fopen("/proc/thread-self/net/dev", "r");
    check(counters);
    size_t bytes = 0;
    for (char line[512], name[] = {'w', (char)('0' + cable), ':', '\0'};
         fgets(line, sizeof line, counters);) {
        char *at = strstr(line, name);
        at = at ? at + strlen(name) : NULL;
        for (int column = 0; at && column <= 8; column++) {
            size_t count = strtoul(at, &at, 10);
            bytes += column % 8 ? 0 : count;
        }
    }
    fclose(counters);
    return bytes;
}

/* Has the firewall treat what libfabric receives on the second cable so. */
static void break_second_cable(const char *action)
{
    shell("nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }; "
          "add rule ip wall in iifname w%d tcp dport != " CONTROL_PORTS
          " tcp sport != " CONTROL_PORTS " %s'",
          second, action);
}

static bool has_wall_been_hit(void)
{
    return try_shell("nft list table ip wall | grep -q 'counter packets [1-9]'");
}

/* Traffic. Each of these is collective, moves LONG bytes, and checks them. */

typedef void traffic(role *me);

static window shared;
static uint64_t seed;

static void pass_message(role *me)
{
    if (me->rank == SENDER)
        send_message(me, LONG, TAG + ++seed);
    else
        expect_message(me, LONG, TAG + ++seed);
    barrier(me);
}

static void move_window(role *me, size_t block, bool gets)
{
    if (!shared.handle)
        shared = open_window(me, USER_MEMORY, LONG);
    seed++;
    if (me->rank == (gets ? TARGET : ORIGIN))
        fill_pattern(shared.local, LONG, seed);
    barrier(me);
    for (size_t at = 0; me->rank == ORIGIN && at < LONG; at += block) {
        char *buffer = (char *)shared.local + at;
        size_t size = block < LONG - at ? block : LONG - at;
        abandon(gets ? start_get(me, &shared, at, buffer, size)
                     : start_put(me, &shared, at, buffer, size));
    }
    if (me->rank == ORIGIN)
        flush_endpoint(me);
    barrier(me);
    check_pattern(shared.local, LONG, seed);
}

static void put_whole(role *me)
{
    move_window(me, LONG, false);
}

static void get_whole(role *me)
{
    move_window(me, LONG, true);
}

static void put_blocks(role *me)
{
    move_window(me, BLOCK, false);
}

static void get_blocks(role *me)
{
    move_window(me, BLOCK, true);
}

static size_t share_of(role *me, int cable, traffic *move)
{
    size_t before = carried_by(cable);
    move(me);
    return carried_by(cable) - before;
}

/* A further card joins in only once it has connected, which no transfer waits for. */
static void repeat_until_shared(role *me, int cable, traffic *move)
{
    for (bool is_shared = false; !is_shared;) {
        size_t before = carried_by(first), share = share_of(me, cable, move);
        is_shared = agree(me, share > LONG / 8 && carried_by(first) - before > LONG / 8);
    }
}

static void expect_unshared(role *me, int cable, traffic *move)
{
    for (int i = 0; i < ATTEMPTS; i++)
        check(share_of(me, cable, move) < BLOCK / 2);
}

static void part(role *me)
{
    if (shared.handle)
        close_window(me, &shared);
    check_equal(me->failure.calls, 0);
    barrier(me);
    close_endpoint(me, me->ep, 0);
}

/* Sharing */

/* Before 1.18, libfabric's providers on sockets cannot take a get back. */
static bool stripes_gets(void)
{
    uint32_t (*version)(void) =
        dlsym(dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD), "fi_version");
    check(version);
    return version() >= (1 << 16 | 18);
}

static void share_all_traffic(role *me)
{
    connect_over(me, "w0,w1");
    repeat_until_shared(me, second, pass_message);
    repeat_until_shared(me, second, put_whole);
    repeat_until_shared(me, second, put_blocks);
    if (stripes_gets()) {
        repeat_until_shared(me, second, get_whole);
        repeat_until_shared(me, second, get_blocks);
    } else {
        check(share_of(me, second, get_whole) < BLOCK / 2);
    }
    check(carried_by(2) < BLOCK / 2); /* which UCX_NET_DEVICES leaves out */
    part(me);
}

TEST(messages_puts_and_gets_use_both_cards, ON_CABLES)
{
    share_all_traffic(me);
}

TEST(and_do_so_where_every_buffer_must_be_registered, ON_CABLES)
{
    setenv("FERRULE_OFI_STRICT", "y", 1);
    setenv("FI_PROVIDER", "tcp;ofi_rxm", 1);
    share_all_traffic(me);
}

TEST(three_cards_carry_messages_both_ways_at_once, ON_CABLES)
{
    connect_over(me, "w0,w1,w2");
    while (!agree(me, carried_by(0) > LONG && carried_by(1) > LONG && carried_by(2) > LONG)) {
        transfer sendings[12], receipts[LENGTH(sendings)];
        for (size_t i = 0; i < LENGTH(sendings); i++) {
            receipts[i] = post_receive(me->worker, LARGE, TAG + i, EXACT);
            sendings[i] = start_send(me->ep, LARGE, TAG + i);
        }
        for (size_t i = 0; i < LENGTH(sendings); i++) {
            finish_send(me, sendings[i]);
            finish_receive(me, receipts[i], LARGE, TAG + i);
        }
    }
    part(me);
}

TEST(workers_that_sleep_are_woken_by_either_card, ON_CABLES)
{
    connect_over(me, "w0,w1");
    while (!agree(me, carried_by(second) > LONG)) {
        transfer moving = me->rank == SENDER ? start_send(me->ep, LONG, TAG)
                                             : post_receive(me->worker, LONG, TAG, EXACT);
        sleep_until(me, !is_pending(moving.request));
        if (me->rank == SENDER)
            finish_send(me, moving);
        else
            finish_receive(me, moving, LONG, TAG);
    }
    part(me);
}

TEST(a_slow_card_is_given_less_and_nothing_overtakes_it, ON_CABLES)
{
    connect_over(me, "w0,w1");
    repeat_until_shared(me, second, put_whole);
    slow_down(second, "100mbit");
    check(share_of(me, second, put_whole) < LONG / 2);

    /* The short put follows a long one to the same bytes, and the flag a fence. */
    char *flag = (char *)shared.local + LONG - 1;
    *flag = 0;
    barrier(me);
    if (me->rank == ORIGIN) {
        abandon(start_put(me, &shared, 0, blank(LARGE), LARGE));
        abandon(start_put(me, &shared, 0, pattern(MIB / 2, 1), MIB / 2));
        abandon(start_put(me, &shared, LARGE, pattern(LARGE, 2), LARGE));
        check_ok(ucp_worker_fence(me->worker));
        abandon(start_put(me, &shared, LONG - BLOCK, blank(BLOCK), BLOCK));
        flush_endpoint(me);
    } else {
        progress_until(me, *flag);
        check_pattern(shared.local, MIB / 2, 1);
        check_pattern((char *)shared.local + LARGE, LARGE, 2);
    }
    part(me);
}

/* Doing without */

TEST(short_traffic_opens_no_further_card, ON_CABLES)
{
    setenv("UCX_LOG_LEVEL", "info", 1);
    connect_over(me, "w0,w1");
    shared = open_window(me, USER_MEMORY, LONG);
    for (int i = 0; i < ATTEMPTS; i++) {
        transfer sending = start_send(me->ep, MIB / 2, TAG);
        expect_message(me, MIB / 2, TAG);
        finish_send(me, sending);
        await(me, start_get(me, &shared, 0, (char *)shared.local + MIB, MIB / 2));
    }
    barrier(me);
    check(!strstr(take_output(), "for long transfers"));
    barrier(me);
    repeat_until_shared(me, second, pass_message);
    check_contains(take_output(), "too, for long transfers");
    part(me);
    shut_down(me);
    take_output();
}

static void limit_one_kind(role *me, int limited_rank, const char *setting, traffic *limited,
                           traffic *unlimited)
{
    if (me->rank == limited_rank)
        setenv(setting, "1", 1);
    connect_over(me, "w0,w1");
    repeat_until_shared(me, second, unlimited);
    expect_unshared(me, second, limited);
    part(me);
}

#define LIMITED(name, ...)               \
    TEST(name, ON_CABLES)                \
    {                                    \
        limit_one_kind(me, __VA_ARGS__); \
    }

LIMITED(a_sender_can_limit_messages, SENDER, "UCX_MAX_RNDV_RAILS", pass_message, put_whole)
LIMITED(so_can_a_receiver, RECEIVER, "UCX_MAX_RNDV_RAILS", pass_message, put_whole)
LIMITED(an_origin_can_limit_accesses, ORIGIN, "UCX_MAX_RMA_RAILS", put_blocks, pass_message)
LIMITED(so_can_a_target, TARGET, "UCX_MAX_RMA_RAILS", put_whole, pass_message)

/* Faults */

#define IN_MID_TRANSFER "quota over 1 mbytes counter "

static void lose_second_cable(role *me, const char *action, traffic *move, int receiving_rank)
{
    connect_over(me, "w0,w1");
    if (move == get_whole && !stripes_gets())
        skip_test("this needs libfabric 1.18");
    repeat_until_shared(me, second, move);
    if (me->rank == receiving_rank)
        break_second_cable(action);
    barrier(me);
    for (bool hit = false; !hit;) {
        move(me);
        if (me->rank == receiving_rank)
            tell_value(me, me->peer, hit = has_wall_been_hit());
        else
            hit = hear_value(me, me->peer);
    }
}

static void mend_second_cable(role *me, int receiving_rank)
{
    if (me->rank == receiving_rank)
        shell("nft delete table ip wall");
    barrier(me);
}

TEST(a_card_that_is_reset_in_a_message_is_dropped_and_used_again, ON_CABLES)
{
    lose_second_cable(me, IN_MID_TRANSFER "reject with tcp reset", pass_message, RECEIVER);
    mend_second_cable(me, RECEIVER);
    repeat_until_shared(me, second, pass_message);
    part(me);
}

TEST(a_get_outlives_a_card_that_falls_silent, ON_CABLES)
{
    lose_second_cable(me, IN_MID_TRANSFER "drop", get_whole, ORIGIN);
    part(me);
}

/* The origin's kernel still has those pieces, and sends them once it can. */
TEST(what_a_silent_card_held_does_not_land_when_it_returns, ON_CABLES)
{
    lose_second_cable(me, IN_MID_TRANSFER "drop", put_whole, TARGET);
    memset(shared.local, UNTOUCHED, LONG);
    mend_second_cable(me, TARGET);
    while (!agree(me, !try_shell("ss -Htn state fin-wait-1 | grep -q .")))
        progress_for(me, 0.1);
    progress_for(me, 0.1);
    check_untouched(shared.local, LONG);
    barrier(me);
    repeat_until_shared(me, second, put_whole);
    part(me);
}

TEST(a_card_that_never_connects_holds_nothing_up, ON_CABLES)
{
    connect_over(me, "w0,w1");
    break_second_cable("drop");
    barrier(me);
    for (double since = seconds_now(); !agree(me, seconds_now() - since > 2.5);) {
        check(share_of(me, second, pass_message) < BLOCK / 2);
        progress_for(me, 0.2);
    }
    shell("nft delete table ip wall");
    repeat_until_shared(me, second, pass_message);
    part(me);
}

/* Both cables are slowed, so that the transfer that follows is under way for a while. */
static size_t prepare_slow_transfer(role *me, traffic *move)
{
    connect_over(me, "w0,w1");
    repeat_until_shared(me, second, move);
    slow_down(first, "200mbit");
    slow_down(second, "200mbit");
    size_t under_way = carried_by(second) + MIB;
    barrier(me);
    return under_way;
}

static void expect_failure(role *me, transfer moving)
{
    check(finish(me, moving.request) != UCS_OK);
    progress_until(me, me->failure.calls);
    memset(moving.buffer, UNTOUCHED, LONG);
    progress_for(me, 0.3);
    check_untouched(moving.buffer, LONG);
    free(moving.buffer);
    close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
    take_output();
}

TEST(a_receivers_death_ends_a_striped_send, ON_CABLES)
{
    size_t under_way = prepare_slow_transfer(me, pass_message);
    if (me->rank == SENDER) {
        expect_failure(me, start_send(me->ep, LONG, TAG));
        return;
    }
    post_receive(me->worker, LONG, TAG, EXACT);
    progress_until(me, carried_by(second) > under_way);
    kill_role(RECEIVER);
}

/* It dies when only the second cable has pieces on it, which its kernel goes on sending. */
TEST(a_senders_death_ends_a_striped_receive, ON_CABLES)
{
    size_t under_way = prepare_slow_transfer(me, pass_message);
    if (me->rank == RECEIVER) {
        expect_failure(me, post_receive(me->worker, LONG, TAG, EXACT));
        return;
    }
    slow_down(second, "5mbit");
    start_send(me->ep, LONG, TAG);
    progress_until(me, carried_by(second) > under_way - MIB + BLOCK);
    slow_down(first, "10gbit");
    for (size_t before = 0; before != carried_by(first); usleep(200000))
        before = carried_by(first);
    kill_role(SENDER);
}

TEST(a_forced_close_ends_a_striped_put, ON_CABLES)
{
    size_t under_way = prepare_slow_transfer(me, put_whole);
    if (me->rank == ORIGIN) {
        ucs_status_ptr_t put = start_put(me, &shared, 0, shared.local, LONG);
        progress_until(me, carried_by(second) > under_way);
        close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
        check_status(finish(me, put), UCS_ERR_CANCELED);
    } else {
        progress_until(me, me->failure.calls);
        close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
    }
    close_window(me, &shared);
    take_output();
}

TEST(a_worker_can_be_destroyed_in_a_striped_put, ON_CABLES)
{
    size_t under_way = prepare_slow_transfer(me, put_whole);
    if (me->rank == ORIGIN) {
        abandon(start_put(me, &shared, 0, shared.local, LONG));
        progress_until(me, carried_by(second) > under_way);
    } else {
        progress_until(me, me->failure.calls);
    }
    ucp_rkey_destroy(shared.rkey);
    check_ok(ucp_mem_unmap(me->context, shared.handle));
    shut_down(me);
    take_output();
}

TEST(unmapping_stops_a_put_on_every_card, ON_CABLES)
{
    size_t under_way = prepare_slow_transfer(me, put_whole);
    if (me->rank == ORIGIN) {
        abandon(start_put(me, &shared, 0, shared.local, LONG));
        check(finish(me, ucp_ep_flush_nbx(me->ep, &no_options)) != UCS_OK);
    } else {
        progress_until(me, carried_by(second) > under_way);
        check_ok(ucp_mem_unmap(me->context, shared.handle));
        memset(shared.local, UNTOUCHED, LONG);
    }
    barrier(me);
    if (me->rank == TARGET)
        check_untouched(shared.local, LONG);
    ucp_rkey_destroy(shared.rkey);
    shared.handle = NULL;
    pass_message(me);
    part(me);
    take_output();
}
