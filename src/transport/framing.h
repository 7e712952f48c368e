/*
 * Handing arriving bytes to a link's owner as frames. Every transport delivers through these.
 *
 * In a stream of bytes, such as TCP's or the fabric's packets, each frame is preceded by a prefix
 * of eight bytes: its length, with the fields below in the top bits. Rings have records instead.
 */
#ifndef FR_TRANSPORT_FRAMING_H
#define FR_TRANSPORT_FRAMING_H

#include <string.h>

#include "transport/link.h"

#define FR_PREFIX_SIZE sizeof(uint64_t)

/* A bit for the transport's own use. */
#define FR_PREFIX_MARK (UINT64_C(1) << 63)

/* From this bit up: how many bytes of padding lie between the prefix and the frame. */
#define FR_PREFIX_PADDING_SHIFT 56
#define FR_MOST_PADDING (FR_CACHE_LINE - 1)

/* These bits are zero, which tells a prefix from a greeting or from text. */
#define FR_PREFIX_RESERVED (UINT64_C(0x40ff) << 48)

/* Delivers a frame's first piece. Returns false if the owner cannot take it yet. */
FR_INLINE bool fr_framing_begin(fr_link *link, const void *data, size_t have, size_t total)
{
    fr_assert(!link->frame_left && have <= total && have >= fr_min(total, FR_FIRST_PIECE));
    if (!link->events->frame(link->owner, data, have, total))
        return false;
    link->frame_left = total - have;
    return true;
}

/* Delivers the next piece. Null `data` means that it has been put in the owner's window. */
FR_INLINE void fr_framing_continue(fr_link *link, const void *data, size_t length)
{
    fr_assert(length <= link->frame_left);
    link->frame_left -= length;
    link->events->more(link->owner, data, length);
}

typedef enum {
    FR_STREAM_SHORT,   /* what is left, if anything, is too little to begin a frame */
    FR_STREAM_REFUSED, /* the owner cannot take the next frame yet */
    FR_STREAM_FOREIGN, /* the next eight bytes are no prefix */
} fr_stream_stop;

/*
 * Delivers what it can of a stream's bytes from `*at` up to `end`, and moves `*at` past that. Every
 * prefix that it meets is or-ed into `*prefixes`.
 */
FR_INLINE fr_stream_stop fr_framing_deliver(fr_link *link, const char *bytes, size_t *at,
                                            size_t end, uint64_t *prefixes)
{
    if (link->frame_left && *at < end) {
        size_t piece = fr_min(link->frame_left, end - *at);
        fr_framing_continue(link, bytes + *at, piece);
        *at += piece;
    }
    while (end - *at >= FR_PREFIX_SIZE) {
        uint64_t prefix;
        memcpy(&prefix, bytes + *at, FR_PREFIX_SIZE);
        if (fr_unlikely(prefix & FR_PREFIX_RESERVED))
            return FR_STREAM_FOREIGN;
        *prefixes |= prefix;
        size_t start = *at + FR_PREFIX_SIZE + (prefix >> FR_PREFIX_PADDING_SHIFT & FR_MOST_PADDING);
        size_t total = prefix & ((UINT64_C(1) << FR_PREFIX_PADDING_SHIFT) - 1);
        if (start + fr_min(total, FR_FIRST_PIECE) > end)
            break;
        size_t have = fr_min(total, end - start);
        if (!fr_framing_begin(link, bytes + start, have, total))
            return FR_STREAM_REFUSED;
        *at = start + have;
    }
    return FR_STREAM_SHORT;
}

#endif
