#include "proto/dispatch.h"

#include <stdlib.h>

#include "proto/atomic.h"
#include "proto/ipc.h"
#include "proto/stream.h"
#include "proto/tag.h"
#include "worker/pairing.h"

/* More than any address space: a frame that claims it is corrupt, not merely large. */
#define IMPOSSIBLE_LENGTH (UINT64_C(1) << 48)

/* Frames */

static const struct {
    fr_verdict (*handle)(fr_channel *channel, const fr_arrival *frame);
    uint8_t head_length;
    bool has_body;
} frame_types[FR_FRAME_TYPES] = {
    [FR_FRAME_FLUSH] = {fr_flush_on_flush, sizeof(fr_wire_id), false},
    [FR_FRAME_WAITING] = {fr_backlog_on_waiting, sizeof(fr_wire_common), false},
    [FR_FRAME_RELEASE] = {fr_pairing_on_release, sizeof(fr_wire_common), false},
    [FR_FRAME_MERGE] = {fr_pairing_on_merge, sizeof(fr_wire_common), false},
    [FR_FRAME_RESUME] = {fr_pairing_on_resume, sizeof(fr_wire_common), false},
    [FR_FRAME_TAG] = {fr_tag_on_message, sizeof(fr_wire_tag), true},
    [FR_FRAME_TAG_SYNC] = {fr_tag_on_sync, sizeof(fr_wire_sync), true},
    [FR_FRAME_TAG_RTS] = {fr_tag_on_rts, sizeof(fr_wire_rts), false},
    [FR_FRAME_AM] = {fr_am_on_message, sizeof(fr_wire_am), true},
    [FR_FRAME_AM_RTS] = {fr_am_on_rts, sizeof(fr_wire_rts), true},
    [FR_FRAME_STREAM] = {fr_stream_on_data, sizeof(fr_wire_common), true},
    [FR_FRAME_PIECE] = {fr_pipeline_on_piece, sizeof(fr_wire_piece), true},
    [FR_FRAME_PUT] = {fr_rma_on_put, sizeof(fr_wire_put), true},
    [FR_FRAME_DELEGATED] = {fr_rma_on_delegated, sizeof(fr_wire_delegated), true},
    [FR_FRAME_GET] = {fr_rma_on_get, sizeof(fr_wire_get), false},
    [FR_FRAME_ASK_KEY] = {fr_rma_card_on_ask_key, sizeof(fr_wire_get), false},
    [FR_FRAME_ATOMIC] = {fr_atomic_on_atomic, sizeof(fr_wire_atomic), false},
    [FR_FRAME_OFFER] = {fr_batch_on_offer, sizeof(fr_wire_offer), true},

    [FR_FRAME_DATA] = {fr_channel_on_data, sizeof(fr_wire_id), true},
    [FR_FRAME_FIN] = {fr_channel_on_fin, sizeof(fr_wire_id), false},
    [FR_FRAME_CREDIT] = {fr_credit_on_credit, sizeof(fr_wire_credit), false},
    [FR_FRAME_LOAN] = {fr_loan_on_loan, sizeof(fr_wire_loan), false},
    [FR_FRAME_CTS] = {fr_rendezvous_on_cts, sizeof(fr_wire_cts), false},
    [FR_FRAME_EXPORT] = {fr_rendezvous_on_export, sizeof(fr_wire_export), true},
    [FR_FRAME_KEY] = {fr_rma_card_on_key, sizeof(fr_wire_key), false},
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

    fr_head head;
    fr_assert(head_length <= sizeof head && head_length % 8 == 0);
    for (size_t i = 0; i < head_length; i += 8)
        memcpy((char *)&head + i, data + i, 8);
    head.common.type = type;
    fr_arrival frame = {&head, data + head_length, have - head_length, total - head_length};
    return frame_types[type].handle(channel, &frame);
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

static FR_NOINLINE bool take_fin(fr_channel *channel, const char *data, size_t have, size_t total)
{
    return take_typed(channel, FR_FRAME_FIN, data, have, total);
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

FR_INLINE bool take_whole_tagged(fr_channel *channel, const char *data, size_t total)
{
    fr_wire_tag head;
    size_t length = total - sizeof head; /* enormous, if the frame is too short */
    if (fr_unlikely(length > FR_SHORT))
        return take_tagged(channel, data, total, total);
    memcpy(&head, data, sizeof head);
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
        return fr_likely(have == total) ? take_whole_tagged(channel, data, total)
                                        : take_tagged(channel, data, have, total);
    if (type == FR_FRAME_AM)
        return take_active(channel, data, have, total);
    if (type == FR_FRAME_STREAM)
        return take_streamed(channel, data, have, total);
    if (type == FR_FRAME_TAG_SYNC)
        return take_synchronous(channel, data, have, total);
    if (type == FR_FRAME_FIN)
        return take_fin(channel, data, have, total);
    return take_other(channel, data, have, total, type);
}

/* Life cycles */

static void channel_created(fr_channel *channel)
{
    fr_backlog *backlog = &fr_channel_state_of(channel)->backlog;
    FR_LISTS_INIT(&backlog->buffered, &backlog->others, &backlog->node);
}

static void channel_connected(fr_channel *channel)
{
    fr_peer_loss_revive(channel);
    fr_ep_channel_connected(channel);
}

static void channel_ended(fr_channel *channel, bool lossy, bool reported)
{
    fr_list_detach(&fr_channel_state_of(channel)->backlog.node);
    fr_ipc_channel_ended(channel);
    fr_ep_channel_ended(channel, lossy, reported);
}

static void worker_created(fr_worker *worker)
{
    fr_worker_state *state = fr_worker_state_of(worker);
    fr_matcher_init(&state->tags);
    FR_LISTS_INIT(&state->messages.handed_out, &state->ready_streams, &state->backlogs.watched);
    fr_timer_init(&state->backlogs.timer.timer, NULL);
    fr_timer_init(&state->loss.timer, NULL);
    fr_timer_init(&state->survey.timer, NULL);
}

static void worker_destroyed(fr_worker *worker)
{
    fr_worker_state *state = fr_worker_state_of(worker);
    fr_matcher_fini(&state->tags, worker);
    fr_message_store_fini(worker);
    fr_timer_stop(&worker->channels.transports.poller, &state->loss.timer);
    fr_timer_stop(&worker->channels.transports.poller, &state->survey.timer);
    free(state->am.handlers);
}

const fr_worker_events fr_protocol_events = {
    .channel = {.size = sizeof(fr_channel_state),
                .created = channel_created,
                .frame = take_frame,
                .accessed = fr_rma_card_accessed,
                .connected = channel_connected,
                .maybe_idle = fr_pairing_review,
                .will_fetch = fr_backlog_will_fetch,
                .report_end = fr_peer_loss_report,
                .ended = channel_ended},
    .size = sizeof(fr_worker_state),
    .created = worker_created,
    .destroyed = worker_destroyed,
    .survey = fr_survey_worker,
    .ep_moved = fr_ipc_channel_moved,
    .ep_destroyed = fr_stream_discard,
};
