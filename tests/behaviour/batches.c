/* Thousands of puts or gets at once, with UCP_OP_ATTR_FLAG_MULTI_SEND. */
#include "blocks.h"
#include "cutter.h"
#include "measure.h"
#include "messages.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

/* The other end may report a lost connection, and do so a while after the test's body has ended. */
#define CUT_SHORT .settings = {"UCX_LOG_LEVEL=fatal"}

/* The library's system calls come through here, to be counted, delayed or refused. */
static struct {
    size_t copies, bytes;
    size_t refuse_after; /* so many bytes, unless that is zero */
    unsigned delay;      /* of each copy, in microseconds */
    unsigned stall;      /* likewise, of the next copy of blocks alone */
} calls;

static ssize_t copy_across(long call, pid_t pid, const struct iovec *local, unsigned long count,
                           const struct iovec *remote, unsigned long remote_count)
{
    if (calls.refuse_after && calls.bytes >= calls.refuse_after) {
        errno = EFAULT;
        return -1;
    }
    if (calls.delay)
        usleep(calls.delay);
    if (calls.stall && remote[remote_count - 1].iov_len > 64) {
        usleep(calls.stall);
        calls.stall = 0;
    }
    ssize_t copied = syscall(call, pid, local, count, remote, remote_count, 0UL);
    if (copied > 64) { /* and so more than a look at a key */
        calls.copies++;
        calls.bytes += (size_t)copied;
    }
    return copied;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long count,
                         const struct iovec *remote, unsigned long remote_count,
                         unsigned long flags)
{
    (void)flags;
    return copy_across(SYS_process_vm_readv, pid, local, count, remote, remote_count);
}

ssize_t process_vm_writev(pid_t pid, const struct iovec *local, unsigned long count,
                          const struct iovec *remote, unsigned long remote_count,
                          unsigned long flags)
{
    (void)flags;
    return copy_across(SYS_process_vm_writev, pid, local, count, remote, remote_count);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static ucs_status_ptr_t start_block(role *me, direction way, const window *shared, char *buffer,
                                    size_t offset, size_t size)
{
    const ucp_request_param_t many = {.op_attr_mask = UCP_OP_ATTR_FLAG_MULTI_SEND};
    uint64_t address = shared->remote + offset;
    return way == GET ? ucp_get_nbx(me->ep, buffer + offset, size, address, shared->rkey, &many)
                      : ucp_put_nbx(me->ep, buffer + offset, size, address, shared->rkey, &many);
}

/* Covers the window, in a scattered order. */
static void start_batch(role *me, direction way, const window *shared, char *buffer, size_t block)
{
    size_t count = shared->size / block;
    for (size_t i = 0; i < count; i++)
        abandon(start_block(me, way, shared, buffer, i * 7919 % count * block, block));
}

/* The target makes progress in fits, so that offers are taken, left, and taken back. */
static void dawdle_until_told(role *me, uint64_t *seed)
{
    while (!has_news(me, ORIGIN)) {
        for (uint64_t passes = random_below(seed, 20); passes > 0; passes--)
            progress(me);
        if (!me->variant->one_worker && !random_below(seed, 3))
            usleep(1U << random_below(seed, 10));
    }
    hear_value(me, ORIGIN);
}

TEST(blocks_of_any_size_in_several_regions_arrive, RMA)
{
    window shared[] = {open_window(me, USER_MEMORY, 3 * MIB), open_window(me, USER_MEMORY, 2 * MIB),
                       open_window(me, ALLOCATED, MIB)};
    char *buffers[] = {scratch(3 * MIB), scratch(2 * MIB), scratch(MIB)};
    uint64_t script = 1, whims = 2;
    for (uint64_t turn = 0; turn < 20; turn++) {
        direction ways[LENGTH(shared)];
        size_t done[LENGTH(shared)] = {0}, left = 6 * MIB;
        for (size_t i = 0; i < LENGTH(shared); i++) {
            ways[i] = (direction)random_below(&script, 2);
            if (me->rank == (ways[i] == PUT ? ORIGIN : TARGET))
                fill_pattern(ways[i] == PUT ? buffers[i] : shared[i].local, shared[i].size,
                             turn + i);
        }
        barrier(me);
        for (size_t i = 0; me->rank == ORIGIN && left;) {
            if (done[i] == shared[i].size || !random_below(&whims, 30))
                i = random_below(&whims, LENGTH(shared));
            size_t size = random_below(&whims, (size_t)2 << random_below(&whims, turn + 10));
            size = size < shared[i].size - done[i] ? size : shared[i].size - done[i];
            abandon(start_block(me, ways[i], &shared[i], buffers[i], done[i], size));
            done[i] += size;
            left -= size;
            if (!random_below(&whims, 100))
                progress(me);
        }
        if (me->rank == ORIGIN) {
            flush_endpoint(me);
            tell_value(me, TARGET, 0);
        } else {
            dawdle_until_told(me, &whims);
        }
        for (size_t i = 0; i < LENGTH(shared); i++)
            verify(me, ways[i], &shared[i], buffers[i], turn + i);
    }
    for (size_t i = 0; i < LENGTH(shared); i++)
        close_window(me, &shared[i]);
}

TEST(both_ends_may_transfer_at_once, RMA)
{
    window shared = open_window(me, USER_MEMORY, SIZE);
    char *buffer = pattern(SIZE, (uint64_t)me->rank);
    start_batch(me, PUT, &shared, buffer, BLOCK);
    flush_endpoint(me);
    barrier(me);
    check_pattern(shared.local, SIZE, (uint64_t)me->peer);
    memset(buffer, 0, SIZE);
    start_batch(me, GET, &shared, buffer, BLOCK);
    flush_endpoint(me);
    check_pattern(buffer, SIZE, (uint64_t)me->rank);
    close_window(me, &shared);
}

TEST(a_batch_needs_nothing_of_its_target, ON_ONE_HOST)
{
    require_copies(me);
    window shared = open_window(me, USER_MEMORY, SIZE);
    for (direction way = PUT; way <= GET; way++) {
        char *buffer = prepare(me, way, &shared, way);
        idle_barrier(me);
        calls.copies = 0;
        if (me->rank == ORIGIN) {
            start_batch(me, way, &shared, buffer, BLOCK);
            check_ok(ucp_worker_fence(me->worker));
            abandon(way == PUT ? start_put(me, &shared, 0, buffer, 8)
                               : start_get(me, &shared, 0, buffer, 8));
            flush_endpoint(me);
            check(calls.copies > 0 && calls.copies < BLOCKS / 8);
        }
        idle_barrier(me);
        verify(me, way, &shared, buffer, way);
    }
    close_window(me, &shared);
}

TEST(a_batch_does_not_wait_behind_messages_for_an_absent_target, ON_ONE_HOST)
{
    require_copies(me);
    window shared = open_window(me, USER_MEMORY, SIZE);
    char *buffer = prepare(me, GET, &shared, 1), *message = scratch(4 * KIB);
    idle_barrier(me);
    if (me->rank == ORIGIN) {
        for (bool is_full = false; !is_full;) {
            ucs_status_ptr_t sending = ucp_tag_send_nbx(me->ep, message, 4 * KIB, TAG, &no_options);
            is_full = is_pending(sending);
            abandon(sending);
        }
        await(me, start_block(me, GET, &shared, buffer, 0, SIZE));
    }
    idle_barrier(me);
    verify(me, GET, &shared, buffer, 1);
    close_window(me, &shared);
}

TEST(a_fenced_atomic_or_vector_needs_nothing_of_the_target, ON_ONE_HOST)
{
    require_copies(me);
    window shared = open_window(me, USER_MEMORY, BLOCK), flag = open_window(me, ALLOCATED, KIB);
    char *first = pattern(BLOCK, 1), *second = pattern(BLOCK, 2);
    const ucp_dt_iov_t halves[] = {{second, BLOCK / 2}, {second + BLOCK / 2, BLOCK / 2}};
    const uint64_t zero = 0;
    idle_barrier(me);
    for (int is_vector = 0; is_vector < 2 && me->rank == ORIGIN; is_vector++) {
        const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                           .datatype = is_vector ? ucp_dt_make_iov()
                                                                 : ucp_dt_make_contig(sizeof zero)};
        start_batch(me, PUT, &shared, first, BLOCK);
        check_ok(ucp_worker_fence(me->worker));
        abandon(is_vector ? ucp_put_nbx(me->ep, halves, 2, shared.remote, shared.rkey, &param)
                          : ucp_atomic_op_nbx(me->ep, UCP_ATOMIC_OP_AND, &zero, 1, flag.remote,
                                              flag.rkey, &param));
        flush_endpoint(me);
    }
    idle_barrier(me);
    verify(me, PUT, &shared, second, 2);
    check(me->rank == ORIGIN || *(uint64_t *)flag.local == 0);
    close_window(me, &shared);
    close_window(me, &flag);
}

/* Otherwise one block would leave every later put waiting, in a queue that only grows. */
TEST(ordinary_puts_behind_a_batch_catch_up, ON_ONE_HOST)
{
    require_copies(me);
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window shared = open_window(me, USER_MEMORY, BLOCK), other = open_window(me, kind, KIB);
        char *buffer = prepare(me, PUT, &shared, 1);
        if (me->rank == ORIGIN) {
            start_batch(me, PUT, &shared, buffer, BLOCK);
            check_ok(ucp_worker_fence(me->worker));
            for (unsigned i = 1; i <= 1600; i++) {
                abandon(start_put(me, &other, 0, buffer, 8));
                if (i % 16 == 0)
                    progress(me);
            }
            ucs_status_ptr_t last = start_put(me, &other, 0, buffer, 8);
            check(!is_pending(last));
            await(me, last);
        }
        close_window(me, &shared);
        close_window(me, &other);
    }
}

/* On a busy machine the target may miss a whole batch, so they go on until it has had a share. */
TEST(a_target_that_makes_progress_shares_the_copying, ON_ONE_HOST)
{
    require_copies(me);
    window shared = open_window(me, USER_MEMORY, SIZE);
    for (direction way = PUT; way <= GET; way++) {
        char *buffer = prepare(me, way, &shared, way);
        calls.bytes = 0;
        if (me->rank == TARGET) {
            progress_until(me, calls.bytes >= SIZE / 4);
            tell_value(me, ORIGIN, 0);
        } else {
            repeat_until(has_news(me, TARGET),
                         (start_batch(me, way, &shared, buffer, BLOCK), flush_endpoint(me)));
            hear_value(me, TARGET);
        }
        barrier(me);
        verify(me, way, &shared, buffer, way);
    }
    close_window(me, &shared);
}

TEST(many_blocks_share_a_write_to_a_socket, APART, .uncut = true)
{
    window shared = open_window(me, USER_MEMORY, BLOCKS * KIB);
    for (direction way = PUT; way <= GET; way++) {
        char *buffer = prepare(me, way, &shared, way);
        if (me->rank == ORIGIN) {
            flush_endpoint(me);
            socket_writes = 0;
            start_batch(me, way, &shared, buffer, KIB);
            flush_endpoint(me);
            check(me->variant->fabric || socket_writes < BLOCKS / 8);
        }
        barrier(me);
        verify(me, way, &shared, buffer, way);
    }
    close_window(me, &shared);
}

/* Order */

TEST(a_message_does_not_overtake_a_batch, RMA)
{
    window shared = open_window(me, USER_MEMORY, SIZE);
    char *buffer = prepare(me, PUT, &shared, 1);
    if (me->rank == ORIGIN) {
        start_batch(me, PUT, &shared, buffer, BLOCK);
        send_message(me, 8, TAG);
    } else {
        expect_message(me, 8, TAG);
        verify(me, PUT, &shared, buffer, 1);
    }
    close_window(me, &shared);
}

/* An absent target's offers are made last of all, and so would overwrite a put that overtook. */
TEST(an_ordinary_put_does_not_overtake_a_batch, ON_ONE_HOST)
{
    require_copies(me);
    window shared = open_window(me, USER_MEMORY, 128 * BLOCK);
    char *first = pattern(shared.size, 1), *second = pattern(shared.size, 2);
    idle_barrier(me);
    if (me->rank == ORIGIN) {
        start_batch(me, PUT, &shared, first, BLOCK);
        await(me, start_put(me, &shared, 0, second, shared.size));
    }
    idle_barrier(me);
    verify(me, PUT, &shared, second, 2);
    close_window(me, &shared);
}

/* Each batch is only a few lots long, so that without the fences they would be copied together. */
TEST(fences_order_batches, RMA)
{
    const size_t size = 32 * BLOCK;
    window shared = open_window(me, USER_MEMORY, size);
    char *first = pattern(size, 1), *second = pattern(size, 2), *seen = scratch(size);
    for (int turn = 0; turn < 100 && me->rank == ORIGIN; turn++) {
        start_batch(me, PUT, &shared, first, BLOCK);
        check_ok(ucp_worker_fence(me->worker));
        start_batch(me, GET, &shared, memset(seen, 0, size), BLOCK);
        check_ok(ucp_worker_fence(me->worker));
        start_batch(me, PUT, &shared, second, BLOCK);
        flush_endpoint(me);
        check_pattern(seen, size, 1);
    }
    barrier(me);
    verify(me, PUT, &shared, second, 2);
    close_window(me, &shared);
}

TEST(a_flush_does_not_wait_for_the_next_batch, ON_ONE_HOST)
{
    require_copies(me);
    window shared = open_window(me, USER_MEMORY, SIZE);
    char *buffer = prepare(me, GET, &shared, 1);
    if (me->rank == ORIGIN) {
        abandon(start_block(me, GET, &shared, buffer, 0, BLOCK));
        ucs_status_ptr_t flush = ucp_ep_flush_nbx(me->ep, &no_options);
        ucs_status_ptr_t rest = start_block(me, GET, &shared, buffer, BLOCK, SIZE - BLOCK);
        await(me, flush);
        check_pattern(buffer, BLOCK, 1);
        check(is_pending(rest));
        await(me, rest);
    }
    verify(me, GET, &shared, buffer, 1);
    close_window(me, &shared);
}

/* Failures */

TEST(a_refused_block_fails_the_flush_and_no_other_block, APART)
{
    window shared = open_window(me, USER_MEMORY, SIZE), gone = open_window(me, USER_MEMORY, BLOCK);
    check_ok(ucp_mem_unmap(me->context, gone.handle));
    for (direction way = PUT; way <= GET; way++) {
        char *buffer = prepare(me, way, &shared, way), *lost = scratch(BLOCK);
        for (size_t i = 0; i < BLOCKS && me->rank == ORIGIN; i++) {
            abandon(start_block(me, way, &shared, buffer, i * BLOCK, BLOCK));
            if (i == BLOCKS / 2)
                abandon(start_block(me, way, &gone, lost, 0, BLOCK));
        }
        if (me->rank == ORIGIN) {
            check_status(finish(me, ucp_ep_flush_nbx(me->ep, &no_options)), UCS_ERR_INVALID_ADDR);
            take_line("refused access");
            flush_endpoint(me);
        }
        barrier(me);
        verify(me, way, &shared, buffer, way);
    }
    check_untouched(gone.local, BLOCK);
    ucp_rkey_destroy(gone.rkey);
    close_window(me, &shared);
}

TEST(nothing_is_written_once_the_target_has_unmapped, APART)
{
    window shared = open_window(me, USER_MEMORY, SIZE);
    char *buffer = scratch(SIZE);
    if (me->rank == ORIGIN) {
        ucs_status_t status = UCS_OK;
        while (status == UCS_OK) {
            start_batch(me, PUT, &shared, buffer, BLOCK);
            status = finish(me, ucp_ep_flush_nbx(me->ep, &no_options));
        }
        check_status(status, UCS_ERR_INVALID_ADDR);
        take_line("refused access");
    } else {
        progress_until(me, !((volatile char *)shared.local)[SIZE / 2]);
    }
    check_ok(ucp_mem_unmap(me->context, shared.handle));
    memset(shared.local, UNTOUCHED, SIZE);
    barrier(me);
    check_untouched(shared.local, SIZE);
    ucp_rkey_destroy(shared.rkey);
}

static void refuse_in_mid_batch(role *me, direction way, int refuser)
{
    window shared = open_window(me, USER_MEMORY, SIZE);
    char *buffer = prepare(me, way, &shared, 1);
    calls.refuse_after = me->rank == refuser ? MIB : 0;
    if (me->rank == ORIGIN) {
        start_batch(me, way, &shared, buffer, BLOCK);
        close_endpoint(me, me->ep, 0);
        me->ep = NULL;
        tell_value(me, TARGET, 0);
    } else {
        hear_value(me, ORIGIN);
    }
    verify(me, way, &shared, buffer, 1);
    close_window(me, &shared);
}

TEST(puts_arrive_if_the_kernel_refuses_the_origin, ON_ONE_HOST)
{
    refuse_in_mid_batch(me, PUT, ORIGIN);
}

TEST(gets_arrive_if_the_kernel_refuses_the_origin, ON_ONE_HOST)
{
    refuse_in_mid_batch(me, GET, ORIGIN);
}

TEST(blocks_arrive_if_the_kernel_refuses_the_target, ON_ONE_HOST)
{
    refuse_in_mid_batch(me, GET, TARGET);
}

TEST(no_buffer_is_written_after_a_forced_close_has_ended_its_get, APART, CUT_SHORT)
{
    window shared = open_window(me, USER_MEMORY, SIZE);
    char *buffer = scratch(SIZE);
    calls.delay = me->rank == TARGET ? 10000 : 0;
    for (unsigned turn = 0; turn < 8 && me->rank == ORIGIN; turn++) {
        ucs_status_ptr_t get = start_block(me, GET, &shared, buffer, 0, SIZE);
        for (unsigned passes = 0; passes < turn; passes++, usleep(2000))
            progress(me);
        close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
        ucs_status_t status = finish(me, get);
        check(status == UCS_OK || status == UCS_ERR_CANCELED);
        memset(buffer, 0, SIZE);
        me->ep = connect_to(me, TARGET);
        progress_for(me, 0.03);
        check(!memchr(buffer, UNTOUCHED, SIZE));
    }
    close_window(me, &shared);
}

/* NIXL keeps only a transfer's last request and its flush. */
TEST(no_buffer_is_written_after_a_forced_close_has_ended_its_flush, ON_ONE_HOST, CUT_SHORT)
{
    require_copies(me);
    window shared = open_window(me, USER_MEMORY, SIZE);
    char *buffer = scratch(SIZE);
    calls.delay = me->rank == TARGET ? 20000 : 0;
    barrier(me);
    for (unsigned turn = 0; turn < 4 && me->rank == ORIGIN; turn++) {
        start_batch(me, GET, &shared, buffer, BLOCK);
        ucs_status_ptr_t flush = ucp_ep_flush_nbx(me->ep, &no_options);
        progress(me);
        usleep(30000); /* the target's first call only finds out whether it may copy */
        close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
        check_status(finish(me, flush), UCS_ERR_CANCELED);
        memset(buffer, 0, SIZE);
        me->ep = connect_to(me, TARGET);
        flush_endpoint(me);
        progress_for(me, 0.05);
        check(!memchr(buffer, UNTOUCHED, SIZE));
    }
    close_window(me, &shared);
}

/* Returns while the target is stuck in its share, for longer than any call waits. */
static void start_batch_that_stalls(role *me, direction way, const window *shared, char *buffer)
{
    calls.stall = me->rank == TARGET ? 1500000 : 0;
    barrier(me);
    if (me->rank == ORIGIN) {
        start_batch(me, way, shared, buffer, BLOCK);
        progress(me);
        usleep(100000);
    }
}

TEST(a_forced_close_holds_the_flush_while_the_target_is_stalled, ON_ONE_HOST, CUT_SHORT)
{
    require_copies(me);
    window shared = open_window(me, USER_MEMORY, SIZE);
    char *buffer = scratch(SIZE);
    start_batch_that_stalls(me, GET, &shared, buffer);
    if (me->rank == ORIGIN) {
        ucs_status_ptr_t flush = ucp_ep_flush_nbx(me->ep, &no_options);
        close_endpoint(me, me->ep, UCP_EP_CLOSE_FLAG_FORCE);
        check_status(finish(me, flush), UCS_ERR_CANCELED);
        memset(buffer, 0, SIZE);
        me->ep = connect_to(me, TARGET);
    }
    barrier(me); /* the target is stalled within this one */
    barrier(me);
    check(me->rank == TARGET || !memchr(buffer, UNTOUCHED, SIZE));
    close_window(me, &shared);
}

TEST(a_fence_holds_while_the_target_is_stalled, ON_ONE_HOST)
{
    require_copies(me);
    window shared = open_window(me, USER_MEMORY, SIZE);
    char *first = pattern(SIZE, 1), *second = pattern(SIZE, 2);
    start_batch_that_stalls(me, PUT, &shared, first);
    if (me->rank == ORIGIN) {
        check_ok(ucp_worker_fence(me->worker));
        start_batch(me, PUT, &shared, second, BLOCK);
        flush_endpoint(me);
    }
    barrier(me);
    verify(me, PUT, &shared, second, 2);
    close_window(me, &shared);
}

TEST(a_batch_ends_when_its_target_dies, APART, CUT_SHORT, .peer_errors = true)
{
    window shared = open_window(me, USER_MEMORY, SIZE);
    if (me->rank == TARGET)
        progress_until(me, false);
    char *buffer = scratch(SIZE);
    start_batch(me, GET, &shared, buffer, BLOCK);
    ucs_status_ptr_t last = start_block(me, PUT, &shared, buffer, 0, SIZE);
    ucs_status_ptr_t flush = ucp_ep_flush_nbx(me->ep, &no_options);
    progress(me);
    kill_role(TARGET);
    await_exit(TARGET);
    check(finish(me, flush) != UCS_OK);
    check(finish(me, last) != UCS_OK);
    progress_until(me, me->failure.calls);
    ucp_rkey_destroy(shared.rkey);
    check_ok(ucp_mem_unmap(me->context, shared.handle));
}

/* Comparing each put with each get that is under way would take minutes. */
TEST(a_hundred_thousand_gets_and_puts_take_little_time, RMA)
{
    const size_t block = 256, size = 100000 * block;
    window read = open_window(me, USER_MEMORY, size), written = open_window(me, USER_MEMORY, size);
    char *got = prepare(me, GET, &read, 1), *put = prepare(me, PUT, &written, 2);
    if (me->rank == ORIGIN) {
        start_batch(me, GET, &read, got, block);
        start_batch(me, PUT, &written, put, block);
        flush_endpoint(me);
    }
    barrier(me);
    verify(me, GET, &read, got, 1);
    verify(me, PUT, &written, put, 2);
    close_window(me, &read);
    close_window(me, &written);
}

/* Comparing each atomic with each block that is ahead of the reply to the get is quadratic. */
TEST(a_long_batch_does_not_slow_the_accesses_of_its_target, ON_ONE_HOST)
{
    const ucp_request_param_t word = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                      .datatype = ucp_dt_make_contig(8)};
    const uint64_t one = 1;
    require_copies(me);
    window shared = open_window(me, USER_MEMORY, KIB);
    char *buffer = scratch(KIB);
    exchange_typical_messages(me); /* after which both directions share a channel */
    barrier(me);
    clock_t start = clock(); /* the processor's time, which a busy machine does not stretch */
    for (size_t i = 0; i < 200000 && me->rank == ORIGIN; i++)
        abandon(start_block(me, GET, &shared, buffer, 0, 8));
    for (size_t i = 0; i < 20000 && me->rank == TARGET; i++) {
        abandon(ucp_atomic_op_nbx(me->ep, UCP_ATOMIC_OP_ADD, &one, 1, shared.remote + 8,
                                  shared.rkey, &word));
        if (!i)
            abandon(start_get(me, &shared, 0, buffer, 8));
    }
    idle_barrier(me);
    flush_endpoint(me);
    check(clock() - start < 5 * CLOCKS_PER_SEC);
    close_window(me, &shared);
}

/* Callbacks */

typedef struct {
    role *me;
    window shared;
    char *buffer;
    direction way;
    unsigned to_start, under_way, depth;
} chain;

static void start_next(chain *links);

static void start_next_and_progress(void *request, ucs_status_t status, void *arg)
{
    chain *links = arg;
    check_ok(status);
    ucp_request_free(request);
    links->under_way--;
    check(++links->depth < 100);
    start_next(links);
    ucp_worker_progress(links->me->worker);
    links->depth--;
}

static void start_next(chain *links)
{
    const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FLAG_MULTI_SEND |
                                                       UCP_OP_ATTR_FIELD_CALLBACK |
                                                       UCP_OP_ATTR_FIELD_USER_DATA,
                                       .cb.send = start_next_and_progress,
                                       .user_data = links};
    const window *shared = &links->shared;
    ucp_ep_h ep = links->me->ep;
    ucs_status_ptr_t block = NULL;
    for (; !block && links->to_start; links->to_start--)
        block = links->way == GET
                    ? ucp_get_nbx(ep, links->buffer, 4 * KIB, shared->remote, shared->rkey, &param)
                    : ucp_put_nbx(ep, links->buffer, 4 * KIB, shared->remote, shared->rkey, &param);
    check(!UCS_PTR_IS_ERR(block));
    links->under_way += block != NULL;
}

TEST(callbacks_that_make_progress_do_not_nest_without_end, APART)
{
    chain links = {.me = me, .shared = open_window(me, USER_MEMORY, 4 * KIB)};
    for (links.way = PUT; links.way <= GET; links.way++) {
        links.buffer = prepare(me, links.way, &links.shared, links.way);
        if (me->rank == ORIGIN) {
            links.to_start = 1000;
            start_next(&links);
            progress_until(me, !links.under_way);
            flush_endpoint(me);
        }
        barrier(me);
        verify(me, links.way, &links.shared, links.buffer, links.way);
    }
    close_window(me, &links.shared);
}
