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
    return NULL;
}
#endif
