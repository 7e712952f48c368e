#include "internal.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

trail *trails;
_Thread_local trail *own_trail;

void trace_line(const char *file, int line)
{
    if (!own_trail)
        return;
    own_trail->file = file;
    own_trail->line = line;
    lag(ON_REACHING);
}

void note(const char *format, ...)
{
    if (!own_trail)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(own_trail->note, sizeof own_trail->note, format, arguments);
    va_end(arguments);
}

void fail_at(const char *file, int line, const char *format, ...)
{
    fflush(stdout);
    fprintf(stderr, "%s:%d: ", basename(file), line);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _exit(EXIT_FAILURE);
}

void compare_numbers(const char *file, int line, const char *what, uint64_t actual,
                     uint64_t expected)
{
    if (actual != expected)
        fail_at(file, line, "%s is %" PRIu64 " (%#" PRIx64 "), not %" PRIu64 " (%#" PRIx64 ")",
                what, actual, actual, expected, expected);
}

void compare_statuses(const char *file, int line, const char *what, ucs_status_t actual,
                      ucs_status_t expected)
{
    if (actual != expected)
        fail_at(file, line, "%s is \"%s\", not \"%s\"", what, ucs_status_string(actual),
                ucs_status_string(expected));
}

void compare_texts(const char *file, int line, const char *actual, const char *expected, bool whole)
{
    if (whole ? strcmp(actual, expected) != 0 : !strstr(actual, expected))
        fail_at(file, line, "\"%s\" %s \"%s\"", actual, whole ? "is not" : "lacks", expected);
}
