/* At the kernel's limits on descriptors, a send is delivered or fails with the cause. */
#include "measure.h"
#include "messages.h"
#include "sleep.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LIMITED .apart = true, .unconnected = true, .peer_errors = true
#define SLEEPY LIMITED, .shared_memory = true, .features = (UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP)

enum {
    LIMIT = 128
};

static void limit_descriptors(void)
{
    struct rlimit files;
    check(getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = LIMIT;
    check(setrlimit(RLIMIT_NOFILE, &files) == 0);
}

static int hoard[LIMIT], hoarded;

static void use_up_descriptors(int spare)
{
    limit_descriptors();
    for (int fd; (fd = dup(STDERR_FILENO)) >= 0;)
        hoard[hoarded++] = fd;
    check_equal(errno, EMFILE);
    check(hoarded >= spare);
    while (spare--)
        close(hoard[--hoarded]);
}

/* The leak checker needs descriptors of its own. */
static void release_descriptors(void)
{
    while (hoarded)
        close(hoard[--hoarded]);
}

/* More peers than descriptors */

enum {
    CROWD = LIMIT + 16
};

static void drive_crowd(ucp_worker_h *workers)
{
    unsigned events = 0;
    for (int i = 0; i < CROWD; i++)
        events += ucp_worker_progress(workers[i]);
    if (!events)
        usleep(100);
}

/* Each worker of the crowd sends one message and gets one. Who sends first decides who dials. */
static void play_crowd(role *me, bool dials)
{
    ucp_worker_h workers[CROWD];
    for (int i = 0; i < CROWD; i++) {
        ucp_address_t *address;
        size_t length;
        workers[i] = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
        check_ok(ucp_worker_get_address(workers[i], &address, &length));
        tell(me, RECEIVER, address, length);
        ucp_worker_release_address(workers[i], address);
    }
    transfer sends[CROWD], receives[CROWD];
    for (int i = 0; i < CROWD; i++) {
        receives[i] = post_receive(workers[i], MEDIUM, TAG + i, EXACT);
        repeat_until(dials || !is_pending(receives[i].request), drive_crowd(workers));
        ucp_ep_h ep = create_endpoint(workers[i], me->addresses[RECEIVER]);
        sends[i] = start_sync_send(ep, MEDIUM, TAG + i);
        check_transport(ep, me->variant->transport);
    }
    repeat_until(has_news(me, RECEIVER), drive_crowd(workers));
    hear_value(me, RECEIVER);
    for (int i = 0; i < CROWD; i++) {
        repeat_until(!is_pending(sends[i].request) && !is_pending(receives[i].request),
                     drive_crowd(workers));
        finish_send(me, sends[i]);
        finish_receive(me, receives[i], MEDIUM, TAG + i);
    }
    barrier(me);
    for (int i = 0; i < CROWD; i++)
        ucp_worker_destroy(workers[i]);
}

static void host_crowd(role *me, bool dials)
{
    limit_descriptors();
    ucp_address_t *addresses[CROWD];
    for (int i = 0; i < CROWD; i++)
        addresses[i] = hear(me, SENDER, NULL);
    for (int i = 0; i < CROWD; i++) {
        note("peer %d", i);
        if (!dials)
            expect_message(me, MEDIUM, TAG + i);
        ucp_ep_h ep = create_endpoint(me->worker, addresses[i]);
        finish_send(me, start_sync_send(ep, MEDIUM, TAG + i));
        check_transport(ep, me->variant->transport);
        if (dials)
            expect_message(me, MEDIUM, TAG + i);
    }
    check(count_descriptors() < LIMIT * 3 / 4); /* the application is left some */
    tell_value(me, SENDER, 0);
    barrier(me);
}

static void meet_crowd(role *me, bool crowd_dials)
{
    struct rlimit files;
    check(getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = files.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur < 16 * CROWD)
        skip_test("the crowd needs more descriptors than are allowed here");
    if (me->rank == SENDER)
        play_crowd(me, crowd_dials);
    else
        host_crowd(me, !crowd_dials);
}

TEST(more_peers_call_than_there_are_descriptors, LIMITED, .shared_memory = true)
{
    meet_crowd(me, true);
}

TEST(more_peers_are_called_than_there_are_descriptors, LIMITED, .shared_memory = true)
{
    meet_crowd(me, false);
}

/* Links that have had to give up their sockets */

static void connect_without_descriptors(role *me)
{
    if (me->rank == RECEIVER)
        use_up_descriptors(0);
    barrier(me);
    if (me->rank == RECEIVER)
        expect_message(me, SMALL, TAG);
    me->ep = connect_to(me, me->peer);
    if (me->rank == SENDER)
        send_message(me, SMALL, TAG);
    exchange_typical_messages(me);
    barrier(me);
}

/* A timer would wake the sleeper too, but later, so the descriptor must be readable at once. */
TEST(a_link_without_a_socket_wakes_either_end, SLEEPY)
{
    connect_without_descriptors(me);
    for (int round = 0; round < 20; round++) {
        note("round %d", round);
        bool sleeps = me->rank == round % 2;
        if (sleeps)
            arm(me);
        idle_barrier(me);
        if (!sleeps)
            send_message(me, SMALL, TAG + round);
        idle_barrier(me);
        if (sleeps) {
            check(is_readable(event_descriptor(me), 0));
            expect_message(me, SMALL, TAG + round);
        }
    }
    release_descriptors();
}

static void outlive(role *me, int victim)
{
    connect_without_descriptors(me);
    if (me->rank == victim) {
        usleep(300000); /* several looks at a peer that is only busy */
        tell_value(me, me->peer, 0);
        await_arrival(me, TAG + 1);
        kill_role(victim);
    }
    hear_value(me, victim);
    check_equal(me->failure.calls, 0);
    transfer sending = start_sync_send(me->ep, SMALL, TAG + 1);
    sleep_until(me, me->failure.calls);
    check_status(me->failure.status, UCS_ERR_ENDPOINT_TIMEOUT);
    check_status(finish(me, sending.request), UCS_ERR_ENDPOINT_TIMEOUT);
    free(sending.buffer);
    take_line("lost the peer");
    release_descriptors();
}

TEST(a_sleeper_without_descriptors_notices_a_death, SLEEPY)
{
    outlive(me, SENDER);
}

TEST(so_does_its_peer, SLEEPY)
{
    outlive(me, RECEIVER);
}

/* Descriptors in flight. One user may have only as many as the sender may have open. */

static void drop_capabilities(role *me)
{
    (void)me;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    check(syscall(SYS_capset, &header, none) == 0);
}

/* A send to a busy peer finishes at once, until its dial finds the limit reached. */
static void dial_busy_peer(role *me)
{
    enum {
        PAST_LIMIT = 12,
        MOST = LIMIT + 1 + PAST_LIMIT
    };
    if (me->rank == RECEIVER) {
        idle_barrier(me);
        for (uint64_t i = 0, count = hear_value(me, SENDER); i < count; i++)
            expect_message(me, SMALL, TAG + i);
        return;
    }
    limit_descriptors();
    ucp_ep_h eps[MOST];
    transfer sends[MOST];
    unsigned count = 0, waiting = 0;
    for (; count < MOST && waiting < PAST_LIMIT; count++) {
        eps[count] = connect_to(me, RECEIVER);
        sends[count] = start_send(eps[count], SMALL, TAG + count);
        waiting += is_pending(sends[count].request);
    }
    progress_for(me, 0.2);
    check_equal(me->failure.calls, 0);
    for (unsigned i = 0; i < count; i++)
        check_transport(eps[i], me->variant->transport);
    if (!waiting)
        skip_test("this kernel does not limit descriptors in flight");
    idle_barrier(me);
    tell_value(me, RECEIVER, count);
    for (unsigned i = 0; i < count; i++) {
        note("send %u of %u", i, count);
        finish_send(me, sends[i]);
    }
    check_equal(me->failure.calls, 0);
}

TEST(more_dials_than_descriptors_in_flight, LIMITED, .shared_memory = true,
     .setup = drop_capabilities, .settings = {"FERRULE_CONNECT_TIMEOUT=50ms"})
{
    dial_busy_peer(me);
}

TEST(even_if_the_peer_may_not_borrow_descriptors, LIMITED, .shared_memory = true,
     .setup = drop_capabilities)
{
    check(prctl(PR_SET_DUMPABLE, 0) == 0);
    dial_busy_peer(me);
    barrier(me);
    check(prctl(PR_SET_DUMPABLE, 1) == 0); /* the leak checker traces its process */
}

/* TCP, whose links cannot do without their sockets */

enum {
    SPARE = 4,
    LINKS = SPARE + 4
};

static bool succeeded(ucs_status_t status)
{
    if (status != UCS_OK)
        check_status(status, UCS_ERR_EXCEEDS_LIMIT);
    return status == UCS_OK;
}

/* The first send on a link may finish before the peer has seen the link; the second cannot. */
static void send_on_many_links(role *me)
{
    failure *failures = scratch(LINKS * sizeof *failures);
    transfer sends[2 * LINKS];
    for (size_t i = 0; i < LINKS; i++) {
        ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                  .address = me->addresses[RECEIVER],
                                  .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                  .err_handler = {record_failure, &failures[i]}};
        ucp_ep_h ep;
        ucs_status_t status = ucp_ep_create(me->worker, &params, &ep);
        if (succeeded(status)) {
            sends[2 * i] = start_send(ep, SMALL, TAG + 2 * i);
            sends[2 * i + 1] = start_sync_send(ep, SMALL, TAG + 2 * i + 1);
        } else {
            sends[2 * i] = sends[2 * i + 1] = (transfer){.request = UCS_STATUS_PTR(status)};
        }
    }
    bool sent[2 * LINKS];
    unsigned successes = 0;
    for (size_t i = 0; i < LENGTH(sends); i++) {
        note("send %zu", i);
        sent[i] = succeeded(finish(me, sends[i].request));
        successes += sent[i];
        free(sends[i].buffer);
    }
    check(successes >= 2 * SPARE && successes < LENGTH(sends));
    for (size_t i = 0; i < LINKS; i++)
        check(!failures[i].calls || !succeeded(failures[i].status));
    tell(me, RECEIVER, sent, sizeof sent);
    check_contains(take_output(), "Ferrule ERROR");
}

static void receive_what_was_sent(role *me)
{
    transfer receives[2 * LINKS];
    for (size_t i = 0; i < LENGTH(receives); i++)
        receives[i] = post_receive(me->worker, SMALL, TAG + i, EXACT);
    const bool *sent = hear(me, SENDER, NULL);
    for (size_t i = 0; i < LENGTH(receives); i++) {
        note("receive %zu", i);
        if (!sent[i]) /* its message may have come all the same, and then this does nothing */
            ucp_request_cancel(me->worker, receives[i].request);
        if (sent[i] || ucp_request_check_status(receives[i].request) != UCS_ERR_CANCELED)
            finish_receive(me, receives[i], SMALL, TAG + i);
        else
            cancel_receive(me, receives[i]);
    }
}

static void run_out_over_tcp(role *me, int rank)
{
    if (me->rank == rank)
        use_up_descriptors(SPARE);
    barrier(me);
    if (me->rank == SENDER)
        send_on_many_links(me);
    else
        receive_what_was_sent(me);
    idle_barrier(me);
    release_descriptors();
    shut_down(me);
    take_output();
}

TEST(a_tcp_sender_runs_out, LIMITED, .settings = {"UCX_TLS=tcp"})
{
    run_out_over_tcp(me, SENDER);
}

TEST(a_tcp_receiver_runs_out, LIMITED, .settings = {"UCX_TLS=tcp"})
{
    run_out_over_tcp(me, RECEIVER);
}
