#include "worker/endpoint.h"

#include <stdlib.h>

#include "base/log.h"
#include "worker/pairing.h"

/* How many passes an error callback waits for the last messages on a second channel. */
enum {
    PATIENCE = 100
};

fr_ep *fr_ep_alloc(fr_worker *worker)
{
    fr_ep *ep = calloc(1, sizeof *ep);
    if (!ep)
        return NULL;
    ep->worker = worker;
    snprintf(ep->name, sizeof ep->name, "%p", (void *)ep);
    FR_LISTS_INIT(&ep->peer_node, &ep->failed_node, &ep->stream_data, &ep->stream_receives,
                  &ep->ready_node);
    fr_list_append(&worker->endpoints, &ep->node);
    return ep;
}

static void end_receives(fr_list *receives, ucs_status_t status)
{
    while (!fr_list_empty(receives)) {
        fr_request *request = fr_list_pop(receives, fr_request, node);
        request->info.length = request->data.offset;
        fr_request_complete(request, status);
    }
}

static fr_channel *let_go(fr_channel **slot)
{
    fr_channel *channel = *slot;
    *slot = NULL;
    if (channel)
        fr_pairing_of(channel)->ep =
            fr_pairing_of(channel)->repliers ? fr_pairing_next_replier(channel) : NULL;
    return channel;
}

/* From here on, whatever a callback tries with the endpoint fails quietly. */
static void shut(fr_ep *ep)
{
    ep->status = UCS_ERR_CANCELED;
    ep->closing = ep->ended = ep->reported = true;
    fr_pairing_forget(ep);
    fr_list_detach(&ep->node);
    fr_list_detach(&ep->failed_node);
    fr_list_detach(&ep->ready_node);
    if (ep->worker->closed_ep == ep)
        ep->worker->closed_ep = NULL;
}

/* The channels must have been let go. */
static void destroy(fr_ep *ep)
{
    shut(ep);
    ep->worker->events->ep_destroyed(ep);
    end_receives(&ep->stream_receives, UCS_ERR_CANCELED);
    if (ep->shared_request) /* its handle may still be looked at, so it can serve only as another
                               such */
        fr_list_append(&ep->worker->spare_requests, &ep->shared_request->node);
    free(ep->contact);
    free(ep);
}

/* Connecting */

void fr_ep_use(fr_ep *ep, fr_channel *channel)
{
    ep->channel = channel;
    fr_pairing_of(channel)->ep = ep;
    ep->caps = channel->link->caps;
    ep->device = channel->link->device;
    free(ep->contact);
    ep->contact = NULL;
}

void fr_ep_channel_connected(fr_channel *channel)
{
    fr_ep *ep = fr_pairing_of(channel)->ep;
    if (ep && ep->channel == channel)
        fr_ep_use(ep, channel);
}

static void fail(fr_ep *ep, ucs_status_t status, bool reported)
{
    fr_worker *worker = ep->worker;
    ep->reported |= reported;
    if (ep->status != UCS_OK)
        return;
    ep->status = status;
    ep->patience = PATIENCE;
    fr_channel_set_defer(&worker->channels, &worker->failed, &ep->failed_node);
}

static ucs_status_t dial(fr_ep *ep)
{
    fr_channel *channel = fr_channel_create(&ep->worker->channels);
    if (!channel)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a connection");
    fr_pairing_of(channel)->dialled = true;
    ep->channel = channel; /* an endpoint to its own worker is admitted before the dial returns */

    fr_link *link;
    ucs_status_t status =
        fr_transports_dial(&ep->worker->channels.transports, ep->contact, ep->peer_pair, &link);
    if (status != UCS_OK) {
        ep->channel = NULL;
        fr_channel_drop(channel);
        return status;
    }
    fr_channel_attach(channel, link, &ep->contact->who);
    fr_ep_use(ep, channel);
    return UCS_OK;
}

/* A peer's leaving is not logged, so without an error callback this is all that explains it. */
static ucs_status_t refuse_use(fr_ep *ep, ucs_status_t status)
{
    if (!ep->reported && !ep->err_handler.cb)
        fr_error("cannot use endpoint %s: its peer has closed the connection or exited", ep->name);
    ep->reported = true;
    return status;
}

/* A first send to a worker that has gone fails, even if no progress has been made since. */
static ucs_status_t try_channel(fr_ep *ep)
{
    fr_channel *channel = ep->channel;
    if (channel->link->ops->peer_has_gone(channel->link)) {
        fr_transports_look_everywhere(&channel->set->transports);
        return refuse_use(ep, UCS_ERR_ENDPOINT_TIMEOUT);
    }
    fr_channel_mark_untried(channel, false);
    return UCS_OK;
}

ucs_status_t fr_ep_connect(fr_ep *ep)
{
    if (fr_worker_inherited(ep->worker))
        return fr_fail(UCS_ERR_NOT_CONNECTED, "an endpoint cannot be used after fork(); the child "
                                              "must create a context and a worker of its own");
    if (ep->status != UCS_OK)
        return refuse_use(ep, ep->status);
    if (ep->channel)
        return try_channel(ep);
    ucs_status_t status = dial(ep);
    if (status == UCS_ERR_UNREACHABLE) {
        ep->lost_work = true;
        fail(ep, status, true);
    }
    return status;
}

ucs_status_t fr_ep_create(fr_worker *worker, fr_contact *contact, bool no_loopback, bool watched,
                          fr_ep **ep_p)
{
    fr_ep *ep = NULL;
    ucs_status_t status = fr_pairing_claim(worker, contact->who.id, no_loopback, &ep);
    if (status != UCS_OK || ep->channel) {
        free(contact);
    } else { /* if it has a past, the peer has since left that channel */
        ep->contact = contact;
        ep->status = UCS_OK;
        ep->ended = false;
        fr_list_detach(&ep->failed_node);
        status =
            watched ? dial(ep) : fr_transports_check_reach(&worker->channels.transports, contact);
        if (status != UCS_OK)
            fr_pairing_unclaim(ep);
        if (status != UCS_OK && !ep->exposed && !ep->inbound && fr_list_empty(&ep->stream_data))
            destroy(ep);
        else if (status != UCS_OK)
            fail(ep, status, true);
    }
    if (status != UCS_OK)
        return status;
    if (watched)
        fr_channel_mark_untried(ep->channel, true);
    ep->owned = true;
    ep->watched = watched;
    *ep_p = ep;
    return UCS_OK;
}

fr_ep *fr_ep_for_reply(fr_channel *channel)
{
    fr_worker *worker = fr_worker_of_channel(channel);
    if (!fr_pairing_of(channel)->ep && !worker->closed_ep &&
        (worker->closed_ep = fr_ep_alloc(worker))) {
        worker->closed_ep->status = UCS_ERR_NOT_CONNECTED;
        worker->closed_ep->reported = worker->closed_ep->ended = true;
    }
    fr_ep *ep = fr_pairing_of(channel)->ep ? fr_pairing_of(channel)->ep : worker->closed_ep;
    if (ep)
        ep->exposed = true;
    return ep;
}

/* The shared request */

static void shared_part_completed(void *part, ucs_status_t status, void *arg)
{
    (void)part;
    fr_request *shared_request = arg;
    if (shared_request->result == UCS_OK)
        shared_request->result = status;
    if (--shared_request->parts_left == 0)
        fr_request_publish(shared_request, shared_request->result);
}

static fr_request *take_shared_request(fr_worker *worker)
{
    fr_list *spares = &worker->spare_requests;
    if (!fr_list_empty(spares) && !fr_request_at(spares->next)->parts_left)
        return fr_list_pop(spares, fr_request, node);
    fr_request *shared_request =
        fr_request_get(&worker->channels.requests, FR_REQUEST_SEND, FR_REQUEST_RELEASED);
    if (shared_request)
        shared_request->parts_left = 0;
    return shared_request;
}

fr_request *fr_ep_share_request(fr_ep *ep, fr_request *request)
{
    if (!ep->shared_request && !(ep->shared_request = take_shared_request(ep->worker)))
        return request;
    if (ep->shared_request->parts_left++ == 0) {
        ep->shared_request->result = UCS_OK;
        fr_request_publish(ep->shared_request, UCS_INPROGRESS);
    }
    request->flags |= FR_REQUEST_INTERNAL | FR_REQUEST_RELEASED;
    fr_request_on_completion(request, shared_part_completed, ep->shared_request);
    return ep->shared_request;
}

/* Closing */

void fr_ep_abort(fr_ep *ep)
{
    fr_worker *worker = ep->worker;
    if (ep->closing)
        return;
    fr_channel *channels[] = {let_go(&ep->channel), let_go(&ep->inbound)};
    shut(ep);
    worker->channels.depth++;
    for (size_t i = 0; i < fr_count_of(channels); i++) {
        if (channels[i] && !fr_pairing_of(channels[i])->ep)
            fr_channel_end(channels[i], UCS_ERR_CANCELED, NULL);
    }
    destroy(ep);
    worker->channels.depth--;
    fr_channel_set_reap(&worker->channels);
}

/*
 * The channel outlives the endpoint: the peer may be sending on it, and may yet take up
 * messages whose RTS it has. It ends when the peer has released it too.
 */
static void close_channel(fr_channel *channel, fr_request *request)
{
    if (channel->link->connecting && !fr_channel_loses_work(channel)) {
        fr_channel_end(channel, UCS_ERR_CANCELED, NULL);
        fr_request_complete(request, UCS_OK);
        return;
    }
    request->flags |= FR_REQUEST_CLOSING;
    fr_flush_channel(channel, request);
    if (!channel->via_listener && !fr_pairing_of(channel)->ep)
        fr_pairing_release(channel);
}

void fr_ep_close(fr_ep *ep, fr_request *request)
{
    fr_worker *worker = ep->worker;
    fr_channel *channel = let_go(&ep->channel), *inbound = let_go(&ep->inbound);
    ucs_status_t loss = ep->lost_sends ? ep->status : UCS_OK;
    worker->channels.depth++;
    if (!ep->closing) {
        shut(ep);
        if (channel)
            fr_channel_cancel_body(channel);
        if (inbound)
            fr_channel_cancel_body(inbound);
        destroy(ep);
    }
    if (channel && channel->status == UCS_OK)
        close_channel(channel, request);
    else
        fr_request_complete(request, loss);
    if (inbound)
        fr_channel_check_idle(inbound);
    worker->channels.depth--;
    fr_channel_set_reap(&worker->channels);
}

/* Failing */

static void lose_channel(fr_ep *ep, fr_channel *channel, bool lossy, bool reported)
{
    bool was_sending = ep->channel == channel;
    fr_assert(was_sending || ep->inbound == channel);
    let_go(was_sending ? &ep->channel : &ep->inbound);
    fr_assert(fr_pairing_of(channel)->ep != ep);
    ep->lost_work |= lossy;
    ep->lost_sends |= channel->lost_sends;
    if (!ep->owned && !ep->exposed && !ep->channel && !ep->inbound &&
        fr_list_empty(&ep->stream_data))
        destroy(ep);
    else if (was_sending || !fr_pairing_of(channel)->peer_released)
        fail(ep, channel->status, reported);
}

void fr_ep_channel_ended(fr_channel *channel, bool lossy, bool reported)
{
    fr_paired_channel *paired = fr_pairing_of(channel);
    if (paired->predecessor)
        fr_channel_drop(paired->predecessor);
    paired->predecessor = NULL;
    while (paired->ep)
        lose_channel(paired->ep, channel, lossy, reported);
}

/*
 * Clients answer the callback by cancelling their receives. So when the peer had a channel of
 * its own to us, what it sent there is given the chance to arrive first.
 */
static bool is_due(fr_ep *ep)
{
    bool first_look = ep->patience == PATIENCE;
    if (ep->has_sockets || (!first_look && !ep->channel && !ep->inbound) || ep->patience == 0)
        return true;
    ep->patience--;
    fr_transports_look_everywhere(&ep->worker->channels.transports);
    return false;
}

void fr_ep_end_second_channel(fr_ep *ep, fr_channel *channel, ucs_status_t status)
{
    bool is_news = ep && !ep->reported && fr_channel_loses_work(channel);
    if (is_news) /* the endpoint may have let the channel go, and would then not hear of the line */
        ep->reported = true;
    fr_channel_end(channel, status, is_news ? "it has closed the connection or exited" : NULL);
}

static void report_failure(fr_ep *ep)
{
    ucp_err_handler_t handler = ep->err_handler;
    ucs_status_t status = ep->status;
    ep->ended = true;
    fr_list receives;
    fr_list_take(&receives, &ep->stream_receives);

    /* Any callback may close the endpoint, which would take it off this list. */
    fr_list still_open;
    fr_list_init(&still_open);
    fr_list_append(&still_open, &ep->failed_node);
    fr_channel *channel = let_go(&ep->channel);
    if (channel)
        fr_ep_end_second_channel(ep, channel, status);
    end_receives(&receives, status);
    if (fr_list_empty(&still_open))
        return;
    fr_list_detach(&ep->failed_node);
    if (handler.cb)
        handler.cb(handler.arg, ep, status);
}

unsigned fr_ep_report_failures(fr_worker *worker)
{
    unsigned count = 0;
    fr_list turn;
    fr_list_take(&turn, &worker->failed);
    for (; !fr_list_empty(&turn); count++) {
        fr_ep *ep = fr_list_pop(&turn, fr_ep, failed_node);
        if (is_due(ep))
            report_failure(ep);
        else
            fr_channel_set_defer(&worker->channels, &worker->failed, &ep->failed_node);
    }
    return count;
}
