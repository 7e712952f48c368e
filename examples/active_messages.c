/*
 * Active messages: a remote procedure call.
 *
 * No receive is posted. A message names a handler, which runs inside the receiver's progress call.
 * Here a client has a server add up a short array and a long one. Both are workers in one process;
 * tags.c shows how an address reaches another.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <ucp/api/ucp.h>

enum {
    AM_QUESTION,
    AM_ANSWER,
};

/* What the server keeps about a question while its numbers arrive. */
typedef struct {
    ucp_ep_h asker;
    long sum;
    size_t count;
    int numbers[];
} question;

typedef struct {
    bool arrived;
    long sum;
} answer;

static ucp_worker_h client, server;

static void check(ucs_status_t status, const char *what)
{
    if (status != UCS_OK) {
        fprintf(stderr, "%s: %s\n", what, ucs_status_string(status));
        exit(EXIT_FAILURE);
    }
}

static void progress(void)
{
    ucp_worker_progress(client);
    ucp_worker_progress(server);
}

static void finish(ucs_status_ptr_t request, const char *what)
{
    ucs_status_t status = UCS_PTR_STATUS(request);
    if (UCS_PTR_IS_PTR(request)) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
            progress();
        ucp_request_free(request);
    }
    check(status, what);
}

/* A callback must not wait, so the server's steps are chained, each to the end of the last. */
static void on_answer_sent(void *request, ucs_status_t status, void *asked)
{
    check(status, "answer");
    ucp_request_free(request);
    free(asked);
}

static void send_answer(question *asked)
{
    for (size_t i = 0; i < asked->count; i++)
        asked->sum += asked->numbers[i];

    /* NO_IMM_CMPL has the callback run even if the send is done at once. */
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA |
                                                 UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                 .cb.send = on_answer_sent,
                                 .user_data = asked};
    void *request =
        ucp_am_send_nbx(asked->asker, AM_ANSWER, &asked->sum, sizeof asked->sum, NULL, 0, &param);
    if (UCS_PTR_IS_ERR(request))
        check(UCS_PTR_STATUS(request), "answer");
}

static void on_numbers_fetched(void *request, ucs_status_t status, size_t length, void *asked)
{
    (void)length;
    check(status, "fetch");
    ucp_request_free(request);
    send_answer(asked);
}

static ucs_status_t on_question(void *arg, const void *header, size_t header_length, void *data,
                                size_t length, const ucp_am_recv_param_t *message)
{
    (void)arg, (void)header, (void)header_length;
    question *asked = malloc(sizeof *asked + length);
    if (!asked)
        check(UCS_ERR_NO_MEMORY, "keep a question");
    *asked = (question){.asker = message->reply_ep, .count = length / sizeof(int)};

    /* A short message comes with its data, which lasts until this handler returns. */
    if (!(message->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        memcpy(asked->numbers, data, length);
        send_answer(asked);
        return UCS_OK; // NOLINT(clang-analyzer-unix.Malloc): on_answer_sent() frees it
    }

    /* For a long one, `data` is only a ticket, with which the receiver says where to put it. */
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA |
                                                 UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                 .cb.recv_am = on_numbers_fetched,
                                 .user_data = asked};
    void *request = ucp_am_recv_data_nbx(server, data, asked->numbers, length, &param);
    if (UCS_PTR_IS_ERR(request))
        check(UCS_PTR_STATUS(request), "fetch");
    return UCS_INPROGRESS;
}

/* A header always comes with its message, which suits a small answer. It may be unaligned. */
static ucs_status_t on_answer(void *arg, const void *header, size_t header_length, void *data,
                              size_t length, const ucp_am_recv_param_t *message)
{
    (void)header_length, (void)data, (void)length, (void)message;
    answer *awaited = arg;
    memcpy(&awaited->sum, header, sizeof awaited->sum);
    awaited->arrived = true;
    return UCS_OK;
}

static ucp_worker_h create_worker(ucp_context_h context, unsigned id,
                                  ucp_am_recv_callback_t handler, void *arg)
{
    ucp_worker_h worker;
    check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker), "create a worker");
    ucp_am_handler_param_t param = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                  UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                  UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                    .id = id,
                                    .cb = handler,
                                    .arg = arg};
    check(ucp_worker_set_am_recv_handler(worker, &param), "set a handler");
    return worker;
}

static ucp_ep_h connect_to_server(void)
{
    ucp_worker_attr_t remote = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    check(ucp_worker_query(server, &remote), "query the address");
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = remote.address};
    ucp_ep_h endpoint;
    check(ucp_ep_create(client, &params, &endpoint), "create an endpoint");
    ucp_worker_release_address(server, remote.address);
    return endpoint;
}

static void ask(ucp_ep_h endpoint, const int *numbers, size_t count, answer *awaited)
{
    /* REPLY gives the handler an endpoint back to this worker. */
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = UCP_AM_SEND_FLAG_REPLY};
    size_t length = count * sizeof *numbers;
    awaited->arrived = false;
    finish(ucp_am_send_nbx(endpoint, AM_QUESTION, NULL, 0, numbers, length, &param), "ask");
    while (!awaited->arrived)
        progress();
    printf("1 + ... + %zu = %ld\n", count, awaited->sum);
}

int main(void)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_AM};
    ucp_context_h context;
    check(ucp_init(&params, NULL, &context), "create a context");

    answer awaited;
    server = create_worker(context, AM_QUESTION, on_question, NULL);
    client = create_worker(context, AM_ANSWER, on_answer, &awaited);
    ucp_ep_h endpoint = connect_to_server();

    enum {
        COUNT = 1000000
    };
    static int numbers[COUNT];
    for (int i = 0; i < COUNT; i++)
        numbers[i] = i + 1;
    ask(endpoint, numbers, 10, &awaited);
    ask(endpoint, numbers, COUNT, &awaited);

    finish(ucp_ep_close_nbx(endpoint, &(ucp_request_param_t){0}), "close the endpoint");
    ucp_worker_destroy(client);
    ucp_worker_destroy(server);
    ucp_cleanup(context);
    return EXIT_SUCCESS;
}
