/*
 * Shared-memory links that hold no descriptor.
 *
 * A host with hundreds of ranks would run each of them out of descriptors. So past half of the
 * limit, a new link closes its socket, and the peer's listening socket, its door, stands in: a
 * connection to the door wakes the peer, and the peer lives for as long as the door is there. A
 * close is announced in the segment. Frames move as fast as ever, but a wake-up costs more, and an
 * end is noticed by a timer.
 */
#ifndef FR_TRANSPORT_SHM_SOCKETLESS_H
#define FR_TRANSPORT_SHM_SOCKETLESS_H

#include "transport/shm/shm.h"

void fr_socketless_init(fr_shm *shm);

/* Closes the link's socket. Both workers must have a door. */
void fr_socketless_begin(fr_shm_link *link);

void fr_socketless_wake_peer(const fr_shm_link *link);
bool fr_socketless_peer_has_gone(const fr_shm_link *link);

#endif
