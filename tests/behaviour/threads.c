/* Workers that several threads use, at once or in turn. */
#include "messages.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    THREADS = 4,
    MESSAGES = 120
};

typedef struct {
    role *me;
    size_t index;
} strand;

static void run_threads(role *me, void *(*body)(void *))
{
    pthread_t threads[THREADS];
    strand strands[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        strands[i] = (strand){me, i};
        check(pthread_create(&threads[i], NULL, body, &strands[i]) == 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static ucp_tag_t tag_for(int rank, size_t thread, size_t message)
{
    return TAG + ((ucp_tag_t)rank << 24) + (thread << 16) + message;
}

static void converse_on(role *me, ucp_ep_h ep, size_t thread, size_t messages)
{
    for (size_t i = 0; i < messages; i++) {
        size_t size = typical_sizes[i % 6];
        transfer sending =
            (i % 5 ? start_send : start_sync_send)(ep, size, tag_for(me->rank, thread, i));
        transfer receiving =
            post_receive(me->worker, size, tag_for(me->peer, thread, 0), ~UCS_MASK(16));
        finish_receive(me, receiving, size, tag_for(me->peer, thread, i));
        finish_send(me, sending);
    }
}

static void *converse(void *arg)
{
    const strand *self = arg;
    converse_on(self->me, self->me->ep, self->index, MESSAGES);
    return NULL;
}

TEST(threads_share_an_endpoint, .apart = true, .thread_mode = UCS_THREAD_MODE_MULTI)
{
    run_threads(me, converse);
}

TEST(threads_share_an_endpoint_to_self, .ranks = 1, .thread_mode = UCS_THREAD_MODE_MULTI)
{
    run_threads(me, converse);
}

static void *converse_on_new_endpoints(void *arg)
{
    const strand *self = arg;
    for (int round = 0; round < 5; round++) {
        ucp_ep_h ep = connect_to(self->me, self->me->peer);
        converse_on(self->me, ep, self->index + THREADS * round, 6);
        close_endpoint(self->me, ep, 0);
    }
    return NULL;
}

TEST(threads_create_and_close_endpoints, .apart = true, .unconnected = true,
     .thread_mode = UCS_THREAD_MODE_MULTI)
{
    run_threads(me, converse_on_new_endpoints);
}

static atomic_uint times_received[THREADS * MESSAGES];

static void *compete_for_messages(void *arg)
{
    role *me = ((const strand *)arg)->me;
    for (size_t i = 0; i < MESSAGES; i++) {
        ucp_tag_recv_info_t info;
        ucp_tag_message_h message;
        progress_until(me, message = ucp_tag_probe_nb(me->worker, 0, ANY, 1, &info));
        check(info.sender_tag < LENGTH(times_received));
        times_received[info.sender_tag]++;
        finish_receive(me, post_probed(me->worker, info.length, message),
                       typical_sizes[info.sender_tag % 6], info.sender_tag);
    }
    return NULL;
}

TEST(each_message_goes_to_one_thread, .apart = true, .thread_mode = UCS_THREAD_MODE_MULTI)
{
    if (me->rank == SENDER) {
        for (size_t i = 0; i < LENGTH(times_received); i++)
            send_message(me, typical_sizes[i % 6], i);
        return;
    }
    run_threads(me, compete_for_messages);
    for (size_t i = 0; i < LENGTH(times_received); i++)
        check_equal(times_received[i], 1);
}

static atomic_size_t unfinished = THREADS - 1;

/* The first thread makes all the progress. The others only post, poll and free. */
static void *divide_labour(void *arg)
{
    const strand *self = arg;
    role *me = self->me;
    if (self->index == 0) {
        progress_until(me, unfinished == 0);
        return NULL;
    }
    for (size_t i = 0; i < MESSAGES; i++) {
        size_t size = typical_sizes[i % 6];
        ucp_tag_t incoming = tag_for(me->peer, self->index, i);
        transfer receiving = post_receive(me->worker, size, incoming, EXACT);
        transfer sending = start_send(me->ep, size, tag_for(me->rank, self->index, i));
        while (is_pending(receiving.request) || is_pending(sending.request))
            rest(false);
        finish_receive(me, receiving, size, incoming);
        finish_send(me, sending);
    }
    unfinished--;
    return NULL;
}

TEST(requests_are_polled_and_freed_by_other_threads, .apart = true,
     .thread_mode = UCS_THREAD_MODE_MULTI)
{
    run_threads(me, divide_labour);
}

static pthread_mutex_t worker_lock = PTHREAD_MUTEX_INITIALIZER;

/* Each operation starts under the lock, and may be completed by whichever thread has it next. */
static void *take_turns(void *arg)
{
    const strand *self = arg;
    role *me = self->me;
    for (size_t i = 0; i < MESSAGES; i++) {
        size_t size = typical_sizes[i % 6];
        ucp_tag_t incoming = tag_for(me->peer, self->index, i);
        pthread_mutex_lock(&worker_lock);
        transfer receiving = post_receive(me->worker, size, incoming, EXACT);
        transfer sending = start_send(me->ep, size, tag_for(me->rank, self->index, i));
        while (is_pending(receiving.request) || is_pending(sending.request)) {
            bool busy = ucp_worker_progress(me->worker) > 0;
            pthread_mutex_unlock(&worker_lock);
            rest(busy);
            pthread_mutex_lock(&worker_lock);
        }
        finish_receive(me, receiving, size, incoming);
        finish_send(me, sending);
        pthread_mutex_unlock(&worker_lock);
    }
    return NULL;
}

TEST(serialized_worker_passes_between_threads, .apart = true,
     .thread_mode = UCS_THREAD_MODE_SERIALIZED)
{
    run_threads(me, take_turns);
}

static role own_roles[THREADS];

static void *converse_on_own_worker(void *arg)
{
    const strand *self = arg;
    role *mine = &own_roles[self->index];
    mine->ep = connect_to(mine, mine->peer);
    converse_on(mine, mine->ep, self->index, MESSAGES);
    close_endpoint(mine, mine->ep, 0);
    return NULL;
}

TEST(each_thread_has_a_worker_of_a_shared_context, .apart = true, .bare = true)
{
    ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
        .features = UCP_FEATURE_TAG,
        .mt_workers_shared = 1,
    };
    check_ok(ucp_init(&params, NULL, &me->context));
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_THREAD_MODE};
    check_ok(ucp_context_query(me->context, &attr));
    check_equal(attr.thread_mode, UCS_THREAD_MODE_MULTI);

    for (size_t i = 0; i < THREADS; i++) {
        own_roles[i] = *me;
        own_roles[i].worker = create_worker(me->context, UCS_THREAD_MODE_SERIALIZED);
        exchange_addresses(&own_roles[i]);
    }
    run_threads(me, converse_on_own_worker);
    barrier(me);
    for (size_t i = 0; i < THREADS; i++)
        ucp_worker_destroy(own_roles[i].worker);
}
