/* `ferrule top`: reads the command line, and takes a sample each period. */
#include "top.h"
#include "commands.h"
#include "inspect/host/processes.h"
#include "inspect/host/procfs.h"
#include "inspect/verdict/verdict.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <locale.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: ferrule top [-d SECONDS] [-n COUNT] [--patience SECONDS] [PID...]\n"
    "\n"
    "Shows each job's verdict, and its rates by rank and by peer, as they change. It watches all\n"
    "of your Ferrule processes on this host, or each PID and its descendants until every PID has\n"
    "ended. Without a terminal it prints plain tables, one after another.\n"
    "\n"
    "  -d, --delay SECONDS  the time between updates, from 0.1 to 3600; 1 by default\n"
    "  -n, --count COUNT    print this many updates as plain tables, and exit\n"
    "  --patience SECONDS   how long a wait must last to be reported; 5 by default\n"
    "  -h, --help           show this text\n"
    "\n"
    "Keys:\n"
    "  q         quit\n"
    "  s         sort by rank, bytes, messages, queue or time away\n"
    "  p         switch between workers and pairs\n"
    "  Up, Down  select a row; also k, j, Page Up, Page Down, Home and End\n"
    "  Enter     show the peers of the selected worker, or go back\n";

/* In seconds. The screen is not left empty for a whole long period. */
#define FIRST_DELAY 0.25

enum {
    OPTION_PATIENCE = 256,
};

typedef struct {
    bool help;
    double delay, patience;
    double count; /* zero for no end */
    uint32_t *pids;
    size_t pid_count;
} request;

static int take_option(request *wanted, int option, const char *word)
{
    switch (option) {
    case 'h':
        wanted->help = true;
        return 0;
    case 'd':
        if (parse_seconds(optarg, &wanted->delay) && wanted->delay >= 0.1 && wanted->delay <= 3600)
            return 0;
        return usage_error("top", "-d needs from 0.1 to 3600 seconds, not '%s'", optarg);
    case 'n':
        wanted->count = optarg[strspn(optarg, "0123456789")] ? 0 : strtod(optarg, NULL);
        if (wanted->count >= 1)
            return 0;
        return usage_error("top", "-n needs a count of 1 or more, not '%s'", optarg);
    case OPTION_PATIENCE:
        return parse_patience("top", optarg, &wanted->patience);
    default:
        return option_error("top", option, word);
    }
}

static int parse(request *wanted, int argc, char **argv)
{
    static const struct option options[] = {
        {"delay", required_argument, NULL, 'd'},
        {"count", required_argument, NULL, 'n'},
        {"patience", required_argument, NULL, OPTION_PATIENCE},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    for (int option; (option = getopt_long(argc, argv, ":d:n:h", options, NULL)) != -1;) {
        int status = take_option(wanted, option, argv[optind - 1]);
        if (status)
            return status;
    }
    for (int i = optind; i < argc; i++) {
        uint32_t *pid = &wanted->pids[wanted->pid_count++];
        if (!processes_parse(argv[i], pid) || !*pid || *pid > INT_MAX)
            return usage_error("top", "'%s' is not a process id", argv[i]);
    }
    return 0;
}

/* One with no worker is worth watching, since a launcher may be about to start its ranks. */
static bool can_watch(const request *wanted)
{
    for (size_t i = 0; i < wanted->pid_count; i++) {
        if (kill((pid_t)wanted->pids[i], 0) == 0)
            continue;
        fprintf(stderr, "ferrule top: process %u %s\n", (unsigned)wanted->pids[i],
                errno == EPERM ? "belongs to another user" : "does not exist");
        return false;
    }
    return true;
}

/* A zombie still takes signals. A live process whose main thread has exited looks like one. */
static bool is_alive(uint32_t pid)
{
    procfs_status status;
    if (procfs_status_of(pid, &status) && status.state == 'Z' && status.threads <= 1)
        return false;
    return kill((pid_t)pid, 0) == 0;
}

static bool all_have_ended(const request *wanted)
{
    for (size_t i = 0; i < wanted->pid_count; i++) {
        if (is_alive(wanted->pids[i]))
            return false;
    }
    return wanted->pid_count > 0;
}

/* Returns false if there is nothing left to watch. */
static bool advance(sample *now, const request *wanted)
{
    sample before = *now;
    *now = rates_take(&before, wanted->pids, wanted->pid_count, wanted->patience);
    report_free(&before.all);
    return !all_have_ended(wanted);
}

/* However long a sample takes, this command leaves the job half of a processor. */
static double next_due(const sample *now, double delay)
{
    return now->taken_at + fmax(delay, 2 * fmin(monotonic_seconds() - now->taken_at, 1));
}

static void print_tables(sample *now, const request *wanted)
{
    for (uint64_t done = 0; !wanted->count || (double)done < wanted->count; done++) {
        double due = next_due(now, wanted->delay);
        poll(NULL, 0, (int)ceil(1000 * fmax(due - monotonic_seconds(), 0)));
        if (!advance(now, wanted))
            return;
        top_print(now);
        if (fflush(stdout) != 0)
            return;
    }
}

static void fill_screen(sample *now, const request *wanted, terminal *screen)
{
    const char *no_colour = getenv("NO_COLOR");
    top_choices chosen = {.sorts = {SORT_RANK, SORT_BYTES, SORT_BYTES},
                          .colour = !no_colour || !*no_colour};

    double due = next_due(now, fmin(wanted->delay, FIRST_DELAY));
    for (bool measured = false;;) {
        int key = terminal_wait(screen, due - monotonic_seconds());
        if (key == 'q' || key == 'Q' || key == EVENT_HANGUP)
            return;
        if (monotonic_seconds() >= due) {
            if (!advance(now, wanted))
                return;
            due = next_due(now, wanted->delay);
            measured = true;
        }
        if (screen->held && measured)
            top_draw(now, &chosen, key, screen);
    }
}

static int watch(const request *wanted)
{
    if (!can_watch(wanted))
        return EXIT_FAILURE;

    /* The locale tells which characters the terminal can show, and how wide they are. */
    setlocale(LC_CTYPE, "");
    sample now = {0};
    advance(&now, wanted);
    terminal screen;
    if (!wanted->count && terminal_open(&screen)) {
        fill_screen(&now, wanted, &screen);
        terminal_close(&screen);
    } else {
        print_tables(&now, wanted);
    }
    if (all_have_ended(wanted))
        puts(wanted->pid_count == 1 ? "The process has ended." : "The processes have ended.");
    report_free(&now.all);
    return EXIT_SUCCESS;
}

int top_main(int argc, char **argv)
{
    report memory = {0};
    request wanted = {.delay = 1, .patience = VERDICT_PATIENCE};
    wanted.pids = report_allocate(&memory, (size_t)argc, sizeof *wanted.pids);
    int status = parse(&wanted, argc, argv);
    if (!status && wanted.help)
        fputs(help, stdout);
    else if (!status)
        status = watch(&wanted);
    report_free(&memory);
    return status;
}
