/* An application's listening port, and the calls that wait there for its decision. */
#ifndef FR_TRANSPORT_TCP_LISTENER_H
#define FR_TRANSPORT_TCP_LISTENER_H

#include "transport/tcp/tcp.h"

/* Nothing after its greeting is read from a caller until it is accepted. */
typedef struct {
    int fd;
    fr_greeting greeting;
    fr_route local, remote;
} fr_caller;

typedef struct fr_tcp_listener {
    fr_accept_queue accept_queue;
    fr_tcp *tcp;
    fr_sockaddr address; /* with the real port */
    /* Takes the caller, or returns false to be asked again. Must not call the application. */
    bool (*called)(struct fr_tcp_listener *listener, const fr_caller *caller);
} fr_tcp_listener;

/* The caller sets `called` first. */
ucs_status_t fr_tcp_listener_open(fr_tcp_listener *listener, fr_tcp *tcp,
                                  const fr_sockaddr *address);
void fr_tcp_listener_close(fr_tcp_listener *listener);

/* Each of these ends the call, even by failing. */
ucs_status_t fr_caller_accept(fr_tcp *tcp, fr_caller *caller, fr_link **link_p);
void fr_caller_dismiss(fr_tcp *tcp, fr_caller *caller, fr_greeting_kind answer);

#endif
