/* Atomic operations on 32 and 64 bits. */
#include "messages.h"
#include "window.h"

#include <string.h>

#define ATOMICS .features = REMOTE_MEMORY

/* An integer of either width. */
typedef union {
    uint32_t narrow;
    uint64_t wide;
} word;

static word to_word(uint64_t value, size_t width)
{
    return width == 4 ? (word){.narrow = (uint32_t)value} : (word){.wide = value};
}

static uint64_t from_word(word value, size_t width)
{
    return width == 4 ? value.narrow : value.wide;
}

typedef struct {
    ucp_atomic_op_t opcode;
    size_t width, offset;
    uint64_t operand;
    uint64_t replacement; /* for compare-and-swap, where the operand is the comparand */
} operation;

static uint64_t outcome(operation op, uint64_t old)
{
    uint64_t operand = from_word(to_word(op.operand, op.width), op.width);
    const uint64_t results[] = {
        [UCP_ATOMIC_OP_ADD] = old + operand,
        [UCP_ATOMIC_OP_SWAP] = operand,
        [UCP_ATOMIC_OP_CSWAP] = old == operand ? op.replacement : old,
        [UCP_ATOMIC_OP_AND] = old & operand,
        [UCP_ATOMIC_OP_OR] = old | operand,
        [UCP_ATOMIC_OP_XOR] = old ^ operand,
    };
    return from_word(to_word(results[op.opcode], op.width), op.width);
}

static uint64_t fetch(role *me, const window *shared, operation op)
{
    word operand = to_word(op.operand, op.width), reply = to_word(op.replacement, op.width);
    completion done;
    ucp_request_param_t param = record_send(&done);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.datatype = ucp_dt_make_contig(op.width);
    param.reply_buffer = memcpy(blank(op.width + 1), &reply, op.width);
    void *request = ucp_atomic_op_nbx(me->ep, op.opcode, &operand, 1, shared->remote + op.offset,
                                      shared->rkey, &param);
    check_equal(done.calls, 0);
    await(me, request);
    check_equal(done.calls, request != NULL);
    check_untouched((char *)param.reply_buffer + op.width, 1);
    memcpy(&reply, param.reply_buffer, op.width);
    return from_word(reply, op.width);
}

/* OpenSHMEM neither waits for nor frees one of these, and its operand is on the stack. */
static ucs_status_ptr_t post(role *me, const window *shared, operation op)
{
    word operand = to_word(op.operand, op.width);
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                       .datatype = ucp_dt_make_contig(op.width)};
    ucs_status_ptr_t result = ucp_atomic_op_nbx(me->ep, op.opcode, &operand, 1,
                                                shared->remote + op.offset, shared->rkey, &param);
    check(!UCS_PTR_IS_ERR(result));
    explicit_bzero(&operand, sizeof operand);
    return result;
}

static uint64_t load(role *me, const window *shared, size_t width, size_t offset)
{
    return fetch(me, shared, (operation){UCP_ATOMIC_OP_ADD, .width = width, .offset = offset});
}

static void follow_model(role *me, const window *shared, size_t width)
{
    uint64_t state = width, value = load(me, shared, width, width);
    for (int step = 0; step < 300; step++) {
        operation op = {
            .opcode = random_below(&state, UCP_ATOMIC_OP_LAST), .width = width, .offset = width};
        op.replacement = random_next(&state);
        op.operand = random_below(&state, 3) ? random_next(&state) : value;
        note("step %d, opcode %d, %zu bytes", step, op.opcode, width);

        bool must_fetch = op.opcode == UCP_ATOMIC_OP_SWAP || op.opcode == UCP_ATOMIC_OP_CSWAP;
        if (must_fetch || step % 2) {
            check_equal(fetch(me, shared, op), value);
        } else {
            post(me, shared, op);
            check_ok(ucp_worker_fence(me->worker));
        }
        value = outcome(op, value);
    }
    check_equal(load(me, shared, width, width), value);
}

TEST(every_operation_agrees_with_plain_arithmetic, ATOMICS)
{
    for (int i = 0; i < 2 * MEMORY_KINDS; i++) {
        size_t width = i % 2 ? 8 : 4;
        window shared = open_window(me, i / 2, 3 * width);
        if (me->rank == ORIGIN)
            follow_model(me, &shared, width);
        barrier(me);
        check_untouched(shared.local, width);
        check_untouched((char *)shared.local + 2 * width, width);
        close_window(me, &shared);
    }
}

static window open_zeroed(role *me, memory_kind kind, size_t size)
{
    window shared = open_window(me, kind, size);
    memset(shared.local, 0, size);
    barrier(me);
    return shared;
}

/* Those that cannot leave at once all give the same handle, so ignoring it leaks nothing. */
TEST(posted_operations_need_not_be_waited_for_or_freed, ATOMICS)
{
    enum {
        COUNT = 30000
    };
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window shared = open_zeroed(me, kind, 8);
        idle_barrier(me);
        void *handle = NULL;
        for (uint64_t i = 1; i <= COUNT && me->rank == ORIGIN; i++) {
            void *result =
                post(me, &shared, (operation){UCP_ATOMIC_OP_ADD, .width = 8, .operand = i});
            handle = handle ? handle : result;
            check(!result || result == handle);
        }
        idle_barrier(me);
        flush_endpoint(me);
        barrier(me);
        if (me->rank == TARGET)
            check_equal(*(uint64_t *)shared.local, (uint64_t)COUNT * (COUNT + 1) / 2);
        close_window(me, &shared);
    }
}

/* The first may wait for its connection, and the last for room. */
TEST(posted_operation_that_has_completed_needs_no_more_progress, ATOMICS, .apart = true,
     .uncut = true)
{
    const uint64_t counts[] = {1, 100000};
    window shared = open_zeroed(me, USER_MEMORY, 8);
    for (uint64_t round = 0, total = 0; round < LENGTH(counts); round++) {
        total += counts[round];
        idle_barrier(me);
        ucs_status_ptr_t last = NULL;
        for (uint64_t i = 0; i < counts[round] && me->rank == ORIGIN; i++) {
            abandon(last);
            last = post(me, &shared, (operation){UCP_ATOMIC_OP_ADD, .width = 8, .operand = 1});
        }
        idle_barrier(me);
        await(me, last);
        progress_until(me, me->rank == ORIGIN || *(volatile uint64_t *)shared.local == total);
        idle_barrier(me);
    }
    close_window(me, &shared);
}

/* Every role, the owner too, aims at rank 0's window. */
static window aim_at_first(role *me, const window *own)
{
    if (me->rank == me->ranks - 1)
        for (int rank = 0; rank < me->rank; rank++) {
            tell_value(me, rank, own->remote);
            tell(me, rank, own->packed_rkey, own->packed_length);
        }
    window first = *own;
    if (me->rank != me->ranks - 1) {
        first.remote = hear_value(me, me->ranks - 1);
        first.packed_rkey = hear(me, me->ranks - 1, NULL);
    }
    return first;
}

static void contend(role *me, memory_kind kind)
{
    enum {
        ROUNDS = 40,
        COUNTER = 0,
        LOCK = 8,
        GUARDED = 16
    };
    window own = open_zeroed(me, kind, 24), first = aim_at_first(me, &own);
    role contender = *me;
    contender.ep = connect_to(me, 0);
    check_ok(ucp_ep_rkey_unpack(contender.ep, first.packed_rkey, &first.rkey));

    for (int round = 0; round < ROUNDS; round++) {
        post(&contender, &first, (operation){UCP_ATOMIC_OP_ADD, 8, COUNTER, .operand = 1});
        while (fetch(&contender, &first, (operation){UCP_ATOMIC_OP_CSWAP, 4, LOCK, 0, 1}) != 0)
            progress(me);
        uint64_t value;
        await(me, start_get(&contender, &first, GUARDED, &value, sizeof value));
        value++;
        await(me, start_put(&contender, &first, GUARDED, &value, sizeof value));
        check_ok(ucp_worker_fence(me->worker));
        check_equal(fetch(&contender, &first, (operation){UCP_ATOMIC_OP_SWAP, 4, LOCK, 0, 0}), 1);
    }
    flush_endpoint(&contender);
    barrier(me);
    check_equal(load(&contender, &first, 8, COUNTER), ROUNDS * me->ranks);
    check_equal(load(&contender, &first, 8, GUARDED), ROUNDS * me->ranks);
    barrier(me);
    ucp_rkey_destroy(first.rkey);
    close_endpoint(me, contender.ep, 0);
    close_window(me, &own);
}

TEST(contenders_lose_no_update, ATOMICS, .ranks = 4)
{
    contend(me, ALLOCATED);
    contend(me, USER_MEMORY);
}

TEST(allocated_memory_needs_no_progress_at_the_target, ATOMICS, .shared_memory = true)
{

    window shared = open_window(me, ALLOCATED, 24);
    idle_barrier(me);
    if (me->rank == ORIGIN) {
        follow_model(me, &shared, 8);
        flush_endpoint(me);
    }
    idle_barrier(me);
    close_window(me, &shared);
}

/* Open MPI 4 learns that a put or get has finished from a fetch-add on another mapping. */
TEST(fenced_fetch_implies_earlier_transfers, ATOMICS)
{
    for (int i = 0; i < MEMORY_KINDS * MEMORY_KINDS; i++) {
        window data = open_window(me, i / MEMORY_KINDS, LARGE);
        window flag = open_window(me, i % MEMORY_KINDS, 8);
        if (me->rank == ORIGIN) {
            void *buffer = pattern(LARGE, i);
            abandon(start_put(me, &data, 0, buffer, LARGE));
            check_ok(ucp_worker_fence(me->worker));
            load(me, &flag, 8, 0);
            memset(buffer, 0, LARGE);
            abandon(start_get(me, &data, 0, buffer, LARGE));
            check_ok(ucp_worker_fence(me->worker));
            load(me, &flag, 8, 0);
            check_pattern(buffer, LARGE, i);
        }
        close_window(me, &flag);
        close_window(me, &data);
    }
}

static void use_blocking_calls(ucp_ep_h ep, uint64_t address, ucp_rkey_h rkey)
{
    uint64_t wide;
    check_ok(ucp_atomic_add64(ep, UCS_BIT(40), address, rkey));
    check_ok(ucp_ep_flush(ep));
    check_ok(ucp_atomic_fadd64(ep, 2, address, rkey, &wide));
    check_equal(wide, UCS_BIT(40));
    check_ok(ucp_atomic_cswap64(ep, UCS_BIT(40) + 2, 7, address, rkey, &wide));
    check_equal(wide, UCS_BIT(40) + 2);
    check_ok(ucp_atomic_swap64(ep, 0, address, rkey, &wide));
    check_equal(wide, 7);

    uint32_t narrow;
    check_ok(ucp_atomic_add32(ep, UINT32_MAX, address, rkey));
    check_ok(ucp_ep_flush(ep));
    check_ok(ucp_atomic_fadd32(ep, 3, address, rkey, &narrow));
    check_equal(narrow, UINT32_MAX);
    check_ok(ucp_atomic_cswap32(ep, 2, 9, address, rkey, &narrow));
    check_equal(narrow, 2);
    check_ok(ucp_atomic_swap32(ep, 0, address, rkey, &narrow));
    check_equal(narrow, 9);
}

/* These have opcodes of their own, numbered differently from the newer call's. */
static void use_post_and_fetch(role *me, const window *shared)
{
    const ucp_atomic_op_t posts[] = {UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND, UCP_ATOMIC_OP_OR,
                                     UCP_ATOMIC_OP_XOR};
    uint64_t state = 1, value = load(me, shared, 8, 0);
    for (size_t i = 0; i < UCP_ATOMIC_FETCH_OP_LAST; i++) {
        operation op = {posts[i % LENGTH(posts)], .width = 8, .operand = random_next(&state)};
        check_ok(ucp_atomic_post(me->ep, (ucp_atomic_post_op_t)(i % LENGTH(posts)), op.operand, 8,
                                 shared->remote, shared->rkey));
        check_ok(ucp_worker_fence(me->worker));
        value = outcome(op, value);

        op.opcode = (ucp_atomic_op_t)i;
        op.operand = op.opcode == UCP_ATOMIC_OP_CSWAP ? value : random_next(&state);
        uint64_t result = op.replacement = random_next(&state);
        await(me, ucp_atomic_fetch_nb(me->ep, (ucp_atomic_fetch_op_t)i, op.operand, &result, 8,
                                      shared->remote, shared->rkey, ignore_send));
        check_equal(result, value);
        value = outcome(op, value);
    }
    check_equal(load(me, shared, 8, 0), value);
}

TEST(older_calls, ATOMICS)
{
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window shared = open_zeroed(me, kind, 8);
        if (me->rank == ORIGIN) {
            use_blocking_calls(me->ep, shared.remote, shared.rkey);
            use_post_and_fetch(me, &shared);
        }
        close_window(me, &shared);
    }
}

TEST(odd_widths_and_addresses_are_refused, ATOMICS)
{
    window shared = open_window(me, ALLOCATED, 32);
    const struct {
        size_t width, offset;
    } cases[] = {{2, 0}, {16, 0}, {8, 4}, {4, 1}};
    for (size_t i = 0; i < LENGTH(cases) && me->rank == ORIGIN; i++) {
        const uint64_t operand[2] = {1, 1};
        const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                           .datatype = ucp_dt_make_contig(cases[i].width)};
        check_status(
            finish(me, ucp_atomic_op_nbx(me->ep, UCP_ATOMIC_OP_ADD, operand, 1,
                                         shared.remote + cases[i].offset, shared.rkey, &param)),
            UCS_ERR_INVALID_PARAM);
        check(*take_output());
    }
    barrier(me);
    check_untouched(shared.local, 32);
    close_window(me, &shared);
}

/* As Open MPI's MPI_Win_flush does, the target makes progress only while a flush is unfinished. */
TEST(target_that_spins_on_flushes_still_answers, .features = REMOTE_MEMORY, .apart = true)
{
    window shared = open_window(me, USER_MEMORY, sizeof(uint64_t));
    volatile uint64_t *counter = shared.local;
    *counter = 0;
    idle_barrier(me);
    if (me->rank == ORIGIN) {
        uint64_t old;
        check_ok(ucp_atomic_fadd64(me->ep, 1, shared.remote, shared.rkey, &old));
        check_equal(old, 0);
    } else {
        repeat_until(*counter == 1, (ucp_ep_flush(me->ep), rest(false)));
    }
    close_window(me, &shared);
}
