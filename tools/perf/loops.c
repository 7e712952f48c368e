#include "perf/loops.h"

#define RECEIPT_TAG 0xacc

static inline perf_slot *take_slot(perf_ring *ring)
{
    perf_slot *slot = ring->next;
    ring->next = slot + 1 == ring->end ? ring->slots : slot + 1;
    return slot;
}

static inline void finish_send(perf_lane *lane, perf_slot *slot)
{
    if (slot->request) {
        perf_lane_wait(lane, slot->request, "send");
        slot->request = NULL;
    }
}

static inline void finish_receive(perf_lane *lane, perf_slot *slot)
{
    if (slot->request) {
        perf_lane_wait(lane, slot->request, "receive");
        slot->request = NULL;
    }
    if (slot->unread) {
        perf_slot_read(&lane->in, slot, lane->flags & PERF_VERIFY);
        slot->unread = false;
    }
}

static inline void start_send(perf_lane *lane)
{
    perf_slot *slot = take_slot(&lane->out);
    finish_send(lane, slot);
    slot->number = lane->out.started++;
    if (lane->flags & PERF_TOUCH)
        perf_slot_write(&lane->out, slot);
    slot->request = lane->test->send(lane, slot);
    if (UCS_PTR_IS_ERR(slot->request))
        finish_send(lane, slot);
}

static inline perf_slot *start_receive(perf_lane *lane)
{
    perf_slot *slot = take_slot(&lane->in);
    finish_receive(lane, slot);
    slot->number = lane->in.started++;
    slot->unread = lane->flags & PERF_TOUCH;
    slot->request = lane->test->receive(lane, slot);
    return slot;
}

static void finish_all(perf_lane *lane)
{
    for (uint64_t i = 0; i < lane->params->window; i++) {
        finish_receive(lane, &lane->in.slots[i]);
        finish_send(lane, &lane->out.slots[i]);
    }
}

static void ping(perf_lane *lane, uint64_t iterations)
{
    for (uint64_t done = 0; done < iterations; done++) {
        start_send(lane);
        /* While the message travels, reading the clock delays nothing. */
        if (done > 0)
            perf_meter_sample(&lane->meter, done);
        finish_receive(lane, start_receive(lane));
    }
}

static void pong(perf_lane *lane, uint64_t iterations)
{
    for (uint64_t done = 0; done < iterations; done++) {
        finish_receive(lane, start_receive(lane));
        start_send(lane);
    }
}

/* Enough messages between two readings of the clock that the readings do not show. */
static uint64_t messages_per_sample(const perf_params *params)
{
    return 1 + (1 << 18) / (1024 + perf_message_size(params));
}

static void flow(perf_lane *lane, uint64_t iterations)
{
    const perf_test *test = lane->test;
    bool sends = test->send && (lane->roles & PERF_CLIENT);
    bool receives =
        test->receive && (lane->roles & (test->traffic == PERF_GETS ? PERF_CLIENT : PERF_SERVER));
    if (!sends && !receives)
        return;

    uint64_t step = messages_per_sample(lane->params);
    for (uint64_t done = 0; done < iterations;) {
        if (done > 0)
            perf_meter_sample(&lane->meter, done);
        for (uint64_t end = iterations - done > step ? done + step : iterations; done < end;
             done++) {
            if (sends)
                start_send(lane);
            if (receives)
                start_receive(lane);
        }
    }
}

/* A send that has completed may only be buffered, so the clock runs until all have arrived. */
static void confirm_arrival(perf_lane *lane)
{
    const ucp_request_param_t plain = {0};
    if (perf_is_one_sided(lane->test)) {
        if (lane->roles & PERF_CLIENT)
            perf_lane_wait(lane, ucp_ep_flush_nbx(lane->ep, &plain), "flush");
    } else if (lane->roles == PERF_SERVER) {
        perf_lane_wait(lane, ucp_tag_send_nbx(lane->ep, NULL, 0, RECEIPT_TAG, &plain), "send");
    } else if (lane->roles == PERF_CLIENT) {
        perf_lane_wait(lane,
                       ucp_tag_recv_nbx(lane->worker, NULL, 0, RECEIPT_TAG, UINT64_MAX, &plain),
                       "receive");
    }
}

perf_figures perf_loop(perf_lane *lane, uint64_t iterations)
{
    bool ping_pong = lane->test->ping_pong;
    lane->meter.messages = ping_pong && lane->roles == PERF_CLIENT ? 2 : 1;
    perf_meter_start(&lane->meter);

    if (!ping_pong)
        flow(lane, iterations);
    else if (lane->roles & PERF_CLIENT)
        ping(lane, iterations);
    else
        pong(lane, iterations);
    finish_all(lane);
    if (!ping_pong)
        confirm_arrival(lane);
    return perf_meter_stop(&lane->meter, iterations);
}
