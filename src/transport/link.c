#include "mem/obstacle.h"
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

/* A fault on the device is the cursor's failure, and no reason to try another way. */
fr_transfer_result fr_link_copy_between_devices(fr_link *link, fr_transfer *transfer, bool is_get)
{
    const fr_rkey *key = transfer->rkey;
    fr_cursor *cursor = transfer->device;
    void *there = (void *)transfer->address;
    if (!key->own_region) {
        link->importer = cursor->pipe->ops;
        link->exporter = key->exported.exporter;
        fr_ipc_obstacle obstacle =
            fr_device_cursor_import(cursor, &(fr_import_wish){&key->exported, transfer->address,
                                                              .length = transfer->length});
        fr_ipc_obstacle_report(obstacle);
        if (obstacle.cause)
            return FR_TRANSFER_REFUSED;
        there = cursor->pipe->import.pointer;
    }
    ucs_status_t status = fr_device_cursor_start_copy(cursor, there, transfer->length, is_get);
    cursor->status = status == UCS_OK ? fr_device_cursor_finish_copy(cursor, true) : status;
    return FR_TRANSFER_DONE;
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
