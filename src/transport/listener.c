#include "transport/listener.h"

#include <errno.h>

#include "base/descriptor.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/system.h"
#include "transport/ofi/ofi.h"

/*
 * A client whose connection is reset calls again, and may have missed the answer. A call that was
 * refused or moved leaves no TCP link to know it by, so the latest are remembered: each by its id,
 * with the answer in the lowest bit. The process keeps them, since any worker's thread may decide.
 */
enum {
    ANSWERS_REMEMBERED = 1024,
    WAS_MOVED = 1,
};

static _Atomic uint64_t answers[ANSWERS_REMEMBERED], answer_count, ports_opened;

static uint64_t id_of_call(const fr_server_port *port, const fr_introduction *theirs)
{
    return (theirs->keys[0] ^ fr_mix(port->serial)) & ~(uint64_t)WAS_MOVED;
}

static void answer_and_close(fr_transports *transports, fr_caller *caller, fr_greeting_kind answer)
{
    answers[answer_count++ % ANSWERS_REMEMBERED] =
        caller->id | (answer == FR_GREET_MOVED ? WAS_MOVED : 0);
    fr_tcp_answer(fr_tcp_of(transports), caller->fd, answer);
    fr_fd_close(caller->fd);
}

/* Returns false if the call has had no such answer. */
static bool answer_again(fr_tcp *tcp, int fd, uint64_t id)
{
    size_t count = fr_min(answer_count, ANSWERS_REMEMBERED);
    for (size_t i = 0; i < count; i++) {
        uint64_t answer = answers[i];
        if ((answer & ~(uint64_t)WAS_MOVED) == id) {
            fr_tcp_answer(tcp, fd, answer & WAS_MOVED ? FR_GREET_MOVED : FR_GREET_REFUSE);
            return true;
        }
    }
    return false;
}

static bool welcome(const fr_tcp *tcp, int fd, bool via_listener)
{
    fr_opening answer = {fr_greeting_make(FR_GREET_WELCOME, &tcp->transport.transports->self),
                         fr_tcp_introduce(tcp, fd)};
    answer.introduction.via_listener = via_listener;
    return fr_tcp_send_greeting(fd, &answer, sizeof answer);
}

/* The call has been accepted, but its connection was lost before the client had heard so. */
static fr_greet_result welcome_again(fr_tcp_link *link, fr_incoming *incoming)
{
    if (welcome(link->tcp, incoming->watch.fd, true))
        fr_tcp_on_resume(link, incoming, incoming->opening.introduction.generation);
    return FR_INCOMING_LEAVES;
}

static fr_greet_result greet(fr_incoming *incoming)
{
    fr_server_port *port = fr_container_of(incoming->queue, fr_server_port, queue);
    fr_tcp *tcp = fr_tcp_of(port->transports);
    fr_greet_result result = fr_tcp_read_greeting(tcp, incoming);
    if (result != FR_INCOMING_KNOWN)
        return result;

    const fr_introduction *theirs = &incoming->opening.introduction;
    if (incoming->greeting.kind != FR_GREET_CALL || incoming->over_limit || !theirs->generation)
        return fr_tcp_greet_other(tcp, incoming);
    fr_tcp_link *link = fr_tcp_find(tcp, theirs->keys[0]);
    if (link && !link->dialled)
        return welcome_again(link, incoming);
    int fd = fr_incoming_unwatch(incoming);
    fr_caller caller = {.fd = fd,
                        .id = id_of_call(port, theirs),
                        .opening = incoming->opening,
                        .callee = port->transports,
                        .local = fr_route_of_socket(fd, false),
                        .remote = fr_route_of_socket(fd, true)};
    if (answer_again(tcp, fd, caller.id))
        return FR_INCOMING_LEAVES;
    return port->called(port, &caller) ? fr_incoming_take(incoming) : FR_INCOMING_POSTPONED;
}

ucs_status_t fr_server_port_open(fr_server_port *port, fr_transports *transports,
                                 const fr_sockaddr *address)
{
    fr_tcp *tcp = fr_tcp_of(transports);
    port->transports = transports;
    port->address = *address;
    port->serial = ++ports_opened;
    socklen_t length = fr_sockaddr_length(address);
    int fd = fr_tcp_socket(tcp, address->any.sa_family);

    /* A restarted server must not have to wait for its old connections to time out. */
    if (fd < 0 || fr_socket_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) != 0 ||
        bind(fd, &address->any, length) != 0 || getsockname(fd, &port->address.any, &length) != 0)
        fr_fd_close(fd);
    else if (fr_accept_queue_open(&port->queue, &transports->poller, fd, greet))
        return UCS_OK;

    int error = errno;
    char text[FR_ROUTE_TEXT];
    fr_route route;
    fr_route_from(&route, &address->any);
    return fr_fail(error == EADDRNOTAVAIL ? UCS_ERR_INVALID_ADDR : fr_errno_status(error),
                   "cannot listen at %s: %s", fr_route_text(&route, text), fr_errno_text(error));
}

void fr_server_port_close(fr_server_port *port)
{
    fr_accept_queue_close(&port->queue);
}

bool fr_caller_renew(fr_caller *waiting, const fr_caller *caller)
{
    const fr_introduction *old = &waiting->opening.introduction,
                          *new = &caller->opening.introduction;
    if (old->keys[0] != new->keys[0])
        return false;
    if (old->generation >= new->generation) { /* it has been overtaken by its own repeat */
        fr_fd_close(caller->fd);
        return true;
    }
    fr_fd_close(waiting->fd);
    waiting->fd = caller->fd; /* another thread may be reading the rest, for the application */
    waiting->opening.introduction = *new;
    return true;
}

void fr_caller_refuse(fr_transports *transports, fr_caller *caller)
{
    answer_and_close(transports, caller, FR_GREET_REFUSE);
}

static ucs_status_t keep_socket(fr_transports *transports, fr_caller *caller, fr_link **link_p)
{
    fr_tcp *tcp = fr_tcp_of(transports);
    const fr_introduction *theirs = &caller->opening.introduction;
    fr_tcp_link *link = fr_tcp_link_create(tcp);
    if (!link || !fr_tcp_link_start(link, caller->fd, theirs->generation)) {
        ucs_status_t status = fr_system_failure("accept a connection");
        if (link)
            fr_tcp_link_discard(link);
        fr_caller_refuse(transports, caller);
        return status;
    }
    /* Another worker's listener cannot know a repeated call for what it is. */
    fr_tcp_link *unanswered = fr_tcp_find(tcp, theirs->keys[0]);
    if (unanswered && !unanswered->dialled) {
        fr_list_detach(&unanswered->key_node);
        fr_tcp_conclude(unanswered, UCS_ERR_CONNECTION_RESET, "it has called again", true);
    }
    fr_tcp_set_keys(link, theirs->keys);
    fr_tcp_meet(link, &caller->opening);
    if (!welcome(tcp, caller->fd, caller->callee == transports)) {
        fr_flow_fail(link->main, ECONNRESET); /* a client that is alive will call again */
        fr_flow_retire(link->main);
    }
    *link_p = &link->link;
    bool fabric = fr_both_have_fabric(transports, &caller->opening.greeting.from);
    if (!fabric)
        fr_ofi_explain_tcp(transports, *link_p, FR_PEER_HAS_NO_FABRIC);
    return fabric ? fr_ofi_wrap(transports, link_p, true, true) : UCS_OK;
}

/* A client gives no routes, so only the transports within a host can dial it back. */
ucs_status_t fr_caller_accept(fr_transports *transports, fr_caller *caller, fr_link **link_p)
{
    const fr_contact client = {.who = caller->opening.greeting.from,
                               .secret = caller->opening.greeting.secret};
    const char *obstacles[FR_TRANSPORT_COUNT] = {0};
    ucs_status_t status = fr_transports_try_each(transports, &client, caller->opening.greeting.pair,
                                                 link_p, obstacles);
    /* The client is told to wait for the new link, so that must already be on its way. */
    if (status == UCS_OK && !(*link_p)->connecting) {
        fr_info("endpoint to client process %u uses %s", client.who.pid, fr_link_name(*link_p));
        answer_and_close(transports, caller, FR_GREET_MOVED);
        return UCS_OK;
    }
    if (status == UCS_OK)
        (*link_p)->ops->close(*link_p);
    const char *why_not_shm = obstacles[fr_transport_index(&fr_shm_transport)];
    status = keep_socket(transports, caller, link_p);
    if (status != UCS_OK)
        return status;
    why_not_shm = why_not_shm ? why_not_shm : "resources are short";
    (*link_p)->why_not_shm = fr_board_text(&transports->board, why_not_shm);
    fr_info("endpoint to client process %u uses %s (shm: %s)", client.who.pid,
            fr_link_name(*link_p), why_not_shm);
    return UCS_OK;
}

/* A client may use TCP whatever UCX_TLS says, since its call begins on that anyway. */
ucs_status_t fr_transports_call(fr_transports *transports, const fr_sockaddr *server,
                                fr_sockaddr *local, const fr_greeting *call, fr_link **link_p)
{
    ucs_status_t status = fr_tcp_call(fr_tcp_of(transports), server, local, call, link_p);
    bool fabric = status == UCS_OK && (transports->self.flags & FR_WORKER_OFI);
    return fabric ? fr_ofi_wrap(transports, link_p, false, true) : status;
}

void fr_transports_log_answer(fr_link *link, const fr_identity *server)
{
    const char *why_not_shm =
        fr_transport_find(link->transport->transports, &fr_shm_transport)->finding->obstacle;
    fr_info("endpoint to server process %u uses %s (shm: %s)", server->pid, fr_link_name(link),
            why_not_shm ? why_not_shm : "the server could not reach this worker that way");
    if (link->transport->ops == &fr_tcp_transport)
        fr_ofi_explain_tcp(link->transport->transports, link, FR_PEER_HAS_NO_FABRIC);
}
