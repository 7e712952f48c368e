/* Connections come and go by the thousand, and a listener comes back on its port. */
#include "measure.h"
#include "messages.h"
#include "server.h"
#include "sleep.h"

#define CHURNING                                                             \
    .apart = true, .unconnected = true, .peer_errors = true, .seconds = 120, \
    .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP

enum {
    WARM_UP = 100,
    CONNECTIONS = 2000
};

/* Room for pools to reach their working size, but not for 32 bytes a connection. */
#define HEAP_SLACK (60 * KIB)

/* A worker remembers every worker that it has made an endpoint to, as docs/failures.md says. */
#define BYTES_PER_KNOWN_WORKER ((size_t)128)

static void churn(role *me, void (*connect_once)(role *me, int round), size_t new_workers)
{
    footprint before = measure_footprint();
    for (int round = 0; round < WARM_UP + CONNECTIONS; round++) {
        note("round %d", round);
        if (round == WARM_UP)
            before.heap = measure_footprint().heap;
        if (round % 100 == 0)
            check(count_descriptors() < before.descriptors + 32);
        me->failure = (failure){0};
        connect_once(me, round);
    }
    barrier(me);
    await_footprint(me, before);
    size_t heap = measure_footprint().heap;
    if (heap > before.heap + HEAP_SLACK + new_workers * BYTES_PER_KNOWN_WORKER)
        fail_test("the heap has grown from %zu bytes to %zu", before.heap, heap);
}

/* Sleeping is the quickest way to notice a new connection, and spares the processor. */
static void sleep_for_message(role *me)
{
    ucp_tag_recv_info_t info;
    sleep_until(me, ucp_tag_probe_nb(me->worker, TAG, EXACT, 0, &info));
}

static void take_message(role *me)
{
    sleep_for_message(me);
    expect_message(me, SMALL, TAG);
}

static void converse(role *me, ucp_ep_h ep)
{
    transfer sending = start_send(ep, SMALL, TAG);
    take_message(me);
    finish_send(me, sending);
}

static uint32_t close_flags(int round)
{
    return round % 2 ? UCP_EP_CLOSE_FLAG_FORCE : 0;
}

static server *listening;
static ucp_ep_params_t call;

static void through_listener(role *me, int round)
{
    ucp_ep_h ep;
    if (me->rank == CLIENT) {
        check_ok(ucp_ep_create(me->worker, &call, &ep));
        converse(me, ep);
        close_endpoint(me, ep, close_flags(round));
        return;
    }
    sleep_until(me, listening->arrived);
    ucp_conn_request_h request = next_request(me, listening);
    listening->arrived = listening->taken = 0;
    ep = answer(me, request, &me->failure);
    converse(me, ep);
    sleep_until(me, me->failure.calls);
    close_endpoint(me, ep, UCP_EP_CLOSE_FLAG_FORCE);
}

TEST(through_a_listener, CHURNING)
{
    if (me->rank == SERVER) {
        listening = start_server(me);
        tell_value(me, CLIENT, listening->port);
    } else {
        call = client_params(me, (uint16_t)hear_value(me, SERVER), &me->failure);
    }
    churn(me, through_listener, 0);
}

static void both_by_address(role *me, int round)
{
    ucp_ep_h ep = connect_to(me, me->peer);
    converse(me, ep);
    barrier(me);
    close_endpoint(me, ep, close_flags(round));
}

TEST(both_ends_connect_by_address, CHURNING)
{
    churn(me, both_by_address, 0);
}

static void one_by_address(role *me, int round)
{
    if (me->rank == RECEIVER) {
        take_message(me);
        return;
    }
    ucp_ep_h ep = connect_to(me, RECEIVER);
    finish_send(me, start_sync_send(ep, SMALL, TAG));
    close_endpoint(me, ep, close_flags(round));
}

TEST(one_end_connects_by_address, CHURNING)
{
    churn(me, one_by_address, 0);
}

/* As a service does whose clients send their address with their question. */
static void from_new_worker(role *me, int round)
{
    static char address[4096];
    if (me->rank == SERVER) {
        sleep_for_message(me);
        await(me, ucp_tag_recv_nbx(me->worker, address, sizeof address, TAG, EXACT, &no_options));
        ucp_ep_h ep = create_endpoint(me->worker, (const ucp_address_t *)address);
        finish_send(me, start_sync_send(ep, SMALL, TAG));
        barrier(me);
        close_endpoint(me, ep, close_flags(round));
        return;
    }
    role client = *me;
    client.worker = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
    ucp_address_t *own;
    size_t length;
    check_ok(ucp_worker_get_address(client.worker, &own, &length));
    await(&client, ucp_tag_send_nbx(connect_to(&client, SERVER), own, length, TAG, &no_options));
    ucp_worker_release_address(client.worker, own);
    take_message(&client);
    barrier(&client);
    ucp_worker_destroy(client.worker);
}

TEST(each_client_is_a_new_worker, CHURNING)
{
    churn(me, from_new_worker, me->rank == SERVER ? CONNECTIONS : 0);
}

/* The server closes first, which leaves its port with connections in TIME_WAIT. */
TEST(a_listener_restarts_on_its_port, CHURNING)
{
    uint16_t port = 0;
    for (int round = 0; round < 20; round++) {
        me->failure = (failure){0};
        if (me->rank == CLIENT) {
            me->ep = dial(me, (uint16_t)hear_value(me, SERVER), &me->failure);
            converse(me, me->ep);
            barrier(me);
            sleep_until(me, me->failure.calls);
            close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
            continue;
        }
        listening = start_server_at(me, loopback_address(me, port));
        tell_value(me, CLIENT, port = listening->port);
        ucp_ep_h ep = answer(me, next_request(me, listening), &me->failure);
        ucp_listener_destroy(listening->listener);
        start_server_at(me, loopback_address(me, port)); /* beside a live connection */
        converse(me, ep);
        barrier(me);
        role old = *me;
        open_worker(me); /* first, or the kernel might give the listener's port to this worker */
        shut_down(&old);
    }
}

TEST(a_killed_servers_port_can_be_had_at_once, CHURNING)
{
    if (me->rank == SERVER) {
        listening = start_server(me);
        tell_value(me, CLIENT, listening->port);
        converse(me, answer(me, next_request(me, listening), &me->failure));
        barrier(me);
        kill_role(SERVER);
    }
    uint16_t port = (uint16_t)hear_value(me, SERVER);
    converse(me, dial(me, port, &me->failure));
    barrier(me);
    await_exit(SERVER);
    check_equal(start_server_at(me, loopback_address(me, port))->port, port);
}
