/*
 * What kind of memory a pointer names. Only the CUDA driver can say, so it is asked every time, if
 * the process has loaded it. Nothing is remembered by address, and the driver is never started.
 *
 * This is in the engine so that a device pointer is recognised even without the module.
 */
#ifndef FR_MEM_DETECT_H
#define FR_MEM_DETECT_H

#include <stdatomic.h>

#include "base/compiler.h"
#include "mem/memory_ops.h"

typedef struct {
    const volatile uint64_t *_Atomic loads; /* the loader's count of libraries */
    _Atomic uint64_t absent_at;             /* a count at which the driver was not among them */
} fr_driver_watch;

extern fr_driver_watch fr_driver_watched __attribute__((visibility("hidden")));

/*
 * True only if the driver is not loaded, so that all memory is the host's. False may be out of
 * date, until fr_driver_find(). Whatever orders a dlopen() before the caller also orders the count.
 */
FR_INLINE bool fr_all_memory_is_host(void)
{
    return fr_likely(*atomic_load_explicit(&fr_driver_watched.loads, memory_order_relaxed) ==
                     atomic_load_explicit(&fr_driver_watched.absent_at, memory_order_relaxed));
}

/* Without this the answers are as right, but slower. Harmless to repeat. */
void fr_driver_start_watching(void);

/* A handle to the driver, or null if the process has not loaded it. */
void *fr_driver_find(void);

/* Whether the driver is loaded, or its kernel half is there for it. Loads nothing. */
bool fr_driver_is_installed(void);

fr_location fr_driver_locate(const void *pointer);

#endif
