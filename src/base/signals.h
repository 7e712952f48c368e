/*
 * Removing the signal handlers that third-party libraries install as they start. Handlers belong to
 * the whole process, so a change is undone only if it cannot be another thread's. This needs
 * nothing else of the engine, and the mpi module compiles it too.
 */
#ifndef FR_BASE_SIGNALS_H
#define FR_BASE_SIGNALS_H

#include <signal.h>
#include <stdbool.h>

typedef struct {
    struct sigaction actions[NSIG];
    bool alone; /* the process had no other thread, so every later change is the caller's doing */
} fr_signals;

void fr_signals_record(fr_signals *before);

/*
 * `suspects` is a null-terminated list of fnmatch() patterns for library paths. If the process had
 * other threads, a handler is removed only if its code is in such a library, or in a dependency of
 * one that is not also a dependency of the program.
 */
void fr_signals_restore(const fr_signals *before, const char *const *suspects);

#endif
