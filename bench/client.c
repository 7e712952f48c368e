/* `ferrule perf` by itself, tied to no libucp. It first says which one the loader gave it. */
#include "commands.h"

#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int usage_error(const char *subcommand, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fprintf(stderr, "%s: ", subcommand);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    return EXIT_USAGE;
}

static int announce_libucp(struct dl_phdr_info *object, size_t size, void *arg)
{
    (void)size, (void)arg;
    if (strncmp(basename(object->dlpi_name), "libucp.", strlen("libucp.")) == 0)
        fprintf(stderr, "mapped: %s\n", object->dlpi_name);
    return 0;
}

int main(int argc, char **argv)
{
    dl_iterate_phdr(announce_libucp, NULL);
    return perf_main(argc, argv);
}
