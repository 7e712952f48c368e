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

#define LONGEST_WAIT (5 * FR_SECOND)
#define REVIEW_PERIOD (50 * FR_MILLISECOND)

enum {
    MOST_STRANGERS = 256,
    ACCEPT_BATCH = 64,
};

int fr_incoming_unwatch(fr_incoming *incoming)
{
    fr_poller_watch(incoming->queue->poller, &incoming->watch, 0);
    return incoming->watch.fd;
}

fr_greet_result fr_incoming_take(fr_incoming *incoming)
{
    fr_incoming_unwatch(incoming);
    incoming->watch.fd = -1;
    return FR_INCOMING_LEAVES;
}

static void mark_known(fr_incoming *incoming, fr_list *list)
{
    incoming->queue->stranger_count -= !incoming->known;
    incoming->known = true;
    fr_list_move(list, &incoming->node);
}

static void drop(fr_incoming *incoming)
{
    incoming->queue->stranger_count -= !incoming->known;
    fr_list_remove(&incoming->node);
    fr_poller_close(incoming->queue->poller, &incoming->watch);
    free(incoming);
    fr_fd_refill_reserve(); /* before the application can take the freed descriptor */
}

static void review_soon(fr_accept_queue *queue)
{
    fr_timer_ensure(queue->poller, &queue->timer, REVIEW_PERIOD);
}

static void report_shortage(fr_accept_queue *queue)
{
    uint64_t now = fr_now();
    if (!queue->last_shortage || now - queue->last_shortage > LONGEST_WAIT)
        fr_warn("cannot accept a connection, and will keep trying: %s", fr_errno_text(errno));
    if (!queue->short_since || now - queue->last_shortage > LONGEST_WAIT)
        queue->short_since = now;
    queue->last_shortage = now;
}

/* Returns whether the connection is still in the queue, and still a stranger. */
static bool service(fr_incoming *incoming)
{
    fr_accept_queue *queue = incoming->queue;
    fr_greet_result result = queue->greet(incoming);
    if (result == FR_INCOMING_LEAVES) {
        drop(incoming);
        return false;
    }
    if (result == FR_INCOMING_YIELDS) {
        incoming->has_yielded = true;
        fr_incoming_unwatch(incoming);
        mark_known(incoming, &queue->postponed);
        fr_timer_start(queue->poller, &queue->timer, 0);
    } else if (result == FR_INCOMING_POSTPONED ||
               !fr_poller_watch(queue->poller, &incoming->watch, EPOLLIN)) {
        report_shortage(queue);
        fr_incoming_unwatch(incoming);
        mark_known(incoming, &queue->postponed);
        review_soon(queue);
    } else if (result == FR_INCOMING_KNOWN || incoming->known) {
        mark_known(incoming, &queue->known);
    } else {
        review_soon(queue);
    }
    return !incoming->known;
}

static void incoming_ready(fr_watch *watch, uint32_t events)
{
    (void)events;
    service(fr_container_of(watch, fr_incoming, watch));
}

/* Drops old strangers down to `keep`. Each is read first: this worker may have been busy. */
static void drop_strangers(fr_accept_queue *queue, uint64_t age, unsigned keep)
{
    uint64_t now = fr_now();
    fr_list_each_safe (at, &queue->strangers) {
        fr_incoming *incoming = fr_container_of(at, fr_incoming, node);
        if (queue->stranger_count <= keep || now - incoming->arrived < age)
            break;
        if (service(incoming))
            drop(incoming);
    }
}

/* The socket stays readable while connections queue, so it must not be watched meanwhile. */
static void pause_accepting(fr_accept_queue *queue)
{
    fr_poller_watch(queue->poller, &queue->watch, 0);
    review_soon(queue);
}

/* Real peers may be queued behind the strangers, so the oldest goes as soon as it may. */
static void review_when_grace_ends(fr_accept_queue *queue)
{
    fr_assert(!fr_list_empty(&queue->strangers));
    const fr_incoming *oldest = fr_list_first(&queue->strangers, fr_incoming, node);
    uint64_t age = fr_min(fr_now() - oldest->arrived, FR_ACCEPT_GRACE);
    fr_timer_start(queue->poller, &queue->timer, fr_min(FR_ACCEPT_GRACE - age, REVIEW_PERIOD));
}

static int accept_socket(const fr_accept_queue *queue)
{
    return fr_fd_own(accept4(queue->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

/* Only a full reserve may be spent, since a connection can need a second descriptor. */
static bool may_spend_reserve(const fr_accept_queue *queue)
{
    uint64_t now = fr_now();
    return (errno == EMFILE || errno == ENFILE) && fr_fd_refill_reserve() &&
           (!queue->reserve_after ||
            (queue->short_since && now - queue->last_shortage < LONGEST_WAIT &&
             now - queue->short_since >= queue->reserve_after));
}

static bool nobody_waits(const fr_accept_queue *queue)
{
    int error = errno;
    bool waits = fr_fd_poll(queue->watch.fd, POLLIN, 0);
    errno = error;
    return !waits;
}

static bool accept_one(fr_accept_queue *queue)
{
    drop_strangers(queue, FR_ACCEPT_GRACE, queue->stranger_limit - 1);
    if (queue->stranger_count >= queue->stranger_limit) {
        pause_accepting(queue);
        review_when_grace_ends(queue);
        return false;
    }

    fr_incoming *incoming = malloc(sizeof *incoming);
    fr_fd_refill_reserve();
    int fd = incoming ? accept_socket(queue) : -1;
    /* The kernel fails for want of a descriptor before it looks whether anyone is waiting. */
    if (fd < 0 && fr_errno_is_shortage(errno) && nobody_waits(queue)) {
        free(incoming);
        return false;
    }
    bool over_limit = incoming && fd < 0 && may_spend_reserve(queue) && fr_fd_spend_reserve();
    if (over_limit)
        fd = accept_socket(queue);
    else if (fd >= 0)
        queue->short_since = 0;
    if (fd < 0) {
        if (fr_errno_is_shortage(errno)) {
            report_shortage(queue);
            drop_strangers(queue, FR_ACCEPT_GRACE, 0);
            pause_accepting(queue);
        }
        fr_fd_refill_reserve();
        free(incoming);
        return false;
    }

    *incoming = (fr_incoming){.watch = {.fd = fd, .ready = incoming_ready},
                              .queue = queue,
                              .arrived = fr_now(),
                              .over_limit = over_limit};
    fr_list_append(&queue->strangers, &incoming->node);
    queue->stranger_count++;
    service(incoming);
    return true;
}

static void listening_socket_ready(fr_watch *watch, uint32_t events)
{
    (void)events;
    fr_accept_queue *queue = fr_container_of(watch, fr_accept_queue, watch);
    for (int i = 0; i < ACCEPT_BATCH && accept_one(queue); i++)
        continue;
}

/* Each leaves, or goes back on one of the queue's lists. */
static void serve_again(fr_list *list)
{
    fr_list waiting;
    fr_list_take(&waiting, list);
    while (!fr_list_empty(&waiting))
        service(fr_list_pop(&waiting, fr_incoming, node));
}

static void serve_accepted(fr_accept_queue *queue)
{
    fr_list_each_safe (at, &queue->strangers)
        service(fr_container_of(at, fr_incoming, node));
    serve_again(&queue->known);
    serve_again(&queue->postponed);
}

static void review(fr_timer *timer)
{
    fr_accept_queue *queue = fr_container_of(timer, fr_accept_queue, timer);
    drop_strangers(queue, LONGEST_WAIT, 0);
    if (!fr_list_empty(&queue->postponed))
        serve_accepted(queue);
    if (!fr_poller_watch(queue->poller, &queue->watch, EPOLLIN) || queue->stranger_count)
        review_soon(queue);
}

static unsigned stranger_limit(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return MOST_STRANGERS;
    return (unsigned)fr_min(MOST_STRANGERS, files.rlim_cur / 8 + 1);
}

bool fr_accept_queue_open(fr_accept_queue *queue, fr_poller *poller, int fd,
                          fr_greet_result (*greet)(fr_incoming *))
{
    *queue = (fr_accept_queue){.watch = {.fd = fd, .ready = listening_socket_ready},
                               .poller = poller,
                               .greet = greet,
                               .stranger_limit = stranger_limit(),
                               .reserve_after = LONGEST_WAIT};
    FR_LISTS_INIT(&queue->strangers, &queue->known, &queue->postponed);
    fr_timer_init(&queue->timer, review);
    if (listen(fd, INT_MAX) == 0 && fr_poller_watch(poller, &queue->watch, EPOLLIN))
        return true;
    fr_fd_close(fd);
    return false;
}

void fr_accept_queue_serve(fr_accept_queue *queue)
{
    serve_accepted(queue);
    for (int i = 0; i < SOMAXCONN && accept_one(queue); i++)
        continue;
}

void fr_accept_queue_close(fr_accept_queue *queue)
{
    fr_list *lists[] = {&queue->strangers, &queue->known, &queue->postponed};
    for (size_t i = 0; i < fr_count_of(lists); i++) {
        while (!fr_list_empty(lists[i]))
            drop(fr_list_pop(lists[i], fr_incoming, node));
    }
    fr_assert(!queue->stranger_count);
    fr_timer_stop(queue->poller, &queue->timer);
    fr_poller_close(queue->poller, &queue->watch);
}
