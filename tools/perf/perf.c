/* `ferrule perf`. It needs only UCP's public interface, so the same code measures any libucp. */
#include "commands.h"

#include "perf/check/check.h"
#include "perf/control.h"
#include "perf/fail.h"
#include "perf/lane.h"
#include "perf/launch.h"
#include "perf/plan.h"
#include "perf/sweep.h"
#include "perf/trial.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* What the client sends before each test, and at the end. The number is the protocol's version. */
static const char another_test[16] = "ferrule perf 1+", no_more_tests[16] = "ferrule perf 1.";

/* What it sends instead for a check. Raise the number with any change to the rows of one. */
static const char a_check[16] = "ferrule check 1";

static void serve_test(perf_options *options, int control)
{
    perf_params params;
    perf_control_receive(control, &params, sizeof params);
    perf_error error;
    if (!perf_params_settle(&params, &error))
        perf_fail("cannot run the client's test: %s", error.text);

    if (options->pair || control == PERF_LAUNCHED_CONTROL)
        options->cpus.first = params.threads;
    else
        perf_report_description(&params, true);
    perf_trial(&params, PERF_SERVER, control, &options->cpus, NULL);
}

/* This and run_client() return false if a check has found a fault. */
static bool run_server(perf_options *options, int control)
{
    char word[sizeof another_test];
    perf_control_receive(control, word, sizeof word);
    if (memcmp(word, a_check, sizeof word) == 0 && control != PERF_LAUNCHED_CONTROL) {
        options->cpus.first = options->pair;
        return check_paths(options, PERF_SERVER, control);
    }
    while (memcmp(word, no_more_tests, sizeof word) != 0) {
        if (memcmp(word, another_test, sizeof word) != 0)
            perf_fail("the client is not this version of `ferrule perf`");
        serve_test(options, control);
        perf_control_receive(control, word, sizeof word);
    }
    perf_control_close(control);
    return true;
}

static bool run_client(const perf_options *options, const perf_step *plan, int control)
{
    if (options->check) {
        perf_control_send(control, a_check, sizeof a_check);
        return check_paths(options, PERF_CLIENT, control);
    }

    bool alone = control == PERF_NO_CONTROL;
    if (!options->server && !options->format.csv && options->batch_count == 0)
        perf_report_description(&plan->params, false);

    for (const perf_step *step = plan; step; step = step->next) {
        perf_report report = {options->format, &step->params, step->names};
        if (step == plan)
            perf_report_heading(&report, options->batch_files, options->batch_count);
        perf_report_start(&report);
        if (!alone) {
            perf_control_send(control, another_test, sizeof another_test);
            perf_control_send(control, &step->params, sizeof step->params);
        }
        perf_trial(&step->params, alone ? PERF_CLIENT | PERF_SERVER : PERF_CLIENT, control,
                   &options->cpus, &report);
    }
    if (!alone) {
        perf_control_send(control, no_more_tests, sizeof no_more_tests);
        perf_control_close(control);
    }
    return true;
}

/* Returns in both processes. */
static bool run_pair(perf_options *options, const perf_step *plan)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        perf_fail("cannot create a socket: %s", strerror(errno));
    signal(SIGCHLD,
           SIG_DFL); /* if it was inherited as ignored, the server's status would be lost */
    pid_t server = fork();
    if (server < 0)
        perf_fail("cannot start the server: %s", strerror(errno));
    if (server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(ends[0]);
        return run_server(options, ends[1]);
    }

    close(ends[1]);
    if (!run_client(options, plan, ends[0]))
        return false;
    int status;
    if (waitpid(server, &status, 0) != server || status != 0)
        perf_fail("the server did not end cleanly");
    return true;
}

int perf_main(int argc, char **argv)
{
    perf_options options;
    perf_error error;
    if (!perf_options_parse(&options, argc, argv, &error))
        return usage_error("perf", "%s", error.text);
    if (options.help) {
        perf_print_help();
        return EXIT_SUCCESS;
    }

    if (options.sweep.first && !perf_sweep_adopt_point(&options))
        return perf_sweep(&options, argv, &error) ? EXIT_SUCCESS
                                                  : usage_error("perf", "%s", error.text);

    bool is_server = !options.server && !options.pair && !options.loopback;
    unsigned rank;
    bool launched = is_server && !options.bind && perf_launch_join(&rank);
    if (launched && options.check) {
        perf_launch_leave();
        return usage_error("perf", "--check cannot use a launcher; start a server and a client");
    }
    if (launched)
        is_server = rank == 1;

    /* A server runs what its client asks for, whatever test its own options name. */
    perf_step *plan = NULL;
    if (!is_server && !options.check && !perf_plan_make(&options, &plan, &error))
        return usage_error("perf", "%s", error.text);
    if (options.quiet)
        perf_fail_quietly();
    setvbuf(stdout, NULL, _IOLBF, 0);

    unsigned port = (unsigned)options.port;
    bool passed;
    if (launched && is_server)
        passed = run_server(&options, PERF_LAUNCHED_CONTROL);
    else if (launched)
        passed = run_client(&options, plan, PERF_LAUNCHED_CONTROL);
    else if (is_server)
        passed = run_server(&options, perf_control_accept(options.bind, port, options.ipv6));
    else if (options.server)
        passed =
            run_client(&options, plan, perf_control_connect(options.server, port, options.ipv6));
    else if (options.pair)
        passed = run_pair(&options, plan);
    else
        passed = run_client(&options, plan, PERF_NO_CONTROL);
    perf_plan_release(plan);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
