#include "base/log.h"
#include "base/mention.h"
#include "mem/memory.h"
#include "transport/transport.h"

const char *fr_link_name(const fr_link *link)
{
    return link->transport->ops->name;
}

static_assert(FR_TRANSPORT_COUNT == FERRULE_BOARD_TRANSPORTS, "the board names each, in order");

unsigned fr_link_transport_index(const fr_link *link)
{
    return link->transport->index;
}

fr_link_condition fr_link_describe(const fr_link *link)
{
    fr_link_condition condition = {0};
    if (link->ops->describe)
        link->ops->describe(link, &condition);
    if (!condition.devices[0])
        condition.devices[0] = link->device;
    return condition;
}

void fr_link_condition_add(fr_link_condition *condition, const char *device)
{
    for (int i = 0; i < FERRULE_BOARD_DEVICES; i++) {
        if (!condition->devices[i] || strcmp(condition->devices[i], device) == 0) {
            condition->devices[i] = device;
            return;
        }
    }
}

void fr_link_close(fr_link *link, uint64_t frames_received)
{
    link->transport->frames_received += frames_received;
    link->ops->close(link);
}

void fr_link_explain_staging(const fr_link *link, ucs_memory_type_t type)
{
    const char *name = fr_memory_type_name(type);
    if (link->why_staged && fr_is_first_mention(name, link->why_staged))
        fr_warn("staging %s memory through the host on its way to or from %s: %s", name,
                link->device, link->why_staged);
}

/* The transfers that need nothing of a transport */

/* A fault on the device is the cursor's failure, and no reason to try another way. */
static void copy_on_device(fr_transfer *transfer, bool is_get)
{
    fr_cursor *cursor = transfer->device;
    ucs_status_t status =
        fr_device_cursor_start_copy(cursor, (void *)transfer->address, transfer->length, is_get);
    cursor->status = status == UCS_OK ? fr_device_cursor_finish_copy(cursor, true) : status;
}

static FR_NOINLINE fr_transfer_result copy_mapped(fr_transfer *transfer, bool is_get)
{
    const fr_rkey *key = transfer->rkey;
    if (!fr_rkey_enter(key))
        return FR_TRANSFER_STALE;
    if (key->on_device)
        copy_on_device(transfer, is_get);
    else if (is_get)
        fr_copy(transfer->data, fr_rkey_pointer(key, transfer->address), transfer->length);
    else
        fr_copy_long(fr_rkey_pointer(key, transfer->address), transfer->data, transfer->length);
    return fr_rkey_leave(key) || !is_get ? FR_TRANSFER_DONE : FR_TRANSFER_STALE;
}

FR_INLINE fr_transfer_result copy(fr_link *link, fr_transfer *transfer, bool is_get)
{
    const fr_rkey *key = transfer->rkey;
    fr_assert(!key != !transfer->grant);
    if (key && (key->memory || key->own_region))
        return copy_mapped(transfer, is_get);
    fr_transfer_result (*operation)(fr_link *, fr_transfer *) =
        is_get ? link->ops->get : link->ops->put;
    return operation && (!key || link->caps.one_sided) ? operation(link, transfer)
                                                       : FR_TRANSFER_REFUSED;
}

fr_transfer_result fr_link_put(fr_link *link, fr_transfer *transfer)
{
    return copy(link, transfer, false);
}

fr_transfer_result fr_link_get(fr_link *link, fr_transfer *transfer)
{
    return copy(link, transfer, true);
}
