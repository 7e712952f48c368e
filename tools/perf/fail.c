#include "perf/fail.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool quiet;

void perf_fail_quietly(void)
{
    quiet = true;
}

void perf_fail(const char *format, ...)
{
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    fflush(stdout);
    if (!quiet)
        fprintf(stderr, "ferrule perf: %s\n", message);
    /* Other threads may be inside the library, which exit() would tear down around them. */
    _exit(EXIT_FAILURE);
}

void perf_check(ucs_status_t status, const char *action)
{
    if (status != UCS_OK)
        perf_fail("cannot %s: %s", action, ucs_status_string(status));
}

void *perf_allocate(size_t count, size_t size)
{
    size_t bytes;
    void *memory;
    if (__builtin_mul_overflow(count, size, &bytes) ||
        posix_memalign(&memory, bytes >= 4096 ? 4096 : 128, bytes | 127) != 0)
        perf_fail("cannot allocate %zu times %zu bytes", count, size);
    return memset(memory, 0, bytes);
}

char *perf_duplicate(const char *text)
{
    size_t size = strlen(text) + 1;
    return memcpy(perf_allocate(1, size), text, size);
}
