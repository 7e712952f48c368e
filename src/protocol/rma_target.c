#include <stdlib.h>

#include "base/log.h"
#include "protocol/rma.h"

/* Holds the region if the access is allowed. Otherwise tells the initiator, and returns null. */
static fr_region *admit(fr_conn *conn, const fr_wire_place *place, size_t length, unsigned prot,
                        uint64_t peer_id)
{
    fr_region *region =
        fr_region_hold(&conn->worker->context->regions, place->region, place->token);
    if (region && (region->prot & prot) == prot &&
        fr_range_within(place->address, length, (uintptr_t)region->address, region->length))
        return region;
    if (region)
        fr_region_drop(region);
    fr_diag("refused the peer (%s) access to %zu bytes of memory", conn->link->peer_name, length);
    fr_conn_post_done(conn, peer_id, UCS_ERR_INVALID_ADDR);
    return NULL;
}

static char *pointer_to(const fr_region *region, const fr_wire_place *place)
{
    return region->address + (place->address - (uintptr_t)region->address);
}

static void reply_written(fr_request *reply)
{
    reply->conn->get_replies--;
    fr_request_finish(reply);
}

static bool overlaps(const fr_request *reply, uint64_t address, size_t length)
{
    uintptr_t start = (uintptr_t)reply->frame.body;
    return start - address < length || address - start < reply->frame.body_length;
}

/*
 * A reply to a get points into its region until it is written, and must not show what a later
 * access stores there: Open MPI counts on that even without a fence. Waiting for the replies to
 * drain could deadlock two peers, so they are copied. Returns false without memory.
 */
static bool preserve_replies(fr_conn *conn, uint64_t address, size_t length)
{
    for (fr_list *at = conn->queue.next; conn->get_replies && at != &conn->queue; at = at->next) {
        fr_request *reply = fr_request_at(at);
        if (!(reply->flags & FR_REQUEST_HAS_REGION) || !fr_region_live(reply->region) ||
            !overlaps(reply, address, length))
            continue;
        reply->memory = malloc(fr_max(reply->frame.body_length, 1));
        if (!reply->memory)
            return false;
        fr_copy(reply->memory, reply->frame.body, reply->frame.body_length);
        reply->frame.body = reply->memory;
        reply->flags ^= FR_REQUEST_HAS_REGION | FR_REQUEST_HAS_MEMORY;
        fr_region_drop(reply->region);
    }
    return true;
}

static void put_received(fr_conn *conn, void *region, ucs_status_t status)
{
    (void)status;
    conn->in.region = NULL;
    if (!fr_region_live(region))
        fr_conn_post_done(conn, 0, UCS_ERR_INVALID_ADDR);
    fr_region_drop(region);
}

fr_verdict fr_rma_on_put(fr_conn *conn, const fr_wire *head, fr_body body)
{
    if (!preserve_replies(conn, head->put.place.address, body.total))
        return FR_LATER;
    fr_region *region = admit(conn, &head->put.place, body.total, FR_WRITE, 0);
    conn->in.region = region;
    if (region)
        fr_conn_receive_into(conn, body, pointer_to(region, &head->put.place), put_received,
                             region);
    else
        fr_conn_receive(conn, body, NULL, NULL, NULL);
    return FR_TAKEN;
}

fr_verdict fr_rma_on_get(fr_conn *conn, const fr_wire *head, fr_body body)
{
    (void)body;
    const fr_wire_get *get = &head->get;
    fr_request *reply = fr_request_internal(&conn->worker->requests);
    if (!reply)
        return FR_LATER;
    reply->region = admit(conn, &get->place, get->length, FR_READ, get->id);
    if (!reply->region) {
        fr_request_finish(reply);
        return FR_TAKEN;
    }
    reply->flags |= FR_REQUEST_HAS_REGION;
    reply->head.reply = (fr_wire_reply){{.type = FR_FRAME_DATA}, get->id};
    fr_request_set_frame(reply, sizeof reply->head.reply, pointer_to(reply->region, &get->place),
                         get->length, reply_written);
    conn->get_replies++;
    fr_conn_submit(conn, reply, FR_SEND_SOON);
    return FR_TAKEN;
}

fr_verdict fr_rma_on_atomic(fr_conn *conn, const fr_wire *head, fr_body body)
{
    (void)body;
    const fr_wire_atomic *wire = &head->atomic;
    if ((wire->size != 4 && wire->size != 8) || wire->place.address % wire->size ||
        wire->operation >= UCP_ATOMIC_OP_LAST)
        return FR_MALFORMED;
    if (!preserve_replies(conn, wire->place.address, wire->size))
        return FR_LATER;
    fr_region *region =
        admit(conn, &wire->place, wire->size, FR_WRITE | (wire->id ? FR_READ : 0), wire->id);
    if (!region)
        return FR_TAKEN;

    fr_atomic atomic = {wire->operation, wire->size, wire->operand, wire->replacement};
    struct {
        fr_wire_reply head;
        uint64_t old;
    } reply = {{{.type = FR_FRAME_DATA}, wire->id},
               fr_atomic_apply(&atomic, pointer_to(region, &wire->place))};
    fr_region_drop(region);
    if (wire->id)
        fr_conn_post(conn, &reply, sizeof reply.head + wire->size);
    return FR_TAKEN;
}
