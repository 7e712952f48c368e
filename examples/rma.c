/*
 * Remote memory access: put, get and an atomic addition.
 *
 * A parent owns some memory and gives its child three things over a socket pair: its worker's
 * address, the memory's address, and a key. The child then uses the memory, and the parent takes
 * no part beyond calling progress.
 */
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <ucp/api/ucp.h>

typedef struct {
    uint64_t visits;
    char notice[32], note[32];
} board;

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

/* Drives the worker until the operation that returned `request` is complete. */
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

static void tell(int channel, const void *data, size_t length)
{
    check_system(send(channel, data, length, 0) > 0, "tell the visitor");
}

static void learn(int channel, void *data, size_t room)
{
    check_system(recv(channel, data, room, 0) > 0, "hear from the owner");
}

/* Any memory can be mapped. What UCP allocates is fastest, as peers on the host can share it. */
static board *allocate_board(ucp_context_h context, ucp_mem_h *region)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .length = sizeof(board),
                                   .flags = UCP_MEM_MAP_ALLOCATE};
    check(ucp_mem_map(context, &params, region), "allocate memory");
    ucp_mem_attr_t mapped = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    check(ucp_mem_query(*region, &mapped), "query the memory");
    return mapped.address;
}

static void invite(ucp_context_h context, ucp_worker_h worker, ucp_mem_h region, uint64_t base,
                   int channel)
{
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    check(ucp_worker_query(worker, &own), "query the address");
    tell(channel, own.address, own.address_length);
    ucp_worker_release_address(worker, own.address);

    tell(channel, &base, sizeof base);

    void *key;
    size_t length;
    check(ucp_rkey_pack(context, region, &key, &length), "pack the key");
    tell(channel, key, length);
    ucp_rkey_buffer_release(key);
}

static void run_owner(ucp_context_h context, ucp_worker_h worker, int channel)
{
    ucp_mem_h region;
    board *shared = allocate_board(context, &region);
    *shared = (board){.visits = 41, .notice = "welcome"};
    invite(context, worker, region, (uintptr_t)shared, channel);

    /* Over TCP, it is the owner's progress that serves the visitor. */
    int status;
    while (waitpid(-1, &status, WNOHANG) == 0)
        ucp_worker_progress(worker);
    check_system(status == 0, "the visitor");

    printf("owner: '%s', %" PRIu64 " visits\n", shared->note, shared->visits);
    check(ucp_mem_unmap(context, region), "free the memory");
}

static void visit(ucp_worker_h worker, ucp_ep_h endpoint, uint64_t base, ucp_rkey_h key)
{
    const ucp_request_param_t defaults = {0};
    board seen = {.note = "thank you"};

    void *get = ucp_get_nbx(endpoint, seen.notice, sizeof seen.notice,
                            base + offsetof(board, notice), key, &defaults);
    void *put = ucp_put_nbx(endpoint, seen.note, sizeof seen.note, base + offsetof(board, note),
                            key, &defaults);

    /* The datatype gives an atomic its width, and the reply buffer gets the earlier value. */
    const uint64_t one = 1;
    ucp_request_param_t fetching = {.op_attr_mask =
                                        UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                    .datatype = ucp_dt_make_contig(sizeof one),
                                    .reply_buffer = &seen.visits};
    void *add = ucp_atomic_op_nbx(endpoint, UCP_ATOMIC_OP_ADD, &one, 1,
                                  base + offsetof(board, visits), key, &fetching);

    check(finish(worker, get), "get");
    check(finish(worker, put), "put");
    check(finish(worker, add), "add");

    /* A finished put frees its buffer for reuse. Only a flush says that the data has arrived. */
    check(finish(worker, ucp_ep_flush_nbx(endpoint, &defaults)), "flush");
    printf("visitor: '%s', %" PRIu64 " visits before\n", seen.notice, seen.visits);
}

static void run_visitor(ucp_worker_h worker, int channel)
{
    char address[4096], packed_key[4096];
    uint64_t base;
    learn(channel, address, sizeof address);
    learn(channel, &base, sizeof base);
    learn(channel, packed_key, sizeof packed_key);

    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (ucp_address_t *)address};
    ucp_ep_h endpoint;
    ucp_rkey_h key;
    check(ucp_ep_create(worker, &params, &endpoint), "create an endpoint");
    check(ucp_ep_rkey_unpack(endpoint, packed_key, &key), "unpack the key");

    visit(worker, endpoint, base, key);

    ucp_rkey_destroy(key);
    check(finish(worker, ucp_ep_close_nbx(endpoint, &(ucp_request_param_t){0})), "close");
}

int main(void)
{
    int channel[2];
    check_system(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) == 0, "socketpair");
    pid_t child = fork();
    check_system(child >= 0, "fork");
    close(channel[child == 0]);

    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_RMA | UCP_FEATURE_AMO64};
    ucp_context_h context;
    ucp_worker_h worker;
    check(ucp_init(&params, NULL, &context), "create a context");
    check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker), "create a worker");

    if (child == 0)
        run_visitor(worker, channel[0]);
    else
        run_owner(context, worker, channel[1]);

    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return EXIT_SUCCESS;
}
