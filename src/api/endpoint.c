#include "api/sockaddr.h"
#include "proto/stream.h"
#include "transport/address.h"
#include "worker/listener.h"

static ucs_status_t create_client(fr_worker *worker, const ucp_ep_params_t *params, unsigned flags,
                                  fr_ep **ep_p)
{
    fr_sockaddr server, local = {.v6 = {0}};
    ucs_status_t status = fr_sockaddr_import(&server, &params->sockaddr);
    if (status == UCS_OK && (params->field_mask & UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR))
        status = fr_sockaddr_import(&local, &params->local_sockaddr);
    if (status != UCS_OK)
        return status;
    uint64_t client_id = flags & UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID ? worker->client_id : 0;
    return fr_listener_call(worker, &server, &local, client_id, ep_p);
}

static ucs_status_t create(fr_worker *worker, const ucp_ep_params_t *params, fr_ep **ep_p)
{
    unsigned flags = FR_FIELD(params, UCP_EP_PARAM_FIELD_FLAGS, flags, 0);
    if (FR_FIELD(params, UCP_EP_PARAM_FIELD_CONN_REQUEST, conn_request, NULL))
        return fr_listener_accept(worker, params->conn_request, ep_p);
    if ((params->field_mask & UCP_EP_PARAM_FIELD_SOCK_ADDR) &&
        ((flags & UCP_EP_PARAMS_FLAGS_CLIENT_SERVER) ||
         !(params->field_mask & UCP_EP_PARAM_FIELD_REMOTE_ADDRESS)))
        return create_client(worker, params, flags, ep_p);
    FR_REQUIRE(params->field_mask & UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
               "an endpoint needs a worker's address, a socket address or a connection request");

    fr_contact *contact;
    ucs_status_t status = fr_address_unpack(params->address, &contact);
    if (status != UCS_OK)
        return status;
    bool watched = FR_FIELD(params, UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE, err_mode,
                            UCP_ERR_HANDLING_MODE_NONE) != UCP_ERR_HANDLING_MODE_NONE;
    return fr_ep_create(worker, contact, flags & UCP_EP_PARAMS_FLAGS_NO_LOOPBACK, watched, ep_p);
}

static void take_params(fr_ep *ep, const ucp_ep_params_t *params)
{
    ep->err_handler =
        FR_FIELD(params, UCP_EP_PARAM_FIELD_ERR_HANDLER, err_handler, ep->err_handler);
    ep->user_data = FR_FIELD(params, UCP_EP_PARAM_FIELD_USER_DATA, user_data, ep->user_data);
    if (FR_FIELD(params, UCP_EP_PARAM_FIELD_NAME, name, NULL))
        snprintf(ep->name, sizeof ep->name, "%s", params->name);
}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p)
{
    FR_REQUIRE(worker && params && ep_p, "ucp_ep_create was given a null pointer");
    if (fr_worker_inherited(worker))
        return fr_call_refuse_child();
    fr_worker_lock(worker);
    fr_ep *ep = NULL;
    ucs_status_t status = create(worker, params, &ep);
    if (status == UCS_OK) {
        take_params(ep, params);
        fr_stream_update_readiness(ep);
        *ep_p = ep;
    }
    fr_worker_unlock(worker);
    return status;
}

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    if (params->field_mask & (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR))
        return UCS_STATUS_PTR(
            fr_fail(UCS_ERR_INVALID_PARAM, "an endpoint's peer cannot be changed"));
    fr_worker_lock(ep->worker);
    take_params(ep, params);
    fr_worker_unlock(ep->worker);
    return NULL;
}

ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    fr_worker *worker = ep->worker;
    if (fr_worker_inherited(worker))
        return NULL;
    fr_worker_lock(worker);
    ucs_status_ptr_t result = UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    fr_request *request = fr_call_begin(worker, param, FR_REQUEST_SEND);
    if (!request) {
        fr_ep_abort(ep); /* the application will not try again */
    } else if (FR_OP_FIELD(param, UCP_OP_ATTR_FIELD_FLAGS, flags, 0) & UCP_EP_CLOSE_FLAG_FORCE) {
        fr_ep_abort(ep);
        fr_request_complete(request, UCS_OK);
    } else {
        fr_ep_close(ep, request);
    }
    if (request)
        result = fr_call_end(request, param);
    fr_worker_unlock(worker);
    return result;
}

/* A peer that left after taking everything has not made a flush fail, unless errors are wanted. */
static ucs_status_t flush_unconnected(const fr_ep *ep)
{
    return ep->lost_work || ep->err_handler.cb || ep->has_sockets ? ep->status : UCS_OK;
}

static ucs_status_ptr_t flush(fr_ep *ep, const ucp_request_param_t *param)
{
    bool yield = fr_flush_should_yield(&ep->worker->channels);
    if ((!ep->channel || fr_flush_is_needless(ep->channel)) && !yield &&
        !(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL))
        return UCS_STATUS_PTR(ep->channel ? UCS_OK : flush_unconnected(ep));
    fr_request *request = fr_call_begin(ep->worker, param, FR_REQUEST_SEND);
    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    if (ep->channel)
        fr_flush_channel(ep->channel, request);
    else
        fr_request_complete(request, flush_unconnected(ep));
    if (yield)
        fr_call_postpone(request);
    return fr_call_end(request, param);
}

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    fr_worker *worker = ep->worker;
    if (fr_worker_inherited(worker))
        return NULL;
    atomic_thread_fence(memory_order_seq_cst); /* for accesses made with loads and stores */
    fr_worker_lock(worker);
    ucs_status_ptr_t result = flush(ep, param);
    fr_worker_unlock(worker);
    return result;
}

/* Only connecting can tell which transport an endpoint gets. */
static void list_transports(fr_ep *ep, ucp_transports_t *transports)
{
    if (ep->contact && ep->status == UCS_OK)
        fr_ep_connect(ep);
    if (ep->channel)
        fr_ep_use(ep, ep->channel);
    transports->num_entries = transports->num_entries && ep->device;
    if (transports->num_entries) {
        ucp_transport_entry_t entry = {ep->caps.ucx_name, ep->device};
        memcpy(transports->entries, &entry, fr_min(sizeof entry, transports->entry_size));
    }
}

ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr)
{
    FR_REQUIRE(ep && attr, "ucp_ep_query was given a null pointer");
    uint64_t mask = attr->field_mask;
    if ((mask & (UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR)) &&
        !ep->has_sockets)
        return UCS_ERR_NOT_CONNECTED;

    fr_worker_lock(ep->worker);
    if (mask & UCP_EP_ATTR_FIELD_NAME)
        memcpy(attr->name, ep->name, sizeof attr->name);
    if (mask & UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR)
        fr_sockaddr_export(&attr->local_sockaddr, &ep->local);
    if (mask & UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR)
        fr_sockaddr_export(&attr->remote_sockaddr, &ep->remote);
    if (mask & UCP_EP_ATTR_FIELD_TRANSPORTS)
        list_transports(ep, &attr->transports);
    if (mask & UCP_EP_ATTR_FIELD_USER_DATA)
        attr->user_data = ep->user_data;
    fr_worker_unlock(ep->worker);
    return UCS_OK;
}

/* Only an order of magnitude, for clients that choose between libraries. */
ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t *param,
                                  ucp_ep_evaluate_perf_attr_t *attr)
{
    if (!(attr->field_mask & UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME))
        return UCS_OK;
    FR_REQUIRE(param->field_mask & UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE,
               "an estimate needs UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE");
    fr_worker_lock(ep->worker);
    ucs_status_t status = fr_ep_ready(ep);
    if (status == UCS_OK)
        attr->estimated_time = ep->caps.latency + (double)param->message_size / ep->caps.bandwidth;
    fr_worker_unlock(ep->worker);
    return status;
}
