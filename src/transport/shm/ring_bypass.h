/*
 * Writing records past the cache, without fetching a line: not even the one that the reader polls.
 *
 * Such stores are unordered, so a stamp must wait for a fence, which takes as long as copying
 * several KiB. The work here is to need few fences.
 */
#ifndef FR_TRANSPORT_SHM_RING_BYPASS_H
#define FR_TRANSPORT_SHM_RING_BYPASS_H

#include "transport/shm/ring_link.h"

/* Whether the frame would now go past the cache, as one record. */
FR_INLINE bool fr_ring_bypass_suits(const fr_ring_link *link, const fr_frame *frame)
{
    size_t length = frame->head_length + frame->body_length;
    return length >= link->bypass_from && length <= FR_RECORD_MAX && !link->shuttle.held;
}

/* Writes one record, or returns false for lack of room. A first piece tells its frame's `total`. */
bool fr_ring_bypass_write(fr_ring_link *link, fr_record_kind kind, fr_frame frame, uint64_t total);

/* Writes frames that suit, as the first must, behind one fence. Returns how many. */
unsigned fr_ring_bypass_write_group(fr_ring_link *link, const fr_frame *frames, unsigned count);

/* The length of the pieces in which a frame of `total` bytes arrives soonest. */
size_t fr_ring_bypass_awaited_piece(size_t total);

#endif
