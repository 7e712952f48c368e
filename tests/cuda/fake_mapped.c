/*
 * The test driver's memory that belongs to no context: cuMemMap's, and that of pools.
 *
 * Physical memory is a memfd. Its shareable descriptor is a socket that has the memfd waiting in
 * it, so that, like the real one, it can be passed on but not opened through /proc.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fake_inside.h"

/* What cuMemCreate() makes, and what a pool is. */
typedef struct CUmemPoolHandle_st {
    int fd, device;
    size_t size, used;
    uint64_t id;
    unsigned types, access, holders;
    unsigned handles; /* the program's, which it has yet to release */
    bool imported;
} physical;

typedef struct {
    fr_list node;
    char *address, *bytes; /* the second is where copies find what is mapped at the first */
    size_t size;
    unsigned mappings;
} reservation;

typedef struct {
    ino_t pool;
    size_t offset, size;
} pool_data;

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} one_descriptor;

static fr_list reservations = {&reservations, &reservations};

static physical *adopt(int fd, unsigned types, int device)
{
    struct stat file;
    physical *fresh = malloc(sizeof *fresh);
    if (!fresh || fstat(fd, &file) != 0)
        misuse("more memory was asked for than the test machine has");
    *fresh =
        (physical){fd,           device,      (size_t)file.st_size, .id = next_id(), .types = types,
                   .holders = 1, .handles = 1};
    fake_cuda.handles++;
    return fresh;
}

void drop_physical(physical *memory)
{
    if (--memory->holders)
        return;
    if (memory->fd >= 0)
        close(memory->fd);
    free(memory);
}

static void release(physical *memory)
{
    if (!memory->handles--)
        misuse("a handle was released more often than it was obtained");
    fake_cuda.handles--;
    if (memory->imported && !memory->handles) { /* the real driver's mappings take no descriptor */
        close(memory->fd);
        memory->fd = -1;
    }
    drop_physical(memory);
}

unsigned access_to(const allocation *memory)
{
    return memory->origin == MAPPED ? memory->access
           : memory->backing        ? memory->backing->access
                                    : ~0U;
}

uint64_t block_of(const allocation *memory)
{
    return memory->backing ? memory->backing->id : memory->id;
}

unsigned handle_types_of(const allocation *memory)
{
    return memory->backing ? memory->backing->types : 0;
}

/* Shareable handles */

static cuda_result share(void *to, const physical *memory, unsigned type)
{
    if (!(memory->types & type) || fake_cuda.refuse_exports)
        return CUDA_INVALID_VALUE;
    if (type == CUDA_HANDLE_FABRIC) {
        describe_memfd(memory->fd, to);
        return CUDA_OK;
    }
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends) != 0)
        return OPERATING_SYSTEM;
    one_descriptor control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &memory->fd, sizeof(int));
    if (sendmsg(ends[1],
                &(struct msghdr){.msg_control = &control, .msg_controllen = sizeof control},
                0) != 0)
        misuse("more descriptors are on their way than the test machine allows");
    close(ends[1]);
    *(int *)to = ends[0];
    return CUDA_OK;
}

static int peek_descriptor(int socket)
{
    one_descriptor control = {.bytes = {0}};
    struct msghdr message = {.msg_control = &control, .msg_controllen = sizeof control};
    int fd = -1;
    if (recvmsg(socket, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC) == 0 &&
        control.header.cmsg_len == CMSG_LEN(sizeof fd))
        memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
    return fd;
}

static cuda_result import(physical **memory, void *handle, unsigned type)
{
    if (type == CUDA_HANDLE_FABRIC && fake_cuda.refuse_fabric)
        return NOT_PERMITTED;
    int fd = fake_cuda.refuse_imports     ? -1
             : type == CUDA_HANDLE_FABRIC ? open_described_memfd(handle)
                                          : peek_descriptor((int)(uintptr_t)handle);
    if (fd < 0)
        return CUDA_INVALID_VALUE;
    *memory = adopt(fd, 0, 0);
    (*memory)->imported = true;
    fake_cuda.handles_imported++;
    return CUDA_OK;
}

/* cuMemMap */

cuda_result cuMemCreate(cuda_memory *memory, size_t size, const cuda_memory_properties *wanted,
                        unsigned long long flags)
{
    ENTER();
    if (!size || size % GRANULE || flags || wanted->type != CUDA_ALLOCATION_PINNED)
        return CUDA_INVALID_VALUE;
    *memory =
        (uintptr_t)adopt(create_memfd(size), wanted->requestedHandleTypes, wanted->location.id);
    return CUDA_OK;
}

cuda_result cuMemRetainAllocationHandle(cuda_memory *memory, void *address)
{
    ENTER();
    const allocation *mapped = find_allocation((uintptr_t)address);
    if (!mapped || mapped->origin != MAPPED)
        return CUDA_INVALID_VALUE;
    mapped->backing->holders++;
    mapped->backing->handles++;
    fake_cuda.handles++;
    *memory = (uintptr_t)mapped->backing;
    return CUDA_OK;
}

cuda_result cuMemRelease(cuda_memory memory)
{
    ENTER();
    release((physical *)memory);
    return CUDA_OK;
}

cuda_result cuMemExportToShareableHandle(void *to, cuda_memory memory, unsigned type,
                                         unsigned long long flags)
{
    ENTER();
    return flags ? CUDA_INVALID_VALUE : share(to, (physical *)memory, type);
}

cuda_result cuMemImportFromShareableHandle(cuda_memory *memory, void *handle, unsigned type)
{
    ENTER();
    return import((physical **)memory, handle, type);
}

static char *reserve(char *fixed, size_t size)
{
    return mmap(fixed, size, PROT_NONE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (fixed ? MAP_FIXED : 0), -1, 0);
}

static reservation *find_reservation(cuda_pointer address, size_t size)
{
    fr_list_each (at, &reservations) {
        reservation *each = fr_container_of(at, reservation, node);
        size_t offset = address - (uintptr_t)each->address;
        if (offset < each->size && size <= each->size - offset)
            return each;
    }
    return NULL;
}

cuda_result cuMemAddressReserve(cuda_pointer *address, size_t size, size_t alignment,
                                cuda_pointer hint, unsigned long long flags)
{
    ENTER();
    if (!size || size % GRANULE || size > DEVICE_CAPACITY || alignment || hint || flags)
        return CUDA_INVALID_VALUE;
    reservation *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return CUDA_NO_MEMORY;
    *fresh =
        (reservation){.address = reserve(NULL, size), .bytes = reserve(NULL, size), .size = size};
    fr_list_append(&reservations, &fresh->node);
    fake_cuda.reservations++;
    *address = (uintptr_t)fresh->address;
    return CUDA_OK;
}

cuda_result cuMemAddressFree(cuda_pointer address, size_t size)
{
    ENTER();
    reservation *old = find_reservation(address, size);
    if (!old || old->size != size || old->mappings)
        misuse("addresses were freed that had not been reserved, or that were still mapped");
    munmap(old->address, size);
    munmap(old->bytes, size);
    fr_list_remove(&old->node);
    fake_cuda.reservations--;
    free(old);
    return CUDA_OK;
}

static char *map_bytes(char *fixed, physical *memory, size_t offset, size_t size)
{
    memory->holders++;
    return mmap(fixed, size, PROT_READ | PROT_WRITE, MAP_SHARED | (fixed ? MAP_FIXED : 0),
                memory->fd, (off_t)offset);
}

/* No device can reach the memory until it has been given access. */
cuda_result cuMemMap(cuda_pointer address, size_t size, size_t offset, cuda_memory handle,
                     unsigned long long flags)
{
    ENTER();
    physical *memory = (physical *)handle;
    reservation *place = find_reservation(address, size);
    if (!place || !size || size % GRANULE || size > memory->size || offset || flags ||
        find_allocation(address) || find_allocation(address + size - 1))
        return CUDA_INVALID_VALUE;
    place->mappings++;
    add_allocation((allocation){
        .origin = MAPPED,
        .address = (char *)address,
        .bytes = map_bytes(place->bytes + ((char *)address - place->address), memory, 0, size),
        .size = size,
        .backing = memory,
        .imported = memory->imported,
        .device = memory->device});
    return CUDA_OK;
}

cuda_result cuMemUnmap(cuda_pointer address, size_t size)
{
    ENTER();
    allocation *mapped = find_allocation(address);
    if (!mapped || mapped->origin != MAPPED || (uintptr_t)mapped->address != address ||
        mapped->size != size)
        misuse("a range was unmapped that is not one whole mapping");
    find_reservation(address, size)->mappings--;
    char *bytes = mapped->bytes;
    destroy_allocation(mapped);
    reserve(bytes, size);
    return CUDA_OK;
}

static unsigned device_bit(const cuda_access *access, size_t count)
{
    return count == 1 && access->location.type == CUDA_LOCATION_DEVICE &&
                   access->flags == CUDA_ACCESS_READ_WRITE
               ? 1U << access->location.id
               : 0;
}

cuda_result cuMemSetAccess(cuda_pointer address, size_t size, const cuda_access *access,
                           size_t count)
{
    ENTER();
    for (cuda_pointer at = address; at < address + size;) {
        allocation *mapped = find_allocation(at);
        if (!mapped || mapped->origin != MAPPED || !device_bit(access, count))
            return CUDA_INVALID_VALUE;
        mapped->access |= device_bit(access, count);
        at += mapped->size;
    }
    return CUDA_OK;
}

/* Pools. Each is one physical block, of which no part is used twice. */

cuda_result cuMemPoolCreate(cuda_pool *pool, const cuda_pool_properties *wanted)
{
    ENTER();
    if (wanted->allocType != CUDA_ALLOCATION_PINNED)
        return CUDA_INVALID_VALUE;
    *pool = adopt(create_memfd(DEVICE_CAPACITY), wanted->handleTypes, wanted->location.id);
    (*pool)->access = 1U << wanted->location.id;
    return CUDA_OK;
}

cuda_result cuMemPoolDestroy(cuda_pool pool)
{
    ENTER();
    release(pool);
    return CUDA_OK;
}

static cuda_pointer map_from_pool(physical *pool, size_t offset, size_t size)
{
    char *address = reserve(NULL, size);
    add_allocation((allocation){.origin = POOLED,
                                .address = address,
                                .bytes = map_bytes(NULL, pool, offset, size),
                                .size = size,
                                .backing = pool,
                                .offset = offset,
                                .imported = pool->imported,
                                .device = pool->device});
    return (uintptr_t)address;
}

cuda_result cuMemAllocFromPoolAsync(cuda_pointer *address, size_t size, cuda_pool pool,
                                    cuda_stream stream)
{
    ENTER_IN_CONTEXT();
    if (stream || pool->imported)
        return CUDA_NOT_SUPPORTED;
    if (size > pool->size - pool->used)
        return CUDA_NO_MEMORY;
    *address = map_from_pool(pool, pool->used, size);
    pool->used += fr_align_up(size, (size_t)sysconf(_SC_PAGESIZE));
    return CUDA_OK;
}

/* A device's default pool cannot be shared. */
cuda_result cuMemAllocAsync(cuda_pointer *address, size_t size, cuda_stream stream)
{
    ENTER_IN_CONTEXT();
    if (stream)
        return CUDA_NOT_SUPPORTED;
    physical *pool = adopt(create_memfd(size), 0, current_context()->device);
    pool->access = 1U << pool->device;
    *address = map_from_pool(pool, 0, size);
    release(pool);
    return CUDA_OK;
}

cuda_result cuMemPoolSetAccess(cuda_pool pool, const cuda_access *access, size_t count)
{
    ENTER();
    pool->access |= device_bit(access, count);
    return device_bit(access, count) ? CUDA_OK : CUDA_INVALID_VALUE;
}

cuda_result cuMemPoolExportToShareableHandle(void *to, cuda_pool pool, unsigned type,
                                             unsigned long long flags)
{
    ENTER();
    return flags ? CUDA_INVALID_VALUE : share(to, pool, type);
}

cuda_result cuMemPoolImportFromShareableHandle(cuda_pool *pool, void *handle, unsigned type,
                                               unsigned long long flags)
{
    ENTER();
    return flags ? CUDA_INVALID_VALUE : import(pool, handle, type);
}

cuda_result cuMemPoolExportPointer(cuda_pool_data *data, cuda_pointer address)
{
    ENTER();
    const allocation *memory = find_allocation(address);
    if (!memory || memory->origin != POOLED || (uintptr_t)memory->address != address ||
        !memory->backing->types)
        return CUDA_INVALID_VALUE;
    *data = (cuda_pool_data){0};
    memcpy(data, &(pool_data){inode_of(memory->backing->fd), memory->offset, memory->size},
           sizeof(pool_data));
    return CUDA_OK;
}

cuda_result cuMemPoolImportPointer(cuda_pointer *address, cuda_pool pool, cuda_pool_data *data)
{
    ENTER();
    pool_data content;
    memcpy(&content, data, sizeof content);
    if (!pool->imported || content.pool != inode_of(pool->fd))
        misuse("a pointer was imported from a pool that it does not belong to");
    *address = map_from_pool(pool, content.offset, content.size);
    return CUDA_OK;
}
