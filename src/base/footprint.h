/*
 * Undoing what other people's libraries do to a process as they start: some take its signals and
 * some change its environment.
 */
#ifndef FR_BASE_FOOTPRINT_H
#define FR_BASE_FOOTPRINT_H

typedef struct fr_footprint fr_footprint;

/* Records both. Null without memory. Until the record is restored, other threads wait here. */
fr_footprint *fr_footprint_take(void);

/* Puts back whatever has changed, and frees the record. */
void fr_footprint_restore(fr_footprint *footprint);

#endif
