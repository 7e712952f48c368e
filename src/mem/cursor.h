/*
 * The one way to an application's data, whatever its datatype.
 *
 * Transports only ever see plain memory: a cursor points into the user's buffer where it can,
 * and into a staging buffer of its own where it cannot.
 */
#ifndef FR_MEM_CURSOR_H
#define FR_MEM_CURSOR_H

#include <stdbool.h>
#include <ucp/api/ucp.h>

#include "base/copy.h"

/* What a generic ucp_datatype_t points to, in all but its low three bits. */
typedef struct {
    ucp_generic_dt_ops_t ops;
    void *context;
} fr_generic_type;

typedef enum {
    FR_CONTIGUOUS,
    FR_VECTOR,
    FR_GENERIC,
    FR_DEVICE, /* see device_cursor.h */
} fr_layout;

typedef struct {
    char *base; /* if contiguous, on the host or a device */
    size_t length;
    size_t offset;
    uint8_t layout;
    uint8_t memory_type; /* outlasts closing */
    ucs_status_t status; /* the first failure to pack or unpack */

    /* The rest means nothing if contiguous. */
    union {
        const ucp_dt_iov_t *entry; /* the current one */
        const fr_generic_type *type;
        struct fr_device_pipe *pipe;
    };
    void *state;
    char *stage;
    size_t within; /* the current entry, or the unit being collected in `stage` */
    size_t unit;   /* for a device, the offset at which the unit ends */
} fr_cursor;

FR_INLINE bool fr_datatype_is_contiguous(ucp_datatype_t datatype)
{
    return (datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_CONTIG;
}

static inline fr_generic_type *fr_generic_type_of(ucp_datatype_t datatype)
{
    return (fr_generic_type *)(datatype & ~(ucp_datatype_t)UCP_DATATYPE_CLASS_MASK);
}

FR_INLINE void fr_cursor_span(fr_cursor *cursor, const void *base, size_t length)
{
    cursor->base = (char *)base;
    cursor->length = length;
    cursor->offset = 0;
    cursor->layout = FR_CONTIGUOUS;
    cursor->memory_type = UCS_MEMORY_TYPE_HOST;
    cursor->status = UCS_OK;
}

/* A cursor that failed to open is empty, and needs no closing. Failures are logged. */
ucs_status_t fr_cursor_open(fr_cursor *cursor, const void *buffer, size_t count,
                            ucp_datatype_t datatype, bool receiving);

/*
 * Needed only if not contiguous. Calls a generic type's `finish`, or waits until a device has let
 * go of the buffer. Harmless to repeat.
 */
void fr_cursor_close(fr_cursor *cursor);

static inline size_t fr_cursor_left(const fr_cursor *cursor)
{
    return cursor->length - cursor->offset;
}

/*
 * Sending. Both move past some bytes and return them in one piece, valid until the next call.
 * They return false, with `status` set, on failure.
 */

/* All that is left. */
bool fr_cursor_take_all(fr_cursor *cursor, const void **data);

/* At least one byte and at most `*length`, whichever is cheapest. */
bool fr_cursor_take_some(fr_cursor *cursor, const void **data, size_t *length);

/* Receiving. */

/*
 * Announces that the next `length` bytes belong together. A generic type gets them in one call,
 * because some cannot unpack part of an element. A device is waited for only after the last.
 */
FR_INLINE void fr_cursor_expect(fr_cursor *cursor, size_t length)
{
    if (cursor->layout == FR_GENERIC)
        cursor->unit = length;
    else if (cursor->layout == FR_DEVICE)
        cursor->unit = cursor->offset + fr_min(length, fr_cursor_left(cursor));
}

void fr_cursor_scatter(fr_cursor *cursor, const void *data, size_t length);

/* The caller has checked that they fit. Null `data` means that they are in the window already. */
FR_INLINE void fr_cursor_write(fr_cursor *cursor, const void *data, size_t length)
{
    if (fr_unlikely(cursor->layout != FR_CONTIGUOUS)) {
        fr_cursor_scatter(cursor, data, length);
        return;
    }
    if (data && length)
        fr_copy(cursor->base + cursor->offset, data, length);
    cursor->offset += length;
}

/* Where the next bytes belong, or null. Lowers `*length` to how many fit there. */
void *fr_cursor_window(fr_cursor *cursor, size_t *length);

#endif
