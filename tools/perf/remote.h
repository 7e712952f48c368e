/* How one end reaches a ring of the other's. Both lay out their rings alike, so offsets carry over.
 */
#ifndef FERRULE_PERF_REMOTE_H
#define FERRULE_PERF_REMOTE_H

#include "perf/lane.h"

/* In the tests of remote memory and atomics, a lane's `state` is one of these. */
typedef struct {
    uint64_t base, spare;
    ucp_rkey_h key;
} perf_peer_ring;

/* Opens `own`, which must be exposed, to the peer, and returns the ring of the peer's same call. */
perf_peer_ring *perf_peer_ring_open(const perf_lane *lane, const perf_ring *own);
void perf_peer_ring_close(perf_peer_ring *peer);

#endif
