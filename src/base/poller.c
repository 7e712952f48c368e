#include "base/poller.h"

#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/system.h"

static fr_timer *timer_at(fr_list *node)
{
    return fr_container_of(node, fr_timer, node);
}

/* Setting a timerfd also clears its expiry count, so it never needs reading. */
static void arm_timerfd(fr_poller *poller)
{
    uint64_t due = fr_list_empty(&poller->timers) ? 0 : timer_at(poller->timers.next)->due;
    struct itimerspec when = {.it_value = {(time_t)(due / FR_SECOND), (long)(due % FR_SECOND)}};
    timerfd_settime(poller->alarm.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static void run_timers(fr_watch *alarm, uint32_t events)
{
    (void)events;
    fr_poller *poller = fr_container_of(alarm, fr_poller, alarm);
    uint64_t now = fr_now();
    while (!fr_list_empty(&poller->timers) && timer_at(poller->timers.next)->due <= now) {
        fr_timer *timer = fr_list_pop(&poller->timers, fr_timer, node);
        timer->expired(timer);
    }
    arm_timerfd(poller);
}

void fr_timer_init(fr_timer *timer, void (*expired)(fr_timer *timer))
{
    fr_list_init(&timer->node);
    timer->expired = expired;
}

void fr_timer_stop(fr_poller *poller, fr_timer *timer)
{
    bool was_first = poller->timers.next == &timer->node;
    fr_list_detach(&timer->node);
    if (was_first)
        arm_timerfd(poller);
}

void fr_timer_start(fr_poller *poller, fr_timer *timer, uint64_t delay)
{
    fr_timer_stop(poller, timer);
    timer->due = fr_time_after(delay);

    fr_list *before = poller->timers.prev;
    while (before != &poller->timers && timer_at(before)->due > timer->due)
        before = before->prev;
    fr_list_insert_after(before, &timer->node);
    if (before == &poller->timers)
        arm_timerfd(poller);
}

void fr_backoff_start(fr_poller *poller, fr_backoff *backoff, uint64_t first,
                      void (*expired)(fr_timer *timer))
{
    if (fr_timer_running(&backoff->timer) && backoff->period <= 2 * first)
        return;
    backoff->timer.expired = expired;
    backoff->period = first;
    fr_timer_start(poller, &backoff->timer, first);
}

void fr_backoff_repeat(fr_poller *poller, fr_backoff *backoff, uint64_t longest)
{
    if (fr_timer_running(&backoff->timer))
        return;
    backoff->period = fr_min(2 * backoff->period, longest);
    fr_timer_start(poller, &backoff->timer, backoff->period);
}

bool fr_poller_watch(fr_poller *poller, fr_watch *watch, uint32_t events)
{
    if (events == watch->events)
        return true;

    int operation = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    struct epoll_event event = {.events = events, .data.ptr = watch};
    if (epoll_ctl(poller->fd, operation, watch->fd, &event) != 0 && operation == EPOLL_CTL_ADD)
        return false;
    watch->events = events;

    /* The events being dispatched may still point at this watch, which may now be freed. */
    for (int i = 0; !events && i < poller->batch_size; i++) {
        if (poller->batch[i].data.ptr == watch)
            poller->batch[i].data.ptr = NULL;
    }
    return true;
}

void fr_poller_close(fr_poller *poller, fr_watch *watch)
{
    fr_poller_watch(poller, watch, 0);
    fr_fd_close(watch->fd);
    watch->fd = -1;
}

unsigned fr_poller_dispatch(fr_poller *poller, int milliseconds)
{
    unsigned handled = 0;
    poller->batch_size =
        epoll_wait(poller->fd, poller->batch, fr_count_of(poller->batch), milliseconds);
    for (int i = 0; i < poller->batch_size; i++) {
        fr_watch *watch = poller->batch[i].data.ptr;
        if (watch && watch->ready) {
            watch->ready(watch, poller->batch[i].events);
            handled++;
        }
    }
    poller->batch_size = 0;
    return handled;
}

ucs_status_t fr_poller_init(fr_poller *poller)
{
    poller->batch_size = 0;
    fr_list_init(&poller->timers);
    poller->fd = fr_fd_own(epoll_create1(EPOLL_CLOEXEC));
    if (poller->fd < 0)
        return fr_system_failure("create an epoll descriptor");

    int fd = fr_fd_own(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
    poller->alarm = (fr_watch){.fd = fd, .ready = run_timers};
    if (fd < 0 || !fr_poller_watch(poller, &poller->alarm, EPOLLIN)) {
        fr_poller_fini(poller);
        return fr_system_failure("create a timer");
    }
    return UCS_OK;
}

void fr_poller_fini(fr_poller *poller)
{
    fr_fd_close(poller->alarm.fd);
    fr_fd_close(poller->fd);
}
