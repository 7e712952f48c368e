#include "transport/accept_queue.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/system.h"

#define PATIENCE (5 * FR_SECOND)
#define REVIEW_PERIOD (50 * FR_MILLISECOND)

enum {
    MOST_STRANGERS = 256,
    ACCEPT_BATCH = 64,
};

int fr_visitor_unwatch(fr_visitor *visitor)
{
    fr_poller_watch(visitor->accept_queue->poller, &visitor->watch, 0);
    return visitor->watch.fd;
}

fr_visit fr_visitor_take(fr_visitor *visitor)
{
    fr_visitor_unwatch(visitor);
    visitor->watch.fd = -1;
    return FR_VISITOR_LEAVES;
}

static void recognise(fr_visitor *visitor, fr_list *list)
{
    visitor->accept_queue->stranger_count -= !visitor->known;
    visitor->known = true;
    fr_list_move(list, &visitor->node);
}

static void dismiss(fr_visitor *visitor)
{
    visitor->accept_queue->stranger_count -= !visitor->known;
    fr_list_remove(&visitor->node);
    fr_poller_close(visitor->accept_queue->poller, &visitor->watch);
    free(visitor);
    fr_fd_refill_reserve(); /* before the application can take a descriptor that was the reserve's
                             */
}

static void review_soon(fr_accept_queue *accept_queue)
{
    if (!fr_timer_running(&accept_queue->timer))
        fr_timer_start(accept_queue->poller, &accept_queue->timer, REVIEW_PERIOD);
}

static void report_shortage(fr_accept_queue *accept_queue)
{
    uint64_t now = fr_now();
    if (!accept_queue->last_shortage || now - accept_queue->last_shortage > PATIENCE)
        fr_warn("cannot accept a connection, and will keep trying: %s", fr_errno_text(errno));
    if (!accept_queue->short_since || now - accept_queue->last_shortage > PATIENCE)
        accept_queue->short_since = now;
    accept_queue->last_shortage = now;
}

/* Returns whether the visitor is still a stranger in the lobby. */
static bool attend(fr_visitor *visitor)
{
    fr_accept_queue *accept_queue = visitor->accept_queue;
    fr_visit visit = accept_queue->greet(visitor);
    if (visit == FR_VISITOR_LEAVES) {
        dismiss(visitor);
        return false;
    }
    if (visit == FR_VISITOR_POSTPONED ||
        !fr_poller_watch(accept_queue->poller, &visitor->watch, EPOLLIN)) {
        report_shortage(accept_queue);
        fr_visitor_unwatch(visitor);
        recognise(visitor, &accept_queue->postponed);
        review_soon(accept_queue);
    } else if (visit == FR_VISITOR_KNOWN || visitor->known) {
        recognise(visitor, &accept_queue->known);
    } else {
        review_soon(accept_queue);
    }
    return !visitor->known;
}

static void visitor_spoke(fr_watch *watch, uint32_t events)
{
    (void)events;
    attend(fr_container_of(watch, fr_visitor, watch));
}

/* Each gets a last hearing, since this worker may be the one that was slow. */
static void turn_out_strangers(fr_accept_queue *accept_queue, uint64_t age, unsigned keep)
{
    uint64_t now = fr_now();
    fr_list_each_safe (at, &accept_queue->strangers) {
        fr_visitor *visitor = fr_container_of(at, fr_visitor, node);
        if (accept_queue->stranger_count <= keep || now - visitor->arrived < age)
            break;
        if (attend(visitor))
            dismiss(visitor);
    }
}

/* The socket stays readable while connections queue, so it must not be watched meanwhile. */
static void shut_door(fr_accept_queue *accept_queue)
{
    fr_poller_watch(accept_queue->poller, &accept_queue->watch, 0);
    review_soon(accept_queue);
}

/* True peers may be queued behind a crowd, and would pay for every delay in turning it out. */
static void review_when_grace_ends(fr_accept_queue *accept_queue)
{
    const fr_visitor *oldest = fr_container_of(accept_queue->strangers.next, fr_visitor, node);
    uint64_t age = fr_min(fr_now() - oldest->arrived, FR_ACCEPT_GRACE);
    fr_timer_start(accept_queue->poller, &accept_queue->timer,
                   fr_min(FR_ACCEPT_GRACE - age, REVIEW_PERIOD));
}

static int accept_socket(const fr_accept_queue *accept_queue)
{
    return fr_fd_own(accept4(accept_queue->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

/* Only a whole reserve may be spent, since a visitor can need a second descriptor to get in. */
static bool may_spend_reserve(const fr_accept_queue *accept_queue)
{
    uint64_t now = fr_now();
    return (errno == EMFILE || errno == ENFILE) && fr_fd_refill_reserve() &&
           (!accept_queue->reserve_after ||
            (accept_queue->short_since && now - accept_queue->last_shortage < PATIENCE &&
             now - accept_queue->short_since >= accept_queue->reserve_after));
}

static bool nobody_waits(const fr_accept_queue *accept_queue)
{
    int error = errno;
    bool waits = fr_fd_poll(accept_queue->watch.fd, POLLIN, 0);
    errno = error;
    return !waits;
}

static bool accept_one(fr_accept_queue *accept_queue)
{
    turn_out_strangers(accept_queue, FR_ACCEPT_GRACE, accept_queue->stranger_limit - 1);
    if (accept_queue->stranger_count >= accept_queue->stranger_limit) {
        shut_door(accept_queue);
        review_when_grace_ends(accept_queue);
        return false;
    }

    fr_visitor *visitor = malloc(sizeof *visitor);
    fr_fd_refill_reserve();
    int fd = visitor ? accept_socket(accept_queue) : -1;
    /* The kernel fails for want of a descriptor before it looks whether anyone is waiting. */
    if (fd < 0 && fr_errno_is_shortage(errno) && nobody_waits(accept_queue)) {
        free(visitor);
        return false;
    }
    bool over_limit = visitor && fd < 0 && may_spend_reserve(accept_queue) && fr_fd_spend_reserve();
    if (over_limit)
        fd = accept_socket(accept_queue);
    else if (fd >= 0)
        accept_queue->short_since = 0;
    if (fd < 0) {
        if (fr_errno_is_shortage(errno)) {
            report_shortage(accept_queue);
            turn_out_strangers(accept_queue, FR_ACCEPT_GRACE, 0);
            shut_door(accept_queue);
        }
        fr_fd_refill_reserve();
        free(visitor);
        return false;
    }

    *visitor = (fr_visitor){.watch = {.fd = fd, .ready = visitor_spoke},
                            .accept_queue = accept_queue,
                            .arrived = fr_now(),
                            .over_limit = over_limit};
    fr_list_append(&accept_queue->strangers, &visitor->node);
    accept_queue->stranger_count++;
    attend(visitor);
    return true;
}

static void door_knocked(fr_watch *watch, uint32_t events)
{
    (void)events;
    fr_accept_queue *accept_queue = fr_container_of(watch, fr_accept_queue, watch);
    for (int i = 0; i < ACCEPT_BATCH && accept_one(accept_queue); i++)
        continue;
}

static void review(fr_timer *timer)
{
    fr_accept_queue *accept_queue = fr_container_of(timer, fr_accept_queue, timer);
    turn_out_strangers(accept_queue, PATIENCE, 0);

    fr_list waiting;
    fr_list_take(&waiting, &accept_queue->postponed);
    while (!fr_list_empty(&waiting))
        attend(fr_list_pop(&waiting, fr_visitor, node));

    if (!fr_poller_watch(accept_queue->poller, &accept_queue->watch, EPOLLIN) ||
        accept_queue->stranger_count)
        review_soon(accept_queue);
}

static unsigned stranger_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return MOST_STRANGERS;
    return (unsigned)fr_min(MOST_STRANGERS, files.rlim_cur / 8 + 1);
}

bool fr_accept_queue_open(fr_accept_queue *accept_queue, fr_poller *poller, int fd,
                          fr_visit (*greet)(fr_visitor *))
{
    *accept_queue = (fr_accept_queue){.watch = {.fd = fd, .ready = door_knocked},
                                      .poller = poller,
                                      .greet = greet,
                                      .stranger_limit = stranger_limit(),
                                      .reserve_after = PATIENCE};
    fr_list_init(&accept_queue->strangers);
    fr_list_init(&accept_queue->known);
    fr_list_init(&accept_queue->postponed);
    fr_timer_init(&accept_queue->timer, review);
    if (listen(fd, INT_MAX) == 0 && fr_poller_watch(poller, &accept_queue->watch, EPOLLIN))
        return true;
    fr_fd_close(fd);
    return false;
}

void fr_accept_queue_see_off(fr_accept_queue *accept_queue, fr_visit (*farewell)(fr_visitor *))
{
    accept_queue->greet = farewell;
    fr_list *lists[] = {&accept_queue->strangers, &accept_queue->known, &accept_queue->postponed};
    for (size_t i = 0; i < fr_count_of(lists); i++) {
        fr_list_each_safe (at, lists[i])
            attend(fr_container_of(at, fr_visitor, node));
    }
    for (int i = 0; i < SOMAXCONN && accept_one(accept_queue); i++)
        continue;
}

void fr_accept_queue_close(fr_accept_queue *accept_queue)
{
    fr_list *lists[] = {&accept_queue->strangers, &accept_queue->known, &accept_queue->postponed};
    for (size_t i = 0; i < fr_count_of(lists); i++) {
        while (!fr_list_empty(lists[i]))
            dismiss(fr_list_pop(lists[i], fr_visitor, node));
    }
    fr_timer_stop(accept_queue->poller, &accept_queue->timer);
    fr_poller_close(accept_queue->poller, &accept_queue->watch);
}
