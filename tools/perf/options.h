/* The command line, and the list of tests that it and its batch files ask for. */
#ifndef FERRULE_PERF_OPTIONS_H
#define FERRULE_PERF_OPTIONS_H

#include "perf/params.h"
#include "perf/report.h"

#include <stddef.h>

enum {
    PERF_MAX_BATCH_FILES = 8,
    PERF_MAX_ROUNDS = 99,
    PERF_MAX_LIMIT = 3600,
};

typedef struct {
    int list[2 * PERF_MAX_THREADS];
    size_t count; /* zero: leave it to the scheduler */
    size_t first; /* the entry for this process's first thread */
} perf_cpus;

typedef struct {
    uint64_t first, last; /* sizes; zero if no sweep is wanted */
    uint64_t rounds;
    const char *compare, *svg;
} perf_sweep_options;

typedef struct {
    perf_sweep_options sweep;
    perf_params params;
    perf_format format;
    perf_cpus cpus;
    const char *server; /* the host to connect to */
    const char *bind;   /* the address to listen on */
    uint64_t port;
    uint64_t limit; /* seconds for one row of a check */
    bool ipv6, loopback, pair, check, quiet, help;
    const char *batch_files[PERF_MAX_BATCH_FILES];
    size_t batch_count;
} perf_options;

bool perf_options_parse(perf_options *options, int argc, char **argv, perf_error *error);

/* Applies a batch line's words, of which the first is the line's name. */
bool perf_options_parse_line(perf_params *params, int count, char **words, perf_error *error);

void perf_print_help(void);

#endif
