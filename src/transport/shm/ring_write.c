/* Putting frames into a link's ring or its shuttle. */
#include "base/copy.h"
#include "transport/shm/ring_bypass.h"

/* A longer record's own stores fetch enough lines at once. */
#define CLAIM_UP_TO ((size_t)6 * FR_CACHE_LINE)

/* So long a frame is probably cut from a buffer that is too large for the cache. */
#define FROM_MEMORY (256 * FR_KIB)

#define SHORTEST_BURST (2 * FR_RING_CLAIM)
#define LONGEST_BURST (8 * FR_KIB)

/* The reader keeps taking the first line back, so that is written last, and in one go. */
FR_INLINE void fill_record(char *space, const fr_frame *frame)
{
    const char *body = frame->body;
    size_t head_length = frame->head_length;
    size_t early =
        head_length < FR_FIRST_LINE ? fr_min(frame->body_length, FR_FIRST_LINE - head_length) : 0;
    size_t late = frame->body_length - early;
    if (late) {
        fr_prefetch_to_write(space);
        fr_copy_cached(space + head_length + early, body + early, late);
    }
    fr_copy(space, frame->head, head_length);
    fr_copy(space + head_length, body, early);
}

static void fill_record_from_memory(char *space, const fr_frame *frame)
{
    fr_copy(space, frame->head, frame->head_length);
    fr_copy(space + frame->head_length, frame->body, frame->body_length);
}

/*
 * The next record is likely to be as long. All of its lines are worth asking for in a vast ring,
 * where they are nobody else's, and where it is too short to go past the cache instead.
 */
FR_INLINE void prepare_next(fr_ring_link *link, size_t length)
{
    fr_ring_writer *writer = &link->writer;
    if (length <= CLAIM_UP_TO) {
        fr_ring_claim_ahead(writer);
        return;
    }
    const char *next = (const char *)fr_ring_at(writer->base, writer->position);
    bool whole = writer->width == FR_RING_VAST || (length < FR_BYPASS_FROM && link->minds_distance);
    size_t end = whole ? fr_record_span(length) : (size_t)2 * FR_CACHE_LINE;
    for (size_t at = FR_CACHE_LINE; at < end; at += FR_CACHE_LINE)
        fr_prefetch_to_write(next + at);
}

/*
 * A burst of short records that is followed by a poll is probably waiting to be acknowledged, and
 * another like it will follow. The wait is the time to fetch its lines, all but the first, which
 * the reader is polling.
 */
FR_NOINLINE void fr_ring_link_expect_burst(fr_ring_link *link)
{
    fr_ring_writer *writer = &link->writer;
    size_t burst = writer->claims * FR_RING_CLAIM;
    writer->claims = 0;
    if (burst >= SHORTEST_BURST && link->minds_distance)
        fr_ring_ask_for_lines(writer, writer->position + FR_CACHE_LINE,
                              fr_min(burst, LONGEST_BURST));
}

/* Writes a frame as one record, or returns false for lack of room. */
FR_INLINE bool write_whole(fr_ring_link *link, const fr_frame *frame)
{
    size_t length = frame->head_length + frame->body_length;
    bool by_shuttle = link->shuttle.held;
    if (fr_unlikely(length >= link->bypass_from) && !by_shuttle)
        return fr_ring_bypass_write(link, FR_RECORD_WHOLE, *frame, length);
    if (fr_unlikely(!fr_ring_link_reserve(link, by_shuttle ? 0 : length)))
        return false;
    fill_record(by_shuttle ? link->shuttle.record->data : fr_ring_space(&link->writer), frame);
    if (by_shuttle) {
        fr_shuttle_publish(&link->shuttle, &link->writer, length);
        return true;
    }
    fr_ring_publish(&link->writer, FR_RECORD_WHOLE, length, fr_record_span(length));
    prepare_next(link, length);
    return true;
}

bool fr_ring_link_send(fr_link *base, const void *head, size_t head_length, const void *body,
                       size_t body_length)
{
    fr_ring_link *link = (fr_ring_link *)base;
    size_t length = head_length + body_length;
    if (fr_unlikely(length > FR_RECORD_MAX ||
                    !write_whole(link, &(fr_frame){head, head_length, body, body_length})))
        return false;
    if (fr_ring_link_must_announce(base))
        fr_ring_link_announce(base);
    return true;
}

/* The first piece of a frame is preceded by its `total` length. */
static bool write_piece(fr_ring_link *link, fr_record_kind kind, fr_frame piece, uint64_t total)
{
    size_t prefix = kind == FR_RECORD_FIRST ? sizeof total : 0;
    size_t length = prefix + piece.head_length + piece.body_length;
    if (length >= link->bypass_from)
        return fr_ring_bypass_write(link, kind, piece, total);
    if (!fr_ring_link_reserve(link, length))
        return false;
    char *space = fr_ring_space(&link->writer);
    if (total >= FROM_MEMORY)
        fill_record_from_memory(space + prefix, &piece);
    else
        fill_record(space + prefix, &piece);
    memcpy(space, &total, prefix);
    fr_ring_publish(&link->writer, kind, length, fr_record_span(length));
    return true;
}

/* Past the cache, a flow has the longest pieces, and a frame that may be awaited is cut finer. */
static size_t longest_piece(const fr_ring_link *link, size_t total)
{
    if (link->bypass_from == SIZE_MAX || link->writer.width == FR_RING_NARROW)
        return FR_RECORD_MAX;
    bool peer_has_spoken = link->reader.position != link->read_by_last_pieces;
    if (peer_has_spoken || total <= FR_LONG_PIECE /* a first piece is never the last */)
        return fr_ring_bypass_awaited_piece(total);
    return FR_LONG_PIECE;
}

/* Each piece is published as it is written, so the reader copies out while we copy in. */
static bool write_pieces(fr_ring_link *link, const fr_frame *frame)
{
    uint64_t total = frame->head_length + frame->body_length;
    size_t *written = &link->link.written;
    do {
        fr_record_kind kind = *written ? FR_RECORD_MORE : FR_RECORD_FIRST;
        size_t left = total - *written;
        size_t length = fr_min(left, longest_piece(link, total) - (*written ? 0 : sizeof total));
        if (!write_piece(link, kind, fr_frame_piece(frame, *written, length), total))
            return false;
        *written += length;
    } while (*written < total);
    *written = 0;
    link->read_by_last_pieces = link->reader.position;
    return true;
}

/* Writes the first frame, and perhaps more. Returns how many, which is none for lack of room. */
static unsigned write_some(fr_ring_link *link, const fr_frame *frames, unsigned count)
{
    if (frames->head_length + frames->body_length > FR_RECORD_MAX)
        return write_pieces(link, frames);
    if (count > 1 && fr_ring_bypass_suits(link, frames))
        return fr_ring_bypass_write_group(link, frames, count);
    return write_whole(link, frames);
}

unsigned fr_ring_link_write(fr_link *base, const fr_frame *frames, unsigned count, bool in_burst)
{
    fr_ring_link *link = (fr_ring_link *)base;
    uint64_t start = link->writer.position;
    unsigned done = 0;
    while (done < count) {
        unsigned some = write_some(link, &frames[done], count - done);
        if (!some && !(in_burst && fr_ring_link_insist(link)))
            break;
        done += some;
    }
    base->blocked = done < count;
    if (link->writer.position != start && fr_ring_link_must_announce(base))
        fr_ring_link_announce(base);
    return done;
}
