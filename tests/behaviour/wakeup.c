/* Sleeping on a worker. No wait here has a timer, so a lost wake-up runs into the time limit. */
#include "messages.h"
#include "server.h"
#include "sleep.h"
#include "window.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <unistd.h>

#define WAKEUP .features = (UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP | REMOTE_MEMORY)
#define SLEEPERS WAKEUP, .apart = true

/* Long enough for a peer to have fallen asleep, nearly always. Nothing depends on it. */
enum {
    NAP_MICROSECONDS = 20000
};

static void sleep_through_send(role *me, transfer sending)
{
    sleep_until(me, !is_pending(sending.request));
    finish_send(me, sending);
}

static void sleep_through_receive(role *me, size_t size, ucp_tag_t tag)
{
    transfer receiving = post_receive(me->worker, size, tag, EXACT);
    sleep_until(me, !is_pending(receiving.request));
    finish_receive(me, receiving, size, tag);
}

/* Realm gives up unless it does. */
TEST(new_worker_arms_at_once, WAKEUP, .ranks = 1, .bare = true)
{
    open_worker(me);
    check_ok(ucp_worker_arm(me->worker));
    check(!is_readable(event_descriptor(me), 0));
}

TEST(waking_needs_its_feature, .ranks = 1)
{
    int fd;
    check_status(ucp_worker_get_efd(me->worker, &fd), UCS_ERR_INVALID_PARAM);
    check(*take_output());
}

TEST(first_contact_and_every_protocol_wake_both_sides, SLEEPERS, .unconnected = true)
{
    for (size_t i = 0; i < 2 * TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i / 2];
        note("%zu bytes", size);
        if (i % 2 == (size_t)me->rank)
            usleep(NAP_MICROSECONDS / 4);
        if (me->rank == RECEIVER) {
            sleep_through_receive(me, size, TAG);
            continue;
        }
        me->ep = me->ep ? me->ep : connect_to(me, RECEIVER);
        sleep_through_send(me, (i % 2 ? start_sync_send : start_send)(me->ep, size, TAG));
    }
}

/* A random delay moves each send across the window between the peer's last look and its sleep. */
static void race_sends_against_sleep(role *me)
{
    uint64_t script = 1, jitter = 2 + me->rank;
    for (size_t round = 0; round < 6000; round++) {
        size_t size = random_below(&script, 40) ? random_below(&script, 200) : MEDIUM * 20;
        int sender = (int)random_below(&script, 2);
        bool synchronous = random_below(&script, 4) == 0;
        note("round %zu, %zu bytes from rank %d", round, size, sender);
        for (volatile uint64_t spin = random_below(&jitter, 3000); spin > 0; spin = spin - 1)
            continue;
        if (me->rank == sender)
            sleep_through_send(me,
                               (synchronous ? start_sync_send : start_send)(me->ep, size, round));
        else
            sleep_through_receive(me, size, round);
    }
}

TEST(no_wake_up_is_lost, SLEEPERS, .settings = {"FERRULE_SPIN=0"})
{
    race_sends_against_sleep(me);
}

TEST(none_is_lost_as_a_spin_ends, SLEEPERS, .shared_memory = true, .settings = {"FERRULE_SPIN=1us"})
{
    race_sends_against_sleep(me);
}

TEST(none_is_lost_with_the_usual_spin, SLEEPERS)
{
    race_sends_against_sleep(me);
}

TEST(an_endless_spin_ends, SLEEPERS, .settings = {"FERRULE_SPIN=inf"})
{
    exchange_typical_messages(me);
    barrier(me);
    arm(me);
    idle_barrier(me);
}

TEST(sender_wakes_when_a_full_link_drains, SLEEPERS, .settings = {"UCX_RNDV_THRESH=inf"})
{
    const struct {
        size_t count, size;
    } floods[] = {{20000, SMALL}, {1500, MEDIUM}};
    for (size_t f = 0; f < LENGTH(floods); f++) {
        size_t count = floods[f].count, size = floods[f].size;
        transfer *sends = scratch(count * sizeof *sends);
        for (size_t i = 0; i < count && me->rank == SENDER; i++)
            sends[i] = start_send(me->ep, size, TAG + i);
        idle_barrier(me);
        if (me->rank == RECEIVER)
            usleep(NAP_MICROSECONDS);
        for (size_t i = 0; i < count; i++) {
            if (me->rank == SENDER)
                sleep_through_send(me, sends[i]);
            else
                sleep_through_receive(me, size, TAG + i);
        }
        barrier(me);
    }
}

TEST(many_senders_wake_one_receiver, SLEEPERS, .ranks = 5, .unconnected = true)
{
    enum {
        EACH = 200
    };
    if (me->rank != 0)
        me->ep = connect_to(me, 0);
    for (int i = 0; i < EACH; i++) {
        if (me->rank != 0)
            sleep_through_send(me, start_sync_send(me->ep, SMALL, TAG + me->rank));
        for (int rank = 1; rank < me->ranks && me->rank == 0; rank++)
            sleep_through_receive(me, SMALL, TAG + rank);
    }
}

/* An event loop arms, runs other tasks that post work, and only then sleeps, without progress. */
static void sleep_unless_complete(role *me, ucs_status_ptr_t operation)
{
    if (is_pending(operation))
        check(is_readable(event_descriptor(me), -1));
    sleep_until(me, !is_pending(operation));
}

TEST(send_posted_after_arming_wakes_the_sleeper, SLEEPERS, .unconnected = true)
{
    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i];
        note("%zu bytes", size);
        if (me->rank == RECEIVER) {
            sleep_through_receive(me, size, TAG);
            continue;
        }
        arm(me);
        me->ep = me->ep ? me->ep : connect_to(me, RECEIVER);
        transfer sending = start_sync_send(me->ep, size, TAG);
        sleep_unless_complete(me, sending.request);
        finish_send(me, sending);
    }
}

TEST(send_to_self_wakes_the_sleeper, WAKEUP, .ranks = 1)
{
    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i];
        transfer receiving = post_receive(me->worker, size, TAG, EXACT);
        arm(me);
        transfer sending = start_send(me->ep, size, TAG);
        sleep_unless_complete(me, receiving.request);
        finish_receive(me, receiving, size, TAG);
        sleep_through_send(me, sending);
    }
}

TEST(receive_posted_after_arming_wakes_the_sleeper, SLEEPERS)
{
    if (me->rank == SENDER) {
        sleep_through_send(me, start_send(me->ep, LARGE, TAG));
        return;
    }
    await_arrival(me, TAG);
    arm(me);
    transfer receiving = post_receive(me->worker, LARGE, TAG, EXACT);
    sleep_unless_complete(me, receiving.request);
    finish_receive(me, receiving, LARGE, TAG);
}

TEST(sleeping_target_serves_remote_memory, SLEEPERS)
{
    window shared = open_window(me, USER_MEMORY, LARGE);
    if (me->rank == ORIGIN) {
        void *back = blank(LARGE);
        abandon(start_put(me, &shared, 0, pattern(LARGE, 0), LARGE));
        void *flushing = ucp_ep_flush_nbx(me->ep, &no_options);
        sleep_until(me, !is_pending(flushing));
        await(me, flushing);
        void *getting = start_get(me, &shared, 0, back, LARGE);
        sleep_until(me, !is_pending(getting));
        await(me, getting);
        check_pattern(back, LARGE, 0);
        send_message(me, 0, TAG);
    } else {
        sleep_through_receive(me, 0, TAG);
    }
    close_window(me, &shared);
}

TEST(connection_and_death_wake_a_server, SLEEPERS, .unconnected = true, .peer_errors = true)
{
    if (me->rank == CLIENT) {
        uint16_t port = (uint16_t)hear_value(me, SERVER);
        usleep(NAP_MICROSECONDS);
        me->ep = dial(me, port, &me->failure);
        sleep_through_send(me, start_sync_send(me->ep, SMALL, TAG));
        usleep(NAP_MICROSECONDS);
        kill_role(CLIENT);
    }
    server *listening = start_server(me);
    tell_value(me, CLIENT, listening->port);
    sleep_until(me, listening->arrived > 0);
    me->ep = answer(me, next_request(me, listening), &me->failure);
    sleep_through_receive(me, SMALL, TAG);
    sleep_until(me, me->failure.calls > 0);
    check_is_disconnection(me->failure.status);
    ucp_listener_destroy(listening->listener);
}

/* Counts wake-ups rather than timing anything: a sleeper that is never woken uses no processor. */
TEST(idle_worker_stays_asleep, SLEEPERS, .peer_errors = true, .uncut = true)
{
    transfer sending = start_sync_send(me->ep, LARGE, TAG);
    expect_message(me, LARGE, TAG);
    finish_send(me, sending);
    barrier(me);

    int wake_ups = 0;
    for (arm(me); is_readable(event_descriptor(me), 200); arm(me))
        check(++wake_ups < 10);
    idle_barrier(me);
}

TEST(signal_is_remembered_until_the_next_arm, WAKEUP, .ranks = 1, .unconnected = true)
{
    for (int round = 0; round < 3; round++) {
        arm(me);
        check(!is_readable(event_descriptor(me), 0));
        for (int repeat = 0; repeat <= round; repeat++)
            check_ok(ucp_worker_signal(me->worker));
        check(is_readable(event_descriptor(me), 0));
        for (int i = 0; i < 1000; i++)
            ucp_worker_progress(me->worker);
        check_status(ucp_worker_arm(me->worker), UCS_ERR_BUSY);
    }
    arm(me);
    check_ok(ucp_worker_signal(me->worker));
    check_ok(ucp_worker_wait(me->worker));
}

static atomic_bool stopping;

static void *progress_and_wait(void *arg)
{
    role *me = arg;
    while (!stopping)
        if (ucp_worker_progress(me->worker) == 0)
            check_ok(ucp_worker_wait(me->worker));
    return NULL;
}

/* ucxx's progress thread: it must not hold the worker's lock while it sleeps. */
TEST(other_threads_post_while_one_waits, SLEEPERS, .thread_mode = UCS_THREAD_MODE_MULTI)
{
    pthread_t thread;
    check(pthread_create(&thread, NULL, progress_and_wait, me) == 0);
    for (size_t i = 0; i < 20 * TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i % TYPICAL_SIZES];
        note("message %zu", i);
        transfer receiving = post_receive(me->worker, size, TAG, EXACT);
        transfer sending = start_send(me->ep, size, TAG);
        check_ok(ucp_worker_signal(me->worker));
        while (is_pending(receiving.request) || is_pending(sending.request))
            rest(false);
        finish_receive(me, receiving, size, TAG);
        finish_send(me, sending);
    }
    idle_barrier(me);
    stopping = true;
    check_ok(ucp_worker_signal(me->worker));
    pthread_join(thread, NULL);
}

TEST(events_reach_the_callers_own_epoll_set, .apart = true, .bare = true)
{
    int set = epoll_create1(EPOLL_CLOEXEC);
    me->context = create_context(UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP);
    ucp_worker_params_t params = {
        .field_mask = UCP_WORKER_PARAM_FIELD_EVENT_FD | UCP_WORKER_PARAM_FIELD_USER_DATA,
        .event_fd = set,
        .user_data = &params,
    };
    check_ok(ucp_worker_create(me->context, &params, &me->worker));
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);

    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i];
        transfer receiving = post_receive(me->worker, size, TAG, EXACT);
        transfer sending = start_sync_send(me->ep, size, TAG);
        for (arm(me); is_pending(receiving.request) || is_pending(sending.request); arm(me)) {
            struct epoll_event event;
            check_equal(epoll_wait(set, &event, 1, -1), 1);
            check(event.data.ptr == &params);
        }
        finish_receive(me, receiving, size, TAG);
        finish_send(me, sending);
    }
    barrier(me);
    close_endpoint(me, me->ep, 0);
    barrier(me);
    shut_down(me);
    check(!is_readable(set, 0));
    check(close(set) == 0);
}

/* ucxx arms once. After that it only calls progress whenever the descriptor is readable. */
static void serve_without_arming(role *me, transfer operation)
{
    while (is_pending(operation.request)) {
        is_readable(event_descriptor(me), -1);
        while (ucp_worker_progress(me->worker))
            continue;
        rest(false);
    }
}

TEST(descriptor_stays_true_without_arming_again, SLEEPERS)
{
    arm(me);
    for (size_t round = 0; round < 10 * TYPICAL_SIZES; round++) {
        size_t size = typical_sizes[round % TYPICAL_SIZES];
        bool sending = round / TYPICAL_SIZES % 2 == (size_t)me->rank;
        if (sending)
            usleep(round % 3 * 1000);
        transfer operation = sending ? start_sync_send(me->ep, size, TAG)
                                     : post_receive(me->worker, size, TAG, EXACT);
        serve_without_arming(me, operation);
        if (sending)
            finish_send(me, operation);
        else
            finish_receive(me, operation, size, TAG);
    }
    barrier(me);
    progress_until(me, !is_readable(event_descriptor(me), 0));
    idle_barrier(me);
}

TEST(descriptor_falls_quiet_after_a_message_to_itself, WAKEUP, .ranks = 1)
{
    for (int round = 0; round < 3; round++) {
        transfer receiving = post_receive(me->worker, SMALL, TAG, EXACT);
        arm(me);
        send_message(me, SMALL, TAG);
        serve_without_arming(me, receiving);
        finish_receive(me, receiving, SMALL, TAG);
        progress_until(me, !is_readable(event_descriptor(me), 0));
    }
}
