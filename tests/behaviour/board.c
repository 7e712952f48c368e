/* What a worker shows on its board, read through <ferrule/board.h> as the command reads it. */
#include "inbox.h"
#include "measure.h"
#include "resets.h"
#include "server.h"
#include "window.h"

#include <fcntl.h>
#include <ferrule/board.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_PEERS = 1024
};

typedef struct {
    union {
        ferrule_board_t head;
        char room[FERRULE_BOARD_PEERS_AT];
    };
    ferrule_board_peer_t peers[MOST_PEERS];
} board;

/* The descriptor of this process's first worker's, or -1. */
static int find_board(void)
{
    for (int fd = 0; fd < 1024; fd++) {
        char path[32], target[64] = "";
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, FERRULE_BOARD_NAME))
            return fd;
    }
    return -1;
}

/* The copy lasts until the next call. */
static const board *look(void)
{
    static board copy;
    check(pread(find_board(), &copy, sizeof copy, 0) > FERRULE_BOARD_PEERS_AT);
    check_equal(copy.head.magic, FERRULE_BOARD_MAGIC);
    check(copy.head.peer_count <= MOST_PEERS);
    return &copy;
}

static void check_total(ferrule_board_way_t way, uint64_t count, uint64_t bytes)
{
    const board *shown = look();
    ferrule_board_count_t sum = {0};
    for (size_t i = 0; i < FERRULE_BOARD_TRANSPORTS + shown->head.peer_count; i++) {
        const ferrule_board_traffic_t *traffic =
            i < FERRULE_BOARD_TRANSPORTS ? &shown->head.forgotten[i]
                                         : &shown->peers[i - FERRULE_BOARD_TRANSPORTS].traffic;
        sum.count += traffic->ways[way].count;
        sum.bytes += traffic->ways[way].bytes;
    }
    check_equal(sum.count, count);
    check_equal(sum.bytes, bytes);
}

static void check_messages(const role *me, uint64_t count, uint64_t bytes)
{
    check_total(me->rank == SENDER ? FERRULE_BOARD_SENT : FERRULE_BOARD_RECEIVED, count, bytes);
    check_total(me->rank == SENDER ? FERRULE_BOARD_RECEIVED : FERRULE_BOARD_SENT, 0, 0);
}

/* Counts */

TEST(tagged_messages_count_once_at_each_end, .apart = true)
{
    uint64_t count = 0, bytes = 0;
    for (size_t i = 0; i < 4 * TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i / 4];
        bool synchronous = i & 1, expected = i & 2;
        note("%zu bytes, synchronous %d, expected %d", size, synchronous, expected);
        transfer moving = {0};
        if (me->rank == RECEIVER && expected)
            moving = post_receive(me->worker, size, TAG, EXACT);
        barrier(me);
        if (me->rank == SENDER) {
            finish_send(me, (synchronous ? start_sync_send : start_send)(me->ep, size, TAG));
        } else if (expected) {
            finish_receive(me, moving, size, TAG);
        } else {
            await_arrival(me, TAG);
            expect_message(me, size, TAG);
        }
        check_messages(me, ++count, bytes += size);
    }
}

TEST(active_messages_count_without_their_headers, .apart = true, .features = UCP_FEATURE_AM)
{
    inbox *box = open_inbox(me, 0);
    uint64_t count = 0, bytes = 0;
    for (size_t i = 0; i < 2 * TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i / 2], header = i % 2 * 5;
        barrier(me);
        if (me->rank == SENDER)
            await(me, start_letter(me->ep, 0, header, size, 0));
        else
            expect_letter(me, box, header, size);
        check_messages(me, ++count, bytes += size);
    }
}

TEST(streams_count_their_pieces, .apart = true, .features = UCP_FEATURE_STREAM)
{
    const ucp_request_param_t all = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_STREAM_RECV_FLAG_WAITALL};
    const size_t sizes[] = {8, 8, 4 * KIB, MIB}, pieces[] = {1, 1, 1, 4};
    uint64_t count = 0, bytes = 0;
    for (size_t i = 0, length; i < LENGTH(sizes); i++) {
        void *data = scratch(sizes[i]);
        barrier(me);
        await(me, me->rank == SENDER ? ucp_stream_send_nbx(me->ep, data, sizes[i], &no_options)
                                     : ucp_stream_recv_nbx(me->ep, data, sizes[i], &length, &all));
        check_messages(me, count += pieces[i], bytes += sizes[i]);
    }
}

TEST(accesses_count_at_their_origin, .apart = true, .features = REMOTE_MEMORY)
{
    const ucp_request_param_t add = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                     .datatype = ucp_dt_make_contig(sizeof(uint64_t))};
    const size_t sizes[] = {8, 8, 4 * KIB, MIB};
    uint64_t count = 0, bytes = 0;
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window shared = open_window(me, kind, MIB);
        void *data = blank(MIB);
        for (size_t i = 0; i < LENGTH(sizes) && me->rank == ORIGIN; i++) {
            await(me, start_put(me, &shared, 0, data, sizes[i]));
            await(me, start_get(me, &shared, 0, data, sizes[i]));
            abandon(ucp_atomic_op_nbx(me->ep, UCP_ATOMIC_OP_ADD, data, 1, shared.remote,
                                      shared.rkey, &add));
            flush_endpoint(me);
            count++;
            bytes += sizes[i];
        }
        barrier(me);
        check_total(FERRULE_BOARD_PUT, count, bytes);
        check_total(FERRULE_BOARD_GOT, count, bytes);
        check_total(FERRULE_BOARD_ATOMIC, count, count * sizeof(uint64_t));
        check_messages(me, 0, 0);
        close_window(me, &shared);
    }
}

/* Records */

TEST(counts_survive_the_boards_growth, .ranks = 1, .unconnected = true)
{
    enum {
        ENDPOINTS = 600
    };
    ucp_worker_h other = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
    ucp_address_t *address;
    check_ok(ucp_worker_get_address(other, &address, &(size_t){0}));
    ucp_ep_h *eps = scratch(ENDPOINTS * sizeof(ucp_ep_h));
    for (size_t i = 0; i < 2 * ENDPOINTS; i++) {
        if (i < ENDPOINTS)
            eps[i] = create_endpoint(me->worker, address);
        abandon(ucp_tag_send_nbx(eps[i % ENDPOINTS], "12345678", 8, TAG, &no_options));
        ucp_worker_progress(other);
        progress(me);
    }
    check_equal(look()->head.peer_count, ENDPOINTS);
    check_total(FERRULE_BOARD_SENT, 2 * ENDPOINTS, 16 * ENDPOINTS);
    for (size_t i = 0; i < ENDPOINTS; i++)
        close_endpoint(me, eps[i], UCP_EP_CLOSE_FLAG_FORCE);
    ucp_worker_release_address(other, address);
    ucp_worker_destroy(other);
    take_output();
}

TEST(peers_that_come_and_go_are_counted_in_bounded_room, .shared_memory = true, .unconnected = true)
{
    enum {
        VISITS = 400,
        VISITS_EACH = 2
    };
    role visitor = *me;
    for (size_t i = 0; i < VISITS && me->rank == SENDER; i++) {
        if (i % VISITS_EACH == 0)
            visitor.worker = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
        visitor.ep = connect_to(&visitor, RECEIVER);
        finish_send(&visitor, start_sync_send(visitor.ep, SMALL, TAG));
        close_endpoint(&visitor, visitor.ep, 0);
        barrier(&visitor);
        if (i % VISITS_EACH == VISITS_EACH - 1)
            ucp_worker_destroy(visitor.worker);
    }
    for (size_t i = 0; i < VISITS && me->rank == RECEIVER; i++) {
        expect_message(me, SMALL, TAG);
        barrier(me);
    }
    if (me->rank == RECEIVER) {
        check_messages(me, VISITS, VISITS * SMALL);
        check(look()->head.peer_count < VISITS / VISITS_EACH);
    }
}

TEST(a_death_is_told_from_leaving, .ranks = 3, .apart = true, .unconnected = true, .uncut = true)
{
    if (me->rank != 0) {
        ucp_ep_h ep = connect_to(me, 0);
        finish_send(me, start_sync_send(ep, SMALL, TAG));
        barrier(me);
        if (me->rank == 1)
            shut_down(me);
        leave(me);
    }
    expect_message(me, SMALL, TAG);
    expect_message(me, SMALL, TAG);
    barrier(me);
    for (size_t i = 0; i < 2; i++) {
        progress_until(me, look()->peers[i].state >= FERRULE_BOARD_CLOSED);
        const ferrule_board_peer_t *peer = &look()->peers[i];
        check_equal(peer->state,
                    (pid_t)peer->pid == pid_of(1) ? FERRULE_BOARD_LEFT : FERRULE_BOARD_LOST);
    }
    take_output();
}

TEST(resumes_are_counted, .apart = true, .unconnected = true, .uncut = true)
{
    if (strcmp(me->variant->transport, "tcp") != 0 || !can_reset_sockets())
        skip_test("there is no connection to reset");
    if (me->rank == SENDER)
        me->ep = connect_to(me, RECEIVER);
    for (int round = 0; round < 2; round++) {
        if (me->rank == SENDER)
            finish_send(me, start_sync_send(me->ep, SMALL, TAG));
        else
            expect_message(me, SMALL, TAG);
        barrier(me);
        if (round == 0 && me->rank == SENDER)
            check(reset_connections() > 0);
    }
    progress_until(me, look()->peers[0].resumes > 0);
    check_equal(look()->peers[0].errors, 0);
    barrier(me);
    take_output();
}

static void close_endpoint_by_force(void *request, ucs_status_t status,
                                    const ucp_tag_recv_info_t *info, void *ep)
{
    (void)request, (void)status, (void)info;
    abandon(ucp_ep_close_nbx(ep, &(ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                                        .flags = UCP_EP_CLOSE_FLAG_FORCE}));
}

/* Of three busy passes, the second reads some of the answer, and the third closes and reads on. */
TEST(an_answer_does_not_reopen_a_closed_record, .apart = true, .unconnected = true, .uncut = true,
     .settings = {"UCX_TLS=self,tcp"})
{
    if (me->rank == SERVER) {
        server *listening = start_server(me);
        tell_value(me, CLIENT, listening->port);
        ucp_conn_request_h request = next_request(me, listening);
        barrier(me);
        idle_barrier(me);
        answer(me, request, &me->failure);
        settle(me);
        idle_barrier(me);
        idle_barrier(me);
        ucp_listener_destroy(listening->listener);
    } else {
        ucp_ep_h client = dial(me, (uint16_t)hear_value(me, SERVER), &me->failure);
        ucp_ep_h own = connect_to(me, CLIENT);
        ucp_request_param_t closing = {.op_attr_mask =
                                           UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                       .cb.recv = close_endpoint_by_force,
                                       .user_data = client};
        void *receive = ucp_tag_recv_nbx(me->worker, NULL, 0, TAG + 2, EXACT, &closing);
        barrier(me);
        idle_barrier(me); /* the server answers between these */
        idle_barrier(me);
        usleep(20000); /* a pass after a tick of the clock asks epoll */
        for (ucp_tag_t tag = TAG; tag <= TAG + 2; tag++) {
            abandon(ucp_tag_send_nbx(own, NULL, 0, tag, &no_options));
            ucp_worker_progress(me->worker);
        }
        await(me, receive);
        check_equal(look()->peers[0].state, FERRULE_BOARD_CLOSED);
        idle_barrier(me);
    }
    take_output();
}

static void forbid_large_files(role *me)
{
    (void)me;
    check(setrlimit(RLIMIT_FSIZE, &(struct rlimit){64 * KIB, 64 * KIB}) == 0);
}

TEST(a_worker_does_without_a_board, .ranks = 1, .setup = forbid_large_files,
     .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP)
{
    check_equal(find_board(), -1);
    transfer sending = start_sync_send(me->ep, SMALL, TAG);
    expect_message(me, SMALL, TAG);
    finish_send(me, sending);
    progress_for(me, 0.15);
    progress_until(me, ucp_worker_arm(me->worker) == UCS_OK);
}

/* Surveys */

static const ferrule_board_survey_t *latest_survey(void)
{
    const board *shown = look();
    return &shown->head.surveys[shown->head.surveys_made % 2];
}

static const ferrule_board_operation_t *listed(ferrule_board_kind_t kind, ucp_tag_t tag)
{
    const ferrule_board_survey_t *survey = latest_survey();
    for (size_t i = 0; i < survey->count; i++) {
        if (survey->operations[i].kind == kind && survey->operations[i].tag == tag)
            return &survey->operations[i];
    }
    return NULL;
}

static void await_survey(role *me)
{
    uint64_t before = look()->head.surveys_made;
    progress_until(me, look()->head.surveys_made != before);
}

TEST(waits_are_listed_and_keep_their_dates, .apart = true)
{
    ferrule_board_kind_t kind = me->rank == SENDER ? FERRULE_BOARD_OFFER : FERRULE_BOARD_UNRECEIVED;
    transfer moving = me->rank == SENDER ? start_sync_send(me->ep, SMALL, TAG)
                                         : post_receive(me->worker, SMALL, TAG + 1, EXACT);
    progress_until(me, listed(kind, TAG));
    ferrule_board_operation_t first = *listed(kind, TAG);
    check_equal(first.length, SMALL);
    check_equal(look()->peers[first.peer].pid, pid_of(me->peer));
    await_survey(me);
    check_equal(listed(kind, TAG)->since, first.since);
    check(first.since < latest_survey()->at);
    barrier(me);

    if (me->rank == SENDER) {
        finish_send(me, moving);
    } else {
        check_equal(listed(FERRULE_BOARD_RECEIVE, TAG + 1)->mask, EXACT);
        cancel_receive(me, moving);
        expect_message(me, SMALL, TAG);
    }
    progress_until(me, latest_survey()->count == 0);
}

/* Collective. The message is there for the receiver's next pass, in which a survey is due. */
static void send_to_a_late_receiver(role *me, const ucp_request_param_t *param, void **receiving)
{
    exchange_typical_messages(me);
    progress_for(me, 0.3); /* a socket that has been quiet is left to epoll */
    barrier(me);
    idle_barrier(me);
    void *sending =
        me->rank == SENDER ? ucp_tag_send_nbx(me->ep, NULL, 0, ~TAG, &no_options) : NULL;
    idle_barrier(me);
    await(me, sending);
    if (me->rank == RECEIVER) {
        *receiving = ucp_tag_recv_nbx(me->worker, NULL, 0, ~TAG, EXACT, param);
        usleep(2 * FERRULE_BOARD_PERIOD / 1000);
    }
}

/* Its wait would look fresh, and could close a cycle in a healthy job. */
TEST(a_worker_that_was_held_up_lists_no_wait_for_what_has_come, .apart = true, .uncut = true)
{
    void *receiving = NULL;
    send_to_a_late_receiver(me, &no_options, &receiving);
    if (me->rank == SENDER)
        return;
    ucp_worker_progress(me->worker);
    check(is_pending(receiving) || !listed(FERRULE_BOARD_RECEIVE, ~TAG));
    await(me, receiving);
}

static transfer next_receive;
static double next_posted_at;

static void dawdle_and_post(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                            void *worker)
{
    (void)request, (void)status, (void)info;
    usleep(3 * FERRULE_BOARD_PERIOD / 1000);
    next_posted_at = seconds_now();
    next_receive = post_receive(worker, SMALL, ~TAG - 1, EXACT);
}

TEST(a_wait_is_not_dated_from_before_a_long_callback, .apart = true, .uncut = true)
{
    const ucp_request_param_t param = {.op_attr_mask =
                                           UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                       .cb.recv = dawdle_and_post,
                                       .user_data = me->worker};
    void *receiving = NULL;
    send_to_a_late_receiver(me, &param, &receiving);
    if (me->rank == SENDER)
        return;
    await(me, receiving);
    progress_until(me, listed(FERRULE_BOARD_RECEIVE, ~TAG - 1));
    uint64_t since = listed(FERRULE_BOARD_RECEIVE, ~TAG - 1)->since;
    check(1e-9 * (double)(since + 2 * FERRULE_BOARD_PERIOD) > next_posted_at);
    cancel_receive(me, next_receive);
}

/* The receiver makes no progress, so the second send waits behind the first. */
static void check_blocked_streams(role *me, bool held)
{
    const ucp_request_param_t all = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_STREAM_RECV_FLAG_WAITALL};
    const size_t size = 12 * MIB;
    void *data = blank(size);
    ucs_status_ptr_t sends[2] = {NULL};
    idle_barrier(me);
    if (me->rank == SENDER) {
        for (size_t i = 0; i < LENGTH(sends); i++)
            sends[i] = ucp_stream_send_nbx(me->ep, data, size, &no_options);
        await_survey(me);
        check_equal(listed(FERRULE_BOARD_HELD, 0) != NULL, held);
    }
    idle_barrier(me);
    for (size_t i = 0, length; i < LENGTH(sends); i++)
        await(me, me->rank == SENDER ? sends[i]
                                     : ucp_stream_recv_nbx(me->ep, data, size, &length, &all));
}

TEST(a_stream_without_credit_is_held, .apart = true, .features = UCP_FEATURE_STREAM,
     .settings = {"FERRULE_UNEXPECTED_BUDGET=256K"})
{
    check_blocked_streams(me, true);
}

TEST(a_stream_with_credit_is_not_held, .apart = true, .features = UCP_FEATURE_STREAM)
{
    check_blocked_streams(me, false);
}

TEST(probes_are_listed_while_they_go_on, .ranks = 1)
{
    while (!listed(FERRULE_BOARD_PROBE, TAG)) {
        check(!ucp_tag_probe_nb(me->worker, TAG, EXACT, 0, &(ucp_tag_recv_info_t){0}));
        progress(me);
    }
    progress_until(me, !listed(FERRULE_BOARD_PROBE, TAG));
}

static bool sleeps_undisturbed(role *me, int milliseconds)
{
    struct pollfd descriptor = {.events = POLLIN};
    check_ok(ucp_worker_get_efd(me->worker, &descriptor.fd));
    progress(me);
    progress_until(me, ucp_worker_arm(me->worker) == UCS_OK);
    return poll(&descriptor, 1, milliseconds) == 0;
}

TEST(a_sleeper_lists_no_probe_that_has_succeeded, .ranks = 1,
     .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP)
{
    await_survey(me);
    check(!ucp_tag_probe_nb(me->worker, TAG, EXACT, 0, &(ucp_tag_recv_info_t){0}));
    transfer sending = start_send(me->ep, SMALL, TAG);
    await_arrival(me, TAG);
    sleeps_undisturbed(me, 0);
    check(!listed(FERRULE_BOARD_PROBE, TAG));
    expect_message(me, SMALL, TAG);
    finish_send(me, sending);
}

/* Such a worker cannot afford a survey before every sleep. */
TEST(a_sleeper_with_long_queues_ends_up_shown_and_asleep, .ranks = 1,
     .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP)
{
    enum {
        RECEIVES = 1000
    };
    transfer *receives = scratch(RECEIVES * sizeof *receives);
    for (size_t i = 0; i < RECEIVES; i++) {
        receives[i] = post_receive(me->worker, SMALL, TAG + i, EXACT);
        sleeps_undisturbed(me, 0);
    }
    repeat_until(sleeps_undisturbed(me, 500), (void)0);
    check_equal(latest_survey()->receives, RECEIVES);
    check(latest_survey()->omits_receives);
    check(look()->head.asleep_at);
    for (size_t i = 0; i < RECEIVES; i++)
        cancel_receive(me, receives[i]);
}

static void compute(double seconds)
{
    for (clock_t end = clock() + (clock_t)(seconds * CLOCKS_PER_SEC); clock() < end;)
        continue;
}

static bool stays_busy_for_a_period(role *me)
{
    for (uint64_t before = look()->head.surveys_made; look()->head.surveys_made == before;) {
        compute(0.002);
        ucp_worker_progress(me->worker);
    }
    return look()->head.busy_at >= latest_survey()->at;
}

/*
 * With no endpoint, no polling comes before the first period, and an idle pass is cheap. A later
 * period is left in doubt if other processes have cut it into very short turns.
 */
TEST(computing_between_calls_is_told_from_polling, .ranks = 1, .unconnected = true)
{
    check(stays_busy_for_a_period(me));
    for (int in_a_row = 0; in_a_row < 3;)
        in_a_row = stays_busy_for_a_period(me) ? in_a_row + 1 : 0;
    while (look()->head.busy_at >= latest_survey()->at) {
        for (int i = 0; i < 10000; i++)
            ucp_worker_progress(me->worker);
    }
}
