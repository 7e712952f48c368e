#include "transport/shm/ring_pace.h"

#include "base/clock.h"

enum {
    QUARTERS = 4,
    LONGEST_STALL = 255,
    NEAR_MISS = 32,      /* polls */
    WAIT_PER_RECORD = 2, /* nanoseconds, a small part of what the flow has taken so far */
    RECORDS_COUNTED = 2048,
    DENSE_SPACING = 100, /* nanoseconds between records */
};

/*
 * The peer writes its answer with no cache miss, provided that we do not poll the shuttle first. So
 * the first poll waits for as long as answers have been taking, up to about 0.25 µs. If the last
 * came just too soon, the wait grows. If it found the answer, or was far too soon, the wait shrinks
 * by a quarter as much: so four first polls in five succeed. It saves 14% of the 8-byte latency.
 */
static void await_answer(fr_ring_link *link)
{
    unsigned empty_polls = link->turn.answered_pass - link->turn.polled_pass;
    if (empty_polls && empty_polls < NEAR_MISS)
        link->turn.wait = (unsigned)fr_min(link->turn.wait + QUARTERS, QUARTERS * LONGEST_STALL);
    else if (link->turn.wait)
        link->turn.wait--;
    link->turn.polled_pass = link->set->transports->pass;
    fr_stall(link->turn.wait / QUARTERS);
}

static unsigned head_start(const fr_ring_link *link)
{
    return link->flow.records * WAIT_PER_RECORD;
}

/*
 * A reader that has caught up makes the writer fetch every line twice, so the writer is given a
 * head start: a microsecond, and up to four while the flow is dense. If fewer than two records come
 * in that time, the flow has ended. It saves a third of the time of short active messages in a
 * flow.
 */
void fr_ring_pace_follow(fr_ring_link *link, unsigned count, bool caught_up)
{
    unsigned most = RECORDS_COUNTED;
    if (link->flow.waited > count * DENSE_SPACING)
        most = count < 2 ? 0 : FR_FLOW_FROM;
    link->flow.records = (unsigned)fr_min(link->flow.records, most);
    link->flow.waited = 0;
    if (most && caught_up && !link->link.caps.loopback) {
        link->pace = FR_PACE_FLOW;
        link->flow.poll_at = fr_now() + head_start(link);
    }
}

/* Time spent elsewhere counts, so the waits for several links do not add up. */
static void give_head_start(fr_ring_link *link)
{
    if (link->writer.position != link->flow.written_to)
        return; /* we have sent something, and may be waiting for the answer */
    while (fr_now() < link->flow.poll_at)
        fr_relax();
    uint64_t word;
    if (fr_ring_peek(&link->reader, &word))
        link->flow.waited = head_start(link);
    else
        link->flow.records = 0; /* it is over, and the next message may be a lone one */
}

void fr_ring_link_hold_back(fr_ring_link *link)
{
    if (link->pace == FR_PACE_FLOW)
        give_head_start(link);
    else if (link->shuttle.held)
        return; /* it is still our turn */
    else
        await_answer(link);
    link->pace = FR_PACE_FREE;
}
