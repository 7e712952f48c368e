#include "mem/device_cursor.h"

#include <stdlib.h>

#include "base/log.h"

ucs_status_t fr_device_cursor_bind(fr_cursor *cursor, const fr_location *location)
{
    fr_device_pipe *pipe = malloc(sizeof *pipe);
    if (!pipe) {
        fr_cursor_span(cursor, NULL, 0);
        return fr_fail(UCS_ERR_NO_MEMORY, "no memory to describe a device buffer");
    }
    bool vector = cursor->layout == FR_VECTOR;
    *pipe = (fr_device_pipe){.ops = location->device->ops,
                             .location = *location,
                             .whole = {cursor->base, cursor->length},
                             .entry = vector ? cursor->entry : &pipe->whole};
    *cursor = (fr_cursor){.base = vector ? NULL : cursor->base,
                          .length = cursor->length,
                          .layout = FR_DEVICE,
                          .memory_type = (uint8_t)location->type,
                          .pipe = pipe};
    return UCS_OK;
}

/* The driver copies between any two kinds of memory, so one device entry decides for all. */
ucs_status_t fr_device_cursor_detect(fr_cursor *cursor, fr_memory *memory,
                                     ucs_memory_type_t claimed)
{
    if (cursor->layout == FR_GENERIC)
        return UCS_OK;
    const ucp_dt_iov_t whole = {cursor->base, cursor->length};
    const ucp_dt_iov_t *entry = cursor->layout == FR_VECTOR ? cursor->entry : &whole;
    fr_location first = {0};
    /* Every entry is looked at, since that is also what makes the driver order its work on it. */
    for (size_t seen = 0; seen < cursor->length; seen += entry++->length) {
        fr_location location = {0};
        ucs_status_t status =
            entry->length ? fr_memory_locate(memory, entry->buffer, claimed, &location) : UCS_OK;
        if (status != UCS_OK) {
            fr_cursor_span(cursor, NULL, 0);
            return status;
        }
        if (!first.device)
            first = location;
    }
    return first.device ? fr_device_cursor_bind(cursor, &first) : UCS_OK;
}

static bool record(fr_cursor *cursor, ucs_status_t status)
{
    if (cursor->status == UCS_OK)
        cursor->status = status;
    return cursor->status == UCS_OK;
}

static bool have_staging(fr_cursor *cursor, int which)
{
    fr_device_pipe *pipe = cursor->pipe;
    if (!pipe->staging[which] && cursor->status == UCS_OK)
        pipe->staging[which] = pipe->ops->take(&pipe->location);
    return record(cursor, pipe->staging[which] ? UCS_OK : UCS_ERR_IO_ERROR);
}

static bool wait_for(fr_cursor *cursor, int which)
{
    fr_device_pipe *pipe = cursor->pipe;
    return record(cursor,
                  pipe->staging[which] ? pipe->ops->finish(pipe->staging[which], true) : UCS_OK);
}

static void swap_staging(fr_device_pipe *pipe)
{
    fr_staging *first = pipe->staging[0];
    pipe->staging[0] = pipe->staging[1];
    pipe->staging[1] = first;
    pipe->filled[0] = pipe->filled[1];
    pipe->filled[1] = pipe->taken = 0;
}

/* Starts to copy the application's next `length` bytes, to or from a staging buffer. */
static void start_copies(fr_cursor *cursor, fr_staging *buffer, size_t length)
{
    fr_device_pipe *pipe = cursor->pipe;
    for (size_t done = 0, piece; done < length && cursor->status == UCS_OK; done += piece) {
        while (pipe->within == pipe->entry->length) {
            pipe->entry++;
            pipe->within = 0;
        }
        piece = fr_min(length - done, pipe->entry->length - pipe->within);
        char *theirs = (char *)pipe->entry->buffer + pipe->within, *ours = buffer->bytes + done;
        cursor->status = pipe->receiving ? pipe->ops->copy(buffer, theirs, ours, piece)
                                         : pipe->ops->copy(buffer, ours, theirs, piece);
        pipe->within += piece;
    }
    pipe->started += length;
}

void fr_device_cursor_release(fr_cursor *cursor)
{
    fr_device_pipe *pipe = cursor->pipe;
    if (pipe->import.entry) {
        pipe->ops->finish(pipe->staging[0], true);
        pipe->ops->release_import(pipe->staging[0], &pipe->import);
    }
    for (int which = 0; which < 2; which++) {
        if (pipe->staging[which])
            pipe->ops->give(pipe->staging[which]);
        pipe->staging[which] = NULL;
    }
}

/* Sending */

static void read_ahead(fr_cursor *cursor)
{
    fr_device_pipe *pipe = cursor->pipe;
    if (pipe->started == cursor->length || !have_staging(cursor, 1))
        return;
    pipe->filled[1] = fr_min(pipe->staging[1]->size, cursor->length - pipe->started);
    start_copies(cursor, pipe->staging[1], pipe->filled[1]);
}

bool fr_device_cursor_take(fr_cursor *cursor, const void **data, size_t *length)
{
    fr_device_pipe *pipe = cursor->pipe;
    if (pipe->taken == pipe->filled[0]) {
        if (!pipe->filled[1])
            read_ahead(cursor);
        swap_staging(pipe);
        read_ahead(cursor);
        if (!wait_for(cursor, 0))
            return false;
    }
    *length = fr_min(*length, pipe->filled[0] - pipe->taken);
    *data = pipe->staging[0]->bytes + pipe->taken;
    pipe->taken += *length;
    cursor->offset += *length;
    return true;
}

/* Receiving */

void *fr_device_cursor_window(fr_cursor *cursor, size_t *length)
{
    fr_device_pipe *pipe = cursor->pipe;
    pipe->receiving = true;
    if (!have_staging(cursor, 0))
        return NULL;
    *length = fr_min(*length, pipe->staging[0]->size - pipe->filled[0]);
    return pipe->staging[0]->bytes + pipe->filled[0];
}

/* Sends the buffer in use on its way to the device, and makes the other one free to be filled. */
static void turn_over(fr_cursor *cursor)
{
    fr_device_pipe *pipe = cursor->pipe;
    start_copies(cursor, pipe->staging[0], pipe->filled[0]);
    swap_staging(pipe);
    wait_for(cursor, 0);
}

static void deliver(fr_cursor *cursor)
{
    turn_over(cursor);
    wait_for(cursor, 1);
    fr_device_cursor_release(cursor);
}

void fr_device_cursor_write(fr_cursor *cursor, const void *data, size_t length)
{
    fr_device_pipe *pipe = cursor->pipe;
    for (size_t done = 0, piece; done < length; done += piece) {
        piece = length - done;
        char *window = fr_device_cursor_window(cursor, &piece);
        if (!window)
            break;
        if (data)
            memcpy(window, (const char *)data + done, piece);
        pipe->filled[0] += piece;
        if (pipe->filled[0] == pipe->staging[0]->size)
            turn_over(cursor);
    }
    cursor->offset += length;
    if (cursor->offset >= cursor->unit)
        deliver(cursor);
}

void fr_device_cursor_close(fr_cursor *cursor)
{
    if (cursor->pipe->receiving)
        deliver(cursor);
    fr_device_cursor_release(cursor);
    free(cursor->pipe);
}

/* Copies straight between devices */

fr_ipc_obstacle fr_device_cursor_import(fr_cursor *cursor, const fr_import_wish *wish)
{
    fr_device_pipe *pipe = cursor->pipe;
    fr_ipc_obstacle obstacle = {.cause = FR_IPC_IMPORT_FAILED};
    if (have_staging(cursor, 0))
        obstacle = fr_memory_import(&pipe->location, pipe->staging[0], wish, &pipe->import);
    if (obstacle.cause)
        fr_device_cursor_release(cursor);
    return obstacle;
}

ucs_status_t fr_device_cursor_start_copy(fr_cursor *cursor, void *there, size_t length, bool is_get)
{
    fr_device_pipe *pipe = cursor->pipe;
    if (!have_staging(cursor, 0))
        return cursor->status;
    return pipe->ops->copy(pipe->staging[0], is_get ? cursor->base : there,
                           is_get ? there : cursor->base, length);
}

ucs_status_t fr_device_cursor_finish_copy(fr_cursor *cursor, bool wait)
{
    return cursor->pipe->ops->finish(cursor->pipe->staging[0], wait);
}
