/*
 * A rendezvous that copies twice, through the link, where that is quicker than copying once.
 *
 * A cross-process copy pins every page, and leaves the sender's buffer in the receiver's cache,
 * from where the sender's next write must take it back. Two plain copies of small pieces cost less.
 *
 * The receiver's CTS asks the sender to write pieces, from the front. A send must finish without
 * its sender's progress, so whenever they stop coming, the receiver reads the sender's memory from
 * the back. It sends FIN when the two meet, and drops any piece that comes later.
 */
#ifndef FR_PROTO_PIPELINE_H
#define FR_PROTO_PIPELINE_H

#include "proto/rendezvous.h"

enum {
    FR_FRAME_PIECE = 14 /* the body is the next bytes of the message */
};

typedef struct {
    fr_wire_common common;
    uint64_t id;         /* the send's */
    uint64_t padding[5]; /* so that in a ring the body starts a cache line */
} fr_wire_piece;

/* A channel's part: the one message that is arriving in this way. */
typedef struct {
    fr_request *receive; /* or null */
    size_t front, back;  /* of the part that is still missing */
    uint64_t stalled_at; /* `frames_received` when the sender last kept us waiting */
} fr_pipeline;

/* Takes over the step of the first receive on the `working` list, if that would pay. */
bool fr_pipeline_start(fr_request *request);

/* For a send whose RTS is about to go: returns the flags that tell the receiver its choices. */
uint8_t fr_pipeline_note_rts(fr_channel *channel, const fr_request *request);

/* Answers the CTS, for a send that is on no list. */
void fr_pipeline_send(fr_channel *channel, fr_request *request);

fr_verdict fr_pipeline_on_piece(fr_channel *channel, const fr_arrival *frame);

#endif
