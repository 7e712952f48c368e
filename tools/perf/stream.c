#include "perf/fail.h"
#include "perf/lane.h"

#include <stdlib.h>

/* Data that the library has lent. It ends anywhere, not at the end of a message. */
typedef struct {
    char *data;
    size_t length, used;
} loan;

static void open_stream(perf_lane *lane)
{
    lane->state = perf_allocate(1, sizeof(loan));
    lane->in.param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    lane->in.param.flags = UCP_STREAM_RECV_FLAG_WAITALL;
}

static void close_stream(perf_lane *lane)
{
    const loan *held = lane->state;
    if (held->data)
        perf_fail("the stream held %zu bytes more than were sent", held->length - held->used);
    free(lane->state);
}

const perf_family perf_streams = {UCP_FEATURE_STREAM | UCP_FEATURE_TAG, open_stream, close_stream};

ucs_status_ptr_t perf_stream_send(perf_lane *lane, perf_slot *slot)
{
    return ucp_stream_send_nbx(lane->ep, slot->data, lane->out.count, &lane->out.param);
}

static void borrow(perf_lane *lane, loan *held)
{
    ucs_status_ptr_t data;
    for (unsigned idle = 0; !(data = ucp_stream_recv_data_nb(lane->ep, &held->length));)
        perf_lane_progress(lane, &idle);
    if (UCS_PTR_IS_ERR(data))
        perf_check(UCS_PTR_STATUS(data), "receive");
    held->data = data;
    held->used = 0;
}

/* Consumes one message where it lies, copying it only if it is to be read. */
static void receive_in_place(perf_lane *lane, perf_slot *slot)
{
    loan *held = lane->state;
    for (size_t done = 0; done < lane->message_size;) {
        if (!held->data)
            borrow(lane, held);
        size_t length = held->length - held->used;
        if (length > lane->message_size - done)
            length = lane->message_size - done;
        if (lane->flags & PERF_TOUCH)
            perf_slot_store(&lane->in, slot, done, held->data + held->used, length);
        done += length;
        held->used += length;
        if (held->used == held->length) {
            ucp_stream_data_release(lane->ep, held->data);
            held->data = NULL;
        }
    }
}

ucs_status_ptr_t perf_stream_receive(perf_lane *lane, perf_slot *slot)
{
    if (lane->flags & PERF_STREAM_DATA) {
        receive_in_place(lane, slot);
        return NULL;
    }
    size_t length;
    return ucp_stream_recv_nbx(lane->ep, slot->data, lane->in.count, &length, &lane->in.param);
}
