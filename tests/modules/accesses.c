/* What puts and gets ask of the provider, counted; and how they fare on one that misbehaves. */
#include "access_model.h"
#include "measure.h"
#include "messages.h"
#include "mock.h"
#include "mock_rdma.h"
#include "surroundings.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* The strict modes are those of hardware, which needs every buffer registered. */
#define ON_MOCK                                                                             \
    BY_HAND, .features = UCP_FEATURE_TAG | REMOTE_MEMORY,                                   \
             .settings = {"UCX_TLS=ofi", "FERRULE_OFI_STRICT=y", "FI_PROVIDER=tcp;ofi_rxm", \
                          "UCX_RNDV_THRESH=inf"}

/* This mask makes it a provider with connections, and with order. Without one it is EFA. */
#define CONNECTED "net;"

enum {
    BATCH = 500
};

static void connect_roles(role *me)
{
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
}

static void finish_with(role *me, window *shared)
{
    close_window(me, shared);
    close_endpoint(me, me->ep, 0);
}

static void start_batch(role *me, const window *shared, size_t block, bool gets)
{
    for (size_t at = 0; at < BATCH * block; at += block) {
        char *buffer = (char *)shared->local + at;
        abandon(gets ? start_get(me, shared, at, buffer, block)
                     : start_put(me, shared, at, buffer, block));
    }
}

static void count_batch(role *me, size_t block, bool gets)
{
    connect_roles(me);
    window shared = open_window(me, USER_MEMORY, BATCH * block);
    if (me->rank == (gets ? TARGET : ORIGIN))
        fill_pattern(shared.local, shared.size, block);
    if (me->rank == ORIGIN && gets)
        memset(shared.local, 0, shared.size);
    if (me->rank == ORIGIN) /* the first access with each buffer may register it */
        await(me, start_get(me, &shared, 0, gets ? shared.local : blank(block), block));
    barrier(me);
    mock_rdma_controls before = mock_rdma;
    barrier(me);
    if (me->rank == ORIGIN) {
        start_batch(me, &shared, block, gets);
        flush_endpoint(me);
        check_equal(mock_rdma.reads - before.reads, gets ? BATCH : 0);
        check_equal(mock_rdma.writes - before.writes, gets ? 0 : BATCH);
        check(mock_rdma.most_in_flight >= 100);
    }
    barrier(me);
    check_equal(mock_rdma.sends, before.sends);
    unsigned packet_slabs = 5; /* for the copies of short blocks that are under way at once */
    unsigned allowed = me->rank == TARGET ? 0 : block <= 8 * KIB ? packet_slabs : !gets;
    check(mock_rdma.registrations - before.registrations <= allowed);
    check_pattern(shared.local, shared.size, block);
    barrier(me);
    finish_with(me, &shared);
}

#define COUNTED(name, mask_of_provider, block, gets) \
    TEST(name, ON_MOCK)                              \
    {                                                \
        mock.mask = mask_of_provider;                \
        count_batch(me, block, gets);                \
    }

COUNTED(long_gets_are_one_read_each_and_register_nothing, CONNECTED, 64 * KIB, true)
COUNTED(long_puts_are_one_write_each_and_register_their_buffer_once, CONNECTED, 64 * KIB, false)
COUNTED(short_gets_are_one_read_each, CONNECTED, 512, true)
COUNTED(short_puts_are_one_write_each, CONNECTED, 512, false)
COUNTED(so_are_long_gets_on_efa, "efa;", 64 * KIB, true)
COUNTED(so_are_short_puts_on_efa, "efa;", 512, false)

TEST(a_first_batch_waits_for_the_link_and_the_key, ON_MOCK)
{
    mock.mask = CONNECTED;
    connect_roles(me);
    ucp_ep_h opening = me->ep;
    window shared = open_window(me, USER_MEMORY, BATCH * MEDIUM);
    me->ep = connect_to(me, me->peer);
    if (me->rank == ORIGIN) {
        start_batch(me, &shared, MEDIUM, true);
        flush_endpoint(me);
        check_equal(mock_rdma.reads, BATCH);
    }
    finish_with(me, &shared);
    close_endpoint(me, opening, 0);
}

TEST(a_short_put_completes_at_once, ON_MOCK)
{
    connect_roles(me);
    window shared = open_window(me, USER_MEMORY, SMALL);
    await(me, start_get(me, &shared, 0, blank(SMALL), SMALL));
    barrier(me);
    mock_rdma.reverses = true;
    char *data = pattern(SMALL, 1);
    check(start_put(me, &shared, 0, data, SMALL) == NULL);
    memset(data, 0, SMALL);
    flush_endpoint(me);
    barrier(me);
    check_pattern(shared.local, SMALL, 1);
    finish_with(me, &shared);
}

TEST(unmapping_ends_every_registration_of_a_region, ON_MOCK)
{
    connect_roles(me);
    exchange_typical_messages(me);
    barrier(me);
    unsigned before = mock_rdma.registrations - mock_rdma.deregistrations;
    window shared = open_window(me, USER_MEMORY, LARGE);
    await(me, start_put(me, &shared, 0, shared.local, LARGE));
    check_equal(mock_rdma.registrations - mock_rdma.deregistrations, before + 2);
    finish_with(me, &shared);
    check_equal(mock_rdma.registrations - mock_rdma.deregistrations, before);
}

TEST(memory_for_peers_on_this_host_is_not_registered, BY_HAND, .features = REMOTE_MEMORY,
     .settings = {"UCX_TLS=ofi,sm,tcp"})
{
    connect_roles(me);
    check_random_accesses(me, true);
    check_equal(mock_rdma.registrations, 0);
}

/* Order */

TEST(accesses_to_the_same_bytes_keep_their_order_on_a_provider_that_does_not, ON_MOCK)
{
    mock_rdma.reverses = true;
    connect_roles(me);
    check_random_accesses(me, false);
    close_endpoint(me, me->ep, 0);
    check(mock_rdma.most_in_flight > 1);
}

TEST(and_on_one_that_fails_some_of_them, ON_MOCK)
{
    mock_rdma.reverses = true;
    mock_rdma.fails_one_in = 10;
    connect_roles(me);
    check_random_accesses(me, false);
    close_endpoint(me, me->ep, 0);
    check(mock_rdma.writes > 100);
}

TEST(a_fence_or_a_message_waits_for_the_accesses_before_it, ON_MOCK)
{
    connect_roles(me);
    window shared = open_window(me, USER_MEMORY, 2 * MEDIUM);
    await(me, start_get(me, &shared, 0, blank(SMALL), SMALL));
    barrier(me);
    mock_rdma.reverses = true;
    if (me->rank == ORIGIN) {
        char *data = pattern(2 * MEDIUM, 1);
        unsigned sends = mock_rdma.sends;
        abandon(start_put(me, &shared, 0, data, MEDIUM));
        check_ok(ucp_worker_fence(me->worker));
        abandon(start_put(me, &shared, MEDIUM, data + MEDIUM, MEDIUM));
        transfer sending = start_send(me->ep, SMALL, TAG);
        check_equal(mock_rdma.sends, sends);
        finish_send(me, sending);
        check_equal(mock_rdma.writes, 2);
        check_equal(mock_rdma.most_in_flight, 1);
    } else {
        expect_message(me, SMALL, TAG);
        check_pattern(shared.local, 2 * MEDIUM, 1);
    }
    finish_with(me, &shared);
}

/* Collective. Afterwards a put or a get through it can start at once. */
static window open_warm_window(role *me, size_t size)
{
    window shared = open_window(me, USER_MEMORY, size);
    await(me, start_get(me, &shared, 0, blank(SMALL), SMALL));
    barrier(me);
    return shared;
}

TEST(a_fence_holds_back_more_than_the_access_that_follows_it, ON_MOCK)
{
    mock.mask = CONNECTED;
    connect_roles(me);
    window shared = open_warm_window(me, 3 * SMALL);
    abandon(start_get(me, &shared, 0, blank(SMALL), SMALL));
    check_ok(ucp_worker_fence(me->worker));
    abandon(start_get(me, &shared, SMALL, blank(SMALL), SMALL));
    abandon(start_put(me, &shared, 2 * SMALL, pattern(SMALL, 1), SMALL));
    check_equal(mock_rdma.writes, 0);
    flush_endpoint(me);
    check_equal(mock_rdma.writes, 1);
    finish_with(me, &shared);
}

/* The provider is left holding the put's packets, and the flush is queued behind them. */
static ucs_status_ptr_t flush_a_failing_put(role *me, const window *shared)
{
    mock_rdma.reverses = true;
    mock_rdma.fails_one_in = 1;
    mock.hold_sends_until = seconds_now() + 1000;
    abandon(start_put(me, shared, 0, pattern(MEDIUM, 1), MEDIUM));
    ucs_status_ptr_t flush = ucp_ep_flush_nbx(me->ep, &no_options);
    progress_until(me, mock.held_sends);
    mock_rdma.fails_one_in = 0;
    return flush;
}

TEST(a_message_may_follow_the_flush_of_a_put_that_has_failed, ON_MOCK)
{
    connect_roles(me);
    window shared = open_warm_window(me, MEDIUM);
    if (me->rank == ORIGIN) {
        ucs_status_ptr_t flush = flush_a_failing_put(me, &shared);
        transfer sending = start_send(me->ep, SMALL, TAG);
        mock.hold_sends_until = 0;
        finish_send(me, sending);
        send_message(me, SMALL, TAG + 1);
        await(me, flush);
    } else {
        expect_message(me, SMALL, TAG);
        expect_message(me, SMALL, TAG + 1);
        check(!ucp_tag_probe_nb(me->worker, 0, ANY, 0, &(ucp_tag_recv_info_t){0}));
        check_pattern(shared.local, MEDIUM, 1);
    }
    finish_with(me, &shared);
}

TEST(so_may_another_put_and_a_close, ON_MOCK)
{
    connect_roles(me);
    window shared = open_warm_window(me, 2 * LARGE);
    if (me->rank == TARGET)
        close_endpoint(me, me->ep, 0);
    barrier(me);
    if (me->rank == ORIGIN) {
        ucs_status_ptr_t flush = flush_a_failing_put(me, &shared);
        abandon(start_put(me, &shared, LARGE, pattern(LARGE, 2), LARGE));
        ucs_status_ptr_t closing = ucp_ep_close_nbx(me->ep, &no_options);
        me->ep = NULL;
        mock.hold_sends_until = 0;
        await(me, flush);
        await(me, closing);
    }
    barrier(me);
    if (me->rank == TARGET) {
        check_pattern(shared.local, MEDIUM, 1);
        check_pattern((char *)shared.local + LARGE, LARGE, 2);
    }
    close_window(me, &shared);
}

#define JUST_LONG (33 * KIB)

typedef struct {
    role *me;
    const window *shared;
    bool done;
} rewriter;

static void rewrite_second_block(void *request, ucs_status_t status, void *arg)
{
    rewriter *self = arg;
    check_ok(status);
    abandon(start_put(self->me, self->shared, JUST_LONG, pattern(SMALL, 2), SMALL));
    self->done = true;
    ucp_request_free(request);
}

TEST(puts_that_wait_for_a_link_keep_their_order_if_it_turns_to_tcp, BY_HAND,
     .features = UCP_FEATURE_TAG | REMOTE_MEMORY, .settings = {"UCX_TLS=ofi,tcp"})
{
    mock.mask = NULL;
    setenv("FI_PROVIDER", me->rank == TARGET ? "tcp" : "udp", 1);
    connect_roles(me);
    exchange_typical_messages(me); /* which opens the fabric, so that a packed key is complete */
    ucp_ep_h first = me->ep;
    me->ep = connect_to(me, me->peer);
    window shared = open_window(me, USER_MEMORY, 2 * JUST_LONG);
    if (me->rank == ORIGIN) {
        char *data = pattern(JUST_LONG, 1);
        rewriter later = {me, &shared, false};
        ucp_request_param_t param = {.op_attr_mask =
                                         UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                     .cb.send = rewrite_second_block,
                                     .user_data = &later};
        check(is_pending(ucp_put_nbx(me->ep, data, JUST_LONG, shared.remote, shared.rkey, &param)));
        abandon(start_put(me, &shared, JUST_LONG, data, JUST_LONG));
        progress_until(me, later.done);
        flush_endpoint(me);
        check_transport(me->ep, "tcp");
    }
    barrier(me);
    if (me->rank == TARGET)
        check_pattern((char *)shared.local + JUST_LONG, SMALL, 2);
    finish_with(me, &shared);
    close_endpoint(me, first, 0);
}

/* Idle peers */

enum {
    BYSTANDER = 2
};

/* Collective. The origin reaches the bystander's window through `*ep` and the result. */
static window reach_bystander(role *me, const window *own, ucp_ep_h *ep)
{
    window third = {0};
    size_t length;
    if (me->rank == BYSTANDER) {
        void *packed;
        check_ok(ucp_rkey_pack(me->context, own->handle, &packed, &length));
        tell_value(me, ORIGIN, (uintptr_t)own->local);
        tell(me, ORIGIN, packed, length);
        ucp_rkey_buffer_release(packed);
    } else if (me->rank == ORIGIN) {
        *ep = connect_to(me, BYSTANDER);
        third.remote = hear_value(me, BYSTANDER);
        check_ok(ucp_ep_rkey_unpack(*ep, hear(me, BYSTANDER, &length), &third.rkey));
        await(me, ucp_get_nbx(*ep, blank(SMALL), SMALL, third.remote, third.rkey, &no_options));
    }
    barrier(me);
    return third;
}

/* The target makes no progress while the origin runs `meanwhile`, or until that lets it go on. */
static void leave_target_idle(role *me, void (*meanwhile)(role *, const window *to_target, ucp_ep_h,
                                                          const window *to_bystander))
{
    connect_roles(me);
    window shared = open_warm_window(me, SMALL);
    ucp_ep_h ep = NULL;
    window third = reach_bystander(me, &shared, &ep);
    if (me->rank == TARGET) {
        tell_value(me, ORIGIN, 0);
        repeat_until(has_news(me, ORIGIN), rest(false));
        hear_value(me, ORIGIN);
    } else if (me->rank == ORIGIN) {
        hear_value(me, TARGET);
        meanwhile(me, &shared, ep, &third);
        flush_endpoint(me);
        ucp_rkey_destroy(third.rkey);
        close_endpoint(me, ep, 0);
    }
    finish_with(me, &shared);
}

static ucs_status_ptr_t get_through(ucp_ep_h ep, const window *from)
{
    return ucp_get_nbx(ep, blank(SMALL), SMALL, from->remote, from->rkey, &no_options);
}

static void flood_one_and_read_other(role *me, const window *idle, ucp_ep_h ep, const window *other)
{
    for (int i = 0; i < BATCH; i++)
        abandon(get_through(me->ep, idle));
    await(me, get_through(ep, other));
    tell_value(me, TARGET, 0);
}

TEST(accesses_that_wait_for_an_idle_peer_hold_up_no_other, ON_MOCK, .ranks = 3)
{
    mock.mask = CONNECTED;
    setenv("FI_OFI_RXM_TX_SIZE", "128", 1);
    leave_target_idle(me, flood_one_and_read_other);
}

static void fail_during_slow_get(role *me, const window *slow, ucp_ep_h ep, const window *other)
{
    abandon(get_through(me->ep, slow));
    mock_rdma.reverses = true;
    mock_rdma.fails_one_in = 1;
    await(me, get_through(ep, other));
    mock_rdma.fails_one_in = 0;
    unsigned reads = mock_rdma.reads;
    ucs_status_ptr_t get = get_through(ep, other);
    for (double start = seconds_now(); seconds_now() - start < 1.5;)
        progress(me);
    tell_value(me, TARGET, 0);
    await(me, get);
    check_equal(mock_rdma.reads, reads + 1);
}

/* An old verbs provider needs a new outlet after a failure, which has to wait for other peers. */
TEST(a_peer_is_not_given_up_while_a_new_connection_waits_for_another, ON_MOCK, .ranks = 3)
{
    mock.mask = "verbs;";
    mock.library_version = FI_VERSION(1, 18);
    leave_target_idle(me, fail_during_slow_get);
}

TEST(a_target_that_closes_by_force_need_make_no_more_progress, BY_HAND,
     .features = UCP_FEATURE_TAG | REMOTE_MEMORY, .settings = {"UCX_TLS=ofi"})
{
    mock.mask = NULL;
    connect_roles(me);
    window shared = open_warm_window(me, SMALL);
    close_window(me, &shared);
    transfer message = {0};
    if (me->rank == TARGET) {
        message = start_send(me->ep, LARGE, TAG);
        hear_value(me, ORIGIN);
    } else {
        await_arrival(me, TAG);
        tell_value(me, TARGET, 0);
    }
    idle_barrier(me);
    if (me->rank == ORIGIN)
        message = post_receive(me->worker, LARGE, TAG, EXACT);
    idle_barrier(me);
    if (me->rank == TARGET) {
        ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_EP_CLOSE_FLAG_FORCE};
        check(ucp_ep_close_nbx(me->ep, &param) == NULL);
        me->ep = NULL;
    }
    repeat_until(!is_pending(message.request), progress(me));
    idle_barrier(me);
    check(finish(me, message.request) != UCS_OK);
    free(message.buffer);
    shut_down(me);
    take_output();
}

/* Soft-RoCE does this to a read whose region goes while it is being answered. */
TEST(an_access_that_a_card_never_ends_is_made_by_other_means, ON_MOCK)
{
    mock.mask = "verbs;";
    connect_roles(me);
    window shared = open_window(me, USER_MEMORY, MEDIUM);
    for (int round = 0; round < 3; round++) {
        char *copy = scratch(MEDIUM);
        mock_rdma.loses_next = round == 1;
        await(me, start_get(me, &shared, 0, copy, MEDIUM));
        check_untouched(copy, MEDIUM);
    }
    check_equal(mock_rdma.reads, 3);
    finish_with(me, &shared);
}

/* Slow paths, which work and say why once */

static void put_and_get_twice(role *me)
{
    window shared = open_window(me, USER_MEMORY, LARGE);
    for (uint64_t seed = 0; seed < 2; seed++) {
        char *copy = blank(LARGE);
        await(me, start_put(me, &shared, 0, pattern(LARGE, seed), LARGE));
        await(me, start_get(me, &shared, 0, copy, LARGE));
        check_pattern(copy, LARGE, seed);
    }
    finish_with(me, &shared);
}

TEST(a_limit_on_locked_memory_is_named, ON_MOCK)
{
    struct rlimit limit;
    check(getrlimit(RLIMIT_MEMLOCK, &limit) == 0);
    limit.rlim_cur = limit.rlim_max < MIB ? limit.rlim_max : MIB;
    check(setrlimit(RLIMIT_MEMLOCK, &limit) == 0);
    mock_rdma.lockable = MIB;
    connect_roles(me);
    put_and_get_twice(me);
    take_line("`ulimit -l unlimited`");
    check_equal(mock_rdma.reads + mock_rdma.writes, 0);
}

#define NOTHING_MORE 1 /* for `lockable` */

TEST(a_target_whose_region_takes_the_last_lockable_memory_can_still_answer, ON_MOCK)
{
    open_worker(me);
    exchange_addresses(me);
    if (me->rank == ORIGIN) {
        me->ep = connect_to(me, me->peer);
        send_message(me, SMALL, TAG);
        expect_message(me, SMALL, TAG);
    } else {
        expect_message(me, SMALL, TAG);
        mock_rdma.lockable = NOTHING_MORE;
        me->ep = connect_to(me, me->peer);
        send_message(me, SMALL, TAG);
    }
    barrier(me);
    close_endpoint(me, me->ep, 0);
}

TEST(copied_puts_leave_a_packet_in_which_to_repeat_them, ON_MOCK)
{
    connect_roles(me);
    window shared = open_warm_window(me, BATCH * SMALL);
    if (me->rank == ORIGIN) {
        mock_rdma.lockable = NOTHING_MORE;
        mock_rdma.reverses = true;
        mock_rdma.fails_one_in = 1;
        fill_pattern(shared.local, shared.size, 1);
        start_batch(me, &shared, SMALL, false);
        flush_endpoint(me);
    }
    barrier(me);
    check_pattern(shared.local, shared.size, 1);
    finish_with(me, &shared);
}

TEST(gets_that_have_to_go_as_messages_do_not_wait_for_each_other, ON_MOCK)
{
    mock.mask = CONNECTED;
    mock.most_endpoints = 1;
    connect_roles(me);
    window shared = open_warm_window(me, SMALL);
    take_line("it cannot open an endpoint for them");
    unsigned sends = mock_rdma.sends;
    for (int i = 0; i < 10; i++)
        abandon(get_through(me->ep, &shared));
    check_equal(mock_rdma.sends - sends, 10);
    flush_endpoint(me);
    finish_with(me, &shared);
}

TEST(emulated_writes_are_not_used, ON_MOCK)
{
    mock_rdma.emulates_writes = true;
    connect_roles(me);
    put_and_get_twice(me);
    take_line("go as messages, and need their target's progress: the card cannot make them");
    check_equal(mock_rdma.writes, 0);
    check_equal(mock_rdma.reads, 2);
}

TEST(an_old_interface_gets_no_rdma, ON_MOCK)
{
    mock.library_version = FI_VERSION(1, 12);
    connect_roles(me);
    put_and_get_twice(me);
    check_equal(count_occurrences(take_output(), "go as messages"), 2);
    check_equal(mock_rdma.reads + mock_rdma.writes, 0);
}

TEST(a_key_that_keeps_failing_is_given_up, ON_MOCK)
{
    mock_rdma.reverses = true;
    mock_rdma.fails_one_in = 1;
    connect_roles(me);
    window shared = open_window(me, USER_MEMORY, SMALL);
    for (int i = 0; i < 20; i++) {
        char *copy = scratch(SMALL);
        await(me, start_get(me, &shared, 0, copy, SMALL));
        check_untouched(copy, SMALL);
    }
    take_line("keeps failing");
    check(mock_rdma.reads < 10);
    finish_with(me, &shared);
}
