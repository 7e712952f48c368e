/*
 * Writing records past the cache, with non-temporal stores. These fetch no line, not even the one
 * that the reader polls. But they are unordered, so a stamp must wait for a fence, which takes as
 * long as copying several KiB.
 *
 * On AMD's Zen, taking a line back from a core on another die is several times slower than memory.
 * With a reader that far away, bypassing saves 25 to 45% of an exchange.
 */
#ifndef FR_TRANSPORT_SHM_RING_BYPASS_H
#define FR_TRANSPORT_SHM_RING_BYPASS_H

#include "transport/shm/ring_link.h"

/* No shorter record is worth the wait for memory. */
#define FR_BYPASS_FROM ((size_t)14 * FR_CACHE_LINE)

/* Applies FERRULE_SHM_BYPASS to a link that does not bypass yet. */
void fr_ring_bypass_init(fr_ring_link *link, uint64_t setting);

/* For a link that `times_reader`: times a load of the reader's position, and sets `bypass_from`. */
void fr_ring_bypass_time_reader(fr_ring_link *link);

/* Writes one record, or returns false for lack of room. A first piece tells its frame's `total`. */
bool fr_ring_bypass_write(fr_ring_link *link, fr_record_kind kind, fr_frame frame, uint64_t total);

#endif
