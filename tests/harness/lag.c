/*
 * A busy machine can take the processor from a role at any line, for a long time and rarely. With
 * HARNESS_LAG set that happens often, so a test that passes only by good timing fails in a few
 * runs.
 */
#include "internal.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LINES = 1024,
    ALLOWANCE = 2400000, /* microseconds for each role, which keeps it within its time limit */
};

static _Thread_local struct {
    uint64_t random;
    uint64_t odds;         /* at the first visit to a line */
    int64_t longest, left; /* in microseconds */
    uint32_t visits[LINES][MOMENTS];
} lags;

void start_lagging(const role *me)
{
    const char *milliseconds = getenv("HARNESS_LAG");
    lags.longest = milliseconds ? 1000 * strtoll(milliseconds, NULL, 10) : 0;
    lags.left = lags.longest ? ALLOWANCE : 0;
    lags.random = ~seed_for(me);

    /* Some orders need a role that is late everywhere, and others one that is late just once. */
    lags.odds = 2U << random_below(&lags.random, 5);
}

/* The odds fall with each visit, or a loop would use up the allowance of the lines after it. */
void lag(moment when)
{
    if (lags.left <= 0)
        return;
    uint64_t visit = ++lags.visits[own_trail->line % LINES][when];
    if (random_below(&lags.random, lags.odds * visit) != 0)
        return;
    int64_t length = lags.longest >> random_below(&lags.random, 4);
    int error = errno;
    usleep((useconds_t)length);
    errno = error;
    lags.left -= length;
}
