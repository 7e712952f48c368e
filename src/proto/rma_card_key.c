/* Finding out by which key the target's card knows a region. */
#include "base/log.h"
#include "base/mention.h"
#include "channel/barrier.h"
#include "proto/rma_card.h"

enum {
    MOST_FAILURES = 8 /* in a row, of a key that the target says each time is good */
};

/* The initiator. A question holds its key, which the application may destroy meanwhile. */

/* It ends without an answer if the channel does. */
static void question_ended(void *handle, ucs_status_t status, void *arg)
{
    (void)status;
    fr_channel *channel = fr_request_of(handle)->channel;
    fr_rkey *key = arg;
    if (key->card.asked_on == channel)
        key->card.asked_on = NULL;
    fr_rkey_drop(key);
    fr_barrier_review(channel);
}

bool fr_rma_card_ask_for_key(fr_channel *channel, fr_rkey *key)
{
    if (key->card.asked_on == channel)
        return true;
    fr_request *question = fr_request_internal(&channel->set->requests);
    if (!question || !fr_request_assign_id(question))
        return false;
    key->holders++;
    key->card.asked_on = channel;
    fr_request_on_completion(question, question_ended, key);
    question->flags |= FR_REQUEST_PASSES_BARRIER;
    fr_wire_get head = {
        {.type = FR_FRAME_ASK_KEY}, fr_rma_place(key, key->address), question->id, key->length};
    fr_request_set_frame(question, &head, sizeof head, NULL, 0);
    channel->link->ops->prepare_access(channel->link);
    fr_channel_ask(channel, question, FR_FRAME_KEY, FR_SEND_NOW);
    return true;
}

/* A question that waited for a link to open would hold up a close that need not wait for it. */
void fr_rma_card_adopt_key(fr_ep *ep, fr_rkey *key)
{
    fr_channel *channel = ep->channel;
    key->card.user = ep->worker;
    if (!channel || !channel->link->ops->start_access || channel->link->connecting ||
        !(ep->worker->features & UCP_FEATURE_RMA) || fr_worker_inherited(ep->worker))
        return;
    if (fr_rma_card_has_key(channel, key))
        channel->link->ops->prepare_access(channel->link);
    else
        fr_rma_card_ask_for_key(channel, key);
}

fr_verdict fr_rma_card_on_key(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_key *answer = frame->head;
    fr_request *question = fr_channel_find(channel, answer->id, FR_FRAME_KEY);
    if (!question || (answer->key.worker && answer->key.worker != channel->peer_id))
        return FR_MALFORMED;
    fr_rkey *key = question->user_data;
    key->card.key = answer->key;
    if (!answer->key.worker)
        key->card.refused_by = channel->peer_id;
    fr_channel_claim(question);
    fr_request_finish(question);
    fr_channel_check_idle(channel);
    return FR_TAKEN;
}

void fr_rma_card_doubt_key(fr_channel *channel, fr_rkey *key)
{
    if (!fr_rma_card_has_key(channel, key))
        return;
    key->card.key.worker = 0;
    if (++key->card.failures < MOST_FAILURES)
        return;
    key->card.refused_by = channel->peer_id;
    if (fr_is_first_mention("accesses", "failing"))
        fr_warn("RDMA to a region of the peer at %s keeps failing, so its puts and gets go as "
                "messages; FI_LOG_LEVEL=warn shows libfabric's reason",
                channel->link->peer_name);
}

/* The target */

fr_verdict fr_rma_card_on_ask_key(fr_channel *channel, const fr_arrival *frame)
{
    const fr_wire_get *question = frame->head;
    fr_link *link = channel->link;
    fr_wire_key answer = {{.type = FR_FRAME_KEY}, question->id, {0}};
    fr_region *region = fr_region_hold(channel->set->transports.regions, question->place.region,
                                       question->place.token);
    if (region) {
        if (link->ops->expose && question->place.address == (uintptr_t)region->address &&
            question->length == region->length)
            answer.key = link->ops->expose(link, region);
        fr_region_drop(region);
    }
    fr_channel_post(channel, &answer, sizeof answer);
    return FR_TAKEN;
}
