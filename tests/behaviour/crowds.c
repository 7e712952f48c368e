/* One worker, the hub, with more peers than it polls. The other role has a worker for each. */
#include "measure.h"
#include "messages.h"
#include "sandbox.h"
#include "window.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CROWDED .apart = true, .unconnected = true, .seconds = 120

enum {
    HUB = 0,
    CROWD = 1,
    PEERS = 130,
};

static ucp_worker_h workers[PEERS]; /* the crowd's */
static ucp_ep_h eps[PEERS];         /* between the hub and each peer */

static void drive(role *me)
{
    unsigned events = ucp_worker_progress(me->worker);
    for (int i = 0; i < PEERS; i++)
        events += workers[i] ? ucp_worker_progress(workers[i]) : 0;
    rest(events);
}

/* A barrier would drive only the role's own worker. */
static void assemble(role *me)
{
    tell_value(me, me->peer, 0);
    repeat_until(has_news(me, me->peer), drive(me));
    hear_value(me, me->peer);
}

static void send_to(role *me, int peer, size_t size, ucp_tag_t tag)
{
    transfer sending = start_send(eps[peer], size, tag);
    repeat_until(!is_pending(sending.request), drive(me));
    finish_send(me, sending);
}

static void receive_from(role *me, int peer, size_t size, ucp_tag_t tag)
{
    transfer receiving =
        post_receive(me->rank == HUB ? me->worker : workers[peer], size, tag, EXACT);
    repeat_until(!is_pending(receiving.request), drive(me));
    finish_receive(me, receiving, size, tag);
}

static void round_trip(role *me, int peer, size_t size)
{
    if (me->rank == HUB)
        send_to(me, peer, size, TAG + (ucp_tag_t)peer);
    receive_from(me, peer, size, TAG + (ucp_tag_t)peer);
    if (me->rank == CROWD)
        send_to(me, peer, size, TAG + (ucp_tag_t)peer);
}

static void add_peer(role *me, int peer)
{
    if (me->rank == CROWD) {
        workers[peer] = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
        ucp_address_t *address;
        size_t length;
        check_ok(ucp_worker_get_address(workers[peer], &address, &length));
        tell(me, HUB, address, length);
        ucp_worker_release_address(workers[peer], address);
    }
    size_t length;
    eps[peer] = me->rank == CROWD ? create_endpoint(workers[peer], me->addresses[HUB])
                                  : create_endpoint(me->worker, hear(me, CROWD, &length));
    round_trip(me, peer, SMALL);
}

static void gather(role *me)
{
    struct rlimit limit;
    check(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    check(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    for (int i = 0; i < PEERS; i++)
        add_peer(me, i);
    assemble(me);
}

static void disperse(role *me)
{
    assemble(me);
    for (int i = 0; i < PEERS && me->rank == CROWD; i++)
        ucp_worker_destroy(workers[i]);
    barrier(me);
}

/* Both roles follow one seeded script. Bursts from a few peers make their links hot. */
static void chatter(role *me, uint64_t seed)
{
    static const size_t sizes[] = {0, SMALL, SMALL, KIB, MEDIUM, 200 * KIB};
    for (ucp_tag_t turn = 1; turn <= 300; turn++) {
        int peer = (int)random_below(&seed, PEERS);
        size_t size = sizes[random_below(&seed, LENGTH(sizes))];
        uint64_t burst = random_below(&seed, 8) || size > KIB ? 1 : 50;
        note("turn %lu, peer %d", turn, peer);
        for (ucp_tag_t i = 0; i < burst; i++)
            (me->rank == CROWD ? send_to : receive_from)(me, peer, size, TAG + 1000 * turn + i);
        if (!random_below(&seed, 3))
            round_trip(me, (int)random_below(&seed, PEERS), size);
        if (!random_below(&seed, 60))
            progress_for(me, 0.05);
    }
}

TEST(every_peer_is_heard_whatever_the_others_do, CROWDED)
{
    gather(me);
    chatter(me, 1);
    disperse(me);
}

TEST(new_peers_take_the_places_of_those_that_left, CROWDED)
{
    gather(me);
    for (int i = 1; i < PEERS; i += 3) {
        assemble(me);
        if (me->rank == CROWD)
            ucp_worker_destroy(workers[i]);
        else
            close_endpoint(me, eps[i], UCP_EP_CLOSE_FLAG_FORCE);
        add_peer(me, i);
    }
    chatter(me, 2);
    disperse(me);
}

/* The hub reads nothing until all have spoken, and then has only a few calls to hear them in. */
static void break_silence(role *me)
{
    progress_for(me, 0.1);
    idle_barrier(me);
    transfer receiving[PEERS];
    for (int i = 0; i < PEERS; i++) {
        if (me->rank == CROWD)
            send_to(me, i, SMALL, TAG + (ucp_tag_t)i);
        else
            receiving[i] = post_receive(me->worker, SMALL, TAG + (ucp_tag_t)i, EXACT);
    }
    idle_barrier(me);
    if (me->rank == CROWD)
        return;
    ucp_worker_progress(me->worker);
    for (int i = 0; i < PEERS; i++)
        check(!is_pending(receiving[i].request));
    for (int i = 0; i < PEERS; i++)
        finish_receive(me, receiving[i], SMALL, TAG + (ucp_tag_t)i);
}

TEST(silent_peers_are_heard_at_the_next_call, CROWDED, .shared_memory = true)
{
    gather(me);
    break_silence(me);
    break_silence(me);
    disperse(me);
}

/* As in a container of its own, where the hub's descriptors cannot be had. */
static void hide_other_processes(role *me)
{
    enum {
        PIDFD_GETFD = 438
    };
    if (me->rank == CROWD) {
        cover_folder("/proc", "", true);
        refuse_system_call(PIDFD_GETFD, EPERM);
    }
}

TEST(so_are_peers_that_cannot_reach_the_doorbell, CROWDED, .shared_memory = true,
     .setup = hide_other_processes)
{
    gather(me);
    break_silence(me);
    disperse(me);
    check(me->rank != CROWD || umount("/proc") == 0); /* the leak checker reads it */
}

static void wipe_doorbell(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    check(maps);
    unsigned found = 0;
    for (char line[512]; fgets(line, sizeof line, maps);) {
        if (strstr(line, "ferrule-doorbell")) {
            memset((void *)strtoull(line, NULL, 16), 0, 512);
            found++;
        }
    }
    fclose(maps);
    check(found);
}

TEST(a_wiped_doorbell_loses_nothing, CROWDED, .shared_memory = true)
{
    gather(me);
    progress_for(me, 0.1);
    idle_barrier(me);
    for (int i = 0; i < PEERS && me->rank == CROWD; i++)
        send_to(me, i, SMALL, TAG + (ucp_tag_t)i);
    idle_barrier(me);
    wipe_doorbell();
    for (int i = 0; i < PEERS && me->rank == HUB; i++)
        receive_from(me, i, SMALL, TAG + (ucp_tag_t)i);
    disperse(me);
}

TEST(a_flush_of_the_worker_finds_the_few_with_work, CROWDED)
{
    gather(me);
    for (int peer = 0; peer < PEERS; peer += 43) {
        barrier(me);
        if (me->rank == CROWD) {
            hear_value(me, HUB);
            receive_from(me, peer, LARGE, TAG);
            repeat_until(has_news(me, HUB), drive(me));
            hear_value(me, HUB);
            continue;
        }
        await(me, ucp_worker_flush_nbx(me->worker, &no_options));
        transfer sending = start_send(eps[peer], LARGE, TAG);
        void *first = ucp_worker_flush_nbx(me->worker, &no_options);
        void *second = ucp_worker_flush_nbx(me->worker, &no_options);
        settle(me);
        check(is_pending(first) && is_pending(second));
        tell_value(me, CROWD, 0);
        await(me, second);
        await(me, first);
        check(!is_pending(sending.request));
        finish_send(me, sending);
        tell_value(me, CROWD, 0);
    }
    disperse(me);
}
