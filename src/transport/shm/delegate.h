/*
 * Delegating short puts to a target that is making progress.
 *
 * A cross-process copy costs a system call, which is as long as thirty frames take. So a short put
 * goes as a frame, and the target stores it. But a put must finish even if the target makes no more
 * progress, so the initiator keeps a copy, and takes back those that lie in the ring for too long.
 *
 * The puts are numbered, and `next_put` in the segment holds the next number and who is making it.
 * Each put is therefore made once, in order, by whichever side claims it. Only if the initiator
 * dies while taking some back does the target make all of those, not knowing how far it got.
 */
#ifndef FR_TRANSPORT_SHM_DELEGATE_H
#define FR_TRANSPORT_SHM_DELEGATE_H

#include "transport/shm/direct.h"

#define FR_LONGEST_DELEGATED (2 * FR_KIB)

/* The initiator's record of one link's puts. It starts as zeros. */
typedef struct {
    char *log;         /* the copies, while there are any */
    size_t start, end; /* within the log */
    uint32_t first;    /* the number of the put at `start` */
    uint32_t next;
    uint32_t refusals;    /* that have been reported... */
    uint32_t collected;   /* ...of the puts before this number */
    uint32_t due_up_to;   /* the puts before this number are taken back... */
    uint64_t due;         /* ...at this time, unless that is zero */
    uint32_t stuck_at;    /* the target has been seen at work on this put... */
    uint64_t stuck_since; /* ...since this time, unless that is zero */
    uint64_t written_to;  /* the ring's position after the last put or probe... */
    uint64_t written_at;  /* ...and roughly when that was */
} fr_delegation;

/* The link's operations `delegate`, `collect_puts`, `claim_put` and `finish_put`. */
bool fr_delegate_put(fr_link *link, const fr_transfer *put, void *head, size_t head_length,
                     uint32_t *number);
uint32_t fr_delegate_collect(fr_link *link, bool all, bool *refused);
fr_claim fr_delegate_claim(fr_link *link, uint32_t number);
void fr_delegate_finish(fr_link *link, uint32_t number, bool refused);

#endif
