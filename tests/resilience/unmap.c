/*
 * Memory that is unmapped while a peer is using it. Once ucp_mem_unmap has returned, the owner
 * reuses the memory at once: no put may change it, and no get may bring back what it now holds.
 */
#include "long_copy.h"
#include "measure.h"
#include "messages.h"
#include "window.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define UNMAPPING \
    .apart = true, .seconds = 90, .peer_errors = true, .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA

/* More than any transport buffers, so that a transfer stops halfway if one side does. */
#define VAST (32 * MIB)

typedef enum {
    PUT,
    GET
} access_kind;

enum {
    SEED = 7
};

/* Collective. For a get the target's window holds the pattern; for a put the origin brings it. */
static window open_target(role *me, access_kind kind, void *memory, size_t size)
{
    window shared = share_memory(me, map_memory(me, memory, me->rank == TARGET ? size : 1, 0));
    if (me->rank == (kind == GET ? TARGET : ORIGIN))
        fill_pattern(memory, size < LARGE ? size : LARGE, SEED); /* no test reads further */
    else if (me->rank == ORIGIN)
        memset(memory, UNTOUCHED, size < LARGE ? size : LARGE);
    barrier(me);
    return shared;
}

static void unmap_and_reuse(role *me, const window *shared)
{
    check_ok(ucp_mem_unmap(me->context, shared->handle));
    memset(shared->local, UNTOUCHED, shared->size);
}

/* Collective, once the target has unmapped. The origin may have logged its refusals. */
static void close_target(role *me, window *shared)
{
    barrier(me);
    ucp_rkey_destroy(shared->rkey);
    if (me->rank == ORIGIN) {
        check_ok(ucp_mem_unmap(me->context, shared->handle));
        take_output();
    }
}

static ucs_status_ptr_t start_access(role *me, access_kind kind, const window *shared, size_t size)
{
    return kind == PUT ? start_put(me, shared, 0, shared->local, size)
                       : start_get(me, shared, 0, shared->local, size);
}

/* Returns whether the access was made. A put may learn of its refusal only from the flush. */
static bool finish_access(role *me, ucs_status_ptr_t access)
{
    ucs_status_t status = finish(me, access);
    ucs_status_t flushed = finish(me, ucp_ep_flush_nbx(me->ep, &no_options));
    if (status == UCS_OK)
        status = flushed;
    if (status != UCS_OK)
        check_status(status, UCS_ERR_INVALID_ADDR);
    return status == UCS_OK;
}

static bool try_access(role *me, access_kind kind, const window *shared, size_t size)
{
    bool made = finish_access(me, start_access(me, kind, shared, size));
    if (made && kind == GET)
        check_pattern(shared->local, size, SEED);
    return made;
}

static void check_endpoint_lives(role *me)
{
    window other = open_target(me, GET, scratch(LARGE), LARGE);
    if (me->rank == ORIGIN)
        check(try_access(me, GET, &other, LARGE));
    close_window(me, &other);
    exchange_typical_messages(me);
    check_equal(me->failure.calls, 0);
}

/* Races */

static atomic_bool keep_driving;

static void *drive(void *worker)
{
    while (keep_driving)
        rest(ucp_worker_progress(worker) > 0);
    return NULL;
}

static void unmap_under_fire(role *me, const window *shared, double delay, bool threaded)
{
    hear_value(me, ORIGIN);
    if (!threaded) {
        progress_for(me, delay);
        unmap_and_reuse(me, shared);
        return;
    }
    pthread_t driver;
    keep_driving = true;
    check(pthread_create(&driver, NULL, drive, me->worker) == 0);
    usleep((useconds_t)(delay * 1e6));
    unmap_and_reuse(me, shared);
    repeat_until(has_news(me, ORIGIN), usleep(200));
    keep_driving = false;
    check(pthread_join(driver, NULL) == 0);
}

static void race(role *me, access_kind kind, bool threaded)
{
    static const size_t sizes[] = {SMALL, MEDIUM, 100 * KIB, LARGE};
    void *memory = scratch(LARGE);
    uint64_t random = 1;
    for (unsigned round = 0; round < 4 * LENGTH(sizes); round++) {
        size_t size = sizes[round % LENGTH(sizes)];
        note("round %u, of %zu bytes", round, size);
        window shared = open_target(me, kind, memory, size);
        if (me->rank == ORIGIN) {
            check(try_access(me, kind, &shared, size));
            tell_value(me, TARGET, 0);
            while (try_access(me, kind, &shared, size))
                continue;
            tell_value(me, TARGET, 0);
        } else {
            unmap_under_fire(me, &shared, (double)random_below(&random, 2000) / 1e6, threaded);
            hear_value(me, ORIGIN);
            check_untouched(memory, size);
        }
        close_target(me, &shared);
    }
    check_endpoint_lives(me);
}

TEST(under_a_stream_of_puts, UNMAPPING)
{
    race(me, PUT, false);
}

TEST(under_a_stream_of_gets, UNMAPPING)
{
    race(me, GET, false);
}

TEST(under_puts_that_another_thread_serves, UNMAPPING, .thread_mode = UCS_THREAD_MODE_MULTI)
{
    race(me, PUT, true);
}

TEST(under_gets_that_another_thread_serves, UNMAPPING, .thread_mode = UCS_THREAD_MODE_MULTI)
{
    race(me, GET, true);
}

/* Accesses that are half done */

/* A cross-process copy reads or writes the region all at once, and so is never half done. */
static void rule_out_copies(role *me)
{
    if (me->variant->shares_memory)
        check(setenv("UCX_TLS", "posix,self", 1) == 0);
}

/* The two take turns to progress, so that neither can run on to the end of the transfer. */
static void advance_until_begun(role *me, int rank, const void *destination)
{
    for (bool begun = false; !begun;) {
        for (int turn = 0; turn < me->ranks; turn++) {
            if (me->rank == turn)
                ucp_worker_progress(me->worker);
            idle_barrier(me);
        }
        role idle = *me;
        idle.worker = NULL;
        if (me->rank == rank) {
            begun = memcmp(destination, pattern(8, SEED), 8) == 0;
            tell_value(me, me->peer, begun);
        } else {
            begun = hear_value(&idle, rank);
        }
    }
}

/* Any later touch then crashes the target, or fails its system call and with it the link. */
static void unmap_and_forbid(role *me, const window *shared)
{
    check_ok(ucp_mem_unmap(me->context, shared->handle));
    check(mprotect(shared->local, shared->size, PROT_NONE) == 0);
}

static void *vast_pages(void)
{
    void *pages = mmap(NULL, VAST, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(pages != MAP_FAILED);
    return pages;
}

static void cut_short(role *me, access_kind kind)
{
    let_fabric_connect(me);
    window shared = open_target(me, kind, vast_pages(), VAST);
    idle_barrier(me);
    ucs_status_ptr_t access = me->rank == ORIGIN ? start_access(me, kind, &shared, VAST) : NULL;
    advance_until_begun(me, kind == GET ? ORIGIN : TARGET, shared.local);
    if (me->rank == TARGET)
        unmap_and_forbid(me, &shared);
    idle_barrier(me);
    if (me->rank == ORIGIN) {
        if (kind == GET) {
            progress_until(me, !is_pending(access));
            check_status(ucp_request_check_status(access), UCS_ERR_INVALID_ADDR);
        }
        check(!finish_access(me, access));
    }
    close_target(me, &shared);
    check_endpoint_lives(me);
}

TEST(a_get_whose_reply_is_half_sent_fails_alone, UNMAPPING, .setup = rule_out_copies)
{
    cut_short(me, GET);
}

TEST(so_does_a_put_that_has_half_arrived, UNMAPPING, .setup = rule_out_copies)
{
    cut_short(me, PUT);
}

/* A short reply is one frame, which cannot be taken back once a part of it has gone. */
TEST(queued_replies_are_each_whole_or_refused, UNMAPPING, .setup = rule_out_copies)
{
    enum {
        PIECE = 100 * KIB + 1,
        COUNT = VAST / PIECE
    };
    let_fabric_connect(me);
    window shared = open_target(me, GET, vast_pages(), VAST);
    char *memory = shared.local;
    ucs_status_ptr_t gets[COUNT] = {0};
    idle_barrier(me);
    for (size_t i = 0; i < COUNT && me->rank == ORIGIN; i++)
        gets[i] = start_get(me, &shared, 0, memory + i * PIECE, PIECE);
    advance_until_begun(me, ORIGIN, memory);
    if (me->rank == TARGET)
        unmap_and_forbid(me, &shared);
    idle_barrier(me);
    if (me->rank == ORIGIN) {
        size_t made = 0;
        for (size_t i = 0; i < COUNT; i++) {
            note("get %zu", i);
            ucs_status_t status = finish(me, gets[i]);
            if (status == UCS_OK)
                check_pattern(memory + i * PIECE, PIECE, SEED);
            else
                check_status(status, UCS_ERR_INVALID_ADDR);
            made += status == UCS_OK;
        }
        check(made < COUNT);
        check(!finish_access(me, NULL));
    }
    close_target(me, &shared);
    check_endpoint_lives(me);
}

/* A fabric writes straight to the region, so unmapping must stop a put that it has yet to finish.
 */
TEST(a_put_that_a_fabric_has_yet_to_finish_fails_alone, UNMAPPING)
{
    if (!me->variant->fabric)
        skip_test("this variant has no fabric");
    exchange_typical_messages(me);
    window shared = open_target(me, PUT, vast_pages(), VAST);
    idle_barrier(me);
    ucs_status_ptr_t put = me->rank == ORIGIN ? start_access(me, PUT, &shared, VAST) : NULL;
    idle_barrier(me);
    if (me->rank == TARGET) {
        progress_for(me, 0.05);
        unmap_and_forbid(me, &shared);
    }
    idle_barrier(me);
    if (me->rank == ORIGIN)
        check(!finish_access(me, put));
    close_target(me, &shared);
    check_endpoint_lives(me);
}

/* Cross-process copies */

static bool dies_there;

static void let_target_unmap(role *me)
{
    tell_value(me, TARGET, 0);
    usleep(200000);
    if (dies_there)
        kill_role(ORIGIN);
}

static void unmap_before_copy(role *me, access_kind kind)
{
    if (!can_copy_from(me->peer))
        skip_test("cross-process copies are not permitted here");
    exchange_typical_messages(me);
    window shared = open_target(me, kind, scratch(LARGE), LARGE);
    if (me->rank == ORIGIN) {
        before_long_copy(me, let_target_unmap);
        try_access(me, kind, &shared, LARGE);
        check(long_copy_was_caught());
        hear_value(me, TARGET);
        check(!try_access(me, kind, &shared, LARGE));
    } else {
        hear_value(me, ORIGIN);
        unmap_and_reuse(me, &shared);
        tell_value(me, ORIGIN, 0);
    }
    close_target(me, &shared);
    if (me->rank == TARGET)
        check_untouched(shared.local, LARGE);
}

TEST(a_late_write_does_not_outlast_the_unmap, UNMAPPING, .shared_memory = true)
{
    unmap_before_copy(me, PUT);
}

TEST(a_late_read_does_not_bring_back_the_next_contents, UNMAPPING, .shared_memory = true)
{
    unmap_before_copy(me, GET);
}

TEST(a_writer_that_dies_does_not_hold_the_unmap_for_ever, UNMAPPING, .shared_memory = true)
{
    dies_there = true;
    unmap_before_copy(me, PUT);
    progress_until(me, me->failure.calls);
    take_output();
}
