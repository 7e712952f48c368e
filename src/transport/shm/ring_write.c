/* Putting frames into a link's ring or its shuttle. */
#include "base/copy.h"
#include "transport/shm/bypass.h"
#include "transport/shm/ring_link.h"

/* A longer record's own stores fetch enough lines at once. */
#define CLAIM_UP_TO ((size_t)6 * FR_CACHE_LINE)

/* So long a frame is probably cut from a buffer that is too large for the cache. */
#define FROM_MEMORY (256 * FR_KIB)

/* What one more piece past the cache costs, as the bytes that could be moved in that time. */
#define BYTES_PER_FENCE (3 * FR_KIB)

#define SHORTEST_BURST (2 * FR_RING_CLAIM)
#define LONGEST_BURST (8 * FR_KIB)

/* The fence waits for the record's line, so the next record's is fetched in the same wait. */
void fr_ring_link_announce(fr_link *base)
{
    fr_ring_link *link = (fr_ring_link *)base;
    fr_prefetch_to_write(fr_ring_space(&link->writer));
    fr_ring_link_wake(link, FR_WAKE_ON_DATA);
}

FR_INLINE bool reserve(fr_ring_link *link, size_t length)
{
    return fr_likely(fr_ring_has_room(&link->writer, length)) ||
           fr_ring_link_make_room(link, length);
}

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

/* What is left of a frame from `offset` on, cut to `length`. */
static fr_frame piece_of(const fr_frame *frame, size_t offset, size_t length)
{
    size_t head_offset = fr_min(offset, frame->head_length);
    size_t from_head = fr_min(length, frame->head_length - head_offset);
    const char *body =
        length > from_head ? (const char *)frame->body + (offset - head_offset) : NULL;
    return (fr_frame){(const char *)frame->head + head_offset, from_head, body, length - from_head};
}

/*
 * Writes and publishes a padded record without fetching a line, not even the one that the reader
 * polls. Only whole lines can be written so, which is why the frame's first is put together here.
 */
static FR_NOINLINE bool write_past_cache(fr_ring_link *link, fr_record_kind kind, fr_frame frame,
                                         uint64_t total)
{
    static const char blank[FR_CACHE_LINE];
    fr_ring_writer *writer = &link->writer;
    size_t prefix = kind == FR_RECORD_FIRST ? sizeof total : 0;
    size_t carried = prefix + frame.head_length + frame.body_length;
    size_t length = FR_RECORD_PADDING + carried;
    if (!reserve(link, length))
        return false;

    fr_frame early = piece_of(&frame, 0, FR_FIRST_LINE - prefix);
    fr_frame late = piece_of(&frame, FR_FIRST_LINE - prefix, carried - FR_FIRST_LINE);
    uint64_t line[FR_CACHE_LINE / sizeof(uint64_t)] = {0, total};
    char *staged = (char *)&line[1] + prefix;
    fr_copy(staged, early.head, early.head_length);
    fr_copy(staged + early.head_length, early.body, early.body_length);

    char *record = (char *)fr_ring_at(writer->base, writer->position);
    char *rest = record + FR_RECORD_PADDING + FR_CACHE_LINE;
    fr_bypass_line(record + fr_record_span(length), blank); /* see fr_ring_clear_lookalike() */
    fr_bypass_line(record + FR_RECORD_PADDING, (char *)line);
    fr_copy(rest, late.head, late.head_length);
    fr_bypass_copy(rest + late.head_length, late.body, late.body_length); /* and the fence */

    line[0] = fr_record_word(writer->position, kind | FR_RECORD_PADDED, length);
    fr_bypass_line(record, (char *)line);
    writer->position += fr_record_span(length);
    return true;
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
        return write_past_cache(link, FR_RECORD_WHOLE, *frame, length);
    if (fr_unlikely(!reserve(link, by_shuttle ? 0 : length)))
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
    if (link->peer_sleeps && length >= link->bypass_from)
        fr_ring_link_wake(link, FR_WAKE_ON_DATA); /* the next line is best left out of the cache */
    else if (link->peer_sleeps)
        fr_ring_link_announce(base);
    return true;
}

/* The first piece of a frame is preceded by its `total` length. */
static bool write_piece(fr_ring_link *link, fr_record_kind kind, fr_frame piece, uint64_t total)
{
    size_t prefix = kind == FR_RECORD_FIRST ? sizeof total : 0;
    size_t length = prefix + piece.head_length + piece.body_length;
    if (length >= link->bypass_from)
        return write_past_cache(link, kind, piece, total);
    if (!reserve(link, length))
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

/*
 * The reader is idle during the first piece and the writer during the last, and each piece costs a
 * fence. The sum is least with even pieces, as many as the square root of the length in fences.
 */
static size_t piece_for_latency(size_t total)
{
    if (total >= FR_LONG_PIECE * FR_LONG_PIECE / BYTES_PER_FENCE)
        return FR_LONG_PIECE;
    size_t pieces = 2;
    while (pieces * (pieces + 1) * BYTES_PER_FENCE < total)
        pieces++;
    size_t even = fr_align_up((sizeof(uint64_t) + total) / pieces + 1, FR_CACHE_LINE);
    return fr_min(even, FR_LONG_PIECE);
}

/* Past the cache, a flow has the longest pieces, and a frame that may be awaited is cut finer. */
static size_t longest_piece(const fr_ring_link *link, size_t total)
{
    if (link->bypass_from == SIZE_MAX || link->writer.width == FR_RING_NARROW)
        return FR_RECORD_MAX;
    bool peer_has_spoken = link->reader.position != link->read_by_last_pieces;
    if (peer_has_spoken || total <= FR_LONG_PIECE /* a first piece is never the last */)
        return piece_for_latency(total);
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
        if (!write_piece(link, kind, piece_of(frame, *written, length), total))
            return false;
        *written += length;
    } while (*written < total);
    *written = 0;
    link->read_by_last_pieces = link->reader.position;
    return true;
}

static bool write_frame(fr_ring_link *link, const fr_frame *frame)
{
    bool whole = frame->head_length + frame->body_length <= FR_RECORD_MAX;
    return whole ? write_whole(link, frame) : write_pieces(link, frame);
}

unsigned fr_ring_link_write(fr_link *base, const fr_frame *frames, unsigned count, bool may_gather)
{
    (void)may_gather;
    fr_ring_link *link = (fr_ring_link *)base;
    uint64_t start = link->writer.position;
    unsigned done = 0;
    while (done < count && write_frame(link, &frames[done]))
        done++;
    base->blocked = done < count;
    if (link->peer_sleeps && link->writer.position != start)
        fr_ring_link_wake(link, FR_WAKE_ON_DATA);
    return done;
}
