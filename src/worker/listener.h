/* Listeners, their connection requests, and the endpoints that result at both ends. */
#ifndef FR_WORKER_LISTENER_H
#define FR_WORKER_LISTENER_H

#include "transport/listener.h"
#include "worker/endpoint.h"

typedef struct ucp_listener {
    fr_server_port port;
    fr_worker *worker;
    fr_list node;
    ucp_listener_conn_handler_t conn_handler;
    ucp_listener_accept_handler_t accept_handler; /* used if the other has no callback */
} fr_listener;

/* Once announced it outlives its listener, and any worker of any thread may accept it. */
typedef struct ucp_conn_request {
    fr_caller caller;
    fr_listener *listener; /* until it is announced */
    fr_worker *origin;
    fr_list node;
} fr_conn_request;

/* The caller sets a handler before it next calls progress. */
ucs_status_t fr_listener_create(fr_worker *worker, const fr_sockaddr *address,
                                fr_listener **listener_p);
void fr_listener_destroy(fr_listener *listener);

/* Also refuses the requests that the application has left undecided. */
void fr_listener_destroy_all(fr_worker *worker);

/* Hands a request to its listener's handler. */
void fr_listener_announce(fr_conn_request *request);

/* Both free the request, whatever the outcome. */
ucs_status_t fr_listener_accept(fr_worker *worker, fr_conn_request *request, fr_ep **ep_p);
void fr_listener_reject(fr_conn_request *request);

/* The client's side. `local` has no family if any address will do. */
ucs_status_t fr_listener_call(fr_worker *worker, const fr_sockaddr *server,
                              const fr_sockaddr *local, uint64_t client_id, fr_ep **ep_p);

#endif
