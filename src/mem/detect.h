/*
 * What kind of memory a pointer names. Only a device's driver can say, so each that the process has
 * loaded is asked every time. Nothing is remembered by address, which is why Ferrule needs no
 * memory hooks. No driver is ever loaded or started from here.
 */
#ifndef FR_MEM_DETECT_H
#define FR_MEM_DETECT_H

#include <stdatomic.h>

#include "base/compiler.h"
#include "mem/kind.h"

typedef struct {
    const volatile uint64_t *_Atomic loads; /* the loader's count of libraries */
    _Atomic uint64_t absent_at;             /* a count at which no driver was among them */
} fr_driver_watch;

extern fr_driver_watch fr_driver_watched __attribute__((visibility("hidden")));

/*
 * True only if no driver is loaded. False may be out of date, until the next fr_driver_find().
 * Whatever orders a dlopen() before the caller also orders the count.
 */
FR_INLINE bool fr_all_memory_is_host(void)
{
    return fr_likely(*atomic_load_explicit(&fr_driver_watched.loads, memory_order_relaxed) ==
                     atomic_load_explicit(&fr_driver_watched.absent_at, memory_order_relaxed));
}

/* Without this the answers are as right, but slower. Harmless to repeat. */
void fr_driver_start_watching(void);

/* A handle to a kind's driver, or null if the process has not loaded it. */
void *fr_driver_find(unsigned kind);

/* Asks the drivers. Unlike fr_memory_locate(), it logs nothing and sets no `device`. */
fr_location fr_memory_detect(const void *pointer);

#endif
