/*
 * Active messages: each calls a handler as soon as it is whole.
 *
 * A message that arrives in one piece is shown to its handler where it lies. Only one that came
 * in pieces, is misaligned, or whose handler asked to keep data is copied; the handler may keep
 * those.
 */
#ifndef FR_PROTO_AM_H
#define FR_PROTO_AM_H

#include "channel/channel.h"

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
    return flags & UCP_AM_SEND_FLAG_REPLY ? FR_WIRE_REPLY : 0;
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

/* The same without a call, if the data is shorter than `brief_limit`. */
FR_INLINE bool fr_am_send_brief(fr_channel *channel, const fr_am_envelope *envelope,
                                const void *data, size_t length)
{
    if (envelope->header_length > FR_BRIEF || (envelope->flags & UCP_AM_SEND_FLAG_RNDV))
        return false;
    size_t head_length = fr_am_head_length(envelope);
    char *space = head_length + length <= FR_FIRST_LINE ? fr_channel_begin_brief(channel) : NULL;
    if (!space)
        return false;
    fr_am_write_head(space, envelope);
    fr_copy_brief(space + head_length, data, length);
    fr_ring_link_end_brief(channel->link, head_length + length);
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
bool fr_am_is_offer(const void *data);

fr_verdict fr_am_on_message(fr_channel *channel, const fr_wire *head, const fr_body *body);
fr_verdict fr_am_on_offer(fr_channel *channel, const fr_wire *head, const fr_body *body);

#endif
