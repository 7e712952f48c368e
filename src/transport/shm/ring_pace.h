/*
 * Delaying the next poll of a link. One that comes too soon takes from the peer's cache the very
 * line that it is about to write.
 *
 * The functions here recognise the two cases, ping-pong and one-way flow, and
 * fr_ring_link_hold_back() waits.
 */
#ifndef FR_TRANSPORT_SHM_RING_PACE_H
#define FR_TRANSPORT_SHM_RING_PACE_H

#include "transport/shm/ring_link.h"

/* So many records with nothing sent in return make a flow. */
#define FR_FLOW_FROM 512

/* After reading the shuttle. It is a ping-pong if we sent nothing else, and read no other one. */
FR_INLINE void fr_ring_pace_turn(fr_ring_link *link)
{
    bool by_turns = !link->link.caps.loopback && link->set->last_shuttle == &link->shuttle &&
                    link->writer.position == link->turn.written_to + FR_CACHE_LINE;
    link->pace = by_turns ? FR_PACE_TURNS : FR_PACE_FREE;
    link->set->last_shuttle = &link->shuttle;
    link->turn.written_to = link->writer.position;
    link->turn.answered_pass = link->set->transports->pass;
}

void fr_ring_pace_follow(fr_ring_link *link, unsigned count, bool caught_up);

/* After `count` records from the ring. */
FR_INLINE void fr_ring_pace_flow(fr_ring_link *link, unsigned count, bool caught_up)
{
    if (link->writer.position != link->flow.written_to) {
        link->flow.written_to = link->writer.position;
        link->flow.records = 0;
    } else if ((link->flow.records += count) >= FR_FLOW_FROM) {
        fr_ring_pace_follow(link, count, caught_up);
    }
}

#endif
