/*
 * What all frames have in common, and the frames that the channel itself handles.
 *
 * A frame is a head of fixed length, little-endian, and perhaps a body. Each protocol defines its
 * own types and heads in its header, and proto/dispatch.c lists them all; two types with one number
 * do not compile there. Changing any of them changes FR_WIRE_VERSION.
 *
 * An `id` names a request at the worker that issued it. An address is only ever used in the process
 * that it came from, or checked against a region first.
 */
#ifndef FR_CHANNEL_FRAME_H
#define FR_CHANNEL_FRAME_H

#include "transport/link.h"

/* Types from here up answer something that the peer began, and so are not held up by a barrier. */
#define FR_FIRST_REPLY 32
#define FR_FRAME_TYPES 64

/* The heads of FLUSH, DATA and FIN are an fr_wire_id. */
enum {
    FR_FRAME_FLUSH = 1,   /* answered by FIN. With id zero it only draws TCP's acknowledgement */
    FR_FRAME_WAITING = 2, /* the sender cannot go on until the receiver makes room */
    FR_FRAME_DATA = 32,   /* the body is the next bytes of what was asked for */
    FR_FRAME_FIN = 33,    /* has a status; for id zero, the refusal of a put or an atomic */
    FR_FRAME_CREDIT = 34, /* so many bytes of unexpected messages have been received */
};

/* The flags of DATA and of WAITING. */
enum {
    FR_DATA_PACKED = 1 << 0, /* the body is what one call to a datatype's pack() gave */
    FR_DATA_PLACED = 1 << 1, /* there is no body: the data has been put into the granted buffer */

    FR_WAITS_FOR_CREDIT = 1 << 0, /* for its stream */
    FR_WAITS_FOR_SENDS = 1 << 1,  /* a flush waits for every rendezvous that was begun before it */
};

/* The start of every head, though some give its last seven bytes other meanings. */
typedef struct {
    uint8_t type;
    uint8_t flags;
    int16_t status;
    uint32_t unused;
} fr_wire_common;

typedef struct {
    fr_wire_common common;
    uint64_t id;
} fr_wire_id;

typedef struct {
    fr_wire_common common;
    uint64_t budget;
    uint64_t bytes;
} fr_wire_credit;

/* Room for any head. A head is a whole number of words, and always arrives in one piece. */
typedef union {
    fr_wire_common common;
    uint64_t words[FR_FIRST_PIECE / sizeof(uint64_t)];
} fr_head;

/*
 * An arriving frame: a private copy of its head, and the first `have` bytes of a body of `total`.
 * It is passed by address, since copying what has only just been stored stalls the processor.
 */
typedef struct {
    const void *head;
    const char *data;
    size_t have, total;
} fr_arrival;

/* What a frame's handler makes of it. */
typedef enum {
    FR_TAKEN,
    FR_LATER, /* memory is short, or it is not its turn: the link will deliver it again */
    FR_MALFORMED,
} fr_verdict;

#endif
