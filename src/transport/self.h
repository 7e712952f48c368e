/*
 * Links from a worker to itself.
 *
 * They are rings in private memory rather than direct calls, so that a send to oneself runs no
 * callback and behaves like any other.
 */
#ifndef FR_TRANSPORT_SELF_H
#define FR_TRANSPORT_SELF_H

#include "transport/shm/ring_link.h"

/* Returns one end, having had the other admitted. */
ucs_status_t fr_self_dial(fr_ring_set *set, const fr_greeting *hello, fr_link **link_p);

#endif
