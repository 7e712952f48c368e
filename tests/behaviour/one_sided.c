/* Puts and gets in numbers, as an RDMA card makes them: their order, and their independence. */
#include "access_model.h"
#include "measure.h"
#include "messages.h"
#include "sleep.h"
#include "window.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RMA .features = (UCP_FEATURE_TAG | REMOTE_MEMORY)
#define APART RMA, .apart = true

/* After this, an access needs no more of the target's progress than its transport always does. */
static void warm_up(role *me, ucp_ep_h ep, ucp_rkey_h key, uint64_t address)
{
    uint64_t word;
    await(me, ucp_get_nbx(ep, &word, sizeof word, address, key, &no_options));
}

/* Order */

TEST(fenced_accesses_in_both_directions_agree_with_a_model, RMA)
{
    check_random_accesses(me, true);
}

/* A stale key */

/* Two endpoints to one worker share whatever connections a provider has. */
TEST(a_stale_key_harms_no_traffic_around_it, APART, .peer_errors = true)
{
    enum {
        ROUNDS = 4,
        BLOCKS = 24
    };
    const size_t block = 48 * KIB;
    window good = open_window(me, USER_MEMORY, BLOCKS * block);
    ucp_ep_h other = connect_to(me, me->peer);
    ucp_rkey_h other_key;
    check_ok(ucp_ep_rkey_unpack(other, good.packed_rkey, &other_key));
    for (uint64_t round = 0; round < ROUNDS; round++) {
        window old = open_window(me, USER_MEMORY, block);
        warm_up(me, me->ep, old.rkey, old.remote);
        warm_up(me, other, other_key, good.remote);
        barrier(me);
        check_ok(ucp_mem_unmap(me->context, old.handle));
        barrier(me);

        char *data = pattern(good.size, round);
        transfer sending = start_send(other, LARGE, TAG);
        transfer receiving = post_receive(me->worker, LARGE, TAG, EXACT);
        ucs_status_ptr_t stale = NULL;
        for (size_t at = 0; at < good.size; at += block) {
            abandon(ucp_put_nbx(other, data + at, block, good.remote + at, other_key, &no_options));
            if (at == BLOCKS / 2 * block)
                stale = round % 2 ? start_put(me, &old, 0, data, block)
                                  : start_get(me, &old, 0, blank(block), block);
        }
        ucs_status_t status = finish(me, stale);
        ucs_status_t flushed = finish(me, ucp_ep_flush_nbx(me->ep, &no_options));
        check_status(status == UCS_OK ? flushed : status, UCS_ERR_INVALID_ADDR);
        check_contains(take_output(), "stale");
        await(me, ucp_ep_flush_nbx(other, &no_options));
        finish_send(me, sending);
        finish_receive(me, receiving, LARGE, TAG);
        barrier(me);
        check_pattern(good.local, good.size, round);
        check_untouched(old.local, block);
        ucp_rkey_destroy(old.rkey);
    }
    exchange_typical_messages(me);
    check_equal(me->failure.calls, 0);
    ucp_rkey_destroy(other_key);
    close_endpoint(me, other, 0);
    close_window(me, &good);
}

/* Other regions that come and go */

/* libfabric 1.17 loses a request to connect that is waiting when its endpoint closes. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) // NOLINT: the sanitizer chose the name
{
    return "leak:fi_dupinfo\n";
}

static atomic_bool has_finished;

static void *offer_and_unmap(void *arg)
{
    role *me = arg;
    static char bytes[SMALL];
    while (!has_finished) {
        ucp_mem_h handle = map_memory(me, bytes, sizeof bytes, 0);
        void *packed;
        check_ok(ucp_rkey_pack(me->context, handle, &packed, &(size_t){0}));
        ucp_rkey_buffer_release(packed);
        check_ok(ucp_mem_unmap(me->context, handle));
        usleep(20000);
    }
    return NULL;
}

static void await_asleep(role *me, ucs_status_ptr_t operation)
{
    sleep_until(me, !is_pending(operation));
    await(me, operation);
}

/* Over sockets, each of those unmappings breaks the connection that the accesses are using. */
TEST(sleepers_accesses_outlast_the_unmapping_of_other_regions, .apart = true,
     .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP | REMOTE_MEMORY,
     .thread_mode = UCS_THREAD_MODE_MULTI)
{
    const size_t block = 48 * KIB;
    window shared = open_window(me, USER_MEMORY, 32 * block);
    if (me->rank == TARGET) {
        pthread_t thread;
        check(pthread_create(&thread, NULL, offer_and_unmap, me) == 0);
        transfer last = post_receive(me->worker, SMALL, TAG, EXACT);
        sleep_until(me, !is_pending(last.request));
        finish_receive(me, last, SMALL, TAG);
        has_finished = true;
        pthread_join(thread, NULL);
    } else {
        char *data = shared.local, *copy = blank(shared.size);
        uint64_t round = 0;
        for (double start = seconds_now(); seconds_now() - start < 1; round++) {
            fill_pattern(data, shared.size, round);
            for (size_t at = 0; at < shared.size; at += block) {
                abandon(start_put(me, &shared, at, data + at, block));
                abandon(start_get(me, &shared, at, copy + at, block));
            }
            await_asleep(me, ucp_ep_flush_nbx(me->ep, &no_options));
            check_pattern(copy, shared.size, round);
        }
        send_message(me, SMALL, TAG);
    }
    close_window(me, &shared);
}

/* A stopped target */

static bool is_stopped(pid_t process)
{
    char path[32], line[256] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", process);
    FILE *file = fopen(path, "re");
    check(file && fgets(line, sizeof line, file));
    fclose(file);
    return strstr(line, ") T ");
}

static void require_one_sided_transport(role *me)
{
    const char *provider = getenv("FI_PROVIDER");
    bool card = me->variant->fabric && provider && strstr(provider, "verbs");
    bool kernel = me->variant->shares_memory && can_copy_from(me->peer);
    if (!card && !kernel)
        skip_test("this transport needs the target's progress");
}

/* Collective. The target stops itself, and the origin lets it go on by resume_target(). */
static void stop_target(role *me)
{
    barrier(me);
    if (me->rank == TARGET)
        raise(SIGSTOP);
    else
        repeat_until(is_stopped(pid_of(TARGET)), rest(false));
}

static void resume_target(void)
{
    check(is_stopped(pid_of(TARGET)));
    check(kill(pid_of(TARGET), SIGCONT) == 0);
}

static void put_and_get_back(role *me, const window *shared, size_t length)
{
    note("%zu bytes", length);
    char *copy = blank(length);
    await(me, start_put(me, shared, 0, pattern(length, length), length));
    flush_endpoint(me);
    await(me, start_get(me, shared, 0, copy, length));
    check_pattern(copy, length, length);
}

TEST(a_put_and_a_get_finish_while_the_target_is_stopped, APART)
{
    require_one_sided_transport(me);
    window shared = open_window(me, USER_MEMORY, LARGE);
    warm_up(me, me->ep, shared.rkey, shared.remote);
    stop_target(me);
    if (me->rank == ORIGIN) {
        put_and_get_back(me, &shared, SMALL);
        put_and_get_back(me, &shared, MEDIUM);
        put_and_get_back(me, &shared, LARGE);
        resume_target();
    } else {
        check_pattern(shared.local, LARGE, LARGE);
    }
    close_window(me, &shared);
}

TEST(a_later_key_needs_nothing_of_the_target_even_once, APART)
{
    require_one_sided_transport(me);
    window first = open_window(me, USER_MEMORY, SMALL);
    warm_up(me, me->ep, first.rkey, first.remote);
    barrier(me);
    window later = open_window(me, USER_MEMORY, LARGE);
    ucp_rkey_destroy(later.rkey);
    stop_target(me);
    check_ok(ucp_ep_rkey_unpack(me->ep, later.packed_rkey, &later.rkey));
    if (me->rank == ORIGIN) {
        put_and_get_back(me, &later, LARGE);
        resume_target();
    } else {
        check_pattern(later.local, LARGE, LARGE);
    }
    close_window(me, &later);
    close_window(me, &first);
}

TEST(accesses_need_nothing_of_the_target_again_after_a_stale_key, APART)
{
    require_one_sided_transport(me);
    window good = open_window(me, USER_MEMORY, LARGE), old = open_window(me, USER_MEMORY, SMALL);
    warm_up(me, me->ep, old.rkey, old.remote);
    barrier(me);
    check_ok(ucp_mem_unmap(me->context, old.handle));
    barrier(me);
    if (me->rank == ORIGIN) {
        check_status(finish(me, start_get(me, &old, 0, blank(SMALL), SMALL)), UCS_ERR_INVALID_ADDR);
        finish(me, ucp_ep_flush_nbx(me->ep, &no_options));
        check_contains(take_output(), "stale");
        warm_up(me, me->ep, good.rkey, good.remote);
    }
    stop_target(me);
    if (me->rank == ORIGIN) {
        put_and_get_back(me, &good, LARGE);
        resume_target();
    }
    ucp_rkey_destroy(old.rkey);
    close_window(me, &good);
}
