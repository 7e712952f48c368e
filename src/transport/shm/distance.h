/*
 * Whether another process runs on another die, judged by the time that its stores take to fetch.
 * Only timing can tell, since a hypervisor hides where its processors are, and moves them at will.
 *
 * The limits are those of AMD's Zen. A wrong answer costs speed, and nothing else.
 */
#ifndef FR_TRANSPORT_SHM_DISTANCE_H
#define FR_TRANSPORT_SHM_DISTANCE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Evidence for another die, from zero up to twice the threshold. */
typedef int fr_distance;

#define FR_DISTANCE_THRESHOLD 32

/* Whether it is on another die. */
static inline bool fr_distance_is_far(fr_distance distance)
{
    return distance > FR_DISTANCE_THRESHOLD;
}

/* Loads a word into `*last_seen`. If it has changed, returns true and lets its delay count. */
bool fr_distance_measure(fr_distance *distance, const _Atomic uint64_t *word, uint64_t *last_seen);

#endif
