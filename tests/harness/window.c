#include "window.h"

#include <string.h>

/* Realm has the least room for a key. */
enum {
    LONGEST_PACKED_RKEY = 371
};

ucp_mem_h map_memory(role *me, void *address, size_t size, unsigned flags)
{
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .address = address,
        .length = size,
        .flags = flags,
    };
    ucp_mem_h handle;
    check_ok(ucp_mem_map(me->context, &params, &handle));
    return handle;
}

window share_memory(role *me, ucp_mem_h handle)
{
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH};
    check_ok(ucp_mem_query(handle, &attr));
    window shared = {.handle = handle, .local = attr.address, .size = attr.length};
    if (shared.size > 0)
        memset(shared.local, UNTOUCHED, shared.size);

    void *packed;
    size_t length;
    check_ok(ucp_rkey_pack(me->context, handle, &packed, &length));
    check(length <= LONGEST_PACKED_RKEY);
    int previous = (me->rank + me->ranks - 1) % me->ranks;
    tell_value(me, previous, (uintptr_t)shared.local);
    tell(me, previous, packed, length);
    ucp_rkey_buffer_release(packed);

    /* A key arrives without its length, at any alignment, and is discarded at once. */
    shared.remote = hear_value(me, me->peer);
    shared.packed_rkey = hear(me, me->peer, &length);
    shared.packed_length = length;
    void *copy = memcpy(guarded(length), shared.packed_rkey, length);
    check_ok(ucp_ep_rkey_unpack(me->ep, copy, &shared.rkey));
    memset(copy, 0xff, length);
    barrier(me);
    return shared;
}

window open_window(role *me, memory_kind kind, size_t size)
{
    if (kind == ALLOCATED)
        return share_memory(me, map_memory(me, NULL, size, UCP_MEM_MAP_ALLOCATE));
    return share_memory(me, map_memory(me, scratch(size), size, 0));
}

void close_window(role *me, window *shared)
{
    if (shared->rkey)
        ucp_rkey_destroy(shared->rkey);
    barrier(me);
    check_ok(ucp_mem_unmap(me->context, shared->handle));
}

ucs_status_ptr_t start_put(role *me, const window *to, size_t offset, const void *data, size_t size)
{
    return ucp_put_nbx(me->ep, data, size, to->remote + offset, to->rkey, &no_options);
}

ucs_status_ptr_t start_get(role *me, const window *from, size_t offset, void *data, size_t size)
{
    return ucp_get_nbx(me->ep, data, size, from->remote + offset, from->rkey, &no_options);
}

void flush_endpoint(role *me)
{
    await(me, ucp_ep_flush_nbx(me->ep, &no_options));
}

void abandon(ucs_status_ptr_t operation)
{
    if (UCS_PTR_IS_PTR(operation))
        ucp_request_free(operation);
    else
        check_ok(UCS_PTR_STATUS(operation));
}
