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

typedef struct {
    pid_t pid;
    int fd;
    ino_t inode;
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

allocation *find_allocation(cuda_pointer address)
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
    const allocation *memory = find_allocation(address);
    *bytes = (char *)address;
    if (!memory)
        return PAGEABLE;
    *bytes = memory->bytes + (address - (uintptr_t)memory->address);
    for (;;) { /* only mappings can be run together */
        cuda_pointer end = (uintptr_t)memory->address + memory->size;
        if (!(access_to(memory) & 1U << current_context()->device))
            return OUT_OF_BOUNDS;
        if (length <= end - address)
            return on_host(memory) ? PINNED : ON_DEVICE;
        const allocation *next = memory->origin == MAPPED ? find_allocation(end) : NULL;
        if (!next || next->origin != MAPPED || next->bytes != memory->bytes + memory->size)
            return OUT_OF_BOUNDS;
        memory = next;
    }
}

uint64_t next_id(void)
{
    return ++last_id;
}

void add_allocation(allocation fresh)
{
    allocation *kept = malloc(sizeof *kept);
    if (!kept || fresh.address == MAP_FAILED || fresh.bytes == MAP_FAILED)
        misuse("more memory was asked for than the test machine has");
    *kept = fresh;
    kept->id = next_id();
    if (!fresh.backing) {
        kept->context = current_context();
        kept->device = kept->context->device;
    }
    fr_list_append(&allocations, &kept->node);
    fake_cuda.imports += fresh.imported;
    fake_cuda.imports_opened += fresh.imported;
    fake_cuda.allocations += !fresh.imported && fresh.origin != HOST_REGISTERED;
    fake_cuda.pinned_bytes += on_host(kept) ? fresh.size : 0;
}

int create_memfd(size_t size)
{
    int fd = memfd_create("device", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, (off_t)size) != 0)
        misuse("more allocations were made than the test machine allows descriptors");
    return fd;
}

ino_t inode_of(int fd)
{
    struct stat file;
    return fstat(fd, &file) == 0 ? file.st_ino : 0;
}

static cuda_pointer map_twice(origin kind, bool imported, int fd, size_t size)
{
    int access = kind == MANAGED ? PROT_READ | PROT_WRITE : PROT_NONE;
    char *wanted = size == vacancy_size ? vacancy : NULL;
    char *address = mmap(wanted, size, access, MAP_SHARED | (wanted ? MAP_FIXED : 0), fd, 0);
    if (wanted)
        vacancy_size = 0;
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    bool exportable = kind == PLAIN && !imported;
    if (!exportable)
        close(fd);
    add_allocation((allocation){.origin = kind,
                                .address = address,
                                .bytes = bytes,
                                .size = size,
                                .fd = exportable ? fd : -1,
                                .imported = imported});
    return (uintptr_t)address;
}

void destroy_allocation(allocation *memory)
{
    if (is_being_copied((uintptr_t)memory->address, memory->size))
        misuse("memory was given back during a copy");
    fr_list_remove(&memory->node);
    fake_cuda.imports -= memory->imported;
    fake_cuda.allocations -= !memory->imported && memory->origin != HOST_REGISTERED;
    fake_cuda.pinned_bytes -= on_host(memory) ? memory->size : 0;
    if (memory->origin == HOST_ALLOCATED)
        free(memory->address);
    if (!on_host(memory) && memory->origin != MAPPED) {
        if (vacancy_size)
            munmap(vacancy, vacancy_size);
        munmap(memory->bytes, memory->size);
        vacancy_size = memory->size;
        vacancy = mmap(memory->address, memory->size, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    }
    if (memory->origin == PLAIN && !memory->imported)
        close(memory->fd);
    if (memory->backing)
        drop_physical(memory->backing);
    free(memory);
}

void destroy_memory_of(cuda_context context)
{
    fr_list_each_safe (at, &allocations) {
        if (fr_container_of(at, allocation, node)->context == context)
            destroy_allocation(fr_container_of(at, allocation, node));
    }
}

static cuda_result allocate(origin kind, cuda_pointer *address, size_t size)
{
    ENTER_IN_CONTEXT();
    if (!size || size > DEVICE_CAPACITY)
        return size ? CUDA_NO_MEMORY : CUDA_INVALID_VALUE;
    *address = map_twice(kind, false, create_memfd(size), size);
    return CUDA_OK;
}

static cuda_result give_back(cuda_pointer address, origin first, origin last, bool by_ipc)
{
    ENTER_IN_CONTEXT();
    allocation *memory = find_allocation(address);
    if (!memory || (uintptr_t)memory->address != address || memory->origin < first ||
        memory->origin > last || by_ipc != (memory->origin == PLAIN && memory->imported))
        misuse("memory was given back twice, or by the wrong call");
    destroy_allocation(memory);
    return CUDA_OK;
}

cuda_result cuMemAlloc_v2(cuda_pointer *address, size_t size)
{
    return allocate(PLAIN, address, size);
}

cuda_result cuMemAllocManaged(cuda_pointer *address, size_t size, unsigned flags)
{
    return flags == CUDA_ATTACH_GLOBAL ? allocate(MANAGED, address, size) : CUDA_INVALID_VALUE;
}

cuda_result cuMemFree_v2(cuda_pointer address)
{
    return give_back(address, PLAIN, MANAGED, false);
}

cuda_result cuMemHostAlloc(void **address, size_t size, unsigned flags)
{
    (void)flags;
    ENTER_IN_CONTEXT();
    *address = malloc(size);
    if (*address)
        add_allocation((allocation){
            .origin = HOST_ALLOCATED, .address = *address, .bytes = *address, .size = size});
    return *address ? CUDA_OK : CUDA_NO_MEMORY;
}

cuda_result cuMemFreeHost(void *address)
{
    return give_back((uintptr_t)address, HOST_ALLOCATED, HOST_ALLOCATED, false);
}

cuda_result cuMemHostRegister_v2(void *address, size_t size, unsigned flags)
{
    ENTER_IN_CONTEXT();
    if (fake_cuda.refuse_pinning)
        return CUDA_NO_MEMORY;
    if (find_allocation((uintptr_t)address) || find_allocation((uintptr_t)address + size - 1))
        misuse("memory was pinned twice, or freed while it was pinned");
    add_allocation((allocation){.origin = HOST_REGISTERED,
                                .has_device_pointer = flags & CUDA_REGISTER_FOR_DEVICE,
                                .address = address,
                                .bytes = address,
                                .size = size});
    return CUDA_OK;
}

cuda_result cuMemHostGetDevicePointer_v2(cuda_pointer *found, void *address, unsigned flags)
{
    ENTER_IN_CONTEXT();
    const allocation *memory = find_allocation((uintptr_t)address);
    *found = (uintptr_t)address;
    return memory && memory->has_device_pointer && !flags ? CUDA_OK : CUDA_INVALID_VALUE;
}

cuda_result cuMemHostUnregister(void *address)
{
    return give_back((uintptr_t)address, HOST_REGISTERED, HOST_REGISTERED, false);
}

/* Asking */

cuda_result cuMemGetAddressRange_v2(cuda_pointer *base, size_t *size, cuda_pointer address)
{
    ENTER_IN_CONTEXT();
    const allocation *memory = find_allocation(address);
    if (!memory)
        return CUDA_INVALID_VALUE;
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
    const allocation *memory = find_allocation(address);
    for (unsigned i = 0; i < count; i++) {
        switch (attributes[i]) {
        case FR_CUDA_POINTER_CONTEXT:
            *(cuda_context *)values[i] = memory ? memory->context : NULL;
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
            *(int *)values[i] = memory ? memory->device : -2;
            break;
        default:
            return CUDA_INVALID_VALUE;
        }
    }
    return CUDA_OK;
}

cuda_result cuPointerGetAttribute(void *value, unsigned attribute, cuda_pointer address)
{
    ENTER();
    const allocation *memory = find_allocation(address);
    if (!memory)
        return CUDA_INVALID_VALUE;
    switch (attribute) {
    case FR_CUDA_POINTER_BUFFER_ID:
        *(uint64_t *)value = memory->id;
        return CUDA_OK;
    case CUDA_POINTER_HAS_IPC_HANDLE:
        *(bool *)value = memory->origin == PLAIN && !memory->imported;
        return CUDA_OK;
    case CUDA_POINTER_HANDLE_TYPES:
        fake_cuda.handle_queries++;
        *(uint64_t *)value = handle_types_of(memory);
        return CUDA_OK;
    case CUDA_POINTER_POOL:
        *(cuda_pool *)value = memory->origin == POOLED ? memory->backing : NULL;
        return CUDA_OK;
    case CUDA_POINTER_BLOCK_ID:
        *(uint64_t *)value = block_of(memory);
        return CUDA_OK;
    default:
        return CUDA_INVALID_VALUE;
    }
}

cuda_result cuPointerSetAttribute(const void *value, unsigned attribute, cuda_pointer address)
{
    ENTER();
    allocation *memory = find_allocation(address);
    if (!memory || attribute != FR_CUDA_POINTER_SYNC_MEMOPS)
        return CUDA_INVALID_VALUE;
    memory->ordered = *(const unsigned *)value;
    return CUDA_OK;
}

/* Sharing */

void describe_memfd(int fd, void *handle)
{
    memset(handle, 0, sizeof(cuda_handle));
    memcpy(handle, &(handle_content){getpid(), fd, inode_of(fd)}, sizeof(handle_content));
}

int open_described_memfd(const void *handle)
{
    handle_content content;
    memcpy(&content, handle, sizeof content);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)content.pid, content.fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0 || inode_of(fd) == content.inode)
        return fd;
    close(fd);
    return -1;
}

cuda_result cuIpcGetMemHandle(cuda_handle *handle, cuda_pointer address)
{
    ENTER_IN_CONTEXT();
    const allocation *memory = find_allocation(address);
    if (!memory || memory->origin != PLAIN || memory->imported || fake_cuda.refuse_exports)
        return CUDA_INVALID_VALUE;
    describe_memfd(memory->fd, handle);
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
        return CUDA_INVALID_VALUE;
    int fd = open_described_memfd(&handle);
    if (fd < 0)
        return INVALID_HANDLE;
    *address = map_twice(PLAIN, true, fd, (size_t)lseek(fd, 0, SEEK_END));
    return CUDA_OK;
}

cuda_result cuIpcCloseMemHandle(cuda_pointer address)
{
    return give_back(address, PLAIN, PLAIN, true);
}
