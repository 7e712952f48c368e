/* Makes each call that the engine makes to the C library fail in turn, in a process of its own. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "interpose.h"
#include "journey.h"
#include "process.h"

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

enum {
    MOST_HOOKS = 128,
    LASTING = 50, /* failures in a row */
    TIME_LIMIT = 30,
};

static const journey journeys[] = {
    {"self", TO_ITSELF, "self", {"UCX_LOG_LEVEL=info"}, NULL},
    {"shm", BY_ADDRESS, "shm", {NULL}, NULL},
    {"shm_crossed", BY_BOTH_AT_ONCE, "all", {"FERRULE_SHM_DIR=."}, "readlink"},
    {"shm_listener", BY_LISTENER, "posix,tcp", {NULL}, NULL},
    {"tcp", BY_ADDRESS, "tcp", {"UCX_NET_DEVICES=lo", "UCX_TCP_AF_PRIO=inet"}, NULL},
    {"tcp_crossed", BY_BOTH_AT_ONCE, "tcp", {"UCX_TCP_PORT_RANGE=7100-7199"}, NULL},
    /* Unable to tell that the peer is on this host, the dialler probes each of its addresses. */
    {"tcp_probing", BY_ADDRESS, "tcp", {NULL}, "stat"},
    {"tcp_listener", BY_LISTENER, "tcp", {NULL}, NULL},
    {"job_rank_0", AS_RANK_0, "shm,self", {NULL}, NULL},
    {"job_rank_1", AS_RANK_1, "shm,self", {NULL}, NULL},
};

/* Patterns for the imports that have no hook. */
static const char *const infallible[] = {
    /* The compiler's and the sanitizers' own, and variables. */
    "_*", "environ", "in6addr_*", "std*",
    /* Computation, and printing to the application's stream. */
    "bcmp", "mem[cms]*", "str*", "stp*", "*printf", "fput*", "fwrite", "inet_ntop", "qsort",
    "gai_strerror",
    /* Given valid arguments, these cannot fail, or cannot be retried. */
    "clock_gettime", "close", "eventfd_*", "free", "freeifaddrs", "getauxval", "getenv", "get*id",
    "freeaddrinfo", "munmap", "nanosleep", "pthread_*", "sched_yield", "sig*", "sysconf",
    "timerfd_settime", "getrusage", "program_invocation_short_name", "basename",
    /* Only to find an optional file, and to explain why one could not be opened. */
    "dladdr", "access", "glob", "globfree",
    /* A size or a time is parsed in the built-in locale, which takes no memory. */
    "newlocale", "freelocale",
    /* Only for optional facts: fields of the log's name, and the ancestors' environments. */
    "time", "localtime_r", "getpwuid_r", "sched_getaffinity", "program_invocation_short_name",
    "fopen", "fgets", "getdelim", "fclose",
    /* The module loader's, whose failures the modules' own tests bring about. */
    "basename", "dl*", "fnmatch", "pread", "putenv", "realpath"};

static fault *planned; /* shared with the child */
static unsigned strikes[MOST_HOOKS];
static bool imported[MOST_HOOKS];
static const char *only_function = "*";

static void print_log(int log)
{
    char text[8192];
    ssize_t length = pread(log, text, sizeof text, 0);
    fwrite(text, 1, length > 0 ? (size_t)length : 0, stderr);
}

static bool survives(const journey *route, fault plan)
{
    *planned = plan;
    int log = memfd_create("log", 0), status;
    fflush(NULL);
    pid_t child = fork();
    assert_true(log >= 0 && child >= 0);
    if (child == 0) {
        for (int number = 1; number < SIGRTMIN; number++)
            signal(number, SIG_DFL); /* cmocka's handlers would jump back into the runner */
        dup2(log, STDERR_FILENO);
        alarm(TIME_LIMIT);
        (route->approach >= AS_RANK_0 ? travel_in_job : travel)(route, planned);
        _exit(EXIT_SUCCESS);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    if (status != 0) {
        fprintf(stderr, "--- %s: call %u of %s failed %s: %s\n", route->name, plan.call,
                plan.function, plan.repeats ? "for a while" : "once",
                WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "");
        print_log(log);
    }
    close(log);
    return status == 0;
}

/* Returns whether all went well. It stops at the first call that does not. */
static bool fail_each_call(const journey *route, size_t index)
{
    for (unsigned call = 1;; call++) {
        if (!survives(route, (fault){hooks[index].name, call, 0, false}))
            return false;
        if (!planned->struck)
            return true;
        strikes[index]++;
        if (!survives(route, (fault){hooks[index].name, call, LASTING, false}))
            return false;
    }
}

static void test_journey(void **state)
{
    const journey *route = *state;
    assert_true(survives(route, (fault){.function = ""}));
    unsigned broken = 0;
    for (size_t i = 0; i < hook_count; i++) {
        if (fnmatch(only_function, hooks[i].name, 0) == 0)
            broken += !fail_each_call(route, i);
    }
    assert_int_equal(broken, 0);
}

static void check_import(const char *name, void (**entry)(void))
{
    (void)entry;
    for (size_t i = 0; i < hook_count; i++) {
        if (strcmp(name, hooks[i].name) == 0) {
            imported[i] = true;
            return;
        }
    }
    for (size_t i = 0; i < LENGTH(infallible); i++) {
        if (fnmatch(infallible[i], name, 0) == 0)
            return;
    }
    fail_msg("the engine calls %s: give it a hook, or list it as infallible", name);
}

static void every_import_has_failed(void **state)
{
    (void)state;
    visit_imports(check_import);
    unsigned total = 0;
    for (size_t i = 0; i < hook_count; i++) {
        if (imported[i] && !strikes[i])
            fail_msg("no journey makes the engine call %s", hooks[i].name);
        total += strikes[i];
    }
    print_message("%u calls were made to fail\n", total);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

/* The folder gives the engine a settings file to read, and a place for its sockets. */
static bool move_into(char *folder)
{
    FILE *file = mkdtemp(folder) && chdir(folder) == 0 ? fopen("ucx.conf", "w") : NULL;
    return file && fputs("UCX_RNDV_THRESH=64K\n", file) >= 0 && fclose(file) == 0;
}

/* Usage: faults_each_call [JOURNEY_GLOB [FUNCTION_GLOB]] */
int main(int argc, char **argv)
{
    char folder[] = "/tmp/ferrule-faults-XXXXXX";
    enter_private_network();
    interpose();
    planned =
        mmap(NULL, sizeof *planned, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (planned == MAP_FAILED || !move_into(folder)) {
        perror("cannot set up");
        return EXIT_FAILURE;
    }
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    if (argc > 2)
        only_function = argv[2];

    struct CMUnitTest tests[LENGTH(journeys) + 1];
    for (size_t i = 0; i < LENGTH(journeys); i++)
        tests[i] =
            (struct CMUnitTest){journeys[i].name, test_journey, NULL, NULL, (void *)&journeys[i]};
    tests[LENGTH(journeys)] = (struct CMUnitTest)cmocka_unit_test(every_import_has_failed);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    nftw(folder, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
    return failed != 0;
}
