/*
 * The test driver's memory. A device allocation is a memfd, mapped twice: without any access at the
 * address that the program is given, and elsewhere for copies. Importers open it through /proc.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fake_inside.h"

#define DEVICE_CAPACITY (4096 * FR_MIB)

typedef enum {
    PLAIN,
    POOLED,
    MANAGED,
    IMPORTED,
    HOST_ALLOCATED,
    HOST_REGISTERED,
} origin;

typedef struct {
    fr_list node;
    origin origin;
    char *address, *bytes;
    size_t size;
    int fd;
    uint64_t id;
    cuda_context context;
    bool ordered;
} allocation;

typedef struct {
    pid_t pid;
    int fd;
    ino_t inode;
    size_t size;
} handle_content;

static fr_list allocations = {&allocations, &allocations};
static uint64_t last_id;

/* The addresses of the allocation that was freed last, kept for the next one of the same size. */
static char *vacancy;
static size_t vacancy_size;

static bool on_host(const allocation *memory)
{
    return memory->origin >= HOST_ALLOCATED;
}

static allocation *find(cuda_pointer address)
{
    fr_list_each (at, &allocations) {
        allocation *each = fr_container_of(at, allocation, node);
        if (address - (uintptr_t)each->address < each->size)
            return each;
    }
    return NULL;
}

reach resolve(cuda_pointer address, size_t length, char **bytes)
{
    const allocation *memory = find(address);
    *bytes = (char *)address;
    if (!memory)
        return PAGEABLE;
    size_t offset = address - (uintptr_t)memory->address;
    *bytes = memory->bytes + offset;
    return length > memory->size - offset ? OUT_OF_BOUNDS : on_host(memory) ? PINNED : ON_DEVICE;
}

static void add(allocation fresh)
{
    allocation *kept = malloc(sizeof *kept);
    if (!kept || fresh.address == MAP_FAILED || fresh.bytes == MAP_FAILED)
        misuse("more memory was asked for than the test machine has");
    *kept = fresh;
    kept->id = ++last_id;
    kept->context = current_context();
    fr_list_append(&allocations, &kept->node);
    fake_cuda.imports += fresh.origin == IMPORTED;
    fake_cuda.allocations += fresh.origin != IMPORTED && fresh.origin != HOST_REGISTERED;
    fake_cuda.pinned_bytes += on_host(kept) ? fresh.size : 0;
}

static ino_t inode_of(int fd)
{
    struct stat file;
    return fstat(fd, &file) == 0 ? file.st_ino : 0;
}

static cuda_pointer map_twice(origin kind, int fd, size_t size)
{
    int access = kind == MANAGED ? PROT_READ | PROT_WRITE : PROT_NONE;
    char *wanted = size == vacancy_size ? vacancy : NULL;
    char *address = mmap(wanted, size, access, MAP_SHARED | (wanted ? MAP_FIXED : 0), fd, 0);
    if (wanted)
        vacancy_size = 0;
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (kind != PLAIN) /* only that is ever exported */
        close(fd);
    add((allocation){.origin = kind,
                     .address = address,
                     .bytes = bytes,
                     .size = size,
                     .fd = kind == PLAIN ? fd : -1});
    return (uintptr_t)address;
}

static void destroy(allocation *memory)
{
    if (is_being_copied((uintptr_t)memory->address, memory->size))
        misuse("memory was given back during a copy");
    fr_list_remove(&memory->node);
    fake_cuda.imports -= memory->origin == IMPORTED;
    fake_cuda.allocations -= memory->origin != IMPORTED && memory->origin != HOST_REGISTERED;
    fake_cuda.pinned_bytes -= on_host(memory) ? memory->size : 0;
    if (memory->origin == HOST_ALLOCATED)
        free(memory->address);
    if (!on_host(memory)) {
        if (vacancy_size)
            munmap(vacancy, vacancy_size);
        munmap(memory->bytes, memory->size);
        vacancy_size = memory->size;
        vacancy = mmap(memory->address, memory->size, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    }
    if (memory->origin == PLAIN)
        close(memory->fd);
    free(memory);
}

void destroy_memory_of(cuda_context context)
{
    fr_list_each_safe (at, &allocations) {
        if (fr_container_of(at, allocation, node)->context == context)
            destroy(fr_container_of(at, allocation, node));
    }
}

static cuda_result allocate(origin kind, cuda_pointer *address, size_t size)
{
    ENTER_IN_CONTEXT();
    if (!size || size > DEVICE_CAPACITY)
        return size ? CUDA_NO_MEMORY : INVALID_VALUE;
    int fd = memfd_create("device", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, (off_t)size) != 0)
        misuse("more allocations were made than the test machine allows descriptors");
    *address = map_twice(kind, fd, size);
    return CUDA_OK;
}

static cuda_result give_back(cuda_pointer address, origin first, origin last)
{
    ENTER_IN_CONTEXT();
    allocation *memory = find(address);
    if (!memory || (uintptr_t)memory->address != address || memory->origin < first ||
        memory->origin > last)
        misuse("memory was given back twice, or by the wrong call");
    destroy(memory);
    return CUDA_OK;
}

cuda_result cuMemAlloc_v2(cuda_pointer *address, size_t size)
{
    return allocate(PLAIN, address, size);
}

cuda_result cuMemAllocAsync(cuda_pointer *address, size_t size, cuda_stream stream)
{
    return stream ? NOT_SUPPORTED : allocate(POOLED, address, size);
}

cuda_result cuMemAllocManaged(cuda_pointer *address, size_t size, unsigned flags)
{
    return flags == CUDA_ATTACH_GLOBAL ? allocate(MANAGED, address, size) : INVALID_VALUE;
}

cuda_result cuMemFree_v2(cuda_pointer address)
{
    return give_back(address, PLAIN, MANAGED);
}

cuda_result cuMemHostAlloc(void **address, size_t size, unsigned flags)
{
    (void)flags;
    ENTER_IN_CONTEXT();
    *address = malloc(size);
    if (*address)
        add((allocation){
            .origin = HOST_ALLOCATED, .address = *address, .bytes = *address, .size = size});
    return *address ? CUDA_OK : CUDA_NO_MEMORY;
}

cuda_result cuMemFreeHost(void *address)
{
    return give_back((uintptr_t)address, HOST_ALLOCATED, HOST_ALLOCATED);
}

cuda_result cuMemHostRegister_v2(void *address, size_t size, unsigned flags)
{
    (void)flags;
    ENTER_IN_CONTEXT();
    if (fake_cuda.refuse_pinning)
        return CUDA_NO_MEMORY;
    if (find((uintptr_t)address) || find((uintptr_t)address + size - 1))
        misuse("memory was pinned twice, or freed while it was pinned");
    add((allocation){
        .origin = HOST_REGISTERED, .address = address, .bytes = address, .size = size});
    return CUDA_OK;
}

cuda_result cuMemHostUnregister(void *address)
{
    return give_back((uintptr_t)address, HOST_REGISTERED, HOST_REGISTERED);
}

/* Asking */

cuda_result cuMemGetAddressRange_v2(cuda_pointer *base, size_t *size, cuda_pointer address)
{
    ENTER_IN_CONTEXT();
    const allocation *memory = find(address);
    if (!memory)
        return INVALID_VALUE;
    *base = (uintptr_t)memory->address;
    *size = memory->size;
    return CUDA_OK;
}

/* A pointer that the driver does not know is no error here: every answer is then a default. */
cuda_result cuPointerGetAttributes(unsigned count, unsigned *attributes, void **values,
                                   cuda_pointer address)
{
    ENTER();
    fake_cuda.pointer_queries++;
    if (fake_cuda.query_failure)
        return fake_cuda.query_failure;
    const allocation *memory = find(address);
    for (unsigned i = 0; i < count; i++) {
        switch (attributes[i]) {
        case FR_CUDA_POINTER_CONTEXT:
            *(cuda_context *)values[i] =
                memory && memory->origin != POOLED ? memory->context : NULL;
            break;
        case FR_CUDA_POINTER_MEMORY_TYPE:
            *(unsigned *)values[i] = !memory ? 0 : on_host(memory) ? 1 : FR_CUDA_DEVICE_MEMORY;
            break;
        case FR_CUDA_POINTER_SYNC_MEMOPS:
            *(bool *)values[i] = memory && memory->ordered;
            break;
        case FR_CUDA_POINTER_BUFFER_ID:
            *(uint64_t *)values[i] = memory ? memory->id : 0;
            break;
        case FR_CUDA_POINTER_IS_MANAGED:
            *(unsigned *)values[i] = memory && memory->origin == MANAGED;
            break;
        case FR_CUDA_POINTER_DEVICE_ORDINAL:
            *(int *)values[i] = memory ? memory->context->device : -2;
            break;
        default:
            return INVALID_VALUE;
        }
    }
    return CUDA_OK;
}

cuda_result cuPointerSetAttribute(const void *value, unsigned attribute, cuda_pointer address)
{
    ENTER();
    allocation *memory = find(address);
    if (!memory || attribute != FR_CUDA_POINTER_SYNC_MEMOPS)
        return INVALID_VALUE;
    memory->ordered = *(const unsigned *)value;
    return CUDA_OK;
}

/* Sharing */

cuda_result cuIpcGetMemHandle(cuda_handle *handle, cuda_pointer address)
{
    ENTER_IN_CONTEXT();
    const allocation *memory = find(address);
    if (!memory || memory->origin != PLAIN || fake_cuda.refuse_exports)
        return INVALID_VALUE;
    *handle = (cuda_handle){0};
    memcpy(handle, &(handle_content){getpid(), memory->fd, inode_of(memory->fd), memory->size},
           sizeof(handle_content));
    return CUDA_OK;
}

cuda_result cuIpcOpenMemHandle_v2(cuda_pointer *address, cuda_handle handle, unsigned flags)
{
    ENTER_IN_CONTEXT();
    handle_content content;
    memcpy(&content, &handle, sizeof content);
    if (content.pid == getpid())
        return INVALID_CONTEXT;
    if (flags != CUDA_LAZY_PEER_ACCESS || fake_cuda.refuse_imports)
        return INVALID_VALUE;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)content.pid, content.fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return INVALID_HANDLE;
    if (inode_of(fd) != content.inode) {
        close(fd);
        return INVALID_HANDLE;
    }
    *address = map_twice(IMPORTED, fd, content.size);
    fake_cuda.imports_opened++;
    return CUDA_OK;
}

cuda_result cuIpcCloseMemHandle(cuda_pointer address)
{
    return give_back(address, IMPORTED, IMPORTED);
}
