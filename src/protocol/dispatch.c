#include "protocol/dispatch.h"

#include "core/flush.h"
#include "core/pairing.h"
#include "protocol/am.h"
#include "protocol/gpu_share.h"
#include "protocol/loan.h"
#include "protocol/rendezvous.h"
#include "protocol/reply.h"
#include "protocol/rma.h"
#include "protocol/stream.h"
#include "protocol/tag.h"

/* More than any address space: a frame that claims it is corrupt, not merely large. */
#define IMPOSSIBLE_LENGTH (UINT64_C(1) << 48)

static fr_verdict on_tag(fr_conn *conn, const fr_wire *head, fr_body body)
{
    return fr_tag_on_message(conn, head->tag.tag, body);
}

static const struct {
    fr_verdict (*handle)(fr_conn *conn, const fr_wire *head, fr_body body);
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
    [FR_FRAME_DATA] = {fr_reply_on_data, sizeof(fr_wire_reply), true},
    [FR_FRAME_DONE] = {fr_reply_on_done, sizeof(fr_wire_reply), false},
    [FR_FRAME_PUT] = {fr_rma_on_put, sizeof(fr_wire_put), true},
    [FR_FRAME_GET] = {fr_rma_on_get, sizeof(fr_wire_get), false},
    [FR_FRAME_ATOMIC] = {fr_rma_on_atomic, sizeof(fr_wire_atomic), false},
    [FR_FRAME_FLUSH] = {fr_flush_on_flush, sizeof(fr_wire_reply), false},
    [FR_FRAME_CREDIT] = {fr_conn_on_credit, sizeof(fr_wire_credit), false},
    [FR_FRAME_RELEASE] = {fr_pairing_on_release, sizeof(fr_wire_common), false},
    [FR_FRAME_MERGE] = {fr_pairing_on_merge, sizeof(fr_wire_common), false},
    [FR_FRAME_RESUME] = {fr_pairing_on_resume, sizeof(fr_wire_common), false},
    [FR_FRAME_EXPORT] = {fr_gpu_share_on_export, sizeof(fr_wire_export), true},
    [FR_FRAME_BORROW] = {fr_loan_on_borrow, sizeof(fr_wire_get), false},
    [FR_FRAME_LOAN] = {fr_loan_on_loan, sizeof(fr_wire_loan), false},
    [FR_FRAME_RETURN] = {fr_loan_on_return, sizeof(fr_wire_pull), false},
};

/* The head is copied first: in shared memory, the peer could change it after it was checked. */
FR_INLINE fr_verdict dispatch(fr_conn *conn, const char *data, size_t have, size_t total)
{
    uint8_t type = have ? *(const volatile uint8_t *)data : 0;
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
    return frame_types[type].handle(conn, &head, body);
}

static FR_NOINLINE bool take_any_frame(fr_conn *conn, const char *data, size_t have, size_t total)
{
    if (conn->status != UCS_OK)
        return true;
    fr_verdict verdict = dispatch(conn, data, have, total);
    if (verdict == FR_MALFORMED)
        fr_conn_end(conn, UCS_ERR_IO_ERROR, "it sent a malformed frame");
    return verdict != FR_LATER;
}

static bool take_frame(void *owner, const void *bytes, size_t have, size_t total)
{
    fr_conn *conn = owner;
    const char *data = bytes;
    conn->worker->frames_received[conn->link->kind]++;

    fr_wire_tag head;
    if (fr_unlikely(have < sizeof head || have != total || conn->status != UCS_OK ||
                    data[0] != FR_FRAME_TAG))
        return take_any_frame(conn, data, have, total);
    memcpy(&head, data, sizeof head);
    fr_body body = {data + sizeof head, have - sizeof head, have - sizeof head};
    return fr_tag_on_message(conn, head.tag, body) == FR_TAKEN;
}

const fr_link_events fr_protocol_events = {
    .frame = take_frame,
    .more = fr_conn_link_more,
    .window = fr_conn_link_window,
    .answered = fr_conn_link_answered,
    .settled = fr_conn_link_settled,
    .written = fr_conn_link_written,
    .copied = fr_loan_link_copied,
    .ended = fr_conn_link_ended,
};
