#include "progress.h"

#include <stdbool.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static const double FIRST_DELAY = 0.3, PERIOD = 0.1;

static double due;
static bool shown;

void progress_show(const char *activity, size_t done, size_t total)
{
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = (double)clock.tv_sec + (double)clock.tv_nsec / 1e9;
    if (due == 0)
        due = now + FIRST_DELAY;
    if (now < due || !isatty(STDERR_FILENO))
        return;
    due = now + PERIOD;
    shown = true;
    if (total)
        fprintf(stderr, "\r\033[K%s %zu of %zu files", activity, done, total);
    else
        fprintf(stderr, "\r\033[K%s %zu files", activity, done);
}

void progress_clear(void)
{
    if (shown)
        fputs("\r\033[K", stderr);
    shown = false;
}
