/*
 * Links between a client and a server. The client calls the server's IP address and port over TCP.
 * If the server can dial the client within their host, it does, and the TCP connection ends.
 * Otherwise that becomes the link, or its control connection, so no other port is needed.
 */
#ifndef FR_TRANSPORT_LISTENER_H
#define FR_TRANSPORT_LISTENER_H

#include "transport/accept_queue.h"
#include "transport/transports.h"

/* A client that awaits the server's decision. Nothing after its greeting has been read. */
typedef struct {
    int fd;
    uint64_t id; /* the same for each repeat of this call to this port */
    fr_opening opening;
    const fr_transports *callee; /* the listener's worker; only compared */
    fr_route local, remote;
} fr_caller;

/* An application's listening port. */
typedef struct fr_server_port {
    fr_accept_queue queue;
    fr_transports *transports;
    fr_sockaddr address; /* with the real port */
    uint64_t serial;     /* tells it from the process's other ports, past and present */
    /* Takes the caller, or returns false to be asked again. Must not call the application. */
    bool (*called)(struct fr_server_port *port, const fr_caller *caller);
} fr_server_port;

/* The caller sets `called` first. */
ucs_status_t fr_server_port_open(fr_server_port *port, fr_transports *transports,
                                 const fr_sockaddr *address);
void fr_server_port_close(fr_server_port *port);

/* If the two are one client's calls, before and after a reset, only the later one is kept. */
bool fr_caller_renew(fr_caller *waiting, const fr_caller *caller);

/* Each of these ends the call, even by failing. */
ucs_status_t fr_caller_accept(fr_transports *transports, fr_caller *caller, fr_link **link_p);
void fr_caller_refuse(fr_transports *transports, fr_caller *caller);

/* The client's side. `local` is the address to call from if it has a family, and is set. */
ucs_status_t fr_transports_call(fr_transports *transports, const fr_sockaddr *server,
                                fr_sockaddr *local, const fr_greeting *call, fr_link **link_p);

/* For the event `answered`: logs which transport the client has got, and why no better one. */
void fr_transports_log_answer(fr_link *link, const fr_identity *server);

#endif
