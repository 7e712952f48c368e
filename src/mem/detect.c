#include "mem/detect.h"

#include <dlfcn.h>

#include "base/loads.h"

const fr_memory_kind *const fr_memory_kinds[FR_MEMORY_KINDS] = {&fr_cuda_memory};

static const uint64_t never_equal = UINT64_MAX;
fr_driver_watch fr_driver_watched = {&never_equal, 0};

static struct {
    void *_Atomic handle;
    void *_Atomic query;        /* set before `handle` */
    _Atomic uint64_t absent_at; /* the loader's count when it was last looked for in vain */
} drivers[FR_MEMORY_KINDS];

void fr_driver_start_watching(void)
{
    const volatile uint64_t *counter =
        fr_driver_watched.loads == &never_equal ? fr_loads_find_counter() : NULL;
    if (counter)
        fr_driver_watched.loads = counter;
    for (unsigned kind = 0; kind < FR_MEMORY_KINDS; kind++)
        fr_driver_find(kind);
}

/* Threads may race here: a count that is out of date costs only another search. */
void *fr_driver_find(unsigned kind)
{
    void *handle = drivers[kind].handle;
    uint64_t count = drivers[kind].absent_at;
    if (handle || (count == *fr_driver_watched.loads && count == fr_driver_watched.absent_at))
        return handle;
    handle = fr_loads_find_library(fr_memory_kinds[kind]->library_prefix, &count);
    drivers[kind].absent_at = count;
    if (handle) {
        drivers[kind].query = dlsym(handle, fr_memory_kinds[kind]->query_name);
        drivers[kind].handle = handle;
    }
    for (unsigned other = 0; other < FR_MEMORY_KINDS; other++)
        count = fr_min(count, drivers[other].absent_at);
    fr_driver_watched.absent_at = count;
    return handle;
}

fr_location fr_memory_detect(const void *pointer)
{
    fr_location found = {0};
    for (unsigned kind = 0; kind < FR_MEMORY_KINDS && !found.known && !found.failure; kind++) {
        if (fr_driver_find(kind) && drivers[kind].query) {
            found = fr_memory_kinds[kind]->locate(drivers[kind].query, pointer);
            found.kind = kind;
        }
    }
    return found;
}
