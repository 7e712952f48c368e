#include "gpu.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "measure.h"

enum {
    GUARD = 64
};

cuda_calls cuda;
fake_controls *fake;

static cuda_context context;
static int chosen_device;
static cuda_pool pools[2]; /* shared by descriptor, and by fabric handle */

void load_driver(bool insist_on_fake)
{
    bool real = !insist_on_fake && access("/dev/nvidia-uvm", R_OK | W_OK) == 0;
    void *library = dlopen(real ? "libcuda.so.1" : FAKE_DRIVER, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        fail_test("%s", dlerror());
    fake = dlsym(library, "fake_cuda");
#define FIND(name, ...) check((cuda.name = dlsym(library, #name)));
    CUDA_FUNCTIONS(FIND)
    CUDA_CLIENT_FUNCTIONS(FIND)
#undef FIND
#define FIND(name, ...) cuda.name = dlsym(library, #name);
    CUDA_OPTIONAL_FUNCTIONS(FIND)
#undef FIND
}

void use_device(int ordinal)
{
    int device;
    chosen_device = ordinal;
    check_equal(cuda.cuInit(0), CUDA_OK);
    check_equal(cuda.cuDeviceGet(&device, ordinal), CUDA_OK);
    check_equal(cuda.cuDevicePrimaryCtxRetain(&context, device), CUDA_OK);
}

void start_cuda(role *me)
{
    (void)me;
    load_driver(false);
    use_device(0);
}

void start_fake_cuda(role *me)
{
    load_driver(true);
    use_device(me->rank % 2);
}

/* Dask names cuda_ipc beside tcp, as this does. */
void start_sharing(role *me)
{
    if (!me->variant->shares_memory)
        setenv("UCX_TLS", "tcp,cuda_copy,cuda_ipc", 1);
    start_fake_cuda(me);
}

static void enter(void)
{
    check_equal(cuda.cuCtxPushCurrent_v2(context), CUDA_OK);
}

static void leave_context(void)
{
    cuda_context left;
    check_equal(cuda.cuCtxSynchronize(), CUDA_OK);
    check_equal(cuda.cuCtxPopCurrent_v2(&left), CUDA_OK);
    check_equal(cuda.cuCtxGetCurrent(&left), CUDA_OK);
    check(!left);
}

void copy_bytes(void *to, const void *from, size_t size)
{
    enter();
    if (size)
        check_equal(cuda.cuMemcpy((uintptr_t)to, (uintptr_t)from, size), CUDA_OK);
    leave_context();
}

static char *host_bytes(size_t size)
{
    char *bytes = malloc(size + GUARD);
    check(bytes);
    return memset(bytes, UNTOUCHED, size + GUARD);
}

static bool is_mapped(kind where)
{
    return where == MAPPED || where == PRIVATE_MAPPED || where == FABRIC_MAPPED ||
           where == DOUBLY_SHARED;
}

static unsigned handle_types(kind where)
{
    return where == PRIVATE_MAPPED  ? 0
           : where == DOUBLY_SHARED ? CUDA_HANDLE_FABRIC | CUDA_HANDLE_DESCRIPTOR
           : where == FABRIC_MAPPED || where == FABRIC_POOL ? CUDA_HANDLE_FABRIC
                                                            : CUDA_HANDLE_DESCRIPTOR;
}

static void map_granule(kind where, cuda_pointer at)
{
    cuda_memory memory;
    cuda_memory_properties wanted = {CUDA_ALLOCATION_PINNED, handle_types(where),
                                     .location = {CUDA_LOCATION_DEVICE, chosen_device}};
    cuda_access access = {{CUDA_LOCATION_DEVICE, chosen_device}, CUDA_ACCESS_READ_WRITE};
    check_equal(cuda.cuMemCreate(&memory, GRANULE, &wanted, 0), CUDA_OK);
    check_equal(cuda.cuMemMap(at, GRANULE, 0, memory, 0), CUDA_OK);
    check_equal(cuda.cuMemRelease(memory), CUDA_OK);
    check_equal(cuda.cuMemSetAccess(at, GRANULE, &access, 1), CUDA_OK);
}

void replace_granule(kind where, void *granule)
{
    check_equal(cuda.cuMemUnmap((uintptr_t)granule, GRANULE), CUDA_OK);
    map_granule(where, (uintptr_t)granule);
}

/* One more granule is reserved and left unmapped, which is how unmap_granules() finds the end. */
static cuda_pointer map_granules(kind where, size_t size)
{
    cuda_pointer memory;
    size = fr_align_up(size, GRANULE);
    check_equal(cuda.cuMemAddressReserve(&memory, size + GRANULE, 0, 0, 0), CUDA_OK);
    for (size_t offset = 0; offset < size; offset += GRANULE)
        map_granule(where, memory + offset);
    return memory;
}

static void unmap_granules(cuda_pointer memory)
{
    size_t size = 0;
    for (cuda_memory handle;
         cuda.cuMemRetainAllocationHandle(&handle, (void *)(memory + size)) == CUDA_OK;
         size += GRANULE) {
        check_equal(cuda.cuMemRelease(handle), CUDA_OK);
        check_equal(cuda.cuMemUnmap(memory + size, GRANULE), CUDA_OK);
    }
    check_equal(cuda.cuMemAddressFree(memory, size + GRANULE), CUDA_OK);
}

static cuda_pool pool_for(kind where)
{
    cuda_pool *pool = &pools[where == FABRIC_POOL];
    cuda_pool_properties wanted = {CUDA_ALLOCATION_PINNED, handle_types(where),
                                   .location = {CUDA_LOCATION_DEVICE, chosen_device}};
    if (!*pool)
        check_equal(cuda.cuMemPoolCreate(pool, &wanted), CUDA_OK);
    return *pool;
}

void destroy_pools(void)
{
    for (size_t i = 0; i < LENGTH(pools); i++) {
        if (pools[i])
            check_equal(cuda.cuMemPoolDestroy(pools[i]), CUDA_OK);
        pools[i] = NULL;
    }
}

void *allocate_unfilled(kind where, size_t size)
{
    cuda_pointer memory;
    enter();
    if (is_mapped(where))
        memory = map_granules(where, size);
    else
        check_equal(where == DEVICE    ? cuda.cuMemAlloc_v2(&memory, size)
                    : where == MANAGED ? cuda.cuMemAllocManaged(&memory, size, CUDA_ATTACH_GLOBAL)
                    : where == POOL
                        ? cuda.cuMemAllocAsync(&memory, size, NULL)
                        : cuda.cuMemAllocFromPoolAsync(&memory, size, pool_for(where), NULL),
                    CUDA_OK);
    leave_context();
    return (void *)memory;
}

/* Takes over `bytes`. */
static void *place(kind where, char *bytes, size_t size)
{
    if (where == HOST)
        return bytes;
    size += GUARD;
    void *memory = allocate_unfilled(where, size);
    copy_bytes(memory, bytes, size);
    free(bytes);
    return memory;
}

void *allocate(kind where, size_t size)
{
    return place(where, host_bytes(size), size);
}

void *allocate_pattern(kind where, size_t size, uint64_t seed)
{
    char *bytes = host_bytes(size);
    fill_pattern(bytes, size, seed);
    return place(where, bytes, size);
}

void release(kind where, void *memory)
{
    if (where == HOST) {
        free(memory);
        return;
    }
    enter();
    if (is_mapped(where))
        unmap_granules((uintptr_t)memory);
    else
        check_equal(cuda.cuMemFree_v2((uintptr_t)memory), CUDA_OK);
    leave_context();
}

uint64_t read_number(const void *memory, size_t size)
{
    uint64_t number = 0;
    copy_bytes(&number, memory, size);
    return number;
}

void expect_pattern(const void *memory, size_t size, uint64_t seed)
{
    char *bytes = host_bytes(size);
    copy_bytes(bytes, memory, size);
    check_pattern(bytes, size, seed);
    free(bytes);
}

void expect_untouched(const void *memory, size_t size)
{
    char *bytes = memset(host_bytes(size), 0, size);
    copy_bytes(bytes, memory, size);
    check_untouched(bytes, size);
    free(bytes);
}

void expect_only_pattern(const void *memory, size_t size, uint64_t seed)
{
    expect_pattern(memory, size, seed);
    expect_untouched((const char *)memory + size, GUARD);
}

void expect_no_copies(void)
{
    if (fake)
        check_equal(fake->pending_copies, 0);
}

size_t staged(void)
{
    return fake->pinned_bytes_copied + fake->pageable_bytes_copied;
}

static const char staging_warning[] = "copies between devices on this host go through host memory";

void expect_staging_warning(const char *cause)
{
    check_contains(take_line(staging_warning), cause);
}

void allow_staging_warnings(const char *const causes[])
{
    const char *output = take_output();
    size_t expected = 0;
    for (; *causes; causes++)
        expected += strstr(output, *causes) != NULL;
    if (count_occurrences(output, "\n") != expected ||
        count_occurrences(output, staging_warning) != expected)
        fail_test("there is more here than one warning for each cause:\n%s", output);
}

ucs_status_ptr_t send_from(role *me, const void *memory, size_t size, ucp_tag_t tag)
{
    return ucp_tag_send_nbx(me->ep, memory, size, tag, &no_options);
}

ucs_status_ptr_t receive_into(role *me, void *memory, size_t size, ucp_tag_t tag)
{
    return ucp_tag_recv_nbx(me->worker, memory, size, tag, EXACT, &no_options);
}

void take_message(role *me, kind to, size_t size, uint64_t seed)
{
    void *memory = allocate(to, size);
    ucs_status_ptr_t receiving = receive_into(me, memory, size, TAG);
    barrier(me);
    await(me, receiving);
    expect_only_pattern(memory, size, seed);
    release(to, memory);
}

void pass_message(role *me, kind from, kind to, size_t size)
{
    static _Thread_local uint64_t seed;
    note("%zu bytes from kind %d to kind %d", size, from, to);
    seed++;
    if (me->rank == SENDER) {
        void *memory = allocate_pattern(from, size, seed);
        barrier(me);
        await(me, send_from(me, memory, size, TAG));
        release(from, memory);
    } else {
        take_message(me, to, size, seed);
    }
}
