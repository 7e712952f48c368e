#include "server.h"

#include <netinet/in.h>

ucs_sock_addr_t loopback_address(const role *me, uint16_t port)
{
    if (me->variant->family == AF_INET6) {
        struct sockaddr_in6 *address = guarded(sizeof *address);
        *address = (struct sockaddr_in6){
            .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback};
        return (ucs_sock_addr_t){(struct sockaddr *)address, sizeof *address};
    }
    struct sockaddr_in *address = guarded(sizeof *address);
    *address = (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    return (ucs_sock_addr_t){(struct sockaddr *)address, sizeof *address};
}

uint16_t port_of(const struct sockaddr_storage *address)
{
    if (address->ss_family == AF_INET6)
        return ntohs(((const struct sockaddr_in6 *)address)->sin6_port);
    check_equal(address->ss_family, AF_INET);
    return ntohs(((const struct sockaddr_in *)address)->sin_port);
}

static void keep_request(ucp_conn_request_h request, void *arg)
{
    server *listening = arg;
    check(listening->arrived < MAX_WAITING);
    listening->requests[listening->arrived++] = request;
}

server *start_server_at(role *me, ucs_sock_addr_t address)
{
    server *listening = scratch(sizeof *listening);
    ucp_listener_params_t params = {
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = address,
        .conn_handler = {keep_request, listening},
    };
    check_ok(ucp_listener_create(me->worker, &params, &listening->listener));

    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    check_ok(ucp_listener_query(listening->listener, &attr));
    check_equal(attr.sockaddr.ss_family, address.addr->sa_family);
    listening->port = port_of(&attr.sockaddr);
    check(listening->port != 0);
    return listening;
}

server *start_server(role *me)
{
    return start_server_at(me, loopback_address(me, 0));
}

ucp_conn_request_h next_request(role *me, server *listening)
{
    progress_until(me, listening->arrived > listening->taken);
    return listening->requests[listening->taken++];
}

static ucp_ep_params_t watched_params(failure *errors)
{
    return (ucp_ep_params_t){
        .field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER |
                      UCP_EP_PARAM_FIELD_FLAGS,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {record_failure, errors},
    };
}

ucp_ep_params_t client_params(const role *me, uint16_t port, failure *errors)
{
    ucp_ep_params_t params = watched_params(errors);
    params.field_mask |= UCP_EP_PARAM_FIELD_SOCK_ADDR;
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr = loopback_address(me, port);
    return params;
}

ucp_ep_h dial(role *me, uint16_t port, failure *errors)
{
    ucp_ep_params_t params = client_params(me, port, errors);
    ucp_ep_h ep;
    check_ok(ucp_ep_create(me->worker, &params, &ep));
    return ep;
}

ucp_ep_h answer(role *me, ucp_conn_request_h request, failure *errors)
{
    ucp_ep_params_t params = watched_params(errors);
    params.field_mask |= UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.flags = UCP_EP_PARAMS_FLAGS_NO_LOOPBACK;
    params.conn_request = request;
    ucp_ep_h ep;
    check_ok(ucp_ep_create(me->worker, &params, &ep));
    return ep;
}

void connect_through_listener(role *me)
{
    me->failure = (failure){0};
    if (me->rank == CLIENT) {
        me->ep = dial(me, (uint16_t)hear_value(me, SERVER), &me->failure);
        return;
    }
    server *listening = start_server(me);
    tell_value(me, CLIENT, listening->port);
    me->ep = answer(me, next_request(me, listening), &me->failure);
    ucp_listener_destroy(listening->listener);
}

void check_is_disconnection(ucs_status_t status)
{
    if (status != UCS_ERR_ENDPOINT_TIMEOUT)
        check_status(status, UCS_ERR_CONNECTION_RESET);
}
