#include <malloc.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "bond.h"
#include "hosts.h"
#include "interpose.h"
#include "process.h"
#include "proto/state.h"
#include "transport/tcp/tcp.h"

enum {
    FIRST_PORT = 2000, /* each member has its own, below the kernel's ephemeral ones */
    PORTS = 30000,
    QUIET_MS = 100,
};

static member me;
static ucp_listener_h listener;
static int wakeup = -1; /* the worker's descriptor, unless this member never sleeps */

/* For each slot: the last member that a bond was begun with, and a later one's waiting call. */
static struct {
    member_id met, caller;
    ucp_conn_request_h call;
} others[SLOTS];

static struct sockaddr_in listener_of(member_id id)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons(FIRST_PORT + id % PORTS),
                                .sin_addr = hosts_address_of(id)};
}

static void called(ucp_conn_request_h request, void *arg)
{
    (void)arg;
    ucp_conn_request_attr_t attr = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
    require(ucp_conn_request_query(request, &attr) == UCS_OK);
    member_id caller = (member_id)attr.client_id;
    __typeof__(*others) *other = &others[caller % SLOTS];
    if (caller <= other->met || caller <= other->caller) {
        ucp_listener_reject(listener, request);
        return;
    }
    if (other->call)
        ucp_listener_reject(listener, other->call);
    other->caller = caller;
    other->call = request;
}

/* Half of all bonds are made by the younger member calling the elder's listener. */
static bool meets_by_listener(member_id peer)
{
    return draw(me.id ^ peer, me.id + peer) & 1;
}

static bool meet(unsigned index)
{
    if (others[index].call) {
        ucp_conn_request_h call = others[index].call;
        others[index].call = NULL;
        bond_begin(
            others[index].met = others[index].caller,
            (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = call});
        return true;
    }

    const slot *theirs = &notices->slots[index];
    member_id peer = theirs->ready;
    if (peer <= others[index].met || (meets_by_listener(peer) && me.id < peer))
        return false;
    char address[ADDRESS_ROOM];
    memcpy(address, theirs->address, sizeof address);
    atomic_thread_fence(memory_order_acquire);
    if (theirs->ready != peer)
        return true;

    struct sockaddr_in server = listener_of(peer);
    ucp_ep_params_t by_listener = {
        .field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
        .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID,
        .sockaddr = {(struct sockaddr *)&server, sizeof server}};
    ucp_ep_params_t by_address = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                  .address = (ucp_address_t *)address};
    bond_begin(others[index].met = peer, meets_by_listener(peer) ? by_listener : by_address);
    return true;
}

static bool work(void)
{
    bool busy = ucp_worker_progress(me.worker);
    busy |= bonds_advance();
    for (unsigned i = 0; i < SLOTS; i++)
        busy |= i != me.id % SLOTS && !bond_peer(i) && meet(i);
    return busy;
}

/* Returns false if the time ran out. With no time limit, a lost wake-up is a stall. */
static bool doze(int milliseconds)
{
    int doorbell = notices->slots[me.id % SLOTS].doorbell;
    struct pollfd either[] = {{wakeup, POLLIN, 0}, {doorbell, POLLIN, 0}};
    if (ucp_worker_arm(me.worker) != UCS_OK)
        return true;
    int ready = poll(either, 2, milliseconds);
    eventfd_read(doorbell, &(eventfd_t){0});
    return ready != 0;
}

static bool is_alone(void)
{
    for (unsigned i = 0; i < SLOTS; i++) {
        if (bond_peer(i))
            return false;
    }
    return true;
}

/* TCP keeps a bounded pool of spare blocks, and one socket to hear of interfaces that go down. */
static void discount_tcp(footprint *now)
{
    const fr_transports *transports = &me.worker->channels.transports;
    for (unsigned i = 0; i < FR_TRANSPORT_COUNT; i++) {
        if (!transports->each[i] || strcmp(transports->each[i]->ops->name, "tcp") != 0)
            continue;
        const fr_tcp *tcp = (const fr_tcp *)transports->each[i];
        now->descriptors -= tcp->interfaces.fd >= 0;
        fr_list_each (at, &tcp->resend_pool.blocks) {
            now->blocks--;
            now->bytes -= (long)malloc_usable_size(at);
        }
    }
}

/* The worker's cache of message buffers is bounded, but varies by enough to hide a leak. */
static void measure(void)
{
    do
        bonds_discard_leftovers();
    while (work() || !is_alone() || doze(QUIET_MS));
    fr_message_store *cache = &fr_worker_state_of(me.worker)->messages;
    footprint now = {count_descriptors(), held.blocks, held.bytes, held.mapped_bytes};
    for (unsigned size = 0; size < FR_MESSAGE_CLASSES; size++) {
        for (fr_list *at = cache->free[size]; at; at = at->next) {
            now.blocks--;
            now.bytes -= (long)malloc_usable_size(fr_message_at(at));
        }
    }
    discount_tcp(&now);
    notices->footprint = now;
    notices->order = ORDER_NONE;
}

static void open_worker(bool sleeps)
{
    static const char *const transports[] = {"all", "posix,tcp", "tcp"};
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                                       UCP_FEATURE_RMA | UCP_FEATURE_AMO64 |
                                       (sleeps ? UCP_FEATURE_WAKEUP : 0)};
    ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_CLIENT_ID,
                                  .client_id = me.id};
    uint64_t choice = me.id % SLOTS == SURVIVOR ? 0 : draw(me.id, 0) % 4 % 3;
    setenv("UCX_TLS", transports[choice], true);
    if (hosts_exist()) /* it alone shows a death whose reset was lost in an outage */
        setenv("UCX_KEEPALIVE_INTERVAL", "4s", true);
    setenv("UCX_LOG_FILE", "/dev/null", false); /* every death is reported */
    require(ucp_init(&params, NULL, &me.context) == UCS_OK);
    require(ucp_worker_create(me.context, &worker, &me.worker) == UCS_OK);
    require(!sleeps || ucp_worker_get_efd(me.worker, &wakeup) == UCS_OK);
    bonds_init(&me);

    struct sockaddr_in address = listener_of(me.id);
    ucp_listener_params_t listening = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                     UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                       .sockaddr = {(struct sockaddr *)&address, sizeof address},
                                       .conn_handler.cb = called};
    require(ucp_listener_create(me.worker, &listening, &listener) == UCS_OK);
}

static void announce(void)
{
    slot *mine = &notices->slots[me.id % SLOTS];
    ucp_address_t *address;
    size_t length;
    require(ucp_worker_get_address(me.worker, &address, &length) == UCS_OK);
    memcpy(mine->address, address, length);
    ucp_worker_release_address(me.worker, address);
    mine->ready = me.id;
    for (unsigned i = 0; i < SLOTS; i++)
        eventfd_write(notices->slots[i].doorbell, 1);
}

void run_member(member_id id)
{
    bool survivor = id % SLOTS == SURVIVOR;
    unsigned descriptors = count_descriptors();
    me.id = id;
    hosts_enter(id);
    interpose();
    open_worker(survivor || draw(id, 1) % 4);
    announce();

    while (!survivor || notices->order != ORDER_EXIT) {
        if (survivor && notices->order == ORDER_MEASURE)
            measure();
        else if (work())
            continue;
        else if (wakeup >= 0)
            doze(-1);
        else
            sched_yield();
    }
    ucp_listener_destroy(listener);
    ucp_worker_destroy(me.worker);
    ucp_cleanup(me.context);
    require(held.blocks == 0 && held.mapped_bytes == 0 && count_descriptors() == descriptors);
    exit(EXIT_SUCCESS);
}
