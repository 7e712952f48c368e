/* Active messages arrive when they please, and wait here until the loop asks for the next one. */
#include "perf/fail.h"
#include "perf/lane.h"

#include <stdlib.h>
#include <string.h>

enum {
    AM_ID = 1
};

typedef struct {
    uint64_t consumed; /* dealt with inside the handler, and not yet asked for */
    void **held;       /* descriptors of the others, from `first` up to `end` */
    size_t first, end, capacity;
    size_t header_size;
    unsigned char header[];
} inbox;

/* Moves the descriptors to the front of an array with as much room again. */
static void make_room(inbox *box)
{
    size_t count = box->end - box->first;
    box->capacity = 2 * count + 1024;
    void **held = (void **)perf_allocate(box->capacity, sizeof *held);
    for (size_t i = 0; i < count; i++)
        held[i] = box->held[box->first + i];
    free((void *)box->held);
    box->held = held;
    box->first = 0;
    box->end = count;
}

static void verify_arrival(const perf_lane *lane, const void *header, size_t header_size,
                           size_t length)
{
    const inbox *box = lane->state;
    if (length != lane->message_size)
        perf_fail("an active message has %zu bytes instead of %zu", length, lane->message_size);
    if (header_size != box->header_size ||
        (header_size > 0 && memcmp(header, box->header, header_size) != 0))
        perf_fail("an active message's header is corrupt");
}

static ucs_status_t on_message(void *arg, const void *header, size_t header_size, void *data,
                               size_t length, const ucp_am_recv_param_t *param)
{
    perf_lane *lane = arg;
    inbox *box = lane->state;
    if (lane->flags & PERF_VERIFY)
        verify_arrival(lane, header, header_size, length);

    bool read_later = (lane->flags & PERF_TOUCH) && length > 0;
    if (read_later || (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        if (box->end == box->capacity)
            make_room(box);
        box->held[box->end++] = data;
        return UCS_INPROGRESS;
    }
    if (lane->flags & PERF_AM_COPY)
        perf_slot_store(&lane->in, lane->in.slots, 0, data, length);
    box->consumed++;
    return UCS_OK;
}

static void check_header_size(const perf_lane *lane)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    perf_check(ucp_worker_query(lane->worker, &attr), "query the worker");
    if (lane->params->am_header > attr.max_am_header)
        perf_fail("-H can be at most %zu", attr.max_am_header);
}

static void open_inbox(perf_lane *lane)
{
    check_header_size(lane);
    inbox *box = lane->state = perf_allocate(1, sizeof *box + lane->params->am_header);
    box->header_size = lane->params->am_header;
    for (size_t i = 0; i < box->header_size; i++)
        box->header[i] = (unsigned char)(1 + i % 251);

    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = AM_ID,
        .flags =
            UCP_AM_FLAG_WHOLE_MSG | (lane->flags & PERF_TOUCH ? UCP_AM_FLAG_PERSISTENT_DATA : 0),
        .cb = on_message,
        .arg = lane};
    perf_check(ucp_worker_set_am_recv_handler(lane->worker, &handler), "set the handler");
}

static void close_inbox(perf_lane *lane)
{
    inbox *box = lane->state;
    if (box->consumed > 0 || box->first != box->end)
        perf_fail("more active messages arrived than were sent");
    free((void *)box->held);
    free(box);
}

const perf_family perf_active_messages = {UCP_FEATURE_AM | UCP_FEATURE_TAG, open_inbox,
                                          close_inbox};

ucs_status_ptr_t perf_am_send(perf_lane *lane, perf_slot *slot)
{
    const inbox *box = lane->state;
    return ucp_am_send_nbx(lane->ep, AM_ID, box->header, box->header_size, slot->data,
                           lane->out.count, &lane->out.param);
}

ucs_status_ptr_t perf_am_receive(perf_lane *lane, perf_slot *slot)
{
    inbox *box = lane->state;
    for (unsigned idle = 0; box->consumed == 0 && box->first == box->end;)
        perf_lane_progress(lane, &idle);
    if (box->consumed > 0) {
        box->consumed--;
        return NULL;
    }
    return ucp_am_recv_data_nbx(lane->worker, box->held[box->first++], slot->data, lane->in.count,
                                &lane->in.param);
}
