/* Worker addresses, and the many ways in which endpoints come to be. */
#include "messages.h"

#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

enum {
    MPICH_ADDRESS_SIZE = 4096
};

/* Under a sanitizer, a worker needs a quarter of a second of processor time to open a fabric. */
#define MANY_WORKERS .apart = true, .seconds = 120

static void greet_each_other(role *me)
{
    transfer sending = start_send(me->ep, MEDIUM, TAG + me->rank);
    expect_message(me, MEDIUM, TAG + me->peer);
    finish_send(me, sending);
}

/* MPICH 5 copies this much whatever the length, and ucx-py releases a copy of its own. */
TEST(address_is_padded_and_comes_from_malloc, .ranks = 1)
{
    ucp_address_t *address;
    size_t length;
    check_ok(ucp_worker_get_address(me->worker, &address, &length));
    check(length > 0 && length <= MPICH_ADDRESS_SIZE);
    check(memcmp((char *)address + length, scratch(MPICH_ADDRESS_SIZE),
                 MPICH_ADDRESS_SIZE - length) == 0);

    void *copy = malloc(length);
    check(copy);
    ucp_worker_release_address(me->worker, memcpy(copy, address, length));
    free(address);
}

TEST(address_is_self_delimiting_and_not_kept, .unconnected = true)
{
    ucp_address_t *address;
    size_t length;
    check_ok(ucp_worker_get_address(me->worker, &address, &length));
    tell(me, me->peer, address, length);
    ucp_worker_release_address(me->worker, address);
    const void *remote = hear(me, me->peer, &length);

    for (size_t slack = 0; slack < 8; slack++) {
        void *copy = memcpy(guarded(length + slack), remote, length);
        me->ep = create_endpoint(me->worker, copy);
        memset(copy, 0xff, length);
        greet_each_other(me);
        close_endpoint(me, me->ep, 0);
    }
}

static uint64_t worker_uid(ucp_address_t *address)
{
    ucp_worker_address_attr_t attr = {.field_mask = UCP_WORKER_ADDRESS_ATTR_FIELD_UID};
    check_ok(ucp_worker_address_query(address, &attr));
    return attr.worker_uid;
}

TEST(network_only_address_names_the_same_worker, .apart = true, .unconnected = true)
{
    ucp_worker_attr_t attr = {
        .field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
        .address_flags = UCP_WORKER_ADDRESS_FLAG_NET_ONLY,
    };
    check_ok(ucp_worker_query(me->worker, &attr));
    tell(me, me->peer, attr.address, attr.address_length);
    ucp_worker_release_address(me->worker, attr.address);

    ucp_address_t *remote = hear(me, me->peer, NULL);
    check_equal(worker_uid(remote), worker_uid(me->addresses[me->peer]));
    check(worker_uid(remote) != worker_uid(me->addresses[me->rank]));
    idle_barrier(me); /* a role that was still making progress would take up its peer's link */

    /* One side has only the network's address, while the other has the whole one. */
    me->ep = create_endpoint(me->worker, me->rank == SENDER ? remote : me->addresses[SENDER]);
    if (me->rank == SENDER)
        check_transport(me->ep, me->variant->fabric ? "ofi" : "tcp");
    greet_each_other(me);
    barrier(me);
    close_endpoint(me, me->ep, 0);
}

TEST(creating_and_sending_do_not_wait_for_the_peer, .unconnected = true)
{
    if (me->rank == RECEIVER) {
        idle_barrier(me);
        expect_message(me, LARGE, TAG);
        return;
    }
    me->ep = connect_to(me, RECEIVER);
    transfer sending = start_send(me->ep, LARGE, TAG);
    settle(me);
    barrier(me);
    finish_send(me, sending);
}

TEST(receiver_needs_no_endpoint, .unconnected = true)
{
    if (me->rank == SENDER)
        me->ep = connect_to(me, RECEIVER);
    for (size_t i = 0; i < 2 * TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i / 2];
        if (me->rank == SENDER)
            finish_send(me, (i % 2 ? start_send : start_sync_send)(me->ep, size, TAG));
        else
            expect_message(me, size, TAG);
    }
}

TEST(endpoint_to_self_sits_beside_others, .apart = true)
{
    ucp_ep_h self = connect_to(me, me->rank);
    check_transport(self, "self");
    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        transfer sending = start_sync_send(self, typical_sizes[i], ~TAG);
        greet_each_other(me);
        expect_message(me, typical_sizes[i], ~TAG);
        finish_send(me, sending);
    }
    close_endpoint(me, self, 0);
}

/* Sends to the peer while it does the same, and checks the order of what arrives. */
static void cross_streams(role *me, int head_start)
{
    enum {
        COUNT = 100
    };
    transfer sends[COUNT];
    ucp_tag_t outgoing = TAG + ((ucp_tag_t)me->rank << 16),
              incoming = TAG + ((ucp_tag_t)me->peer << 16);
    for (size_t i = 0; i < COUNT; i++) {
        sends[i] = start_send(me->ep, typical_sizes[i % 6], outgoing + i);
        for (int poll = 0; poll < head_start; poll++)
            progress(me);
    }
    for (size_t i = 0; i < COUNT; i++) {
        size_t size = typical_sizes[i % 6];
        finish_receive(me, post_receive(me->worker, size, incoming, ~UCS_MASK(16)), size,
                       incoming + i);
    }
    for (size_t i = 0; i < COUNT; i++)
        finish_send(me, sends[i]);
}

/* Fresh workers each time, so that the two connections race anew and either side may win. */
TEST(simultaneous_connections_keep_order, MANY_WORKERS, .bare = true)
{
    me->context = create_context(UCP_FEATURE_TAG);
    for (int round = 0; round < 24; round++) {
        note("round %d", round);
        me->worker = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
        exchange_addresses(me);
        me->ep = connect_to(me, me->peer);
        idle_barrier(me);
        cross_streams(me, round >> me->rank & 3);
        check_transport(me->ep, me->variant->transport);
        barrier(me);
        close_endpoint(me, me->ep, 0);
        barrier(me);
        ucp_worker_destroy(me->worker);
        me->worker = NULL;
    }
}

TEST(several_endpoints_reach_one_worker)
{
    enum {
        ENDPOINTS = 5,
        EACH = 12
    };
    if (me->rank == RECEIVER) {
        for (size_t e = ENDPOINTS; e-- > 0;)
            for (size_t i = 0; i < EACH; i++) {
                size_t size = typical_sizes[i % 6];
                finish_receive(me, post_receive(me->worker, size, TAG + (e << 8), ~UCS_MASK(8)),
                               size, TAG + (e << 8) + i);
            }
        expect_message(me, SMALL, ~TAG);
        return;
    }
    ucp_ep_h eps[ENDPOINTS];
    transfer sends[ENDPOINTS * EACH];
    for (size_t e = 0; e < ENDPOINTS; e++)
        eps[e] = connect_to(me, RECEIVER);
    for (size_t n = 0; n < LENGTH(sends); n++) {
        size_t e = n % ENDPOINTS, i = n / ENDPOINTS;
        sends[n] = start_send(eps[e], typical_sizes[i % 6], TAG + (e << 8) + i);
    }
    for (size_t n = 0; n < LENGTH(sends); n++)
        finish_send(me, sends[n]);
    for (size_t e = 0; e < ENDPOINTS; e++)
        close_endpoint(me, eps[e], 0);
    send_message(me, SMALL, ~TAG);
}

static void all_to_all(role *me)
{
    const int ranks = me->ranks;
    ucp_ep_h eps[MAX_RANKS];
    for (int rank = 0; rank < ranks; rank++)
        eps[rank] = connect_to(me, rank);

    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i];
        transfer sends[MAX_RANKS], receives[MAX_RANKS];
        for (int rank = 0; rank < ranks; rank++) {
            sends[rank] = start_send(eps[rank], size, TAG + me->rank * MAX_RANKS + rank);
            receives[rank] =
                post_receive(me->worker, size, TAG + rank * MAX_RANKS + me->rank, EXACT);
        }
        for (int rank = 0; rank < ranks; rank++) {
            finish_receive(me, receives[rank], size, TAG + rank * MAX_RANKS + me->rank);
            finish_send(me, sends[rank]);
        }
    }
    barrier(me);
    for (int rank = 0; rank < ranks; rank++) {
        check_transport(eps[rank], rank == me->rank ? "self" : me->variant->transport);
        close_endpoint(me, eps[rank], 0);
    }
}

TEST(all_to_all_of_four, .ranks = 4, .unconnected = true)
{
    all_to_all(me);
}

TEST(all_to_all_of_eight, .ranks = 8, .apart = true, .unconnected = true)
{
    all_to_all(me);
}

TEST(many_senders_each_keep_their_order, .ranks = 6, .unconnected = true)
{
    enum {
        EACH = 400
    };
    if (me->rank != 0) {
        me->ep = connect_to(me, 0);
        for (size_t i = 0; i < EACH; i++)
            send_message(me, typical_sizes[i % 5], ((ucp_tag_t)me->rank << 32) + i);
        return;
    }
    size_t next[MAX_RANKS] = {0};
    for (int total = 0; total < EACH * (me->ranks - 1); total++) {
        ucp_tag_recv_info_t info;
        progress_until(me, ucp_tag_probe_nb(me->worker, 0, ANY, 0, &info));
        size_t i = next[(info.sender_tag >> 32) % MAX_RANKS]++;
        check_equal((uint32_t)info.sender_tag, i);
        finish_receive(me, post_receive(me->worker, MEDIUM, 0, ANY), typical_sizes[i % 5],
                       info.sender_tag);
    }
}

/* More senders than the receiver polls directly, some of which fall silent and then return. */
TEST(many_workers_reach_one, MANY_WORKERS, .unconnected = true)
{
    enum {
        WORKERS = 24,
        ROUNDS = 4
    };
    if (me->rank == RECEIVER) {
        for (size_t i = 0; i < WORKERS * ROUNDS; i++)
            expect_message(me, SMALL, TAG + i);
        barrier(me);
        return;
    }
    role senders[WORKERS];
    for (size_t w = 0; w < WORKERS; w++) {
        senders[w] = *me;
        senders[w].worker = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
        senders[w].ep = connect_to(&senders[w], RECEIVER);
    }
    for (size_t i = 0; i < WORKERS * ROUNDS; i++) {
        role *sender = &senders[i % WORKERS];
        finish_send(sender, start_sync_send(sender->ep, SMALL, TAG + i));
    }
    for (size_t w = 0; w < WORKERS; w++) {
        close_endpoint(&senders[w], senders[w].ep, 0);
        ucp_worker_destroy(senders[w].worker);
    }
    barrier(me);
}

/* Open MPI holds one context each for its messages, its windows and OpenSHMEM. */
TEST(contexts_in_one_process_stay_separate, .apart = true, .bare = true)
{
    role layers[3];
    transfer sends[LENGTH(layers)], receives[LENGTH(layers)];
    for (size_t i = 0; i < LENGTH(layers); i++) {
        layers[i] = *me;
        open_worker(&layers[i]);
        exchange_addresses(&layers[i]);
        layers[i].ep = connect_to(&layers[i], me->peer);
        receives[i] = post_receive(layers[i].worker, SMALL, 0, ANY);
    }
    for (size_t i = LENGTH(layers); i-- > 0;) {
        sends[i] = start_send(layers[i].ep, SMALL, TAG + i);
        finish_receive(&layers[i], receives[i], SMALL, TAG + i);
        finish_send(&layers[i], sends[i]);
        barrier(&layers[i]);
        close_endpoint(&layers[i], layers[i].ep, 0);
        barrier(&layers[i]);
        shut_down(&layers[i]);
    }
}

/* Counts this process's descriptors that satisfy `holds`. */
static int count_descriptors(bool (*holds)(int fd))
{
    DIR *directory = opendir("/proc/self/fd");
    check(directory);
    int count = 0;
    for (struct dirent *item; (item = readdir(directory));)
        count += item->d_name[0] != '.' && holds((int)strtol(item->d_name, NULL, 10));
    closedir(directory);
    return count;
}

static bool is_open(int fd)
{
    return fd >= 0;
}

static bool survives_exec(int fd)
{
    return !(fcntl(fd, F_GETFD) & FD_CLOEXEC);
}

static int connected_family(int fd)
{
    struct sockaddr_storage address = {0};
    socklen_t length = sizeof address;
    if (getpeername(fd, (struct sockaddr *)&address, &length) != 0)
        return AF_UNSPEC;
    /* A socket that listens for both families shows an IPv4 peer in IPv6's mapped form. */
    const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)&address;
    bool mapped = address.ss_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr);
    return mapped ? AF_INET : address.ss_family;
}

static bool is_ipv4(int fd)
{
    return connected_family(fd) == AF_INET;
}

static bool is_ipv6(int fd)
{
    return connected_family(fd) == AF_INET6;
}

TEST(connections_use_the_preferred_family, .apart = true, .bare = true, .uncut = true)
{
    int ipv4 = count_descriptors(is_ipv4), ipv6 = count_descriptors(is_ipv6);
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    greet_each_other(me);
    bool tcp = !me->variant->shares_memory;
    check_equal(count_descriptors(is_ipv4) > ipv4, tcp && me->variant->family == AF_INET);
    check_equal(count_descriptors(is_ipv6) > ipv6, tcp && me->variant->family == AF_INET6);
}

TEST(descriptors_are_private_and_all_returned, .apart = true, .bare = true)
{
    if (me->variant->fabric) { /* once libfabric has seen a card, it keeps that open for good */
        preload_libfabric(me->variant);
        enter_variant(me->variant);
    }
    int open = count_descriptors(is_open), inheritable = count_descriptors(survives_exec);
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    greet_each_other(me);
    if (!me->variant->fabric) /* libfabric's own descriptors are not close-on-exec */
        check_equal(count_descriptors(survives_exec), inheritable);
    barrier(me);
    shut_down(me);
    check_equal(count_descriptors(is_open), open);
}

TEST(unused_endpoints_hold_no_descriptor, .apart = true, .unconnected = true)
{
    ucp_ep_h eps[200];
    int before = count_descriptors(is_open);
    for (size_t i = 0; i < LENGTH(eps); i++)
        eps[i] = connect_to(me, me->peer);
    settle(me);
    barrier(me);
    check_equal(count_descriptors(is_open), before);
    for (size_t i = 0; i < LENGTH(eps); i++)
        close_endpoint(me, eps[i], 0);
}

static bool is_quiet(role *me)
{
    unsigned count = 0;
    for (int i = 0; i < 5000; i++)
        count += ucp_worker_progress(me->worker);
    return count == 0;
}

/* A merge and some timers follow the greeting, so only the time limit says when to be quiet. */
TEST(idle_progress_returns_zero, .uncut = true)
{
    greet_each_other(me);
    for (int quiet_rounds = 0; quiet_rounds < 4;) {
        settle(me);
        idle_barrier(me);
        quiet_rounds = both_agree(me, is_quiet(me)) ? quiet_rounds + 1 : 0;
    }
}
