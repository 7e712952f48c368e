#include "channel/region_reply.h"

#include <stdlib.h>

#define LONG_FROM (128 * FR_KIB)
#define KEPT_BACK ((size_t)8)

static void reply_written(fr_request *reply)
{
    reply->channel->region_replies--;
    fr_request_finish(reply);
}

static void set_piece(fr_request *reply, const void *data, size_t length, bool continues)
{
    fr_request_set_body(reply, sizeof(fr_wire_id), data, length);
    reply->frame.hints = FR_ACCESS_DATA;
    reply->continues = continues;
}

static void refuse(fr_request *reply, ucs_status_t status)
{
    reply->head.common = (fr_wire_common){.type = FR_FRAME_FIN, .status = status};
    set_piece(reply, NULL, 0, false);
}

/* From here on the reply reads `memory`, which it owns, and not its region. */
static void let_region_go(fr_request *reply, void *memory)
{
    reply->memory = memory;
    reply->flags ^= FR_REQUEST_READS_REGION | FR_REQUEST_HAS_REGION | FR_REQUEST_HAS_MEMORY;
    fr_region_drop(reply->region);
}

/* Copies what is left to send, and leaves the region, which must have been entered. */
static bool copy_out(fr_request *reply)
{
    fr_cursor *data = &reply->data;
    size_t left = fr_cursor_left(data);
    char *copy = malloc(fr_max(left, 1));
    if (copy)
        data->status =
            fr_memory_copy(&reply->region->location, copy, data->base + data->offset, left);
    fr_region_leave(reply->region);
    if (!copy)
        return false;
    if (data->layout != FR_DEVICE) {
        fr_cursor_span(data, copy, left);
        reply->frame.body = copy;
    }
    let_region_go(reply, copy);
    return true;
}

/* Host memory. The cursor's `offset` is where the current frame starts. */

static bool last_piece(fr_request *reply)
{
    fr_cursor *data = &reply->data;
    data->offset = data->length - KEPT_BACK;
    if (data->status != UCS_OK)
        refuse(reply, data->status);
    else
        set_piece(reply, data->base + data->offset, KEPT_BACK, false);
    return true;
}

bool fr_region_reply_enter(fr_request *reply, bool part_written)
{
    if (fr_likely(fr_region_enter(reply->region)))
        return true;
    void *zeros = part_written && reply->continues ? calloc(1, reply->frame.body_length) : NULL;
    if (part_written && !zeros)
        return false;
    reply->data.status = UCS_ERR_INVALID_ADDR;
    reply->frame.body = zeros;
    if (!part_written)
        refuse(reply, UCS_ERR_INVALID_ADDR);
    let_region_go(reply, zeros);
    return true;
}

void fr_region_reply_leave(fr_request *reply, bool part_written)
{
    if (part_written && !reply->continues)
        copy_out(reply);
    else
        fr_region_leave(reply->region);
}

/* Device memory. Its frames point to staged copies, so only making those touches the region. */

static bool next_staged_piece(fr_request *reply)
{
    fr_cursor *cursor = &reply->data;
    bool preserved = reply->flags & FR_REQUEST_HAS_MEMORY;
    const void *data = preserved ? reply->memory : NULL;
    size_t length = fr_cursor_left(cursor);
    if (!preserved && !fr_region_enter(reply->region)) {
        cursor->status = UCS_ERR_INVALID_ADDR;
    } else if (!preserved) {
        fr_cursor_take_some(cursor, &data, &length);
        fr_region_leave(reply->region);
    }
    if (cursor->status != UCS_OK)
        refuse(reply, cursor->status);
    else
        set_piece(reply, data, length, !preserved && fr_cursor_left(cursor));
    return true;
}

/* Either */

void fr_region_reply_send(fr_channel *channel, fr_request *reply, uint64_t peer_id)
{
    const fr_cursor *data = &reply->data;
    const fr_wire_id head = {{.type = FR_FRAME_DATA}, peer_id};
    fr_assert(reply->flags & FR_REQUEST_HAS_REGION);
    reply->flags |= FR_REQUEST_READS_REGION | FR_REQUEST_PASSES_BARRIER;
    channel->region_replies++;
    fr_request_set_frame(reply, &head, sizeof head, data->base, data->length);
    reply->frame.hints = FR_ACCESS_DATA;
    if (data->layout == FR_DEVICE) {
        fr_request_set_marker(reply);
        fr_channel_submit_pieces(channel, reply, next_staged_piece, reply_written);
    } else if (data->length >= LONG_FROM) {
        reply->frame.body_length -= KEPT_BACK;
        fr_channel_submit_pieces(channel, reply, last_piece, reply_written);
    } else {
        fr_channel_submit(channel, reply, reply_written, FR_SEND_IN_TURN);
    }
}

static bool will_read(const fr_request *reply, uint64_t address, size_t length)
{
    const fr_cursor *data = &reply->data;
    uintptr_t start = (uintptr_t)data->base + data->offset;
    size_t left = data->layout == FR_DEVICE && !reply->continues ? 0 : fr_cursor_left(data);
    return left && (start - address < length || address - start < left);
}

bool fr_region_reply_preserve(fr_channel *channel, uint64_t address, size_t length)
{
    unsigned left = channel->region_replies;
    for (fr_list *at = channel->queue.prev; left && at != &channel->queue; at = at->prev) {
        fr_request *reply = fr_request_at(at);
        left -= reply->next == reply_written;
        if ((reply->flags & FR_REQUEST_READS_REGION) && will_read(reply, address, length) &&
            fr_region_enter(reply->region) && !copy_out(reply))
            return false;
    }
    return true;
}
