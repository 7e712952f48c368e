/*
 * The memory that the two ends of one link share. The dialler is side 0.
 *
 * The peer can write anything here at any time. Whatever is read from it is checked before it
 * is used as a length or an index.
 */
#ifndef FR_TRANSPORT_SHM_SEGMENT_H
#define FR_TRANSPORT_SHM_SEGMENT_H

#include <stdalign.h>

#include "transport/shm/shuttle.h"
#include "transport/transfer.h"

#define FR_COPY_SLOTS 8

/* Processors fetch lines in pairs, so what two processes write is kept two lines apart. */
#define FR_APART (2 * FR_CACHE_LINE)

/* What a side is to be woken for, if it is blocked on its event descriptor. */
enum {
    FR_WAKE_ON_DATA = 1 << 0,
    FR_WAKE_ON_ROOM = 1 << 1,
};

typedef enum {
    FR_SIDE_ABSENT, /* it has yet to take the link */
    FR_SIDE_OPEN,
    FR_SIDE_CLOSED, /* on purpose, as opposed to by dying */
    FR_SIDE_REFUSED,
} fr_side_state;

/* One cross-process copy that both sides work on: see direct.h. */
typedef struct {
    alignas(FR_APART) _Atomic uint64_t claims; /* high half: ticket; low half: chunks claimed */
    atomic_uint sender_chunks;                 /* chunks that the sender has finished with */
    atomic_uint failed;                        /* a chunk could not be copied */
} fr_copy_slot;

typedef struct {
    alignas(FR_APART) _Atomic uint64_t read_position; /* in the other side's ring */
    alignas(FR_APART) atomic_uint sleeping;           /* FR_WAKE_*; the waker clears it */
    atomic_uint doorbell_slot; /* the link's slot plus one; zero if the link is hot */
    atomic_uint cannot_ring;   /* it could not map the other side's doorbell */
    atomic_uint withdrawn;     /* its buffers may no longer be touched */
    atomic_uint state;         /* an fr_side_state */
    atomic_uint listening;     /* the other side can reach its worker: see socketless.c */
    atomic_uint socketless;    /* it has closed its socket, which then says nothing of its life */
    _Atomic uint64_t proof_address;              /* where, in its own memory... */
    _Atomic uint64_t proof;                      /* ...this random number can be found */
    alignas(FR_APART) atomic_uint helping;       /* it is copying to or from the other's buffer */
    alignas(FR_APART) _Atomic uint64_t next_put; /* delegated to it: see delegate.h */
    atomic_uint refused_puts;
    alignas(FR_APART) _Atomic uint64_t offers[FR_OFFERS]; /* that it has made: see offer.c */
    fr_copy_slot copies[FR_COPY_SLOTS];                   /* for what it receives */
} fr_segment_side;

typedef struct {
    fr_segment_side sides[2];
    alignas(FR_APART) char shuttle[FR_SHUTTLE_SIZE];
    alignas(4096) char rings[2][FR_RING_SIZE]; /* each written by the side of the same number */
} fr_segment;

static_assert(sizeof(fr_segment) == 12 * FR_KIB + 2 * FR_RING_SIZE, "wire format");

/* Maps a memfd, or new memory if it is negative. A forked child gets none. Failure sets errno. */
fr_segment *fr_segment_map(int memfd);

/* Gives back to the kernel the whole pages within a part of a segment, whatever a page's size. */
void fr_segment_release(char *start, size_t length);

#endif
