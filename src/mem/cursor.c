#include "mem/cursor.h"

#include <stdlib.h>

#include "base/log.h"
#include "mem/device_cursor.h"

#define STAGE_SIZE (256 * FR_KIB)
#define SEND_IN_PLACE_FROM (8 * FR_KIB) /* a shorter vector entry is not worth its own frame */

static ucs_status_t measure_vector(const ucp_dt_iov_t *entries, size_t count, size_t *length)
{
    if (count && !entries)
        return fr_fail(UCS_ERR_INVALID_PARAM, "a vector of %zu entries is a null pointer", count);
    for (size_t i = 0; i < count; i++) {
        if (entries[i].length && !entries[i].buffer)
            return fr_fail(UCS_ERR_INVALID_PARAM, "vector entry %zu has a length but no buffer", i);
        if (__builtin_add_overflow(*length, entries[i].length, length) || *length > PTRDIFF_MAX)
            return fr_fail(UCS_ERR_INVALID_PARAM, "a vector's lengths add up to more than exists");
    }
    return UCS_OK;
}

static ucs_status_t open_contiguous(fr_cursor *cursor, const void *buffer, size_t count,
                                    size_t element)
{
    size_t length;
    if (__builtin_mul_overflow(count, element, &length) || length > PTRDIFF_MAX)
        return fr_fail(UCS_ERR_INVALID_PARAM, "%zu elements of %zu bytes are more than exists",
                       count, element);
    if (length && !buffer)
        return fr_fail(UCS_ERR_INVALID_PARAM, "a buffer of %zu bytes is a null pointer", length);
    fr_cursor_span(cursor, buffer, length);
    return UCS_OK;
}

static ucs_status_t open_generic(fr_cursor *cursor, const void *buffer, size_t count,
                                 const fr_generic_type *type, bool receiving)
{
    if (!type || (receiving ? !type->ops.start_unpack || !type->ops.unpack
                            : !type->ops.start_pack || !type->ops.pack))
        return fr_fail(UCS_ERR_INVALID_PARAM, "the generic datatype has no functions to %s",
                       receiving ? "unpack" : "pack");
    void *state = receiving ? type->ops.start_unpack(type->context, (void *)buffer, count)
                            : type->ops.start_pack(type->context, buffer, count);
    *cursor = (fr_cursor){
        .length = type->ops.packed_size(state), .layout = FR_GENERIC, .type = type, .state = state};
    return UCS_OK;
}

ucs_status_t fr_cursor_open(fr_cursor *cursor, const void *buffer, size_t count,
                            ucp_datatype_t datatype, bool receiving)
{
    fr_cursor_span(cursor, NULL, 0);
    switch (datatype & UCP_DATATYPE_CLASS_MASK) {
    case UCP_DATATYPE_CONTIG:
        return open_contiguous(cursor, buffer, count, datatype >> UCP_DATATYPE_SHIFT);
    case UCP_DATATYPE_GENERIC:
        return open_generic(cursor, buffer, count, fr_generic_type_of(datatype), receiving);
    case UCP_DATATYPE_IOV: {
        const ucp_dt_iov_t *entries = buffer;
        size_t length = 0;
        ucs_status_t status = measure_vector(entries, count, &length);
        if (status == UCS_OK && count == 1)
            fr_cursor_span(cursor, entries->buffer, length);
        else if (status == UCS_OK)
            *cursor = (fr_cursor){.length = length, .layout = FR_VECTOR, .entry = entries};
        return status;
    }
    default:
        return fr_fail(UCS_ERR_INVALID_PARAM,
                       "datatype 0x%lx is not contiguous, a vector or generic", datatype);
    }
}

void fr_cursor_close(fr_cursor *cursor)
{
    fr_layout layout = cursor->layout;
    if (layout == FR_DEVICE)
        fr_device_cursor_close(cursor);
    cursor->layout = FR_CONTIGUOUS;
    if (layout != FR_CONTIGUOUS)
        free(cursor->stage);
    if (layout == FR_GENERIC && cursor->type->ops.finish)
        cursor->type->ops.finish(cursor->state); /* which may destroy the type */
}

static bool new_stage(fr_cursor *cursor, size_t size)
{
    free(cursor->stage);
    cursor->stage = malloc(fr_max(size, 1));
    if (!cursor->stage)
        cursor->status = fr_fail(UCS_ERR_NO_MEMORY, "no memory to stage %zu bytes", size);
    return cursor->stage;
}

/* Vectors. Each function needs at least one byte to be left. */

static char *vector_here(fr_cursor *cursor, size_t *length)
{
    while (cursor->within == cursor->entry->length) {
        cursor->entry++;
        cursor->within = 0;
    }
    *length = fr_min(*length, cursor->entry->length - cursor->within);
    return (char *)cursor->entry->buffer + cursor->within;
}

static char *vector_step(fr_cursor *cursor, size_t *length)
{
    char *here = vector_here(cursor, length);
    cursor->within += *length;
    cursor->offset += *length;
    return here;
}

/* Sending */

/* Fills the stage with up to `length` bytes, and returns how many. Zero is a failure. */
static size_t pack(fr_cursor *cursor, char *to, size_t length)
{
    if (cursor->layout == FR_VECTOR) {
        for (size_t done = 0, piece; done < length; done += piece) {
            piece = length - done;
            const char *from = vector_step(cursor, &piece);
            fr_copy(to + done, from, piece);
        }
        return length;
    }
    if (cursor->layout == FR_DEVICE) {
        const void *from;
        if (!fr_device_cursor_take(cursor, &from, &length))
            return 0;
        fr_copy(to, from, length);
        if (!fr_cursor_left(cursor))
            fr_device_cursor_release(cursor); /* pinned memory is too scarce to wait in a queue */
        return length;
    }
    size_t packed = cursor->type->ops.pack(cursor->state, cursor->offset, to, length);
    if (packed == 0 || packed > length) {
        cursor->status = fr_fail(UCS_ERR_INVALID_PARAM,
                                 "a generic datatype packed %zu bytes when offered %zu at offset "
                                 "%zu of %zu",
                                 packed, length, cursor->offset, cursor->length);
        return 0;
    }
    cursor->offset += packed;
    return packed;
}

bool fr_cursor_take_all(fr_cursor *cursor, const void **data)
{
    size_t length = fr_cursor_left(cursor);
    if (cursor->layout == FR_CONTIGUOUS || !length) {
        *data = length ? cursor->base + cursor->offset : NULL;
        cursor->offset += length;
        return true;
    }
    if (!new_stage(cursor, length))
        return false;
    while (fr_cursor_left(cursor)) {
        if (!pack(cursor, cursor->stage + length - fr_cursor_left(cursor), fr_cursor_left(cursor)))
            return false;
    }
    *data = cursor->stage;
    return true;
}

bool fr_cursor_take_some(fr_cursor *cursor, const void **data, size_t *length)
{
    *length = fr_min(*length, fr_cursor_left(cursor));
    if (cursor->layout == FR_CONTIGUOUS) {
        *data = cursor->base + cursor->offset;
        cursor->offset += *length;
        return true;
    }
    if (cursor->layout == FR_DEVICE)
        return fr_device_cursor_take(cursor, data, length);
    if (cursor->layout == FR_VECTOR) {
        size_t in_place = *length;
        vector_here(cursor, &in_place);
        if (in_place == *length || in_place >= SEND_IN_PLACE_FROM) {
            *data = vector_step(cursor, length);
            return true;
        }
    }
    if (!cursor->stage && !new_stage(cursor, fr_min(fr_cursor_left(cursor), STAGE_SIZE)))
        return false;
    *data = cursor->stage;
    *length = pack(cursor, cursor->stage, fr_min(*length, STAGE_SIZE));
    return *length != 0;
}

/* Receiving */

static void unpack(fr_cursor *cursor, size_t offset, const void *data, size_t length)
{
    if (cursor->status == UCS_OK)
        cursor->status = cursor->type->ops.unpack(cursor->state, offset, data, length);
    if (cursor->status > UCS_OK) /* as a request's status, it would mean that it never ends */
        cursor->status =
            fr_fail(UCS_ERR_INVALID_PARAM, "a generic datatype's unpack returned UCS_INPROGRESS");
}

static char *generic_window(fr_cursor *cursor)
{
    if (cursor->status != UCS_OK || (!cursor->stage && !new_stage(cursor, cursor->unit)))
        return NULL;
    return cursor->stage + cursor->within;
}

static void collect(fr_cursor *cursor, const void *data, size_t length)
{
    if (data && !cursor->stage && length >= cursor->unit) {
        unpack(cursor, cursor->offset, data, length);
        cursor->offset += length;
        return;
    }
    char *window = generic_window(cursor);
    if (window && data)
        fr_copy(window, data, length);
    cursor->offset += length;
    cursor->within += length;
    if (cursor->within >= cursor->unit) {
        unpack(cursor, cursor->offset - cursor->within, cursor->stage, cursor->within);
        free(cursor->stage);
        cursor->stage = NULL;
        cursor->within = 0;
    }
}

void fr_cursor_scatter(fr_cursor *cursor, const void *data, size_t length)
{
    if (cursor->layout == FR_GENERIC) {
        if (length)
            collect(cursor, data, length);
        return;
    }
    if (cursor->layout == FR_DEVICE) {
        fr_device_cursor_write(cursor, data, length);
        return;
    }
    for (size_t done = 0, piece; done < length; done += piece) {
        piece = length - done;
        char *to = vector_step(cursor, &piece);
        if (data)
            fr_copy(to, (const char *)data + done, piece);
    }
}

void *fr_cursor_window(fr_cursor *cursor, size_t *length)
{
    if (cursor->layout == FR_CONTIGUOUS)
        return cursor->base + cursor->offset;
    if (cursor->layout == FR_DEVICE)
        return fr_device_cursor_window(cursor, length);
    return cursor->layout == FR_VECTOR ? vector_here(cursor, length) : generic_window(cursor);
}
