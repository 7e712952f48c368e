/*
 * The cache of other processes' memory that is mapped in one context. Mapping costs far more than a
 * copy, so thousands are kept. They are known by the exporter's identity for them, since its
 * addresses get reused.
 *
 * A mapping keeps its memory alive after the exporter has freed it, and nothing announces that. So
 * an idle one is closed when its addresses are seen to be reused, when a sweep finds that its
 * region has gone or that it has not been used for a while, and when the cache is full.
 *
 * The caller holds the module's lock, and the context is current unless it is lost.
 */
#ifndef FR_CUDA_IMPORTS_H
#define FR_CUDA_IMPORTS_H

#include "base/list.h"
#include "driver.h"

#define ANY_EXPORTER 0

typedef struct {
    int device;
    bool context_lost;
    fr_list all; /* the most recently used is last */
    fr_list *chains;
    unsigned count;
    size_t unwatched_bytes, most_unwatched_bytes; /* in those that no key vouches for */
} import_cache;

void imports_init(import_cache *cache, int device);

/* None may still be held. */
void imports_fini(import_cache *cache);

/* The module's operations of the same names. */
fr_ipc_obstacle imports_acquire(import_cache *cache, const fr_import_wish *wish, fr_import *import);
void imports_release(import_cache *cache, struct fr_import_entry *held);
fr_ipc_obstacle imports_accept(import_cache *cache, const fr_export *exported, uint64_t from,
                               const fr_parcel *parcel);
bool imports_sweep(import_cache *cache, const fr_sweep *sweep);

/* Those that are held are closed as they are released. */
void imports_forget(import_cache *cache, uint64_t exporter);

#endif
