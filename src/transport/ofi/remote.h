/*
 * Copying straight to and from a peer's memory, by the fabric's own reads and writes.
 *
 * Neither a provider nor a peer can be stopped in mid-copy. So memory that was pinned may be handed
 * back only when its copy has finished, or when fr_remote_in_use() says so of a withdrawn link.
 */
#ifndef FR_TRANSPORT_OFI_REMOTE_H
#define FR_TRANSPORT_OFI_REMOTE_H

#include "transport/link.h"
#include "transport/ofi/fabric.h"

typedef struct fr_pin fr_pin;

typedef struct {
    void *data;
    size_t length;
    int device; /* or FR_HOST_MEMORY */
} fr_remote_span;

/* False if pinning such memory is sure to fail. Accepts any link, and an empty span. */
bool fr_remote_accepts(const fr_link *link, fr_remote_span span);

/* Lets the peer copy from or to the memory. Null if it cannot be pinned. */
fr_pin *fr_remote_lend(fr_link *link, fr_remote_span span, bool peer_writes,
                       fr_fabric_place *place);

/*
 * Starts a copy to or from memory that the peer has lent. It leads to the event `copied`, with
 * `context`, or else to the link's end. Null as above.
 */
fr_pin *fr_remote_copy(fr_link *link, fr_remote_span span, bool writes, fr_fabric_place place,
                       void *context);

/* Must come before the link is closed. */
void fr_remote_unpin(fr_pin *pin);

/* Both accept any link. After the first, the link starts nothing and tells the peer to stop. */
void fr_remote_withdraw(fr_link *link);
bool fr_remote_in_use(fr_link *link);

#endif
