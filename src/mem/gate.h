/*
 * What keeps a cross-process copy from running on after its region has been unmapped.
 *
 * A context with remote memory has one gate, in memory that its peers map. A peer holds one of the
 * slots for as long as it copies, and the owner of a region waits for the slots that name it. This
 * needs no link, so it works even if the owner has never made progress. The slots are robust
 * mutexes, which the kernel releases if their holder dies.
 */
#ifndef FR_MEM_GATE_H
#define FR_MEM_GATE_H

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "base/compiler.h"

#define FR_GATE_SLOTS 255

typedef struct {
    alignas(FR_CACHE_LINE) _Atomic uint64_t token; /* of the region being copied, or zero */
    pthread_mutex_t lock;
} fr_gate_slot;

typedef struct {
    uint64_t identity;      /* random */
    _Atomic uint64_t epoch; /* counts unmappings, so that a peer can tell that there was none */
    fr_gate_slot slots[FR_GATE_SLOTS];
} fr_gate;

/* For the owner. Null on failure. The caller keeps `*memfd` open for peers to borrow. */
fr_gate *fr_gate_create(int *memfd);

/* Waits for the copies that use this token. It must have been wiped, so that no more can begin. */
void fr_gate_drain(fr_gate *gate, uint64_t token);

/* For a peer. Null if the owner's descriptor cannot be had, or is not that gate's. */
fr_gate *fr_gate_map(pid_t owner, int memfd, uint64_t identity);

/* The caller then checks that the token is still valid. Callers should differ in `hint`. */
fr_gate_slot *fr_gate_enter(fr_gate *gate, uint64_t token, uint64_t hint);
void fr_gate_leave(fr_gate_slot *slot);

#endif
