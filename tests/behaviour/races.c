/*
 * Every order of the races within shared memory. The two sides are workers of one thread: one side
 * runs by single steps, and the other cuts in, after each instruction in turn. The clocks stand
 * still, so no periodic work can cover for a lost signal.
 */
#include "messages.h"
#include "stepper.h"
#include "window.h"

#include <string.h>

#define RACING .ranks = 1, .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA, .seconds = 300
#define REVIEW 0.025 /* seconds, after which a worker looks for idle links */

enum {
    PEERS = 9,  /* more than a worker polls for ever */
    BUSY = 40,  /* messages, after which it polls a link again */
    PROMPT = 3, /* progress calls */
};

static ucp_worker_h hub, peers[PEERS];
static ucp_ep_h eps[PEERS];
static uint64_t said, heard;

static void connect_peers(role *me, int count)
{
    hub = me->worker;
    for (int i = 0; i < count; i++) {
        peers[i] = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
        eps[i] = create_endpoint(peers[i], me->addresses[0]);
        transfer sending = start_send(eps[i], SMALL, TAG);
        expect_message(me, SMALL, TAG);
        finish_send(me, sending);
        check_transport(eps[i], "posix");
    }
    stop_clocks(true);
}

static void dismiss_peers(int count)
{
    stop_clocks(false);
    for (int i = 0; i < count; i++)
        ucp_worker_destroy(peers[i]);
}

static void speak(void)
{
    said++;
    check(!ucp_tag_send_nbx(eps[0], &said, sizeof said, TAG, &no_options));
}

static void *listen_once(void)
{
    return ucp_tag_recv_nbx(hub, &heard, sizeof heard, TAG, EXACT, &no_options);
}

static void poll_hub(void)
{
    ucp_worker_progress(hub);
}

static void expect_promptly(void *receive)
{
    for (int i = 0; i < PROMPT; i++)
        poll_hub();
    check(!is_pending(receive));
    check_equal(heard, said);
    if (receive)
        ucp_request_free(receive);
}

/* A ring going cold, and its next message */

static void review(void)
{
    advance_clocks(REVIEW);
    poll_hub();
}

static void converse(int messages)
{
    for (int i = 0; i < messages; i++) {
        void *receive = listen_once();
        speak();
        expect_promptly(receive);
    }
}

/* The first review sees the traffic, the second has the peer ring, and the third stops polling. */
enum {
    REVIEWS_UNTIL_COLD = 3
};

static void go_cold(void)
{
    for (int i = 0; i < REVIEWS_UNTIL_COLD; i++)
        review();
}

static void heat_and_leave(int reviews)
{
    converse(BUSY);
    for (int i = 0; i < reviews; i++)
        review();
}

static unsigned cost_of_speaking(void)
{
    void *receive = listen_once();
    unsigned instructions = cost_of(speak).instructions;
    expect_promptly(receive);
    return instructions;
}

/* Shows that the steps above do what the races count on: only a cold link's peer has to ring. */
static void check_that_links_cool(void)
{
    go_cold();
    heat_and_leave(0);
    unsigned hot = cost_of_speaking();
    go_cold();
    check(cost_of_speaking() > hot + 10);
}

static void race(void (*stepped)(void), void (*cutting_in)(void), int reviews, bool has_rung)
{
    for (unsigned step = 0, more = true; more; step++) {
        note("after %d reviews, at instruction %u", reviews, step);
        heat_and_leave(reviews);
        void *earlier = has_rung ? listen_once() : NULL, *receive = listen_once();
        if (has_rung)
            speak();
        more = cut_in(stepped, step, cutting_in);
        expect_promptly(receive);
        expect_promptly(earlier);
    }
}

TEST(a_message_at_every_point_of_a_ring_going_cold, RACING)
{
    connect_peers(me, PEERS);
    check_that_links_cool();
    for (int reviews = 1; reviews < REVIEWS_UNTIL_COLD; reviews++)
        race(review, speak, reviews, false);
    dismiss_peers(PEERS);
}

TEST(a_ring_going_cold_at_every_point_of_a_message, RACING)
{
    connect_peers(me, PEERS);
    check_that_links_cool();
    for (int reviews = 0; reviews <= REVIEWS_UNTIL_COLD; reviews++) {
        race(speak, poll_hub, reviews, false);
        race(speak, review, reviews, false);
        race(speak, go_cold, reviews, false);
    }
    dismiss_peers(PEERS);
}

TEST(a_message_at_every_point_of_answering_the_doorbell, RACING)
{
    connect_peers(me, PEERS);
    check_that_links_cool();
    race(poll_hub, speak, REVIEWS_UNTIL_COLD, true);
    race(speak, go_cold, REVIEWS_UNTIL_COLD, true);
    dismiss_peers(PEERS);
}

/* A target making short puts, and their initiator taking them back */

enum {
    PUTS = 3
};

static uint64_t words[2]; /* each is put more than once */
static ucp_rkey_h key;
static void *notification;

static void put_word(unsigned index, uint64_t value)
{
    check(!ucp_put_nbx(eps[0], &value, sizeof value, (uintptr_t)&words[index], key, &no_options));
}

static bool puts_have_landed(void)
{
    return words[0] == said + 2 && words[1] == said + 1;
}

static void lose_patience(void)
{
    ucp_worker_progress(peers[0]);
}

static void make_puts(void)
{
    poll_hub();
    poll_hub();
    check(is_pending(notification) || puts_have_landed());
}

/* A reader of a one-way flow waits for its writer by the clock, which stands still here. */
static void make_hub_answer(void)
{
    void *receive = listen_once();
    void *send = ucp_tag_send_sync_nbx(eps[0], &said, sizeof said, TAG, &no_options);
    expect_promptly(receive);
    for (int i = 0; i < PROMPT; i++)
        ucp_worker_progress(peers[0]);
    check(!is_pending(send));
    abandon(send);
}

/* Returns with the puts in the ring and overdue, and a message behind them. */
static void delegate_puts(void)
{
    make_hub_answer();
    for (int i = 0; i < 3; i++) { /* which show that the target is making progress */
        put_word(0, 0);
        for (int pass = 0; pass < PROMPT; pass++)
            poll_hub();
        lose_patience();
    }
    for (unsigned i = 0; i < PUTS; i++)
        put_word(i % 2, said + 1 + i);
    check_equal(words[0], 0);
    notification = listen_once();
    speak();
    lose_patience();
    advance_clocks(0.0001);
}

static void race_puts(void (*stepped)(void), void (*cutting_in)(void))
{
    for (unsigned step = 0, more = true; more; step++) {
        note("at instruction %u", step);
        delegate_puts();
        more = cut_in(stepped, step, cutting_in);
        void *flush = ucp_ep_flush_nbx(eps[0], &no_options);
        for (int i = 0; i < PROMPT; i++)
            lose_patience();
        check(!is_pending(flush) && !UCS_PTR_IS_ERR(flush) && puts_have_landed());
        abandon(flush);
        memset(words, UNTOUCHED, sizeof words);
        expect_promptly(notification);
        check_untouched(words, sizeof words);
    }
}

TEST(short_puts_are_made_once_and_in_order_whoever_makes_them, RACING)
{
    if (!can_copy_from(0))
        skip_test("cross-process copies are not permitted here");
    connect_peers(me, 1);
    ucp_mem_h handle = map_memory(me, words, sizeof words, 0);
    void *packed;
    size_t length;
    check_ok(ucp_rkey_pack(me->context, handle, &packed, &length));
    check_ok(ucp_ep_rkey_unpack(eps[0], packed, &key));
    ucp_rkey_buffer_release(packed);
    race_puts(make_puts, lose_patience);
    race_puts(lose_patience, make_puts);
    ucp_rkey_destroy(key);
    check_ok(ucp_mem_unmap(me->context, handle));
    dismiss_peers(1);
}
