/*
 * Which endpoint here belongs with which endpoint there.
 *
 * The n-th endpoint that a worker creates to a peer pairs with the peer's n-th to it: they share
 * a stream, are each other's reply endpoint, and normally share one channel. That n is their
 * pair number. A client's is random instead, and has the top bit set.
 *
 * If both sides dial at once there are two channels, each used one way. That costs a
 * descriptor, and over TCP an acknowledgement for every message; so the worker with the lower id
 * invites the other to move, and it does at its first quiet moment.
 *
 * Nobody closes a reply endpoint, and it must go on working after its pair has been closed. All
 * such endpoints to one worker share one channel, so that they do not hold a descriptor each.
 */
#ifndef FR_WORKER_PAIRING_H
#define FR_WORKER_PAIRING_H

#include "worker/endpoint.h"

/* Each is a bare fr_wire_common. */
enum {
    FR_FRAME_RELEASE = 3, /* the sender will start nothing more on this channel */
    FR_FRAME_MERGE = 4,   /* we dialled each other: move to this channel */
    FR_FRAME_RESUME = 5,  /* what follows comes after the RELEASE on the other channel */
};

/* The next endpoint to a worker: the one that was made when it connected, or a new one. */
ucs_status_t fr_pairing_claim(fr_worker *worker, uint64_t peer_id, bool no_loopback, fr_ep **ep_p);

/* Undoes the latest claim, so that a failed creation does not put the two sides out of step. */
void fr_pairing_unclaim(fr_ep *ep);

/* Whether the application has yet to create this endpoint, rather than having closed it. */
bool fr_pairing_is_claimable(const fr_ep *ep);

/* A new pair number, by which a server may connect to its client through shared memory. */
uint64_t fr_pairing_client_pair(void);

void fr_pairing_forget(fr_ep *ep);
void fr_pairing_fini(fr_worker *worker);

fr_admission fr_pairing_admit(fr_transports *transports, fr_link *link, const fr_greeting *hello);

/* Tells the peer, after all that is queued, that we will start nothing more on this channel. */
void fr_pairing_release(fr_channel *channel);

/* The channel event `maybe_idle`: merges two channels, or ends one that neither side needs. */
void fr_pairing_review(fr_channel *channel);

/* An endpoint has left a channel that has `repliers`. Returns one that remains, or null. */
fr_ep *fr_pairing_next_replier(fr_channel *channel);

fr_verdict fr_pairing_on_release(fr_channel *channel, const fr_arrival *frame);
fr_verdict fr_pairing_on_merge(fr_channel *channel, const fr_arrival *frame);
fr_verdict fr_pairing_on_resume(fr_channel *channel, const fr_arrival *frame);

#endif
