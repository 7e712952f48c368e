/* Which libraries the process has loaded, and a way to notice a new one without a call. */
#ifndef FR_BASE_LOADS_H
#define FR_BASE_LOADS_H

#include <stdint.h>

/*
 * Where the dynamic loader counts the libraries that it has ever loaded, or null if that cannot be
 * told for certain. The count only grows, and the word stays readable for the life of the process.
 */
const volatile uint64_t *fr_loads_find_counter(void);

/*
 * Returns a handle to a loaded library whose file's name starts with `prefix`, or null. It loads
 * nothing, and what it finds stays loaded for good. `*count` is the loader's count when the library
 * was last found to be absent, or zero; it is updated if the library is absent still.
 */
void *fr_loads_find_library(const char *prefix, uint64_t *count);

#endif
