/*
 * Tagged messages: start here.
 *
 * A parent gives its child its worker's address over a socket pair, where a real program would use
 * its launcher. The child sends two messages, and the parent picks them by tag in the other order.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <ucp/api/ucp.h>

enum {
    TAG_GREETING = 1,
    TAG_FAREWELL = 2,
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
 * An operation returns null if it is already done, an error, or a request. Nothing moves in the
 * background: a request completes inside ucp_worker_progress().
 */
static ucs_status_t finish(ucp_worker_h worker, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_STATUS(request);
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    ucp_request_free(request);
    return status;
}

/* An address is plain bytes, which may travel by any means. */
static void publish_address(ucp_worker_h worker, int channel)
{
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    check(ucp_worker_query(worker, &own), "query the address");
    check_system(send(channel, own.address, own.address_length, 0) > 0, "publish the address");
    ucp_worker_release_address(worker, own.address);
}

static ucp_ep_h connect_to_peer(ucp_worker_h worker, int channel)
{
    char address[4096];
    check_system(recv(channel, address, sizeof address, 0) > 0, "learn the address");

    /* UCP reads only the fields that the mask names. */
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (ucp_address_t *)address};
    ucp_ep_h endpoint;
    check(ucp_ep_create(worker, &params, &endpoint), "create an endpoint");
    return endpoint;
}

static void run_sender(ucp_worker_h worker, int channel)
{
    ucp_ep_h endpoint = connect_to_peer(worker, channel);

    /* Both are started before either is awaited, since a send may wait for its receive. */
    static const char hello[] = "hello", goodbye[] = "goodbye";
    const ucp_request_param_t defaults = {0};
    void *first = ucp_tag_send_nbx(endpoint, hello, strlen(hello), TAG_GREETING, &defaults);
    void *second = ucp_tag_send_nbx(endpoint, goodbye, strlen(goodbye), TAG_FAREWELL, &defaults);
    check(finish(worker, first), "send");
    check(finish(worker, second), "send");

    /* A finished send frees its buffer for reuse. Closing also waits for delivery. */
    check(finish(worker, ucp_ep_close_nbx(endpoint, &defaults)), "close the endpoint");
}

/* Receiving needs no endpoint: the worker matches messages from every peer. */
static void receive(ucp_worker_h worker, ucp_tag_t tag)
{
    char text[64] = "";
    const ucp_tag_t all_bits = ~(ucp_tag_t)0;
    void *request =
        ucp_tag_recv_nbx(worker, text, sizeof text - 1, tag, all_bits, &(ucp_request_param_t){0});
    check(finish(worker, request), "receive");
    printf("tag %d: %s\n", (int)tag, text);
}

static void run_receiver(ucp_worker_h worker, int channel)
{
    publish_address(worker, channel);
    receive(worker, TAG_FAREWELL);
    receive(worker, TAG_GREETING);

    /* The sender's close may need this worker, so it keeps going until the sender has ended. */
    int status;
    while (waitpid(-1, &status, WNOHANG) == 0)
        ucp_worker_progress(worker);
    check_system(status == 0, "the sender");
}

int main(void)
{
    int channel[2];
    check_system(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) == 0, "socketpair");
    pid_t child = fork();
    check_system(child >= 0, "fork");
    close(channel[child == 0]);

    /* A context holds the settings and features. A worker holds connections and queues. */
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context;
    ucp_worker_h worker;
    check(ucp_init(&params, NULL, &context), "create a context");
    check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker), "create a worker");

    if (child == 0)
        run_sender(worker, channel[0]);
    else
        run_receiver(worker, channel[1]);

    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return EXIT_SUCCESS;
}
