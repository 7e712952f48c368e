/* Callbacks that call back into the library, on each kind of worker. */
#include "messages.h"

enum {
    VOLLEYS = 140
};

/* Two roles pass a message back and forth, entirely from inside callbacks. */
typedef struct {
    role *me;
    void *incoming, *outgoing;
    unsigned received, sending;
} rally;

static void sent(void *request, ucs_status_t status, void *user_data)
{
    check_ok(status);
    ((rally *)user_data)->sending--;
    ucp_request_free(request);
}

static void hit(rally *game, unsigned volley)
{
    const ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb.send = sent,
        .user_data = game,
    };
    size_t size = typical_sizes[volley % TYPICAL_SIZES];
    void *request =
        ucp_tag_send_nbx(game->me->ep, game->outgoing, size, TAG + game->me->rank, &param);
    check(!UCS_PTR_IS_ERR(request));
    game->sending += request != NULL;
}

static void await_volley(rally *game);

static void received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                     void *user_data)
{
    rally *game = user_data;
    check_ok(status);
    check_equal(info->length, typical_sizes[game->received % TYPICAL_SIZES]);
    check_pattern(game->incoming, info->length, game->me->peer);
    ucp_request_free(request);

    unsigned volley = game->received++;
    if (game->received < VOLLEYS)
        await_volley(game);
    if (game->me->rank == RECEIVER)
        hit(game, volley);
    else if (volley + 1 < VOLLEYS)
        hit(game, volley + 1);
}

static void await_volley(rally *game)
{
    const ucp_request_param_t param = {
        .op_attr_mask =
            UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .cb.recv = received,
        .user_data = game,
    };
    role *me = game->me;
    check(UCS_PTR_IS_PTR(
        ucp_tag_recv_nbx(me->worker, game->incoming, LARGE, TAG + me->peer, EXACT, &param)));
}

static void play_rally(role *me)
{
    rally game = {me, .incoming = blank(LARGE), .outgoing = pattern(LARGE, me->rank)};
    await_volley(&game);
    barrier(me);
    if (me->rank == SENDER)
        hit(&game, 0);
    progress_until(me, game.received == VOLLEYS && game.sending == 0);
}

TEST(rally_on_a_single_threaded_worker)
{
    play_rally(me);
}

TEST(rally_on_a_multi_threaded_worker, .thread_mode = UCS_THREAD_MODE_MULTI)
{
    play_rally(me);
}

/* Runs `act` from inside the callback of a receive. */
typedef struct errand {
    role *me;
    void (*act)(struct errand *);
    transfer transfers[3];
    void *request;
    bool done;
} errand;

static void run_errand(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                       void *user_data)
{
    errand *job = user_data;
    check_ok(status);
    job->act(job);
    check_equal(info->sender_tag, TAG);
    job->done = true;
    ucp_request_free(request);
}

static void post_errand(errand *job, size_t size)
{
    const ucp_request_param_t param = {
        .op_attr_mask =
            UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .cb.recv = run_errand,
        .user_data = job,
    };
    check(UCS_PTR_IS_PTR(ucp_tag_recv_nbx(job->me->worker, blank(size), size, TAG, EXACT, &param)));
}

static void rearrange_queues(errand *job)
{
    ucp_worker_h worker = job->me->worker;
    cancel_receive(job->me, job->transfers[0]);
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message = ucp_tag_probe_nb(worker, TAG + 1, EXACT, 1, &info);
    check(message);
    job->transfers[1] = post_probed(worker, info.length, message);
    job->transfers[2] = post_receive(worker, LARGE, TAG + 2, EXACT);
}

TEST(callback_may_cancel_probe_and_receive, .thread_mode = UCS_THREAD_MODE_MULTI)
{
    if (me->rank == SENDER) {
        barrier(me);
        transfer first = start_send(me->ep, SMALL, TAG + 1);
        transfer second = start_send(me->ep, LARGE, TAG + 2);
        send_message(me, SMALL, TAG);
        finish_send(me, first);
        finish_send(me, second);
        return;
    }
    errand job = {me, .act = rearrange_queues};
    post_errand(&job, SMALL);
    job.transfers[0] = post_receive(me->worker, SMALL, TAG, EXACT);
    barrier(me);
    progress_until(me, job.done);
    finish_receive(me, job.transfers[1], SMALL, TAG + 1);
    finish_receive(me, job.transfers[2], LARGE, TAG + 2);
}

static void connect_and_answer(errand *job)
{
    job->me->ep = connect_to(job->me, SENDER);
    job->transfers[0] = start_send(job->me->ep, MEDIUM, TAG + 1);
}

TEST(callback_may_create_an_endpoint, .unconnected = true)
{
    if (me->rank == SENDER) {
        me->ep = connect_to(me, RECEIVER);
        send_message(me, SMALL, TAG);
        expect_message(me, MEDIUM, TAG + 1);
        return;
    }
    errand job = {me, .act = connect_and_answer};
    post_errand(&job, SMALL);
    progress_until(me, job.done);
    finish_send(me, job.transfers[0]);
}

static void close_own_endpoint(errand *job)
{
    job->request = ucp_ep_close_nbx(job->me->ep, &no_options);
    job->me->ep = NULL;
}

/* The endpoint shares its link with the message being delivered, and with those behind it. */
TEST(callback_may_close_an_endpoint)
{
    if (me->rank == SENDER) {
        expect_message(me, SMALL, TAG + 2);
        transfer first = start_send(me->ep, MEDIUM, TAG);
        send_message(me, SMALL, TAG + 1);
        finish_send(me, first);
        return;
    }
    errand job = {me, .act = close_own_endpoint};
    post_errand(&job, MEDIUM);
    finish_send(me, start_sync_send(me->ep, SMALL, TAG + 2));
    progress_until(me, job.done);
    await(me, job.request);
    expect_message(me, SMALL, TAG + 1);
}

enum {
    SYNCHRONOUS = 6
};

typedef struct {
    role *me;
    size_t seen;
} batch;

static void see_in_order(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                         void *user_data)
{
    batch *all = user_data;
    check_ok(status);
    check(info->sender_tag == TAG + all->seen);
    if (++all->seen > SYNCHRONOUS)
        close_endpoint(all->me, all->me->ep, UCP_EP_CLOSE_FLAG_FORCE);
    ucp_request_free(request);
}

/* All are waiting when the receiver first looks. It hangs up from the plain one's callback. */
TEST(synchronous_sends_are_answered_before_a_later_callback, .shared_memory = true,
     .peer_errors = true)
{
    batch all = {.me = me};
    ucp_request_param_t param = {.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.recv = see_in_order,
                                 .user_data = &all};
    transfer sends[SYNCHRONOUS + 1];
    uint64_t words[SYNCHRONOUS + 1];
    exchange_typical_messages(me);
    barrier(me);
    idle_barrier(me); /* neither is still making progress in the first */
    for (size_t i = 0; i <= SYNCHRONOUS; i++) {
        if (me->rank == SENDER)
            sends[i] =
                (i < SYNCHRONOUS ? start_sync_send : start_send)(me->ep, sizeof *words, TAG + i);
        else
            check(UCS_PTR_IS_PTR(
                ucp_tag_recv_nbx(me->worker, &words[i], sizeof *words, 0, ANY, &param)));
    }
    idle_barrier(me);
    for (size_t i = 0; i <= SYNCHRONOUS && me->rank == SENDER; i++)
        finish_send(me, sends[i]);
    progress_until(me, me->rank == SENDER ? me->failure.calls : all.seen > SYNCHRONOUS);
    take_output();
}

static void receive_two(errand *job)
{
    for (size_t i = 0; i < 2; i++)
        job->transfers[i] = post_receive(job->me->worker, SMALL, TAG + 1 + i, EXACT);
}

TEST(callback_may_receive_what_a_dead_peer_sent_synchronously, .apart = true, .peer_errors = true)
{
    exchange_typical_messages(me);
    if (me->rank == SENDER) {
        start_sync_send(me->ep, SMALL, TAG + 1);
        start_sync_send(me->ep, SMALL, TAG + 2);
        barrier(me);
        leave(me);
    }
    await_arrival(me, TAG + 2);
    barrier(me);
    progress_until(me, me->failure.calls);
    settle(me);
    errand job = {me, .act = receive_two};
    post_errand(&job, SMALL);
    finish_send(me, start_send(connect_to(me, me->rank), SMALL, TAG));
    progress_until(me, job.done);
    for (size_t i = 0; i < 2; i++)
        finish_receive(me, job.transfers[i], SMALL, TAG + 1 + i);
    take_output();
}
