#include <stdlib.h>
#include <unistd.h>

#include "api/call.h"
#include "base/system.h"
#include "proto/dispatch.h"
#include "transport/address.h"

/* Enough for the longest text of ucp_request_query(). */
#define DEBUG_STRING_SIZE 128

static void name_worker(fr_worker *worker, const char *name)
{
    char host[17] = "";
    gethostname(host, sizeof host - 1);
    if (name)
        snprintf(worker->name, sizeof worker->name, "%s", name);
    else
        snprintf(worker->name, sizeof worker->name, "%s:%d", host, (int)getpid());
}

static ucs_status_t join_epoll(fr_worker *worker, const ucp_worker_params_t *params)
{
    unsigned events = FR_FIELD(params, UCP_WORKER_PARAM_FIELD_EVENTS, events, 0);
    struct epoll_event event = {
        .events = EPOLLIN | (events & UCP_WAKEUP_EDGE ? EPOLLET : 0),
        .data.ptr = FR_FIELD(params, UCP_WORKER_PARAM_FIELD_USER_DATA, user_data, NULL)};
    if (epoll_ctl(params->event_fd, EPOLL_CTL_ADD, worker->channels.transports.poller.fd, &event) !=
        0)
        return fr_system_failure("add the worker to the epoll descriptor in event_fd");
    worker->outer_epoll = params->event_fd;
    return UCS_OK;
}

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                               ucp_worker_h *worker_p)
{
    FR_REQUIRE(context && params && worker_p, "ucp_worker_create was given a null pointer");
    ucs_thread_mode_t mode =
        FR_FIELD(params, UCP_WORKER_PARAM_FIELD_THREAD_MODE, thread_mode, UCS_THREAD_MODE_SINGLE);
    size_t alignment = FR_FIELD(params, UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT, am_alignment, 1);
    FR_REQUIRE((unsigned)mode < UCS_THREAD_MODE_LAST, "there is no thread mode %d", mode);
    FR_REQUIRE(!(alignment & (alignment - 1)) && alignment <= FR_MIB,
               "am_alignment is %zu, not a power of two up to 1 MiB", alignment);

    fr_worker *worker;
    ucs_status_t status = fr_worker_create(context, mode, &fr_protocol_events, &worker);
    if (status != UCS_OK)
        return status;
    context->holders++;
    fr_worker_state_of(worker)->am.alignment = fr_max(alignment, 1);
    worker->client_id = FR_FIELD(params, UCP_WORKER_PARAM_FIELD_CLIENT_ID, client_id, 0);
    name_worker(worker, FR_FIELD(params, UCP_WORKER_PARAM_FIELD_NAME, name, NULL));
    fr_presence_begin(worker);
    if ((params->field_mask & UCP_WORKER_PARAM_FIELD_EVENT_FD) &&
        (context->features & UCP_FEATURE_WAKEUP))
        status = join_epoll(worker, params);
    if (status == UCS_OK)
        *worker_p = worker;
    else
        ucp_worker_destroy(worker);
    return status;
}

void ucp_worker_destroy(ucp_worker_h worker)
{
    if (!worker || fr_worker_inherited(worker))
        return;
    fr_context *context = worker->context;
    fr_worker_destroy(worker);
    fr_call_release_context(context);
}

ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attr)
{
    FR_REQUIRE(worker && attr, "ucp_worker_query was given a null pointer");
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_THREAD_MODE)
        attr->thread_mode = worker->thread_mode;
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER)
        attr->max_am_header = FR_MAX_AM_HEADER;
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_NAME)
        memcpy(attr->name, worker->name, sizeof attr->name);
    if (attr->field_mask & UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING)
        attr->max_debug_string = DEBUG_STRING_SIZE;
    if (!(attr->field_mask & UCP_WORKER_ATTR_FIELD_ADDRESS))
        return UCS_OK;
    uint32_t flags = FR_FIELD(attr, UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS, address_flags, 0);
    fr_contact *contact = fr_transports_describe(&worker->channels.transports,
                                                 flags & UCP_WORKER_ADDRESS_FLAG_NET_ONLY);
    void *address = contact ? calloc(1, FR_ADDRESS_ROOM) : NULL;
    if (address) {
        attr->address = address;
        attr->address_length = fr_address_pack(contact, address);
    }
    free(contact);
    return address ? UCS_OK : fr_fail(UCS_ERR_NO_MEMORY, "no memory for a worker's address");
}

/* ucx-py passes a copy that it made with malloc. */
void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t *address)
{
    (void)worker;
    free(address);
}

ucs_status_t ucp_worker_address_query(ucp_address_t *address, ucp_worker_address_attr_t *attr)
{
    fr_contact *contact;
    ucs_status_t status = fr_address_unpack(address, &contact);
    if (status != UCS_OK)
        return status;
    if (attr->field_mask & UCP_WORKER_ADDRESS_ATTR_FIELD_UID)
        attr->worker_uid = contact->who.id;
    free(contact);
    return UCS_OK;
}

static FR_NOINLINE unsigned progress_threaded(fr_worker *worker)
{
    if (fr_worker_inherited(worker))
        return 0;
    fr_lock_acquire(&worker->lock);
    unsigned count = fr_worker_progress(worker);
    fr_lock_release_fairly(&worker->lock, count == 0);
    return count;
}

unsigned ucp_worker_progress(ucp_worker_h worker)
{
    return fr_unlikely(worker->threaded) ? progress_threaded(worker) : fr_worker_progress(worker);
}

ucs_status_t ucp_worker_fence(ucp_worker_h worker)
{
    fr_worker_lock(worker);
    fr_flush_fence(&worker->channels);
    fr_worker_unlock(worker);
    return UCS_OK;
}

ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param)
{
    if (fr_worker_inherited(worker))
        return NULL;
    atomic_thread_fence(memory_order_seq_cst); /* for accesses made with loads and stores */
    fr_worker_lock(worker);
    ucs_status_ptr_t result = UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    fr_request *request = fr_call_begin(worker, param, FR_REQUEST_SEND);
    if (request) {
        fr_flush_all(&worker->channels, request);
        if (fr_flush_should_yield(&worker->channels))
            fr_call_postpone(request);
        result = fr_call_end(request, param);
    }
    fr_worker_unlock(worker);
    return result;
}
