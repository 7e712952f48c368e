#include "mem/gate.h"

#include <errno.h>
#include <sched.h>

#include "base/clock.h"
#include "base/memfd.h"
#include "base/system.h"

fr_gate *fr_gate_create(int *memfd)
{
    fr_gate *gate = fr_memfd_map_new("ferrule-gate", sizeof *gate, memfd);
    if (!gate)
        return NULL;
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    for (size_t i = 0; i < FR_GATE_SLOTS; i++)
        pthread_mutex_init(&gate->slots[i].lock, &kind);
    pthread_mutexattr_destroy(&kind);
    gate->identity = fr_random();
    return gate;
}

fr_gate *fr_gate_map(pid_t owner, int memfd, uint64_t identity)
{
    return fr_memfd_map_borrowed(owner, memfd, sizeof(fr_gate), offsetof(fr_gate, identity),
                                 identity);
}

static bool take(fr_gate_slot *slot)
{
    int error = pthread_mutex_trylock(&slot->lock);
    if (error == EOWNERDEAD)
        error = pthread_mutex_consistent(&slot->lock);
    return !error;
}

/* We store the token and then load the epoch; the owner does the reverse. One sees the other. */
fr_gate_slot *fr_gate_enter(fr_gate *gate, uint64_t token, uint64_t hint)
{
    for (;; hint++) {
        fr_gate_slot *slot = &gate->slots[hint % FR_GATE_SLOTS];
        if (take(slot)) {
            slot->token = token;
            return slot;
        }
        sched_yield();
    }
}

void fr_gate_leave(fr_gate_slot *slot)
{
    atomic_store_explicit(&slot->token, 0, memory_order_release);
    pthread_mutex_unlock(&slot->lock);
}

void fr_gate_drain(fr_gate *gate, uint64_t token)
{
    gate->epoch++;
    for (fr_gate_slot *slot = gate->slots; slot < gate->slots + FR_GATE_SLOTS; slot++) {
        while (slot->token == token) {
            if (take(slot)) /* its holder has died, or has just left */
                fr_gate_leave(slot);
            else
                nanosleep(&(struct timespec){.tv_nsec = 20 * FR_MICROSECOND}, NULL);
        }
    }
}
