#include <stdlib.h>

#include "base/log.h"
#include "core/gpu_cursor.h"
#include "protocol/rma.h"

fr_region *fr_rma_admit(fr_conn *conn, const fr_wire_place *place, size_t length, unsigned prot)
{
    fr_region *region =
        fr_region_hold(&conn->worker->context->regions, place->region, place->token);
    if (region && (region->prot & prot) == prot &&
        fr_range_within(place->address, length, (uintptr_t)region->address, region->length))
        return region;
    if (region)
        fr_region_drop(region);
    fr_diag("refused the peer (%s) access to %zu bytes of memory", conn->link->peer_name, length);
    return NULL;
}

/* The same, and tells the initiator of a refusal. */
static fr_region *admit(fr_conn *conn, const fr_wire_place *place, size_t length, unsigned prot,
                        uint64_t peer_id)
{
    fr_region *region = fr_rma_admit(conn, place, length, prot);
    if (!region)
        fr_conn_post_done(conn, peer_id, UCS_ERR_INVALID_ADDR);
    return region;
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

/* The part of its region that a reply has yet to read. */
static ucp_dt_iov_t unread_part(const fr_request *reply)
{
    const fr_cursor *data = &reply->data;
    if (reply->region->gpu)
        return (ucp_dt_iov_t){data->base + data->offset,
                              reply->continues ? fr_cursor_left(data) : 0};
    return (ucp_dt_iov_t){(void *)reply->frame.body, reply->frame.body_length};
}

static bool overlaps(ucp_dt_iov_t part, uint64_t address, size_t length)
{
    uintptr_t start = (uintptr_t)part.buffer;
    return part.length && (start - address < length || address - start < part.length);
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
        if (!(reply->flags & FR_REQUEST_HAS_REGION) || !fr_region_live(reply->region))
            continue;
        const fr_region *region = reply->region;
        ucp_dt_iov_t part = unread_part(reply);
        if (!overlaps(part, address, length))
            continue;
        reply->memory = malloc(part.length);
        if (!reply->memory)
            return false;
        if (region->gpu) {
            reply->data.status =
                fr_gpu_copy(region->gpu, &region->place, reply->memory, part.buffer, part.length);
        } else {
            fr_copy(reply->memory, part.buffer, part.length);
            reply->frame.body = reply->memory;
        }
        reply->flags ^= FR_REQUEST_HAS_REGION | FR_REQUEST_HAS_MEMORY;
        fr_region_drop(reply->region);
    }
    return true;
}

static void put_received(fr_conn *conn, void *region, ucs_status_t status)
{
    (void)status;
    fr_cursor *span = &conn->in.span;
    conn->in.region = NULL;
    if (!fr_region_live(region))
        span->status = UCS_ERR_INVALID_ADDR; /* what is staged for a device must not follow */
    fr_cursor_close(span);
    if (span->status != UCS_OK)
        fr_conn_post_done(conn, 0, span->status);
    fr_region_drop(region);
}

/* Returns false, leaving the cursor empty, without memory. */
static bool open_range(fr_cursor *cursor, const fr_region *region, const fr_wire_place *place,
                       size_t length)
{
    fr_cursor_span(cursor, pointer_to(region, place), length);
    return !region->gpu || !length ||
           fr_gpu_cursor_bind(cursor, region->gpu, &region->place) == UCS_OK;
}

fr_verdict fr_rma_on_put(fr_conn *conn, const fr_wire *head, const fr_body *body)
{
    if (!preserve_replies(conn, head->put.place.address, body->total))
        return FR_LATER;
    fr_region *region = admit(conn, &head->put.place, body->total, FR_WRITE, 0);
    if (!region) {
        fr_conn_receive(conn, body, NULL, NULL, NULL);
        return FR_TAKEN;
    }
    if (!open_range(&conn->in.span, region, &head->put.place, body->total)) {
        fr_region_drop(region);
        return FR_LATER;
    }
    conn->in.region = region;
    fr_cursor_expect(&conn->in.span, body->total);
    fr_conn_receive(conn, body, &conn->in.span, put_received, region);
    return FR_TAKEN;
}

/* A reply from a device goes in pieces; or what is left goes at once, if it has been preserved. */
static bool next_piece_of_reply(fr_request *reply)
{
    fr_cursor *cursor = &reply->data;
    bool preserved = reply->flags & FR_REQUEST_HAS_MEMORY;
    const void *data = preserved ? reply->memory : NULL;
    size_t length = fr_cursor_left(cursor);
    if (!preserved && !fr_region_live(reply->region))
        cursor->status = UCS_ERR_INVALID_ADDR;
    else if (!preserved)
        fr_cursor_take_some(cursor, &data, &length);

    bool failed = cursor->status != UCS_OK;
    if (failed)
        reply->head.common = (fr_wire_common){.type = FR_FRAME_DONE, .status = cursor->status};
    fr_request_set_frame(reply, sizeof reply->head.reply, data, failed ? 0 : length, reply_written);
    reply->continues = !failed && !preserved && fr_cursor_left(cursor);
    return true;
}

fr_verdict fr_rma_on_get(fr_conn *conn, const fr_wire *head, const fr_body *body)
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
    if (!open_range(&reply->data, reply->region, &get->place, get->length)) {
        fr_request_finish(reply);
        return FR_LATER;
    }
    conn->get_replies++;
    if (reply->data.layout == FR_DEVICE) {
        fr_request_set_frame(reply, 0, NULL, 0, reply_written);
        fr_conn_submit_pieces(conn, reply, next_piece_of_reply);
    } else {
        fr_request_set_frame(reply, sizeof reply->head.reply, reply->data.base, get->length,
                             reply_written);
        fr_conn_submit(conn, reply, FR_SEND_SOON);
    }
    return FR_TAKEN;
}

/* Every atomic on a device's memory comes this way, so the lock orders them; but not a kernel's. */
static ucs_status_t apply_on_device(const fr_region *region, const fr_atomic *atomic, void *word,
                                    uint64_t *old)
{
    union {
        uint32_t narrow;
        uint64_t wide;
    } copy;
    fr_lock_acquire(&region->gpu->lock);
    ucs_status_t status = fr_gpu_copy(region->gpu, &region->place, &copy, word, atomic->size);
    if (status == UCS_OK) {
        *old = fr_atomic_apply(atomic, &copy);
        if (fr_atomic_load(&copy, atomic->size) != *old)
            status = fr_gpu_copy(region->gpu, &region->place, word, &copy, atomic->size);
    }
    fr_lock_release(&region->gpu->lock);
    return status;
}

fr_verdict fr_rma_on_atomic(fr_conn *conn, const fr_wire *head, const fr_body *body)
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
    } reply = {{{.type = FR_FRAME_DATA}, wire->id}, 0};
    ucs_status_t status = UCS_OK;
    if (region->gpu)
        status = apply_on_device(region, &atomic, pointer_to(region, &wire->place), &reply.old);
    else
        reply.old = fr_atomic_apply(&atomic, pointer_to(region, &wire->place));
    fr_region_drop(region);
    if (status != UCS_OK)
        fr_conn_post_done(conn, wire->id, status);
    else if (wire->id)
        fr_conn_post(conn, &reply, sizeof reply.head + wire->size);
    return FR_TAKEN;
}
