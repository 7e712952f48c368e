/*
 * Writing records past the cache, without fetching a line: not even the one that the reader polls.
 *
 * Such stores are unordered, so a stamp must wait for a fence, which takes as long as copying
 * several KiB.
 */
#ifndef FR_TRANSPORT_SHM_RING_BYPASS_H
#define FR_TRANSPORT_SHM_RING_BYPASS_H

#include "transport/shm/ring_link.h"

/* Writes one record, or returns false for lack of room. A first piece tells its frame's `total`. */
bool fr_ring_bypass_write(fr_ring_link *link, fr_record_kind kind, fr_frame frame, uint64_t total);

#endif
