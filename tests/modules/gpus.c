/* What the fabric makes of a program's GPUs, on the test driver. */
#include "gpu.h"
#include "measure.h"
#include "mock.h"
#include "sandbox.h"
#include "surroundings.h"
#include "topology.h"

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <stdlib.h>

#define ON_CARDS BY_HAND, .settings = {"UCX_TLS=ib,tcp,cuda"}

/* As the test driver has them. */
#define GPU_0 "0000:a0:00.0"
#define GPU_1 "0000:a1:00.0"

static void make_current(int ordinal)
{
    cuda_context context;
    use_device(ordinal);
    check_equal(cuda.cuDevicePrimaryCtxRetain(&context, ordinal), CUDA_OK);
    check_equal(cuda.cuCtxSetCurrent(context), CUDA_OK);
}

static void make_up_switches(role *me)
{
    MAKE_UP_HOST(me, {.node = 0}, {.node = 1, .bridges = "other/"},
                 {.node = 1, .bridges = "root/upper/"}, {.node = 1, .bridges = "root/upper/lower/"},
                 {.node = 2});
    make_up_gpu(GPU_0, 1, "root/upper/lower/");
    make_up_gpu(GPU_1, 1, "root/upper/another/");
    load_driver(true);
}

TEST(the_card_on_the_gpus_switch_is_taken, ON_CARDS)
{
    make_up_switches(me);
    make_current(0);
    open_worker(me);
    check_contains(describe_cards(), "card3: usable: chosen, as the nearest to this thread's GPU");
    check_equal(cuda.cuCtxSetCurrent(NULL), CUDA_OK);
    check_equal(card_of(me->worker), 3);
}

TEST(a_gpu_that_is_picked_after_the_worker_was_created_counts, ON_CARDS)
{
    make_up_switches(me);
    open_worker(me);
    make_current(0);
    check_equal(card_of(me->worker), 3);
}

TEST(a_gpu_on_a_bus_of_its_own_takes_the_nearest_nodes_card, ON_CARDS)
{
    MAKE_UP_HOST(me, {.node = 0}, {.node = 1});
    make_up_gpu(GPU_1, 1, NULL);
    shell("cd /sys/devices; mkdir pci0000:f0; mv pci0000:10/%1$s pci0000:f0; "
          "ln -sfn $PWD/pci0000:f0/%1$s /sys/bus/pci/devices/%1$s",
          GPU_1);
    load_driver(true);
    make_current(1);
    open_worker(me);
    check_equal(card_of(me->worker), 1);
}

/* FI_HMEM */

static void prepare(role *me)
{
    MAKE_UP_HOST(me, {0});
    mock.has_device_memory = true;
    load_driver(true);
}

TEST(a_program_that_uses_no_gpu_keeps_libfabric_from_the_driver, ON_CARDS)
{
    prepare(me);
    connect_and_exchange(me, "ofi");
    check(!fake->started && !mock.started_with_cuda && !(mock.asked_capabilities & FI_HMEM));
    check(!getenv("FI_HMEM"));
}

TEST(a_driver_without_a_context_is_no_use_of_a_gpu, ON_CARDS)
{
    prepare(me);
    check_equal(cuda.cuInit(0), CUDA_OK);
    connect_and_exchange(me, "ofi");
    check(!mock.started_with_cuda && !(mock.asked_capabilities & FI_HMEM));
    for (int device = 0, active; device < 2; device++) {
        check_equal(cuda.cuDevicePrimaryCtxGetState(device, &(unsigned){0}, &active), CUDA_OK);
        check(!active);
    }
}

static void expect_device_memory(role *me)
{
    check_equal(card_of(me->worker), 0);
    progress_until(me, mock.endpoint_capabilities);
    check(mock.started_with_cuda && (mock.endpoint_capabilities & FI_HMEM));
}

TEST(a_context_of_any_thread_is, BY_HAND, .settings = {"UCX_TLS=ib,cuda"})
{
    prepare(me);
    open_worker(me);
    use_device(1);
    expect_device_memory(me);
}

TEST(the_user_can_announce_a_gpu, ON_CARDS)
{
    prepare(me);
    setenv("FI_HMEM", "cuda", 1);
    open_worker(me);
    expect_device_memory(me);
}

TEST(nccl_keeps_its_gpus, ON_CARDS)
{
    prepare(me);
    shell("cp %s /sys/libnccl.so.2", FAULTY "/libprograms_handlers.so");
    check(dlopen("/sys/libnccl.so.2", RTLD_NOW));
    connect_and_exchange(me, "ofi");
    check(mock.started_with_cuda && !(mock.asked_capabilities & FI_HMEM));
}

/* Staging */

static void connect_over_fabric(role *me)
{
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->peer);
    exchange_typical_messages(me);
    check_transport(me->ep, "ofi");
}

static void expect_staging(role *me, kind where, const char *type, const char *cause)
{
    for (int i = 0; i < 3; i++)
        pass_message(me, HOST, where, LARGE);
    if (me->rank == RECEIVER)
        check_contains(take_line(type), cause);
    barrier(me);
    close_endpoint(me, me->ep, 0);
}

TEST(a_gpu_that_comes_late_is_staged_with_one_warning, ON_CARDS)
{
    prepare(me);
    connect_over_fabric(me);
    use_device(0);
    expect_staging(me, DEVICE, "staging cuda memory", "no GPU was in use yet");
}

TEST(so_is_one_that_the_provider_cannot_reach, ON_CARDS)
{
    prepare(me);
    mock.has_device_memory = false;
    use_device(0);
    connect_over_fabric(me);
    expect_staging(me, DEVICE, "staging cuda memory", "does not offer FI_HMEM");
}

TEST(and_so_is_managed_memory, ON_CARDS)
{
    prepare(me);
    use_device(0);
    connect_over_fabric(me);
    expect_staging(me, MANAGED, "staging cuda-managed memory", "whose pages move");
}
