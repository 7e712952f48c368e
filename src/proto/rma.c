#include "proto/rma.h"

#include <inttypes.h>

#include "base/log.h"
#include "channel/flush.h"
#include "mem/device_cursor.h"
#include "proto/rma_grant.h"

ucs_status_t fr_rma_report_stale(void)
{
    return fr_fail(UCS_ERR_INVALID_ADDR, "a remote key is stale: its memory has been unmapped");
}

/* Returns false, having completed the request, if the key forbids the access. */
static bool check_access(fr_request *request, const fr_rkey *key, uint64_t address, size_t length,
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

static fr_wire_place place_of(const fr_rkey *key, uint64_t address)
{
    return (fr_wire_place){key->region, key->guard.value, address};
}

static void send_access(fr_channel *channel, fr_request *request, fr_urgency urgency)
{
    request->rma_sequence = fr_flush_note_access(channel);
    fr_channel_submit(channel, request, urgency);
}

/* Loads and stores */

static bool is_mapped(const fr_channel *channel, const fr_rkey *key)
{
    return key->memory && !channel->fenced;
}

/* A peer's mapping stays whatever its owner does. This process's own memory must be held. */
static bool enter_mapping(const fr_rkey *key)
{
    return !key->own_region || fr_region_enter(key->own_region);
}

/* Returns whether what was read in the meantime was the region's. */
static bool leave_mapping(const fr_rkey *key)
{
    if (!key->own_region)
        return fr_rkey_stood(key);
    fr_region_leave(key->own_region);
    return true;
}

static ucs_status_t store(const fr_rkey *key, uint64_t address, const void *data, size_t length)
{
    if (!enter_mapping(key))
        return UCS_ERR_INVALID_ADDR;
    fr_copy_long(fr_rkey_pointer(key, address), data, length);
    leave_mapping(key);
    return UCS_OK;
}

static ucs_status_t load(const fr_rkey *key, uint64_t address, fr_cursor *data)
{
    if (!enter_mapping(key))
        return UCS_ERR_INVALID_ADDR;
    fr_cursor_write(data, fr_rkey_pointer(key, address), data->length);
    return leave_mapping(key) ? UCS_OK : UCS_ERR_INVALID_ADDR;
}

static ucs_status_t apply(const fr_rkey *key, uint64_t address, const fr_atomic *atomic,
                          fr_cursor *reply)
{
    if (!enter_mapping(key))
        return UCS_ERR_INVALID_ADDR;
    uint64_t old = fr_atomic_apply(atomic, fr_rkey_pointer(key, address));
    if (!leave_mapping(key))
        return UCS_ERR_INVALID_ADDR;
    if (reply->layout == FR_DEVICE)
        fr_cursor_scatter(reply, &old, atomic->size); /* little-endian */
    else if (reply->length)
        fr_atomic_store(reply->base, old, atomic->size);
    return UCS_OK;
}

/* Cross-process copies */

/* Atomics on such memory go as messages, and a copy must not overtake them. */
static bool may_bypass_target(const fr_channel *channel, const fr_rkey *key)
{
    return key->try_direct && channel->rma_done == channel->rma_sent &&
           (channel->link->caps.writes_in_place && !channel->link->caps.loopback);
}

/* The same for a copy that is about to be made, and which must not overtake delegated puts. */
static bool clear_way_past_target(fr_channel *channel, const fr_rkey *key)
{
    if (fr_channel_has_delegated_puts(channel) && may_bypass_target(channel, key))
        fr_flush_collect_puts(channel, true);
    return may_bypass_target(channel, key) && !fr_channel_has_delegated_puts(channel);
}

static bool may_copy_across(fr_channel *channel, const fr_rkey *key)
{
    return !key->on_device && clear_way_past_target(channel, key);
}

static ucs_status_t put_across(fr_channel *channel, const void *data, size_t length, fr_rkey *key,
                               uint64_t address)
{
    ucs_status_t status = fr_direct_put(channel->link, address, data, length, &key->guard);
    key->took_put = status == UCS_OK;
    return status;
}

/* A callback does not delegate, since it could not wait for a flush. */
bool fr_rma_delegate(fr_channel *channel, const void *data, size_t length, const fr_rkey *key,
                     uint64_t address)
{
    if (!length || length > FR_LONGEST_DELEGATED || !key->took_put ||
        !fr_rkey_allows(key, address, length, FR_WRITE) || !may_bypass_target(channel, key) ||
        channel->worker->depth)
        return false;
    fr_wire_delegated head = {.type = FR_FRAME_DELEGATED, .place = place_of(key, address)};
    fr_delegate_advice advice = fr_delegate_consider(channel->link, length, &head.number);
    if (advice == FR_DELEGATE_YES &&
        fr_channel_send_now(channel, &head, sizeof head, data, length)) {
        fr_delegate_note_put(channel->link, address, data, length, &key->guard);
        fr_flush_note_delegation(channel);
        return true;
    }
    if (advice == FR_DELEGATE_PROBE && fr_channel_send_now(channel, &head, sizeof head, NULL, 0))
        fr_delegate_note_probe(channel->link);
    fr_flush_yield_next(
        channel->worker); /* the peer may be putting too, and would see us at work */
    return false;
}

/* Returns false if a cross-process copy was refused by the kernel rather than by the key. */
static bool settle_copy(fr_request *request, fr_rkey *key, ucs_status_t status)
{
    if (status == UCS_ERR_UNREACHABLE) {
        key->try_direct = false;
        return false;
    }
    fr_request_complete(request, status == UCS_OK ? request->data.status : fr_rma_report_stale());
    return true;
}

/* The region must have been entered. */
static ucs_status_t copy_on_device(fr_channel *channel, fr_cursor *data, const fr_rkey *key,
                                   uint64_t address, bool is_get)
{
    if (!key->own_region) {
        channel->exporter = key->exported.exporter;
        channel->importer = data->pipe->ops;
    }
    ucs_status_t status = fr_device_cursor_start_copy(data, key->own_region ? NULL : &key->exported,
                                                      address, data->length, is_get);
    if (status == UCS_ERR_UNREACHABLE)
        return status;
    data->status = status;
    if (data->status == UCS_OK)
        data->status = fr_device_cursor_finish_copy(data, true);
    return UCS_OK;
}

/* Returns whether it has completed the request. */
static bool copy_between_devices(fr_channel *channel, fr_request *request, fr_rkey *key,
                                 uint64_t address, bool is_get)
{
    if (!key->on_device || !fr_cursor_device(&request->data) ||
        !(key->own_region ? channel->rma_done == channel->rma_sent
                          : key->exported.size && clear_way_past_target(channel, key) &&
                                fr_memory_may_share(fr_cursor_device(&request->data))))
        return false;
    ucs_status_t status = !key->own_region     ? fr_direct_enter(channel->link, &key->guard)
                          : enter_mapping(key) ? UCS_OK
                                               : UCS_ERR_INVALID_ADDR;
    if (status == UCS_OK) {
        status = copy_on_device(channel, &request->data, key, address, is_get);
        if (key->own_region)
            leave_mapping(key);
        else
            fr_direct_leave(channel->link);
    }
    return settle_copy(request, key, status);
}

/* Puts and gets, each by the first way that is open */

bool fr_rma_put_now(fr_channel *channel, const void *data, size_t length, fr_rkey *key,
                    uint64_t address)
{
    if (!fr_rkey_allows(key, address, length, FR_WRITE))
        return false;
    if (is_mapped(channel, key))
        return store(key, address, data, length) == UCS_OK;
    if (may_copy_across(channel, key) && put_across(channel, data, length, key, address) == UCS_OK)
        return true;
    fr_wire_put head = {{.type = FR_FRAME_PUT}, place_of(key, address)};
    if (!fr_channel_send_now(channel, &head, sizeof head, data, length))
        return false;
    fr_flush_note_access(channel);
    return true;
}

bool fr_rma_get_now(fr_channel *channel, void *data, size_t length, fr_rkey *key, uint64_t address)
{
    if (!fr_rkey_allows(key, address, length, FR_READ))
        return false;
    if (is_mapped(channel, key)) {
        fr_cursor span;
        fr_cursor_span(&span, data, length);
        return load(key, address, &span) == UCS_OK;
    }
    return may_copy_across(channel, key) &&
           fr_direct_get(channel->link, data, address, length, &key->guard) == UCS_OK;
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
    request->head.put.place.address += request->frame.body_length;
    fr_request_set_frame(request, sizeof request->head.put, data, length, fr_request_finish);
    request->continues = fr_cursor_left(&request->data) != 0;
    return true;
}

static void put_in_pieces(fr_channel *channel, fr_request *request, fr_rkey *key, uint64_t address)
{
    fr_cursor *cursor = &request->data;
    bool mapped = is_mapped(channel, key);
    const void *data = NULL;
    size_t length = 0;
    while (mapped || may_copy_across(channel, key)) {
        address += length;
        length = fr_cursor_left(cursor);
        if (!length || !fr_cursor_take_some(cursor, &data, &length)) {
            fr_request_complete(request, cursor->status);
            return;
        }
        ucs_status_t status = mapped ? store(key, address, data, length)
                                     : put_across(channel, data, length, key, address);
        if (status != UCS_OK && settle_copy(request, key, status))
            return;
    }

    /* A piece that the kernel refused is the first message. */
    request->head.put = (fr_wire_put){{.type = FR_FRAME_PUT}, place_of(key, address)};
    request->rma_sequence = fr_flush_note_access(channel);
    fr_request_set_frame(request, length ? sizeof request->head.put : 0, data, length,
                         fr_request_finish);
    fr_channel_submit_pieces(channel, request, next_piece_of_put);
}

void fr_rma_put_in_frames(fr_channel *channel, fr_request *request, fr_wire_place place,
                          fr_urgency urgency)
{
    const fr_cursor *data = &request->data;
    bool on_device = data->layout == FR_DEVICE;
    request->head.put = (fr_wire_put){{.type = FR_FRAME_PUT}, place};
    if (on_device) {
        fr_request_set_frame(request, 0, NULL, 0, fr_request_finish);
        fr_channel_submit_pieces(channel, request, next_piece_of_put);
    } else {
        fr_request_set_frame(request, sizeof request->head.put, data->base, data->length,
                             fr_request_finish);
        fr_channel_submit(channel, request, urgency);
    }
}

/* Returns whether it has taken the request. */
static bool try_fabric(fr_channel *channel, fr_request *request, const fr_rkey *key,
                       uint64_t address, bool is_put)
{
    if (fr_likely(!channel->link->caps.needs_registration) ||
        !fr_loan_is_worthwhile(channel, &request->data))
        return false;
    if (check_access(request, key, address, request->data.length, is_put ? FR_WRITE : FR_READ)) {
        request->rma_sequence = fr_flush_note_access(channel);
        fr_loan_borrow(channel, request, place_of(key, address), is_put);
    }
    return true;
}

void fr_rma_put(fr_channel *channel, fr_request *request, fr_rkey *key, uint64_t address)
{
    size_t length = request->data.length;
    if (try_fabric(channel, request, key, address, true))
        return;
    if (fr_unlikely(request->data.layout == FR_DEVICE)) {
        if (!check_access(request, key, address, length, FR_WRITE) ||
            copy_between_devices(channel, request, key, address, false))
            return;
        if (length > FR_DEVICE_PIECE) {
            put_in_pieces(channel, request, key, address);
            return;
        }
    }
    const void *data;
    if (!length || !fr_cursor_take_all(&request->data, &data)) {
        fr_request_complete(request, request->data.status);
        return;
    }
    if (!check_access(request, key, address, length, FR_WRITE))
        return;
    if (is_mapped(channel, key)) {
        settle_copy(request, key, store(key, address, data, length));
        return;
    }
    if (fr_rma_delegate(channel, data, length, key, address)) {
        fr_request_complete(request, UCS_OK);
        return;
    }
    if (may_copy_across(channel, key) &&
        settle_copy(request, key, put_across(channel, data, length, key, address)))
        return;

    request->head.put = (fr_wire_put){{.type = FR_FRAME_PUT}, place_of(key, address)};
    fr_request_set_frame(request, sizeof request->head.put, data, length, fr_request_finish);
    send_access(channel, request, FR_SEND_SOON);
}

static ucs_status_t get_across(fr_channel *channel, fr_cursor *data, fr_rkey *key, uint64_t address)
{
    while (fr_cursor_left(data) && data->status == UCS_OK) {
        size_t length = fr_cursor_left(data);
        void *window = fr_cursor_window(data, &length);
        ucs_status_t status = window ? fr_direct_get(channel->link, window, address + data->offset,
                                                     length, &key->guard)
                                     : UCS_OK;
        if (status != UCS_OK)
            return status;
        fr_cursor_write(data, NULL, length);
    }
    return UCS_OK;
}

void fr_rma_get_in_frames(fr_channel *channel, fr_request *request, fr_wire_place place,
                          fr_urgency urgency)
{
    if (!fr_request_name(request)) {
        fr_flush_note_failure(channel, UCS_ERR_NO_MEMORY);
        return;
    }
    request->info.length = request->data.length;
    request->head.get =
        (fr_wire_get){{.type = FR_FRAME_GET}, place, request->id, fr_cursor_left(&request->data)};
    fr_request_set_frame(request, sizeof request->head.get, NULL, 0, fr_channel_await_data);
    fr_channel_submit(channel, request, urgency);
}

void fr_rma_get(fr_channel *channel, fr_request *request, fr_rkey *key, uint64_t address)
{
    fr_cursor *data = &request->data;
    if (!data->length) {
        fr_request_complete(request, UCS_OK);
        return;
    }
    fr_cursor_expect(data, data->length);
    if (try_fabric(channel, request, key, address, false) ||
        !check_access(request, key, address, data->length, FR_READ) ||
        copy_between_devices(channel, request, key, address, true))
        return;
    if (is_mapped(channel, key)) {
        settle_copy(request, key, load(key, address, data));
        return;
    }
    if (may_copy_across(channel, key) &&
        settle_copy(request, key, get_across(channel, data, key, address)))
        return;

    request->rma_sequence = fr_flush_note_access(channel);
    fr_rma_get_in_frames(channel, request, place_of(key, address + data->offset), FR_SEND_SOON);
}

void fr_rma_atomic(fr_channel *channel, fr_request *request, const fr_rkey *key, uint64_t address,
                   const fr_atomic *atomic, bool now_or_never)
{
    bool fetches = request->data.length;
    if (!check_access(request, key, address, atomic->size, FR_WRITE | (fetches ? FR_READ : 0)))
        return;
    if (is_mapped(channel, key)) {
        ucs_status_t status = apply(key, address, atomic, &request->data);
        fr_request_complete(request,
                            status == UCS_OK ? request->data.status : fr_rma_report_stale());
        return;
    }

    if (fetches && !fr_request_name(request))
        return;
    request->info.length = request->data.length;
    request->head.atomic = (fr_wire_atomic){.type = FR_FRAME_ATOMIC,
                                            .operation = (uint8_t)atomic->operation,
                                            .size = (uint16_t)atomic->size,
                                            .place = place_of(key, address),
                                            .id = fetches ? request->id : 0,
                                            .operand = atomic->operand,
                                            .replacement = atomic->replacement};
    fr_request_set_frame(request, sizeof request->head.atomic, NULL, 0,
                         fetches ? fr_channel_await_data : fr_request_finish);
    if (!now_or_never) {
        /* Few callers expect a request without a reply, and gathering a burst would give one. */
        bool may_gather = fetches || channel->link->caps.writes_in_place;
        send_access(channel, request, may_gather ? FR_SEND_SOON : FR_SEND_NOW);
    } else if (fr_channel_send_now(channel, &request->head, sizeof request->head.atomic, NULL, 0)) {
        fr_flush_note_access(channel);
        fr_request_finish(request);
    } else {
        fr_request_complete(request, UCS_ERR_NO_RESOURCE);
    }
}
