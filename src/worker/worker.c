#include "worker/worker.h"

#include <stdlib.h>

#include "base/log.h"
#include "worker/endpoint.h"
#include "worker/listener.h"
#include "worker/pairing.h"

#define IDLE_BEFORE_ARMING (200 * FR_MICROSECOND)
#define NESTED_PATIENCE FR_SECOND
#define LONGEST_SPIN FR_MILLISECOND /* new and silent peers go unheard meanwhile */

enum {
    PASSES_PER_CLOCK = 8,
    MOST_WATCHES_SKIPPED = 255,
};

ucs_status_t fr_worker_create(fr_context *context, ucs_thread_mode_t thread_mode,
                              const fr_link_events *events, fr_worker **worker_p)
{
    fr_worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a worker");
    worker->context = context;
    worker->features = context->features;
    worker->thread_mode = thread_mode;
    worker->threaded = thread_mode == UCS_THREAD_MODE_MULTI;
    worker->unlocked_features = worker->threaded ? 0 : worker->features;
    worker->generation = fr_fork_generation;
    worker->refund_at = fr_usable_budget(context->settings.unexpected_budget) / 4;
    worker->am_alignment = 1;
    worker->outer_epoll = -1;

    fr_list *lists[] = {
        &worker->busy,      &worker->lent,      &worker->ready_streams, &worker->channels,
        &worker->unflushed, &worker->endpoints, &worker->listeners,     &worker->ended,
        &worker->deferred,  &worker->failed,    &worker->calls,         &worker->peers.list,
        &worker->flushing,  &worker->backlogs,  &worker->spare_tickets, &worker->used};
    for (size_t i = 0; i < fr_count_of(lists); i++)
        fr_list_init(lists[i]);
    fr_request_pool_init(&worker->requests, context->request_size, context->request_init,
                         context->request_cleanup);
    fr_posted_init(&worker->posted);
    fr_unexpected_init(&worker->unexpected);
    fr_timer_init(&worker->flush_timer.timer, NULL);
    fr_timer_init(&worker->backlog_timer.timer, NULL);
    fr_timer_init(&worker->obituary.timer, NULL);

    worker->transports.events = *events;
    worker->transports.admit = fr_pairing_admit;
    worker->transports.resources = &context->resources;
    worker->transports.settings = &context->settings;
    ucs_status_t status =
        fr_transports_open(&worker->transports, context->features & UCP_FEATURE_WAKEUP);
    if (status != UCS_OK) {
        free(worker);
        return status;
    }
    *worker_p = worker;
    return UCS_OK;
}

/* Progress */

static FR_NOINLINE unsigned advance_busy(fr_worker *worker)
{
    unsigned count = 0;
    fr_list turn;
    fr_list_take(&turn, &worker->busy);
    while (!fr_list_empty(&turn))
        count += fr_channel_advance(fr_list_pop(&turn, fr_channel, busy_node));
    return count;
}

static void close_ended(fr_worker *worker)
{
    while (!fr_list_empty(&worker->ended))
        fr_channel_close_link(fr_list_pop(&worker->ended, fr_channel, node));
}

void fr_worker_reap(fr_worker *worker)
{
    if (!worker->depth)
        close_ended(worker);
}

/*
 * No link is being read here, and no connection is held across a callback. So these callbacks may
 * wait, by calling progress themselves, as a listener's handler often does.
 */
static FR_NOINLINE unsigned do_chores(fr_worker *worker)
{
    unsigned count = 0;
    for (; !fr_list_empty(&worker->deferred); count++)
        fr_request_finish(fr_list_pop(&worker->deferred, fr_request, node));
    for (; !fr_list_empty(&worker->calls); count++)
        fr_listener_announce(fr_list_pop(&worker->calls, fr_conn_request, node));
    count += fr_ep_report_failures(worker);
    close_ended(worker);
    worker->has_chores = !fr_list_empty(&worker->deferred) || !fr_list_empty(&worker->calls) ||
                         !fr_list_empty(&worker->failed);
    return count;
}

/*
 * Any other callback has interrupted a link or a connection, so nothing can be received until it
 * returns. One that calls progress in passing comes to no harm; one that keeps on is waiting.
 */
static FR_NOINLINE unsigned progress_in_callback(fr_worker *worker)
{
    unsigned pass = worker->transports.pass, count = advance_busy(worker);
    if (count || !worker->nested_deadline || worker->nested_pass != pass) {
        worker->nested_pass = pass;
        worker->nested_deadline = fr_time_after(NESTED_PATIENCE);
    } else if (fr_now() > worker->nested_deadline) {
        worker->nested_deadline = UINT64_MAX;
        fr_error("a completion callback or an active message's handler is waiting in "
                 "ucp_worker_progress, which cannot receive anything until that returns");
    }
    return count;
}

/* Whether only a peer can give it more to do. */
static bool is_waiting(fr_worker *worker)
{
    if (worker->has_chores || worker->depth)
        return false;
    fr_list_each (at, &worker->busy) {
        if (!fr_channel_is_blocked(fr_container_of(at, fr_channel, busy_node)))
            return false;
    }
    return true;
}

/* A signal that this races with belongs to the application's own next attempt to sleep. */
static void arm_quietly(fr_worker *worker)
{
    worker->idle_passes = 0;
    if (is_waiting(worker) && fr_transports_arm(&worker->transports))
        worker->transports.armed = true;
    if (!worker->transports.armed || worker->transports.signalled)
        fr_transports_keep_awake(&worker->transports);
}

/*
 * Clients sleep on the descriptor without arming again: ucx-py after calling progress behind its
 * event loop's back, and ucxx always. So progress that may have used up a wake-up rings the bell,
 * and the worker arms itself once it has been idle for a moment.
 */
static FR_NOINLINE void keep_descriptor_true(fr_worker *worker, unsigned count)
{
    if (count) {
        worker->idle_passes = 0;
        worker->had_traffic = true;
        if (fr_transports_used_wakeup(&worker->transports))
            fr_transports_wake(&worker->transports);
    } else if (!worker->transports.armed && ++worker->idle_passes % PASSES_PER_CLOCK == 0) {
        if (worker->idle_passes == PASSES_PER_CLOCK)
            worker->idle_since = fr_now();
        else if (fr_now() - worker->idle_since > IDLE_BEFORE_ARMING &&
                 !worker->transports.signalled)
            arm_quietly(worker);
    }
}

unsigned fr_worker_progress(fr_worker *worker)
{
    if (fr_worker_inherited(worker))
        return 0;
    if (fr_unlikely(worker->depth))
        return progress_in_callback(worker);

    worker->depth = 1;
    unsigned count = fr_transports_progress(&worker->transports);
    if (!fr_list_empty(&worker->busy))
        count += advance_busy(worker);
    worker->depth = 0;
    if (fr_unlikely(worker->has_chores))
        count += do_chores(worker);
    if (fr_unlikely(worker->transports.armed | worker->transports.woken))
        keep_descriptor_true(worker, count);
    return count;
}

/*
 * Going to sleep and being woken costs both ends far more than a quick answer takes to come. So a
 * worker that has had traffic watches a little longer. Each watch in vain doubles the number of
 * sleeps before the next, since the peer may be slow, or waiting for this very processor.
 */
static bool more_is_coming(fr_worker *worker)
{
    uint64_t spin = fr_min(worker->context->settings.spin, LONGEST_SPIN);
    bool had_traffic = worker->had_traffic;
    worker->had_traffic = false;
    if (!spin || !had_traffic || !fr_transports_can_peek(&worker->transports))
        return false;
    if (worker->watches_to_skip) {
        worker->watches_to_skip--;
        return false;
    }
    for (uint64_t until = fr_time_after(spin); fr_now() < until; fr_relax()) {
        if (fr_transports_peek(&worker->transports)) {
            worker->watch_backoff = 0;
            return true;
        }
        if (worker->transports.signalled || fr_lock_contended(&worker->lock))
            return false;
    }
    worker->watches_to_skip = worker->watch_backoff;
    worker->watch_backoff = (unsigned)fr_min(2 * worker->watch_backoff + 1, MOST_WATCHES_SKIPPED);
    return false;
}

ucs_status_t fr_worker_arm(fr_worker *worker)
{
    bool safe =
        is_waiting(worker) && !more_is_coming(worker) && fr_transports_arm(&worker->transports);
    bool signalled = fr_transports_take_signal(&worker->transports);
    worker->transports.armed = safe && !signalled;
    if (worker->transports.armed)
        return UCS_OK;
    fr_transports_keep_awake(&worker->transports);
    return UCS_ERR_BUSY;
}

/* Destruction */

static void end_connections(fr_worker *worker)
{
    advance_busy(worker); /* a last chance for sends whose requests were released */
    while (!fr_list_empty(&worker->endpoints))
        fr_ep_abort(fr_list_first(&worker->endpoints, fr_ep, node));
    while (!fr_list_empty(&worker->channels))
        fr_channel_end(fr_list_first(&worker->channels, fr_channel, node), UCS_ERR_CANCELED, NULL);

    fr_transports_stop(&worker->transports);

    /* What is still busy has a peer writing into its buffer, which must not be handed back yet. */
    while (!fr_list_empty(&worker->busy)) {
        if (!advance_busy(worker))
            nanosleep(&(struct timespec){.tv_nsec = 100 * FR_MICROSECOND}, NULL);
    }
    close_ended(worker);
}

static void empty_queues(fr_worker *worker)
{
    while (!fr_list_empty(&worker->deferred))
        fr_request_finish(fr_list_pop(&worker->deferred, fr_request, node));
    while (!fr_list_empty(&worker->posted.list)) {
        fr_request *request = fr_list_first(&worker->posted.list, fr_request, node);
        fr_posted_remove(&worker->posted, request);
        fr_request_complete(request, UCS_ERR_CANCELED);
    }
    while (!fr_list_empty(&worker->unexpected.list))
        fr_channel_discard(worker, fr_list_pop(&worker->unexpected.list, fr_message, node));
    while (!fr_list_empty(&worker->lent))
        fr_channel_discard(worker, fr_list_pop(&worker->lent, fr_message, node));
}

void fr_worker_destroy(fr_worker *worker)
{
    worker->requests.silent = true;
    worker->depth = 1;
    if (worker->outer_epoll >= 0)
        epoll_ctl(worker->outer_epoll, EPOLL_CTL_DEL, worker->transports.poller.fd, NULL);
    fr_listener_destroy_all(worker);
    end_connections(worker);
    fr_transports_report(&worker->transports, worker->name);
    empty_queues(worker);
    fr_timer_stop(&worker->transports.poller, &worker->obituary.timer);
    fr_transports_close(&worker->transports);

    fr_pairing_fini(worker);
    fr_posted_fini(&worker->posted);
    fr_unexpected_fini(&worker->unexpected);
    fr_message_cache_fini(&worker->message_cache);
    fr_request_pool_fini(&worker->requests);
    free(worker->am_handlers);
    free(worker);
}
