/*
 * Descriptors and timers behind one epoll descriptor, which is readable when any needs attention.
 *
 * Callbacks run only inside fr_poller_dispatch(), and may add or remove any watch or timer.
 */
#ifndef FR_BASE_POLLER_H
#define FR_BASE_POLLER_H

#include <sys/epoll.h>
#include <ucs/type/status.h>

#include "base/list.h"

typedef struct fr_watch {
    int fd;
    uint32_t events; /* zero while it is not in the epoll set */
    void (*ready)(struct fr_watch *watch, uint32_t events); /* null: only wakes the worker */
} fr_watch;

typedef struct fr_timer {
    fr_list node;
    uint64_t due;
    void (*expired)(struct fr_timer *timer);
} fr_timer;

typedef struct {
    int fd;
    fr_watch alarm; /* a timerfd, set for the first of `timers` */
    fr_list timers;
    int batch_size;
    struct epoll_event batch[64];
} fr_poller;

ucs_status_t fr_poller_init(fr_poller *poller);
void fr_poller_fini(fr_poller *poller);

/* Sets what a watch waits for; zero removes it. Only adding can fail, and that sets errno. */
bool fr_poller_watch(fr_poller *poller, fr_watch *watch, uint32_t events);

/* Removes a watch and closes its descriptor, if it has one. */
void fr_poller_close(fr_poller *poller, fr_watch *watch);

/* Waits up to `milliseconds` for an event, runs the callbacks, and returns how many ran. */
unsigned fr_poller_dispatch(fr_poller *poller, int milliseconds);

void fr_timer_init(fr_timer *timer, void (*expired)(fr_timer *timer));

/* A timer fires once. Starting one that is running moves its time. */
void fr_timer_start(fr_poller *poller, fr_timer *timer, uint64_t delay);
void fr_timer_stop(fr_poller *poller, fr_timer *timer);

static inline bool fr_timer_running(const fr_timer *timer)
{
    return fr_list_linked(&timer->node);
}

/* Starts a timer, unless it is running already. */
static inline void fr_timer_ensure(fr_poller *poller, fr_timer *timer, uint64_t delay)
{
    if (!fr_timer_running(timer))
        fr_timer_start(poller, timer, delay);
}

/* A timer with exponential backoff, for polling a condition that raises no event. */
typedef struct {
    fr_timer timer;
    uint64_t period; /* the latest delay */
} fr_backoff;

/* Has `expired` called after `first`. Costs no system call if it is due about then anyway. */
void fr_backoff_start(fr_poller *poller, fr_backoff *backoff, uint64_t first,
                      void (*expired)(fr_timer *timer));

/* From `expired`: calls it again after twice the period, or after `longest`. */
void fr_backoff_repeat(fr_poller *poller, fr_backoff *backoff, uint64_t longest);

#endif
