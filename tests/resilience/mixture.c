#include "mixture.h"

#include "inbox.h"

#include <stdlib.h>
#include <string.h>

enum {
    STEPS = 12, /* in a round, each way */
    HANDLER = 9
};

#define MIXED_TAG (TAG + 0x80000000)
#define MIXED_MASK (~(ucp_tag_t)0x7fffffff) /* any number matches, so order alone decides */

typedef enum {
    TAGGED,
    SYNCHRONOUS,
    ACTIVE,
    STREAMED,
    PUT_AND_GET,
    ATOMIC,
    STEP_KINDS
} step_kind;

typedef struct {
    step_kind kind;
    size_t size;
    uint64_t number; /* counts one role's steps, and seeds the payload */
} step;

typedef struct {
    transfer data;
    ucs_status_ptr_t request; /* of the get after a put, or the atomic that fetches */
    char *fetched;
    uint64_t count, expected_count;
} sending;

atomic_uint mixed_operations;

static struct {
    role *me;
    size_t largest;
    uint64_t first;       /* the number of this round's first step */
    uint64_t next_active; /* no active message has a lower number */
    uint64_t added, added_by_peer;
    transfer actives[STEPS];
    window shared; /* a counter, then a slot for each step */
} mixture;

static step step_of(int rank, uint64_t number)
{
    uint64_t random = number * 2 + (uint64_t)rank;
    step_kind kind = (step_kind)random_below(&random, STEP_KINDS);
    size_t limit = mixture.largest >> random_below(&random, 15);
    return (step){kind, 1 + random_below(&random, limit), number};
}

static size_t slot_of(step planned)
{
    return sizeof(uint64_t) + planned.number % STEPS * mixture.largest;
}

static transfer buffer_for(size_t size)
{
    transfer data = {.buffer = malloc(size), .size = size};
    check(data.buffer);
    memset(data.buffer, UNTOUCHED, size);
    return data;
}

/* Sending */

static ucs_status_ptr_t add_one(role *me, uint64_t *reply)
{
    static const uint64_t one = 1;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
                                                 (reply ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0),
                                 .datatype = ucp_dt_make_contig(sizeof one),
                                 .reply_buffer = reply};
    mixture.added++;
    return ucp_atomic_op_nbx(me->ep, UCP_ATOMIC_OP_ADD, &one, 1, mixture.shared.remote,
                             mixture.shared.rkey, &param);
}

static void start_step(role *me, step planned, sending *out)
{
    size_t size = planned.size;
    *out = (sending){.count = planned.number};
    if (planned.kind == TAGGED || planned.kind == SYNCHRONOUS) {
        out->data = (planned.kind == TAGGED ? start_send : start_sync_send)(
            me->ep, size, MIXED_TAG + planned.number);
        return;
    }
    out->data = buffer_for(size);
    char *buffer = out->data.buffer;
    fill_pattern(buffer, size, planned.number);
    if (planned.kind == ACTIVE) {
        out->data.request = ucp_am_send_nbx(me->ep, HANDLER, &out->count, sizeof out->count, buffer,
                                            size, &no_options);
    } else if (planned.kind == STREAMED) {
        out->data.request = ucp_stream_send_nbx(me->ep, buffer, size, &no_options);
    } else if (planned.kind == PUT_AND_GET) {
        out->data.request = start_put(me, &mixture.shared, slot_of(planned), buffer, size);
        check_ok(ucp_worker_fence(me->worker));
        out->fetched = buffer_for(size).buffer;
        out->request = start_get(me, &mixture.shared, slot_of(planned), out->fetched, size);
    } else {
        out->data.request = add_one(me, NULL);
        out->expected_count = mixture.added;
        out->request = add_one(me, &out->count);
    }
    if (!out->data.request)
        memset(buffer, 0, size); /* what is sent again must not come from here */
}

static void finish_step(role *me, step planned, sending *out)
{
    finish_send(me, out->data);
    await(me, out->request);
    if (planned.kind == PUT_AND_GET)
        check_pattern(out->fetched, planned.size, planned.number);
    if (planned.kind == ATOMIC)
        check_equal(out->count, out->expected_count);
    free(out->fetched);
}

/* Receiving */

static transfer *active_of(uint64_t number)
{
    return &mixture.actives[number % LENGTH(mixture.actives)];
}

static ucs_status_t on_active_message(void *arg, const void *header, size_t header_length,
                                      void *data, size_t length, const ucp_am_recv_param_t *param)
{
    (void)arg;
    step planned;
    do
        planned = step_of(mixture.me->peer, mixture.next_active++);
    while (planned.kind != ACTIVE);

    uint64_t number;
    check_equal(header_length, sizeof number);
    memcpy(&number, header, sizeof number);
    check_equal(number, planned.number);
    check_equal(length, planned.size);

    transfer *in = active_of(number);
    check(!in->buffer);
    *in = buffer_for(length);
    if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        memcpy(in->buffer, data, length);
        return UCS_OK;
    }
    in->request = ucp_am_recv_data_nbx(mixture.me->worker, data, in->buffer, length, &no_options);
    return UCS_INPROGRESS;
}

static transfer prepare_for(role *me, step planned)
{
    if (planned.kind == TAGGED || planned.kind == SYNCHRONOUS)
        return post_receive(me->worker, planned.size, MIXED_TAG, MIXED_MASK);
    if (planned.kind != STREAMED)
        return (transfer){0};

    const ucp_request_param_t whole = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags = UCP_STREAM_RECV_FLAG_WAITALL};
    transfer in = buffer_for(planned.size);
    size_t length;
    in.request = ucp_stream_recv_nbx(me->ep, in.buffer, in.size, &length, &whole);
    return in;
}

static void check_arrival(role *me, step planned, transfer *in)
{
    await(me, in->request);
    check_pattern(in->buffer, planned.size, planned.number);
    free(in->buffer);
    *in = (transfer){0};
}

static void receive_step(role *me, step planned, transfer in)
{
    if (planned.kind == TAGGED || planned.kind == SYNCHRONOUS) {
        progress_until(me, !is_pending(in.request) || me->failure.calls);
        check_equal(me->failure.calls, 0);
        finish_receive(me, in, planned.size, MIXED_TAG + planned.number);
    } else if (planned.kind == STREAMED) {
        check_arrival(me, planned, &in);
    } else if (planned.kind == ACTIVE) {
        progress_until(me, active_of(planned.number)->buffer || me->failure.calls);
        check_equal(me->failure.calls, 0);
        check_arrival(me, planned, active_of(planned.number));
    } else if (planned.kind == ATOMIC) {
        mixture.added_by_peer += 2;
    }
}

/* Rounds */

void start_mixture(role *me, size_t largest)
{
    memset(&mixture, 0, sizeof mixture);
    mixture.me = me;
    mixture.largest = largest;
    set_handler(me, HANDLER, UCP_AM_FLAG_WHOLE_MSG, on_active_message, NULL);
    mixture.shared = open_window(me, USER_MEMORY, sizeof(uint64_t) + STEPS * largest);
    *(uint64_t *)mixture.shared.local = 0;
    barrier(me);
}

void mix(role *me)
{
    note("in the round from step %zu", (size_t)mixture.first);
    sending outgoing[STEPS];
    transfer incoming[STEPS];
    for (uint64_t i = 0; i < STEPS; i++) {
        incoming[i] = prepare_for(me, step_of(me->peer, mixture.first + i));
        start_step(me, step_of(me->rank, mixture.first + i), &outgoing[i]);
        progress(me);
    }
    for (uint64_t i = 0; i < STEPS; i++, mixed_operations++) {
        receive_step(me, step_of(me->peer, mixture.first + i), incoming[i]);
        finish_step(me, step_of(me->rank, mixture.first + i), &outgoing[i]);
    }
    mixture.first += STEPS;
    barrier(me);
}

void end_mixture(role *me)
{
    flush_endpoint(me);
    barrier(me);
    settle(me);

    size_t length;
    ucp_tag_recv_info_t info;
    check_equal(*(uint64_t *)mixture.shared.local, mixture.added_by_peer);
    check(!ucp_tag_probe_nb(me->worker, MIXED_TAG, MIXED_MASK, 0, &info));
    check(!ucp_stream_recv_data_nb(me->ep, &length));
    for (size_t i = 0; i < LENGTH(mixture.actives); i++)
        check(!mixture.actives[i].buffer);
    close_window(me, &mixture.shared);
}
