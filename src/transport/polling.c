/*
 * Polling has three rhythms. A pass reads the doorbell and a few rings, which takes nanoseconds. A
 * look also polls the transports that ask for it. Asking epoll takes hundreds of nanoseconds, and
 * so waits for many looks. The clock bounds them all: once it has ticked, no pass returns zero
 * without having done all three.
 *
 * The rings are read inline and not through the table, since a call would be a good part of a pass.
 */
#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "transport/shm/ring_link.h"

enum {
    SPINNING_FROM = 256, /* passes within one tick, after which not every one is a look */
    PASSES_PER_LOOK = 16,
    BUSY_FOR_PASSES = 128,  /* after a delivery: longer than an answer takes */
    PASSES_PER_REST = 1024, /* idle ones, beside which the doorbell's delay is nothing */
    LOOKS_WITHOUT_SOCKETS = 128,
    LOOKS_WITH_QUIET_SOCKETS = 16,
    LOOKS_WITH_HOT_SOCKETS = 32,
    QUIET_PER_PAUSE = 16,
};

#define LONGEST_PAUSE (4 * FR_MICROSECOND)

static bool has_many_hot_sockets(const fr_transports *transports)
{
    return transports->sockets.hot > FR_SOCKETS_READ_DIRECTLY;
}

static unsigned epoll_interval(const fr_transports *transports)
{
    if (transports->sockets.hot)
        return has_many_hot_sockets(transports) ? 1 : LOOKS_WITH_HOT_SOCKETS;
    return transports->sockets.count ? LOOKS_WITH_QUIET_SOCKETS : LOOKS_WITHOUT_SOCKETS;
}

static FR_NOINLINE unsigned ask_epoll(fr_transports *transports, uint64_t now)
{
    fr_poll_schedule *schedule = &transports->schedule;
    bool ticked = now != schedule->tick;
    schedule->tick = now;
    if (ticked) {
        schedule->tick_pass = transports->pass;
        fr_ring_set_review(transports->rings, now);
    }
    unsigned count = fr_poller_dispatch(&transports->poller, 0);
    for (unsigned i = 0; i < FR_TRANSPORT_COUNT; i++) {
        if (fr_transport_table[i]->review)
            count += fr_transport_table[i]->review(transports->each[i], now);
    }
    schedule->epoll_countdown = count ? 1 : epoll_interval(transports);
    if (!ticked && !count)
        return 0;
    schedule->look_countdown = 1;
    count += fr_ring_set_poll(transports->rings);

    /*
     * This comes last, or a process that was kept from its core would show a fresh wait for a
     * message that had long been there. After a long callback it is left to the next pass, since
     * what that has posted would be dated too early.
     */
    if (ticked && fr_now_coarse() - now < FERRULE_BOARD_PERIOD)
        transports->ticked(transports, now);
    return count;
}

/*
 * A program that tests for messages as it computes would spend most of its time asking the kernel.
 * So sockets that have been quiet are left alone for a small part of that time.
 */
static bool sockets_are_due(fr_transports *transports)
{
    fr_poll_schedule *schedule = &transports->schedule;
    uint64_t now = fr_now();
    if (transports->sockets.had_traffic) {
        transports->sockets.had_traffic = false;
        schedule->quiet_since = now;
    } else if (now < schedule->sockets_due) {
        schedule->epoll_countdown += has_many_hot_sockets(transports); /* it would read them */
        return false;
    }
    schedule->sockets_due =
        now + fr_min((now - schedule->quiet_since) / QUIET_PER_PAUSE, LONGEST_PAUSE);
    return true;
}

static unsigned poll_transports(fr_transports *transports)
{
    unsigned count = 0, left = transports->polled;
    if (transports->sockets.hot && !sockets_are_due(transports))
        left &= ~transports->sockets.readers;
    for (; left; left &= left - 1) {
        fr_transport *transport = transports->each[__builtin_ctz(left)];
        count += transport->ops->poll(transport);
    }
    return count;
}

static FR_NOINLINE unsigned look_around(fr_transports *transports)
{
    fr_poll_schedule *schedule = &transports->schedule;
    unsigned pass = schedule->look_pass = transports->pass;
    unsigned idle = pass - schedule->busy_pass, count = 0;
    schedule->look_countdown = 1;
    if (transports->polled) {
        count = poll_transports(transports);
        if ((count || !idle) && pass - schedule->clock_pass < PASSES_PER_LOOK &&
            !has_many_hot_sockets(transports))
            return count;
    } else {
        if (pass - schedule->tick_pass >= SPINNING_FROM)
            schedule->look_countdown = PASSES_PER_LOOK;
        if (idle <= BUSY_FOR_PASSES && !transports->sockets.count && schedule->epoll_countdown > 1)
            schedule->epoll_countdown = LOOKS_WITHOUT_SOCKETS;
    }
    if (idle >= PASSES_PER_REST && pass - schedule->rest_pass >= PASSES_PER_REST) {
        schedule->rest_pass = pass;
        fr_ring_set_rest(transports->rings);
    }
    uint64_t now = fr_now_coarse();
    schedule->clock_pass = pass;
    if (fr_unlikely(--schedule->epoll_countdown == 0 || now != schedule->tick))
        count += ask_epoll(transports, now);
    return count;
}

unsigned fr_transports_progress(fr_transports *transports)
{
    fr_poll_schedule *schedule = &transports->schedule;
    unsigned pass = ++transports->pass;
    unsigned count = fr_ring_set_poll(transports->rings);
    if (count) {
        bool ends_silence = pass - schedule->busy_pass != 1;
        schedule->busy_pass = pass;
        if (ends_silence) /* so the application is probably waiting for it */
            return count;
    } else if (fr_likely(--schedule->look_countdown && fr_now_coarse() == schedule->tick)) {
        return 0;
    }
    return count + look_around(transports);
}

void fr_transports_look_everywhere(fr_transports *transports)
{
    fr_poll_schedule *schedule = &transports->schedule;
    schedule->tick = schedule->sockets_due = 0;
    schedule->look_countdown = schedule->epoll_countdown = 1;
}

/* Sleeping */

bool fr_transports_can_peek(const fr_transports *transports)
{
    for (unsigned i = 0; i < FR_TRANSPORT_COUNT; i++) {
        if ((transports->polled & 1U << i) && !fr_transport_table[i]->peek)
            return false;
    }
    return true;
}

bool fr_transports_peek(fr_transports *transports)
{
    bool found = fr_ring_set_has_work(transports->rings);
    for (unsigned i = 0; i < FR_TRANSPORT_COUNT && !found; i++)
        found = (transports->polled & 1U << i) && fr_transport_table[i]->peek(transports->each[i]);
    return found;
}

void fr_transports_write_wakeup(const fr_transports *transports)
{
    eventfd_write(transports->wakeup.fd, 1);
}

static void clear_wakeup(fr_transports *transports)
{
    eventfd_t writes;
    eventfd_read(transports->wakeup.fd, &writes);
    transports->woken = transports->woke_itself = false;
}

bool fr_transports_arm(fr_transports *transports)
{
    fr_transports_look_everywhere(transports);
    if (!fr_ring_set_arm(transports->rings))
        return false;
    for (unsigned i = 0; i < FR_TRANSPORT_COUNT; i++) {
        if (fr_transport_table[i]->arm && !fr_transport_table[i]->arm(transports->each[i]))
            return false;
    }
    if (transports->woken)
        clear_wakeup(transports);
    if (!fr_fd_poll(transports->poller.fd, POLLIN, 0))
        return true;
    clear_wakeup(transports); /* a signal or a send to this worker may have written it */
    return false;
}

void fr_transports_keep_awake(fr_transports *transports)
{
    if (!transports->woken)
        fr_transports_write_wakeup(transports);
    transports->woken = true;
}

void fr_transports_signal(fr_transports *transports)
{
    transports->signalled = true;
    fr_transports_write_wakeup(transports);
}

bool fr_transports_take_signal(fr_transports *transports)
{
    return transports->signalled && atomic_exchange(&transports->signalled, false);
}
