/*
 * Rendezvous: the sender announces a long message with an RTS (ready to send), and the data moves
 * once the receiver has a buffer for it. Tags and active messages both use it, over any link.
 *
 * The receiver chooses how, by what its link can do, and says so in a CTS (clear to send):
 *
 *   The link                  The CTS asks the sender to     It ends with
 *   can get from the sender   (none is needed)               the receiver's FIN
 *     and shares that copy    put chunks too, if it is free  the receiver's FIN
 *     or takes pieces         send pieces: see pipeline.h    the receiver's FIN
 *   registers memory          put it all into our buffer     the sender's empty DATA
 *   joins two devices         send an EXPORT for us to get   a second CTS, and an empty DATA
 *   does none of those        send DATA frames               the last of them
 *
 * Whatever is refused on the way falls back to the last row.
 */
#ifndef FR_PROTO_RENDEZVOUS_H
#define FR_PROTO_RENDEZVOUS_H

#include "proto/message.h"

enum {
    FR_FRAME_CTS = 35,
    FR_FRAME_EXPORT = 36, /* the body is an fr_export */
};

/* The head of an RTS, whose type is that of the protocol that sends it. */
typedef struct {
    fr_wire_common common;
    uint64_t tag; /* or the active message's id */
    uint64_t id;
    uint64_t length;
    uint64_t address; /* zero unless the data lies in one piece, where the link may get it */
} fr_wire_rts;

/* Its flags. The lowest bit is left to that protocol. */
enum {
    FR_RTS_BUFFERED = 1 << 1, /* the send must finish even if no receive comes... */
    FR_RTS_PATIENT = 1 << 2,  /* ...though UCX would not buffer it, so fetch it late */
    FR_RTS_SYNC = 1 << 3,     /* the send finishes only once it is matched */
    FR_RTS_PIECES = 1 << 4,   /* the data can come in pieces */
    FR_RTS_IN_FLOW = 1 << 5,  /* an earlier send on this channel had yet to be taken */
};

/* What a CTS asks for. This is its `flags`. */
typedef enum {
    FR_CTS_DATA,
    FR_CTS_DATA_UNMATCHED, /* of a synchronous send, whose FIN will follow at the match */
    FR_CTS_CHUNKS,
    FR_CTS_PIECES,
    FR_CTS_PUT,
    FR_CTS_EXPORT,
    FR_CTS_CONFIRM,         /* that the exported buffer was still there when the copy ended */
    FR_CTS_DATA_FOR_VECTOR, /* on a device: only that keeps it from asking for an export */
} fr_cts_kind;

typedef struct {
    fr_wire_common common;
    uint64_t id;           /* the send's */
    uint64_t reply_id;     /* the receive's, if it awaits DATA */
    uint64_t address, key; /* a grant of the receiver's buffer, for CHUNKS and PUT */
} fr_wire_cts;

typedef struct {
    fr_wire_common common;
    uint64_t id;
    uint64_t address;
} fr_wire_export;

static_assert(sizeof(fr_wire_rts) == 40 && sizeof(fr_wire_cts) == 40, "wire format");

/* The state of a request at either end. */
typedef struct {
    uint64_t peer_id;  /* of the request at the other */
    fr_grant grant;    /* the buffer there */
    size_t moved_to;   /* how far the pieces had got... */
    uint64_t moved_at; /* ...at this time */
    unsigned pass;     /* of progress, in which a receive answered its own worker */
    uint8_t flags;     /* of the last RTS or CTS that it has had */
} fr_rendezvous;

static inline fr_rendezvous *fr_rendezvous_of(const fr_request *request)
{
    return FR_REQUEST_STATE(fr_rendezvous, request);
}

/* Whether this end's buffer is on a device, and the peer is one that devices may copy with. */
static inline bool fr_rendezvous_wants_export(const fr_channel *channel, const fr_request *request)
{
    const fr_cursor *data = &request->data;
    return data->layout == FR_DEVICE && !data->offset && channel->link->caps.local &&
           fr_memory_may_share(&data->pipe->location);
}

/* The same, if the buffer also lies in one piece. */
static inline bool fr_rendezvous_may_export(const fr_channel *channel, const fr_request *request)
{
    return fr_rendezvous_wants_export(channel, request) && fr_cursor_device(&request->data);
}

/* The sender: rendezvous_send.c. For `quickly`, see fr_channel_rendezvous_from(). */

/* Whether a message of this length is to go by rendezvous. */
bool fr_rendezvous_is_due(fr_channel *channel, size_t length, bool quickly);

/* The flags that say if a program may count on such a send finishing with no receive. */
uint8_t fr_rendezvous_buffering(fr_channel *channel, size_t length, bool quickly);

/* Sends an RTS for the request's data, with `extra` as its body. */
void fr_rendezvous_send(fr_channel *channel, fr_request *request, fr_wire_common common,
                        uint64_t tag, const void *extra, size_t extra_length);

/* Moves the data in the way that the receiver asks for, or else sends it as DATA. */
fr_verdict fr_rendezvous_on_cts(fr_channel *channel, const fr_arrival *frame);

/* The receiver: rendezvous_receive.c */

/* Receives the message, or declines it if it does not fit. Either way, both requests complete. */
void fr_rendezvous_receive(fr_channel *channel, fr_request *request, const fr_wire_rts *rts);

/* Goes on without the link's `get`, for a receive that is on no list. */
void fr_rendezvous_ask_for_data(fr_channel *channel, fr_request *request);

/* An RTS that has to wait is kept as a message, with room for an fr_kept_rts. */
void fr_rendezvous_keep(fr_channel *channel, fr_message *message, const fr_wire_rts *rts);

/* Starts to fetch its data into new memory, which is added to `*bytes`. False if there is none. */
bool fr_rendezvous_prefetch(fr_message *message, size_t *bytes);

/* Each answers a kept RTS, whose message must then be discarded. */
void fr_rendezvous_take(fr_message *message, fr_request *request);
void fr_rendezvous_decline(fr_message *message, ucs_status_t status);

/* Lets go of a kept RTS whose message is being discarded. True if its data had been fetched. */
bool fr_rendezvous_forget(fr_message *message);

fr_verdict fr_rendezvous_on_export(fr_channel *channel, const fr_arrival *frame);

#endif
