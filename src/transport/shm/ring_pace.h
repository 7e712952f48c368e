/*
 * When a reader had better not look. In a conversation the peer answers in the shuttle, and a look
 * that comes too soon takes from it the very line that it is about to write.
 */
#ifndef FR_TRANSPORT_SHM_RING_PACE_H
#define FR_TRANSPORT_SHM_RING_PACE_H

#include "transport/shm/ring_link.h"

/* After the shuttle: whether only it has gone out since it last came, and no other has come. */
FR_INLINE void fr_ring_pace_turn(fr_ring_link *link)
{
    link->by_turns = link->link.kind == FR_LINK_SHM && link->set->last_shuttle == &link->shuttle &&
                     link->writer.position == link->turn.written_to + FR_CACHE_LINE;
    link->set->last_shuttle = &link->shuttle;
    link->turn.written_to = link->writer.position;
    link->turn.answered_pass = link->set->home->pass;
}

#endif
