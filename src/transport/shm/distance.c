#include "transport/shm/distance.h"

#if defined(__x86_64__)
#include <x86intrin.h>
#endif

/* In ticks of the time-stamp counter. */
enum {
    OWN_CACHE_BELOW = 80,
    OTHER_DIE_FROM = 200,
};

static int64_t ticks(void)
{
#if defined(__x86_64__)
    _mm_lfence();
    int64_t now = (int64_t)__rdtsc();
    _mm_lfence();
    return now;
#else
    return 0;
#endif
}

/* The last reading measures the measuring. */
bool fr_distance_measure(fr_distance *distance, const _Atomic uint64_t *word, uint64_t *last_seen)
{
    int64_t before = ticks();
    uint64_t value = atomic_load_explicit(word, memory_order_relaxed);
    int64_t after = ticks(), delay = (after - before) - (ticks() - after);
    if (value == *last_seen)
        return false;
    *last_seen = value;
    /* A line in our own cache says little: the processor may have fetched it ahead, from anywhere.
     */
    int evidence = delay >= OTHER_DIE_FROM ? 4 : delay >= OWN_CACHE_BELOW ? -4 : -1;
    if (*distance + evidence >= 0 && *distance + evidence <= 2 * FR_DISTANCE_THRESHOLD)
        *distance += evidence;
    return true;
}
