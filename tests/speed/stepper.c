#include "stepper.h"

#include <signal.h>
#include <string.h>
#include <ucontext.h>
#include <x86intrin.h>

#define TRAP_FLAG 0x100ULL

static volatile cost counted;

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
