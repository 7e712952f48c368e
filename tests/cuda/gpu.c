#include "gpu.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    GUARD = 64
};

cuda_calls cuda;
fake_controls *fake;

static cuda_context context;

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
}

void use_device(int ordinal)
{
    int device;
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

/* Takes over `bytes`. */
static void *place(kind where, char *bytes, size_t size)
{
    if (where == HOST)
        return bytes;
    cuda_pointer memory;
    size += GUARD;
    enter();
    check_equal(where == DEVICE    ? cuda.cuMemAlloc_v2(&memory, size)
                : where == MANAGED ? cuda.cuMemAllocManaged(&memory, size, CUDA_ATTACH_GLOBAL)
                                   : cuda.cuMemAllocAsync(&memory, size, NULL),
                CUDA_OK);
    leave_context();
    copy_bytes((void *)memory, bytes, size);
    free(bytes);
    return (void *)memory;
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

ucs_status_ptr_t send_from(role *me, const void *memory, size_t size, ucp_tag_t tag)
{
    return ucp_tag_send_nbx(me->ep, memory, size, tag, &no_options);
}

ucs_status_ptr_t receive_into(role *me, void *memory, size_t size, ucp_tag_t tag)
{
    return ucp_tag_recv_nbx(me->worker, memory, size, tag, EXACT, &no_options);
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
        void *memory = allocate(to, size);
        ucs_status_ptr_t receiving = receive_into(me, memory, size, TAG);
        barrier(me);
        await(me, receiving);
        expect_only_pattern(memory, size, seed);
        release(to, memory);
    }
}
