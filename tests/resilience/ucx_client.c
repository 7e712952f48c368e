/* Linked to UCX itself: calls a loopback port, and succeeds if it is told that the call failed. */
#include <netinet/in.h>
#include <stdbool.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

static void note_failure(void *failed, ucp_ep_h ep, ucs_status_t status)
{
    (void)ep, (void)status;
    *(bool *)failed = true;
}

int main(int argc, char **argv)
{
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context;
    ucp_worker_h worker;
    if (argc != 2 || ucp_init(&features, NULL, &context) != UCS_OK ||
        ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) != UCS_OK)
        return EXIT_FAILURE;

    bool failed = false;
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)strtol(argv[1], NULL, 10)),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
                      UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
        .sockaddr = {(struct sockaddr *)&address, sizeof address},
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {note_failure, &failed},
    };
    ucp_ep_h ep;
    if (ucp_ep_create(worker, &params, &ep) != UCS_OK)
        return EXIT_FAILURE;
    alarm(10);
    while (!failed)
        if (!ucp_worker_progress(worker))
            usleep(100);
    _exit(EXIT_SUCCESS);
}
