/* A job that is stuck says why, once, at the default level. One that is not says nothing. */
#include "measure.h"
#include "messages.h"
#include "sleep.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* The library waits a fifth of a second before it speaks of a death, and then looks each second. */
#define PAST_FIRST_LOOK 0.4
#define PAST_SECOND_LOOK 1.3

enum {
    SURVIVOR,
    VICTIM
};

static bool has_printed(void)
{
    struct stat file;
    check(fstat(STDERR_FILENO, &file) == 0);
    return file.st_size > 0;
}

/* Only the survivor returns. */
static void lose_peer(role *me)
{
    barrier(me);
    idle_barrier(me);
    if (me->rank == VICTIM)
        kill_role(VICTIM);
}

static void expect_obituary(role *me, transfer waiting, double watch_seconds)
{
    progress_until(me, has_printed());
    progress_for(me, watch_seconds);
    cancel_receive(me, waiting);
    shut_down(me);

    char name[32] = "127.0.0.1:";
    if (me->variant->shares_memory)
        snprintf(name, sizeof name, "process %d", pid_of(VICTIM));
    check_contains(take_line("lost the peer"), name);
}

TEST(a_death_under_a_posted_receive_takes_one_line, .apart = true)
{
    exchange_typical_messages(me);
    transfer waiting = post_receive(me->worker, SMALL, TAG, EXACT);
    lose_peer(me);
    expect_obituary(me, waiting, PAST_SECOND_LOOK);
}

TEST(even_at_a_survivor_without_an_endpoint, .apart = true, .unconnected = true)
{
    if (me->rank == VICTIM) {
        me->ep = connect_to(me, SURVIVOR);
        send_message(me, SMALL, TAG);
    } else {
        expect_message(me, SMALL, TAG);
    }
    transfer waiting = post_receive(me->worker, SMALL, TAG, EXACT);
    lose_peer(me);
    expect_obituary(me, waiting, 0);
}

TEST(or_one_that_sleeps, .apart = true, .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP)
{
    exchange_typical_messages(me);
    transfer waiting = post_receive(me->worker, SMALL, TAG, EXACT);
    lose_peer(me);
    while (!has_printed()) {
        arm(me);
        check(has_printed() || is_readable(event_descriptor(me), 10000));
    }
    expect_obituary(me, waiting, 0);
}

TEST(a_death_is_no_news_until_something_waits, .apart = true)
{
    exchange_typical_messages(me);
    lose_peer(me);
    await_exit(VICTIM);
    progress_for(me, PAST_FIRST_LOOK);
    check_text(take_output(), "");
    expect_obituary(me, post_receive(me->worker, SMALL, TAG, EXACT), 0);
}

static void wait_in_silence(role *me)
{
    transfer waiting = post_receive(me->worker, SMALL, TAG, EXACT);
    barrier(me);
    progress_for(me, PAST_FIRST_LOOK);
    cancel_receive(me, waiting);
    check_text(take_output(), "");
}

TEST(a_healthy_job_that_waits_prints_nothing, .apart = true)
{
    exchange_typical_messages(me);
    wait_in_silence(me);
}

static void see_peer_off(role *me, bool closes_first)
{
    exchange_typical_messages(me);
    barrier(me);
    if (me->rank == SURVIVOR) {
        wait_in_silence(me);
        shut_down(me);
        return;
    }
    if (closes_first)
        close_endpoint(me, me->ep, 0);
    shut_down(me);
    barrier(me);
}

TEST(nor_does_one_whose_peer_has_shut_down_in_order, .apart = true)
{
    see_peer_off(me, true);
}

TEST(or_has_only_destroyed_its_worker, .apart = true)
{
    see_peer_off(me, false);
}

/* The limit on unreceived messages is a quarter of what the process may use. */

#define MEMORY (128 * MIB)

static void limit_memory(role *me)
{
#ifdef SANITIZED
    skip_test("a sanitizer's own mappings are beyond any limit on memory");
#endif
    if (me->variant->fabric)
        skip_test("libfabric's own buffers are beyond this limit on memory");
    if (me->rank == RECEIVER)
        check(setrlimit(RLIMIT_DATA, &(struct rlimit){MEMORY, MEMORY}) == 0);
}

TEST(the_limit_on_unreceived_messages_takes_one_line_and_loses_none, .apart = true,
     .setup = limit_memory, .settings = {"FERRULE_UNEXPECTED_BUDGET=8M"})
{
    const size_t size = 4 * KIB, count = MEMORY / 2 / size;
    if (me->rank == SENDER) {
        for (size_t i = 0; i <= count; i++)
            send_message(me, size, TAG + i);
        return;
    }
    transfer last = post_receive(me->worker, size, TAG + count, EXACT);
    progress_until(me, has_printed());
    progress_for(me, 0.5); /* in which the library meets the limit several more times */
    check(is_pending(last.request));
    for (size_t i = 0; i < count; i++)
        finish_receive(me, post_receive(me->worker, size, 0, ANY), size, TAG + i);
    finish_receive(me, last, size, TAG + count);
    take_line("unreceived messages have reached the limit of 32 MiB");
}
