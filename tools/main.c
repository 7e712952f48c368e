/* The `ferrule` command: picks a subcommand, by its first argument or by its own name. */
#include "commands.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    const char *ucx_name; /* of the tool that it stands in for, or null */
    int (*main)(int argc, char **argv);
    const char *summary;
} command;

static const command commands[] = {
    {"run", NULL, run_main, "run a program and its children on Ferrule instead of UCX"},
    {"info", "ucx_info", info_main,
     "show the version, the loaded files, the transports and the settings"},
    {"inspect", NULL, inspect_main, "say what holds a running job up, and what it has sent"},
    {"top", NULL, top_main, "show the rates of running jobs by rank and peer, live"},
    {"perf", "ucx_perftest", perf_main, "measure latency, bandwidth and message rate"},
    {"doctor", NULL, doctor_main, "say why a program, an environment or a wheel will fail to load"},
    {NULL, NULL, NULL, NULL},
};

static void print_usage(FILE *stream)
{
    fputs("Usage: ferrule COMMAND [ARGUMENT...]\n"
          "       ferrule --help | --version\n"
          "\n"
          "Commands:\n",
          stream);
    for (const command *entry = commands; entry->name; entry++)
        fprintf(stream, "  %-7s %s\n", entry->name, entry->summary);
    fputs("\n'ferrule COMMAND --help' describes each.\n", stream);
}

static bool is_option(const char *word, const char *short_form, const char *long_form)
{
    return strcmp(word, short_form) == 0 || strcmp(word, long_form) == 0;
}

/* A script that asks for something that only UCX's own tool can do must go on working. */
static int stand_in(const command *entry, int argc, char **argv)
{
    int status = entry->main(argc, argv);
    if (status == EXIT_USAGE)
        run_hidden_tool(argv);
    return status;
}

static int dispatch(int argc, char **argv)
{
    for (const command *entry = commands; argc > 0 && entry->name; entry++) {
        if (entry->ucx_name && strcmp(basename(argv[0]), entry->ucx_name) == 0)
            return stand_in(entry, argc, argv);
    }
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    const char *word = argv[1];
    if (is_option(word, "-h", "--help")) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    if (is_option(word, "-V", "--version")) {
        puts("ferrule " FERRULE_VERSION);
        return EXIT_SUCCESS;
    }
    for (const command *entry = commands; entry->name; entry++) {
        if (strcmp(word, entry->name) == 0)
            return entry->main(argc - 1, argv + 1);
        /* A wheel holds no links, so its scripts give the tool's name as the first word. */
        if (entry->ucx_name && strcmp(word, entry->ucx_name) == 0)
            return stand_in(entry, argc - 1, argv + 1);
    }
    fprintf(stderr, "ferrule: unknown %s '%s'\nTry 'ferrule --help'.\n",
            word[0] == '-' ? "option" : "command", word);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    return finish_output(dispatch(argc, argv));
}
