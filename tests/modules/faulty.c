/* A stand-in for the ofi module, with whichever fault the build names. */
#include <ferrule/ferrule.h>
#include <ferrule/module.h>
#include <signal.h>
#include <stdlib.h>

#include "transport/ofi/fabric.h"

#if defined STALE
FERRULE_MODULE_STAMP("ofi 0.0.1");
#elif !defined UNSTAMPED
FERRULE_MODULE_STAMP(FR_FABRIC_INTERFACE);
#endif

void vanished(void);
void take_signal(int number);

__attribute__((constructor)) static void start(void)
{
#if defined STALE || defined UNSTAMPED
    abort();
#elif defined NEEDY || defined UNDERLINKED
    vanished();
#elif defined RUDE
    signal(SIGINT, _Exit);
    signal(SIGUSR1, SIG_DFL);
    setenv("RUDE_ADDED", "1", 1);
    setenv("RUDE_CHANGED", "after", 1);
    unsetenv("RUDE_REMOVED_1");
    unsetenv("RUDE_REMOVED_2");
#endif
}

#ifndef ENTRYLESS
const void *ferrule_module_entry(const ferrule_host_t *host)
{
    (void)host;
#ifdef SLOW
    /* Seeing the first signal taken, the test's other thread acts, and then sends the second. */
    take_signal(SIGTERM);
    sigset_t go_on;
    sigemptyset(&go_on);
    sigaddset(&go_on, SIGURG);
    sigwait(&go_on, &(int){0});
#endif
    return NULL;
}
#endif
