/* The call sequences of Realm, ucx-py and NIXL, and clients built against other versions. */
#include "inbox.h"
#include "server.h"
#include "sleep.h"
#include "window.h"

#include <stdlib.h>
#include <string.h>

static ucp_context_h configure(uint64_t features, const char *const settings[][2], size_t count)
{
    ucp_config_t *config;
    check_ok(ucp_config_read(NULL, NULL, &config));
    for (size_t i = 0; i < count; i++) {
        note("%s", settings[i][0]);
        check_ok(ucp_config_modify(config, settings[i][0], settings[i][1]));
    }
    note("configured");
    ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
        .features = features,
        .mt_workers_shared = 1,
    };
    ucp_context_h context;
    check_ok(ucp_init(&params, config, &context));
    ucp_config_release(config);
    return context;
}

/* Realm sends from one worker to another that has no endpoints, in requests of its own. */

enum {
    REALM_ID = 1,
    REALM_MESSAGES = 200,
    REALM_IMMEDIATE = 2048
};

typedef struct {
    uint64_t sequence;
    uint64_t destination; /* an address at the receiver, or zero */
} realm_header;

typedef struct {
    ucp_worker_h sender, receiver;
    size_t request_size, outstanding, received, kept_count;
    void *kept[REALM_MESSAGES];
} realm;

static size_t realm_size(uint64_t sequence)
{
    return 1 + sequence * 997 % (sequence % 4 ? REALM_IMMEDIATE : MEDIUM);
}

static ucp_request_param_t realm_request(realm *net)
{
    char *block = malloc(net->request_size + 1);
    check(block);
    return (ucp_request_param_t){
        .op_attr_mask =
            UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .request = block + net->request_size,
        .user_data = net,
    };
}

static void realm_done(void *request, ucs_status_t status, void *user_data)
{
    realm *net = user_data;
    check_ok(status);
    free((char *)request - net->request_size);
    net->outstanding--;
}

static void realm_fetched(void *request, ucs_status_t status, size_t length, void *user_data)
{
    check(length > 0);
    realm_done(request, status, user_data);
}

static void realm_track(realm *net, void *request, ucs_status_ptr_t result)
{
    if (result != request)
        realm_done(request, UCS_PTR_STATUS(result), net);
}

static ucs_status_t realm_handler(void *arg, const void *raw_header, size_t header_length,
                                  void *data, size_t length, const ucp_am_recv_param_t *param)
{
    realm *net = arg;
    realm_header header;
    check_equal(header_length, sizeof header);
    memcpy(&header, raw_header, sizeof header);
    check_equal(length, realm_size(header.sequence));
    check_equal(header.destination != 0, (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0);
    check_equal(header.sequence, net->received++);

    if (header.destination) {
        ucp_request_param_t options = realm_request(net);
        options.cb.recv_am = realm_fetched;
        net->outstanding++;
        realm_track(net, options.request,
                    ucp_am_recv_data_nbx(net->receiver, data, (void *)header.destination, length,
                                         &options));
        return UCS_INPROGRESS;
    }
    check_equal((uintptr_t)data % 8, 0);
    check_pattern(data, length, header.sequence);
    if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA))
        return UCS_OK;
    net->kept[net->kept_count++] = data;
    return UCS_INPROGRESS;
}

static void realm_send(realm *net, ucp_ep_h ep, realm_header header)
{
    size_t size = realm_size(header.sequence);
    const void *data = pattern(size, header.sequence);
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL,
        .flags = UCP_AM_SEND_FLAG_COPY_HEADER |
                 (header.destination ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER),
    };
    if (!header.destination && size <= REALM_IMMEDIATE &&
        ucp_am_send_nbx(ep, REALM_ID, &header, sizeof header, data, size, &param) == NULL)
        return;

    uint32_t flags = param.flags;
    param = realm_request(net);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    param.flags = flags;
    param.cb.send = realm_done;
    net->outstanding++;
    realm_track(net, param.request,
                ucp_am_send_nbx(ep, REALM_ID, &header, sizeof header, data, size, &param));
}

static void realm_start(role *me, realm *net)
{
    static const char *const settings[][2] = {{"IB_SEG_SIZE", "8192"}, {"ZCOPY_THRESH", "2048"}};
    me->context = configure(UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP, settings,
                            LENGTH(settings));
    ucp_worker_params_t params = {
        .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT,
        .thread_mode = UCS_THREAD_MODE_SERIALIZED,
        .am_alignment = 8,
    };
    check_ok(ucp_worker_create(me->context, &params, &me->worker));
    *net = (realm){.receiver = me->worker,
                   .sender = create_worker(me->context, UCS_THREAD_MODE_MULTI),
                   .request_size = library_request_size(me->context)};
    set_handler(me, REALM_ID, 0, realm_handler, net);
    exchange_addresses(me);
}

TEST(realm, .apart = true, .bare = true)
{
    realm net;
    realm_start(me, &net);
    ucp_ep_h ep = create_endpoint(net.sender, me->addresses[me->peer]);
    ucp_mem_h segment = map_memory(me, NULL, REALM_MESSAGES * MEDIUM, UCP_MEM_MAP_ALLOCATE);
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    check_ok(ucp_mem_query(segment, &attr));
    tell_value(me, me->peer, (uintptr_t)attr.address);
    uint64_t remote = hear_value(me, me->peer);

    for (uint64_t i = 0; i < REALM_MESSAGES; i++)
        realm_send(&net, ep, (realm_header){i, i % 3 ? 0 : remote + i * MEDIUM});
    while (net.received < REALM_MESSAGES || net.outstanding > 0)
        rest(ucp_worker_progress(net.sender) + ucp_worker_progress(net.receiver) > 0);
    tell_value(me, me->peer, 0);
    while (!has_news(me, me->peer))
        rest(ucp_worker_progress(net.sender) + ucp_worker_progress(net.receiver) > 0);
    hear_value(me, me->peer);

    for (uint64_t i = 0; i < REALM_MESSAGES; i += 3)
        check_pattern((char *)attr.address + i * MEDIUM, realm_size(i), i);
    for (size_t i = 0; i < net.kept_count; i++)
        ucp_am_data_release(net.receiver, net.kept[i]);
    check_transport(ep, me->variant->transport);
    idle_barrier(me);
    check_ok(ucp_mem_unmap(me->context, segment));
    ucp_worker_destroy(net.sender);
    shut_down(me);
}

/* ucx-py uses the older calls, keeps its state in the request, and sleeps between them. */

typedef struct {
    bool finished;
    ucs_status_t status;
    size_t length;
} future;

static void clear_future(void *request)
{
    *(future *)request = (future){0};
}

static void resolve_stream(void *request, ucs_status_t status, size_t length)
{
    check(!((future *)request)->finished);
    *(future *)request = (future){true, status, length};
}

static void resolve_send(void *request, ucs_status_t status)
{
    resolve_stream(request, status, 0);
}

static void resolve_receive(void *request, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    resolve_stream(request, status, status == UCS_OK ? info->length : 0);
}

static future await_future(role *me, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        return (future){true, UCS_PTR_STATUS(request), 0};
    sleep_until(me, ((future *)request)->finished);
    future result = *(future *)request;
    clear_future(request);
    ucp_request_free(request);
    return result;
}

/* The server speaks first. */
static void exchange_peer_info(role *me)
{
    enum {
        INFO = 24
    };
    for (int speaker = SERVER; speaker >= CLIENT; speaker--) {
        void *info = pattern(INFO, me->rank);
        size_t length;
        void *request = me->rank == speaker
                            ? ucp_stream_send_nb(me->ep, info, INFO, BYTES, resolve_send, 0)
                            : ucp_stream_recv_nb(me->ep, info, INFO, BYTES, resolve_stream, &length,
                                                 UCP_STREAM_RECV_FLAG_WAITALL);
        check_ok(await_future(me, request).status);
        check_pattern(info, INFO, speaker);
    }
}

static void echo_by_tag(role *me, size_t size)
{
    for (int speaker = CLIENT; speaker <= SERVER; speaker++) {
        void *data = pattern(size, me->rank);
        bool speaking = me->rank == speaker;
        future result = await_future(
            me, speaking
                    ? ucp_tag_send_nb(me->ep, data, size, BYTES, TAG, resolve_send)
                    : ucp_tag_recv_nb(me->worker, data, size, BYTES, TAG, EXACT, resolve_receive));
        check_ok(result.status);
        check_equal(result.length, speaking ? 0 : size);
        check_pattern(data, size, speaker);
    }
}

#define UCX_PY                                                                             \
    .features = (UCP_FEATURE_TAG | UCP_FEATURE_STREAM | UCP_FEATURE_AM | UCP_FEATURE_RMA | \
                 UCP_FEATURE_WAKEUP),                                                      \
    .thread_mode = UCS_THREAD_MODE_MULTI, .request_size = sizeof(future),                  \
    .request_init = clear_future, .peer_errors = true

TEST(ucx_py_connection, UCX_PY, .apart = true, .unconnected = true,
     .settings = {"UCX_MEMTYPE_CACHE=n", "UCX_RNDV_THRESH=8192", "UCX_RNDV_FRAG_MEM_TYPE=cuda",
                  "UCX_MAX_RNDV_RAILS=1"})
{
    connect_through_listener(me);
    exchange_peer_info(me);
    for (size_t i = 0; i < TYPICAL_SIZES; i++)
        echo_by_tag(me, typical_sizes[i]);
    if (me->rank == CLIENT) {
        await(me, ucp_ep_close_nb(me->ep, UCP_EP_CLOSE_MODE_FLUSH));
        me->ep = NULL;
        return;
    }
    future *waiting = ucp_tag_recv_nb(me->worker, NULL, 0, BYTES, TAG, EXACT, resolve_receive);
    sleep_until(me, me->failure.calls > 0);
    check_is_disconnection(me->failure.status);
    ucp_request_cancel(me->worker, waiting);
    check(waiting->finished);
    check_status(await_future(me, waiting).status, UCS_ERR_CANCELED);
}

TEST(ucx_py_learns_that_an_idle_peer_has_gone, UCX_PY, .apart = true, .unconnected = true,
     .settings = {"UCX_KEEPALIVE_INTERVAL=100ms"})
{
    if (me->rank == SERVER) {
        barrier(me);
        shut_down(me);
        return;
    }
    me->ep = connect_to(me, SERVER);
    check_ok(await_future(me, ucp_ep_flush_nb(me->ep, 0, resolve_send)).status);
    barrier(me);
    sleep_until(me, me->failure.calls > 0);
    void *request = ucp_tag_send_nb(me->ep, NULL, 0, BYTES, TAG, resolve_send);
    check_status(await_future(me, request).status, UCS_ERR_ENDPOINT_TIMEOUT);
}

TEST(ucx_py_connects_to_a_dead_address, UCX_PY, .apart = true, .unconnected = true)
{
    if (me->rank == SERVER)
        shut_down(me);
    idle_barrier(me);
    if (me->rank == SERVER)
        return;

    ucp_ep_params_t params = client_params(me, 0, &me->failure);
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                        UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.address = me->addresses[SERVER];
    ucs_status_t status = ucp_ep_create(me->worker, &params, &me->ep);
    if (status == UCS_OK) {
        sleep_until(me, me->failure.calls > 0);
        status = me->failure.status;
    }
    if (status != UCS_ERR_UNREACHABLE)
        check_status(status, UCS_ERR_ENDPOINT_TIMEOUT);
    take_output();
}

/* One line that is not KEY=value makes ucx-py's initialisation throw. */
TEST(ucx_py_parses_the_configuration, .ranks = 1, .bare = true,
     .settings = {"UCX_TLS=^tcp,sm", "UCX_SEG_SIZE=2M"})
{
    ucp_config_t *config;
    check_ok(ucp_config_read(NULL, NULL, &config));
    printout output;
    ucp_config_print(config, begin_printout(&output), NULL, UCS_CONFIG_PRINT_CONFIG);
    ucp_config_release(config);
    char *text = end_printout(&output);
    check_contains(text, "UCX_TLS=^tcp,sm\n");
    check_contains(text, "UCX_SEG_SIZE=2M\n");
    while (text && *text) {
        const char *line = strsep(&text, "\n");
        note("%s", line);
        check(strncmp(line, "UCX_", 4) == 0);
        check(strchr(line, '=') && strchr(line, '=') == strrchr(line, '='));
    }
}

/* NIXL posts a batch, frees all its requests, and notifies by an active message with no fence. */

enum {
    NIXL_BATCH = 64,
    NIXL_BLOCK = 40000
};

typedef struct {
    const window *memory;
    uint64_t notifications;
} nixl_target;

static ucs_status_t nixl_notified(void *arg, const void *header, size_t header_length, void *data,
                                  size_t length, const ucp_am_recv_param_t *param)
{
    (void)header;
    nixl_target *target = arg;
    check(header_length == 0 && !(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV));
    check_pattern(data, length, length);
    check_pattern(target->memory->local, NIXL_BATCH * NIXL_BLOCK, target->notifications++);
    return UCS_OK;
}

static void nixl_write(role *me, const window *memory, uint64_t round)
{
    const ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FLAG_MULTI_SEND,
        .memh = memory->handle,
    };
    fill_pattern(memory->local, NIXL_BATCH * NIXL_BLOCK, round);
    for (size_t offset = 0; offset < NIXL_BATCH * NIXL_BLOCK; offset += NIXL_BLOCK)
        abandon(ucp_put_nbx(me->ep, (char *)memory->local + offset, NIXL_BLOCK,
                            memory->remote + offset, memory->rkey, &param));
    if (round % 2)
        flush_endpoint(me);
    await(me, start_letter(me->ep, 0, 0, typical_sizes[round], UCP_AM_SEND_FLAG_EAGER));
    flush_endpoint(me);
}

TEST(nixl, .apart = true, .bare = true, .peer_errors = true)
{
    static const char *const settings[][2] = {
        {"RNDV_THRESH", "inf"}, {"MAX_RMA_RAILS", "2"}, {"ADDRESS_VERSION", "v2"}};
    me->context = configure(REMOTE_MEMORY | UCP_FEATURE_AM, settings, LENGTH(settings));
    me->worker = create_worker(me->context, UCS_THREAD_MODE_SERIALIZED);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);

    window memory = open_window(me, USER_MEMORY, NIXL_BATCH * NIXL_BLOCK);
    nixl_target target = {.memory = &memory};
    set_handler(me, 0, 0, nixl_notified, &target);
    for (uint64_t round = 0; round < TYPICAL_SIZES; round++) {
        barrier(me);
        if (me->rank == ORIGIN)
            nixl_write(me, &memory, round);
        else
            progress_until(me, target.notifications > round);
    }
    close_window(me, &memory);
    abandon(ucp_ep_close_nbx(me->ep, &no_options));
    me->ep = NULL;
    settle(me);
}

static ucs_status_t init_as(unsigned major, unsigned minor, uint64_t features, role *me)
{
    const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
    return ucp_init_version(major, minor, &params, NULL, &me->context);
}

static void check_version_message(const char *client_version)
{
    const char *message = take_output();
    check_contains(message, client_version);
    check_contains(message, "1.22");
    check_contains(message, "/libucp.so");
    check(strchr(message, '\n') == strrchr(message, '\n'));
}

TEST(newer_client_works_until_it_asks_for_something_unknown, .ranks = 1, .bare = true)
{
    check_ok(init_as(1, 40, UCP_FEATURE_TAG, me));
    shut_down(me);
    check_text(take_output(), "");
    check(init_as(1, 40, UCP_FEATURE_TAG | UCS_BIT(30), me) != UCS_OK);
    check_version_message("1.40");
}

TEST(another_major_version_is_refused, .ranks = 1, .bare = true)
{
    check(init_as(2, 3, UCP_FEATURE_TAG, me) != UCS_OK);
    check_version_message("2.3");
}
