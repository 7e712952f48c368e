/* Descriptors and memory really run out: one operation fails with its cause, and nothing is lost.
 */
#include "messages.h"
#include "server.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    DESCRIPTOR_LIMIT = 128,
};

static const char out_of_descriptors[] = "Too many open files";

static int hoard[DESCRIPTOR_LIMIT], hoarded;

static rlim_t set_limit(int resource, rlim_t value)
{
    struct rlimit limit;
    check(getrlimit(resource, &limit) == 0);
    check(setrlimit(resource, &(struct rlimit){value, limit.rlim_max}) == 0);
    return limit.rlim_cur;
}

static void use_up_descriptors(void)
{
    set_limit(RLIMIT_NOFILE, DESCRIPTOR_LIMIT);
    for (int fd; (fd = dup(STDIN_FILENO)) >= 0;)
        hoard[hoarded++] = fd;
}

static void free_one_descriptor(void)
{
    check(hoarded > 0);
    close(hoard[--hoarded]);
}

static void free_descriptors(void)
{
    while (hoarded)
        free_one_descriptor();
}

static void check_is_shortage(ucs_status_t status)
{
    check_status(status, UCS_ERR_EXCEEDS_LIMIT);
    check_contains(take_output(), out_of_descriptors);
}

/* Fails at each point where the step needs a descriptor, until there are just enough. */
#define retry_with_one_more(step)                                                        \
    do {                                                                                 \
        use_up_descriptors();                                                            \
        check_is_shortage(step);                                                         \
        for (ucs_status_t status_; free_one_descriptor(), (status_ = (step)) != UCS_OK;) \
            check_is_shortage(status_);                                                  \
    } while (0)

static void await_output(role *me, const char *text)
{
    progress_until(me, strstr(take_output(), text));
}

/* Nothing is dialled until the first send. */
static void connect_lazily(role *me)
{
    me->ep = create_endpoint(me->worker, me->addresses[me->peer]);
}

TEST(creating_a_worker, .apart = true, .bare = true)
{
    me->context = create_context(UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP);
    retry_with_one_more(ucp_worker_create(me->context, &(ucp_worker_params_t){0}, &me->worker));
    free_descriptors();
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    exchange_typical_messages(me);
    check_transport(me->ep, me->variant->transport);
}

TEST(creating_an_endpoint, .apart = true, .unconnected = true, .peer_errors = true)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
                              .address = me->addresses[me->peer],
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER};
    if (me->rank == SENDER) {
        retry_with_one_more(ucp_ep_create(me->worker, &params, &me->ep));
        free_descriptors();
    }
    barrier(me);
    if (me->rank == RECEIVER)
        me->ep = connect_to(me, me->peer);
    exchange_typical_messages(me);
    check_transport(me->ep, me->variant->transport);
}

TEST(the_first_send, .apart = true, .unconnected = true)
{
    connect_lazily(me);
    if (me->rank == SENDER) {
        const void *payload = pattern(SMALL, TAG);
        retry_with_one_more(finish(me, ucp_tag_send_nbx(me->ep, payload, SMALL, TAG, &no_options)));
        free_descriptors();
    } else {
        expect_message(me, SMALL, TAG);
    }
    exchange_typical_messages(me);
    check(!ucp_tag_probe_nb(me->worker, 0, ANY, 0, &(ucp_tag_recv_info_t){0}));
    check_transport(me->ep, me->variant->transport);
}

/* Over TCP the peer waits for a descriptor. A link in shared memory does without. */
static void sit_out_shortage(role *me)
{
    if (me->variant->shares_memory)
        return;
    await_output(me, out_of_descriptors);
    settle(me);
    free_descriptors();
}

/* Shared memory takes two descriptors to accept, so one to spare runs short at a later point. */
static void receive_while_short(role *me, int spare)
{
    connect_lazily(me);
    if (me->rank == RECEIVER) {
        use_up_descriptors();
        while (spare--)
            free_one_descriptor();
    }
    barrier(me);
    if (me->rank == SENDER) {
        transfer sends[TYPICAL_SIZES];
        for (size_t i = 0; i < TYPICAL_SIZES; i++)
            sends[i] = start_send(me->ep, typical_sizes[i], TAG + i);
        for (size_t i = 0; i < TYPICAL_SIZES; i++)
            finish_send(me, sends[i]);
    } else {
        sit_out_shortage(me);
        for (size_t i = 0; i < TYPICAL_SIZES; i++)
            finish_receive(me, post_receive(me->worker, LARGE, 0, ANY), typical_sizes[i], TAG + i);
        free_descriptors();
    }
    check_transport(me->ep, me->variant->transport);
}

TEST(accepting_with_none_to_spare, .apart = true, .unconnected = true)
{
    receive_while_short(me, 0);
}

TEST(accepting_with_one_to_spare, .apart = true, .unconnected = true, .shared_memory = true)
{
    receive_while_short(me, 1);
}

TEST(a_sender_that_leaves_before_it_is_accepted, .apart = true, .unconnected = true)
{
    connect_lazily(me);
    if (me->rank == RECEIVER)
        use_up_descriptors();
    barrier(me);
    if (me->rank == SENDER) {
        send_message(me, SMALL, TAG);
        shut_down(me);
        leave(me);
    }
    await_exit(SENDER);
    sit_out_shortage(me);
    expect_message(me, SMALL, TAG);
    free_descriptors();
}

TEST(connected_peers_carry_on, .apart = true, .unconnected = true)
{
    connect_lazily(me);
    if (me->rank == SENDER)
        send_message(me, SMALL, TAG);
    else
        expect_message(me, SMALL, TAG);
    use_up_descriptors();
    exchange_typical_messages(me);
    free_descriptors();
}

static void never_called(ucp_conn_request_h request, void *arg)
{
    (void)request, (void)arg;
    fail_test("nobody has called");
}

TEST(creating_a_listener, .apart = true, .unconnected = true)
{
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                  UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .sockaddr = loopback_address(me, 0),
                                    .conn_handler.cb = never_called};
    ucp_listener_h listener;
    retry_with_one_more(ucp_listener_create(me->worker, &params, &listener));
    free_descriptors();
    ucp_listener_destroy(listener);
}

TEST(calling_a_listener, .apart = true, .unconnected = true)
{
    if (me->rank == SERVER) {
        server *listening = start_server(me);
        tell_value(me, CLIENT, listening->port);
        me->ep = answer(me, next_request(me, listening), &me->failure);
        ucp_listener_destroy(listening->listener);
    } else {
        ucp_ep_params_t params = client_params(me, (uint16_t)hear_value(me, SERVER), &me->failure);
        retry_with_one_more(ucp_ep_create(me->worker, &params, &me->ep));
    }
    exchange_typical_messages(me);
    free_descriptors();
    check_transport(me->ep, me->variant->transport);
    check_equal(me->failure.calls, 0);
}

TEST(being_called, .apart = true, .unconnected = true)
{
    if (me->rank == SERVER) {
        server *listening = start_server(me);
        use_up_descriptors();
        tell_value(me, CLIENT, listening->port);
        await_output(me, out_of_descriptors);
        free_one_descriptor();
        me->ep = answer(me, next_request(me, listening), &me->failure);
        check_transport(me->ep, "tcp"); /* the call's own socket is all that there is */
        expect_message(me, SMALL, TAG);
        free_descriptors();
        take_output(); /* more of the same */
        ucp_listener_destroy(listening->listener);
    } else {
        me->ep = dial(me, (uint16_t)hear_value(me, SERVER), &me->failure);
        send_message(me, SMALL, TAG);
    }
    exchange_typical_messages(me);
    check_equal(me->failure.calls, 0);
    idle_barrier(me);
    shut_down(me);
}

/* Memory */

/* Returns the old limit. */
static rlim_t leave_room_for(size_t bytes)
{
#ifdef HARNESS_SANITIZED
    skip_test("a sanitizer cannot run under a limit on its address space");
#endif
    char text[64] = "";
    int fd = open("/proc/self/statm", O_RDONLY);
    check(read(fd, text, sizeof text - 1) > 0);
    close(fd);
    return set_limit(RLIMIT_AS, strtoul(text, NULL, 10) * (size_t)getpagesize() + bytes);
}

TEST(allocating_a_region, .apart = true, .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .length = 64 * MIB,
                                   .flags = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_h region;
    rlim_t before = leave_room_for(MIB);
    check_status(ucp_mem_map(me->context, &params, &region), UCS_ERR_NO_MEMORY);
    set_limit(RLIMIT_AS, before);
    check_contains(take_output(), "cannot allocate");
    check_ok(ucp_mem_map(me->context, &params, &region));
    check_ok(ucp_mem_unmap(me->context, region));
}

TEST(a_message_with_nowhere_to_wait, .apart = true, .settings = {"UCX_RNDV_THRESH=inf"})
{
    const size_t size = 16 * MIB;
    if (me->rank == SENDER) {
        send_message(me, SMALL, TAG);
        barrier(me);
        transfer large = start_send(me->ep, size, TAG + 1);
        transfer next = start_send(me->ep, SMALL, TAG + 2);
        tell_value(me, RECEIVER, 0);
        finish_send(me, large);
        finish_send(me, next);
        return;
    }
    expect_message(me, SMALL, TAG);
    rlim_t before = leave_room_for(MIB);
    barrier(me);
    hear_value(me, SENDER);
    settle(me);
    check(!ucp_tag_probe_nb(me->worker, 0, ANY, 0, &(ucp_tag_recv_info_t){0}));
    set_limit(RLIMIT_AS, before);
    await_arrival(me, TAG + 2);
    expect_message(me, size, TAG + 1);
    expect_message(me, SMALL, TAG + 2);
}
