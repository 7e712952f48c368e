/*
 * Linked to UCX itself: takes an address or a key from a file, and succeeds if UCX returns an error
 * for it and then still carries a message and shuts down.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

static ucp_worker_h worker;

static void require(bool condition, const char *complaint)
{
    if (condition)
        return;
    fprintf(stderr, "%s\n", complaint);
    _exit(EXIT_FAILURE);
}

static ucs_status_t connect_to(const void *address, ucp_ep_h *ep)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    return ucp_ep_create(worker, &params, ep);
}

static void await(ucs_status_ptr_t request)
{
    ucs_status_t status = UCS_PTR_STATUS(request);
    if (UCS_PTR_IS_PTR(request)) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
            if (!ucp_worker_progress(worker))
                usleep(100);
        ucp_request_free(request);
    }
    require(status == UCS_OK, "an operation has failed");
}

static void send_to_self(ucp_ep_h ep)
{
    const ucp_request_param_t no_options = {0};
    uint64_t sent = 42, received = 0;
    void *receive = ucp_tag_recv_nbx(worker, &received, sizeof received, 0, 0, &no_options);
    await(ucp_tag_send_nbx(ep, &sent, sizeof sent, 0, &no_options));
    await(receive);
    require(received == sent, "the message is wrong");
}

int main(int argc, char **argv)
{
    static char bytes[4096];
    alarm(20);
    require(argc == 3, "Usage: ucx_reader address|key FILE");
    FILE *file = fopen(argv[2], "rbe");
    require(file && fread(bytes, 1, sizeof bytes, file) > 0, "cannot read the file");
    fclose(file);

    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                             .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
    ucp_context_h context;
    ucp_address_t *own = NULL;
    size_t length = 0;
    ucp_ep_h self = NULL, ep;
    require(ucp_init(&features, NULL, &context) == UCS_OK &&
                ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK &&
                ucp_worker_get_address(worker, &own, &length) == UCS_OK &&
                connect_to(own, &self) == UCS_OK,
            "UCX cannot start");
    require(length < 4 || memcmp(own, "\0FRL", 4) != 0, "this is Ferrule, not UCX");

    ucp_rkey_h key;
    if (strcmp(argv[1], "address") == 0)
        require(connect_to(bytes, &ep) != UCS_OK, "UCX has accepted the address");
    else
        require(ucp_ep_rkey_unpack(self, bytes, &key) != UCS_OK, "UCX has accepted the key");

    send_to_self(self);
    await(ucp_ep_close_nbx(self, &(ucp_request_param_t){0}));
    ucp_worker_release_address(worker, own);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return EXIT_SUCCESS;
}
