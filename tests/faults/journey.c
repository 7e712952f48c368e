#include "journey.h"

#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#include "interpose.h"
#include "process.h"

enum {
    SMALL = 100,
    MEDIUM = 20000,
    LARGE = 300000,
    PORT = 7000,
    MOST_REQUESTS = 16,
    PATIENCE_MS = 10000,
};

typedef struct {
    ucp_context_h context;
    ucp_worker_h worker;
    int wakeup;
    ucp_address_t *address;
    ucp_ep_h ep;
} side;

static const journey *route;
static fault *planned;
static unsigned calls, failures_left;
static unsigned unexplained; /* failed calls, of which each excuses one failed step */

static side sides[2], *const client = &sides[0], *server;
static ucp_listener_h listener;

/* The state of one attempt to connect and talk. */
static struct {
    uint64_t number;
    ucs_status_t trouble; /* the first failure */
    ucp_conn_request_h call;
    void *requests[MOST_REQUESTS];
    ucp_worker_h owners[MOST_REQUESTS];
    void *active_message;
    size_t active_length;
} attempt;

static char sent[LARGE], received[LARGE];
static const ucp_request_param_t plain;

static _Noreturn void give_up(int line, const char *why)
{
    fprintf(stderr, "%s:%d: %s\n", __FILE__, line, why);
    _exit(EXIT_FAILURE);
}

#define require(condition) ((condition) ? (void)0 : give_up(__LINE__, #condition " is false"))

/* Faults */

static bool strike(const char *function)
{
    if (route->missing && strcmp(function, route->missing) == 0)
        return true;
    if (strcmp(function, planned->function) != 0 || ++calls < planned->call || !failures_left)
        return false;
    failures_left--;
    unexplained++;
    return planned->struck = true;
}

static bool cause_was_logged(void)
{
    static char log[1 << 16];
    ssize_t length = pread(STDERR_FILENO, log, sizeof log - 1, 0);
    log[length > 0 ? length : 0] = '\0';
    return strstr(log, "Ferrule ERROR") || strstr(log, "Ferrule WARN");
}

/* Returns whether the step must be tried again, in which case the fault is over. */
static bool setback(int line, ucs_status_t status)
{
    if (status == UCS_OK)
        return false;
    if (!unexplained)
        give_up(line, ucs_status_string(status));
    if (!cause_was_logged())
        give_up(line, "it failed without saying why");
    failures_left = 0;
    unexplained--;
    return true;
}

#define insist(step)                  \
    while (setback(__LINE__, (step))) \
    continue

/* Waiting */

static void note(ucs_status_t status)
{
    if (attempt.trouble == UCS_OK && status != UCS_OK) {
        attempt.trouble = status;
        failures_left = 0;
    }
}

static void endpoint_failed(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    (void)arg, (void)ep;
    note(status);
}

/* Sleeps when idle, so that a fault that loses a wake-up is seen as a hang. */
static void progress(int line)
{
    struct pollfd wakeups[2];
    nfds_t count = 0;
    bool busy = false;
    for (side *at = client; at <= server; at++)
        busy |= ucp_worker_progress(at->worker) != 0;
    for (side *at = client; at <= server && !busy; at++) {
        busy = ucp_worker_arm(at->worker) != UCS_OK;
        wakeups[count++] = (struct pollfd){.fd = at->wakeup, .events = POLLIN};
    }
    if (busy)
        return;
    if (planned->struck) /* the engine is waiting for better times */
        failures_left = 0;
    if (poll(wakeups, count, PATIENCE_MS) == 0)
        give_up(line, "it hangs");
}

static void start(const side *by, ucs_status_ptr_t result)
{
    if (!UCS_PTR_IS_PTR(result)) {
        note(UCS_PTR_STATUS(result));
        return;
    }
    size_t slot = 0;
    while (attempt.requests[slot])
        require(++slot < MOST_REQUESTS);
    attempt.requests[slot] = result;
    attempt.owners[slot] = by->worker;
}

static unsigned count_unfinished(void)
{
    unsigned count = 0;
    for (size_t slot = 0; slot < MOST_REQUESTS; slot++) {
        void *request = attempt.requests[slot];
        if (request && ucp_request_check_status(request) == UCS_INPROGRESS) {
            count++;
        } else if (request) {
            note(ucp_request_check_status(request));
            ucp_request_free(request);
            attempt.requests[slot] = NULL;
        }
    }
    return count;
}

#define wait_until(condition)                         \
    while (!(condition) && attempt.trouble == UCS_OK) \
    progress(__LINE__)

static bool finish_all(int line)
{
    while (count_unfinished() && attempt.trouble == UCS_OK)
        progress(line);
    return attempt.trouble == UCS_OK;
}

#define finish() finish_all(__LINE__)

static bool arrived(int line, size_t length)
{
    if (!finish_all(line))
        return false;
    if (memcmp(received, sent, length) != 0)
        give_up(line, "wrong bytes arrived");
    memset(received, 0, length);
    return true;
}

/* Connecting */

static struct sockaddr_in listener_address(void)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(PORT), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static void called(ucp_conn_request_h request, void *arg)
{
    (void)arg;
    ucp_conn_request_attr_t attr = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR};
    require(ucp_conn_request_query(request, &attr) == UCS_OK);
    if (attempt.call)
        ucp_listener_reject(listener, attempt.call);
    attempt.call = request;
}

static ucs_status_t listen_for_calls(void)
{
    struct sockaddr_in address = listener_address();
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                  UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .sockaddr = {(struct sockaddr *)&address, sizeof address},
                                    .conn_handler.cb = called};
    return ucp_listener_create(server->worker, &params, &listener);
}

static ucs_status_t create_endpoint(side *at, ucp_ep_params_t params)
{
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.err_handler.cb = endpoint_failed;
    params.err_mode = route->approach >= BY_BOTH_AT_ONCE ? UCP_ERR_HANDLING_MODE_PEER
                                                         : UCP_ERR_HANDLING_MODE_NONE;
    return ucp_ep_create(at->worker, &params, &at->ep);
}

static bool connect_by_listener(void)
{
    struct sockaddr_in address = listener_address();
    ucp_ep_params_t call = {.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                            .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                            .sockaddr = {(struct sockaddr *)&address, sizeof address}};
    insist(listen_for_calls());
    insist(create_endpoint(client, call));
    wait_until(attempt.call);
    if (attempt.call)
        note(
            create_endpoint(server, (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                                                      .conn_request = attempt.call}));
    attempt.call = NULL;
    return attempt.trouble == UCS_OK;
}

static bool connect_by_address(void)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    for (side *at = client; at <= server; at++) {
        params.address = (at == client ? server : client)->address;
        insist(create_endpoint(at, params));
    }
    return true;
}

/* Talking. Each of these returns false at the first trouble. */

static bool send_tag(size_t length, bool synchronous, bool expected)
{
    ucp_tag_t tag = attempt.number;
    if (expected)
        start(server, ucp_tag_recv_nbx(server->worker, received, length, tag, UINT64_MAX, &plain));
    start(client, (synchronous ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx)(client->ep, sent, length,
                                                                           tag, &plain));
    if (!expected) {
        ucp_tag_recv_info_t info;
        wait_until(
            (count_unfinished(), ucp_tag_probe_nb(server->worker, tag, UINT64_MAX, 0, &info)));
        start(server, ucp_tag_recv_nbx(server->worker, received, length, tag, UINT64_MAX, &plain));
    }
    return arrived(__LINE__, length);
}

static ucs_status_t keep_message(void *arg, const void *header, size_t header_length, void *data,
                                 size_t length, const ucp_am_recv_param_t *param)
{
    (void)arg, (void)param;
    if (memcmp(header, sent, header_length) != 0 || attempt.trouble != UCS_OK)
        return UCS_OK; /* left over from the attempt that failed */
    attempt.active_message = data;
    attempt.active_length = length;
    return UCS_INPROGRESS;
}

static bool send_active_message(size_t length)
{
    start(client, ucp_am_send_nbx(client->ep, 0, sent, SMALL, sent, length, &plain));
    wait_until((count_unfinished(), attempt.active_message));
    if (!attempt.active_message)
        return false;
    require(attempt.active_length == length);
    start(server,
          ucp_am_recv_data_nbx(server->worker, attempt.active_message, received, length, &plain));
    attempt.active_message = NULL;
    return arrived(__LINE__, length);
}

static bool send_stream_back(size_t length)
{
    const ucp_request_param_t all = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_STREAM_RECV_FLAG_WAITALL};
    size_t got;
    start(server, ucp_stream_send_nbx(server->ep, sent, length, &plain));
    if (finish())
        start(client, ucp_stream_recv_nbx(client->ep, received, length, &got, &all));
    return arrived(__LINE__, length);
}

static bool access_memory(uint64_t address, ucp_rkey_h key)
{
    static const uint64_t nothing = 0;
    const ucp_request_param_t fetch = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE |
                                                       UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                       .datatype = ucp_dt_make_contig(sizeof nothing),
                                       .reply_buffer = received};
    start(client, ucp_put_nbx(client->ep, sent, MEDIUM, address, key, &plain));
    start(client, ucp_ep_flush_nbx(client->ep, &plain));
    if (finish())
        start(client, ucp_get_nbx(client->ep, received, MEDIUM, address, key, &plain));
    if (arrived(__LINE__, MEDIUM))
        start(client,
              ucp_atomic_op_nbx(client->ep, UCP_ATOMIC_OP_ADD, &nothing, 1, address, key, &fetch));
    start(client, ucp_worker_flush_nbx(client->worker, &plain));
    return arrived(__LINE__, sizeof nothing);
}

static bool share_memory(bool allocated)
{
    static uint64_t own[MEDIUM / sizeof(uint64_t)];
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .address = allocated ? NULL : own,
                                   .length = MEDIUM,
                                   .flags = allocated ? UCP_MEM_MAP_ALLOCATE : 0};
    ucp_mem_h region;
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    void *packed;
    size_t size;
    ucp_rkey_h key;
    insist(ucp_mem_map(server->context, &params, &region));
    insist(ucp_mem_query(region, &attr));
    insist(ucp_rkey_pack(server->context, region, &packed, &size));
    insist(ucp_ep_rkey_unpack(client->ep, packed, &key));
    bool worked = access_memory((uintptr_t)attr.address, key);
    ucp_rkey_destroy(key);
    ucp_rkey_buffer_release(packed);
    insist(ucp_mem_unmap(server->context, region));
    return worked;
}

static bool talk(void)
{
    return send_tag(SMALL, false, false) && send_tag(MEDIUM, true, false) &&
           send_tag(LARGE, false, true) && send_tag(LARGE, false, false) &&
           send_active_message(SMALL) && send_active_message(LARGE) && send_stream_back(MEDIUM) &&
           share_memory(false) && share_memory(true);
}

/* Whatever went wrong, closing by force must end every request. */
static void hang_up(bool force)
{
    const ucp_request_param_t how = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = force ? UCP_EP_CLOSE_FLAG_FORCE : 0};
    for (side *at = client; at <= server; at++) {
        if (at->ep)
            start(at, ucp_ep_close_nbx(at->ep, &how));
        at->ep = NULL;
    }
    for (size_t slot = 0; force && slot < MOST_REQUESTS; slot++) {
        if (attempt.requests[slot])
            ucp_request_cancel(attempt.owners[slot], attempt.requests[slot]);
    }
    while (count_unfinished())
        progress(__LINE__);
    if (attempt.call)
        ucp_listener_reject(listener, attempt.call);
    if (listener)
        ucp_listener_destroy(listener);
    listener = NULL;
}

/* One side may see the connection end before the other has had the turn in which it says why. */
static void await_cause(void)
{
    for (int turn = 0; turn < 100 && !cause_was_logged(); turn++) {
        for (side *at = client; at <= server; at++)
            ucp_worker_progress(at->worker);
        poll(NULL, 0, 1);
    }
}

static ucs_status_t converse(void)
{
    attempt = (__typeof__(attempt)){.number = attempt.number + 1};
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (char)(i % 251 + attempt.number);
    bool connected = route->approach == BY_LISTENER ? connect_by_listener() : connect_by_address();
    bool worked = connected && talk();
    if (!worked)
        await_cause();
    hang_up(!worked);
    return attempt.trouble;
}

/* Setting up */

static void open_side(side *at)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                                       UCP_FEATURE_RMA | UCP_FEATURE_AMO64 | UCP_FEATURE_WAKEUP};
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB,
                                      .flags = UCP_AM_FLAG_PERSISTENT_DATA,
                                      .cb = keep_message};
    ucp_config_t *config;
    size_t length;
    insist(ucp_config_read(NULL, NULL, &config));
    insist(ucp_config_modify(config, "TLS", route->transports));
    insist(ucp_init(&params, config, &at->context));
    ucp_config_release(config);
    insist(ucp_worker_create(at->context, &(ucp_worker_params_t){0}, &at->worker));
    insist(ucp_worker_get_efd(at->worker, &at->wakeup));
    insist(ucp_worker_set_am_recv_handler(at->worker, &handler));
    insist(ucp_worker_get_address(at->worker, &at->address, &length));
}

static void close_side(side *at)
{
    ucp_worker_release_address(at->worker, at->address);
    ucp_worker_destroy(at->worker);
    ucp_cleanup(at->context);
}

void travel(const journey *chosen_route, fault *chosen_fault)
{
    route = chosen_route;
    planned = chosen_fault;
    failures_left = 1 + planned->repeats;
    server = route->approach == TO_ITSELF ? client : &sides[1];
    for (size_t i = 0; i < sizeof route->settings / sizeof *route->settings; i++)
        require(!route->settings[i] || putenv((char *)route->settings[i]) == 0);
    unsigned descriptors = count_descriptors();
    should_fail = strike;

    for (side *at = client; at <= server; at++)
        open_side(at);
    insist(converse());
    if (planned->struck) { /* even a fault that went unnoticed must have left no damage */
        failures_left = 0;
        require(converse() == UCS_OK);
    }
    for (side *at = client; at <= server; at++)
        close_side(at);

    require(held.blocks == 0);
    require(held.mapped_bytes == 0);
    require(count_descriptors() == descriptors);
}
