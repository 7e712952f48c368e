#include "api/call.h"

ucs_status_t ucp_request_check_status(void *request)
{
    return fr_request_status(fr_request_of(request));
}

ucs_status_t ucp_tag_recv_request_test(void *request, ucp_tag_recv_info_t *info)
{
    ucs_status_t status = fr_request_status(fr_request_of(request));
    if (status != UCS_INPROGRESS && info) {
        /* Word by word, as it has just been stored: one wider load would stall the processor. */
        const volatile ucp_tag_recv_info_t *found = &fr_request_of(request)->info;
        info->sender_tag = found->sender_tag;
        info->length = found->length;
    }
    return status;
}

ucs_status_t ucp_stream_recv_request_test(void *request, size_t *length_p)
{
    ucs_status_t status = ucp_request_check_status(request);
    if (status != UCS_INPROGRESS && length_p)
        *length_p = fr_request_of(request)->info.length;
    return status;
}

/* The application may pass what it got from ucp_request_alloc() as memory of its own. */
static bool is_foreign(fr_request *request)
{
    return !fr_request_pool_owns(request->pool, request);
}

static FR_NOINLINE void release_any(fr_request *request, bool keep_callback)
{
    fr_worker *worker = fr_worker_of(request);
    fr_worker_lock(worker);
    unsigned flags = request->flags & (keep_callback ? ~0U : ~(unsigned)FR_REQUEST_CALLBACK);
    if (fr_unlikely(flags & (FR_REQUEST_RELEASED | FR_REQUEST_EXTERNAL)) &&
        ((flags & FR_REQUEST_RELEASED) || is_foreign(request)))
        request->flags = flags;
    else if (fr_likely(fr_request_status(request) != UCS_INPROGRESS))
        fr_request_put(request);
    else
        request->flags = flags | FR_REQUEST_RELEASED;
    fr_worker_unlock(worker);
}

FR_INLINE void release(void *handle, bool keep_callback)
{
    if (fr_unlikely(!UCS_PTR_IS_PTR(handle)))
        return;
    fr_request *request = fr_request_of(handle);
    if (fr_likely(!fr_worker_of(request)->threaded &&
                  !(request->flags & (FR_REQUEST_RELEASED | FR_REQUEST_EXTERNAL)) &&
                  fr_request_status(request) != UCS_INPROGRESS))
        fr_request_put(request);
    else
        release_any(request, keep_callback);
}

void ucp_request_free(void *request)
{
    release(request, false);
}

void ucp_request_release(void *request)
{
    release(request, true);
}

void *ucp_request_alloc(ucp_worker_h worker)
{
    fr_worker_lock(worker);
    fr_request *request = fr_request_get(&worker->channels.requests, FR_REQUEST_SEND, 0);
    if (request)
        fr_request_publish(request, UCS_OK);
    fr_worker_unlock(worker);
    return request ? fr_request_handle(request) : NULL;
}

/* MPICH passes a stale pointer when it cancels a send to itself, so none is read on trust. */
static bool is_posted(fr_worker *worker, const fr_request *request)
{
    if (fr_request_pool_owns(&worker->channels.requests, request))
        return request->flags & FR_REQUEST_POSTED;
    fr_list_each (at, &fr_tags_of(worker)->posted.list) {
        if (fr_request_at(at) == request)
            return true;
    }
    return false;
}

void ucp_request_cancel(ucp_worker_h worker, void *request)
{
    if (!UCS_PTR_IS_PTR(request))
        return;
    fr_request *receive = fr_request_of(request);
    fr_worker_lock(worker);
    if (is_posted(worker, receive)) {
        fr_posted_remove(&fr_tags_of(worker)->posted, receive);
        fr_request_complete(receive, UCS_ERR_CANCELED);
    }
    fr_worker_unlock(worker);
}

/* The wording is what ucxx looks for. */
static void describe(const fr_request *request, char *text, size_t size)
{
    if (request->kind == FR_REQUEST_STREAM_RECV)
        snprintf(text, size, "<no debug info>");
    else
        snprintf(text, size, "%s length %zu %s memory",
                 request->kind == FR_REQUEST_SEND ? "send" : "receive", request->data.length,
                 fr_memory_type_name(request->data.memory_type));
}

ucs_status_t ucp_request_query(void *request, ucp_request_attr_t *attr)
{
    const uint64_t both =
        UCP_REQUEST_ATTR_FIELD_INFO_STRING | UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE;
    FR_REQUIRE(UCS_PTR_IS_PTR(request) && attr, "ucp_request_query needs a request");
    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_INFO_STRING) {
        FR_REQUIRE((attr->field_mask & both) == both, "a request's debug string needs a size");
        describe(fr_request_of(request), attr->debug_string, attr->debug_string_size);
    }
    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_STATUS)
        attr->status = ucp_request_check_status(request);
    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_MEM_TYPE)
        attr->mem_type = fr_request_of(request)->data.memory_type;
    return UCS_OK;
}
