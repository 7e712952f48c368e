/* What a flush, an orderly close and a started send promise about data reaching the peer. */
#include "inbox.h"
#include "measure.h"
#include "server.h"
#include "window.h"

#include <unistd.h>

/* Leaves the sender's link open and idle. */
static void greet(role *me)
{
    if (me->rank == SENDER)
        finish_send(me, start_sync_send(me->ep, SMALL, ~TAG));
    else
        expect_message(me, SMALL, ~TAG);
    barrier(me);
    settle(me);
    idle_barrier(me);
}

/* Failed accesses */

typedef enum {
    GET,
    LONG_GET,
    FETCH,
    PUT,
    LONG_PUT,
    ACCESS_KINDS
} access_kind;

/* Always gives a request, so that no failure is reported by the call itself. */
static void *start_access(role *me, const window *to, access_kind kind, void *buffer)
{
    static const uint64_t one = 1;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL};
    size_t size = kind == LONG_GET || kind == LONG_PUT ? to->size : SMALL;
    if (kind == GET || kind == LONG_GET)
        return ucp_get_nbx(me->ep, buffer, size, to->remote, to->rkey, &param);
    if (kind == PUT || kind == LONG_PUT)
        return ucp_put_nbx(me->ep, buffer, size, to->remote, to->rkey, &param);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.datatype = ucp_dt_make_contig(sizeof one);
    param.reply_buffer = buffer;
    return ucp_atomic_op_nbx(me->ep, UCP_ATOMIC_OP_ADD, &one, 1, to->remote, to->rkey, &param);
}

static ucs_status_t flush(role *me, bool whole_worker)
{
    return finish(me, whole_worker ? ucp_worker_flush_nbx(me->worker, &no_options)
                                   : ucp_ep_flush_nbx(me->ep, &no_options));
}

static void flush_after_each_failure(role *me, const window *stale, const window *sound)
{
    void *buffer = blank(stale->size);
    for (int i = 0; i < 4 * ACCESS_KINDS; i++) {
        bool whole_worker = i & 1, already_over = i & 2;
        note("access %d, whole worker %d, already over %d", i / 4, whole_worker, already_over);
        void *doomed = start_access(me, stale, (access_kind)(i / 4), buffer);
        check(UCS_PTR_IS_PTR(doomed));
        progress_until(me, !already_over || !is_pending(doomed));
        ucp_request_free(doomed);

        void *back = scratch(SMALL);
        abandon(start_get(me, sound, 0, back, SMALL));
        check_status(flush(me, whole_worker), UCS_ERR_INVALID_ADDR);
        check_untouched(back, SMALL); /* what the window holds, so the sound get has finished */
        check_contains(take_output(), "stale");

        check_ok(flush(me, whole_worker));
        abandon(start_get(me, sound, 0, back, SMALL));
        check_ok(flush(me, !whole_worker));
    }
}

/* NIXL frees every request of a transfer but the last, which is a flush. */
TEST(flush_reports_a_failed_access_once_though_its_request_was_freed, .features = REMOTE_MEMORY)
{
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window sound = open_window(me, kind, KIB), stale = open_window(me, kind, 512 * KIB);
        check_ok(ucp_mem_unmap(me->context, stale.handle));
        barrier(me);
        if (me->rank == ORIGIN)
            flush_after_each_failure(me, &stale, &sound);
        barrier(me);
        take_output();
        ucp_rkey_destroy(stale.rkey);
        close_window(me, &sound);
    }
}

/* A sender that exits */

#define EXITING .apart = true, .unconnected = true
#define IMPATIENT "FERRULE_LINGER=10ms"

enum {
    BUSY_MICROSECONDS = 300000 /* far longer than the sender lingers */
};

typedef enum {
    FLUSH,
    CLOSE
} ending;

static void send_all_and_exit(role *me, size_t count, size_t size, ending how)
{
    transfer *sends = scratch(count * sizeof *sends);
    for (size_t i = 0; i < count; i++)
        sends[i] = start_send(me->ep, size, TAG + i);
    if (how == FLUSH)
        flush_endpoint(me);
    else
        close_endpoint(me, me->ep, 0);
    for (size_t i = 0; i < count; i++) {
        check(!is_pending(sends[i].request));
        finish_send(me, sends[i]);
    }
    tell_value(me, RECEIVER, count);
    shut_down(me);
    leave(me);
}

/* Nothing is received until the sender has gone, so all of it must have been handed over. */
static void outlive_the_sender(role *me, size_t count, size_t size, ending how)
{
    if (me->rank == SENDER)
        me->ep = connect_to(me, RECEIVER);
    greet(me);
    if (me->rank == SENDER)
        send_all_and_exit(me, count, size, how);
    usleep(BUSY_MICROSECONDS);
    check_equal(hear_value(me, SENDER), count);
    await_exit(SENDER);
    for (size_t i = 0; i < count; i++)
        expect_message(me, size, TAG + i);
}

/* A mebibyte fits in the sender's socket but not in the receiver's, and so seems to have gone. */
TEST(flushed_eager_sends_reach_a_busy_peer, EXITING, .settings = {IMPATIENT})
{
    outlive_the_sender(me, 256, 4 * KIB, FLUSH);
}

TEST(eager_sends_before_a_close_reach_a_busy_peer, EXITING, .settings = {IMPATIENT})
{
    outlive_the_sender(me, 256, 4 * KIB, CLOSE);
}

TEST(flushed_rendezvous_reaches_a_busy_peer, EXITING, .settings = {IMPATIENT})
{
    outlive_the_sender(me, 3, LARGE, FLUSH);
}

TEST(rendezvous_before_a_close_reaches_a_busy_peer, EXITING, .settings = {IMPATIENT})
{
    outlive_the_sender(me, 3, LARGE, CLOSE);
}

/* After an exchange, the receiver's kernel holds its acknowledgement back for some milliseconds. */
TEST(late_acknowledgement_on_one_host_is_no_loss, EXITING, .settings = {"FERRULE_LINGER=1us"},
     .uncut = true)
{
    if (me->variant->fabric)
        skip_test("the message would not go by TCP");
    if (me->rank == SENDER)
        me->ep = connect_to(me, RECEIVER);
    greet(me);
    for (int i = 0; i < 50; i++) {
        if (me->rank == SENDER)
            finish_send(me, start_sync_send(me->ep, SMALL, TAG));
        else
            expect_message(me, SMALL, TAG);
    }
    idle_barrier(me);
    if (me->rank == SENDER) {
        send_message(me, SMALL, TAG);
        shut_down(me);
        leave(me);
    }
    await_exit(SENDER);
    expect_message(me, SMALL, TAG);
}

/* Closing a connection that was made through a listener ends it in both directions. */

#define SERVICE .unconnected = true, .peer_errors = true

static void close_during_a_rendezvous(role *me, int closer)
{
    connect_through_listener(me);
    greet(me);
    transfer moving;
    if (me->rank == SENDER) {
        moving = start_send(me->ep, 4 * LARGE, TAG);
    } else {
        await_arrival(me, TAG);
        moving = post_receive(me->worker, 4 * LARGE, TAG, EXACT);
    }
    if (me->rank == closer)
        close_endpoint(me, me->ep, 0);
    if (me->rank == SENDER)
        finish_send(me, moving);
    else
        finish_receive(me, moving, 4 * LARGE, TAG);
    progress_until(me, me->rank == closer || me->failure.calls > 0);
}

TEST(rendezvous_survives_its_senders_close, SERVICE)
{
    close_during_a_rendezvous(me, SENDER);
}

TEST(rendezvous_survives_its_receivers_close, SERVICE)
{
    close_during_a_rendezvous(me, RECEIVER);
}

/* A sender that makes no further call */

/* The sender is idle from its last send until the receiver has everything. */
static void send_and_compute(role *me, size_t count, size_t size, bool receiver_is_late)
{
    note("%zu messages of %zu bytes", count, size);
    greet(me);
    transfer *sends = scratch(count * sizeof *sends);
    for (size_t i = 0; i < count; i++)
        sends[i] = (transfer){.buffer = pattern(size, TAG + i)};

    /* Nothing comes between the calls, since a pause would end the burst. */
    for (size_t i = 0; i < count && me->rank == SENDER; i++)
        sends[i].request = ucp_tag_send_nbx(me->ep, sends[i].buffer, size, TAG + i, &no_options);
    if (receiver_is_late)
        idle_barrier(me);
    for (size_t i = 0; i < count && me->rank == RECEIVER; i++)
        expect_message(me, size, TAG + i);
    idle_barrier(me);
    for (size_t i = 0; i < count; i++)
        await(me, sends[i].request);
}

TEST(burst_of_small_sends_leaves_by_itself, .apart = true, .uncut = true)
{
    const size_t counts[] = {1, 2, 3, 4, 17, 64};
    for (size_t i = 0; i < 2 * LENGTH(counts); i++)
        send_and_compute(me, counts[i / 2], SMALL, i % 2);
}

TEST(sends_behind_a_flush_leave_by_themselves, .apart = true, .uncut = true)
{
    enum {
        MESSAGES = 16
    };
    void *data = pattern(SMALL, TAG), *requests[MESSAGES + 1] = {0};
    greet(me);
    for (size_t i = 0; i <= MESSAGES && me->rank == SENDER; i++) {
        requests[i] = i == MESSAGES / 2 ? ucp_ep_flush_nbx(me->ep, &no_options)
                                        : ucp_tag_send_nbx(me->ep, data, SMALL, TAG, &no_options);
    }
    for (size_t i = 0; i < MESSAGES && me->rank == RECEIVER; i++)
        expect_message(me, SMALL, TAG);
    idle_barrier(me);
    for (size_t i = 0; i <= MESSAGES; i++)
        await(me, requests[i]);
}

/* A ring in shared memory starts at 24 KiB, and a busy one widens to 128 KiB. */
TEST(burst_larger_than_a_ring_leaves_by_itself, .apart = true, .uncut = true)
{
    send_and_compute(me, 64, 4 * KIB, true);
    send_and_compute(me, 64, 4 * KIB, false);
}

TEST(atomics_that_fetch_nothing_leave_by_themselves, .apart = true,
     .features = REMOTE_MEMORY | UCP_FEATURE_TAG, .uncut = true)
{
    const uint64_t counts[] = {1, 3, 50}, one = 1;
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                       .datatype = ucp_dt_make_contig(sizeof one)};
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window shared = open_window(me, kind, sizeof one);
        const _Atomic uint64_t *word = shared.local;
        uint64_t expected = *word;
        for (size_t round = 0; round < LENGTH(counts); round++) {
            greet(me);
            expected += counts[round];
            for (uint64_t i = 0; i < counts[round] && me->rank == ORIGIN; i++)
                abandon(ucp_atomic_op_nbx(me->ep, UCP_ATOMIC_OP_ADD, &one, 1, shared.remote,
                                          shared.rkey, &param));
            progress_until(me, me->rank == ORIGIN || *word == expected);
            idle_barrier(me);
        }
        flush_endpoint(me);
        close_window(me, &shared);
    }
}

/* The answer is there before the origin has made any progress on what went ahead of it. */
TEST(answer_to_a_flush_may_overtake_a_long_burst, .apart = true,
     .features = REMOTE_MEMORY | UCP_FEATURE_TAG)
{
    const uint64_t count = 8000, one = 1;
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                       .datatype = ucp_dt_make_contig(sizeof one)};
    window shared = open_window(me, USER_MEMORY, sizeof one);
    uint64_t expected = *(uint64_t *)shared.local + count;
    greet(me);
    void *flushing = NULL;
    if (me->rank == ORIGIN) {
        for (uint64_t i = 0; i < count; i++)
            abandon(ucp_atomic_op_nbx(me->ep, UCP_ATOMIC_OP_ADD, &one, 1, shared.remote,
                                      shared.rkey, &param));
        flushing = ucp_ep_flush_nbx(me->ep, &no_options);
    }
    idle_barrier(me);
    if (me->rank == TARGET)
        progress_for(me, 0.05);
    idle_barrier(me);
    await(me, flushing);
    barrier(me);
    if (me->rank == TARGET)
        check_equal(*(uint64_t *)shared.local, expected);
    close_window(me, &shared);
}

/* Replies that come after the asker has closed its endpoint */

#define ASKING .features = UCP_FEATURE_AM, .apart = true, .unconnected = true

enum {
    QUESTION,
    ANSWER
};
enum {
    QUESTIONS = 12
};

static size_t answer_size(size_t question)
{
    return typical_sizes[question % (TYPICAL_SIZES - 1)] + question;
}

static void answer_late(role *me)
{
    inbox *box = open_inbox(me, QUESTION);
    barrier(me);
    ucp_ep_h askers[QUESTIONS];
    for (size_t i = 0; i < QUESTIONS; i++) {
        askers[i] = expect_letter(me, box, 0, i)->reply_ep;
        tell_value(me, CLIENT, i);
    }
    barrier(me);
    progress_for(me, 0.05);
    for (size_t i = 0; i < QUESTIONS; i++) {
        note("answer %zu", i);
        await(me, start_letter(askers[i], ANSWER, 0, answer_size(i), 0));
        barrier(me);
    }
}

static void ask_and_close(role *me, size_t worker_count)
{
    role askers[QUESTIONS];
    inbox *boxes[QUESTIONS];
    for (size_t i = 0; i < worker_count; i++) {
        askers[i] = *me;
        askers[i].worker = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
        boxes[i] = open_inbox(&askers[i], ANSWER);
    }
    barrier(me);
    for (size_t i = 0; i < QUESTIONS; i++) {
        role *asker = &askers[i % worker_count];
        ucp_ep_h ep = connect_to(asker, SERVER);
        await(asker, start_letter(ep, QUESTION, 0, i, UCP_AM_SEND_FLAG_REPLY));
        close_endpoint(asker, ep, 0);
        check_equal(hear_value(asker, SERVER), i);
    }
    barrier(&askers[0]);
    for (size_t i = 0; i < QUESTIONS; i++) {
        note("answer %zu", i);
        role *asker = &askers[i % worker_count];
        expect_letter(asker, boxes[i % worker_count], 0, answer_size(i));
        barrier(asker);
    }
    for (size_t i = 0; i < worker_count; i++)
        ucp_worker_destroy(askers[i].worker);
}

TEST(late_replies_reach_many_endpoints_of_one_worker, ASKING)
{
    if (me->rank == SERVER)
        answer_late(me);
    else
        ask_and_close(me, 1);
}

/* Under ThreadSanitizer, each worker takes over a second to open a fabric. */
TEST(late_replies_reach_many_workers, ASKING, .seconds = 120)
{
    if (me->rank == SERVER)
        answer_late(me);
    else
        ask_and_close(me, QUESTIONS);
}

/* A long get comes back in pieces, and what its target sends meanwhile must stay out of them. */
TEST(sends_do_not_come_between_the_pieces_of_a_get, .apart = true,
     .features = UCP_FEATURE_TAG | REMOTE_MEMORY, .settings = {"UCX_RNDV_THRESH=inf"})
{
    enum {
        MESSAGES = 200
    };
    const size_t size = 4 * MIB;
    window shared = open_window(me, USER_MEMORY, size);
    fill_pattern(shared.local, size, 1);
    greet(me);
    if (me->rank == ORIGIN) {
        void *back = blank(size);
        ucs_status_ptr_t getting = start_get(me, &shared, 0, back, size);
        barrier(me);
        for (ucp_tag_t tag = 0; tag < MESSAGES; tag++)
            expect_message(me, SMALL, tag);
        await(me, getting);
        check_pattern(back, size, 1);
    } else {
        transfer sends[MESSAGES];
        idle_barrier(me);
        for (ucp_tag_t tag = 0; tag < MESSAGES; tag++) {
            ucp_worker_progress(me->worker);
            sends[tag] = start_send(me->ep, SMALL, tag);
        }
        for (size_t i = 0; i < MESSAGES; i++)
            finish_send(me, sends[i]);
    }
    barrier(me);
    check(!ucp_tag_probe_nb(me->worker, 0, 0, 0, &(ucp_tag_recv_info_t){0}));
    close_window(me, &shared);
}
