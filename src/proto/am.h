/*
 * Active messages: each calls a handler as soon as it is whole.
 *
 * A message that arrives in one piece is shown to its handler where it lies. Only one that came
 * in pieces, is misaligned, or whose handler asked to keep data is copied; the handler may keep
 * those.
 */
#ifndef FR_PROTO_AM_H
#define FR_PROTO_AM_H

#include "channel/record.h"
#include "channel/short_path.h"
#include "worker/worker.h"

enum {
    FR_FRAME_AM = 11,     /* the body is the user's header, padded to eight bytes, and the data */
    FR_FRAME_AM_RTS = 12, /* the body is the user's header */
    FR_AM_REPLY = 1 << 0, /* a flag of both: the handler is to be given an endpoint */
};

typedef struct {
    uint8_t type;
    uint8_t flags;
    uint16_t id;
    uint32_t header_length;
} fr_wire_am;

/* The longest user's header. */
#define FR_MAX_AM_HEADER 8128

typedef struct {
    ucp_am_recv_callback_t callback;
    ucp_am_callback_t legacy_callback;
    void *arg;
    unsigned flags;
} fr_am_handler;

/* A worker's part. */
typedef struct {
    fr_am_handler *handlers; /* by id */
    unsigned count;
    size_t alignment; /* that the application wants of the data */
} fr_am_table;

/* What an active message has apart from its data. `flags` are ucp_am_send_nbx()'s. */
typedef struct {
    uint16_t id;
    unsigned flags;
    const void *header;
    size_t header_length;
    bool quickly; /* see fr_channel_rendezvous_from() */
} fr_am_envelope;

ucs_status_t fr_am_set_handler(fr_worker *worker, uint16_t id, fr_am_handler handler);

static inline uint8_t fr_am_wire_flags(unsigned flags)
{
    return flags & UCP_AM_SEND_FLAG_REPLY ? FR_AM_REPLY : 0;
}

/* Padding the header keeps the data aligned in a ring, where it can then be used in place. */
static inline size_t fr_am_padded(size_t header_length)
{
    return fr_align_up(header_length, 8);
}

static inline size_t fr_am_head_length(const fr_am_envelope *envelope)
{
    return sizeof(fr_wire_am) + fr_am_padded(envelope->header_length);
}

FR_INLINE void fr_am_write_head(char *to, const fr_am_envelope *envelope)
{
    fr_wire_am head = {FR_FRAME_AM, fr_am_wire_flags(envelope->flags), envelope->id,
                       (uint32_t)envelope->header_length};
    memcpy(to, &head, sizeof head);
    if (envelope->header_length) {
        memset(to + fr_am_head_length(envelope) - 8, 0, 8);
        fr_copy(to + sizeof head, envelope->header, envelope->header_length);
    }
}

/* Sends a short message at once, with no request; or does nothing. */
bool fr_am_send_now(fr_channel *channel, const fr_am_envelope *envelope, const void *data,
                    size_t length);

/* The same without a call, if the data is shorter than `short_limit`. */
FR_INLINE bool fr_am_send_short(fr_channel *channel, const fr_am_envelope *envelope,
                                const void *data, size_t length)
{
    if (envelope->header_length > FR_SHORT || (envelope->flags & UCP_AM_SEND_FLAG_RNDV))
        return false;
    size_t head_length = fr_am_head_length(envelope);
    char *space = head_length + length <= FR_SHORT_FRAME ? fr_channel_begin_short(channel) : NULL;
    if (!space)
        return false;
    fr_am_write_head(space, envelope);
    fr_copy_short(space + head_length, data, length);
    fr_channel_end_short(channel, head_length + length);
    fr_record_count(channel, FERRULE_BOARD_SENT, length);
    return true;
}

/* The header is copied. */
void fr_am_send(fr_channel *channel, fr_request *request, const fr_am_envelope *envelope);

/* Both take the `data` that a handler was given, which is then no longer the application's. */
void fr_am_receive(fr_worker *worker, void *data, fr_request *request);
void fr_am_release(fr_worker *worker, void *data);

/* Receives it with no request, if it is all here and fits `*length`, which is then set. */
bool fr_am_collect(fr_worker *worker, void *data, void *buffer, size_t *length);

/* Whether that `data` stands for a rendezvous. */
bool fr_am_is_rendezvous(const void *data);

fr_verdict fr_am_on_message(fr_channel *channel, const fr_arrival *frame);
fr_verdict fr_am_on_rts(fr_channel *channel, const fr_arrival *frame);

#endif
