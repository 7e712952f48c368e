#include "perf/sweep.h"

#include "libraries.h"
#include "perf/fail.h"
#include "perf/tests.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define POINT_VARIABLE "FERRULE_RUN_SWEEP_POINT"     /* the size and the iterations */
#define LIBRARY_VARIABLE "FERRULE_RUN_SWEEP_LIBRARY" /* the libucp that must be in use */
#define RUN_SECONDS 0.2

enum {
    TRIAL_ITERATIONS = 200,
    TRIAL_BYTES = 16 << 20,
    RATE_COLUMN = 7, /* overall_mr */
};

/* One run */

/* The loader only warns of a library that it cannot preload, and Ferrule would race itself. */
static void check_library(const char *wanted)
{
    Dl_info info;
    char actual[PATH_MAX];
    if (!dladdr(dlsym(RTLD_DEFAULT, "ucp_init_version"), &info) ||
        !realpath(info.dli_fname, actual) || strcmp(actual, wanted) != 0)
        perf_fail("%s could not take the place of this libucp", wanted);
}

bool perf_sweep_adopt_point(perf_options *options)
{
    char *point = getenv(POINT_VARIABLE);
    const char *library = getenv(LIBRARY_VARIABLE);
    if (!point)
        return false;
    if (library)
        check_library(library);
    options->params.piece_count = 1;
    options->params.pieces[0] = strtoull(point, &point, 10);
    options->params.iterations = strtoull(point, NULL, 10);
    options->pair = !options->loopback;
    options->format = (perf_format){.csv = true, .final_only = true};
    return true;
}

/* UCX needs the rest of its own family, which this program's run path would otherwise supply. */
static void preload(const char *library)
{
    char list[6 * PATH_MAX];
    size_t used = (size_t)snprintf(list, sizeof list, "%s", library);
    int folder = (int)(strrchr(library, '/') - library);
    for (size_t i = 1; i < libraries_replaced(false); i++) {
        char path[PATH_MAX + 32];
        snprintf(path, sizeof path, "%.*s/%s", folder, library, library_sonames[i]);
        if (access(path, R_OK) == 0 && !strstr(path, "_signal"))
            used += (size_t)snprintf(list + used, sizeof list - used, ":%s", path);
    }
    setenv("LD_PRELOAD", list, 1);
    setenv(LIBRARY_VARIABLE, library, 1);
}

static _Noreturn void become_run(char **argv, const char *library, uint64_t size,
                                 uint64_t iterations)
{
    char point[48];
    snprintf(point, sizeof point, "%" PRIu64 " %" PRIu64, size, iterations);
    setenv(POINT_VARIABLE, point, 1);
    if (library)
        preload(library);
    argv[0] = "ucx_perftest"; /* under that name the command needs no subcommand */
    execv("/proc/self/exe", argv);
    perf_fail("cannot start a run: %s", strerror(errno));
}

/* The row is the line that starts with a digit. UCX may log around it. */
static double read_rate(FILE *output)
{
    double rate = 0;
    for (char line[512]; fgets(line, sizeof line, output);) {
        const char *field = *line >= '0' && *line <= '9' ? line : NULL;
        for (int column = 0; field && column < RATE_COLUMN; column++)
            field = strchr(field + 1, ',');
        if (field)
            rate = strtod(field + 1, NULL);
    }
    return rate;
}

/* Returns messages a second. A null `library` is this one. */
static double run(char **argv, const char *library, uint64_t size, uint64_t iterations)
{
    int ends[2], status;
    fflush(NULL);
    pid_t child = pipe(ends) == 0 ? fork() : -1;
    if (child < 0)
        perf_fail("cannot start a run: %s", strerror(errno));
    if (child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        close(ends[0]);
        close(ends[1]);
        become_run(argv, library, size, iterations);
    }
    close(ends[1]);
    FILE *output = fdopen(ends[0], "r");
    double rate = output ? read_rate(output) : 0;
    if (output)
        fclose(output);
    if (waitpid(child, &status, 0) != child || status != 0 || !(rate > 0))
        perf_fail("the run at %" PRIu64 " bytes failed on %s", size, library ? library : "Ferrule");
    return rate;
}

/* One size */

static uint64_t at_least_two(double count)
{
    return count < 2 ? 2 : (uint64_t)count;
}

/* A second trial corrects the first, whose few messages were mostly setting up. */
static uint64_t calibrate(char **argv, const char *library, uint64_t size, bool ping_pong)
{
    uint64_t count = size > TRIAL_BYTES / TRIAL_ITERATIONS
                         ? at_least_two(TRIAL_BYTES / (double)size)
                         : TRIAL_ITERATIONS;
    double seconds = RUN_SECONDS / (ping_pong ? 2 : 1);
    count = at_least_two(run(argv, library, size, count) * seconds / 10);
    return at_least_two(run(argv, library, size, count) * seconds);
}

static int compare_numbers(const void *one, const void *other)
{
    double a = *(const double *)one, b = *(const double *)other;
    return (a > b) - (a < b);
}

static double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_numbers);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* Taking turns to go first cancels any drift in the machine's speed. */
static perf_point measure(const perf_options *options, char **argv, const char *other,
                          uint64_t size)
{
    bool ping_pong = perf_test_find(options->params.test)->ping_pong;
    const char *libraries[] = {NULL, other};
    size_t sides = other ? 2 : 1, rounds = options->sweep.rounds;
    uint64_t iterations[2];
    double figures[2][PERF_MAX_ROUNDS] = {{0}}, ratios[PERF_MAX_ROUNDS];
    for (size_t side = 0; side < sides; side++)
        iterations[side] = calibrate(argv, libraries[side], size, ping_pong);
    for (size_t round = 0; round < rounds; round++) {
        for (size_t turn = 0; turn < sides; turn++) {
            size_t side = (turn + round) % sides;
            double rate = run(argv, libraries[side], size, iterations[side]);
            figures[side][round] = ping_pong ? 1e6 / rate : rate * (double)size / 1e9;
        }
        ratios[round] = other ? figures[0][round] / figures[1][round] : 0;
    }
    return (perf_point){size, median(figures[0], rounds), median(figures[1], rounds),
                        median(ratios, rounds)};
}

/* The whole sweep */

static void print_heading(const perf_curve *curve, bool csv)
{
    const char *unit = strcmp(curve->unit, "GB/s") == 0 ? "gb_per_s" : "us";
    if (csv && curve->compared)
        printf("size,ferrule_%s,other_%s,ratio\n", unit, unit);
    else if (csv)
        printf("size,ferrule_%s\n", unit);
    else
        printf("%s, in %s\n%8s %12s%s\n", curve->title, curve->unit, "Size", "Ferrule",
               curve->compared ? "        Other   Ratio" : "");
}

static void print_point(const perf_curve *curve, const perf_point *point, bool csv)
{
    char size[16];
    perf_format_size(point->size, size);
    if (csv)
        printf("%" PRIu64 ",%.5g", point->size, point->ours);
    else
        printf("%8s %12.4g", size, point->ours);
    if (curve->compared)
        printf(csv ? ",%.5g,%.3f" : " %12.4g %7.2f", point->theirs, point->ratio);
    putchar('\n');
}

static void show_progress(const perf_curve *curve, size_t total)
{
    if (!isatty(STDERR_FILENO))
        return;
    fputs("\r\033[K", stderr);
    if (total)
        fprintf(stderr, "Measuring size %zu of %zu", curve->count + 1, total);
}

static bool check_options(const perf_options *options, char other[PATH_MAX], perf_error *error)
{
    const perf_sweep_options *sweep = &options->sweep;
    if (options->server || options->bind || options->batch_count || options->params.threads > 1)
        return perf_refuse(error, "a sweep runs one test with one thread, on this host");
    perf_params smallest = options->params;
    smallest.piece_count = 1;
    smallest.pieces[0] = sweep->first;
    if (sweep->compare && !realpath(sweep->compare, other))
        return perf_refuse(error, "cannot open %s: %s", sweep->compare, strerror(errno));
    return perf_params_settle(&smallest, error);
}

bool perf_sweep(const perf_options *options, char **argv, perf_error *error)
{
    const perf_sweep_options *sweep = &options->sweep;
    char other[PATH_MAX];
    if (!check_options(options, other, error))
        return false;
    FILE *picture = sweep->svg ? fopen(sweep->svg, "we") : NULL;
    if (sweep->svg && !picture)
        return perf_refuse(error, "cannot write %s: %s", sweep->svg, strerror(errno));

    const perf_test *test = perf_test_find(options->params.test);
    perf_curve curve = {
        test->title, test->ping_pong ? "µs" : "GB/s", sweep->compare != NULL, 0, {{0}}};
    size_t total = 0;
    while (total < PERF_MAX_POINTS && sweep->first <= sweep->last >> total)
        total++;
    print_heading(&curve, options->format.csv);
    for (; curve.count < total; curve.count++) {
        show_progress(&curve, total);
        perf_point *point = &curve.points[curve.count];
        *point = measure(options, argv, curve.compared ? other : NULL, sweep->first << curve.count);
        show_progress(&curve, 0);
        print_point(&curve, point, options->format.csv);
    }
    if (picture) {
        perf_plot(&curve, picture);
        if (fclose(picture) != 0)
            perf_fail("cannot write %s: %s", sweep->svg, strerror(errno));
    }
    return true;
}
