/* Puts, gets and atomics. */
#include "perf/remote.h"

#include "perf/control.h"
#include "perf/fail.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

perf_peer_ring *perf_peer_ring_open(const perf_lane *lane, const perf_ring *own)
{
    perf_peer_ring addresses = {(uintptr_t)own->memory, (uintptr_t)own->spare, NULL};
    perf_peer_ring *peer = perf_control_swap(lane->control, &addresses, sizeof addresses);

    void *packed;
    size_t size;
    perf_check(ucp_rkey_pack(lane->context, own->memh, &packed, &size), "pack a remote key");
    void *received = perf_control_swap(lane->control, packed, size);
    ucp_rkey_buffer_release(packed);
    perf_check(ucp_ep_rkey_unpack(lane->ep, received, &peer->key), "unpack the remote key");
    free(received);
    return peer;
}

void perf_peer_ring_close(perf_peer_ring *peer)
{
    ucp_rkey_destroy(peer->key);
    free(peer);
}

static void open_remote(perf_lane *lane)
{
    perf_ring *own = lane->test->traffic == PERF_GETS ? &lane->out : &lane->in;
    for (perf_slot *slot = own->slots; own == &lane->out && slot < own->end; slot++) {
        slot->number = (uint64_t)(slot - own->slots);
        if (slot == own->slots || (lane->flags & PERF_TOUCH))
            perf_slot_write(own, slot);
    }
    lane->state = perf_peer_ring_open(lane, own);
}

static uint64_t load_integer(const perf_ring *ring, const void *from, size_t size)
{
    uint32_t narrow = 0;
    uint64_t wide = 0;
    if (size == sizeof narrow)
        perf_ring_copy(ring, &narrow, from, sizeof narrow);
    else
        perf_ring_copy(ring, &wide, from, sizeof wide);
    return narrow | wide;
}

static inline void store_integer(const perf_ring *ring, void *to, size_t size, uint64_t value)
{
    if (size == sizeof(uint32_t))
        perf_ring_copy(ring, to, &(uint32_t){(uint32_t)value}, sizeof(uint32_t));
    else
        perf_ring_copy(ring, to, &value, sizeof value);
}

static void verify_counter(const perf_lane *lane, const void *counter, uint64_t expected)
{
    uint64_t found = load_integer(&lane->in, counter, lane->message_size);
    if (found != (lane->message_size == sizeof(uint32_t) ? (uint32_t)expected : expected))
        perf_fail("the counter is %" PRIu64 " after %" PRIu64 " operations", found, expected);
}

/* The target never learns of single operations, so it checks what the last ones left behind. */
static void verify_target(perf_lane *lane)
{
    uint64_t total = lane->params->warmup + lane->params->iterations;
    uint64_t window = lane->params->window;
    if (lane->test->traffic == PERF_ATOMICS)
        verify_counter(lane, lane->in.spare, total);
    if (lane->test->traffic != PERF_PUTS)
        return;
    for (uint64_t number = total > window ? total - window : 0; number < total; number++) {
        perf_slot *slot = &lane->in.slots[number % window];
        slot->number = number;
        perf_slot_read(&lane->in, slot, true);
    }
}

static void close_remote(perf_lane *lane)
{
    if ((lane->flags & PERF_VERIFY) && (lane->roles & PERF_SERVER))
        verify_target(lane);
    perf_peer_ring_close(lane->state);
}

const perf_family perf_remote_memory = {UCP_FEATURE_RMA, open_remote, close_remote};
const perf_family perf_atomics = {UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64, open_remote, close_remote};

static uint64_t counterpart(const perf_peer_ring *peer, const perf_ring *ring,
                            const perf_slot *slot)
{
    return peer->base + (uint64_t)((char *)slot->data - ring->memory);
}

ucs_status_ptr_t perf_put(perf_lane *lane, perf_slot *slot)
{
    /* Puts to one place may otherwise land in any order. */
    if ((lane->flags & PERF_VERIFY) && slot == lane->out.slots)
        perf_check(ucp_worker_fence(lane->worker), "fence");
    const perf_peer_ring *peer = lane->state;
    return ucp_put_nbx(lane->ep, slot->data, lane->out.count, counterpart(peer, &lane->out, slot),
                       peer->key, &lane->out.param);
}

ucs_status_ptr_t perf_get(perf_lane *lane, perf_slot *slot)
{
    /* The source never changes, so a get that did nothing would pass for the one before it. */
    slot->number = (uint64_t)(slot - lane->in.slots);
    if (lane->flags & PERF_VERIFY)
        perf_ring_clear(&lane->in, slot->data, lane->in.count);
    const perf_peer_ring *peer = lane->state;
    return ucp_get_nbx(lane->ep, slot->data, lane->in.count, counterpart(peer, &lane->in, slot),
                       peer->key, &lane->in.param);
}

/*
 * A bouncing put is noticed by a marker in its last byte. That byte need not land last, so a
 * message that will be read is followed by a fence and a marker of its own.
 */
static unsigned char *marker_of(const perf_lane *lane, const perf_ring *ring)
{
    return (unsigned char *)(lane->flags & PERF_TOUCH ? ring->spare
                                                      : ring->memory + ring->count - 1);
}

static unsigned char marker_value(const perf_slot *slot)
{
    return (unsigned char)(slot->number + 1);
}

ucs_status_ptr_t perf_put_marked(perf_lane *lane, perf_slot *slot)
{
    unsigned char *marker = marker_of(lane, &lane->out);
    perf_ring_copy(&lane->out, marker, &(unsigned char){marker_value(slot)}, 1);
    if (!(lane->flags & PERF_TOUCH))
        return perf_put(lane, slot);

    perf_lane_wait(lane, perf_put(lane, slot), "put");
    perf_check(ucp_worker_fence(lane->worker), "fence");
    const perf_peer_ring *peer = lane->state;
    return ucp_put_nbx(lane->ep, marker, 1, peer->spare, peer->key, &lane->out.param);
}

static unsigned char read_marker(const perf_ring *ring, const unsigned char *marker)
{
    if (!ring->shadow)
        return __atomic_load_n(marker, __ATOMIC_ACQUIRE);
    perf_device_copy(ring->shadow, marker, 1);
    return *ring->shadow;
}

/* A store by the peer's CPU wakes no descriptor, so this cannot use perf_lane_progress(). */
ucs_status_ptr_t perf_await_marker(perf_lane *lane, perf_slot *slot)
{
    unsigned char *marker = marker_of(lane, &lane->in);
    for (unsigned idle = 0; read_marker(&lane->in, marker) != marker_value(slot);) {
        if (ucp_worker_progress(lane->worker))
            continue;
        if (lane->flags & PERF_SLEEP)
            ucp_worker_wait_mem(lane->worker, marker);
        if (++idle % PERF_SPINS_PER_YIELD == 0)
            perf_lane_yield(lane);
    }
    return NULL;
}

/* Every kind takes the peer's counter from n to n + 1, where n is the slot's number. */
static ucs_status_ptr_t apply(perf_lane *lane, perf_slot *slot, ucp_atomic_op_t op,
                              uint64_t operand, bool fetch)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                 .datatype = ucp_dt_make_contig(lane->message_size)};
    store_integer(&lane->out, slot->data, lane->message_size, operand);
    if (fetch) {
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        param.reply_buffer = lane->in.slots[slot - lane->out.slots].data;
        /* Compare-and-swap takes its new value from here. */
        store_integer(&lane->in, param.reply_buffer, lane->message_size, slot->number + 1);
    }

    const perf_peer_ring *peer = lane->state;
    ucs_status_ptr_t request =
        ucp_atomic_op_nbx(lane->ep, op, slot->data, 1, peer->spare, peer->key, &param);
    if (!fetch || !(lane->flags & PERF_VERIFY))
        return request;
    perf_lane_wait(lane, request, "apply an atomic operation");
    verify_counter(lane, param.reply_buffer, slot->number);
    return NULL;
}

ucs_status_ptr_t perf_add(perf_lane *lane, perf_slot *slot)
{
    return apply(lane, slot, UCP_ATOMIC_OP_ADD, 1, false);
}

ucs_status_ptr_t perf_fetch_add(perf_lane *lane, perf_slot *slot)
{
    return apply(lane, slot, UCP_ATOMIC_OP_ADD, 1, true);
}

ucs_status_ptr_t perf_swap(perf_lane *lane, perf_slot *slot)
{
    return apply(lane, slot, UCP_ATOMIC_OP_SWAP, slot->number + 1, true);
}

ucs_status_ptr_t perf_compare_swap(perf_lane *lane, perf_slot *slot)
{
    return apply(lane, slot, UCP_ATOMIC_OP_CSWAP, slot->number, true);
}
