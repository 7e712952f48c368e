#include <errno.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/system.h"
#include "worker/worker.h"

/* Generous bounds on what a loop that does nothing but wait uses, yielding or sleeping in it. */
#define TIME_PER_PASS (5 * FR_MICROSECOND)
#define TIME_PER_SWITCH (50 * FR_MICROSECOND)
#define TIME_PER_SLOW_SWITCH (150 * FR_MICROSECOND) /* on a crowded virtual machine */
#define LONGEST_NAP (10 * FR_MILLISECOND)

/* A loop that is running sees every tick of the clock, and those are at most half as far apart. */
#define LONG_GAP (20 * FR_MILLISECOND)
#define LONGEST_PERIOD (2 * FERRULE_BOARD_PERIOD) /* in processor time */

/* One odd period in so long is put down to chance, such as a page fault or a launcher's thread. */
#define CHANCE_SPAN FR_SECOND

enum {
    IDLE_THREADS_SHARE = 50, /* of the time: other threads that use more are at work */
    CHANCE_SLEEPS = 2,       /* in a period, as for a page or a lock */
};

void fr_presence_begin(fr_worker *worker)
{
    const fr_context *context = worker->context;
    fr_transports *transports = &worker->channels.transports;
    fr_board_open(&transports->board);
    ferrule_board_t *board = transports->board.shown;
    if (!board)
        return;
    worker->presence.first_threads = fr_count_threads();
    board->id = transports->self.id;
    board->pid = transports->self.pid;
    board->rank = context->launcher.rank;
    board->size = context->launcher.size;
    board->tag_sender_mask = context->tag_sender_mask;
    board->created_at = board->busy_at = fr_now_coarse();
    snprintf(board->job, sizeof board->job, "%s", context->launcher.job);
    snprintf(board->program, sizeof board->program, "%s", program_invocation_short_name);
    snprintf(board->client, sizeof board->client, "%s", context->client);
    snprintf(board->name, sizeof board->name, "%s", worker->name);
    fr_board_publish(&transports->board);
}

/* Telling waiting from working */

static uint64_t time_used(const struct rusage *usage)
{
    return (uint64_t)(usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * FR_SECOND +
           (uint64_t)(usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) * FR_MICROSECOND;
}

/* The process is asked about first, since only that brings the thread's figure up to date. */
static fr_presence observe(const fr_presence *before, unsigned pass, uint64_t now)
{
    struct rusage process = {0}, thread = {0};
    getrusage(RUSAGE_SELF, &process);
    getrusage(RUSAGE_THREAD, &thread);
    return (fr_presence){.at = now,
                         .pass = pass,
                         .thread = pthread_self(),
                         .thread_time = time_used(&thread),
                         .process_time = time_used(&process),
                         .sleeps = (uint64_t)thread.ru_nvcsw,
                         .switches = (uint64_t)(thread.ru_nvcsw + thread.ru_nivcsw),
                         .seemed_busy_at = before->seemed_busy_at,
                         .first_threads = before->first_threads};
}

/*
 * A program that tests a receive now and then as it computes looks, from its queues, just like one
 * that is stuck on it. They differ in the processor's time that goes with each call of progress.
 * The wall clock would not do, since a rank that shares a core may be kept from it for long.
 */
static bool was_busy(const fr_presence *before, const fr_presence *after, uint64_t per_switch)
{
    if (!before->at || !pthread_equal(before->thread, after->thread))
        return true;
    uint64_t elapsed = after->at - before->at, passes = after->pass - before->pass;
    uint64_t own = after->thread_time - before->thread_time;
    uint64_t all = after->process_time - before->process_time;
    return own > passes * TIME_PER_PASS + (after->switches - before->switches) * per_switch ||
           all > own + elapsed / IDLE_THREADS_SHARE ||
           (after->sleeps != before->sleeps && elapsed > passes * LONGEST_NAP);
}

/* A burst of polls brings the averages down, and so could hide one long sleep or computation. */
static bool has_napped(const fr_presence *before, const fr_presence *after)
{
    uint64_t sleeps = after->sleeps - before->sleeps;
    return sleeps > (before->longest_gap < LONG_GAP ? CHANCE_SLEEPS : 0) ||
           after->thread_time - before->thread_time > LONGEST_PERIOD;
}

/* Threads that are older than the worker are taken for a library's or a launcher's. */
static bool has_other_callers(const fr_worker *worker)
{
    return syscall(SYS_gettid) != getpid() || (worker->thread_mode != UCS_THREAD_MODE_SINGLE &&
                                               fr_count_threads() > worker->presence.first_threads);
}

/* Events */

/* A program may go back to sleep without arming again, for as long as the worker stays armed. */
static void note_progress(const fr_transports *transports, uint64_t now)
{
    transports->board.shown->progress_at = now;
    transports->board.shown->asleep_at = transports->armed ? now : 0;
}

void fr_presence_note_tick(fr_transports *transports, uint64_t now)
{
    fr_worker *worker = fr_container_of(transports, fr_worker, channels.transports);
    ferrule_board_t *board = transports->board.shown;
    if (!board)
        return;
    worker->presence.longest_gap = fr_max(worker->presence.longest_gap, now - board->progress_at);
    note_progress(transports, now);
    if (now - worker->presence.at < FERRULE_BOARD_PERIOD)
        return;
    fr_presence latest = observe(&worker->presence, transports->pass, now);
    if (was_busy(&worker->presence, &latest, TIME_PER_SWITCH)) {
        /* What slow switches could explain is only a doubt, lest a stuck job pass for healthy. */
        bool surely = was_busy(&worker->presence, &latest, TIME_PER_SLOW_SWITCH);
        if (now - latest.seemed_busy_at < CHANCE_SPAN || now - worker->presence.at >= CHANCE_SPAN)
            *(surely ? &board->busy_at : &board->napped_at) = now;
        latest.seemed_busy_at = now;
    }
    if (has_napped(&worker->presence, &latest) || has_other_callers(worker))
        board->napped_at = now;
    board->exposes_memory = worker->context->regions.keys_are_out;
    worker->presence = latest;
    worker->events->survey(worker, now, false);
}

void fr_presence_note_sleep(fr_worker *worker)
{
    const fr_transports *transports = &worker->channels.transports;
    if (!transports->board.shown)
        return;
    uint64_t now = fr_now_coarse();
    note_progress(transports, now);
    worker->events->survey(worker, now, true);
}

void fr_presence_note_waking(fr_worker *worker)
{
    ferrule_board_t *board = worker->channels.transports.board.shown;
    if (board && board->asleep_at) {
        board->progress_at = fr_now_coarse();
        board->asleep_at = 0;
    }
}
