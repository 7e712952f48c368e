/*
 * Guards the hot paths by what they execute, which unlike time is the same on a busy machine.
 * Two workers in one process talk through the real transports. Each limit is up to a fifth above
 * what gcc 12 gives; the output shows the counts.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdbool.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>

#include "stepper.h"

enum {
    TRIES = 12, /* the cheapest counts: others may meet periodic work, or the ring's end */
    TAG = 7,
    AM_ID = 1,
    DEEP = 20000,
    CROWD = 127,
    LONG = 128 << 10,
};

static ucp_context_h context;
static ucp_worker_h sender, receiver;
static ucp_ep_h out, back;
static ucp_mem_h memory;
static ucp_rkey_h key;
static uint64_t word = 1, landed, *region, next_tag;
static unsigned handled;
static void *sent, *posted;
static const ucp_request_param_t plain;

/* Setting up */

static ucp_ep_h connect_to(ucp_worker_h from, ucp_worker_h to)
{
    ucp_address_t *address;
    size_t length;
    assert_int_equal(ucp_worker_get_address(to, &address, &length), UCS_OK);
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    ucp_ep_h ep;
    assert_int_equal(ucp_ep_create(from, &params, &ep), UCS_OK);
    ucp_worker_release_address(to, address);
    return ep;
}

static ucs_status_t count_message(void *arg, const void *header, size_t header_length, void *data,
                                  size_t length, const ucp_am_recv_param_t *param)
{
    (void)arg, (void)header, (void)header_length, (void)data, (void)length, (void)param;
    handled++;
    return UCS_OK;
}

static void progress_both(void)
{
    ucp_worker_progress(sender);
    ucp_worker_progress(receiver);
}

static void finish(void **request)
{
    assert_false(UCS_PTR_IS_ERR(*request));
    while (*request && ucp_request_check_status(*request) == UCS_INPROGRESS)
        progress_both();
    if (*request) {
        assert_int_equal(ucp_request_check_status(*request), UCS_OK);
        ucp_request_free(*request);
    }
    *request = NULL;
}

static void map_region(void *own)
{
    ucp_mem_map_params_t map = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                              UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                              UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                .address = own,
                                .length = sizeof *region,
                                .flags = own ? 0 : UCP_MEM_MAP_ALLOCATE};
    assert_int_equal(ucp_mem_map(context, &map, &memory), UCS_OK);
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    assert_int_equal(ucp_mem_query(memory, &attr), UCS_OK);
    region = attr.address;
    void *packed;
    size_t size;
    assert_int_equal(ucp_rkey_pack(context, memory, &packed, &size), UCS_OK);
    assert_int_equal(ucp_ep_rkey_unpack(out, packed, &key), UCS_OK);
    ucp_rkey_buffer_release(packed);
}

static int open_pair(const char *transports)
{
    setenv("UCX_TLS", transports, true);
    setenv("UCX_NET_DEVICES", "lo", true);
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                                       UCP_FEATURE_RMA | UCP_FEATURE_AMO64};
    assert_int_equal(ucp_init(&params, NULL, &context), UCS_OK);
    assert_int_equal(ucp_worker_create(context, &(ucp_worker_params_t){0}, &sender), UCS_OK);
    assert_int_equal(ucp_worker_create(context, &(ucp_worker_params_t){0}, &receiver), UCS_OK);
    out = connect_to(sender, receiver);
    back = connect_to(receiver, sender);
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB,
                                      .id = AM_ID,
                                      .cb = count_message};
    assert_int_equal(ucp_worker_set_am_recv_handler(receiver, &handler), UCS_OK);

    posted = ucp_tag_recv_nbx(receiver, NULL, 0, TAG, UINT64_MAX, &plain);
    sent = ucp_tag_send_nbx(out, NULL, 0, TAG, &plain);
    finish(&sent);
    finish(&posted);
    map_region(NULL);
    return 0;
}

static int over_shared_memory(void **state)
{
    (void)state;
    return open_pair("sm");
}

static int over_tcp(void **state)
{
    (void)state;
    return open_pair("tcp");
}

static int close_pair(void **state)
{
    (void)state;
    ucp_rkey_destroy(key);
    ucp_mem_unmap(context, memory);
    ucp_worker_destroy(sender);
    ucp_worker_destroy(receiver);
    ucp_cleanup(context);
    return 0;
}

/* The steps */

static void post_tag(void)
{
    posted = ucp_tag_recv_nbx(receiver, &landed, sizeof landed, TAG, UINT64_MAX, &plain);
}

static void send_tag(void)
{
    sent = ucp_tag_send_nbx(out, &word, sizeof word, TAG, &plain);
}

static void send_am(void)
{
    sent = ucp_am_send_nbx(out, AM_ID, NULL, 0, &word, sizeof word, &plain);
}

static void post_stream(void)
{
    size_t length;
    posted = ucp_stream_recv_nbx(back, &landed, sizeof landed, &length, &plain);
}

static void send_stream(void)
{
    sent = ucp_stream_send_nbx(out, &word, sizeof word, &plain);
}

static void put(void)
{
    sent = ucp_put_nbx(out, &word, sizeof word, (uintptr_t)region, key, &plain);
}

static void get(void)
{
    sent = ucp_get_nbx(out, &landed, sizeof landed, (uintptr_t)region, key, &plain);
}

static void add(void)
{
    static const ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                              .datatype = ucp_dt_make_contig(sizeof word)};
    sent = ucp_atomic_op_nbx(out, UCP_ATOMIC_OP_ADD, &word, 1, (uintptr_t)region, key, &param);
}

static void flush(void)
{
    sent = ucp_worker_flush_nbx(sender, &plain);
}

static void progress_sender(void)
{
    ucp_worker_progress(sender);
}

static void progress_receiver(void)
{
    ucp_worker_progress(receiver);
}

static void free_receive(void)
{
    ucp_request_free(posted);
    posted = NULL;
}

/* Measuring */

typedef struct {
    const char *name; /* null for a step that only prepares the next */
    void (*step)(void);
    cost limit;
    bool (*worked)(void); /* so that a try which did nothing cannot be the cheapest */
} stage;

static bool has_landed(void)
{
    return landed == word && ucp_request_check_status(posted) == UCS_OK;
}

static bool was_received(void)
{
    return landed == word && posted == NULL;
}

static bool was_handled(void)
{
    return handled > 0;
}

static bool was_sent(void)
{
    return sent == NULL;
}

/* Goes through the stages in order, several times, from workers that have been spinning. */
static void check_stages(const stage *stages, size_t count)
{
    cost *least = test_calloc(count, sizeof *least);
    stop_clocks(true);
    for (int try = 0; try < TRIES; try++) {
        landed = handled = 0;
        for (int pass = 0; pass < 500 + try; pass++)
            progress_both();
        for (size_t i = 0; i < count; i++) {
            if (!stages[i].name) {
                stages[i].step();
                continue;
            }
            cost found = cost_of(stages[i].step);
            bool worked = !stages[i].worked || stages[i].worked();
            if (worked && (!least[i].instructions || found.instructions < least[i].instructions))
                least[i] = found;
        }
        finish(&sent);
        finish(&posted);
    }
    stop_clocks(false);
    bool within = true;
    for (size_t i = 0; i < count; i++) {
        cost limit = stages[i].limit;
        if (!stages[i].name)
            continue;
        print_message("%-28s %4u instructions (at most %u), %u system calls (at most %u)\n",
                      stages[i].name, least[i].instructions, limit.instructions,
                      least[i].system_calls, limit.system_calls);
        within &= least[i].instructions && least[i].instructions <= limit.instructions &&
                  least[i].system_calls <= limit.system_calls;
    }
    test_free(least);
    assert_true(within);
}

#define check_costs(...)                                      \
    do {                                                      \
        const stage stages[] = {__VA_ARGS__};                 \
        check_stages(stages, sizeof stages / sizeof *stages); \
    } while (0)

static void tags(void **state)
{
    (void)state;
    check_costs({"post a receive", post_tag, {110, 0}, NULL},
                {"idle progress", progress_receiver, {110, 0}, NULL},
                {"send", send_tag, {125, 0}, was_sent},
                {"deliver", progress_receiver, {210, 0}, has_landed},
                {"free the request", free_receive, {40, 0}, NULL});
}

static void unexpected_tags(void **state)
{
    (void)state;
    check_costs({"send", send_tag, {125, 0}, was_sent}, {"keep", progress_receiver, {325, 0}, NULL},
                {"receive what was kept", post_tag, {235, 0}, was_received});
}

static void active_messages(void **state)
{
    (void)state;
    check_costs({"send", send_am, {160, 0}, was_sent},
                {"call the handler", progress_receiver, {260, 0}, was_handled});
}

static void streams(void **state)
{
    (void)state;
    check_costs({"post a receive", post_stream, {210, 0}, NULL},
                {"send", send_stream, {135, 0}, was_sent},
                {"deliver", progress_receiver, {330, 0}, has_landed});
}

static void remote_memory(void **state)
{
    (void)state;
    check_costs({"put", put, {115, 0}, was_sent}, {"get", get, {115, 0}, was_sent},
                {"add", add, {200, 0}, was_sent});
}

static void clear_region(void)
{
    *region = 0;
}

static void pause_for_long(void)
{
    advance_clocks(0.01);
    get(); /* which looks at the key again */
}

static bool has_made_one(void)
{
    bool made = *region == word;
    progress_receiver();
    progress_receiver();
    return made;
}

static bool has_flushed(void)
{
    return !sent || ucp_request_check_status(sent) == UCS_OK;
}

/* Where the kernel forbids cross-process copies, these go as messages and cost less. */
static void memory_of_the_program(void **state)
{
    (void)state;
    static uint64_t own;
    ucp_rkey_destroy(key);
    ucp_mem_unmap(context, memory);
    map_region(&own);
    check_costs({NULL, clear_region, {0, 0}, NULL}, {"first put of a burst", put, {510, 0}, NULL},
                {"another put", put, {420, 0}, NULL}, {"flush", flush, {490, 0}, NULL},
                {NULL, clear_region, {0, 0}, NULL},
                {"make one", progress_receiver, {600, 0}, has_made_one},
                {"finish the flush", progress_sender, {520, 0}, has_flushed});
    check_costs({NULL, pause_for_long, {0, 0}, NULL}, {"put after a pause", put, {1180, 1}, NULL},
                {"get", get, {780, 1}, NULL});
    assert_int_equal(own, word);
    assert_int_equal(landed, word);
}

static char long_data[2][LONG];

static void post_long(void)
{
    posted = ucp_tag_recv_nbx(receiver, long_data[1], LONG, TAG, UINT64_MAX, &plain);
}

static void send_long(void)
{
    sent = ucp_tag_send_nbx(out, long_data[0], LONG, TAG, &plain);
}

static void copy_pieces(void)
{
    while (ucp_request_check_status(posted) == UCS_INPROGRESS) {
        progress_sender();
        progress_receiver();
    }
}

static bool long_was_sent(void)
{
    return ucp_request_check_status(sent) == UCS_OK;
}

/* The steps that copy are left out, since their counts are libc's. */
static void long_messages(void **state)
{
    (void)state;
    check_costs({NULL, post_long, {0, 0}, NULL}, {"offer", send_long, {780, 0}, NULL},
                {"invite the pieces", progress_receiver, {800, 0}, NULL},
                {"wait for them", progress_receiver, {330, 0}, NULL},
                {NULL, copy_pieces, {0, 0}, NULL},
                {"finish the send", progress_sender, {360, 0}, long_was_sent});
}

static void flush_receiver(void)
{
    sent = ucp_worker_flush_nbx(receiver, &plain);
}

/* The clock moves first, so that the receiver has found all its peers idle. */
static void fall_silent(void)
{
    for (int review = 0; review < 3; review++) {
        advance_clocks(0.025);
        progress_receiver();
    }
    for (int pass = 0; pass < 500; pass++)
        progress_receiver();
}

static void many_peers(void **state)
{
    (void)state;
    ucp_worker_h crowd[CROWD];
    for (int i = 0; i < CROWD; i++) {
        assert_int_equal(ucp_worker_create(context, &(ucp_worker_params_t){0}, &crowd[i]), UCS_OK);
        posted = ucp_tag_recv_nbx(receiver, NULL, 0, TAG, UINT64_MAX, &plain);
        sent = ucp_tag_send_nbx(connect_to(crowd[i], receiver), NULL, 0, TAG, &plain);
        finish(&sent);
        finish(&posted);
    }
    check_costs({NULL, fall_silent, {0, 0}, NULL},
                {"idle progress", progress_receiver, {110, 0}, NULL},
                {"empty flush", flush_receiver, {185, 0}, was_sent},
                {"post a receive", post_tag, {110, 0}, NULL},
                {"send, and ring", send_tag, {170, 0}, was_sent},
                {"answer, and deliver", progress_receiver, {360, 0}, has_landed});
    for (int i = 0; i < CROWD; i++)
        ucp_worker_destroy(crowd[i]);
}

static void send_newest_tag(void)
{
    sent = ucp_tag_send_nbx(out, &word, sizeof word, --next_tag, &plain);
}

static bool newest_has_landed(void)
{
    return landed == word;
}

/* The masks are MPICH's, for a named source and for any. */
static void deep_matching(void **state)
{
    (void)state;
    const ucp_tag_t masks[] = {~(UINT64_C(3) << 29), ~(UINT64_C(3) << 29 | UINT64_C(0xffff) << 32)};
    for (next_tag = 0; next_tag < DEEP; next_tag++)
        ucp_request_free(ucp_tag_recv_nbx(receiver, &landed, sizeof landed, next_tag,
                                          masks[next_tag % 2], &plain));
    for (send_newest_tag(), landed = 0; !newest_has_landed();) /* this one builds the index */
        progress_both();
    check_costs({"send", send_newest_tag, {130, 0}, was_sent},
                {"match the last of many", progress_receiver, {610, 0}, newest_has_landed});
}

static void tags_over_tcp(void **state)
{
    (void)state;
    check_costs({"idle progress", progress_receiver, {330, 1}, NULL},
                {"post a receive", post_tag, {110, 0}, NULL},
                {"send", send_tag, {1140, 1}, was_sent},
                {"deliver", progress_receiver, {660, 1}, has_landed});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(tags, over_shared_memory, close_pair),
        cmocka_unit_test_setup_teardown(unexpected_tags, over_shared_memory, close_pair),
        cmocka_unit_test_setup_teardown(active_messages, over_shared_memory, close_pair),
        cmocka_unit_test_setup_teardown(streams, over_shared_memory, close_pair),
        cmocka_unit_test_setup_teardown(remote_memory, over_shared_memory, close_pair),
        cmocka_unit_test_setup_teardown(memory_of_the_program, over_shared_memory, close_pair),
        cmocka_unit_test_setup_teardown(many_peers, over_shared_memory, close_pair),
        cmocka_unit_test_setup_teardown(long_messages, over_shared_memory, close_pair),
        cmocka_unit_test_setup_teardown(deep_matching, over_shared_memory, close_pair),
        cmocka_unit_test_setup_teardown(tags_over_tcp, over_tcp, close_pair),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
