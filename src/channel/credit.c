#include "channel/credit.h"

void fr_credit_enqueue(fr_channel *channel, fr_request *request, void (*start)(fr_request *))
{
    if (!fr_channel_adopt(channel, request))
        return;
    request->next = start;
    fr_list_append(&channel->credit.queue, &request->node);
    fr_credit_resume(channel);
}

static void ask_for_credit(fr_channel *channel)
{
    if (channel->credit.asked)
        return;
    channel->credit.asked = true;
    const fr_wire_common waiting = {.type = FR_FRAME_WAITING, .flags = FR_WAITS_FOR_CREDIT};
    fr_channel_post(channel, &waiting, sizeof waiting);
}

/* Only stream sends, which are the ones with data, need credit. The last may overdraw it. */
void fr_credit_resume(fr_channel *channel)
{
    while (!fr_list_empty(&channel->credit.queue) && !channel->credit.front_is_sending &&
           channel->status == UCS_OK) {
        fr_request *request = fr_request_at(channel->credit.queue.next);
        if (channel->credit.left[FR_BUDGET_STREAM] <= 0 && fr_cursor_left(&request->data)) {
            ask_for_credit(channel);
            break;
        }
        fr_list_remove(&request->node);
        request->next(request);
    }
}

fr_verdict fr_credit_on_credit(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_credit *credit = frame->head;
    if (credit->budget >= FR_BUDGETS || credit->bytes > INT64_MAX / 4 ||
        channel->credit.left[credit->budget] > INT64_MAX / 2)
        return FR_MALFORMED;
    channel->credit.left[credit->budget] += (int64_t)credit->bytes;
    channel->credit.asked &= credit->budget != FR_BUDGET_STREAM;
    fr_credit_resume(channel);
    fr_channel_check_idle(channel);
    return FR_TAKEN;
}

void fr_credit_send(fr_channel *channel, fr_budget budget, int64_t bytes)
{
    fr_wire_credit credit = {{.type = FR_FRAME_CREDIT}, budget, (uint64_t)bytes};
    channel->credit.owed[budget] -= bytes;
    if (budget == FR_BUDGET_STREAM) /* the sender will ask again if this is not enough */
        channel->credit.peer_waits &= (uint8_t)~FR_WAITS_FOR_CREDIT;
    fr_channel_post(channel, &credit, sizeof credit);
}
