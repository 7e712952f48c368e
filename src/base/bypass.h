/*
 * Handing data to another core by way of memory, instead of from cache to cache.
 *
 * On AMD's Zen, taking a line back from the core that read it is slower than memory is, and several
 * times slower if that core is on another die. Only two threads of one core have no such cost.
 */
#ifndef FR_BASE_BYPASS_H
#define FR_BASE_BYPASS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Given FERRULE_SHM_BYPASS. The functions below are only for when this says yes. */
bool fr_bypass_chosen(uint64_t setting);

/* Loads a word, and says whether it seemed to come from beyond this core. */
bool fr_bypass_timed_load(const _Atomic uint64_t *word, uint64_t *value);

/*
 * For the writer: like memcpy, but it may also write zeros up to the end of the last cache line.
 * Later stores are seen after it.
 */
void fr_bypass_copy(void *to, const void *from, size_t length);

/* For the reader: drops whole lines, which it has done with, from every cache. */
void fr_bypass_evict(const void *lines, size_t length);

#endif
