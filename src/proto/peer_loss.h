/*
 * Saying that a peer has died, when its death has failed no operation.
 *
 * A tagged receive belongs to the worker, so nothing tells whether the dead peer was to match it. A
 * job would hang without a word. But many healthy programs exit without destroying their workers,
 * so the line is written only once this worker is seen to be waiting for something.
 */
#ifndef FR_PROTO_PEER_LOSS_H
#define FR_PROTO_PEER_LOSS_H

#include "channel/channel.h"

/* The connection has ended without its peer closing it. Returns whether that has been logged. */
bool fr_peer_loss_note(fr_channel *channel);

/* The caller is logging the loss of this connection's peer, which needs no second line. */
void fr_peer_loss_dismiss(const fr_channel *channel);

/* There is a new connection to the peer, so losing it once more would be news. */
void fr_peer_loss_revive(const fr_channel *channel);

#endif
