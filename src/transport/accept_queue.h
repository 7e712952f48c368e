/*
 * A listening socket, and the incoming connections that have yet to finish their greeting.
 *
 * One that has shown no secret is a stranger. Strangers cost a bounded number of descriptors for a
 * bounded time. A shortage of descriptors or memory loses no connection: it waits, here or in the
 * kernel's queue, and is tried again. If descriptors stay short, it is accepted on the process's
 * reserve (base/descriptor.h).
 */
#ifndef FR_TRANSPORT_ACCEPT_QUEUE_H
#define FR_TRANSPORT_ACCEPT_QUEUE_H

#include "base/clock.h"
#include "base/poller.h"
#include "transport/greeting.h"

/* No stranger is dropped sooner, so a prompt dialler can send without waiting for an answer. */
#define FR_ACCEPT_GRACE (300 * FR_MILLISECOND)

typedef struct fr_accept_queue fr_accept_queue;

typedef struct {
    fr_watch watch;
    fr_list node;
    fr_accept_queue *queue;
    uint64_t arrived;
    bool known, has_yielded;
    bool over_limit; /* its descriptor is the reserve's, and must be given back soon */
    size_t received; /* of the greeting */
    union {
        fr_greeting greeting;
        fr_opening opening;
    };
} fr_incoming;

typedef enum {
    FR_INCOMING_WAITS,     /* its greeting is incomplete */
    FR_INCOMING_KNOWN,     /* it waits too, but is no stranger, so has no time limit */
    FR_INCOMING_POSTPONED, /* resources are short, as errno says */
    FR_INCOMING_YIELDS,    /* it is greeted again once the others that wait have been read */
    FR_INCOMING_LEAVES,    /* its socket is closed, unless fr_incoming_take() claimed it */
} fr_greet_result;

struct fr_accept_queue {
    fr_watch watch;
    fr_poller *poller;
    fr_greet_result (*greet)(fr_incoming *incoming); /* called when its socket may be readable */
    fr_list strangers;                               /* oldest first */
    fr_list known;
    fr_list postponed;
    unsigned stranger_count, stranger_limit;
    uint64_t last_shortage; /* when an accept last failed for want of resources */
    uint64_t short_since;   /* when the current shortage began, or zero */
    uint64_t reserve_after; /* how long a shortage may last before the reserve is spent */
    fr_timer timer;
};

/*
 * Listens on a bound socket, which it owns even if it fails. Failure sets errno. An owner that can
 * serve an `over_limit` connection as well as any other may then clear `reserve_after`.
 */
bool fr_accept_queue_open(fr_accept_queue *queue, fr_poller *poller, int fd,
                          fr_greet_result (*greet)(fr_incoming *));
void fr_accept_queue_close(fr_accept_queue *queue);

/*
 * Greets every waiting connection now. Before closing, an owner does so with a `greet` that says
 * goodbye, so that peers do not take an orderly end for a death.
 */
void fr_accept_queue_serve(fr_accept_queue *queue);

/* Stops watching the socket and returns it, so that another watch can have it. */
int fr_incoming_unwatch(fr_incoming *incoming);

/* Makes the caller the socket's owner. Returns FR_INCOMING_LEAVES. */
fr_greet_result fr_incoming_take(fr_incoming *incoming);

#endif
