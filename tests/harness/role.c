/* A role's life: its library objects are created, the body runs, and they are destroyed. */
#include "internal.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static ucp_context_h create_context_for(const test *options)
{
    ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES,
        .features = options->features ? options->features : UCP_FEATURE_TAG,
        .request_size = options->request_size,
        .request_init = options->request_init,
        .request_cleanup = options->request_cleanup,
    };
    if (options->request_size)
        params.field_mask |= UCP_PARAM_FIELD_REQUEST_SIZE;
    if (options->request_init)
        params.field_mask |= UCP_PARAM_FIELD_REQUEST_INIT;
    if (options->request_cleanup)
        params.field_mask |= UCP_PARAM_FIELD_REQUEST_CLEANUP;

    ucp_context_h context;
    check_ok(ucp_init(&params, NULL, &context));
    return context;
}

ucp_context_h create_context(uint64_t features)
{
    return create_context_for(&(test){.features = features});
}

ucp_worker_h create_worker(ucp_context_h context, ucs_thread_mode_t mode)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = mode};
    ucp_worker_h worker;
    check_ok(ucp_worker_create(context, &params, &worker));
    return worker;
}

ucp_ep_h create_endpoint(ucp_worker_h worker, const ucp_address_t *address)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    ucp_ep_h ep;
    check_ok(ucp_ep_create(worker, &params, &ep));
    return ep;
}

void record_failure(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    failure *record = arg;
    *record = (failure){.calls = record->calls + 1, .status = status, .ep = ep};
}

ucp_ep_h connect_to(role *me, int rank)
{
    if (!me->test->peer_errors)
        return create_endpoint(me->worker, me->addresses[rank]);

    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = me->addresses[rank],
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {record_failure, &me->failure},
    };
    ucp_ep_h ep;
    check_ok(ucp_ep_create(me->worker, &params, &ep));
    return ep;
}

void close_endpoint(role *me, ucp_ep_h ep, uint32_t flags)
{
    if (ep == me->ep)
        me->ep = NULL;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = flags};
    await(me, ucp_ep_close_nbx(ep, &param));
}

void check_transport(ucp_ep_h ep, const char *expected)
{
    ucp_transport_entry_t entries[8];
    ucp_ep_attr_t attr = {
        .field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
        .transports = {entries, LENGTH(entries), sizeof entries[0]},
    };
    check_ok(ucp_ep_query(ep, &attr));
    check(attr.transports.num_entries > 0);
    for (unsigned i = 0; i < attr.transports.num_entries; i++)
        if (strcmp(entries[i].transport_name, expected) == 0)
            return;
    fail_test("the endpoint uses %s, not %s", entries[0].transport_name, expected);
}

void let_fabric_connect(role *me)
{
    if (!me->variant->fabric)
        return;
    if (me->ep) {
        check_transport(me->ep, me->variant->transport); /* which dials */
        await(me, ucp_ep_flush_nbx(me->ep, &no_options));
    }
    barrier(me);
}

void open_worker(role *me)
{
    ucs_thread_mode_t mode = me->test->thread_mode;
    if (me->variant->one_worker && me->ranks > 1 && mode == UCS_THREAD_MODE_SINGLE)
        mode = UCS_THREAD_MODE_SERIALIZED;
    me->context = create_context_for(me->test);
    me->worker = create_worker(me->context, mode);
}

void exchange_addresses(role *me)
{
    ucp_address_t *address;
    size_t length;
    check_ok(ucp_worker_get_address(me->worker, &address, &length));
    me->addresses[me->rank] = memcpy(scratch(length), address, length);
    for (int rank = 0; rank < me->ranks; rank++)
        if (rank != me->rank)
            tell(me, rank, address, length);
    ucp_worker_release_address(me->worker, address);

    /* Hiding the worker leaves its first progress to the test. */
    role idle = *me;
    idle.worker = NULL;
    for (int rank = 0; rank < me->ranks; rank++)
        if (rank != me->rank)
            me->addresses[rank] = hear(&idle, rank, NULL);
}

void shut_down(role *me)
{
    if (me->worker)
        ucp_worker_destroy(me->worker);
    if (me->context)
        ucp_cleanup(me->context);
    me->ep = NULL;
    me->worker = NULL;
    me->context = NULL;
}

uint64_t seed_for(const role *me)
{
    const char *chosen = getenv("HARNESS_SEED");
    uint64_t seed = (chosen ? strtoull(chosen, NULL, 10) : 0) * MAX_RANKS + (uint64_t)me->rank;
    for (const char *letter = me->test->name; *letter; letter++)
        seed = random_next(&seed) + (uint64_t)*letter;
    return seed;
}

static void play(role *me)
{
    start_lagging(me);
    if (!me->test->bare)
        exchange_addresses(me);
    if (!me->test->bare && !me->test->unconnected) {
        me->ep = connect_to(me, me->peer);
        check_transport(me->ep, me->variant->transport);
    }

    me->test->body(me);

    note("after the body");
    if (me->ep && me->failure.calls == 0)
        check_transport(me->ep, me->variant->transport);
    barrier(me);
    if (me->ep)
        close_endpoint(me, me->ep, me->test->peer_errors ? UCP_EP_CLOSE_FLAG_FORCE : 0);
    barrier(me);
}

static void prepare(role *me)
{
    enter_variant(me->variant);
    apply_settings(me->test->settings);
    if (me->variant->cuts)
        start_cutting(me);
    if (me->test->setup)
        me->test->setup(me);
    if (!me->test->bare)
        open_worker(me);
}

void play_alone(role *me)
{
    own_trail = &trails[me->rank];
    prepare(me);
    play(me);
    shut_down(me);
}

static void *play_in_turns(void *arg)
{
    role *me = arg;
    own_trail = &trails[me->rank];
    take_turn();
    play(me);
    give_turn();
    return NULL;
}

void play_together(role *roles, int ranks)
{
    prepare(&roles[0]);
    for (int rank = 1; rank < ranks; rank++) {
        roles[rank].context = roles[0].context;
        roles[rank].worker = roles[0].worker;
    }

    pthread_t threads[MAX_RANKS];
    for (int rank = 0; rank < ranks; rank++)
        check(pthread_create(&threads[rank], NULL, play_in_turns, &roles[rank]) == 0);
    for (int rank = 0; rank < ranks; rank++)
        pthread_join(threads[rank], NULL);
    shut_down(&roles[0]);
}
