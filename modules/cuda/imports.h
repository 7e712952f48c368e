/*
 * Other processes' allocations, mapped here. Mapping one costs far more than a copy, so a few are
 * kept. They are known by the exporter's identity for them, since its addresses get reused.
 */
#ifndef FR_CUDA_IMPORTS_H
#define FR_CUDA_IMPORTS_H

#include "lanes.h"

#define ANY_EXPORTER 0

/* Needs no lock. */
bool imports_export(const fr_location *location, const void *address, size_t length,
                    fr_export *exported);

/* The rest need the module's lock. A slot holds at most one import. */
void *imports_hold(slot *holder, const fr_export *exported, uint64_t address, size_t length);
void imports_let_go(slot *holder);

/* The lane's context must be current, unless the lane is lost. */
void imports_close_idle(lane *owner, uint64_t exporter);

#endif
