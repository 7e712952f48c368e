/*
 * all-to-all RANKS: the most bytes that any rank's resident memory grew by, from before ucp_init to
 * its peak, while every rank exchanged verified messages of several sizes with every other. Pages
 * that two ranks share count at both. The server has no part.
 */
#include "scenario.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_RANKS = 256,
    ADDRESS_ROOM = 4096,
    LONGEST = 64 << 10,
    ROUNDS = 4,
};

static const size_t sizes[] = {8, 1 << 10, 8 << 10, 24 << 10, 47 << 10, LONGEST};

/* Shared by all the ranks. */
typedef struct {
    unsigned size;
    atomic_uint arrivals;
    long growth[MOST_RANKS]; /* in KiB */
    char addresses[MOST_RANKS][ADDRESS_ROOM];
} job_board;

typedef struct {
    job_board *job;
    unsigned number, barriers;
    ucp_worker_h worker;
    ucp_ep_h endpoints[MOST_RANKS];
    unsigned char *out, *in; /* one message, and one for each peer */
} rank;

static void take_turn(const rank *self)
{
    if (!ucp_worker_progress(self->worker))
        sched_yield();
}

static void barrier(rank *self)
{
    self->barriers++;
    self->job->arrivals++;
    while (self->job->arrivals < self->barriers * self->job->size)
        take_turn(self);
}

static void finish(const rank *self, void *request)
{
    ucs_status_t status = UCS_PTR_STATUS(request);
    if (UCS_PTR_IS_PTR(request)) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
            take_turn(self);
        ucp_request_free(request);
    }
    perf_check(status, "exchange a message");
}

/* There is no barrier, so messages from the next round may come unexpected, as they do in MPI. */
static void exchange(const rank *self, size_t length, unsigned round)
{
    unsigned size = self->job->size;
    void *receives[MOST_RANKS], *sends[MOST_RANKS];
    memset(self->out, (int)(self->number + round), length);
    for (unsigned step = 1; step < size; step++) {
        unsigned from = (self->number + size - step) % size, to = (self->number + step) % size;
        receives[step] = ucp_tag_recv_nbx(self->worker, self->in + from * length, length, from,
                                          UINT64_MAX, &bench_plain);
        sends[step] =
            ucp_tag_send_nbx(self->endpoints[to], self->out, length, self->number, &bench_plain);
    }
    for (unsigned step = 1; step < size; step++) {
        unsigned from = (self->number + size - step) % size;
        finish(self, receives[step]);
        finish(self, sends[step]);
        const unsigned char *bytes = self->in + from * length;
        if (bytes[0] != (unsigned char)(from + round) || memcmp(bytes, bytes + 1, length - 1) != 0)
            perf_fail("a message from rank %u is corrupt", from);
    }
}

static long status_in_kib(const char *field)
{
    FILE *status = fopen("/proc/self/status", "re");
    bench_require(status, "read this process's status");
    long value = 0;
    for (char line[256]; fgets(line, sizeof line, status);) {
        if (strncmp(line, field, strlen(field)) == 0)
            value = strtol(line + strlen(field), NULL, 10);
    }
    fclose(status);
    return value;
}

static void join(rank *self)
{
    ucp_address_t *address;
    size_t length;
    perf_check(ucp_worker_get_address(self->worker, &address, &length), "get an address");
    if (length > ADDRESS_ROOM)
        perf_fail("a worker's address is too long");
    memcpy(self->job->addresses[self->number], address, length);
    ucp_worker_release_address(self->worker, address);
    barrier(self);
    for (unsigned peer = 0; peer < self->job->size; peer++) {
        if (peer != self->number)
            self->endpoints[peer] = bench_connect(self->worker, self->job->addresses[peer]);
    }
}

static _Noreturn void run_rank(job_board *job, unsigned number)
{
    rank self = {.job = job,
                 .number = number,
                 .out = perf_allocate(1, LONGEST),
                 .in = perf_allocate(job->size, LONGEST)};
    long before = status_in_kib("VmRSS:");
    self.worker =
        bench_create_worker(bench_create_context(UCP_FEATURE_TAG), UCS_THREAD_MODE_SINGLE);
    join(&self);
    for (unsigned round = 0; round < ROUNDS * sizeof sizes / sizeof *sizes; round++)
        exchange(&self, sizes[round / ROUNDS], round);
    job->growth[number] = status_in_kib("VmHWM:") - before;
    barrier(&self);
    _exit(EXIT_SUCCESS);
}

void bench_all_to_all(const bench_end *end)
{
    if (!end->is_client)
        return;
    job_board *job =
        mmap(NULL, sizeof *job, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    bench_require(job != MAP_FAILED, "share memory with the ranks");
    if (bench_number(end, 1) > MOST_RANKS)
        perf_fail("there can be at most %d ranks", MOST_RANKS);
    job->size = (unsigned)bench_number(end, 1);

    for (unsigned number = 0; number < job->size; number++) {
        pid_t child = fork();
        bench_require(child >= 0, "start a rank");
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            bench_pin(&end->cpus, number);
            run_rank(job, number);
        }
    }
    long most = 0;
    for (unsigned left = job->size; left > 0; left--) {
        int status;
        if (wait(&status) < 0 || status != 0)
            perf_fail("a rank has failed");
    }
    for (unsigned number = 0; number < job->size; number++)
        most = job->growth[number] > most ? job->growth[number] : most;
    bench_report(end, (double)most * 1024, NULL);
    munmap(job, sizeof *job);
}
