#include <stdlib.h>

#include "api/call.h"
#include "proto/rma.h"

#define ALL_ACCESS                                                                               \
    (UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_READ | \
     UCP_MEM_MAP_PROT_REMOTE_WRITE)

static ucs_status_t refuse_export(void)
{
    return fr_fail(UCS_ERR_UNSUPPORTED,
                   "exported memory handles need a DPU, which is not supported");
}

ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params,
                         ucp_mem_h *memh_p)
{
    FR_REQUIRE(context && params && memh_p, "ucp_mem_map was given a null pointer");
    if (params->field_mask & UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER)
        return refuse_export();
    FR_REQUIRE(params->field_mask & UCP_MEM_MAP_PARAM_FIELD_LENGTH,
               "ucp_mem_map needs UCP_MEM_MAP_PARAM_FIELD_LENGTH");
    void *address = FR_FIELD(params, UCP_MEM_MAP_PARAM_FIELD_ADDRESS, address, NULL);
    unsigned flags = FR_FIELD(params, UCP_MEM_MAP_PARAM_FIELD_FLAGS, flags, 0);
    bool allocate = flags & UCP_MEM_MAP_ALLOCATE;
    FR_REQUIRE(allocate || address || !params->length,
               "ucp_mem_map needs an address, or UCP_MEM_MAP_ALLOCATE");
    FR_REQUIRE(allocate || !(flags & UCP_MEM_MAP_FIXED),
               "UCP_MEM_MAP_FIXED needs UCP_MEM_MAP_ALLOCATE");
    FR_REQUIRE(allocate || params->length <= UINTPTR_MAX - (uintptr_t)address,
               "%zu bytes at %p run past the end of memory", params->length, address);

    fr_region_params region = {
        .address = address,
        .length = params->length,
        .flags = flags,
        .prot = FR_FIELD(params, UCP_MEM_MAP_PARAM_FIELD_PROT, prot, ALL_ACCESS),
        .type = FR_FIELD(params, UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE, memory_type,
                         UCS_MEMORY_TYPE_UNKNOWN),
        .shareable = context->resources.shares_memory,
    };
    ucs_status_t status = fr_memory_check_type(region.type);
    return status == UCS_OK ? fr_region_map(&context->regions, &context->memory, &region, memh_p)
                            : status;
}

ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h memh)
{
    FR_REQUIRE(context && memh, "ucp_mem_unmap was given a null pointer");
    if (context->generation == fr_fork_generation)
        fr_region_unmap(&context->regions, memh);
    return UCS_OK;
}

ucs_status_t ucp_mem_query(ucp_mem_h memh, ucp_mem_attr_t *attr)
{
    FR_REQUIRE(memh && attr, "ucp_mem_query was given a null pointer");
    if (attr->field_mask & UCP_MEM_ATTR_FIELD_ADDRESS)
        attr->address = memh->address;
    if (attr->field_mask & UCP_MEM_ATTR_FIELD_LENGTH)
        attr->length = memh->length;
    if (attr->field_mask & UCP_MEM_ATTR_FIELD_MEM_TYPE)
        attr->mem_type = memh->location.type;
    return UCS_OK;
}

/* A region is registered whole, when it is first needed, so advice has nothing to change. */
ucs_status_t ucp_mem_advise(ucp_context_h context, ucp_mem_h memh, ucp_mem_advise_params_t *params)
{
    (void)context;
    const uint64_t needed = UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS | UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                            UCP_MEM_ADVISE_PARAM_FIELD_ADVICE;
    FR_REQUIRE(memh && params && (params->field_mask & needed) == needed,
               "ucp_mem_advise needs a handle, an address, a length and the advice");
    FR_REQUIRE(fr_range_within((uintptr_t)params->address, params->length, (uintptr_t)memh->address,
                               memh->length),
               "the advice is for memory outside its handle");
    return UCS_OK;
}

ucs_status_t ucp_memh_pack(ucp_mem_h memh, const ucp_memh_pack_params_t *params, void **buffer_p,
                           size_t *buffer_size_p)
{
    FR_REQUIRE(memh && buffer_p && buffer_size_p, "packing a key was given a null pointer");
    if (params &&
        (FR_FIELD(params, UCP_MEMH_PACK_PARAM_FIELD_FLAGS, flags, 0) & UCP_MEMH_PACK_FLAG_EXPORT))
        return refuse_export();
    return fr_rkey_pack(memh, buffer_p, buffer_size_p);
}

void ucp_memh_buffer_release(void *buffer, const ucp_memh_buffer_release_params_t *params)
{
    (void)params;
    free(buffer);
}

ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *rkey_buffer, ucp_rkey_h *rkey_p)
{
    FR_REQUIRE(ep && rkey_buffer && rkey_p, "ucp_ep_rkey_unpack was given a null pointer");
    ucs_status_t status = fr_rkey_unpack(rkey_buffer, rkey_p);
    if (status == UCS_OK) {
        fr_worker_lock(ep->worker);
        fr_rma_map_key(ep, *rkey_p);
        fr_worker_unlock(ep->worker);
    }
    return status;
}

void ucp_rkey_destroy(ucp_rkey_h rkey)
{
    if (rkey)
        fr_rkey_drop(rkey);
}

ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey, uint64_t raddr, void **addr_p)
{
    FR_REQUIRE(rkey && addr_p, "ucp_rkey_ptr was given a null pointer");
    if (!rkey->memory)
        return UCS_ERR_UNREACHABLE;
    if (!fr_range_within(raddr, 0, rkey->address, rkey->length))
        return UCS_ERR_INVALID_ADDR;
    *addr_p = fr_rkey_pointer(rkey, raddr);
    return UCS_OK;
}

/* Keys are interchangeable only if they are for one region, and its token is unique to it. */
ucs_status_t ucp_rkey_compare(ucp_worker_h worker, ucp_rkey_h rkey1, ucp_rkey_h rkey2,
                              const ucp_rkey_compare_params_t *params, int *result)
{
    (void)worker;
    FR_REQUIRE(rkey1 && rkey2 && result, "ucp_rkey_compare was given a null pointer");
    FR_REQUIRE(!params || !params->field_mask, "ucp_rkey_compare has no optional parameters");
    *result = (rkey1->guard.value > rkey2->guard.value) - (rkey1->guard.value < rkey2->guard.value);
    return UCS_OK;
}
