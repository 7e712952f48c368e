#include "worker/listener.h"

#include "api/sockaddr.h"

ucs_status_t ucp_listener_create(ucp_worker_h worker, const ucp_listener_params_t *params,
                                 ucp_listener_h *listener_p)
{
    FR_REQUIRE(worker && params && listener_p, "ucp_listener_create was given a null pointer");
    if (fr_worker_inherited(worker))
        return fr_call_refuse_child();
    FR_REQUIRE(params->field_mask & UCP_LISTENER_PARAM_FIELD_SOCK_ADDR,
               "a listener needs UCP_LISTENER_PARAM_FIELD_SOCK_ADDR");
    ucp_listener_conn_handler_t conn_handler =
        FR_FIELD(params, UCP_LISTENER_PARAM_FIELD_CONN_HANDLER, conn_handler,
                 (ucp_listener_conn_handler_t){0});
    ucp_listener_accept_handler_t accept_handler =
        FR_FIELD(params, UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER, accept_handler,
                 (ucp_listener_accept_handler_t){0});
    FR_REQUIRE(!conn_handler.cb != !accept_handler.cb,
               "a listener needs either a connection handler or an accept handler");

    fr_sockaddr address;
    ucs_status_t status = fr_sockaddr_import(&address, &params->sockaddr);
    if (status != UCS_OK)
        return status;
    fr_worker_lock(worker);
    status = fr_listener_create(worker, &address, listener_p);
    if (status == UCS_OK) {
        (*listener_p)->conn_handler = conn_handler;
        (*listener_p)->accept_handler = accept_handler;
    }
    fr_worker_unlock(worker);
    return status;
}

void ucp_listener_destroy(ucp_listener_h listener)
{
    if (!listener || fr_worker_inherited(listener->worker))
        return;
    fr_worker *worker = listener->worker;
    fr_worker_lock(worker);
    fr_listener_destroy(listener);
    fr_worker_unlock(worker);
}

ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t *attr)
{
    FR_REQUIRE(listener && attr, "ucp_listener_query was given a null pointer");
    if (attr->field_mask & UCP_LISTENER_ATTR_FIELD_SOCKADDR)
        fr_sockaddr_export(&attr->sockaddr, &listener->port.address);
    return UCS_OK;
}

ucs_status_t ucp_listener_reject(ucp_listener_h listener, ucp_conn_request_h conn_request)
{
    (void)listener;
    FR_REQUIRE(conn_request, "ucp_listener_reject was given a null pointer");
    if (fr_worker_inherited(conn_request->origin))
        return fr_call_refuse_child();
    fr_listener_reject(conn_request);
    return UCS_OK;
}

ucs_status_t ucp_conn_request_query(ucp_conn_request_h conn_request, ucp_conn_request_attr_t *attr)
{
    FR_REQUIRE(conn_request && attr, "ucp_conn_request_query was given a null pointer");
    if (attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR) {
        fr_sockaddr address = fr_route_sockaddr(&conn_request->caller.remote);
        fr_sockaddr_export(&attr->client_address, &address);
    }
    if (attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID)
        attr->client_id = conn_request->caller.opening.greeting.target;
    return UCS_OK;
}
