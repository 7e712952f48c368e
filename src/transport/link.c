#include <unistd.h>

#include "transport/transport.h"

const char *fr_link_name(const fr_link *link)
{
    return link->transport->ops->name;
}

void fr_link_close(fr_link *link, uint64_t frames_received)
{
    link->transport->frames_received += frames_received;
    if (link->importer)
        link->importer->forget(link->exporter);
    link->ops->close(link);
}

/* The transfers that need nothing of a transport */

static ucs_status_t start_device_copy(fr_link *link, fr_transfer *transfer,
                                      const fr_export *exported, bool is_get)
{
    if (exported) {
        link->importer = transfer->device->pipe->ops;
        link->exporter = exported->exporter;
    }
    return fr_device_cursor_start_copy(transfer->device, exported, transfer->address,
                                       transfer->length, is_get);
}

/* A fault on the device is the cursor's failure, and no reason to try another way. */
fr_transfer_result fr_link_copy_between_devices(fr_link *link, fr_transfer *transfer, bool is_get)
{
    const fr_rkey *key = transfer->rkey;
    ucs_status_t status =
        start_device_copy(link, transfer, key->own_region ? NULL : &key->exported, is_get);
    if (status == UCS_ERR_UNREACHABLE)
        return FR_TRANSFER_REFUSED;
    transfer->device->status =
        status == UCS_OK ? fr_device_cursor_finish_copy(transfer->device, true) : status;
    return FR_TRANSFER_DONE;
}

/*
 * A process cannot import its own allocations. An import also keeps the sender's memory alive while
 * the device copies it; without one nothing does, so that copy is waited for.
 */
static FR_NOINLINE fr_transfer_result get_exported(fr_link *link, fr_transfer *transfer)
{
    fr_grant *grant = transfer->grant;
    bool own = link->caps.peer_pid == getpid();
    if (!grant->chunks &&
        ((own && fr_memory_detect((void *)transfer->address).type == UCS_MEMORY_TYPE_HOST) ||
         start_device_copy(link, transfer, own ? NULL : grant->exported, true) != UCS_OK))
        return FR_TRANSFER_REFUSED;
    grant->chunks = 1;
    ucs_status_t status = fr_device_cursor_finish_copy(transfer->device, own);
    if (status == UCS_INPROGRESS)
        return FR_TRANSFER_WAITING;
    return status == UCS_OK ? FR_TRANSFER_DONE : FR_TRANSFER_REFUSED;
}

static FR_NOINLINE fr_transfer_result copy_mapped(fr_link *link, fr_transfer *transfer, bool is_get)
{
    const fr_rkey *key = transfer->rkey;
    fr_transfer_result result = FR_TRANSFER_DONE;
    if (!fr_rkey_enter(key))
        return FR_TRANSFER_STALE;
    if (key->on_device)
        result = fr_link_copy_between_devices(link, transfer, is_get);
    else if (is_get)
        fr_copy(transfer->data, fr_rkey_pointer(key, transfer->address), transfer->length);
    else
        fr_copy_long(fr_rkey_pointer(key, transfer->address), transfer->data, transfer->length);
    return fr_rkey_leave(key) || !is_get ? result : FR_TRANSFER_STALE;
}

FR_INLINE fr_transfer_result copy(fr_link *link, fr_transfer *transfer, bool is_get)
{
    const fr_rkey *key = transfer->rkey;
    fr_assert(!key != !transfer->grant);
    if (key && (key->memory || key->own_region))
        return copy_mapped(link, transfer, is_get);
    if (!key && transfer->grant->exported)
        return is_get ? get_exported(link, transfer) : FR_TRANSFER_REFUSED;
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
