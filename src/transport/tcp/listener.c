#include "transport/tcp/listener.h"

#include <errno.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/system.h"

static fr_visit greet(fr_visitor *visitor)
{
    fr_tcp_listener *listener =
        fr_container_of(visitor->accept_queue, fr_tcp_listener, accept_queue);
    fr_visit visit = fr_tcp_hear(listener->tcp, visitor);
    if (visit != FR_VISITOR_KNOWN)
        return visit;

    int fd = visitor->watch.fd;
    if (visitor->greeting.kind != FR_GREET_CALL || visitor->over_limit) {
        fr_tcp_answer(listener->tcp, fd, visitor->over_limit ? FR_GREET_FULL : FR_GREET_REFUSE);
        return FR_VISITOR_LEAVES;
    }
    fr_caller caller = {fd, visitor->greeting, fr_route_of_socket(fd, false),
                        fr_route_of_socket(fd, true)};
    return listener->called(listener, &caller) ? fr_visitor_take(visitor) : FR_VISITOR_POSTPONED;
}

ucs_status_t fr_tcp_listener_open(fr_tcp_listener *listener, fr_tcp *tcp,
                                  const fr_sockaddr *address)
{
    listener->tcp = tcp;
    listener->address = *address;
    socklen_t length = fr_sockaddr_length(address);
    int fd = fr_tcp_socket(tcp, address->any.sa_family);

    /* A restarted server must not have to wait for its old connections to time out. */
    if (fd < 0 || fr_socket_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) != 0 ||
        bind(fd, &address->any, length) != 0 ||
        getsockname(fd, &listener->address.any, &length) != 0)
        fr_fd_close(fd);
    else if (fr_accept_queue_open(&listener->accept_queue, &tcp->home->poller, fd, greet))
        return UCS_OK;

    int error = errno;
    char text[FR_ROUTE_TEXT];
    fr_route route;
    fr_route_from(&route, &address->any);
    return fr_fail(error == EADDRNOTAVAIL ? UCS_ERR_INVALID_ADDR : fr_errno_status(error),
                   "cannot listen at %s: %s", fr_route_text(&route, text), fr_errno_text(error));
}

void fr_tcp_listener_close(fr_tcp_listener *listener)
{
    fr_accept_queue_close(&listener->accept_queue);
}

ucs_status_t fr_caller_accept(fr_tcp *tcp, fr_caller *caller, fr_link **link_p)
{
    fr_tcp_link *link = fr_tcp_link_create(tcp);
    if (!link || !fr_tcp_link_start(link, caller->fd)) {
        ucs_status_t status = fr_system_failure("accept a connection");
        if (link)
            fr_tcp_link_discard(link);
        fr_caller_dismiss(tcp, caller, FR_GREET_REFUSE);
        return status;
    }
    fr_tcp_answer(tcp, caller->fd, FR_GREET_WELCOME); /* if the client has gone, the link ends */
    *link_p = &link->link;
    return UCS_OK;
}

void fr_caller_dismiss(fr_tcp *tcp, fr_caller *caller, fr_greeting_kind answer)
{
    fr_tcp_answer(tcp, caller->fd, answer);
    fr_fd_close(caller->fd);
}
