#include "base/lock.h"

#include <sched.h>

#include "base/clock.h"

enum {
    SPINS = 5,
    LONGEST_PAUSE = 256,
    YIELDS = 1000,
};

static bool take_if_free(fr_lock *lock, uintptr_t self)
{
    return !atomic_load_explicit(&lock->owner, memory_order_relaxed) && fr_lock_try(lock, self);
}

/* Backs off, as each poll takes the lock's cache line and each handover moves what it guards. */
static bool spin(fr_lock *lock, uintptr_t self)
{
    for (size_t tries = 0, pauses = 4; tries < SPINS; tries++, pauses *= 4) {
        for (size_t i = 0; i < fr_min(pauses, LONGEST_PAUSE); i++)
            fr_relax();
        if (take_if_free(lock, self))
            return true;
    }
    return false;
}

void fr_lock_wait(fr_lock *lock, uintptr_t self)
{
    atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
    if (!spin(lock, self)) {
        atomic_fetch_add_explicit(&lock->starving, 1, memory_order_relaxed);
        for (uint64_t tries = 0; !take_if_free(lock, self); tries++) {
            if (tries < YIELDS)
                sched_yield();
            else
                nanosleep(&(struct timespec){.tv_nsec = 50 * FR_MICROSECOND}, NULL);
        }
        atomic_fetch_sub_explicit(&lock->starving, 1, memory_order_relaxed);
    }
    atomic_fetch_sub_explicit(&lock->waiters, 1, memory_order_relaxed);
}

void fr_lock_await_handover(fr_lock *lock)
{
    while (fr_lock_contended(lock) && !atomic_load_explicit(&lock->owner, memory_order_relaxed))
        sched_yield();
}
