/* Orders of events that are rare between processes, forced with two workers in one. */
#include "inbox.h"
#include "window.h"

#include <dirent.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define TWO_WORKERS              \
    .apart = true, .bare = true, \
    .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM | UCP_FEATURE_RMA

static ucp_worker_h near, far;
static ucp_ep_h ep; /* from near to far */

static int passes;

static const ucp_request_param_t by_force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                             .flags = UCP_EP_CLOSE_FLAG_FORCE};

static ucp_ep_h join(ucp_worker_h from, ucp_worker_h to)
{
    ucp_address_t *address;
    size_t length;
    check_ok(ucp_worker_get_address(to, &address, &length));
    ucp_ep_h made = create_endpoint(from, address);
    ucp_worker_release_address(to, address);
    return made;
}

/* Long enough for anything that needs only this worker. */
static void run(ucp_worker_h worker)
{
    for (int pause = 0; pause < 3; pause++) {
        for (int pass = 0; pass < passes; pass++)
            ucp_worker_progress(worker);
        usleep(200);
    }
}

static void run_both(void)
{
    for (int round = 0; round < 3; round++) {
        run(near);
        run(far);
    }
}

static ucs_status_t outcome(ucs_status_ptr_t operation)
{
    if (!UCS_PTR_IS_PTR(operation))
        return UCS_PTR_STATUS(operation);
    ucs_status_t status = ucp_request_check_status(operation);
    ucp_request_free(operation);
    return status;
}

static ucs_status_t outcome_in_time(ucs_status_ptr_t operation)
{
    repeat_until(!is_pending(operation), run_both());
    return outcome(operation);
}

static ucs_status_ptr_t send_word(ucp_ep_h on, ucp_tag_t tag, const ucp_request_param_t *param)
{
    static const uint64_t word;
    return ucp_tag_send_nbx(on, &word, sizeof word, tag, param);
}

/* A fabric's endpoints open, and connect, only as both workers make progress. */
static void let_fabric_join(const role *me)
{
    if (me->variant->fabric) {
        check_transport(ep, "ofi");
        check_ok(outcome_in_time(ucp_ep_flush_nbx(ep, &no_options)));
    }
}

static void play(role *me, void (*scene)(role *me))
{
    if (me->rank != 0)
        return;
    open_worker(me);
    passes = me->variant->fabric ? 100 : 3000; /* each of a provider's passes is a system call */
    near = me->worker;
    far = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
    ep = join(near, far);
    scene(me);
    ucp_worker_destroy(far);
}

#define SCENE(name, ...)                 \
    static void name##_(role *me);       \
    TEST(name, TWO_WORKERS, __VA_ARGS__) \
    {                                    \
        play(me, name##_);               \
    }                                    \
    static void name##_(__attribute__((unused)) role *me)

static ucs_status_t seen_in_callback = UCS_INPROGRESS;

static ucp_request_param_t calling(ucp_send_nbx_callback_t callback)
{
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK, .cb.send = callback};
}

static void send_again(void *request, ucs_status_t status, void *arg)
{
    (void)request, (void)status, (void)arg;
    seen_in_callback = outcome(send_word(ep, TAG, &no_options));
}

SCENE(send_from_a_callback_of_a_forced_close_fails)
{
    ucp_request_param_t param = calling(send_again);
    void *sending = ucp_tag_send_nbx(ep, blank(LARGE), LARGE, TAG, &param);
    check_ok(outcome(ucp_ep_close_nbx(ep, &by_force)));
    check_status(outcome(sending), UCS_ERR_CANCELED);
    check_status(seen_in_callback, UCS_ERR_CANCELED);
}

static void close_in_order(void *request, ucs_status_t status, void *arg)
{
    (void)request, (void)status, (void)arg;
    ucp_request_free(ucp_ep_close_nbx(ep, &no_options));
}

SCENE(close_from_a_callback_spares_the_rest_of_its_batch)
{
    ucp_ep_h back = join(far, near);
    check_ok(outcome_in_time(send_word(ep, TAG, &no_options)));
    run_both();
    check_ok(outcome_in_time(ucp_ep_close_nbx(back, &no_options)));
    run_both();

    void *queued;
    while (!(queued = send_word(ep, TAG, &no_options)))
        continue;
    ucp_request_free(queued);
    ucp_request_param_t param = calling(close_in_order);
    ucp_request_release(send_word(ep, TAG, &param));
    transfer sending = start_send(ep, LARGE, TAG + 1);
    transfer receiving = post_receive(far, LARGE, TAG + 1, EXACT);
    repeat_until(!is_pending(sending.request) && !is_pending(receiving.request), run_both());
    finish_send(me, sending);
    finish_receive(me, receiving, LARGE, TAG + 1);
}

/* Whichever side is to move, its old link is full when the invitation comes. */
static void check_merge_behind_full_link(ucp_worker_h sender, ucp_worker_h receiver)
{
    const ucp_request_param_t at_once = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    ucp_ep_h out = join(sender, receiver), back = join(receiver, sender);
    ucp_request_free(send_word(out, TAG, &no_options));
    ucp_request_free(send_word(back, TAG, &no_options));
    run(receiver);
    while (!send_word(out, TAG, &at_once))
        continue;
    run(sender);

    void *last = send_word(out, TAG + 1, &no_options);
    bool completed = !last;
    void *receiving = ucp_tag_recv_nbx(receiver, blank(8), 8, TAG + 1, EXACT, &no_options);
    if (completed)
        repeat_until(!is_pending(receiving), run(receiver));
    check_ok(outcome_in_time(last));
    check_ok(outcome_in_time(receiving));
}

SCENE(completed_send_needs_no_progress_across_a_merge, .uncut = true)
{
    ucp_ep_h unused = join(far, near); /* keeps the two sides' endpoints in step */
    check(unused);
    check_merge_behind_full_link(near, far);
    check_merge_behind_full_link(far, near);
}

static int open_descriptors(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    check(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static ucs_status_t note_reply_endpoint(void *arg, const void *header, size_t header_length,
                                        void *data, size_t length, const ucp_am_recv_param_t *param)
{
    (void)header, (void)header_length, (void)data, (void)length;
    *(ucp_ep_h *)arg = param->reply_ep;
    return UCS_OK;
}

SCENE(reply_endpoints_keep_few_descriptors)
{
    static ucp_ep_h reply_ep;
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      .cb = note_reply_endpoint,
                                      .arg = &reply_ep};
    check_ok(ucp_worker_set_am_recv_handler(far, &handler));
    let_fabric_join(me);
    int before = open_descriptors();
    for (int round = 0; round < 30; round++) {
        ucp_ep_h client = join(near, far);
        check_ok(outcome_in_time(start_letter(client, 0, 0, 8, UCP_AM_SEND_FLAG_REPLY)));
        check_ok(outcome_in_time(ucp_ep_close_nbx(client, &no_options)));
        run_both();
    }
    repeat_until(open_descriptors() <= before + 2 * 8, run_both());

    check_ok(outcome_in_time(send_word(reply_ep, TAG, &no_options)));
    check_ok(outcome_in_time(ucp_tag_recv_nbx(near, blank(8), 8, TAG, EXACT, &no_options)));
}

static ucp_rkey_h key_for(role *me, ucp_mem_h handle, ucp_ep_h through)
{
    void *packed;
    size_t length;
    ucp_rkey_h key;
    check_ok(ucp_rkey_pack(me->context, handle, &packed, &length));
    check_ok(ucp_ep_rkey_unpack(through, packed, &key));
    ucp_rkey_buffer_release(packed);
    return key;
}

SCENE(worker_flush_reports_a_put_that_was_lost, .uncut = true)
{
    char *byte = blank(1);
    ucp_mem_h handle = map_memory(me, byte, 1, 0);
    ucp_rkey_h key = key_for(me, handle, ep);
    let_fabric_join(me);
    check_ok(outcome(ucp_put_nbx(ep, "x", 1, (uintptr_t)byte, key, &no_options)));
    ucp_worker_destroy(far);
    far = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
    run(near);
    check_equal(outcome_in_time(ucp_worker_flush_nbx(near, &no_options)) == UCS_OK, *byte == 'x');
    take_output();
    ucp_rkey_destroy(key);
    check_ok(ucp_mem_unmap(me->context, handle));
}

static void receive_again(void *request, ucs_status_t status, size_t length, void *arg)
{
    (void)request, (void)status, (void)arg;
    seen_in_callback = outcome(ucp_stream_recv_nbx(ep, blank(8), 8, &length, &no_options));
}

SCENE(stream_receive_posted_from_a_failure_fails_too)
{
    check_ok(outcome_in_time(send_word(ep, TAG, &no_options)));
    run_both();
    size_t length;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
                                 .cb.recv_stream = receive_again};
    void *receiving = ucp_stream_recv_nbx(ep, blank(8), 8, &length, &param);
    ucp_worker_destroy(far);
    far = create_worker(me->context, UCS_THREAD_MODE_SINGLE);
    check_status(outcome_in_time(receiving), UCS_ERR_ENDPOINT_TIMEOUT);
    check_status(seen_in_callback, UCS_ERR_ENDPOINT_TIMEOUT);
    if (me->variant->cuts) /* a peer whose goodbye is cut is reported as dead */
        take_output();
}

static void wait_in_callback(void *request, ucs_status_t status, void *arg)
{
    (void)request, (void)status, (void)arg;
    seen_in_callback = ucp_get(ep, blank(8), 8, 0, NULL);
}

SCENE(callback_that_would_wait_is_refused)
{
    ucp_request_param_t param = calling(wait_in_callback);
    void *sending = ucp_tag_send_sync_nbx(ep, blank(8), 8, TAG, &param);
    check_ok(outcome_in_time(ucp_tag_recv_nbx(far, blank(8), 8, TAG, EXACT, &no_options)));
    check_ok(outcome_in_time(sending));
    check_status(seen_in_callback, UCS_ERR_BUSY);
    check(strstr(take_output(), "cannot wait"));
}

TEST(old_key_does_not_unmap_a_new_region, .ranks = 1, .features = UCP_FEATURE_RMA)
{
    const size_t size = 1 << 20;
    ucp_mem_h handle = map_memory(me, NULL, size, UCP_MEM_MAP_ALLOCATE);
    ucp_mem_attr_t where = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    check_ok(ucp_mem_query(handle, &where));
    ucp_rkey_h key = key_for(me, handle, me->ep);
    check_ok(ucp_mem_unmap(me->context, handle));

    handle = map_memory(me, where.address, size, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED);
    memset(where.address, 7, size);
    ucp_rkey_destroy(key);
    check_equal(((volatile char *)where.address)[size - 1], 7);
    check_ok(ucp_mem_unmap(me->context, handle));
}

/* ucx-py's tests make no progress between the two. */
TEST(first_send_to_a_watched_worker_that_has_gone_fails, TWO_WORKERS, .peer_errors = true,
     .uncut = true)
{
    open_worker(me);
    exchange_addresses(me);
    ucp_ep_h watched = me->rank == SENDER ? connect_to(me, RECEIVER) : NULL;
    idle_barrier(me);
    if (me->rank == RECEIVER)
        shut_down(me);
    idle_barrier(me);
    if (me->rank == SENDER)
        check_status(outcome(send_word(watched, TAG, &no_options)), UCS_ERR_ENDPOINT_TIMEOUT);
}

/* No fixed pause will do: a guest's clock stands still while its processor is taken away. */
static void sleep_until_tick(void)
{
    struct timespec then, now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &then);
    for (now = then; now.tv_nsec == then.tv_nsec; clock_gettime(CLOCK_MONOTONIC_COARSE, &now))
        usleep(1000);
}

/* A worker that is spun looks around on only some passes, but the clock overrules that. */
SCENE(newcomer_is_heard_at_once_after_a_spin_and_a_pause)
{
    for (int extra = 0; extra < 8 && me->variant->shares_memory; extra++) {
        transfer receiving = post_receive(far, 0, TAG, EXACT);
        for (int pass = 0; pass < 20000 + 3 * extra; pass++)
            ucp_worker_progress(far);
        check_ok(outcome(ucp_tag_send_nbx(join(near, far), NULL, 0, TAG, &no_options)));
        sleep_until_tick();
        while (ucp_worker_progress(far))
            continue;
        check(!is_pending(receiving.request));
        finish_receive(me, receiving, 0, TAG);
    }
}

/* As Python's finalisers may. */
TEST(context_may_go_before_its_workers, TWO_WORKERS)
{
    ucp_context_h context = create_context(me->test->features);
    near = create_worker(context, UCS_THREAD_MODE_SINGLE);
    far = create_worker(context, UCS_THREAD_MODE_SINGLE);
    passes = 100;
    check_ok(outcome_in_time(send_word(join(near, far), TAG, &no_options)));
    run_both();
    ucp_cleanup(context);
    ucp_worker_destroy(near);
    ucp_worker_destroy(far);
}
