#include "summary.h"

#include <inttypes.h>
#include <string.h>
#include <sys/wait.h>

enum {
    FINDING_LIMIT = 4,
};

static void print_ending(tally *sums, const job_ending *ending, FILE *stream)
{
    fprintf(stream, "ferrule run: %s ",
            report_text(&sums->memory, basename(ending->command), SIZE_MAX));
    if (WIFSIGNALED(ending->status))
        fprintf(stream, "was ended by signal %d (%s)", WTERMSIG(ending->status),
                strsignal(WTERMSIG(ending->status)));
    else
        fprintf(stream, "exited with status %d", WEXITSTATUS(ending->status));
    fprintf(stream, " after %s.\n", SECONDS(ending->seconds));
}

static void print_no_use(FILE *stream)
{
    fputs(
        "No process on this host used Ferrule. The program may not use UCX, or its MPI may have\n"
        "chosen another layer: OMPI_MCA_pml=ucx or MPIR_CVAR_CH4_NETMOD=ucx insists. If the ranks\n"
        "ran on other hosts or in containers, put 'ferrule run --report' after the launcher.\n",
        stream);
}

static void print_total(const tally *sums, FILE *stream)
{
    uint64_t bytes = 0, operations = 0;
    for (size_t i = 0; i < FERRULE_BOARD_TRANSPORTS; i++) {
        bytes += sums->messages[i].bytes + sums->accesses[i].bytes;
        operations += sums->messages[i].count + sums->accesses[i].count;
    }
    fprintf(stream, "Ferrule carried %s for ", operations ? BYTES(bytes) : "nothing");
    if (!sums->ranks)
        fprintf(stream, "%zu process%s", sums->processes, PLURAL(sums->processes, "es"));
    else if (sums->size > 0 && sums->ranks < (size_t)sums->size)
        fprintf(stream, "%zu of %d ranks", sums->ranks, sums->size);
    else
        fprintf(stream, "%zu rank%s", sums->ranks, PLURAL(sums->ranks, "s"));
    if (sums->outside_bytes)
        fprintf(stream, ", %s of it to or from others", BYTES(sums->outside_bytes));
    fputs(operations ? ":\n" : ", though a worker was created.\n", stream);
}

static void print_transports(const tally *sums, FILE *stream)
{
    for (size_t i = 0; i < FERRULE_BOARD_TRANSPORTS; i++) {
        ferrule_board_count_t messages = sums->messages[i], accesses = sums->accesses[i];
        if (!messages.count && !accesses.count)
            continue;
        fprintf(stream, "  %-4s %9s in %s message%s", transport_names[i], BYTES(messages.bytes),
                COUNT(messages.count), PLURAL(messages.count, "s"));
        if (accesses.count)
            fprintf(stream, ", and %s in %s remote access%s", BYTES(accesses.bytes),
                    COUNT(accesses.count), PLURAL(accesses.count, "es"));
        putc('\n', stream);
    }
}

static void print_pairs(const tally *sums, FILE *stream)
{
    if (sums->busiest[0])
        fputs("The busiest pairs:\n", stream);
    for (size_t i = 0; i < TALLY_BUSIEST && sums->busiest[i]; i++) {
        const tally_pair *pair = sums->busiest[i];
        fprintf(stream, "  %-4s %9s from %s to %s\n", transport_names[pair->transport],
                BYTES(pair->moved.bytes), pair->from, pair->to);
    }
}

static void print_troubles(const tally *sums, FILE *stream)
{
    for (size_t i = 0; i < TALLY_SLOW_PATHS && sums->slow_paths[i].from; i++) {
        const tally_slow_path *path = &sums->slow_paths[i];
        fprintf(stream, "Slow path: %s and %s%s used TCP instead of %s%s%s.\n", path->from,
                path->to, path->has_others ? ", among others," : "",
                path->is_local ? "shared memory" : "RDMA", *path->reason ? ": " : "", path->reason);
    }
    if (sums->resumes)
        fprintf(stream, "Connections were resumed %" PRIu64 " time%s, counting each end.\n",
                sums->resumes, PLURAL(sums->resumes, "s"));
    if (sums->errors)
        fprintf(stream, "%" PRIu64 " channel%s failed%s%s.\n", sums->errors,
                PLURAL(sums->errors, "s"),
                !sums->cause       ? ""
                : sums->errors > 1 ? ", such as that "
                                   : ", that ",
                sums->cause ? sums->cause : "");
    if (!sums->slow_paths[0].from && !sums->resumes && !sums->errors && sums->busiest[0])
        fputs("There was no slow path, resumed connection or error.\n", stream);
}

static void print_last_moments(const report *all, FILE *stream)
{
    size_t count = 0;
    for (size_t i = 0; i < all->job_count; i++) {
        for (size_t j = 0; j < all->jobs[i].finding_count; j++) {
            const report_finding *finding = &all->jobs[i].findings[j];
            if (finding->status >= STATUS_WAITING && count++ < FINDING_LIMIT)
                fprintf(stream, "%s  %s\n", count == 1 ? "At the end:\n" : "", finding->text);
        }
    }
    if (count > FINDING_LIMIT)
        fprintf(stream, "  And %zu more.\n", count - FINDING_LIMIT);
}

void summary_print(tally *sums, const job_ending *ending, FILE *stream)
{
    print_ending(sums, ending, stream);
    if (sums->workers) {
        print_total(sums, stream);
        print_transports(sums, stream);
        print_pairs(sums, stream);
        print_troubles(sums, stream);
        if (sums->is_mpich && sums->ranks > 1 && !sums->has_inside_traffic)
            fputs(
                "MPICH itself carries the messages between ranks of one host. MPIR_CVAR_NOLOCAL=1\n"
                "gives those to Ferrule.\n",
                stream);
    } else if (!sums->missed) {
        print_no_use(stream);
    }
    if (sums->missed)
        fprintf(stream, "%zu worker%s could not be counted.\n", sums->missed,
                PLURAL(sums->missed, "s"));
    if (ending->last_moments)
        print_last_moments(ending->last_moments, stream);
}
