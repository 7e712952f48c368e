/* A peer that makes no call for longer than FERRULE_CONNECT_TIMEOUT is busy, not unreachable. */
#include "measure.h"
#include "messages.h"
#include "sandbox.h"
#include "server.h"

#define IMPATIENT                                            \
    .apart = true, .unconnected = true, .peer_errors = true, \
    .settings = {"FERRULE_CONNECT_TIMEOUT=300ms"}

/* The kernel looks at a connection's time limit only when it first retransmits, after a second. */
#define BUSY_SECONDS 1.5

enum {
    CALLS = 6
};

static void shorten_accept_queues(role *me)
{
    if (me->rank == SERVER) {
        enter_network_namespace();
        if (!try_shell("echo 1 >/proc/sys/net/core/somaxconn"))
            skip_test("net.core.somaxconn cannot be set here");
        tell_value(me, CLIENT, 0);
    } else {
        hear_value(me, SERVER);
        join_network_of(SERVER);
    }
}

static void call_and_wait(role *me, bool through_listener)
{
    uint16_t port = (uint16_t)hear_value(me, SERVER);
    transfer sends[CALLS];
    for (int i = 0; i < CALLS; i++) {
        ucp_ep_h ep = through_listener ? dial(me, port, &me->failure) : connect_to(me, SERVER);
        sends[i] = start_sync_send(ep, MEDIUM, TAG + i);
    }
    progress_for(me, BUSY_SECONDS);
    check_equal(me->failure.calls, 0);
    for (int i = 0; i < CALLS; i++)
        check(is_pending(sends[i].request));
    idle_barrier(me);
    for (int i = 0; i < CALLS; i++)
        finish_send(me, sends[i]);
}

static void answer_late(role *me, bool through_listener)
{
    server *listening = start_server(me);
    tell_value(me, CLIENT, listening->port);
    idle_barrier(me);
    for (int i = 0; i < CALLS && through_listener; i++)
        answer(me, next_request(me, listening), &me->failure);
    for (int i = 0; i < CALLS; i++)
        expect_message(me, MEDIUM, TAG + i);
    ucp_listener_destroy(listening->listener);
}

/* Only a caller that the kernel ignores has anything to say, since a firewall looks the same. */
static void call_busy_peer(role *me, bool through_listener)
{
    if (me->rank == CLIENT)
        call_and_wait(me, through_listener);
    else
        answer_late(me, through_listener);
    check_equal(me->failure.calls, 0);
    barrier(me);

    bool over_tcp = through_listener || !me->variant->shares_memory;
    if (me->rank == CLIENT && me->test->setup && over_tcp) {
        const char *output = take_output();
        unsigned warnings = count_occurrences(output, "still waiting for the peer");
        check(warnings > 0 && warnings <= CALLS);
        check_equal(count_occurrences(output, "\n"), warnings);
    }
}

TEST(a_worker, IMPATIENT)
{
    call_busy_peer(me, false);
}

TEST(a_listener, IMPATIENT)
{
    call_busy_peer(me, true);
}

TEST(a_worker_whose_accept_queue_is_full, IMPATIENT, .setup = shorten_accept_queues)
{
    call_busy_peer(me, false);
}

TEST(a_listener_whose_accept_queue_is_full, IMPATIENT, .setup = shorten_accept_queues)
{
    call_busy_peer(me, true);
}
