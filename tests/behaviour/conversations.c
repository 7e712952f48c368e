/* Messages that alternate in direction, which shared memory carries differently from a flow. */
#include <unistd.h>

#include "inbox.h"
#include "sleep.h"

/* Each is where the way of writing a message changes, give or take its headers. */
static size_t size_near_a_boundary(uint64_t *script)
{
    static const size_t boundaries[] = {64,  64,        64,      384,           512,     KIB - 128,
                                        KIB, KIB + 128, 2 * KIB, 8 * KIB + 128, 16 * KIB};
    return boundaries[random_below(script, LENGTH(boundaries))] + 64 - random_below(script, 129);
}

/* The receives match any tag, so they show the order of arrival. */
static void converse(role *me)
{
    enum {
        LONGEST_TURN = 4,
        ROOM = 17 * KIB
    };
    uint64_t script = 1;
    ucp_tag_t next_tag = TAG;
    for (int turn = 0; turn < 1500; turn++) {
        bool both_speak = random_below(&script, 4) == 0;
        bool speaks = both_speak || turn % 2 == me->rank;
        size_t count = 1 + random_below(&script, LONGEST_TURN), sizes[LONGEST_TURN];
        transfer sends[LONGEST_TURN];
        note("turn %d", turn);
        for (size_t i = 0; i < count; i++) {
            sizes[i] = size_near_a_boundary(&script);
            if (speaks)
                sends[i] = start_send(me->ep, sizes[i], next_tag + i);
        }
        for (size_t i = 0; i < count && (both_speak || !speaks); i++)
            finish_receive(me, post_receive(me->worker, ROOM, 0, ANY), sizes[i], next_tag + i);
        for (size_t i = 0; i < count && speaks; i++)
            finish_send(me, sends[i]);
        next_tag += count;
    }
}

TEST(turns_keep_order_when_bypassing_the_cache, .apart = true, .settings = {"FERRULE_SHM_BYPASS=y"})
{
    converse(me);
}

TEST(turns_keep_order_through_the_cache, .shared_memory = true,
     .settings = {"FERRULE_SHM_BYPASS=n"})
{
    converse(me);
}

/* One message each way, for long enough that the link notices. */
TEST(strict_turns_of_every_short_size, .shared_memory = true)
{
    for (ucp_tag_t turn = 0; turn < 2000; turn++) {
        size_t size = turn / 2 % 50;
        if (turn % 2 == (ucp_tag_t)me->rank)
            finish_send(me, (turn < 1500 ? start_send : start_sync_send)(me->ep, size, TAG + turn));
        else
            finish_receive(me, post_receive(me->worker, size, 0, ANY), size, TAG + turn);
    }
}

/* In a row, and in turns. */
TEST(active_messages_of_every_short_shape, .apart = true, .features = UCP_FEATURE_AM)
{
    for (int turns = 1; turns <= 2; turns++) {
        for (size_t header = 0, number = 0; header <= 41; header++) {
            inbox *box = open_inbox(me, 1);
            barrier(me);
            for (size_t size = 0; size <= 50; size++) {
                note("header of %zu, %zu bytes", header, size);
                if (number++ % turns == (size_t)me->rank)
                    await(me, start_letter(me->ep, 1, header, size, 0));
                else
                    expect_letter(me, box, header, size);
            }
        }
    }
}

TEST(an_answer_outlives_its_sender, .shared_memory = true)
{
    if (me->rank == SENDER) {
        send_message(me, SMALL, TAG);
        await_exit(RECEIVER);
        for (ucp_tag_t i = 1; i <= 2; i++)
            finish_receive(me, post_receive(me->worker, KIB, 0, ANY), KIB, TAG + i);
        return;
    }
    expect_message(me, SMALL, TAG);
    send_message(me, KIB, TAG + 1);
    send_message(me, KIB, TAG + 2);
    leave(me);
}

/* Long enough for the ring to grow as far as it will, and then to go round several times. */
TEST(a_long_flow_then_an_answer, .shared_memory = true)
{
    uint64_t script = 2;
    for (int turn = 0; turn < 4; turn++) {
        for (ucp_tag_t number = 0; number < 1200; number++) {
            size_t size = 1 + random_below(&script, 12 * KIB);
            if (turn % 2 == me->rank)
                send_message(me, size, TAG + number);
            else
                finish_receive(me, post_receive(me->worker, size, 0, ANY), size, TAG + number);
        }
    }
}

/* Each is cut into pieces, the last of any length. */
TEST(long_answers_of_any_length, .shared_memory = true,
     .settings = {"FERRULE_SHM_BYPASS=y", "UCX_RNDV_THRESH=inf"})
{
    uint64_t script = 3;
    for (ucp_tag_t turn = 0; turn < 300; turn++) {
        for (size_t left = 1 + random_below(&script, 2); left > 0; left--) {
            size_t size = 8 * KIB + random_below(&script, 130 * KIB);
            if (turn % 2 == (ucp_tag_t)me->rank)
                send_message(me, size, TAG + turn);
            else
                expect_message(me, size, TAG + turn);
        }
    }
}

/*
 * A reader that catches up with a flow holds back its next look, and a writer that is far ahead
 * waits for room. Neither may keep the other asleep.
 */
TEST(a_flow_that_stops_and_starts_reaches_a_sleeper, .shared_memory = true,
     .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP)
{
    static const struct {
        size_t count, size;
    } bursts[] = {{3000, 8}, {1, 8},         {600, 8},    {2, 100}, {2000, 4 * KIB},
                  {1, 8},    {700, 2 * KIB}, {3000, 300}, {1, 500}, {3000, 500}};
    ucp_tag_t tag = TAG;
    for (size_t i = 0; i < LENGTH(bursts); i++) {
        note("burst %zu", i);
        for (size_t size = bursts[i].size, left = bursts[i].count; left > 0; left--, tag++) {
            transfer next = me->rank == SENDER ? start_send(me->ep, size, tag)
                                               : post_receive(me->worker, size, 0, ANY);
            sleep_until(me, !is_pending(next.request));
            if (me->rank == SENDER)
                finish_send(me, next);
            else
                finish_receive(me, next, size, tag);
        }
        idle_barrier(me);
    }
}

#define PAST_CACHE .shared_memory = true, .settings = {"FERRULE_SHM_BYPASS=y"}

/* The messages are ready beforehand, so that the sends come quickly enough to be gathered. */
TEST(dense_bursts_of_mixed_sizes_keep_order, PAST_CACHE)
{
    enum {
        BURST = 300,
        SPREAD = 9 * KIB
    };
    const char *source = pattern(SPREAD, TAG);
    uint64_t script = 4;
    for (int round = 0; round < 20; round++) {
        ucs_status_ptr_t sends[BURST];
        note("round %d", round);
        for (size_t i = 0; i < BURST; i++) {
            size_t size = i > 100 && random_below(&script, 4) == 0
                              ? random_below(&script, SPREAD)
                              : 1200 + random_below(&script, 300);
            if (me->rank == SENDER)
                sends[i] = ucp_tag_send_nbx(me->ep, source, size, TAG, &no_options);
            else
                expect_message(me, size, TAG);
        }
        for (size_t i = 0; i < BURST && me->rank == SENDER; i++)
            await(me, sends[i]);
        barrier(me);
    }
}

/* Each leaves at once, though the sender never calls progress. All fit in the ring together. */
static void send_without_progress(role *me, size_t count, useconds_t gap)
{
    const size_t size = 1200;
    const char *source = pattern(size, TAG);
    for (int i = 0; i < 300; i++) /* or page faults would slow the burst */
        (me->rank == SENDER ? send_message : expect_message)(me, size, TAG);
    barrier(me);
    progress(me);
    for (size_t i = 0; i < count; i++) {
        if (me->rank == SENDER)
            check(ucp_tag_send_nbx(me->ep, source, size, TAG, &no_options) == NULL);
        else
            expect_message(me, size, TAG);
        if (gap)
            usleep(gap);
    }
    idle_barrier(me);
}

TEST(a_short_burst_is_not_gathered, PAST_CACHE)
{
    send_without_progress(me, 64, 0);
}

TEST(a_slow_sender_is_never_gathered, PAST_CACHE)
{
    send_without_progress(me, 90, 50);
}

/* The receiver finds them all waiting, and makes no call once it has seen the last. */
TEST(a_batch_of_synchronous_sends_is_answered_with_it, .shared_memory = true)
{
    enum {
        BATCH = 40
    };
    transfer transfers[BATCH + 1];
    exchange_typical_messages(me);
    for (size_t i = 0; i <= BATCH; i++)
        transfers[i] = me->rank == SENDER
                           ? (i < BATCH ? start_sync_send : start_send)(me->ep, i, TAG + i)
                           : post_receive(me->worker, i, 0, ANY);
    idle_barrier(me);
    for (size_t i = 0; i <= BATCH && me->rank == SENDER; i++)
        finish_send(me, transfers[i]);
    if (me->rank == RECEIVER)
        progress_until(me, !is_pending(transfers[BATCH].request));
    idle_barrier(me);
    for (size_t i = 0; i <= BATCH && me->rank == RECEIVER; i++)
        finish_receive(me, transfers[i], i, TAG + i);
}
