#include "worker/pairing.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/system.h"
#include "channel/credit.h"

typedef struct fr_peer {
    fr_list chain, node;
    uint64_t id;
    uint64_t next_pair; /* remembered for as long as this worker lives */
    fr_list endpoints;
} fr_peer;

static fr_peer *find_peer(fr_peer_table *table, uint64_t id)
{
    fr_list *chain = table->count ? fr_hash_chain(&table->hash, id) : &table->list;
    fr_list_each (at, chain) {
        if (fr_container_of(at, fr_peer, chain)->id == id)
            return fr_container_of(at, fr_peer, chain);
    }
    return NULL;
}

static fr_peer *add_peer(fr_peer_table *table, uint64_t id)
{
    if (table->count >= table->hash.size && fr_hash_reset(&table->hash, table->count)) {
        fr_list_each (at, &table->list) {
            fr_peer *peer = fr_container_of(at, fr_peer, node);
            fr_list_append(fr_hash_chain(&table->hash, peer->id), &peer->chain);
        }
    }
    fr_peer *peer = table->hash.size ? malloc(sizeof *peer) : NULL;
    if (!peer)
        return NULL;
    *peer = (fr_peer){.id = id};
    fr_list_init(&peer->endpoints);
    fr_list_append(&table->list, &peer->node);
    fr_list_append(fr_hash_chain(&table->hash, id), &peer->chain);
    table->count++;
    return peer;
}

static void remove_peer(fr_peer_table *table, fr_peer *peer)
{
    fr_list_remove(&peer->chain);
    fr_list_remove(&peer->node);
    table->count--;
    free(peer);
}

static fr_ep *find_endpoint(fr_worker *worker, uint64_t peer_id, uint64_t pair)
{
    fr_peer *peer = find_peer(&worker->peers, peer_id);
    if (!peer)
        return NULL;
    for (fr_list *at = peer->endpoints.prev; at != &peer->endpoints; at = at->prev) {
        if (fr_container_of(at, fr_ep, peer_node)->pair == pair)
            return fr_container_of(at, fr_ep, peer_node);
    }
    return NULL;
}

static bool enrol(fr_ep *ep, uint64_t peer_id, uint64_t pair)
{
    fr_peer_table *table = &ep->worker->peers;
    ep->peer = find_peer(table, peer_id);
    if (!ep->peer && !(ep->peer = add_peer(table, peer_id)))
        return false;
    ep->pair = ep->peer_pair = pair;
    fr_list_append(&ep->peer->endpoints, &ep->peer_node);
    return true;
}

/* Null only without memory. */
static fr_ep *endpoint_for(fr_worker *worker, uint64_t peer_id, uint64_t pair)
{
    fr_ep *ep = find_endpoint(worker, peer_id, pair);
    if (!ep && (ep = fr_ep_alloc(worker)) && !enrol(ep, peer_id, pair)) {
        fr_ep_abort(ep);
        return NULL;
    }
    return ep;
}

ucs_status_t fr_pairing_claim(fr_worker *worker, uint64_t peer_id, bool no_loopback, fr_ep **ep_p)
{
    fr_peer *peer = find_peer(&worker->peers, peer_id);
    fr_ep *ep = endpoint_for(worker, peer_id, peer ? peer->next_pair : 0);
    if (!ep)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for an endpoint");
    ep->peer->next_pair++;

    /* An endpoint to its own worker pairs with itself, unless asked to pair with a neighbour. */
    if (no_loopback && peer_id == worker->channels.transports.self.id) {
        ep->peer_pair =
            worker->peers.unpaired_loop ? worker->peers.unpaired_loop - 1 : ep->pair + 1;
        worker->peers.unpaired_loop = worker->peers.unpaired_loop ? 0 : ep->pair + 1;
    }
    *ep_p = ep;
    return UCS_OK;
}

void fr_pairing_unclaim(fr_ep *ep)
{
    ep->peer->next_pair--;
}

bool fr_pairing_is_claimable(const fr_ep *ep)
{
    return ep->peer && ep->pair >= ep->peer->next_pair;
}

uint64_t fr_pairing_client_pair(void)
{
    return fr_random() | FR_CLIENT_PAIR;
}

void fr_pairing_forget(fr_ep *ep)
{
    fr_list_detach(&ep->peer_node);
    if (ep->peer && !ep->peer->next_pair && fr_list_empty(&ep->peer->endpoints))
        remove_peer(&ep->worker->peers, ep->peer);
    ep->peer = NULL;
}

void fr_pairing_fini(fr_worker *worker)
{
    fr_list_each_safe (at, &worker->peers.list)
        free(fr_container_of(at, fr_peer, node));
    fr_hash_fini(&worker->peers.hash);
}

/* Arriving links */

static fr_admission move_client(fr_worker *worker, fr_link *link, const fr_greeting *hello)
{
    for (fr_list *at = worker->channels.open.prev; at != &worker->channels.open; at = at->prev) {
        fr_channel *channel = fr_container_of(at, fr_channel, node);
        if (fr_pairing_of(channel)->call_pair != hello->pair || !channel->link->connecting)
            continue;
        fr_info("endpoint to server process %u uses %s", hello->from.pid, fr_link_name(link));
        fr_channel_attach(channel, link, &hello->from);
        return FR_LINK_TAKEN;
    }
    return FR_LINK_REFUSED;
}

/* Queued rather than posted, since a failure to post would run the application's callbacks. */
static void invite_to_merge(fr_ep *ep)
{
    fr_request *request = fr_request_internal(&ep->worker->channels.requests);
    if (!request)
        return;
    fr_pairing_of(ep->channel)->predecessor = ep->inbound;
    ep->inbound->holders++;
    const fr_wire_common merge = {.type = FR_FRAME_MERGE};
    fr_request_set_frame(request, &merge, sizeof merge, NULL, 0);
    fr_channel_submit(ep->channel, request, fr_request_finish, FR_SEND_NOW);
}

fr_admission fr_pairing_admit(fr_transports *transports, fr_link *link, const fr_greeting *hello)
{
    fr_worker *worker = fr_container_of(transports, fr_worker, channels.transports);
    if (hello->pair & FR_CLIENT_PAIR)
        return move_client(worker, link, hello);

    fr_channel *channel = fr_channel_create(&worker->channels);
    fr_ep *ep = channel ? endpoint_for(worker, hello->from.id, hello->pair) : NULL;
    if (!ep) {
        free(channel);
        return FR_LINK_LATER;
    }
    fr_channel_attach(channel, link, &hello->from);

    /* Otherwise the channel has no endpoint, and still delivers tags and active messages. */
    if (!ep->channel && ep->status == UCS_OK) {
        fr_info("endpoint to process %u uses %s, which the peer chose", hello->from.pid,
                fr_link_name(link));
        fr_ep_use(ep, channel);
    } else if (!ep->inbound && (ep->channel ? fr_pairing_of(ep->channel)->dialled : !ep->ended)) {
        ep->inbound = channel;
        fr_pairing_of(channel)->ep = ep;
        if (ep->channel && transports->self.id < hello->from.id &&
            !fr_pairing_of(ep->channel)->predecessor &&
            ep->channel->link->transport == link->transport)
            invite_to_merge(ep);
    }
    return FR_LINK_TAKEN;
}

/* Leaving and merging */

static const fr_wire_common release_frame = {.type = FR_FRAME_RELEASE};

static void send_release(fr_request *request)
{
    fr_request_set_frame(request, &release_frame, sizeof release_frame, NULL, 0);
    fr_channel_submit(request->channel, request, fr_request_finish, FR_SEND_NOW);
}

/* Without memory the peer is not told, and the channel stays until either worker goes. */
void fr_pairing_release(fr_channel *channel)
{
    fr_request *request = fr_request_internal(&channel->set->requests);
    if (request)
        fr_credit_enqueue(channel, request, send_release);
    fr_channel_check_idle(channel);
}

static fr_channel *shared_reply_channel(const fr_peer *peer)
{
    fr_list_each (at, &peer->endpoints) {
        fr_channel *channel = fr_container_of(at, fr_ep, peer_node)->channel;
        if (channel && fr_pairing_of(channel)->repliers)
            return channel;
    }
    return NULL;
}

/*
 * Later replies must not overtake those that went this way. So the peer is first asked to confirm
 * that it has read them, and `untried` shows whether the endpoint has been used in the meantime.
 */
static void keep_for_replies(fr_channel *channel)
{
    fr_ep *ep = fr_pairing_of(channel)->ep;
    fr_channel *shared = shared_reply_channel(ep->peer);
    if (!shared) {
        fr_pairing_of(channel)->repliers = 1;
    } else if (channel->untried) {
        fr_pairing_of(channel)->ep = NULL;
        ep->channel = shared;
        fr_pairing_of(shared)->repliers++;
        fr_channel_end(channel, UCS_ERR_NOT_CONNECTED, NULL);
    } else {
        fr_request *request = fr_request_internal(&channel->set->requests);
        if (!request || !fr_request_assign_id(request))
            return;
        fr_channel_mark_untried(channel, true);
        const fr_wire_id question = {{.type = FR_FRAME_FLUSH}, request->id};
        fr_request_set_frame(request, &question, sizeof question, NULL, 0);
        fr_channel_ask(channel, request, FR_FRAME_FIN, FR_SEND_NOW);
    }
}

fr_ep *fr_pairing_next_replier(fr_channel *channel)
{
    const fr_list *endpoints = &fr_pairing_of(channel)->ep->peer->endpoints;
    if (--fr_pairing_of(channel)->repliers == 0)
        return NULL;
    fr_list *at = &fr_pairing_of(channel)->ep->peer_node;
    while (at == endpoints || fr_container_of(at, fr_ep, peer_node)->channel != channel)
        at = at->next;
    return fr_container_of(at, fr_ep, peer_node);
}

fr_verdict fr_pairing_on_release(fr_channel *channel, const fr_arrival *frame)
{
    (void)frame;
    if (fr_pairing_of(channel)->peer_released)
        return FR_MALFORMED;
    fr_pairing_of(channel)->peer_released = true;
    fr_channel_check_idle(channel);
    return FR_TAKEN;
}

/* The new channel has a budget of its own, so the old one's must be nearly unspent. */
static bool owes_little(const fr_channel *channel)
{
    int64_t floor = channel->credit.full - channel->credit.full / 32;
    return channel->credit.left[FR_BUDGET_MESSAGES] >= floor &&
           channel->credit.left[FR_BUDGET_STREAM] >= floor;
}

static void try_merge(fr_ep *ep)
{
    fr_channel *old = ep->channel, *new = ep->inbound;
    if (!old || fr_pairing_of(old)->repliers || !fr_pairing_of(new)->merge_invited ||
        fr_pairing_of(new)->peer_released || !fr_channel_is_idle(old) || !owes_little(old))
        return;

    /* Sends on the new channel complete at once, so nothing they wait behind may be queued. */
    if (!fr_channel_send_now(old, &release_frame, sizeof release_frame, NULL, 0))
        return;
    fr_pairing_of(old)->ep = NULL;
    ep->inbound = NULL;
    new->flush.former = old;
    old->holders++;
    fr_ep_use(ep, new);
    ep->worker->events->ep_moved(old, new);
    fr_channel_post(new, &(fr_wire_common){.type = FR_FRAME_RESUME}, sizeof(fr_wire_common));
}

/* If the peer has left it on our invitation, what was kept for it goes on to the other channel. */
static void end_unused(fr_channel *channel)
{
    fr_ep *ep = fr_pairing_of(channel)->ep;
    if (ep && ep->channel && fr_pairing_of(ep->channel)->predecessor == channel)
        ep->worker->events->ep_moved(channel, ep->channel);
    fr_channel_end(channel, UCS_ERR_NOT_CONNECTED, NULL);
}

void fr_pairing_review(fr_channel *channel)
{
    const fr_paired_channel *paired = fr_pairing_of(channel);
    if (paired->ep && paired->ep->inbound)
        try_merge(paired->ep);
    if (!paired->peer_released || !fr_channel_is_idle(channel) || channel->unanswered ||
        channel->in.left)
        return;
    if (!paired->ep || !fr_ep_sends_on(paired->ep, channel))
        end_unused(channel);
    else if (!paired->ep->owned && !paired->repliers)
        keep_for_replies(channel);
}

fr_verdict fr_pairing_on_merge(fr_channel *channel, const fr_arrival *frame)
{
    (void)frame;
    fr_pairing_of(channel)->merge_invited = true;
    fr_channel_check_idle(channel);
    return FR_TAKEN;
}

fr_verdict fr_pairing_on_resume(fr_channel *channel, const fr_arrival *frame)
{
    (void)frame;
    fr_channel *old = fr_pairing_of(channel)->predecessor;
    if (!old)
        return FR_MALFORMED;
    if (fr_pairing_of(old)->peer_released) {
        fr_pairing_of(channel)->predecessor = NULL;
        fr_channel_drop(old);
    } else if (old->status == UCS_OK) {
        fr_transports_look_everywhere(&channel->set->transports);
        return FR_LATER;
    } else { /* going on would leave a gap in the order */
        fr_ep_end_second_channel(fr_pairing_of(channel)->ep, channel, old->status);
    }
    return FR_TAKEN;
}
