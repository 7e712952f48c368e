#include "worker/listener.h"

#include <stdlib.h>

#include "base/log.h"
#include "worker/pairing.h"

/* Announced requests. They are not kept by a worker, because another's thread may take them. */
static pthread_mutex_t undecided_lock = PTHREAD_MUTEX_INITIALIZER;
static fr_list undecided = {&undecided, &undecided};

static bool renew_among(fr_list *requests, const fr_caller *caller)
{
    fr_list_each (at, requests) {
        if (fr_caller_renew(&fr_container_of(at, fr_conn_request, node)->caller, caller))
            return true;
    }
    return false;
}

/* A client whose connection is reset calls again, and the application must see one request. */
static bool is_repeat(fr_worker *worker, const fr_caller *caller)
{
    pthread_mutex_lock(&undecided_lock);
    bool found = renew_among(&worker->calls, caller) || renew_among(&undecided, caller);
    pthread_mutex_unlock(&undecided_lock);
    return found;
}

static bool called(fr_server_port *port, const fr_caller *caller)
{
    fr_listener *listener = fr_container_of(port, fr_listener, port);
    if (is_repeat(listener->worker, caller))
        return true;
    fr_conn_request *request = malloc(sizeof *request);
    if (!request)
        return false;
    *request = (fr_conn_request){*caller, listener, listener->worker, {0}};
    fr_channel_set_defer(&listener->worker->channels, &listener->worker->calls, &request->node);
    return true;
}

ucs_status_t fr_listener_create(fr_worker *worker, const fr_sockaddr *address,
                                fr_listener **listener_p)
{
    fr_listener *listener = calloc(1, sizeof *listener);
    if (!listener)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for a listener");
    listener->worker = worker;
    listener->port.called = called;
    ucs_status_t status =
        fr_server_port_open(&listener->port, &worker->channels.transports, address);
    if (status != UCS_OK) {
        free(listener);
        return status;
    }
    fr_list_append(&worker->listeners, &listener->node);
    *listener_p = listener;
    return UCS_OK;
}

static void refuse(fr_conn_request *request)
{
    fr_list_remove(&request->node);
    fr_caller_refuse(&request->origin->channels.transports, &request->caller);
    free(request);
}

void fr_listener_destroy(fr_listener *listener)
{
    fr_list_each_safe (at, &listener->worker->calls) {
        if (fr_container_of(at, fr_conn_request, node)->listener == listener)
            refuse(fr_container_of(at, fr_conn_request, node));
    }
    fr_server_port_close(&listener->port);
    fr_list_remove(&listener->node);
    free(listener);
}

void fr_listener_destroy_all(fr_worker *worker)
{
    while (!fr_list_empty(&worker->listeners))
        fr_listener_destroy(fr_list_pop(&worker->listeners, fr_listener, node));
    pthread_mutex_lock(&undecided_lock);
    fr_list_each_safe (at, &undecided) {
        if (fr_container_of(at, fr_conn_request, node)->origin == worker)
            refuse(fr_container_of(at, fr_conn_request, node));
    }
    pthread_mutex_unlock(&undecided_lock);
}

void fr_listener_announce(fr_conn_request *request)
{
    const fr_listener *listener = request->listener;
    request->listener = NULL;
    pthread_mutex_lock(&undecided_lock);
    fr_list_append(&undecided, &request->node);
    pthread_mutex_unlock(&undecided_lock);

    fr_ep *ep;
    if (listener->conn_handler.cb)
        listener->conn_handler.cb(request, listener->conn_handler.arg);
    else if (fr_listener_accept(listener->worker, request, &ep) == UCS_OK)
        listener->accept_handler.cb(ep, listener->accept_handler.arg);
}

static void decide(fr_conn_request *request)
{
    pthread_mutex_lock(&undecided_lock);
    fr_list_detach(&request->node);
    pthread_mutex_unlock(&undecided_lock);
}

void fr_listener_reject(fr_conn_request *request)
{
    decide(request);
    refuse(request);
}

/* An endpoint with a channel that has no link yet. */
static fr_ep *create_endpoint(fr_worker *worker, fr_channel **channel_p)
{
    fr_channel *channel = *channel_p = fr_channel_create(&worker->channels);
    fr_ep *ep = channel ? fr_ep_alloc(worker) : NULL;
    if (!ep) {
        free(channel);
        fr_error("no memory for an endpoint");
        return NULL;
    }
    channel->via_listener = ep->owned = ep->has_sockets = ep->watched = true;
    return ep;
}

static ucs_status_t finish_endpoint(fr_ep *ep, fr_channel *channel, ucs_status_t status,
                                    fr_link *link, const fr_identity *peer)
{
    if (status != UCS_OK) {
        fr_channel_drop(channel);
        fr_ep_abort(ep);
        return status;
    }
    fr_channel_attach(channel, link, peer);
    fr_ep_use(ep, channel);
    return UCS_OK;
}

ucs_status_t fr_listener_accept(fr_worker *worker, fr_conn_request *request, fr_ep **ep_p)
{
    fr_channel *channel;
    fr_ep *ep = *ep_p = create_endpoint(worker, &channel);
    if (!ep) {
        fr_listener_reject(request);
        return UCS_ERR_NO_MEMORY;
    }
    decide(request);
    fr_caller caller = request->caller;
    free(request);

    ep->local = fr_route_sockaddr(&caller.local);
    ep->remote = fr_route_sockaddr(&caller.remote);
    fr_link *link = NULL;
    ucs_status_t status = fr_caller_accept(&worker->channels.transports, &caller, &link);
    return finish_endpoint(ep, channel, status, link, &caller.opening.greeting.from);
}

ucs_status_t fr_listener_call(fr_worker *worker, const fr_sockaddr *server,
                              const fr_sockaddr *local, uint64_t client_id, fr_ep **ep_p)
{
    const fr_transports *transports = &worker->channels.transports;
    fr_channel *channel;
    fr_ep *ep = *ep_p = create_endpoint(worker, &channel);
    if (!ep)
        return UCS_ERR_NO_MEMORY;
    ep->local = *local;
    ep->remote = *server;

    fr_greeting call = fr_greeting_make(FR_GREET_CALL, &transports->self);
    call.target = client_id;
    call.secret = transports->call_secret;
    call.pair = fr_pairing_of(channel)->call_pair = fr_pairing_client_pair();
    fr_link *link = NULL;
    ucs_status_t status =
        fr_transports_call(&worker->channels.transports, server, &ep->local, &call, &link);
    return finish_endpoint(ep, channel, status, link,
                           &(fr_identity){.budget = transports->self.budget});
}
