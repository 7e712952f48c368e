#include "traffic.h"

#include "inbox.h"

#include <string.h>

enum {
    DEPTH = 4,
    HANDLER = 7
};

/* Each protocol has its own tag, since a dead peer's last messages may turn up during the next. */
#define TRAFFIC_TAG (TAG + 1000 + traffic.protocol)
#define SEED 1

const char *const protocol_names[PROTOCOLS] = {
    "silence",      "eager",        "synchronous", "rendezvous",  "scattered rendezvous",
    "small active", "large active", "stream",      "user memory", "allocated memory"};

static const size_t sizes[PROTOCOLS] = {0,     1000,  SMALL,  LARGE,     LARGE,
                                        SMALL, LARGE, MEDIUM, 256 * KIB, 256 * KIB};

typedef struct {
    void *request; /* null unless it is outstanding */
    bool receives; /* the buffer must hold the pattern after a success */
    char *buffer;
    ucp_dt_iov_t piece[2];
} operation;

static struct {
    protocol protocol;
    size_t size;
    unsigned successes;
    operation sends[DEPTH], receives[DEPTH];
    ucp_worker_h worker;

    ucp_mem_h region; /* the pattern, then a counter */
    uint64_t remote;
    const void *packed_key;
    ucp_rkey_h key;
} traffic;

static bool uses_tags(void)
{
    return traffic.protocol >= EAGER && traffic.protocol <= SCATTERED_RENDEZVOUS;
}

static bool uses_memory(void)
{
    return traffic.protocol >= ACCESS_TO_USER_MEMORY;
}

/* Ending */

static void conclude(operation *op, ucs_status_t status)
{
    check(status != UCS_INPROGRESS);
    if (status == UCS_OK && op->receives)
        check_pattern(op->buffer, traffic.size, SEED);
    traffic.successes += status == UCS_OK;
    memset(op->buffer, UNTOUCHED, traffic.size);
}

static void on_end(void *request, ucs_status_t status, void *user_data)
{
    operation *op = user_data;
    check(op->request == request);
    op->request = NULL;
    conclude(op, status);
    ucp_request_free(request);
}

static void on_tag(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *op)
{
    check(status != UCS_OK || info->length == traffic.size);
    on_end(request, status, op);
}

static void on_length(void *request, ucs_status_t status, size_t length, void *op)
{
    check(status != UCS_OK || length == traffic.size);
    on_end(request, status, op);
}

/* Starting */

static ucp_request_param_t options_for(operation *op)
{
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb.send = on_end,
        .user_data = op,
    };
}

static void track(operation *op, ucs_status_ptr_t result)
{
    if (UCS_PTR_IS_PTR(result))
        op->request = result;
    else
        conclude(op, UCS_PTR_STATUS(result));
}

static ucs_status_ptr_t start_access(ucp_ep_h ep, operation *op)
{
    static const uint64_t one = 1;
    ucp_request_param_t options = options_for(op);
    switch (op - traffic.sends) {
    case 0:
        return ucp_put_nbx(ep, op->buffer, traffic.size, traffic.remote, traffic.key, &options);
    case 1:
        op->receives = true;
        memset(op->buffer, UNTOUCHED, traffic.size);
        return ucp_get_nbx(ep, op->buffer, traffic.size, traffic.remote, traffic.key, &options);
    case 2:
        options.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        options.datatype = ucp_dt_make_contig(sizeof one);
        options.reply_buffer = op->buffer;
        return ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, traffic.remote + traffic.size,
                                 traffic.key, &options);
    default:
        return ucp_ep_flush_nbx(ep, &options);
    }
}

static ucs_status_ptr_t start_outgoing(ucp_ep_h ep, operation *op)
{
    ucp_request_param_t options = options_for(op);
    op->receives = false;
    fill_pattern(op->buffer, traffic.size, SEED);
    switch (traffic.protocol) {
    case EAGER:
    case RENDEZVOUS:
        return ucp_tag_send_nbx(ep, op->buffer, traffic.size, TRAFFIC_TAG, &options);
    case SYNCHRONOUS:
        return ucp_tag_send_sync_nbx(ep, op->buffer, traffic.size, TRAFFIC_TAG, &options);
    case SCATTERED_RENDEZVOUS:
        op->piece[0] = (ucp_dt_iov_t){op->buffer, KIB};
        op->piece[1] = (ucp_dt_iov_t){op->buffer + KIB, traffic.size - KIB};
        options.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        options.datatype = ucp_dt_make_iov();
        return ucp_tag_send_nbx(ep, op->piece, LENGTH(op->piece), TRAFFIC_TAG, &options);
    case SMALL_ACTIVE:
    case LARGE_ACTIVE:
        return ucp_am_send_nbx(ep, HANDLER, NULL, 0, op->buffer, traffic.size, &options);
    case STREAM:
        return ucp_stream_send_nbx(ep, op->buffer, traffic.size, &options);
    default:
        return start_access(ep, op);
    }
}

static ucs_status_ptr_t start_incoming(role *me, operation *op)
{
    ucp_request_param_t options = options_for(op);
    if (uses_tags()) {
        options.cb.recv = on_tag;
        return ucp_tag_recv_nbx(me->worker, op->buffer, traffic.size, TRAFFIC_TAG, EXACT, &options);
    }
    size_t length;
    options.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    options.flags = UCP_STREAM_RECV_FLAG_WAITALL;
    options.cb.recv_stream = on_length;
    return ucp_stream_recv_nbx(me->ep, op->buffer, traffic.size, &length, &options);
}

static ucs_status_t on_active_message(void *arg, const void *header, size_t header_length,
                                      void *data, size_t length, const ucp_am_recv_param_t *param)
{
    (void)arg, (void)header, (void)header_length;
    if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        check_pattern(data, length, SEED);
        return UCS_OK;
    }
    for (operation *op = traffic.receives; op < traffic.receives + DEPTH; op++) {
        if (op->request || traffic.protocol != LARGE_ACTIVE)
            continue;
        ucp_request_param_t options = options_for(op);
        options.cb.recv_am = on_length;
        track(op, ucp_am_recv_data_nbx(traffic.worker, data, op->buffer, length, &options));
        return UCS_INPROGRESS;
    }
    return UCS_OK;
}

static void swap_keys(role *me, int peer)
{
    static uint64_t user_memory[256 * KIB / sizeof(uint64_t) + 1];
    traffic.region = traffic.protocol == ACCESS_TO_USER_MEMORY
                         ? map_memory(me, user_memory, sizeof user_memory, 0)
                         : map_memory(me, NULL, sizeof user_memory, UCP_MEM_MAP_ALLOCATE);
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    check_ok(ucp_mem_query(traffic.region, &attr));
    fill_pattern(attr.address, traffic.size, SEED);

    void *packed;
    size_t length;
    check_ok(ucp_rkey_pack(me->context, traffic.region, &packed, &length));
    tell_value(me, peer, (uintptr_t)attr.address);
    tell(me, peer, packed, length);
    ucp_rkey_buffer_release(packed);
    traffic.remote = hear_value(me, peer);
    traffic.packed_key = hear(me, peer, NULL);
}

void prepare_traffic(role *me, int peer, protocol chosen)
{
    traffic.protocol = chosen;
    traffic.size = sizes[chosen];
    traffic.successes = 0;
    traffic.worker = me->worker;
    for (int i = 0; i < DEPTH && !traffic.receives[i].buffer; i++) {
        traffic.sends[i] = (operation){.buffer = blank(LARGE)};
        traffic.receives[i] = (operation){.buffer = blank(LARGE), .receives = true};
    }
    set_handler(me, HANDLER, UCP_AM_FLAG_WHOLE_MSG, on_active_message, NULL);
    if (uses_memory())
        swap_keys(me, peer);
}

bool pump_traffic(role *me)
{
    if (uses_memory() && !traffic.key)
        check_ok(ucp_ep_rkey_unpack(me->ep, traffic.packed_key, &traffic.key));
    unsigned started = 0;
    for (int i = 0; i < DEPTH && traffic.protocol != SILENCE; i++) {
        if (!traffic.receives[i].request && (uses_tags() || traffic.protocol == STREAM)) {
            track(&traffic.receives[i], start_incoming(me, &traffic.receives[i]));
            started++;
        }
        if (!traffic.sends[i].request) {
            track(&traffic.sends[i], start_outgoing(me->ep, &traffic.sends[i]));
            started++;
        }
    }
    return started;
}

static unsigned count_outstanding(const operation *ops)
{
    unsigned count = 0;
    for (int i = 0; i < DEPTH; i++)
        count += ops[i].request != NULL;
    return count;
}

unsigned outstanding_sends(void)
{
    return count_outstanding(traffic.sends);
}

unsigned outstanding_receives(void)
{
    return count_outstanding(traffic.receives);
}

unsigned successes(void)
{
    return traffic.successes;
}

void cancel_tag_receives(role *me)
{
    for (int i = 0; i < DEPTH && uses_tags(); i++)
        if (traffic.receives[i].request)
            ucp_request_cancel(me->worker, traffic.receives[i].request);
}

void end_traffic(role *me)
{
    check_equal(outstanding_sends() + outstanding_receives(), 0);
    for (int i = 0; i < DEPTH; i++) {
        check_untouched(traffic.sends[i].buffer, traffic.size);
        check_untouched(traffic.receives[i].buffer, traffic.size);
    }
    ucp_tag_recv_info_t info;
    while (ucp_tag_probe_nb(me->worker, TRAFFIC_TAG, EXACT, 0, &info)) {
        track(traffic.receives, start_incoming(me, traffic.receives));
        progress_until(me, !traffic.receives->request);
    }
}

void drop_keys(role *me)
{
    if (traffic.key)
        ucp_rkey_destroy(traffic.key);
    if (traffic.region)
        check_ok(ucp_mem_unmap(me->context, traffic.region));
    traffic.key = NULL;
    traffic.region = NULL;
}
