/* What the two ends of an ofi link exchange. Changing anything here changes FR_WIRE_VERSION. */
#ifndef FR_TRANSPORT_OFI_WIRE_H
#define FR_TRANSPORT_OFI_WIRE_H

#include <assert.h>

#include "transport/ofi/fabric.h"

/*
 * Begins a packet. The rest continues a stream as in framing.h, in which each frame starts in a
 * packet that holds its first piece. A bare header is a knock while
 * the link is opening, and afterwards only brings `bytes_begun`.
 */
typedef struct {
    uint64_t link, key; /* as the receiver's offer gave them */
    uint32_t sequence;
    uint32_t
        packets_begun;    /* how many of the other direction's packets have begun to be delivered */
    uint64_t bytes_begun; /* and how long they are together */
} fr_ofi_header;

typedef enum {
    FR_OFI_ADDRESS = 1, /* the host's comes first; the guest answers with its own, and knocks */
    FR_OFI_PING,        /* the host is still waiting for the knock; answered in kind */
    FR_OFI_USE_FABRIC,  /* the host has heard the knock */
    FR_OFI_USE_TCP,     /* from the host, or from a guest that cannot use the fabric */
    FR_OFI_GOODBYE,     /* the sender has closed the link */
    FR_OFI_FAILURE,     /* in its place, if the link has failed and may have lost packets */
    FR_OFI_QUIESCED,    /* and its copies are over; closing the tether says the same */
    FR_OFI_ASK_COUNT,   /* a receive has failed, which may have been for this link */
    FR_OFI_COUNT,       /* the answer */
} fr_ofi_message_kind;

/* A frame on the tether. */
typedef struct {
    uint32_t kind;
    uint32_t packets; /* a farewell or a count: so many must arrive */
    uint64_t link, key, protocol;
    char name[FR_FABRIC_NAME_SIZE];
} fr_ofi_message;

static_assert(sizeof(fr_ofi_header) == 32 && sizeof(fr_ofi_message) == 160, "wire format");

#endif
