#include "victim.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>

#include "sandbox.h"

enum {
    MOST_KEPT = 8,
    MOST_PASSES = 8,
    BIGGEST = 300000,
};

typedef struct {
    fr_list node;
    ucp_request_param_t param;
    void *request;
    void *buffer; /* as the datatype describes it */
    size_t count;
    ucp_dt_iov_t parts[2];
    size_t length;
} operation;

victim_state victim;

/* Static, in a program at a fixed address, so that an input can name them. */
static uint64_t plain_memory[REGION_SIZE / 8], read_only_memory[REGION_SIZE / 8];

static ucp_datatype_t generic;
static fr_list operations;
static void *kept[MOST_KEPT];
static unsigned kept_count, errors_reported;

static void read_through(const void *data, size_t length)
{
    require(!length || !__asan_region_is_poisoned((void *)data, length));
}

/* A generic datatype of plain bytes, whose state is the operation. */

static void *start_unpack(void *context, void *buffer, size_t count)
{
    (void)context, (void)count;
    return buffer;
}

static void *start_pack(void *context, const void *buffer, size_t count)
{
    return start_unpack(context, (void *)buffer, count);
}

static size_t packed_size(void *state)
{
    return ((operation *)state)->parts[0].length;
}

static size_t pack(void *state, size_t offset, void *to, size_t room)
{
    require(offset <= packed_size(state));
    size_t length = fr_min(room, packed_size(state) - offset);
    memset(to, 1, length);
    return length;
}

static ucs_status_t unpack(void *state, size_t offset, const void *from, size_t length)
{
    require(fr_range_within(offset, length, 0, packed_size(state)));
    read_through(from, length);
    return UCS_OK;
}

static void finish(void *state)
{
    read_through(state, sizeof(operation));
}

/* Operations */

static void end_operation(operation *op)
{
    victim.pending--;
    fr_list_remove(&op->node);
    free(op->parts[0].buffer);
    free(op->parts[1].buffer);
    free(op);
}

static void sent(void *request, ucs_status_t status, void *op)
{
    require(status != UCS_INPROGRESS);
    end_operation(op);
    ucp_request_free(request);
}

static void tag_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                         void *op)
{
    require(status != UCS_OK || info->length <= ((operation *)op)->length);
    sent(request, status, op);
}

static void data_received(void *request, ucs_status_t status, size_t length, void *op)
{
    require(status != UCS_OK || length <= ((operation *)op)->length);
    sent(request, status, op);
}

static operation *prepare(unsigned shape)
{
    static const size_t sizes[] = {0, 8, 100, 1000, 9000, 20000, 70000, BIGGEST};
    operation *op = calloc(1, sizeof *op);
    op->length = sizes[shape & SIZE_MASK];
    size_t second = shape & LAYOUT_VECTOR ? op->length / 3 : 0, first = op->length - second;
    op->parts[0] = (ucp_dt_iov_t){memset(malloc(fr_max(first, 1)), 1, first), first};
    op->parts[1] = (ucp_dt_iov_t){memset(malloc(fr_max(second, 1)), 1, second), second};
    op->param = (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                      UCP_OP_ATTR_FIELD_USER_DATA |
                                                      UCP_OP_ATTR_FIELD_DATATYPE,
                                      .cb.send = sent,
                                      .user_data = op,
                                      .datatype = ucp_dt_make_contig(1)};
    op->buffer = op->parts[0].buffer;
    op->count = op->length;
    if (shape & LAYOUT_VECTOR) {
        op->param.datatype = ucp_dt_make_iov();
        op->buffer = op->parts;
        op->count = fr_count_of(op->parts);
    } else if (shape & LAYOUT_GENERIC) {
        op->param.datatype = generic;
        op->buffer = op;
        op->count = 1;
    }
    fr_list_append(&operations, &op->node);
    victim.pending++;
    return op;
}

/* The callback may have run already, in which case the operation is no longer listed. */
static void track(const operation *op, ucs_status_ptr_t result)
{
    fr_list_each (at, &operations) {
        if (at != &op->node)
            continue;
        if (UCS_PTR_IS_PTR(result))
            fr_container_of(at, operation, node)->request = result;
        else
            end_operation(fr_container_of(at, operation, node));
        return;
    }
    require(UCS_PTR_IS_PTR(result));
}

static void fetch(void *data, unsigned shape)
{
    operation *op = prepare(shape);
    op->param.cb.recv_am = data_received;
    track(op, ucp_am_recv_data_nbx(victim.worker, data, op->buffer, op->count, &op->param));
}

static void send_active_message(ucp_ep_h ep, unsigned shape)
{
    static const char header[100];
    operation *op = prepare(shape);
    track(op, ucp_am_send_nbx(ep, 0, header, sizeof header, op->buffer, op->count, &op->param));
}

static void receive_tag(bool probing, unsigned shape)
{
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message = probing ? ucp_tag_probe_nb(victim.worker, 0, 0, 1, &info) : NULL;
    if (probing && !message)
        return;
    operation *op = prepare(shape);
    op->param.cb.recv = tag_received;
    track(op, probing
                  ? ucp_tag_msg_recv_nbx(victim.worker, op->buffer, op->count, message, &op->param)
                  : ucp_tag_recv_nbx(victim.worker, op->buffer, op->count, WANTED_TAG, UINT64_MAX,
                                     &op->param));
}

static void take_stream_data(void)
{
    size_t length;
    void *data = ucp_stream_recv_data_nb(victim.ep, &length);
    if (UCS_PTR_IS_PTR(data)) {
        read_through(data, length);
        ucp_stream_data_release(victim.ep, data);
    }
}

static ucs_status_ptr_t start_atomic(operation *op, unsigned shape)
{
    static const uint64_t operand = 1;
    op->param.datatype = ucp_dt_make_contig(shape & 1 ? 8 : 4);
    op->param.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    op->param.reply_buffer = op->buffer;
    return ucp_atomic_op_nbx(victim.ep, (ucp_atomic_op_t)(shape / 2 % UCP_ATOMIC_OP_LAST), &operand,
                             1, victim.key_address, victim.key, &op->param);
}

static ucs_status_ptr_t start_close(operation *op, uint32_t flags)
{
    ucp_ep_h ep = victim.ep;
    victim.ep = NULL;
    op->param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    op->param.flags = flags;
    return ucp_ep_close_nbx(ep, &op->param);
}

static ucs_status_ptr_t start_on_endpoint(action what, operation *op, unsigned shape)
{
    ucp_ep_h ep = victim.ep;
    ucp_request_param_t *param = &op->param;
    size_t length;
    switch (what) {
    case ACT_TAG_SEND:
        return ucp_tag_send_nbx(ep, op->buffer, op->count, WANTED_TAG, param);
    case ACT_SYNC_SEND:
        return ucp_tag_send_sync_nbx(ep, op->buffer, op->count, WANTED_TAG, param);
    case ACT_STREAM_SEND:
        return ucp_stream_send_nbx(ep, op->buffer, op->count, param);
    case ACT_STREAM_RECEIVE:
        param->op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        param->flags = shape & 1 ? UCP_STREAM_RECV_FLAG_WAITALL : 0;
        param->cb.recv_stream = data_received;
        return ucp_stream_recv_nbx(ep, op->buffer, op->count, &length, param);
    case ACT_PUT:
        return ucp_put_nbx(ep, op->buffer, op->count, victim.key_address, victim.key, param);
    case ACT_GET:
        return ucp_get_nbx(ep, op->buffer, op->count, victim.key_address, victim.key, param);
    case ACT_ATOMIC:
        return start_atomic(op, shape);
    case ACT_FLUSH:
        return ucp_ep_flush_nbx(ep, param);
    case ACT_FLUSH_WORKER:
        return ucp_worker_flush_nbx(victim.worker, param);
    default:
        return start_close(op, what == ACT_ABORT ? UCP_EP_CLOSE_FLAG_FORCE : 0);
    }
}

static void act_on_endpoint(action what, unsigned shape)
{
    bool needs_key = what == ACT_PUT || what == ACT_GET || what == ACT_ATOMIC;
    if (!victim.ep || (needs_key && !victim.key))
        return;
    if (what == ACT_AM_SEND) {
        send_active_message(victim.ep, shape);
    } else if (what == ACT_STREAM_TAKE) {
        take_stream_data();
    } else {
        operation *op = prepare(what == ACT_ATOMIC ? SIZE_8 : shape);
        track(op, start_on_endpoint(what, op, shape));
    }
}

static void cancel(unsigned index)
{
    fr_list_each (at, &operations) {
        if (index-- == 0) {
            ucp_request_cancel(victim.worker, fr_container_of(at, operation, node)->request);
            return;
        }
    }
}

static void unmap(region_kind kind)
{
    if (!victim.regions[kind])
        return;
    require(ucp_mem_unmap(victim.context, victim.regions[kind]) == UCS_OK);
    victim.regions[kind] = NULL;
    if (kind == REGION_PLAIN)
        __asan_poison_memory_region(plain_memory, sizeof plain_memory);
}

void victim_act(action what, unsigned shape)
{
    if (what == ACT_TAG_RECEIVE || what == ACT_TAG_PROBE) {
        receive_tag(what == ACT_TAG_PROBE, shape);
    } else if (what == ACT_AM_FETCH) {
        if (kept_count)
            fetch(kept[--kept_count], shape);
    } else if (what == ACT_AM_RELEASE) {
        if (kept_count)
            ucp_am_data_release(victim.worker, kept[--kept_count]);
    } else if (what == ACT_FENCE) {
        ucp_worker_fence(victim.worker);
    } else if (what == ACT_CANCEL) {
        cancel(shape);
    } else if (what == ACT_UNMAP) {
        unmap(shape % REGIONS);
    } else if (what == ACT_ARM) {
        ucp_worker_arm(victim.worker);
    } else {
        act_on_endpoint(what, shape);
    }
}

void victim_progress(void)
{
    fr_transports_look_everywhere(&victim.worker->channels.transports);
    for (int pass = 0; pass < MOST_PASSES && ucp_worker_progress(victim.worker); pass++)
        continue;
}

/* Handlers */

static ucs_status_t handle(void *arg, const void *header, size_t header_length, void *data,
                           size_t length, const ucp_am_recv_param_t *param)
{
    handler_kind kind = (handler_kind)(uintptr_t)arg;
    bool offered = param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    read_through(header, header_length);
    read_through(data, offered ? 0 : length);

    if (kind == HANDLER_KEEPS && kept_count < MOST_KEPT) {
        kept[kept_count++] = data;
        return UCS_INPROGRESS;
    }
    if (kind == HANDLER_FETCHES && offered)
        fetch(data, SIZE_70000);
    if (kind == HANDLER_REPLIES && (param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP))
        send_active_message(param->reply_ep, SIZE_100);
    return UCS_OK;
}

static ucs_status_t handle_legacy(void *arg, void *data, size_t length, ucp_ep_h reply_ep,
                                  unsigned flags)
{
    (void)arg, (void)reply_ep, (void)flags;
    read_through(data, length);
    return UCS_OK;
}

static void set_handlers(void)
{
    for (unsigned id = 0; id < HANDLER_LEGACY; id++) {
        ucp_am_handler_param_t handler = {
            .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                          UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            .id = id,
            .flags = id == HANDLER_KEEPS ? UCP_AM_FLAG_PERSISTENT_DATA : 0,
            .cb = handle,
            .arg = (void *)(uintptr_t)id};
        require(ucp_worker_set_am_recv_handler(victim.worker, &handler) == UCS_OK);
    }
    require(ucp_worker_set_am_handler(victim.worker, HANDLER_LEGACY, handle_legacy, NULL,
                                      UCP_AM_FLAG_WHOLE_MSG) == UCS_OK);
}

static void endpoint_failed(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    (void)arg;
    require(ep == victim.ep && UCS_STATUS_IS_ERR(status) && ++errors_reported == 1);
}

/* Life cycle */

ucs_status_t victim_connect(ucp_ep_params_t params)
{
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.cb = endpoint_failed;
    errors_reported = 0;
    ucp_ep_h ep;
    ucs_status_t status = ucp_ep_create(victim.worker, &params, &ep);
    victim.ep = status == UCS_OK ? ep : NULL;
    return status;
}

ucs_status_t victim_connect_to(const void *address)
{
    return victim_connect(
        (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address});
}

void victim_take_key(region_kind region)
{
    void *packed;
    size_t size;
    require(ucp_rkey_pack(victim.context, victim.regions[region], &packed, &size) == UCS_OK);
    require(ucp_ep_rkey_unpack(victim.ep, packed, &victim.key) == UCS_OK);
    victim.key_address = (uintptr_t)victim.regions[region]->address;
    ucp_rkey_buffer_release(packed);
}

static void map_region(region_kind kind, void *memory, unsigned prot)
{
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_PROT,
        .address = memory,
        .length = REGION_SIZE,
        .flags = memory ? 0 : UCP_MEM_MAP_ALLOCATE,
        .prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE |
                UCP_MEM_MAP_PROT_REMOTE_READ | prot};
    require(ucp_mem_map(victim.context, &params, &victim.regions[kind]) == UCS_OK);
}

/* The budget is small so that an input can exhaust it. */
static const ucp_config_t *configuration(void)
{
    static ucp_config_t *config;
    if (!config) {
        char ports[16];
        snprintf(ports, sizeof ports, "%d-%d", WORKER_PORT, WORKER_PORT + 1);
        setenv("UCX_TCP_PORT_RANGE", ports, true);
        setenv("UCX_TLS", "all", true);
        setenv("UCX_RNDV_THRESH", "16K", true);
        setenv("FERRULE_UNEXPECTED_BUDGET", "64K", true);
        setenv("FERRULE_LINGER", "0", true);
        setenv("FERRULE_SHM_DIR", "", true);
        require(ucp_config_read(NULL, NULL, &config) == UCS_OK);
    }
    return config;
}

void victim_open(void)
{
    static const ucp_generic_dt_ops_t bytes = {start_pack, start_unpack, packed_size,
                                               pack,       unpack,       finish};
    victim = (victim_state){0};
    kept_count = 0;
    fr_list_init(&operations);
    rewind_randomness();

    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                                       UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 |
                                       UCP_FEATURE_WAKEUP};
    require(ucp_init(&params, configuration(), &victim.context) == UCS_OK);
    require(ucp_worker_create(victim.context, &(ucp_worker_params_t){0}, &victim.worker) == UCS_OK);
    require(ucp_dt_create_generic(&bytes, NULL, &generic) == UCS_OK);
    set_handlers();
    map_region(REGION_PLAIN, plain_memory, UCP_MEM_MAP_PROT_REMOTE_WRITE);
    map_region(REGION_READ_ONLY, read_only_memory, 0);
    map_region(REGION_ALLOCATED, NULL, UCP_MEM_MAP_PROT_REMOTE_WRITE);
}

static void cancel_all(void)
{
    for (unsigned index = victim.pending; index-- > 0;)
        cancel(index);
}

/* The peers must be gone or quiet: from then on, nothing may be left waiting for them. */
void victim_close(void)
{
    static const uint64_t zeros[REGION_SIZE / 8];
    victim_act(ACT_ABORT, 0);
    victim_progress();
    cancel_all();
    victim_progress();
    if (fr_list_empty(&victim.worker->channels.open))
        require(victim.pending == 0);

    if (victim.key)
        ucp_rkey_destroy(victim.key);
    ucp_worker_destroy(victim.worker);
    while (!fr_list_empty(&operations)) /* destruction runs no callbacks */
        end_operation(fr_list_pop(&operations, operation, node));
    ucp_dt_destroy(generic);
    ucp_cleanup(victim.context);

    __asan_unpoison_memory_region(plain_memory, sizeof plain_memory);
    require(memcmp(read_only_memory, zeros, sizeof zeros) == 0);
}
