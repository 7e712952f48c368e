/* Letting the application sleep on the worker's descriptor without missing anything. */
#include "worker/worker.h"

#define IDLE_BEFORE_ARMING (200 * FR_MICROSECOND)
#define LONGEST_SPIN FR_MILLISECOND /* new and silent peers go unheard meanwhile */

enum {
    PASSES_PER_CLOCK = 8,
    MOST_SPINS_SKIPPED = 255,
};

/* Whether only a peer can give it more to do. */
static bool is_waiting(const fr_channel_set *set)
{
    return !set->has_deferred && !set->depth && fr_channel_set_is_blocked(set);
}

/* A signal that this races with belongs to the application's own next attempt to sleep. */
static void arm_unasked(fr_worker *worker)
{
    fr_transports *transports = &worker->channels.transports;
    worker->sleep.idle_passes = 0;
    if (is_waiting(&worker->channels) && fr_transports_arm(transports)) {
        transports->armed = true;
        fr_presence_note_sleep(worker);
    }
    if (!transports->armed || transports->signalled)
        fr_transports_keep_awake(transports);
}

/*
 * Clients sleep on the descriptor without arming again: ucx-py after calling progress behind its
 * event loop's back, and ucxx always. So a pass that may have consumed a wake-up keeps the
 * descriptor readable, and the worker arms itself once it has been idle for a moment.
 */
FR_NOINLINE void fr_worker_keep_armed(fr_worker *worker, unsigned count)
{
    fr_transports *transports = &worker->channels.transports;
    if (count) {
        worker->sleep.idle_passes = 0;
        worker->sleep.had_traffic = true;
        fr_presence_note_waking(worker);
        if (fr_transports_used_wakeup(transports))
            fr_transports_wake(transports);
    } else if (!transports->armed && ++worker->sleep.idle_passes % PASSES_PER_CLOCK == 0) {
        if (worker->sleep.idle_passes == PASSES_PER_CLOCK)
            worker->sleep.idle_since = fr_now();
        else if (fr_now() - worker->sleep.idle_since > IDLE_BEFORE_ARMING && !transports->signalled)
            arm_unasked(worker);
    }
}

/*
 * Going to sleep and being woken costs both ends far more than a quick answer takes to come. So a
 * worker that has had traffic spins a little first. Each spin in vain doubles the number of sleeps
 * before the next, since the peer may be slow, or waiting for this very processor.
 */
static bool more_is_coming(fr_worker *worker)
{
    fr_transports *transports = &worker->channels.transports;
    uint64_t spin = fr_min(transports->settings->spin, LONGEST_SPIN);
    bool had_traffic = worker->sleep.had_traffic;
    worker->sleep.had_traffic = false;
    if (!spin || !had_traffic || !fr_transports_can_peek(transports))
        return false;
    if (worker->sleep.spins_to_skip) {
        worker->sleep.spins_to_skip--;
        return false;
    }
    for (uint64_t until = fr_time_after(spin); fr_now() < until; fr_relax()) {
        if (fr_transports_peek(transports)) {
            worker->sleep.spin_backoff = 0;
            return true;
        }
        if (transports->signalled || fr_lock_contended(&worker->lock))
            return false;
    }
    worker->sleep.spins_to_skip = worker->sleep.spin_backoff;
    worker->sleep.spin_backoff =
        (unsigned)fr_min(2 * worker->sleep.spin_backoff + 1, MOST_SPINS_SKIPPED);
    return false;
}

ucs_status_t fr_worker_arm(fr_worker *worker)
{
    fr_transports *transports = &worker->channels.transports;
    bool safe =
        is_waiting(&worker->channels) && !more_is_coming(worker) && fr_transports_arm(transports);
    bool signalled = fr_transports_take_signal(transports);
    transports->armed = safe && !signalled;
    if (transports->armed) {
        fr_presence_note_sleep(worker);
        return UCS_OK;
    }
    fr_transports_keep_awake(transports);
    return UCS_ERR_BUSY;
}
