#include "stepper.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>
#include <x86intrin.h>

#define TRAP_FLAG 0x100ULL

static volatile cost counted;
static unsigned interrupt_at;
static void (*volatile pending_interruption)(void);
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

void advance_clocks(double seconds)
{
    stopped_at.tv_nsec += (long)(seconds * 1e9);
    stopped_at.tv_sec += stopped_at.tv_nsec / 1000000000;
    stopped_at.tv_nsec %= 1000000000;
}

/* The kernel clears the flag while a handler runs. */
static void count_step(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (pending_interruption && counted.instructions == interrupt_at) {
        pending_interruption();
        pending_interruption = NULL;
        registers[REG_EFL] &= ~(greg_t)TRAP_FLAG;
    }
    const void *next = (const void *)registers[REG_RIP];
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
    atomic_signal_fence(memory_order_seq_cst); /* or gcc reads the handler's results too early */
    return counted;
}

bool cut_in(void (*operation)(void), unsigned instructions, void (*interruption)(void))
{
    interrupt_at = instructions;
    pending_interruption = interruption;
    cost_of(operation);
    if (!pending_interruption)
        return true;
    pending_interruption = NULL;
    interruption();
    return false;
}
