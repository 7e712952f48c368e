/* Forks each test's roles, watches them, and reports the outcome to cmocka. */
#include "internal.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <cmocka.h>

enum {
    USUAL_SECONDS = 30,
    EMULATION_SLOWDOWN = 20,
    MAX_TESTS = 256,
    EXIT_USAGE = 2
};

typedef enum {
    PASSED,
    SKIPPED,
    FAILED,
    TIMED_OUT
} outcome;

typedef struct {
    pid_t pid;  /* zero once it has been reaped */
    int output; /* a file that holds its standard output and error */
    int status;
} process;

typedef struct {
    int ranks, count; /* fewer processes than ranks if the roles share a worker */
    role roles[MAX_RANKS];
    process processes[MAX_RANKS];
} cast;

static test *first_test, **last_test = &first_test;
static const variant *chosen_variant;
static size_t skipped_count;
static int time_scale = 1;
static struct {
    unsigned cuts, tests_cut, tests_resumed;
} tally;

void register_test(test *entry)
{
    if (entry->ranks == 0)
        entry->ranks = 2;
    if (entry->seconds == 0)
        entry->seconds = USUAL_SECONDS;
    *last_test = entry;
    last_test = &entry->next;
}

static void assign_roles(cast *all, const test *current)
{
    all->ranks = current->ranks;
    all->count = chosen_variant->one_worker ? 1 : all->ranks;
    for (int rank = 0; rank < all->ranks; rank++) {
        all->roles[rank] = (role){.rank = rank,
                                  .ranks = all->ranks,
                                  .peer = (rank + 1) % all->ranks,
                                  .test = current,
                                  .variant = chosen_variant};
        for (int other = 0; other < rank; other++) {
            int pair[2];
            check(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0);
            all->roles[rank].sockets[other] = pair[0];
            all->roles[other].sockets[rank] = pair[1];
        }
    }
}

static void close_sockets(const role *owner)
{
    for (int rank = 0; rank < owner->ranks; rank++)
        if (rank != owner->rank)
            close(owner->sockets[rank]);
}

static _Noreturn void become_process(cast *all, int index)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    excuse_foreign_leak();
    dup2(all->processes[index].output, STDOUT_FILENO);
    dup2(all->processes[index].output, STDERR_FILENO);

    if (all->count < all->ranks) {
        for (int rank = 0; rank < all->ranks; rank++)
            trails[rank].pid = getpid();
        play_together(all->roles, all->ranks);
    } else {
        trails[index].pid = getpid();
        for (int rank = 0; rank < all->ranks; rank++)
            if (rank != index)
                close_sockets(&all->roles[rank]);
        play_alone(&all->roles[index]);
    }
    exit(EXIT_SUCCESS); /* not _exit: the leak checker runs here */
}

/* cmocka catches these to jump back into itself, which would hide a sanitizer's report. */
static const int crash_signals[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
static struct sigaction original_actions[LENGTH(crash_signals)];

static void start_processes(cast *all)
{
    fflush(NULL);
    for (int index = 0; index < all->count; index++) {
        process *child = &all->processes[index];
        child->output = memfd_create("output", MFD_CLOEXEC);
        check(child->output >= 0 && fcntl(child->output, F_SETFL, O_APPEND) == 0);
        child->pid = fork();
        check(child->pid >= 0);
        if (child->pid > 0)
            continue;
        for (size_t i = 0; i < LENGTH(crash_signals); i++)
            sigaction(crash_signals[i], &original_actions[i], NULL);
        become_process(all, index);
    }
    for (int rank = 0; rank < all->ranks; rank++)
        close_sockets(&all->roles[rank]);
}

static outcome judge_exit(int status, const trail *left)
{
    if (trails[0].skipped)
        return SKIPPED;
    if (WIFSIGNALED(status))
        return WTERMSIG(status) == SIGKILL && left->departed ? PASSED : FAILED;

    return WEXITSTATUS(status) == EXIT_SUCCESS ? PASSED : FAILED;
}

/* Returns when every process has passed, or as soon as one has not. */
static outcome watch(cast *all, int seconds)
{
    time_t deadline = time(NULL) + seconds;
    for (int running = all->count; running > 0; usleep(500)) {
        for (int index = 0; index < all->count; index++) {
            process *child = &all->processes[index];
            if (!child->pid || waitpid(child->pid, &child->status, WNOHANG) != child->pid)
                continue;
            child->pid = 0;
            running--;
            outcome result = judge_exit(child->status, &trails[index]);
            if (result != PASSED)
                return result;
        }
        if (time(NULL) > deadline)
            return TIMED_OUT;
    }
    return PASSED;
}

static void end_processes(cast *all)
{
    for (int index = 0; index < all->count; index++)
        if (all->processes[index].pid)
            kill(all->processes[index].pid, SIGKILL);
    for (int index = 0; index < all->count; index++)
        if (all->processes[index].pid)
            waitpid(all->processes[index].pid, NULL, 0);
}

/* Copies out whatever the process printed, and returns whether there was any. */
static bool relay_output(const process *child, int index)
{
    char *text = read_output(child->output);
    bool printed = *text;
    if (printed)
        fprintf(stderr, "process %d printed:\n%s", index, text);
    free(text);
    if (WIFSIGNALED(child->status) && judge_exit(child->status, &trails[index]) == FAILED)
        fprintf(stderr, "process %d: %s\n", index, strsignal(WTERMSIG(child->status)));
    close(child->output);
    return printed;
}

static void report_trails(int ranks)
{
    for (int rank = 0; rank < ranks; rank++)
        if (trails[rank].file)
            fprintf(stderr, "rank %d reached %s:%d %s\n", rank, basename(trails[rank].file),
                    trails[rank].line, trails[rank].note);
}

static void run_one(void **state)
{
    const test *current = *state;
    cast all = {0};
    memset(trails, 0, MAX_RANKS * sizeof *trails);
    assign_roles(&all, current);
    start_processes(&all);
    outcome result = watch(&all, time_scale * current->seconds);
    end_processes(&all);

    bool printed = false;
    for (int index = 0; index < all.count; index++)
        printed |= relay_output(&all.processes[index], index);
    tally.cuts += trails[0].cuts;
    tally.tests_cut += trails[0].cuts > 0;
    tally.tests_resumed += trails[0].resumes > 0;
    skipped_count += result == SKIPPED;
    if (result == SKIPPED)
        skip();
    if (result == PASSED && !printed)
        return;

    report_trails(all.ranks);
    if (result == TIMED_OUT)
        fail_msg("%s did not finish in %d seconds", current->name, current->seconds);
    else
        fail_msg("%s %s", current->name, result == FAILED ? "failed" : "should print nothing");
}

static bool applies(const test *candidate, const char *filter)
{
    if (fnmatch(filter, candidate->name, 0) != 0 || (candidate->uncut && chosen_variant->cuts))
        return false;
    if (candidate->shared_memory)
        return chosen_variant->shares_memory;
    return chosen_variant->one_worker ? !candidate->apart : candidate->ranks > 1;
}

/* The variant would prove nothing if the library came to write by a call that is not watched. */
static bool were_cut(size_t count)
{
    printf("%u cuts fell in %u of %zu tests, and links resumed in %u\n", tally.cuts,
           tally.tests_cut, count, tally.tests_resumed);
    return tally.tests_resumed > 0;
}

static int run_matching(const char *filter)
{
    static struct CMUnitTest selected[MAX_TESTS];
    size_t count = 0;
    for (test *candidate = first_test; candidate; candidate = candidate->next) {
        if (!applies(candidate, filter))
            continue;
        check(count < MAX_TESTS);
        selected[count++] = (struct CMUnitTest){
            .name = candidate->name, .test_func = run_one, .initial_state = candidate};
    }
    if (count == 0) {
        fprintf(stderr, "No test matches \"%s\" in the %s variant\n", filter, chosen_variant->name);
        return EXIT_USAGE;
    }
    int failed = _cmocka_run_group_tests(chosen_variant->name, selected, count, NULL, NULL);
    if (skipped_count == count)
        return EXIT_SKIPPED;
    if (chosen_variant->cuts && !were_cut(count) && strcmp(filter, "*") == 0)
        return EXIT_FAILURE;
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 3 || !(chosen_variant = find_variant(argv[1]))) {
        fprintf(stderr, "Usage: %s VARIANT [GLOB]\nVariants:", argv[0]);
        list_variants(stderr);
        fputc('\n', stderr);
        return EXIT_USAGE;
    }

    /* The emulated machine's card is tied to a network that leads nowhere, and once opened is
     * useless to a forked child. */
    if (getenv("HARNESS_EMULATED")) {
        time_scale = EMULATION_SLOWDOWN;
    } else {
        isolate_network();
        if (chosen_variant->fabric)
            preload_libfabric(chosen_variant);
    }
    const char *obstacle = variant_obstacle(chosen_variant);
    if (obstacle)
        skip_test(obstacle);
    expects_resumes = chosen_variant->cuts;

    for (size_t i = 0; i < LENGTH(crash_signals); i++)
        sigaction(crash_signals[i], NULL, &original_actions[i]);
    trails = mmap(NULL, MAX_RANKS * sizeof *trails, PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    check(trails != MAP_FAILED);
    setvbuf(stdout, NULL, _IOLBF, 0);
    return run_matching(argc == 3 ? argv[2] : "*");
}
