#include "base/lock.h"

#include <sched.h>

#include "base/clock.h"

enum {
    SPINS = 100,
    YIELDS = 1000,
};

void fr_lock_wait(fr_lock *lock, uintptr_t self)
{
    atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
    for (uint64_t tries = 0;
         atomic_load_explicit(&lock->owner, memory_order_relaxed) || !fr_lock_try(lock, self);
         tries++) {
        if (tries < SPINS)
            fr_relax();
        else if (tries < SPINS + YIELDS)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = 50 * FR_MICROSECOND}, NULL);
    }
    atomic_fetch_sub_explicit(&lock->waiters, 1, memory_order_relaxed);
}
