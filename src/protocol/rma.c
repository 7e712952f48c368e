#include "protocol/rma.h"

#include <inttypes.h>

#include "base/log.h"
#include "core/flush.h"
#include "core/gpu_cursor.h"
#include "protocol/loan.h"

static ucs_status_t report_stale(void)
{
    return fr_fail(UCS_ERR_INVALID_ADDR, "a remote key is stale: its memory has been unmapped");
}

/* Returns false, having completed the request, if the key forbids the access. */
static bool check_access(fr_request *request, const fr_key *key, uint64_t address, size_t length,
                         unsigned prot)
{
    if (fr_key_allows(key, address, length, prot))
        return true;
    if (!fr_range_within(address, length, key->address, key->length))
        fr_error("%zu bytes at 0x%" PRIx64 " are outside the remote key's region, which is %zu "
                 "bytes at 0x%" PRIx64,
                 length, address, key->length, key->address);
    else if ((key->prot & prot) != prot)
        fr_error("the remote key's region was mapped without UCP_MEM_MAP_PROT_REMOTE_%s",
                 prot & ~key->prot & FR_WRITE ? "WRITE" : "READ");
    else
        report_stale();
    fr_request_complete(request, UCS_ERR_INVALID_ADDR);
    return false;
}

static fr_wire_place place_of(const fr_key *key, uint64_t address)
{
    return (fr_wire_place){key->region, key->guard.value, address};
}

static void send_access(fr_conn *conn, fr_request *request, fr_urgency urgency)
{
    request->rma_sequence = fr_flush_note_access(conn);
    fr_conn_submit(conn, request, urgency);
}

/* Atomics on such memory go as messages, and a copy must not overtake them. */
static bool may_bypass_target(const fr_conn *conn, const fr_key *key)
{
    return key->try_direct && conn->rma_done == conn->rma_sent && conn->link->kind == FR_LINK_SHM;
}

static bool may_copy_across(const fr_conn *conn, const fr_key *key)
{
    return may_bypass_target(conn, key) && !key->on_device;
}

/* Returns false if a cross-process copy was refused by the kernel rather than by the key. */
static bool settle_copy(fr_request *request, fr_key *key, ucs_status_t status)
{
    if (status == UCS_ERR_UNREACHABLE) {
        key->try_direct = false;
        return false;
    }
    fr_request_complete(request, status == UCS_OK ? request->data.status : report_stale());
    return true;
}

/* Where a key's device memory is mapped for a device cursor, or why it is not. */
static ucs_status_t reach_device(fr_conn *conn, fr_cursor *data, const fr_key *key,
                                 uint64_t address, void **mapped)
{
    if (key->own_region) {
        *mapped = (void *)address;
        return fr_region_live(key->own_region) ? UCS_OK : UCS_ERR_INVALID_ADDR;
    }
    char nothing;
    ucs_status_t status = fr_direct_get(conn->link, &nothing, 0, 0, &key->guard);
    if (status != UCS_OK)
        return status;
    conn->exporter = key->exported.exporter;
    *mapped = fr_gpu_cursor_import(data, &key->exported, address, data->length);
    return *mapped ? UCS_OK : UCS_ERR_UNREACHABLE;
}

/* Returns whether it has completed the request. */
static bool copy_between_devices(fr_conn *conn, fr_request *request, fr_key *key, uint64_t address,
                                 bool is_get)
{
    fr_cursor *data = &request->data;
    if (!key->on_device || !fr_gpu_cursor_place(data) ||
        !(key->own_region ? conn->rma_done == conn->rma_sent
                          : key->exported.size && may_bypass_target(conn, key) &&
                                fr_gpu_may_share(&conn->worker->context->gpu)))
        return false;
    void *mapped;
    ucs_status_t status = reach_device(conn, data, key, address, &mapped);
    if (status == UCS_OK) {
        data->status = fr_gpu_cursor_start_copy(data, is_get ? data->base : mapped,
                                                is_get ? mapped : data->base, data->length);
        if (data->status == UCS_OK)
            data->status = fr_gpu_cursor_finish_copy(data, true);
    }
    return settle_copy(request, key, status);
}

bool fr_rma_put_now(fr_conn *conn, const void *data, size_t length, fr_key *key, uint64_t address)
{
    if (!fr_key_allows(key, address, length, FR_WRITE))
        return false;
    if (may_copy_across(conn, key) &&
        fr_direct_put(conn->link, address, data, length, &key->guard) == UCS_OK)
        return true;
    fr_wire_put head = {{.type = FR_FRAME_PUT}, place_of(key, address)};
    if (!fr_conn_send_now(conn, &head, sizeof head, data, length))
        return false;
    fr_flush_note_access(conn);
    return true;
}

bool fr_rma_get_now(fr_conn *conn, void *data, size_t length, fr_key *key, uint64_t address)
{
    return fr_key_allows(key, address, length, FR_READ) && may_copy_across(conn, key) &&
           fr_direct_get(conn->link, data, address, length, &key->guard) == UCS_OK;
}

/* Each piece is a put of its own, at the place where the last one ended. */
static bool next_piece_of_put(fr_request *request)
{
    size_t length = fr_cursor_left(&request->data);
    const void *data;
    if (!fr_cursor_take_some(&request->data, &data, &length)) {
        request->result = request->data.status;
        return false;
    }
    request->head.put.place.address += request->frame.body_length;
    fr_request_set_frame(request, sizeof request->head.put, data, length, fr_request_finish);
    request->continues = fr_cursor_left(&request->data) != 0;
    return true;
}

static void put_in_pieces(fr_conn *conn, fr_request *request, fr_key *key, uint64_t address)
{
    fr_cursor *cursor = &request->data;
    bool mapped = key->memory && !conn->fenced;
    const void *data = NULL;
    size_t length = 0;
    while (mapped || may_copy_across(conn, key)) {
        address += length;
        length = fr_cursor_left(cursor);
        if (!length || !fr_cursor_take_some(cursor, &data, &length)) {
            fr_request_complete(request, cursor->status);
            return;
        }
        ucs_status_t status = UCS_OK;
        if (mapped)
            fr_copy(fr_key_pointer(key, address), data, length);
        else
            status = fr_direct_put(conn->link, address, data, length, &key->guard);
        if (status != UCS_OK && settle_copy(request, key, status))
            return;
    }

    /* A piece that the kernel refused is the first message. */
    request->head.put = (fr_wire_put){{.type = FR_FRAME_PUT}, place_of(key, address)};
    request->rma_sequence = fr_flush_note_access(conn);
    fr_request_set_frame(request, length ? sizeof request->head.put : 0, data, length,
                         fr_request_finish);
    fr_conn_submit_pieces(conn, request, next_piece_of_put);
}

void fr_rma_put_in_frames(fr_conn *conn, fr_request *request, fr_wire_place place,
                          fr_urgency urgency)
{
    const fr_cursor *data = &request->data;
    bool on_device = data->layout == FR_DEVICE;
    request->head.put = (fr_wire_put){{.type = FR_FRAME_PUT}, place};
    if (on_device) {
        fr_request_set_frame(request, 0, NULL, 0, fr_request_finish);
        fr_conn_submit_pieces(conn, request, next_piece_of_put);
    } else {
        fr_request_set_frame(request, sizeof request->head.put, data->base, data->length,
                             fr_request_finish);
        fr_conn_submit(conn, request, urgency);
    }
}

/* Returns whether it has taken the request. */
static bool try_fabric(fr_conn *conn, fr_request *request, const fr_key *key, uint64_t address,
                       bool is_put)
{
    if (fr_likely(conn->link->kind != FR_LINK_OFI) || !fr_loan_is_worthwhile(conn, &request->data))
        return false;
    if (check_access(request, key, address, request->data.length, is_put ? FR_WRITE : FR_READ)) {
        request->rma_sequence = fr_flush_note_access(conn);
        fr_loan_borrow(conn, request, place_of(key, address), is_put);
    }
    return true;
}

void fr_rma_put(fr_conn *conn, fr_request *request, fr_key *key, uint64_t address)
{
    size_t length = request->data.length;
    if (try_fabric(conn, request, key, address, true))
        return;
    if (fr_unlikely(request->data.layout == FR_DEVICE)) {
        if (!check_access(request, key, address, length, FR_WRITE) ||
            copy_between_devices(conn, request, key, address, false))
            return;
        if (length > FR_GPU_PIECE) {
            put_in_pieces(conn, request, key, address);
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
    if (key->memory && !conn->fenced) {
        fr_copy_long(fr_key_pointer(key, address), data, length);
        fr_request_complete(request, UCS_OK);
        return;
    }
    if (may_copy_across(conn, key) &&
        settle_copy(request, key, fr_direct_put(conn->link, address, data, length, &key->guard)))
        return;

    request->head.put = (fr_wire_put){{.type = FR_FRAME_PUT}, place_of(key, address)};
    fr_request_set_frame(request, sizeof request->head.put, data, length, fr_request_finish);
    send_access(conn, request, FR_SEND_SOON);
}

static ucs_status_t get_across(fr_conn *conn, fr_cursor *data, fr_key *key, uint64_t address)
{
    while (fr_cursor_left(data) && data->status == UCS_OK) {
        size_t length = fr_cursor_left(data);
        void *window = fr_cursor_window(data, &length);
        ucs_status_t status =
            window ? fr_direct_get(conn->link, window, address + data->offset, length, &key->guard)
                   : UCS_OK;
        if (status != UCS_OK)
            return status;
        fr_cursor_write(data, NULL, length);
    }
    return UCS_OK;
}

void fr_rma_get_in_frames(fr_conn *conn, fr_request *request, fr_wire_place place,
                          fr_urgency urgency)
{
    if (!fr_request_name(request))
        return;
    request->info.length = request->data.length;
    request->head.get =
        (fr_wire_get){{.type = FR_FRAME_GET}, place, request->id, fr_cursor_left(&request->data)};
    fr_request_set_frame(request, sizeof request->head.get, NULL, 0, fr_conn_await_data);
    fr_conn_submit(conn, request, urgency);
}

void fr_rma_get(fr_conn *conn, fr_request *request, fr_key *key, uint64_t address)
{
    fr_cursor *data = &request->data;
    if (!data->length) {
        fr_request_complete(request, UCS_OK);
        return;
    }
    fr_cursor_expect(data, data->length);
    if (try_fabric(conn, request, key, address, false) ||
        !check_access(request, key, address, data->length, FR_READ) ||
        copy_between_devices(conn, request, key, address, true))
        return;
    if (key->memory && !conn->fenced) {
        fr_cursor_write(data, fr_key_pointer(key, address), data->length);
        fr_request_complete(request, data->status);
        return;
    }
    if (may_copy_across(conn, key) &&
        settle_copy(request, key, get_across(conn, data, key, address)))
        return;

    request->rma_sequence = fr_flush_note_access(conn);
    fr_rma_get_in_frames(conn, request, place_of(key, address + data->offset), FR_SEND_SOON);
}

/* OpenSHMEM neither waits for nor frees an atomic that fetches nothing, so it gets no request. */
static fr_request *carrier_for(fr_request *request)
{
    if (request->data.length)
        return fr_request_name(request) ? request : NULL;
    fr_request *carrier = fr_request_internal(request->pool);
    fr_request_complete(request, carrier ? UCS_OK : UCS_ERR_NO_MEMORY);
    if (carrier)
        carrier->id = 0;
    return carrier;
}

void fr_rma_atomic(fr_conn *conn, fr_request *request, const fr_key *key, uint64_t address,
                   const fr_atomic *atomic)
{
    bool fetches = request->data.length;
    if (!check_access(request, key, address, atomic->size, FR_WRITE | (fetches ? FR_READ : 0)))
        return;
    if (key->memory && !conn->fenced) {
        uint64_t old = fr_atomic_apply(atomic, fr_key_pointer(key, address));
        if (request->data.layout == FR_DEVICE)
            fr_cursor_scatter(&request->data, &old, atomic->size); /* little-endian */
        else if (fetches)
            fr_atomic_store(request->data.base, old, atomic->size);
        fr_request_complete(request, request->data.status);
        return;
    }

    fr_request *carrier = carrier_for(request);
    if (!carrier)
        return;
    carrier->info.length = carrier->data.length;
    carrier->head.atomic = (fr_wire_atomic){.type = FR_FRAME_ATOMIC,
                                            .operation = (uint8_t)atomic->operation,
                                            .size = (uint16_t)atomic->size,
                                            .place = place_of(key, address),
                                            .id = carrier->id,
                                            .operand = atomic->operand,
                                            .replacement = atomic->replacement};
    fr_request_set_frame(carrier, sizeof carrier->head.atomic, NULL, 0,
                         fetches ? fr_conn_await_data : fr_request_finish);
    send_access(conn, carrier, fetches ? FR_SEND_SOON : FR_SEND_NOW);
}
