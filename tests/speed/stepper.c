#include "stepper.h"

#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>
#include <x86intrin.h>

#define TRAP_FLAG 0x100ULL

static volatile cost counted;
static bool clocks_stopped;
static struct timespec stopped_at;

/* Takes the place of libc's, for the library too. */
int clock_gettime(clockid_t clock, struct timespec *time) /* NOLINT: libc's names are reserved */
{
    if (!clocks_stopped)
        return (int)syscall(SYS_clock_gettime, clock, time);
    *time = stopped_at;
    return 0;
}

void stop_clocks(bool stopped)
{
    clock_gettime(CLOCK_MONOTONIC, &stopped_at);
    clocks_stopped = stopped;
}

/* The kernel clears the flag while a handler runs. */
static void count_step(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info;
    const void *next = (const void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    counted.instructions++;
    counted.system_calls += memcmp(next, "\x0f\x05", 2) == 0;
}

cost cost_of(void (*operation)(void))
{
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = count_step, .sa_flags = SA_SIGINFO},
              NULL);
    counted = (cost){0};
    __writeeflags(__readeflags() | TRAP_FLAG);
    operation();
    __writeeflags(__readeflags() & ~TRAP_FLAG);
    return counted;
}
