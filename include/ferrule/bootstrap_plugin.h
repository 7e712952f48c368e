/*
 * Writing a bootstrap method. A plug-in is a shared library that links nothing of Ferrule's, has
 * FERRULE_MODULE_STAMP(FERRULE_BOOTSTRAP_INTERFACE), and returns a ferrule_bootstrap_method_t from
 * its ferrule_module_entry(). FERRULE_BOOTSTRAP names its path.
 */
#ifndef FERRULE_BOOTSTRAP_PLUGIN_H
#define FERRULE_BOOTSTRAP_PLUGIN_H

#include <ferrule/module.h>
#include <stdint.h>
#include <ucs/type/status.h>

FERRULE_BEGIN_EXPORTS

/* It names no release: both structures below only grow, and each carries its size. */
#define FERRULE_BOOTSTRAP_INTERFACE "bootstrap 1"

typedef struct ferrule_bootstrap_session ferrule_bootstrap_session_t;

/* One process's part in one job. Ferrule owns it, and it stays put from join() to leave(). */
struct ferrule_bootstrap_session {
    size_t size; /* of this structure, as the loaded library knows it */

    /* For join() to set. */
    unsigned rank, ranks;
    void *state;

    /* UCS_OK, or the error with which a collective call has failed. Only leave() follows that. */
    ucs_status_t status;

    /* How long join() should wait for the others, in nanoseconds. UINT64_MAX means for ever. */
    uint64_t timeout;

    /* The text of one of Ferrule's settings, such as "FERRULE_BOOTSTRAP_ROOT". Never null. */
    const char *(*setting)(ferrule_bootstrap_session_t *session, const char *name);

    /*
     * To be called again and again while waiting for other ranks, in the thread that Ferrule called
     * from. It makes progress on the application's workers, and yields the processor.
     */
    void (*idle)(ferrule_bootstrap_session_t *session);
};

/* A function that fails logs the cause through the host's log(). */
typedef struct ferrule_bootstrap_method {
    size_t size; /* of this structure, as the plug-in knows it */

    /* If it fails, leave() is not called. */
    ucs_status_t (*join)(ferrule_bootstrap_session_t *session);

    /* Rank r's `length` bytes, never zero, go at `all + r * length`. This rank's are there. */
    ucs_status_t (*allgather)(ferrule_bootstrap_session_t *session, void *all, size_t length);

    /* May be null, and then an all-gather of one byte serves. */
    ucs_status_t (*barrier)(ferrule_bootstrap_session_t *session);

    /* May be null. */
    void (*leave)(ferrule_bootstrap_session_t *session);
} ferrule_bootstrap_method_t;

FERRULE_END_EXPORTS

#endif
