/*
 * Keeping a sender from waiting for a receive that will never come.
 *
 * Many programs send before they receive, and count on the library to buffer. Ferrule sends some
 * such messages by rendezvous all the same: because that is faster if a receive is on its way, or
 * because the receiver's budget is used up. A flush waits for those too, and a stream for credit.
 *
 * So while a sender may be waiting, the receiver reviews its backlog: what has arrived on a channel
 * and has not been received. As long as the application is working through that, waiting helps, and
 * a flood is held back. Once it is not, the receiver fetches the data into memory of its own: soon
 * if FERRULE_UNEXPECTED_BUDGET has room, and otherwise after a longer wait, by doubling the budget.
 */
#ifndef FR_PROTO_BACKLOG_H
#define FR_PROTO_BACKLOG_H

#include "proto/message.h"

/* A channel's part. */
typedef struct {
    size_t bytes;     /* held here, each message counting FR_MESSAGE_OVERHEAD more */
    size_t extension; /* of the budget */

    fr_list buffered; /* each RTS whose send must finish without a receive, oldest first */
    fr_list others;   /* the rest */
    fr_list node;     /* in the worker's `watched`, while the sender may be waiting */

    uint64_t stalled; /* for how long nothing old has been received */
    uint16_t reviews;
    bool drained;     /* something old has been received since the last review */
    bool is_slow;     /* or since the sender began to wait */
    bool at_limit;    /* the budget could not be extended the last time that it was needed */
    bool all_patient; /* all in `buffered` have FR_RTS_PATIENT */
    bool sends_first; /* a message has had to be fetched, and nothing received since */
} fr_backlog;

/* A worker's part. */
typedef struct {
    fr_list watched;
    fr_backoff timer;
    unsigned failed_probes; /* the matcher's, at the last review */
} fr_backlog_set;

/* For message.c: a message has been tied to its channel, or is being discarded. */
void fr_backlog_enter(fr_message *message);
void fr_backlog_leave(fr_message *message);

/* For a kept RTS that the application has not taken up at once. */
void fr_backlog_add_rts(fr_message *message);

/* The channel event. What there is no memory to fetch is not waited for: those sends fail. */
bool fr_backlog_will_fetch(const fr_channel *channel);

fr_verdict fr_backlog_on_waiting(fr_channel *channel, const fr_arrival *frame);

#endif
