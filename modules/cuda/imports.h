/*
 * Other processes' allocations, mapped here. Mapping one costs far more than a copy, so a few are
 * kept. They are known by the exporter's identity for them, since its addresses get reused.
 */
#ifndef FR_CUDA_IMPORTS_H
#define FR_CUDA_IMPORTS_H

#include "contexts.h"

#define ANY_EXPORTER 0

/* Needs no lock. */
bool imports_export(const fr_location *location, const void *address, size_t length,
                    fr_export *exported);

/* The rest need the module's lock. A staging buffer holds at most one import. */
void *imports_acquire(staging_buffer *holder, const fr_export *exported, uint64_t address,
                      size_t length);
void imports_release(staging_buffer *holder);

/* The owner's context must be current, unless it is lost. */
void imports_close_idle(context_state *owner, uint64_t exporter);

#endif
