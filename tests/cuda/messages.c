/* Device buffers in tagged messages, active messages and streams. */
#include <pthread.h>

#include "gpu.h"
#include "inbox.h"
#include "sleep.h"

enum {
    AM_ID = 3
};

static ucp_request_param_t of_type(ucp_datatype_t datatype)
{
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE, .datatype = datatype};
}

TEST(every_kind_to_every_kind, CUDA, .seconds = 120)
{
    for (kind from = HOST; from < KINDS; from++)
        for (kind to = HOST; to < KINDS; to++)
            for (size_t i = 0; i < TYPICAL_SIZES; i++)
                pass_message(me, from, to, typical_sizes[i]);
    ALLOW_STAGING(BECAUSE_MANAGED, BECAUSE_POOL);
}

TEST(sizes_around_the_staging_buffers, CUDA, .settings = {"UCX_TLS=^cuda_ipc"},
     .shared_memory = true)
{
    for (size_t pieces = 1; pieces <= 3; pieces++)
        for (size_t size = pieces * 256 * KIB - 1; size <= pieces * 256 * KIB + 1; size++)
            pass_message(me, DEVICE, DEVICE, size);
}

TEST(long_message_without_rendezvous, CUDA, .settings = {"UCX_RNDV_THRESH=inf"})
{
    pass_message(me, DEVICE, DEVICE, LARGE);
}

TEST(short_message_by_rendezvous, CUDA, .settings = {"UCX_RNDV_THRESH=0"})
{
    for (size_t size = 0; size < 3; size++)
        pass_message(me, DEVICE, DEVICE, size);
}

TEST(unexpected_probed_and_synchronous, CUDA)
{
    for (size_t i = 0; i < 4 * TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i / 4];
        bool synchronous = i & 1, probed = i & 2;
        note("%zu bytes, case %zu", size, i % 4);
        void *memory;
        if (me->rank == SENDER) {
            memory = allocate_pattern(DEVICE, size, i);
            await(me, synchronous
                          ? ucp_tag_send_sync_nbx(me->ep, memory, size, TAG + i, &no_options)
                          : send_from(me, memory, size, TAG + i));
        } else {
            memory = allocate(DEVICE, size + 9);
            ucp_tag_recv_info_t info = await_arrival(me, TAG + i);
            check_equal(info.length, size);
            ucp_tag_message_h message = ucp_tag_probe_nb(me->worker, TAG + i, EXACT, probed, &info);
            await(me, probed
                          ? ucp_tag_msg_recv_nbx(me->worker, memory, size + 9, message, &no_options)
                          : receive_into(me, memory, size + 9, TAG + i));
            expect_only_pattern(memory, size, i);
        }
        release(DEVICE, memory);
    }
}

TEST(truncated_and_cancelled_receives_write_nothing, CUDA)
{
    void *memory = allocate(DEVICE, LARGE);
    for (size_t i = 2; i < TYPICAL_SIZES; i++) {
        if (me->rank == SENDER)
            await(me, send_from(me, memory, typical_sizes[i], TAG));
        else
            check_status(finish(me, receive_into(me, memory, typical_sizes[i] - 1, TAG)),
                         UCS_ERR_MESSAGE_TRUNCATED);
    }
    ucs_status_ptr_t receiving = receive_into(me, memory, LARGE, TAG + 1);
    ucp_request_cancel(me->worker, receiving);
    check_status(finish(me, receiving), UCS_ERR_CANCELED);
    expect_untouched(memory, LARGE);
    release(DEVICE, memory);
}

/* Entries of every kind, an empty one, and one that spans several staging buffers. */
TEST(vectors, CUDA)
{
    const kind kinds[] = {HOST, DEVICE, DEVICE, MANAGED, HOST, DEVICE};
    const size_t shapes[][2][LENGTH(kinds)] = {
        {{3, 0, 100, 7, 20, 1}, {1, 20, 7, 0, 3, 100}},
        {{5, MIB, 0, 300 * KIB, 9, 70000}, {70000, 9, 300 * KIB, 0, 5, MIB}}};
    for (size_t shape = 0; shape < LENGTH(shapes); shape++) {
        const size_t *lengths = shapes[shape][me->rank];
        char *whole = me->rank == SENDER ? pattern(2 * MIB, shape) : blank(2 * MIB);
        ucp_dt_iov_t entries[LENGTH(kinds)];
        size_t total = 0;
        for (size_t i = 0; i < LENGTH(kinds); total += lengths[i++]) {
            entries[i] = (ucp_dt_iov_t){allocate(kinds[i], lengths[i]), lengths[i]};
            copy_bytes(entries[i].buffer, whole + total, lengths[i]);
        }
        ucp_request_param_t param = of_type(ucp_dt_make_iov());
        if (me->rank == SENDER)
            await(me, ucp_tag_send_nbx(me->ep, entries, LENGTH(entries), TAG, &param));
        else
            await(me, ucp_tag_recv_nbx(me->worker, entries, LENGTH(entries), TAG, EXACT, &param));
        for (size_t i = 0, at = 0; i < LENGTH(kinds); at += lengths[i++]) {
            copy_bytes(whole + at, entries[i].buffer, lengths[i]);
            expect_untouched((char *)entries[i].buffer + lengths[i], 1);
            release(kinds[i], entries[i].buffer);
        }
        check_pattern(whole, total, shape);
    }
    ALLOW_STAGING(BECAUSE_SCATTERED);
}

TEST(active_messages, CUDA, .features = UCP_FEATURE_AM)
{
    const uint32_t ways[] = {0, UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV};
    inbox *box = me->rank == RECEIVER ? open_inbox(me, AM_ID) : NULL;
    barrier(me);
    for (size_t i = 0; i < LENGTH(ways) * TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i / LENGTH(ways)];
        if (me->rank == RECEIVER) {
            expect_letter(me, box, SMALL, size);
        } else {
            void *memory = allocate_pattern(DEVICE, size, size);
            ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                         .flags = ways[i % LENGTH(ways)]};
            await(me, ucp_am_send_nbx(me->ep, AM_ID, pattern(SMALL, ~SMALL), SMALL, memory, size,
                                      &param));
            release(DEVICE, memory);
        }
    }
}

static ucs_status_t keep(void *arg, const void *header, size_t header_length, void *data,
                         size_t length, const ucp_am_recv_param_t *param)
{
    (void)header, (void)header_length, (void)length, (void)param;
    *(void **)arg = data;
    return UCS_INPROGRESS;
}

TEST(active_message_data_is_received_on_the_device, CUDA, .features = UCP_FEATURE_AM)
{
    void *kept = NULL;
    if (me->rank == RECEIVER)
        set_handler(me, AM_ID, UCP_AM_FLAG_PERSISTENT_DATA, keep, (void *)&kept);
    for (size_t i = 1; i < TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i];
        void *memory =
            me->rank == SENDER ? allocate_pattern(DEVICE, size, i) : allocate(DEVICE, size);
        barrier(me);
        if (me->rank == SENDER) {
            await(me, ucp_am_send_nbx(me->ep, AM_ID, NULL, 0, memory, size, &no_options));
        } else {
            progress_until(me, kept);
            await(me, ucp_am_recv_data_nbx(me->worker, kept, memory, size, &no_options));
            kept = NULL;
            expect_only_pattern(memory, size, i);
        }
        release(DEVICE, memory);
    }
}

TEST(active_message_header_on_the_device_is_refused, CUDA, .features = UCP_FEATURE_AM, .ranks = 1)
{
    void *header = allocate(DEVICE, SMALL);
    check_status(finish(me, ucp_am_send_nbx(me->ep, AM_ID, header, SMALL, NULL, 0, &no_options)),
                 UCS_ERR_INVALID_PARAM);
    check_contains(take_output(), "header must be in host memory");
    release(DEVICE, header);
}

static size_t read_stream(role *me, void *memory, size_t size, uint32_t flags)
{
    size_t length = 0;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = flags};
    ucs_status_ptr_t request = ucp_stream_recv_nbx(me->ep, memory, size, &length, &param);
    if (UCS_PTR_IS_PTR(request))
        progress_until(me, ucp_stream_recv_request_test(request, &length) != UCS_INPROGRESS);
    await(me, request);
    return length;
}

/* What a receive reports must be on the device by then, whether it waited for the data or not. */
TEST(streams, CUDA, .apart = true, .features = UCP_FEATURE_STREAM)
{
    const size_t total = LARGE + MEDIUM, cuts[] = {0, 1, SMALL, MEDIUM, total};
    for (unsigned round = 0; round < 4; round++) {
        uint32_t flags = round & 1 ? UCP_STREAM_RECV_FLAG_WAITALL : 0;
        bool late = round & 2;
        char *memory =
            me->rank == SENDER ? allocate_pattern(DEVICE, total, round) : allocate(DEVICE, total);
        barrier(me);
        for (size_t i = 1; me->rank == SENDER && i < LENGTH(cuts); i++)
            await(me, ucp_stream_send_nbx(me->ep, memory + cuts[i - 1], cuts[i] - cuts[i - 1],
                                          &no_options));
        if (late)
            barrier(me);
        for (size_t done = 0; me->rank == RECEIVER && done < total;) {
            size_t wanted = total - done < 700 * KIB ? total - done : 700 * KIB;
            size_t got = read_stream(me, memory + done, wanted, flags);
            check(got > 0 && (!flags || got == wanted));
            done += got;
            expect_only_pattern(memory, done, round);
        }
        release(DEVICE, memory);
    }
}

TEST(requests_name_their_memory, CUDA, .ranks = 1)
{
    const char *const texts[] = {"40 host memory", "40 cuda memory", "40 cuda-managed memory"};
    for (kind where = HOST; where <= MANAGED; where++) {
        void *memory = allocate(where, SMALL);
        ucs_status_ptr_t request = receive_into(me, memory, SMALL, TAG);
        ucp_request_cancel(me->worker, request);
        char text[128];
        ucp_request_attr_t attr = {.field_mask = UCP_REQUEST_ATTR_FIELD_MEM_TYPE |
                                                 UCP_REQUEST_ATTR_FIELD_INFO_STRING |
                                                 UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
                                   .debug_string = text,
                                   .debug_string_size = sizeof text};
        check_ok(ucp_request_query(request, &attr));
        check_equal(attr.mem_type, where);
        check_contains(text, texts[where]);
        ucp_request_free(request);
        release(where, memory);
    }
}

TEST(only_host_memory_can_be_forced_to_go_at_once, CUDA)
{
    pass_message(me, HOST, HOST, SMALL);
    if (me->rank == RECEIVER) {
        expect_message(me, SMALL, TAG + 1);
        return;
    }
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    void *memory = allocate(DEVICE, SMALL);
    check_status(finish(me, ucp_tag_send_nbx(me->ep, memory, SMALL, TAG + 1, &param)),
                 UCS_ERR_NO_RESOURCE);
    if (me->variant->fabric) /* which may decline any forced send */
        send_message(me, SMALL, TAG + 1);
    else
        check(!ucp_tag_send_nbx(me->ep, pattern(SMALL, TAG + 1), SMALL, TAG + 1, &param));
    release(DEVICE, memory);
}

TEST(sleeping_workers, CUDA, .apart = true, .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP)
{
    for (size_t i = 0; i < 2 * TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i / 2] * 3;
        kind where = i % 2 ? DEVICE : POOL;
        void *memory =
            me->rank == SENDER ? allocate_pattern(where, size, i) : allocate(where, size);
        ucs_status_ptr_t request = me->rank == SENDER ? send_from(me, memory, size, TAG)
                                                      : receive_into(me, memory, size, TAG);
        sleep_until(me, !is_pending(request));
        await(me, request);
        expect_only_pattern(memory, size, i);
        release(where, memory);
    }
    ALLOW_STAGING(BECAUSE_POOL);
}

TEST(long_messages_are_pipelined_through_pinned_memory, FAKE_CUDA, .apart = true)
{
    pass_message(me, POOL, POOL, 8 * MIB);
    check_equal(fake->pinned_bytes_copied, 8 * MIB);
    check_equal(fake->pageable_bytes_copied, 0);
    check(fake->overlapped_copies >= 30);
    check(fake->pinned_bytes <= MIB);
    ALLOW_STAGING(BECAUSE_POOL);
}

TEST(staging_works_where_nothing_can_be_pinned, FAKE_CUDA)
{
    fake->refuse_pinning = true;
    pass_message(me, POOL, POOL, LARGE);
    check_equal(fake->pinned_bytes_copied, 0);
    ALLOW_STAGING(BECAUSE_POOL);
}

TEST(pinned_memory_is_bounded_however_many_transfers_run, FAKE_CUDA)
{
    enum {
        COUNT = 150
    };
    const size_t size = 600 * KIB;
    void *memory[COUNT];
    ucs_status_ptr_t requests[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        memory[i] = me->rank == SENDER ? allocate_pattern(POOL, size, i) : allocate(POOL, size);
    for (size_t i = 0; i < COUNT && me->rank == SENDER; i++)
        requests[i] = send_from(me, memory[i], size, TAG + i);
    if (me->rank == RECEIVER)
        await_arrival(me, TAG + COUNT - 1);
    for (size_t i = 0; i < COUNT && me->rank == RECEIVER; i++)
        requests[i] = receive_into(me, memory[i], size, TAG + i);
    for (size_t i = 0; i < COUNT; i++) {
        await(me, requests[i]);
        expect_only_pattern(memory[i], size, i);
        release(POOL, memory[i]);
    }
    check(fake->pinned_bytes <= 33 * MIB);
    ALLOW_STAGING(BECAUSE_POOL);
}

static void *talk_to_itself(void *arg)
{
    role own = *(const role *)arg;
    own.worker = create_worker(own.context, UCS_THREAD_MODE_SINGLE);
    ucp_address_t *address;
    check_ok(ucp_worker_get_address(own.worker, &address, &(size_t){0}));
    own.ep = create_endpoint(own.worker, address);
    ucp_worker_release_address(own.worker, address);
    for (size_t i = 0; i < 3 * TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i / 3];
        kind target = (kind)(i % 3);
        void *from = allocate_pattern(DEVICE, size, (uintptr_t)&own), *to = allocate(target, size);
        ucs_status_ptr_t sending = send_from(&own, from, size, TAG);
        await(&own, receive_into(&own, to, size, TAG));
        await(&own, sending);
        expect_only_pattern(to, size, (uintptr_t)&own);
        release(DEVICE, from);
        release(target, to);
    }
    ucp_worker_destroy(own.worker);
    return NULL;
}

TEST(threads_share_the_module, CUDA, .ranks = 1)
{
    pthread_t threads[4];
    for (size_t i = 0; i < LENGTH(threads); i++)
        check(pthread_create(&threads[i], NULL, talk_to_itself, me) == 0);
    for (size_t i = 0; i < LENGTH(threads); i++)
        pthread_join(threads[i], NULL);
    expect_no_copies();
}
