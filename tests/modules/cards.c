/* Which card a worker takes, on made-up hosts, and when libfabric is loaded for it. */
#include "measure.h"
#include "messages.h"
#include "mock.h"
#include "mock_rdma.h"
#include "server.h"
#include "surroundings.h"
#include "topology.h"
#include "window.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ON_CARDS BY_HAND, .settings = {"UCX_TLS=ib,tcp"}

static void expect_card(role *me, int number)
{
    open_worker(me);
    check_equal(card_of(me->worker), number);
    shut_down(me);
}

TEST(the_card_beside_the_cores_is_taken_and_carries_messages, ON_CARDS)
{
    MAKE_UP_HOST(me, {.node = 1}, {.node = 2}, {.node = 0});
    connect_and_exchange(me, "ofi");
    check_equal(card_of(me->worker), 2);
    check_text(describe_cards(), "card2: usable: chosen, as the nearest to this thread's cores\n"
                                 "card0: usable: farther from this thread's cores\n"
                                 "card1: usable: farther from this thread's cores\n");
}

TEST(a_node_without_a_card_takes_the_next_nodes, ON_CARDS)
{
    MAKE_UP_HOST(me, {.node = 1}, {.node = 2}, {.node = 1});
    expect_card(me, 1);
}

TEST(the_cores_are_those_of_the_thread_that_created_the_worker, ON_CARDS)
{
    cpu_set_t others, own;
    check(sched_getaffinity(0, sizeof others, &others) == 0);
    MAKE_UP_HOST(me, {.node = 1}, {.node = 0});
    check(sched_getaffinity(0, sizeof own, &own) == 0);
    CPU_XOR(&others, &others, &own);
    if (!CPU_COUNT(&others))
        skip_test("this needs two cores");
    open_worker(me);
    check(sched_setaffinity(0, sizeof others, &others) == 0);
    setenv("LOCAL_RANK", "0", 1);
    check_equal(card_of(me->worker), 1);
}

TEST(a_card_that_is_down_or_will_not_open_is_passed_over, ON_CARDS)
{
    MAKE_UP_HOST(me, {.down = true}, {0}, {0}, {.subnet = -1}, {.node = 1});
    mock.down_card = "card1";
    mock.broken_card = "card2";
    expect_card(me, 4);
    check_text(describe_cards(), "card4: usable: chosen, as the only usable card\n"
                                 "card0: unusable: its ports are down\n"
                                 "card1: unusable: its ports are down\n"
                                 "card2: unusable: it does not open\n"
                                 "card3: unusable: it has no IP address, which verbs needs\n");
}

TEST(net_devices_narrows_the_choice, ON_CARDS)
{
    MAKE_UP_HOST(me, {.node = 0}, {.node = 1}, {.node = 2});
    setenv("UCX_NET_DEVICES", "card1:1,card2:1", 1);
    expect_card(me, 2);
    check_contains(describe_cards(), "card0: unusable: left out by UCX_NET_DEVICES\n");
}

/* Networks */

TEST(on_verbs_only_the_first_cards_subnet_competes, ON_CARDS)
{
    mock.mask = "verbs;";
    MAKE_UP_HOST(me, {.node = 1}, {.node = 0, .subnet = 1}, {.node = 2});
    expect_card(me, 2);
    check_contains(describe_cards(), "card1: unusable: it is not known to reach the first card's");
    setenv("FERRULE_OFI_ROUTED", "y", 1);
    expect_card(me, 1);
}

TEST(on_efa_subnets_do_not_matter, ON_CARDS)
{
    MAKE_UP_HOST(me, {.node = 1}, {.node = 0, .subnet = 1});
    expect_card(me, 1);
}

/* Spreading */

static void set_local_rank(const char *variable, int rank)
{
    char text[16];
    snprintf(text, sizeof text, "%d", rank);
    setenv(variable, text, 1);
}

TEST(each_local_rank_has_its_own_card, ON_CARDS, .ranks = 3)
{
    MAKE_UP_HOST(me, {0}, {.node = 1}, {0}, {0});
    set_local_rank("SLURM_LOCALID", 0);
    set_local_rank("OMPI_COMM_WORLD_LOCAL_RANK", me->rank);
    open_worker(me);
    int expected = me->rank ? me->rank + 1 : 0;
    check_equal(card_of(me->worker), expected);
    const char *text = describe_cards();
    check_equal(text[strlen("card")], '0' + expected);
    check_contains(text, "chosen, in turn among the 3 nearest to this thread's cores\n");
    check_equal(count_occurrences(text, "as near to this thread's cores"), 2);
    idle_barrier(me);
}

static void expect_two_ranks_on_each_card(role *me)
{
    MAKE_UP_HOST(me, {0}, {0});
    open_worker(me);
    uint64_t on_second = card_of(me->worker);
    role idle = *me;
    idle.worker = NULL;
    for (int rank = 1; me->rank == 0 && rank < me->ranks; rank++)
        on_second += hear_value(&idle, rank);
    if (me->rank == 0)
        check_equal(on_second, 2);
    else
        tell_value(me, 0, on_second);
    idle_barrier(me);
}

TEST(a_sockets_even_ranks_are_spread, ON_CARDS, .ranks = 4)
{
    set_local_rank("MPI_LOCALRANKID", 2 * me->rank);
    expect_two_ranks_on_each_card(me);
}

TEST(processes_without_a_launcher_are_spread, ON_CARDS, .ranks = 4)
{
    expect_two_ranks_on_each_card(me);
}

TEST(a_destroyed_worker_makes_room_on_its_card, ON_CARDS)
{
    MAKE_UP_HOST(me, {0}, {0});
    if (me->rank != 0)
        return;
    set_local_rank("LOCAL_RANK", 1);
    expect_card(me, 1);
    expect_card(me, 1);
}

enum {
    THREADS = 4
};

static pthread_barrier_t start_line;

typedef struct {
    ucp_worker_h worker;
    int card;
} runner;

static void *take_card(void *arg)
{
    runner *self = arg;
    pthread_barrier_wait(&start_line);
    self->card = card_of(self->worker);
    return NULL;
}

TEST(workers_that_load_libfabric_at_once_are_spread, ON_CARDS)
{
    MAKE_UP_HOST(me, {0}, {0}, {0}, {0});
    if (me->rank != 0)
        return;
    open_worker(me);
    setenv("ON_THE_HEAP", "now", 1);
    char **being_read = environ, *first = *environ;
    process_state before = observe_process();
    pthread_barrier_init(&start_line, NULL, THREADS);
    pthread_t threads[THREADS];
    runner runners[THREADS];
    for (int i = 0; i < THREADS; i++)
        runners[i].worker = create_worker(me->context, UCS_THREAD_MODE_SERIALIZED);
    check(!is_mapped("libfabric"));
    for (int i = 0; i < THREADS; i++)
        check(pthread_create(&threads[i], NULL, take_card, &runners[i]) == 0);
    unsigned taken = 0;
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        taken |= 1U << runners[i].card;
    }
    check_equal(taken, (1U << THREADS) - 1);
    check_process(&before);
    check(*being_read == first); /* freeing the array would have overwritten that */
    for (int i = 0; i < THREADS; i++)
        ucp_worker_destroy(runners[i].worker);
}

/* Further cards */

/* Returns the log. By the end, the sender has opened every card that it will. */
static const char *pass_long_messages(role *me)
{
    setenv("UCX_LOG_LEVEL", "info", 1);
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    for (int i = 0; i < 20; i++)
        (me->rank == SENDER ? send_message : expect_message)(me, 4 * LARGE, TAG + i);
    barrier(me);
    close_endpoint(me, me->ep, 0);
    barrier(me);
    shut_down(me);
    return take_output();
}

TEST(long_messages_also_use_the_cards_that_are_as_near_on_any_subnet, ON_CARDS)
{
    mock.mask = "verbs;";
    MAKE_UP_HOST(me, {0}, {.node = 1}, {.subnet = 1}, {.subnet = 2, .down = true});
    const char *log = pass_long_messages(me);
    check_contains(log, "opens card2 too");
    check_equal(count_occurrences(log, "too, for long transfers"), 1);
    check_contains(describe_cards(), "network, and so only shares long transfers");
    take_output();
}

TEST(the_settings_limit_the_cards_that_are_opened, ON_CARDS)
{
    MAKE_UP_HOST(me, {0}, {0}, {0}, {0});
    setenv("UCX_MAX_RNDV_RAILS", "3", 1);
    check_equal(count_occurrences(pass_long_messages(me), "too, for long transfers"), 2);
}

TEST(a_peer_with_one_card_has_none_opened_for_it, ON_CARDS)
{
    MAKE_UP_HOST(me, {0}, {0});
    if (me->rank == RECEIVER)
        setenv("UCX_NET_DEVICES", "card0:1", 1);
    check_equal(count_occurrences(pass_long_messages(me), "too, for long transfers"), 0);
}

TEST(a_further_card_that_will_not_open_is_mentioned_once, ON_CARDS)
{
    mock.mask = "verbs;";
    mock.broken_card = me->rank == SENDER ? "card1" : NULL;
    MAKE_UP_HOST(me, {0}, {.subnet = 1});
    check_equal(count_occurrences(pass_long_messages(me), "card1, which does not open"),
                me->rank == SENDER);
}

/* Without connections, a failure is that of one piece, whichever card has it. */
static void outlast_failing_pieces(role *me, bool gets)
{
    MAKE_UP_HOST(me, {0}, {0});
    setenv("UCX_LOG_LEVEL", "diag", 1);
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    window shared = open_window(me, USER_MEMORY, LARGE);
    mock_rdma.fails_one_in = 20;
    for (uint64_t round = 0, dropped = false; !dropped; round++) {
        mock_rdma.reverses = round >= 20; /* both cards have connected by then */
        if (me->rank == (gets ? TARGET : ORIGIN))
            fill_pattern(shared.local, LARGE, round);
        barrier(me);
        if (me->rank == ORIGIN) {
            abandon(gets ? start_get(me, &shared, 0, shared.local, LARGE)
                         : start_put(me, &shared, 0, shared.local, LARGE));
            flush_endpoint(me);
            tell_value(me, TARGET,
                       dropped = strstr(take_output(), " s: Input/output error") != NULL);
        } else {
            dropped = hear_value(me, ORIGIN);
        }
        check_pattern(shared.local, LARGE, round);
    }
    close_window(me, &shared);
    shut_down(me);
    take_output();
}

TEST(striped_puts_outlast_pieces_that_fail_on_efa, ON_CARDS, .features = UCP_FEATURE_RMA)
{
    outlast_failing_pieces(me, false);
}

TEST(so_do_striped_gets, ON_CARDS, .features = UCP_FEATURE_RMA)
{
    outlast_failing_pieces(me, true);
}

/* Loading */

static void talk_within_the_host(role *me)
{
    MAKE_UP_HOST(me, {0}, {0});
    connect_and_exchange(me, "posix");
    connect_through_listener(me);
    exchange_typical_messages(me);
    barrier(me);
    close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
    printout output;
    ucp_context_print_info(me->context, begin_printout(&output));
    check_contains(end_printout(&output), "ofi/card1");
    check(!is_mapped("ferrule_ofi") && !is_mapped("libfabric"));
}

TEST(talk_within_a_host_loads_nothing, BY_HAND)
{
    talk_within_the_host(me);
}

TEST(nor_does_it_when_a_card_is_named, BY_HAND, .settings = {"UCX_NET_DEVICES=card1:1"})
{
    talk_within_the_host(me);
}
