/* A peer stopped at the worst instant: just before a cross-process copy that it has decided on. */
#include "long_copy.h"
#include "measure.h"
#include "messages.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COPYING .apart = true, .shared_memory = true, .peer_errors = true
#define SIZE (32 * MIB)

static void stop(role *me)
{
    tell_value(me, me->peer, 0);
    raise(SIGSTOP);
}

static void prepare(role *me, int rank_to_stop)
{
    if (!can_copy_from(me->peer))
        skip_test("cross-process copies are not permitted here");
    exchange_typical_messages(me);
    barrier(me);
    if (me->rank == rank_to_stop)
        before_long_copy(me, stop);
}

/* The signal is repeated, since the first may come before the peer has stopped. */
static void revive(role *me)
{
    for (; !has_news(me, me->peer); usleep(1000))
        check(kill(pid_of(me->peer), SIGCONT) == 0);
    hear_value(me, me->peer);
}

/* A sender writes into the receiver's memory only in a flow, so another send must be waiting. */
static void begin_flow(role *me)
{
    static char unreceived[MIB];
    ucp_request_free(ucp_tag_send_nbx(me->ep, unreceived, sizeof unreceived, TAG - 1, &no_options));
}

static void send_and_stop(role *me)
{
    begin_flow(me);
    transfer sending = start_send(me->ep, SIZE, TAG);
    check(finish(me, sending.request) != UCS_OK);
    free(sending.buffer);
    take_output();
    tell_value(me, RECEIVER, 0);
}

/* The receiver is slow, so that the sender gets to help. */
static transfer dawdle_until_writer_stops(role *me)
{
    transfer receiving = post_receive(me->worker, SIZE, TAG, EXACT);
    for (; !has_news(me, SENDER); usleep(20000)) {
        ucp_worker_progress(me->worker);
        check(is_pending(receiving.request));
    }
    hear_value(me, SENDER);
    return receiving;
}

/* The signal is repeated, as in revive(). */
static void resume_writer(role *me, transfer receiving)
{
    for (; is_pending(receiving.request); progress_for(me, 0.001))
        check(kill(pid_of(SENDER), SIGCONT) == 0);
}

static transfer close_under_writer(role *me)
{
    transfer receiving = dawdle_until_writer_stops(me);
    close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);

    ucp_ep_h other = connect_to(me, RECEIVER);
    transfer sending = start_send(other, LARGE, TAG + 1);
    expect_message(me, LARGE, TAG + 1);
    finish_send(me, sending);
    progress_for(me, 0.1);
    check(is_pending(receiving.request));
    return receiving;
}

TEST(a_buffer_is_not_handed_back_until_its_writer_has_finished, COPYING)
{
    prepare(me, SENDER);
    if (me->rank == SENDER) {
        send_and_stop(me);
        return;
    }
    transfer receiving = close_under_writer(me);
    resume_writer(me, receiving);
    check(finish(me, receiving.request) != UCS_OK);
    memset(receiving.buffer, UNTOUCHED, SIZE);
    hear_value(me, SENDER);
    check_untouched(receiving.buffer, SIZE);
    free(receiving.buffer);
}

TEST(or_has_died, COPYING)
{
    prepare(me, SENDER);
    if (me->rank == SENDER)
        send_and_stop(me);
    transfer receiving = close_under_writer(me);
    double since = seconds_now();
    kill_role(SENDER);
    check(finish(me, receiving.request) != UCS_OK);
    check_within(1, since);
    free(receiving.buffer);
}

TEST(later_messages_do_not_wait_for_a_stopped_writer, COPYING)
{
    enum {
        COUNT = 4
    };
    prepare(me, SENDER);
    if (me->rank == SENDER) {
        transfer sending[COUNT];
        begin_flow(me);
        for (unsigned i = 0; i < COUNT; i++)
            sending[i] = start_send(me->ep, SIZE, TAG + i);
        for (unsigned i = 0; i < COUNT; i++)
            finish_send(me, sending[i]);
        return;
    }
    await_arrival(me, TAG + COUNT - 1);
    transfer first = dawdle_until_writer_stops(me);
    for (unsigned i = 1; i < COUNT; i++)
        expect_message(me, SIZE, TAG + i);
    check(is_pending(first.request));
    resume_writer(me, first);
    finish_receive(me, first, SIZE, TAG);
}

TEST(a_late_reader_does_not_report_success, COPYING)
{
    prepare(me, RECEIVER);
    if (me->rank == RECEIVER) {
        transfer receiving = post_receive(me->worker, SIZE, TAG, EXACT);
        check(finish(me, receiving.request) != UCS_OK);
        free(receiving.buffer);
        take_output();
        tell_value(me, SENDER, 0);
        return;
    }
    transfer sending = start_send(me->ep, SIZE, TAG);
    hear_value(me, RECEIVER);
    close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
    check_status(finish(me, sending.request), UCS_ERR_CANCELED);
    memset(sending.buffer, UNTOUCHED, SIZE);
    revive(me);
    free(sending.buffer);
}
