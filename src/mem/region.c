#include "mem/region.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/memfd.h"
#include "base/system.h"

/* Without a gate, as when descriptors have run out, peers send messages instead. */
void fr_region_table_init(fr_region_table *table, bool with_gate)
{
    *table = (fr_region_table){.gate_memfd = -1, .device_gate_memfd = -1};
    if (with_gate)
        table->gate = fr_gate_create(&table->gate_memfd);
    fr_list_init(&table->list);
    fr_card_set_init(&table->cards);
}

void fr_region_table_fini(fr_region_table *table)
{
    while (!fr_list_empty(&table->list))
        fr_region_unmap(table, fr_list_pop(&table->list, fr_region, node));
    fr_id_table_fini(&table->ids);
    fr_memfd_unmap(table->gate, sizeof *table->gate);
    fr_fd_close(table->gate_memfd);
    fr_device_gate_destroy(table->device_gate, table->device_gate_memfd);
}

/* Replaces the region's private pages by ones that peers can map. Without that it still works. */
static void share(fr_region *region, size_t page)
{
    uint64_t token = region->token;
    int fd = fr_memfd_create("ferrule-region", region->allocated + page);
    if (fd >= 0 && !fr_fd_is_scarce(fd) &&
        pwrite(fd, &token, sizeof token, (off_t)region->allocated) == sizeof token &&
        fr_memfd_map(fd, region->address, region->allocated))
        region->memfd = fd;
    else
        fr_fd_close(fd);
}

/* Private pages come first, because that is where the kernel refuses an impossible size. */
static ucs_status_t allocate(fr_region *region, unsigned flags, bool shareable)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    bool fixed = flags & UCP_MEM_MAP_FIXED;
    if (fixed && (!region->address || (uintptr_t)region->address % page))
        return fr_fail(UCS_ERR_INVALID_PARAM, "UCP_MEM_MAP_FIXED needs a page-aligned address");
    if (!region->length)
        return UCS_OK;

    /* A fixed address replaces what is there: OpenSHMEM reserves its heap's place beforehand. */
    void *memory = mmap(region->address, region->length, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | (fixed ? MAP_FIXED : 0), -1, 0);
    if (memory == MAP_FAILED)
        return fr_fail(UCS_ERR_NO_MEMORY, "cannot allocate %zu bytes: %s", region->length,
                       fr_errno_text(errno));
    region->address = memory;
    region->allocated = fr_align_up(region->length, page);
    if (shareable)
        share(region, page);
    return UCS_OK;
}

static ucs_status_t obtain_memory(fr_region *region, fr_memory *memory,
                                  const fr_region_params *params)
{
    ucs_memory_type_t type = params->type;
    if (!(params->flags & UCP_MEM_MAP_ALLOCATE)) {
        /* Asking costs little here, and a wrong claim would let a peer's put crash this process. */
        type = type == UCS_MEMORY_TYPE_HOST ? UCS_MEMORY_TYPE_UNKNOWN : type;
        return region->length ? fr_memory_locate(memory, region->address, type, &region->location)
                              : UCS_OK;
    }
    if (!fr_memory_type_has_kind(type))
        return allocate(region, params->flags, params->shareable);
    ucs_status_t status =
        fr_memory_allocate(memory, region->length, type, params->flags & UCP_MEM_MAP_FIXED,
                           (void **)&region->address, &region->location);
    region->allocated = status == UCS_OK ? region->length : 0;
    return status;
}

static void free_memory(fr_region *region)
{
    if (region->location.device && region->allocated)
        region->location.device->ops->release(&region->location, region->address);
    else if (region->allocated)
        munmap(region->address, region->allocated);
    fr_fd_close(region->memfd);
}

ucs_status_t fr_region_map(fr_region_table *table, fr_memory *memory,
                           const fr_region_params *params, fr_region **region_p)
{
    fr_region *region = malloc(sizeof *region);
    if (!region)
        return fr_system_failure("map memory");
    *region = (fr_region){.token = fr_random(),
                          .address = params->address,
                          .length = params->length,
                          .prot = params->prot,
                          .holders = 1,
                          .table = table,
                          .memfd = -1};
    fr_list_init(&region->registrations);
    ucs_status_t status = obtain_memory(region, memory, params);
    if (status == UCS_OK) {
        fr_lock_acquire(&table->lock);
        region->id = fr_id_add(&table->ids, region);
        if (region->id)
            fr_list_append(&table->list, &region->node);
        else
            status = fr_fail(UCS_ERR_NO_MEMORY, "no memory for more regions");
        fr_lock_release(&table->lock);
    }
    if (status != UCS_OK) {
        free_memory(region);
        free(region);
        return status;
    }
    *region_p = region;
    return UCS_OK;
}

/* Returns the identity of the device gate; or zero if the region is not listed there. */
static uint64_t open_to_devices(fr_region *region)
{
    fr_region_table *table = region->table;
    fr_region_name name = {.id = region->id, .token = region->token};
    if (!fr_memory_may_share(&region->location))
        return 0;
    fr_lock_acquire(&table->lock);
    if (!table->device_gate)
        table->device_gate = fr_device_gate_create(&table->device_gate_memfd);
    if (table->device_gate)
        fr_device_gate_open(
            table->device_gate, &name,
            (fr_device_access){(uintptr_t)region->address, region->length, region->prot});
    fr_lock_release(&table->lock);
    return name.gate;
}

fr_guard fr_region_publish(fr_region *region)
{
    fr_region_table *table = region->table;
    table->keys_are_out = true;
    if (region->location.device) {
        uint64_t gate = open_to_devices(region);
        return (fr_guard){0, region->token, gate, gate ? table->device_gate_memfd : -1};
    }
    return (fr_guard){(uintptr_t)&region->token, region->token,
                      table->gate ? table->gate->identity : 0, table->gate_memfd};
}

void fr_region_unmap(fr_region_table *table, fr_region *region)
{
    fr_lock_acquire(&table->lock);
    fr_id_remove(&table->ids, region->id);
    fr_list_remove(&region->node);
    uint64_t token = atomic_exchange(&region->token, 0);
    fr_lock_release(&table->lock);

    while (region->entered)
        sched_yield();
    if (table->gate)
        fr_gate_drain(table->gate, token);
    /* This comes before the device gate, so that those who wait for us hear of our faults. */
    if (region->location.device)
        region->location.device->ops->drain();
    if (region->location.device && table->device_gate)
        fr_device_gate_close(table->device_gate, table->device_gate_memfd,
                             &(fr_region_name){.id = region->id, .token = token});
    fr_card_set_withdraw(&table->cards, region);

    /* Peers may keep their mappings for ever: wipe the token, and take their pages away. */
    if (region->memfd >= 0) {
        uint64_t wiped = 0;
        if (pwrite(region->memfd, &wiped, sizeof wiped, (off_t)region->allocated) == sizeof wiped)
            fallocate(region->memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                      (off_t)region->allocated);
    }
    free_memory(region);
    fr_region_drop(region);
}

fr_region *fr_region_hold(fr_region_table *table, uint64_t id, uint64_t token)
{
    fr_lock_acquire(&table->lock);
    fr_region *region = fr_id_find(&table->ids, id);
    if (region && region->token == token)
        region->holders++;
    else
        region = NULL;
    fr_lock_release(&table->lock);
    return region;
}

fr_region *fr_region_hold_covering(fr_region_table *table, const void *buffer, size_t length)
{
    fr_region *found = NULL;
    fr_lock_acquire(&table->lock);
    for (fr_list *at = table->list.next; at != &table->list && !found; at = at->next) {
        fr_region *region = fr_container_of(at, fr_region, node);
        if (fr_range_within((uintptr_t)buffer, length, (uintptr_t)region->address, region->length))
            found = region;
    }
    if (found) {
        found->holders++;
        fr_list_remove(&found->node);
        fr_list_insert_after(&table->list, &found->node);
    }
    fr_lock_release(&table->lock);
    return found;
}

void fr_region_drop(fr_region *region)
{
    if (--region->holders == 0)
        free(region);
}
