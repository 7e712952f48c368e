#include "transport/shm/ring_bypass.h"

/*
 * A worker about to block sets `sleeping` and then reads the ring; we changed the ring and now read
 * `sleeping`. With this fence and the one in fr_ring_set_arm(), at least one of us sees the other.
 * Only the peers of a worker with UCP_FEATURE_WAKEUP pay for this.
 */
FR_NOINLINE void fr_ring_link_wake(fr_ring_link *link, unsigned reason)
{
    atomic_uint *sleeping = &link->theirs->sleeping;
    atomic_thread_fence(memory_order_seq_cst);
    if ((atomic_load_explicit(sleeping, memory_order_relaxed) & reason) &&
        atomic_exchange(sleeping, 0))
        link->wake_peer(link);
}

/* Also makes the link warm: an answer is likely, and polling finds it sooner than the doorbell. */
FR_NOINLINE void *fr_ring_link_announce(fr_link *base)
{
    fr_ring_link *link = (fr_ring_link *)base;
    unsigned slot = atomic_load_explicit(&link->theirs->doorbell_slot, memory_order_relaxed);
    if (slot && link->peer_doorbell)
        fr_doorbell_ring(link->peer_doorbell, slot - 1);
    if (link->peer_sleeps) {
        /* The fence waits for the record's line, so the next one's is fetched in the same wait. */
        fr_prefetch_to_write(fr_ring_space(&link->writer));
        fr_ring_link_wake(link, FR_WAKE_ON_DATA);
    }
    fr_ring_link_warm(link);
    return NULL;
}

void fr_ring_link_init(fr_ring_link *link, fr_segment *segment, int side, const fr_identity *peer)
{
    fr_transports *transports = link->link.transport->transports;
    link->link.caps.send_limit = FR_RECORD_MAX;
    link->link.caps.local = link->link.caps.writes_in_place = true;
    link->link.device = "memory";
    link->link.events = &transports->events;
    link->set = transports->rings;
    link->deliver = transports->events.frame;
    link->segment = segment;
    link->mine = &segment->sides[side];
    link->theirs = &segment->sides[!side];
    link->peer_sleeps = peer->flags & FR_WORKER_SLEEPS;
    link->end_status = UCS_ERR_CONNECTION_RESET;
    link->end_cause = "it has closed the connection or exited";
    link->bypass_from = SIZE_MAX;
    if (!link->link.caps.loopback)
        fr_ring_bypass_init(link, transports->settings->shm_bypass);
    link->shuttle = fr_shuttle_open(segment->shuttle, side);
    link->writer = (fr_ring_writer){.base = segment->rings[side],
                                    .width = FR_RING_NARROW,
                                    .reader_position = &link->theirs->read_position};
    link->reader =
        (fr_ring_reader){.base = segment->rings[!side], .published = &link->mine->read_position};
    fr_ring_set_add(link);
}

void fr_ring_link_fini(fr_ring_link *link)
{
    fr_ring_link_set_width(link, 0);
    link->set->overflow -= link->overflow;
    fr_ring_set_remove(link);
}
