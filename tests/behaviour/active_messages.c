/* Active messages, through both interfaces. */
#include "inbox.h"
#include "layout.h"

#include <string.h>

#define AM .features = UCP_FEATURE_AM

enum {
    ID = 1,
    OTHER_ID = 0,
    HEADER = 24
};

static inbox *receiver_inbox(role *me)
{
    inbox *box = me->rank == RECEIVER ? open_inbox(me, ID) : NULL;
    barrier(me);
    return box;
}

/* Returns the letter to the receiver, and null to the sender, which has no inbox. */
static const letter *pass(role *me, inbox *box, size_t header, size_t size, uint32_t flags)
{
    note("header of %zu, %zu bytes, flags %#x", header, size, flags);
    if (box)
        return expect_letter(me, box, header, size);
    await(me, start_letter(me->ep, ID, header, size, flags));
    return NULL;
}

TEST(sizes, AM)
{
    inbox *box = receiver_inbox(me);
    for (int power = 0; power <= 22; power++)
        for (size_t size = (1UL << power) - 1; size <= (1UL << power) + 1; size++)
            pass(me, box, size % 2 ? HEADER : 0, size, 0);
}

static size_t longest_header(role *me)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    check_ok(ucp_worker_query(me->worker, &attr));
    return attr.max_am_header;
}

/* MPICH keeps the limit in an int, and derives its own eager limit from it. */
TEST(headers_up_to_the_limit, AM)
{
    size_t limit = longest_header(me);
    check(limit >= KIB && limit <= MIB);
    const size_t headers[] = {1, 7, 100, limit - 1, limit};
    inbox *box = receiver_inbox(me);
    for (size_t h = 0; h < LENGTH(headers); h++)
        for (size_t i = 0; i < TYPICAL_SIZES; i++)
            pass(me, box, headers[h], typical_sizes[i], 0);
}

TEST(oversized_header_is_refused, AM, .ranks = 1)
{
    check_status(finish(me, start_letter(me->ep, ID, longest_header(me) + 1, 0, 0)),
                 UCS_ERR_INVALID_PARAM);
    check(*take_output());
}

TEST(forced_eager_at_every_size, AM, .settings = {"UCX_RNDV_THRESH=1"})
{
    inbox *box = receiver_inbox(me);
    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        const letter *got = pass(me, box, 0, typical_sizes[i], UCP_AM_SEND_FLAG_EAGER);
        check(!got || !is_rendezvous(got));
    }
}

TEST(forced_rendezvous_at_every_size, AM, .settings = {"UCX_RNDV_THRESH=inf"})
{
    inbox *box = receiver_inbox(me);
    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        const letter *got = pass(me, box, HEADER, typical_sizes[i], UCP_AM_SEND_FLAG_RNDV);
        check(!got || is_rendezvous(got));
    }
}

TEST(rendezvous_starts_exactly_at_the_threshold, AM, .settings = {"UCX_RNDV_THRESH=8192"})
{
    inbox *box = receiver_inbox(me);
    for (size_t size = 8191; size <= 8193; size++) {
        const letter *got = pass(me, box, 0, size, UCP_AM_SEND_FLAG_REPLY);
        check(!got || is_rendezvous(got) == (size >= 8192));
    }
}

TEST(copied_header_may_be_overwritten_at_once, AM)
{
    enum {
        COUNT = 400
    };
    inbox *box = receiver_inbox(me);
    if (box) {
        idle_barrier(me);
        for (size_t i = 0; i < COUNT; i++)
            expect_letter(me, box, HEADER, typical_sizes[i % 5]);
        return;
    }
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags = UCP_AM_SEND_FLAG_COPY_HEADER};
    void *requests[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        size_t size = typical_sizes[i % 5];
        void *header = pattern(HEADER, ~(size_t)HEADER);
        requests[i] =
            ucp_am_send_nbx(me->ep, ID, header, HEADER, pattern(size, size), size, &param);
        memset(header, 0, HEADER);
    }
    idle_barrier(me);
    for (size_t i = 0; i < COUNT; i++)
        await(me, requests[i]);
}

/* The Python bindings key their queues on this handle. */
TEST(reply_endpoint_is_the_one_the_application_holds, AM, .apart = true)
{
    inbox *box = receiver_inbox(me);
    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        const letter *got = pass(me, box, 0, typical_sizes[i], UCP_AM_SEND_FLAG_REPLY);
        check(!got || got->reply_ep == me->ep);
        got = pass(me, box, 0, typical_sizes[i], 0);
        check(!got || !got->reply_ep);
    }
}

static ucs_status_t reply_at_once(void *arg, const void *header, size_t header_length, void *data,
                                  size_t length, const ucp_am_recv_param_t *param)
{
    (void)header, (void)data;
    check(param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
    *(void **)arg = start_letter(param->reply_ep, OTHER_ID, header_length, length * 1000, 0);
    return UCS_OK;
}

TEST(handler_replies_without_an_endpoint_of_its_own, AM, .unconnected = true)
{
    void *reply = NULL;
    if (me->rank == RECEIVER) {
        set_handler(me, ID, 0, reply_at_once, &reply);
        barrier(me);
        barrier(me);
        await(me, reply);
        return;
    }
    inbox *box = open_inbox(me, OTHER_ID);
    me->ep = connect_to(me, RECEIVER);
    barrier(me);
    await(me, start_letter(me->ep, ID, HEADER, 500, UCP_AM_SEND_FLAG_REPLY));
    expect_letter(me, box, HEADER, 500000);
    barrier(me);
}

/* A handler that holds on to whatever it is given. */
typedef struct {
    size_t count;
    void *data[MAX_LETTERS];
    size_t lengths[MAX_LETTERS];
    uint64_t required; /* attributes that every message must have */
    ucs_status_t answer;
} shelf;

static ucs_status_t shelve(void *arg, const void *header, size_t header_length, void *data,
                           size_t length, const ucp_am_recv_param_t *param)
{
    (void)header, (void)header_length;
    shelf *kept = arg;
    check_equal(param->recv_attr & kept->required, kept->required);
    kept->data[kept->count] = data;
    kept->lengths[kept->count++] = length;
    return kept->answer;
}

static shelf *receiver_shelf(role *me, uint32_t flags, uint64_t required, ucs_status_t answer)
{
    shelf *kept = NULL;
    if (me->rank == RECEIVER) {
        kept = scratch(sizeof *kept);
        kept->required = required;
        kept->answer = answer;
        set_handler(me, ID, flags, shelve, kept);
    }
    barrier(me);
    return kept;
}

/* Far more is kept than a ring holds, so kept data cannot be left in one. */
static void keep_data(role *me, size_t alignment)
{
    enum {
        COUNT = 300
    };
    shelf *kept =
        receiver_shelf(me, UCP_AM_FLAG_PERSISTENT_DATA, UCP_AM_RECV_ATTR_FLAG_DATA, UCS_INPROGRESS);
    if (!kept) {
        for (size_t i = 0; i < COUNT; i++)
            await(me, start_letter(me->ep, ID, i % 20, typical_sizes[1 + i % 5],
                                   UCP_AM_SEND_FLAG_EAGER));
        return;
    }
    progress_until(me, kept->count == COUNT);
    for (size_t i = COUNT; i-- > 0;) {
        check_equal(kept->lengths[i], typical_sizes[1 + i % 5]);
        check_equal((uintptr_t)kept->data[i] % alignment, 0);
        check_pattern(kept->data[i], kept->lengths[i], kept->lengths[i]);
        ucp_am_data_release(me->worker, kept->data[i]);
    }
}

TEST(kept_data_lasts_until_released, AM)
{
    keep_data(me, 1);
}

TEST(data_is_aligned_as_the_worker_asks, .apart = true, .bare = true)
{
    me->context = create_context(UCP_FEATURE_AM);
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT,
                                  .am_alignment = 128};
    check_ok(ucp_worker_create(me->context, &params, &me->worker));
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    keep_data(me, params.am_alignment);
}

TEST(kept_eager_data_can_be_received_into_a_buffer, AM)
{
    shelf *kept =
        receiver_shelf(me, UCP_AM_FLAG_PERSISTENT_DATA, UCP_AM_RECV_ATTR_FLAG_DATA, UCS_INPROGRESS);
    if (!kept) {
        await(me, start_letter(me->ep, ID, HEADER, MEDIUM, UCP_AM_SEND_FLAG_EAGER));
        return;
    }
    progress_until(me, kept->count == 1);
    size_t length = 0;
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_RECV_INFO,
                                       .recv_info.length = &length};
    void *buffer = blank(LARGE);
    check(ucp_am_recv_data_nbx(me->worker, kept->data[0], buffer, LARGE, &param) == NULL);
    check_equal(length, MEDIUM);
    check_pattern(buffer, MEDIUM, MEDIUM);
}

TEST(kept_eager_data_does_not_overrun_a_short_buffer, AM)
{
    shelf *kept =
        receiver_shelf(me, UCP_AM_FLAG_PERSISTENT_DATA, UCP_AM_RECV_ATTR_FLAG_DATA, UCS_INPROGRESS);
    if (!kept) {
        await(me, start_letter(me->ep, ID, HEADER, SMALL, UCP_AM_SEND_FLAG_EAGER));
        return;
    }
    progress_until(me, kept->count == 1);
    void *result =
        ucp_am_recv_data_nbx(me->worker, kept->data[0], guarded(SMALL - 1), SMALL - 1, &no_options);
    check_equal(finish(me, result), UCS_ERR_MESSAGE_TRUNCATED);
}

/* MPICH 5 crashes if this completes at once, or calls back before it returns. */
TEST(deferred_rendezvous_always_returns_a_request, AM)
{
    shelf *kept = receiver_shelf(me, 0, UCP_AM_RECV_ATTR_FLAG_RNDV, UCS_INPROGRESS);
    for (size_t i = 1; i < TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i];
        note("%zu bytes", size);
        if (!kept) {
            void *request = start_letter(me->ep, ID, HEADER, size, UCP_AM_SEND_FLAG_RNDV);
            barrier(me);
            check(is_pending(request));
            barrier(me);
            await(me, request);
            continue;
        }
        progress_until(me, kept->count == i);
        barrier(me);
        barrier(me);
        completion done;
        ucp_request_param_t param = record_length(&done);
        void *buffer = guarded(size);
        void *request = ucp_am_recv_data_nbx(me->worker, kept->data[i - 1], buffer, size, &param);
        check(UCS_PTR_IS_PTR(request));
        check_equal(done.calls, 0);
        ucp_request_release(request);
        progress_until(me, done.calls == 1);
        check_ok(done.status);
        check_equal(done.info.length, size);
        check_pattern(buffer, size, size);
    }
}

/* Returns the sender's status after the receiver has turned a rendezvous down. */
static ucs_status_t decline(role *me, ucs_status_t answer)
{
    shelf *kept = receiver_shelf(me, 0, UCP_AM_RECV_ATTR_FLAG_RNDV, answer);
    if (!kept)
        return finish(me, start_letter(me->ep, ID, HEADER, LARGE, UCP_AM_SEND_FLAG_RNDV));
    progress_until(me, kept->count == 1);
    if (answer == UCS_INPROGRESS)
        ucp_am_data_release(me->worker, kept->data[0]);
    return UCS_STATUS_IS_ERR(answer) ? answer : UCS_OK;
}

TEST(sender_finishes_when_a_rendezvous_is_declined, AM)
{
    check_ok(decline(me, UCS_OK));
    check_ok(decline(me, UCS_INPROGRESS));
    check_status(decline(me, UCS_ERR_UNSUPPORTED), UCS_ERR_UNSUPPORTED);
}

typedef struct {
    ucp_worker_h worker;
    layout *into;
    completion done;
} fetcher;

static ucs_status_t fetch_and_return_ok(void *arg, const void *header, size_t header_length,
                                        void *data, size_t length, const ucp_am_recv_param_t *param)
{
    (void)header, (void)header_length;
    fetcher *job = arg;
    check(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV);
    check_equal(length, job->into->size);
    ucp_request_param_t options = with_layout(record_length(&job->done), job->into);
    options.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    void *request =
        ucp_am_recv_data_nbx(job->worker, data, job->into->buffer, job->into->count, &options);
    check(UCS_PTR_IS_PTR(request));
    ucp_request_release(request);
    return UCS_OK;
}

static void send_layout(role *me, layout_kind kind, size_t size, uint32_t flags)
{
    layout *data = pattern_layout(kind, size, size);
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = flags};
    param = with_layout(param, data);
    await(me, ucp_am_send_nbx(me->ep, ID, NULL, 0, data->buffer, data->count, &param));
    retire_layout(data);
}

TEST(handler_fetches_any_layout_into_any_other, AM)
{
    const size_t size = 30000 * ELEMENT;
    for (int i = 0; i < LAYOUT_KINDS * LAYOUT_KINDS; i++) {
        note("%s to %s", layout_names[i / LAYOUT_KINDS], layout_names[i % LAYOUT_KINDS]);
        if (me->rank == SENDER) {
            barrier(me);
            send_layout(me, i / LAYOUT_KINDS, size, UCP_AM_SEND_FLAG_RNDV);
            continue;
        }
        fetcher job = {.worker = me->worker, .into = blank_layout(i % LAYOUT_KINDS, size)};
        set_handler(me, ID, 0, fetch_and_return_ok, &job);
        barrier(me);
        progress_until(me, job.done.calls == 1);
        check_ok(job.done.status);
        check_layout(job.into, size, size);
        retire_layout(job.into);
    }
}

TEST(eager_layouts_arrive_whole, AM)
{
    const size_t elements[] = {0, 3, 700, 30000};
    inbox *box = receiver_inbox(me);
    for (size_t i = 0; i < LENGTH(elements) * LAYOUT_KINDS; i++) {
        size_t size = elements[i / LAYOUT_KINDS] * ELEMENT;
        if (box)
            expect_letter(me, box, 0, size);
        else
            send_layout(me, i % LAYOUT_KINDS, size, UCP_AM_SEND_FLAG_EAGER);
    }
}

/* Files a message of the older interface in the same inbox as those of the newer one. */
static ucs_status_t old_handler(void *arg, void *data, size_t length, ucp_ep_h reply_ep,
                                unsigned flags)
{
    (void)flags;
    inbox *box = arg;
    letter *kept = &box->letters[box->arrived++];
    *kept = (letter){.data = scratch(length), .length = length, .reply_ep = reply_ep};
    if (length > 0)
        memcpy(kept->data, data, length);
    return UCS_OK;
}

TEST(order_holds_across_both_interfaces, AM)
{
    enum {
        COUNT = 70
    };
    if (me->rank == RECEIVER) {
        inbox *box = open_inbox(me, ID);
        check_ok(ucp_worker_set_am_handler(me->worker, OTHER_ID, old_handler, box,
                                           UCP_AM_FLAG_WHOLE_MSG));
        barrier(me);
        for (size_t i = 0; i < COUNT; i++) {
            const letter *got = expect_letter(me, box, 0, typical_sizes[i % TYPICAL_SIZES]);
            check_equal(got->reply_ep != NULL, i % 4 == 1);
        }
        return;
    }
    barrier(me);
    void *requests[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        size_t size = typical_sizes[i % TYPICAL_SIZES];
        requests[i] = i % 2 ? ucp_am_send_nb(me->ep, OTHER_ID, pattern(size, size), size, BYTES,
                                             ignore_send, i % 4 == 1 ? UCP_AM_SEND_REPLY : 0)
                            : start_letter(me->ep, ID, 0, size, 0);
    }
    for (size_t i = 0; i < COUNT; i++)
        await(me, requests[i]);
}

TEST(handlers_are_chosen_by_id_and_can_be_replaced, AM)
{
    const unsigned ids[] = {0, 3, 255, 1000, 3};
    for (size_t i = 0; i < LENGTH(ids); i++) {
        inbox *box = me->rank == RECEIVER ? open_inbox(me, ids[i]) : NULL;
        barrier(me);
        if (box)
            expect_letter(me, box, HEADER, i);
        else
            await(me, start_letter(me->ep, ids[i], HEADER, i, 0));
    }
}

TEST(message_without_a_handler_is_dropped_with_a_warning, AM)
{
    inbox *box = receiver_inbox(me);
    if (!box) {
        await(me, start_letter(me->ep, ID + 50, HEADER, SMALL, 0));
        await(me, start_letter(me->ep, ID, HEADER, 1, 0));
        return;
    }
    expect_letter(me, box, HEADER, 1);
    check_contains(take_output(), "51");
}
