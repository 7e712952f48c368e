/* What remote memory promises beyond moving bytes: order, refusals, and leaving the target alone.
 */
#include "perf/check/exercises.h"
#include "perf/control.h"
#include "perf/fail.h"
#include "perf/remote.h"

enum {
    TAIL = 8,
    /* An access that needs no help is over in a millisecond, unless this process loses its CPU. */
    PATIENCE_NS = 50 * 1000 * 1000,
    PATIENCE_TURNS = 2000,
};

static bool is_initiator(const perf_lane *lane)
{
    return lane->roles == PERF_CLIENT;
}

static void fill(const perf_ring *ring, perf_slot *slot, uint64_t number)
{
    slot->number = number;
    perf_slot_write(ring, slot);
}

static void verify(const perf_ring *ring, perf_slot *slot, uint64_t number)
{
    slot->number = number;
    perf_slot_read(ring, slot, true);
}

static ucs_status_ptr_t flush(const perf_lane *lane)
{
    return ucp_ep_flush_nbx(lane->ep, &(ucp_request_param_t){0});
}

/* These two join the first slot of this end's ring and of the peer's. */
static ucs_status_ptr_t put(const perf_lane *lane, const perf_peer_ring *peer, size_t length)
{
    return ucp_put_nbx(lane->ep, lane->out.memory, length, peer->base, peer->key, &lane->out.param);
}

static ucs_status_ptr_t get(const perf_lane *lane, const perf_peer_ring *peer, size_t length)
{
    return ucp_get_nbx(lane->ep, lane->in.memory, length, peer->base, peer->key, &lane->in.param);
}

/* Puts message `number` and gets it back. */
static void round_trip(perf_lane *lane, const perf_peer_ring *peer, uint64_t number)
{
    fill(&lane->out, lane->out.slots, number);
    perf_lane_wait(lane, put(lane, peer, lane->message_size), "put");
    perf_lane_wait(lane, flush(lane), "flush");
    perf_lane_wait(lane, get(lane, peer, lane->message_size), "get");
    verify(&lane->in, lane->in.slots, number);
}

/* Fences */

/*
 * A decoy, then the message over it, then a marker, with only fences between them. The tail and the
 * marker are short, so they may take a faster way than the long puts that they must not overtake.
 */
static void put_in_order(perf_lane *lane, uint64_t number)
{
    const perf_peer_ring *peer = lane->state;
    const ucp_request_param_t *param = &lane->out.param;
    perf_slot *message = &lane->out.slots[1];
    size_t body = lane->message_size - TAIL;
    fill(&lane->out, lane->out.slots, ~number);
    fill(&lane->out, message, number);
    perf_ring_copy(&lane->out, lane->out.spare, &(unsigned char){(unsigned char)(number + 1)}, 1);

    ucs_status_ptr_t requests[4];
    requests[0] = put(lane, peer, lane->message_size);
    perf_check(ucp_worker_fence(lane->worker), "fence");
    requests[1] = ucp_put_nbx(lane->ep, (char *)message->data + body, TAIL, peer->base + body,
                              peer->key, param);
    requests[2] = ucp_put_nbx(lane->ep, message->data, body, peer->base, peer->key, param);
    perf_check(ucp_worker_fence(lane->worker), "fence");
    requests[3] = ucp_put_nbx(lane->ep, lane->out.spare, 1, peer->spare, peer->key, param);
    for (size_t i = 0; i < sizeof requests / sizeof *requests; i++)
        perf_lane_wait(lane, requests[i], "put");
    perf_lane_wait(lane, flush(lane), "flush");
}

void check_fence(perf_lane *lane, check_findings *findings)
{
    (void)findings;
    perf_slot *slot = lane->in.slots;
    for (uint64_t number = 0; number < lane->params->iterations; number++) {
        if (is_initiator(lane)) {
            put_in_order(lane, number);
        } else {
            slot->number = number;
            perf_await_marker(lane, slot);
            verify(&lane->in, slot, number);
        }
        check_meet(lane);
    }
}

/* A stale key */

/* The refusal may come from the access or from the next flush. */
static void expect_refusal(const perf_lane *lane, ucs_status_ptr_t request, const char *access)
{
    ucs_status_t status = perf_lane_finish(lane, request);
    if (perf_lane_finish(lane, flush(lane)) == UCS_OK && status == UCS_OK)
        perf_fail("%s succeeded after the memory had been unmapped", access);
}

/* The key is used while it is good, so that whatever remembers keys has seen it. */
void check_stale_key(perf_lane *lane, check_findings *findings)
{
    (void)findings;
    perf_ring doomed;
    perf_ring_open(&doomed, lane->context, lane->params,
                   (perf_ring_kind){.exposed = true,
                                    .memory = (ucs_memory_type_t)lane->params->receive_memory});
    perf_peer_ring *stale = perf_peer_ring_open(lane, &doomed);
    if (is_initiator(lane))
        round_trip(lane, stale, 0);
    check_meet(lane);
    perf_check(ucp_mem_unmap(lane->context, doomed.memh), "release registered memory");
    doomed.memh = NULL;
    check_meet(lane);

    if (is_initiator(lane)) {
        fill(&lane->out, lane->out.slots, 1);
        expect_refusal(lane, put(lane, stale, lane->message_size), "a long put");
        expect_refusal(lane, get(lane, stale, lane->message_size), "a long get");
        expect_refusal(lane, put(lane, stale, TAIL), "a short put");
        expect_refusal(lane, get(lane, stale, TAIL), "a short get");
        round_trip(lane, lane->state, 2);
    }
    check_meet(lane);
    if (!is_initiator(lane))
        verify(&doomed, doomed.slots, 0);
    perf_peer_ring_close(stale);
    perf_ring_close(&doomed, lane->context);
}

/* An idle target */

static bool ends_soon(const perf_lane *lane, ucs_status_ptr_t request)
{
    uint64_t deadline = perf_now() + PATIENCE_NS;
    for (unsigned turn = 0;
         UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS; turn++) {
        if (turn > PATIENCE_TURNS && perf_now() > deadline)
            return false;
        ucp_worker_progress(lane->worker);
    }
    return true;
}

/* The target says when it has stopped making progress, and starts again on hearing the verdict. */
static bool access_idle_target(perf_lane *lane, bool putting)
{
    char token, unaided;
    perf_control_receive(lane->control, &token, 1);
    ucs_status_ptr_t access = (putting ? put : get)(lane, lane->state, lane->message_size);
    ucs_status_ptr_t flushed = putting ? flush(lane) : NULL;
    unaided = (char)(ends_soon(lane, flushed) && ends_soon(lane, access));
    perf_control_send(lane->control, &unaided, 1);
    perf_lane_wait(lane, access, putting ? "put" : "get");
    perf_lane_wait(lane, flushed, "flush");
    check_meet(lane);
    return unaided;
}

/* If the access is said to be over, message `number` must be here before any more progress. */
static void stay_idle(perf_lane *lane, uint64_t number)
{
    char unaided = 0;
    perf_control_send(lane->control, &unaided, 1);
    perf_control_receive(lane->control, &unaided, 1);
    if (unaided)
        verify(&lane->in, lane->in.slots, number);
    check_meet(lane);
    verify(&lane->in, lane->in.slots, number);
}

/* Connecting and first using a key may need the target, so those come before it stops. */
void check_idle_target(perf_lane *lane, check_findings *findings)
{
    if (!is_initiator(lane)) {
        check_meet(lane);
        stay_idle(lane, 1);
        stay_idle(lane, 1);
        return;
    }
    round_trip(lane, lane->state, 0);
    fill(&lane->out, lane->out.slots, 1);
    check_meet(lane);
    bool put_unaided = access_idle_target(lane, true);
    bool get_unaided = access_idle_target(lane, false);
    verify(&lane->in, lane->in.slots, 1);
    snprintf(findings->result, sizeof findings->result, "put %s, get %s",
             put_unaided ? "finishes" : "waits", get_unaided ? "finishes" : "waits");
}
