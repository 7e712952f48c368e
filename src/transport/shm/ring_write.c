/* Putting frames into a link's ring or its shuttle. */
#include "base/copy.h"
#include "transport/shm/ring_bypass.h"

/* A longer record's own stores fetch enough lines at once. */
#define CLAIM_UP_TO ((size_t)6 * FR_CACHE_LINE)

#define PIECES_LEAD (256 * FR_KIB) /* over the reader of a vast ring */

/* The reader's polling keeps taking the first line back, so that is written last, in one go. */
FR_INLINE void fill_record(char *space, const fr_frame *frame)
{
    const char *body = frame->body;
    size_t head_length = frame->head_length;
    size_t early =
        head_length < FR_FIRST_LINE ? fr_min(frame->body_length, FR_FIRST_LINE - head_length) : 0;
    size_t late = frame->body_length - early;
    if (late) {
        fr_prefetch_to_write(space);
        fr_copy(space + head_length + early, body + early, late);
    }
    fr_copy(space, frame->head, head_length);
    fr_copy(space + head_length, body, early);
}

/* Prefetches for a next record as long. In a vast ring, its lines are in no other core's cache. */
FR_INLINE void prepare_next(fr_ring_link *link, size_t length)
{
    fr_ring_writer *writer = &link->writer;
    if (length <= CLAIM_UP_TO) {
        fr_ring_claim_ahead(writer);
        return;
    }
    const char *next = (const char *)fr_ring_at(writer->base, writer->position);
    size_t end = writer->width == FR_RING_VAST ? fr_record_span(length) : (size_t)2 * FR_CACHE_LINE;
    for (size_t at = FR_CACHE_LINE; at < end; at += FR_CACHE_LINE)
        fr_prefetch_to_write(next + at);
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
    if (fr_unlikely(length > FR_RECORD_MAX || base->barrier ||
                    !write_whole(link, &(fr_frame){head, head_length, body, body_length, false})))
        return false;
    fr_ring_link_announce_if_due(base);
    return true;
}

/* The first piece of a frame is preceded by its `total` length. */
static bool write_piece(fr_ring_link *link, fr_record_kind kind, fr_frame piece, uint64_t total)
{
    size_t prefix = fr_record_prefix(kind);
    size_t length = prefix + piece.head_length + piece.body_length;
    if (length >= link->bypass_from)
        return fr_ring_bypass_write(link, kind, piece, total);
    if (!fr_ring_link_reserve(link, length))
        return false;
    char *space = fr_ring_space(&link->writer);
    fill_record(space + prefix, &piece);
    memcpy(space, &total, prefix);
    fr_ring_publish(&link->writer, kind, length, fr_record_span(length));
    return true;
}

/*
 * The reader is idle during the first piece and the writer during the last, so a frame is cut into
 * quarters. But past the cache each piece costs a fence, so none is shorter than 8 KiB.
 */
static size_t piece_length(const fr_ring_link *link, size_t total)
{
    if (link->writer.width == FR_RING_NARROW)
        return 8 * FR_KIB;
    return fr_max(8 * FR_KIB, fr_min(fr_align_up(total / 4, FR_CACHE_LINE), FR_LONG_PIECE));
}

/* Each piece is published as it is written, so the reader copies out while we copy in. */
static bool write_pieces(fr_ring_link *link, const fr_frame *frame)
{
    uint64_t total = frame->head_length + frame->body_length;
    size_t *written = &link->link.written;
    do {
        fr_record_kind kind = *written ? FR_RECORD_MORE : FR_RECORD_FIRST;
        size_t most = piece_length(link, total) + (*written ? 0 : FR_FIRST_LINE - sizeof total);
        size_t length = fr_min(total - *written, most);
        if (!write_piece(link, kind, fr_frame_piece(frame, *written, length), total))
            return false;
        *written += length;
    } while (*written < total);
    *written = 0;
    return true;
}

/* A vast ring cannot overflow, so pieces leave room in it for the frames that cannot wait. */
static bool pieces_are_far_ahead(fr_ring_writer *writer, uint64_t read_to)
{
    bool has_skipped = read_to / FR_RING_SIZE != writer->position / FR_RING_SIZE;
    return writer->width == FR_RING_VAST &&
           writer->position - read_to >
               PIECES_LEAD + (has_skipped ? FR_RING_SIZE - writer->last_lap : 0);
}

bool fr_ring_link_send_piece(fr_link *base, const fr_frame *whole, size_t *offset)
{
    fr_ring_link *link = (fr_ring_link *)base;
    if (pieces_are_far_ahead(&link->writer, link->writer.reader_seen_at) &&
        pieces_are_far_ahead(&link->writer, fr_ring_read_to(&link->writer)))
        return false;
    size_t most = piece_length(link, whole->body_length);
    fr_frame piece = {whole->head, whole->head_length, (const char *)whole->body + *offset,
                      fr_min(most, whole->body_length - *offset), true};
    if (!write_piece(link, FR_RECORD_WHOLE, piece, whole->body_length))
        return false;
    *offset += piece.body_length;
    fr_ring_link_announce_if_due(base);
    return true;
}

/* Returns false for lack of room. */
static bool write_frame(fr_ring_link *link, const fr_frame *frame)
{
    size_t length = frame->head_length + frame->body_length;
    if (length <= FR_RECORD_MAX)
        return write_whole(link, frame);
    if ((frame->hints & FR_KEEP_WHOLE) && length <= FR_LONGEST_RECORD && !link->link.written &&
        link->writer.width != FR_RING_NARROW)
        return write_piece(link, FR_RECORD_WHOLE, *frame, length);
    return write_pieces(link, frame);
}

unsigned fr_ring_link_write(fr_link *base, const fr_frame *frames, unsigned count, bool in_burst)
{
    fr_ring_link *link = (fr_ring_link *)base;
    uint64_t start = link->writer.position;
    unsigned done = 0;
    while (done < count) {
        if (write_frame(link, &frames[done]))
            done++;
        else if (!in_burst || !fr_ring_link_wait_or_overflow(link))
            break;
    }
    base->blocked = done < count;
    if (link->writer.position != start)
        fr_ring_link_announce_if_due(base);
    return done;
}
