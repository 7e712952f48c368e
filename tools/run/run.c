/* `ferrule run`: prepares the environment, then becomes the user's command. */
#include "run.h"
#include "commands.h"
#include "prefix.h"
#include "text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char help[] =
    "Usage: ferrule run [--report] [--ucp-only] [--] COMMAND [ARGUMENT...]\n"
    "\n"
    "Runs COMMAND and its children on Ferrule instead of UCX. It may stand before or after\n"
    "mpiexec, and lets the MPI use its UCX layer unless another has been chosen.\n"
    "The names ucx_info and ucx_perftest lead to 'ferrule info' and 'ferrule perf'.\n"
    "\n"
    "  --report    when COMMAND ends, even if it is killed, say on the standard error what\n"
    "              Ferrule carried for it, and what it was waiting for\n"
    "  --ucp-only  replace libucp alone, for UCX's own tools, which need the internals of its\n"
    "              other libraries and then keep their names\n"
    "  -h, --help  show this text\n"
    "\n"
    "The exit status is COMMAND's; or 125 if Ferrule's files are unusable, 126 if COMMAND\n"
    "cannot be executed, 127 if it is not found.\n";

static bool set_preload(const substitution *plan)
{
    char *list = preload_list(plan, getenv("LD_PRELOAD"));
    bool done = setenv("LD_PRELOAD", list, 1) == 0;
    free(list);
    return done;
}

/* A program's own __asan_default_options() hides the one in preload/redirect.c. */
static bool reassure_address_sanitizer(void)
{
    const char *given = getenv("ASAN_OPTIONS");
    if (given && strstr(given, "verify_asan_link_order"))
        return true;
    char *options =
        text_format("verify_asan_link_order=0%s%s", given ? ":" : "", given ? given : "");
    bool done = setenv("ASAN_OPTIONS", options, 1) == 0;
    free(options);
    return done;
}

static bool prepare(const substitution *plan, char **command)
{
    /* At worst the loader would warn, and the program would carry on with UCX. */
    char *missing = preload_missing_file(plan);
    if (!missing)
        missing = path_missing_tool(plan);
    if (missing) {
        fprintf(stderr, "ferrule run: the installation is incomplete: cannot read %s\n", missing);
        free(missing);
        return false;
    }
    if (!set_preload(plan) || !reassure_address_sanitizer() || !path_prepare_environment(plan) ||
        !open_mpi_prepare_environment(plan, command)) {
        fprintf(stderr, "ferrule run: cannot set the environment: %s\n", strerror(errno));
        return false;
    }
    hydra_prepare_command(plan, command);
    return true;
}

int run_execute(char **command, bool ucp_only)
{
    char *prefix = prefix_find_plain();
    bool ready = prefix && prepare(&(substitution){prefix, ucp_only}, command);
    free(prefix);
    if (!ready)
        return EXIT_CANNOT_PREPARE;

    char *program = open_mpi_find_program(command[0]);
    execvp(program ? program : command[0], command);
    int error = errno;
    free(program);
    fprintf(stderr, "ferrule run: cannot run '%s': %s\n", command[0], strerror(error));
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

void run_hidden_tool(char **argv)
{
    char *path = path_without_ferrule();
    char *tool = path_find(basename(argv[0]), path);
    char *preload = preload_list_without_ferrule(getenv("LD_PRELOAD"));
    if (tool && setenv("PATH", path, 1) == 0 && setenv("LD_PRELOAD", preload, 1) == 0) {
        fprintf(stderr, "ferrule run: leaving this to %s, without Ferrule\n", tool);
        execv(tool, argv);
        fprintf(stderr, "ferrule run: cannot run '%s': %s\n", tool, strerror(errno));
    }
    free(preload);
    free(tool);
    free(path);
}

int run_main(int argc, char **argv)
{
    bool ucp_only = false, reports = false;
    int next = 1;
    while (next < argc && argv[next][0] == '-') {
        const char *option = argv[next++];
        if (strcmp(option, "--") == 0)
            break;
        if (strcmp(option, "-h") == 0 || strcmp(option, "--help") == 0) {
            fputs(help, stdout);
            return EXIT_SUCCESS;
        }
        if (strcmp(option, "--ucp-only") == 0)
            ucp_only = true;
        else if (strcmp(option, "--report") == 0)
            reports = true;
        else
            return usage_error("run", "unknown option '%s'", option);
    }
    if (next == argc)
        return usage_error("run", "no command to run");
    return reports ? supervise(argv + next, ucp_only) : run_execute(argv + next, ucp_only);
}
