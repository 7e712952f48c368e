/*
 * What the library says. That it is silent when healthy is checked by every other test, since the
 * harness fails any that leaves output.
 */
#include "measure.h"
#include "messages.h"
#include "server.h"

#include <stdlib.h>
#include <string.h>
#include <ucs/debug/log_def.h>

#define VERBOSE .apart = true, .bare = true, .settings = {"UCX_LOG_LEVEL=info"}

/* Returns the output, having checked the line in which an endpoint names its choice. */
static const char *expect_choice(role *me)
{
    const char *output = take_output();
    if (me->variant->shares_memory) {
        check_contains(output, "uses shm");
    } else {
        check_contains(output, "uses tcp");
        check(strstr(output, "UCX_TLS") || strstr(output, "the peer chose"));
    }
    return output;
}

/* A worker's parting line counts the frames that each transport has brought. */
static void check_carrier(role *me)
{
    barrier(me);
    shut_down(me);
    check_contains(take_output(), me->variant->shares_memory ? " tcp=0" : " shm=0");
}

TEST(each_end_names_its_transport, VERBOSE, .peer_errors = true)
{
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    exchange_typical_messages(me);
    check_contains(expect_choice(me), "self: it is another worker");
    check_carrier(me);
}

TEST(so_does_an_end_that_was_called_first, VERBOSE)
{
    open_worker(me);
    exchange_addresses(me);
    if (me->rank == RECEIVER)
        expect_message(me, SMALL, TAG);
    me->ep = connect_to(me, me->peer);
    if (me->rank == SENDER)
        send_message(me, SMALL, TAG);
    exchange_typical_messages(me);
    expect_choice(me);
    check_carrier(me);
}

TEST(so_do_a_client_and_a_server, VERBOSE)
{
    open_worker(me);
    connect_through_listener(me);
    exchange_typical_messages(me);
    expect_choice(me);
    check_carrier(me);
}

TEST(a_death_takes_one_line_that_names_the_peer, .apart = true, .peer_errors = true)
{
    exchange_typical_messages(me);
    barrier(me);
    if (me->rank == RECEIVER) {
        await_arrival(me, TAG + 9);
        kill_role(RECEIVER);
    }
    void *requests[10];
    for (size_t i = 0; i < LENGTH(requests); i++)
        requests[i] = ucp_tag_send_sync_nbx(me->ep, "", 1, TAG + i, &no_options);
    for (size_t i = 0; i < LENGTH(requests); i++)
        check(finish(me, requests[i]) != UCS_OK);
    progress_until(me, me->failure.calls);

    char name[32] = "127.0.0.1:";
    if (me->variant->shares_memory)
        snprintf(name, sizeof name, "process %d", pid_of(RECEIVER));
    take_line(name);
}

TEST(a_peer_that_leaves_in_good_order_takes_none, .apart = true, .peer_errors = true)
{
    exchange_typical_messages(me);
    barrier(me);
    if (me->rank == RECEIVER)
        shut_down(me);
    else
        progress_until(me, me->failure.calls);
    check_text(take_output(), "");
}

/* With no error callback, nothing else would say why. */
TEST(a_first_send_to_a_peer_that_has_left_takes_one, .apart = true, .unconnected = true)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
                              .address = me->addresses[me->peer],
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER};
    ucp_ep_h ep = NULL;
    if (me->rank == SENDER)
        check_ok(ucp_ep_create(me->worker, &params, &ep));
    settle_together(me, 3);
    idle_barrier(me);
    if (me->rank == RECEIVER)
        leave(me);
    await_exit(RECEIVER);
    check(finish(me, ucp_tag_send_nbx(ep, "", 1, TAG, &no_options)) != UCS_OK);
    take_line("closed the connection or exited");
    settle(me);
    check(finish(me, ucp_tag_send_nbx(ep, "", 1, TAG, &no_options)) != UCS_OK);
}

TEST(a_call_to_nobody_names_the_address_and_what_to_check, .apart = true, .unconnected = true)
{
    if (me->rank != CLIENT)
        return;
    server *gone = start_server(me);
    ucp_listener_destroy(gone->listener);
    dial(me, gone->port, &me->failure);
    progress_until(me, me->failure.calls);

    char address[32];
    snprintf(address, sizeof address, "127.0.0.1:%u", gone->port);
    const char *line = take_line(address);
    check_contains(line, "refused");
    check_contains(line, "check that");
}

static void choose_different_transports(role *me)
{
    setenv("UCX_TLS", me->rank == 0 ? "tcp" : "posix", 1);
}

TEST(no_common_transport_names_the_setting, .apart = true, .unconnected = true,
     .setup = choose_different_transports)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = me->addresses[me->peer]};
    ucp_ep_h ep;
    check_status(ucp_ep_create(me->worker, &params, &ep), UCS_ERR_UNREACHABLE);
    char name[32];
    snprintf(name, sizeof name, "process %d", pid_of(me->peer));
    check_contains(take_line(name), "UCX_TLS");
}

/* UCC before 1.6 and ucxx compare a line with a level of their own, and then call this. */
TEST(a_clients_line_is_written_whatever_the_level, .apart = true)
{
    ucs_log_component_config_t component = {.log_level = UCS_LOG_LEVEL_DEBUG, .name = "CLIENT"};
    ucs_log_dispatch("src/client.c", 7, "main", UCS_LOG_LEVEL_DEBUG, &component, "%d%%", 42);
    take_line("DEBUG: CLIENT client.c:7: 42%\n");
}
