#include "companions/ucs/pool.h"

#include "base/compiler.h"
#include "companions/report.h"

#include <limits.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

/* Beyond any real size, and low enough that sums of a few cannot overflow. */
#define LARGEST_SIZE (SIZE_MAX / 8)

void ucs_mpool_params_reset(ucs_mpool_params_t *params)
{
    *params = (ucs_mpool_params_t){
        .alignment = FR_CACHE_LINE,
        .elems_per_chunk = 128,
        .max_chunk_size = 128 * FR_MIB,
        .max_elems = UINT_MAX,
        .grow_factor = 1,
        .name = "",
    };
}

static size_t stride(const ucs_mpool_data_t *data)
{
    return fr_align_up(data->elem_size, data->alignment);
}

/* The most that a chunk needs before its first object. */
static size_t overhead(const ucs_mpool_data_t *data)
{
    return sizeof(ucs_mpool_chunk_t) + data->alignment;
}

static const char *fault_in(const ucs_mpool_params_t *params)
{
    if (!params->ops || !params->ops->chunk_alloc || !params->ops->chunk_release)
        return "it has no way to allocate and release chunks";
    if (params->elem_size == 0 || params->align_offset > params->elem_size)
        return "its objects are empty, or end before the byte to align";
    if (params->alignment == 0 || (params->alignment & (params->alignment - 1)))
        return "its alignment is not a power of two";
    if ((params->elem_size | params->alignment | params->priv_size) > LARGEST_SIZE)
        return "a size is too large";
    if (params->elems_per_chunk == 0 || params->max_elems < params->elems_per_chunk)
        return "a chunk would hold no objects, or more than the pool's limit";
    if (!(params->grow_factor >= 1))
        return "its growth factor is below 1";
    return NULL;
}

ucs_status_t ucs_mpool_init(const ucs_mpool_params_t *params, ucs_mpool_t *pool)
{
    const char *name = params->name ? params->name : "";
    const char *fault = fault_in(params);
    if (fault)
        return fr_report_failure(UCS_ERR_INVALID_PARAM, "cannot make pool '%s': %s", name, fault);

    ucs_mpool_data_t data = {
        .elem_size = sizeof(ucs_mpool_elem_t) + params->elem_size,
        .alignment = fr_max(params->alignment, alignof(ucs_mpool_elem_t)),
        .align_offset = sizeof(ucs_mpool_elem_t) + params->align_offset,
        .grow_factor = params->grow_factor,
        .max_chunk_size = params->max_chunk_size,
        .elems_per_chunk = params->elems_per_chunk,
        .quota = params->max_elems,
        .malloc_safe = params->malloc_safe,
        .ops = params->ops,
    };
    if (overhead(&data) + stride(&data) > data.max_chunk_size)
        return fr_report_failure(UCS_ERR_INVALID_PARAM,
                                 "cannot make pool '%s': no object fits in its largest chunk",
                                 name);

    *pool = (ucs_mpool_t){.data = calloc(1, sizeof data + params->priv_size + strlen(name) + 1)};
    if (!pool->data)
        return fr_report_failure(UCS_ERR_NO_MEMORY, "cannot make pool '%s': out of memory", name);
    data.name = memcpy((char *)(pool->data + 1) + params->priv_size, name, strlen(name));
    *pool->data = data;
    return UCS_OK;
}

void ucs_mpool_cleanup(ucs_mpool_t *pool, int leak_check)
{
    ucs_mpool_data_t *data = pool->data;
    size_t in_use = 0;
    for (const ucs_mpool_chunk_t *chunk = data->chunks; chunk; chunk = chunk->next)
        in_use += chunk->num_elems;

    for (; pool->freelist; in_use--) {
        ucs_mpool_elem_t *free_one = pool->freelist;
        pool->freelist = free_one->next;
        if (data->ops->obj_cleanup)
            data->ops->obj_cleanup(pool, free_one + 1);
    }
    if (leak_check && in_use > 0)
        fr_report(UCS_LOG_LEVEL_WARN, "pool '%s' is destroyed with %zu of its objects in use",
                  data->name, in_use);

    while (data->chunks) {
        ucs_mpool_chunk_t *chunk = data->chunks;
        data->chunks = chunk->next;
        data->ops->chunk_release(pool, chunk);
    }
    free(data);
    pool->data = NULL;
}

/* Makes as many objects as the chunk and the quota allow. They are handed out from the lowest. */
static void add_chunk(ucs_mpool_t *pool, ucs_mpool_chunk_t *chunk, size_t size)
{
    ucs_mpool_data_t *data = pool->data;
    uintptr_t unpadded = (uintptr_t)(chunk + 1) + data->align_offset;
    size_t start = sizeof *chunk + (fr_align_up(unpadded, data->alignment) - unpadded);
    unsigned count = (unsigned)fr_min((size - start) / stride(data), data->quota);

    *chunk = (ucs_mpool_chunk_t){data->chunks, (char *)chunk + start, count};
    data->chunks = chunk;
    if (data->quota != UINT_MAX)
        data->quota -= count;

    while (count-- > 0) {
        ucs_mpool_elem_t *made = (ucs_mpool_elem_t *)((char *)chunk->elems + count * stride(data));
        if (data->ops->obj_init)
            data->ops->obj_init(pool, made + 1, chunk);
        made->next = pool->freelist;
        pool->freelist = made;
    }
}

static void grow(ucs_mpool_t *pool)
{
    ucs_mpool_data_t *data = pool->data;
    size_t most = (data->max_chunk_size - overhead(data)) / stride(data);
    size_t count = fr_min(fr_min(data->elems_per_chunk, data->quota), most);
    if (count == 0)
        return;

    size_t size = overhead(data) + count * stride(data);
    void *chunk;
    ucs_status_t status = data->ops->chunk_alloc(pool, &size, &chunk);
    if (status != UCS_OK) {
        fr_report(UCS_LOG_LEVEL_ERROR, "pool '%s' cannot get a chunk of %zu bytes: %s", data->name,
                  size, ucs_status_string(status));
        return;
    }
    add_chunk(pool, chunk, size);

    double next = (double)count * data->grow_factor;
    data->elems_per_chunk = next < UINT_MAX ? (unsigned)next : UINT_MAX;
}

void *ucs_mpool_get(ucs_mpool_t *pool)
{
    if (fr_unlikely(!pool->freelist))
        grow(pool);
    ucs_mpool_elem_t *taken = pool->freelist;
    if (fr_unlikely(!taken))
        return NULL;
    pool->freelist = taken->next;
    taken->mpool = pool;
    return taken + 1;
}

void ucs_mpool_put(void *object)
{
    ucs_mpool_elem_t *given = (ucs_mpool_elem_t *)object - 1;
    ucs_mpool_t *pool = given->mpool;
    given->next = pool->freelist;
    pool->freelist = given;
}

// NOLINTNEXTLINE(readability-non-const-parameter): other allocators raise the size
ucs_status_t ucs_mpool_hugetlb_malloc(ucs_mpool_t *pool, size_t *size, void **chunk)
{
    *chunk = malloc(*size);
    return *chunk ? UCS_OK : UCS_ERR_NO_MEMORY;
}

void ucs_mpool_hugetlb_free(ucs_mpool_t *pool, void *chunk)
{
    free(chunk);
}
