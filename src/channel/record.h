/*
 * A channel's record on the worker's board: who the peer is, how it is reached, and what has
 * passed.
 *
 * Counts go straight to the board, so that they are right even if the process stops the next
 * moment. A channel that could have no record counts into its set's `unrecorded`, and so needs no
 * test.
 */
#ifndef FR_CHANNEL_RECORD_H
#define FR_CHANNEL_RECORD_H

#include "channel/channel.h"

FR_INLINE void fr_record_count(const fr_channel *channel, ferrule_board_way_t way, size_t bytes)
{
    ferrule_board_count_t *counted = &channel->traffic->ways[way];
    counted->count++;
    __asm__("" : "+m"(*counted)); /* gcc would make one vector addition, at twice the cost */
    counted->bytes += bytes;
}

/* For a long message, which was counted without its bytes when its offer arrived. */
static inline void fr_record_count_fetch(const fr_channel *channel, size_t bytes)
{
    channel->traffic->ways[FERRULE_BOARD_RECEIVED].bytes += bytes;
}

/* The channel has its first link, or has learnt who its peer is. */
void fr_record_introduce(fr_channel *channel, const fr_identity *peer);

/* Shows how the link stands, and whether anything has moved. Returns the record, or null. */
ferrule_board_peer_t *fr_record_update(fr_channel *channel, uint64_t now);

/* The arguments are those of the channel's end. */
void fr_record_end(fr_channel *channel, ucs_status_t status, const char *cause, bool lossy);

/* Its index, or FERRULE_BOARD_NO_PEER if it has none or has ended and lost it to another peer. */
uint32_t fr_record_index(const fr_channel *channel);

#endif
