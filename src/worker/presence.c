#include <errno.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "worker/worker.h"

/* Generous bounds on what a loop that does nothing but wait uses, yielding or sleeping in it. */
#define TIME_PER_PASS (5 * FR_MICROSECOND)
#define TIME_PER_SWITCH (50 * FR_MICROSECOND)
#define LONGEST_NAP (10 * FR_MILLISECOND)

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
static fr_presence observe(const fr_transports *transports, uint64_t now)
{
    struct rusage process = {0}, thread = {0};
    getrusage(RUSAGE_SELF, &process);
    getrusage(RUSAGE_THREAD, &thread);
    return (fr_presence){now,
                         transports->pass,
                         pthread_self(),
                         time_used(&thread),
                         time_used(&process),
                         (uint64_t)thread.ru_nvcsw,
                         (uint64_t)(thread.ru_nvcsw + thread.ru_nivcsw),
                         0};
}

/*
 * A program that tests a receive now and then as it computes looks, from its queues, just like one
 * that is stuck on it. They differ in the processor's time that goes with each call of progress.
 * The wall clock would not do, since a rank that shares a core may be kept from it for long.
 */
static bool was_busy(const fr_presence *before, const fr_presence *after)
{
    if (!before->at || !pthread_equal(before->thread, after->thread))
        return true;
    uint64_t elapsed = after->at - before->at, passes = after->pass - before->pass;
    uint64_t own = after->thread_time - before->thread_time;
    uint64_t all = after->process_time - before->process_time;
    return own > passes * TIME_PER_PASS + (after->switches - before->switches) * TIME_PER_SWITCH ||
           all > own + elapsed / IDLE_THREADS_SHARE ||
           (after->sleeps != before->sleeps && elapsed > passes * LONGEST_NAP);
}

static bool has_napped(const fr_presence *before, const fr_presence *after)
{
    return after->sleeps - before->sleeps > CHANCE_SLEEPS || syscall(SYS_gettid) != getpid();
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
    if (!transports->board.shown)
        return;
    note_progress(transports, now);
    if (now - worker->presence.at < FERRULE_BOARD_PERIOD)
        return;
    fr_presence latest = observe(transports, now);
    latest.seemed_busy_at = worker->presence.seemed_busy_at;
    if (was_busy(&worker->presence, &latest)) {
        if (now - latest.seemed_busy_at < CHANCE_SPAN || now - worker->presence.at >= CHANCE_SPAN)
            transports->board.shown->busy_at = now;
        latest.seemed_busy_at = now;
    }
    if (has_napped(&worker->presence, &latest))
        transports->board.shown->napped_at = now;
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
