/*
 * A listening socket, and the connections that have yet to say who they are.
 *
 * Strangers cost a bounded number of descriptors for a bounded time. Running out of descriptors
 * or memory loses nobody: visitors wait, here or in the kernel's queue, and are tried again. They
 * do not wait for a descriptor for ever, but are let in on the process's reserve.
 */
#ifndef FR_TRANSPORT_ACCEPT_QUEUE_H
#define FR_TRANSPORT_ACCEPT_QUEUE_H

#include "base/clock.h"
#include "base/poller.h"
#include "transport/greeting.h"

/* No visitor is turned out sooner than this, so a prompt caller can send without waiting. */
#define FR_ACCEPT_GRACE (300 * FR_MILLISECOND)

typedef struct fr_accept_queue fr_accept_queue;

typedef struct {
    fr_watch watch;
    fr_list node;
    fr_accept_queue *queue;
    uint64_t arrived;
    bool known;
    bool over_limit; /* its descriptor is the reserve's, and must be given back soon */
    size_t received; /* of the greeting */
    fr_greeting greeting;
} fr_incoming;

typedef enum {
    FR_INCOMING_WAITS,     /* has more to say */
    FR_INCOMING_KNOWN,     /* the same, and is no stranger: may take as long as it likes */
    FR_INCOMING_POSTPONED, /* resources are short, as errno says */
    FR_INCOMING_LEAVES,    /* its socket is closed, unless fr_incoming_take() claimed it */
} fr_greet_result;

struct fr_accept_queue {
    fr_watch watch;
    fr_poller *poller;
    fr_greet_result (*greet)(fr_incoming *incoming); /* called when a visitor may have spoken */
    fr_list strangers;                               /* oldest first */
    fr_list known;
    fr_list postponed;
    unsigned stranger_count, stranger_limit;
    uint64_t last_shortage; /* one that goes on is reported once */
    uint64_t short_since;   /* the start of the one that is going on, or zero */
    uint64_t reserve_after; /* how long that may last before the reserve is spent */
    fr_timer timer;
};

/*
 * Listens on a bound socket, which it owns even if it fails. Failure sets errno. An owner that can
 * serve a visitor who is `over_limit` as well as any other may then clear `reserve_after`.
 */
bool fr_accept_queue_open(fr_accept_queue *queue, fr_poller *poller, int fd,
                          fr_greet_result (*greet)(fr_incoming *));
void fr_accept_queue_close(fr_accept_queue *queue);

/*
 * Before closing, gives `goodbye` those who still wait, who would otherwise take an orderly end
 * for a death. It must send each of them away.
 */
void fr_accept_queue_drain(fr_accept_queue *queue, fr_greet_result (*goodbye)(fr_incoming *));

/* Stops watching the visitor's socket, so that another watch can have it. */
int fr_incoming_unwatch(fr_incoming *incoming);

/* Leaves the visitor's socket to the caller for good. */
fr_greet_result fr_incoming_take(fr_incoming *incoming);

#endif
