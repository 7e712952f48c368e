/* The rows of a check. The two ends learn the same outcomes, so each works out the same rows. */
#include "perf/check/check.h"

#include "perf/check/exercises.h"
#include "perf/check/print.h"
#include "perf/check/survey.h"
#include "perf/control.h"
#include "perf/fail.h"

#include <limits.h>
#include <stdlib.h>

enum {
    MEMORIES = UCS_MEMORY_TYPE_CUDA_MANAGED + 1,
    /* Starting the driver on a host with many devices takes far longer than any transfer. */
    STARTING_FACTOR = 6,
    QUOTED_LINES = 6,
    FACT_INDENT = 13,
    RESULT_INDENT = 69,
};

static const char *const end_names[CHECK_ENDS] = {"client", "server"};
static const char *const transport_names[CHECK_TRANSPORTS] = {"shm", "fabric", "tcp"};
static const char *const memory_names[MEMORIES] = {"host", "cuda", "managed"};

typedef struct {
    check_end end;
    const perf_cpus *cpus;
    uint64_t limit;
    bool has_cuda[CHECK_ENDS];
    check_findings devices[CHECK_ENDS];
    unsigned passed, failed, skipped;
} check;

typedef struct {
    unsigned transport; /* CHECK_TRANSPORTS leaves the choice to the settings */
    unsigned memories[CHECK_ENDS];
    unsigned initiator;
    const check_exercise *exercise;
} path;

/* The two headers */

enum {
    HOST_SURVEY,
    CUDA_SURVEY,
    DEVICE_SURVEY,
    SURVEYS,
};

static bool survey(check *self, unsigned which)
{
    static const check_job jobs[SURVEYS] = {
        {.run = check_survey_host}, {.run = check_survey_cuda}, {.run = check_survey_devices}};
    check_job job = jobs[which];
    job.independent = true;
    job.seconds = self->limit * STARTING_FACTOR;
    return check_run(&self->end, &job);
}

/* To have no device is no fault, but a driver that crashes or hangs is one. */
static void print_survey(check *self, unsigned which, const check_outcome *outcome)
{
    static const char *const subjects[SURVEYS] = {"the settings", "CUDA", "the devices"};
    if (which == CUDA_SURVEY && outcome->ending == CHECK_FAILED) {
        check_print_output("  CUDA:      none: ", outcome->output, 1);
        return;
    }
    check_print_output("  ", outcome->output, UINT_MAX);
    if (outcome->ending == CHECK_PASSED && which == CUDA_SURVEY)
        check_print(FACT_INDENT, "  CUDA:      %s", outcome->findings.result);
    if (outcome->ending != CHECK_PASSED && outcome->ending != CHECK_ABANDONED) {
        const char *reason = outcome->findings.result;
        check_print(FACT_INDENT, "  FAILED to look at %s%s%s", subjects[which], *reason ? ": " : "",
                    reason);
        self->failed++;
    }
}

/* If the devices cannot be listed, no obstacle is known, and so every transport is tried. */
static void survey_ends(check *self)
{
    check_outcome(*outcomes)[CHECK_ENDS] = perf_allocate(SURVEYS, sizeof *outcomes);
    unsigned done = 0;
    for (; done < SURVEYS && !self->end.lost; done++) {
        survey(self, done);
        memcpy(outcomes[done], self->end.outcomes, sizeof *outcomes);
    }
    check_dismiss(&self->end);

    for (unsigned end = 0; end < CHECK_ENDS; end++) {
        printf("The %s\n", end_names[end]);
        for (unsigned which = 0; which < done; which++)
            print_survey(self, which, &outcomes[which][end]);
        putchar('\n');
        self->has_cuda[end] = outcomes[CUDA_SURVEY][end].ending == CHECK_PASSED;
        self->devices[end] = outcomes[DEVICE_SURVEY][end].findings;
    }
    free(outcomes);
}

/* One row */

static void print_columns(const char *transport, const char *memories, const char *operation,
                          const char *verdict, const char *result)
{
    check_print(RESULT_INDENT, "%-10s %-19s %-29s %-7s %s", transport, memories, operation, verdict,
                result);
}

static void print_row(const path *row, const char *verdict, const char *result)
{
    char memories[32];
    snprintf(memories, sizeof memories, "%-7s %s %s", memory_names[row->memories[CHECK_CLIENT]],
             row->initiator == CHECK_CLIENT ? "->" : "<-",
             memory_names[row->memories[CHECK_SERVER]]);
    print_columns(row->transport < CHECK_TRANSPORTS ? transport_names[row->transport] : "default",
                  memories, row->exercise->title, verdict, result);
}

/* What each end's job printed, and how it ended if it could not say so itself. */
static void quote_ends(const check *self)
{
    for (unsigned end = 0; end < CHECK_ENDS; end++) {
        const check_outcome *outcome = &self->end.outcomes[end];
        char label[16];
        snprintf(label, sizeof label, "     %s: ", end_names[end]);
        check_print_output(label, outcome->output, QUOTED_LINES);
        if (outcome->ending == CHECK_BROKEN)
            check_print_output(label, outcome->findings.result, 1);
    }
}

/* One transport, with whichever of its helpers this end's settings admit. */
static void choose_tls(const check *self, unsigned transport, char *tls, size_t size)
{
    size_t used = (size_t)snprintf(tls, size, "%s", check_part_names[transport]);
    for (unsigned part = CHECK_TRANSPORTS; part < CHECK_PARTS; part++) {
        if (!*self->devices[self->end.index].obstacles[part])
            used += (size_t)snprintf(tls + used, size - used, ",%s", check_part_names[part]);
    }
}

static void start_cuda(const check_job *job, int control, check_findings *findings)
{
    (void)control, (void)findings;
    if (job->memory != UCS_MEMORY_TYPE_HOST)
        perf_device_enter();
}

static bool try_path(check *self, const path *row)
{
    check_job job = {.run = start_cuda,
                     .seconds = self->limit * STARTING_FACTOR,
                     .exercise = row->exercise,
                     .cpus = self->cpus,
                     .role = row->initiator == self->end.index ? PERF_CLIENT : PERF_SERVER,
                     .memory = row->memories[self->end.index]};
    if ((row->memories[CHECK_CLIENT] || row->memories[CHECK_SERVER]) &&
        !check_run(&self->end, &job))
        return false;

    job.run = check_run_exercise;
    job.seconds = self->limit;
    if (row->transport < CHECK_TRANSPORTS) {
        job.transport = check_part_names[row->transport];
        choose_tls(self, row->transport, job.tls, sizeof job.tls);
    }
    return check_run(&self->end, &job);
}

static void report(check *self, const path *row, bool passed)
{
    print_row(row, passed ? "ok" : "FAILED",
              passed ? self->end.outcomes[row->initiator].findings.result : "");
    if (!passed || !row->exercise->provokes_errors)
        quote_ends(self);
    ++*(passed ? &self->passed : &self->failed);
}

/* One transport */

static void try_exercises(check *self, path row)
{
    for (row.exercise = check_exercises; row.exercise->title && !self->end.lost; row.exercise++)
        report(self, &row, try_path(self, &row));
}

static bool ends_have(const check *self, unsigned at_client, unsigned at_server)
{
    return (at_client == UCS_MEMORY_TYPE_HOST || self->has_cuda[CHECK_CLIENT]) &&
           (at_server == UCS_MEMORY_TYPE_HOST || self->has_cuda[CHECK_SERVER]);
}

/* Host memory comes first, and so runs in a process that has not loaded the CUDA driver. */
static void try_memories(check *self, unsigned transport)
{
    for (unsigned one = 0; one < MEMORIES; one++) {
        for (unsigned other = one; other < MEMORIES; other++) {
            path row = {.transport = transport, .memories = {one, other}};
            if (!ends_have(self, one, other))
                row = (path){.transport = transport, .memories = {other, one}};
            if (!ends_have(self, row.memories[CHECK_CLIENT], row.memories[CHECK_SERVER]))
                continue;
            for (; row.initiator < (one == other ? 1 : CHECK_ENDS); row.initiator++)
                try_exercises(self, row);
        }
    }
}

static void skip(check *self, unsigned transport)
{
    print_columns(transport_names[transport], "", "", "skipped", "");
    self->skipped++;
}

static bool skip_if_unusable(check *self, unsigned transport)
{
    const char *at_client = self->devices[CHECK_CLIENT].obstacles[transport];
    const char *at_server = self->devices[CHECK_SERVER].obstacles[transport];
    if (!*at_client && !*at_server)
        return false;
    skip(self, transport);
    if (strcmp(at_client, at_server) == 0) {
        check_print_output("  both ends: ", at_client, 1);
    } else {
        check_print_output("     client: ", at_client, 1);
        check_print_output("     server: ", at_server, 1);
    }
    return true;
}

/* Only trying shows whether two ends can share memory, and to be apart is no fault. */
static bool ends_are_apart(const check *self)
{
    const char *unreachable = ucs_status_string(UCS_ERR_UNREACHABLE);
    return strstr(self->end.outcomes[CHECK_CLIENT].output, unreachable) ||
           strstr(self->end.outcomes[CHECK_SERVER].output, unreachable);
}

/* Without a connection, every other row would only wait out its limit for the same reason. */
static void try_transport(check *self, unsigned transport)
{
    if (self->end.lost || (transport < CHECK_TRANSPORTS && skip_if_unusable(self, transport)))
        return;
    path row = {.transport = transport, .exercise = &check_connection};
    bool connected = try_path(self, &row);
    if (!connected && transport == CHECK_SHM && ends_are_apart(self)) {
        skip(self, transport);
        check_print_output("  both ends: ", "they cannot share memory, as on two hosts", 1);
        quote_ends(self);
    } else {
        report(self, &row, connected);
    }
    if (connected && transport < CHECK_TRANSPORTS)
        try_memories(self, transport);
    check_dismiss(&self->end);
}

/* The whole check */

static uint64_t agree_on_limit(const perf_options *options, unsigned role, int control)
{
    uint64_t limit = options->limit;
    if (role == PERF_CLIENT)
        perf_control_send(control, &limit, sizeof limit);
    else
        perf_control_receive(control, &limit, sizeof limit);
    if (limit == 0 || limit > PERF_MAX_LIMIT)
        perf_fail("the other end sent nonsense");
    return limit;
}

bool check_paths(const perf_options *options, unsigned role, int control)
{
    /* One report on a terminal is enough. */
    if (options->pair && role == PERF_SERVER && !freopen("/dev/null", "w", stdout))
        perf_fail("cannot open /dev/null");
    check *self = perf_allocate(1, sizeof *self);
    self->end.index = role == PERF_CLIENT ? CHECK_CLIENT : CHECK_SERVER;
    self->end.peer = control;
    self->cpus = &options->cpus;
    self->limit = agree_on_limit(options, role, control);
    uint64_t start = perf_now();

    survey_ends(self);
    print_columns("Transport", "Client     Server", "Operation", "Result", "");
    try_transport(self, CHECK_TRANSPORTS);
    for (unsigned transport = 0; transport < CHECK_TRANSPORTS; transport++)
        try_transport(self, transport);
    printf("\n%u passed, %u failed and %u skipped in %.1f s%s\n", self->passed, self->failed,
           self->skipped, (double)(perf_now() - start) / 1e9,
           self->end.lost ? "; the rest could not run without the other end" : "");

    bool passed = self->failed == 0 && !self->end.lost;
    perf_control_close(control);
    free(self);
    return passed;
}
