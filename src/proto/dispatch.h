/* Where arriving frames are checked for shape and handed to their protocols. */
#ifndef FR_PROTO_DISPATCH_H
#define FR_PROTO_DISPATCH_H

#include "transport/link.h"

extern const fr_link_events fr_protocol_events;

#endif
