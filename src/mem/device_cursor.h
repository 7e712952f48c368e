/*
 * The cursor's case for device memory, contiguous or a vector.
 *
 * Data passes through two host buffers by turns, so that the device copies one while the link
 * works on the other. A call waits only for the copy that it cannot do without, which is short.
 * No request therefore ever waits for the device alone, and a sleeping worker misses nothing.
 */
#ifndef FR_MEM_DEVICE_CURSOR_H
#define FR_MEM_DEVICE_CURSOR_H

#include "mem/cursor.h"
#include "mem/memory.h"

/* A transfer of up to this many bytes gains nothing from being cut up. */
#define FR_DEVICE_PIECE (256 * FR_KIB)

typedef struct fr_device_pipe {
    const fr_memory_ops *ops;
    fr_location location;
    ucp_dt_iov_t whole;        /* the only entry, if contiguous */
    const ucp_dt_iov_t *entry; /* with `within`: where the next copy starts */
    size_t within;
    size_t started;         /* bytes whose copies have been started */
    fr_staging *staging[2]; /* the one in use, then the one that the device may be working on */
    size_t filled[2];
    size_t taken; /* of the first, by a sender */
    bool receiving;
    fr_export exported; /* in a rendezvous: the sender's allocation */
    fr_import import;   /* which goes with the first staging buffer */
} fr_device_pipe;

/* Makes a cursor that was just opened reach its data by the device's copies, if it has to. */
ucs_status_t fr_device_cursor_detect(fr_cursor *cursor, fr_memory *memory,
                                     ucs_memory_type_t claimed);

/* The same for memory whose location is known. A failure leaves the cursor empty. */
ucs_status_t fr_device_cursor_bind(fr_cursor *cursor, const fr_location *location);

/* The location of the data if it is device memory in one piece, which is at `base`; or null. */
static inline const fr_location *fr_cursor_device(const fr_cursor *cursor)
{
    return cursor->layout == FR_DEVICE && cursor->base ? &cursor->pipe->location : NULL;
}

/* For cursor.c. Closing delivers what was written, unless `status` is set, and waits. */
bool fr_device_cursor_take(fr_cursor *cursor, const void **data, size_t *length);
void fr_device_cursor_write(fr_cursor *cursor, const void *data, size_t length);
void *fr_device_cursor_window(fr_cursor *cursor, size_t *length);
void fr_device_cursor_close(fr_cursor *cursor);

/* Waits for the copies under way, and gives back the host buffers and any import. */
void fr_device_cursor_release(fr_cursor *cursor);

/* Copies between an untouched cursor in one piece and other device memory, with no staging */

/* Maps a peer's memory, at `pipe->import`, until the cursor is released. */
fr_ipc_obstacle fr_device_cursor_import(fr_cursor *cursor, const fr_import_wish *wish);

ucs_status_t fr_device_cursor_start_copy(fr_cursor *cursor, void *there, size_t length,
                                         bool is_get);
ucs_status_t fr_device_cursor_finish_copy(fr_cursor *cursor, bool wait);

#endif
