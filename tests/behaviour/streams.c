/* Byte streams between paired endpoints. */
#include "layout.h"
#include "messages.h"

#include <string.h>

#define STREAM .features = UCP_FEATURE_STREAM
#define PAIR STREAM, .apart = true

static const ucp_request_param_t wait_all = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                             .flags = UCP_STREAM_RECV_FLAG_WAITALL};

static void write_stream(role *me, ucp_ep_h ep, const void *data, size_t size)
{
    await(me, ucp_stream_send_nbx(ep, data, size, &no_options));
}

/* Returns the length, which comes by one route or the other. */
static size_t finish_read(role *me, void *request, const size_t *immediate)
{
    if (!request)
        return *immediate;
    check(UCS_PTR_IS_PTR(request));
    size_t length;
    progress_until(me, !is_pending(request));
    check_ok(ucp_stream_recv_request_test(request, &length));
    ucp_request_free(request);
    return length;
}

static size_t read_stream(role *me, ucp_ep_h ep, void *data, size_t size,
                          const ucp_request_param_t *param)
{
    size_t length;
    return finish_read(me, ucp_stream_recv_nbx(ep, data, size, &length, param), &length);
}

static void expect_stream(role *me, ucp_ep_h ep, size_t size, uint64_t seed)
{
    void *buffer = guarded(size);
    check_equal(read_stream(me, ep, buffer, size, &wait_all), size);
    check_pattern(buffer, size, seed);
}

TEST(sizes_in_both_directions, PAIR)
{
    for (size_t i = 1; i < TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i];
        void *sending = ucp_stream_send_nbx(me->ep, pattern(size, me->rank), size, &no_options);
        expect_stream(me, me->ep, size, me->peer);
        await(me, sending);
    }
}

static size_t random_piece(uint64_t *state, size_t left)
{
    size_t size = 1 + random_below(state, 1UL << random_below(state, 19));
    return size < left ? size : left;
}

/* Reads in one of three ways, and returns how much it got. */
static size_t read_somehow(role *me, char *into, size_t size, size_t left, uint64_t way)
{
    if (way == 0) {
        check_equal(read_stream(me, me->ep, into, size, &wait_all), size);
        return size;
    }
    if (way == 1) {
        size_t length = read_stream(me, me->ep, into, size, &no_options);
        check(length > 0 && length <= size);
        return length;
    }
    void *data;
    size_t length;
    progress_until(me, data = ucp_stream_recv_data_nb(me->ep, &length));
    check(UCS_PTR_IS_PTR(data) && length > 0 && length <= left);
    memcpy(into, data, length);
    ucp_stream_data_release(me->ep, data);
    return length;
}

TEST(boundaries_do_not_matter, PAIR)
{
    const size_t total = 12 * MIB;
    uint64_t state = 1 + me->rank;
    char *data = me->rank == SENDER ? pattern(total, 0) : blank(total);
    for (size_t offset = 0; offset < total;) {
        size_t size = random_piece(&state, total - offset);
        if (me->rank == SENDER)
            write_stream(me, me->ep, data + offset, size);
        else
            size = read_somehow(me, data + offset, size, total - offset, random_below(&state, 3));
        offset += size;
    }
    check_pattern(data, total, 0);
}

TEST(wait_all_waits_and_plain_receive_does_not, PAIR)
{
    if (me->rank == SENDER) {
        const char *data = pattern(100, 0);
        write_stream(me, me->ep, data, 0);
        write_stream(me, me->ep, data, 60);
        barrier(me);
        barrier(me);
        write_stream(me, me->ep, data + 60, 40);
        return;
    }
    char *buffer = blank(KIB);
    size_t length;
    completion done;
    ucp_request_param_t param = record_length(&done);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    param.flags = UCP_STREAM_RECV_FLAG_WAITALL;
    void *request = ucp_stream_recv_nbx(me->ep, buffer, 80, &length, &param);
    barrier(me);
    settle(me);
    check(is_pending(request));
    barrier(me);
    check_equal(finish_read(me, request, &length), 80);
    check_equal(done.calls, 1);
    check_equal(done.info.length, 80);
    check_equal(read_stream(me, me->ep, buffer + 80, KIB - 80, &no_options), 20);
    check_pattern(buffer, 100, 0);
    check(!ucp_stream_recv_data_nb(me->ep, &length));
}

TEST(posted_receives_fill_in_order, PAIR)
{
    enum {
        PIECES = 20,
        PIECE = 5000
    };
    if (me->rank == SENDER) {
        barrier(me);
        write_stream(me, me->ep, pattern(PIECES * PIECE, 0), PIECES * PIECE);
        return;
    }
    char *buffer = blank(PIECES * PIECE);
    void *requests[PIECES];
    size_t length;
    for (size_t i = 0; i < PIECES; i++)
        requests[i] = ucp_stream_recv_nbx(me->ep, buffer + i * PIECE, PIECE, &length, &wait_all);
    barrier(me);
    for (size_t i = 0; i < PIECES; i++)
        check_equal(finish_read(me, requests[i], &length), PIECE);
    check_pattern(buffer, PIECES * PIECE, 0);
}

static void ignore_stream(void *request, ucs_status_t status, size_t length)
{
    (void)request, (void)status, (void)length;
}

TEST(plain_receive_ends_on_a_whole_element, PAIR)
{
    if (me->rank == SENDER) {
        const char *data = pattern(32, 0);
        barrier(me);
        await(me, ucp_stream_send_nb(me->ep, data, 13, BYTES, ignore_send, 0));
        await(me, ucp_stream_send_nb(me->ep, data + 13, 19, BYTES, ignore_send, 0));
        return;
    }
    char *buffer = blank(64);
    for (size_t total = 0, length; total < 32; total += length) {
        void *request = ucp_stream_recv_nb(me->ep, buffer + total, (64 - total) / 8,
                                           ucp_dt_make_contig(8), ignore_stream, &length, 0);
        if (total == 0)
            barrier(me);
        length = finish_read(me, request, &length);
        check(length > 0 && length % 8 == 0);
    }
    check_pattern(buffer, 32, 0);
}

TEST(layouts, PAIR)
{
    const size_t size = 9000 * ELEMENT;
    for (int i = 0; i < LAYOUT_KINDS * GENERIC; i++) {
        layout *data = me->rank == SENDER ? pattern_layout(i % LAYOUT_KINDS, size, i)
                                          : blank_layout(i / LAYOUT_KINDS, size);
        ucp_request_param_t param = with_layout(me->rank == SENDER ? no_options : wait_all, data);
        if (me->rank == SENDER)
            await(me, ucp_stream_send_nbx(me->ep, data->buffer, data->count, &param));
        else
            check_equal(read_stream(me, me->ep, data->buffer, data->count, &param), size);
        check_layout(data, size, i);
        retire_layout(data);
    }
}

TEST(data_waits_for_an_endpoint_created_later, PAIR, .unconnected = true)
{
    if (me->rank == SENDER) {
        me->ep = connect_to(me, RECEIVER);
        write_stream(me, me->ep, pattern(MEDIUM, 0), MEDIUM);
        barrier(me);
        return;
    }
    barrier(me);
    settle(me);
    me->ep = connect_to(me, SENDER);
    expect_stream(me, me->ep, MEDIUM, 0);
}

static ucp_ep_h connect_with(role *me, unsigned flags, void *user_data)
{
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_USER_DATA |
                      UCP_EP_PARAM_FIELD_FLAGS,
        .address = me->addresses[me->peer],
        .flags = flags,
        .user_data = user_data,
    };
    ucp_ep_h ep;
    check_ok(ucp_ep_create(me->worker, &params, &ep));
    return ep;
}

/* The nth endpoint on one side is paired with the nth on the other. */
TEST(poll_names_the_endpoints_that_have_data, PAIR, .unconnected = true)
{
    ucp_ep_h eps[6];
    for (size_t i = 0; i < LENGTH(eps); i++)
        eps[i] = connect_with(me, 0, &eps[i]);
    ucp_stream_poll_ep_t ready[2];
    check_equal(ucp_stream_worker_poll(me->worker, ready, LENGTH(ready), 0), 0);
    barrier(me);

    for (size_t i = 1; i < LENGTH(eps) && me->rank == SENDER; i += 2)
        write_stream(me, eps[i], pattern(SMALL, i), SMALL);
    for (unsigned seen = 0; seen != 0x2a && me->rank == RECEIVER; progress(me)) {
        ssize_t count = ucp_stream_worker_poll(me->worker, ready, LENGTH(ready), 0);
        check(count >= 0 && count <= (ssize_t)LENGTH(ready));
        for (ssize_t i = 0; i < count; i++) {
            size_t index = (size_t)((ucp_ep_h *)ready[i].user_data - eps);
            check(index % 2 == 1 && ready[i].ep == eps[index]);
            expect_stream(me, ready[i].ep, SMALL, index);
            seen |= 1U << index;
        }
    }
    check_equal(ucp_stream_worker_poll(me->worker, ready, LENGTH(ready), 0), 0);
    barrier(me);
    for (size_t i = 0; i < LENGTH(eps); i++)
        close_endpoint(me, eps[i], 0);
}

TEST(endpoint_to_self_loops_back, STREAM, .ranks = 1)
{
    write_stream(me, me->ep, pattern(MEDIUM, 0), MEDIUM);
    expect_stream(me, me->ep, MEDIUM, 0);
}

/* Such an endpoint connects while it is being created. */
TEST(endpoint_to_self_loops_back_with_error_handling, STREAM, .ranks = 1, .peer_errors = true)
{
    for (size_t i = 1; i < TYPICAL_SIZES; i++) {
        write_stream(me, me->ep, pattern(typical_sizes[i], i), typical_sizes[i]);
        settle(me);
        expect_stream(me, me->ep, typical_sizes[i], i);
    }
    check_equal(me->failure.calls, 0);
}

TEST(no_loopback_pairs_two_endpoints_to_self, STREAM, .ranks = 1, .unconnected = true)
{
    ucp_ep_h first = connect_with(me, UCP_EP_PARAMS_FLAGS_NO_LOOPBACK, NULL);
    ucp_ep_h second = connect_with(me, UCP_EP_PARAMS_FLAGS_NO_LOOPBACK, NULL);
    write_stream(me, first, pattern(SMALL, 1), SMALL);
    write_stream(me, second, pattern(SMALL, 2), SMALL);
    expect_stream(me, first, SMALL, 2);
    expect_stream(me, second, SMALL, 1);
    close_endpoint(me, first, 0);
    close_endpoint(me, second, 0);
}

TEST(close_cancels_a_pending_receive, STREAM)
{
    completion done;
    ucp_request_param_t param = record_length(&done);
    size_t length;
    void *request = ucp_stream_recv_nbx(me->ep, blank(SMALL), SMALL, &length, &param);
    char text[256];
    ucp_request_attr_t attr = {
        .field_mask = UCP_REQUEST_ATTR_FIELD_INFO_STRING | UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
        .debug_string = text,
        .debug_string_size = sizeof text,
    };
    check_ok(ucp_request_query(request, &attr));
    check_contains(text, "no debug info");

    ucp_request_cancel(me->worker, request); /* the bindings try this first */
    barrier(me);
    close_endpoint(me, me->ep, 0);
    check_status(finish(me, request), UCS_ERR_CANCELED);
    check_equal(done.calls, 1);
}

TEST(close_discards_unread_data, PAIR)
{
    write_stream(me, me->ep, pattern(MEDIUM, 0), MEDIUM);
    expect_stream(me, me->ep, SMALL, 0);
    barrier(me);
    close_endpoint(me, me->ep, 0);
    ucp_stream_poll_ep_t ready;
    check_equal(ucp_stream_worker_poll(me->worker, &ready, 1, 0), 0);
}
