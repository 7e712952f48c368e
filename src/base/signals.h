/*
 * Giving back the signals that other people's libraries take as they start. Handlers belong to the
 * whole process, so a change is undone only if it cannot be another thread's. This needs nothing
 * else of the engine, and the mpi module compiles it too.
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
 * `suspects` is a list of fnmatch() patterns for the paths of libraries, and ends with null. Among
 * other threads, a handler is removed only if its code is in such a library, or in one that they
 * need and the program itself does not.
 */
void fr_signals_restore(const fr_signals *before, const char *const *suspects);

#endif
