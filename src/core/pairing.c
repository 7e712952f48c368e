#include "core/pairing.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/system.h"

typedef struct fr_peer {
    fr_list chain, node;
    uint64_t id;
    uint64_t next_channel; /* remembered for as long as this worker lives */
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

static fr_ep *find_endpoint(fr_worker *worker, uint64_t peer_id, uint64_t channel)
{
    fr_peer *peer = find_peer(&worker->peers, peer_id);
    if (!peer)
        return NULL;
    for (fr_list *at = peer->endpoints.prev; at != &peer->endpoints; at = at->prev) {
        if (fr_container_of(at, fr_ep, peer_node)->channel == channel)
            return fr_container_of(at, fr_ep, peer_node);
    }
    return NULL;
}

static bool enrol(fr_ep *ep, uint64_t peer_id, uint64_t channel)
{
    fr_peer_table *table = &ep->worker->peers;
    ep->peer = find_peer(table, peer_id);
    if (!ep->peer && !(ep->peer = add_peer(table, peer_id)))
        return false;
    ep->channel = ep->peer_channel = channel;
    fr_list_append(&ep->peer->endpoints, &ep->peer_node);
    return true;
}

/* Null only without memory. */
static fr_ep *endpoint_for(fr_worker *worker, uint64_t peer_id, uint64_t channel)
{
    fr_ep *ep = find_endpoint(worker, peer_id, channel);
    if (!ep && (ep = fr_ep_alloc(worker)) && !enrol(ep, peer_id, channel)) {
        fr_ep_abort(ep);
        return NULL;
    }
    return ep;
}

ucs_status_t fr_pairing_claim(fr_worker *worker, uint64_t peer_id, bool no_loopback, fr_ep **ep_p)
{
    fr_peer *peer = find_peer(&worker->peers, peer_id);
    fr_ep *ep = endpoint_for(worker, peer_id, peer ? peer->next_channel : 0);
    if (!ep)
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory for an endpoint");
    ep->peer->next_channel++;

    /* An endpoint to its own worker pairs with itself, unless asked to pair with a neighbour. */
    if (no_loopback && peer_id == worker->site.home.self.id) {
        ep->peer_channel = worker->unpaired_loop ? worker->unpaired_loop - 1 : ep->channel + 1;
        worker->unpaired_loop = worker->unpaired_loop ? 0 : ep->channel + 1;
    }
    *ep_p = ep;
    return UCS_OK;
}

void fr_pairing_unclaim(fr_ep *ep)
{
    ep->peer->next_channel--;
}

bool fr_pairing_is_claimable(const fr_ep *ep)
{
    return ep->peer && ep->channel >= ep->peer->next_channel;
}

uint64_t fr_pairing_client_channel(void)
{
    return fr_random() | FR_CLIENT_CHANNEL;
}

void fr_pairing_forget(fr_ep *ep)
{
    fr_list_detach(&ep->peer_node);
    if (ep->peer && !ep->peer->next_channel && fr_list_empty(&ep->peer->endpoints))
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
    for (fr_list *at = worker->conns.prev; at != &worker->conns; at = at->prev) {
        fr_conn *conn = fr_container_of(at, fr_conn, node);
        if (conn->call_channel != hello->channel || !conn->link->connecting)
            continue;
        fr_info("endpoint to server process %u uses %s", hello->from.pid,
                fr_link_kind_label(link->kind));
        fr_conn_attach(conn, link, &hello->from);
        if (conn->ep) /* a client that has closed may still have something to deliver */
            fr_ep_use(conn->ep, conn);
        return FR_LINK_TAKEN;
    }
    return FR_LINK_REFUSED;
}

/* Queued rather than posted, since a failure to post would run the application's callbacks. */
static void invite_to_merge(fr_ep *ep)
{
    fr_request *request = fr_request_internal(&ep->worker->requests);
    if (!request)
        return;
    ep->conn->predecessor = ep->inbound;
    ep->inbound->holders++;
    request->head.common = (fr_wire_common){.type = FR_FRAME_MERGE};
    fr_request_set_frame(request, sizeof request->head.common, NULL, 0, fr_request_finish);
    fr_conn_submit(ep->conn, request, FR_SEND_NOW);
}

fr_admission fr_pairing_admit(fr_home *home, fr_link *link, const fr_greeting *hello)
{
    fr_worker *worker = fr_container_of(home, fr_worker, site.home);
    if (hello->channel & FR_CLIENT_CHANNEL)
        return move_client(worker, link, hello);

    fr_conn *conn = fr_conn_create(worker);
    fr_ep *ep = conn ? endpoint_for(worker, hello->from.id, hello->channel) : NULL;
    if (!ep) {
        free(conn);
        return FR_LINK_LATER;
    }
    fr_conn_attach(conn, link, &hello->from);

    /* Otherwise the connection has no endpoint, and still delivers tags and active messages. */
    if (!ep->conn && ep->status == UCS_OK) {
        fr_info("endpoint to process %u uses %s, which the peer chose", hello->from.pid,
                fr_link_kind_label(link->kind));
        fr_ep_use(ep, conn);
    } else if (!ep->inbound && (ep->conn ? ep->conn->dialled : !ep->ended)) {
        ep->inbound = conn;
        conn->ep = ep;
        if (ep->conn && home->self.id < hello->from.id && !ep->conn->predecessor &&
            ep->conn->link->kind == link->kind)
            invite_to_merge(ep);
    }
    return FR_LINK_TAKEN;
}

/* Leaving and merging */

static const fr_wire_common release_frame = {.type = FR_FRAME_RELEASE};

static void send_release(fr_request *request)
{
    request->head.common = release_frame;
    fr_request_set_frame(request, sizeof request->head.common, NULL, 0, fr_request_finish);
    fr_conn_submit(request->conn, request, FR_SEND_NOW);
}

/* Without memory the peer is not told, and the connection stays until either worker goes. */
void fr_pairing_release(fr_conn *conn)
{
    fr_request *request = fr_request_internal(&conn->worker->requests);
    if (request)
        fr_conn_hold(conn, request, send_release);
    fr_conn_settle(conn);
}

static fr_conn *shared_reply_conn(const fr_peer *peer)
{
    fr_list_each (at, &peer->endpoints) {
        fr_conn *conn = fr_container_of(at, fr_ep, peer_node)->conn;
        if (conn && conn->repliers)
            return conn;
    }
    return NULL;
}

/*
 * Later replies must not overtake those that went this way. So the peer is first asked to confirm
 * that it has read them, and `untried` shows whether the endpoint has been used in the meantime.
 */
void fr_pairing_keep_for_replies(fr_conn *conn)
{
    fr_ep *ep = conn->ep;
    fr_conn *shared = shared_reply_conn(ep->peer);
    if (!shared) {
        conn->repliers = 1;
    } else if (conn->untried) {
        conn->ep = NULL;
        ep->conn = shared;
        shared->repliers++;
        fr_conn_end(conn, UCS_ERR_NOT_CONNECTED, NULL);
    } else {
        fr_request *request = fr_request_internal(&conn->worker->requests);
        if (!request || !fr_request_name(request))
            return;
        fr_conn_set_untried(conn, true);
        request->head.reply = (fr_wire_reply){{.type = FR_FRAME_FLUSH}, request->id};
        fr_request_set_frame(request, sizeof request->head.reply, NULL, 0, fr_conn_await_done);
        fr_conn_submit(conn, request, FR_SEND_NOW);
    }
}

fr_ep *fr_pairing_next_replier(fr_conn *conn)
{
    const fr_list *endpoints = &conn->ep->peer->endpoints;
    if (--conn->repliers == 0)
        return NULL;
    fr_list *at = &conn->ep->peer_node;
    while (at == endpoints || fr_container_of(at, fr_ep, peer_node)->conn != conn)
        at = at->next;
    return fr_container_of(at, fr_ep, peer_node);
}

fr_verdict fr_pairing_on_release(fr_conn *conn, const fr_wire *head, const fr_body *body)
{
    (void)head, (void)body;
    if (conn->peer_released)
        return FR_MALFORMED;
    conn->peer_released = true;
    fr_conn_settle(conn);
    return FR_TAKEN;
}

/* The new connection has a budget of its own, so the old one's must be nearly unspent. */
static bool owes_little(const fr_conn *conn)
{
    int64_t floor = conn->full_credit - conn->full_credit / 32;
    return conn->credit[FR_BUDGET_TAGS] >= floor && conn->credit[FR_BUDGET_STREAM] >= floor;
}

void fr_pairing_try_merge(fr_ep *ep)
{
    fr_conn *old = ep->conn, *new = ep->inbound;
    if (!old || old->repliers || !new->merge_invited || new->peer_released ||
        !fr_conn_is_idle(old) || !owes_little(old))
        return;

    /* Sends on the new connection complete at once, so nothing they wait behind may be queued. */
    if (!fr_conn_send_now(old, &release_frame, sizeof release_frame, NULL, 0))
        return;
    old->ep = NULL;
    ep->inbound = NULL;
    new->former = old;
    old->holders++;
    fr_ep_use(ep, new);
    fr_conn_post(new, &(fr_wire_common){.type = FR_FRAME_RESUME}, sizeof(fr_wire_common));
}

fr_verdict fr_pairing_on_merge(fr_conn *conn, const fr_wire *head, const fr_body *body)
{
    (void)head, (void)body;
    conn->merge_invited = true;
    fr_conn_settle(conn);
    return FR_TAKEN;
}

fr_verdict fr_pairing_on_resume(fr_conn *conn, const fr_wire *head, const fr_body *body)
{
    (void)head, (void)body;
    fr_conn *old = conn->predecessor;
    if (!old)
        return FR_MALFORMED;
    if (old->peer_released) {
        conn->predecessor = NULL;
        fr_conn_drop(old);
    } else if (old->status == UCS_OK) {
        fr_site_look_everywhere(&conn->worker->site);
        return FR_LATER;
    } else { /* going on would leave a gap in the order */
        fr_conn_end(conn, old->status, NULL);
    }
    return FR_TAKEN;
}
