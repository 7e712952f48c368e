/* Monotonic time, in nanoseconds. */
#ifndef FR_BASE_CLOCK_H
#define FR_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define FR_MICROSECOND UINT64_C(1000)
#define FR_MILLISECOND (1000 * FR_MICROSECOND)
#define FR_SECOND (1000 * FR_MILLISECOND)

static inline uint64_t fr_clock_read(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * FR_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t fr_now(void)
{
    return fr_clock_read(CLOCK_MONOTONIC);
}

/* Advances once per kernel tick (1 to 10 ms), and costs a quarter as much to read. */
static inline uint64_t fr_now_coarse(void)
{
    return fr_clock_read(CLOCK_MONOTONIC_COARSE);
}

/* Saturates, so that an infinite delay gives a time that never comes. */
static inline uint64_t fr_time_after(uint64_t delay)
{
    uint64_t now = fr_now();
    return delay > UINT64_MAX - now ? UINT64_MAX : now + delay;
}

#endif
