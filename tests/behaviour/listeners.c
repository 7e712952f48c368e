/* Clients and servers: listeners, connection requests, errors and closing. */
#include "inbox.h"
#include "measure.h"
#include "server.h"

#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#define SERVICE                                                                               \
    .features = (UCP_FEATURE_TAG | UCP_FEATURE_STREAM | UCP_FEATURE_AM), .unconnected = true, \
    .peer_errors = true

static void exchange(role *me, size_t size)
{
    transfer sending = start_sync_send(me->ep, size, TAG + me->rank);
    expect_message(me, size, TAG + me->peer);
    finish_send(me, sending);
}

static void connect_fully(role *me)
{
    connect_through_listener(me);
    exchange(me, SMALL);
    barrier(me);
}

/* In the `self` variant, both ends belong to one worker. */
TEST(connection_moves_to_the_best_transport, SERVICE)
{
    connect_through_listener(me);
    for (size_t i = 0; i < TYPICAL_SIZES; i++)
        exchange(me, typical_sizes[i]);
    check_transport(me->ep, me->variant->transport);
    check_equal(me->failure.calls, 0);
}

TEST(sends_before_the_server_accepts_keep_their_order, SERVICE)
{
    enum {
        COUNT = 35
    };
    if (me->rank == CLIENT) {
        me->ep = dial(me, (uint16_t)hear_value(me, SERVER), &me->failure);
        transfer sends[COUNT];
        for (size_t i = 0; i < COUNT; i++)
            sends[i] = start_send(me->ep, typical_sizes[i % TYPICAL_SIZES], TAG + i);
        barrier(me);
        for (size_t i = 0; i < COUNT; i++)
            finish_send(me, sends[i]);
        return;
    }
    server *listening = start_server(me);
    tell_value(me, CLIENT, listening->port);
    ucp_conn_request_h request = next_request(me, listening);
    barrier(me);
    settle(me);
    ucp_tag_recv_info_t info;
    check(!ucp_tag_probe_nb(me->worker, 0, ANY, 0, &info));

    me->ep = answer(me, request, &me->failure);
    for (size_t i = 0; i < COUNT; i++) {
        size_t size = typical_sizes[i % TYPICAL_SIZES];
        finish_receive(me, post_receive(me->worker, size, 0, ANY), size, TAG + i);
    }
    ucp_listener_destroy(listening->listener);
}

TEST(each_connection_has_its_own_stream_and_reply_endpoint, SERVICE)
{
    enum {
        CONNECTIONS = 8
    };
    ucp_ep_h eps[CONNECTIONS];
    server *listening = me->rank == SERVER ? start_server(me) : NULL;
    inbox *box = listening ? open_inbox(me, 0) : NULL;
    if (listening)
        tell_value(me, CLIENT, listening->port);
    uint16_t port = listening ? 0 : (uint16_t)hear_value(me, SERVER);

    for (size_t i = 0; i < CONNECTIONS; i++) {
        eps[i] = listening ? answer(me, next_request(me, listening), &me->failure)
                           : dial(me, port, &me->failure);
        barrier(me);
    }
    for (size_t i = CONNECTIONS; i-- > 0;) {
        if (listening) {
            await(me, ucp_stream_send_nbx(eps[i], pattern(1, i), 1, &no_options));
            check(expect_letter(me, box, 0, i)->reply_ep == eps[i]);
        } else {
            size_t length;
            void *byte = blank(1);
            await(me, ucp_stream_recv_nbx(eps[i], byte, 1, &length, &no_options));
            check_pattern(byte, 1, i);
            await(me, start_letter(eps[i], 0, 0, i, UCP_AM_SEND_FLAG_REPLY));
        }
    }
    barrier(me);
    for (size_t i = 0; i < CONNECTIONS; i++)
        close_endpoint(me, eps[i], UCP_EP_CLOSE_FLAG_FORCE);
    if (listening)
        ucp_listener_destroy(listening->listener);
}

static ucp_ep_attr_t query_addresses(ucp_ep_h ep)
{
    ucp_ep_attr_t attr = {.field_mask =
                              UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};
    check_ok(ucp_ep_query(ep, &attr));
    return attr;
}

TEST(queries_give_addresses_and_the_client_id, .apart = true, .bare = true, .peer_errors = true)
{
    const uint64_t client_id = 0xfeedfacecafe;
    me->context = create_context(UCP_FEATURE_TAG);
    ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_CLIENT_ID,
                                  .client_id = client_id + me->rank};
    check_ok(ucp_worker_create(me->context, &worker, &me->worker));

    if (me->rank == CLIENT) {
        uint16_t port = (uint16_t)hear_value(me, SERVER);
        ucp_ep_params_t params = client_params(me, port, &me->failure);
        params.flags |= UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID;
        check_ok(ucp_ep_create(me->worker, &params, &me->ep));
        exchange(me, SMALL);
        ucp_ep_attr_t attr = query_addresses(me->ep);
        check_equal(port_of(&attr.remote_sockaddr), port);
        tell_value(me, SERVER, port_of(&attr.local_sockaddr));
        return;
    }
    server *listening = start_server(me);
    tell_value(me, CLIENT, listening->port);
    ucp_conn_request_h request = next_request(me, listening);
    ucp_conn_request_attr_t client = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR |
                                                    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
    check_ok(ucp_conn_request_query(request, &client));
    check_equal(client.client_id, client_id + CLIENT);
    check_equal(client.client_address.ss_family, me->variant->family);

    me->ep = answer(me, request, &me->failure);
    exchange(me, SMALL);
    ucp_ep_attr_t attr = query_addresses(me->ep);
    check_equal(port_of(&attr.local_sockaddr), listening->port);
    check_equal(port_of(&attr.remote_sockaddr), port_of(&client.client_address));
    uint64_t first_port = hear_value(me, CLIENT); /* a call that is cut is made from another */
    check(me->variant->cuts || port_of(&attr.remote_sockaddr) == first_port);
    ucp_listener_destroy(listening->listener);
}

static void keep_endpoint(ucp_ep_h ep, void *arg)
{
    *(ucp_ep_h *)arg = ep;
}

TEST(accept_handler_gets_a_ready_endpoint, .unconnected = true)
{
    ucp_listener_h listener = NULL;
    ucp_ep_h ep = NULL;
    if (me->rank == CLIENT) {
        ucp_ep_params_t params = client_params(me, (uint16_t)hear_value(me, SERVER), NULL);
        params.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
        check_ok(ucp_ep_create(me->worker, &params, &ep));
    } else {
        ucp_listener_params_t params = {
            .field_mask =
                UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER,
            .sockaddr = loopback_address(me, 0),
            .accept_handler = {keep_endpoint, &ep},
        };
        check_ok(ucp_listener_create(me->worker, &params, &listener));
        ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
        check_ok(ucp_listener_query(listener, &attr));
        tell_value(me, CLIENT, port_of(&attr.sockaddr));
        progress_until(me, ep);
        ucp_listener_destroy(listener);
    }
    transfer sending = start_sync_send(ep, MEDIUM, TAG + me->rank);
    expect_message(me, MEDIUM, TAG + me->peer);
    finish_send(me, sending);
}

/* Waits for the one error of a connection that was never made. */
static ucs_status_t await_refusal(role *me, uint16_t port)
{
    me->ep = dial(me, port, &me->failure);
    void *sending = ucp_tag_send_nbx(me->ep, NULL, 0, TAG, &no_options);
    progress_until(me, me->failure.calls > 0);
    check_status(finish(me, sending), me->failure.status);
    settle(me);
    check_equal(me->failure.calls, 1);
    check(me->failure.ep == me->ep);
    return me->failure.status;
}

static void turn_away(role *me, bool keep_listening)
{
    if (me->rank == CLIENT) {
        check_status(await_refusal(me, (uint16_t)hear_value(me, SERVER)), UCS_ERR_REJECTED);
        barrier(me);
        return;
    }
    server *listening = start_server(me);
    tell_value(me, CLIENT, listening->port);
    check_ok(ucp_listener_reject(listening->listener, next_request(me, listening)));
    if (keep_listening)
        barrier(me);
    ucp_listener_destroy(listening->listener);
    if (!keep_listening)
        barrier(me);
}

TEST(rejected_client_is_told_once, SERVICE)
{
    turn_away(me, true);
}

TEST(rejection_survives_the_listener, SERVICE)
{
    turn_away(me, false);
}

/* A socket of the test's own, bound so that nothing else can be on its port. */
static int bind_socket(role *me, uint16_t *port)
{
    int fd = socket(me->variant->family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ucs_sock_addr_t address = loopback_address(me, 0);
    check(fd >= 0 && bind(fd, address.addr, address.addrlen) == 0);
    struct sockaddr_storage bound = {0};
    socklen_t length = sizeof bound;
    check(getsockname(fd, (struct sockaddr *)&bound, &length) == 0);
    *port = port_of(&bound);
    return fd;
}

TEST(port_without_a_listener_fails_the_endpoint, SERVICE, .ranks = 1)
{
    uint16_t port;
    int fd = bind_socket(me, &port);
    ucs_status_t status = await_refusal(me, port);
    if (status != UCS_ERR_NOT_CONNECTED && status != UCS_ERR_UNREACHABLE)
        check_status(status, UCS_ERR_CONNECTION_RESET);
    check(strstr(take_output(), "Connection refused"));
    close(fd);
}

static void never_called(ucp_conn_request_h request, void *arg)
{
    (void)request, (void)arg;
    fail_test("a connection request arrived");
}

TEST(listener_needs_a_free_port_and_an_address, SERVICE, .ranks = 1)
{
    server *first = start_server(me);
    ucp_listener_params_t params = {
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = loopback_address(me, first->port),
        .conn_handler = {never_called, NULL},
    };
    ucp_listener_h second;
    check_status(ucp_listener_create(me->worker, &params, &second), UCS_ERR_BUSY);
    take_output();

    ucp_listener_destroy(first->listener);
    check_ok(ucp_listener_create(me->worker, &params, &second));
    ucp_listener_destroy(second);

    params.field_mask = UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    check_status(ucp_listener_create(me->worker, &params, &second), UCS_ERR_INVALID_PARAM);
    check(*take_output());
}

TEST(listener_outlasts_visitors_that_are_not_clients, SERVICE)
{
    if (me->rank == CLIENT) {
        uint16_t port = (uint16_t)hear_value(me, SERVER);
        ucs_sock_addr_t address = loopback_address(me, port);
        int visitors[3];
        for (size_t i = 0; i < LENGTH(visitors); i++) {
            visitors[i] = socket(me->variant->family, SOCK_STREAM | SOCK_CLOEXEC, 0);
            check(visitors[i] >= 0 && connect(visitors[i], address.addr, address.addrlen) == 0);
        }
        close(visitors[0]);
        check(write(visitors[1], pattern(KIB, 0), KIB) == (ssize_t)KIB);
        me->ep = dial(me, port, &me->failure);
        exchange(me, SMALL);
        barrier(me);
        close(visitors[1]);
        close(visitors[2]);
        return;
    }
    server *listening = start_server(me);
    tell_value(me, CLIENT, listening->port);
    me->ep = answer(me, next_request(me, listening), &me->failure);
    exchange(me, SMALL);
    settle(me);
    check_equal(listening->arrived, 1);
    ucp_listener_destroy(listening->listener);
    barrier(me);
    take_output();
}

static void await_disconnection(role *me, void *stream_receive)
{
    progress_until(me, me->failure.calls > 0);
    check_is_disconnection(me->failure.status);
    check_status(finish(me, stream_receive), me->failure.status);
    check(finish(me, ucp_tag_send_nbx(me->ep, NULL, 0, TAG, &no_options)) != UCS_OK);
    settle(me);
    check_equal(me->failure.calls, 1);
    close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
}

static void *post_stream_receive(role *me)
{
    size_t length;
    return ucp_stream_recv_nbx(me->ep, blank(SMALL), SMALL, &length, &no_options);
}

TEST(close_reaches_the_other_end_once, SERVICE)
{
    for (int i = 0; i < 4; i++) {
        int closer = i % 2;
        uint32_t flags = i / 2 ? UCP_EP_CLOSE_FLAG_FORCE : 0;
        note("rank %d closes with flags %u", closer, flags);
        connect_fully(me);
        void *pending = post_stream_receive(me);
        barrier(me);
        if (me->rank == closer) {
            close_endpoint(me, me->ep, flags);
            check_status(finish(me, pending), UCS_ERR_CANCELED);
        } else {
            await_disconnection(me, pending);
        }
        barrier(me);
        check_equal(me->failure.calls, me->rank != closer);
    }
}

TEST(orderly_close_delivers_its_data_to_an_idle_peer, SERVICE)
{
    connect_fully(me);
    idle_barrier(me);
    if (me->rank == CLIENT) {
        send_message(me, KIB, TAG + 5);
        close_endpoint(me, me->ep, 0);
    }
    idle_barrier(me);
    if (me->rank == SERVER) {
        expect_message(me, KIB, TAG + 5);
        progress_until(me, me->failure.calls > 0);
    }
}

TEST(both_ends_close_at_once, SERVICE, .apart = true)
{
    for (int round = 0; round < 10; round++) {
        connect_fully(me);
        idle_barrier(me);
        ucs_status_t status = finish(me, ucp_ep_close_nbx(me->ep, &no_options));
        me->ep = NULL;
        if (status != UCS_OK)
            check_is_disconnection(status);
        if (status != UCS_OK && me->variant->cuts) /* the peer went before this end could resend */
            take_line("lost the peer");
        barrier(me);
        check_equal(me->failure.calls, 0);
    }
}

TEST(death_reaches_the_other_end_once, SERVICE, .apart = true)
{
    connect_fully(me);
    void *pending = post_stream_receive(me);
    barrier(me);
    if (me->rank == CLIENT)
        kill_role(CLIENT);
    await_disconnection(me, pending);
    take_line("it has died");
}

TEST(client_may_die_before_it_is_accepted, SERVICE, .apart = true)
{
    if (me->rank == CLIENT) {
        me->ep = dial(me, (uint16_t)hear_value(me, SERVER), &me->failure);
        barrier(me);
        kill_role(CLIENT);
    }
    server *listening = start_server(me);
    tell_value(me, CLIENT, listening->port);
    ucp_conn_request_h request = next_request(me, listening);
    barrier(me);
    await_exit(CLIENT);
    settle(me);

    ucp_ep_params_t params = client_params(me, 0, &me->failure);
    params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                        UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.conn_request = request;
    ucp_ep_h ep;
    if (ucp_ep_create(me->worker, &params, &ep) == UCS_OK) {
        progress_until(me, me->failure.calls > 0);
        close_endpoint(me, ep, UCP_EP_CLOSE_FLAG_FORCE);
    }
    ucp_listener_destroy(listening->listener);
    take_output();
}

static void close_on_error(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    role *me = arg;
    record_failure(&me->failure, ep, status);
    void *request = ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FORCE);
    check(!UCS_PTR_IS_ERR(request));
    if (request)
        ucp_request_free(request);
    me->ep = NULL;
}

TEST(error_callback_may_close_its_endpoint, SERVICE)
{
    if (me->rank == CLIENT) {
        ucp_ep_params_t params = client_params(me, (uint16_t)hear_value(me, SERVER), NULL);
        params.err_handler = (ucp_err_handler_t){close_on_error, me};
        check_ok(ucp_ep_create(me->worker, &params, &me->ep));
    } else {
        connect_through_listener(me);
    }
    exchange(me, SMALL);
    barrier(me);
    if (me->rank == SERVER)
        close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
    progress_until(me, !me->ep);
    settle(me);
    check_equal(me->failure.calls, me->rank == CLIENT);
}

static void serve_in_handler(ucp_conn_request_h request, void *arg)
{
    role *me = arg;
    me->ep = answer(me, request, &me->failure);
    exchange(me, SMALL);
    exchange(me, LARGE);
}

TEST(connection_handler_may_wait_for_messages, SERVICE, .apart = true)
{
    if (me->rank == CLIENT) {
        me->ep = dial(me, (uint16_t)hear_value(me, SERVER), &me->failure);
        exchange(me, SMALL);
        exchange(me, LARGE);
        return;
    }
    ucp_listener_params_t params = {
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = loopback_address(me, 0),
        .conn_handler = {serve_in_handler, me},
    };
    ucp_listener_h listener;
    check_ok(ucp_listener_create(me->worker, &params, &listener));
    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    check_ok(ucp_listener_query(listener, &attr));
    tell_value(me, CLIENT, port_of(&attr.sockaddr));
    progress_until(me, me->ep);
    ucp_listener_destroy(listener);
}

/* The message is sent only once the callback has begun, and comes by another connection. */
static void receive_on_error(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    role *me = arg;
    record_failure(&me->failure, ep, status);
    tell_value(me, SERVER, LARGE);
    expect_message(me, LARGE, TAG + 2);
    close_endpoint(me, ep, UCP_EP_CLOSE_FLAG_FORCE);
}

TEST(error_callback_may_wait_for_messages, .unconnected = true, .apart = true)
{
    if (me->rank == CLIENT) {
        ucp_ep_params_t params = client_params(me, (uint16_t)hear_value(me, SERVER), NULL);
        params.err_handler = (ucp_err_handler_t){receive_on_error, me};
        check_ok(ucp_ep_create(me->worker, &params, &me->ep));
    } else {
        connect_through_listener(me);
    }
    exchange(me, SMALL);
    barrier(me);
    idle_barrier(me);
    if (me->rank == SERVER) {
        close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
        size_t size = hear_value(me, CLIENT);
        me->ep = connect_to(me, CLIENT);
        send_message(me, size, TAG + 2);
        return;
    }
    progress_until(me, !me->ep);
    settle(me);
    check_equal(me->failure.calls, 1);
    check_is_disconnection(me->failure.status);
}
