/*
 * One worker with many peers. The client has that worker, the hub, and the server has all the
 * others, so that two cores are enough. Making them takes UCX long, so a crowd stays for the next
 * scenario that wants one of its size.
 */
#include "scenario.h"

#include <stdlib.h>

#define SILENCE 0.1 /* seconds for which each peer has said nothing, at the least */

enum {
    ASKED,
    ANSWERED,
    BROKE_SILENCE,
};

static struct {
    size_t size;
    ucp_context_h context;
    ucp_worker_h *workers; /* the client's are all the hub */
    ucp_ep_h *eps;         /* between the hub and each peer */
    size_t last_speaker;
} crowd;

static void await(ucp_worker_h worker, void *request)
{
    perf_check(UCS_PTR_IS_ERR(request) ? UCS_PTR_STATUS(request) : UCS_OK, "start an operation");
    if (!request)
        return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    perf_check(ucp_request_check_status(request), "finish an operation");
    ucp_request_free(request);
}

static void say(size_t peer, ucp_tag_t tag, double value)
{
    await(crowd.workers[peer],
          ucp_tag_send_nbx(crowd.eps[peer], &value, sizeof value, tag, &bench_plain));
}

static void *expect(size_t peer, ucp_tag_t tag, double *value)
{
    return ucp_tag_recv_nbx(crowd.workers[peer], value, sizeof *value, tag, UINT64_MAX,
                            &bench_plain);
}

static double hear(size_t peer, ucp_tag_t tag)
{
    double value;
    await(crowd.workers[peer], expect(peer, tag, &value));
    return value;
}

static void round_trip(const bench_end *end, size_t peer)
{
    if (!end->is_client) {
        say(peer, ANSWERED, hear(peer, ASKED));
        return;
    }
    say(peer, ASKED, (double)peer);
    if (hear(peer, ANSWERED) != (double)peer)
        perf_fail("the wrong peer has answered");
}

static void disperse(const bench_end *end)
{
    bench_meet(end, NULL);
    for (size_t i = 0; i < (end->is_client ? 1 : crowd.size); i++)
        ucp_worker_destroy(crowd.workers[i]);
    ucp_cleanup(crowd.context);
    free((void *)crowd.workers);
    free((void *)crowd.eps);
}

static void gather(const bench_end *end)
{
    size_t size = bench_number(end, 1);
    if (size < 2)
        perf_fail("a crowd needs two peers");
    if (crowd.size == size)
        return;
    if (crowd.size)
        disperse(end);
    crowd.size = size;
    crowd.context = bench_create_context(UCP_FEATURE_TAG | UCP_FEATURE_RMA);
    crowd.workers = (ucp_worker_h *)perf_allocate(size, sizeof(ucp_worker_h));
    crowd.eps = (ucp_ep_h *)perf_allocate(size, sizeof(ucp_ep_h));
    for (size_t i = 0; i < size; i++) {
        crowd.workers[i] = end->is_client && i
                               ? crowd.workers[0]
                               : bench_create_worker(crowd.context, UCS_THREAD_MODE_SINGLE);
        void *address = bench_swap_addresses(end, crowd.workers[i]);
        crowd.eps[i] = bench_connect(crowd.workers[i], address);
        free(address);
        round_trip(end, i);
        round_trip(end, i);
        bench_meet(end, crowd.workers[i]);
    }
}

static void visit_all(const bench_end *end)
{
    for (size_t i = 0; i < crowd.size; i++)
        round_trip(end, i);
}

/* in-turn PEERS COUNT: seconds for a round trip, over COUNT visits to all the peers in turn. */
void bench_in_turn(const bench_end *end)
{
    uint64_t count = bench_number(end, 2);
    gather(end);
    visit_all(end);
    double start = bench_now();
    for (uint64_t i = 0; i < count; i++)
        visit_all(end);
    bench_report(end, (bench_now() - start) / (double)(count * crowd.size), NULL);
}

/* idle PEERS progress|flush COUNT: seconds for a call that has nothing to do, just after traffic.
 */
void bench_idle(const bench_end *end)
{
    bool flushes = bench_word_is(end, 2, "flush");
    uint64_t count = bench_number(end, 3);
    gather(end);
    visit_all(end);
    ucp_worker_h hub = crowd.workers[0];
    double start = bench_now();
    for (uint64_t i = 0; end->is_client && i < count; i++) {
        if (flushes)
            await(hub, ucp_worker_flush_nbx(hub, &bench_plain));
        else
            ucp_worker_progress(hub);
    }
    bench_report(end, (bench_now() - start) / (double)count, NULL);
}

/* The hub answers peer 0 until told to stop, and sums the delays of what the others send. */
static double serve_and_listen(uint64_t count)
{
    double sum = 0, sent_at, more = 1;
    void *lone = expect(0, BROKE_SILENCE, &sent_at), *question = expect(0, ASKED, &more);
    for (uint64_t heard = 0; question || heard < count;) {
        ucp_worker_progress(crowd.workers[0]);
        if (heard < count && (!lone || ucp_request_check_status(lone) != UCS_INPROGRESS)) {
            sum += bench_now() - sent_at;
            await(crowd.workers[0], lone);
            lone = ++heard < count ? expect(0, BROKE_SILENCE, &sent_at) : NULL;
        }
        while (question && ucp_request_check_status(question) != UCS_INPROGRESS) {
            await(crowd.workers[0], question);
            question = more ? expect(0, ASKED, &more) : NULL;
            say(0, ANSWERED, 0);
        }
    }
    return sum;
}

static void chatter_until(double time)
{
    while (bench_now() < time) {
        say(0, ASKED, 1);
        hear(0, ANSWERED);
    }
}

/*
 * silent-peer PEERS COUNT: the mean seconds that COUNT messages take to reach a hub that is busy
 * with peer 0. Each comes from another peer that has long been silent.
 */
void bench_silent_peer(const bench_end *end)
{
    uint64_t count = bench_number(end, 2);
    gather(end);
    bench_meet(end, NULL); /* so that no question reaches the hub before its receive is posted */
    if (end->is_client) {
        bench_report(end, serve_and_listen(count) / (double)count, NULL);
        return;
    }
    chatter_until(bench_now() + SILENCE);
    for (uint64_t i = 0; i < count; i++) {
        crowd.last_speaker = crowd.last_speaker % (crowd.size - 1) + 1;
        say(crowd.last_speaker, BROKE_SILENCE, bench_now());
        chatter_until(bench_now() + SILENCE / (double)(count < crowd.size ? count : crowd.size));
    }
    say(0, ASKED, 0);
    hear(0, ANSWERED);
}
