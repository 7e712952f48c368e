/* Connections made through a listener, on the loopback address of the variant's family. */
#ifndef HARNESS_SERVER_H
#define HARNESS_SERVER_H

#include "harness.h"

enum {
    CLIENT = 0,
    SERVER = 1
};
enum {
    MAX_WAITING = 32
};

typedef struct {
    ucp_listener_h listener;
    uint16_t port;
    ucp_conn_request_h requests[MAX_WAITING]; /* in order of arrival */
    unsigned arrived, taken;
} server;

ucs_sock_addr_t loopback_address(const role *me, uint16_t port);
uint16_t port_of(const struct sockaddr_storage *address);

/* Listens on a port of the kernel's choosing. Requests are kept beyond their callback. */
server *start_server(role *me);
server *start_server_at(role *me, ucs_sock_addr_t address);
ucp_conn_request_h next_request(role *me, server *listening);

/* Both kinds of endpoint ask for error handling, and record errors in `errors`. */
ucp_ep_params_t client_params(const role *me, uint16_t port, failure *errors);
ucp_ep_h dial(role *me, uint16_t port, failure *errors);
ucp_ep_h answer(role *me, ucp_conn_request_h request, failure *errors);

/* Collective: connects me->ep of CLIENT and SERVER, with errors going to me->failure. */
void connect_through_listener(role *me);

/* A peer's close or death may be reported as either of two statuses. */
void check_is_disconnection(ucs_status_t status);

#endif
