/*
 * What /proc says of a process. Nothing here reads `environ`, `cmdline` or `maps`: those take the
 * lock on its memory, which a wedged process may hold for ever.
 */
#ifndef FERRULE_TOOLS_INSPECT_HOST_PROCFS_H
#define FERRULE_TOOLS_INSPECT_HOST_PROCFS_H

#include "inspect/report.h"

typedef struct {
    uint32_t pid; /* of the whole process, even if a thread was asked about */
    uint32_t parent;
    uint32_t inner_pid; /* in its own PID namespace */
    uint32_t threads;
    char state; /* the kernel's letter */
    char name[16];
} procfs_status;

/* `folder` is that of a process or a thread. False if it has gone. */
bool procfs_read_status(int folder, procfs_status *status);
bool procfs_status_of(uint32_t pid, procfs_status *status);

/* The folder of a process, which never comes to mean another. Sets errno if it is negative. */
int procfs_open(uint32_t pid);

process_state procfs_state(int folder, const procfs_status *status);

/* The present in nanoseconds, by the clock that this process dates its boards with. */
uint64_t procfs_clock(uint32_t pid);

/* A clean copy of the kernel's boot id. */
const char *procfs_boot(report *all);

#endif
