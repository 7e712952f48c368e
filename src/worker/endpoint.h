/*
 * An endpoint: the application's handle for sending to one worker.
 *
 * It has no channel until it needs one. A peer that connects first gets an endpoint made for
 * it, which the application takes over if it ever creates the matching one (see pairing.h).
 */
#ifndef FR_WORKER_ENDPOINT_H
#define FR_WORKER_ENDPOINT_H

#include "worker/worker.h"

struct ucp_ep {
    fr_channel *channel; /* the one it sends on; null before first use and after a failure */
    fr_worker *worker;
    ucs_status_t status;
    bool owned;   /* the application created it */
    bool exposed; /* the application has seen it as a reply endpoint */
    bool watched; /* the application asked for error handling */
    bool closing;
    bool ended;          /* it has failed, and everything that its peer sent has arrived */
    bool reported;       /* its failure has been logged */
    bool lost_work;      /* it failed with operations unfinished */
    bool lost_sends;     /* even some that had completed, so that its close fails too */
    uint8_t patience;    /* passes to wait before the error callback */
    fr_channel *inbound; /* a second channel, if the two sides dialled each other */
    fr_contact *contact; /* until it has dialled */

    struct fr_peer *peer; /* null if it cannot be paired */
    uint64_t pair;
    uint64_t peer_pair;
    fr_list node, peer_node, failed_node;

    fr_list stream_data; /* at most one of these two has entries */
    fr_list stream_receives;
    fr_list ready_node;

    fr_request *shared_request; /* see fr_ep_share_request() */
    ucp_err_handler_t err_handler;
    void *user_data;
    fr_link_caps caps; /* these two outlast the link */
    const char *device;
    bool has_sockets;
    fr_sockaddr local, remote;
    char name[UCP_ENTITY_NAME_MAX];
};

/* What ties a channel to endpoints. It follows the channel in memory. */
typedef struct {
    fr_channel channel;
    fr_ep *ep;               /* that sends or receives on it, or null */
    bool dialled;            /* by this worker */
    bool peer_released;      /* the peer will start nothing more on it */
    bool merge_invited;      /* the peer wants our endpoint to move here */
    unsigned repliers;       /* the reply endpoints that share it, if any do: see pairing.h */
    uint64_t call_pair;      /* a client's, by which the server may dial it back */
    fr_channel *predecessor; /* held; the channel that the peer was invited to leave for this */
} fr_paired_channel;

FR_INLINE fr_paired_channel *fr_pairing_of(const fr_channel *channel)
{
    return (fr_paired_channel *)channel;
}

fr_ep *fr_ep_alloc(fr_worker *worker);

/* Takes the contact. With `watched`, connects now so that the peer's death will be noticed. */
ucs_status_t fr_ep_create(fr_worker *worker, fr_contact *contact, bool no_loopback, bool watched,
                          fr_ep **ep_p);

/* Makes `channel` the one that the endpoint sends on. */
void fr_ep_use(fr_ep *ep, fr_channel *channel);

/* Gives the endpoint a channel to send on, or says why not. A shortage leaves it usable. */
ucs_status_t fr_ep_connect(fr_ep *ep);

FR_INLINE ucs_status_t fr_ep_ready(fr_ep *ep)
{
    return fr_likely(ep->channel && !ep->channel->untried) && !fr_worker_inherited(ep->worker)
               ? UCS_OK
               : fr_ep_connect(ep);
}

/* Whether the application could still start something on `channel` through this endpoint. */
static inline bool fr_ep_sends_on(const fr_ep *ep, const fr_channel *channel)
{
    return ep->channel == channel && (ep->owned || ep->exposed);
}

/* The endpoint by which to reply to a message that came on `channel`. Null without memory. */
fr_ep *fr_ep_for_reply(fr_channel *channel);

/*
 * Takes over a request that its caller may neither wait for nor free, and returns one to give out
 * in its place: the endpoint's own, which is complete whenever all that it stands for are, and
 * which freeing leaves alone. Without memory, that is the request itself.
 */
fr_request *fr_ep_share_request(fr_ep *ep, fr_request *request);

/* Both free the endpoint at once. The first completes `request` when its sends have gone. */
void fr_ep_close(fr_ep *ep, fr_request *request);
void fr_ep_abort(fr_ep *ep);

/* The channel events `connected` and `ended`. */
void fr_ep_channel_connected(fr_channel *channel);
void fr_ep_channel_ended(fr_channel *channel, bool lossy, bool reported);

/* Ends a channel because the peer's other one has ended, which may have had nothing to log. */
void fr_ep_end_second_channel(fr_ep *ep, fr_channel *channel, ucs_status_t status);

/* Runs the error callbacks that are due, and counts them. */
unsigned fr_ep_report_failures(fr_worker *worker);

#endif
