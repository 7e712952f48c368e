/*
 * A recursive lock for short critical sections that may call back into the library.
 *
 * Releasing it is a plain store. The price is that waiters poll: they spin, yield, then sleep.
 */
#ifndef FR_BASE_LOCK_H
#define FR_BASE_LOCK_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"

/* All zeros is an unlocked lock. */
typedef struct {
    atomic_uintptr_t owner;
    unsigned depth; /* recursive acquisitions, beyond the first */
    atomic_uint waiters;
    atomic_uint starving; /* the waiters that have given up spinning */
} fr_lock;

/* Never zero. */
static inline uintptr_t fr_thread_id(void)
{
    return (uintptr_t)pthread_self();
}

void fr_lock_wait(fr_lock *lock, uintptr_t self);

static inline bool fr_lock_try(fr_lock *lock, uintptr_t self)
{
    uintptr_t nobody = 0; /* acquire: pairs with the store in fr_lock_release() */
    return atomic_compare_exchange_strong_explicit(&lock->owner, &nobody, self,
                                                   memory_order_acquire, memory_order_relaxed);
}

static inline void fr_lock_acquire(fr_lock *lock)
{
    uintptr_t self = fr_thread_id();
    if (atomic_load_explicit(&lock->owner, memory_order_relaxed) == self)
        lock->depth++;
    else if (fr_unlikely(!fr_lock_try(lock, self)))
        fr_lock_wait(lock, self);
}

static inline void fr_lock_release(fr_lock *lock)
{
    fr_assert(atomic_load_explicit(&lock->owner, memory_order_relaxed) == fr_thread_id());
    if (lock->depth)
        lock->depth--;
    else
        atomic_store_explicit(&lock->owner, 0, memory_order_release);
}

static inline bool fr_lock_contended(const fr_lock *lock)
{
    return atomic_load_explicit(&lock->waiters, memory_order_relaxed) != 0;
}

void fr_lock_await_handover(fr_lock *lock);

/*
 * For a thread that polls, and so would retake the lock before any waiter saw it free. If `idle`,
 * it waits until some waiter has the lock. Otherwise only if one is starving: a handover is slow.
 */
static inline void fr_lock_release_fairly(fr_lock *lock, bool idle)
{
    bool gives_way =
        atomic_load_explicit(idle ? &lock->waiters : &lock->starving, memory_order_relaxed);
    fr_lock_release(lock);
    if (fr_unlikely(gives_way))
        fr_lock_await_handover(lock);
}

#endif
