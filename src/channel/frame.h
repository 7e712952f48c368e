/*
 * Every frame that workers exchange. Each begins with one of these heads, little-endian, and
 * some go on with a body. Changing anything here changes FR_WIRE_VERSION.
 *
 * An `id` names a request at the worker that issued it. Addresses are only ever used in the
 * process that they came from, or checked against a region first.
 */
#ifndef FR_CHANNEL_FRAME_H
#define FR_CHANNEL_FRAME_H

#include "mem/memory_ops.h"
#include "transport/link.h"
#include "transport/ofi/fabric.h"

typedef enum {
    FR_FRAME_TAG = 1,   /* tag; the body is the message */
    FR_FRAME_TAG_SYNC,  /* sync; the same, answered by DONE once matched */
    FR_FRAME_TAG_OFFER, /* offer; answered by PULL, or by DONE after a direct copy */
    FR_FRAME_AM,        /* am; the body is the user's header, padded to eight bytes, and the data */
    FR_FRAME_AM_OFFER,  /* offer; the body is the user's header */
    FR_FRAME_STREAM,    /* common; the body is the next bytes of the stream */

    FR_FRAME_PULL,  /* pull; answered by DATA, or by EXPORT */
    FR_FRAME_SHARE, /* share; invites the sender to help with a direct copy */
    FR_FRAME_PIECE, /* piece; the body is the next bytes of a pipelined copy */
    FR_FRAME_DATA,  /* reply; the body is the next bytes of what was asked for */
    FR_FRAME_DONE,  /* reply, with a status; for id zero, the refusal of a put or an atomic */

    FR_FRAME_PUT,       /* put; the body is the data */
    FR_FRAME_DELEGATED, /* delegated; a put that its sender may take back. Empty, it is a probe */
    FR_FRAME_GET,       /* get; answered by DATA, or by DONE if refused */
    FR_FRAME_ATOMIC,    /* atomic; answered like GET, unless its id is zero */
    FR_FRAME_FLUSH,     /* reply; answered by DONE. With id zero it only draws an acknowledgement */

    FR_FRAME_CREDIT,  /* credit; so many bytes of unexpected messages have been received */
    FR_FRAME_WAITING, /* common; the sender cannot go on until the receiver makes room */
    FR_FRAME_RELEASE, /* common; the sender will start nothing more on this link */
    FR_FRAME_MERGE,   /* common; we dialled each other: move to this link */
    FR_FRAME_RESUME,  /* common; what follows comes after the RELEASE on the other link */

    FR_FRAME_EXPORT, /* exported; the body is an fr_export; answered by PULL */

    FR_FRAME_BORROW, /* get; answered by LOAN */
    FR_FRAME_LOAN,   /* loan; also answers an offer. Answered by RETURN, or to an offer by DATA */
    FR_FRAME_RETURN, /* reply; the copy is over */
    FR_FRAME_TYPES,
} fr_frame_type;

enum {
    FR_WIRE_PACKED = 1 << 0,     /* DATA: the body is what one call to pack() gave */
    FR_WIRE_REPLY = 1 << 1,      /* AM: the handler is to be given an endpoint */
    FR_WIRE_MAY_IMPORT = 1 << 2, /* PULL: the buffer is on a device of this host */
    FR_WIRE_COPIED = 1 << 3,     /* PULL: the data has been copied from the export */
    FR_WIRE_WRITES = 1 << 4,     /* BORROW: it is for a put. RETURN: the memory has been written */
    FR_WIRE_BUFFERED = 1 << 5,   /* an offer: its send must finish even if no receive comes */
    FR_WIRE_SYNC = 1 << 6,       /* an offer: its send finishes only once it is matched */
    FR_WIRE_UNMATCHED = 1 << 7,  /* PULL of such an offer: DONE will follow, at the match */
};

/* More flags, for frames that cannot have those with the same values above. */
enum {
    FR_WIRE_PIECES = 1 << 0,  /* an offer: the data can come in PIECE frames. SHARE: send it so */
    FR_WIRE_IN_FLOW = 1 << 2, /* an offer: an earlier one on this link had yet to be taken */
    FR_WIRE_PATIENT = 1 << 3, /* a buffered offer that UCX would not buffer: fetch it late */
};

/* What a WAITING frame waits for. */
enum {
    FR_WAITS_FOR_CREDIT = 1 << 0, /* for its stream */
    FR_WAITS_FOR_OFFERS = 1 << 1, /* a flush or a close does, for all that were made before it */
};

typedef struct {
    uint8_t type;
    uint8_t flags;
    int16_t status;
    uint32_t unused;
} fr_wire_common;

typedef struct {
    fr_wire_common common;
    uint64_t tag;
} fr_wire_tag;

typedef struct {
    fr_wire_common common;
    uint64_t tag;
    uint64_t id;
} fr_wire_sync;

typedef struct {
    fr_wire_common common;
    uint64_t tag; /* or the active message's id */
    uint64_t id;
    uint64_t length;
    uint64_t address; /* zero unless the data lies in one piece, on this host */
} fr_wire_offer;

typedef struct {
    uint8_t type;
    uint8_t flags;
    uint16_t id;
    uint32_t header_length;
} fr_wire_am;

typedef struct {
    fr_wire_common common;
    uint64_t id;
} fr_wire_reply;

typedef struct {
    fr_wire_common common;
    uint64_t id;
    uint64_t reply_id;
} fr_wire_pull;

typedef struct {
    fr_wire_common common;
    uint64_t id;
    uint64_t address;
    uint64_t ticket;
} fr_wire_share;

typedef struct {
    fr_wire_common common;
    uint64_t id;         /* the offer's */
    uint64_t padding[5]; /* so that in a ring the body starts a cache line */
} fr_wire_piece;

typedef struct {
    fr_wire_common common;
    uint64_t id;
    uint64_t address;
} fr_wire_export;

typedef struct {
    fr_wire_common common; /* with a status, a refusal */
    uint64_t id;
    uint64_t loan_id; /* zero if the access must go in frames */
    fr_fabric_place place;
} fr_wire_loan;

/* A place in a region, with the proof that the sender was given its key. */
typedef struct {
    uint64_t region;
    uint64_t token;
    uint64_t address;
} fr_wire_place;

typedef struct {
    fr_wire_common common;
    fr_wire_place place;
} fr_wire_put;

typedef struct {
    uint8_t type;
    uint8_t unused[3];
    uint32_t number;
    fr_wire_place place;
} fr_wire_delegated;

typedef struct {
    fr_wire_common common;
    fr_wire_place place;
    uint64_t id;
    uint64_t length;
} fr_wire_get;

typedef struct {
    uint8_t type;
    uint8_t operation; /* ucp_atomic_op_t */
    uint16_t size;
    uint32_t unused;
    fr_wire_place place;
    uint64_t id;
    uint64_t operand;
    uint64_t replacement; /* for compare-and-swap */
} fr_wire_atomic;

/* Tagged messages and streams have a budget each, so that neither can starve the other. */
typedef enum {
    FR_BUDGET_TAGS,
    FR_BUDGET_STREAM,
    FR_BUDGETS,
} fr_budget;

typedef struct {
    fr_wire_common common;
    uint64_t budget;
    uint64_t bytes;
} fr_wire_credit;

/* What a message counts for beyond its length: about the memory that describes it. */
#define FR_MESSAGE_OVERHEAD 128

/* The longest user's header of an active message. */
#define FR_MAX_AM_HEADER 8128

typedef union {
    fr_wire_common common;
    fr_wire_tag tag;
    fr_wire_sync sync;
    fr_wire_offer offer;
    fr_wire_am am;
    fr_wire_reply reply;
    fr_wire_pull pull;
    fr_wire_share share;
    fr_wire_piece piece;
    fr_wire_export exported;
    fr_wire_loan loan;
    fr_wire_put put;
    fr_wire_delegated delegated;
    fr_wire_get get;
    fr_wire_atomic atomic;
    fr_wire_credit credit;
} fr_wire;

static_assert(sizeof(fr_wire_tag) == 16 && sizeof(fr_wire_am) == 8, "wire format");
static_assert(sizeof(fr_wire_offer) == 40 && sizeof(fr_wire_atomic) == 56, "wire format");
static_assert(sizeof(fr_export) == 104, "wire format");
static_assert(sizeof(fr_wire) <= FR_FIRST_PIECE, "a head must arrive in one piece");

#endif
