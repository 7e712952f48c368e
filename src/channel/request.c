#include "channel/request.h"

#include <stdlib.h>

#include "base/log.h"

enum {
    FIRST_CHUNK = 32,
    LARGEST_CHUNK = 1024,
};

struct fr_request_chunk {
    struct fr_request_chunk *next;
    size_t count;
    alignas(FR_CACHE_LINE) char requests[];
};

static fr_request *request_in(const fr_request_pool *pool, struct fr_request_chunk *chunk, size_t i)
{
    return (fr_request *)(chunk->requests + i * pool->stride);
}

void fr_request_pool_init(fr_request_pool *pool, size_t user_size, ucp_request_init_callback_t init,
                          ucp_request_cleanup_callback_t cleanup)
{
    *pool = (fr_request_pool){.stride = fr_align_up(FR_REQUEST_SIZE + user_size, FR_CACHE_LINE),
                              .init = init,
                              .cleanup = cleanup};
}

/* The application's area is initialised once, here, and never touched again. */
bool fr_request_pool_grow(fr_request_pool *pool)
{
    size_t count = pool->chunks ? fr_min(2 * pool->chunks->count, LARGEST_CHUNK) : FIRST_CHUNK;
    struct fr_request_chunk *chunk =
        aligned_alloc(FR_CACHE_LINE, sizeof *chunk + count * pool->stride);
    if (!chunk) {
        fr_error("no memory for more requests");
        return false;
    }
    memset(chunk->requests, 0, count * pool->stride);
    chunk->count = count;
    chunk->next = pool->chunks;
    pool->chunks = chunk;
    for (size_t i = count; i-- > 0;) {
        fr_request *request = request_in(pool, chunk, i);
        request->pool = pool;
        if (pool->init)
            pool->init(fr_request_handle(request));
        fr_request_put(request);
    }
    return true;
}

bool fr_request_pool_owns(const fr_request_pool *pool, const fr_request *request)
{
    for (struct fr_request_chunk *chunk = pool->chunks; chunk; chunk = chunk->next) {
        size_t offset = (uintptr_t)request - (uintptr_t)chunk->requests;
        if (offset < chunk->count * pool->stride)
            return offset % pool->stride == 0;
    }
    return false;
}

void fr_request_pool_fini(fr_request_pool *pool)
{
    while (pool->chunks) {
        struct fr_request_chunk *chunk = pool->chunks;
        pool->chunks = chunk->next;
        for (size_t i = 0; pool->cleanup && i < chunk->count; i++)
            pool->cleanup(fr_request_handle(request_in(pool, chunk, i)));
        free(chunk);
    }
    fr_id_table_fini(&pool->ids);
}

bool fr_request_assign_id(fr_request *request)
{
    if (request->flags & FR_REQUEST_HAS_ID)
        return true;
    fr_list_init(&request->send_node);
    request->id = fr_id_add(&request->pool->ids, request);
    if (!request->id) {
        fr_request_complete(request, fr_fail(UCS_ERR_NO_MEMORY, "no memory for more requests"));
        return false;
    }
    request->flags |= FR_REQUEST_HAS_ID;
    return true;
}

void fr_request_on_completion(fr_request *request, ucp_send_nbx_callback_t callback, void *arg)
{
    request->flags |= FR_REQUEST_CALLBACK;
    request->callback = (void (*)(void))callback;
    request->user_data = arg;
}

void fr_request_begin_parts(fr_request *whole)
{
    whole->parts_left = 1;
}

void fr_request_end_parts(fr_request *whole)
{
    if (--whole->parts_left == 0)
        fr_request_finish(whole);
}

static void part_completed(void *part, ucs_status_t status, void *arg)
{
    (void)part;
    fr_request *whole = arg;
    if (whole->result == UCS_OK)
        whole->result = status;
    fr_request_end_parts(whole);
}

fr_request *fr_request_add_part(fr_request *whole)
{
    fr_request *part = fr_request_internal(whole->pool);
    if (part) {
        whole->parts_left++;
        fr_request_on_completion(part, part_completed, whole);
    } else {
        whole->result = UCS_ERR_NO_MEMORY;
    }
    return part;
}

void fr_request_clean_up(fr_request *request)
{
    unsigned flags = request->flags;
    request->flags &= FR_REQUEST_HAS_ID - 1;
    if (flags & FR_REQUEST_HAS_ID) {
        fr_id_remove(&request->pool->ids, request->id);
        fr_list_remove(&request->send_node);
    }
    if (flags & FR_REQUEST_HAS_REGISTRATION)
        request->registration->release(request->registration);
    if (flags & FR_REQUEST_HAS_MEMORY)
        free(request->memory);
    if (flags & FR_REQUEST_HAS_REGION)
        fr_region_drop(request->region);
    if (flags & FR_REQUEST_HAS_KEY)
        fr_rkey_drop(request->key);
    fr_cursor_close(&request->data);
}

void fr_request_call_back(fr_request *request, ucs_status_t status)
{
    void (*callback)(void) = request->callback;
    void *handle = fr_request_handle(request), *user_data = request->user_data;
    ucp_tag_recv_info_t info = request->info;
    fr_request_kind kind = request->kind;
    bool legacy = request->flags & FR_REQUEST_LEGACY;
    bool silent = request->pool->silent && !(request->flags & FR_REQUEST_INTERNAL);

    fr_request_publish(request, status);
    if (fr_unlikely(silent))
        return;
    if (kind == FR_REQUEST_TAG_RECV && !legacy)
        ((ucp_tag_recv_nbx_callback_t)callback)(handle, status, &info, user_data);
    else if (kind == FR_REQUEST_TAG_RECV)
        ((ucp_tag_recv_callback_t)callback)(handle, status, &info);
    else if (kind == FR_REQUEST_SEND && !legacy)
        ((ucp_send_nbx_callback_t)callback)(handle, status, user_data);
    else if (kind == FR_REQUEST_SEND)
        ((ucp_send_callback_t)callback)(handle, status);
    else if (!legacy) /* streams and active messages have the same shape */
        ((ucp_stream_recv_nbx_callback_t)callback)(handle, status, info.length, user_data);
    else
        ((ucp_stream_recv_callback_t)callback)(handle, status, info.length);
}

void fr_request_finish(fr_request *request)
{
    fr_request_complete(request, request->result);
}
