#include <stdlib.h>

#include "base/log.h"
#include "worker/listener.h"
#include "worker/pairing.h"

#define NESTED_PATIENCE FR_SECOND

ucs_status_t fr_worker_create(fr_context *context, ucs_thread_mode_t thread_mode,
                              const fr_worker_events *events, fr_worker **worker_p)
{
    fr_worker *worker = calloc(1, events->size);
    if (!worker)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a worker");
    worker->events = events;
    worker->context = context;
    worker->features = context->features;
    worker->thread_mode = thread_mode;
    worker->threaded = thread_mode == UCS_THREAD_MODE_MULTI;
    worker->unlocked_features = worker->threaded ? 0 : worker->features;
    worker->generation = fr_fork_generation;
    worker->outer_epoll = -1;
    FR_LISTS_INIT(&worker->endpoints, &worker->listeners, &worker->peers.list,
                  &worker->spare_requests, &worker->postponed, &worker->failed, &worker->calls);
    events->created(worker);

    fr_channel_set *set = &worker->channels;
    fr_request_pool_init(&set->requests, context->request_size, context->request_init,
                         context->request_cleanup);
    set->transports.admit = fr_pairing_admit;
    set->transports.ticked = fr_presence_note_tick;
    set->transports.rank = context->launcher.rank;
    set->transports.settings = &context->settings;
    set->transports.resources = &context->resources;
    set->transports.regions = &context->regions;
    ucs_status_t status =
        fr_channel_set_open(set, &events->channel, context->features & UCP_FEATURE_WAKEUP);
    if (status == UCS_OK)
        *worker_p = worker;
    else
        free(worker);
    return status;
}

static unsigned finish_postponed(fr_worker *worker)
{
    unsigned count = 0;
    for (; !fr_list_empty(&worker->postponed); count++)
        fr_request_finish(fr_list_pop(&worker->postponed, fr_request, node));
    return count;
}

/*
 * No link is being read here, and no channel is held across a callback. So these callbacks may
 * wait, by calling progress themselves, as a listener's handler often does.
 */
static FR_NOINLINE unsigned run_deferred(fr_worker *worker)
{
    unsigned count = finish_postponed(worker);
    for (; !fr_list_empty(&worker->calls); count++)
        fr_listener_announce(fr_list_pop(&worker->calls, fr_conn_request, node));
    count += fr_ep_report_failures(worker);
    fr_channel_set_reap(&worker->channels);
    worker->channels.has_deferred = !fr_list_empty(&worker->postponed) ||
                                    !fr_list_empty(&worker->calls) ||
                                    !fr_list_empty(&worker->failed);
    return count;
}

/*
 * Any other callback has interrupted a link or a channel, so nothing can be received until it
 * returns. One that calls progress in passing comes to no harm; one that keeps on is waiting.
 */
static FR_NOINLINE unsigned progress_in_callback(fr_worker *worker)
{
    unsigned pass = worker->channels.transports.pass;
    unsigned count = fr_channel_set_advance(&worker->channels);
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

unsigned fr_worker_progress(fr_worker *worker)
{
    fr_channel_set *set = &worker->channels;
    if (fr_worker_inherited(worker))
        return 0;
    if (fr_unlikely(set->depth))
        return progress_in_callback(worker);

    set->depth = 1;
    unsigned count = fr_transports_progress(&set->transports);
    if (!fr_list_empty(&set->busy))
        count += fr_channel_set_advance(set);
    fr_assert(set->depth == 1);
    set->depth = 0;
    if (fr_unlikely(set->has_deferred))
        count += run_deferred(worker);
    if (fr_unlikely(set->transports.armed | set->transports.woken))
        fr_worker_keep_armed(worker, count);
    return count;
}

void fr_worker_destroy(fr_worker *worker)
{
    fr_channel_set *set = &worker->channels;
    set->requests.silent = true;
    set->depth = 1;
    if (worker->outer_epoll >= 0)
        epoll_ctl(worker->outer_epoll, EPOLL_CTL_DEL, set->transports.poller.fd, NULL);
    fr_listener_destroy_all(worker);
    fr_channel_set_advance(set); /* a last chance for sends whose requests were released */
    while (!fr_list_empty(&worker->endpoints))
        fr_ep_abort(fr_list_first(&worker->endpoints, fr_ep, node));
    fr_channel_set_end_all(set);
    fr_transports_report(&set->transports, worker->name);
    finish_postponed(worker);
    worker->events->destroyed(worker);
    fr_transports_close(&set->transports);
    fr_pairing_fini(worker);
    fr_request_pool_fini(&set->requests);
    free(worker);
}
