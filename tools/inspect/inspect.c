/* `ferrule inspect`: reads the command line, gathers a report and shows it. */
#include "commands.h"
#include "formats.h"
#include "inspect/host/processes.h"
#include "inspect/json/read.h"
#include "inspect/verdict/verdict.h"
#include "jobs.h"
#include "print.h"
#include "text.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: ferrule inspect [--all | --json | --prometheus | --html FILE] [--patience SECONDS]\n"
    "                       [PID... | FILE...]\n"
    "\n"
    "Says what holds a running job up, and what each of its processes has sent and received.\n"
    "It reports on all of your Ferrule processes on this host, or on each PID and its\n"
    "descendants. Each FILE holds reports from --json, which are joined into one; - stands for\n"
    "the standard input.\n"
    "\n"
    "  --all               show every worker, peer and operation, however many there are\n"
    "  --json              write the report as JSON\n"
    "  --prometheus        write it as Prometheus metrics\n"
    "  --html FILE         write it as a web page, and show only the verdict\n"
    "  --patience SECONDS  how long a wait must last to be reported; 5 by default\n"
    "  -h, --help          show this text\n"
    "\n"
    "The exit status is 0 if no job is stuck, 1 if one is, and 2 if the command line is wrong or\n"
    "something that it names cannot be read or written.\n";

enum {
    EXIT_STUCK = 1,
    EXIT_TROUBLE = 2,
};

typedef enum {
    FORMAT_TEXT,
    FORMAT_ALL = 256,
    FORMAT_JSON,
    FORMAT_PROMETHEUS,
    FORMAT_HTML,
    OPTION_PATIENCE,
} option_code;

typedef struct {
    bool help;
    option_code format;
    const char *page;
    double patience;
    char **sources;
    size_t source_count;
} request;

static int take_option(request *wanted, int option, const char *word)
{
    switch (option) {
    case 'h':
        wanted->help = true;
        return 0;
    case OPTION_PATIENCE:
        return parse_patience("inspect", optarg, &wanted->patience);
    case ':':
    case '?':
        return option_error("inspect", option, word);
    default:
        if (option == FORMAT_HTML && text_starts_with(optarg, "--"))
            return option_error("inspect", ':', "--html");
        if (wanted->format && wanted->format != (option_code)option)
            return usage_error("inspect",
                               "--all, --json, --prometheus and --html cannot be combined");
        wanted->format = option;
        wanted->page = optarg;
        return 0;
    }
}

static int parse(request *wanted, int argc, char **argv)
{
    static const struct option options[] = {
        {"all", no_argument, NULL, FORMAT_ALL},
        {"json", no_argument, NULL, FORMAT_JSON},
        {"prometheus", no_argument, NULL, FORMAT_PROMETHEUS},
        {"html", required_argument, NULL, FORMAT_HTML},
        {"patience", required_argument, NULL, OPTION_PATIENCE},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        int status = take_option(wanted, option, argv[optind - 1]);
        if (status)
            return status;
    }
    wanted->sources = argv + optind;
    wanted->source_count = (size_t)(argc - optind);
    return 0;
}

static bool gather(report *all, const request *wanted, char **argv)
{
    uint32_t *pids = report_allocate(all, wanted->source_count, sizeof *pids);
    size_t count = 0;
    bool complete = true;
    for (size_t i = 0; i < wanted->source_count; i++) {
        if (processes_parse(wanted->sources[i], &pids[count]))
            count++;
        else
            complete &= json_read(all, wanted->sources[i], argv);
    }
    if (count || !wanted->source_count)
        complete &= processes_read(all, pids, count);
    return complete;
}

static bool show(report *all, const request *wanted)
{
    switch (wanted->format) {
    case FORMAT_JSON:
        json_write(all, stdout);
        return true;
    case FORMAT_PROMETHEUS:
        prometheus_write(all, stdout);
        return true;
    case FORMAT_HTML:
        if (!html_goes_to_output(wanted->page))
            print_report(all, PRINT_VERDICT, stdout);
        return html_save(all, wanted->page);
    default:
        print_report(all, wanted->format ? PRINT_EVERYTHING : PRINT_WHAT_MATTERS, stdout);
        return true;
    }
}

static bool is_stuck(const report *all)
{
    for (size_t i = 0; i < all->job_count; i++) {
        if (all->jobs[i].status == STATUS_STUCK)
            return true;
    }
    return false;
}

int inspect_main(int argc, char **argv)
{
    request wanted = {.patience = VERDICT_PATIENCE};
    int status = parse(&wanted, argc, argv);
    if (status)
        return status;
    if (wanted.help) {
        fputs(help, stdout);
        return EXIT_SUCCESS;
    }

    report all = {0};
    bool complete = gather(&all, &wanted, argv);
    jobs_connect(&all);
    verdict_reach(&all, wanted.patience);
    for (size_t i = 0; i < all.note_count; i++)
        fprintf(stderr, "ferrule inspect: %s\n", all.notes[i]);
    if (complete && !all.job_count && wanted.format != FORMAT_JSON &&
        wanted.format != FORMAT_PROMETHEUS)
        puts(wanted.source_count ? "These reports hold no Ferrule process."
                                 : "None of your processes on this host has a Ferrule worker.");

    /* Output that is lost must not pass for a stuck job. */
    complete &= show(&all, &wanted) && fflush(stdout) == 0 && !ferror(stdout);
    status = !complete ? EXIT_TROUBLE : is_stuck(&all) ? EXIT_STUCK : EXIT_SUCCESS;
    report_free(&all);
    return status;
}
