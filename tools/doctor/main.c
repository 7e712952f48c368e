/* `ferrule doctor`. It is a program of its own, so that only it needs libraries beyond libc. */
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checks.h"
#include "report.h"
#include "ucx.h"

enum {
    EXIT_FINDINGS = 1,
    EXIT_UNEXAMINED = 2,
};

static const char help[] =
    "Usage: ferrule doctor [OPTION...] [TARGET...]\n"
    "\n"
    "Says why a program, a shared library, a folder or a wheel will fail to load, and how to cure\n"
    "it. With no target, examines this installation and the active conda or virtual environment.\n"
    "It never runs or changes what it examines.\n"
    "\n"
    "  --all       for packagers: show what an environment's user need not mind, and count it\n"
    "  --pid N     also examine a running process\n"
    "  --tree      show where each library is found, and why there\n"
    "  --json      print JSON\n"
    "  --strict    fail on warnings too; implies --all\n"
    "  --preload LIST       as if LD_PRELOAD were LIST, but without loading it\n"
    "  --library-path LIST  as if LD_LIBRARY_PATH were LIST\n"
    "  -h, --help  show this text\n"
    "\n"
    "The exit status is 0 with no errors, 1 with errors, and 2 if a target cannot be examined.\n";

typedef struct {
    bool tree, json, strict, all;
    list paths, pids;
} request;

static _Noreturn void refuse(const char *complaint, const char *word)
{
    fprintf(stderr, "ferrule doctor: %s '%s'\nTry 'ferrule doctor --help'.\n", complaint,
            inert(word));
    exit(EXIT_UNEXAMINED);
}

static int parse_pid(const char *text)
{
    char *end;
    long pid = strtol(text, &end, 10);
    if (*end || pid <= 0 || pid > INT_MAX)
        refuse("--pid takes a process id, not", text);
    return (int)pid;
}

static void parse(request *wanted, int argc, char **argv)
{
    static const struct option options[] = {
        {"pid", required_argument, NULL, 'p'},
        {"tree", no_argument, NULL, 't'},
        {"json", no_argument, NULL, 'j'},
        {"strict", no_argument, NULL, 's'},
        {"preload", required_argument, NULL, 'P'},
        {"library-path", required_argument, NULL, 'L'},
        {"all", no_argument, NULL, 'a'},
        {"help", no_argument, NULL, 'h'},
        {NULL, 0, NULL, 0},
    };
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) >= 0;) {
        if (option == 'h')
            exit(fputs(help, stdout) < 0);
        if (option == '?' || option == ':')
            refuse(option == '?' ? "unknown option" : "a value is needed after", argv[optind - 1]);
        if (option == 'p' && parse_pid(optarg))
            list_add(&wanted->pids, optarg);
        if (option == 'P' || option == 'L')
            *(option == 'P' ? &process_settings.preload : &process_settings.library_path) = optarg;
        wanted->tree |= option == 't';
        wanted->json |= option == 'j';
        wanted->strict |= option == 's';
        wanted->all |= option == 's' || option == 'a';
    }
    while (optind < argc)
        list_add(&wanted->paths, argv[optind++]);
}

/* The prefix itself may be /usr, so only Ferrule's own parts of it are taken. */
static void add_default_targets(list *paths)
{
    if (own_library_folder()) {
        list_add(paths, own_command());
        list_add(paths, own_library_folder());
    }
    static const char *const variables[] = {"VIRTUAL_ENV", "CONDA_PREFIX"};
    for (size_t i = 0; i < LENGTH(variables); i++) {
        const char *environment = getenv(variables[i]);
        if (environment && *environment)
            list_add(paths, environment);
    }
}

int main(int argc, char **argv)
{
    static request wanted;
    parse(&wanted, argc, argv);
    if (!wanted.paths.count && !wanted.pids.count)
        add_default_targets(&wanted.paths);

    report_begin(wanted.json, wanted.all);
    size_t files = 0, unexamined = 0, counts[SEVERITIES] = {0};
    for_each (const char, path, wanted.paths) {
        target *subject = keep(sizeof *subject);
        const char *fault = target_open(subject, path);
        if (fault) {
            report_unexamined(path, fault);
            unexamined++;
        } else {
            examine_target(subject, (examine_options){wanted.tree, wanted.all});
            files += subject->files.count;
        }
    }
    for_each (const char, pid, wanted.pids) {
        const char *fault = examine_running(parse_pid(pid), wanted.tree, &files);
        if (fault)
            report_unexamined(phrase("process %s", pid), fault);
        unexamined += fault != NULL;
    }
    report_end(files, counts);

    if (fflush(stdout) != 0 || ferror(stdout)) {
        fprintf(stderr, "ferrule doctor: cannot write the output: %s\n", strerror(errno));
        return EXIT_UNEXAMINED;
    }
    if (unexamined)
        return EXIT_UNEXAMINED;
    return counts[ERROR] || (wanted.strict && counts[WARNING]) ? EXIT_FINDINGS : EXIT_SUCCESS;
}
