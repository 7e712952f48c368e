/*
 * How far away another process runs, judged by the time that its stores take to fetch. Only timing
 * can tell, since a hypervisor hides where its processors are, and moves them at will.
 *
 * The limits are those of AMD's Zen. A wrong answer costs speed, and nothing else.
 */
#ifndef FR_TRANSPORT_SHM_DISTANCE_H
#define FR_TRANSPORT_SHM_DISTANCE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum {
    FR_SAME_CORE,
    FR_SAME_DIE,
    FR_OTHER_DIE,
} fr_distance_kind;

/* A running median, in ticks of the time-stamp counter. */
typedef int fr_distance;

#define FR_DISTANCE_AT_FIRST 128

static inline fr_distance_kind fr_distance_kind_of(fr_distance distance)
{
    return distance < 40 ? FR_SAME_CORE : distance < 180 ? FR_SAME_DIE : FR_OTHER_DIE;
}

/* Loads a word into `*last_seen`. If it has changed, returns true and lets its delay count. */
bool fr_distance_measure(fr_distance *distance, const _Atomic uint64_t *word, uint64_t *last_seen);

#endif
