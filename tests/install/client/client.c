/* Sends itself a message, then prints it and the library that carried it. */
#include <ferrule/ferrule.h>
#include <ucp/api/ucp.h>

#include <stdlib.h>

static void check(ucs_status_t status)
{
    if (status != UCS_OK) {
        fprintf(stderr, "client: %s\n", ucs_status_string(status));
        exit(EXIT_FAILURE);
    }
}

static void finish(ucp_worker_h worker, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) {
        check(UCS_PTR_STATUS(request));
        return;
    }
    while (ucp_request_check_status(request) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    check(ucp_request_check_status(request));
    ucp_request_free(request);
}

static ucp_ep_h connect_to_self(ucp_worker_h worker)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    check(ucp_worker_query(worker, &attr));

    ucp_ep_h ep;
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = attr.address};
    check(ucp_ep_create(worker, &params, &ep));
    ucp_worker_release_address(worker, attr.address);
    return ep;
}

int main(void)
{
    ucp_context_h context;
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    check(ucp_init(&params, NULL, &context));

    ucp_worker_h worker;
    check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    ucp_ep_h ep = connect_to_self(worker);

    const ucp_request_param_t plain = {0};
    const char sent[] = "hello";
    char received[sizeof sent] = "";
    ucs_status_ptr_t receive = ucp_tag_recv_nbx(worker, received, sizeof received, 0, 0, &plain);
    finish(worker, ucp_tag_send_nbx(ep, sent, sizeof sent, 0, &plain));
    finish(worker, receive);
    printf("%s\n%s\n", received, ferrule_library_path());

    finish(worker, ucp_ep_close_nbx(ep, &plain));
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return EXIT_SUCCESS;
}
