/*
 * Peers that are killed or stopped at random instants.
 *
 * One survivor outlives a line of victims, which the rank VICTIMS forks one by one. Each is struck
 * by a timer of its own, so the blow can fall anywhere in its code. A bystander talks to the
 * survivor throughout.
 */
#include "measure.h"
#include "messages.h"
#include "sandbox.h"
#include "server.h"
#include "sleep.h"
#include "traffic.h"
#include "window.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    SURVIVOR,
    VICTIMS,
    BYSTANDER
};

typedef enum {
    BY_ADDRESS,
    SURVIVOR_LISTENS,
    VICTIM_LISTENS
} meeting;

typedef struct {
    int signal;
    int rounds; /* for each protocol */
    meeting meeting;
    bool sleeping;
} ordeal;

#define ORDEAL                                               \
    .ranks = 3, .apart = true, .bare = true, .seconds = 120, \
    .features = EVERY_PROTOCOL | UCP_FEATURE_WAKEUP

static const ucp_address_t *swap_addresses(role *me, int peer)
{
    ucp_address_t *address;
    size_t length;
    check_ok(ucp_worker_get_address(me->worker, &address, &length));
    tell(me, peer, address, length);
    ucp_worker_release_address(me->worker, address);
    return me->addresses[peer] = hear(me, peer, NULL);
}

/* Leaves me->ep null if the peer is already known to be gone. */
static void connect_by_address(role *me, int peer)
{
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = me->addresses[peer],
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {record_failure, &me->failure},
    };
    ucs_status_t status = ucp_ep_create(me->worker, &params, &me->ep);
    if (status != UCS_OK) {
        check_status(status, UCS_ERR_UNREACHABLE);
        me->ep = NULL;
    }
}

/* The part of a meeting that needs the side channel, and so comes before the blow. */
typedef struct {
    int peer;
    server *listening;
    uint16_t port;
} appointment;

static appointment make_appointment(role *me, meeting how)
{
    appointment made = {.peer = me->rank == SURVIVOR ? VICTIMS : SURVIVOR};
    me->failure = (failure){0};
    if (how == BY_ADDRESS) {
        swap_addresses(me, made.peer);
    } else if ((how == SURVIVOR_LISTENS) == (me->rank == SURVIVOR)) {
        made.listening = start_server(me);
        tell_value(me, made.peer, made.listening->port);
    } else {
        made.port = (uint16_t)hear_value(me, made.peer);
    }
    return made;
}

static void keep_appointment(role *me, appointment made)
{
    if (made.listening) {
        progress_until(me, made.listening->arrived || has_news(me, made.peer));
        if (made.listening->arrived)
            me->ep = answer(me, next_request(me, made.listening), &me->failure);
        ucp_listener_destroy(made.listening->listener);
    } else if (made.port) {
        me->ep = dial(me, made.port, &me->failure);
    } else {
        connect_by_address(me, made.peer);
    }
}

static void carry_on(role *me, const ordeal *plan)
{
    if (!pump_traffic(me) && plan->sleeping)
        doze(me);
    else
        progress(me);
}

/* The victims */

static void strike_after(int signal, long nanoseconds)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal};
    timer_t timer;
    check(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    check(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = nanoseconds}, NULL) ==
          0);
}

/* From 20 µs, which falls while connecting, to 20 ms, which falls in steady traffic. */
static long random_delay(uint64_t *random)
{
    long scale = 20000L << random_below(random, 10);
    return scale + (long)random_below(random, (uint64_t)scale);
}

static _Noreturn void be_victim(role *me, const ordeal *plan, protocol chosen, long delay)
{
    open_worker(me);
    prepare_traffic(me, SURVIVOR, chosen);
    appointment made = make_appointment(me, plan->meeting);
    hear_value(me, SURVIVOR);
    if (plan->signal == SIGKILL)
        strike_after(SIGKILL, delay);
    keep_appointment(me, made);
    if (plan->signal == SIGSTOP) {
        repeat_until(successes() > 0, carry_on(me, plan));
        strike_after(SIGSTOP, delay);
    }
    repeat_until(me->failure.calls, carry_on(me, plan));

    /* Only one that was stopped comes this far. Its receives check their bytes as they end. */
    cancel_tag_receives(me);
    progress_until(me, outstanding_sends() + outstanding_receives() == 0);
    end_traffic(me);
    _exit(EXIT_SUCCESS);
}

static void sacrifice(role *me, const ordeal *plan, protocol chosen, long delay)
{
    pid_t victim = fork_child();
    if (victim == 0)
        be_victim(me, plan, chosen, delay);
    int status;
    check(waitpid(victim, &status, WUNTRACED) == victim);
    check_equal(WIFSTOPPED(status) ? WSTOPSIG(status) : WTERMSIG(status), plan->signal);
    double struck = seconds_now();
    tell(me, SURVIVOR, &struck, sizeof struck);
    if (plan->signal == SIGSTOP) {
        hear_value(me, SURVIVOR);
        check(kill(victim, SIGCONT) == 0);
        await_success(victim);
        tell_value(me, SURVIVOR, 0);
    }
    take_output();
    hear_value(me, SURVIVOR);
}

/* The survivor */

static void outlive_killed(role *me, const ordeal *plan)
{
    if (me->ep)
        repeat_until(me->failure.calls, carry_on(me, plan));
    cancel_tag_receives(me);
    progress_until(me, outstanding_sends() + outstanding_receives() == 0);
    check_within(1.0, *(const double *)hear(me, VICTIMS, NULL));
    if (me->ep) {
        check(me->failure.ep == me->ep);
        check(UCS_STATUS_IS_ERR(me->failure.status));
        progress_for(me, 0.001);
        close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
        check_equal(me->failure.calls, 1);
    }
}

/* A receive may stay outstanding while the victim is stopped in the middle of writing to it. */
static void outlive_stopped(role *me, const ordeal *plan, ucp_ep_h bystander)
{
    repeat_until(has_news(me, VICTIMS), carry_on(me, plan));
    hear(me, VICTIMS, NULL);
    close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
    cancel_tag_receives(me);
    /* Nor can a fabric be made to let go of what it is sending to a stopped peer. */
    progress_until(me, outstanding_sends() == 0 || me->variant->fabric);
    finish_send(me, start_sync_send(bystander, MEDIUM, TAG));
    expect_message(me, MEDIUM, TAG);

    tell_value(me, VICTIMS, 0);
    hear_value(me, VICTIMS);
    progress_until(me, outstanding_sends() + outstanding_receives() == 0);
    check_equal(me->failure.calls, 0);
}

static void outlive(role *me, const ordeal *plan, protocol chosen, ucp_ep_h bystander)
{
    footprint before = measure_footprint();
    prepare_traffic(me, VICTIMS, chosen);
    appointment made = make_appointment(me, plan->meeting);
    transfer to_bystander = start_sync_send(bystander, MEDIUM, TAG);
    tell_value(me, VICTIMS, 0);
    keep_appointment(me, made);
    if (plan->signal == SIGKILL)
        outlive_killed(me, plan);
    else
        outlive_stopped(me, plan, bystander);

    finish_send(me, to_bystander);
    expect_message(me, MEDIUM, TAG);
    drop_keys(me);
    await_footprint(me, before);
    end_traffic(me);

    /*
     * The two may have dialled each other, and each connection may have its line. A harmless death
     * is reported after a delay, so one line that an earlier round left unused may come in this.
     */
    static bool is_line_owed;
    const char *output = take_output();
    size_t lines = count_occurrences(output, "\n"), allowed = is_line_owed ? 3 : 2;
    if (lines > allowed)
        fail_test("one death was reported at length:\n%s", output);
    is_line_owed = lines < allowed;
    tell_value(me, VICTIMS, 0);
}

/* The bystander */

static void echo(role *me)
{
    open_worker(me);
    me->ep = create_endpoint(me->worker, swap_addresses(me, SURVIVOR));
    static uint64_t word;
    void *key;
    size_t length;
    check_ok(ucp_rkey_pack(me->context, map_memory(me, &word, sizeof word, 0), &key, &length));
    tell_value(me, SURVIVOR, (uintptr_t)&word);
    tell(me, SURVIVOR, key, length);
    ucp_rkey_buffer_release(key);
    for (ucp_tag_recv_info_t info;;) {
        sleep_until(me, ucp_tag_probe_nb(me->worker, 0, ANY, 0, &info));
        expect_message(me, MEDIUM, info.sender_tag);
        if (info.sender_tag != TAG)
            return;
        send_message(me, MEDIUM, TAG);
    }
}

/* This also opens whatever a worker keeps for all its peers, which would look like a leak later. */
static ucp_ep_h meet_bystander(role *me)
{
    open_worker(me);
    ucp_ep_h ep = create_endpoint(me->worker, swap_addresses(me, BYSTANDER));
    uint64_t word, address = hear_value(me, BYSTANDER);
    ucp_rkey_h key;
    check_ok(ucp_ep_rkey_unpack(ep, hear(me, BYSTANDER, NULL), &key));
    await(me, ucp_get_nbx(ep, &word, sizeof word, address, key, &no_options));
    ucp_rkey_destroy(key);
    finish_send(me, start_send(ep, MEDIUM, TAG));
    expect_message(me, MEDIUM, TAG);
    return ep;
}

static void undergo(role *me, ordeal plan)
{
    if (me->rank == BYSTANDER) {
        echo(me);
        return;
    }
    ucp_ep_h bystander = me->rank == SURVIVOR ? meet_bystander(me) : NULL;
    uint64_t random = 1 + plan.meeting + 10 * plan.sleeping + 100 * (uint64_t)plan.signal;
    for (int round = 0; round < plan.rounds; round++) {
        for (protocol chosen = plan.signal == SIGSTOP ? EAGER : SILENCE; chosen < PROTOCOLS;
             chosen++) {
            long delay = random_delay(&random);
            note("round %d, %s, after %ld ns", round, protocol_names[chosen], delay);
            if (me->rank == SURVIVOR)
                outlive(me, &plan, chosen, bystander);
            else
                sacrifice(me, &plan, chosen, delay);
        }
    }
    if (bystander)
        finish_send(me, start_sync_send(bystander, MEDIUM, TAG + 1));
}

TEST(peer_is_killed, ORDEAL)
{
    undergo(me, (ordeal){SIGKILL, .rounds = 8});
}

TEST(client_is_killed, ORDEAL)
{
    undergo(me, (ordeal){SIGKILL, .rounds = 3, .meeting = SURVIVOR_LISTENS});
}

TEST(server_is_killed, ORDEAL)
{
    undergo(me, (ordeal){SIGKILL, .rounds = 3, .meeting = VICTIM_LISTENS});
}

TEST(peer_of_a_sleeper_is_killed, ORDEAL)
{
    undergo(me, (ordeal){SIGKILL, .rounds = 3, .sleeping = true});
}

TEST(server_of_a_sleeper_is_killed, ORDEAL)
{
    undergo(me, (ordeal){SIGKILL, .rounds = 2, .meeting = VICTIM_LISTENS, .sleeping = true});
}

TEST(peer_is_stopped_and_closed_by_force, ORDEAL)
{
    undergo(me, (ordeal){SIGSTOP, .rounds = 4});
}

TEST(client_is_stopped_and_closed_by_force, ORDEAL)
{
    undergo(me, (ordeal){SIGSTOP, .rounds = 2, .meeting = SURVIVOR_LISTENS});
}

static void expect_failures_and_one_line(role *me)
{
    transfer sends[] = {start_send(me->ep, LARGE, TAG), start_sync_send(me->ep, SMALL, TAG + 1)};
    idle_barrier(me);
    for (size_t i = 0; i < LENGTH(sends); i++) {
        check_is_disconnection(finish(me, sends[i].request));
        free(sends[i].buffer);
    }
    check_is_disconnection(finish(me, ucp_tag_send_nbx(me->ep, "", 1, TAG, &no_options)));
    take_line("lost the peer");
    close_endpoint(me, me->ep, 0);
}

TEST(without_error_handling_requests_fail_and_the_cause_is_logged, .apart = true)
{
    if (me->rank == RECEIVER) {
        idle_barrier(me);
        await_arrival(me, TAG + 1);
        kill_role(RECEIVER);
    }
    expect_failures_and_one_line(me);
}

/* The kernel closes a dying process's sockets one by one, and may be held up between two. */
TEST(a_death_is_logged_once_if_two_links_end_far_apart, .apart = true)
{
    if (me->rank == RECEIVER) {
        start_sync_send(me->ep, SMALL, TAG); /* unanswered, so the links do not merge */
        idle_barrier(me);
        await_arrival(me, TAG + 1);
        struct stat file;
        for (int fd = 0; fd < 64; fd++) {
            if (fd != me->sockets[SENDER] && fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode) &&
                close(fd) == 0)
                usleep(20000);
        }
        kill_role(RECEIVER);
    }
    expect_failures_and_one_line(me);
}

static void receive_dead_senders_offers(role *me, bool after_noticing)
{
    if (me->rank == SENDER) {
        start_send(me->ep, LARGE, TAG);
        start_send(me->ep, LARGE, TAG + 1);
        barrier(me);
        idle_barrier(me);
        kill_role(SENDER);
    }
    await_arrival(me, TAG + 1);
    barrier(me);
    idle_barrier(me);
    await_exit(SENDER);
    if (after_noticing)
        progress_until(me, me->failure.calls);
    for (ucp_tag_t tag = TAG; tag <= TAG + 1; tag++) {
        void *request = ucp_tag_recv_nbx(me->worker, blank(LARGE), LARGE, tag, EXACT, &no_options);
        check_is_disconnection(finish(me, request));
    }
    progress_until(me, me->failure.calls);
    take_line("lost the peer");
}

TEST(a_receive_of_a_dead_senders_offer_fails, .apart = true, .peer_errors = true)
{
    receive_dead_senders_offers(me, false);
}

TEST(so_does_one_posted_after_the_death_is_known, .apart = true, .peer_errors = true)
{
    receive_dead_senders_offers(me, true);
}
