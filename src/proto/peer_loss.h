/*
 * Logging the loss of a peer: once, and only when something may depend on it.
 *
 * A loss that fails an operation is logged at once. But a tagged receive belongs to the worker, so
 * nothing tells whether the dead peer was to match it, and a job could hang without a word. Many
 * healthy programs exit without destroying their workers, though. So such a loss is logged only
 * once this worker is seen to be waiting for something.
 */
#ifndef FR_PROTO_PEER_LOSS_H
#define FR_PROTO_PEER_LOSS_H

#include "channel/channel.h"

/* A worker's part: the loss that has yet to be logged, while the timer runs. */
typedef struct {
    fr_timer timer;
    uint64_t peer_id; /* kept afterwards, so that one peer gets one line */
    unsigned others;  /* that have died since */
    unsigned probes;  /* the matcher's `failed_probes` at the time */
    char name[FR_PEER_NAME_SIZE];
} fr_peer_loss;

/* The channel event `report_end`. */
bool fr_peer_loss_report(fr_channel *channel, ucs_status_t status, const char *cause, bool lossy);

/* For a receive that fails because the peer left earlier, when that seemed to harm nothing. */
void fr_peer_loss_report_late(fr_channel *channel);

/* There is a new channel to the peer, so losing it once more would be news. */
void fr_peer_loss_revive(const fr_channel *channel);

#endif
