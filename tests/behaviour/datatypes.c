/* Contiguous, vector and generic data, in every pairing. */
#include "layout.h"
#include "messages.h"

static const size_t element_counts[] = {0, 1, 9, 700, 6000, 100000};

static ucs_status_ptr_t send_layout(ucp_ep_h ep, const layout *data, bool synchronous)
{
    ucp_request_param_t param = with_layout(no_options, data);
    return (synchronous ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx)(ep, data->buffer, data->count,
                                                                    TAG, &param);
}

static ucs_status_ptr_t receive_layout(role *me, const layout *data, completion *done)
{
    ucp_request_param_t param = with_layout(record_receive(done), data);
    return ucp_tag_recv_nbx(me->worker, data->buffer, data->count, TAG, EXACT, &param);
}

typedef struct {
    layout_kind from, to;
    size_t size, capacity;
    bool unexpected, synchronous;
} pairing;

static void receive_pairing(role *me, pairing pair)
{
    layout *data = blank_layout(pair.to, pair.capacity);
    if (pair.unexpected) {
        barrier(me);
        await_arrival(me, TAG);
    }
    completion done;
    ucs_status_ptr_t request = receive_layout(me, data, &done);
    if (!pair.unexpected)
        barrier(me);

    bool fits = pair.size <= pair.capacity;
    check_status(finish(me, request), fits ? UCS_OK : UCS_ERR_MESSAGE_TRUNCATED);
    check_equal(done.info.length, pair.size);
    if (fits)
        check_layout(data, pair.size, pair.size);
    retire_layout(data);
}

static void pass(role *me, pairing pair)
{
    note("%s of %zu bytes to %s of %zu%s", layout_names[pair.from], pair.size,
         layout_names[pair.to], pair.capacity, pair.unexpected ? ", unexpected" : "");
    if (me->rank == RECEIVER) {
        receive_pairing(me, pair);
        return;
    }
    layout *data = pattern_layout(pair.from, pair.size, pair.size);
    barrier(me);
    await(me, send_layout(me->ep, data, pair.synchronous));
    retire_layout(data);
}

/* The receiver has room for `spare` more elements than are sent. */
static void pass_all_pairings(role *me, pairing pair, int spare)
{
    for (size_t i = spare < 0; i < LENGTH(element_counts); i++) {
        pair.size = element_counts[i] * ELEMENT;
        pair.capacity = (element_counts[i] + spare) * ELEMENT;
        for (pair.from = 0; pair.from < LAYOUT_KINDS; pair.from++)
            for (pair.to = 0; pair.to < LAYOUT_KINDS; pair.to++)
                pass(me, pair);
    }
}

TEST(pairings_expected)
{
    pass_all_pairings(me, (pairing){0}, 0);
}

TEST(pairings_unexpected)
{
    pass_all_pairings(me, (pairing){.unexpected = true}, 0);
}

TEST(pairings_synchronous_with_room_to_spare)
{
    pass_all_pairings(me, (pairing){.synchronous = true}, 30);
}

TEST(pairings_truncated)
{
    pass_all_pairings(me, (pairing){0}, -1);
    pass_all_pairings(me, (pairing){.unexpected = true}, -1);
}

TEST(pairings_with_early_rendezvous, .settings = {"UCX_RNDV_THRESH=1"})
{
    pass_all_pairings(me, (pairing){.unexpected = true}, 1);
}

TEST(pairings_without_rendezvous, .settings = {"UCX_RNDV_THRESH=inf"})
{
    pass_all_pairings(me, (pairing){0}, 0);
    pass_all_pairings(me, (pairing){.unexpected = true}, 0);
}

/* A send that finds the link full must resume packing where it stopped, and not start again. */
TEST(layouts_survive_a_backlog)
{
    enum {
        COUNT = 600,
        SIZE = 1500 * ELEMENT
    };
    layout *data[COUNT];
    ucs_status_ptr_t requests[COUNT];
    if (me->rank == SENDER) {
        for (size_t i = 0; i < COUNT; i++) {
            data[i] = pattern_layout(i % LAYOUT_KINDS, SIZE, i);
            requests[i] = send_layout(me->ep, data[i], false);
        }
        idle_barrier(me);
        for (size_t i = 0; i < COUNT; i++) {
            await(me, requests[i]);
            retire_layout(data[i]);
        }
        return;
    }
    idle_barrier(me);
    for (size_t i = 0; i < COUNT; i++) {
        completion done;
        layout *into = blank_layout(i / LAYOUT_KINDS % LAYOUT_KINDS, SIZE);
        await(me, receive_layout(me, into, &done));
        check_layout(into, SIZE, i);
        retire_layout(into);
    }
}

/* The kernel takes at most 1,024 pieces in one call. */
TEST(vector_of_very_many_pieces)
{
    enum {
        SIZE = 3 * 5 * 64 * 1024
    };
    size_t piece = me->rank == SENDER ? 3 * 16 : 5 * 16, count = SIZE / piece;
    char *flat = me->rank == SENDER ? pattern(SIZE, TAG) : blank(SIZE);
    ucp_dt_iov_t *pieces = scratch(count * sizeof *pieces);
    for (size_t i = 0; i < count; i++)
        pieces[i] = (ucp_dt_iov_t){flat + i * piece, piece};

    layout data = {.buffer = pieces, .count = count, .datatype = ucp_dt_make_iov()};
    completion done;
    await(me, me->rank == SENDER ? send_layout(me->ep, &data, false)
                                 : receive_layout(me, &data, &done));
    check_pattern(flat, SIZE, TAG);
}

TEST(empty_vectors_and_elements)
{
    char byte = 0;
    const layout empties[] = {
        {.buffer = &byte, .count = 0, .datatype = ucp_dt_make_iov()},
        {.buffer = &byte, .count = 5, .datatype = ucp_dt_make_contig(0)},
        {.buffer = &byte, .count = 0, .datatype = ucp_dt_make_contig(8)},
    };
    for (size_t i = 0; i < LENGTH(empties); i++) {
        if (me->rank == SENDER) {
            await(me, send_layout(me->ep, &empties[i], false));
            continue;
        }
        completion done;
        await(me, receive_layout(me, &empties[i], &done));
        check_equal(done.info.length, 0);
    }
}

TEST(cancelled_receive_finishes_its_type, .ranks = 1)
{
    layout *data = blank_layout(GENERIC, 10 * ELEMENT);
    completion done;
    ucs_status_ptr_t request = receive_layout(me, data, &done);
    ucp_request_cancel(me->worker, request);
    retire_layout(data);
    check_status(finish(me, request), UCS_ERR_CANCELED);
}

TEST(probed_message_unpacks_into_any_layout)
{
    for (size_t i = 0; i < LENGTH(element_counts) * LAYOUT_KINDS; i++) {
        size_t size = element_counts[i / LAYOUT_KINDS] * ELEMENT;
        if (me->rank == SENDER) {
            send_message(me, size, TAG);
            continue;
        }
        ucp_tag_recv_info_t info;
        ucp_tag_message_h message;
        progress_until(me, message = ucp_tag_probe_nb(me->worker, TAG, EXACT, 1, &info));
        layout *data = blank_layout(i % LAYOUT_KINDS, size);
        await(me, ucp_tag_msg_recv_nb(me->worker, data->buffer, data->count, data->datatype,
                                      message, ignore_receive));
        check_layout(data, size, TAG);
        retire_layout(data);
    }
}

TEST(finish_may_destroy_its_type)
{
    for (size_t i = 0; i < LENGTH(element_counts); i++) {
        size_t size = element_counts[i] * ELEMENT;
        layout *data =
            me->rank == SENDER ? pattern_layout(GENERIC, size, i) : blank_layout(GENERIC, size);
        data->destroy_on_finish = true;
        completion done;
        await(me, me->rank == SENDER ? send_layout(me->ep, data, false)
                                     : receive_layout(me, data, &done));
        check_layout(data, size, i);
        retire_layout(data);
    }
}

static void fail_to_unpack(role *me, ucs_status_t answer, ucs_status_t expected)
{
    for (size_t i = 1; i < LENGTH(element_counts); i++) {
        size_t size = element_counts[i] * ELEMENT;
        note("%zu bytes", size);
        if (me->rank == SENDER) {
            send_message(me, size, TAG);
            send_message(me, SMALL, TAG + 1);
            continue;
        }
        layout *data = blank_layout(GENERIC, size);
        data->unpack_error = answer;
        completion done;
        check_status(finish(me, receive_layout(me, data, &done)), expected);
        retire_layout(data);
        expect_message(me, SMALL, TAG + 1);
    }
}

TEST(unpack_error_fails_only_that_receive)
{
    fail_to_unpack(me, UCS_ERR_MESSAGE_TRUNCATED, UCS_ERR_MESSAGE_TRUNCATED);
}

TEST(unpack_cannot_leave_a_receive_in_progress)
{
    fail_to_unpack(me, UCS_INPROGRESS, UCS_ERR_INVALID_PARAM);
    if (me->rank != SENDER)
        check_contains(take_output(), "unpack returned UCS_INPROGRESS");
}

TEST(query_gives_the_packed_size, .ranks = 1)
{
    for (layout_kind kind = 0; kind < LAYOUT_KINDS; kind++) {
        layout *data = blank_layout(kind, 700 * ELEMENT);
        ucp_datatype_attr_t attr = {
            .field_mask = UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE | UCP_DATATYPE_ATTR_FIELD_BUFFER |
                          UCP_DATATYPE_ATTR_FIELD_COUNT,
            .buffer = data->buffer,
            .count = data->count,
        };
        check_ok(ucp_dt_query(data->datatype, &attr));
        check_equal(attr.packed_size, data->size);
        retire_layout(data);
    }
}
