#include "commands.h"

#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

int usage_error(const char *subcommand, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "ferrule %s: ", subcommand);
    vfprintf(stderr, format, arguments);
    fprintf(stderr, "\nTry 'ferrule %s --help'.\n", subcommand);
    va_end(arguments);
    return EXIT_USAGE;
}

int option_error(const char *subcommand, int option, const char *word)
{
    if (option == ':')
        return usage_error(subcommand, "'%s' needs a value", word);
    if (strncmp(word, "--", 2) != 0)
        return usage_error(subcommand, "unknown option '-%c'", optopt);
    return usage_error(subcommand, "unknown option '%s'", word);
}

bool parse_seconds(const char *word, double *seconds)
{
    char *end;
    *seconds = strtod(word, &end);
    return end != word && (!*end || strcmp(end, "s") == 0) && isfinite(*seconds) && *seconds >= 0;
}

int parse_patience(const char *subcommand, const char *word, double *seconds)
{
    if (parse_seconds(word, seconds))
        return 0;
    return usage_error(subcommand, "--patience needs a number of seconds, not '%s'", word);
}

double monotonic_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int finish_output(int status)
{
    /* A script must not mistake output that was cut short for an answer. */
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fprintf(stderr, "ferrule: cannot write the output: %s\n", strerror(errno));
        return status == EXIT_SUCCESS ? EXIT_FAILURE : status;
    }
    return status;
}
