/* What the two ends of an ofi link exchange. Changing anything here changes FR_WIRE_VERSION. */
#ifndef FR_TRANSPORT_OFI_WIRE_H
#define FR_TRANSPORT_OFI_WIRE_H

#include <assert.h>

#include "base/settings/settings.h"
#include "transport/ofi/fabric.h"

/*
 * Begins a packet. The rest continues a stream as in framing.h, in which each frame starts in a
 * packet that holds its first piece. A bare header is a probe while the link is opening, and
 * afterwards only reports `bytes_begun`.
 */
typedef struct {
    uint64_t link, key; /* from the receiver's FR_OFI_ADDRESS */
    uint32_t sequence;
    uint32_t packets_begun; /* of the other direction, whose delivery has begun */
    uint64_t bytes_begun;   /* their total length */
} fr_ofi_header;

typedef enum {
    FR_OFI_ADDRESS = 1, /* from the passive end; the active one answers, and sends a probe */
    FR_OFI_PING,        /* the passive end has had no probe yet; answered in kind */
    FR_OFI_USE_FABRIC,  /* the passive end has had the probe */
    FR_OFI_USE_TCP,     /* from the passive end, or an active one that cannot use the fabric */
    FR_OFI_GOODBYE,     /* the sender has closed the link */
    FR_OFI_FAILURE,     /* in place of a goodbye, if the link may have lost packets */
    FR_OFI_QUIESCED,    /* after either: its copies are over. Closing says the same. */
    FR_OFI_ASK_COUNT,   /* a receive has failed, which may have been for this link */
    FR_OFI_COUNT,       /* the answer */
    FR_OFI_ASK_INLET,   /* where are puts and gets to go? */
    FR_OFI_INLET,       /* the answer: a name, which is empty if there is no such place */

    /* From here on, each is an fr_ofi_rail_note: see rails.h. */
    FR_OFI_ASK_RAIL,     /* which of your further cards does the one with this address reach? */
    FR_OFI_RAIL,         /* the answer: its number, or zero; its inlet; its word as the subject */
    FR_OFI_DROP_RAIL,    /* let nothing more arrive at the inlet of this name */
    FR_OFI_RAIL_DROPPED, /* the answer */
    FR_OFI_ASK_KEYS,     /* how do these cards of yours know the subject? */
    FR_OFI_KEYS,         /* the answer: a place for each that does */
} fr_ofi_message_kind;

/* A control message: a frame on the control connection. */
typedef struct {
    uint32_t kind;
    uint32_t packets; /* in a goodbye, a failure or a count: how many must arrive */
    uint64_t link, key;
    uint64_t protocol; /* in an address; and in FR_OFI_USE_TCP, if the sender's fabric is open */
    char name[FR_FABRIC_NAME_SIZE];
} fr_ofi_message;

/* A region's id and token; or the address and key of a grant, or of a rail's word. */
typedef struct {
    uint64_t name, proof, length;
} fr_ofi_subject;

typedef struct {
    uint32_t kind;
    uint8_t rail, peer_rail; /* of the end that asks, and of the one that answers */
    uint8_t rails;           /* a bit for each of the latter's */
    uint8_t of_region;
    fr_ofi_subject subject;
    union {
        char name[FR_FABRIC_NAME_SIZE];
        struct sockaddr_storage address;
        fr_fabric_place places[FR_MAX_RAILS];
    };
} fr_ofi_rail_note;

static_assert(sizeof(fr_ofi_header) == 32 && sizeof(fr_ofi_message) == 160 &&
                  sizeof(fr_ofi_rail_note) == sizeof(fr_ofi_message),
              "wire format");

#endif
