#include "proto/dispatch.h"

#include "channel/flush.h"
#include "channel/reply.h"
#include "proto/am.h"
#include "proto/backlog.h"
#include "proto/rendezvous.h"
#include "proto/rendezvous_export.h"
#include "proto/rendezvous_pipeline.h"
#include "proto/rma.h"
#include "proto/rma_grant.h"
#include "proto/stream.h"
#include "proto/tag.h"
#include "worker/pairing.h"

/* More than any address space: a frame that claims it is corrupt, not merely large. */
#define IMPOSSIBLE_LENGTH (UINT64_C(1) << 48)

static fr_verdict on_tag(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    return fr_tag_on_message(channel, head->tag.tag, body);
}

static const struct {
    fr_verdict (*handle)(fr_channel *channel, const fr_wire *head, const fr_body *body);
    uint8_t head_length;
    bool has_body;
} frame_types[FR_FRAME_TYPES] = {
    [FR_FRAME_TAG] = {on_tag, sizeof(fr_wire_tag), true},
    [FR_FRAME_TAG_SYNC] = {fr_tag_on_sync, sizeof(fr_wire_sync), true},
    [FR_FRAME_TAG_OFFER] = {fr_tag_on_offer, sizeof(fr_wire_offer), false},
    [FR_FRAME_AM] = {fr_am_on_message, sizeof(fr_wire_am), true},
    [FR_FRAME_AM_OFFER] = {fr_am_on_offer, sizeof(fr_wire_offer), true},
    [FR_FRAME_STREAM] = {fr_stream_on_data, sizeof(fr_wire_common), true},
    [FR_FRAME_PULL] = {fr_rendezvous_on_pull, sizeof(fr_wire_pull), false},
    [FR_FRAME_SHARE] = {fr_rendezvous_on_share, sizeof(fr_wire_share), false},
    [FR_FRAME_PIECE] = {fr_pipeline_on_piece, sizeof(fr_wire_piece), true},
    [FR_FRAME_DATA] = {fr_reply_on_data, sizeof(fr_wire_reply), true},
    [FR_FRAME_DONE] = {fr_reply_on_done, sizeof(fr_wire_reply), false},
    [FR_FRAME_PUT] = {fr_rma_on_put, sizeof(fr_wire_put), true},
    [FR_FRAME_DELEGATED] = {fr_rma_on_delegated, sizeof(fr_wire_delegated), true},
    [FR_FRAME_GET] = {fr_rma_on_get, sizeof(fr_wire_get), false},
    [FR_FRAME_ATOMIC] = {fr_rma_on_atomic, sizeof(fr_wire_atomic), false},
    [FR_FRAME_FLUSH] = {fr_flush_on_flush, sizeof(fr_wire_reply), false},
    [FR_FRAME_CREDIT] = {fr_channel_on_credit, sizeof(fr_wire_credit), false},
    [FR_FRAME_WAITING] = {fr_backlog_on_waiting, sizeof(fr_wire_common), false},
    [FR_FRAME_RELEASE] = {fr_pairing_on_release, sizeof(fr_wire_common), false},
    [FR_FRAME_MERGE] = {fr_pairing_on_merge, sizeof(fr_wire_common), false},
    [FR_FRAME_RESUME] = {fr_pairing_on_resume, sizeof(fr_wire_common), false},
    [FR_FRAME_EXPORT] = {fr_gpu_share_on_export, sizeof(fr_wire_export), true},
    [FR_FRAME_BORROW] = {fr_loan_on_borrow, sizeof(fr_wire_get), false},
    [FR_FRAME_LOAN] = {fr_loan_on_loan, sizeof(fr_wire_loan), false},
    [FR_FRAME_RETURN] = {fr_loan_on_return, sizeof(fr_wire_reply), false},
};

/* The head is copied first: in shared memory, the peer could change it after it was checked. */
FR_INLINE fr_verdict dispatch(fr_channel *channel, uint8_t type, const char *data, size_t have,
                              size_t total)
{
    if (type >= FR_FRAME_TYPES || !frame_types[type].handle || total >= IMPOSSIBLE_LENGTH)
        return FR_MALFORMED;
    size_t head_length = frame_types[type].head_length;
    if (have < head_length || (total > head_length && !frame_types[type].has_body))
        return FR_MALFORMED;

    fr_wire head;
    for (size_t i = 0; i < head_length; i += 8)
        memcpy((char *)&head + i, data + i, 8);
    head.common.type = type;
    fr_body body = {data + head_length, have - head_length, total - head_length};
    return frame_types[type].handle(channel, &head, &body);
}

FR_INLINE bool take_typed(fr_channel *channel, uint8_t type, const char *data, size_t have,
                          size_t total)
{
    fr_verdict verdict = dispatch(channel, type, data, have, total);
    if (fr_unlikely(verdict == FR_MALFORMED))
        fr_channel_end(channel, UCS_ERR_IO_ERROR, "it sent a malformed frame");
    return verdict != FR_LATER;
}

/* The types that carry eager messages each get a copy of the above, with the table folded in. */

static FR_NOINLINE bool take_tagged(fr_channel *channel, const char *data, size_t have,
                                    size_t total)
{
    return take_typed(channel, FR_FRAME_TAG, data, have, total);
}

static FR_NOINLINE bool take_active(fr_channel *channel, const char *data, size_t have,
                                    size_t total)
{
    return take_typed(channel, FR_FRAME_AM, data, have, total);
}

static FR_NOINLINE bool take_streamed(fr_channel *channel, const char *data, size_t have,
                                      size_t total)
{
    return take_typed(channel, FR_FRAME_STREAM, data, have, total);
}

static FR_NOINLINE bool take_synchronous(fr_channel *channel, const char *data, size_t have,
                                         size_t total)
{
    return take_typed(channel, FR_FRAME_TAG_SYNC, data, have, total);
}

static FR_NOINLINE bool take_done(fr_channel *channel, const char *data, size_t have, size_t total)
{
    return take_typed(channel, FR_FRAME_DONE, data, have, total);
}

static FR_NOINLINE bool take_other(fr_channel *channel, const char *data, size_t have, size_t total,
                                   uint8_t type)
{
    return take_typed(channel, type, data, have, total);
}

/* Apart, and shaped as take_frame() is, so that this can be jumped to. */
static FR_NOINLINE bool call_back(fr_request *request, ucp_tag_t tag, size_t length)
{
    fr_tag_call_back(request, tag, length);
    return true;
}

FR_INLINE bool take_brief_tagged(fr_channel *channel, const char *data, size_t total)
{
    fr_wire_tag head;
    memcpy(&head, data, sizeof head);
    size_t length = total - sizeof head;
    fr_request *request = fr_tag_fill_oldest(channel, head.tag, data + sizeof head, length);
    if (fr_unlikely(!request))
        return take_tagged(channel, data, total, total);
    if (request->flags & FR_REQUEST_CALLBACK)
        return call_back(request, head.tag, length);
    fr_request_publish(request, UCS_OK);
    return true;
}

static bool take_frame(void *owner, const void *data, size_t have, size_t total)
{
    fr_channel *channel = owner;
    channel->frames_received++;
    if (fr_unlikely(channel->status != UCS_OK))
        return true;

    uint8_t type = fr_likely(have) ? *(const volatile uint8_t *)data : 0;
    if (fr_likely(type == FR_FRAME_TAG))
        return fr_likely(total - sizeof(fr_wire_tag) <= FR_BRIEF && have == total)
                   ? take_brief_tagged(channel, data, total)
                   : take_tagged(channel, data, have, total);
    if (type == FR_FRAME_AM)
        return take_active(channel, data, have, total);
    if (type == FR_FRAME_STREAM)
        return take_streamed(channel, data, have, total);
    if (type == FR_FRAME_TAG_SYNC)
        return take_synchronous(channel, data, have, total);
    if (type == FR_FRAME_DONE)
        return take_done(channel, data, have, total);
    return take_other(channel, data, have, total, type);
}

const fr_link_events fr_protocol_events = {
    .frame = take_frame,
    .more = fr_channel_link_more,
    .window = fr_channel_link_window,
    .answered = fr_channel_link_answered,
    .settled = fr_channel_link_settled,
    .written = fr_channel_link_written,
    .copied = fr_loan_link_copied,
    .ended = fr_channel_link_ended,
};
