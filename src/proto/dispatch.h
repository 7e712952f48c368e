/* Where the protocols are joined to the layers below: every type of frame, and every event. */
#ifndef FR_PROTO_DISPATCH_H
#define FR_PROTO_DISPATCH_H

#include "worker/worker.h"

extern const fr_worker_events fr_protocol_events;

#endif
