/*
 * A transfer: one copy between a buffer here and a peer's memory, which goes in no frame.
 * fr_link_put() and fr_link_get() make every such copy, each in the first way that applies:
 *
 *   loads and stores        the key has the region mapped                  link.c
 *   device to device        both are this worker's, and on devices         link.c
 *   cross-process copies    the peer is on this host                       shm/direct.c
 *   RDMA writes             the peer has registered its buffer             ofi/rdma.c
 *
 * An RDMA card's accesses to a region are transfers too, which begin with the link's
 * `start_access`.
 *
 * Copies between the devices of two processes need nothing of a link: see proto/ipc.h.
 *
 * A transfer can always be refused, and the protocol then sends the data in frames.
 */
#ifndef FR_TRANSPORT_TRANSFER_H
#define FR_TRANSPORT_TRANSFER_H

#include <sys/uio.h>

#include "mem/device_cursor.h"
#include "mem/rkey.h"

/* A buffer that one end has opened to the other for a single message or access. */
typedef struct {
    uint64_t address;
    uint64_t key;              /* of its registration; or a shared copy's ticket; or zero */
    const fr_export *exported; /* if it is on a device */
    uint64_t asked_at;         /* the peer is known to have been alive after this time */
    uint32_t chunks;           /* that this end has copied; it starts as zero */
} fr_grant;

/* Memory that a link has registered with its hardware. Release it before closing the link. */
typedef struct fr_registration {
    void (*release)(struct fr_registration *registration);
} fr_registration;

typedef struct {
    char *data; /* the buffer here */
    size_t length;
    fr_cursor *device; /* the cursor that it belongs to, if it is on a device */

    uint64_t address; /* the peer's memory, which is opened by exactly one of the next two */
    fr_rkey *rkey;
    fr_grant *grant;

    void *context;                 /* for the event `copied` */
    fr_registration *registration; /* set with FR_TRANSFER_STARTED, for the caller to release */
} fr_transfer;

/* With an `rkey`, fr_link_put() and fr_link_get() end at once, with one of the first three. */
typedef enum {
    FR_TRANSFER_DONE,
    FR_TRANSFER_STALE,   /* the key's region has been unmapped */
    FR_TRANSFER_REFUSED, /* nobody is writing the target buffer, and its content is undefined */
    FR_TRANSFER_AGAIN,   /* a chunk has been copied: call again */
    FR_TRANSFER_WAITING, /* the peer or a device is at work on it: call again */
    FR_TRANSFER_STARTED, /* the link's event `copied` follows, or else its end */
} fr_transfer_result;

/* Several transfers of host memory, to or from one region, that one system call can make. */
typedef struct {
    const struct iovec *here, *there; /* in pairs of equal length */
    unsigned count;
    bool is_get; /* from there to here */
} fr_transfer_list;

/* How many such lists an initiator may have on offer to its target at once. */
#define FR_OFFERS 4

typedef enum {
    FR_OFFER_OPEN,
    FR_OFFER_TAKEN, /* the target is copying, and cannot be stopped */
    FR_OFFER_MADE,
    FR_OFFER_RETURNED, /* the list is the initiator's again, perhaps partly copied */
} fr_offer_state;

/* What the target of a delegated put finds when it comes to it. */
typedef enum {
    FR_CLAIM_MINE, /* make the put, and call `finish_put` without delay */
    FR_CLAIM_MADE, /* the initiator has taken it back */
    FR_CLAIM_WAIT, /* it is doing so now, and later frames must not overtake */
    FR_CLAIM_INVALID,
} fr_claim;

#endif
