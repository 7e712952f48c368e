/*
 * A process with one worker, which does as its standard input says and answers each line with one.
 * No command waits for a peer. Between commands it behaves as the last `mode` said.
 * support.py's Actor lists the commands.
 */
#include <ucp/api/ucp.h>

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    BUFFER_SIZE = 16 << 20,
    ENDPOINT_LIMIT = 1024,
    BLOB_SIZE = 4096,
    POLLS_PER_COMMAND = 64,
};

#define PAYLOAD "private-payload!"

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h endpoints[ENDPOINT_LIMIT];
static ucp_rkey_h keys[ENDPOINT_LIMIT];
static uint64_t windows[ENDPOINT_LIMIT];
static size_t endpoint_count;
static char outgoing[BUFFER_SIZE], incoming[BUFFER_SIZE];
static long pending, failed;
static char mode[16] = "sleep";
static ucp_tag_t probed_tag, probed_mask;

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "actor: %s failed\n", what);
    _exit(EXIT_FAILURE);
}

#define CHECK(call) require((call) == UCS_OK, #call)

/* The words of the current command */

static const char *word(void)
{
    const char *next = strtok(NULL, " \n");
    require(next, "reading an argument");
    return next;
}

static uint64_t number(void)
{
    return strtoull(word(), NULL, 0);
}

static size_t number_below(size_t limit)
{
    uint64_t value = number();
    require(value < limit, "a range check");
    return value;
}

static void *blob(void)
{
    static unsigned char bytes[BLOB_SIZE];
    const char *digits = word();
    for (size_t i = 0; i < sizeof bytes && i < strlen(digits) / 2; i++)
        bytes[i] = (unsigned char)strtoul((char[]){digits[2 * i], digits[2 * i + 1], 0}, NULL, 16);
    return bytes;
}

static void print_blob(const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        printf("%02x", ((const unsigned char *)bytes)[i]);
}

/* Operations */

static void on_done(void *request, ucs_status_t status, void *unused)
{
    (void)unused;
    pending--;
    failed += status != UCS_OK;
    ucp_request_free(request);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                        void *unused)
{
    (void)info;
    on_done(request, status, unused);
}

static void on_failure(void *unused, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)unused, (void)endpoint, (void)status;
}

static const ucp_request_param_t sending = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
                                            .cb.send = on_done};
static const ucp_request_param_t receiving = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
                                              .cb.recv = on_received};

static void track(ucs_status_ptr_t request)
{
    pending += UCS_PTR_IS_PTR(request);
    failed += UCS_PTR_IS_ERR(request);
}

static void do_address(void)
{
    ucp_address_t *address;
    size_t length;
    CHECK(ucp_worker_get_address(worker, &address, &length));
    print_blob(address, length);
    ucp_worker_release_address(worker, address);
}

static void do_connect(void)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .address = blob(),
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                              .err_handler.cb = on_failure};
    require(endpoint_count < ENDPOINT_LIMIT, "making room for an endpoint");
    CHECK(ucp_ep_create(worker, &params, &endpoints[endpoint_count]));
    printf("%zu", endpoint_count++);
}

static void send_with(__typeof__(ucp_tag_send_nbx) *send)
{
    ucp_ep_h endpoint = endpoints[number_below(endpoint_count)];
    ucp_tag_t tag = number();
    size_t length = number_below(BUFFER_SIZE + 1);
    for (uint64_t count = number(); count; count--)
        track(send(endpoint, outgoing, length, tag, &sending));
}

static void do_send(void)
{
    send_with(ucp_tag_send_nbx);
}

static void do_ssend(void)
{
    send_with(ucp_tag_send_sync_nbx);
}

static void do_recv(void)
{
    ucp_tag_t tag = number(), mask = number();
    size_t length = number_below(BUFFER_SIZE + 1);
    for (uint64_t count = number(); count; count--)
        track(ucp_tag_recv_nbx(worker, incoming, length, tag, mask, &receiving));
}

static void do_probe(void)
{
    probed_tag = number();
    probed_mask = number();
    strcpy(mode, "probe");
}

static void do_expose(void)
{
    static ucp_mem_h region;
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = incoming,
                                   .length = sizeof incoming};
    void *key;
    size_t length;
    if (!region)
        CHECK(ucp_mem_map(context, &params, &region));
    CHECK(ucp_rkey_pack(context, region, &key, &length));
    printf("%p ", (void *)incoming);
    print_blob(key, length);
    ucp_rkey_buffer_release(key);
}

static void do_attach(void)
{
    size_t peer = number_below(endpoint_count);
    windows[peer] = number();
    CHECK(ucp_ep_rkey_unpack(endpoints[peer], blob(), &keys[peer]));
}

static void do_put(void)
{
    size_t peer = number_below(endpoint_count), length = number_below(BUFFER_SIZE + 1);
    track(ucp_put_nbx(endpoints[peer], outgoing, length, windows[peer], keys[peer], &sending));
}

static void do_get(void)
{
    size_t peer = number_below(endpoint_count), length = number_below(BUFFER_SIZE + 1);
    track(ucp_get_nbx(endpoints[peer], incoming, length, windows[peer], keys[peer], &sending));
}

static void do_flush(void)
{
    track(ucp_ep_flush_nbx(endpoints[number_below(endpoint_count)], &sending));
}

static void do_close(void)
{
    track(ucp_ep_close_nbx(endpoints[number_below(endpoint_count)], &sending));
}

static void do_pending(void)
{
    printf("%ld %ld", pending, failed);
}

/* The process */

static void do_mode(void)
{
    snprintf(mode, sizeof mode, "%s", word());
}

static void do_worker(void)
{
    ucp_worker_h another;
    CHECK(ucp_worker_create(context, &(ucp_worker_params_t){0}, &another));
}

static void *await_end_of_input(void *unused)
{
    (void)unused;
    poll(&(struct pollfd){.fd = STDIN_FILENO}, 1, -1);
    _exit(EXIT_SUCCESS);
}

static void do_fork(void)
{
    pid_t child = fork();
    if (child == 0)
        await_end_of_input(NULL);
    printf("%d", child);
}

static void do_undumpable(void)
{
    require(prctl(PR_SET_DUMPABLE, 0) == 0, "prctl");
}

static void do_retire(void)
{
    pthread_t heir;
    require(pthread_create(&heir, NULL, await_end_of_input, NULL) == 0, "pthread_create");
    puts("");
    pthread_exit(NULL);
}

static void obey(char *line)
{
#define COMMAND(name)    \
    {                    \
#name, do_##name \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } commands[] = {
        COMMAND(address), COMMAND(connect), COMMAND(send),       COMMAND(ssend),   COMMAND(recv),
        COMMAND(probe),   COMMAND(expose),  COMMAND(attach),     COMMAND(put),     COMMAND(get),
        COMMAND(flush),   COMMAND(close),   COMMAND(mode),       COMMAND(pending), COMMAND(worker),
        COMMAND(fork),    COMMAND(retire),  COMMAND(undumpable),
    };
    const char *name = strtok(line, " \n");
    for (size_t i = 0; name && i < sizeof commands / sizeof *commands; i++) {
        if (strcmp(name, commands[i].name) == 0) {
            commands[i].run();
            puts("");
            return;
        }
    }
    require(false, "finding the command");
}

/* Returns whether a command has come. */
static bool pass_time(void)
{
    struct pollfd events[] = {{.fd = STDIN_FILENO, .events = POLLIN}, {.events = POLLIN}};
    if (strcmp(mode, "idle") == 0)
        return true;
    if (strcmp(mode, "sleep") == 0) {
        while (ucp_worker_progress(worker))
            continue;
        CHECK(ucp_worker_get_efd(worker, &events[1].fd));
        poll(events, 2, ucp_worker_arm(worker) == UCS_OK ? -1 : 0);
        return events[0].revents;
    }
    bool probes = strcmp(mode, "probe") == 0, computes = strcmp(mode, "compute") == 0;
    for (int i = 0; i < POLLS_PER_COMMAND && !computes; i++) {
        ucp_worker_progress(worker);
        if (probes)
            ucp_tag_probe_nb(worker, probed_tag, probed_mask, 0, &(ucp_tag_recv_info_t){0});
    }
    sched_yield();
    return poll(events, 1, strcmp(mode, "nap") == 0 ? 2 : 0) > 0;
}

int main(int argc, char **argv)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_TAG_SENDER_MASK,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP,
                           .tag_sender_mask = argc > 1 ? strtoull(argv[1], NULL, 0) : 0};
    CHECK(ucp_init(&params, NULL, &context));
    CHECK(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    for (size_t at = 0; at < BLOB_SIZE; at += sizeof PAYLOAD - 1)
        memcpy(outgoing + at, PAYLOAD, sizeof PAYLOAD - 1);

    /* Each command waits for its answer, so none is ever left in the stream's buffer. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    for (char line[2 * BLOB_SIZE + 64];; obey(line)) {
        while (!pass_time())
            continue;
        if (!fgets(line, sizeof line, stdin))
            _exit(EXIT_SUCCESS);
    }
}
