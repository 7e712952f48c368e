/* A sender that runs far ahead of a receiver is held back, and nothing is lost or reordered. */
#include "measure.h"
#include "messages.h"

#include <stdlib.h>
#include <string.h>

enum {
    WINDOW = 256
};

#define RESIDENT_LIMIT (256 * MIB)

typedef struct {
    size_t size, count;
    size_t budget; /* the receiver's */
    bool stream;
} flood;

static ucs_status_ptr_t start_numbered(role *me, flood load, void *buffer, uint64_t number)
{
    fill_pattern(buffer, load.size, number);
    return load.stream ? ucp_stream_send_nbx(me->ep, buffer, load.size, &no_options)
                       : ucp_tag_send_nbx(me->ep, buffer, load.size, number, &no_options);
}

/* Returns false if the request stays unfinished although the receiver is making progress. */
static bool finishes_soon(role *me, ucs_status_ptr_t request)
{
    double deadline = is_pending(request) ? seconds_now() + 0.25 : 0;
    progress_until(me, !is_pending(request) || seconds_now() > deadline);
    return !is_pending(request);
}

static void send_flood(role *me, flood load)
{
    char *buffers = scratch(WINDOW * load.size);
    ucs_status_ptr_t requests[WINDOW] = {0};
    bool held_back = false;
    for (uint64_t number = 0; number < load.count; number++) {
        size_t slot = number % WINDOW;
        if (!held_back && !finishes_soon(me, requests[slot]) &&
            (number - WINDOW) * (load.size + 256) >= load.budget / 2) {
            note("held back after %zu messages", (size_t)number - WINDOW);
            check((number - WINDOW) * load.size <= load.budget + load.size);
            held_back = true;
            tell_value(me, RECEIVER, 0);
        }
        await(me, requests[slot]);
        requests[slot] = start_numbered(me, load, buffers + slot * load.size, number);
    }
    check(held_back);
    for (size_t slot = 0; slot < WINDOW; slot++)
        await(me, requests[slot]);
}

static void receive_flood(role *me, flood load)
{
    const ucp_request_param_t whole = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags = UCP_STREAM_RECV_FLAG_WAITALL};
    char *buffer = scratch(load.size);
    size_t length;
    hear_value(me, SENDER);
    for (uint64_t number = 0; number < load.count; number++) {
        await(me, load.stream
                      ? ucp_stream_recv_nbx(me->ep, buffer, load.size, &length, &whole)
                      : ucp_tag_recv_nbx(me->worker, buffer, load.size, 0, ANY, &no_options));
        check_pattern(buffer, load.size, number);
    }
}

static void run_flood(role *me, flood load)
{
    if (me->rank == SENDER)
        send_flood(me, load);
    else
        receive_flood(me, load);
    check(peak_resident_size() < RESIDENT_LIMIT);
}

#define FLOODING .apart = true, .seconds = 120, .features = UCP_FEATURE_TAG | UCP_FEATURE_STREAM

TEST(a_gibibyte_of_pages, FLOODING)
{
    run_flood(me, (flood){4 * KIB, 256 * KIB, .budget = 32 * MIB});
}

TEST(half_a_gibibyte_of_stream, FLOODING)
{
    run_flood(me, (flood){64 * KIB, 8 * KIB, .budget = 32 * MIB, .stream = true});
}

TEST(a_million_tiny_messages, FLOODING)
{
    run_flood(me, (flood){1, MIB, .budget = 32 * MIB});
}

TEST(a_stream_of_tiny_pieces, FLOODING, .settings = {"FERRULE_UNEXPECTED_BUDGET=256K"})
{
    run_flood(me, (flood){8, 64 * KIB, .budget = 256 * KIB, .stream = true});
}

static void small_budget_at_receiver(role *me)
{
    if (me->rank == RECEIVER)
        setenv("FERRULE_UNEXPECTED_BUDGET", "1M", 1);
}

TEST(the_receiver_sets_the_budget, FLOODING, .setup = small_budget_at_receiver)
{
    run_flood(me, (flood){4 * KIB, 4 * KIB, .budget = MIB});
}

/* A sender that waits for nothing has a request for each message, and the receiver must not pay. */
TEST(a_gibibyte_posted_at_once, FLOODING)
{
    const size_t size = 4 * KIB, count = 256 * KIB;
    char *buffer = pattern(size, TAG);
    if (me->rank == SENDER) {
        void **requests = scratch(count * sizeof *requests);
        for (size_t i = 0; i < count; i++)
            requests[i] = ucp_tag_send_nbx(me->ep, buffer, size, i, &no_options);
        progress_for(me, 0.5);
        check(is_pending(requests[count - 1]));
        barrier(me);
        for (size_t i = 0; i < count; i++)
            await(me, requests[i]);
        return;
    }
    barrier(me);
    for (size_t i = 0; i < count; i += WINDOW) {
        completion records[WINDOW];
        void *requests[WINDOW];
        for (size_t slot = 0; slot < WINDOW; slot++) {
            ucp_request_param_t options = record_receive(&records[slot]);
            requests[slot] = ucp_tag_recv_nbx(me->worker, buffer, size, 0, ANY, &options);
        }
        for (size_t slot = 0; slot < WINDOW; slot++) {
            await(me, requests[slot]);
            check_equal(records[slot].info.sender_tag, i + slot);
        }
    }
    check_pattern(buffer, size, TAG);
    check(peak_resident_size() < RESIDENT_LIMIT);
}

/* Holding back must not deadlock a program that takes its messages out of order. */
TEST(a_message_behind_a_full_budget_can_be_received, FLOODING, .setup = small_budget_at_receiver)
{
    enum {
        AHEAD = 1000
    };
    if (me->rank == RECEIVER) {
        expect_message(me, 4 * KIB, TAG + AHEAD);
        for (int i = 0; i < AHEAD; i++)
            expect_message(me, 4 * KIB, TAG + i);
        return;
    }
    transfer *sends = scratch((AHEAD + 1) * sizeof *sends);
    for (int i = 0; i <= AHEAD; i++)
        sends[i] = start_send(me->ep, 4 * KIB, TAG + i);
    for (int i = 0; i <= AHEAD; i++)
        finish_send(me, sends[i]);
}
