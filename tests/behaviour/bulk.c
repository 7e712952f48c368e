/* Transfers large enough to leave the stream of frames, on the transports that have another way. */
#include "messages.h"
#include "window.h"

#include <string.h>
#include <sys/mman.h>

#define BULK .features = (REMOTE_MEMORY | UCP_FEATURE_TAG), .settings = {"UCX_RNDV_THRESH=32K"}

enum {
    WINDOW = 512 * KIB,
    ACCESSES = 120,
};

typedef struct {
    ucs_status_ptr_t request;
    char *data, *expected;
    size_t size;
} access_record;

static access_record start_random_access(role *me, const window *shared, char *model,
                                         uint64_t *random)
{
    size_t size = 1 + random_below(random, random_below(random, 2) ? 64 : WINDOW / 2);
    size_t offset = random_below(random, WINDOW / 2);
    access_record made = {.size = size};
    if (random_below(random, 2)) {
        made.data = pattern(size, *random);
        memcpy(model + offset, made.data, size);
        made.request = start_put(me, shared, offset, made.data, size);
    } else {
        made.data = blank(size);
        made.expected = memcpy(scratch(size), model + offset, size);
        made.request = start_get(me, shared, offset, made.data, size);
    }
    check_ok(ucp_worker_fence(me->worker));
    return made;
}

/* Both ends at once, since each may be waiting for the other's memory. */
TEST(fenced_accesses_of_mixed_sizes_take_effect_in_order, BULK)
{
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        window shared = open_window(me, kind, WINDOW);
        let_fabric_connect(me);
        char *model = blank(WINDOW);
        uint64_t random = 7 + (uint64_t)me->rank;
        access_record records[ACCESSES];
        for (size_t i = 0; i < ACCESSES; i++)
            records[i] = start_random_access(me, &shared, model, &random);
        flush_endpoint(me);
        for (size_t i = 0; i < ACCESSES; i++) {
            note("access %zu", i);
            await(me, records[i].request);
            if (records[i].expected)
                check(memcmp(records[i].data, records[i].expected, records[i].size) == 0);
        }
        char *result = blank(WINDOW);
        await(me, start_get(me, &shared, 0, result, WINDOW));
        check(memcmp(result, model, WINDOW) == 0);
        close_window(me, &shared);
    }
}

TEST(a_message_after_a_fence_finds_the_put_in_place, BULK)
{
    window shared = open_window(me, USER_MEMORY, WINDOW);
    for (uint64_t round = 0; round < 10; round++) {
        if (me->rank == ORIGIN) {
            void *put = start_put(me, &shared, 0, pattern(WINDOW, round), WINDOW);
            check_ok(ucp_worker_fence(me->worker));
            send_message(me, SMALL, TAG);
            await(me, put);
        } else {
            expect_message(me, SMALL, TAG);
            check_pattern(shared.local, WINDOW, round);
        }
        barrier(me);
    }
    flush_endpoint(me);
    close_window(me, &shared);
}

/* A registration that outlived its pages would send, or fill, the old ones. */
TEST(new_pages_at_an_old_address_are_the_ones_used, BULK)
{
    char *buffer = NULL;
    for (uint64_t round = 0; round < 12; round++) {
        if (buffer && round % 3 == 0) {
            check(madvise(buffer, WINDOW, MADV_DONTNEED) == 0);
        } else {
            buffer = mmap(buffer, WINDOW, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | (buffer ? MAP_FIXED : 0), -1, 0);
            check(buffer != MAP_FAILED);
        }
        if (me->rank == SENDER) {
            memcpy(buffer, pattern(WINDOW, round), WINDOW);
            await(me, ucp_tag_send_nbx(me->ep, buffer, WINDOW, TAG, &no_options));
        } else {
            await(me, ucp_tag_recv_nbx(me->worker, buffer, WINDOW, TAG, EXACT, &no_options));
            check_pattern(buffer, WINDOW, round);
        }
    }
    check(munmap(buffer, WINDOW) == 0);
}

TEST(read_only_memory_can_be_sent_and_put, BULK)
{
    window shared = open_window(me, USER_MEMORY, WINDOW);
    char *constant = mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(constant != MAP_FAILED);
    memcpy(constant, pattern(WINDOW, TAG), WINDOW);
    check(mprotect(constant, WINDOW, PROT_READ) == 0);
    if (me->rank == SENDER) {
        await(me, ucp_tag_send_nbx(me->ep, constant, WINDOW, TAG, &no_options));
        await(me, start_put(me, &shared, 0, constant, WINDOW));
        flush_endpoint(me);
        barrier(me);
    } else {
        expect_message(me, WINDOW, TAG);
        barrier(me);
        check_pattern(shared.local, WINDOW, TAG);
    }
    check(munmap(constant, WINDOW) == 0);
    close_window(me, &shared);
}

/* More than can be shared at once, so that the two ends overtake each other in every way. */
TEST(a_flow_of_long_messages_of_odd_sizes_arrives_whole, BULK)
{
    enum {
        COUNT = 24
    };
    uint64_t random = 1;
    for (unsigned round = 0; round < 3; round++) {
        transfer flow[COUNT];
        for (unsigned i = 0; i < COUNT; i++) {
            size_t size = 32 * KIB + random_below(&random, i % 3 ? MIB : 3 * MIB);
            flow[i] = me->rank == SENDER ? start_send(me->ep, size, TAG + i)
                                         : post_receive(me->worker, size, TAG + i, EXACT);
        }
        idle_barrier(me);
        for (unsigned i = 0; i < COUNT; i++) /* checking one now would put the receiver behind */
            progress_until(me, !is_pending(flow[i].request));
        for (unsigned i = 0; i < COUNT; i++) {
            if (me->rank == SENDER)
                finish_send(me, flow[i]);
            else
                finish_receive(me, flow[i], flow[i].size, TAG + i);
        }
        barrier(me);
    }
}
