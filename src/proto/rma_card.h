/*
 * Puts and gets that an RDMA card makes, straight to and from the target's region.
 *
 * An access needs the card's key for the region. A packed key carries that if its owner had opened
 * the fabric by then. Otherwise the initiator asks for it, once.
 *
 * Many accesses are under way at a time, and channel/barrier.h keeps frames in order with them. One
 * waits if it could overtake another that touches the same bytes, or that came before a fence; and
 * until the target has confirmed those that went as frames.
 *
 * A card does not say why an access has failed, and one with a stale key may take others with it.
 * So whatever fails goes again as a frame, and the target gives the verdict.
 */
#ifndef FR_PROTO_RMA_CARD_H
#define FR_PROTO_RMA_CARD_H

#include "proto/rma.h"

enum {
    FR_FRAME_ASK_KEY = 18, /* an fr_wire_get of the whole region, answered by KEY */
    FR_FRAME_KEY = 37,
};

typedef struct {
    fr_wire_common common;
    uint64_t id;
    fr_card_key key; /* empty if the accesses must go as frames */
} fr_wire_key;

/* A channel's part. The counts are of the requests in its `accessing`. */
typedef struct {
    uint8_t started, gets, unfinished, failed;
} fr_card_accesses;

/* The initiator: rma_card.c */

/* Takes a checked access, unless it is sure to go as frames. The link must have `start_access`. */
bool fr_rma_card_take(fr_channel *channel, fr_request *request, fr_rkey *key, uint64_t address,
                      bool is_get);

/* The link's event `accessed`. */
void fr_rma_card_accessed(void *owner, void *context, bool made);

/* Keys: rma_card_key.c */

/* For a key that has just been unpacked: gets ready for its first access, if the link is open. */
void fr_rma_card_adopt_key(fr_ep *ep, fr_rkey *key);

static inline bool fr_rma_card_has_key(const fr_channel *channel, const fr_rkey *key)
{
    return key->card.key.worker && key->card.key.worker == channel->peer_id;
}

/* Whether there will be none. */
static inline bool fr_rma_card_is_refused(const fr_channel *channel, const fr_rkey *key)
{
    return key->card.refused_by && key->card.refused_by == channel->peer_id;
}

/* Asks for the card's key unless that has been done. Returns false for lack of memory. */
bool fr_rma_card_ask_for_key(fr_channel *channel, fr_rkey *key);

/* An access with this key has failed, so the next one asks whether it is still good. */
void fr_rma_card_doubt_key(fr_channel *channel, fr_rkey *key);

fr_verdict fr_rma_card_on_ask_key(fr_channel *channel, const fr_arrival *frame);
fr_verdict fr_rma_card_on_key(fr_channel *channel, const fr_arrival *frame);

#endif
