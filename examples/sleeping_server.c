/*
 * A server that listens on a port, and uses no CPU while it waits.
 *
 * The parent listens on the loopback interface. Its child knows only the port: it connects, sends
 * a word on the endpoint's byte stream, reads it back in capitals, and hangs up.
 */
#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <ucp/api/ucp.h>

enum {
    WORD_SIZE = 16
};

static void check(ucs_status_t status, const char *what)
{
    if (status != UCS_OK) {
        fprintf(stderr, "%s: %s\n", what, ucs_status_string(status));
        exit(EXIT_FAILURE);
    }
}

static void check_system(int succeeded, const char *what)
{
    check(succeeded ? UCS_OK : UCS_ERR_IO_ERROR, what);
}

/*
 * Does some work or, if there is none, sleeps until there may be. The descriptor can as well join
 * an event loop. It is safe to sleep only once progress has found nothing and arming has succeeded.
 */
static void progress_or_sleep(ucp_worker_h worker)
{
    if (ucp_worker_progress(worker) > 0)
        return;
    ucs_status_t status = ucp_worker_arm(worker);
    if (status == UCS_ERR_BUSY)
        return;
    check(status, "arm the worker");

    struct pollfd event = {.events = POLLIN};
    check(ucp_worker_get_efd(worker, &event.fd), "get the descriptor");
    check_system(poll(&event, 1, -1) >= 0 || errno == EINTR, "poll");
}

/* Drives the worker until the operation that returned `request` is complete. */
static ucs_status_t finish(ucp_worker_h worker, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_STATUS(request);
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
        progress_or_sleep(worker);
    ucp_request_free(request);
    return status;
}

static void send_word(ucp_worker_h worker, ucp_ep_h endpoint, const char *word)
{
    void *request = ucp_stream_send_nbx(endpoint, word, WORD_SIZE, &(ucp_request_param_t){0});
    check(finish(worker, request), "send");
}

/* A stream keeps no boundaries, so without WAITALL a receive may bring only a part. */
static void receive_word(ucp_worker_h worker, ucp_ep_h endpoint, char *word)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = UCP_STREAM_RECV_FLAG_WAITALL};
    size_t length;
    void *request = ucp_stream_recv_nbx(endpoint, word, WORD_SIZE, &length, &param);
    check(finish(worker, request), "receive");
}

static void on_peer_gone(void *gone, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint, (void)status;
    *(bool *)gone = true;
}

/* With PEER error handling, a peer that closes or dies is reported, and its requests end. */
static ucp_ep_h create_endpoint(ucp_worker_h worker, ucp_ep_params_t params, bool *gone)
{
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = (ucp_err_handler_t){.cb = on_peer_gone, .arg = gone};
    ucp_ep_h endpoint;
    check(ucp_ep_create(worker, &params, &endpoint), "create an endpoint");
    return endpoint;
}

/* Every endpoint must be closed. One whose peer has gone cannot be flushed, so it takes force. */
static void close_endpoint(ucp_worker_h worker, ucp_ep_h endpoint, bool gone)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = gone ? UCP_EP_CLOSE_FLAG_FORCE : 0};
    check(finish(worker, ucp_ep_close_nbx(endpoint, &param)), "close the endpoint");
}

/* A request may be accepted later, outside the callback. A server for many would queue them. */
static void on_connection_request(ucp_conn_request_h request, void *caller)
{
    *(ucp_conn_request_h *)caller = request;
}

/* Port 0 asks for any free port, which is then written to `address`. */
static ucp_listener_h listen_at(ucp_worker_h worker, struct sockaddr_in *address,
                                ucp_conn_request_h *caller)
{
    ucp_listener_params_t params = {
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = {.addr = (struct sockaddr *)address, .addrlen = sizeof *address},
        .conn_handler = {.cb = on_connection_request, .arg = caller},
    };
    ucp_listener_h listener;
    check(ucp_listener_create(worker, &params, &listener), "listen");
    ucp_listener_attr_t bound = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    check(ucp_listener_query(listener, &bound), "query the port");
    memcpy(address, &bound.sockaddr, sizeof *address);
    return listener;
}

static void serve(ucp_worker_h worker, ucp_conn_request_h caller)
{
    bool gone = false;
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                              .conn_request = caller};
    ucp_ep_h endpoint = create_endpoint(worker, params, &gone);

    char word[WORD_SIZE];
    receive_word(worker, endpoint, word);
    for (int i = 0; i < WORD_SIZE; i++)
        word[i] = (char)toupper((unsigned char)word[i]);
    send_word(worker, endpoint, word);

    while (!gone)
        progress_or_sleep(worker);
    close_endpoint(worker, endpoint, gone);
}

static void run_server(ucp_worker_h worker, int channel)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    ucp_conn_request_h caller = NULL;
    ucp_listener_h listener = listen_at(worker, &address, &caller);
    check_system(write(channel, &address, sizeof address) > 0, "publish the port");

    while (!caller)
        progress_or_sleep(worker);
    serve(worker, caller);
    ucp_listener_destroy(listener);

    int status;
    check_system(wait(&status) > 0 && status == 0, "the client");
    puts("server: the client has gone");
}

static void run_client(ucp_worker_h worker, int channel)
{
    struct sockaddr_in address;
    check_system(read(channel, &address, sizeof address) > 0, "learn the port");

    bool gone = false;
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS,
        .sockaddr = {.addr = (struct sockaddr *)&address, .addrlen = sizeof address},
        .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
    };
    ucp_ep_h endpoint = create_endpoint(worker, params, &gone);

    char word[WORD_SIZE] = "wake up";
    send_word(worker, endpoint, word);
    receive_word(worker, endpoint, word);
    printf("client: %.*s\n", WORD_SIZE, word);
    close_endpoint(worker, endpoint, gone);
}

int main(void)
{
    int channel[2];
    check_system(pipe(channel) == 0, "pipe");
    pid_t child = fork();
    check_system(child >= 0, "fork");
    close(channel[child == 0]);

    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_STREAM | UCP_FEATURE_WAKEUP};
    ucp_context_h context;
    ucp_worker_h worker;
    check(ucp_init(&params, NULL, &context), "create a context");
    check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker), "create a worker");

    if (child == 0)
        run_client(worker, channel[0]);
    else
        run_server(worker, channel[1]);

    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return EXIT_SUCCESS;
}
