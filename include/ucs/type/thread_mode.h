/* Which threads may use an object. */
#ifndef FERRULE_UCS_TYPE_THREAD_MODE_H
#define FERRULE_UCS_TYPE_THREAD_MODE_H

#include <ucs/sys/compiler_def.h>

FERRULE_BEGIN_EXPORTS

typedef enum {
    UCS_THREAD_MODE_SINGLE,     /* just the thread that made it */
    UCS_THREAD_MODE_SERIALIZED, /* any thread, so long as they take turns */
    UCS_THREAD_MODE_MULTI,      /* any number at once */
    UCS_THREAD_MODE_LAST
} ucs_thread_mode_t;

/* Indexed by mode. In libucs. */
extern const char *ucs_thread_mode_names[];

FERRULE_END_EXPORTS

#endif
