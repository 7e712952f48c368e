/* Telling device memory from the host's: whenever the driver came, and with or without the module.
 */
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/loads.h"
#include "gpu.h"
#include "measure.h"
#include "window.h"

#define ALONE .ranks = 1, .features = (UCP_FEATURE_TAG | REMOTE_MEMORY)
#define NO_MODULE .settings = {"FERRULE_MODULE_DIR=/nonexistent"}

static void round_trip(role *me, const void *memory, size_t size, uint64_t seed,
                       const ucp_request_param_t *param)
{
    ucs_status_ptr_t sending = ucp_tag_send_nbx(me->ep, memory, size, TAG, param);
    void *landed = blank(size);
    ucp_request_param_t host_memory = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE};
    await(me, ucp_tag_recv_nbx(me->worker, landed, size, TAG, EXACT, &host_memory));
    await(me, sending);
    check_pattern(landed, size, seed);
}

static void send_new_device_buffer(role *me)
{
    void *memory = allocate_pattern(DEVICE, 8, 1);
    round_trip(me, memory, 8, 1, &no_options);
    release(DEVICE, memory);
}

static int find_module(struct dl_phdr_info *library, size_t size, void *arg)
{
    (void)size, (void)arg;
    return strstr(library->dlpi_name, "ferrule_cuda.so") != NULL;
}

static uint64_t memory_types(role *me)
{
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    check_ok(ucp_context_query(me->context, &attr));
    return attr.memory_types;
}

static const uint64_t host_only = UCS_BIT(UCS_MEMORY_TYPE_HOST);

TEST(machine_without_a_driver_loads_nothing, ALONE)
{
    if (access("/dev/nvidiactl", F_OK) == 0)
        skip_test("this machine has a driver");
    round_trip(me, pattern(LARGE, 1), LARGE, 1, &no_options);
    check_equal(memory_types(me), host_only);
    check(!dl_iterate_phdr(find_module, NULL));
}

TEST(memory_types_include_cuda, ALONE, CUDA)
{
    check_equal(memory_types(me),
                host_only | UCS_BIT(UCS_MEMORY_TYPE_CUDA) | UCS_BIT(UCS_MEMORY_TYPE_CUDA_MANAGED));
    check(dl_iterate_phdr(find_module, NULL));
}

TEST(ucx_tls_without_cuda_hides_it_but_buffers_still_work, ALONE, .bare = true, CUDA)
{
    setenv("UCX_TLS", "self", 1);
    open_worker(me);
    exchange_addresses(me);
    me->ep = connect_to(me, me->rank);
    check_equal(memory_types(me), host_only);
    check(!dl_iterate_phdr(find_module, NULL));
    send_new_device_buffer(me);
}

TEST(first_send_after_the_driver_is_loaded, ALONE)
{
    round_trip(me, pattern(8, 1), 8, 1, &no_options);
    start_cuda(me);
    send_new_device_buffer(me);
}

/* The driver takes the closed library's place in the loader's list, and perhaps its memory. */
TEST(driver_is_loaded_in_place_of_another_library, ALONE)
{
    void *other = dlopen("libresolv.so.2", RTLD_NOW);
    if (!other)
        skip_test("there is no libresolv to open and close");
    round_trip(me, pattern(8, 1), 8, 1, &no_options);
    check(dlclose(other) == 0 && !dlopen("libresolv.so.2", RTLD_NOW | RTLD_NOLOAD));
    start_cuda(me);
    send_new_device_buffer(me);
}

#ifdef __GLIBC__
/* Without this counter every call takes the loader's lock, which nothing else would show. */
TEST(loader_can_be_watched_without_a_call, ALONE)
{
    const volatile uint64_t *counter = fr_loads_find_counter();
    uint64_t count = 0;
    check(counter && !fr_loads_find_library("libcuda.so", &count));
    check_equal(*counter, count);
    load_driver(true);
    check(*counter > count && fr_loads_find_library("libcuda.so", &count));
}
#endif

TEST(driver_is_never_started, ALONE)
{
    load_driver(true);
    round_trip(me, pattern(LARGE, 1), LARGE, 1, &no_options);
    check(memory_types(me) != host_only);
    check(!fake->started);
    use_device(1);
    send_new_device_buffer(me);
    int active;
    check_equal(cuda.cuDevicePrimaryCtxGetState(0, &(unsigned){0}, &active), CUDA_OK);
    check(!active);
}

static void *early_memory;

static void allocate_early(role *me)
{
    start_cuda(me);
    early_memory = allocate_pattern(DEVICE, MEDIUM, 1);
}

TEST(memory_from_before_the_context, ALONE, .setup = allocate_early)
{
    round_trip(me, early_memory, MEDIUM, 1, &no_options);
    unsigned answer = 0;
    check_equal(cuda.cuPointerGetAttributes(1, &(unsigned){FR_CUDA_POINTER_SYNC_MEMOPS},
                                            &(void *){&answer}, (uintptr_t)early_memory),
                CUDA_OK);
    check(answer);
    release(DEVICE, early_memory);
}

static bool context_is_ordered(void)
{
    cuda_context context;
    unsigned flags = 0;
    check_equal(cuda.cuDevicePrimaryCtxRetain(&context, 0), CUDA_OK);
    check_equal(cuda.cuCtxPushCurrent_v2(context), CUDA_OK);
    check_equal(cuda.cuCtxGetFlags(&flags), CUDA_OK);
    check_equal(cuda.cuCtxPopCurrent_v2(&context), CUDA_OK);
    check_equal(cuda.cuDevicePrimaryCtxRelease_v2(0), CUDA_OK);
    return flags & CUDA_CONTEXT_SYNC_MEMOPS;
}

TEST(pool_memory_is_ordered_through_its_context, ALONE, CUDA)
{
    void *memory = allocate_pattern(POOL, MEDIUM, 1);
    check(!context_is_ordered());
    round_trip(me, memory, MEDIUM, 1, &no_options);
    check(context_is_ordered());
    release(POOL, memory);
}

static void make_context_current(role *me)
{
    cuda_context context;
    start_cuda(me);
    check_equal(cuda.cuDevicePrimaryCtxRetain(&context, 0), CUDA_OK);
    check_equal(cuda.cuCtxSetCurrent(context), CUDA_OK);
}

TEST(current_context_is_ordered_from_the_start, ALONE, .setup = make_context_current)
{
    check(context_is_ordered());
}

TEST(failed_query_does_not_mean_host_memory, ALONE, FAKE_CUDA)
{
    void *memory = allocate_pattern(DEVICE, SMALL, 1);
    fake->query_failure = 700; /* an illegal address, which stays with the process */
    check_status(finish(me, send_from(me, memory, SMALL, TAG)), UCS_ERR_IO_ERROR);
    take_line("fails with error 700");
    check_status(finish(me, receive_into(me, memory, SMALL, TAG)), UCS_ERR_IO_ERROR);
    take_line("fails with error 700");
    round_trip(me, pattern(SMALL, 2), SMALL, 2, &no_options);

    fake->query_failure = CUDA_OK;
    expect_only_pattern(memory, SMALL, 1);
    release(DEVICE, memory);
}

/* The test driver keeps a freed address for its next allocation, so the host may borrow it. */
TEST(one_address_changes_kind, ALONE, FAKE_CUDA)
{
    void *address = allocate_pattern(DEVICE, SMALL, 1);
    round_trip(me, address, SMALL, 1, &no_options);
    release(DEVICE, address);

    check(mmap(address, SMALL, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
               0) == address);
    fill_pattern(address, SMALL, 2);
    round_trip(me, address, SMALL, 2, &no_options);
    check_equal(fake->pinned_bytes_copied, SMALL);

    check(allocate_pattern(DEVICE, SMALL, 3) == address);
    round_trip(me, address, SMALL, 3, &no_options);
    release(DEVICE, address);
}

static ucp_request_param_t claiming(ucs_memory_type_t type)
{
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                 .memory_type = type};
}

TEST(stated_type_or_handle_spares_the_question, ALONE, FAKE_CUDA)
{
    void *memory = pattern(SMALL, 1);
    ucp_request_param_t by_type = claiming(UCS_MEMORY_TYPE_HOST);
    ucp_request_param_t by_handle = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH,
                                     .memh = map_memory(me, memory, SMALL, 0)};
    unsigned queries = fake->pointer_queries;
    round_trip(me, memory, SMALL, 1, &by_type);
    round_trip(me, memory, SMALL, 1, &by_handle);
    check_equal(fake->pointer_queries, queries);
    round_trip(me, memory, SMALL, 1, &no_options);
    check_equal(fake->pointer_queries, queries + 1);

    /* A handle speaks only for its own memory. */
    memory = allocate_pattern(DEVICE, SMALL, 2);
    round_trip(me, memory, SMALL, 2, &by_handle);
    by_handle.memh = map_memory(me, memory, SMALL, 0);
    round_trip(me, memory, SMALL, 2, &by_handle);
}

TEST(stated_types_of_device_memory, ALONE, CUDA)
{
    /* UCX 1.13's "unknown" has the value that later came to mean RDMA memory. */
    const ucs_memory_type_t types[] = {UCS_MEMORY_TYPE_CUDA, UCS_MEMORY_TYPE_CUDA_MANAGED,
                                       UCS_MEMORY_TYPE_RDMA, UCS_MEMORY_TYPE_UNKNOWN};
    void *memory = allocate_pattern(DEVICE, SMALL, 1);
    for (size_t i = 0; i < LENGTH(types); i++) {
        ucp_request_param_t param = claiming(types[i]);
        round_trip(me, memory, SMALL, 1, &param);
    }
    ucp_request_param_t param = claiming(UCS_MEMORY_TYPE_CUDA);
    check_status(finish(me, ucp_tag_send_nbx(me->ep, blank(8), 8, TAG, &param)),
                 UCS_ERR_INVALID_PARAM);
    check_contains(take_output(), "the driver knows of nothing");
    param = claiming(UCS_MEMORY_TYPE_ROCM);
    check_status(finish(me, ucp_tag_send_nbx(me->ep, memory, 8, TAG, &param)), UCS_ERR_UNSUPPORTED);
    check_contains(take_output(), "only CUDA");
    release(DEVICE, memory);
}

static void expect_refusal(role *me, ucs_status_ptr_t result)
{
    check_status(finish(me, result), UCS_ERR_UNSUPPORTED);
    const char *output = take_output();
    check_contains(output, "is CUDA device memory, which needs Ferrule's cuda module");
    check_contains(output, "/nonexistent/ferrule_cuda.so");
}

TEST(without_the_module_every_call_says_so, CUDA, NO_MODULE, .ranks = 1,
     .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM | REMOTE_MEMORY)
{
    check_contains(take_output(), "only host memory can be used");
    ucp_cleanup(create_context(UCP_FEATURE_TAG));
    check_text(take_output(), "");
    check_equal(memory_types(me), host_only);

    ucp_mem_h handle = map_memory(me, NULL, KIB, UCP_MEM_MAP_ALLOCATE);
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    void *packed;
    window own = {0};
    check_ok(ucp_mem_query(handle, &attr));
    check_ok(ucp_rkey_pack(me->context, handle, &packed, &(size_t){0}));
    check_ok(ucp_ep_rkey_unpack(me->ep, packed, &own.rkey));
    ucp_rkey_buffer_release(packed);
    own.remote = (uintptr_t)attr.address;

    void *memory = allocate(DEVICE, 8);
    ucp_dt_iov_t entries[] = {{blank(8), 8}, {memory, 8}};
    ucp_request_param_t vector = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                  .datatype = ucp_dt_make_iov()};
    ucp_request_param_t word = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                .datatype = ucp_dt_make_contig(8)};
    ucp_mem_map_params_t map = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                              UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                .address = memory,
                                .length = 8};
    expect_refusal(me, send_from(me, memory, 8, TAG));
    expect_refusal(me, receive_into(me, memory, 8, TAG));
    expect_refusal(me, ucp_tag_send_sync_nbx(me->ep, entries, 2, TAG, &vector));
    expect_refusal(me, ucp_am_send_nbx(me->ep, 1, NULL, 0, memory, 8, &no_options));
    expect_refusal(me, ucp_stream_send_nbx(me->ep, memory, 8, &no_options));
    expect_refusal(me, ucp_stream_recv_nbx(me->ep, memory, 8, &(size_t){0}, &no_options));
    expect_refusal(me, start_put(me, &own, 0, memory, 8));
    expect_refusal(me, start_get(me, &own, 0, memory, 8));
    expect_refusal(
        me, ucp_atomic_op_nbx(me->ep, UCP_ATOMIC_OP_ADD, memory, 1, own.remote, own.rkey, &word));
    expect_refusal(me, UCS_STATUS_PTR(ucp_atomic_fadd64(me->ep, 1, own.remote, own.rkey, memory)));
    expect_refusal(me, UCS_STATUS_PTR(ucp_mem_map(me->context, &map, &handle)));
    ucp_rkey_destroy(own.rkey);
    release(DEVICE, memory);

    memory = allocate_pattern(MANAGED, MEDIUM, 1);
    round_trip(me, memory, MEDIUM, 1, &no_options);
    release(MANAGED, memory);
}
