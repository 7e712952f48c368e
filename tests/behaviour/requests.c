/* Requests: the client's area, caller-provided memory, callbacks, and freeing against releasing. */
#include "messages.h"

#include <string.h>

/* The client's part of a request. It starts with a word that only request_init writes. */
typedef struct {
    uint64_t stamp;
    unsigned uses, callbacks;
    ucs_status_t status;
    ucp_tag_recv_info_t info;
    char filler[200];
} area;

static const uint64_t stamp = 0x0123456789abcdef;
static unsigned initialised, cleaned, uses_seen;

static void init_area(void *request)
{
    area *mine = request;
    *mine = (area){.stamp = stamp};
    memset(mine->filler, UNTOUCHED, sizeof mine->filler);
    initialised++;
}

static area *area_of(void *request)
{
    check(UCS_PTR_IS_PTR(request));
    area *mine = request;
    check_equal(mine->stamp, stamp);
    check_untouched(mine->filler, sizeof mine->filler);
    return mine;
}

static void clean_area(void *request)
{
    uses_seen += area_of(request)->uses;
    cleaned++;
}

#define WITH_AREA .request_size = sizeof(area), .request_init = init_area

static void area_sent(void *request, ucs_status_t status)
{
    area *mine = area_of(request);
    mine->callbacks++;
    mine->status = status;
}

static void area_received(void *request, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    check(info);
    area_of(request)->info = *info;
    area_sent(request, status);
}

static void free_area(area *mine)
{
    mine->callbacks = 0;
    ucp_request_free(mine);
}

TEST(client_area_is_initialised_once_and_left_alone, .ranks = 1, WITH_AREA,
     .request_cleanup = clean_area)
{
    enum {
        AT_ONCE = 300,
        ROUNDS = 20
    };
    area *held[AT_ONCE];
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < AT_ONCE; i++) {
            held[i] = area_of(ucp_tag_recv_nb(me->worker, NULL, 0, BYTES, i, EXACT, area_received));
            check_equal((uintptr_t)held[i] % sizeof(void *), 0);
            held[i]->uses++;
        }
        for (int i = 0; i < AT_ONCE; i++) {
            ucp_request_cancel(me->worker, held[i]);
            free_area(held[i]);
        }
    }
    shut_down(me);
    check(initialised >= AT_ONCE && initialised < 4 * AT_ONCE);
    check_equal(cleaned, initialised);
    check_equal(uses_seen, AT_ONCE * ROUNDS);
}

static void send_nb(role *me, size_t size, bool synchronous)
{
    void *request = (synchronous ? ucp_tag_send_sync_nb : ucp_tag_send_nb)(
        me->ep, pattern(size, TAG), size, BYTES, TAG, area_sent);
    if (!request)
        return;
    area *mine = area_of(request);
    check_equal(mine->callbacks, 0);
    check(!ucp_request_is_completed(request));
    progress_until(me, ucp_request_is_completed(request));
    check_equal(mine->callbacks, 1);
    check_ok(mine->status);
    free_area(mine);
}

static void receive_nb(role *me, size_t size)
{
    await_arrival(me, TAG);
    void *buffer = blank(size);
    area *mine =
        area_of(ucp_tag_recv_nb(me->worker, buffer, size, BYTES, TAG, EXACT, area_received));
    if (size <= SMALL && !me->variant->cuts) /* a cut holds up the answer to a synchronous send */
        check_equal(mine->callbacks, 1);
    progress_until(me, ucp_request_is_completed(mine));
    check_equal(mine->callbacks, 1);
    check_ok(mine->status);
    check_equal(mine->info.sender_tag, TAG);
    check_equal(mine->info.length, size);
    check_pattern(buffer, size, TAG);
    free_area(mine);
}

TEST(nb_calls, WITH_AREA)
{
    for (size_t i = 0; i < 2 * TYPICAL_SIZES; i++) {
        if (me->rank == SENDER)
            send_nb(me, typical_sizes[i / 2], i % 2);
        else
            receive_nb(me, typical_sizes[i / 2]);
    }
}

/* Clients fill in a request after the call returns, so no send may call back before that. */
TEST(sends_call_back_only_from_progress)
{
    enum {
        COUNT = 2100
    };
    if (me->rank == RECEIVER) {
        for (size_t i = 0; i < COUNT; i++)
            expect_message(me, typical_sizes[i % 5], TAG);
        return;
    }
    completion *records = scratch(COUNT * sizeof *records);
    void **requests = scratch(COUNT * sizeof *requests);
    const void *data = pattern(MEDIUM, TAG);
    for (size_t i = 0; i < COUNT; i++) {
        ucp_request_param_t param = record_send(&records[i]);
        requests[i] = (i % 7 ? ucp_tag_send_nbx : ucp_tag_send_sync_nbx)(
            me->ep, data, typical_sizes[i % 5], TAG, &param);
        check_equal(records[i].calls, 0);
    }
    for (size_t i = 0; i < COUNT; i++) {
        await(me, requests[i]);
        check_equal(records[i].calls, requests[i] != NULL);
        check(records[i].request == requests[i]);
    }
}

TEST(send_can_refuse_immediate_completion)
{
    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i];
        if (me->rank == RECEIVER) {
            expect_message(me, size, TAG);
            continue;
        }
        completion done;
        ucp_request_param_t param = record_send(&done);
        param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
        void *request = ucp_tag_send_nbx(me->ep, pattern(size, TAG), size, TAG, &param);
        check(UCS_PTR_IS_PTR(request));
        await(me, request);
        check_equal(done.calls, 1);
    }
}

TEST(forced_immediate_send_happens_at_once_or_not_at_all)
{
    enum {
        ATTEMPTS = 3000
    };
    if (me->rank == RECEIVER) {
        expect_message(me, 0, TAG);
        barrier(me);
        idle_barrier(me);
        uint64_t sent = hear_value(me, SENDER);
        for (uint64_t i = 0; i <= sent; i++)
            finish_receive(me, post_receive(me->worker, SMALL, 0, ANY), SMALL, TAG + i);
        return;
    }
    finish_send(me, start_sync_send(me->ep, 0, TAG));
    barrier(me);
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    uint64_t sent = 0;
    for (int i = 0; i < ATTEMPTS; i++) {
        void *result =
            ucp_tag_send_nbx(me->ep, pattern(SMALL, TAG + sent), SMALL, TAG + sent, &param);
        if (result)
            check_status(UCS_PTR_RAW_STATUS(result), UCS_ERR_NO_RESOURCE);
        sent += !result;
    }
    check(sent > 0 || !is_in_memory(me->variant));
    idle_barrier(me);
    tell_value(me, RECEIVER, sent);
    send_message(me, SMALL, TAG + sent);
}

TEST(immediate_receive_fills_in_the_given_info)
{
    if (me->rank == SENDER) {
        send_message(me, SMALL, TAG);
        return;
    }
    await_arrival(me, TAG);
    completion done;
    ucp_request_param_t param = record_receive(&done);
    param.op_attr_mask &= ~UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_RECV_INFO;
    param.recv_info.tag_info = guarded(sizeof(ucp_tag_recv_info_t));
    void *buffer = blank(KIB);
    check(ucp_tag_recv_nbx(me->worker, buffer, KIB, 0, ANY, &param) == NULL);
    check_equal(done.calls, 0);
    check_equal(param.recv_info.tag_info->sender_tag, TAG);
    check_equal(param.recv_info.tag_info->length, SMALL);
    check_pattern(buffer, SMALL, TAG);
}

TEST(cancel_calls_back_before_it_returns, .ranks = 1)
{
    completion done;
    ucp_request_param_t param = record_receive(&done);
    void *request = ucp_tag_recv_nbx(me->worker, blank(SMALL), SMALL, TAG, EXACT, &param);
    check_status(ucp_request_check_status(request), UCS_INPROGRESS);
    for (int repeat = 0; repeat < 2; repeat++) {
        ucp_request_cancel(me->worker, request);
        check_equal(done.calls, 1);
        check_status(done.status, UCS_ERR_CANCELED);
    }
    check_status(finish(me, request), UCS_ERR_CANCELED);
}

/* Uninitialised, with nothing after it: Open MPI provides no client area. */
static void *own_request(role *me)
{
    size_t size = library_request_size(me->context);
    check(size % 16 == 0);
    return (char *)guarded(size) + size;
}

/* Checks that the library has let go of a request that the caller provided. */
static void check_abandoned(role *me, void *request)
{
    size_t size = library_request_size(me->context);
    char *start = memset((char *)request - size, UNTOUCHED, size);
    for (int i = 0; i < 100; i++)
        progress(me);
    check_untouched(start, size);
}

static void await_own_receive(role *me, void *request, size_t size, size_t capacity)
{
    ucp_tag_recv_info_t info;
    ucs_status_t status;
    progress_until(me, (status = ucp_request_test(request, &info)) != UCS_INPROGRESS);
    check_status(status, size <= capacity ? UCS_OK : UCS_ERR_MESSAGE_TRUNCATED);
    check_equal(info.sender_tag, TAG);
    check_equal(info.length, size);
    check_abandoned(me, request);
}

TEST(nbr_calls, WITH_AREA)
{
    for (size_t i = 0; i < 2 * TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i / 2];
        void *request = own_request(me);
        if (me->rank == SENDER) {
            barrier(me);
            ucs_status_t status =
                ucp_tag_send_nbr(me->ep, pattern(size, TAG), size, BYTES, TAG, request);
            if (status == UCS_INPROGRESS)
                progress_until(me, (status = ucp_request_check_status(request)) != UCS_INPROGRESS);
            check_ok(status);
            check_abandoned(me, request);
            continue;
        }
        bool unexpected = i % 2;
        if (unexpected) {
            barrier(me);
            await_arrival(me, TAG);
        }
        void *buffer = blank(size);
        check_ok(ucp_tag_recv_nbr(me->worker, buffer, size, BYTES, TAG, EXACT, request));
        if (!unexpected)
            barrier(me);
        await_own_receive(me, request, size, size);
        check_pattern(buffer, size, TAG);
    }
}

/* MPI_Recv ignores what the call returns, and reads everything from its own request. */
TEST(own_request_holds_the_result_of_an_immediate_receive)
{
    for (size_t i = 0; i < 2 * TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i / 2], capacity = i % 2 ? size / 2 : size;
        note("%zu bytes into %zu", size, capacity);
        if (me->rank == SENDER) {
            send_message(me, size, TAG);
            continue;
        }
        await_arrival(me, TAG);
        ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST,
                                     .request = own_request(me)};
        ucp_tag_recv_nbx(me->worker, guarded(capacity), capacity, TAG, EXACT, &param);
        await_own_receive(me, param.request, size, capacity);
    }
}

typedef struct {
    size_t size; /* of the library's part */
    bool done;
} recycler;

static void recycle_sent(void *request, ucs_status_t status, void *user_data)
{
    recycler *state = user_data;
    check_ok(status);
    memset((char *)request - state->size, UNTOUCHED, state->size);
    state->done = true;
}

static void recycle_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                             void *user_data)
{
    check_equal(info->sender_tag, TAG);
    recycle_sent(request, status, user_data);
}

TEST(own_request_may_be_recycled_in_its_callback)
{
    for (size_t i = 0; i < TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i];
        recycler state = {.size = library_request_size(me->context)};
        ucp_request_param_t param = {
            .op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FIELD_CALLBACK |
                            UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
            .request = own_request(me),
            .user_data = &state,
        };
        void *buffer = pattern(size, me->rank), *request;
        if (me->rank == SENDER) {
            param.cb.send = recycle_sent;
            request = ucp_tag_send_sync_nbx(me->ep, buffer, size, TAG, &param);
        } else {
            param.cb.recv = recycle_received;
            request = ucp_tag_recv_nbx(me->worker, buffer, size, TAG, EXACT, &param);
        }
        check(request == param.request);
        progress_until(me, state.done);
        barrier(me);
        check_untouched((char *)request - state.size, state.size);
        check_pattern(buffer, size, SENDER);
    }
}

/* The role `early` starts first and lets go of its request; the other then matches it. */
static void let_go_early(role *me, int early, void (*let_go)(void *request), size_t size)
{
    note("%zu bytes, let go by rank %d", size, early);
    completion done;
    void *buffer = pattern(size, me->rank);
    ucp_request_param_t param = me->rank == SENDER ? record_send(&done) : record_receive(&done);
    if (me->rank != early)
        barrier(me);
    void *request = me->rank == SENDER
                        ? ucp_tag_send_sync_nbx(me->ep, buffer, size, TAG, &param)
                        : ucp_tag_recv_nbx(me->worker, buffer, size, TAG, EXACT, &param);
    if (me->rank == early) {
        check(is_pending(request));
        let_go(request);
        barrier(me);
    } else {
        await(me, request);
    }

    /* A freed request cannot be awaited, but it is over before a later one of its size is. */
    barrier(me);
    if (me->rank == SENDER)
        finish_send(me, start_sync_send(me->ep, size, TAG + 1));
    else
        expect_message(me, size, TAG + 1);
    barrier(me);
    check_pattern(buffer, size, SENDER);
    if (me->rank == early)
        check_equal(done.calls, let_go == ucp_request_release);
}

TEST(free_silences_the_callback_but_not_the_operation)
{
    for (int i = 0; i < 2 * TYPICAL_SIZES; i++)
        let_go_early(me, i % 2, ucp_request_free, typical_sizes[i / 2]);
}

TEST(release_keeps_the_callback)
{
    for (int i = 0; i < 2 * TYPICAL_SIZES; i++)
        let_go_early(me, i % 2, ucp_request_release, typical_sizes[i / 2]);
}

/* A request that went back to the pool twice would be handed out twice. */
static void check_pool_is_sound(role *me)
{
    transfer receives[64];
    for (size_t i = 0; i < LENGTH(receives); i++) {
        receives[i] = post_receive(me->worker, 0, ~TAG, EXACT);
        for (size_t j = 0; j < i; j++)
            check(receives[i].request != receives[j].request);
    }
    for (size_t i = 0; i < LENGTH(receives); i++)
        cancel_receive(me, receives[i]);
}

/* MPICH 5's connect and accept do this. */
TEST(second_release_is_harmless)
{
    if (me->rank == RECEIVER) {
        barrier(me);
        expect_message(me, SMALL, TAG);
        return;
    }
    void *request = ucp_tag_send_sync_nbx(me->ep, pattern(SMALL, TAG), SMALL, TAG, &no_options);
    barrier(me);
    progress_until(me, !is_pending(request));
    ucp_request_release(request);
    ucp_request_release(request);
    check_pool_is_sound(me);
}

typedef struct {
    void (*let_go)(void *request);
    unsigned calls;
} disposal;

static void dispose_sent(void *request, ucs_status_t status, void *user_data)
{
    disposal *plan = user_data;
    check(status == UCS_OK || status == UCS_ERR_CANCELED);
    plan->let_go(request);
    plan->calls++;
}

static void dispose_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                             void *user_data)
{
    check(info);
    dispose_sent(request, status, user_data);
}

TEST(callback_may_let_go_of_its_own_request)
{
    for (size_t i = 0; i < 2 * TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i / 2];
        disposal plan = {i % 2 ? ucp_request_free : ucp_request_release, 0};
        ucp_request_param_t param = {
            .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                            UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
            .user_data = &plan,
        };
        if (me->rank == SENDER) {
            param.cb.send = dispose_sent;
            check(UCS_PTR_IS_PTR(ucp_tag_send_nbx(me->ep, blank(size), size, TAG, &param)));
            progress_until(me, plan.calls == 1);
        } else {
            param.cb.recv = dispose_received;
            await_arrival(me, TAG);
            void *buffer = blank(size);
            check(UCS_PTR_IS_PTR(ucp_tag_recv_nbx(me->worker, buffer, size, TAG, EXACT, &param)));
            progress_until(me, plan.calls == 1);
            ucp_request_cancel(me->worker, ucp_tag_recv_nbx(me->worker, NULL, 0, 0, EXACT, &param));
            check_equal(plan.calls, 2);
        }
        check_pool_is_sound(me);
    }
}

TEST(query_describes_a_request)
{
    if (me->rank == RECEIVER) {
        barrier(me);
        expect_message(me, MEDIUM, TAG);
        return;
    }
    transfer sending = start_sync_send(me->ep, MEDIUM, TAG);
    ucp_request_attr_t attr = {
        .field_mask = UCP_REQUEST_ATTR_FIELD_STATUS | UCP_REQUEST_ATTR_FIELD_MEM_TYPE |
                      UCP_REQUEST_ATTR_FIELD_INFO_STRING | UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
        .debug_string = guarded(512),
        .debug_string_size = 512,
    };
    check_ok(ucp_request_query(sending.request, &attr));
    check_status(attr.status, UCS_INPROGRESS);
    check_equal(attr.mem_type, UCS_MEMORY_TYPE_HOST);
    check_contains(attr.debug_string, "length 20483");
    check_contains(attr.debug_string, "host");

    attr.debug_string = guarded(8);
    attr.debug_string_size = 8;
    check_ok(ucp_request_query(sending.request, &attr));
    check(strlen(attr.debug_string) < 8);
    barrier(me);
    finish_send(me, sending);
}

/* MPICH does this when it cancels a send to its own rank, which never went through UCP. */
TEST(cancelling_a_stale_pointer_does_nothing)
{
    unsigned char *junk = scratch(4096);
    memset(junk, 0xff, 4096);
    ucp_request_cancel(me->worker, junk + 2048);
    for (size_t i = 0; i < 4096; i++)
        check_equal(junk[i], 0xff);
}

/* Realm keeps its requests inside structures that are aligned only as a pointer is. */
static void *askew_request(role *me)
{
    size_t size = library_request_size(me->context);
    char *start = blank(size + 16);
    return start + (24 - (uintptr_t)(start + size) % 16) % 16 + size;
}

static void await_askew(role *me, ucs_status_ptr_t result)
{
    check(UCS_PTR_IS_PTR(result));
    check_equal((uintptr_t)result % 16, 8);
    progress_until(me, !is_pending(result));
    check_ok(ucp_request_check_status(result));
}

TEST(own_request_need_only_be_aligned_to_eight)
{
    ucp_request_param_t param = {.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FLAG_NO_IMM_CMPL};
    for (size_t i = 0; i < 2 * TYPICAL_SIZES; i++) {
        size_t size = typical_sizes[i / 2];
        bool unexpected = i % 2;
        note("%zu bytes, unexpected %d", size, unexpected);
        param.request = askew_request(me);
        if (me->rank == SENDER) {
            barrier(me);
            await_askew(me, ucp_tag_send_nbx(me->ep, pattern(size, TAG), size, TAG, &param));
            await_askew(me, ucp_ep_flush_nbx(me->ep, &param));
            continue;
        }
        if (unexpected) {
            barrier(me);
            await_arrival(me, TAG);
        }
        void *buffer = guarded(size);
        void *receiving = ucp_tag_recv_nbx(me->worker, buffer, size, TAG, EXACT, &param);
        if (!unexpected)
            barrier(me);
        await_askew(me, receiving);
        check_pattern(buffer, size, TAG);
    }
}

/* MPICH finishes setting up an any-source receive only after the call has returned. */
TEST(wildcard_receive_of_a_waiting_message_calls_back_from_progress)
{
    const size_t capacities[] = {SMALL, SMALL - 1};
    for (size_t i = 0; i < LENGTH(capacities); i++) {
        if (me->rank == SENDER) {
            send_message(me, SMALL, TAG + 1);
            continue;
        }
        await_arrival(me, TAG + 1);
        completion done;
        ucp_request_param_t param = record_receive(&done);
        void *buffer = guarded(capacities[i]);
        void *request =
            ucp_tag_recv_nbx(me->worker, buffer, capacities[i], TAG, EXACT << 8, &param);
        check(is_pending(request));
        check_equal(done.calls, 0);

        ucp_worker_progress(me->worker);
        check_equal(done.calls, 1);
        check(done.request == request);
        check_status(done.status, capacities[i] == SMALL ? UCS_OK : UCS_ERR_MESSAGE_TRUNCATED);
        check_equal(done.info.sender_tag, TAG + 1);
        check_equal(done.info.length, SMALL);
        if (done.status == UCS_OK)
            check_pattern(buffer, SMALL, TAG + 1);
        check_status(finish(me, request), done.status);
    }
}
