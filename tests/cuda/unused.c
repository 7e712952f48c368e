/* A context costs hundreds of megabytes on a device, so a program that uses none must get none. */
#include <ferrule/ferrule.h>

#include "windows.h"

/* As importing PyTorch and asking whether there is a device does. */
static void start_driver_only(role *me)
{
    (void)me;
    load_driver(true);
    check_equal(cuda.cuInit(0), CUDA_OK);
}

static void ignore_device(const ferrule_device_t *device, void *arg)
{
    (void)device, (void)arg;
}

static void expect_no_context(role *me)
{
    check(fake->pointer_queries > 0); /* so the library knew of the driver */
    barrier(me);
    shut_down(me);
    check_equal(fake->contexts_started, 0);
}

TEST(host_traffic_makes_no_context, .setup = start_driver_only, .apart = true,
     .features = UCP_FEATURE_TAG | REMOTE_MEMORY)
{
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    check_ok(ucp_context_query(me->context, &attr));
    check_ok(ferrule_list_devices(NULL, ignore_device, NULL));
    exchange_typical_messages(me);
    for (memory_kind where = ALLOCATED; where < MEMORY_KINDS; where++) {
        window shared = open_window(me, where, LARGE);
        void *got = blank(LARGE);
        await(me, start_put(me, &shared, 0, pattern(LARGE, 1), LARGE));
        flush_endpoint(me);
        await(me, start_get(me, &shared, 0, got, LARGE));
        check_pattern(got, LARGE, 1);
        close_window(me, &shared);
    }
    expect_no_context(me);
}

static void only_the_target_has_a_device(role *me)
{
    if (me->rank == TARGET)
        start_fake_cuda(me);
    else
        start_driver_only(me);
}

TEST(traffic_with_a_peers_device_makes_no_context, .setup = only_the_target_has_a_device,
     .apart = true, .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA)
{
    void *host = pattern(LARGE, 2), *got = blank(LARGE);
    window shared = open_target(me, MAPPED, LARGE, 1);
    if (me->rank == TARGET) {
        await(me, send_from(me, shared.local, LARGE, TAG));
    } else {
        await(me, receive_into(me, got, LARGE, TAG));
        check_pattern(got, LARGE, 1);
        barrier(me);
        await(me, start_put(me, &shared, 0, host, LARGE));
        await(me, start_get(me, &shared, 0, got, LARGE));
        check_pattern(got, LARGE, 2);
    }
    if (me->rank == TARGET)
        barrier(me);
    close_target(me, MAPPED, &shared);
    if (me->rank == ORIGIN) {
        expect_no_context(me);
    } else {
        barrier(me);
        check_equal(fake->contexts_started, 1); /* its own */
    }
}
