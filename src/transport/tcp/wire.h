/*
 * What goes over a TCP link's connections.
 *
 * Each direction of a link is one stream of bytes, numbered from zero. It travels in records, each
 * of which says where in the stream it belongs. So any connection can carry any part, and a part
 * can be sent again. Within one connection the offsets never go down, which lets the receiver take
 * the stream in order, from whichever connection has its next byte, with no buffer for reordering.
 *
 * A connection begins with a greeting, whose kind says what it is for:
 *
 *   The dialler sends        For                              The answer
 *   HELLO, an introduction   a new link to a worker           none
 *   CALL, an introduction    a new link through a listener    WELCOME, an introduction
 *   PROBE                    asking who is there, first       WELCOME
 *   RESUME                   replacing a link's connections   WELCOME with the other key
 *   RAIL                     adding one to them               the same
 *
 * The other end uses a rail only once the dialler has sent a record on it, if only an empty one.
 */
#ifndef FR_TRANSPORT_TCP_WIRE_H
#define FR_TRANSPORT_TCP_WIRE_H

#include "transport/framing.h"

/* In a frame's prefix: Nagle's algorithm may hold later frames back until this is acknowledged. */
#define FR_TCP_ACK_SOON FR_PREFIX_MARK

/* This is less than FR_MAGIC, which tells a record from a greeting. */
#define FR_LONGEST_TCP_RECORD (UINT32_C(1) << 30)

enum {
    FR_RECORD_GOODBYE = 1 << 0, /* it is empty, and ends a stream that was closed on purpose */
    FR_RECORD_RELAYED = 1 << 1, /* its sender has found that the link's addresses are translated */
};

typedef struct {
    uint32_t length; /* of the bytes that follow */
    uint8_t flags;
    uint8_t paths, flows; /* for a long frame: the interfaces that its sender would use, and the
                             connections on each */
    uint8_t unused;
    uint64_t offset;
    uint64_t received; /* how much of the other direction's stream its sender has */
} fr_tcp_record;

static_assert(sizeof(fr_tcp_record) == 24, "wire format");

/* A notice stands in place of a record, and is the first eight bytes of a greeting. */
static inline bool fr_tcp_is_notice(uint64_t word, fr_greeting_kind kind)
{
    return (uint32_t)word == FR_MAGIC && word >> 48 == kind;
}

/*
 * The connections of a link come in generations, and only the latest is written to. Either end may
 * begin one. The dialler's are odd and the other end's even, so that the two never choose the same.
 * Zero is for a connection that belongs to none, and is only read.
 */
static inline uint64_t fr_tcp_next_generation(uint64_t latest, bool dialled)
{
    return (latest | 1) + 1 + dialled;
}

/* A RESUME or a RAIL has the sender's key as its `secret`, and this as its `pair`. */
typedef struct {
    uint64_t generation : 48;
    uint64_t path : 8;  /* counts the dialler's interfaces, in the order in which they joined */
    uint64_t place : 8; /* counts the connections of one path */
} fr_tcp_position;

/*
 * The place of a witness: a rail that carries nothing. A process that dies with unread data resets
 * that connection, as a firewall might, and one behind NAT cannot be dialled to find out which it
 * was. Its witness has nothing unread, and so ends with a FIN.
 */
#define FR_WITNESS_PLACE 0xff

#endif
