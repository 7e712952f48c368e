#include "proto/rendezvous_export.h"

#include <unistd.h>

#include "mem/device_cursor.h"

bool fr_gpu_share_is_possible(const fr_channel *channel, const fr_request *request)
{
    return fr_cursor_device(&request->data) && !request->data.offset && channel->link->caps.local &&
           fr_memory_may_share(fr_cursor_device(&request->data));
}

/* A process cannot import its own allocations, and has no need to. */
static bool within_process(const fr_channel *channel)
{
    return fr_direct_pid(channel->link) == getpid();
}

/* The sender */

bool fr_gpu_share_answer(fr_channel *channel, fr_request *request, uint8_t pull_flags)
{
    const fr_cursor *data = &request->data;
    if (!fr_gpu_share_is_possible(channel, request))
        return false;
    fr_device_pipe *pipe = data->pipe;
    if (pull_flags & FR_WIRE_COPIED) {
        request->head.reply = (fr_wire_reply){{.type = FR_FRAME_DATA}, request->peer_id};
        fr_request_set_frame(request, sizeof request->head.reply, NULL, 0, fr_request_finish);
    } else if (within_process(channel) ||
               fr_memory_export(&pipe->location, data->base, data->length, &pipe->exported)) {
        request->head.exported =
            (fr_wire_export){{.type = FR_FRAME_EXPORT}, request->peer_id, (uintptr_t)data->base};
        fr_request_set_frame(request, sizeof request->head.exported, &pipe->exported,
                             sizeof pipe->exported, fr_channel_await_taker);
    } else {
        return false;
    }
    fr_channel_submit(channel, request, FR_SEND_NOW);
    return true;
}

/* The receiver. Its request's head is still that of the first PULL. */

static void pull_again(fr_channel *channel, fr_request *request, bool copied)
{
    fr_device_cursor_release(&request->data);
    request->data.offset = copied ? request->info.length : 0;
    request->head.pull.common.flags = copied ? FR_WIRE_COPIED : 0;
    fr_request_set_frame(request, sizeof request->head.pull, NULL, 0, fr_channel_await_data);
    fr_channel_submit(channel, request, FR_SEND_NOW);
}

/* A worker does not sleep while a request has a step, so this needs no wake-up. */
static fr_step await_copy(fr_request *request)
{
    ucs_status_t status = fr_device_cursor_finish_copy(&request->data, false);
    if (status == UCS_INPROGRESS)
        return FR_STEP_WAITING;
    fr_list_remove(&request->node);
    pull_again(request->channel, request, status == UCS_OK);
    return FR_STEP_FINISHED;
}

static bool start_copy(fr_channel *channel, fr_request *request)
{
    const fr_device_pipe *pipe = request->data.pipe;
    const fr_export *exported = within_process(channel) ? NULL : &pipe->exported;
    if (exported) {
        channel->exporter = exported->exporter;
        channel->importer = pipe->ops;
    } else if (fr_memory_detect((void *)pipe->exported_address).type == UCS_MEMORY_TYPE_HOST) {
        return false;
    }
    return fr_device_cursor_start_copy(&request->data, exported, pipe->exported_address,
                                       request->info.length, true) == UCS_OK;
}

/* An import outlives the sender's buffer. Within a process nothing does, so the copy ends here. */
static void export_received(fr_channel *channel, void *target, ucs_status_t status)
{
    fr_request *request = target;
    fr_cursor *data = &request->data;
    if (status != UCS_OK) {
        fr_request_complete(request, status);
        return;
    }
    if (!start_copy(channel, request))
        pull_again(channel, request, false);
    else if (within_process(channel))
        pull_again(channel, request, fr_device_cursor_finish_copy(data, true) == UCS_OK);
    else
        fr_channel_work(channel, request, await_copy);
}

fr_verdict fr_gpu_share_on_export(fr_channel *channel, const fr_wire *head, const fr_body *body)
{
    fr_request *request = fr_channel_find(channel, head->exported.id);
    if (!request || request->awaits != FR_AWAITS_DATA ||
        request->head.common.type != FR_FRAME_PULL ||
        request->head.common.flags != FR_WIRE_MAY_IMPORT || request->data.offset ||
        body->total != sizeof(fr_export))
        return FR_MALFORMED;
    fr_channel_claim(request);
    request->data.pipe->exported_address = head->exported.address;
    fr_channel_receive_into(channel, body, &request->data.pipe->exported, export_received, request);
    return FR_TAKEN;
}
