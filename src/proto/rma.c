#include <inttypes.h>

#include "base/log.h"
#include "channel/lending.h"
#include "proto/batch.h"
#include "proto/rma_card.h"
#include "proto/rma_device.h"

/* Whatever fails here leaves the key to work by slower means. Distant peers are not dialled. */
void fr_rma_map_key(fr_ep *ep, fr_rkey *key)
{
    const fr_worker *worker = ep->worker;
    const fr_transports *transports = &worker->channels.transports;
    if (ep->contact && ep->status == UCS_OK &&
        (ep->contact->who.id == transports->self.id ||
         (key->memfd >= 0 && fr_transports_may_share_memory(transports, ep->contact))))
        fr_ep_connect(ep);
    if (ep->channel && ep->channel->link->caps.loopback)
        fr_rkey_map_own(key, &worker->context->regions,
                        !worker->threaded && !worker->context->shared_by_threads);
    else if (ep->channel)
        fr_rkey_map_peer(key, ep->channel->link->caps.peer_pid);
    fr_rma_card_adopt_key(ep, key);
}

ucs_status_t fr_rma_report_stale(void)
{
    return fr_fail(UCS_ERR_INVALID_ADDR, "a remote key is stale: its memory has been unmapped");
}

bool fr_rma_check(fr_request *request, const fr_rkey *key, uint64_t address, size_t length,
                  unsigned prot)
{
    if (fr_rkey_allows(key, address, length, prot))
        return true;
    if (!fr_range_within(address, length, key->address, key->length))
        fr_error("%zu bytes at 0x%" PRIx64 " are outside the remote key's region, which is %zu "
                 "bytes at 0x%" PRIx64,
                 length, address, key->length, key->address);
    else if ((key->prot & prot) != prot)
        fr_error("the remote key's region was mapped without UCP_MEM_MAP_PROT_REMOTE_%s",
                 prot & ~key->prot & FR_WRITE ? "WRITE" : "READ");
    else
        fr_rma_report_stale();
    fr_request_complete(request, UCS_ERR_INVALID_ADDR);
    return false;
}

/* Transfers */

/*
 * Atomics on unmapped memory go as frames too, and a transfer must not overtake them either. Copies
 * by a device are to other regions, and so matter only after a fence.
 */
FR_INLINE bool is_target_up_to_date(fr_channel *channel, const fr_rkey *key)
{
    const fr_flush_state *flush = &channel->flush;
    return (key->own_region || (key->try_direct && channel->link->caps.one_sided)) &&
           (fr_likely(flush->accesses_done == flush->accesses_sent) ||
            (!fr_flush_awaits_peer(flush) && (!flush->fenced || fr_rma_device_wait(channel))));
}

FR_INLINE bool has_no_delegated_puts(fr_channel *channel)
{
    if (fr_flush_has_delegated(&channel->flush))
        fr_flush_collect_puts(channel, true);
    return !fr_flush_has_delegated(&channel->flush);
}

/* Only for plain memory at both ends, which is not mapped here. */
FR_INLINE bool may_join_batch(fr_channel *channel, const fr_request *request, const fr_rkey *key)
{
    return fr_unlikely(request->flags & FR_REQUEST_ONE_OF_MANY) &&
           request->data.layout == FR_CONTIGUOUS && !key->on_device && !key->memory &&
           !channel->flush.by_card && is_target_up_to_date(channel, key) &&
           has_no_delegated_puts(channel);
}

/* `device` is the cursor of the buffer here, if that is on a device. Both or neither must be. */
FR_INLINE bool may_transfer(fr_channel *channel, const fr_rkey *key, const fr_cursor *device)
{
    if (key->on_device != (device != NULL))
        return false;
    if (key->memory && !channel->flush.fenced)
        return true;
    return is_target_up_to_date(channel, key) &&
           (fr_likely(!channel->flush.batched) || fr_batch_make_all(channel)) &&
           has_no_delegated_puts(channel);
}

/* After a refusal, the key's later accesses do not try again. */
FR_INLINE fr_transfer_result transfer(fr_channel *channel, fr_transfer access, bool is_get)
{
    fr_transfer_result result =
        is_get ? fr_link_get(channel->link, &access) : fr_link_put(channel->link, &access);
    if (result == FR_TRANSFER_REFUSED)
        access.rkey->try_direct = false;
    return result;
}

FR_INLINE fr_transfer from_host(const void *data, size_t length, fr_rkey *key, uint64_t address)
{
    return (fr_transfer){(char *)data, length, .address = address, .rkey = key};
}

/* Completes the request, unless the transfer was refused. */
FR_INLINE bool conclude(fr_request *request, fr_transfer_result result)
{
    if (result != FR_TRANSFER_REFUSED)
        fr_request_complete(request, result == FR_TRANSFER_DONE ? request->data.status
                                                                : fr_rma_report_stale());
    return result != FR_TRANSFER_REFUSED;
}

/* A callback does not delegate, since it could not wait for a flush. */
bool fr_rma_delegate(fr_channel *channel, const void *data, size_t length, fr_rkey *key,
                     uint64_t address)
{
    fr_link *link = channel->link;
    if (!length || length > link->caps.delegate_limit || !key->took_put ||
        !fr_rkey_allows(key, address, length, FR_WRITE) || !is_target_up_to_date(channel, key) ||
        channel->set->depth || channel->flush.batched)
        return false;
    fr_wire_delegated head = {.type = FR_FRAME_DELEGATED, .place = fr_rma_place(key, address)};
    fr_transfer put = from_host(data, length, key, address);
    if (fr_list_empty(&channel->queue) &&
        link->ops->delegate(link, &put, &head, sizeof head, &head.number)) {
        fr_flush_note_delegation(channel);
        return true;
    }
    fr_flush_yield_next(channel->set); /* the peer may be putting too, and would see us at work */
    return false;
}

/* Earlier transfers are made first, which leaves only frames for the copy to wait for. */
static bool leave_to_device(fr_channel *channel, fr_request *request, fr_rkey *key,
                            uint64_t address, bool is_get)
{
    return key->on_device && (!channel->flush.batched || fr_batch_make_all(channel)) &&
           has_no_delegated_puts(channel) &&
           fr_rma_device_take(channel, request, key, address, is_get);
}

/* What puts and gets have in common. Returns whether it has dealt with the request. */
FR_INLINE bool begin_access(fr_channel *channel, fr_request *request, fr_rkey *key,
                            uint64_t address, bool is_get)
{
    fr_cursor *data = &request->data;
    if (!data->length) {
        fr_request_complete(request, UCS_OK);
        return true;
    }
    if (!fr_rma_check(request, key, address, data->length, is_get ? FR_READ : FR_WRITE) ||
        (channel->link->ops->start_access &&
         fr_rma_card_take(channel, request, key, address, is_get)) ||
        (may_join_batch(channel, request, key) &&
         fr_batch_join(channel, request, key, address, is_get)))
        return true;
    if (fr_likely(data->layout != FR_DEVICE))
        return false;
    if (!key->own_region)
        return leave_to_device(channel, request, key, address, is_get);
    if (!fr_cursor_device(data) || !may_transfer(channel, key, data))
        return false;
    fr_transfer whole = {data->base, data->length, data, address, .rkey = key};
    return conclude(request, transfer(channel, whole, is_get));
}

/* Where each write is a system call, the frames of many accesses wait to share one. */
static fr_urgency urgency_of(const fr_channel *channel, const fr_request *request)
{
    bool gathers = (request->flags & FR_REQUEST_ONE_OF_MANY) && channel->link->ops->write_ahead;
    return gathers ? FR_SEND_IN_TURN : FR_SEND_SOON;
}

/* Puts */

bool fr_rma_put_now(fr_channel *channel, const void *data, size_t length, fr_rkey *key,
                    uint64_t address)
{
    if (!fr_rkey_allows(key, address, length, FR_WRITE))
        return false;
    fr_transfer put = from_host(data, length, key, address);
    fr_transfer_result result =
        may_transfer(channel, key, NULL) ? fr_link_put(channel->link, &put) : FR_TRANSFER_REFUSED;
    if (result == FR_TRANSFER_DONE || (result == FR_TRANSFER_STALE && key->memory))
        return result == FR_TRANSFER_DONE;
    fr_wire_put head = {{.type = FR_FRAME_PUT}, fr_rma_place(key, address)};
    if (!fr_channel_send_now(channel, &head, sizeof head, data, length))
        return false;
    fr_flush_note_access(channel);
    return true;
}

/* Each piece is a put of its own, at the place where the last one ended. */
static bool next_piece_of_put(fr_request *request)
{
    size_t length = fr_cursor_left(&request->data);
    const void *data;
    if (!fr_cursor_take_some(&request->data, &data, &length)) {
        request->result = request->data.status;
        fr_flush_note_failure(request->channel, request->result);
        return false;
    }
    ((fr_wire_put *)&request->head)->place.address += request->frame.body_length;
    fr_request_set_body(request, sizeof(fr_wire_put), data, length);
    request->frame.hints = FR_ACCESS_DATA;
    request->continues = fr_cursor_left(&request->data) != 0;
    return true;
}

/* `data` has been taken from the cursor, and may be empty. What is left there follows in pieces. */
static void send_put(fr_channel *channel, fr_request *request, fr_wire_place place,
                     const void *data, size_t length, fr_urgency urgency)
{
    /* Otherwise the target would compare each put of one batch with each get of another. */
    bool unordered = (request->flags & FR_REQUEST_ONE_OF_MANY) && !channel->flush.fenced;
    fr_wire_put head = {{FR_FRAME_PUT, unordered ? FR_PUT_UNORDERED : 0, 0, 0}, place};
    fr_request_set_frame(request, &head, sizeof head, data, length);
    if (!length)
        fr_request_set_marker(request);
    request->frame.hints = FR_ACCESS_DATA;
    if (fr_cursor_left(&request->data)) {
        fr_channel_submit_pieces(channel, request, next_piece_of_put, fr_request_finish);
        return;
    }
    fr_lending_offer(channel, request);
    bool is_lent = request->frame.hints & FR_LENT_BODY;
    fr_channel_submit(channel, request, is_lent ? fr_lending_finish : fr_request_finish, urgency);
}

void fr_rma_put_in_frames(fr_channel *channel, fr_request *request, fr_wire_place place,
                          fr_urgency urgency)
{
    fr_cursor *data = &request->data;
    data->offset = data->layout == FR_DEVICE ? 0 : data->length;
    send_put(channel, request, place, data->base, data->offset, urgency);
}

/* Long device data is staged a piece at a time, and not before that piece can leave. */
void fr_rma_put(fr_channel *channel, fr_request *request, fr_rkey *key, uint64_t address)
{
    fr_cursor *cursor = &request->data;
    if (begin_access(channel, request, key, address, false))
        return;
    bool in_pieces = cursor->layout == FR_DEVICE && cursor->length > FR_DEVICE_PIECE;
    const void *data = NULL;
    size_t length = 0;
    while (!in_pieces || may_transfer(channel, key, NULL)) {
        length = fr_cursor_left(cursor);
        if (!(in_pieces ? fr_cursor_take_some(cursor, &data, &length)
                        : fr_cursor_take_all(cursor, &data))) {
            fr_request_complete(request, cursor->status);
            return;
        }
        fr_transfer_result result = FR_TRANSFER_REFUSED;
        if (!in_pieces && fr_rma_delegate(channel, data, length, key, address))
            result = FR_TRANSFER_DONE;
        else if (may_transfer(channel, key, NULL))
            result = transfer(channel, from_host(data, length, key, address), false);
        if (result == FR_TRANSFER_REFUSED)
            break;
        if (result != FR_TRANSFER_DONE || !fr_cursor_left(cursor)) {
            conclude(request, result);
            return;
        }
        address += length;
        length = 0;
    }
    request->number = fr_flush_note_access(channel);
    send_put(channel, request, fr_rma_place(key, address), data, length,
             urgency_of(channel, request));
}

/* Gets */

bool fr_rma_get_now(fr_channel *channel, void *data, size_t length, fr_rkey *key, uint64_t address)
{
    fr_transfer get = from_host(data, length, key, address);
    return fr_rkey_allows(key, address, length, FR_READ) && may_transfer(channel, key, NULL) &&
           fr_link_get(channel->link, &get) == FR_TRANSFER_DONE;
}

static fr_transfer_result get_pieces(fr_channel *channel, fr_cursor *data, fr_rkey *key,
                                     uint64_t address)
{
    if (key->memory && data->layout == FR_GENERIC && fr_rkey_enter(key)) { /* unpacked in place */
        fr_cursor_write(data, fr_rkey_pointer(key, address), data->length);
        return fr_rkey_leave(key) ? FR_TRANSFER_DONE : FR_TRANSFER_STALE;
    }
    while (fr_cursor_left(data) && data->status == UCS_OK) {
        size_t length = fr_cursor_left(data);
        void *window = fr_cursor_window(data, &length);
        fr_transfer_result result =
            window ? transfer(channel, from_host(window, length, key, address + data->offset), true)
                   : FR_TRANSFER_DONE;
        if (result != FR_TRANSFER_DONE)
            return result;
        fr_cursor_write(data, NULL, length);
    }
    return FR_TRANSFER_DONE;
}

void fr_rma_get_in_frames(fr_channel *channel, fr_request *request, fr_wire_place place,
                          fr_urgency urgency)
{
    if (!fr_request_assign_id(request)) {
        fr_flush_note_failure(channel, UCS_ERR_NO_MEMORY);
        return;
    }
    request->flags |= FR_REQUEST_FETCH;
    request->info.length = request->data.length;
    fr_wire_get head = {{.type = FR_FRAME_GET}, place, request->id, fr_cursor_left(&request->data)};
    fr_request_set_frame(request, &head, sizeof head, NULL, 0);
    fr_channel_ask(channel, request, FR_FRAME_DATA, urgency);
}

void fr_rma_get(fr_channel *channel, fr_request *request, fr_rkey *key, uint64_t address)
{
    fr_cursor *data = &request->data;
    fr_cursor_expect(data, data->length);
    if (begin_access(channel, request, key, address, true) ||
        (may_transfer(channel, key, NULL) &&
         conclude(request, get_pieces(channel, data, key, address))))
        return;
    request->number = fr_flush_note_access(channel);
    fr_rma_get_in_frames(channel, request, fr_rma_place(key, address + data->offset),
                         urgency_of(channel, request));
}

/* Accesses that finish in the background */

void fr_rma_entrust(fr_channel *channel, fr_request *request, fr_rkey *key)
{
    fr_rma_hold_key(request, key);
    request->number = fr_flush_note_access(channel);
    channel->flush.by_card++;
}

void fr_rma_fall_back(fr_channel *channel, fr_request *request, uint64_t address, bool is_get,
                      fr_urgency urgency)
{
    channel->flush.by_card--;
    request->flags |= FR_REQUEST_PASSES_BARRIER;
    (is_get ? fr_rma_get_in_frames
            : fr_rma_put_in_frames)(channel, request, fr_rma_place(request->key, address), urgency);
}
