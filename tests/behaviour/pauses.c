/*
 * Peers that stop making progress at any moment. Within a host, work that was left to them is taken
 * over: the pieces of a long message, and short puts.
 */
#include "measure.h"
#include "messages.h"
#include "window.h"

#include <string.h>
#include <unistd.h>

#define RMA .apart = true, .features = UCP_FEATURE_TAG | REMOTE_MEMORY
#define ON_ONE_HOST RMA, .shared_memory = true

enum {
    WORDS = 8192
};

static void require_copies(role *me)
{
    if (!can_copy_from(me->peer))
        skip_test("cross-process copies are not permitted here");
}

/* Makes a few progress calls, and then perhaps computes for up to a millisecond. */
static void dawdle(role *me, uint64_t *seed)
{
    for (uint64_t calls = random_below(seed, 12); calls > 0; calls--)
        progress(me);
    if (!random_below(seed, 3))
        usleep(1U << random_below(seed, 11));
}

/* Long messages */

TEST(exchanges_arrive_whole_through_any_pauses, .apart = true)
{
    enum {
        MOST = 3
    };
    uint64_t script = 1, whims = 2 + (uint64_t)me->rank;
    for (ucp_tag_t turn = 0; turn < 100; turn++) {
        size_t size = 90 * KIB + random_below(&script, KIB << random_below(&script, 12));
        size_t count = 1 + random_below(&script, MOST);
        note("turn %lu: %zu of %zu bytes", turn, count, size);
        transfer in[MOST], out[MOST];
        for (size_t i = 0; i < count; i++) {
            in[i] = post_receive(me->worker, size, TAG + turn * MOST + i, EXACT);
            out[i] = start_send(me->ep, size, TAG + turn * MOST + i);
        }
        for (size_t i = 0; i < count; i++) {
            repeat_until(!is_pending(in[i].request) && !is_pending(out[i].request),
                         dawdle(me, &whims));
            finish_receive(me, in[i], size, TAG + turn * MOST + i);
            finish_send(me, out[i]);
        }
    }
}

TEST(a_receive_finishes_whenever_its_sender_stops, .apart = true, .shared_memory = true)
{
    require_copies(me);
    exchange_typical_messages(me);
    for (ucp_tag_t calls = 0; calls < 40; calls++) {
        note("after %lu calls that did something", calls);
        if (me->rank == RECEIVER) {
            transfer receiving = post_receive(me->worker, LARGE, TAG + calls, EXACT);
            progress_until(me, !is_pending(receiving.request));
            idle_barrier(me);
            check_pattern(receiving.buffer, LARGE, TAG + calls);
            memset(receiving.buffer, UNTOUCHED, LARGE);
            barrier(me);
            settle(me);
            check_untouched(receiving.buffer, LARGE); /* by pieces that came too late */
            fill_pattern(receiving.buffer, LARGE, TAG + calls);
            finish_receive(me, receiving, LARGE, TAG + calls);
            continue;
        }
        transfer sending = start_send(me->ep, LARGE, TAG + calls);
        for (ucp_tag_t made = 0; made < calls / 2 && is_pending(sending.request);)
            made += ucp_worker_progress(me->worker) != 0;
        idle_barrier(me);
        finish_send(me, sending);
        barrier(me);
    }
}

TEST(pieces_for_an_absent_receiver_leave_room_for_short_messages, .apart = true,
     .shared_memory = true)
{
    require_copies(me);
    for (ucp_tag_t turn = 0; turn < 30; turn++) { /* the ring grows as they pass */
        note("turn %lu", turn);
        size_t size = LARGE + turn * 100 * KIB;
        if (me->rank == SENDER) {
            transfer sending = start_send(me->ep, size, TAG + turn);
            hear_value(me, RECEIVER);
            progress_for(me, 0.002);
            send_message(me, 60 * KIB, TAG - 1);
            tell_value(me, RECEIVER, 0);
            finish_send(me, sending);
            send_message(me, size, TAG - 2);
            continue;
        }
        await_arrival(me, TAG + turn);
        transfer receiving = post_receive(me->worker, size, TAG + turn, EXACT);
        progress(me);
        tell_value(me, SENDER, 0);
        repeat_until(has_news(me, SENDER), usleep(100));
        hear_value(me, SENDER);
        finish_receive(me, receiving, size, TAG + turn);
        expect_message(me, 60 * KIB, TAG - 1);
        expect_message(me, size, TAG - 2);
    }
}

/* Bursts */

static void burst_while_absent(role *me, int sender, size_t count, size_t size)
{
    note("%zu of %zu bytes from rank %d", count, size, sender);
    for (size_t i = 0; i < count && me->rank == sender; i++)
        send_message(me, size, TAG + i);
    idle_barrier(me);
    for (size_t i = 0; i < count && me->rank != sender; i++)
        expect_message(me, size, TAG + i);
    barrier(me);
    progress(me); /* for the sender's credit: the last to reach a barrier makes no progress in it */
    idle_barrier(me);
}

/* Each is longer than a lap of the ring, which therefore changes its width in the middle of one. */
TEST(equal_bursts_never_wait_for_an_absent_receiver, .apart = true, .shared_memory = true)
{
    exchange_typical_messages(me);
    for (unsigned turn = 0; turn < 100; turn++)
        burst_while_absent(me, SENDER, 4, 48 * KIB);
}

/* Rings stay wide while they take turns, and one grows vast in the one-way flow at the end. */
TEST(random_bursts_never_wait_for_an_absent_receiver, .apart = true, .shared_memory = true)
{
    exchange_typical_messages(me);
    uint64_t script = 1;
    for (unsigned turn = 0; turn < 1000; turn++) {
        size_t size = KIB + random_below(&script, KIB << random_below(&script, 7));
        size_t count = 1 + random_below(&script, 400 * KIB / (size + KIB));
        burst_while_absent(me, turn < 200 ? (int)turn % 2 : SENDER, count, size);
    }
}

/* Short puts */

static void put_word(role *me, const window *to, size_t index, uint64_t value)
{
    await(me, start_put(me, to, index * sizeof value, &value, sizeof value));
}

/* The target makes progress until it is told to stop, and then makes none until the next barrier.
 */
static void put_until_target_stops(role *me, const window *shared)
{
    barrier(me);
    if (me->rank == TARGET) {
        hear_value(me, ORIGIN);
        tell_value(me, ORIGIN, 0);
        return;
    }
    for (uint64_t i = 0; !has_news(me, TARGET); i++) {
        put_word(me, shared, 0, i);
        flush_endpoint(me);
        if (i == 100)
            tell_value(me, TARGET, 0);
    }
    hear_value(me, TARGET);
}

static void reach_stopped_target(role *me, size_t count, bool flushes)
{
    window shared = open_window(me, USER_MEMORY, WORDS * sizeof(uint64_t));
    const volatile uint64_t *words = shared.local;
    put_until_target_stops(me, &shared);
    if (me->rank == ORIGIN) {
        for (size_t i = 1; i <= count; i++)
            put_word(me, &shared, i, i);
        if (flushes)
            flush_endpoint(me);
        else
            hear_value(me, TARGET);
    } else if (!flushes) {
        repeat_until(words[count] == count, rest(false));
        tell_value(me, ORIGIN, 0);
    }
    idle_barrier(me);
    for (size_t i = 1; i <= count && me->rank == TARGET; i++)
        check_equal(words[i], i);
    memset(shared.local, UNTOUCHED, shared.size);
    barrier(me);
    settle(me);
    check_untouched(shared.local, shared.size);
    close_window(me, &shared);
}

TEST(short_puts_reach_a_target_that_has_just_stopped, ON_ONE_HOST)
{
    require_copies(me);
    for (size_t count = 1; count < WORDS; count *= 20) {
        note("%zu puts", count);
        reach_stopped_target(me, count, true);
        reach_stopped_target(me, count, false);
    }
}

TEST(a_flush_does_not_wait_for_what_follows_it, ON_ONE_HOST)
{
    require_copies(me);
    window shared = open_window(me, USER_MEMORY, KIB);
    put_until_target_stops(me, &shared);
    if (me->rank == ORIGIN) {
        static const uint64_t one = 1;
        const ucp_request_param_t add = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                         .datatype = ucp_dt_make_contig(sizeof one)};
        put_word(me, &shared, 1, 7);
        void *flush = ucp_ep_flush_nbx(me->ep, &no_options);
        abandon(ucp_atomic_op_nbx(me->ep, UCP_ATOMIC_OP_ADD, &one, 1, shared.remote + 8,
                                  shared.rkey, &add));
        await(me, flush);
    }
    idle_barrier(me);
    if (me->rank == TARGET)
        progress_until(me, ((uint64_t *)shared.local)[1] == 8);
    close_window(me, &shared);
}

TEST(a_flush_succeeds_if_the_target_left_after_the_last_put, ON_ONE_HOST)
{
    require_copies(me);
    window shared = open_window(me, USER_MEMORY, KIB);
    if (me->rank == TARGET) {
        progress_until(me, ((uint64_t *)shared.local)[1] == 7);
        shut_down(me);
        leave(me);
    }
    for (uint64_t i = 0; i < 1000; i++) {
        put_word(me, &shared, 0, i);
        flush_endpoint(me);
    }
    put_word(me, &shared, 1, 7);
    void *flush = ucp_ep_flush_nbx(me->ep, &no_options);
    await_exit(TARGET);
    usleep(20000);
    await(me, flush);
    leave(me);
}

TEST(a_fence_orders_short_puts_before_a_store, ON_ONE_HOST)
{
    require_copies(me);
    window data = open_window(me, USER_MEMORY, KIB), flag = open_window(me, ALLOCATED, KIB);
    put_until_target_stops(me, &data);
    if (me->rank == ORIGIN) {
        put_word(me, &data, 1, 7);
        check_ok(ucp_worker_fence(me->worker));
        put_word(me, &flag, 0, 1);
    } else {
        repeat_until(*(volatile uint64_t *)flag.local == 1, rest(false));
        check_equal(((volatile uint64_t *)data.local)[1], 7);
    }
    idle_barrier(me);
    close_window(me, &data);
    close_window(me, &flag);
}

TEST(short_puts_fail_once_their_memory_is_unmapped, RMA)
{
    uint64_t *words = blank(KIB);
    ucp_mem_h handle = map_memory(me, words, KIB, 0);
    window shared = share_memory(me, handle);
    if (me->rank == TARGET) {
        progress_until(me, words[0] > 1000 && words[0] < 1 << 30);
        check_ok(ucp_mem_unmap(me->context, handle));
        memset(words, UNTOUCHED, KIB);
        barrier(me);
        check_untouched(words, KIB);
    } else {
        ucs_status_t status = UCS_OK;
        for (uint64_t i = 0; status == UCS_OK; i++) {
            status = finish(me, start_put(me, &shared, 0, &i, sizeof i));
            if (status == UCS_OK && i % 16 == 0)
                status = finish(me, ucp_ep_flush_nbx(me->ep, &no_options));
        }
        check_status(status, UCS_ERR_INVALID_ADDR);
        check_contains(take_output(), "stale");
        finish(me, ucp_ep_flush_nbx(me->ep, &no_options));
        flush_endpoint(me);
        take_output();
        barrier(me);
        check_ok(ucp_mem_unmap(me->context, handle));
    }
    ucp_rkey_destroy(shared.rkey);
}

/* Both roles work on the other's window, and keep a model of it. */
TEST(accesses_keep_their_order_through_any_pauses, RMA)
{
    const size_t size = 16 * KIB;
    window shared = open_window(me, USER_MEMORY, size);
    char *model = blank(size), *fetched = blank(size);
    uint64_t seed = 4 + (uint64_t)me->rank;
    for (int turn = 0; turn < 6000; turn++) {
        size_t length = 1 + random_below(&seed, (size_t)8 << random_below(&seed, 10));
        size_t offset = random_below(&seed, size - length);
        uint64_t choice = random_below(&seed, 100);
        note("turn %d", turn);
        if (choice < 88) {
            fill_pattern(model + offset, length, random_next(&seed));
            await(me, start_put(me, &shared, offset, model + offset, length));
        } else if (choice < 94) {
            await(me, start_get(me, &shared, offset, fetched, length));
            check(memcmp(fetched, model + offset, length) == 0);
        } else if (choice < 97) {
            flush_endpoint(me);
        } else {
            dawdle(me, &seed);
        }
    }
    await(me, ucp_tag_send_nbx(me->ep, model, size, TAG, &no_options));
    await(me, ucp_tag_recv_nbx(me->worker, fetched, size, TAG, EXACT, &no_options));
    check(memcmp(fetched, shared.local, size) == 0);
    close_window(me, &shared);
}
