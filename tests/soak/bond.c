#include "bond.h"

#include <stdlib.h>
#include <string.h>

enum {
    TRANSFERS = 6, /* each way, in each round */
    LONGEST_ACCESS = 1 << 16,
    WINDOW_SIZE = (TRANSFERS + 1) * LONGEST_ACCESS, /* a part for each transfer, then a counter */
    KEY_ROOM = 256,
};

typedef enum {
    TAGGED,
    SYNCHRONOUS,
    ACTIVE,
    STREAMED,
    PUT_AND_GOT,
    ADDED,
    KINDS,
} kind;

/* Also the header of an active message. */
typedef struct {
    uint64_t pattern;
    ucp_tag_t tag;
    size_t length;
    member_id from;
    kind kind;
} transfer;

/* The only message of round zero. */
typedef struct {
    uint64_t address;
    char key[KEY_ROOM];
} introduction;

typedef struct operation operation;

typedef struct {
    member_id peer;
    ucp_ep_h ep;
    bool spoilt; /* an operation has failed, so the error callback is due */
    bool failed;
    uint32_t round;
    bool receives_posted;
    operation *operations;
    uint64_t active_due, active_arrived;

    ucp_mem_h region;
    void *window; /* unless the library allocated it */
    introduction mine, theirs;
    ucp_rkey_h key;
    uint64_t counter; /* what the peer's must hold */
} bond;

struct operation {
    operation *next;
    bond *owner;
    void *request;
    transfer plan;
    bool incoming;
    uint64_t data[];
};

static const member *me;
static bond bonds[SLOTS];

static bool may_be_dead(member_id peer)
{
    return notices->slots[peer % SLOTS].doomed >= peer;
}

/* Payloads */

static uint64_t word_of(const transfer *plan, size_t index)
{
    return plan->pattern + index * UINT64_C(0x9e3779b97f4a7c15);
}

static void verify(const transfer *plan, const char *data, size_t length)
{
    require(length == plan->length);
    for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
        uint64_t word = word_of(plan, at / sizeof word);
        if (length - at >= sizeof word ? memcmp(data + at, &word, sizeof word) != 0
                                       : memcmp(data + at, &word, length - at) != 0)
            die("member %u: wrong bytes at %zu of %zu, in a transfer of kind %d from member %u",
                me->id, at, length, plan->kind, plan->from);
    }
    notices->transfers++;
    notices->bytes += length;
}

static ucp_tag_t tag_of(member_id from, uint32_t round, unsigned index)
{
    return (uint64_t)from << 40 | (uint64_t)round << 8 | index;
}

/* The first of a round is tagged, which keeps the two sides in step. Most are short. */
static transfer plan_transfer(member_id from, member_id to, uint32_t round, unsigned index)
{
    transfer plan = {.tag = tag_of(from, round, index), .from = from};
    plan.pattern = draw(plan.tag, to);
    plan.kind = index ? draw(plan.pattern, 0) % KINDS : TAGGED;
    uint64_t scale = draw(plan.pattern, 1) % 64;
    plan.length = draw(plan.pattern, 2) % (UINT64_C(2) << (scale < 21 ? scale : scale % 16));
    if (plan.kind == STREAMED || plan.kind == PUT_AND_GOT)
        plan.length = 1 + plan.length % (plan.kind == STREAMED ? 1 << 20 : LONGEST_ACCESS);
    return plan;
}

/* Operations. Each has its own buffer, freed as it ends, so that a later touch does damage. */

static void end_operation(operation *op, ucs_status_t status, size_t length)
{
    bond *with = op->owner;
    if (status != UCS_OK && !may_be_dead(with->peer))
        die("member %u: a transfer of kind %d with member %u, which is alive, failed: %s", me->id,
            op->plan.kind, with->peer, ucs_status_string(status));
    if (status == UCS_OK && op->incoming)
        verify(&op->plan, (const char *)op->data, length);
    with->active_arrived += status == UCS_OK && op->incoming && op->plan.kind == ACTIVE;
    with->spoilt |= status != UCS_OK;

    operation **link = &with->operations;
    while (*link != op) {
        require(*link); /* or it has ended twice */
        link = &(*link)->next;
    }
    *link = op->next;
    free(op);
}

static void data_arrived(void *request, ucs_status_t status, size_t length, void *op)
{
    end_operation(op, status, length);
    ucp_request_free(request);
}

static void completed(void *request, ucs_status_t status, void *op)
{
    data_arrived(request, status, ((operation *)op)->plan.length, op);
}

static void tag_arrived(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                        void *op)
{
    require(status != UCS_OK || info->sender_tag == ((operation *)op)->plan.tag);
    data_arrived(request, status, status == UCS_OK ? info->length : 0, op);
}

static operation *begin_operation(bond *with, const transfer *plan, bool incoming,
                                  ucp_request_param_t *param)
{
    size_t words = plan->length / sizeof(uint64_t) + 1;
    operation *op = malloc(sizeof *op + words * sizeof(uint64_t));
    require(op);
    *op = (operation){with->operations, with, NULL, *plan, incoming};
    for (size_t i = 0; i < words; i++)
        op->data[i] = incoming ? 0 : word_of(plan, i);
    *param = (ucp_request_param_t){.op_attr_mask =
                                       UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                   .cb.send = completed,
                                   .user_data = op};
    return with->operations = op;
}

/* A callback may have ended the operation already. */
static void track(bond *with, const operation *started, ucs_status_ptr_t result)
{
    operation *op = with->operations;
    while (op && op != started)
        op = op->next;
    require(op || UCS_PTR_IS_PTR(result));
    if (op && UCS_PTR_IS_PTR(result))
        op->request = result;
    else if (op)
        end_operation(op, UCS_PTR_STATUS(result), op->plan.length);
}

/* Rounds */

static void put_and_get(bond *with, const transfer *plan, uint64_t address)
{
    ucp_request_param_t param;
    operation *op = begin_operation(with, plan, false, &param);
    track(with, op, ucp_put_nbx(with->ep, op->data, plan->length, address, with->key, &param));
    require(ucp_worker_fence(me->worker) == UCS_OK);
    op = begin_operation(with, plan, true, &param);
    track(with, op, ucp_get_nbx(with->ep, op->data, plan->length, address, with->key, &param));
}

static void add(bond *with, uint64_t amount)
{
    transfer old = {.pattern = with->counter, .length = sizeof amount, .kind = ADDED};
    ucp_request_param_t param;
    operation *op = begin_operation(with, &old, true, &param);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.datatype = ucp_dt_make_contig(sizeof amount);
    param.reply_buffer = op->data;
    op->data[1] = amount;
    with->counter += amount;
    require(ucp_worker_fence(me->worker) == UCS_OK);
    track(with, op,
          ucp_atomic_op_nbx(with->ep, UCP_ATOMIC_OP_ADD, &op->data[1], 1,
                            with->theirs.address + TRANSFERS * LONGEST_ACCESS, with->key, &param));
}

static void send_message(bond *with, const transfer *plan)
{
    ucp_request_param_t param;
    operation *op = begin_operation(with, plan, false, &param);
    ucp_ep_h ep = with->ep;
    if (plan->kind == TAGGED)
        track(with, op, ucp_tag_send_nbx(ep, op->data, plan->length, plan->tag, &param));
    else if (plan->kind == SYNCHRONOUS)
        track(with, op, ucp_tag_send_sync_nbx(ep, op->data, plan->length, plan->tag, &param));
    else if (plan->kind == STREAMED)
        track(with, op, ucp_stream_send_nbx(ep, op->data, plan->length, &param));
    else
        track(with, op,
              ucp_am_send_nbx(ep, 0, &op->plan, sizeof *plan, op->data, plan->length, &param));
}

static void send_round(bond *with)
{
    for (unsigned i = 0; i < TRANSFERS; i++) {
        transfer plan = plan_transfer(me->id, with->peer, with->round, i);
        if (plan.kind == PUT_AND_GOT)
            put_and_get(with, &plan, with->theirs.address + (uint64_t)i * LONGEST_ACCESS);
        else if (plan.kind == ADDED)
            add(with, plan.pattern);
        else
            send_message(with, &plan);
    }
}

static void receive_message(bond *with, const transfer *plan)
{
    ucp_request_param_t param;
    operation *op = begin_operation(with, plan, true, &param);
    if (plan->kind == STREAMED) {
        size_t length;
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        param.flags = UCP_STREAM_RECV_FLAG_WAITALL;
        param.cb.recv_stream = data_arrived;
        track(with, op, ucp_stream_recv_nbx(with->ep, op->data, plan->length, &length, &param));
    } else {
        param.cb.recv = tag_arrived;
        track(with, op,
              ucp_tag_recv_nbx(me->worker, op->data, plan->length, plan->tag, UINT64_MAX, &param));
    }
}

static void receive_round(bond *with)
{
    for (unsigned i = 0; i < TRANSFERS; i++) {
        transfer plan = plan_transfer(with->peer, me->id, with->round, i);
        if (plan.kind == ACTIVE)
            with->active_due++;
        else if (plan.kind != PUT_AND_GOT && plan.kind != ADDED)
            receive_message(with, &plan);
    }
}

static ucs_status_t take_active_message(void *arg, const void *header, size_t header_length,
                                        void *data, size_t length, const ucp_am_recv_param_t *info)
{
    (void)arg;
    transfer plan;
    require(header_length == sizeof plan);
    memcpy(&plan, header, sizeof plan);
    bond *with = &bonds[plan.from % SLOTS];
    if (with->peer != plan.from) {
        require(may_be_dead(plan.from));
    } else if (info->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) {
        ucp_request_param_t param;
        operation *op = begin_operation(with, &plan, true, &param);
        param.cb.recv_am = data_arrived;
        require(length == plan.length);
        track(with, op, ucp_am_recv_data_nbx(me->worker, data, op->data, length, &param));
        return UCS_INPROGRESS;
    } else {
        verify(&plan, data, length);
        with->active_arrived++;
    }
    return UCS_OK;
}

/* Beginning and ending */

static void open_window(bond *with)
{
    bool allocate = draw(me->id, with->peer) & 1;
    with->window = allocate ? NULL : calloc(1, WINDOW_SIZE);
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .address = with->window,
                                   .length = WINDOW_SIZE,
                                   .flags = allocate ? UCP_MEM_MAP_ALLOCATE : 0};
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    void *key;
    size_t size;
    require(ucp_mem_map(me->context, &params, &with->region) == UCS_OK);
    require(ucp_mem_query(with->region, &attr) == UCS_OK);
    require(ucp_rkey_pack(me->context, with->region, &key, &size) == UCS_OK && size <= KEY_ROOM);
    with->mine.address = (uintptr_t)attr.address;
    memcpy(with->mine.key, key, size);
    ucp_rkey_buffer_release(key);
}

static void introduced(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                       void *op)
{
    (void)info;
    completed(request, status, op);
}

static void exchange_introductions(bond *with)
{
    const transfer unverified = {.kind = TAGGED};
    ucp_request_param_t param;
    operation *op = begin_operation(with, &unverified, false, &param);
    track(with, op,
          ucp_tag_send_nbx(with->ep, &with->mine, sizeof with->mine, tag_of(me->id, 0, 0), &param));
    op = begin_operation(with, &unverified, false, &param);
    param.cb.recv = introduced;
    track(with, op,
          ucp_tag_recv_nbx(me->worker, &with->theirs, sizeof with->theirs, tag_of(with->peer, 0, 0),
                           UINT64_MAX, &param));
}

static void count_transport(const bond *with)
{
    ucp_transport_entry_t entry;
    ucp_ep_attr_t attr = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                          .transports = {&entry, 1, sizeof entry}};
    require(ucp_ep_query(with->ep, &attr) == UCS_OK && attr.transports.num_entries == 1);
    ++*(strcmp(entry.transport_name, "tcp") == 0 ? &notices->tcp_bonds : &notices->shm_bonds);
}

static void endpoint_failed(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    bond *with = arg;
    require(ep == with->ep && !with->failed);
    if (!may_be_dead(with->peer))
        die("member %u: lost member %u, which is alive: %s", me->id, with->peer,
            ucs_status_string(status));
    with->failed = true;
}

void bond_begin(member_id peer, ucp_ep_params_t params)
{
    bond *with = &bonds[peer % SLOTS];
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = (ucp_err_handler_t){endpoint_failed, with};
    if (ucp_ep_create(me->worker, &params, &with->ep) != UCS_OK) {
        require(may_be_dead(peer));
        return;
    }
    with->peer = peer;
    open_window(with);
    exchange_introductions(with);
}

static void cancel_receives(bond *with)
{
    for (operation *op = with->operations; op;) {
        void *request = op->request;
        op->request = NULL;
        if (request)
            ucp_request_cancel(me->worker, request);
        op = request ? with->operations : op->next;
    }
}

/* Whatever does not end leaves the slot without a new bond, which is seen as a stall. */
static bool wind_up(bond *with)
{
    if (with->ep) {
        const ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                           .flags = UCP_EP_CLOSE_FLAG_FORCE};
        ucs_status_ptr_t closing = ucp_ep_close_nbx(with->ep, &force);
        if (UCS_PTR_IS_PTR(closing))
            ucp_request_free(closing);
        with->ep = NULL;
        cancel_receives(with);
    }
    if (with->operations)
        return false;
    if (with->key)
        ucp_rkey_destroy(with->key);
    require(ucp_mem_unmap(me->context, with->region) == UCS_OK);
    free(with->window);
    *with = (bond){0};
    return true;
}

/* Receives are posted a turn after the sends, so that some messages find none. */
static bool advance(bond *with)
{
    if (with->failed)
        return wind_up(with);
    if (with->round && !with->receives_posted) {
        receive_round(with);
        return with->receives_posted = true;
    }
    if (with->operations || with->spoilt || with->active_arrived < with->active_due)
        return false;

    if (!with->round) {
        require(ucp_ep_rkey_unpack(with->ep, with->theirs.key, &with->key) == UCS_OK);
        count_transport(with);
    }
    notices->slots[me->id % SLOTS].rounds[with->peer % SLOTS] =
        (uint64_t)with->peer << 32 | with->round++;
    with->receives_posted = false;
    send_round(with);
    return true;
}

bool bonds_advance(void)
{
    bool busy = false;
    for (unsigned i = 0; i < SLOTS; i++)
        busy |= bonds[i].peer && advance(&bonds[i]);
    return busy;
}

member_id bond_peer(unsigned slot_index)
{
    return bonds[slot_index].peer;
}

void bonds_discard_leftovers(void)
{
    ucp_tag_recv_info_t info;
    for (ucp_tag_message_h message; (message = ucp_tag_probe_nb(me->worker, 0, 0, 1, &info));) {
        ucs_status_ptr_t request =
            ucp_tag_msg_recv_nbx(me->worker, NULL, 0, message, &(ucp_request_param_t){0});
        if (UCS_PTR_IS_PTR(request))
            ucp_request_free(request);
    }
}

void bonds_init(const member *self)
{
    me = self;
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB,
                                      .cb = take_active_message};
    require(ucp_worker_set_am_recv_handler(me->worker, &handler) == UCS_OK);
}
