/*
 * Handing data to another core by way of memory, instead of from cache to cache.
 *
 * On AMD's Zen, taking a line back from a core on another die is several times slower than memory.
 */
#ifndef FR_TRANSPORT_SHM_BYPASS_H
#define FR_TRANSPORT_SHM_BYPASS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Given FERRULE_SHM_BYPASS. Whether fr_bypass_copy() may be used. */
bool fr_bypass_chosen(uint64_t setting);

/* Like memcpy, but it may also write zeros up to the end of the last cache line. */
void fr_bypass_copy(void *to, const void *from, size_t length);

void fr_bypass_line(char *to, const char *from);

/* A line of `word` and then zeros. */
void fr_bypass_word(char *to, uint64_t word);

/* Until this, what those three wrote may be seen in any parts, and after later stores. */
void fr_bypass_fence(void);

#endif
