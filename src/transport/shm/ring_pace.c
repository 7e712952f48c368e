#include "transport/shm/ring_pace.h"

enum {
    QUARTERS = 4,
    LONGEST_STALL = 255,
    NEAR_MISS = 32, /* looks */
};

/*
 * The peer can answer in the shuttle at no cost, as long as we leave it there. So the first look
 * waits for as long as answers have been taking, which it learns from how the last one went. If it
 * came just too soon, the wait grows. If it found the answer, or was nowhere near, the wait shrinks
 * by a quarter as much: so it settles where four looks in five succeed.
 */
void fr_ring_link_hold_back(fr_ring_link *link)
{
    if (link->shuttle.held)
        return; /* it is still our turn */
    link->by_turns = false;
    unsigned looks_in_vain = link->turn.answered_pass - link->turn.looked_pass;
    if (looks_in_vain && looks_in_vain < NEAR_MISS)
        link->turn.wait = (unsigned)fr_min(link->turn.wait + QUARTERS, QUARTERS * LONGEST_STALL);
    else if (link->turn.wait)
        link->turn.wait--;
    link->turn.looked_pass = link->set->home->pass;
    fr_stall(link->turn.wait / QUARTERS);
}
